"""Groups of rows that capture the default's fit to a table in the cache: clusters in X, and shifted responses.

A fit that runs through a far cluster is often the likeliest, whatever the cluster's responses are, since one slope
explains many rows. So the likelihood of the other rows decides. The arguments are as in `default`.
"""

import numpy as np

from ..._runtime.jit import helper, variable
from .._linalg import factorise, leverages, project, subtract_fitted, total_of
from .._passes.noise import (
    HONEST,
    N_ENTRIES,
    POSITIVE,
    PRICE,
    SCALE,
    SHARE,
    SIZE,
    SPREAD,
    WEIGHTS,
    Z_SCORE,
    log_likelihood,
    start_noise,
)
from .climb import ADMITTED, RESIDUALS, assess, climb
from .groups import ISOLATED, separation

AGREES = 3.0  # standard errors of a prediction, within which the core vouches for a row outside it
FEW_ROWS = 30  # for each parameter; with fewer, a search can find a tight majority by chance
ROUGH = 0.1  # standard errors, for a fit that only compares starts
MOST_ROUGH_STEPS = variable(100)

_ISOLATED_IF_FEW = 4.5  # a Mahalanobis distance; small tables have gaps by chance
_N_TURNS = 3
# These were chosen on the accuracy suite. The gains are in nats for each row, beyond what chance gives.
_CURVATURE_GAIN = 0.03  # a relation that only bends gains about this
_DECISIVE_GAIN = 0.5
_CLEARLY_OUT = 4.0  # local scales
_NEAR = 30.0  # local scales; a row further off would be a cluster by itself
_SHIFT = 3.6  # deviations between two groups of residuals; the halves of uniform noise lie 3.5 apart
_LEAST_SHIFTED = 0.15  # of the rows
_DISCOUNT = 0.55  # nats: the least price, and what the fixed part takes from the outliers' density
_CHANCE_GAIN = 3.0  # nats


@helper
def is_isolated(Z: np.ndarray, counts: np.ndarray, members: np.ndarray) -> bool:
    """Whether these rows form a cluster of their own in X."""
    return separation(Z, counts, members) > (ISOLATED if total_of(counts) > FEW_ROWS * len(Z) else _ISOLATED_IF_FEW)


@helper
def _two_means(values: np.ndarray, counts: np.ndarray, members: np.ndarray) -> float:
    """Lloyd's clustering of numbers into two groups. Marks the smaller with ones, and returns its share."""
    total = total_of(counts)
    mean = 0.0
    for i in range(len(values)):
        mean += counts[i] * values[i] / total
    cut = mean
    n_above = 0.0
    for _ in range(_N_TURNS):
        n_above = 0.0
        excess = 0.0
        for i in range(len(values)):
            members[i] = 1.0 if values[i] > cut else 0.0
            n_above += counts[i] * members[i]
            excess += counts[i] * members[i] * (values[i] - mean)
        if not 0 < n_above < total:
            return 0.0
        cut = mean + (excess / n_above - excess / (total - n_above)) / 2
    for i in range(len(values) if n_above > total / 2 else 0):
        members[i] = 1 - members[i]
    return min(n_above, total - n_above) / total


@helper
def split_off_cluster(Z: np.ndarray, counts: np.ndarray, direction: np.ndarray, part: np.ndarray) -> bool:
    """Two-means clustering of X, from this direction. `part` gets the counts of the larger cluster.

    Returns whether the two are isolated from each other, and not by a column that the smaller has to itself.
    """
    m = len(counts)
    scores = np.empty(m)
    for _ in range(_N_TURNS + len(Z) // 8):  # in many dimensions the first direction is a poorer guess
        for i in range(m):
            scores[i] = 0.0
        subtract_fitted(Z, direction, scores)
        share = _two_means(scores, counts, part)
        for i in range(m):
            scores[i] = counts[i] * (part[i] - share)
        project(Z, scores, direction)
    if not is_isolated(Z, counts, part):
        return False
    for i in range(m):
        part[i] = counts[i] * (1 - part[i])
    return factorise(Z, part, np.empty((len(Z), len(Z)))) == len(Z)


@helper
def _start_without_shift(Z: np.ndarray, counts: np.ndarray, state: np.ndarray, rows: np.ndarray) -> bool:
    """Two-means clustering of the residuals, in turns with least squares that gives each group its own intercept.

    If that finds a large, separate group, `state` becomes the start without it.
    """
    p, m = Z.shape
    total = total_of(counts)
    residuals = np.empty(m)
    values = np.empty(m)
    members = np.empty(m)
    squares = 0.0
    for i in range(m):
        residuals[i] = rows[RESIDUALS, i] if rows[Z_SCORE, i] < _NEAR else 0.0
        values[i] = counts[i] * residuals[i] / total
        squares += values[i] * residuals[i]
    plain = np.empty(p)  # the fit to the residuals, and then to the memberships
    leak = np.empty(p)
    change = np.zeros(p)
    project(Z, values, plain)
    for turn in range(2 * _N_TURNS):
        for i in range(m):
            values[i] = residuals[i]
        subtract_fitted(Z, change, values)
        share = _two_means(values, counts, members)
        covariance = 0.0
        for i in range(m):
            values[i] = counts[i] * members[i] / total
            covariance += values[i] * residuals[i]
        project(Z, values, leak)
        variance = share
        noise = squares
        for j in range(p):
            covariance -= plain[j] * leak[j]
            variance -= leak[j] ** 2
            noise -= plain[j] ** 2
        if not (share > _LEAST_SHIFTED and variance > 1e-6):
            return False
        shift = covariance / variance
        noise = np.sqrt(max(noise - shift * covariance, 1e-30) * total / (total - p - 1))
        if abs(shift) < (_SHIFT if turn == 2 * _N_TURNS - 1 else 3.0) * noise:
            return False
        for j in range(p):
            change[j] = plain[j] - shift * leak[j]

    start_noise(noise, state)
    state[SHARE] = share
    state[SIZE] = np.log(abs(shift) / noise)
    state[SPREAD] = noise / abs(shift)
    state[POSITIVE] = 0.99 if shift > 0 else 0.01
    for j in range(p):
        state[N_ENTRIES + j] += change[j]
    return True


@helper
def reject_shifted_group(
    Z: np.ndarray, y: np.ndarray, counts: np.ndarray, n_least: float, zero: float, best: np.ndarray, rows: np.ndarray
) -> None:
    """A group that lies only a few scales off widens the noise instead of being rejected, since outliers pay a price.

    So it is offered a fit at a discount, which replaces `best` if it gains clearly more than the group's entropy.
    """
    m = len(y)
    assess(Z, y, best, rows)
    needed = log_likelihood(best, y, counts, rows)
    n_rejected = 0.0
    for i in range(m):
        n_rejected += counts[i] * (1 - rows[HONEST, i])
    state = best.copy()
    if not _start_without_shift(Z, counts, state, rows):
        return
    state[PRICE] -= _DISCOUNT
    n_inliers = climb(Z, y, counts, n_least, zero, ROUGH, MOST_ROUGH_STEPS, state, rows)[1]
    needed += _DISCOUNT * min(n_rejected, total_of(counts) - n_inliers)  # only further rows get it
    for i in range(m):
        needed += 1.25 * counts[i] * 4 * rows[HONEST, i] * (1 - rows[HONEST, i])
    is_group = n_least <= n_inliers < (1 - _LEAST_SHIFTED) * total_of(counts) and state[SCALE] > zero
    if is_group and log_likelihood(state, y, counts, rows) > needed + _CHANCE_GAIN:
        for j in range(len(best)):
            best[j] = state[j]


@helper
def is_captured(
    Z: np.ndarray, y: np.ndarray, counts: np.ndarray, state: np.ndarray, other: np.ndarray, rows: np.ndarray
) -> bool:
    """Whether a fit keeps rows that another clearly rejects, at a cost to the other's inliers.

    If those rows are isolated in X, a small cost is enough.
    """
    p, m = Z.shape
    inliers = np.empty(m)
    sizes = np.empty(m)
    assess(Z, y, other, rows)
    for i in range(m):
        inliers[i] = counts[i] if rows[HONEST, i] > 0.5 else 0.0
        sizes[i] = rows[Z_SCORE, i]
    gain = log_likelihood(other, y, inliers, rows)
    assess(Z, y, state, rows)
    gain -= log_likelihood(state, y, inliers, rows) + 3 + p
    gain = gain / total_of(inliers) - np.log((1 - other[SHARE]) / (1 - state[SHARE]))  # given that they are inliers
    if not gain > _CURVATURE_GAIN or factorise(Z, inliers, np.empty((p, p))) < p:  # a whole level is no cluster
        return False

    disputed = np.empty(m)
    n_disputed = 0.0
    n_clear = 0.0
    for i in range(m):
        disputed[i] = 1.0 if inliers[i] == 0 and rows[HONEST, i] > 0.5 else 0.0
        n_disputed += counts[i] * disputed[i]
        n_clear += counts[i] * disputed[i] if sizes[i] > _CLEARLY_OUT else 0.0
    if not n_clear > 0.8 * n_disputed:
        return False
    is_decisive = gain > _DECISIVE_GAIN and total_of(counts) > FEW_ROWS * p
    return bool(is_decisive or is_isolated(Z, counts, disputed))


@helper
def _is_foreign(
    y: np.ndarray, fitted: np.ndarray, counts: np.ndarray, distances: np.ndarray, refused: np.ndarray
) -> bool:
    """Whether the refused rows lie beyond a gap in X, and their responses do not follow it there.

    A column in the wrong units leaves such rows. A relation that levels off along a skewed column does not.
    """
    n_refused = total_of(refused)
    n_following = 0.0
    log_distances = 0.0
    for i in range(len(y)):
        n_following += refused[i] if y[i] * fitted[i] > 0 else 0.0
        log_distances += refused[i] * np.log(distances[i]) if refused[i] > 0 else 0.0
    typical = np.exp(log_distances / n_refused)
    n_between = 0.0
    for i in range(len(y)):
        n_between += counts[i] if max(typical / 4, 1.0) < distances[i] < typical / 2 else 0.0
    return n_following < 0.75 * n_refused and n_between < n_refused / 2


@helper
def trust_the_core(
    Z: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    distances: np.ndarray,
    n_least: float,
    zero: float,
    best: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Bad leverage rows can hold a noisy fit without showing large residuals. The core of X then wants another fit.

    The outer rows that this fit does not predict lose their ADMITTED counts, if it is clearly better for the core,
    and worse for most outer rows than the median response is.
    """
    p, m = Z.shape
    core = np.empty(m)
    outer = np.empty(m)
    for i in range(m):
        kept = counts[i] if rows[HONEST, i] > 0.5 else 0.0
        core[i] = kept if distances[i] <= 1 else 0.0
        outer[i] = kept - core[i]
    n_core = total_of(core)
    n_outer = total_of(outer)
    if n_outer == 0 or n_core < 0.8 * n_least:
        return
    needed = log_likelihood(best, y, core, rows) + 3 + p + _CURVATURE_GAIN * n_core
    state = best.copy()
    climb(Z, y, core, 0.0, zero, ROUGH, MOST_ROUGH_STEPS, state, rows)
    if not (log_likelihood(state, y, core, rows) > needed and state[SCALE] > zero):
        return

    lower = np.empty((p, p))
    sizes = np.empty(m)
    for i in range(m):
        sizes[i] = core[i] * rows[WEIGHTS, i] + 1e-9 * counts[i]  # so that the core refuses no level that it lacks
    factorise(Z, sizes, lower)
    leverages(Z, lower, sizes)
    fitted = np.empty(m)
    n_kept = 0.0
    for i in range(m):
        residual = rows[RESIDUALS, i]
        fitted[i] = y[i] - residual
        sizes[i] = abs(residual) / (state[SCALE] * np.sqrt(1 + sizes[i]))  # the predictive residual
        outer[i] = outer[i] if sizes[i] > AGREES and abs(residual) > abs(y[i]) else 0.0
        n_kept += counts[i] if (sizes[i] <= AGREES if distances[i] > 1 else rows[HONEST, i] > 0.5) else 0.0
    if total_of(outer) > n_outer / 2 and n_kept >= n_least and _is_foreign(y, fitted, counts, distances, outer):
        for j in range(len(best)):
            best[j] = state[j]
        for i in range(m):
            rows[ADMITTED, i] = 0.0 if distances[i] > 1 and sizes[i] > AGREES else counts[i]
