"""EM for a mixture of regressions, each with Gaussian noise and a flat floor of clutter around it."""

import operator
from typing import NamedTuple

import numpy as np

from ..._iterate.driver import Steps
from ..._runtime.threads import fold, row_blocks
from ..._storage.dense import optional
from ...kernels._passes.row_terms import GIVEN, RowTerm
from .._linalg.weighted_solve import Factor, WeightedSolve
from .._model.problem import Problem
from .memberships import WINDOW, assign_rows

_LEAST_FLOOR = np.exp(-8)  # of a model's peak: a row 4 scales away has even odds at best


class Component(NamedTuple):
    model: np.ndarray
    scale: float
    n_rows: float  # that are expected to follow it
    n_clutter: float  # within its window
    factor: Factor | None = None


def least_scale(problem: Problem, model: np.ndarray) -> float:
    """The scale of an exact fit, whose residuals are rounding."""
    return 16 * problem.rounding_level(model)


class RegressionMixture:
    """Holds the components' residuals and weights, a row for each."""

    def __init__(self, problem: Problem, components: list[Component]) -> None:
        self.problem = problem
        self.components = components
        self._vectors = np.empty((2, len(components), problem.rows.n))
        self._solve = WeightedSolve(problem)

    @property
    def residuals(self) -> np.ndarray:
        return self._vectors[0, : len(self.components)]

    @property
    def weights(self) -> np.ndarray:
        return self._vectors[1, : len(self.components)]

    def e_step(self) -> np.ndarray:
        """Returns the sums of `assign_rows`."""
        if not self.components:
            return np.empty((0, 3))
        for component, residuals in zip(self.components, self.residuals, strict=True):
            self.problem.residuals(component.model, residuals)
        scales, n_rows, n_clutter = np.array([each[1:4] for each in self.components]).T.copy()
        heights = np.maximum(scales.min() / scales, 1e-200) / self.problem.total
        peaks = heights * n_rows / np.sqrt(2 * np.pi)
        floors = np.maximum(heights * n_clutter / (2 * WINDOW), _LEAST_FLOOR * peaks)
        given = self.residuals, optional(self.problem.counts), scales, peaks, floors, self.weights
        blocks = row_blocks(self.problem.rows.n, 16 * len(scales))
        return np.asarray(fold(lambda block: assign_rows(*given, *block), blocks, operator.iadd))

    def steps(self, tol: float, holds_clutter: bool = False) -> Steps[None]:
        """Until the way left is under `tol` standard errors. A component that loses its rows is dropped.

        Clutter and a broad model can stand in for each other, and EM creeps along that ridge. `holds_clutter`
        keeps its density, which a sample tells well enough.
        """
        problem = self.problem
        solve = self._solve
        p = problem.n_params
        last_move = np.inf
        while True:
            renewed = []
            largest_move = 0.0
            for k, (mass, squares, clutter) in enumerate(self.e_step()):
                if mass < p + 0.5:
                    largest_move = np.inf
                    continue
                model, scale, _, held, factor = self.components[k]
                clutter = held if holds_clutter else clutter
                solve.residuals = self.residuals[k]
                solve.weights = self.weights[k]
                # Once the moves are small beside the scale, the weights and so the Gram matrix hardly change.
                step = solve.step(model, RowTerm(GIVEN), factor if last_move < 0.03 * (mass / p) ** 0.5 else None)
                model = model + step.change
                fall = (step.length / scale) ** 2  # of the weighted sum of squares
                ratio = max((squares - fall) / (mass - p), 1e-12) ** 0.5
                following = max(ratio * scale, least_scale(problem, model))
                if scale > 2 * least_scale(problem, model):
                    moved = max(step.length - solve.rounding(model), 0.0) / (scale * p**0.5)
                    largest_move = max(largest_move, moved, abs(following / scale - 1) * (2 * mass) ** 0.5)
                renewed.append(Component(model, following, mass, clutter * min(following / scale, 2.0), step.factor))
            self.components = renewed
            rate = min(largest_move / last_move, 0.9) if 0 < last_move < np.inf else 0.5
            last_move = largest_move
            yield None, largest_move * rate / (1 - rate) <= tol
