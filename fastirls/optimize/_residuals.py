"""The residuals of a least-squares curve, recovered from its gradients.

A gradient is a residual times the curve's slopes. Its length cannot tell an outlier from a valid row on a peak.
But along a linear parameter, such as an amplitude, the gradient is r * f and its derivative is f**2, which give r.
"""

import numpy as np

from .._stats.scales import NORMAL_MAD
from ._callbacks import PerRow

# Heuristics.
_MOST_PARAMETERS = 30  # the search takes two calls for each
_TOLERANCE = 1e-3  # leaves room for slopes that come from finite differences
_CONCAVE = 0.02  # the share of the rows that must bend downwards
_FADED = 1e-6  # a change under this share may be rounding


def linear_steps(gradients: PerRow, x: np.ndarray, rows: np.ndarray) -> list[np.ndarray] | None:
    """A step along each of a nonlinear curve's linear parameters, or None if the loss is not that of a curve.

    A curve with no such parameter shows in rows whose loss is not convex.
    """
    if len(x) > _MOST_PARAMETERS:
        return None
    lengths = np.where(x == 0, 1.0, -x / 4)  # towards 0, to stay within a bound such as a share's
    first, second = _differences(gradients, x, rows, lengths)
    if np.mean((np.abs(second) <= _TOLERANCE * np.abs(first)).all(1)) > 0.99:
        return None
    # Gradients that keep their direction come from a linear predictor. In several features, it can hide a cluster.
    turns = np.abs(np.diff(first / rows)) > _TOLERANCE * np.abs(first / rows)[:, 1:]
    if len(x) > 2 and not turns.any():
        return None
    steps = []
    is_convex = True
    for j, step in enumerate(np.diag(lengths)):
        first, second = _differences(gradients, x, rows, step)
        is_convex &= bool(np.mean(first @ step < -_TOLERANCE * np.abs(rows @ step)) < _CONCAVE)
        # A row's whole gradient is quadratic in a linear parameter, and vanishes where its residual does.
        root = -rows[:, [j]] / first[:, [j]]
        rest = rows + root * first + root * (root - 1) / 2 * second
        vanishes = (np.abs(rest) <= _TOLERANCE * (np.abs(rows) + np.abs(root * first))).all(1)
        is_linear = np.abs(second[:, j]) <= _TOLERANCE * np.abs(first[:, j])
        acts = np.abs(first[:, j]) > _FADED * np.fmax.reduce(np.abs(first[:, j]))
        if 2 * np.count_nonzero(acts & vanishes & is_linear) > np.count_nonzero(acts):
            steps.append(step)
    return None if is_convex and not steps else steps


def residual_sizes(gradients: PerRow, x: np.ndarray, rows: np.ndarray, steps: list[np.ndarray]) -> np.ndarray:
    """In robust standard deviations. They are understated where every linear parameter has faded."""
    changes = np.array([np.abs((gradients.probe(x + step) - rows) @ step) for step in steps])
    slopes = np.abs(steps @ rows.T)
    is_resolved = changes > _FADED * slopes
    floors = _FADED * np.fmax.reduce(changes, axis=1, keepdims=True)
    sizes = np.fmax.reduce(slopes / np.sqrt(np.where(is_resolved, changes, np.fmax(changes, floors))))
    usual = sizes[is_resolved.any(0)]
    if not len(usual):
        return np.zeros(len(rows))
    rounding = _FADED * np.sqrt(np.fmax.reduce(floors, axis=None))  # the scale of an exact fit
    return np.asarray(sizes / max(np.median(usual) / NORMAL_MAD, rounding))


def _differences(gradients: PerRow, x: np.ndarray, rows: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and second forward differences."""
    ahead = gradients.probe(x + step)
    return ahead - rows, gradients.probe(x + 2 * step) - 2 * ahead + rows
