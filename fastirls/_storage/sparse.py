"""The rows interface over a CSR matrix. A pass costs time in proportion to the stored cells."""

import functools
import operator
from typing import Any

import numpy as np
from scipy.linalg.blas import dnrm2

from .._runtime.jit import frozen
from .._runtime.threads import collect, fold, row_blocks
from ..kernels._passes import sparse
from ..kernels._passes.dense import Depth
from .dense import optional
from .precise import add_pairs, precise_product
from .rows import BLOCK_CELLS, Frame, Rows, Sums, Survey, Sweep

_FILL = 8  # centring a column may multiply its cells by this much


class SparseRows(Rows):
    """Takes CSR of float64 or float32, without repeated cells.

    Centring is implicit: passes work on uncentred columns, and a `shift` corrects their sums. That would
    cancel the digits of a full column such as a timestamp, so those are centred as each tile is packed.
    """

    def __init__(self, X: Any) -> None:
        self._matrix = X
        self._X = sparse.Csr(frozen(X.indptr), frozen(X.indices), frozen(X.data))
        self.n, self.d = X.shape
        self.precision = float(np.finfo(X.dtype).eps)
        self.row_size = X.nnz / max(self.n, 1) + 1
        self._blocks = self._blocks_for(6 * self.row_size + 10, self.d)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray(self._matrix[indices].toarray(), np.float64)

    def subset(self, indices: np.ndarray) -> Rows:
        return SparseRows(self._matrix[indices])

    def scaled(self, multipliers: np.ndarray, with_ones: bool) -> Rows:
        """A copy with each row multiplied, after a column of ones is put first if asked."""
        from scipy.sparse import csr_array, hstack  # slow to import

        matrix = hstack([csr_array(np.ones((self.n, int(with_ones)))), self._matrix], format="csr", dtype=np.float64)
        matrix.data = matrix.data * multipliers.repeat(np.diff(matrix.indptr))
        return SparseRows(matrix)

    def columns(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray(self._matrix[:, indices].toarray(), np.float64)

    def narrowed(self, indices: np.ndarray) -> Rows:
        """Some columns, still sparse."""
        return SparseRows(self._matrix[:, indices])

    def column_range(self, start: int, stop: int) -> np.ndarray:
        return np.asarray(self._by_columns[:, start:stop].toarray())

    def survey(self, centre: np.ndarray, counts: np.ndarray | None) -> Survey:
        def combine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return np.column_stack([np.maximum(first[:, 0], second[:, 0]), first[:, 1:] + second[:, 1:]])

        copies = optional(counts)
        bits, n_off, n_stored = fold(lambda b: sparse.survey(self._X, centre, copies, *b), self._blocks, combine).T
        n_zeros = (self.n if counts is None else np.count_nonzero(counts)) - n_stored
        reach = np.maximum(bits.view(np.float64), np.where(n_zeros > 0, np.abs(centre), 0.0))
        return Survey(reach, n_off + n_zeros * (centre != 0))

    def add_magnitudes(self, coef: np.ndarray, out: np.ndarray) -> None:
        collect(lambda block: sparse.add_magnitudes(self._X, coef, *block, out), self._blocks)

    def sweep(self, sweep: Sweep) -> Sums:
        frame, response, model, term, residuals, weights, depth = sweep
        p = self.d + 1
        centring, shift = self._split(frame)
        kernel = sparse.sweep_with(term.evaluate)
        model = _shifted_models(model[None], shift)[0]
        given = *map(optional, response), model, *term.arguments(), term.n_totals, int(depth)
        blocks = self._blocks_for(2 * self.row_size**2 + 20, self.d**2) if depth == Depth.GRAM else self._blocks
        sums = fold(lambda block: kernel(self._X, centring, *given, *block, residuals, weights), blocks, operator.iadd)
        gradient = _shifted_sums(sums[None, :p], shift)[0].copy()
        totals = sums[p : p + term.n_totals].copy()
        if depth != Depth.GRAM:
            return Sums(gradient, np.empty(0), totals)
        half = sums[p + term.n_totals :].reshape(p, p)
        gram = half + half.T
        np.fill_diagonal(gram, half.diagonal())
        return Sums(gradient, _shifted_sums(_shifted_sums(gram, shift).T, shift), totals)

    def transposed_product(self, frame: Frame, values: np.ndarray) -> np.ndarray:
        return self.grouped_sums(frame, values, np.zeros(self.n, np.intp), 1)[0]

    def grouped_sums(self, frame: Frame, values: np.ndarray, codes: np.ndarray, n_groups: int) -> np.ndarray:
        centring, shift = self._split(frame)
        sums = np.zeros((n_groups, self.d + 1))
        values = frozen(np.ascontiguousarray(values, np.float64))
        codes = frozen(np.asarray(codes, np.intp))
        sparse.add_grouped_sums(self._X, centring, values, codes, sums)
        return _shifted_sums(sums, shift)

    def column_squares(self, frame: Frame, weights: np.ndarray) -> np.ndarray:
        given = frozen(weights)
        total = weights.sum()
        sums = fold(lambda block: sparse.column_squares(self._X, *frame, given, *block), self._blocks, operator.iadd)
        squares, stored_weight, n_stored = sums.T
        of_zeros = (total - stored_weight) * (frame.centre * frame.factor) ** 2
        return np.append(total, squares + np.where(n_stored < np.count_nonzero(weights), of_zeros, 0.0))

    def row_norms(self, frame: Frame) -> np.ndarray:
        centring, shift = self._split(frame)
        out = np.empty(self.n)
        norm = float(dnrm2(shift))
        collect(lambda b: sparse.row_norms(self._X, centring, shift[1:], norm, *b, out), self._blocks)
        return out

    def products(self, frame: Frame, models: np.ndarray) -> np.ndarray:
        out = np.empty((len(models), self.n))
        self._products(frame, None, models, out)
        return out

    def squared_products(self, frame: Frame, models: np.ndarray) -> np.ndarray:
        """With many models, a quadratic form in each row's few cells costs less."""
        if len(models) < max(4 * self.row_size, 64):
            return super().squared_products(frame, models)
        centring, shift = self._split(frame)
        out = np.empty(self.n)
        models = _shifted_models(models, shift)
        form = models.T @ models
        collect(lambda block: sparse.quadratic_forms(self._X, centring, form, *block, out), self._blocks)
        return out

    def gram_products(self, frame: Frame, weights: np.ndarray, models: np.ndarray) -> np.ndarray:
        return self._products(frame, weights, models, np.empty((0, 0)))

    def precise_gradient(self, frame: Frame, pulls: np.ndarray) -> np.ndarray:
        centred = np.flatnonzero(frame.centre)  # their medians are not 0, so they are mostly full
        their_frame = Frame(frame.centre[centred], frame.factor[centred])
        height = max(int(BLOCK_CELLS / (self.row_size + len(centred))), 1)

        def of_block(start: int) -> np.ndarray:
            present = start + np.flatnonzero(pulls[start : start + height])
            pair = np.empty((2, self.d + 1))
            cells = self._matrix[present]
            full = their_frame.apply(cells[:, centred].toarray())
            cells.data = cells.data * frame.factor[cells.indices]
            pair[:, 1:] = precise_product(pulls[present], cells)
            pair[:, np.append(0, 1 + centred)] = precise_product(pulls[present], full)
            return pair

        return fold(of_block, range(0, self.n, height), add_pairs)

    def _products(self, frame: Frame, weights: np.ndarray | None, models: np.ndarray, out: np.ndarray) -> np.ndarray:
        centring, shift = self._split(frame)
        given = optional(weights)
        models = _shifted_models(models, shift)

        def of_block(block: tuple[int, int]) -> np.ndarray:
            return sparse.block_products(self._X, centring, given, models, *block, out)

        return _shifted_sums(fold(of_block, self._blocks, operator.iadd), shift)

    def _blocks_for(self, cycles_per_row: float, n_sums: int) -> list[tuple[int, int]]:
        """Row blocks that are each long enough to outweigh adding their sums."""
        return row_blocks(self.n, cycles_per_row, least_rows=int(20 * n_sums / cycles_per_row))

    def _split(self, frame: Frame) -> tuple[sparse.Centring, np.ndarray]:
        """What the kernels centre, and the shift of each design column that they leave."""
        explicit = frame.centre != 0
        if np.count_nonzero(explicit) > _FILL * self.row_size:
            explicit &= self._full_columns
        centre = np.where(explicit, frame.centre, 0.0)
        slots = np.where(explicit, np.cumsum(explicit) - 1, -1)
        shift = np.append(0.0, (frame.centre - centre) * frame.factor)
        return sparse.Centring(np.flatnonzero(explicit), slots, centre, frame.factor), shift

    @functools.cached_property
    def _by_columns(self) -> Any:
        """A CSC copy. Slicing the columns of CSR reads all of it, which strip by strip is quadratic."""
        return self._matrix.tocsc()

    @functools.cached_property
    def _full_columns(self) -> np.ndarray:
        return _FILL * self.survey(np.zeros(self.d), None).n_off_centre > self.n


def _shifted_models(models: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Models of the uncentred columns that predict the same."""
    models = np.array(models, np.float64, order="C")
    if shift.any():
        models[:, 0] -= models @ shift
    return models


def _shifted_sums(sums: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Rows of products with the uncentred design, as products with the centred one."""
    return sums - np.outer(sums[:, 0], shift) if shift.any() else sums
