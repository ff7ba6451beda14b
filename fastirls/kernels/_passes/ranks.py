"""The pass that narrows the search for an order statistic to a few rows."""

import numpy as np

from ..._runtime.jit import kernel


@kernel
def rows_between(
    residuals: np.ndarray, counts: np.ndarray, low: float, high: float, start: int, stop: int, below: np.ndarray
) -> np.ndarray:
    """The rows whose magnitude is from `low` to `high`. Sets `below[0]` to the count of those under `low`."""
    part = residuals[start:stop]
    copies = counts[start:stop]
    n_below = 0.0
    n_inside = 0
    for i in range(len(part)):
        size = abs(part[i])
        n_below += (copies[i] if len(counts) else 1.0) if size < low else 0.0
        n_inside += (size >= low) & (size <= high)
    inside = np.empty(n_inside + 1, np.int64)
    slot = 0
    for i in range(len(part)):
        size = abs(part[i])
        inside[np.uint64(slot)] = start + i  # written always and kept sometimes: no branch to mispredict
        slot += (size >= low) & (size <= high)
    below[0] = n_below
    return inside[:n_inside]
