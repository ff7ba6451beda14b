"""Least trimmed squares."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammainc, ndtri

from ..._input.options import NanPolicy, Seed, as_generator, check_flag, check_number
from ..._iterate.driver import Callback, Driver
from ..._runtime.settings import entry_point
from ..._stats.scales import magnitude_at, smallest_rows, weighted_norm
from ...kernels._passes.row_terms import TRIMMED, RowTerm
from .._ending.report import drive, report, warn_if_captured
from .._engine.fit import Descent, Fit, distant_rows, settle
from .._engine.irls import reweight as minimise
from .._engine.levels import repair_levels
from .._engine.objective import Objective, ScaledLoss
from .._inference.equations import REFIT_TOLERANCE, Classical, Equations, Index, RowScores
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

_CUT = 2.5  # reweighting keeps the rows within this many raw scales
_LONGEST = 8.0  # Newton's step is 7 plain ones when half of Gaussian noise is trimmed
_CUT_BAND = 0.6  # scales on each side of the cut, in which the residuals' density there is counted
_RAW = "the raw trimmed fit is far from Gaussian in samples of any usual size; pass reweight=True"


@entry_point
def lts_regression(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    contamination: float | None = None,
    reweight: bool = True,
    max_iter: int = 500,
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
    """Least trimmed squares (Rousseeuw, 1984), with the objective of R's ``ltsReg``.

    It minimises the sum of the h smallest squared residuals, and then by default refits the rows within
    2.5 scales (R takes 2.24) by least squares. It withstands n - h corrupt rows, in X and in y. The minimum
    is sought, not proved: by `robust_regression`'s search, by up to 3,000 random subsets, and by
    exchanges of rows.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, max_iter, callback, progress, nan_policy, rng
        As in `robust_regression`.
    cov_type, clusters, lags, n_boot, weight_type, absorb
        As in `least_squares`.
    contamination : float, optional
        The share to trim, in [0, 0.5). By default the largest that is safe: h = (n + len(params) + 1) // 2.
    reweight : bool
        False returns the raw minimum, which is only 7% efficient at the default h and has no standard errors.
    tol : float, optional
        Stop when a step moves the fit by less than this many standard errors. By default 1e-12 when the
        search sees all rows, and 0.02 otherwise.

    Returns
    -------
    RegressionResult
        Its `weights` are 1 for the rows in the last solve, and `outliers` marks the rows beyond 3.75
        scales. `scale` is corrected for the trimming, taking the noise to be Gaussian.

    Examples
    --------
    >>> x = np.append(np.arange(12.0), [50, 51, 52])
    >>> y = np.append(1 + 2 * x[:12] + [0.1, -0.1, 0] * 4, [0, 0, 0])
    >>> fit = lts_regression(x, y, contamination=0.25)
    >>> fit.params.round(1), np.flatnonzero(fit.outliers)
    (array([1., 2.]), array([12, 13, 14]))
    """
    driver = Driver(max_iter, callback, "raise max_iter or tol", progress)
    generator = as_generator(rng)
    share = 0.5 if contamination is None else check_number("contamination", contamination, 0, 0.5)
    tol = None if tol is None else check_number("tol", tol, 0, np.inf)
    reweight = check_flag("reweight", reweight)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb)
    problem = prepare_study(
        X, y, sample_weight, fit_intercept, nan_policy, generator, options, resists_leverage=absorb is None
    )
    if problem.effects is not None and (contamination is not None or not reweight):
        raise ValueError(
            "with absorb no share of the rows is trimmed, so contamination and reweight=False do not apply"
        )
    if problem.effects is not None:
        return fit_panel(problem, problem.effects, "High-breakdown regression", driver, tol, generator)
    problem, far, _ = screened = screen(problem, far_rows(problem))
    n_kept = max(problem.majority, problem.total - math.ceil(share * problem.total * (1 - 1e-12)))
    if tol is None:
        tol = 1e-12 if problem.sample.is_whole else 0.02

    criterion = Criterion(False, n_kept, lambda model: _trim(problem, problem.residuals(model), n_kept)[1])
    model = best_start(screened, criterion, generator)
    descent = _descend(WeightedSolve(problem), far, model, n_kept, tol, reweight)
    fit, n_iter, converged = drive(driver, problem, descent)
    inference = "it did not converge" if not converged else _inference(problem, fit, n_kept) if reweight else _RAW
    warn_if_captured(problem, fit)
    return report(problem, fit, distant_rows(problem, fit), n_iter, converged, inference)


class _Trimming(Objective):
    """The scale is the largest residual that is kept, so a step is the C-step of Rousseeuw and Van Driessen (2006)."""

    halves_steps = True
    is_smooth = False
    keeps_factor = True

    def __init__(self, problem: Problem, n_kept: float) -> None:
        self._problem = problem
        self._n_kept = n_kept
        self._cut = 0.0
        self._slack = 0.0
        self._share = 1.0
        self._stretch = 1.0
        self._last: Step | None = None

    def term(self, nuisance: np.ndarray) -> RowTerm:
        return RowTerm(TRIMMED, (nuisance[0] - self._slack, nuisance[0] + self._slack, self._share))

    def renewed(self, solve: WeightedSolve, model: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        problem = self._problem
        cut = self._cut = magnitude_at(solve.residuals, problem.counts, self._n_kept)
        self._slack = min(16 * problem.zero(model), cut / 2)
        if problem.rows.n <= len(problem.sample.y):  # rows that tie at the cut share the room that is left
            sizes = np.abs(solve.residuals)
            n_inside, n_reached = (problem.counted(sizes <= cut + slack).sum() for slack in (-self._slack, self._slack))
            self._share = (self._n_kept - n_inside) / (n_reached - n_inside) if n_reached > n_inside else 1.0
        return np.array([cut])

    def loss(self, solve: WeightedSolve, model: np.ndarray) -> float:
        problem = self._problem
        cut = self._cut
        kept = problem.counted(solve.weights)
        excess = float(kept.sum()) - self._n_kept  # rows at the cut, beyond the room for them
        return cut * max((weighted_norm(solve.residuals, kept) / cut) ** 2 - excess, 0.0) ** 0.5

    def stretch(self, solve: WeightedSolve, step: Step) -> float:
        """Many rows make the trimmed sum smooth, so that a secant finds the best length."""
        last = self._last
        self._last = step
        if last is not None and not self._problem.sample.is_whole:
            left = (solve.gradient / last.length) @ (last.change / last.length)  # the share of the slope that remains
            self._stretch = float(np.clip(self._stretch * (1 / (1 - left) if left < 1 else 2.0), 1, _LONGEST))
        return self._stretch

    def cutoff(self, fit: Fit) -> float:
        return _CUT * fit.scale / _trimming_point(self._n_kept / self._problem.total)


def _descend(
    solve: WeightedSolve, far: np.ndarray | None, model: np.ndarray, n_kept: float, tol: float, reweight: bool
) -> Descent:
    problem = solve.problem
    trimming = _Trimming(solve.problem, n_kept)
    raw = yield from repair_levels(solve, trimming, lambda start, _: minimise(solve, trimming, start, tol), model, far)
    if raw.scale == 0:
        return raw
    raw = raw._replace(scale=_raw_scale(problem, _trim(problem, raw.residuals, n_kept)[1], n_kept))
    if not reweight:
        return raw

    def refit(start: np.ndarray, _: Fit | None) -> Descent:
        yield from ()
        return _reweighted(solve, start, _CUT * raw.scale, n_kept)

    truncated = ScaledLoss(lambda scale: RowTerm(TRIMMED, (_CUT * scale, 0.0, 0.0)), lambda *_: raw.scale)
    return (yield from repair_levels(solve, truncated, refit, raw.model, far))


def _trim(problem: Problem, residuals: np.ndarray, n_kept: float) -> tuple[np.ndarray, float]:
    """The weights that keep the smallest residuals, and the norm of those."""
    kept = smallest_rows(residuals, problem.counts, n_kept)
    return kept, weighted_norm(residuals, problem.counted(kept))


def _trimming_point(share: float) -> float:
    """The magnitude within which this share of a standard Gaussian lies, up to the reweighting's cut."""
    return min(float(ndtri(0.5 + share / 2)), _CUT)


def _trimmed_share(share: float) -> float:
    """The variance of the innermost share of a standard Gaussian."""
    return _inner_moment(ndtri(0.5 + share / 2)) / share


def _inner_moment(cut: float) -> float:
    """The mean of z**2 * (abs(z) < cut), for a standard Gaussian z."""
    return float(gammainc(1.5, cut * cut / 2))


def _raw_scale(problem: Problem, norm: float, n_kept: float) -> float:
    """Unbiased for Gaussian noise."""
    n = problem.total
    p = problem.n_params
    # A small sample's best subset fits better than the noise allows. Fitted to simulations with p <= 16, to 4%.
    optimism = 14.07 * (1 - n_kept / n) ** 1.775 * max(p - 0.46, 0) ** 1.285 / n**1.105
    return math.exp(min(optimism, 1.0)) * norm / (max(n_kept - p, 1) * _trimmed_share(n_kept / n)) ** 0.5


def _smallness(problem: Problem, n_kept: float) -> float:
    """What reweighting inherits from a small sample's raw fit grows with this. Its factors come from simulations."""
    return (2 * (1 - n_kept / problem.total) * problem.n_params / problem.total) ** 0.5


def _reweighted(solve: WeightedSolve, model: np.ndarray, cut: float, n_kept: float) -> Fit:
    """Least squares on the rows near the raw fit."""
    problem = solve.problem
    step = solve.step(model, RowTerm(TRIMMED, (cut, cut, 1.0)))
    model = model + step.change
    counted = problem.counted(solve.weights)
    freedom = max(float(counted.sum()) - problem.n_params, 1)
    scale = spread = weighted_norm(problem.residuals(model, solve.residuals), counted) / freedom**0.5
    for _ in range(8):  # the cut, in units of the scale that is being corrected for it
        scale = spread / _trimmed_share(math.erf(max(cut / scale, 2.0) / 2**0.5)) ** 0.5
    scale *= 1 + 0.3 * _smallness(problem, n_kept)
    return Fit(model, solve.residuals, solve.weights, scale, step.factor)


def _inference(problem: Problem, fit: Fit, n_kept: float) -> Inference | str:
    def row_scores(rows: Index) -> RowScores:
        """A hard cut has a slope too: minus the cut times the density there."""
        weights = fit.weights[rows]
        sizes = np.abs(fit.residuals[rows]) / fit.scale
        cut = sizes[problem.counted(weights) > 0].max(initial=_CUT)
        curvatures = weights - cut * (np.abs(sizes - cut) < _CUT_BAND) / (2 * _CUT_BAND)
        return RowScores(np.where(weights > 0, fit.residuals[rows], 0.0), weights, curvatures)

    def refit(drawn: Problem) -> np.ndarray:
        share = n_kept / problem.total
        return settle(_descend(WeightedSolve(drawn), None, fit.model, share * drawn.total, REFIT_TOLERANCE, True))

    inflation = _inefficiency(n_kept / problem.total) ** 0.5 * (1 + 0.4 * _smallness(problem, n_kept))
    equations = Equations(
        "Least trimmed squares, reweighted",
        fit.model,
        row_scores,
        fit.scale,
        factor=fit.factor,
        classical=Classical(inflation * fit.scale),
        n_kept=float(problem.counted(fit.weights).sum()),
        refit=refit,
        standardised=fit.residuals[problem.sample.indices] / fit.scale,
    )
    return infer(problem, equations)


def _inefficiency(share: float) -> float:
    """The variance of the reweighted fit over that of least squares on as many rows, for many Gaussian rows.

    The raw fit places the cut, so a part of its error, `pull`, is passed on.
    """
    inside = math.erf(_CUT / 2**0.5)
    moment = _inner_moment(_CUT)
    raw_moment = share * _trimmed_share(share)
    pull = 1 - moment / inside
    return moment / inside + (inside * pull**2 + 2 * pull * min(moment, raw_moment)) / raw_moment
