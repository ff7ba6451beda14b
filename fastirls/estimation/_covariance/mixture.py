"""The likelihood that tells inliers from outliers, and the classification EM that maximises it.

Inliers are multivariate t, and each is judged by the fit to the others. Outliers are penalised. They are
scattered beyond the edge of the inliers, or inliers but for one cell, or in clusters that are spherical in the
inliers' metric. Each row counts in its likeliest part only, so a doubtful split of the rows is penalised by its entropy
(Biernacki, Celeux and Govaert, 2000).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.special import chdtri, fdtri, gammaln

from ..._stats.scales import middle_value
from ..._stats.valleys import top_group
from ...kernels._eigen import centred
from .._whitening import models_about, squared_lengths, weighted_mean, worst_cells
from .concentration import RIDGE
from .sample import Points

INLIER, SCATTERED, BAD_CELL, FIRST_CLUSTER = range(4)  # labels
FREEDOMS = np.array([4, 6, 10, 20, 50, 1000.0])  # of the t; the last stands for the Gaussian

# The model's priors, chosen on the accuracy suite. `python -m benchmarks.accuracy priors` varies each one.
OUTLIER_PENALTY = 1.0  # nats for each outlier
TAIL_PENALTY = 50.0  # nats, over the degrees of freedom
CLUSTER_ODDS = 10.0  # the least median log odds of a cluster's rows
NARROW_ODDS = 5.0  # the same for a narrow cluster beyond an empty valley
GAUSSIAN_ODDS = 2.0  # and for a large, narrow one beside Gaussian rows, where skew cannot explain it
NARROW = 1.25  # the most variance of a narrow cluster, over that of the inliers
VALLEY = 4.0  # only 1 / VALLEY as many rows as a cluster has may lie within 1 / VALLEY of its log odds of its border
REMOTE = 5.0  # edges, beyond which scattered rows may share directions
TIGHTEST = 0.01  # the least variance of a cluster
CELLS_APART = 4.0  # standard deviations between the residuals of bad cells and those of the other rows' worst cells

_MOST_STEPS = 30
_LARGE = 30  # rows: enough to trust a cluster's fitted shape


def edge(d: int) -> float:
    """The distance that one Gaussian row in a thousand exceeds."""
    return float(np.sqrt(chdtri(d, 0.001)))


class Labelling(NamedTuple):
    labels: np.ndarray
    weights: np.ndarray  # of the t's M-step; 0 for an outlier
    log_likelihood: float = -np.inf
    distances: np.ndarray = np.empty(0)  # from the inliers, in edges

    @classmethod
    def start(cls, labels: np.ndarray) -> "Labelling":
        return cls(labels.astype(np.intp), 1.0 * (labels == INLIER))


class Metric(NamedTuple):
    """The inliers' centre and scatter."""

    mean: np.ndarray
    whitener: np.ndarray
    log_volume: float  # half the log determinant
    squares: np.ndarray  # each row's squared distance
    blur: float  # what the grain hides of a typical squared distance


def fit_metric(points: Points, weights: np.ndarray) -> Metric:
    mean, scatter = centred(points.rows.gram(points.frame, weights))
    scatter += np.diag(points.grain**2 + RIDGE * (scatter.diagonal() + mean**2 + 1))
    root = np.linalg.cholesky(scatter)
    whitener = dtrtri(root, lower=True)[0].T
    squares = np.fmin(squared_lengths(points.rows, points.frame, mean, whitener), 1e200)
    blur = max(len(mean) - weights @ squares / weights.sum(), 1e-9)
    return Metric(mean, whitener, float(np.log(root.diagonal()).sum()), squares, blur)


def run_em(points: Points, state: Labelling, contamination: float, seen: set[bytes]) -> Labelling:
    """Refit and relabel in turn, until nothing changes. Stops short at labels that another run has `seen`."""
    path = set()
    for step in range(_MOST_STEPS):
        if (key := state.labels.astype(np.int8).tobytes()) in seen:
            state = state._replace(log_likelihood=-np.inf)
            break
        path.add(key)
        last = state
        state = relabel(points, state, np.minimum(points.counts, 1), contamination, step % 4 == 3)
        is_level = abs(state.log_likelihood - last.log_likelihood) < 0.05 + 1e-4 * len(state.labels)
        if state.log_likelihood == -np.inf or (is_level and np.array_equal(last.labels, state.labels)):
            break
    seen |= path
    return state


def relabel(
    points: Points, state: Labelling, left_out: np.ndarray | float, contamination: float, is_strict: bool = False
) -> Labelling:
    """One step: fit each part to its rows, and give each row to its likeliest part.

    `left_out` is how much of a row's own count is taken from the fit that judges it. Clusters and bad cells
    must show a valley once the labels have settled, and whenever `is_strict`.
    """
    counts = points.counts
    labels = state.labels
    d = points.rows.d
    sizes = np.bincount(labels, counts, FIRST_CLUSTER)
    n = sizes.sum()
    if sizes[INLIER] < max(n / 2, d + 3) - 1e-9:
        return state._replace(log_likelihood=-np.inf)
    metric = fit_metric(points, counts * state.weights)
    squares, log_volumes = _deleted(metric, left_out * state.weights, float(counts @ state.weights))
    uncertain = 1 / (1 / FREEDOMS + 1 / max(sizes[INLIER] - d, 1))  # an estimated scatter widens the tails
    choice, scale = _fit_tails(squares, counts * (labels == INLIER), d, uncertain)
    log_distances = np.log(squares / (scale * edge(d) ** 2)) / 2

    n_outliers = n - sizes[INLIER]
    share = min((n_outliers + 0.5) / (n + 1), max(contamination, 0.5 / n))
    log_prior = np.log(share / (n_outliers + 1)) - OUTLIER_PENALTY  # of a part, for each row that it has
    parts = np.full((len(sizes), len(labels)), -np.inf)
    parts[INLIER] = np.log1p(-share) + log_t(squares, d, uncertain[choice], scale) - log_volumes
    scattered = _scattered(points, metric, labels == SCATTERED, left_out, log_distances, squares, log_volumes)
    parts[SCATTERED] = np.where(log_distances > 0, log_prior + np.log(sizes[SCATTERED] + 1) + scattered, -np.inf)
    if sizes[BAD_CELL]:
        columns, cell_squares = worst_cells(points.rows, points.frame, metric.mean, metric.whitener)
        cell_squares = np.clip(cell_squares / (metric.squares + metric.blur), 1e-9, 1) * squares  # as if left out
        residuals = np.sqrt(cell_squares / (scale * chdtri(1, 0.001 / d)))  # in edges of a row's worst cell
        others = log_t(squares - cell_squares, d - 1, uncertain[choice], scale) - log_volumes
        cells = _bad_cells(columns, np.log(residuals), counts * (labels == BAD_CELL), left_out, d)
        parts[BAD_CELL] = log_prior + others + cells - np.log(4 * cell_squares) / 2
    penalty = TAIL_PENALTY / FREEDOMS[choice]
    clusters = [label for label in range(FIRST_CLUSTER, len(sizes)) if sizes[label] >= 3]
    variances = np.zeros(len(sizes))
    for label in clusters:
        members = counts * (labels == label)
        density, variances[label] = _cluster(points, metric, members, left_out)
        parts[label] = log_prior + np.log(sizes[label]) + density
        # A cluster's first row has no others to predict it.
        penalty += max(members @ (density - np.maximum(scattered, parts[INLIER])) / sizes[label], 0)

    chosen = parts.argmax(0)
    log_likelihood = float(counts @ parts.max(0)) - penalty
    if is_strict or np.array_equal(chosen, labels):
        is_gaussian = choice == len(FREEDOMS) - 1 and metric.blur < 0.5  # ties make light tails too
        is_narrow = variances <= NARROW * (counts * (labels == INLIER)) @ squares / sizes[INLIER] / d
        for label in clusters:
            if not _is_separate(
                parts[label] - parts[INLIER], counts, chosen == label, d, is_narrow[label], is_gaussian
            ):
                chosen[chosen == label] = SCATTERED
                log_likelihood = np.nan
        if (chosen == BAD_CELL).any() and not _cells_are_separate(residuals, counts, chosen, contamination):
            chosen[chosen == BAD_CELL] = SCATTERED
            log_likelihood = np.nan
    freedom = uncertain[choice]
    blurred = metric.squares + metric.blur
    # At the scale that puts the median where the t has it, since the scatter is only known up to a factor.
    blurred *= d * fdtri(d, freedom, 0.5) / middle_value(blurred[(labels == INLIER) & (counts > 0)])
    return Labelling(
        chosen, (chosen == INLIER) * (freedom + d) / (freedom + blurred), log_likelihood, np.exp(log_distances)
    )


def log_t(squares: np.ndarray, d: int, freedom: float | np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    """The log density of a spherical t in d dimensions, at these squared distances."""
    constant = gammaln((freedom + d) / 2) - gammaln(freedom / 2) - d / 2 * np.log(freedom * np.pi * scale)
    return np.asarray(constant - (freedom + d) / 2 * np.log1p(squares / (scale * freedom)))


def _deleted(metric: Metric, own: np.ndarray, total: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's squared distance and log volume under the fit without its `own` weight (Sherman-Morrison)."""
    if not own.any():
        return metric.squares + metric.blur, np.full(1, metric.log_volume)
    growth = total / (total - own)
    slack = np.maximum(1 - own * metric.squares / (total - own), 1e-3)
    log_volumes = metric.log_volume + (np.log(slack) + len(metric.mean) * np.log(growth)) / 2
    return metric.squares * growth / slack + metric.blur, log_volumes


def _fit_tails(squares: np.ndarray, counts: np.ndarray, d: int, freedoms: np.ndarray) -> tuple[int, float]:
    """Which of the `freedoms` fits best, and its scale. A histogram of the log squares stands in for the rows."""
    bins = (16 * np.log(squares / squares.min())).astype(np.intp)
    heights = np.bincount(bins, counts)
    filled = heights > 0
    heights = heights[filled]
    values = (np.bincount(bins, counts * squares)[filled] / heights)[:, None]
    scales = values[np.searchsorted(np.cumsum(heights), heights.sum() / 2)] / d
    for _ in range(4):
        pulls = heights[:, None] / (freedoms + values / scales)
        scales = (pulls * values).sum(0) / pulls.sum(0) / d
    choice = int(np.argmax(heights @ log_t(values, d, freedoms, scales) - TAIL_PENALTY / FREEDOMS))
    return choice, float(scales[choice])


def _log_radial(log_distances: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The log density of each log distance, in edges, under a t(4) that is fitted to the rows with these counts."""
    size = counts.sum() + 1  # one pseudo-row, at e edges, keeps the density broad
    centre = (counts @ log_distances + 1) / size
    variance = (counts @ (log_distances - centre) ** 2 + (1 - centre) ** 2 + 1) / size
    return log_t((log_distances - max(centre, 0)) ** 2, 1, 4, variance)


def _bad_cells(
    columns: np.ndarray, log_residuals: np.ndarray, members: np.ndarray, left_out: np.ndarray | float, d: int
) -> np.ndarray:
    """The log density of the log residual of each row's worst cell, times the number of bad cells in its column."""
    in_column = np.bincount(columns, members, d)[columns] - left_out * (members > 0) + 1 / d
    return np.where(log_residuals > 0, np.log(in_column) + _log_radial(log_residuals, members), -np.inf)


def _cells_are_separate(residuals: np.ndarray, counts: np.ndarray, labels: np.ndarray, contamination: float) -> bool:
    """Whether the bad cells are more than a skewed column's tail: they are few enough, and lie beyond a valley."""
    if counts @ (labels != INLIER) > 1.1 * contamination * counts.sum():
        return False
    return bool(top_group(residuals[(counts > 0) & np.isin(labels, [INLIER, BAD_CELL])], CELLS_APART).separation)


def _scattered(
    points: Points,
    metric: Metric,
    members: np.ndarray,
    left_out: np.ndarray | float,
    log_distances: np.ndarray,
    squares: np.ndarray,
    log_volumes: np.ndarray,
) -> np.ndarray:
    """The log density of rows in any direction whose log distance is t(4), or of remote rows that share directions."""
    d = points.rows.d
    counts = points.counts * members
    size = counts.sum() + 1
    log_sphere = np.log(2) + d / 2 * np.log(np.pi * squares) - gammaln(d / 2) + log_volumes
    density = _log_radial(log_distances, counts) - log_sphere
    remote = log_distances > np.log(REMOTE)
    if counts @ remote >= 2:
        mean, scatter = centred(points.rows.gram(points.frame, counts))
        scatter += np.outer(mean - metric.mean, mean - metric.mean)
        widths, axes = np.linalg.eigh(metric.whitener.T @ scatter @ metric.whitener * (1 - 1 / size))
        widths = 1 + np.maximum(widths, 1e-14 * widths[-1])
        whitener = metric.whitener @ (axes / np.sqrt(widths))
        own = np.fmin(squared_lengths(points.rows, points.frame, metric.mean, whitener), 1e200)
        slack = np.maximum(1 - members * left_out * own / size, 1e-9)
        aligned = log_t(own / slack + metric.blur, d, 4, 1) - (np.log(widths).sum() + np.log(slack)) / 2
        density = np.where(remote, np.maximum(density, aligned - metric.log_volume), density)
    return density


def _cluster(
    points: Points, metric: Metric, members: np.ndarray, left_out: np.ndarray | float
) -> tuple[np.ndarray, float]:
    """The log density of a cluster with these counts, and its variance."""
    d = points.rows.d
    size = members.sum()
    centre = (weighted_mean(points.rows, points.frame, members) - metric.mean) @ metric.whitener
    along = points.rows.products(points.frame, models_about(metric.mean, (metric.whitener @ centre)[None]))[0]
    squares = np.fmin(np.maximum(metric.squares - 2 * along + centre @ centre, 0), 1e200)
    squares = squares * (size / (size - left_out * (members > 0))) ** 2 + metric.blur
    variance = max(members @ squares / size / d, TIGHTEST)
    return log_t(squares, d, min(d * (size - 1), 1000), variance) - metric.log_volume, float(variance)


def _is_separate(
    log_odds: np.ndarray, counts: np.ndarray, members: np.ndarray, d: int, is_narrow: bool, is_gaussian: bool
) -> bool:
    """Whether a cluster is far likelier than the inliers' part for its rows, and a valley lies between them."""
    size = counts @ members
    if not size:
        return True
    typical = np.median(log_odds[members & (counts > 0)])
    in_valley = counts @ (np.abs(log_odds) < typical / VALLEY)
    # Natural groups and the steps of a skewed column are wide, or trail into the rest.
    needed = NARROW_ODDS if is_narrow and in_valley <= size / VALLEY**2 else CLUSTER_ODDS
    needed += d * d / (2 * (counts.sum() - size))  # chance gives odds that grow with the parameters for each row
    if is_narrow and is_gaussian and size >= _LARGE:
        needed = GAUSSIAN_ODDS
    return bool(typical > needed and in_valley <= size / VALLEY + 1)
