"""The rows interface: all that a solver may ask of X. Each method is at most one pass."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from .._runtime.threads import fold
from ..kernels._passes.dense import Depth
from ..kernels._passes.row_terms import UNIT, RowTerm
from .precise import add_pairs, precise_product

BLOCK_CELLS = 2**17  # cells that a pass in NumPy copies at a time: a megabyte, to stay near the cache


class Frame(NamedTuple):
    """The design that passes work on: [1, (X - centre) * factor]. A model has a number for each column."""

    centre: np.ndarray
    factor: np.ndarray

    @classmethod
    def identity(cls, d: int) -> "Frame":
        return cls(np.zeros(d), np.ones(d))

    def apply(self, X: np.ndarray) -> np.ndarray:
        """The design of a few rows, in F order."""
        design = np.ones((len(X), len(self.centre) + 1), order="F")
        np.subtract(X, self.centre, out=design[:, 1:])
        design[:, 1:] *= self.factor
        return design


class Survey(NamedTuple):
    """For each column of X - centre: its largest magnitude (NaN if it has one), and its cells other than 0."""

    reach: np.ndarray
    n_off_centre: np.ndarray


class Response(NamedTuple):
    """The vectors that go with the rows of X. None stands for counts of 1, and for a y or an offset of 0."""

    y: np.ndarray | None
    counts: np.ndarray | None = None
    offset: np.ndarray | None = None  # is added to the fitted values
    trials: np.ndarray | None = None  # of a binomial y, which is then a proportion; None is one each

    def take(self, rows: slice | np.ndarray) -> "Response":
        return Response(*(None if vector is None else vector[rows] for vector in self))


class Sweep(NamedTuple):
    """The arguments of the fused pass. It writes `residuals` and `weights`, unless they are empty."""

    frame: Frame
    response: Response
    model: np.ndarray
    term: RowTerm = RowTerm(UNIT)
    residuals: np.ndarray = np.empty(0)
    weights: np.ndarray = np.empty(0)
    depth: Depth = Depth.GRADIENT


class Sums(NamedTuple):
    """What a sweep returns. Scores and W, the weights, include the counts."""

    gradient: np.ndarray  # design' scores
    gram: np.ndarray  # design' W design; empty unless asked for
    totals: np.ndarray  # the row term's own sums


def stacked_triangle(*blocks: np.ndarray) -> np.ndarray:
    """R of the QR factorisation of these blocks, one below the other."""
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


class Rows(ABC):
    """A matrix X of `n` rows and `d` columns, wherever it is stored.

    Vectors of length n are contiguous and float64; those of `ResidentRows` may be on the workers.
    `counts` says how often each row occurs, and None means once. A row whose weight or count is 0 adds nothing
    to a sum, whatever it holds.
    """

    n: int
    d: int
    precision: float  # relative rounding of the stored numbers

    @abstractmethod
    def take(self, indices: np.ndarray) -> np.ndarray:
        """A few rows, as a new C-ordered float64 array."""

    @abstractmethod
    def subset(self, indices: np.ndarray) -> "Rows":
        """A few rows, in memory, and sparse if these are."""

    @abstractmethod
    def columns(self, indices: np.ndarray) -> np.ndarray:
        """A few columns, as a new float64 array of shape (n, len(indices))."""

    @abstractmethod
    def survey(self, centre: np.ndarray, counts: np.ndarray | None) -> Survey:
        """Summarise the rows that are present."""

    @abstractmethod
    def add_magnitudes(self, coef: np.ndarray, out: np.ndarray) -> None:
        """out += abs(X) @ abs(coef)"""

    @abstractmethod
    def sweep(self, sweep: Sweep) -> Sums:
        """The fused pass: fill the residuals, update the weights by the term, and sum the normal equations."""

    @abstractmethod
    def transposed_product(self, frame: Frame, values: np.ndarray) -> np.ndarray:
        """design' values. A row whose value is 0 may hold anything."""

    @abstractmethod
    def grouped_sums(self, frame: Frame, values: np.ndarray, codes: np.ndarray, n_groups: int) -> np.ndarray:
        """`transposed_product` for each group of rows, of shape (n_groups, d + 1). Codes run from 0."""

    @abstractmethod
    def column_squares(self, frame: Frame, weights: np.ndarray) -> np.ndarray:
        """The diagonal of design' diag(weights) design, without that matrix."""

    @abstractmethod
    def row_norms(self, frame: Frame) -> np.ndarray:
        """The length of each row of (X - centre) * factor, even where its square would overflow or underflow.

        It is NaN or infinite for a row with such a cell.
        """

    @abstractmethod
    def products(self, frame: Frame, models: np.ndarray) -> np.ndarray:
        """models @ design', of shape (k, n), for k models in the rows of `models`."""

    @abstractmethod
    def gram_products(self, frame: Frame, weights: np.ndarray, models: np.ndarray) -> np.ndarray:
        """models @ design' diag(weights) design, of shape (k, d + 1), without that matrix."""

    def residuals(
        self, frame: Frame, y: np.ndarray | None, model: np.ndarray, out: np.ndarray | None = None
    ) -> np.ndarray:
        """y - design @ model, where None stands for a y of zeros."""
        out = np.empty(self.n) if out is None else out
        self.sweep(Sweep(frame, Response(y), model, residuals=out, depth=Depth.RESIDUALS))
        return out

    def gram(self, frame: Frame, weights: np.ndarray) -> np.ndarray:
        """design' diag(weights) design"""
        return self.sweep(Sweep(frame, Response(None, weights), np.zeros(self.d + 1), depth=Depth.GRAM)).gram

    def squared_products(self, frame: Frame, models: np.ndarray) -> np.ndarray:
        """For each row, the sum of the squares of its `products`."""
        squares = np.zeros(self.n)
        batch = max(32 * BLOCK_CELLS // max(self.n, 1), 4)
        for first in range(0, len(models), batch):
            products = self.products(frame, models[first : first + batch])
            squares += np.einsum("ki,ki->i", products, products)
        return squares

    def row_range(self, span: slice) -> "Rows":
        """Neighbouring rows, as `subset` gives them."""
        return self.subset(np.arange(*span.indices(self.n)))

    def column(self, j: int) -> np.ndarray:
        """One column in float64, not to be written to."""
        return self.columns(np.array([j]))[:, 0]

    def column_range(self, start: int, stop: int) -> np.ndarray:
        """Neighbouring columns, of any float type and layout, not to be written to."""
        return self.columns(np.arange(start, stop))

    def triangle(self, frame: Frame, weights: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """R of the QR factorisation of sqrt(weights) * [design, residuals]."""
        width = self.d + 2
        height = max(BLOCK_CELLS // width, 4 * width)

        def of_block(start: int) -> np.ndarray:
            present = start + np.flatnonzero(weights[start : start + height])
            block = np.column_stack([frame.apply(self.take(present)), residuals[present]])
            block *= np.sqrt(weights[present])[:, None]
            return stacked_triangle(block)

        return fold(of_block, range(0, self.n, height), stacked_triangle)

    def precise_gradient(self, frame: Frame, pulls: np.ndarray) -> np.ndarray:
        """design' pulls, as two rows whose sum survives cancellation. Slow: it copies X block by block."""
        height = max(BLOCK_CELLS // (self.d + 1), 1)

        def of_block(start: int) -> np.ndarray:
            present = start + np.flatnonzero(pulls[start : start + height])
            return precise_product(pulls[present], frame.apply(self.take(present)))

        return fold(of_block, range(0, self.n, height), add_pairs)
