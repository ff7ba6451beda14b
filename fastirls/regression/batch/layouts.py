"""Which rows each fit has, and how the fits are gathered into pieces that one thread takes at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._input.missing import describe_missing
from .._sample.table import N_VECTORS

_PIECE_CELLS = 2**18  # of a block of tables: 2 MB
# In a piece, to repay its dispatch; and in a call, to balance the threads.
_FEWEST_FITS = 8
_FEWEST_PIECES = 32


class Piece(NamedTuple):
    fits: np.ndarray  # their positions in the result
    rows: np.ndarray | slice  # of the user's X
    y: np.ndarray  # flat, and float64
    weights: np.ndarray | None  # beside y
    spans: np.ndarray  # for each fit, its first entry of `rows`, its first of y, and its length


class Layout(ABC):
    """`outliers` is shaped like the responses."""

    n_fits: int
    outliers: np.ndarray
    are_windows = False

    @abstractmethod
    def ranges(self, n_params: int) -> Sequence[range]:
        """Names for the pieces. They follow from the shape of the data, and never from the threads."""

    @abstractmethod
    def gather(self, part: range) -> Piece: ...

    @abstractmethod
    def scatter(self, piece: Piece, outliers: np.ndarray) -> None:
        """Take the piece's outliers, which lie beside its y."""

    def _piece_size(self, n_rows: int, n_params: int) -> int:
        room = _PIECE_CELLS // (max(n_rows, n_params) * (N_VECTORS + n_params) + 3 * n_params**2)
        return max(min(room, max(self.n_fits // _FEWEST_PIECES, _FEWEST_FITS)), 1)

    def _even_ranges(self, n_rows: int, n_params: int) -> list[range]:
        size = self._piece_size(n_rows, n_params)
        return [range(start, min(start + size, self.n_fits)) for start in range(0, self.n_fits, size)]


def _spans(rows: np.ndarray | int, responses: np.ndarray, lengths: np.ndarray | int) -> np.ndarray:
    spans = np.empty((len(responses), 3), np.int64)
    spans[:, 0] = rows
    spans[:, 1] = responses
    spans[:, 2] = lengths
    return spans


def _flat(columns: np.ndarray) -> np.ndarray:
    return np.array(columns.T, np.float64, order="C").ravel()


class Columns(Layout):
    """Y is read a few columns at a time, in any dtype. `labels` name them, if a missing cell is an error."""

    def __init__(self, Y: np.ndarray, weights: np.ndarray | None, labels: np.ndarray | None) -> None:
        self._Y = Y
        self._labels = labels
        self._weights = None if weights is None else np.broadcast_to(weights, Y.shape)
        self.n_fits = Y.shape[1]
        self.outliers = np.zeros(Y.shape, bool)

    def ranges(self, n_params: int) -> Sequence[range]:
        return self._even_ranges(len(self._Y), n_params)

    def gather(self, part: range) -> Piece:
        n = len(self._Y)
        columns = slice(part.start, part.stop)
        y = _flat(self._Y[:, columns])
        weights = None if self._weights is None else _flat(self._weights[:, columns])
        if self._labels is not None and not np.isfinite(y).all():
            missing = np.flatnonzero(~np.isfinite(y) & (weights is None or weights > 0))
            if len(missing):
                column, row = divmod(int(missing[0]), n)
                label = self._labels[part.start + column :][:1].tolist()[0]
                raise ValueError(describe_missing("Y", y[missing[0]], row, f", column {label!r}"))
        return Piece(np.array(part), slice(0, n), y, weights, _spans(0, np.arange(len(part)) * n, n))

    def scatter(self, piece: Piece, outliers: np.ndarray) -> None:
        self.outliers[:, piece.fits[0] : piece.fits[-1] + 1] = outliers.reshape(len(piece.fits), -1).T


class Groups(Layout):
    """A piece holds groups of about one size. The largest come first, so that no thread ends with one alone."""

    def __init__(self, y: np.ndarray, weights: np.ndarray | None, codes: np.ndarray, n_groups: int) -> None:
        self._y = y
        self._weights = weights
        self.n_fits = n_groups
        self.outliers = np.zeros(len(y), bool)
        counts = np.bincount(codes + 1, minlength=n_groups + 1)  # rows without a label come first
        self._sizes = counts[1:]
        self._starts = np.cumsum(counts)[:-1]
        self._rows = np.argsort(codes.astype(np.int16) if n_groups < 2**15 else codes, kind="stable")  # by radix
        self._by_size = np.argsort(self._sizes, kind="stable")

    def ranges(self, n_params: int) -> Sequence[range]:
        sizes = self._sizes[self._by_size]
        parts = []
        stop = self.n_fits
        while stop:
            largest = int(sizes[stop - 1])
            start = max(stop - self._piece_size(largest, n_params), int(np.searchsorted(sizes, largest // 2)))
            parts.append(range(start, stop))
            stop = start
        return parts

    def gather(self, part: range) -> Piece:
        fits = self._by_size[part.start : part.stop]
        sizes = self._sizes[fits]
        firsts = np.cumsum(sizes) - sizes
        rows = self._rows[np.repeat(self._starts[fits] - firsts, sizes) + np.arange(sizes.sum())]
        weights = None if self._weights is None else self._weights[rows]
        return Piece(fits, rows, self._y[rows], weights, _spans(firsts, firsts, sizes))

    def scatter(self, piece: Piece, outliers: np.ndarray) -> None:
        self.outliers[piece.rows] = outliers


class Windows(Layout):
    """Each ends one row after the last, and the last at the end. A row is judged by the first window that has it."""

    are_windows = True

    def __init__(self, y: np.ndarray, weights: np.ndarray | None, starts: np.ndarray, is_fitted: np.ndarray) -> None:
        self._y = y
        self._weights = weights
        self.n_fits = len(starts)
        self.outliers = np.zeros(len(y), bool)
        self._starts = starts
        self._stops = np.arange(len(y) - len(starts), len(y)) + 1
        self._lengths = (self._stops - starts) * is_fitted

    def ranges(self, n_params: int) -> Sequence[range]:
        return self._even_ranges(int(self._lengths.max()), n_params)

    def gather(self, part: range) -> Piece:
        fits = np.array(part)
        rows = slice(int(self._starts[part.start]), int(self._stops[part.stop - 1]))
        firsts = self._starts[fits] - rows.start
        weights = None if self._weights is None else self._weights[rows]
        return Piece(fits, rows, self._y[rows], weights, _spans(firsts, firsts, self._lengths[fits]))

    def scatter(self, piece: Piece, outliers: np.ndarray) -> None:
        own = outliers[-len(piece.fits) :] if piece.fits[0] else outliers
        stop = self._stops[piece.fits[-1]]
        self.outliers[stop - len(own) : stop] = own
