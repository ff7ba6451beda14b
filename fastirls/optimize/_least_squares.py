"""The table behind a linear least-squares loss, recovered from its gradients, so that the default can judge its rows.

A gradient's length cannot tell an outlier from a valid row of a rare level. But a row's gradient is (a @ x - b) * a,
plus that of any ridge penalty. A step v changes it by (a @ v) * a, which gives a up to its sign, and x = 0 gives b.
"""

import numpy as np

from ..estimation._input import row_medians
from ..regression.default.verdict import judge_rows
from ._callbacks import PerRow

_MOST_PARAMETERS = 500
_LONG = 1e16  # a step that dwarfs the responses loses no digits to them
_WILD = 1e4  # times a typical gradient; such a row may overflow, or lose the step to rounding
_TOLERANCE = 1e-3  # leaves room for gradients in single precision


def least_squares_inliers(gradients: PerRow, p: int) -> np.ndarray | None:
    """A mask of the rows that `robust_regression` keeps, or None if the loss is of another kind."""
    if not 2 * (p + 1) < (gradients.n or 0) or p > _MOST_PARAMETERS:
        return None
    at_zero = gradients.probe(np.zeros(p))
    if not np.isfinite(at_zero).all(1).mean() > 0.5:
        return None
    units = typical_sizes(at_zero)
    at_zero /= units
    steps = np.random.default_rng(0).uniform(1, 2, (2, p)) * [[_LONG], [-_LONG]]
    changes = np.array([_own_parts(gradients.probe(v / units) / units - at_zero, at_zero) for v in steps])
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
    is_wild = ~(np.abs(at_zero).max(1) < _WILD)
    if not (np.count_nonzero(is_linear) > 2 * (p + 1) and np.mean(is_linear | is_wild | is_empty) > 0.99):
        return None

    table = np.where(is_linear[:, None], np.column_stack([X, y]), np.nan)
    low, high = np.quantile(np.abs(X[is_linear]), [0.001, 0.999], axis=0)
    constants = np.flatnonzero(high - low < 1e-5 * low)
    has_intercept = len(constants) > 0
    if has_intercept:  # it settles each row's sign
        table = np.delete(table / table[:, constants[:1]], constants[0], axis=1)
    # Cells that differ from their column's median only by rounding must tie with it, or a dummy would seem far.
    medians = row_medians(table[is_linear].T)
    sizes = np.abs(table)
    sizes[:, :-1] = sizes[:, :-1].max(1, keepdims=True, initial=has_intercept)
    table = np.where(np.abs(table - medians) <= 100 * np.quantile(misfits[is_linear], 0.9) * sizes, medians, table)
    return is_empty | judge_rows(table[:, :-1], table[:, -1], None, has_intercept, 0).kept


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
