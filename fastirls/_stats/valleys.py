"""Whether a group of scores lies apart from the rest. A tail thins out steadily; a group lies beyond a valley.

Density is measured on the scale asinh(z), which is linear in the core and logarithmic outside it, so that a
wide, far group shows as well as a tight, near one. Scores are ascending throughout.
"""

import numpy as np

from .._runtime.jit import helper, kernel

_BIN = 0.1  # on that scale
_N_BINS = 128
_FIRST_BIN = 6
_CONTRAST = 1.5  # the least ratio of a peak to the valley before it
# Standard errors between the two, for a small peak and for a heavy one.
_SURE = 3.2
_LIKELY = 2.0
_HEAVY = 0.015  # of all scores
_FEW = 12  # too few rows to make a peak: a wide gap must set them apart
_INNOCENT_SKEW = 0.3
_MOST_DISCOUNT = 3.0  # for skew, and for width
# a group of this share is seldom a chance clump, so its width counts less.
_LARGE = 0.03
_LARGE_DISCOUNT = 1.4


@kernel
def groups_at_ends(scores: np.ndarray, grain: float, least: float, fewest: int, most: int) -> np.ndarray:
    """Look for a group of `fewest` to `most` scores at the top, and for one at the bottom.

    The first row holds the top group's separation, which is 0 unless it reaches `least`, the score at which to
    cut it off, and its median's distance from that of all. The second is the same for the negated scores.
    No spread is taken for less than `grain`.
    """
    n = len(scores)
    mirrored = np.empty(len(scores))
    found = np.zeros((2, 3))
    for i in range(n):
        mirrored[i] = -scores[n - 1 - i]
    top = _first_apart(scores, grain, least, fewest, most)
    bottom = _first_apart(mirrored, grain, least, fewest, most)
    _describe(scores, n - bottom, top, grain, least, found[0])
    _describe(mirrored, n - top, bottom, grain, least, found[1])
    return found


@helper
def _describe(scores: np.ndarray, start: int, first: int, grain: float, least: float, out: np.ndarray) -> None:
    n = len(scores)
    separation = _separation(scores, start, first, grain) if start < first and first < n else 0.0
    if separation >= least:
        out[0] = separation
        out[1] = scores[first - 1] / 2 + scores[first] / 2
        out[2] = scores[(first + n) // 2] - scores[(start + first) // 2]


@helper
def _first_apart(scores: np.ndarray, grain: float, least: float, fewest: int, most: int) -> int:
    """Where the most distinct group at the top begins; len(scores) if there is none."""
    n = len(scores)
    centre = scores[len(scores) // 2]
    spread = max(_spread(scores), grain)
    below = np.full(_N_BINS + 1, n)  # how many scores are under each edge
    for b in range(_N_BINS):
        below[b] = _count_below(scores, centre + spread * np.sinh(_BIN * b))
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
    start = _count_below(scores, 2 * scores[len(scores) // 2] - (scores[first - 1] + scores[first]) / 2)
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
    squares = cubes = 0.0
    for i in range(len(core)):
        offset = core[i] - mean
        squares += offset * offset
        cubes += offset * offset * offset
    deviation = max(np.sqrt(squares / len(core)), grain)
    skew = cubes / len(core) / deviation**3
    width = (scores[first + 9 * size // 10] - scores[first + size // 10]) / 2.563 / deviation
    is_large = size >= max(_LARGE * len(scores), _FEW)
    discount = min(max(1 + skew - _INNOCENT_SKEW, 1.0), _MOST_DISCOUNT)
    discount *= min(max(0.8 * width, 1.0), _LARGE_DISCOUNT if is_large else _MOST_DISCOUNT)
    return float((scores[first + size // 2] - mean) / deviation / discount)


@helper
def _spread(scores: np.ndarray) -> float:
    """From the shortest half; the standard deviation if the scores are Gaussian."""
    half = len(scores) // 2
    shortest = np.inf
    for i in range(len(scores) - half):
        shortest = min(shortest, scores[i + half] - scores[i])
    return shortest / 1.349


@helper
def _count_below(scores: np.ndarray, limit: float) -> int:
    low = 0
    high = len(scores)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if scores[middle] < limit else (low, middle)
    return low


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
