"""Directions and step lengths from gradients alone, for a loss whose value is never seen."""

from collections import deque
from collections.abc import Callable

import numpy as np

# Heuristics.
_MEMORY = 30
_FLATTENED = 0.5  # a step is long enough when the slope along it has shrunk to this share
_MOST_TRIALS = 60


class LBFGS:
    """The L-BFGS model of the inverse Hessian, on top of a diagonal from the sizes of the gradients' columns."""

    def __init__(self) -> None:
        self._pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
        self._sizes: np.ndarray | float = 0.0

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        """`change` is that of the mean gradient, under the same weights at both ends."""
        if 0 < step @ change < np.inf:
            self._pairs.append((step, change))

    @property
    def has_memory(self) -> bool:
        return bool(self._pairs)

    def forget(self) -> None:
        self._pairs.clear()

    def direction(self, gradient: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The two-loop recursion."""
        self._sizes = np.maximum(self._sizes, sizes)
        units = np.where(self._sizes > 0, self._sizes, np.inf)
        direction = -gradient
        shares = []
        for step, change in reversed(self._pairs):
            shares.append(step @ direction / (step @ change))
            direction = direction - shares[-1] * change
        direction = direction / units
        if self._pairs:
            step, change = self._pairs[-1]
            direction *= step @ change / np.sum((change / units) ** 2)
        direction /= units
        for (step, change), share in zip(self._pairs, reversed(shares), strict=True):
            direction += (share - change @ direction / (step @ change)) * step
        return direction


def step_length(relative_slope: Callable[[float], float], length: float) -> float | None:
    """A length t where the slope, which is -1 at t = 0, has flattened. It is always the last one tried.

    From the given length, secant steps alternate with bisection. NaN counts as too far. None means that the slope
    never flattens.
    """
    low = 0.0
    low_slope = -1.0
    high = np.inf
    high_slope = np.nan
    for trial in range(_MOST_TRIALS):
        slope = relative_slope(length)
        if abs(slope) <= _FLATTENED or (slope < 0 and high < 1.01 * length):  # or it has closed in on a kink
            return length
        if slope < 0:
            low = length
            low_slope = slope
        else:
            high = length
            high_slope = slope
        if high == np.inf:
            length *= min(1 / (1 + slope), 10.0 * 2**trial) if slope > -1 else 2.0 ** (trial + 1)
        elif trial % 3 < 2 and np.isfinite(high_slope):
            length = low + (high - low) * low_slope / (low_slope - high_slope)
        else:
            length = low**0.5 * high**0.5 if low else high / 4.0 ** (trial + 1)
    return None
