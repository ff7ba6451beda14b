"""Weighted nonlinear least squares by damped Gauss-Newton steps (Levenberg, 1944; Marquardt, 1963)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dnrm2

from ..._iterate.driver import Driver, Steps
from ..._stats.halves import majority
from ..._stats.scales import magnitude_at
from .function import Function

ROUNDING = 2.0**-46  # of a residual, where the curve's size is 1
LARGEST = 1e300  # stands for a value that is not finite, which makes its row an outlier
_REACH = 4.0  # the most that a step multiplies a parameter's size; f may fail or crawl at wild values, as an ODE does
_FAR = 3.0  # standard errors from a minimum; a kink in f leaves less
_LEAST_NOISE = 1e-5  # of the curve's size; smaller residuals may be the error of f's own solver

Weigh = Callable[[np.ndarray], np.ndarray]  # from the fitted values to the rows' weights, before their counts


@dataclass(frozen=True)
class Curve:
    """The rows that are present, each over its error bar, and in a unit that makes the curve's size about 1."""

    function: Function
    y: np.ndarray
    factors: np.ndarray  # from the user's y to this one
    counts: np.ndarray
    cells: np.ndarray  # the numbers of xdata, with a row for each row
    places: np.ndarray  # each row's rank along the curve; rows with the same xdata share one
    whiten: Callable[[np.ndarray], np.ndarray] = np.asarray  # for correlated noise; y has had it

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(self.places, kind="stable")

    @property
    def p(self) -> int:
        return len(self.function.sizes)

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    @property
    def majority(self) -> float:
        return majority(self.total, self.p)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.fmax(np.fmin(self.whiten(values * self.factors), LARGEST), -LARGEST))

    def fitted(self, params: np.ndarray) -> np.ndarray:
        return self.scaled(self.function.tried(params))

    def cutoff(self, fitted: np.ndarray) -> float:
        """The largest residual of the nearest majority."""
        return magnitude_at(self.y - fitted, self.counts, self.majority)

    def tangent(self, params: np.ndarray, values: np.ndarray, among: np.ndarray, central: bool = False) -> np.ndarray:
        return self.whiten(self.function.tangent(params, values, among, central) * self.factors[:, None])

    def take(self, rows: np.ndarray, counts: np.ndarray) -> "Curve":
        """For an f that works row by row."""
        function = self.function.take(rows, alone=True)
        return Curve(function, self.y[rows], self.factors[rows], counts, self.cells[rows], self.places[rows])

    def decorrelated(self, correlations: np.ndarray, kept: np.ndarray) -> "Curve":
        """For generalised least squares on a mask of rows."""
        whiten = partial(_whitened, kept, np.linalg.cholesky(correlations[np.ix_(kept, kept)]))
        return replace(self, y=whiten(self.y), whiten=whiten)


def _whitened(kept: np.ndarray, lower: np.ndarray, values: np.ndarray) -> np.ndarray:
    out = values.copy()
    out[kept] = solve_triangular(lower, values[kept], lower=True, check_finite=False)
    return out


class Position(NamedTuple):
    params: np.ndarray
    is_stuck: bool = False  # whether no step helps, although the derivatives put the minimum far off


def descend(curve: Curve, params: np.ndarray, weigh: Weigh, tol: float) -> Steps[Position]:
    """Until a step is under `tol` standard errors, or none lowers the sum of squares, and the weights have settled."""
    low, high = curve.function.bounds
    walls = np.zeros(len(params))  # 1 or -1 where f is not finite just above or below a parameter
    values = curve.function.tried(params)
    tangent = None
    damping = 1e-3
    lengths = np.full(len(params), 1 / LARGEST)  # of the columns; they forget slowly, or a flat direction would run off
    last = np.full(len(values), np.inf)
    while True:
        fitted = curve.scaled(values)
        weights = np.where(np.abs(fitted) < LARGEST, weigh(fitted), 0.0)
        if not (rows := weights > 0).any():
            yield Position(params), True
        roots = np.sqrt(weights * curve.counts)[rows]
        residuals = (curve.y - fitted)[rows] * roots
        misfit = dnrm2(residuals)
        tangent = curve.tangent(params, values, rows) if tangent is None else tangent
        J = tangent[rows].clip(-LARGEST, LARGEST) * roots[:, None]
        lengths = np.maximum(lengths / 2, np.abs(J).max(axis=0))
        J /= lengths
        gradient = residuals @ J
        is_held = ((params <= low) & (gradient < 0)) | ((params >= high) & (gradient > 0)) | (walls * gradient > 0)
        left, singular, right = np.linalg.svd(np.nan_to_num(J * ~is_held), full_matrices=False)
        rotated = residuals @ left
        length = np.hypot.reduce(rotated[singular > 1e-9 * singular[0]], initial=0.0)
        error = misfit / curve.total**0.5
        is_short = length <= tol * error + ROUNDING / 16

        lowest = np.maximum(_REACH * (np.minimum(params, 0) - curve.function.sizes), low)
        highest = np.minimum(_REACH * (np.maximum(params, 0) + curve.function.sizes), high)
        for _ in range(0 if is_short else 20):
            step = (rotated * singular / (singular**2 + damping)) @ right / lengths * ~is_held
            trial = (params + np.nan_to_num(step)).clip(lowest, highest)
            moved = curve.function.tried(trial)
            if dnrm2((curve.y - curve.scaled(moved))[rows] * roots) < misfit:
                params = trial
                values = moved
                tangent = None
                damping /= 10
                break
            damping = max(5 * damping, 1e-3 * singular[-1] ** 2, 1e-20)
        else:
            damping = min(damping, 1e-3)
        has_stalled = tangent is not None and not is_short
        before = walls
        if walls.any() or (has_stalled and length > _FAR * error):
            walls = _walls(curve.function, params, np.where(walls, walls, np.sign(gradient)), rows)
        has_settled = tangent is not None and np.abs(weights - last).max() <= tol and np.array_equal(walls, before)
        yield Position(params, has_stalled and error > _LEAST_NOISE and length > _FAR * error), has_settled
        last = weights


def _walls(function: Function, params: np.ndarray, sides: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those `sides` on which a small move of one parameter leaves f undefined. It is then held, as at a bound."""
    trials = (params + np.diag(1e-6 * sides * np.maximum(function.sizes, np.abs(params)))).clip(*function.bounds)
    return sides * [not np.isfinite(function.tried(trial)[rows]).all() for trial in trials]


def settle(curve: Curve, params: np.ndarray, weigh: Weigh, n_steps: int, tol: float) -> np.ndarray:
    """The end of a descent that no callback sees, and that never warns."""
    return Driver(n_steps).run(descend(curve, params, weigh, tol)).state.params
