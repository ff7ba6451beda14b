"""M-estimation with the scale renewed at each step."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._ending import Flag
from ..._input.options import NanPolicy, Seed, as_generator, check_choice, check_count, check_number
from ..._iterate.driver import Callback, Driver
from ..._runtime.settings import entry_point
from ..._stats.scales import NORMAL_MAD, loss_moments, median_magnitude
from ...kernels._whole.block import Block
from ...kernels._whole.m import MAD_EFFICIENCY, fit_m
from ...losses import Huber, Loss, LossName
from .._compiled.default import audit_block
from .._compiled.plan import Method, Setting, whole_tolerance
from .._compiled.single import compiled_when_small
from .._ending.breakdown_check import check_breakdown
from .._ending.report import drive, report
from .._engine.fit import Descent, Fit, distant_rows, settle
from .._engine.irls import default_tolerance, reweight
from .._engine.levels import repair_levels
from .._engine.objective import ScaledLoss
from .._inference.equations import REFIT_TOLERANCE, Classical, Equations, loss_scores
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._inference.sandwich import PENALISED, infer
from .._linalg.collinearity import factor_design, screen, undetermined
from .._linalg.elastic_net import Penalty
from .._linalg.weighted_solve import Factor, WeightedSolve
from .._model.problem import Problem, initial_model
from .._model.setup import prepare_study
from .._model.study import CovType, Options, WeightType
from .._starts.leverage import announced_sentinels
from .._starts.pairs import draw_pairs, without_constant_levels
from .._starts.start import plain_start

_LOSSES = {loss.__name__.lower(): loss() for loss in Loss.__subclasses__() if loss.__module__ == Loss.__module__}


def _method(loss: str | Loss, max_iter: int, tol: float | None) -> Method:
    loss = _as_loss(loss)
    max_iter = check_count("max_iter", max_iter)
    tol = whole_tolerance(tol)

    def fit(block: Block, setting: Setting) -> None:
        fit_m(block, *loss._term().arguments(), tol, max_iter, setting.are_windows)
        audit_block(block, setting)

    return Method(f"M-regression, {loss}", fit, can_lose_levels=not isinstance(loss, Huber), has_one_scale=True)


@compiled_when_small(_method)
@entry_point
def m_regression(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    loss: LossName | Loss = "huber",
    l1: float = 0.0,
    l2: float = 0.0,
    init: ArrayLike | None = None,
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
    """M-estimation (Huber, 1973), with the estimates and standard errors of statsmodels' ``RLM`` and R's ``rlm``.

    It minimises ``sum(sample_weight * 2 * s**2 * rho(r / s)) + l1 * sum(abs(coef)) + l2 * sum(coef**2)``,
    where the scale s is ``median(abs(r)) / 0.6745`` at the solution. Small residuals cost ``r**2``, as in
    `least_squares`.

    Choose it for heavy-tailed noise. It does **not survive bad leverage**, nor a large group of outliers
    on one side; it warns if it seems to have broken down. Rows of X that hold a missing-value code such
    as -9999 are left out, with a warning.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, max_iter, callback, progress, nan_policy
        As in `robust_regression`.
    cov_type, clusters, lags, n_boot, weight_type, absorb
        As in `least_squares`.
    loss : {"huber", "bisquare", "hampel", "cauchy", "welsch"} or fastirls.losses.Loss
    l1, l2 : float
        As in `least_squares`. A penalised fit has no standard errors, and is not checked for breakdown.
    init : array, optional
        Starting `params`. By default, least squares without the wildest responses. All losses but
        Huber's can have several minima, and end in the one that the start leads to.
    tol : float, optional
        Stop when a step moves the fit by less than this many standard errors. By default 1e-9 up to
        4,000 rows (more when X is wide), and 1e-6 beyond.
    rng : int, numpy.random.Generator or None
        Draws the sample on which breakdown is checked.

    Returns
    -------
    RegressionResult
        Its `scale` is s, its `weights` are the loss's, and `outliers` marks the rows beyond 3.75 s. With
        fewer than two rows for each parameter, where that median can always be made 0, s is taken
        without the ``len(params)`` smallest residuals. With `absorb`, many equal responses within levels
        do not draw it to 0: it has a floor from the rows that differ.

    Examples
    --------
    >>> x = np.arange(10.0)
    >>> y = 1 + 2 * x + [0.1, -0.1, 0, 50, 0.1, 0, -0.1, 0.2, -0.2, 0]
    >>> fit = m_regression(x, y, loss="bisquare")
    >>> fit.params.round(1), np.flatnonzero(fit.outliers)
    (array([1., 2.]), array([3]))
    """
    driver = Driver(max_iter, callback, "raise max_iter or tol", progress)
    generator = as_generator(rng)
    loss = _as_loss(loss)
    penalty = Penalty.checked(l1, l2)
    tol = None if tol is None else check_number("tol", tol, 0, np.inf)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb)
    needs: dict[str, Any] = {"penalised": bool(penalty), "resident": True}
    problem = prepare_study(X, y, sample_weight, fit_intercept, nan_policy, generator, options, **needs)
    sentinels = announced_sentinels(problem, "m_regression")
    screened = None if penalty else screen(problem, sentinels)
    problem = problem if screened is None else screened.problem

    solve = WeightedSolve(problem.without(sentinels), penalty)
    design = Factor.unknown(problem) if penalty else factor_design(solve.problem)
    model, scale = _start(solve, loss, sentinels) if init is None else (initial_model(problem, init), 0.0)
    tol = default_tolerance(problem) if tol is None else tol
    if scale > 0:
        descent = reweight(solve, _objective(solve, loss), model, tol, np.array([scale]), design)
    else:
        descent = _descend(solve, loss, model, tol)
    fit, n_iter, converged = drive(driver, problem, descent)
    flags = check_breakdown("m_regression", screened, fit.residuals, generator) if converged else Flag.NONE

    inference = PENALISED if penalty else _inference(without_constant_levels(solve.problem), loss, fit, design)
    outliers = distant_rows(problem, fit)
    return report(problem, fit, outliers, n_iter, converged, inference, left_out=sentinels, flags=flags)


def _as_loss(loss: str | Loss) -> Loss:
    if isinstance(loss, Loss):
        loss._check_not_overridden()
        return loss
    if not isinstance(loss, str):
        raise TypeError(f"loss must be a name, or an object such as fastirls.losses.Huber(1.5), not {loss!r}")
    check_choice("loss", loss, tuple(_LOSSES))
    return _LOSSES[loss]


def _start(solve: WeightedSolve, loss: Loss, sentinels: np.ndarray | None) -> tuple[np.ndarray, float]:
    """The sample's fit and scale, where the loss is convex and a start only affects the time; else least squares."""
    problem = solve.problem
    is_large = problem.rows.n > 4 * len(problem.sample.y)
    if isinstance(loss, Huber) and is_large and not solve.penalty and problem.effects is None:
        sample = problem.on_sample().without(None if sentinels is None else sentinels[problem.sample.indices])
        on_sample = WeightedSolve(sample)
        fit = drive(Driver(20), sample, _descend(on_sample, loss, plain_start(on_sample), 1.0)).state
        if fit.scale > 0 and not len(undetermined(problem, fit.factor)):
            return fit.model, fit.scale
    return plain_start(solve), 0.0


def _descend(solve: WeightedSolve, loss: Loss, model: np.ndarray, tol: float) -> Descent:
    objective = _objective(solve, loss)
    if solve.penalty or isinstance(loss, Huber):  # it cannot lose a level
        return reweight(solve, objective, model, tol)
    return repair_levels(solve, objective, lambda start, _: reweight(solve, objective, start, tol), model)


def _objective(solve: WeightedSolve, loss: Loss) -> ScaledLoss:
    problem = without_constant_levels(solve.problem)
    effects = problem.effects
    pairs = None if effects is None else draw_pairs(problem, effects, np.random.default_rng(0)).untied(problem.y)
    n_skipped = problem.n_params if problem.total < 2 * problem.n_params and not solve.penalty else 0

    def mad(model: np.ndarray, residuals: np.ndarray, last: float) -> float:
        scale = median_magnitude(residuals, problem.counts, problem.total + n_skipped) / NORMAL_MAD
        if pairs is None or pairs.tied_share == 0:
            return scale
        return max(scale, pairs.least_scale(pairs.noise(residuals, problem.zero(model))))

    return ScaledLoss(loss._term, mad)


def _inference(problem: Problem, loss: Loss, fit: Fit, design: Factor) -> Inference | str:
    """The classical covariance is Huber's, with his correction for small samples (1981, section 7.6)."""
    n = problem.total
    p = problem.n_params

    def refit(drawn: Problem) -> np.ndarray:
        solve = WeightedSolve(drawn)
        return settle(reweight(solve, _objective(solve, loss), fit.model, REFIT_TOLERANCE))

    equations = Equations(f"M-regression, {loss}", fit.model, loss_scores(loss, fit), 0.0, refit=refit)
    if fit.scale == 0 or n <= p:
        return infer(problem, equations._replace(n_kept=float(problem.counted(fit.weights).sum())))
    term = loss._term(fit.scale)
    sums = loss_moments(fit.residuals, problem.counts, term)
    slope = sums.slope / n
    if not slope > 0:
        return "the loss does not curve upwards at the residuals; choose one of higher efficiency"
    correction = 1 + p / n * (sums.slope_squared / n / slope**2 - 1)
    spread = correction * term.constants[0] * (sums.psi_squared / (n - p)) ** 0.5 / slope
    equations = equations._replace(
        noise=fit.scale * (n / (n - p)) ** 0.5,  # residuals are smaller than the noise
        classical=Classical(spread, design),
        noise_freedom=MAD_EFFICIENCY * (n - p) + 1,
        standardised=fit.residuals[problem.sample.indices] / fit.scale,
    )
    return infer(problem, equations)
