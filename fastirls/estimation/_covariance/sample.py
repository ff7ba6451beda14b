"""The standardised rows that a covariance is searched on."""

from typing import NamedTuple

import numpy as np

from ..._storage.dense import DenseRows
from ..._storage.rows import Frame, Rows
from .._input import Observations, as_counts, draw_among


class Points(NamedTuple):
    """Rows in standard units, with a count for each. A row of count 0 is judged, but has no say."""

    rows: Rows
    frame: Frame
    counts: np.ndarray
    grain: np.ndarray  # in each column, the spread below which its values mean nothing


class DistinctRows(NamedTuple):
    """Distinct rows, in an order that depends on their values alone. So copies of a row get one label."""

    cells: np.ndarray  # in standard units
    counts: np.ndarray
    grain: np.ndarray
    indices: np.ndarray  # the rows of the table that were drawn
    places: np.ndarray  # where each of those is in `cells`
    is_whole: bool  # whether every live row was drawn

    @property
    def points(self) -> Points:
        return Points(DenseRows(self.cells), Frame.identity(self.cells.shape[1]), self.counts, self.grain)


def draw_sample(
    table: Observations, frame: Frame, live: np.ndarray, size: int, rng: np.random.Generator
) -> DistinctRows:
    """All `live` rows if there are at most `size`, else that many in proportion to their counts."""
    is_whole = bool(np.count_nonzero(live) <= size)
    indices = np.flatnonzero(live) if is_whole else draw_among(table.counts * live, size, rng)
    cells = (table.rows.take(indices) - frame.centre) * frame.factor
    order = np.argsort((cells * np.cos(np.arange(table.rows.d))).sum(1), kind="stable")
    cells = cells[order]
    is_first = np.append(True, (cells[1:] != cells[:-1]).any(1))
    places = np.empty(len(order), np.intp)
    places[order] = np.cumsum(is_first) - 1
    cells = cells[is_first]
    counts = np.bincount(places, table.counts[indices] if is_whole else None).astype(np.float64)
    ties = tied_shares(cells[draw_among(counts, 512, rng)])
    # Copies of whole rows are evidence only if the columns' own ties explain them, as in a table of ratings.
    if 10 * ties.prod() < np.square(counts / counts.sum()).sum():
        counts = as_counts(counts)
    rounding = table.rows.precision * (1 + np.abs(frame.centre * frame.factor))
    return DistinctRows(cells, counts, np.maximum(ties, rounding), indices, places, is_whole)


def tied_shares(cells: np.ndarray) -> np.ndarray:
    """The probability that two rows tie, in each column.

    In standard units that is about the rounding error of a rounded column. As a grain, it also keeps a binary or
    mostly zero column from collapsing.
    """
    m = len(cells)
    ordered = np.sort(cells.T)
    positions = np.arange(1, m)
    run_starts = np.maximum.accumulate(np.where(ordered[:, 1:] != ordered[:, :-1], positions, 0), axis=1)
    return np.asarray((positions - run_starts).sum(1) / max(m * (m - 1) / 2, 1))
