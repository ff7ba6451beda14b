"""Quantile regression."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from ..._ending import Flag
from ..._input.options import NanPolicy, Seed, check_number
from ..._iterate.driver import Callback, Driver
from ..._stats.scales import NORMAL_MAD, magnitude_at, median_magnitude
from ..._storage.dense import optional
from ...kernels._passes.row_terms import GIVEN, RowTerm
from .._engine.fit import Descent, Fit, distant_rows, settle
from .._engine.levels import discrete_columns
from .._engine.subsample import subsample
from .._inference.equations import Equations, RowScores
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._inference.sandwich import infer
from .._linalg.collinearity import Screened
from .._linalg.weighted_solve import Factor, WeightedSolve
from .._model.pairs import draw_pairs, without_constant_levels
from .._model.problem import Problem
from .._model.study import CovType, Options, WeightType
from .._pipeline.data import Data, Needs
from .._pipeline.method import Context, Method
from .._pipeline.stages import fit_regression
from .._sample.table import (
    Block,
    Facts,
)
from .._starts.start import Start
from ..default.breakdown.check import begin_reference, diagnose_breakdown
from ..default.breakdown.tables import check_tables
from .density import KERNEL_REACH, equalise, fill_densities, fill_log_sizes, find_bandwidth, fit_bend, size_limits
from .reduction import solve_by_reduction
from .simplex import check_loss, fit_tables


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
    unit: Any = None,
    time: Any = None,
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
    cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time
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
    method = Quantile(quantile)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time)
    data = Data(method.needs, X, y, sample_weight, fit_intercept, nan_policy, rng, options)
    return fit_regression(method, data, Driver(max_iter, callback, "raise max_iter", progress))


class Quantile(Method):
    needs = Needs("quantile_regression")
    default_cov_type = "HC0"  # leaving out the rows on the fit already allows for the parameters
    most_steps = 10_000

    def __init__(self, quantile: float) -> None:
        self._quantile = check_number("quantile", quantile, 0, 1, open_low=True)
        self._z = float(ndtri(self._quantile))
        self.title = f"Quantile regression at {self._quantile:g}"

    def fit_sample(self, block: Block, context: Context) -> None:
        fit_tables(block, self._quantile, self._z, context.max_iter, context.are_windows)
        self._check_tables(block, context.seed)

    def _check_tables(self, block: Block, seed: int) -> None:
        check_tables(block, seed, self._quantile == 0.5)

    def start(self, data: Data) -> Start:
        """The reduction finds its own pilot."""
        return Start(np.empty(0), reference=begin_reference(data.screened, data.rng))

    def refine(self, data: Data, start: Start) -> Descent:
        return self._descend(data.screened, data.design, start.model if len(start.model) else None)

    def _descend(self, screened: Screened, design: Factor, model: np.ndarray | None) -> Descent:
        residuals = np.empty(screened.problem.rows.n)
        steps = solve_by_reduction(screened, self._quantile, design, model)
        try:
            while True:
                yield Fit(next(steps)[0], residuals, residuals[:0], 0.0, design), False
        except StopIteration as end:
            return Fit(end.value, screened.problem.residuals(end.value, residuals), residuals[:0], 0.0, design)

    def judge(self, data: Data, start: Start, fit: Fit) -> tuple[Fit, np.ndarray]:
        problem = data.near
        rounding = problem.rounding_level(fit.model)
        centred = fit.residuals - _signed_quantile(fit.residuals, problem.counts, 0.5)
        if problem.effects is None:
            scale = median_magnitude(centred, problem.counts, problem.total) / NORMAL_MAD
        else:  # the fit runs through a row of each level, but no effect changes a difference
            scale = draw_pairs(problem, problem.effects, data.rng).untied(problem.y).noise(fit.residuals, rounding)
        fit = Fit(fit.model, fit.residuals, np.ones(len(centred)), scale * (scale > 4 * rounding), data.design)
        return fit, distant_rows(problem, fit._replace(residuals=centred))

    def diagnose(self, data: Data, start: Start, fit: Fit, outliers: np.ndarray) -> Flag:
        return diagnose_breakdown(data, start, fit.residuals, self._quantile)

    def r_squared(self, data: Data, fit: Fit) -> float:
        """Koenker and Machado's (1999): the share of a constant's check loss that the fit removes."""
        problem = data.near
        scaling = problem.study.scaling
        y = problem.unscaled.y
        counts = problem.counts if scaling is None else problem.counted(scaling.roots)
        centre = _signed_quantile(y, counts, self._quantile) if problem.has_constant else 0.0
        whole = check_loss(optional(y), centre, optional(counts), self._quantile)
        left = check_loss(optional(fit.residuals), 0.0, optional(problem.counts), self._quantile)
        return 1 - left / whole if whole > 0 else np.nan

    def infer(self, data: Data, start: Start, fit: Fit) -> Inference | str:
        problem = without_constant_levels(data.near)
        counts = optional(problem.counts)
        # With absorbed effects the fit ends near a vertex, and not on it.
        rounding = 16 * problem.rounding_level(fit.model) + 1e-7 * fit.scale * (problem.effects is not None)
        sizes = np.empty(problem.rows.n)
        bandwidth = find_bandwidth(fit.residuals, counts, problem.n_params, self._quantile, self._z, rounding, sizes)
        equations = Equations(
            self.title,
            fit.model,
            lambda _: RowScores(sizes, fit.weights),
            0.0,
            "HC0",
            fit.factor,
            refit=lambda drawn: settle(self._descend(data.screened._replace(problem=drawn), fit.factor, fit.model)),
        )
        if problem.total <= problem.n_params or (bandwidth.is_exact and (fit.scale == 0 or not sizes.any())):
            return infer(problem, equations)
        if bandwidth.has_ties and problem.study.cov_type != "bootstrap":
            return "many responses tie at the quantile, so they have no density there; use cov_type='bootstrap'"

        local = _equalise(problem, fit.factor, sizes) if bandwidth.varies else np.ones(len(sizes))
        width = KERNEL_REACH * magnitude_at(sizes, problem.counts, bandwidth.rank)
        errors = fill_densities(fit.residuals, counts, problem.n_params, self._quantile, bandwidth, width, sizes, local)
        equations = equations._replace(
            row_scores=lambda _: RowScores(sizes, local, None, errors.deviation), factor=None
        )
        inference = infer(
            problem, equations.with_errors(errors._replace(noise=fit.scale or errors.classical), fit.factor)
        )
        if isinstance(inference, str) or problem.effects is not None:
            return inference
        scaling = problem.study.scaling
        return inference._replace(
            empirical=True, counts=counts.copy() if len(counts) else None, precision_roots=scaling and scaling.roots
        )

    def prediction_fields(self, block: Block, facts: Facts) -> dict[str, Any]:
        return {"empirical": True}


def _equalise(problem: Problem, design: Factor, sizes: np.ndarray) -> np.ndarray:
    """Divide the residuals' sizes by each row's size of noise, and return those."""
    probes = problem.sample.indices
    probes = probes if problem.counts is None else probes[problem.counts[probes] > 0]
    usual = sizes[probes] if sizes[probes].any() else sizes[sizes > 0]
    # A subsample of 2,000 rows for each parameter gives each size to about 2%, unless it misses a level.
    given = replace(problem, y=sizes)
    few = None if len(discrete_columns(problem)) else subsample(given, np.random.default_rng(0), 2000)
    chosen = few or given
    free = np.append(problem.effects is None, problem.free[1:])  # under precision weights X has no constant
    solve = WeightedSolve(replace(chosen, y=np.empty(chosen.rows.n), free=free))
    fill_log_sizes(chosen.y, *size_limits(usual, np.ones(len(usual))), solve.problem.y, solve.weights)
    is_alike = few is None and free[0] == problem.free[0] and problem.effects is None
    reuse = design if is_alike and problem.n_present > 100 * problem.n_params else None
    local = problem.product(solve.step(np.zeros(problem.size), RowTerm(GIVEN), reuse).change)
    equalise(sizes, local, fit_bend(sizes[probes], local[probes], np.ones(len(probes))))
    return local


def _signed_quantile(values: np.ndarray, counts: np.ndarray | None, quantile: float) -> float:
    """The lower quantile, as a magnitude among the values of its sign."""
    is_negative = values < 0
    total, n_negative = (len(values), is_negative.sum()) if counts is None else (counts.sum(), counts @ is_negative)
    excess = float(quantile * total - n_negative)
    if excess > 0:
        return magnitude_at(np.where(is_negative, np.inf, values), counts, excess)
    return -magnitude_at(np.where(is_negative, values, np.inf), counts, 1e-9 * total - excess)
