"""The rows interface over an X whose rows are changed as they are read, so that it is never copied whole."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .chunked import ChunkedRows, Job, Part
from .dask import ResidentRows
from .dense import DenseRows
from .rows import Frame, Rows
from .sparse import SparseRows

Change = Callable[[Rows], Rows]  # of one chunk; it must pickle

_CHUNK_CELLS = 2**17


class MappedRows(ChunkedRows):
    """`change_for` gives the change for some of the rows, which leaves them with `d` columns."""

    def __init__(self, rows: Rows, d: int, change_for: Callable[[slice | np.ndarray], Change]) -> None:
        self._rows = rows
        self._change_for = change_for
        self.n = rows.n
        self.d = d
        self.precision = rows.precision
        height = max(_CHUNK_CELLS // max(d, 1), min(2 * d, 1024))
        own_spans = [slice(start, min(start + height, rows.n)) for start in range(0, rows.n, height)]
        self.spans = rows.spans if isinstance(rows, ChunkedRows) else own_spans

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self._change_for(indices)(self._rows.subset(indices)).take(np.arange(len(indices)))

    def _map(self, jobs: dict[int, Job], place: Callable[[int, Any], None] | None, combine: Any = None) -> Any:
        changed: dict[int, Job] = {
            number: partial(_after, self._change_for(self.spans[number]), job) for number, job in jobs.items()
        }
        if isinstance(self._rows, ChunkedRows):
            return self._rows._map(changed, place, combine)
        return self._map_here(changed, place, combine, self._rows.row_range)


def _after(change: Change, job: Job, rows: Rows) -> Part:
    return job(change(rows))


def _mapped(rows: Rows, d: int, change_for: Callable[[slice | np.ndarray], Change]) -> Rows:
    """A table no larger than a chunk is changed once."""
    if rows.n * d <= _CHUNK_CELLS:
        return change_for(slice(None))(rows)
    return MappedRows(rows, d, change_for)


def scaled_rows(rows: Rows, roots: np.ndarray, origin: np.ndarray, with_ones: bool) -> Rows:
    """``roots * [1, X - origin]``, with or without the ones. A sparse X stays so, and its origin must be 0."""
    if isinstance(rows, SparseRows):
        return rows.scaled(roots, with_ones)
    scale = partial(_scale, origin, with_ones)
    if isinstance(rows, ResidentRows):
        return rows.changed(rows.d + with_ones, scale, roots)
    return _mapped(rows, rows.d + with_ones, lambda chosen: partial(scale, roots=roots[chosen]))


def _scale(origin: np.ndarray, with_ones: bool, rows: Rows, roots: np.ndarray) -> Rows:
    cells = np.empty((rows.n, rows.d + with_ones), order="F")
    cells[:, :with_ones] = 1.0
    np.subtract(rows.column_range(0, rows.d), origin, out=cells[:, with_ones:])
    cells *= roots[:, None]
    return DenseRows(cells, rows.precision)


def demeaned_rows(rows: Rows, frame: Frame, codes: np.ndarray, loadings: np.ndarray | None, means: np.ndarray) -> Rows:
    """The frame's columns, less for each row of `codes` the row of `means` that it names, times `loadings`."""

    def change_for(chosen: slice | np.ndarray) -> Change:
        return partial(_demean, frame, codes[:, chosen], None if loadings is None else loadings[chosen], means)

    return _mapped(rows, rows.d, change_for)


def _demean(frame: Frame, codes: np.ndarray, loadings: np.ndarray | None, means: np.ndarray, rows: Rows) -> Rows:
    cells = np.subtract(rows.column_range(0, rows.d), frame.centre, order="F")
    cells *= frame.factor
    for levels in codes:
        shifts = means.take(levels, axis=0)
        cells -= shifts if loadings is None else shifts * loadings[:, None]
    return DenseRows(cells, rows.precision)
