"""Starts for the mixture, from robust linear fits to the link of y."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...._stats.scales import NORMAL_MAD, middle_value
from ....kernels._passes.row_terms import HUBER, UNIT, RowTerm
from ..._linalg.collinearity import Screened
from ..._linalg.weighted_solve import WeightedSolve
from ..._model.problem import Problem
from ..._starts.start import robust_starts
from .mixture import Law

_N_STEPS = 10
_LEAST_SPREAD = 0.01  # of log(y) about a start


class Start(NamedTuple):
    model: np.ndarray
    log_alpha: float


def linked(problem: Problem, law: Law) -> np.ndarray:
    """The link of y, less the offset. Half a count keeps it finite."""
    likelihood = law.likelihood
    y = problem.y
    if likelihood.is_binomial:
        trials = 1.0 if problem.trials is None else problem.trials
        means = (trials * y + 0.5) / (trials + 1)
    else:
        means = y + 0.5 * likelihood.is_negative_binomial
    return likelihood.link.to_predictor(means) - (0.0 if problem.offset is None else problem.offset)


def _unit(problem: Problem, law: Law) -> float:
    """The change in the linear predictor that an alpha of 1 gives a typical row."""
    link = law.likelihood.link
    if law.likelihood.is_binomial:
        return 2.0  # the deviation of a label over the logit's slope, at 1/2
    if not (link.power and problem.y.any()):
        return 1.0
    return abs(link.power * middle_value(link.to_predictor(problem.y[problem.y > 0])))


def _log_alpha(problem: Problem, law: Law, median_residual: float) -> float:
    return float(2 * np.log(min(max(median_residual / NORMAL_MAD / _unit(problem, law), _LEAST_SPREAD), 1.0)))


def linked_start(problem: Problem, law: Law) -> Start:
    """Least absolute deviations, which fits every level however small. Labels get least squares."""
    linear = replace(problem, y=linked(problem, law), offset=None)
    solve = WeightedSolve(linear)
    model = np.zeros(problem.size)
    if law.has_labels:
        return Start(solve.step(model, RowTerm(UNIT)).change, 0.0)
    present = slice(None) if problem.counts is None else problem.counts > 0
    model[0] = middle_value(linear.y[present]) * problem.free[0]
    sizes = np.abs(linear.residuals(model)[present])
    typical = middle_value(sizes)
    floor = _LEAST_SPREAD * (typical or sizes.mean() or 1.0)  # for responses that tie
    for _ in range(_N_STEPS):
        model = model + solve.step(model, RowTerm(HUBER, (0.2 * typical + floor,))).change
        typical = middle_value(np.abs(solve.residuals[present]))
    return Start(model, _log_alpha(problem, law, typical))


def trimmed_start(screened: Screened, law: Law, rng: np.random.Generator) -> Start | None:
    """From the search of the default regression. It survives bad responses that gather at one end of X."""
    if law.has_labels or screened.problem.total < 2 * screened.problem.n_params or not screened.problem.n_params:
        return None
    few = screened.problem.on_sample()
    y = linked(few, law)
    sample = replace(few.sample, y=y, response_size=float(np.abs(y).mean()) or 1.0, is_whole=True)
    far = None if screened.far is None else screened.far[screened.problem.sample.indices]
    best = robust_starts(screened._replace(problem=replace(few, y=y, offset=None, sample=sample), far=far), rng)[0]
    return Start(best.model, _log_alpha(few, law, best.band))
