"""The deviance as the engine's objective, and the test for a likelihood that has no finite maximum."""

import numpy as np

from ..._stats.scales import ROUNDING
from ...kernels._passes.row_terms import RowTerm
from .._engine.fit import Descent, Fit
from .._engine.irls import reweight
from .._engine.objective import Objective
from .._linalg.collinearity import factor_design, undetermined
from .._linalg.weighted_solve import Factor, Step, WeightedSolve
from .._model.problem import Problem
from .families import Family
from .rows import last_totals
from .terms.records import Totals

# These are heuristics. They decide when a descent stops, and not where a maximum is.
LONGEST_LOG_STEP = 2.0  # of a parameter that is iterated in logs
_NO_GAIN = 1e-3  # a step of this many standard errors no longer changes the likelihood
_HARMLESS = 1e-4  # a fall in the log-likelihood that is not worth a shorter step
_MOVE = 0.01  # of a linear predictor; under separation each step moves some by 0.05 (cloglog) to 1 (logit, log)
_DIVERGING = 30.0  # such a move, for each standard error of the step; a well-determined row moves by under 1


class LikelihoodObjective(Objective):
    """What maximum likelihood and the robust mixture share.

    After a descent, `separating` is None, or else lists the entries of the model that run off to infinity.
    """

    uses_totals = True
    halves_steps = True
    can_be_exact = False
    harmless_rise = _HARMLESS
    alternates = True  # whether the steps fall short of Newton's, and so gain from acceleration
    is_final = True  # if not, the descent only gives a start, and a short step ends it

    def __init__(self, family: Family) -> None:
        self.family = family
        self.separating: np.ndarray | None = None
        self.unit = 1.0  # the length of a step of one standard error
        self.last_step: Step | None = None

    def descend(
        self, solve: WeightedSolve, model: np.ndarray, tol: float, nuisance: np.ndarray, factor: Factor | None = None
    ) -> Descent:
        """The engine's descent, and its last step too: Newton's squares the error, and costs no further pass."""
        fit = yield from reweight(solve, self, model, tol, nuisance, factor)
        if solve.penalty or self.family.is_bounded or self.last_step is None:
            return fit
        return fit._replace(model=fit.model + self.last_step.change)

    def has_settled(self, solve: WeightedSolve, step: Step, is_short: bool) -> bool:
        """Under separation the steps gain ever less, but go on moving some rows towards their responses.

        A row that is merely far out moves too. The other rows then determine the model, and under separation they
        do not.
        """
        problem = solve.problem
        family = self.family
        is_reused = self.last_step is not None and step.factor is self.last_step.factor
        self.last_step = step
        if is_short and is_reused and self.is_final:
            # An old factor holds the weights that the escaping rows once had, and so hides their move.
            self.is_smooth = False
            return False
        is_idle = step.length <= _NO_GAIN * self.unit
        self.is_smooth = self.alternates
        if family.link.power != 0 or not (is_short or step.length <= self.unit):
            return is_short
        parts = _moves_by_column(problem, step.change)
        # Steps that run off are all alike, and a mix of them may lead anywhere.
        self.is_smooth = self.alternates and parts.sum() < max(_MOVE, _DIVERGING * step.length / self.unit)
        if not is_idle:  # a short step may still move a rare level far, and Newton's error is that move's square
            return is_short and not (self.is_final and np.linalg.norm(parts) > 5 * _MOVE)
        if parts.sum() < _MOVE or family.power >= 2:
            return is_short
        moves = problem.product(step.change)
        moving = problem.counted(np.abs(moves) > _MOVE) > 0
        at_end = moving & family.is_at_end(problem.y)
        escaping = at_end & ((moves < 0) == (problem.y <= 0))
        is_clear = not (at_end & ~escaping).any() or step.length < _NO_GAIN**2 * self.unit
        if is_clear and escaping.any() and _are_needed(solve, at_end):
            # Name the columns that have at least a thousandth of the largest part in this step.
            self.separating = np.flatnonzero(parts[: len(problem.free)] > parts.max() / 1000)
            return True
        return is_short and not (moving & (solve.weights > 0)).any()


def nuisance_of(fit: Fit) -> np.ndarray:
    return np.append(fit.scale, fit.shape)


def _moves_by_column(problem: Problem, change: np.ndarray) -> np.ndarray:
    """The most that each entry of a step moves any row's linear predictor."""
    width = len(problem.free)
    reach = problem.survey.reach + (0.0 if problem.coordinates.has_intercept else np.abs(problem.sample.X[0]))
    return np.append(np.abs(change[:width]) * np.append(1.0, reach * problem.frame.factor), np.abs(change[width:]))


def _are_needed(solve: WeightedSolve, rows: np.ndarray) -> bool:
    """Whether the model is undetermined without these rows."""
    rest = solve.problem.without(rows | ~(solve.weights > 0))
    if solve.penalty and rest.effects is None:
        return bool(rest.free[0] and rest.total == 0)
    return rest.effects is not None or rest.total == 0 or len(undetermined(rest, factor_design(rest))) > 0


class Deviance(LikelihoodObjective):
    """Half the deviance, with the penalty. For the negative binomial it is minus the log-likelihood.

    The nuisance is the deviance's root mean square, and for the negative binomial also log(alpha).
    """

    def __init__(
        self, problem: Problem, family: Family, tol: float, is_final: bool = True, holds_alpha: bool = False
    ) -> None:
        super().__init__(family)
        self.alternates = family.is_bounded or family.is_negative_binomial or not is_final
        self.is_final = is_final
        self.is_exact = False  # whether the deviance is only rounding
        # At this alpha the variance exceeds Poisson's by a share of 1e-10.
        self.least_log_alpha = float(np.log(1e-10 / max(problem.sample.y.mean(), 1.0)))
        self._holds_alpha = holds_alpha
        self._tol = max(tol, ROUNDING)
        self._first_spread: float | None = None
        self._curvature = 0.0  # in log(alpha), for each row

    def term(self, nuisance: np.ndarray) -> RowTerm:
        return self.family.term(self.alpha(nuisance))

    def alpha(self, nuisance: np.ndarray) -> float:
        """The negative binomial's; 0 for the other families."""
        return float(np.exp(max(nuisance[1], self.least_log_alpha))) if len(nuisance) > 1 else 0.0

    def loss(self, solve: WeightedSolve, model: np.ndarray) -> float:
        problem = solve.problem
        if not solve.penalty:
            return last_totals(solve).loss
        penalty = solve.penalty.value(model[1 : len(problem.free)] * problem.frame.factor)
        return last_totals(solve).loss + penalty / problem.weight_unit / 2

    def renewed(self, solve: WeightedSolve, model: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        problem = solve.problem
        totals = last_totals(solve)
        if not totals.loss < np.inf:
            raise ValueError(
                f"found no start at which the {self.family.link_name} link gives every row a mean in range and a "
                "finite deviance; pass init, fit an intercept, rescale y, or choose another link"
            )
        misfit = np.sqrt(2 * max(totals.half_deviance, 0.0))
        rounding = self._rounding(solve, model)
        spread = misfit / problem.total**0.5
        if self._first_spread is None:
            self._first_spread = min(spread, 1.0) if spread > 0 else 1.0
        # Complete separation takes the spread to 0, and the steps' lengths with it.
        self.unit = max(spread, _NO_GAIN * self._first_spread, rounding / _NO_GAIN)
        self.is_exact = bool(misfit <= 4 * rounding)
        self.harmless_rise = _HARMLESS * spread**2 + rounding * (misfit + rounding)
        scale = max(spread, rounding / self._tol)
        if len(nuisance) == 1 or self._holds_alpha:
            return np.append(scale, nuisance[1:])
        self._curvature = abs(totals.alpha_curvature) / problem.total
        return np.array([scale, renewed_log_alpha(totals, nuisance[1], self.least_log_alpha, np.inf)])

    def _rounding(self, solve: WeightedSolve, model: np.ndarray) -> float:
        """The weighted norm of the rounding in the linear predictors. Through exp, a mean's own counts as 1."""
        problem = solve.problem
        width = len(problem.free)
        offsets = 0.0 if problem.offset is None else np.abs(problem.offset[problem.sample.indices]).max()
        size = (self.family.link.power == 0) + offsets + np.abs(model[width:]).max(initial=0)
        if solve.gram.size:
            norms = np.sqrt(solve.gram.diagonal())
            return ROUNDING * float(size * norms[0] + np.abs(model[:width]) @ norms)
        size += np.abs(problem.frame.apply(problem.sample.X[:16]) * model[:width]).sum(axis=1).min()
        return ROUNDING * float(size * np.sqrt(problem.total * solve.weights[problem.sample.indices].mean()))

    def drift(self, nuisance: np.ndarray, renewed: np.ndarray) -> np.ndarray:
        return (renewed - nuisance) * np.array([0.0, self._curvature**0.5])[: len(nuisance)]


def renewed_log_alpha(totals: Totals, log_alpha: float, least: float, most: float) -> float:
    """Newton's step. Where the likelihood falls linearly in alpha itself, its maximum is at 0."""
    score = totals.alpha_score
    curvature = totals.alpha_curvature
    if score < 0 and abs(curvature + score) < 0.05 * curvature:
        return least
    step = score / max(curvature, abs(score) / LONGEST_LOG_STEP) if score != 0 else 0.0
    return float(min(max(max(log_alpha, least) + step, least), most))
