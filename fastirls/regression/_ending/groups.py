"""The warning for rejected rows that form a distinct group, such as one state or one species."""

import numpy as np

from ..._ending import Flag, announce
from ..._stats.scales import middle_value
from ...kernels._small.groups import FEWEST_ROWS, LEAST_ISOLATED_SHARE, classify_group
from .._model.problem import Problem
from .._starts.leverage import sentinel_rows

_NEGLIGIBLE = 1e-10  # of the largest eigenvalue of a correlation matrix


def warn_of_distinct_group(problem: Problem, rejected: np.ndarray, residuals: np.ndarray | None = None) -> bool:
    """Give the group's share and what sets it apart: its place in X, or its `residuals`. Returns whether it warned."""
    share = float(problem.counted(rejected).sum()) / problem.total
    if share < max(LEAST_ISOLATED_SHARE, FEWEST_ROWS / problem.total):
        return False
    sample = problem.sample
    codes = sentinel_rows(problem.on_sample())[0]  # their cause is plain
    rows: slice | np.ndarray = slice(None) if codes is None else np.flatnonzero(~codes)
    members = np.asarray(rejected[sample.indices[rows]])
    if members.all() or not members.any():
        return False
    misses = np.zeros(len(members)) if residuals is None else np.array(residuals[sample.indices[rows]])
    cells = sample.X[rows]
    scores = _standardised(cells, sample.ordered)
    values, vectors = np.linalg.eigh(scores.T @ scores / len(scores))
    is_real = values > _NEGLIGIBLE * values.max(initial=0)
    white = np.ascontiguousarray((vectors[:, is_real] / np.sqrt(values[is_real])).T @ scores.T)
    is_apart, is_shifted = classify_group(white, np.array(sample.y[rows]), misses, np.ones(len(misses)), 1.0 * members)

    traits = []
    if is_apart:
        column = int(np.abs(members @ scores).argmax())
        traits.append(
            f"lie apart in X, most of all in {problem.describe(np.array([1 + column]))} (a median of "
            f"{middle_value(cells[members, column]):.4g}, against {middle_value(cells[~members, column]):.4g})"
        )
    if is_shifted:
        shift = middle_value(misses[members])
        traits.append(f"lie about {abs(shift):.3g} {'above' if shift > 0 else 'below'} the fit")
    if traits:
        announce(Flag.DISTINCT_GROUP, share=share, traits=", and ".join(traits))
    return bool(traits)


def _standardised(cells: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """The z-scores of the winsorised columns. Too few cells are clipped to hide a group."""
    rank = int(LEAST_ISOLATED_SHARE / 2 * ordered.shape[1])
    low = ordered[:, rank]
    high = ordered[:, -1 - rank]
    scores = cells.clip(low, high)
    scores -= low
    scores /= np.where(high > low, high - low, 1.0)
    scores -= scores.mean(axis=0)
    deviations = np.sqrt(np.einsum("ij,ij->j", scores, scores) / len(scores))
    scores /= np.where(deviations > 0, deviations, 1.0)
    return np.asarray(scores)
