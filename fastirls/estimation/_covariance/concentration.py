"""Concentration steps (C-steps) on many subsets at once, and the starts for them.

A C-step refits on the h rows nearest to the last fit, which never raises the determinant (Rousseeuw and Van
Driessen, 1999).
"""

import numpy as np

from .._input import draw_among, row_medians
from .sample import DistinctRows

RIDGE = 1e-11  # of a column's second moment: enough to outweigh the rounding of the sums
_BATCH_CELLS = 2**18


def nearest(squares: np.ndarray, counts: np.ndarray, h: float) -> np.ndarray:
    """In each row of `squares`, the counts of the least entries up to a total of h, and 0 for the others."""
    taken = np.zeros(squares.shape)
    if counts.max() == 1 and counts.sum() == np.count_nonzero(counts):
        order = np.argpartition(np.where(counts > 0, squares, np.inf), int(h) - 1)[:, : int(h)]
        np.put_along_axis(taken, order, counts[order], axis=1)
    else:
        order = np.argsort(squares)
        ordered = counts[order]
        np.put_along_axis(taken, order, np.clip(h - (np.cumsum(ordered, 1) - ordered), 0, ordered), axis=1)
    return taken


def fit_subsets(cells: np.ndarray, subsets: np.ndarray, grain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of weights in `subsets`: every row's squared distance plus 1, and the log determinant."""
    design = np.vstack([np.ones(len(cells)), cells.T])
    p, m = design.shape
    diagonal = np.arange(1, p)
    squares = np.empty(subsets.shape)
    log_determinants = np.empty(len(subsets))
    size = max(_BATCH_CELLS // design.size, 1)
    for start in range(0, len(subsets), size):
        batch = slice(start, start + size)
        shares = subsets[batch] / subsets[batch].sum(1, keepdims=True)
        moments = ((design * shares[:, None]).reshape(-1, m) @ design.T).reshape(-1, p, p)
        moments[:, diagonal, diagonal] += RIDGE * (moments[:, diagonal, diagonal] + RIDGE) + grain**2
        roots = np.linalg.cholesky(moments)
        white = (np.linalg.inv(roots).reshape(-1, p) @ design).reshape(-1, p, m)
        squares[batch] = np.einsum("kji,kji->ki", white, white)
        log_determinants[batch] = 2 * np.log(roots[:, diagonal, diagonal]).sum(1)
    return squares, log_determinants


def concentrate(sample: DistinctRows, squares: np.ndarray, h: float, n_steps: int) -> tuple[np.ndarray, np.ndarray]:
    """C-steps from each row of `squares`. Returns the distinct ends' squares and log determinants, the least first."""
    log_determinants = np.full(len(squares), np.inf)
    for _ in range(n_steps):
        last = log_determinants
        squares, log_determinants = fit_subsets(sample.cells, nearest(squares, sample.counts, h), sample.grain)
        log_determinants, distinct = np.unique(log_determinants.round(9), return_index=True)
        squares = squares[distinct]
        if np.array_equal(log_determinants, last):
            break
    return squares, log_determinants


def deterministic_starts(sample: DistinctRows, rng: np.random.Generator) -> np.ndarray:
    """Squared distances under crude robust scatters, after Hubert, Rousseeuw and Verdonck (2012).

    Each scatter gives only its axes. Along those, the centre is the median and the scale is the MAD.
    """
    few = sample.cells[draw_among(sample.counts, max(500, 4 * sample.cells.shape[1]), rng)]
    radii = np.linalg.norm(few, axis=1)
    signs = few / np.maximum(radii, 1e-150)[:, None]
    starts = []
    for crude in signs, np.tanh(few), few[radii <= np.median(radii)]:
        axes = np.linalg.eigh(crude.T @ crude)[1].T
        along = axes @ few.T
        centre = row_medians(along)[:, None]
        scale = row_medians(np.abs(along - centre)) + sample.grain.mean() + 1e-9
        starts.append(scale**-2 @ np.square(axes @ sample.cells.T - centre))
    return np.array(starts)


def elemental_starts(sample: DistinctRows, count: int, rng: np.random.Generator) -> np.ndarray:
    """Squared distances under the fits of random subsets of d + 1 rows."""
    m, d = sample.cells.shape
    waits = rng.exponential(size=(count, m)) / sample.counts  # the first to arrive are a draw without replacement
    return fit_subsets(sample.cells, nearest(waits, np.ones(m), min(d + 1, m)), sample.grain)[0]
