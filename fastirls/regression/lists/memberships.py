"""The E-step of the mixture of regressions."""

import numpy as np

from ..._runtime.jit import kernel
from ...kernels._passes.row_terms import bell

WINDOW = 5.0  # scales on each side of a model, in which its clutter is counted
_STRETCH = 512


@kernel
def assign_rows(
    residuals: np.ndarray,
    counts: np.ndarray,
    scales: np.ndarray,
    peaks: np.ndarray,
    floors: np.ndarray,
    weights: np.ndarray,
    start: int,
    stop: int,
) -> np.ndarray:
    """Fill `weights` (k x n) with each row's chance of belonging to each model, and return sums for each model.

    Model k's density is ``peaks[k] * exp(-z**2 / 2)`` at z scales from it. Its rivals are the other models, and
    clutter of the density ``floors[k]``. The sums are of the weights, of the weights times z**2, and of the chance
    of being clutter within the window. Empty `counts` stand for ones.
    """
    sums = np.zeros((len(scales), 3))
    density = np.empty(_STRETCH)
    copies = np.empty(_STRETCH)
    for first in range(start, stop, _STRETCH):
        last = min(first + _STRETCH, stop)
        for i in range(last - first):
            density[i] = 0.0
            copies[i] = counts[first + i] if len(counts) else 1.0
        for k in range(len(scales)):
            misses = residuals[k, first:last]
            chances = weights[k, first:last]
            precision = 1 / scales[k]
            peak = peaks[k]
            for i in range(len(misses)):
                chances[i] = peak * bell((misses[i] * precision) ** 2)
                density[i] += chances[i]
        for k in range(len(scales)):
            misses = residuals[k, first:last]
            chances = weights[k, first:last]
            precision = 1 / scales[k]
            floor = floors[k]
            mass = squares = clutter = 0.0
            for i in range(len(misses)):
                square = (misses[i] * precision) ** 2
                inverse = 1 / (density[i] + floor)
                chances[i] *= inverse
                mass += copies[i] * chances[i]
                squares += copies[i] * chances[i] * square if chances[i] > 0 else 0.0
                clutter += copies[i] * floor * inverse if square < WINDOW**2 else 0.0
            sums[k, 0] += mass
            sums[k, 1] += squares
            sums[k, 2] += clutter
    return sums
