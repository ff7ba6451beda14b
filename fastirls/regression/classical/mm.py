"""MM-estimation: an S-estimate for breakdown and the scale, then an M-estimate for efficiency."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._ending import Flag
from ..._input.options import NanPolicy, Seed, check_number
from ..._iterate.driver import Callback, Driver
from ..._storage.dense import optional
from ...kernels._passes.row_terms import Moments, RowTerm
from ...losses import Bisquare
from .._engine.fit import Descent, Fit, settle
from .._engine.irls import reweight
from .._engine.levels import descend_by_levels, discrete_columns
from .._engine.objective import Objective, ScaledLoss, newton_stretch
from .._inference.basis import column_sums
from .._inference.equations import REFIT_TOLERANCE, Equations, Nuisance, Spread, loss_scores
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._inference.sandwich import infer
from .._linalg.weighted_solve import Step, WeightedSolve
from .._model.problem import Problem
from .._model.study import CovType, Options, WeightType
from .._pipeline.data import Data, Needs
from .._pipeline.method import Context, Method, checked_tolerance
from .._pipeline.stages import fit_regression
from .._report.groups import announce_ties
from .._sample.search import find_minima
from .._sample.table import Block
from .._starts.minima import search_sample
from .._starts.start import Start
from .mm_sample import S_TUNING, error_model, fit_tables, s_scale, scale_equation, scale_tolerance, start_tables
from .panel import AbsorbedBisquare

_S_LOSS = Bisquare(S_TUNING)
_SMALL_MOVE = 0.05  # of the scale's logarithm; within it one of Newton's steps is enough for the next pass


def mm_regression(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    efficiency: float = 0.95,
    max_iter: int = 1000,
    tol: float | None = None,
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
    """MM-estimation (Yohai, 1987), with the estimates and standard errors of R's ``lmrob``.

    It finds the model whose residuals have the least S-scale, holds that scale, and from there minimises
    the bisquare loss. The estimator withstands almost half of the rows being corrupt, in X and in y. The
    search for its start is `robust_regression`'s, which also works when X is wide, plus random subsets
    of the rows where they are cheap.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, callback, progress, nan_policy, rng
        As in `robust_regression`.
    cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time
        As in `least_squares`.
    efficiency : float
        Relative to least squares, for Gaussian noise; from 0.3 up to 1. A lower one, such as 0.85, lets
        near outliers bias the fit less.
    max_iter : int
        The most steps on all rows, of both stages together.
    tol : float, optional
        As in `m_regression`.

    Returns
    -------
    RegressionResult
        Its `scale` is the S-scale, which outliers inflate. `weights` are the bisquare's, and `outliers`
        marks the rows beyond 3.75 scales. `stderr` allows for noise of unequal size. It runs low in small
        samples, so tests and intervals take the classical error where that is larger, unlike R's.

    Examples
    --------
    >>> x = np.append(np.arange(12.0), [50, 51, 52])
    >>> y = np.append(1 + 2 * x[:12] + [0.1, -0.1, 0] * 4, [0, 0, 0])
    >>> fit = mm_regression(x, y)
    >>> fit.params.round(1), np.flatnonzero(fit.outliers)
    (array([1., 2.]), array([12, 13, 14]))
    """
    method: Method = MMEstimator(efficiency, tol)
    if absorb is not None:
        method = AbsorbedBisquare("mm_regression", "MM-regression", _loss_of(efficiency), tol)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time)
    data = Data(method.needs, X, y, sample_weight, fit_intercept, nan_policy, rng, options)
    return fit_regression(method, data, Driver(max_iter, callback, "raise max_iter or tol", progress))


class MMEstimator(Method):
    needs = Needs("mm_regression", resists_leverage=True)
    default_cov_type = "sandwich"  # it runs low in small samples, so tests use the larger of it and Huber's
    can_lose_levels = True
    has_one_scale = True

    def __init__(self, efficiency: float, tol: float | None) -> None:
        self._loss = _loss_of(check_number("efficiency", efficiency, 0.3, 1))
        self._tol = checked_tolerance(tol)
        self.title = f"MM-regression, {self._loss}"

    def fit_sample(self, block: Block, context: Context) -> None:
        start_tables(block, find_minima(block, context.seed, 1), context.seed)
        fit_tables(block, self._loss.c, 1e-9 if self._tol is None else self._tol, context.max_iter)

    def start(self, data: Data) -> Start:
        problem = data.screened.problem
        start = search_sample(data.screened, data.rng, start_tables)
        if start.finalists:
            start.model = min(
                start.model, *start.finalists, key=lambda model: _scale(problem, model, problem.residuals(model), 0.0)
            )
        return start

    def refine(self, data: Data, start: Start) -> Descent:
        """The S-estimate, and then the M-estimate with its scale held."""
        problem, far, _ = data.screened
        tol = self._tol if self._tol is not None else 1e-9 if problem.sample.is_whole else 1e-6
        model = start.model if start.other is None else start.other
        start.other = None
        sample = problem.on_sample()
        scale = _scale(sample, model, sample.residuals(model), 0.0) if _has_chosen_minimum(problem) else 0.0
        solve = WeightedSolve(problem)
        if scale > 0:
            first = yield from reweight(
                solve, _NearMinimum(_S_LOSS, is_held=False), model, scale_tolerance(tol), np.array([scale])
            )
        else:
            objective = ScaledLoss(_S_LOSS._term, functools.partial(_scale, problem))
            first = yield from descend_by_levels(solve, objective, model, scale_tolerance(tol), far)
        start.other = first.model
        if first.scale == 0:
            return first
        if scale > 0:
            return (
                yield from reweight(
                    solve, _NearMinimum(self._loss, is_held=True), first.model, tol, np.array([first.scale])
                )
            )
        return (
            yield from descend_by_levels(solve, ScaledLoss.held(self._loss._term, first.scale), first.model, tol, far)
        )

    def diagnose(self, data: Data, start: Start, fit: Fit, outliers: np.ndarray) -> Flag:
        return announce_ties(data.screened.problem, fit.residuals) if fit.scale > 0 else Flag.NONE

    def infer(self, data: Data, start: Start, fit: Fit) -> Inference | str:
        if start.other is None:
            return "it stopped in its first stage"
        problem = data.screened.problem
        objective = ScaledLoss.held(self._loss._term, fit.scale)
        equations = Equations(
            self.title,
            fit.model,
            loss_scores(self._loss, fit),
            fit.scale,
            "sandwich",
            nuisance=self._scale_equation(problem, fit, start.other) if fit.scale > 0 else None,
            refit=lambda drawn: settle(reweight(WeightedSolve(drawn), objective, fit.model, REFIT_TOLERANCE)),
            spread=Spread.of(fit, self._loss.c),
        )
        n_kept = problem.total_of(fit.weights > 0)
        return infer(problem, equations.with_errors(error_model(float(fit.scale), n_kept, problem.n_params)))

    def _scale_equation(self, problem: Problem, fit: Fit, s_estimate: np.ndarray) -> Nuisance:
        scores, slopes = np.empty((2, problem.rows.n))
        vectors = problem.residuals(s_estimate), fit.residuals, optional(problem.counts)
        variance = np.full((1, 1), scale_equation(*vectors, float(fit.scale), self._loss.c, scores, slopes))
        is_survey = problem.study.is_survey
        return Nuisance(column_sums(problem, slopes)[:, None], scores[None], variance=None if is_survey else variance)


@functools.lru_cache
def _loss_of(efficiency: float) -> Bisquare:
    return Bisquare(4.685061) if efficiency == 0.95 else Bisquare.from_efficiency(efficiency)  # lmrob's constant


def _size(problem: Problem) -> float:
    return max(problem.total - problem.n_params, 0) / 2


def _scale(problem: Problem, model: np.ndarray, residuals: np.ndarray, guess: float) -> float:
    guess = guess or problem.typical(residuals)
    rounding = 4 * problem.rounding_level(model)
    return s_scale(residuals, optional(problem.counts), _size(problem), guess, rounding) if _size(problem) else 0.0


def _has_chosen_minimum(problem: Problem) -> bool:
    """On many rows the loss is smooth about the sample's minimum, unless the sample may have missed a rare level."""
    return problem.rows.n > 4 * len(problem.sample.y) and not len(discrete_columns(problem))


class _NearMinimum(Objective):
    """A bisquare near its minimum. A pass's own totals give Newton's step, and the S-scale unless it `is_held`."""

    uses_totals = starts_near = True

    def __init__(self, loss: Bisquare, is_held: bool) -> None:
        self._loss = loss
        self._is_held = is_held

    def term(self, nuisance: np.ndarray) -> RowTerm:
        return self._loss._term(nuisance[0])._replace(n_totals=len(Moments._fields))

    def renewed(self, solve: WeightedSolve, model: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        if self._is_held:
            return nuisance
        sums = Moments(*solve.totals)
        excess = sums.rho - _size(solve.problem) / 6
        slope = sums.psi_times_t
        if abs(excess) < _SMALL_MOVE * slope:
            return np.asarray(nuisance * np.exp(excess / slope))
        return np.array([_scale(solve.problem, model, solve.residuals, nuisance[0])])

    def stretch(self, solve: WeightedSolve, step: Step) -> float:
        sums = Moments(*solve.totals)
        return newton_stretch(sums.weight, sums.slope)
