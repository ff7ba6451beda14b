"""The three sets of columns: exogenous, endogenous and instruments."""

import numbers
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ..._input.arrays import as_matrix, computed
from ..._input.designs import with_labels
from ..._input.frames import column_labels
from ..._input.missing import refuse_incomplete


class Columns(NamedTuple):
    exogenous: Any  # dense or sparse
    endogenous: np.ndarray
    instruments: np.ndarray
    order: np.ndarray  # takes the first two, side by side, to the order of the result
    labels: tuple[str, ...] | None  # in that order
    instrument_labels: tuple[str, ...] | None

    @property
    def positions(self) -> np.ndarray:
        """Of the endogenous columns, in the result."""
        return np.argsort(self.order)[self.exogenous.shape[1] :]

    @property
    def names(self) -> list[str]:
        """Of those."""
        return [f"x{j}" if self.labels is None else self.labels[j] for j in self.positions]

    def beside(self, *others: np.ndarray) -> Any:
        """The exogenous columns, and then these."""
        if isinstance(self.exogenous, np.ndarray):
            return np.hstack([self.exogenous, *others])
        return scipy.sparse.hstack([self.exogenous, *map(scipy.sparse.csr_array, others)], format="csr")

    def regressors(self, endogenous: np.ndarray) -> Any:
        """The model's X, with these values in place of the endogenous ones."""
        return with_labels(self.beside(endogenous)[:, self.order], self.labels)

    def refuse_missing(self, y: np.ndarray, weights: np.ndarray | None) -> None:
        named = zip(self.instrument_labels or range(self.instruments.shape[1]), self.instruments.T, strict=True)
        vectors = {f"column {name!r} of instruments": column for name, column in named}
        refuse_incomplete(self.regressors(self.endogenous), self.labels, weights, y=y, **vectors)


def read_columns(X: Any, endogenous: Any, instruments: Any) -> Columns:
    Z, instrument_labels = _read(instruments, "instruments")
    matrix = np.empty((len(Z), 0)) if X is None else as_matrix(computed(X, "X"))
    n, d = matrix.shape
    labels = column_labels(X)
    positions = _positions(endogenous, labels, n, d)
    if positions is None:
        values, own = _read(endogenous, "endogenous")
        order = np.arange(d + values.shape[1])
        if own or labels:
            unnamed = tuple(f"x{j}" for j in order)
            labels = (labels or unnamed[:d]) + (own or unnamed[d:])
    else:
        others = np.setdiff1d(np.arange(d), positions)
        values = _dense(matrix[:, positions])
        matrix = matrix[:, others]
        order = np.argsort(np.append(others, positions))
    for name, part in ("endogenous", values), ("instruments", Z):
        if len(part) != n or not part.shape[1]:
            raise ValueError(f"{name} needs a column or more, with the {n} rows of X, but its shape is {part.shape}")
    return Columns(matrix, values, Z, order, labels, instrument_labels)


def _read(given: Any, name: str) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """A vector, a matrix, a frame or a list of series; and their names."""
    if isinstance(given, list | tuple) and len(given) and all(map(column_labels, given[:100])):
        parts = [_read(each, name) for each in given]
        return np.hstack([cells for cells, _ in parts]), tuple(label for _, own in parts for label in own or ())
    return _dense(as_matrix(computed(given, name), name)), column_labels(given)


def _positions(endogenous: Any, labels: tuple[str, ...] | None, n: int, d: int) -> list[int] | None:
    """Of the columns of X that it names. None if it holds values."""
    keys = [endogenous] if isinstance(endogenous, str | numbers.Integral) else endogenous
    if not (isinstance(keys, list | tuple | range) and 0 < len(keys) != n):
        return None
    if not all(isinstance(key, str | numbers.Integral) for key in keys) or len(keys) > d:
        return None
    known: dict[Any, int] = {key: j for j in range(d) for key in (j, j - d, *(labels or ())[j : j + 1])}
    if unknown := [key for key in keys if key not in known]:
        raise ValueError(f"endogenous names {unknown}, which X does not have")
    return sorted({known[key] for key in keys})


def _dense(matrix: Any) -> np.ndarray:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), np.float64)
