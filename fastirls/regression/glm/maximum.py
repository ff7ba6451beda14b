"""The maximum of the likelihood, and its estimating equations."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._iterate.driver import Driver, Run
from .._engine.fit import Descent, Fit, as_steps, settle
from .._inference.basis import factor_weighted
from .._inference.equations import REFIT_TOLERANCE, Classical, Equations, Index, RowScores
from .._inference.intervals import Inference
from .._inference.sandwich import infer
from .._linalg.elastic_net import Penalty
from .._linalg.weighted_solve import WeightedSolve
from .._model.problem import Problem
from .boundary import descend_within_bounds
from .families import Family
from .goodness import Goodness, goodness_of_fit, weight_unit
from .objective import Deviance, nuisance_of
from .rows import describe, last_totals, linear_predictors, totals_at
from .start import approach, cold_start, first_nuisance
from .terms.records import Totals

# Heuristics: from so many cells of X on, a pass costs more than its digits are worth, and `tol` grows to the loosest.
_MANY_CELLS = 200_000
_LOOSEST = 0.2


class Maximum(NamedTuple):
    run: Run[Fit]
    family: Family
    eta: np.ndarray  # the linear predictors
    separating: np.ndarray | None  # the entries of the model that run off to infinity, if any do
    goodness: Goodness
    n_params: float
    alpha: float  # the negative binomial's; 0 for the other families
    dispersion: float  # as the result has it
    scale: float


def maximise(
    problem: Problem,
    family: Family,
    penalty: Penalty,
    start: np.ndarray | None,
    tol: float | None,
    driver: Driver,
    rng: np.random.Generator,
) -> Maximum:
    tol = _default_tolerance(problem, family) if tol is None else tol
    solve = WeightedSolve(problem, penalty)
    objective = Deviance(problem, family, tol)
    run = driver.run(as_steps(_descend(solve, objective, start, tol, rng)), problem.params_of)

    fit = run.state
    alpha = objective.alpha(nuisance_of(fit))
    eta = linear_predictors(problem, fit.model, solve.residuals)
    is_newton = run.converged and not (penalty or family.is_bounded or alpha or family.has_dispersion)
    if is_newton and objective.last_step is not None:  # the last pass came before the last step, which gained this much
        totals = Totals(*(each - objective.last_step.length**2 / 2 for each in last_totals(solve)))
    else:
        totals = totals_at(problem.response._replace(offset=eta), family.term(alpha))
    n_params = solve.freedom(fit.model)
    goodness = goodness_of_fit(problem, family, alpha, totals, n_params)
    dispersion = goodness.pearson if family.has_dispersion else 1.0
    scale = 0.0 if family.has_dispersion and objective.is_exact else dispersion**0.5
    if alpha:  # at its bound, the counts are Poisson's
        dispersion = alpha if np.log(alpha) > objective.least_log_alpha + 1 else 0.0
    return Maximum(run, family, eta, objective.separating, goodness, n_params, alpha, dispersion, scale)


def _default_tolerance(problem: Problem, family: Family) -> float:
    """The last step is taken, and Newton's leaves an error of about its square over the root of n."""
    cells = problem.rows.n * len(problem.free)
    if cells < _MANY_CELLS:
        return 1e-8
    if family.is_bounded or family.is_negative_binomial or problem.effects is not None:
        return 1e-6
    return min(_LOOSEST * cells / (50 * _MANY_CELLS), _LOOSEST)


def _descend(
    solve: WeightedSolve, objective: Deviance, start: np.ndarray | None, tol: float, rng: np.random.Generator
) -> Descent:
    family = objective.family
    nuisance = first_nuisance(family)
    if start is None and (steps := approach(solve, family, tol, rng)) is not None:
        near = yield from steps
        start = near.model
        nuisance = nuisance_of(near)
    if start is None:
        start = cold_start(solve.problem, family, solve.penalty)
    if family.is_bounded:
        return (yield from descend_within_bounds(solve, objective, start, tol, nuisance))
    return (yield from objective.descend(solve, start, tol, nuisance))


def score_equations(problem: Problem, found: Maximum) -> Equations:
    """As in R and statsmodels, the negative binomial's alpha is taken as known: it is orthogonal to the means."""
    family = found.family
    fit = found.run.state
    term = family.term(found.alpha)

    def row_scores(rows: Index) -> RowScores:
        y, _, _, trials = problem.response.take(rows)
        assert y is not None
        scores, expected, observed = describe(y, trials, found.eta[rows], term, ("scores", "expected", "observed"))
        return RowScores(scores, expected, None if family.is_canonical else observed)

    def refit(drawn: Problem) -> np.ndarray:
        objective = Deviance(drawn, family, REFIT_TOLERANCE, is_final=False)
        return settle(objective.descend(WeightedSolve(drawn), fit.model, REFIT_TOLERANCE, nuisance_of(fit)))

    factor = fit.factor
    if not family.is_canonical:
        factor = factor_weighted(replace(problem, offset=None), row_scores(slice(None)).weights)
    variance = found.dispersion if family.has_dispersion else 1.0
    spread = max(variance / weight_unit(problem), np.finfo(np.float64).tiny) ** 0.5
    title = family.name.replace("_", " ").capitalize().replace(" gaussian", " Gaussian")
    return Equations(
        f"{title} regression, {family.link_name} link",
        fit.model,
        row_scores,
        spread,
        "HC1" if family.name == "poisson" and _holds_amounts(problem) else "classical",
        factor=factor,
        classical=Classical(spread),
        n_kept=None if family.has_dispersion or problem.total > problem.n_params else problem.n_params + 1,
        freedom=None if family.has_dispersion or problem.study.clusters else np.inf,
        refit=refit,
    )


def _holds_amounts(problem: Problem) -> bool:
    """As against counts, or rates that are weighted by their exposure. Amounts have no natural unit of variance."""
    rows = problem.sample.indices
    weights = 1.0 if problem.counts is None else problem.counts[rows] * problem.weight_unit
    y = problem.y[rows]
    return all(np.any(np.abs(each - np.rint(each)) > 1e-6 * np.minimum(each, 1)) for each in (y, y * weights))


def infer_unless_saturated(problem: Problem, equations: Equations) -> Inference | str:
    study = problem.study
    if problem.total <= problem.n_params and (study.cov_type not in (None, "classical") or study.clusters):
        return "the model is saturated, so its residuals show no noise; use cov_type='classical'"
    return infer(problem, equations)
