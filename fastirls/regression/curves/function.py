"""The user's function at given xdata, and its derivatives by the parameters."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..._input.arrays import real_values
from ..._input.frames import is_pandas, is_table

_LONGEST_STEP = 1e-3  # of a parameter's size


@dataclass(frozen=True)
class Points:
    """xdata as f takes it. Its rows run along `axis`, or it is an object that only f understands."""

    x: Any
    n: int
    axis: int | None

    @classmethod
    def read(cls, xdata: Any, n: int | None = None, axis: int | None = -1, keeps_series: bool = False) -> "Points":
        """As in SciPy, several variables are the rows of an array; or else its columns, if only that fits n."""
        if is_table(xdata) or (keeps_series and is_pandas(xdata)):
            return cls(xdata, len(xdata), 0)
        if not (isinstance(xdata, list | tuple) or hasattr(xdata, "__array__") or np.isscalar(xdata)):
            return cls(xdata, n or 0, None)
        x = np.array(real_values(xdata, "xdata"), np.float64, ndmin=1)  # a copy, which f may write to
        axis = next((k for k in (-1, 0) if x.shape[k] == n), None) if n is not None else axis
        return cls(x, n or 0, None) if axis is None else cls(x, x.shape[axis], axis)

    @property
    def cells(self) -> np.ndarray:
        """Its numbers, with a row for each point."""
        if self.axis is None or not self.n:
            return np.empty((self.n, 0))
        if isinstance(self.x, np.ndarray):
            return np.moveaxis(self.x, self.axis, 0).reshape(self.n, -1)
        if not is_table(self.x):  # a series; dates and labels only show where they are missing
            is_numeric = self.x.dtype.kind in "iuf"
            return np.where(self.x.isna(), np.nan, self.x.fillna(0) if is_numeric else np.arange(self.n))[:, None]
        columns = [np.asarray(self.x[name]) for name in getattr(self.x, "column_names", self.x.columns)]
        return np.array([each for each in columns if each.dtype.kind in "biuf"], np.float64).reshape(-1, self.n).T

    def take(self, rows: np.ndarray) -> "Points":
        x = self.x.take(rows, self.axis) if isinstance(self.x, np.ndarray) else getattr(self.x, "iloc", self.x)[rows]
        return Points(x, len(rows), self.axis)


def needs_series(f: Callable[..., Any], jac: Any, xdata: Any, p0: np.ndarray) -> bool:
    """SciPy passes a series as it is. An array of floats is many times faster, and cannot overflow, if f takes that."""
    if not (is_pandas(xdata) and xdata.ndim == 1):
        return False
    failures = AttributeError, LookupError, TypeError, ValueError
    try:
        values, *_ = [each(Points.read(xdata).x, *p0) for each in (f, jac) if callable(each)]
    except failures:
        return True
    with contextlib.suppress(*failures):  # a method may differ, as `std` does
        return not np.allclose(values, f(xdata.astype(np.float64), *p0), 1e-9, 0.0, equal_nan=True)
    return False


@dataclass(frozen=True)
class Function:
    f: Callable[..., Any]
    jac: Callable[..., Any] | None
    points: Points
    bounds: np.ndarray  # the lower ones, then the upper ones
    sizes: np.ndarray  # a magnitude for each parameter, even if it is 0
    steps: np.ndarray  # of the differences; `tangent` adapts them in place
    precision: float = 2.0**-52  # of f's values
    keeps_series: bool = False  # whether f needs a pandas series as it is
    rows: Any = None  # of f's values, if not all are wanted
    n_calls: list[int] = field(default_factory=lambda: [0])  # of f; copies share the list

    def __call__(self, params: np.ndarray) -> np.ndarray:
        self.n_calls[0] += 1
        values = real_values(self.f(self.points.x, *params), "the value of f")
        n = self.points.n
        if not values.shape and len(params) == 1:  # a constant
            values = np.full(n, values)
        if values.shape != (n,) and (n or values.ndim != 1):
            raise ValueError(f"f must return a value for each point, of shape {(n,)}, but its shape is {values.shape}")
        return np.array(values if self.rows is None else values[self.rows], np.float64)

    def tried(self, params: np.ndarray) -> np.ndarray:
        """NaN where f fails, since a search goes where its author may not have foreseen."""
        try:
            return self(params)
        except (ArithmeticError, LookupError, RuntimeError, ValueError):
            return np.full(self.points.n if self.rows is None else len(self.rows), np.nan)

    def with_precision(self, params: np.ndarray, values: np.ndarray) -> "Function":
        """An f that rounds, or computes in float32, needs longer steps.

        Over a move that f barely shows, its fourth differences are only that rounding. They leave out `params`,
        which may lie on a kink.
        """
        rows = np.isfinite(values)
        largest = np.abs(values[rows]).max()
        low, high = self.bounds
        sides = np.where(high - params >= params - low, 1.0, -1.0)
        for share in 10.0 ** np.arange(-14, -2, 2):
            move = (params + share * sides * np.minimum(self.sizes, high - low)) - params
            if not np.abs(self.tried(params + move) - values)[rows].max() <= 1e-8 * largest:
                break
        trials = np.array([self.tried(params + k * move)[rows] for k in range(10, 80, 10)])
        precision = float(np.abs(np.diff(trials, 4, axis=0)).max() / 4 / np.abs(trials).max())
        if not 1e-12 < precision < 1e-2:
            return self
        return replace(self, precision=precision, steps=self.steps * (precision / self.precision) ** 0.5)

    def take(self, rows: np.ndarray, alone: bool) -> "Function":
        """At some of its rows. Unless they may stand `alone`, f still sees all, as a convolution or an ODE must."""
        rows = rows if self.rows is None else self.rows[rows]
        return replace(self, points=self.points.take(rows), rows=None) if alone else replace(self, rows=rows)

    def tangent(self, params: np.ndarray, values: np.ndarray, among: np.ndarray, central: bool = False) -> np.ndarray:
        """The Jacobian at these `values` of f, with 0 where it is not finite. The rows `among` size the steps."""
        if self.jac is not None:
            J = real_values(self.jac(self.points.x, *params), "the value of jac")
            if J.shape != (shape := (self.points.n or len(values), len(params))):
                raise ValueError(f"jac must return an array of shape {shape}, but its shape is {J.shape}")
            J = J if self.rows is None else J[self.rows]
        else:
            # The change of f that balances its rounding against its curvature. It has no origin and no unit.
            seen = values[among]
            largest = np.abs(seen).max() or 1.0
            wanted = (self.precision * largest) ** 0.5 * (np.ptp(seen) or largest) ** 0.5
            J = np.array([self._forward(params, values, among, j, wanted) for j in range(len(params))]).T
            if central:
                closer = np.array([self._central(params, j) for j in range(len(params))]).T
                J = np.where(np.isfinite(closer), closer, J)
        return np.where(np.isfinite(J), J, 0.0)

    def _forward(self, params: np.ndarray, values: np.ndarray, among: np.ndarray, j: int, wanted: float) -> np.ndarray:
        """It tries again if the step's effect is far from the `wanted` one."""
        low, high = self.bounds[:, j]
        longest = self._longest_step(params, j)
        for _ in range(4):
            step = max(self.steps[j], 4 * np.spacing(abs(params[j])))
            moved = self._moved(params, j, step if high - params[j] >= min(step, params[j] - low) else -step)
            change = self.tried(moved) - values
            effect = np.abs(change[among]).max()
            self.steps[j] = np.fmin(step * (wanted / effect), longest) if effect < np.inf else step / 100  # 0 / 0 too
            if step / 50 < max(self.steps[j], 4 * np.spacing(abs(params[j]))) < 50 * step:
                break
        return np.asarray(change / (moved[j] - params[j]))

    def _central(self, params: np.ndarray, j: int) -> np.ndarray:
        """Its best step goes as the cube root of the precision, where the forward one's goes as the square root."""
        step = max(self.steps[j], np.spacing(abs(params[j]))) * self.precision ** (-1 / 6)
        step = min(step, self._longest_step(params, j))
        above, below = (self._moved(params, j, side * step) for side in (1, -1))
        return np.asarray((self.tried(above) - self.tried(below)) / (above[j] - below[j]))

    def _longest_step(self, params: np.ndarray, j: int) -> float:
        return float(max(_LONGEST_STEP, 2 * self.precision**0.5) * max(self.sizes[j], abs(params[j])))

    def _moved(self, params: np.ndarray, j: int, step: float) -> np.ndarray:
        moved = params.copy()
        moved[j] = min(max(params[j] + step, self.bounds[0, j]), self.bounds[1, j])
        return moved
