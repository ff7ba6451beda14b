"""How well a model fits: its deviance, that of the intercept alone, its dispersion and its log-likelihood."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from ..._runtime.threads import fold, row_blocks
from ..._storage.dense import optional
from ..._storage.resident import over_rows
from ...kernels._passes.tally import N_VALUES, tally
from .._engine.fit import settle
from .._inference.basis import where_present
from .._linalg.weighted_solve import WeightedSolve
from .._model.problem import Problem
from .families import Family
from .objective import Deviance
from .rows import intercept_only, no_columns, totals_at
from .start import flat_start, mean_response
from .terms.likelihood import sum_log_peaks
from .terms.records import Totals


class Goodness(NamedTuple):
    """With the user's weights, except that a survey's are scaled to average 1."""

    deviance: float
    null_deviance: float
    pearson: float  # Pearson's statistic over its degrees of freedom
    log_likelihood: float


def weight_unit(problem: Problem) -> float:
    return 1.0 if problem.study.weight_type == "sampling" else problem.weight_unit


def goodness_of_fit(problem: Problem, family: Family, alpha: float, totals: Totals, n_params: float) -> Goodness:
    """`totals` are those of the family's term at the fit. `alpha` is the negative binomial's."""
    unit = weight_unit(problem)
    freedom = problem.total - n_params
    deviance = 2 * max(float(totals.half_deviance), 0.0)
    problem = _by_value(problem, family)
    return Goodness(
        unit * deviance,
        unit * _null_deviance(problem, family, alpha),
        unit * float(totals.pearson) / freedom if freedom > 0 else np.nan,
        float(_log_likelihood(problem, family, deviance, totals.loss)),
    )


def _by_value(problem: Problem, family: Family) -> Problem:
    """For sums over y alone: many labels or small counts as their distinct values, with a count for each."""
    if (
        problem.offset is not None
        or problem.trials is not None
        or family.has_dispersion
        or problem.rows.n < 8 * N_VALUES
    ):
        return problem
    sums = over_rows(_sum_blocks, problem.y, problem.counts, kernel=tally, cycles_per_row=4).sum(axis=0)
    if sums[-1] > 0:
        return problem
    values = np.flatnonzero(sums)
    return replace(problem, rows=no_columns(len(values)), y=1.0 * values, counts=sums[values])


def _sum_blocks(*vectors: Any, kernel: Callable[..., Any], cycles_per_row: float) -> Any:
    blocks = row_blocks(len(vectors[0]), cycles_per_row)
    return fold(lambda block: kernel(*(optional(each)[slice(*block)] for each in vectors)), blocks, operator.add)


def _null_deviance(problem: Problem, family: Family, alpha: float) -> float:
    """Of the offset, and of an intercept if the model has one."""
    term = family.term(alpha)
    intercept = 0.0
    if problem.has_constant:
        mean = mean_response(problem)
        if (mean == 0 and family.power != 0) or (mean == 1 and family.is_binomial):
            return 0.0
        if problem.offset is None and (mean > 0 or family.is_linear):
            intercept = float(family.link.to_predictor(np.array(mean)))
        else:
            bare = intercept_only(problem)
            start = flat_start(bare, family)
            if not totals_at(problem.response, term, start[0]).loss < np.inf:
                return np.nan
            tol = 1e-4  # standard errors; the deviance is off by its square
            objective = Deviance(bare, family, tol, holds_alpha=True)
            nuisance = np.array([0.0, np.log(alpha)] if alpha else [0.0])
            intercept = settle(objective.descend(WeightedSolve(bare), start, tol, nuisance))[0]
    totals = totals_at(problem.response, term, intercept)
    return 2 * max(float(totals.half_deviance), 0.0) if totals.loss < np.inf else np.nan


def _log_likelihood(problem: Problem, family: Family, deviance: float, loss: float) -> float:
    """As R's `glm` has it: a dispersion is estimated by the mean deviance. NaN where there is no likelihood."""
    if problem.study.is_survey or family.name == "tweedie":
        return np.nan
    if not family.has_dispersion:
        if family.is_negative_binomial:  # the kernel's density has Gosper's formula for the factorial
            loss -= _sum(problem, np.where(problem.y > 0, np.log(2 * np.pi * (problem.y + 1 / 6)) / 2, 0.0))
        else:
            loss = deviance / 2
        if not family.is_binomial or problem.trials is not None:
            loss -= over_rows(
                _sum_blocks, problem.y, problem.trials, problem.counts, kernel=sum_log_peaks, cycles_per_row=20
            )
        return -problem.weight_unit * loss
    if not deviance > 0:
        return np.inf
    precisions: Any = problem.total / deviance
    if problem.counts is not None and not problem.study.counts_are_copies:  # they divide the rows' dispersions
        precisions = precisions * problem.counts
        problem = replace(problem, counts=np.sign(problem.counts))
    peaks = np.log(precisions / (2 * np.pi)) / 2
    if family.name == "gamma":  # the Gaussian's peak is its limit, in which the terms would cancel
        peaks = np.where(precisions < 1e6, precisions * (np.log(precisions) - 1) - gammaln(precisions), peaks)
    log_deviations = family.power / 2 * np.log(problem.y) if family.power else np.zeros_like(problem.y)
    return _sum(problem, peaks - log_deviations) - problem.total / 2


def _sum(problem: Problem, values: np.ndarray) -> float:
    return problem.total_of(where_present(problem, values))
