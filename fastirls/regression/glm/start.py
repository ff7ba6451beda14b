"""Starts for maximum likelihood: the flat model, one solve on the linked response, and a fit to a subsample."""

from dataclasses import replace

import numpy as np

from ..._iterate.driver import Driver
from ...kernels._passes.row_terms import GIVEN, RowTerm
from .._engine.fit import Descent, Fit, as_steps
from .._engine.subsample import stand_in, subsample
from .._linalg.elastic_net import Penalty
from .._linalg.weighted_solve import WeightedSolve
from .._model.problem import Problem
from .families import Family
from .objective import Deviance, nuisance_of
from .rows import describe, last_totals, linear_predictors, totals_at

# These are heuristics, and change only the speed.
_FIRST_LOG_ALPHA = -1.0
_SUBSAMPLE_TOLERANCE = 0.5  # in standard errors
_NEAR = 0.003  # standard errors of the model, or deviations of a typical row; from there Newton's steps are cheaper


def first_nuisance(family: Family) -> np.ndarray:
    """The scale is not known before a pass, and 0 keeps the first step from counting as short."""
    return np.array([0.0, _FIRST_LOG_ALPHA] if family.is_negative_binomial else [0.0])


def mean_response(problem: Problem) -> float:
    """The mean that fits all rows best."""
    y = problem.y
    weights = problem.trials if problem.counts is None else problem.counts
    if weights is None:
        return float(y.mean())
    if problem.counts is not None:  # absent rows may hold anything
        is_present = problem.counts > 0
        y = np.where(is_present, y, 0.0)
        weights = weights if problem.trials is None else np.where(is_present, weights * problem.trials, 0.0)
    return float(weights @ y / weights.sum())


def _mean_in_range(problem: Problem, family: Family) -> float:
    """A mean at the end of its range has no link. The descent then shows that the maximum lies there."""
    mean = mean_response(problem)
    if family.is_binomial:
        return mean if 0 < mean < 1 else 0.5
    return mean if mean > 0 or family.is_linear else problem.sample.response_size


def flat_start(problem: Problem, family: Family) -> np.ndarray:
    """The link of the mean, less the offset's part. Unlike link(y), it exists for every y and link."""
    level = float(family.link.to_predictor(np.array(_mean_in_range(problem, family))))
    offsets = np.zeros(1) if problem.offset is None else problem.offset[problem.sample.indices]
    if problem.offset is not None and family.is_bounded:
        offsets = problem.offset if problem.counts is None else problem.offset[problem.counts > 0]
        low = offsets.min()
        high = offsets.max()
        if family.is_binomial and family.link_name == "identity":
            level = 0.5 - (low + high) / 2
        else:
            level -= high if family.is_binomial else low
    elif family.link_name == "log":
        level -= np.logaddexp.reduce(offsets) - np.log(len(offsets))
    else:
        level -= offsets.mean()
    model = np.zeros(problem.size)
    if problem.effects is not None:
        model[len(problem.free) :][: problem.effects.n_main] = level
    elif problem.free[0]:
        model[0] = level
    return model


def cold_start(problem: Problem, family: Family, penalty: Penalty) -> np.ndarray:
    """The flat model serves with an intercept. Levels may differ vastly, and a model of zeros may have no mean."""
    flat = flat_start(problem, family)
    if problem.free[0]:
        return flat
    centre: np.ndarray | float = _mean_in_range(problem, family)
    if (effects := problem.effects) is not None and not family.is_binomial and family.power != 0:
        counts = problem.copies()
        centre = (effects.sums(counts, problem.y) / effects.sums(counts))[effects.codes[0]]
    y = np.maximum(problem.y, 0.0) if not family.is_linear else problem.y
    linked = family.link.to_predictor((y + centre) / 2)
    solve = WeightedSolve(replace(problem, y=linked), penalty)
    term = family.term(np.exp(_FIRST_LOG_ALPHA) if family.is_negative_binomial else 0.0)
    (solve.weights,) = describe(problem.y, problem.trials, linked, term, ("expected",))
    solved = flat + solve.step(flat, RowTerm(GIVEN)).change
    losses = [
        totals_at(problem.response._replace(offset=linear_predictors(problem, model)), term).loss
        for model in (solved, flat)
    ]
    return solved if losses[0] < losses[1] else flat


def approach(solve: WeightedSolve, family: Family, tol: float, rng: np.random.Generator) -> Descent | None:
    """Steps towards the maximum that need no Gram matrix of all rows: a subsample's fit and factor stand in.

    None if there are few rows, or if the subsample misleads, as when it misses a rare level or a far row.
    """
    problem = solve.problem
    if family.is_bounded or (few := subsample(problem, rng)) is None:
        return None
    rough = Deviance(few, family, _SUBSAMPLE_TOLERANCE, is_final=False)
    start = cold_start(few, family, solve.penalty)
    descent = rough.descend(WeightedSolve(few, solve.penalty), start, _SUBSAMPLE_TOLERANCE, first_nuisance(family))
    fit, _, has_converged = Driver(max_iter=20).run(as_steps(descent))
    if not has_converged or (factor := stand_in(fit, few, problem)) is None:
        return None
    step = solve.step(fit.model, rough.term(nuisance_of(fit)), factor)
    if not (step.length < factor.longest_step and last_totals(solve).loss < np.inf):
        return None
    # A step shrinks the error about as much as the subsample's Gram matrix is off (Marchenko and Pastur).
    p = max(problem.n_params, 1)
    near = min(max(tol, _NEAR), _NEAR * (problem.total / p) ** 0.5) / (2 * (p / few.total) ** 0.5)
    return _steps_from(solve, family, fit._replace(model=fit.model + step.change, factor=factor), step.length, near)


def _steps_from(solve: WeightedSolve, family: Family, fit: Fit, last_length: float, tol: float) -> Descent:
    yield fit, False
    if last_length <= tol * fit.scale * solve.problem.n_params**0.5:
        return fit
    objective = Deviance(solve.problem, family, tol, is_final=False)
    return (yield from objective.descend(solve, fit.model, tol, nuisance_of(fit), fit.factor))
