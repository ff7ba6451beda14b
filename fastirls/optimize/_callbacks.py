"""The user's functions, with their answers checked."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._input.arrays import real_values
from .._input.options import check_choice
from .._runtime.settings import user_code


def as_point(values: Any, name: str) -> np.ndarray:
    """A new finite float64 array of any shape."""
    point = np.array(real_values(values, name), np.float64)
    if not point.size:
        raise ValueError(f"{name} is empty: its shape is {point.shape}")
    if not np.isfinite(point).all():
        entry = int(np.isfinite(point).argmin())
        raise ValueError(f"{name} must be finite, but entry {entry} is {point.flat[entry]}")
    return point


def check_callable(name: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {type(function).__name__}")


def _without_warnings(function: Callable[..., Any], x: np.ndarray) -> Any:
    ignored: dict[str, Any] = {kind: "ignore" for kind, action in np.geterr().items() if action == "warn"}
    with np.errstate(**ignored):
        return function(x)


class PerRow:
    """A function with one row of output for each sample. It takes flat vectors and returns an n x p array.

    The function gets copies, in the shape of x. Its output is copied, since its next call may overwrite that.
    """

    def __init__(
        self, name: str, function: Callable[..., Any], shape: tuple[int, ...], nan_policy: str, n: int | None = None
    ) -> None:
        check_callable(name, function)
        check_choice("nan_policy", nan_policy, ("raise", "omit"))
        self.name = name
        self.shape = shape
        self.n = n
        self._function = user_code(function)
        self._quiet = user_code(partial(_without_warnings, function))
        self._omit = nan_policy == "omit"

    def __call__(self, *vectors: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Rows that already have weight 0 may overflow."""
        rows = self.unchecked(*vectors)
        if not np.isfinite(rows.sum()):
            self.check(rows, weights)
        return rows

    def probe(self, x: np.ndarray) -> np.ndarray:
        """The rows at a point off the descent's path. It may lie outside the function's domain, which gives NaN."""
        try:
            return self._as_rows(self._quiet(x.reshape(self.shape).copy()), x.size)
        except Exception:
            return np.full((self.n or 0, x.size), np.nan)

    def unchecked(self, *vectors: np.ndarray) -> np.ndarray:
        """Of the right shape, but maybe not finite."""
        answer = self._function(*(vector.reshape(self.shape).copy() for vector in vectors))
        return self._as_rows(answer, vectors[0].size)

    def _as_rows(self, answer: Any, size: int) -> np.ndarray:
        if answer is None:
            raise TypeError(f"{self.name} returned None; it must return one row for each sample")
        rows = real_values(answer, f"the result of {self.name}")
        fits = rows.ndim > 0 and (rows.shape[1:] in (self.shape, (size,)) or (rows.ndim, size) == (1, 1))
        if not fits or not len(rows) or self.n not in (None, len(rows)):
            wanted = ", ".join(map(str, (self.n or "n", *(self.shape or (1,)))))
            raise ValueError(f"{self.name} must return one row for each sample, of shape ({wanted}), not {rows.shape}")
        self.n = len(rows)
        return np.array(rows, np.float64).reshape(self.n, size)

    def check(self, rows: np.ndarray, weights: np.ndarray | None) -> None:
        broken = ~np.isfinite(rows).all(1)
        if self._omit and broken.all():
            raise ValueError(f"{self.name} returned NaN or infinity in every row, so nan_policy='omit' leaves no rows")
        if weights is not None:
            broken &= weights > 0
        if broken.any() and not self._omit:
            row = int(broken.argmax())
            column = int(np.isfinite(rows[row]).argmin())
            what = "NaN" if np.isnan(rows[row, column]) else f"a non-finite value ({rows[row, column]})"
            raise ValueError(
                f"{self.name} returned {what} in row {row}, column {column}; "
                "pass nan_policy='omit' to leave such rows out"
            )
