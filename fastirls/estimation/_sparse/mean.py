"""The robust mean when few of its entries differ from 0."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, ndtri

from ..._ending import Flag
from ..._input.options import NanPolicy, Seed, as_generator, check_sparsity
from ..._iterate.driver import Callback, Driver, Steps
from ..._runtime.settings import entry_point
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame
from .._covariance.mixture import FIRST_CLUSTER
from .._covariance.search import find_inliers
from .._ending import contamination_bounds, judge, table_fields
from .._input import Observations, prepare, survey
from .._mean.capped_simplex import entropic_step
from .._mean.clusters import group_weights
from .._mean.known_covariance import Shape
from .._mean.reweighting import Cap, effective_rows, row_caps
from .._mean.spectral import spectral_mean
from .._result import MeanResult
from .._standardise import column_units, limit_steps, not_gross
from .._whitening import weighted_mean
from .panels import Panels, implicated, largest

# Heuristics.
_INNER_STEPS = 30
_SLACK = 1.1  # times the norm of clean data: a descent starts above this
_TOLERATED = 1.3  # and has failed if it stalls above this
_SWEPT_COLUMNS = 1024
_MOST_JOINT = 50  # columns of the support that are searched for clusters together
_THINNEST = 0.5  # in a column's unit. Two columns that are nearly all 0 would be correlated by one shared row.


class SparseMeanState(NamedTuple):
    mean: np.ndarray
    weights: np.ndarray
    flags: Flag


@entry_point
def robust_sparse_mean(
    X: ArrayLike,
    *,
    n_nonzero: int,
    sample_weight: ArrayLike | None = None,
    contamination: float | None = None,
    max_iter: int = 20,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> MeanResult:
    """A mean with at most `n_nonzero` entries other than 0, from far fewer rows than columns.

    Rows that move a sparse mean make some columns correlated. So it reweighs the rows to lower the F,k,k
    norm (the largest norm of k entries in each of k rows) of the correlation matrix less the identity, until
    clean data could have as much. It also removes groups that lie apart in the columns that matter, as
    `robust_mean` does. The published descent knows the variances; estimating them is a heuristic.

    It assumes that the inliers' columns are uncorrelated, in any units. If they are not, it warns, and
    removes only the groups. A sweep examines the 1,024 columns (or 8 * n_nonzero) whose mean or median stands out
    most, so the cost is linear in d; one to three sweeps are usual.

    Parameters
    ----------
    X, sample_weight, contamination, max_iter, callback, progress, nan_policy, rng
        As in `robust_mean`.
    n_nonzero : int
        From 1 to d. The entries that stand out from their noise are chosen first, by size.

    Returns
    -------
    MeanResult

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((200, 1000))
    >>> X[:, [3, 7]] += 2
    >>> X[:20, 10:15] += 50
    >>> np.flatnonzero(robust_sparse_mean(X, n_nonzero=2).mean)
    array([3, 7])
    """
    driver = Driver(max_iter, callback, "try a larger max_iter", progress)
    generator = as_generator(rng)
    for bound in contamination_bounds(contamination):
        table = prepare(X, sample_weight, nan_policy, bound, generator)
        k = check_sparsity(n_nonzero, table.rows.d)
        frame = limit_steps(table, column_units(table))
        radii = table.rows.row_norms(frame)
        live = not_gross(table, radii, table.rows.d**0.5)
        run = driver.run(_sweeps(table, frame, live, k, generator), lambda state: state.mean.copy())
        outcome = judge(table, run, run.state.weights, run.state.flags)
        if not outcome.exceeds_bound:
            break
    return MeanResult(mean=run.state.mean, **table_fields(table, outcome, [radii]))


def _sweeps(
    table: Observations, frame: Frame, live: np.ndarray, k: int, rng: np.random.Generator
) -> Steps[SparseMeanState]:
    """Clean the columns that matter so far, then sweep for others that implicate rows, and descend on those."""
    weights = table.shares(table.present)
    suspects = np.empty(0, np.intp)
    last_excess = np.inf
    while True:
        panels = Panels(table, frame, np.union1d(_candidates(table, frame, weights * live, k), suspects))
        grouped, state = _cleaned(panels, weights, suspects, k, rng)
        weights = state.weights
        if state.flags:
            break
        moments = panels.moments(weights)
        scales = np.where(moments.variances > 0, np.maximum(moments.variances, _THINNEST**2) ** -0.5, 0.0)
        entries = panels.entries(weights, moments.means, scales, np.zeros(len(scales)), k)
        clean = clean_norm(len(scales), k, effective_rows(weights))
        excess = entries.norm() / clean
        if excess <= _SLACK or excess > 0.98 * last_excess:
            state = grouped._replace(flags=Flag.CORRELATED_COLUMNS) if excess > _TOLERATED else state
            break
        yield state, False
        rows, active = implicated(entries, k)
        weights = _descend(panels.cells(active), weights, row_caps(table, weights > 0), k, clean)
        suspects = np.union1d(suspects, panels.columns[rows])
        last_excess = excess
    yield state, True


def _candidates(table: Observations, frame: Frame, weights: np.ndarray, k: int) -> np.ndarray:
    """The columns that could be in the support: those whose mean or median stands out most from its noise.

    Outliers can hurt only through these, so the sweep's cost need not grow with the square of all columns.
    """
    rows = table.rows
    count = max(_SWEPT_COLUMNS, 8 * k)
    if rows.d <= count:
        return np.arange(rows.d)
    offsets = weighted_mean(rows, frame, weights)
    means = np.abs(frame.centre * frame.factor + offsets)
    variances = rows.column_squares(frame, weights)[1:] / weights.sum() - offsets**2
    # A wild cell lowers the first measure and raises the second, and moves the third not at all.
    measures = np.nan_to_num([means / np.sqrt(variances), means, np.abs(frame.centre * frame.factor)])
    ranks = np.where(measures > 0, np.argsort(np.argsort(-measures)), rows.d)
    return largest(-ranks.min(0), count)


def _descend(cells: np.ndarray, weights: np.ndarray, cap: Cap, k: int, goal: float) -> np.ndarray:
    """Multiplicative steps on the F,k,k norm of these columns' correlations. Its gradient is z' entries z."""
    for _ in range(_INNER_STEPS):
        scores = _standard_scores(cells, weights)
        matrix = (scores * weights) @ scores.T
        np.fill_diagonal(matrix, 0.0)
        np.put_along_axis(matrix, np.argsort(-np.abs(matrix))[:, k:], 0.0, axis=1)
        rows = largest(np.square(matrix).sum(1), k)
        norm = float(np.linalg.norm(matrix[rows]))
        if norm <= goal:
            break
        gradient = np.einsum("ji,ji->i", matrix[rows] @ scores, scores[rows]) / norm
        weights = entropic_step(weights, 0.5 / (1 + norm) * gradient, cap)
    return weights


def _cleaned(
    panels: Panels, weights: np.ndarray, suspects: np.ndarray, k: int, rng: np.random.Generator
) -> tuple[SparseMeanState, SparseMeanState]:
    """Weigh all rows anew, on the likely support and the suspects: by their groups, and then by their variance."""
    table = panels.table
    contamination = table.contamination
    d = table.rows.d
    centre, factor = panels.frame
    moments = panels.moments(weights)
    errors = np.sqrt(moments.variances / effective_rows(weights)) / factor
    likely = [_support(guess, errors, 2 * k, d) for guess in (centre + moments.means / factor, centre)]
    positions = np.unique(np.concatenate([*likely, np.searchsorted(panels.columns, suspects)]))
    columns = panels.columns[positions]
    cells = table.rows.columns(columns)
    standardised = (cells - centre[positions]) * factor[positions]

    def sparse(weights: np.ndarray, flags: Flag = Flag.NONE) -> SparseMeanState:
        offsets = np.where(weights[:, None] > 0, standardised, 0.0)
        shift = weights @ offsets
        means = centre[positions] + shift / factor[positions]
        spreads = np.sqrt(weights @ np.square(offsets - shift) / effective_rows(weights)) / factor[positions]
        chosen = _support(means, spreads, k, d)
        mean = np.zeros(d)
        mean[columns[chosen]] = means[chosen]
        return SparseMeanState(mean, weights, flags)

    groups = group_weights(cells, table.counts, contamination, rng)
    state = grouped = sparse(groups.weights, groups.flags)
    live = np.flatnonzero(groups.weights)
    for attempt in range(0 if groups.flags else 4):  # outliers inflate the first deviations
        points = standardised[live][:, np.isin(columns, suspects) | (state.mean[columns] != 0)]
        if not points.size:
            break
        left = max(1 - (1 - contamination) * table.total / table.counts[live].sum(), 0.0)  # of the live rows
        scores = survey(DenseRows(_standard_scores(points.T, state.weights[live]).T), table.counts[live], left, rng)
        fit = spectral_mean(scores, Shape(1.0), "auto", Driver(20), rng).outcome
        if attempt == 0 and fit.run.n_iter > 1:  # a descent only thins a near cluster, so try to cut it outright
            support = standardised[live][:, state.mean[columns] != 0]
            if (clustered := _in_clusters(support, table.counts[live], contamination, rng)).any():
                live = live[~clustered]
                state = sparse(table.shares(np.isin(np.arange(len(cells)), live)))
                continue
        if fit.flags:
            return grouped, grouped._replace(flags=Flag.CORRELATED_COLUMNS)
        moved = np.zeros(len(cells))
        moved[live] = fit.weights
        if np.abs(moved - state.weights).sum() < 0.005:
            break
        state = sparse(moved)
    return grouped, state


def _in_clusters(cells: np.ndarray, counts: np.ndarray, contamination: float, rng: np.random.Generator) -> np.ndarray:
    """A mask of the rows in the clusters that `robust_covariance` finds, if there are enough rows for it."""
    n, d = cells.shape
    if not 0 < d <= min(n // 10, _MOST_JOINT):
        return np.zeros(n, bool)
    table = survey(DenseRows(np.ascontiguousarray(cells)), counts, contamination, rng)
    found = Driver(20).run(find_inliers(table, column_units(table).frame, rng)).state
    return found.labels >= FIRST_CLUSTER


def _support(means: np.ndarray, errors: np.ndarray, count: int, d: int) -> np.ndarray:
    """The significant means by size, and then the others by significance."""
    sizes = np.abs(means)
    ratios = np.nan_to_num(sizes / errors)
    is_sure = ratios > (2 * np.log(d)) ** 0.5 + 1
    return np.lexsort([-np.where(is_sure, sizes, ratios), ~is_sure])[:count]


def _standard_scores(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centred = cells - (cells @ weights)[:, None]
    deviations = np.sqrt(np.square(centred) @ weights)
    return np.asarray(centred / np.maximum(deviations, _THINNEST)[:, None])


def clean_norm(d: int, k: int, n: float) -> float:
    """About the F,k,k norm of the sample correlations of n clean rows, from expected order statistics."""
    ranks = np.arange(k) + 0.5
    typical_row = chdtri(1, ranks / d).sum()
    return float(np.sqrt((k * typical_row + (8 * k) ** 0.5 * (1.2 * -ndtri(ranks / (d + 1)).sum() + 2)) / n))
