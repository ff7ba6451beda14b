"""Cells that are NaN, infinite, masked or NA."""

from typing import Any, NoReturn

import numpy as np

from .._storage.rows import Frame, Rows
from .arrays import as_rows, describe_column


def incomplete_rows(rows: Rows) -> np.ndarray:
    """A mask of the rows of X with a missing cell: only those make 0 * x anything but 0."""
    return np.isnan(rows.residuals(Frame.identity(rows.d), None, np.zeros(rows.d + 1)))


def refuse_missing(rows: Rows, labels: tuple[str, ...] | None, row: int, **vectors: np.ndarray) -> NoReturn:
    """Raise for the first missing cell of this row, in X or else in one of the vectors."""
    cells = rows.take(np.array([row]))[0]
    places = [("X", cells[j], f", column {describe_column(labels, j)}") for j in range(rows.d)]
    places += [(name, vector[row], "") for name, vector in vectors.items()]
    name, value, column = next(place for place in places if not np.isfinite(place[1]))
    raise ValueError(describe_missing(name, value, row, column))


def refuse_incomplete(
    matrix: Any, labels: tuple[str, ...] | None, weights: np.ndarray | None = None, **vectors: np.ndarray
) -> None:
    """Raise if a row of positive weight has a missing cell. It needs no kernel, and copies a few rows at a time."""
    height = max(2**16 // max(matrix.shape[1], 1), 1)
    for start in range(0, matrix.shape[0], height):
        rows = slice(start, start + height)
        is_complete = np.isfinite(matrix[rows] @ np.zeros(matrix.shape[1]))
        for vector in vectors.values():
            is_complete &= np.isfinite(vector[rows])
        if weights is not None:
            is_complete |= weights[rows] == 0
        if not is_complete.all():
            refuse_missing(as_rows(matrix), labels, start + int(is_complete.argmin()), **vectors)


def describe_missing(name: str, value: float | None, row: int, column: str) -> str:
    """None stands for a label."""
    if value is None:
        what = "a missing label"
    elif np.isnan(value):
        what = "a missing value (NaN, NA or masked)"
    else:
        cause = ", as the log of an exposure of 0 is" * bool(name == "offset" and value < 0)
        what = f"a non-finite value ({value}{cause})"
    return f"{name} has {what} in row {row}{column}; fit with nan_policy='omit' to leave such rows out"
