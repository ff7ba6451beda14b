"""Counting the small whole numbers in a vector."""

import numpy as np

from ..._runtime.jit import kernel

N_VALUES = 1024
_LANES = 4  # tallies side by side, so that a run of one value does not wait on its own sum


@kernel
def tally(y: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The counts' sum for each whole number under N_VALUES, and last for all other values. Empty counts are ones.

    The result has a row for each lane, which the caller adds up.
    """
    lanes = np.zeros((_LANES, N_VALUES + 1))
    for i in range(len(y)):
        value = np.uint32(y[i] if (y[i] >= 0) & (y[i] < N_VALUES) else N_VALUES)
        place = value if value == y[i] else np.uint32(N_VALUES)
        lanes[np.uint32(i & (_LANES - 1)), place] += counts[i] if len(counts) else 1.0
    return lanes
