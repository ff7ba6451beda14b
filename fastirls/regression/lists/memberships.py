"""The E-step of the mixture of regressions."""

import numpy as np

from ..._runtime.jit import kernel
from ...kernels._passes.row_terms import bell

WINDOW = 5.0  # scales on each side of a model, in which its clutter is counted; a heuristic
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
    """Fill `weights` (k x n) with each row's posterior probability of following each model, and return their sums.

    Model k's density is ``peaks[k] * exp(-z**2 / 2)`` at z scales from it. Its rivals are the other models, and
    clutter of the density ``floors[k]``. The sums are of the weights, of the weights times z**2, and of the
    probability of being clutter within the window. Empty `counts` stand for ones.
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
            own = residuals[k, first:last]
            posteriors = weights[k, first:last]
            precision = 1 / scales[k]
            peak = peaks[k]
            for i in range(len(own)):
                posteriors[i] = peak * bell((own[i] * precision) ** 2)
                density[i] += posteriors[i]
        for k in range(len(scales)):
            own = residuals[k, first:last]
            posteriors = weights[k, first:last]
            precision = 1 / scales[k]
            floor = floors[k]
            mass = squares = clutter = 0.0
            for i in range(len(own)):
                square = (own[i] * precision) ** 2
                inverse = 1 / (density[i] + floor)
                posteriors[i] *= inverse
                mass += copies[i] * posteriors[i]
                squares += copies[i] * posteriors[i] * square if posteriors[i] > 0 else 0.0
                clutter += copies[i] * floor * inverse if square < WINDOW**2 else 0.0
            sums[k, 0] += mass
            sums[k, 1] += squares
            sums[k, 2] += clutter
    return sums
