"""Counting the small whole numbers in a vector."""

import numpy as np

from ..._runtime.jit import kernel

N_VALUES = 1024
_LANES = 4  # tallies side by side, so that a run of one value does not wait on its own sum


@kernel
def tally(y: np.ndarray, counts: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The counts' sum for each whole number under N_VALUES, and last for all other values. Empty counts are ones."""
    part = y[start:stop]
    copies = counts[start:]
    lanes = np.zeros((_LANES, N_VALUES + 1))
    for i in range(len(part)):
        value = np.uint32(part[i] if (part[i] >= 0) & (part[i] < N_VALUES) else N_VALUES)
        place = value if value == part[i] else np.uint32(N_VALUES)
        lanes[np.uint32(i & (_LANES - 1)), place] += copies[i] if len(copies) else 1.0
    sums = np.zeros(N_VALUES + 1)
    for lane in range(_LANES):
        for k in range(N_VALUES + 1):
            sums[k] += lanes[lane, k]
    return sums
