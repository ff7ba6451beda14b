"""Very wide X as panels of standardised columns, and the sparse structure of their covariance."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._runtime.threads import collect
from ..._storage.rows import BLOCK_CELLS, Frame
from .._input import Observations
from .top_covariances import Entries, largest_entries

# Heuristics.
_CLIP = 12.0  # median distances, or 8 standard deviations: a wild cell can then draw attention, but not swamp
_PANEL_CELLS = 2**23
_LEAST_WIDTH = 64


class ColumnMoments(NamedTuple):
    """Of the clipped, standardised columns."""

    means: np.ndarray
    variances: np.ndarray


class Panels:
    """Some `columns` of X, which are then known by their positions in that list.

    It holds two panels of float32 at most. If one covers the columns, they are read only once.
    """

    def __init__(self, table: Observations, frame: Frame, columns: np.ndarray) -> None:
        self.table = table
        self.columns = columns
        self.frame = Frame(frame.centre[columns], frame.factor[columns])
        self._width = max(_PANEL_CELLS // table.rows.n, _LEAST_WIDTH)
        self._whole = self._read(0, len(columns)) if len(columns) <= self._width else None

    def cells(self, positions: np.ndarray) -> np.ndarray:
        """These columns as rows: centred, in their own units, clipped, and 0 where a row is absent."""
        return self._standardised(self.table.rows.columns(self.columns[positions]), positions).T

    def moments(self, weights: np.ndarray) -> ColumnMoments:
        shares = weights.astype(np.float32)
        parts = [(panel @ shares, np.einsum("ji,ji,i->j", panel, panel, shares)) for panel in self._each()]
        means, squares = np.concatenate(parts, axis=1, dtype=np.float64)
        variances = squares - means**2
        return ColumnMoments(means, np.where(variances > 1e-5 * squares, variances, 0.0))

    def entries(
        self, weights: np.ndarray, means: np.ndarray, scales: np.ndarray, diagonal: np.ndarray, k: int
    ) -> Entries:
        """The k largest in each row of the weighted covariance of the columns times `scales`, with this diagonal."""
        roots = np.sqrt(weights).astype(np.float32)

        def weighted(start: int, stop: int) -> np.ndarray:
            panel = self._panel(start, stop) - means[start:stop, None].astype(np.float32)
            panel *= scales[start:stop, None].astype(np.float32)
            panel *= roots
            return np.asarray(panel)

        return largest_entries(weighted, diagonal, k, self._width)

    def _each(self) -> Iterator[np.ndarray]:
        d = len(self.columns)
        return (self._panel(start, min(start + self._width, d)) for start in range(0, d, self._width))

    def _panel(self, start: int, stop: int) -> np.ndarray:
        return self._read(start, stop) if self._whole is None else self._whole[start:stop]

    def _read(self, start: int, stop: int) -> np.ndarray:
        rows = self.table.rows
        block = (
            rows.column_range(start, stop) if len(self.columns) == rows.d else rows.columns(self.columns[start:stop])
        )
        width = max(BLOCK_CELLS // rows.n, 1)
        panel = np.empty((stop - start, rows.n), np.float32)

        def convert(at: int) -> None:
            strip = block[:, at : at + width]
            panel[at : at + width] = self._standardised(strip, slice(start + at, start + at + strip.shape[1])).T

        collect(convert, range(0, stop - start, width))
        return panel

    def _standardised(self, cells: np.ndarray, positions: np.ndarray | slice) -> np.ndarray:
        cells = cells - self.frame.centre[positions]
        cells *= self.frame.factor[positions]
        cells[~self.table.present] = 0.0
        return np.asarray(cells.clip(-_CLIP, _CLIP, out=cells))


def implicated(entries: Entries, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k rows that attain the F,k,k norm, and those with the columns that matter most to it."""
    rows = entries.top_rows(k)
    blame = np.bincount(entries.columns[rows].ravel(), entries.sizes[rows].ravel() ** 2, len(entries.sizes))
    return rows, np.union1d(rows, largest(blame, min(4 * k + 64, int(np.count_nonzero(blame)))))


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """Ascending positions."""
    return np.sort(np.argsort(-values, kind="stable")[:count])
