"""Quantile regression."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from ..._ending import Flag
from ..._input.options import NanPolicy, Seed, as_generator, check_count, check_number
from ..._iterate.driver import Callback, Driver, Steps
from ..._runtime.settings import entry_point
from ..._stats.scales import NORMAL_MAD, magnitude_at, median_magnitude
from ..._storage.stretches import sum_stretches
from ...kernels._whole.block import Block
from ...kernels._whole.quantile import fit_quantile
from .._compiled.default import audit_block
from .._compiled.plan import Method, Setting
from .._compiled.single import compiled_when_small
from .._ending.breakdown_check import check_breakdown
from .._ending.report import report
from .._engine.fit import Fit, distant_rows
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._inference.sandwich import infer
from .._linalg.collinearity import Screened, factor_design, screen
from .._linalg.weighted_solve import Factor
from .._model.problem import Problem
from .._model.setup import prepare_study
from .._model.study import CovType, Options, WeightType
from .._starts.leverage import announced_sentinels
from .._starts.pairs import draw_pairs, without_constant_levels
from .density import quantile_equations
from .reduction import solve_by_reduction

_MOST_REFIT_STEPS = 200


def _method(quantile: float, max_iter: int) -> Method:
    quantile = check_number("quantile", quantile, 0, 1, open_low=True)
    max_iter = check_count("max_iter", max_iter)

    def fit(block: Block, setting: Setting) -> None:
        fit_quantile(block, quantile, float(ndtri(quantile)), max_iter, setting.are_windows)
        audit_block(block, setting, quantile)

    return Method(f"Quantile regression at {quantile:g}", fit, "HC0", is_empirical=True)


@compiled_when_small(_method)
@entry_point
def quantile_regression(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    quantile: float = 0.5,
    max_iter: int = 1000,
    callback: Callback | None = None,
    progress: bool = False,
    cov_type: CovType | None = None,
    clusters: Any = None,
    lags: int | None = None,
    n_boot: int = 200,
    weight_type: WeightType | None = None,
    absorb: Any = None,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> RegressionResult:
    """A conditional quantile of y (Koenker and Bassett, 1978), exactly, as R's ``rq`` fits it.

    It minimises ``sum(sample_weight * r * (quantile - (r < 0)))``, and ends on a vertex: a fit through
    as many rows as it has parameters. Where several are optimal, it returns one of them.

    Responses can be moved any distance away from the fit without changing it, but it does **not survive
    bad leverage**. Rows of X that hold a missing-value code such as -9999 are left out, with a warning.
    On many rows it solves the linear program for those near a pilot fit, and checks the others' signs.
    If a third of the residuals tie at 0, it solves for all rows, in several times as many passes over X.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, max_iter, callback, progress, nan_policy
        As in `robust_regression`.
    cov_type, clusters, lags, n_boot, weight_type, absorb
        As in `least_squares`.
    quantile : float
        Between 0 and 1. The default is least absolute deviations.
    rng : int, numpy.random.Generator or None
        Draws the sample for the pilot fit. The loss reached does not depend on it.

    Returns
    -------
    RegressionResult
        Its `scale` is the residuals' median distance from their median, over 0.6745. `outliers` marks
        the rows beyond 3.75 scales from that median, and `weights` are all 1. With `absorb` the scale comes
        from differences within levels. `stderr` allows for noise of unequal size.

    Examples
    --------
    >>> quantile_regression([0, 1, 2, 3, 4], [1, 3.5, 50, 6.5, 9]).params.round(12)
    array([1., 2.])
    """
    driver = Driver(max_iter, callback, "raise max_iter", progress)
    generator = as_generator(rng)
    quantile = check_number("quantile", quantile, 0, 1, open_low=True)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb)
    given = prepare_study(X, y, sample_weight, fit_intercept, nan_policy, generator, options)
    return fit_quantiles(given, [quantile], driver, generator, "quantile_regression")[0]


def fit_quantiles(
    given: Problem, quantiles: list[float], driver: Driver, rng: np.random.Generator, solver: str
) -> list[RegressionResult]:
    """The quantiles share the screening, the design's factor, and a check for breakdown at the most central one."""
    sentinels = announced_sentinels(given, solver)
    screened = screen(given, sentinels)
    problem = screened.problem.without(sentinels)
    design = factor_design(problem)
    flags = Flag.NONE
    pairs = None if problem.effects is None else draw_pairs(problem, problem.effects, rng).untied(problem.y)
    results: dict[float, RegressionResult] = {}
    for quantile in sorted(quantiles, key=lambda each: abs(each - 0.5)):
        model, n_iter, converged = driver.run(_steps(screened, quantile, design), given.coordinates.to_params)
        residuals = problem.residuals(model)
        centred = residuals - _signed_quantile(problem, residuals, problem.counts, 0.5)
        if pairs is None:
            scale = median_magnitude(centred, problem.counts, problem.total) / NORMAL_MAD
        else:  # the fit runs through a row of each level, but no effect changes a difference
            scale = pairs.noise(residuals, problem.zero(model))
        scale = scale if scale > 4 * problem.zero(model) else 0.0
        fit = Fit(model, residuals, np.ones(len(residuals)), scale, design)
        outliers = distant_rows(problem, fit._replace(residuals=centred))
        if converged and not results:
            flags = check_breakdown(solver, screened, residuals, rng, quantile)
        results[quantile] = report(
            screened.problem, fit, outliers, n_iter, converged, _inference(screened, problem, fit, quantile),
            left_out=sentinels, flags=flags, explained=_explained(problem, residuals, quantile),
        )  # fmt: skip
    return [results[quantile] for quantile in quantiles]


def _steps(screened: Screened, quantile: float, design: Factor, start: np.ndarray | None = None) -> Steps[np.ndarray]:
    yield (yield from solve_by_reduction(screened, quantile, design, start)), True


def _signed_quantile(problem: Problem, values: np.ndarray, counts: np.ndarray | None, quantile: float) -> float:
    """The lower quantile. The sample brackets it, so that only the rows inside are searched, unless that misses."""
    rank = quantile * (len(values) if counts is None else float(counts.sum()))
    if not problem.sample.is_whole:
        probes = values[problem.sample.indices]
        margin = 2 / len(probes) ** 0.5  # four standard errors or more
        low, high = np.quantile(probes, np.clip([quantile - margin, quantile + margin], 0, 1), method="lower")
        is_below = values < low
        inside = np.flatnonzero(~is_below & (values <= high))
        rest = rank - float(np.count_nonzero(is_below) if counts is None else counts @ is_below)
        if 0 < rest <= (len(inside) if counts is None else counts[inside].sum()):
            values = values[inside]
            counts = None if counts is None else counts[inside]
            rank = rest
    return _value_at(values, counts, rank)


def _value_at(values: np.ndarray, counts: np.ndarray | None, rank: float) -> float:
    """The least value that `rank` rows do not exceed, as a magnitude among the values of its sign."""
    is_negative = values < 0
    total, n_negative = (len(values), is_negative.sum()) if counts is None else (counts.sum(), counts @ is_negative)
    excess = float(rank - n_negative)
    if excess > 0:
        return magnitude_at(np.where(is_negative, np.inf, values), counts, excess)
    return -magnitude_at(np.where(is_negative, values, np.inf), counts, 1e-9 * total - excess)


def _check_loss(values: np.ndarray, counts: np.ndarray | None, quantile: float, centre: float = 0.0) -> float:
    values = values - centre if counts is None else np.where(counts > 0, (values - centre) * counts, 0.0)
    return float(np.abs(values).sum() / 2 + (quantile - 0.5) * values.sum())


def _explained(problem: Problem, residuals: np.ndarray, quantile: float) -> float:
    """Koenker and Machado's (1999): the share of a constant's check loss that the fit removes."""
    scaling = problem.study.scaling
    y, counts = (problem.y, problem.counts) if scaling is None else (scaling.y, problem.counted(scaling.roots))
    centre = _signed_quantile(problem, y, counts, quantile) if problem.has_constant else 0.0
    whole = sum_stretches(_check_loss, y, counts, quantile=quantile, centre=centre)
    left = sum_stretches(_check_loss, residuals, problem.counts, quantile=quantile)
    return float(1 - left / whole) if whole > 0 else np.nan


def _inference(screened: Screened, problem: Problem, fit: Fit, quantile: float) -> Inference | str:
    def refit(drawn: Problem) -> np.ndarray:
        steps = _steps(screened._replace(problem=drawn), quantile, fit.factor, fit.model)
        return Driver(_MOST_REFIT_STEPS).run(steps).state

    problem = without_constant_levels(problem)
    equations = quantile_equations(problem, fit, quantile, refit)
    inference = equations if isinstance(equations, str) else infer(problem, equations)
    if isinstance(inference, str) or isinstance(equations, str) or equations.noise == 0 or problem.effects is not None:
        return inference
    counts = None if problem.counts is None else problem.counts.copy()
    scaling = problem.study.scaling
    return inference._replace(empirical=True, counts=counts, precision_roots=scaling and scaling.roots)
