"""The loop that TORRENT and CRR share, and the ways in which they refit the rows that it keeps."""

from typing import Protocol

import numpy as np

from ..._iterate.driver import Steps
from ..._stats.scales import smallest_rows, weighted_norm
from ...kernels._passes.row_terms import GIVEN, RowTerm
from .._engine.fit import Iterate
from .._linalg.collinearity import factor_design
from .._linalg.greedy_selection import Pursuit
from .._linalg.matrix_free import DiagonalSolve, Directions
from .._linalg.weighted_solve import Factor, Step, WeightedSolve
from .._model.problem import Problem

# These are heuristics.
_STABLE = 0.01  # the share of the rows that may change sides in a set that counts as stable
_CAUTION = 100.0  # a gradient step understates the way left, by an amount that it learns only gradually


class Refit(Protocol):
    """Lowers the kept rows' sum of squares. A step no longer than `enough` ends the loop."""

    @property
    def solve(self) -> WeightedSolve: ...

    def step(self, model: np.ndarray, kept: np.ndarray, enough: float) -> Step: ...


def trim(refit: Refit, model: np.ndarray, n_kept: float, tol: float) -> Steps[Iterate]:
    """The thesis's Algorithm 1: keep the rows with the smallest residuals, refit them, repeat."""
    solve = refit.solve
    problem = solve.problem
    while True:
        residuals = problem.residuals(model, solve.residuals)
        kept = smallest_rows(residuals, problem.counts, n_kept)
        # A step's length, squared, is the fall in the trimmed sum of squares.
        enough = tol * problem.typical(residuals) * max(int(np.count_nonzero(model)), 1) ** 0.5 + solve.rounding(model)
        step = refit.step(model, kept, enough)
        model = model + step.change
        yield Iterate(model, step.factor), step.length <= enough


class FullyCorrective:
    """Least squares, from the rows that changed sides alone if they are few."""

    def __init__(self, problem: Problem) -> None:
        self.solve = WeightedSolve(problem)
        self.is_solved = False  # whether the model is the least-squares fit with the weights that `solve` holds

    def step(self, model: np.ndarray, kept: np.ndarray, enough: float) -> Step:
        solve = self.solve
        step = solve.amend(model, kept, np.flatnonzero(kept != solve.weights)) if self.is_solved else None
        self.is_solved = True
        if step is None or step.length <= enough:  # only a whole pass may end the loop
            solve.weights[:] = kept
            step = solve.step(model, RowTerm(GIVEN), None if step is None else step.factor)
        return step


class GradientStep:
    """One gradient step, on standardised columns, conjugate to the last and of the best length."""

    def __init__(self, problem: Problem) -> None:
        self.solve = DiagonalSolve(problem)
        self._directions = Directions()
        self._factor = Factor.unknown(problem)
        self._measured: np.ndarray | None = None  # the rows on which the columns were standardised

    def step(self, model: np.ndarray, kept: np.ndarray, enough: float) -> Step:
        solve = self.solve
        problem = solve.problem
        is_fresh = self._measured is not None and _is_stable(problem, kept, self._measured, 5 * _STABLE)
        solve.weights[:] = kept
        step = solve.step(model, RowTerm(GIVEN), self._factor if is_fresh else None)
        way_left = (step.length - solve.rounding(model)) * solve.optimism * _CAUTION
        if is_fresh and way_left <= enough and np.any(kept != self._measured):
            self._measured = None  # one far row that has left could be dwarfing the step
            return self.step(model, kept, enough)
        if not is_fresh:
            self._measured = kept
            self._directions = Directions()
        direction = self._directions.following(solve.gradient, step.change, problem.sample.response_size)
        effect = weighted_norm(problem.product(direction), problem.counted(solve.weights))
        solve.learn(direction, effect)
        length = (solve.gradient / effect) @ (direction / effect) if effect > 0 else 0.0
        return Step(length * direction, way_left, step.factor)


class Hybrid(FullyCorrective):
    """Gradient steps until the kept rows are stable, then least squares."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.gradient_step = GradientStep(problem)

    def step(self, model: np.ndarray, kept: np.ndarray, enough: float) -> Step:
        cheap = self.gradient_step.solve
        if not self.is_solved and not _is_stable(cheap.problem, kept, cheap.weights, _STABLE):
            self.solve.weights[:] = kept
            step = self.gradient_step.step(model, kept, enough)
            if step.length > enough:  # without noise, rounding keeps the set from ever being stable
                return step
        return super().step(model, kept, enough)


class Projection(FullyCorrective):
    """CRR: add the least-squares fit, on all rows, of the kept residuals. Full solves confirm the end."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._factor = factor_design(problem)

    def step(self, model: np.ndarray, kept: np.ndarray, enough: float) -> Step:
        if not self.is_solved:
            self.solve.weights[:] = kept
            step = self.solve.step(model, RowTerm(GIVEN), self._factor)
            if step.length > enough:  # a short one may only mean that the trimmed rows dominate a column
                return step
        return super().step(model, kept, enough)


class SparseRefit:
    """A step of pursuit, towards the best `n_nonzero` columns."""

    def __init__(self, problem: Problem, n_nonzero: int) -> None:
        self._pursuit = Pursuit(problem)
        self._n_nonzero = n_nonzero
        self.solve = self._pursuit.solve

    def step(self, model: np.ndarray, kept: np.ndarray, enough: float) -> Step:
        return self._pursuit.step(model, kept, self._n_nonzero)


def _is_stable(problem: Problem, kept: np.ndarray, before: np.ndarray, share: float) -> bool:
    return bool(problem.total_of(kept != before) <= share * problem.total)
