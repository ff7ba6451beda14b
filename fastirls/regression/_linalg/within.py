"""The within transformation: X less its weighted least-squares fit by the absorbed dummies."""

from dataclasses import replace

import numpy as np

from ..._storage.mapped import demeaned_rows
from ..._storage.rows import Frame, Rows
from .._model.effects import Effects
from .._model.level_solver import LevelSolver
from .._model.problem import Problem


class Within:
    """Eliminates the effects from the normal equations, for weights that include the counts.

    `means` holds the dummies' coefficients for each column of the design: with one factor, the levels' means.
    """

    def __init__(self, problem: Problem, effects: Effects, weights: np.ndarray) -> None:
        self._problem = problem
        self._effects = effects
        self.levels = LevelSolver(effects, weights)
        sums = self._sums(problem.rows, problem.frame, weights)
        self.means = self.levels.solve(sums)
        explained = sums.T @ self.means
        self.explained = (explained + explained.T) / 2  # the dummies' part of the Gram matrix

    def refine(self, weights: np.ndarray) -> None:
        """Solve again for what rounding left of the means."""
        self.means += self.levels.solve(self._sums(self.rows(), Frame.identity(self._problem.rows.d), weights))

    def rows(self) -> Rows:
        """The demeaned design, without its first column, in the identity frame."""
        problem = self._problem
        effects = self._effects
        return demeaned_rows(problem.rows, problem.frame, effects.codes, effects.loadings, self.means[:, 1:].copy())

    def demeaned(self, problem: Problem) -> Problem:
        """The problem on those rows, for sums over them."""
        coordinates = replace(problem.coordinates, frame=Frame.identity(problem.rows.d))
        return replace(problem, rows=self.rows(), coordinates=coordinates, effects=None)

    def _sums(self, rows: Rows, frame: Frame, weights: np.ndarray) -> np.ndarray:
        """dummies' W design, a pass for each factor."""
        effects = self._effects
        values = self._effects.loaded(weights)
        if not rows.d:
            return np.zeros((effects.size, 1))
        stops = sorted(span.stop for span in effects.spans)
        parts = zip(effects.codes, [0, *stops], stops, strict=False)
        sums = np.vstack(
            [rows.grouped_sums(frame, values, codes - start, stop - start) for codes, start, stop in parts]
        )
        sums[:, 0] = 0.0  # the effects take the intercept's place
        return sums
