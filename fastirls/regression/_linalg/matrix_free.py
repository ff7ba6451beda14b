"""What the solvers that form no d x d matrix share."""

from dataclasses import replace

import numpy as np

from ..._runtime.warnings import warn
from ..._stats.scales import weighted_norm
from ...kernels._passes.row_terms import RowTerm
from .._model.problem import MOST_SEARCHED, Problem
from .collinearity import Screened, drop_collinear, screen
from .weighted_solve import Factor, Step, WeightedSolve

MOST_FACTORED = 512  # columns whose Gram matrix, of 2 MB, is still formed now and then
_MOST_SUSPECTS = 8  # columns that are searched for far cells, at a pass each


class DiagonalSolve(WeightedSolve):
    """Steps as if the centred columns were orthogonal, in O(n + d) memory."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.scores = np.empty(0)  # the length of the last step in each column alone, with its sign
        self.optimism = 1.0  # the most that a change's effect on the fit has been overrated

    def step(self, model: np.ndarray, term: RowTerm, reuse: Factor | None = None, **_: float) -> Step:
        """One pass over X with `reuse`, and three at most without."""
        gradient = self.sweep(model, term)[0]
        if reuse is None:
            self._measure_columns()
        self.scores = (gradient - self._means * gradient[0]) / self._lengths
        change = self.scores / self._lengths
        change[0] -= self._means @ change
        return Step(change, weighted_norm(self.scores, None), reuse or Factor.unknown(self.problem))

    def learn(self, change: np.ndarray, effect: float) -> None:
        """Note the weighted norm of a change's fitted values. Where X is thin, a short step is far from the end."""
        rotated = np.where(self._lengths < np.inf, self._lengths, 0.0)
        rotated *= np.append(change[0] + self._means @ change, change[1:])
        if effect > 0:
            self.optimism = max(self.optimism, weighted_norm(rotated, None) / effect)

    def _measure_columns(self) -> None:
        problem = self.problem
        weights = self.problem.counted(self.weights)
        squares = problem.rows.column_squares(problem.frame, weights)
        if len(vast := np.flatnonzero(~np.isfinite(squares))):
            raise ValueError(f"{problem.describe(vast)} of X: the squares overflow float64; remove the largest values")
        self._means = np.zeros(len(squares))
        if problem.free[0]:
            self._means[1:] = problem.rows.gram_products(problem.frame, weights, np.eye(1, len(squares)))[0, 1:]
            self._means *= problem.free / squares[0]
        centred = np.maximum(squares - self._means**2 * squares[0], 1e-12 * squares)
        self._lengths = np.where(problem.free & (centred > 0), np.sqrt(centred), np.inf)


class Directions:
    """Polak and Ribiere's conjugate directions. A new one starts afresh."""

    def __init__(self) -> None:
        self._last: tuple[np.ndarray, np.ndarray, float] | None = None

    def following(self, gradient: np.ndarray, change: np.ndarray, unit: float) -> np.ndarray:
        """From a gradient and its preconditioned step. Any fixed `unit` of y keeps their product in range."""
        gradient = gradient / unit
        direction = change
        if self._last is not None:
            last_gradient, last_direction, last_fall = self._last
            conjugate = change + max((gradient - last_gradient) @ change / last_fall, 0.0) * last_direction
            direction = conjugate if 0 < gradient @ conjugate < np.inf else change
        self._last = gradient, direction, gradient @ change
        return direction


def with_few_suspects(problem: Problem) -> Problem:
    """For finding far rows in wide X: hide the reach of all but the columns that reach furthest beyond their bulk."""
    if problem.rows.d <= MOST_SEARCHED:
        return problem
    ordered = problem.sample.ordered
    reach = problem.survey.reach
    low, middle, high = ordered[:, np.array([1, 2, 3]) * ordered.shape[1] // 4].T
    ratios = np.nan_to_num(reach / np.minimum(high - middle, middle - low), nan=0.0, posinf=0.0)
    suspects = np.argsort(-ratios)[:_MOST_SUSPECTS]
    shown = np.zeros(len(reach))
    shown[suspects] = reach[suspects] * (ratios[suspects] > 0)
    return replace(problem, survey=problem.survey._replace(reach=shown))


def screen_cheaply(problem: Problem, far: np.ndarray | None) -> tuple[Problem, Screened | None]:
    """Drop the collinear columns as far as their number allows. The second result is for an audit, if that does too."""
    if problem.rows.d <= MOST_FACTORED:
        screened = screen(problem, far)
        return screened.problem, screened if problem.rows.d <= MOST_SEARCHED else None
    is_constant = (problem.survey.reach == 0) & (problem.free[0] | (problem.frame.centre == 0))
    problem = drop_collinear(problem, Factor.unknown(problem, np.flatnonzero(np.append(True, ~is_constant))))
    if problem.n_present < problem.n_params:
        warn(
            f"the columns of X are collinear, with only {problem.n_present} rows for {problem.n_params} parameters, "
            "so many fits are as good as this one; use a penalty or robust_sparse_regression"
        )
    return problem, None
