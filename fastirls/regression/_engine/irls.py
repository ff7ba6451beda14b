"""The engine: iteratively reweighted least squares for any objective."""

import numpy as np

from ..._iterate.anderson import has_settled
from .._linalg.weighted_solve import Factor, WeightedSolve
from .acceleration import Accelerator
from .exact_fit import fit_exactly, refit_near_rows
from .fit import Descent, Fit
from .objective import Objective

_SHRUNK = 1e-4  # a scale that falls by this factor may be creeping towards 0
_LOSS_ROUNDING = 1e-12


def reweight(
    solve: WeightedSolve,
    objective: Objective,
    model: np.ndarray,
    tol: float,
    nuisance: np.ndarray | None = None,
    factor: Factor | None = None,
) -> Descent:
    """Weigh the rows, solve, and renew the nuisance parameters, until all move by under `tol` standard errors.

    An objective that `uses_totals` needs a first `nuisance`. With a `factor` too, the model is taken to be near
    already, and the steps are accelerated from the first.
    """
    problem = solve.problem
    anderson = Accelerator(solve.problem, factor, objective.starts_near)
    root_n = problem.total**0.5
    nuisance = np.zeros(1) if nuisance is None else nuisance
    accepted = model, nuisance
    least_loss = np.inf
    suspicious = None
    while True:
        is_lagged = anderson.lagging or objective.uses_totals
        if not is_lagged:
            problem.residuals(model, solve.residuals)
            nuisance = objective.renewed(solve, model, nuisance)
        scale = nuisance[0]
        rounding_level = problem.rounding_level(model) if objective.can_be_exact else 0.0
        if objective.can_be_exact and not scale > rounding_level:
            return (yield from fit_exactly(solve, model))

        step = solve.step(model, objective.term(nuisance), anderson.reusable)
        if objective.halves_steps:
            loss = objective.loss(solve, model)
            allowed = least_loss + _LOSS_ROUNDING * abs(least_loss) + objective.harmless_rise
            if least_loss < np.inf and not loss <= allowed:
                model = (model + accepted[0]) / 2
                nuisance = (nuisance + accepted[1]) / 2
                anderson.restart()
                yield Fit(accepted[0], solve.residuals, solve.weights, scale, step.factor, accepted[1][1:]), False
                continue
            accepted = model, nuisance
            least_loss = loss
        renewed = objective.renewed(solve, model, nuisance) if is_lagged else nuisance
        drift = objective.drift(nuisance, renewed) * root_n
        fit = Fit(model, solve.residuals, solve.weights, float(renewed[0]), step.factor, renewed[1:])

        rounding = solve.rounding(model) if objective.can_be_exact else 0.0
        length = max(step.length - rounding, np.abs(drift).max() - rounding_level * root_n) / (scale * root_n)
        is_short = has_settled(
            float(length), float(objective.tightened(tol)), problem.n_params, float(problem.total), 0.0
        )
        settled = objective.has_settled(solve, step, is_short)
        suspicious = _SHRUNK * scale if suspicious is None else suspicious
        if objective.can_be_exact and (scale < suspicious or (settled and _SHRUNK * scale < rounding_level)):
            suspicious = _SHRUNK * scale
            if (exact := _exact_neighbour(solve, fit)) is not None:
                return (yield from fit_exactly(solve, exact))
        if settled and solve.penalty:  # only a plain step leaves exact zeros
            model = model + step.change
            return fit._replace(model=model, residuals=problem.residuals(model, solve.residuals))
        if settled:
            return fit
        yield fit._replace(model=model + step.change), False
        step = step.times(objective.stretch(solve, step))
        if objective.is_smooth:
            model, nuisance = anderson.following(model, step, renewed, drift)
        else:
            anderson.restart()
            if objective.keeps_factor:
                anderson.hold(step, scale)
            model = model + step.change
            nuisance = renewed


def _exact_neighbour(solve: WeightedSolve, fit: Fit) -> np.ndarray | None:
    """Least squares on the rows nearest to the fit, if a majority lies on that."""
    problem = solve.problem
    trial = WeightedSolve(solve.problem, solve.penalty)
    model = refit_near_rows(trial, fit.model, 100 * fit.scale)
    n_exact = problem.total_of(np.abs(trial.residuals) <= 4 * problem.rounding_level(model))
    return model if n_exact > problem.total / 2 else None
