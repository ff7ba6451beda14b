"""Starts for the mixture, from robust linear fits to the link of y."""

from dataclasses import replace

import numpy as np

from ...._stats.scales import NORMAL_MAD, middle_value
from ....kernels._passes.row_terms import HUBER, UNIT, RowTerm
from ..._linalg.collinearity import Screened
from ..._linalg.weighted_solve import WeightedSolve
from ..._model.problem import Problem
from ..._starts.minima import search_sample
from ..families import Family
from ..rows import linear_predictors
from .mixture import MixtureSpec


def _corrected(problem: Problem, family: Family) -> np.ndarray:
    """y, with half a count added so that its link is finite."""
    if family.is_binomial:
        trials = 1.0 if problem.trials is None else problem.trials
        return np.asarray((trials * problem.y + 0.5) / (trials + 1))
    return problem.y + 0.5 * family.is_negative_binomial


def linked(problem: Problem, family: Family) -> np.ndarray:
    """The link of y, less the offset."""
    return family.link.to_predictor(_corrected(problem, family)) - (0.0 if problem.offset is None else problem.offset)


def first_log_alpha(problem: Problem, family: Family, model: np.ndarray) -> float:
    """sqrt(alpha) is about the MAD of the residuals over the deviations that alpha multiplies; from 1% to 1."""
    means = family.nearest_mean(linear_predictors(problem, model))
    deviations = np.sqrt(means * (1 - means)) if family.is_binomial else means
    sizes = np.fmin(np.abs(_corrected(problem, family) - means) / deviations / NORMAL_MAD, 1.0)
    return float(2 * np.log(max(middle_value(sizes[present_rows(problem)]), 0.01)))


def present_rows(problem: Problem) -> np.ndarray:
    return np.arange(problem.rows.n) if problem.counts is None else np.flatnonzero(problem.counts)


def linked_start(problem: Problem, spec: MixtureSpec) -> np.ndarray:
    """Ten steps towards least absolute deviations, which fits every level however small. Labels get least squares."""
    linear = replace(problem, y=linked(problem, spec.family), offset=None)
    solve = WeightedSolve(linear)
    model = np.zeros(problem.size)
    if spec.has_labels:
        return solve.step(model, RowTerm(UNIT)).change
    present = present_rows(problem)
    model[0] = middle_value(linear.y[present]) * problem.free[0]
    sizes = np.abs(linear.residuals(model)[present])
    typical = middle_value(sizes)
    floor = 0.01 * (typical or sizes.mean() or 1.0)  # for responses that tie
    for _ in range(10):
        model = model + solve.step(model, RowTerm(HUBER, (0.2 * typical + floor,))).change
        typical = middle_value(np.abs(solve.residuals[present]))
    return model


def trimmed_start(screened: Screened, spec: MixtureSpec, rng: np.random.Generator) -> np.ndarray | None:
    """From the search of the default regression. It survives bad responses that gather at one end of X."""
    problem = screened.problem
    if spec.has_labels or not 0 < 2 * problem.n_params <= problem.total:
        return None
    few = problem.on_sample()
    y = linked(few, spec.family)
    sample = replace(few.sample, y=y, response_size=float(np.abs(y).mean()) or 1.0, is_whole=True)
    far = None if screened.far is None else screened.far[problem.sample.indices]
    linear = screened._replace(problem=replace(few, y=y, offset=None, sample=sample), far=far)
    return search_sample(linear, rng).model
