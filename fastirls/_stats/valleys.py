"""Whether a group of scores lies apart from the rest. A tail thins out steadily; a group lies beyond a valley.

Density is measured on the scale asinh(z), which is linear in the core and logarithmic outside it, so that a
wide, far group shows as well as a tight, near one. Scores are ascending throughout.
"""

from typing import NamedTuple

import numpy as np

from .._runtime.jit import helper, kernel
from .halves import SHORTEST_HALF, shortest_half

# Heuristics, checked by `python -m benchmarks.accuracy mean`.
_BIN = 0.1  # on that scale
_N_BINS = 128
_FIRST_BIN = 6
_CONTRAST = 1.5  # the least ratio of a peak to the valley before it
# Standard errors between the two, for a small peak and for a heavy one.
_SURE = 3.2
_LIKELY = 2.0
_HEAVY = 0.015  # of all scores
_FEW = 12  # too few rows to make a peak: a wide gap must set them apart
_FREE_SKEW = 0.3  # up to here, skew does not count against a group
_MOST_DISCOUNT = 3.0  # for skew, and for width
# A group of this share is seldom a chance clump, so its width counts less.
_LARGE = 0.03
_LARGE_DISCOUNT = 1.4
TOO_MANY_APART = 6.0  # a separation, enough to report a group that is too large to remove
_CLEAR = 3.5  # times as far from their median as the other scores reach


class End(NamedTuple):
    """The group at one end of the scores. All fields are 0 if there is none."""

    separation: float  # in the other scores' standard deviations
    limit: float  # the score at which to cut it off
    distance: float  # between its median and theirs


def top_group(values: np.ndarray, least: float) -> End:
    """A minority at the top of these standardised distances, which may come in any order."""
    return groups_at_ends(np.sort(values), 0.1, least, 1, len(values) // 2)[0]


def large_group(scores: np.ndarray, grain: float, fewest: int, may_be_near: bool = True) -> float:
    """The separation of a group of `fewest` scores or more, or 0.

    A gap must part it from scores that vary, which amounts beside many zeros lack. A tight one `may_be_near`.
    """
    found = 0.0
    ends = groups_at_ends(scores, grain, TOO_MANY_APART, fewest, len(scores) // 2)
    for side, (separation, limit, distance) in zip((scores, -scores), ends, strict=True):
        if separation:
            first, low, high = np.quantile(side[side > limit], [0.05, 0.25, 0.75])
            lower, middle, upper, last = np.quantile(side[side <= limit], [0.25, 0.5, 0.75, 0.99])
            is_clear = upper - lower > grain and first - middle > _CLEAR * (last - middle)
            is_clear &= np.mean(side > limit) < 0.4  # nearly half of zeros shrink a column's unit, and so open a gap
            if is_clear or (may_be_near and distance >= 1.5 * (high - low)):
                found = max(found, separation)
    return found


@kernel
def groups_at_ends(scores: np.ndarray, grain: float, least: float, fewest: int, most: int) -> tuple[End, End]:
    """A group of `fewest` to `most` scores at the top, and one at the top of the negated scores.

    Its separation must reach `least`. No spread is taken for less than `grain`.
    """
    n = len(scores)
    mirrored = np.empty(n)
    for i in range(n):
        mirrored[i] = -scores[n - 1 - i]
    low, high = shortest_half(scores, np.empty(0))
    spread = max((high - low) / SHORTEST_HALF, grain)
    top = _first_apart(scores, spread, grain, least, fewest, most)
    bottom = _first_apart(mirrored, spread, grain, least, fewest, most)
    return _end(scores, n - bottom, top, grain, least), _end(mirrored, n - top, bottom, grain, least)


@helper
def _end(scores: np.ndarray, start: int, first: int, grain: float, least: float) -> End:
    n = len(scores)
    separation = _separation(scores, start, first, grain) if start < first < n else 0.0
    if not separation >= least:
        return End(0.0, 0.0, 0.0)
    distance = scores[(first + n) // 2] - scores[(start + first) // 2]
    return End(separation, scores[first - 1] / 2 + scores[first] / 2, distance)


@helper
def _first_apart(scores: np.ndarray, spread: float, grain: float, least: float, fewest: int, most: int) -> int:
    """Where the most distinct group at the top begins; len(scores) if there is none."""
    n = len(scores)
    centre = scores[len(scores) // 2]
    below = np.full(_N_BINS + 1, n)  # how many scores are under each edge
    for b in range(_N_BINS):
        below[b] = np.searchsorted(scores, centre + spread * np.sinh(_BIN * b))
    found = n
    best = 0.0
    refused = n
    for width in (2, 4, 8, 16):
        peak = 0
        for b in range(_N_BINS - 2 * width, _FIRST_BIN - 1, -1):
            peak = max(peak, below[b + 2 * width] - below[b + width])
            valley = below[b + width] - below[b]
            evidence = (peak - valley) / np.sqrt(peak + valley + 1e-9)
            if peak > _CONTRAST * valley and evidence > max(best, _LIKELY if peak >= _HEAVY * n else _SURE):
                first = below[_floor_of(below, b, b + width)]
                if fewest <= n - first <= most and first != refused:
                    if first == found or _plausible(scores, first, grain, least):
                        found = first
                        best = evidence
                    else:
                        refused = first
    if found == n:
        for size in range(min(most, _FEW), fewest - 1, -1):
            gap = (scores[n - size] - centre) / max(scores[n - size - 1] - centre, 2 * spread)
            if gap > 1.5 * 3 ** (1 / size) and _plausible(scores, n - size, grain, least):
                return n - size
    return found


@helper
def _plausible(scores: np.ndarray, first: int, grain: float, least: float) -> bool:
    """Whether scores[first:] lie apart, supposing that whatever is as far out below is a group too."""
    start = np.searchsorted(scores, 2 * scores[len(scores) // 2] - (scores[first - 1] + scores[first]) / 2)
    return _separation(scores, start, first, grain) >= least


@helper
def _separation(scores: np.ndarray, start: int, first: int, grain: float) -> float:
    """How far the median of scores[first:] is from scores[start:first], in their standard deviations.

    Skewed data have far values of their own, and those spread out as they grow. So it counts against a
    group if the rest are skewed towards it, or if it is wider than they are.
    """
    core = scores[start:first]
    size = len(scores) - first
    mean = core.sum() / len(core)
    squares = 0.0
    cubes = 0.0
    for i in range(len(core)):
        offset = core[i] - mean
        squares += offset * offset
        cubes += offset * offset * offset
    deviation = max(np.sqrt(squares / len(core)), grain)
    skew = cubes / len(core) / deviation**3
    # The 10% and 90% quantiles of a Gaussian are 2.563 standard deviations apart.
    width = (scores[first + 9 * size // 10] - scores[first + size // 10]) / 2.563 / deviation
    is_large = size >= max(_LARGE * len(scores), _FEW)
    discount = min(max(1 + skew - _FREE_SKEW, 1.0), _MOST_DISCOUNT)
    discount *= min(max(0.8 * width, 1.0), _LARGE_DISCOUNT if is_large else _MOST_DISCOUNT)
    return float((scores[first + size // 2] - mean) / deviation / discount)


@helper
def _floor_of(below: np.ndarray, start: int, stop: int) -> int:
    """The edge between these two with the fewest scores near it."""
    best = start
    fewest = below[_N_BINS]
    for b in range(start, stop + 1):
        near = below[min(b + 2, _N_BINS)] - below[b - 2]
        if near <= fewest:
            best = b
            fewest = near
    return best
