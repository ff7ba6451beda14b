"""The table behind a linear model's loss, recovered from its gradients, so that that model's own solver can judge it.

A gradient's length cannot tell an outlier from a valid row of a rare level. But a row's gradient is its residual times
its cells a, and a few calls give both.
"""

from collections.abc import Callable

import numpy as np

from .._runtime.warnings import collected
from ..estimation._input import row_medians
from ..regression.default.verdict import judge_rows
from ..regression.glm.robust.fit import robust_glm
from ._callbacks import PerRow

Change = Callable[[np.ndarray], np.ndarray]  # of the gradients, by a step from 0

_MOST_PARAMETERS = 500
_LONG = 1e16  # a step that dwarfs the responses loses no digits to them
_WILD = 1e4  # times a typical gradient; such a row may overflow, or lose the step to rounding
_TOLERANCE = 1e-3  # leaves room for gradients in single precision


def linear_model_inliers(gradients: PerRow, p: int, contamination: float | None) -> np.ndarray | None:
    """A mask of the rows that `robust_regression` or a Poisson `robust_glm` keeps, or None for any other loss."""
    if not 2 * (p + 1) < (gradients.n or 0) or p > _MOST_PARAMETERS:
        return None
    at_zero = gradients.probe(np.zeros(p))
    if not np.isfinite(at_zero).all(1).mean() > 0.5:
        return None
    units = typical_sizes(at_zero)
    at_zero /= units

    def change(step: np.ndarray) -> np.ndarray:
        return np.asarray(gradients.probe(step / units) / units - at_zero)

    steps = np.random.default_rng(0).uniform(1, 2, (2, p)) * [[1], [-1]]
    kept = _least_squares_inliers(change, at_zero, _LONG * steps, contamination)
    return _poisson_inliers(change, at_zero, steps / p, contamination) if kept is None else kept


def _least_squares_inliers(
    change: Change, at_zero: np.ndarray, steps: np.ndarray, contamination: float | None
) -> np.ndarray | None:
    """A step v changes a gradient by (a @ v) * a, beside any ridge penalty. That gives a up to its sign."""
    changes = np.array([_own_parts(change(v), at_zero) for v in steps])
    squares = np.einsum("kij,kj->ki", changes, steps)
    better = squares.argmax(0), np.arange(len(at_zero))  # a step may be nearly orthogonal to a row
    lengths = np.sqrt(squares[better])
    X = changes[better] / lengths[:, None]
    y = -np.einsum("ij,ij->i", at_zero, steps[better[0]]) / lengths
    misfits = np.maximum(
        _misfits(np.hstack(list(changes)), np.hstack([X * (X @ v)[:, None] for v in steps])),
        _misfits(at_zero, -y[:, None] * X),
    )
    is_empty = ~at_zero.any(1) & ~(lengths > 1e-5 * typical_sizes(lengths[:, None]))  # a row of zeros has no say
    is_linear = (misfits <= _TOLERANCE) & ~is_empty
    if not _explains_all(is_linear, is_empty, at_zero):
        return None

    table = np.where(is_linear[:, None], np.column_stack([X, y]), np.nan)
    low, high = np.quantile(np.abs(X[is_linear]), [0.001, 0.999], axis=0)
    constants = np.flatnonzero(high - low < 1e-5 * low)
    has_intercept = len(constants) > 0
    if has_intercept:  # it settles each row's sign
        table = np.delete(table / table[:, constants[:1]], constants[0], axis=1)
    rounding = 100 * np.quantile(misfits[is_linear], 0.9)
    X = _with_ties(table[:, :-1], is_linear, rounding, has_intercept)
    y = _with_ties(table[:, -1:], is_linear, rounding, 0)[:, 0]
    return is_empty | judge_rows(X, y, None, has_intercept, 0, contamination=contamination).kept


def _poisson_inliers(
    change: Change, at_zero: np.ndarray, steps: np.ndarray, contamination: float | None
) -> np.ndarray | None:
    """A step v changes a gradient by exposure * (exp(a @ v) - 1) * a, and twice that step gives the exponential."""
    once, twice = (np.array([change(multiple * v) for v in steps]) for multiple in (1, 2))
    growths = np.einsum("kij,kij->ki", twice, once) / np.einsum("kij,kij->ki", once, once) - 2  # exp(a @ v) - 1
    better = np.nan_to_num(np.abs(growths)).argmax(0), np.arange(len(at_zero))
    exposed = once[better] / growths[better][:, None]
    exposures = np.einsum("ij,ij->i", exposed, steps[better[0]]) / np.log1p(growths[better])
    X = exposed / exposures[:, None]
    y = exposures - np.einsum("ij,ij->i", at_zero, X) / np.einsum("ij,ij->i", X, X)
    misfits = _misfits(np.hstack(list(once)), np.hstack([exposed * np.expm1(X @ v)[:, None] for v in steps]))
    is_count = (misfits <= _TOLERANCE) & (exposures > 0) & (y > -0.1) & (np.abs(y - np.rint(y)) < 0.1)
    # A gamma loss looks like counts that are all 1, with y for their exposure.
    if not _explains_all(is_count, np.zeros_like(is_count), at_zero) or np.ptp(y[is_count]) < 0.5:
        return None
    X = _with_ties(X, is_count, _TOLERANCE / 10, False)[is_count]
    with collected():
        fit = robust_glm(
            X,
            np.rint(y[is_count]),
            family="poisson",
            offset=np.log(exposures[is_count]),
            fit_intercept=False,
            contamination=contamination,
        )
    kept = np.abs(at_zero).max(1) < _WILD
    kept[is_count] = ~fit.outliers
    return np.asarray(kept) if fit.converged or contamination else None


def _explains_all(is_explained: np.ndarray, is_empty: np.ndarray, at_zero: np.ndarray) -> bool:
    is_wild = ~(np.abs(at_zero).max(1) < _WILD)
    is_enough = np.count_nonzero(is_explained) > 2 * (at_zero.shape[1] + 1)
    return bool(is_enough and np.mean(is_explained | is_empty | is_wild) > 0.99)


def _with_ties(cells: np.ndarray, among: np.ndarray, rounding: float, least_size: float) -> np.ndarray:
    """Cells that differ from their column's median only by rounding must tie with it, or a dummy would seem far."""
    medians = row_medians(cells[among].T)
    sizes = np.abs(cells).max(1, keepdims=True, initial=least_size)
    return np.where(np.abs(cells - medians) <= rounding * sizes, medians, cells)


def typical_sizes(rows: np.ndarray) -> np.ndarray:
    """Each column's median magnitude, without zeros and NaN."""
    return np.array([np.median(sizes[sizes > 0]) if (sizes > 0).any() else 1.0 for sizes in np.abs(rows).T])


def _own_parts(changes: np.ndarray, at_zero: np.ndarray) -> np.ndarray:
    """Less a penalty's part, which all rows share: the vector that leaves each along its gradient at 0."""
    norms = np.linalg.norm(at_zero, axis=1)
    sizes = norms + np.linalg.norm(changes, axis=1)
    usual = (norms > 0) & (sizes <= np.sort(sizes)[len(sizes) // 2]) & (sizes < np.inf)
    directions = at_zero[usual] / norms[usual, None]
    across = changes[usual].sum(0) - np.einsum("ij,ij->i", changes[usual], directions) @ directions
    shared = np.linalg.lstsq(len(directions) * np.eye(changes.shape[1]) - directions.T @ directions, across, 1e-10)[0]
    return np.asarray(changes - shared)


def _misfits(rows: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(rows - predicted).max(1) / np.abs(rows).max(1).clip(1e-300))
