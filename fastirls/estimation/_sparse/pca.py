"""The leading principal component when few of its entries differ from 0."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import kl_div, ndtr

from ..._ending import Flag
from ..._input.options import NanPolicy, Seed, as_generator, check_sparsity
from ..._iterate.driver import Callback, Driver, Steps
from ..._runtime.settings import entry_point
from ..._stats.scales import NORMAL_MAD, weighted_norm
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame
from .._ending import contamination_bounds, judge, table_fields
from .._input import prepare, survey
from .._projection_pursuit import signed
from .._result import ComponentResult
from .._standardise import column_units, limit_steps, live_rows
from .panels import ColumnMoments, Panels, implicated, largest

# Heuristics.
_N_STARTS = 8
_POWER_STEPS = 20
_EVIDENCE = 10.0  # nats, for a crowded tail
_MOST_AXES = 10  # of the support, along which its rows are examined


class SparsePCAState(NamedTuple):
    component: np.ndarray
    variance: float
    kept: np.ndarray
    moments: ColumnMoments
    flags: Flag


@entry_point
def robust_sparse_pca(
    X: ArrayLike,
    *,
    n_nonzero: int,
    contamination: float | None = None,
    max_iter: int = 50,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> ComponentResult:
    """The direction of most variance among the inliers, with at most `n_nonzero` entries other than 0.

    It finds the leading sparse direction of the rows that it keeps, by truncated power steps from the largest
    entries of their covariance, and examines those columns for outliers. A planted spike
    owes its height to few rows, which crowd its tails and are dropped; then the search starts again. A true
    spike looks Gaussian, so it loses no rows and is not shrunk. The method is a heuristic.

    It assumes roughly Gaussian inliers, of any mean and variances. Like any PCA, it depends on the columns'
    units. A sweep costs O(n d^2) and stores no d x d matrix; there is one for each decoy, and one more.

    Parameters
    ----------
    X, contamination, max_iter, progress, nan_policy, rng
        As in `robust_mean`.
    n_nonzero : int
        From 1 to d.
    callback : function, optional
        Called as ``callback(iteration, component)`` after each sweep, counting from 1.

    Returns
    -------
    ComponentResult
        Its `mean` is that of the kept rows, with cells clipped at about 8 standard deviations.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((1000, 300))
    >>> X[:, :3] += rng.standard_normal((1000, 1))
    >>> X[:100, 7:10] += 10 * rng.standard_normal((100, 1))
    >>> np.flatnonzero(robust_sparse_pca(X, n_nonzero=3).component)
    array([0, 1, 2])
    """
    driver = Driver(max_iter, callback, "try a larger max_iter", progress)
    generator = as_generator(rng)
    for bound in contamination_bounds(contamination):
        table = prepare(X, None, nan_policy, bound, generator)
        if table.n_present < 2:
            raise ValueError("a variance needs two rows, but X has one")
        k = check_sparsity(n_nonzero, table.rows.d)
        frame = limit_steps(table, column_units(table))
        panels = Panels(table, frame, np.arange(table.rows.d))
        run = driver.run(_sweeps(panels, k, generator), lambda state: state.component.copy())
        component, variance, kept, moments, flags = run.state
        outcome = judge(table, run, table.shares(kept), flags)
        if not outcome.exceeds_bound:
            break
    if not np.isfinite(variance):
        raise ValueError("the variance of X is beyond float64; rescale X")
    mean = frame.centre + moments.means / frame.factor
    along = table.rows.residuals(Frame(mean, np.ones(len(mean))), None, np.append(0.0, component))
    fields = table_fields(table, outcome, [table.radii, np.abs(along)])
    return ComponentResult(mean=mean, component=component, explained_variance=variance, **fields)


def _sweeps(panels: Panels, k: int, rng: np.random.Generator) -> Steps[SparsePCAState]:
    """Find the leading sparse direction, and drop the rows that are not Gaussian in its columns, until none go."""
    table = panels.table
    kept = table.present
    while True:
        weights = table.shares(kept)
        moments = panels.moments(weights)
        support = _leading_support(panels, weights, moments, k)
        cells = table.rows.columns(support)
        left = _gaussian_rows(cells, kept, table.contamination, rng)
        flags = Flag.NONE
        if 2 * np.count_nonzero(left) <= table.n_present:
            left = kept
            flags = Flag.GROUP_KEPT
        variances, axes = _principal_axes(cells[left])
        component = np.zeros(table.rows.d)
        component[support] = signed(axes)[0]
        yield SparsePCAState(component, float(variances[0]), left, moments, flags), np.array_equal(left, kept)
        kept = left


def _leading_support(panels: Panels, weights: np.ndarray, moments: ColumnMoments, k: int) -> np.ndarray:
    """Truncated power steps, from several starts among the implicated columns."""
    deviations = np.sqrt(moments.variances) / panels.frame.factor
    if not deviations.any():
        return np.arange(k)
    scales = np.where(deviations > 0, 1 / (panels.frame.factor * deviations.max()), 0.0)
    variances = moments.variances * scales**2
    entries = panels.entries(weights, moments.means, scales, np.maximum(variances - np.median(variances), 0), k)
    rows, active = implicated(entries, max(k, _N_STARTS))
    active = np.union1d(active, largest(variances, k))

    points = (panels.cells(active) - moments.means[active, None]) * scales[active, None]
    covariance = (points * weights) @ points.T
    starts = [*covariance[np.searchsorted(active, rows[:_N_STARTS])], variances[active]]
    return np.asarray(
        active[max((_truncated_power(covariance, start, k) for start in starts), key=lambda end: end[0])[1]]
    )


def _truncated_power(covariance: np.ndarray, vector: np.ndarray, k: int) -> tuple[float, np.ndarray]:
    """The variance that it reaches, and its support. The usual variance is taken out, or it would hold any start."""
    excess = covariance - np.median(covariance.diagonal()) * np.eye(len(covariance))
    height = -np.inf
    best = np.arange(k)
    for _ in range(_POWER_STEPS):
        support = largest(np.abs(vector), k)
        values, vectors = np.linalg.eigh(excess[np.ix_(support, support)])
        if values[-1] <= height:
            break
        height = float(values[-1])
        best = support
        vector = vectors[:, -1] @ excess[support]
    return height, best


def _gaussian_rows(cells: np.ndarray, kept: np.ndarray, contamination: float, rng: np.random.Generator) -> np.ndarray:
    """The kept rows that fit one Gaussian along these columns' leading axes."""
    table = survey(DenseRows(cells), 1.0 * kept, contamination, rng)
    left = live_rows(table, limit_steps(table, column_units(table)))
    axes = _principal_axes(cells[left])[1][: np.clip(table.n_present // 30, 1, _MOST_AXES)]
    for scores in axes @ (cells - table.centre).T:
        left[left] = ~_crowded_tails(scores[left])
    return left


def _crowded_tails(scores: np.ndarray) -> np.ndarray:
    """A mask of the tails, if they hold significantly more rows than a Gaussian's would.

    The cut is where they hold the most rows beyond twice their share: there an outlier is as likely as an inlier.
    """
    n = len(scores)
    sizes = np.abs(scores - np.median(scores))
    scale = np.median(sizes) / NORMAL_MAD * (1 + 2 / n**0.5)  # a MAD that is low by chance would crowd any tail
    ordered = np.sort(sizes)[::-1]
    observed = np.arange(1, n + 1)
    expected = np.maximum(2 * n * ndtr(-ordered / scale), 1e-300)
    cut = np.argmax(observed - 2 * expected)
    is_crowded = scale > 0 and observed[cut] > expected[cut] and kl_div(observed[cut], expected[cut]) > _EVIDENCE
    return np.asarray((sizes >= ordered[cut]) & is_crowded)


def _principal_axes(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Variances, descending, and their axes as rows."""
    offsets = cells - cells[0]
    offsets -= offsets.mean(0)
    unit = weighted_norm(offsets.ravel(), None) or 1.0
    offsets /= unit
    values, vectors = np.linalg.eigh(offsets.T @ offsets)
    return np.maximum(values[::-1], 0) / max(len(cells) - 1, 1) * unit * unit, vectors.T[::-1]
