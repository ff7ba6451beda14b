"""Checks for outliers that have captured the likeliest fit: a cluster in X, shifted responses, and rows far out in X.

A fit that runs through a far cluster is often the likeliest, whatever the cluster's responses are, since one slope
explains many rows. So in these checks the likelihood of the other rows decides.
They are heuristics, and their numbers were chosen on the accuracy suite.
"""

import numpy as np

from ..._runtime.jit import everywhere, helper
from ..._stats.halves import order_statistic
from ...kernels._linalg import copy, dot, factorise, leverages, project, subtract_fitted, total_of
from .._sample.groups import ISOLATED, separation
from .._sample.table import Table
from .em import MixtureFit, kept_counts, log_likelihood, run_rough_em, with_counts
from .noise import initial_noise, with_outliers

ROUGH = 0.1  # standard errors, for a fit that is only compared with others
FEW_ROWS = 30  # for each parameter; with fewer, a search can find a tight majority by chance
PREDICTED = 3.0  # standard errors of a prediction, within which the core of X explains a row outside it
CAPTURE_COST = 0.5  # nats for each inlier
DISCOUNT = 0.55  # on the penalty: about 0.3 - log(0.8), which cancels the least one and the part of g that is fixed

_N_TURNS = 3  # of two-means clustering
_CURVATURE_GAIN = 0.03  # nats for each row: what a fit to a part gains if the relation merely bends
_LEAST_SHIFTED = 0.15  # of the rows
_INNER = 0.6  # of the core's radius; bad rows just inside its edge would hold the core's own fit


@helper
def is_isolated(table: Table, members: np.ndarray) -> bool:
    """Whether these rows lie a Mahalanobis distance of 4 from the others in X. Small tables have gaps by chance."""
    return separation(table.Z, table.counts, members) > ISOLATED + 0.5 * (table.total <= FEW_ROWS * len(table.Z))


@helper
def lacks_fit(table: Table, fit: MixtureFit) -> bool:
    """Whether an inlier's residual has a correlation over 0.6 with that of its nearest neighbour in X.

    Chance gives 0, give or take 1.3 / sqrt(n). It is not asked of many rows, where its time would grow as n**2.
    """
    p, m = table.Z.shape
    if table.total > FEW_ROWS * p:
        return False
    products = 0.0
    squares = 0.0
    for i in range(m):
        nearest = np.inf
        neighbour = 0.0
        for k in range(m if fit.inlier[i] > 0.5 and table.counts[i] else 0):
            distance = 0.0
            for j in range(p):
                distance += (table.Z[j, i] - table.Z[j, k]) ** 2
            if 1e-12 < distance < nearest and fit.inlier[k] > 0.5 and table.counts[k]:
                nearest = distance
                neighbour = fit.residuals[k]
        if nearest < np.inf:
            products += table.counts[i] * fit.residuals[i] * neighbour
            squares += table.counts[i] * (fit.residuals[i] ** 2 + neighbour**2) / 2
    return products > 0.6 * squares


@helper
def _has_full_rank(table: Table, counts: np.ndarray) -> bool:
    p = len(table.Z)
    return factorise(table.Z, counts, np.empty((p, p))) == p


@helper
def _midpoint(values: np.ndarray, table: Table) -> float:
    """Of two points with the mean and the skew of these values, but within a deviation of that mean."""
    mean = dot(table.counts, values) / table.total
    squares = 0.0
    cubes = 0.0
    for i in range(len(values)):
        squares += table.counts[i] * (values[i] - mean) ** 2
        cubes += table.counts[i] * (values[i] - mean) ** 3
    deviation = np.sqrt(squares / table.total)
    return float(mean + min(max(cubes / (2 * squares + 1e-300), -deviation), deviation))


@helper
def _two_means(values: np.ndarray, cut: float, table: Table, members: np.ndarray) -> float:
    """Lloyd's clustering of numbers into two groups, from a first cut. Marks the smaller, and returns its share."""
    mean = dot(table.counts, values) / table.total
    n_above = 0.0
    for _ in range(_N_TURNS):
        n_above = 0.0
        excess = 0.0
        for i in range(len(values)):
            members[i] = 1.0 if values[i] > cut else 0.0
            n_above += table.counts[i] * members[i]
            excess += table.counts[i] * members[i] * (values[i] - mean)
        if not 0 < n_above < table.total:
            return 0.0
        cut = mean + (excess / n_above - excess / (table.total - n_above)) / 2
    for i in range(len(values) if n_above > table.total / 2 else 0):
        members[i] = 1 - members[i]
    return min(n_above, table.total - n_above) / table.total


@helper
def split_off_cluster(table: Table, direction: np.ndarray, part: np.ndarray) -> bool:
    """Two-means clustering of X, from this direction. `part` gets the counts of the larger cluster.

    Returns whether the two are isolated from each other, and not by a column that the smaller has to itself.
    """
    p, m = table.Z.shape
    scores = np.empty(m)
    for _ in range(_N_TURNS + p // 8):  # in many dimensions the first direction is a poorer guess
        for i in range(m):
            scores[i] = 0.0
        subtract_fitted(table.Z, direction, scores)
        share = _two_means(scores, dot(table.counts, scores) / table.total, table, part)
        for i in range(m):
            scores[i] = table.counts[i] * (part[i] - share)
        project(table.Z, scores, direction)
    if not is_isolated(table, part):
        return False
    for i in range(m):
        part[i] = table.counts[i] * (1 - part[i])
    return _has_full_rank(table, part)


@everywhere
def gain_beyond_chance(gain: float, n_rows: float, p: int) -> float:
    """In log-likelihood for each of some rows, beyond the 3 + p that fitting them alone gains by chance."""
    return (gain - 3 - p) / n_rows


@helper
def _gain_per_row(better: MixtureFit, fit: MixtureFit, table: Table, counts: np.ndarray) -> float:
    gain = log_likelihood(better, table.y, counts) - log_likelihood(fit, table.y, counts)
    return gain_beyond_chance(gain, total_of(counts), len(table.Z))


@helper
def is_captured(table: Table, fit: MixtureFit, other: MixtureFit) -> bool:
    """Whether a fit keeps rows that another clearly rejects, at a cost to the other's inliers.

    If those rows are isolated in X, a small cost is enough. If not, it takes half a nat for each inlier.
    """
    inliers = kept_counts(other, table.counts)
    gain = _gain_per_row(other, fit, table, inliers)
    gain -= np.log((1 - other.noise.share) / (1 - fit.noise.share))  # given that they are inliers
    if not (gain > _CURVATURE_GAIN and _has_full_rank(table, inliers)):  # a whole level is no cluster
        return False

    disputed = np.empty(len(inliers))
    n_clear = 0.0
    for i in range(len(inliers)):
        disputed[i] = 1.0 if inliers[i] == 0 and fit.inlier[i] > 0.5 else 0.0
        n_clear += table.counts[i] * disputed[i] if other.z[i] > 4 else 0.0
    if not n_clear > 0.8 * dot(table.counts, disputed):
        return False
    return bool((gain > CAPTURE_COST and table.total > FEW_ROWS * len(table.Z)) or is_isolated(table, disputed))


@helper
def _find_shift(table: Table, fit: MixtureFit, change: np.ndarray, members: np.ndarray) -> tuple[float, float, float]:
    """Two-means clustering of the residuals, in turns with least squares that gives each group its own intercept.

    Returns the smaller group's share, its shift and the noise's deviation; or zeros, unless it is large and lies 3.6
    deviations off. The halves of uniform noise lie 3.5 apart. `change` takes the model to the larger group's,
    and `members` marks the smaller.
    """
    p, m = table.Z.shape
    residuals = np.empty(m)
    values = np.empty(m)
    for i in range(m):
        residuals[i] = fit.residuals[i] if fit.z[i] < 30 else 0.0  # a row further off would be a cluster by itself
        values[i] = table.counts[i] * residuals[i] / table.total
    squares = dot(values, residuals)
    # Z is orthonormal, so these products are the regressions on it of the residuals and of the memberships.
    of_residuals = np.empty(p)
    of_members = np.empty(p)
    project(table.Z, values, of_residuals)
    share = shift = deviation = 0.0
    for _ in range(2 * _N_TURNS):
        copy(residuals, values)
        subtract_fitted(table.Z, change, values)
        # From the mean, a value that many rows share could hold the cut.
        share = _two_means(values, _midpoint(values, table), table, members)
        for i in range(m):
            values[i] = table.counts[i] * members[i] / table.total
        project(table.Z, values, of_members)
        covariance = dot(values, residuals) - dot(of_residuals, of_members)
        variance = share - dot(of_members, of_members)
        shift = covariance / variance
        unexplained = max(squares - dot(of_residuals, of_residuals) - shift * covariance, 1e-30)
        deviation = np.sqrt(unexplained * table.total / (table.total - p - 1))
        if not (share > _LEAST_SHIFTED and variance > 1e-6 and abs(shift) >= 3 * deviation):
            return 0.0, 0.0, 0.0
        for j in range(p):
            change[j] = of_residuals[j] - shift * of_members[j]
    return (share, shift, deviation) if abs(shift) >= 3.6 * deviation else (0.0, 0.0, 0.0)


@helper
def _is_random_part(table: Table, fit: MixtureFit, change: np.ndarray, members: np.ndarray, shift: float) -> bool:
    """Whether X says nothing about who the members are, and their noise has the others' variance, within a half."""
    p, m = table.Z.shape
    residuals = fit.residuals.copy()
    subtract_fitted(table.Z, change, residuals)
    share = dot(table.counts, members) / table.total
    centred = np.empty(m)
    own = 0.0
    others = 0.0
    for i in range(m):
        square = table.counts[i] * (residuals[i] - shift * members[i]) ** 2 if fit.z[i] < 30 else 0.0
        own += square * members[i] / share
        others += square * (1 - members[i]) / (1 - share)
        centred[i] = table.counts[i] * (members[i] - share) / table.total
    slopes = np.empty(p)
    project(table.Z, centred, slopes)
    r_squared = dot(slopes, slopes) / (share * (1 - share))
    return bool(r_squared < 0.01 + 3 * p / m and others / 1.5 < own < 1.5 * others)


@helper
def reject_shifted_group(table: Table, fit: MixtureFit, n_least: float) -> MixtureFit:
    """A group that lies only a few scales off widens the noise instead of being rejected, since outliers pay a penalty.

    So EM starts again from the other rows' fit, with a lower penalty. That fit replaces this one, and keeps the lower
    penalty, if it gains 3 nats more than the entropy of its memberships.

    Noise that is flat or has several modes can swallow the group even so. But no such shape repeats itself in a random
    part of the rows. A group that does, and has under a third of them, is rejected in any case: with a nat less of
    penalty, and without a point mass, since its own ties lie elsewhere.
    """
    p, m = table.Z.shape
    model = np.zeros(p)
    members = np.empty(m)
    share, shift, deviation = _find_shift(table, fit, model, members) if table.total > 6 * p else (0.0, 0.0, 0.0)
    if share == 0:
        return fit
    distance = abs(shift) / deviation
    n_swallowed = dot(kept_counts(fit, table.counts), members)
    is_clear = distance > 3.5 * (1 + 2 / np.sqrt(m)) and n_swallowed > 0.1 * share * table.total
    is_clear = is_clear and share < 1 / 3 and _is_random_part(table, fit, model, members, shift)
    for j in range(p):
        model[j] += fit.model[j]
    if is_clear:
        start = initial_noise(deviation, np.nan, fit.noise.floor, fit.noise.penalty - DISCOUNT - 1)
    else:
        start = initial_noise(deviation, fit.noise.point_mass, fit.noise.floor, fit.noise.penalty - DISCOUNT)
    start = with_outliers(start, share, np.log(distance), 1 / distance, 0.99 if shift > 0 else 0.01)
    other = run_rough_em(table, model, start, n_least, ROUGH)

    n_inliers = dot(table.counts, other.inlier)
    gain = log_likelihood(other, table.y, table.counts) - log_likelihood(fit, table.y, table.counts)
    gain -= DISCOUNT * (table.total - max(dot(table.counts, fit.inlier), n_inliers))  # only further rows get it
    entropy = 0.0
    for i in range(m):
        entropy += table.counts[i] * 5 * other.inlier[i] * (1 - other.inlier[i])  # over the true one, near 1/2
    is_group = n_least <= n_inliers < (1 - _LEAST_SHIFTED) * table.total and other.noise.scale > table.rounding
    return other if is_group and (is_clear or gain > entropy + 3) else fit


@helper
def _lies_beyond_a_gap(table: Table, residuals: np.ndarray, refused: np.ndarray) -> bool:
    """Whether the refused rows lie beyond a gap in X, and their responses do not follow the fit there.

    A column in the wrong units leaves such rows. A relation that levels off along a skewed column does not.
    """
    n_refused = total_of(refused)
    n_following = 0.0
    log_distances = 0.0
    for i in range(len(refused)):
        n_following += refused[i] if table.y[i] * (table.y[i] - residuals[i]) > 0 else 0.0
        log_distances += refused[i] * np.log(table.distances[i]) if refused[i] > 0 else 0.0
    typical = np.exp(log_distances / n_refused)
    # The gap must span a factor of 1.5 at least, so that of near rows reaches into the core.
    high = max(typical / 2, min(0.75 * typical, 1.5))
    low = min(max(typical / 4, 1.0), high / 1.5)
    n_between = 0.0
    for i in range(len(refused)):
        n_between += table.counts[i] if low < table.distances[i] < high else 0.0
    return n_following < 0.75 * n_refused and n_between < n_refused / (2 if typical > 2 else 5)


@helper
def prediction_variances(table: Table, counts: np.ndarray, fit: MixtureFit) -> np.ndarray:
    """Of each row's prediction by a fit with these counts, over the noise's. A level that it lacks has a huge one."""
    p, m = table.Z.shape
    lower = np.empty((p, p))
    variances = np.empty(m)
    for i in range(m):
        variances[i] = counts[i] * fit.weights[i] + 1e-9 * table.counts[i]
    factorise(table.Z, variances, lower)
    leverages(table.Z, lower, variances)
    return variances


@helper
def reject_outer_rows(table: Table, fit: MixtureFit, n_least: float, left_out: np.ndarray) -> MixtureFit:
    """Bad leverage rows can hold a noisy fit without showing large residuals. The core of X then wants another fit.

    The fit to the inner core replaces this one if it is clearly better there, and worse for most outer rows than the
    median response is. The other rows that it does not predict, or no better than that median, are then `left_out`.
    """
    p, m = table.Z.shape
    outer = kept_counts(fit, table.counts)
    core = outer.copy()
    for i in range(m):
        outer[i] *= table.distances[i] > 1
    n_outer = total_of(outer)
    if n_outer == 0 or total_of(core) - n_outer < 0.8 * n_least:
        return fit
    radius = 1.0  # in a small table the inner core wants another fit by chance
    if table.total > FEW_ROWS * p:
        radius = max(_INNER, order_statistic(table.distances, core, 0.8 * n_least, np.empty(2 * m)))
    for i in range(m):
        core[i] *= table.distances[i] <= radius
    other = run_rough_em(with_counts(table, core), fit.model, fit.noise, 0.0, ROUGH)
    if not (_gain_per_row(other, fit, table, core) > _CURVATURE_GAIN and other.noise.scale > table.rounding):
        return fit

    variances = prediction_variances(table, core, other)
    dropped = np.empty(m)
    n_kept = 0.0
    for i in range(m):
        is_far = abs(other.residuals[i]) > PREDICTED * other.noise.scale * np.sqrt(1 + variances[i])
        is_worse = abs(other.residuals[i]) > abs(table.y[i])
        outer[i] *= is_far and is_worse
        dropped[i] = table.distances[i] > radius and (is_far or (is_worse and variances[i] < 1))
        n_kept += table.counts[i] * (1 - dropped[i]) * (table.distances[i] > 1 or other.inlier[i] > 0.5)
    is_refused = total_of(outer) > 2 / 3 * n_outer
    if not (is_refused and n_kept >= n_least and _lies_beyond_a_gap(table, other.residuals, outer)):
        return fit
    copy(dropped, left_out)
    return other
