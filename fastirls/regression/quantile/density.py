"""The estimating equations of a quantile. A row's curvature is the density of its response at the fit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ..._stats.scales import magnitude_at
from ..._storage.stretches import map_stretches
from ...kernels._passes.row_terms import GIVEN, RowTerm
from ...kernels._whole.density import KERNEL_REACH, LEAST_BENT, MOST_COPIES, MOST_LOG_SIZE, PRIOR_ROWS, ROWS_FOR_SIZES
from .._engine.fit import Fit
from .._engine.levels import discrete_columns
from .._engine.subsample import subsample
from .._inference.basis import where_present
from .._inference.equations import Classical, Equations, RowScores
from .._linalg.weighted_solve import WeightedSolve
from .._model.problem import Problem

_INTERIOR = 1e-7  # scales: how near a fit that does not end on a vertex comes to the rows that it runs through
_ON_FIT_WEIGHT = 1e-3  # in the fit of the noise's size, since a level may have no rows off the fit
_ROWS_PER_PARAMETER = 2000  # in a subsample for that fit, which then has each row's size to about 2%
_TIES = "many responses tie at the quantile, so they have no density there; use cov_type='bootstrap'"


def quantile_equations(
    problem: Problem, fit: Fit, quantile: float, refit: Callable[[Problem], np.ndarray]
) -> Equations | str:
    """Powell's (1991) sandwich, with a kernel of Hall and Sheather's (1988) bandwidth on residuals of equal size."""
    n = problem.total
    p = problem.n_params
    residuals = where_present(problem, fit.residuals)
    zero = 16 * problem.zero(fit.model) + _INTERIOR * fit.scale * (problem.effects is not None)
    on_fit = (residuals >= -zero) & (residuals <= zero)
    deviation = (quantile * (1 - quantile)) ** 0.5

    def row_scores(densities: np.ndarray, sparsity: float) -> RowScores:
        scores = map_stretches(lambda r, on: (quantile - (r < 0)) * sparsity * ~on, residuals, on_fit)
        return RowScores(scores, densities, None, deviation * sparsity)

    method = f"Quantile regression at {quantile:g}"
    # HC0, because leaving out the rows on the fit already allows for the parameters.
    plain = Equations(method, fit.model, lambda _: row_scores(fit.weights, 1.0), 0.0, "HC0", fit.factor, refit=refit)
    n_on_fit = float(np.count_nonzero(on_fit) if problem.counts is None else problem.counts @ on_fit)
    has_ties = np.count_nonzero(problem.counted(on_fit)) > p
    if n <= p or n_on_fit >= n or (n_on_fit >= problem.majority and has_ties and fit.scale == 0):
        return plain

    share = _near_share(min(n - p, MOST_COPIES * problem.n_present), quantile)
    n_near = max(share * (n - p), min(n - p, 2))
    if has_ties and n_on_fit > p + n_near / 2 and problem.study.cov_type != "bootstrap":
        return _TIES
    local = _noise_sizes(problem, fit, residuals, on_fit, zero) if n > ROWS_FOR_SIZES * p else np.ones(len(residuals))
    standardised = residuals / local
    standardised[on_fit] = 0.0
    width = KERNEL_REACH * magnitude_at(standardised, problem.counts, n_on_fit + n_near / (n - p) * (n - n_on_fit))
    inside = np.flatnonzero((standardised > -width) & (standardised < width) & ~on_fit)
    kernel = 0.75 * (1 - (standardised[inside] / width) ** 2)
    mean = (kernel.sum() if problem.counts is None else kernel @ problem.counts[inside]) / (n - n_on_fit)
    # Densities are in units of mean / width, and the scores with them.
    pull = PRIOR_ROWS * p / (PRIOR_ROWS * p + n_near)
    sparsity = width / mean
    densities = np.divide(pull, local, out=standardised)
    densities[inside] += (1 - pull) * kernel / mean / local[inside]
    densities[on_fit] = 1 / local[on_fit]  # they lie there by construction, and get the mean
    spread = deviation * sparsity * n / problem.counted(densities).sum()
    return plain._replace(
        row_scores=lambda _: row_scores(densities, sparsity),
        noise=fit.scale or spread,
        factor=None,
        classical=Classical(spread, fit.factor),
        freedom=min(n_near, n - p),
        noise_freedom=n - p,
    )


def _near_share(n: float, quantile: float) -> float:
    """The share of the rows within the bandwidth."""
    z = ndtri(quantile)
    reach = (1.5 * 1.96**2 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1) / n) ** (1 / 3)
    return float(2 * min(reach, quantile, 1 - quantile))


def _noise_sizes(problem: Problem, fit: Fit, residuals: np.ndarray, on_fit: np.ndarray, zero: float) -> np.ndarray:
    """Each row's size of noise over a typical one, from least squares on the logarithms of the residuals' sizes.

    The logarithm is first taken to be linear in X. Along a skewed column it is far from that, so the sample then
    bends that index: it adds a multiple of the index, and one of a transform that draws in its tails.
    """
    probes = problem.sample.indices
    usual = probes[~on_fit[probes]] if not on_fit[probes].all() else np.flatnonzero(~on_fit)
    model = _fit_log_sizes(replace(problem, y=residuals), fit, zero, _limits(residuals[usual]))
    index = where_present(problem, problem.product(model))
    index.clip(-MOST_LOG_SIZE, MOST_LOG_SIZE, out=index)
    lower, middle, upper = np.quantile(index[probes], [0.25, 0.5, 0.75])
    if not upper - lower > LEAST_BENT:
        return np.asarray(map_stretches(np.exp, index))

    def bends(index: np.ndarray) -> np.ndarray:
        return np.array([np.ones(len(index)), index, np.arcsinh((index - middle) / (upper - lower))])

    limits = _limits(residuals[usual] / np.exp(index[usual]))
    roots = np.sqrt(np.where(on_fit[probes], _ON_FIT_WEIGHT, 1.0))
    left = _log_sizes(residuals[probes] / np.exp(index[probes]), on_fit[probes], limits)
    bend = np.linalg.lstsq((bends(index[probes]) * roots).T, left * roots, rcond=1e-7)[0]
    bent = map_stretches(lambda part: np.exp((part + bend @ bends(part)).clip(-MOST_LOG_SIZE, MOST_LOG_SIZE)), index)
    return np.asarray(bent)


def _fit_log_sizes(problem: Problem, fit: Fit, zero: float, limits: tuple[float, float]) -> np.ndarray:
    """The problem's y holds the residuals. A subsample serves for many rows, unless it could miss a level."""
    few = None if len(discrete_columns(problem)) else subsample(problem, np.random.default_rng(0), _ROWS_PER_PARAMETER)
    chosen = few or problem
    on_fit = np.abs(chosen.y) <= zero
    logs = map_stretches(_log_sizes, chosen.y, on_fit, limits=limits)
    # Under precision weights X has no constant, and the sizes need one.
    free = np.append(problem.effects is None, problem.free[1:])
    solve = WeightedSolve(replace(chosen, y=logs, free=free))
    solve.weights = np.where(on_fit, _ON_FIT_WEIGHT, 1.0)
    is_alike = free[0] == problem.free[0] and problem.n_present > 100 * problem.n_params and problem.effects is None
    return solve.step(np.zeros(problem.size), RowTerm(GIVEN), fit.factor if is_alike and few is None else None).change


def _limits(residuals: np.ndarray) -> tuple[float, float]:
    """The median size, and a cap against outliers."""
    median, upper = np.quantile(np.abs(residuals), [0.5, 0.75])
    return median, 6 * upper


def _log_sizes(residuals: np.ndarray, on_fit: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """Capped, and padded against residuals that are near 0 by chance. Rows on the fit say nothing, and get 0."""
    median, cap = limits
    return np.asarray(np.log(np.fmin(np.abs(residuals), cap) * (0.8 / median) + 0.2) * ~on_fit)
