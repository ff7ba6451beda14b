"""MM-estimation: an S-estimate for breakdown and the scale, then an M-estimate for efficiency."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._input.options import NanPolicy, Seed, as_generator, check_count, check_number
from ..._iterate.driver import Callback, Driver
from ..._runtime.settings import entry_point
from ..._stats.scales import loss_fields, loss_moments
from ..._storage.dense import optional
from ...kernels._passes.losses import RHO, TILT
from ...kernels._passes.row_terms import N_SUMS, SUM_PSI_TIMES_T, SUM_RHO, SUM_SLOPE, SUM_WEIGHT, RowTerm
from ...kernels._small.subsets import S_TUNING, s_scale
from ...kernels._whole.block import Block
from ...kernels._whole.mm import S_EFFICIENCY, fit_mm
from ...losses import Bisquare
from .._compiled.plan import Method, Setting, whole_tolerance
from .._compiled.single import compiled_when_small
from .._ending.report import drive, report, warn_if_captured
from .._engine.fit import Descent, Fit, distant_rows, settle
from .._engine.irls import default_tolerance, reweight
from .._engine.levels import discrete_columns, repair_levels
from .._engine.objective import Objective, ScaledLoss, newton_stretch
from .._inference.basis import column_sums
from .._inference.equations import REFIT_TOLERANCE, Equations, Nuisance, loss_scores
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._inference.sandwich import infer
from .._linalg.collinearity import screen
from .._linalg.weighted_solve import Step, WeightedSolve
from .._model.problem import Problem
from .._model.setup import prepare_study
from .._model.study import CovType, Options, WeightType
from .._starts.leverage import far_rows
from .._starts.subsets import Criterion, best_start
from .panel import fit_panel

_S_LOSS = Bisquare(S_TUNING)
_SMALL_MOVE = 0.05  # of the scale's logarithm; within it one of Newton's steps is enough for the next pass
_tuned = functools.lru_cache(Bisquare.from_efficiency)


def _loss_of(efficiency: float) -> Bisquare:
    efficiency = check_number("efficiency", efficiency, 0.3, 1)
    return Bisquare(4.685061) if efficiency == 0.95 else _tuned(efficiency)


def _method(efficiency: float, max_iter: int, tol: float | None) -> Method:
    loss = _loss_of(efficiency)
    max_iter = check_count("max_iter", max_iter)
    tol = whole_tolerance(tol)

    def fit(block: Block, setting: Setting) -> None:
        fit_mm(block, loss._term().arguments()[1], setting.seed, tol, max_iter)

    return Method(f"MM-regression, {loss}", fit, "sandwich", can_lose_levels=True, has_one_scale=True)


@compiled_when_small(_method)
@entry_point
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
    cov_type, clusters, lags, n_boot, weight_type, absorb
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
    driver = Driver(max_iter, callback, "raise max_iter or tol", progress)
    generator = as_generator(rng)
    loss = _loss_of(efficiency)
    tol = None if tol is None else check_number("tol", tol, 0, np.inf)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb)
    problem = prepare_study(
        X, y, sample_weight, fit_intercept, nan_policy, generator, options, resists_leverage=absorb is None
    )
    if problem.effects is not None:
        return fit_panel(problem, problem.effects, "MM-regression", driver, tol, generator, loss)
    problem, far, _ = screened = screen(problem, far_rows(problem))

    criterion = Criterion(True, _size(problem), lambda model: _scale(problem, model, problem.residuals(model), 0.0))
    model = best_start(screened, criterion, generator)
    tol = default_tolerance(problem) if tol is None else tol
    first_stage: Fit | None = None

    def descend(tol: float) -> Descent:
        nonlocal first_stage
        first_stage = yield from _minimise_scale(WeightedSolve(problem), far, model, tol)
        if first_stage.scale == 0:
            return first_stage
        return (yield from _minimise_loss(WeightedSolve(problem), far, first_stage, loss, tol))

    fit, n_iter, converged = drive(driver, problem, descend(tol))
    inference = "it stopped in its first stage" if first_stage is None else _inference(problem, loss, fit, first_stage)
    warn_if_captured(problem, fit)
    return report(problem, fit, distant_rows(problem, fit), n_iter, converged, inference)


def _size(problem: Problem) -> float:
    return max(problem.total - problem.n_params, 0) / 2


def _scale(problem: Problem, model: np.ndarray, residuals: np.ndarray, guess: float) -> float:
    guess = guess or problem.typical(residuals)
    zero = 4 * problem.zero(model)
    return s_scale(residuals, optional(problem.counts), _size(problem), guess, zero) if _size(problem) else 0.0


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
        return self._loss._term(nuisance[0])._replace(n_totals=N_SUMS)

    def renewed(self, solve: WeightedSolve, model: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        if self._is_held:
            return nuisance
        excess = solve.totals[SUM_RHO] - _size(solve.problem) / 6
        slope = solve.totals[SUM_PSI_TIMES_T]
        if abs(excess) < _SMALL_MOVE * slope:
            return np.asarray(nuisance * np.exp(excess / slope))
        return np.array([_scale(solve.problem, model, solve.residuals, nuisance[0])])

    def stretch(self, solve: WeightedSolve, step: Step) -> float:
        return newton_stretch(solve.totals[SUM_WEIGHT], solve.totals[SUM_SLOPE])


def _minimise_scale(solve: WeightedSolve, far: np.ndarray | None, model: np.ndarray, tol: float) -> Descent:
    """The S-estimate."""
    problem = solve.problem
    tol = max(tol, 10 * tol**0.5)  # at its minimum, the scale's error is the square of the model's
    if _has_chosen_minimum(problem):
        sample = problem.on_sample()
        if (scale := _scale(sample, model, sample.residuals(model), 0.0)) > 0:
            return reweight(solve, _NearMinimum(_S_LOSS, is_held=False), model, tol, np.array([scale]))
    objective = ScaledLoss(_S_LOSS._term, functools.partial(_scale, problem))
    return repair_levels(solve, objective, lambda start, _: reweight(solve, objective, start, tol), model, far)


def _minimise_loss(
    solve: WeightedSolve, far: np.ndarray | None, first_stage: Fit, loss: Bisquare, tol: float
) -> Descent:
    """The M-estimate, with the S-estimate's scale held."""
    model = first_stage.model
    scale = first_stage.scale
    if _has_chosen_minimum(solve.problem):
        return reweight(solve, _NearMinimum(loss, is_held=True), model, tol, np.array([scale]))
    objective = ScaledLoss.held(loss._term, scale)
    return repair_levels(solve, objective, lambda start, _: reweight(solve, objective, start, tol), model, far)


def _inference(problem: Problem, loss: Bisquare, fit: Fit, first_stage: Fit) -> Inference | str:
    """The sandwich for `stderr`. It runs low in small samples, so tests use the larger of it and Huber's."""
    n_kept = float(problem.counted(fit.weights > 0).sum())
    objective = ScaledLoss.held(loss._term, fit.scale)
    equations = Equations(
        f"MM-regression, {loss}",
        fit.model,
        loss_scores(loss, fit),
        fit.scale,
        unasked="sandwich",
        n_kept=n_kept,
        noise_freedom=S_EFFICIENCY * (n_kept - problem.n_params),
        nuisance=_scale_equation(problem, loss, fit, first_stage) if fit.scale > 0 else None,
        refit=lambda drawn: settle(reweight(WeightedSolve(drawn), objective, fit.model, REFIT_TOLERANCE)),
        standardised=fit.residuals[problem.sample.indices] / fit.scale,
    )
    return infer(problem, equations)


def _scale_equation(problem: Problem, loss: Bisquare, fit: Fit, first_stage: Fit) -> Nuisance:
    """The S-scale sets the mean of a loss from 0 to 1 to a half (Croux, Dhaene and Hoorelbeke, 2003)."""
    first_term = _S_LOSS._term(fit.scale)
    (tilts,) = loss_fields(fit.residuals, loss._term(fit.scale), (TILT,))
    (scores,) = loss_fields(first_stage.residuals, first_term, (RHO,))
    scores *= 6
    scores -= 0.5
    lean = column_sums(problem, tilts) / (
        6 * loss_moments(first_stage.residuals, problem.counts, first_term).psi_times_t
    )
    counted = problem.counted(scores)
    variance = np.full((1, 1), counted @ scores + counted.sum())  # sum(rho**2) - n / 4, as lmrob takes it
    return Nuisance(lean[:, None], scores[None], variance=None if problem.study.weight_type == "sampling" else variance)
