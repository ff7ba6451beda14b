"""Sorting and selection for short vectors, without branches that depend on the data. NaN counts as infinity.

Numba's own are slow to run and to compile. Short runs are ranked by comparing all pairs, which vectorises.
`scratch` is a float vector of at least twice the length of `values`, which never change.
"""

import numpy as np

from .._runtime.jit import borrowing, variable
from ._simd.host import LANES
from ._simd.small_blocks import count_smaller

_FIRST = variable(0)
_RUN = 16 * LANES  # values that are sorted by comparing all pairs
_FEW = 8 * LANES  # values among which selection compares all pairs


@borrowing
def _merge(values: np.ndarray, order: np.ndarray, start: int, middle: int, stop: int, scratch: np.ndarray) -> None:
    """Merge two sorted runs of `order` in place. The first moves to `scratch`."""
    for k in range(start, middle):
        scratch[k] = order[k]
    left = start
    right = middle
    while left < middle and right < stop:
        first = np.int64(scratch[np.uint64(left)])
        second = order[np.uint64(right)]
        earlier = values[np.uint64(first)]
        takes_second = values[np.uint64(second)] < (earlier if earlier == earlier else np.inf)
        order[np.uint64(left + right - middle)] = first + (second - first) * takes_second
        right += takes_second
        left += 1 - takes_second
    for k in range(left, middle):
        order[k + right - middle] = np.int64(scratch[k])


@borrowing
def argsort(values: np.ndarray, order: np.ndarray, scratch: np.ndarray) -> None:
    """Fill the int64 vector `order` with the indices that sort `values`. Ties keep their order."""
    n = len(values)
    for start in range(0, n, _RUN):
        stop = min(start + _RUN, n)
        count_smaller(values, start, stop, scratch, start)
        for i in range(stop - start):
            scratch[np.uint64(n + i)] = start + i  # the next free place for a value of each rank
        for i in range(start, stop):
            slot = np.uint64(n + np.int64(scratch[np.uint64(i)]))
            order[np.uint64(np.int64(scratch[slot]))] = i
            scratch[slot] += 1
    width = _RUN
    while width < n:
        for start in range(0, n - width, 2 * width):
            _merge(values, order, start, start + width, min(start + 2 * width, n), scratch)
        width *= 2


@borrowing
def select(values: np.ndarray, rank: int, scratch: np.ndarray) -> float:
    """The value of the given rank, counted from 0, in expected linear time."""
    n = len(values)
    for i in range(n):
        scratch[i] = values[i] if values[i] == values[i] else np.inf
    while n > _FEW:
        # The pivot comes from a sample, a little past the wanted rank, so that the shorter side is kept.
        size = 2 * LANES if n < 8 * _FEW else _FEW
        for k in range(size):
            scratch[n + k] = scratch[np.uint64((k * n + k * k * 7919 % n) // size)]
        share = (rank + 0.5) / n
        pivot = _among_few(scratch, n, size, int(size * (0.85 * share + 0.075)))
        n_below = 0
        n_above = 0
        for i in range(n):
            n_below += scratch[i] < pivot
            n_above += scratch[i] > pivot
        if n_below <= rank < n - n_above:
            return pivot
        sign = 1.0 if rank < n_below else -1.0
        rank -= 0 if rank < n_below else n - n_above
        n_kept = 0
        for i in range(n):
            value = scratch[i]
            scratch[np.uint64(n_kept)] = value
            n_kept += sign * value < sign * pivot
        n = n_kept
    return _among_few(scratch, _FIRST, n, rank)


@borrowing
def _among_few(scratch: np.ndarray, start: int, n: int, rank: int) -> float:
    """The value of the given rank among n from `start` on. Overwrites the n after them."""
    count_smaller(scratch, start, start + n, scratch, start + n)
    best = 0  # the largest count up to `rank`, and its index in the low bits: one integer maximum, which vectorises
    for i in range(n):
        count = int(scratch[np.uint64(start + n + i)])
        best = max(best, count << 16 | i if count <= rank else 0)
    return float(scratch[start + (best & 0xFFFF)])


@borrowing
def select_weighted(values: np.ndarray, weights: np.ndarray, need: float, scratch: np.ndarray) -> float:
    """The least value at which the weights up to it sum to `need`; or else the largest. None may be NaN."""
    n = m = len(values)
    for i in range(n):
        scratch[i] = values[i]
        scratch[m + i] = weights[i]
    while True:
        first = scratch[n // 4]
        second = scratch[n // 2]
        third = scratch[3 * n // 4]
        pivot = max(min(first, second), min(max(first, second), third))
        below = up_to = 0.0
        for i in range(n):
            below += scratch[np.uint64(m + i)] if scratch[i] < pivot else 0.0
            up_to += scratch[np.uint64(m + i)] if scratch[i] <= pivot else 0.0
        if below < need <= up_to:
            return pivot
        sign = 1.0 if need <= below else -1.0
        need -= 0.0 if need <= below else up_to
        n_kept = 0
        for i in range(n):
            value = scratch[i]
            scratch[np.uint64(m + n_kept)] = scratch[np.uint64(m + i)]
            scratch[np.uint64(n_kept)] = value
            n_kept += sign * value < sign * pivot
        if n_kept == 0:
            return pivot
        n = n_kept
