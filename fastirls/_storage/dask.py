"""The rows interface over a Dask array. A pass is one graph."""

import operator
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from .._runtime.extras import require
from ..kernels._passes.row_terms import GIVEN
from .chunked import ChunkedRows, Job, Reader, both_sums, sweep_in_chunks
from .dense import DenseRows
from .recipes import PerChunk, Recipe
from .resident import Resident, as_input
from .rows import Frame, Rows, Sums, Sweep
from .workers import Workers

_FEWEST_CELLS = 2**13  # in a chunk: fewer would not repay a task's overhead
_MOST_CELLS = 2**24  # 128 MB
# Tasks that mark a data frame's shuffle, by each of Dask's methods. An array's shuffle keeps its order.
_SHUFFLING = ("zpartd-", "group-taskshuffle-", "group-simpleshuffle-", "shuffle-transfer-", "hash-join-transfer-")


def check_row_order(collection: Any, name: str) -> None:
    """Refuse a collection whose rows may come in another order each time that it is evaluated."""
    names = {key[0] if isinstance(key, tuple) else key for key in collection.__dask_graph__()}
    if any(marker in str(task) for task in names for marker in _SHUFFLING):
        raise ValueError(
            f"{name} comes from a Dask shuffle (merge, set_index, sort_values, drop_duplicates or the like), so its "
            "rows can change their order from one pass to the next and would not pair with the others; call "
            "`frame = frame.persist()` after the shuffle, and then take X and y from that frame"
        )


class DaskRows(ChunkedRows):
    """X on the workers, and its vectors on the client. `chunks` gives each chunk as rows."""

    def __init__(self, workers: Workers, chunks: Recipe, d: int, precision: float) -> None:
        self.workers = workers
        self._chunks = chunks
        self.n = workers.n
        self.d = d
        self.precision = precision
        self.spans = workers.spans

    @classmethod
    def of(cls, X: Any, read: Reader) -> "DaskRows":
        workers = Workers(X, _chunk_heights(X.chunks[0], max(X.shape[1], 1)))
        # The source keeps X's chunks on the workers until the fit ends.
        chunks = Recipe(read, workers.source(X, may_hold=True))
        return cls(workers, chunks, X.shape[1], read(np.empty((0, 1), X.dtype)).precision)

    def with_resident_vectors(self) -> "ResidentRows":
        return ResidentRows(self.workers, self._chunks, self.d, self.precision)

    def _map(self, jobs: dict[int, Job], place: Callable[[int, Any], None] | None, combine: Any = None) -> Any:
        part = Recipe(operator.call, PerChunk(jobs), self._chunks)
        own, shared = (Recipe(operator.getitem, part, k) if use else None for k, use in enumerate((place, combine)))
        parts, total = self.workers.run(own, shared, combine, jobs)
        if place:
            for number, values in zip(jobs, parts, strict=True):
                place(number, values)
        return total


class ResidentRows(DaskRows):
    """X and its vectors both on the workers. Only sums, and the rows that are asked for, come back."""

    def read_vector(self, array: Any, convert: Callable[[Any], np.ndarray]) -> Any:
        """A Dask array with these rows. `convert` makes a float64 vector of a chunk."""
        return Resident(self.workers, Recipe(convert, self.workers.source(array)), np.empty(0))

    def changed(self, d: int, change: Callable[..., Rows], *vectors: Any) -> "ResidentRows":
        """With each chunk read as ``change(rows, *stretches)``, which has `d` columns."""
        return ResidentRows(self.workers, self._on_chunks(change, *vectors), d, self.precision)

    def without_columns(self) -> "ResidentRows":
        """These rows, without a need to read X."""
        chunks = Recipe(DenseRows, Recipe(np.empty, PerChunk([(height, 0) for height in self.workers.heights])))
        return ResidentRows(self.workers, chunks, 0, self.precision)

    def _on_chunks(self, call: Callable[..., Any], *vectors: Any) -> Recipe:
        return Recipe(call, self._chunks, *(as_input(self.workers, each) for each in vectors))

    def _vector(self, call: Callable[..., np.ndarray], *vectors: Any) -> Any:
        return Resident(self.workers, self._on_chunks(call, *vectors), np.empty(0))

    def _total(self, call: Callable[..., Any], *vectors: np.ndarray | None, combine: Any = operator.add) -> Any:
        return self.workers.run(None, self._on_chunks(call, *vectors), combine)[1]

    def column(self, j: int) -> np.ndarray:
        return self._vector(partial(_column, j))

    def residuals(
        self, frame: Frame, y: np.ndarray | None, model: np.ndarray, out: np.ndarray | None = None
    ) -> np.ndarray:
        found = self._vector(partial(_residuals, frame, model.copy()), y)
        if out is not None:
            out[:] = found
        return found if out is None else out

    def sweep(self, sweep: Sweep) -> Sums:
        part = self._on_chunks(*sweep_in_chunks(sweep))
        filled = []
        for k, out in enumerate([sweep.residuals] if sweep.term.kind == GIVEN else [sweep.residuals, sweep.weights]):
            if len(out):
                filled.append(Recipe(_own_vector, part, k))
                out[:] = Resident(self.workers, filled[-1], np.empty(0))
        # The vectors are computed beside the sums, so that the workers keep them.
        return Sums(*self.workers.run(None, Recipe(_sums, part, *filled), both_sums)[1])

    def products(self, frame: Frame, models: np.ndarray) -> Any:
        recipe = self._on_chunks(methodcaller("products", frame, models.copy()))
        return Resident(self.workers, recipe, np.empty((len(models), 0)))

    def squared_products(self, frame: Frame, models: np.ndarray) -> np.ndarray:
        return super().squared_products(frame, models.copy())

    def add_magnitudes(self, coef: np.ndarray, out: np.ndarray) -> None:
        super().add_magnitudes(coef.copy(), out)


def as_dask(vector: Any, rows: Rows) -> Any:
    """A vector over these rows as a Dask array, in X's chunks if it has any."""
    if isinstance(vector, Resident):
        return vector.as_dask()
    chunks = (rows.workers.heights,) if isinstance(rows, DaskRows) else "auto"
    return require("dask.array", "dask").from_array(vector, chunks, name=False)


def _column(j: int, rows: Rows) -> np.ndarray:
    return np.array(rows.column(j))  # a view would keep all of the chunk alive


def _residuals(frame: Frame, model: np.ndarray, rows: Rows, y: np.ndarray | None) -> np.ndarray:
    return rows.residuals(frame, y, model)


def _own_vector(part: Any, k: int) -> Any:
    return part.own[k]


def _sums(part: Any, *_: np.ndarray) -> Any:
    return part.shared


def _chunk_heights(given: tuple[int, ...], d: int) -> tuple[int, ...]:
    """The user's row chunks, with tiny ones joined, and those that would be huge at full width split."""
    heights = [0]
    most = max(_MOST_CELLS // d, 1)
    for height in given:
        for start in range(0, height, most):
            if heights[-1] * d >= _FEWEST_CELLS:
                heights.append(0)
            heights[-1] += min(most, height - start)
    return tuple(heights)
