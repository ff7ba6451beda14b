"""Stationary points that are no minima: the gradient also vanishes where the kept rows no longer determine x."""

import numpy as np

from ._callbacks import PerRow
from ._gradient_weights import carrying_cells, count_collinear, moments

# Heuristics.
_LEVEL = 1e-3  # a slope under this share of the first is level
_FAR = 100.0  # times the size of the start


def is_on_plateau(gradients: PerRow, start: np.ndarray, x: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> bool:
    """`rows` are the gradients at x."""
    return (
        _lost_a_feature(rows, weights)
        or _levels_off(gradients, start, x, weights)
        or _ran_along_a_ridge(gradients, start, x, rows, weights)
    )


def _lost_a_feature(rows: np.ndarray, weights: np.ndarray) -> bool:
    """Some parameter rests on the fading edge of the rows that were dropped, as when a peak is taken for outliers."""
    n_dropped = int(np.count_nonzero((weights == 0) & np.isfinite(rows).all(1)))
    columns = (np.sort(sizes[sizes > 0]) for sizes in np.abs(rows[weights > 0]).T)
    return any(2 * len(carrying_cells(cells)) < min(n_dropped, len(cells)) for cells in columns)


def _levels_off(gradients: PerRow, start: np.ndarray, x: np.ndarray, weights: np.ndarray) -> bool:
    """Halfway back from a minimum, the slope exceeds its standard error, or is about half of that at the start."""

    def slope_at(point: np.ndarray) -> tuple[float, float]:
        mean, size = moments((gradients.unchecked(point) @ (start - x))[:, None], weights)
        return abs(mean[0]), size[0] * np.sqrt(weights @ weights)

    halfway, error = slope_at((start + x) / 2)
    return bool(halfway <= error and halfway < _LEVEL * slope_at(start)[0])


def _ran_along_a_ridge(
    gradients: PerRow, start: np.ndarray, x: np.ndarray, rows: np.ndarray, weights: np.ndarray
) -> bool:
    """Far from the start, parameters have come to do each other's work, so their gradients have become collinear."""
    if not 0 < _FAR * np.abs(start).max() < np.abs(x).max():
        return False
    first = gradients.unchecked(start)
    kept = (weights > 0) & np.isfinite(first).all(1)
    return count_collinear(rows[kept]) > count_collinear(first[kept])
