"""Hard thresholding: which k residuals are the smallest in magnitude.

Magnitudes are compared as integer keys, the bits of a float without its sign. They order as the
magnitudes do, with NaN last, and a bisection over them ends within 63 counts on every input.
"""

from typing import Any

import numpy as np
from numba import TypingError, types
from numba.extending import overload
from numpy.typing import ArrayLike

from .._runtime.jit import FLAGS, helper, kernel
from .._runtime.threads import collect, row_blocks
from ._arguments import real_vector, require_real
from ._simd.host import MAGNITUDE_BITS, WORD
from ._simd.narrow import compare_keys, list_set_bits

_SAMPLE = 8192
_SNAP = 8  # halvings between two looks for the keys at the ends of a range
_STRETCH = 4096  # rows scanned between two checks for room
_K_RANGE = "k must be between 0 and the number of residuals"


def hard_threshold(residuals: ArrayLike, k: int) -> np.ndarray:
    """Return a mask of exactly the `k` residuals that are smallest in magnitude, in linear time.

    Ties go to the lower index, and NaN counts as larger than infinity. Threaded when Python calls it,
    serial inside an ``@njit`` function.

    Parameters
    ----------
    residuals : (n,) array
    k : int
        From 0 to n.

    Returns
    -------
    (n,) array of bool

    Examples
    --------
    >>> hard_threshold([-9.0, 2.0, 0.5, -2.0], 2)
    array([False,  True,  True, False])
    """
    bits = real_vector(residuals, "residuals").view(np.int64)
    if not isinstance(k, int | np.integer):
        raise TypeError(f"k must be an integer, not {k!r}")
    n = len(bits)
    k = int(k)
    if not 0 <= k <= n:
        raise ValueError(f"{_K_RANGE}: got {k} for {n} residuals")
    mask = np.empty(n, np.bool_)
    blocks = row_blocks(n, 2)

    def settled(low: int, high: int) -> bool:
        parts = collect(lambda block: _split(bits, block[0], block[1], low, high, mask), blocks)
        places, keys = np.hstack(parts)
        return _settle(places, keys, k, mask)

    if not settled(*_bracket(bits, k)):
        settled(0, MAGNITUDE_BITS)
    return mask


@helper
def _enclose(keys: np.ndarray, rank: int, slack: int) -> tuple[int, int]:
    """Two keys around that of the given rank, counted from 0, that are equal or enclose at most `slack` keys.

    Counting vectorises and stores nothing, which makes a dozen counts cheaper than one histogram.
    """
    low = 0
    high = MAGNITUDE_BITS
    n_under = 0
    n_up_to = len(keys)
    turn = 0
    while low < high:
        is_tight = n_up_to - n_under <= slack
        if is_tight or turn % _SNAP == 0:  # ties would otherwise take all 63 halvings
            least = high
            most = low
            for i in range(len(keys)):
                least = min(least, keys[i] if keys[i] >= low else high)
                most = max(most, keys[i] if keys[i] <= high else low)
            low = least
            high = most
            if is_tight:
                break
        middle = low + (high - low) // 2
        count = 0
        for i in range(len(keys)):
            count += keys[i] <= middle
        if count > rank:
            high = middle
            n_up_to = count
        else:
            low = middle + 1
            n_under = count
        turn += 1
    return low, high


@helper
def _select(keys: np.ndarray, rank: int) -> int:
    """The key of the given rank, counted from 0."""
    return _enclose(keys, rank, 1)[0]


@kernel
def _bracket(bits: np.ndarray, k: int) -> tuple[int, int]:
    """Keys that all but certainly enclose the k-th smallest, judged from a sample."""
    n = len(bits)
    size = min(n // 8, _SAMPLE)
    if size < 256:
        return 0, MAGNITUDE_BITS
    keys = np.empty(size, np.int64)
    for i in range(size):
        jitter = i * i * 0.6180339887498949  # never in step with periodic data
        keys[i] = bits[int((i + jitter - int(jitter)) * (n - 1) / size)] & MAGNITUDE_BITS
    expected = k / n * size
    margin = 4 * np.sqrt(expected * (1 - k / n)) + 4
    low = _enclose(keys, int(expected - margin), int(margin / 8))[0] if expected > margin else 0
    high = _enclose(keys, int(expected + margin), int(margin / 8))[1] if expected + margin < size else MAGNITUDE_BITS
    return low, high


@kernel
def _split(bits: np.ndarray, start: int, stop: int, low: int, high: int, mask: np.ndarray) -> np.ndarray:
    """Mark the keys under `low`. Returns the indices of those from `low` to `high`, and their keys, as two rows."""
    near = np.empty((2, (stop - start) // 16 + _STRETCH + WORD), np.int64)
    words = np.empty(_STRETCH // WORD, np.int64)
    count = np.zeros(1, np.int64)
    for first in range(start, stop, _STRETCH):
        n_before = count[0]
        last = min(first + _STRETCH, stop)
        if n_before + _STRETCH + WORD > near.shape[1]:
            larger = np.empty((2, 2 * near.shape[1]), np.int64)
            for i in range(n_before):
                larger[0, i] = near[0, i]
                larger[1, i] = near[1, i]
            near = larger
        whole = words[: (last - first) // WORD]
        compare_keys(bits[first:], low, high, mask[first:], whole)
        list_set_bits(whole, first, near[0], count)
        for i in range(first + len(whole) * WORD, last):
            mask[i] = bits[i] & MAGNITUDE_BITS < low
            near[0, count[0]] = i
            count[0] += low <= bits[i] & MAGNITUDE_BITS <= high
        places = near[0, n_before : count[0]]
        keys = near[1, n_before:]
        for i in range(len(places)):
            keys[i] = bits[np.uint64(places[i])] & MAGNITUDE_BITS
    return near[:, : count[0]]


@helper
def _count_marks(mask: np.ndarray) -> int:
    """Eight at a time: the bytes of a word add up side by side, until one could overflow."""
    n_whole = len(mask) // 8 * 8
    words = mask[:n_whole].view(np.int64)
    total = 0
    for first in range(0, len(words), 128):
        part = words[first : first + 128]
        sums = 0
        for i in range(len(part)):
            sums += part[i]
        for shift in range(0, 64, 8):
            total += sums >> shift & 255
    for i in range(n_whole, len(mask)):
        total += mask[i]
    return total


@kernel
def _settle(places: np.ndarray, keys: np.ndarray, k: int, mask: np.ndarray) -> bool:
    """Complete the mask from the rows inside the bracket; return False if the bracket missed."""
    n_wanted = k - _count_marks(mask)
    if n_wanted <= 0 or n_wanted > len(keys):
        return n_wanted == 0
    limit = _select(keys, n_wanted - 1)
    n_extra = -n_wanted
    for i in range(len(keys)):
        n_extra += keys[i] <= limit
    for i in range(len(keys)):
        mask[np.uint64(places[i])] = keys[i] <= limit
    last = len(keys)
    while n_extra:  # ties go to the lower index
        last -= 1
        if keys[last] == limit:
            mask[places[last]] = False
            n_extra -= 1
    return True


@helper
def _serial_threshold(residuals: np.ndarray, count: int) -> np.ndarray:
    n = len(residuals)
    bits = residuals.view(np.int64)
    k = np.int64(count).item()
    if not 0 <= k <= n:
        raise ValueError(_K_RANGE)
    mask = np.empty(n, np.bool_)
    low, high = _bracket(bits, k)
    for bounds in (low, high), (0, MAGNITUDE_BITS):
        near = _split(bits, 0, n, bounds[0], bounds[1], mask)
        if _settle(near[0].copy(), near[1].copy(), k, mask):
            break
    return mask


@overload(hard_threshold, jit_options=FLAGS, strict=False)
def _inside_njit(residuals: Any, k: Any) -> Any:
    require_real(residuals, "residuals", 1)
    if not isinstance(k, types.Integer):
        raise TypingError(f"k must be an integer, not {k}")
    if residuals.dtype == types.float64 and residuals.layout == "C":
        return lambda residuals, k: _serial_threshold(residuals, k)
    return lambda residuals, k: _serial_threshold(residuals.astype(np.float64), k)
