"""M-estimation with the scale renewed at each step."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._ending import Flag
from ..._input.options import NanPolicy, Seed, check_choice
from ..._iterate.driver import Callback, Driver
from ..._stats.scales import NORMAL_MAD, loss_moments, median_magnitude
from ...losses import Huber, Loss, LossName
from .._engine.fit import Descent, Fit, settle
from .._engine.irls import reweight
from .._engine.levels import descend_by_levels
from .._engine.objective import ScaledLoss
from .._inference.equations import REFIT_TOLERANCE, Equations, Spread, loss_scores
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._inference.sandwich import PENALISED, infer
from .._linalg.collinearity import undetermined
from .._linalg.elastic_net import Penalty
from .._linalg.weighted_solve import WeightedSolve
from .._model.pairs import draw_pairs, without_constant_levels
from .._model.problem import Problem, initial_model, is_wide_sparse
from .._model.study import CovType, Options, WeightType
from .._pipeline.data import Data, Needs
from .._pipeline.method import Context, Method, checked_tolerance
from .._pipeline.stages import fit_regression
from .._sample.table import Block
from .._starts.start import Start, plain_start
from .._starts.whiten import whiten_sample
from ..default.breakdown.check import begin_reference, diagnose_breakdown
from ..default.breakdown.tables import check_tables
from .m_sample import error_model, fit_tables, mad_rank

_LOSSES = {loss.__name__.lower(): loss() for loss in Loss.__subclasses__() if loss.__module__ == Loss.__module__}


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
    unit: Any = None,
    time: Any = None,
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
    cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time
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
    method = MEstimator(loss, l1, l2, init, tol)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time)
    data = Data(method.needs, X, y, sample_weight, fit_intercept, nan_policy, rng, options)
    return fit_regression(method, data, Driver(max_iter, callback, "raise max_iter or tol", progress))


class MEstimator(Method):
    has_one_scale = True

    def __init__(self, loss: str | Loss, l1: float, l2: float, init: Any, tol: float | None) -> None:
        self._loss = _as_loss(loss)
        self._penalty = Penalty.checked(l1, l2)
        self._init = init
        self._tol = checked_tolerance(tol)
        self.title = f"M-regression, {self._loss}"
        self.needs = Needs("m_regression", resident=True, penalised=bool(self._penalty))
        self.fits_tables = not self._penalty and init is None
        self.can_lose_levels = not (isinstance(self._loss, Huber) or self._penalty)

    def fit_sample(self, block: Block, context: Context) -> None:
        tol = 1e-9 if self._tol is None else self._tol
        fit_tables(block, *self._loss._term().arguments(), tol, context.max_iter, context.are_windows)
        check_tables(block, context.seed)

    def start(self, data: Data) -> Start:
        reference = None if self._penalty else begin_reference(data.screened, data.rng)
        return replace(self._first_model(data), reference=reference)

    def _first_model(self, data: Data) -> Start:
        """Huber's loss is convex, so many rows may start from the sample's fit. Others start from least squares."""
        problem = data.near
        if self._init is not None:
            return Start(initial_model(problem, self._init))
        is_large = problem.rows.n > 4 * len(problem.sample.y) and not is_wide_sparse(problem.rows)
        is_plain = (
            not self._penalty and problem.effects is None and not len(undetermined(problem, data.screened.factor))
        )
        if isinstance(self._loss, Huber) and is_large and is_plain:
            sample = whiten_sample(data.screened)
            fit_tables(sample.block, *self._loss._term().arguments(), 1.0, 20, False)
            if not np.any(sample.remote) and (start := self.resume(sample)).scale > 0:
                return start
        return Start(plain_start(WeightedSolve(problem, self._penalty)))

    def refine(self, data: Data, start: Start) -> Descent:
        solve = WeightedSolve(data.near, self._penalty)
        objective = self._objective(solve)
        tol = self._tol if self._tol is not None else 1e-9 if data.near.sample.is_whole else 1e-6
        if self.can_lose_levels:
            return descend_by_levels(solve, objective, start.model, tol)
        if start.scale > 0 and not data.near.sample.is_whole:  # the design's factor bounds Huber's curvature
            return reweight(solve, objective, start.model, tol, np.array([start.scale]), data.design)
        return reweight(solve, objective, start.model, tol)

    def _objective(self, solve: WeightedSolve) -> ScaledLoss:
        problem = without_constant_levels(solve.problem)
        effects = problem.effects
        pairs = None if effects is None else draw_pairs(problem, effects, np.random.default_rng(0)).untied(problem.y)
        rank = mad_rank(float(problem.total), 0 if solve.penalty else problem.n_params)

        def mad(model: np.ndarray, residuals: np.ndarray, last: float) -> float:
            scale = median_magnitude(residuals, problem.counts, 2 * rank) / NORMAL_MAD
            if pairs is None or pairs.tied_share == 0:
                return scale
            return max(scale, pairs.least_scale(pairs.noise(residuals, problem.rounding_level(model))))

        return ScaledLoss(self._loss._term, mad)

    def diagnose(self, data: Data, start: Start, fit: Fit, outliers: np.ndarray) -> Flag:
        return Flag.NONE if self._penalty else diagnose_breakdown(data, start, fit.residuals)

    def infer(self, data: Data, start: Start, fit: Fit) -> Inference | str:
        if self._penalty:
            return PENALISED
        problem = without_constant_levels(data.near)

        def refit(drawn: Problem) -> np.ndarray:
            solve = WeightedSolve(drawn)
            return settle(reweight(solve, self._objective(solve), fit.model, REFIT_TOLERANCE))

        equations = Equations(self.title, fit.model, loss_scores(self._loss, fit), 0.0, refit=refit)
        if fit.scale == 0 or problem.total <= problem.n_params:
            return infer(problem, equations._replace(n_kept=problem.total_of(fit.weights)))
        term = self._loss._term(fit.scale)
        sums = loss_moments(fit.residuals, problem.counts, term)
        if not sums.slope > 0:
            return "the loss does not curve upwards at the residuals; choose one of higher efficiency"
        psi_norm = term.constants[0] * sums.psi_squared**0.5
        errors = error_model(
            fit.scale, psi_norm, sums.slope, sums.slope_squared, float(problem.total), problem.n_params
        )
        equations = equations._replace(spread=Spread.of(fit))
        return infer(problem, equations.with_errors(errors, data.design))


def _as_loss(loss: str | Loss) -> Loss:
    if isinstance(loss, Loss):
        loss._check_not_overridden()
        return loss
    if not isinstance(loss, str):
        raise TypeError(f"loss must be a name, or an object such as fastirls.losses.Huber(1.5), not {loss!r}")
    check_choice("loss", loss, tuple(_LOSSES))
    return _LOSSES[loss]
