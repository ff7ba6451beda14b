"""The rows interface over a NumPy array of float64 or float32, in any layout."""

import operator
from typing import NamedTuple

import numpy as np

from .._runtime.jit import frozen
from .._runtime.threads import collect, fold, row_blocks
from ..kernels._gram import design_gram
from ..kernels._passes import dense as passes
from ..kernels._passes import products as _products
from ..kernels._passes.dense import Depth
from ..kernels._simd.tiles import unfold
from .rows import BLOCK_CELLS, Frame, Rows, Sums, Survey, Sweep

_MISS_CYCLES = 60  # to wait for a row that is not in the cache
_WIDEST = 8192  # columns that are read as whole rows
_STRIP = 2048  # columns that are read at a time beyond that
_ABSENT = frozen(np.empty(0))
_NO_CODES = np.empty(0, np.uint32)


def optional(vector: np.ndarray | None) -> np.ndarray:
    """A vector as kernels take it: read-only, and empty for None."""
    return _ABSENT if vector is None else frozen(vector)


class DenseRows(Rows):
    """Maps a kernel over row blocks, and adds up in block order. X is never copied."""

    def __init__(self, X: np.ndarray, precision: float | None = None) -> None:
        self._X = frozen(X)
        self.n, self.d = X.shape
        self.precision = precision or float(np.finfo(X.dtype).eps)
        self._blocks = row_blocks(self.n, 2 * self.d + 4)

    def take(self, indices: np.ndarray) -> np.ndarray:
        # `take` is faster than indexing, but copies any other X.
        is_plain = self._X.flags.c_contiguous and self._X.dtype == np.float64
        out = np.empty((len(indices), self.d))
        height = BLOCK_CELLS // max(self.d, 1) + 1  # indexing writes to a buffer, which this keeps small

        def of_block(block: tuple[int, int]) -> None:
            chosen = indices[slice(*block)]
            part = out[slice(*block)]
            if is_plain:
                self._X.take(chosen, axis=0, out=part, mode="wrap")  # the default mode writes to a buffer first
            else:
                for start in range(0, len(chosen), height):
                    part[start : start + height] = self._X[chosen[start : start + height]]

        collect(of_block, row_blocks(len(indices), _MISS_CYCLES + 4 * self.d))
        return out

    def subset(self, indices: np.ndarray) -> Rows:
        return DenseRows(self.take(indices), self.precision)

    def row_range(self, span: slice) -> Rows:
        return DenseRows(self._X[span], self.precision)

    def column(self, j: int) -> np.ndarray:
        return np.asarray(self._X[:, j], np.float64)

    def columns(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray(self._X[:, indices], np.float64)

    def column_range(self, start: int, stop: int) -> np.ndarray:
        return self._X[:, start:stop]

    def survey(self, centre: np.ndarray, counts: np.ndarray | None) -> Survey:
        copies = optional(counts)
        parts = np.array(collect(lambda block: passes.survey(self._X, centre, copies, *block), self._blocks))
        return Survey(parts[:, 0].max(0).view(np.float64), parts[:, 1].sum(0))

    def add_magnitudes(self, coef: np.ndarray, out: np.ndarray) -> None:
        collect(lambda block: passes.add_magnitudes(self._X, coef, *block, out), self._blocks)

    def sweep(self, sweep: Sweep) -> Sums:
        return self.sweep_with_effects(sweep, _NO_CODES, np.empty(0))[0]

    def sweep_with_effects(self, sweep: Sweep, codes: np.ndarray, effects: np.ndarray) -> tuple[Sums, np.ndarray]:
        """Each row's fitted value gains its code's effect. Also the sums by code: of the scores, and of W design."""
        frame, response, model, term, residuals, weights, depth = sweep
        p = self.d + 1
        with_gram = depth == Depth.GRAM
        kernel = passes.sweep_with(term.evaluate)
        given = *map(optional, response), np.ascontiguousarray(model), codes, effects, *term.arguments()
        cycles = 2 * p + term.cycles + with_gram * p * p / 16
        blocks = row_blocks(self.n, cycles, least_rows=max(2 * p * with_gram, 4 * len(effects)))
        sums = fold(
            lambda block: kernel(self._X, *frame, *given, term.n_totals, int(depth), *block, residuals, weights),
            blocks,
            operator.iadd,
        )
        gram = unfold(sums[p + term.n_totals :], p) if with_gram else np.empty(0)
        width = 1 + p * with_gram
        by_code = sums[len(sums) - len(effects) * width :].reshape(-1, width)
        return Sums(sums[:p].copy(), gram, sums[p : p + term.n_totals].copy()), by_code

    def gram(self, frame: Frame, weights: np.ndarray) -> np.ndarray:
        return design_gram(self._X, *frame, weights)

    def transposed_product(self, frame: Frame, values: np.ndarray) -> np.ndarray:
        given = frozen(np.ascontiguousarray(values, np.float64))
        return fold(lambda b: passes.transposed_product(self._X, *frame, given, *b), self._blocks, operator.iadd)

    def grouped_sums(self, frame: Frame, values: np.ndarray, codes: np.ndarray, n_groups: int) -> np.ndarray:
        values = frozen(values)
        codes = frozen(np.asarray(codes, np.intp))

        def of_block(block: tuple[int, int]) -> np.ndarray:
            rows = slice(*block)
            sums = np.zeros((n_groups, self.d + 1))
            passes.add_grouped_sums(self._X[rows], *frame, values[rows], codes[rows], sums)
            return sums

        return fold(of_block, row_blocks(self.n, 2 * self.d + 4, least_rows=8 * n_groups), operator.iadd)

    def column_squares(self, frame: Frame, weights: np.ndarray) -> np.ndarray:
        if self.d > _WIDEST:
            return _joined(collect(lambda strip: strip.rows.column_squares(strip.frame, weights), self._strips(frame)))
        given = frozen(weights)
        return fold(lambda block: passes.column_squares(self._X, *frame, given, *block), self._blocks, operator.iadd)

    def row_norms(self, frame: Frame) -> np.ndarray:
        if self.d > _WIDEST:
            return fold(lambda strip: strip.rows.row_norms(strip.frame), self._strips(frame), np.hypot)
        out = np.empty(self.n)
        collect(lambda block: _products.row_norms(self._X, *frame, *block, out), self._blocks)
        return out

    def products(self, frame: Frame, models: np.ndarray) -> np.ndarray:
        if self.d > _WIDEST:
            parts = self._strips(frame)
            return fold(lambda strip: strip.rows.products(strip.frame, strip.part(models)), parts, operator.iadd)
        out = np.empty((len(models), self.n))
        _products.threaded_products(self._X, *frame, _ABSENT, models, out)
        return out

    def squared_products(self, frame: Frame, models: np.ndarray) -> np.ndarray:
        out = np.zeros((1, self.n))
        _products.threaded_products(self._X, *frame, _ABSENT, models, out, squared=True)
        return out[0]

    def gram_products(self, frame: Frame, weights: np.ndarray, models: np.ndarray) -> np.ndarray:
        if self.d <= _WIDEST:
            return _products.threaded_products(self._X, *frame, frozen(weights), models, np.empty((0, 0)))
        products = self.products(frame, models)

        def of_strip(strip: _ColumnStrip) -> np.ndarray:
            given = *strip.frame, frozen(weights), strip.part(models), products
            return _products.threaded_products(strip.rows._X, *given)

        return _joined(collect(of_strip, self._strips(frame)))

    def _strips(self, frame: Frame) -> list["_ColumnStrip"]:
        """A tile of whole rows would outgrow the cache, and few rows would keep to one thread."""
        spans = [slice(start, start + _STRIP) for start in range(0, self.d, _STRIP)]
        return [
            _ColumnStrip(DenseRows(self._X[:, each]), Frame(*(v[each] for v in frame)), each.start) for each in spans
        ]


class _ColumnStrip(NamedTuple):
    """Neighbouring columns of a wide X."""

    rows: DenseRows
    frame: Frame
    start: int

    def part(self, models: np.ndarray) -> np.ndarray:
        """Their entries of the models. The first strip has the intercepts."""
        part = models[:, self.start : self.start + self.rows.d + 1].astype(np.float64)
        part[:, 0] = 0.0 if self.start else models[:, 0]
        return part


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """The strips' sums as one. Each begins with the intercept's."""
    return np.concatenate([parts[0], *(part[..., 1:] for part in parts[1:])], axis=-1)
