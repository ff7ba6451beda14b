"""The statistics of half of the rows, on which high breakdown rests. Each row occurs `counts` times."""

import numpy as np

from .._runtime.jit import borrowing, kernel
from ..kernels._order import select, select_weighted

SHORTEST_HALF = 1.349  # the length of a standard Gaussian's: 2 * 0.6745
UPPER_HALF = 0.5 + 1e-13  # of the rows: the rank of the upper median


@kernel
def majority(total: float, p: int) -> float:
    """The fewest rows that identify p parameters however the others are chosen (Rousseeuw, 1984)."""
    return min((total + p + 1 + 1e-9) // 2, total)


@kernel
def shortest_half(ordered: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The ends of the shortest interval that holds over half of these ascending values. `counts` may be empty."""
    n = len(ordered)
    total = float(n - len(counts))
    for i in range(len(counts)):
        total += counts[i]
    low = ordered[0]
    high = ordered[n - 1]
    held = 0.0
    left = 0
    for right in range(n):
        held += counts[right] if len(counts) else 1.0
        while held >= UPPER_HALF * total and left <= right:
            if ordered[right] - ordered[np.uint64(left)] < high - low:
                low = ordered[np.uint64(left)]
                high = ordered[right]
            held -= counts[np.uint64(left)] if len(counts) else 1.0
            left += 1
    return low, high


@borrowing
def order_statistic(values: np.ndarray, counts: np.ndarray, rank: float, scratch: np.ndarray) -> float:
    """The least value that `rank` rows do not exceed. `scratch` is twice as long as `values`."""
    n_counted = 0
    for i in range(len(counts)):
        n_counted += counts[i] != 1
    if n_counted:
        return select_weighted(values, counts, rank, scratch)
    return select(values, min(max(int(np.ceil(rank)), 1), len(values)) - 1, scratch)
