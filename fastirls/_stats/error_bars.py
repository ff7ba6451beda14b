"""Noise that grows with the level, as that of counts and of most assays does. Its numbers are heuristics."""

import itertools

import numpy as np

from .scales import magnitude_at

_ENOUGH = 4000  # rows, to choose by
_POWERS = 0.5, 1.0  # of the level: as for counts, and for relative errors
_OFFSETS = 1e-1, 1e-2, 1e-3, 1e-4, 1e-6  # of the highest level, under which the noise levels off


def growing_error_bars(
    candidates: list[np.ndarray], sizes: np.ndarray, counts: np.ndarray, least_gain: float
) -> np.ndarray | None:
    """The power of some candidate's levels that is nearest in log to the residuals' sizes; or None.

    It must gain so many nats over a constant. The highest valid level is 1, and so is the least bar.
    """
    rows = np.flatnonzero(counts)
    rows = rows[:: len(rows) // _ENOUGH + 1]
    logs = np.log(sizes[rows])
    copies = counts[rows]

    def bars(levels: np.ndarray, power: float, offset: float) -> np.ndarray:
        return np.asarray((np.fmin(levels, 1e3) + offset) ** power)

    def error(levels: np.ndarray, power: float, offset: float) -> float:
        gaps = logs - np.log(bars(levels[rows], power, offset))
        gaps -= gaps.min()
        return float(copies @ np.abs(gaps - magnitude_at(gaps, copies, copies.sum() / 2)))

    law = min(itertools.product(candidates, _POWERS, _OFFSETS), key=lambda law: error(*law))
    if not error(*law) < error(law[0], 0.0, 1.0) - least_gain:
        return None
    found = bars(*law)
    return np.asarray(found / found.min())
