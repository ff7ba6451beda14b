"""Order statistics of magnitudes that stay on the workers: histograms close in on a rank until few rows are left.

Magnitudes are binned by their bits, which order as they do. Five rounds tell any two numbers apart.
"""

from typing import NamedTuple

import numpy as np

from .._storage.resident import over_rows
from ..kernels._select import MAGNITUDE_BITS

_BIN_BITS = 14
_MOST_ROWS = 2**14  # that come back


class Selection(NamedTuple):
    """The arguments of `magnitude_at`."""

    sizes: np.ndarray
    counts: np.ndarray | None
    rank: float


class _Range(NamedTuple):
    """The rows whose bits lie in a range: their histogram, or themselves while they are few."""

    histogram: np.ndarray
    rows: np.ndarray | None  # magnitudes, and counts


def narrowed(
    residuals: np.ndarray, counts: np.ndarray | None, ranks: list[float], low: int = 0, n_bits: int = 63
) -> list[Selection]:
    """For each ascending rank among the keys from `low` to `low + 2**n_bits`, the same choice among few rows."""
    shift = max(n_bits - _BIN_BITS, 0)
    histogram, rows = over_rows(_range_of, residuals, counts, combine=_joined, low=low, n_bits=n_bits, shift=shift)
    if rows is not None:
        return [Selection(rows[0], None if counts is None else rows[1], rank) for rank in ranks]
    filled = np.flatnonzero(histogram)
    ends = np.append(0.0, np.cumsum(histogram[filled]))
    places = np.searchsorted(ends[1:-1], ranks)
    found = []
    for place in np.unique(places):
        start = low + (int(filled[place]) << shift)
        inner = (np.array(ranks)[places == place] - ends[place]).tolist()
        if shift:
            found += narrowed(residuals, counts, inner, start, shift)
        else:
            found += [Selection(np.array([start]).view(np.float64), None if counts is None else np.ones(1), 1)] * len(
                inner
            )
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
