"""The rows interface over chunks of rows that are each at hand only while a job works on them."""

import operator
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from .._runtime.blas import serial_blas
from .._runtime.threads import fold, one_thread
from ..kernels._passes.row_terms import GIVEN
from .dense import DenseRows
from .precise import add_pairs
from .rows import Frame, Response, Rows, Sums, Survey, Sweep, stacked_triangle

_CHUNK_CELLS = 2**18


class Part(NamedTuple):
    """A job's result for one chunk."""

    own: Any = None  # belongs to the chunk's rows
    shared: Any = None  # is combined with the other chunks'


Job = Callable[[Rows], Part]  # must pickle, and hold only its own chunk's stretch of any vector
Reader = Callable[[Any], Rows]


class Share(NamedTuple):
    """The part of some row indices that lies in one chunk."""

    places: np.ndarray  # among the indices
    rows: np.ndarray  # in the chunk


def split_indices(indices: np.ndarray, spans: list[slice]) -> dict[int, Share]:
    """By the number of each chunk that has some of these rows."""
    order = np.argsort(indices, kind="stable")
    places = np.split(order, np.searchsorted(indices[order], [span.stop for span in spans[:-1]]))
    return {i: Share(held, indices[held] - spans[i].start) for i, held in enumerate(places) if len(held)}


class ChunkedRows(Rows):
    """Each method is one round of jobs. `spans` are the chunks' rows."""

    spans: list[slice]

    @abstractmethod
    def _map(self, jobs: dict[int, Job], place: Callable[[int, Any], None] | None, combine: Any = None) -> Any:
        """Run each job on the chunk of its number. Hand the own parts to `place`; combine the others in order."""

    def _map_here(
        self, jobs: dict[int, Job], place: Callable[[int, Any], None] | None, combine: Any, read: Reader
    ) -> Any:
        """`_map` on this process's threads. `read` takes a chunk's span."""

        def of_chunk(number: int) -> Any:
            with one_thread(), serial_blas(), np.errstate(all="ignore"):
                own, shared = jobs[number](read(self.spans[number]))
            if place is not None:
                place(number, own)
            return shared

        return fold(of_chunk, list(jobs), combine or (lambda *_: None))

    def _jobs(self, call: Callable[..., Part], *vectors: np.ndarray | None) -> dict[int, Job]:
        """``call(rows, *stretches)`` for each chunk."""
        return {
            number: partial(_on_stretches, call, [None if each is None else each[span] for each in vectors])
            for number, span in enumerate(self.spans)
        }

    def _vector(self, call: Callable[[Rows], np.ndarray]) -> np.ndarray:
        return self._fill(np.empty(self.n), call)

    def _fill(self, out: np.ndarray, call: Callable[[Rows], np.ndarray]) -> np.ndarray:
        """Put the chunks' results one below the other."""
        jobs = self._jobs(partial(_own, call))
        self._map(jobs, lambda number, values: np.copyto(out[self.spans[number]], values))
        return out

    def _total(self, call: Callable[..., Any], *vectors: np.ndarray | None, combine: Any = operator.add) -> Any:
        """Combine ``call(rows, *stretches)`` over the chunks."""
        return self._map(self._jobs(partial(_shared, call), *vectors), None, combine)

    def take(self, indices: np.ndarray) -> np.ndarray:
        out = np.empty((len(indices), self.d))
        parts = split_indices(indices, self.spans)
        jobs: dict[int, Job] = {
            number: partial(_own, methodcaller("take", part.rows)) for number, part in parts.items()
        }
        if jobs:
            self._map(jobs, lambda number, cells: out.__setitem__(parts[number].places, cells))
        return out

    def subset(self, indices: np.ndarray) -> Rows:
        return DenseRows(self.take(indices), self.precision)

    def columns(self, indices: np.ndarray) -> np.ndarray:
        return self._fill(np.empty((self.n, len(indices))), methodcaller("columns", indices))

    def survey(self, centre: np.ndarray, counts: np.ndarray | None) -> Survey:
        return Survey(*self._total(partial(_method, "survey", centre), counts, combine=_both_surveys))

    def residuals(
        self, frame: Frame, y: np.ndarray | None, model: np.ndarray, out: np.ndarray | None = None
    ) -> np.ndarray:
        out = np.empty(self.n) if out is None else out
        origin = model[0]

        def place(number: int, slope_part: np.ndarray) -> None:  # y stays at home
            span = self.spans[number]
            out[span] = (0.0 if y is None else y[span]) - origin + slope_part

        call = methodcaller("residuals", frame, None, np.append(0.0, model[1:]))
        self._map(self._jobs(partial(_own, call)), place)
        return out

    def add_magnitudes(self, coef: np.ndarray, out: np.ndarray) -> None:
        out += self._vector(partial(_magnitudes, coef))

    def sweep(self, sweep: Sweep) -> Sums:
        def place(number: int, vectors: list[np.ndarray]) -> None:
            for out, values in zip((sweep.residuals, sweep.weights), vectors, strict=False):
                out[self.spans[number]] = values

        return Sums(*self._map(self._jobs(*sweep_in_chunks(sweep)), place, both_sums))

    def transposed_product(self, frame: Frame, values: np.ndarray) -> np.ndarray:
        return self._total(partial(_method, "transposed_product", frame), values)

    def grouped_sums(self, frame: Frame, values: np.ndarray, codes: np.ndarray, n_groups: int) -> np.ndarray:
        """Each chunk sums only the groups that it holds, so the cost does not grow with chunks times groups."""
        sums = np.zeros((n_groups, self.d + 1))
        groups = {}
        jobs: dict[int, Job] = {}
        for number, span in enumerate(self.spans):
            groups[number], local = np.unique(codes[span], return_inverse=True)
            jobs[number] = partial(_own, methodcaller("grouped_sums", frame, values[span], local, len(groups[number])))
        parts: dict[int, np.ndarray] = {}
        self._map(jobs, parts.__setitem__)
        for number in sorted(parts):
            sums[groups[number]] += parts[number]
        return sums

    def gram(self, frame: Frame, weights: np.ndarray) -> np.ndarray:
        return self._total(partial(_method, "gram", frame), weights)

    def column_squares(self, frame: Frame, weights: np.ndarray) -> np.ndarray:
        return self._total(partial(_method, "column_squares", frame), weights)

    def triangle(self, frame: Frame, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return np.array(self._total(partial(_method, "triangle", frame), weights, residuals, combine=stacked_triangle))

    def precise_gradient(self, frame: Frame, pulls: np.ndarray) -> np.ndarray:
        return self._total(partial(_method, "precise_gradient", frame), pulls, combine=add_pairs)

    def row_norms(self, frame: Frame) -> np.ndarray:
        return self._vector(methodcaller("row_norms", frame))

    def products(self, frame: Frame, models: np.ndarray) -> np.ndarray:
        return self._fill(np.empty((len(models), self.n)).T, partial(_products, frame, models)).T

    def squared_products(self, frame: Frame, models: np.ndarray) -> np.ndarray:
        return self._vector(methodcaller("squared_products", frame, models))

    def gram_products(self, frame: Frame, weights: np.ndarray, models: np.ndarray) -> np.ndarray:
        return self._total(partial(_method, "gram_products", frame, models=models), weights)


class ConvertedRows(ChunkedRows):
    """A memory-mapped X of a type that the kernels do not read, converted a chunk at a time."""

    def __init__(self, X: np.ndarray, read: Reader) -> None:
        self._X = X
        self._read = read
        self.n, self.d = X.shape
        self.precision = read(X[:0]).precision
        height = max(_CHUNK_CELLS // max(self.d, 1), min(2 * self.d, 1024))
        self.spans = [slice(start, start + height) for start in range(0, max(self.n, 1), height)]

    def take(self, indices: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self._X[indices], np.float64)

    def columns(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray(self._X[:, indices], np.float64)

    def _map(self, jobs: dict[int, Job], place: Callable[[int, Any], None] | None, combine: Any = None) -> Any:
        return self._map_here(jobs, place, combine, lambda span: self._read(self._X[span]))


def _on_stretches(call: Callable[..., Part], stretches: list[np.ndarray | None], rows: Rows) -> Part:
    return call(rows, *stretches)


def _shared(call: Callable[..., Any], rows: Rows, *stretches: np.ndarray | None) -> Part:
    return Part(shared=call(rows, *stretches))


def _own(call: Callable[[Rows], Any], rows: Rows) -> Part:
    return Part(own=call(rows))


def _method(name: str, first: Any, rows: Rows, *stretches: np.ndarray | None, **others: Any) -> Any:
    return getattr(rows, name)(first, *stretches, **others)


def _both_surveys(first: Survey, second: Survey) -> Survey:
    return Survey(np.maximum(first.reach, second.reach), first.n_off_centre + second.n_off_centre)


def _magnitudes(coef: np.ndarray, rows: Rows) -> np.ndarray:
    out = np.zeros(rows.n)
    rows.add_magnitudes(coef, out)
    return out


def _products(frame: Frame, models: np.ndarray, rows: Rows) -> np.ndarray:
    return rows.products(frame, models).T


def both_sums(first: Sums, second: Sums) -> Sums:
    return Sums(*map(operator.add, first, second))


def sweep_in_chunks(sweep: Sweep) -> tuple[Any, ...]:
    """A function that sweeps one chunk, and then the vectors whose stretches it takes."""
    bare = Sweep(sweep.frame, Response(None), sweep.model.copy(), sweep.term, depth=sweep.depth)
    return partial(_sweep_chunk, bare), sweep.weights if sweep.term.kind == GIVEN else None, *sweep.response


def _sweep_chunk(bare: Sweep, rows: Rows, given: np.ndarray | None, *response: np.ndarray | None) -> Part:
    """Its own part is the residuals, and the weights unless they were `given`."""
    residuals = np.empty(rows.n)
    weights = np.empty(rows.n) if given is None else given.copy()
    sums = rows.sweep(bare._replace(response=Response(*response), residuals=residuals, weights=weights))
    return Part([residuals, weights] if given is None else [residuals], sums)
