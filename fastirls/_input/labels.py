"""Labels of any type, such as firms or years, as codes that run from 0."""

import sys
from typing import Any, NamedTuple

import numpy as np

from .arrays import computed, is_table, select_columns, table_columns


class Labels(NamedTuple):
    """One categorical variable. Its levels are sorted, where they can be."""

    codes: np.ndarray  # a position in `levels` for each row, or -1 where the label is missing
    levels: list[Any]
    name: str | None = None

    def among(self, present: np.ndarray | None) -> "Labels":
        """Without the levels that no present row has. Their rows get -1."""
        codes = self.codes if present is None else self.codes[present]
        used = np.bincount(codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if used.all():
            return self
        renumbered = np.append(np.where(used, np.cumsum(used) - 1, -1), -1)
        return Labels(renumbered[self.codes], [self.levels[k] for k in np.flatnonzero(used)], self.name)


def encode(labels: Any, argument: str, n: int) -> list[Labels]:
    """A vector of n labels, or several: the columns of a table or a matrix, or a list or dict of vectors."""
    found = []
    for name, column in _columns(labels, argument, n):
        if len(column) != n:
            raise ValueError(f"{argument} has length {len(column)}, but needs {n} labels: one for each row of X")
        try:
            found.append(Labels(*_factorise(column), None if name in (None, "") else str(name)).among(None))
        except TypeError as error:
            raise TypeError(f"{argument} must hold labels, such as numbers or text: {error}") from error
    if not found:
        raise ValueError(f"{argument} has no columns")
    return found


def refuse_unlabelled(argument: str, labels: Labels, missing: np.ndarray) -> None:
    """Raise if any row is marked."""
    if missing.any():
        column = "" if labels.name is None else f", column {labels.name!r}"
        raise ValueError(
            f"{argument} has a missing label in row {missing.argmax()}{column}; "
            "fit with nan_policy='omit' to leave such rows out"
        )


def joint_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Codes for the pairs of codes that occur. None may be missing."""
    pairs = first * (int(second.max()) + 1) + second
    return Labels(*_factorise(pairs)).among(None).codes


def _columns(labels: Any, argument: str, n: int) -> list[tuple[Any, Any]]:
    if isinstance(labels, str) or (isinstance(labels, list) and 0 < len(labels) < min(n, 4) and _is_text(labels)):
        raise TypeError(f"{argument} must hold a label for each row; only fit_formula takes a column's name")
    labels = computed(labels, argument)
    if isinstance(labels, dict):
        return list(labels.items())
    if is_table(labels):
        return [(name, select_columns(labels, j)) for j, name in enumerate(table_columns(labels))]
    if isinstance(labels, list | tuple):
        if len(labels) != n and all(np.ndim(each) == 1 for each in labels[:4]):
            return [(getattr(each, "name", None), each) for each in labels]
        labels = np.array(labels, object)  # NumPy would turn a NaN among texts into text
    shape = labels.shape if hasattr(labels, "shape") else np.shape(labels)
    if len(shape) not in (1, 2):
        raise ValueError(f"{argument} must be a vector of labels or a table of them, but its shape is {shape}")
    return [(getattr(labels, "name", None), labels)] if len(shape) == 1 else [(None, each) for each in labels.T]


def _is_text(cells: list[Any]) -> bool:
    return all(isinstance(cell, str) for cell in cells)


def _factorise(column: Any) -> tuple[np.ndarray, list[Any]]:
    """Codes and levels, of which some may be unused."""
    if hasattr(column, "factorize") and not (isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu"):
        codes, levels = column.factorize()  # pandas hashes in C, and knows its own missing values
        return _in_order(np.asarray(codes, np.intp), levels.tolist())
    values = np.array(column, object) if isinstance(column, list | tuple) else np.asarray(column)
    if np.ma.is_masked(column):
        values = np.array(column.tolist(), object)  # with None under the mask
    if values.dtype.kind == "O":
        return _factorise_objects(values)
    if values.dtype.kind in "iu" and len(values):
        low = int(values.min())
        high = int(values.max())
        if high - low < len(values) and high < 2**63:  # no sort is needed
            return np.subtract(values, low, dtype=np.intp, casting="unsafe"), list(range(low, high + 1))
    levels, codes = np.unique(values, return_inverse=True)
    codes[values != values] = -1
    if levels.dtype == "datetime64[ns]":  # whose `tolist` gives integers
        levels = levels.astype("datetime64[us]")
    return codes, levels.tolist()


def _factorise_objects(values: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    numbers: dict[Any, int] = {}
    codes = np.array([numbers.setdefault(cell, len(numbers)) for cell in values], np.intp)
    absent = getattr(sys.modules.get("pandas"), "NA", None)
    is_known = np.array([not (level is None or level is absent or level != level) for level in numbers], bool)
    known = Labels(codes, list(numbers)).among(is_known[codes])
    return _in_order(known.codes, known.levels)


def _in_order(codes: np.ndarray, levels: list[Any]) -> tuple[np.ndarray, list[Any]]:
    try:
        order = sorted(range(len(levels)), key=levels.__getitem__)
    except TypeError:  # mixed types have no order
        return codes, levels
    return np.append(np.argsort(order), -1)[codes], [levels[k] for k in order]
