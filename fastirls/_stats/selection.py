"""Order statistics of magnitudes, wherever the vector lives. `counts` are as in `scales`.

A long vector is first narrowed to the few rows near the ranks: in memory by a sample, and on Dask's workers by
histograms of the magnitudes' bits, which order as they do. Five histograms tell any two numbers apart.
"""

import math
from typing import NamedTuple

import numpy as np

from .._runtime.jit import frozen
from .._storage.resident import is_resident, over_rows
from ..kernels._select import bracket, key_at, split
from ..kernels._simd.host import MAGNITUDE_BITS

MANY_ROWS = 50_000  # from which narrowing saves time
_BIN_BITS = 14
_MOST_ROWS = 2**14  # that come back from the workers


def magnitudes_at(residuals: np.ndarray, counts: np.ndarray | None, ranks: np.ndarray) -> list[float]:
    """For each of some neighbouring ranks, ascending, the least magnitude that so many rows do not exceed."""
    if is_resident(residuals, counts):
        return _on_workers(residuals, counts, ranks, 0, 63)
    if len(residuals) >= MANY_ROWS:
        residuals, counts, ranks = _narrowed(residuals, counts, ranks)
    sizes = np.abs(residuals)
    if counts is None:
        found = []
        for rank in ranks.tolist():
            k = min(max(math.ceil(rank), 1), len(sizes)) - 1
            sizes.partition(k)
            found.append(float(sizes[k]))
        return found
    present = counts > 0
    keys = np.fmin(sizes[present], np.inf, dtype=np.float64).view(np.int64)
    copies = counts[present].astype(np.float64)
    return [float(np.int64(key_at(keys, copies, float(rank))).view(np.float64)) for rank in ranks]


def _narrowed(
    residuals: np.ndarray, counts: np.ndarray | None, ranks: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """The same selection among the rows in a bracket; or among all, if the bracket misses."""
    bits = frozen(np.ascontiguousarray(residuals, np.float64)).view(np.int64)
    copies = np.empty(0) if counts is None else np.require(counts, np.float64, ["C", "W"])
    total = len(bits) if counts is None else counts.sum()
    is_under = np.empty(len(bits), bool)
    inside, keys = split(bits, *bracket(bits, copies, ranks[0] / total), is_under)
    n_under = np.count_nonzero(is_under) if counts is None else np.einsum("i,i", counts, is_under)
    n_inside = len(inside) if counts is None else counts[inside].sum()
    if not n_under < ranks[0] <= ranks[-1] <= n_under + n_inside:
        return residuals, counts, ranks
    return keys.view(np.float64), None if counts is None else counts[inside], ranks - n_under


class _Range(NamedTuple):
    """The rows whose bits lie in a range: their histogram, or themselves while they are few."""

    histogram: np.ndarray
    rows: np.ndarray | None  # magnitudes, and counts


def _on_workers(
    residuals: np.ndarray, counts: np.ndarray | None, ranks: np.ndarray, low: int, n_bits: int
) -> list[float]:
    """`magnitudes_at`, among the rows whose bits are from `low` to `low + 2**n_bits`."""
    if not n_bits:  # they are all the same
        return magnitudes_at(np.array([low]).view(np.float64), None if counts is None else np.ones(1), ranks)
    shift = max(n_bits - _BIN_BITS, 0)
    histogram, rows = over_rows(_range_of, residuals, counts, combine=_joined, low=low, n_bits=n_bits, shift=shift)
    if rows is not None:
        return magnitudes_at(rows[0], None if counts is None else rows[1], ranks)
    filled = np.flatnonzero(histogram)
    ends = np.append(0.0, np.cumsum(histogram[filled]))
    places = np.searchsorted(ends[1:-1], ranks)
    found = []
    for place in np.unique(places):
        start = low + (int(filled[place]) << shift)
        found += _on_workers(residuals, counts, ranks[places == place] - ends[place], start, shift)
    return found


def _range_of(residuals: np.ndarray, counts: np.ndarray | None, low: int, n_bits: int, shift: int) -> _Range:
    keys = (np.ascontiguousarray(residuals, np.float64).view(np.int64) & MAGNITUDE_BITS) - low
    inside = keys >> n_bits == 0
    if counts is not None:
        inside &= counts > 0
        counts = counts[inside]
    keys = keys[inside]
    histogram = np.bincount(keys >> shift, counts, 1 << (n_bits - shift))
    if len(keys) > _MOST_ROWS:
        return _Range(histogram, None)
    return _Range(
        histogram, np.array([(keys + low).view(np.float64), np.ones(len(keys)) if counts is None else counts])
    )


def _joined(first: _Range, second: _Range) -> _Range:
    histogram = first.histogram + second.histogram
    if first.rows is None or second.rows is None or first.rows.shape[1] + second.rows.shape[1] > _MOST_ROWS:
        return _Range(histogram, None)
    return _Range(histogram, np.hstack([first.rows, second.rows]))
