"""Noise that grows with the level, as that of counts and of most assays does. Its numbers are heuristics."""

import numpy as np

_POWERS = 0.5, 1.0  # of the level: as for counts, and for relative errors
_OFFSETS = 1e-1, 1e-2, 1e-3, 1e-4, 1e-6  # of the highest level, under which the noise levels off


def growing_error_bars(
    levels: np.ndarray, sizes: np.ndarray, counts: np.ndarray, least_gain: float
) -> np.ndarray | None:
    """The power of the levels that is nearest in log to the residuals' sizes. None unless it gains so many nats.

    The highest valid level is 1, and so is the least bar.
    """
    rows = counts > 0
    logs = np.log(sizes[rows])

    def error(bars: np.ndarray) -> float:
        gaps = logs - np.log(bars[rows])
        return float(counts[rows] @ np.abs(gaps - np.median(gaps)))

    laws = ((np.fmin(levels, 1e3) + offset) ** power for power in _POWERS for offset in _OFFSETS)
    bars = min(laws, key=error)
    return bars / bars.min() if error(bars) < error(np.ones(len(bars))) - least_gain else None
