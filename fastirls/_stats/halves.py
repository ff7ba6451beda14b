"""The statistics of half of the rows, on which high breakdown rests. Each row occurs `counts` times."""

import numpy as np

from .._runtime.jit import borrowing, kernel
from ..kernels._linalg import total_of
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
    total = total_of(counts)
    low = ordered[0]
    high = ordered[n - 1]
    held = 0.0
    right = -1
    for left in range(n if len(counts) else n - n // 2):
        if len(counts):
            while right < n - 1 and not held >= UPPER_HALF * total:
                right += 1
                held += counts[np.uint64(right)]
            if not held >= UPPER_HALF * total:
                break
            held -= counts[left]
        else:
            right = left + n // 2
        if ordered[np.uint64(right)] - ordered[left] < high - low:
            low = ordered[left]
            high = ordered[np.uint64(right)]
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


@borrowing
def _neighbours(sizes: np.ndarray, counts: np.ndarray, edge: float) -> tuple[float, float, float]:
    """The largest size up to an edge, the least beyond it, and the rows up to it."""
    # The bits of magnitudes order as they do, and their extremes vectorise.
    bits = sizes.view(np.int64)
    limit = np.float64(edge).view(np.int64)
    below = 0
    above = 2**63 - 1
    held = 0.0
    for i in range(len(sizes)):
        below = max(below, bits[i] & -np.int64(bits[i] <= limit))
        above = min(above, bits[i] | (2**63 - 1) * (bits[i] <= limit))
        copies = counts[i]
        held += copies if bits[i] <= limit else 0.0
    return float(np.int64(below).view(np.float64)), float(np.int64(above).view(np.float64)), held


@borrowing
def median_size(sizes: np.ndarray, counts: np.ndarray, rank: float, guess: float, scratch: np.ndarray) -> float:
    """The mean of the two magnitudes on either side of a rank; at half of the rows, `np.median`.

    Counting is much faster than selecting, so it first tries a guess, and up to three secant steps from there.
    """
    n_light = 0
    for i in range(len(counts)):
        n_light += counts[i] < 1
    is_found = False
    below = above = held = 0.0
    for _ in range(4 if guess > 0 and not n_light else 0):
        below, above, held = _neighbours(sizes, counts, guess)
        is_found = abs(held - rank) < 1  # no row lies between the guess and the rank
        if is_found:
            break
        guess = (
            min(below, guess * rank / held) * (1 - 1e-15) if held > rank else max(above, guess * rank / (held + 0.5))
        )
        if not guess < np.inf:
            break
    if not is_found:
        below, above, held = _neighbours(sizes, counts, order_statistic(sizes, counts, rank * (1 - 1e-13), scratch))
    if held > rank * (1 + 1e-13) or not above < np.inf:
        return below
    return above if held < rank * (1 - 1e-13) else (below + above) / 2
