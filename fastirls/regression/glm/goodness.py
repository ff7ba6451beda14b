"""How well a model fits: its deviance, that of the intercept alone, its dispersion and its log-likelihood."""

import operator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ..._runtime.threads import fold, row_blocks
from ..._storage.dense import optional
from ..._storage.resident import is_resident, over_rows
from ...kernels._passes.tally import N_VALUES, tally
from .._engine.fit import settle
from .._inference.basis import where_present
from .._linalg.weighted_solve import WeightedSolve
from .._model.problem import Problem
from .families import Likelihood
from .objective import Deviance
from .rows import intercept_only, no_columns, totals_at
from .start import flat_start, mean_response
from .terms import families
from .terms.likelihood import TOTAL_HALF_DEVIANCE, TOTAL_LOSS, TOTAL_PEARSON, sum_log_peaks

_NULL_TOLERANCE = 1e-4


class Goodness(NamedTuple):
    """With the user's weights, except that a survey's are scaled to average 1."""

    deviance: float
    null_deviance: float
    pearson: float  # Pearson's statistic over its degrees of freedom
    log_likelihood: float


def weight_unit(problem: Problem) -> float:
    return 1.0 if problem.study.weight_type == "sampling" else problem.weight_unit


def judge(
    problem: Problem, likelihood: Likelihood, alpha: float | None, totals: np.ndarray, n_params: float
) -> Goodness:
    """`totals` are those of the family's term at the fit. `alpha` is the negative binomial's."""
    unit = weight_unit(problem)
    freedom = problem.total - n_params
    deviance = 2 * max(float(totals[TOTAL_HALF_DEVIANCE]), 0.0)
    problem = _by_value(problem, likelihood)
    return Goodness(
        unit * deviance,
        unit * _null_deviance(problem, likelihood, alpha),
        unit * float(totals[TOTAL_PEARSON]) / freedom if freedom > 0 else np.nan,
        _log_likelihood(problem, likelihood, deviance, float(totals[TOTAL_LOSS])),
    )


def _by_value(problem: Problem, likelihood: Likelihood) -> Problem:
    """For sums over y alone: many labels or small counts as their distinct values, with a count for each."""
    is_plain = problem.offset is None and problem.trials is None and not likelihood.family.has_dispersion
    if not is_plain or problem.rows.n < 8 * N_VALUES:
        return problem
    sums = over_rows(_tallied, problem.y, problem.counts)
    if sums[-1] > 0:
        return problem
    values = np.flatnonzero(sums)
    return replace(problem, rows=no_columns(len(values)), y=1.0 * values, counts=sums[values])


def _tallied(y: np.ndarray, counts: np.ndarray | None) -> np.ndarray:
    given = optional(y), optional(counts)
    return fold(lambda block: tally(*given, *block), row_blocks(len(y), 4), operator.iadd)


def _null_deviance(problem: Problem, likelihood: Likelihood, alpha: float | None) -> float:
    """Of the offset, and of an intercept if the model has one."""
    term = likelihood.term(alpha)
    intercept = 0.0
    if problem.has_constant:
        mean = mean_response(problem)
        bare = intercept_only(problem)
        if (mean == 0 and likelihood.family.power != 0) or (mean == 1 and likelihood.is_binomial):
            return 0.0
        if problem.offset is None and (mean > 0 or likelihood.is_linear):
            intercept = float(likelihood.link.to_predictor(np.array(mean)))
        else:
            objective = Deviance(bare, likelihood, _NULL_TOLERANCE, holds_alpha=True)
            nuisance = np.array([0.0] if alpha is None else [0.0, np.log(alpha)])
            start = flat_start(bare, likelihood)
            if not totals_at(problem.response, term, start[0])[TOTAL_LOSS] < np.inf:
                return np.nan
            intercept = settle(objective.descend(WeightedSolve(bare), start, _NULL_TOLERANCE, nuisance))[0]
    totals = totals_at(problem.response, term, intercept)
    return 2 * max(float(totals[TOTAL_HALF_DEVIANCE]), 0.0) if totals[TOTAL_LOSS] < np.inf else np.nan


def _log_likelihood(problem: Problem, likelihood: Likelihood, deviance: float, loss: float) -> float:
    """As R's `glm` has it: a dispersion is estimated by the mean deviance. NaN where there is no likelihood."""
    code = likelihood.family.code
    unit = problem.weight_unit
    study = problem.study
    if study.weight_type == "sampling" or likelihood.name == "tweedie":
        return np.nan
    if likelihood.is_binomial:
        peaks = 0.0 if problem.trials is None else log_peaks(problem.y, problem.trials, problem.counts, code)
        return unit * (peaks - deviance / 2)
    if code in (families.POISSON, families.NEGATIVE_BINOMIAL):
        if code == families.NEGATIVE_BINOMIAL:  # the kernel's density has Gosper's formula for the factorial
            gosper = np.where(problem.y > 0, np.log(2 * np.pi * (problem.y + 1 / 6)) / 2, 0.0)
            loss -= _sum(problem, gosper)
        return unit * (log_peaks(problem.y, None, problem.counts, families.POISSON) - loss)
    if not deviance > 0:
        return np.inf
    # A precision divides its row's dispersion, and the row counts once.
    is_precise = problem.counts is not None and not study.counts_are_copies
    shapes = (problem.counted(np.ones_like(problem.y)) if is_precise else 1.0) * (problem.total / deviance)
    if code == families.GAMMA:
        peaks = np.where(
            shapes < 1e6, shapes * (np.log(shapes) - 1) - gammaln(shapes), np.log(shapes / (2 * np.pi)) / 2
        )
    else:
        peaks = np.log(shapes / (2 * np.pi)) / 2
    logs = likelihood.family.power / 2 * np.log(problem.y) if code != families.GAUSSIAN else np.zeros_like(problem.y)
    once = replace(problem, counts=np.sign(problem.counted(np.ones_like(problem.y)))) if is_precise else problem
    return _sum(once, peaks - logs) - problem.total / 2


def _sum(problem: Problem, values: np.ndarray) -> float:
    return float(problem.counted(where_present(problem, values)).sum())


def log_peaks(y: np.ndarray, trials: np.ndarray | None, counts: np.ndarray | None, family: int) -> float:
    """The log-likelihood of the model that gives each row its own response for a mean."""
    if is_resident(y):
        return float(over_rows(log_peaks, y, trials, counts, family=family))
    given = family, optional(y), optional(trials), optional(counts)
    return float(fold(lambda block: sum_log_peaks(*given, *block), row_blocks(len(y), 20), operator.add))
