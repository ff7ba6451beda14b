"""Links that allow only some linear predictors, such as the binomial's log. The maximum may lie on their boundary.

Newton's steps jam there. Moving the responses that lie at an end of their range inwards adds a logarithmic barrier to
the loss, so an interior-point method is a series of ordinary fits in which that move shrinks.
"""

from dataclasses import replace

import numpy as np

from ..._ending import Flag, announce
from ...kernels._passes.row_terms import RowTerm
from .._engine.fit import Descent
from .._linalg.weighted_solve import Step, WeightedSolve
from .._model.problem import Problem
from .families import Family
from .objective import Deviance, nuisance_of
from .rows import linear_predictors
from .start import mean_response

_SHRINKAGE = 0.1  # of the barrier in each stage, and at most of a row's room in each step
_N_STAGES = 10  # the last barrier moves a response by 1e-10


def _room(problem: Problem, family: Family, eta: np.ndarray) -> np.ndarray:
    """How far each linear predictor is from the boundary."""
    room = eta if not family.is_binomial else np.minimum(eta, 1 - eta) if family.link.power else -eta
    return room if problem.counts is None else np.where(problem.counts > 0, room, np.inf)


class _Barrier(Deviance):
    """Its steps are Newton's. Fisher's weights would hold a row at the boundary that ought to leave it."""

    def __init__(self, problem: Problem, family: Family, tol: float) -> None:
        super().__init__(problem, family, tol)
        self.alternates = False

    def term(self, nuisance: np.ndarray) -> RowTerm:
        return self.family.term(self.alpha(nuisance), least=_SHRINKAGE**_N_STAGES)

    def loss(self, solve: WeightedSolve, model: np.ndarray) -> float:
        self._model = model
        return super().loss(solve, model)

    def stretch(self, solve: WeightedSolve, step: Step) -> float:
        """Stop short of the boundary."""
        problem = solve.problem
        before, after = (
            _room(problem, self.family, linear_predictors(problem, model))
            for model in (self._model, self._model + step.change)
        )
        used = np.where(before < np.inf, 1 - after / before, 0.0).max()
        return 1.0 if used < 1 - _SHRINKAGE else float((1 - _SHRINKAGE) / used)


def descend_within_bounds(
    solve: WeightedSolve, objective: Deviance, model: np.ndarray, tol: float, nuisance: np.ndarray
) -> Descent:
    """Follow the barrier's path for as long as it leads to the boundary."""
    problem = solve.problem
    family = objective.family
    at_end = family.is_at_end(problem.y)
    if family.link.power < 0 or family.power == 0 or not problem.counted(at_end).any():
        return (yield from objective.descend(solve, model, tol, nuisance))
    inwards = np.where(at_end, (0.5 - problem.y) if family.is_binomial else mean_response(problem) or 1.0, 0.0)
    last_room = np.inf
    for stage in range(1, _N_STAGES + 1):
        barrier = _SHRINKAGE**stage
        moved = replace(problem, y=problem.y + barrier * inwards)
        accuracy = _SHRINKAGE * barrier**0.5
        inner = WeightedSolve(moved, solve.penalty)
        fit = yield from _Barrier(moved, family, accuracy).descend(inner, model, accuracy, nuisance)
        model = fit.model
        nuisance = nuisance_of(fit)
        room = _room(problem, family, linear_predictors(problem, model)).min()
        if room > (1 - _SHRINKAGE) * last_room and stage > 2:
            return (yield from objective.descend(solve, model, tol, nuisance))
        last_room = room
    announce(Flag.ON_BOUNDARY, link=family.link_name)
    return fit
