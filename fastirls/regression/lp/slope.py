"""The slope of a smoothed Lp loss along a line."""

import numpy as np

from ..._runtime.jit import kernel


@kernel
def sum_scores(
    residuals: np.ndarray, along: np.ndarray, counts: np.ndarray, length: float, corner: float, p: float
) -> float:
    """sum(counts * psi * along), where psi = z * max(1, abs(z))**(p - 2) and z = (residuals - length * along) / corner.

    An empty `counts` stands for ones. A row whose count is 0 adds nothing, whatever it holds.
    """
    total = 0.0
    is_counted = len(counts) > 0
    if p == 1.0:  # without the power, the loop vectorises
        for i in range(len(residuals)):
            z = (residuals[i] - length * along[i]) / corner
            copies = counts[i] if is_counted else 1.0
            term = copies * along[i] * (1.0 if z > 1.0 else -1.0 if z < -1.0 else z)
            total += term if copies != 0.0 else 0.0
        return total
    for i in range(len(residuals)):
        z = (residuals[i] - length * along[i]) / corner
        copies = counts[i] if is_counted else 1.0
        if copies != 0.0:
            total += copies * along[i] * (np.copysign(abs(z) ** (p - 1), z) if abs(z) > 1.0 else z)
    return total
