"""The geometric median."""

import numpy as np
from numpy.typing import ArrayLike

from .._input.arrays import as_vector
from .._input.options import NanPolicy, check_number
from .._iterate.driver import Callback, Driver, Steps
from .._runtime.settings import entry_point
from .._stats.scales import magnitude_at, weighted_norm
from .._storage.rows import Frame
from ._ending import FitOutcome, table_fields
from ._input import Observations, prepare, usual_reach
from ._result import MeanResult

# Heuristics, which affect only the speed.
_DOMINANT = 0.02  # of all the weight: a row with more would make the plain steps crawl
_CRAWLING = 0.3  # a pull that changes by less than this share in a step calls for a line search


@entry_point
def geometric_median(
    X: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    init: ArrayLike | None = None,
    max_iter: int = 1000,
    tol: float = 1e-9,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
) -> MeanResult:
    """The point with the least weighted sum of Euclidean distances to the rows of X.

    It stays bounded with almost half of the rows corrupted, and has nothing to tune, but its bias grows
    as sqrt(d): prefer `robust_mean` for an estimate of the mean. The steps are Weiszfeld's, at two passes
    over X each. The nearest row's distance is treated exactly, so an iterate can land on a row, stay there
    if that is the minimum, and leave it otherwise. Where the steps crawl, a line search takes over.

    Parameters
    ----------
    X, sample_weight, callback, progress, nan_policy
        As in `robust_mean`.
    init : (d,) array, optional
        By default, the median of each column.
    max_iter : int
    tol : float
        Stop when the mean of the unit vectors towards the rows is shorter than this.

    Returns
    -------
    MeanResult
        Its `weights` are in inverse proportion to the rows' distances. `outliers` marks the rows beyond
        ``2 + 8 / sqrt(d)`` median distances; they count like any others.

    Examples
    --------
    >>> geometric_median([[0, 0], [2, 0], [0, 2], [2, 2], [1, 1], [1e300, 1]]).mean
    array([1., 1.])
    """
    driver = Driver(max_iter, callback, "try a larger max_iter or tol", progress)
    tol = check_number("tol", tol, 0, 1)
    table = prepare(X, sample_weight, nan_policy, 0.2, np.random.default_rng(0))
    start = table.centre if init is None else as_vector(init, "init", table.rows.d, "column of X").copy()
    if not np.isfinite(start).all():
        raise ValueError("init must be finite")
    run = driver.run(_weiszfeld(table, start, tol), lambda state: state[0].copy())
    point, distances = run.state
    nearest = distances.min()
    weights = table.shares(nearest / distances if nearest else distances == 0)
    typical = magnitude_at(distances, table.counts, table.total / 2 + 1e-9)
    outliers = table.present & (distances > usual_reach(typical, table.rows.d))
    distances = np.where(table.present, distances, table.radii)
    return MeanResult(mean=point, **table_fields(table, FitOutcome(run, weights, outliers), [distances]))


def _weiszfeld(table: Observations, point: np.ndarray, tol: float) -> Steps[tuple[np.ndarray, np.ndarray]]:
    """Minimise a quadratic bound on all distances but that to the anchor: the nearest row, if it dominates."""
    rows = table.rows
    ones = np.ones(rows.d)
    anchor = point
    copies = np.empty(0, np.intp)  # of the anchor
    last_pull = np.zeros(rows.d)

    def distances_from(centre: np.ndarray) -> np.ndarray:
        return np.where(table.present, rows.row_norms(Frame(centre, ones)), np.inf)

    while True:
        distances = distances_from(point)
        nearest = int(distances.argmin())
        weights = table.counts / table.counts.max() / np.maximum(distances, 1e-300)
        if weights[distances == distances[nearest]].sum() < _DOMINANT * weights.sum():
            copies = copies[:0]
        elif nearest not in copies:
            anchor = rows.take(np.array([nearest]))[0]
            copies = np.flatnonzero(distances_from(anchor) == 0)
        weights[copies] = 0.0
        sums = table.counts.max() * rows.transposed_product(Frame(point, ones), weights)
        total = sums[0]
        pull = sums[1:]  # the sum of the unit vectors towards the rows
        if not total:  # every row is the anchor
            yield (anchor, distances_from(anchor)), True
            return
        following = point + pull / total
        if n_copies := table.counts[copies].sum():
            share = n_copies / (total * weighted_norm(following - anchor, None) or 1e-300)
            following = anchor if share >= 1 else following + share * (anchor - following)
            if distances[nearest]:
                pull = pull + n_copies * (anchor - point) / distances[nearest]
        step = following - point
        arrives = following is anchor and step.any()  # that step counts, however short
        is_rounding = not arrives and (np.abs(step) <= 2 * np.spacing(np.abs(point))).all()
        yield (point, distances), bool(is_rounding or np.linalg.norm(pull) <= tol * table.total)
        # Along rows that lie nearly on a line the bound is far too tight, and the pull hardly changes.
        if not arrives and np.linalg.norm(pull - last_pull) < _CRAWLING * np.linalg.norm(pull):
            following = _best_on_line(table, point, distances, step)
            pull = np.zeros(rows.d)
        point = following
        last_pull = pull


def _best_on_line(table: Observations, point: np.ndarray, distances: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The minimum in the direction of a step that was too short, by bisection on the slope. It costs one pass."""
    length = weighted_norm(step, None)
    along = -table.rows.residuals(Frame(point, np.ones(len(point))), None, np.append(0.0, step / length))
    counted = np.isfinite(distances) & np.isfinite(along)
    along = along[counted]
    counts = table.counts[counted]
    across = distances[counted] * np.sqrt(np.fmax(1 - (along / distances[counted]) ** 2, 0))
    low = length
    high = np.clip(along.max(), length, 1e12 * length)
    for _ in range(40):
        middle = low**0.5 * high**0.5
        if np.nansum(counts * (along - middle) / np.hypot(along - middle, across)) > 0:
            low = middle
        else:
            high = middle
    return np.asarray(point + low / length * step)
