"""Selection among the magnitudes of a long vector, by the method of Floyd and Rivest.

A sample gives two magnitudes that bracket the wanted rank. One pass marks the rows under the bracket and lists
those inside it, and `_order` selects among those few. The pass compares integer keys, the bits of a float without
its sign, which order as the magnitudes do, with NaN last.
"""

from typing import Any

import numpy as np
from numba import TypingError, types
from numba.extending import overload
from numpy.typing import ArrayLike

from .._runtime.jit import HELPER_FLAGS, helper, kernel
from .._runtime.threads import collect, row_blocks
from ._arguments import real_vector, require_real
from ._order import select, select_weighted
from ._simd.host import MAGNITUDE_BITS, WORD
from ._simd.narrow import compare_keys, list_set_bits

_SAMPLE = 8192  # rows
_STRETCH = 4096  # rows scanned between two checks for room
_INFINITY = int(np.float64(np.inf).view(np.int64))  # as a key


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
    k = int(k)
    if not 0 <= k <= len(bits):
        raise ValueError(f"k must be between 0 and the number of residuals: got {k} for {len(bits)} residuals")
    mask = np.empty(len(bits), np.bool_)
    for low, high in bracket(bits, np.empty(0), k / max(len(bits), 1)), (0, MAGNITUDE_BITS):
        places, keys = split(bits, low, high, mask)
        if _settle(places, keys, k - int(np.count_nonzero(mask)), mask):
            break
    return mask


@kernel
def key_at(keys: np.ndarray, counts: np.ndarray, rank: float) -> int:
    """The least key that `rank` rows do not exceed. Empty `counts` stand for ones, and then NaN for infinity."""
    if not len(keys):
        raise ValueError("there are no rows to select from")
    sizes = keys.view(np.float64)
    scratch = np.empty(2 * len(sizes))
    if len(counts):
        size = select_weighted(sizes, counts, rank, scratch)
    else:
        size = select(sizes, min(max(int(np.ceil(rank)), 1), len(sizes)) - 1, scratch)
    return int(np.float64(size).view(np.int64))


@kernel
def bracket(bits: np.ndarray, counts: np.ndarray, share: float) -> tuple[int, int]:
    """Two keys that very likely enclose the quantile at `share`. Empty `counts` stand for ones."""
    n = len(bits)
    size = min(n // 8, _SAMPLE)
    if size < 256:
        return 0, MAGNITUDE_BITS
    keys = np.empty(size, np.int64)
    copies = np.empty(size if len(counts) else 0)
    for i in range(size):
        jitter = i * i * 0.6180339887498949  # by the golden ratio, so never in step with periodic data
        row = int((i + jitter - int(jitter)) * (n - 1) / size)
        keys[i] = min(bits[row] & MAGNITUDE_BITS, _INFINITY)
        if len(counts):
            copies[i] = counts[row]
    total = copies.sum() if len(counts) else size
    margin = 4 * (np.sqrt(size * share * (1 - share)) + 1) / size  # four binomial errors; a miss costs only time
    low = key_at(keys, copies, (share - margin) * total) if share > margin else 0
    high = key_at(keys, copies, (share + margin) * total) if share + margin < 1 else MAGNITUDE_BITS
    return low, high


def split(bits: np.ndarray, low: int, high: int, mask: np.ndarray) -> np.ndarray:
    """`_split` over all rows, on all threads."""
    parts = collect(lambda block: _split(bits, *block, low, high, mask), row_blocks(len(bits), 0.6))
    return np.hstack(parts) if len(parts) > 1 else parts[0]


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
            keys[i] = min(bits[np.uint64(places[i])] & MAGNITUDE_BITS, _INFINITY + 1)  # so that all NaN tie
    return near[:, : count[0]]


@kernel
def _settle(places: np.ndarray, keys: np.ndarray, n_wanted: int, mask: np.ndarray) -> bool:
    """Complete the mask with so many of the rows inside the bracket; return False if the bracket missed."""
    if n_wanted <= 0 or n_wanted > len(keys):
        return n_wanted == 0
    limit = key_at(keys, np.empty(0), float(n_wanted))
    n_extra = -n_wanted
    for i in range(len(keys)):
        n_extra += keys[i] <= limit
    if n_extra < 0:  # the limit is NaN, which `key_at` took for infinity
        limit += 1
        n_extra = len(keys) - n_wanted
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
        raise ValueError("k must be between 0 and the number of residuals")
    mask = np.empty(n, np.bool_)
    for low, high in bracket(bits, np.empty(0), k / max(n, 1)), (0, MAGNITUDE_BITS):
        near = _split(bits, 0, n, low, high, mask)
        if _settle(near[0].copy(), near[1].copy(), k - mask.sum(), mask):
            break
    return mask


@overload(hard_threshold, jit_options=HELPER_FLAGS, strict=False)
def _inside_njit(residuals: Any, k: Any) -> Any:
    require_real(residuals, "residuals", 1)
    if not isinstance(k, types.Integer):
        raise TypingError(f"k must be an integer, not {k}")
    if residuals.dtype == types.float64 and residuals.layout == "C":
        return lambda residuals, k: _serial_threshold(residuals, k)
    return lambda residuals, k: _serial_threshold(residuals.astype(np.float64), k)
