"""Weighted sums of squares."""

import numpy as np

from ..._runtime.jit import ReadOnly, kernel


@kernel
def explained_sums(
    y: ReadOnly, residuals: ReadOnly, weights: ReadOnly, origin: float, unit: float, start: int, stop: int
) -> np.ndarray:
    """The weighted sums of 1, z, z**2 and (residuals / unit)**2, for z = (y - origin) / unit.

    A row of weight 0 may hold anything.
    """
    responses = y[start:stop]
    misses = residuals[start:stop]
    shares = weights[start:stop]
    inverse = 1 / unit
    total = first = second = left = 0.0
    for i in range(len(shares)):
        z = (responses[i] - origin) * inverse if shares[i] != 0.0 else 0.0
        miss = misses[i] * inverse if shares[i] != 0.0 else 0.0
        total += shares[i]
        first += shares[i] * z
        second += shares[i] * z * z
        left += shares[i] * miss * miss
    return np.array((total, first, second, left))


@kernel
def sum_squares(residuals: np.ndarray, weights: np.ndarray, start: int, stop: int) -> float:
    """The weighted sum of squares of a range of rows. A row of weight 0 adds nothing, whatever it holds."""
    part = residuals[start:stop]
    shares = weights[start:stop]
    total = 0.0
    for i in range(len(part)):
        total += shares[i] * part[i] * part[i] if shares[i] != 0 else 0.0
    return total
