"""The default solver."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._ending import Flag, announce
from ..._input.options import NanPolicy, Seed, as_generator, check_count, check_number
from ..._iterate.driver import Callback, Driver
from ..._runtime.settings import entry_point
from ...kernels._passes.evidence import is_doubtful, is_null, make_null
from ...kernels._passes.noise import CENTRE, CURVATURES, HONEST, LEAST_WIDTH, N_FITTED, SCALE, TAIL, WEIGHTS, WIDTH
from ...kernels._whole.block import CHANCES, Block
from ...kernels._whole.default import fit_defaults
from .._compiled.default import fit_default_alone
from .._compiled.plan import Method, Setting, whole_tolerance
from .._compiled.single import compiled_when_small
from .._ending.groups import warn_of_distinct_group
from .._ending.report import drive, report, warn_of_pile
from .._engine.fit import Descent, Fit, as_steps, distant_rows, settle
from .._engine.irls import reweight
from .._engine.levels import discrete_columns, repair_levels
from .._engine.likelihood import Likelihood, Verdict, compare_fits, judge_rows, local_scales
from .._engine.subsample import stand_in, subsample
from .._inference.equations import REFIT_TOLERANCE, Equations, Index, RowScores
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._inference.sandwich import infer
from .._linalg.collinearity import screen
from .._linalg.weighted_solve import WeightedSolve
from .._model.problem import Problem
from .._model.setup import prepare_study
from .._model.study import CovType, Options, WeightType
from .._starts.leverage import far_rows
from .._starts.start import Start, default_start
from .panel import PANEL_TOLERANCE, absorbed_start, warn_of_lost_levels

_TITLE = "Robust regression"
_ROWS_PER_PARAMETER = 100  # in a subsample; each step with its factor then gains a digit
_COSTLY_GRAM = 64  # parameters; with fewer, a Gram matrix costs less than the step that it saves
_SAFE_MARGIN = 5.0  # standard errors of the count of inliers in a sample
_SLACK = 2.0  # standard errors of a count, by which the outliers may exceed a stated contamination
_KNOTS = np.sinh(np.linspace(-3.5, 3.5, 41))  # in mean distances from the mean fitted value


def _method(max_iter: int, tol: float | None) -> Method:
    max_iter = check_count("max_iter", max_iter)
    tol = whole_tolerance(tol, 1e-6) / 4

    def fit(block: Block, setting: Setting) -> dict[str, Any] | None:
        if not setting.is_alone:
            fit_defaults(block, setting.seed, tol, max_iter)
            return None
        noise = fit_default_alone(block, setting.seed, tol, max_iter)
        return None if noise is None else _noise_curve(noise)

    return Method(_TITLE, fit, "HC3", can_lose_levels=True, weights_row=CHANCES)


@compiled_when_small(_method)
@entry_point
def robust_regression(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    contamination: float | None = None,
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
    """Linear regression that ignores up to almost half of the rows, with nothing to tune.

    It searches a sample for the model that fits a majority most tightly, and from there climbs one likelihood
    on all rows. Honest rows may have heavy tails, and noise that varies with the fitted value. Outliers that overlap
    the others are rejected only if that clearly beats the fit that rejects nothing. So clean data give about the
    least-squares fit, and data without noise give the exact model.

    It assumes that more than ``(n + d + 1) / 2`` rows follow one linear model. The others may hold anything,
    in X and in y. The method is a heuristic, and can fail when the outliers are both very many and within a few
    standard deviations of the model. It warns if it rejects a distinct group, which may be valid. The cost is the
    search, which does not grow with n, and a few passes over X; or some dozens if the noise is far from Gaussian.

    Parameters
    ----------
    X : (n, d) or (n,) array or data frame
        At most 5,000 columns. float64 and float32 arrays are read in place, in any layout.
    y : (n,) or (n, 1) array
    sample_weight : (n,) array, optional
        Counts rows: 3 means three copies, and 0 means absent. Error bars and a survey's weights need a
        `weight_type`. Counts that average under 1 are scaled up to that, but a penalty meets them as given.
    fit_intercept : bool
    contamination : float, optional
        States that up to this share of the rows, under 0.5, is corrupt. Outliers are then rejected even where a heavy
        or skewed tail would explain them. Finding more is a breakdown.
    cov_type, clusters, lags, n_boot, weight_type, absorb
        As in `least_squares`. Unasked, the errors are "HC3", or with `absorb` "HC1".
    max_iter : int
        The most reweighting steps on all rows.
    tol : float, optional
        Stop when a step moves the fit by less than this many standard errors. By default 1e-6 when the
        search sees all rows (up to 4,000, or more when X is wide), and 0.05 otherwise; with `absorb`, 0.001.
        A fit that converges slowly goes on to a 25th of that, but not under 1e-6.
    callback : function, optional
        Called as ``callback(iteration, params)`` after each step, counting from 1.
    progress : bool
        Show a tqdm bar that counts the steps. Needs the extra ``fastirls[progress]``.
    nan_policy : {"raise", "omit"}
        What to do with rows that hold NaN, infinite, masked or NA cells.
    rng : int, numpy.random.Generator or None
        Draws the sample and the search's starts. The default is fixed, so two calls agree to the bit.
        Pass None if an adversary could know that seed.

    Returns
    -------
    RegressionResult
        Its `weights` are each row's chance of being honest. `outliers` marks those under 1/2, and any row that
        is more than 6 local scales from the fit. `scale` is the root mean square of the honest residuals.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> X = rng.standard_normal((1000, 2))
    >>> y = 5 + X @ [2, -3] + 0.1 * rng.standard_normal(1000)
    >>> y[:400] = -9999
    >>> fit = robust_regression(X, y)
    >>> fit.params.round(1), bool(fit.outliers[:400].all())
    (array([ 5.,  2., -3.]), True)
    """
    driver = Driver(max_iter, callback, "raise max_iter or tol", progress)
    generator = as_generator(rng)
    tol = None if tol is None else check_number("tol", tol, 0, np.inf)
    contamination = None if contamination is None else check_number("contamination", contamination, 0, 0.5)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb)
    needs: dict[str, Any] = {"resident": True, "resists_leverage": absorb is None}
    problem = prepare_study(X, y, sample_weight, fit_intercept, nan_policy, generator, options, **needs)
    problem, far, _ = screened = screen(problem, far_rows(problem))
    if tol is None:
        tol = PANEL_TOLERANCE if problem.effects is not None else 1e-6 if problem.sample.is_whole else 0.05

    must_earn = not contamination
    sample_tol = tol / 4 if problem.sample.is_whole else 0.3
    # A majority of the sample may be a minority of all rows. The search is then repeated with a stricter bound.
    for margin in (0.0, _SAFE_MARGIN):
        if problem.effects is None:
            start = default_start(screened, generator, sample_tol, must_earn=must_earn, margin=margin)
        else:
            start = absorbed_start(problem, problem.effects, generator)
        admitted = problem.without(start.barred)
        choice = _Choice(start, Likelihood(start.noise, problem.total))
        descent = _climb(admitted, choice.objective, start, far, tol, generator)
        if must_earn and (problem.effects is not None or not problem.sample.is_whole):
            descent = _fall_back_unless_earned(admitted, descent, choice, tol)
        fit, n_iter, converged = drive(driver, admitted, descent)
        verdict = choice.verdict or _judge(admitted, choice.objective, fit)
        if verdict.n_kept > problem.total / 2 or problem.sample.is_whole or not converged:
            break

    scale = fit.scale * (verdict.squares / max(verdict.n_honest - problem.n_params, 0.5)) ** 0.5
    inference = _inference(admitted, choice.objective, choice.start, fit, verdict, scale)
    flags = _warn_of_doubts(problem, choice.start, fit, verdict, contamination) if converged else Flag.NONE
    fit = fit._replace(weights=verdict.fields[0], scale=scale)
    return report(problem, fit, verdict.outliers, n_iter, converged, inference, left_out=start.barred, flags=flags)


@dataclass
class _Choice:
    """What the comparison on all rows may change. A `verdict` is that of the final fit."""

    start: Start
    objective: Likelihood
    verdict: Verdict | None = None


def _fall_back_unless_earned(problem: Problem, descent: Descent, choice: _Choice, tol: float) -> Descent:
    """Finish the mixture's descent. Go on to the null fit if the outliers are doubtful, and let all rows choose."""
    mixture = yield from descent
    if mixture.scale == 0:
        return mixture
    mixture = mixture._replace(weights=np.empty(0))  # the verdict reuses their memory
    verdict = _judge(problem, choice.objective, mixture)
    if not is_doubtful(problem.total, problem.total - verdict.n_honest, verdict.doubt):
        choice.verdict = verdict
        return mixture
    yield mixture, False

    noise = choice.objective.noise_of(mixture)
    null_noise = noise.copy()
    make_null(null_noise, problem.total)
    objective = Likelihood(null_noise, problem.total)
    null = yield from reweight(WeightedSolve(problem), objective, mixture.model, tol, null_noise[:N_FITTED])
    if null.scale == 0:
        return mixture
    evidence = compare_fits(problem, mixture, noise, null, objective.noise_of(null))
    choice.start = choice.start._replace(shift=evidence.chance_of_other**0.5 * (null.model - mixture.model))
    if evidence.mixture_stands:
        choice.verdict = verdict
        return mixture
    choice.start = choice.start._replace(noise=null_noise, rival=mixture.model if evidence.fits_differ else None)
    choice.objective = objective
    return null


def _climb(
    problem: Problem, objective: Likelihood, start: Start, far: np.ndarray | None, tol: float, rng: np.random.Generator
) -> Descent:
    """EM on all rows, and again after each repair of a level."""
    is_even = far is None and not len(discrete_columns(problem))  # or else a few rows may decide a coefficient
    if is_even and (near := _fit_subsample(problem, start, rng)) is not None:
        factor = near.factor if problem.n_params >= _COSTLY_GRAM else None
        return reweight(WeightedSolve(problem), objective, near.model, tol, np.append(near.scale, near.shape), factor)
    solve = WeightedSolve(problem)

    def descend(model: np.ndarray, last: Fit | None) -> Descent:
        noise = start.noise if last is None or last.scale == 0 else objective.noise_of(last)
        return reweight(solve, objective, model, tol, noise[:N_FITTED])

    return repair_levels(solve, objective, descend, start.model, far)


def _fit_subsample(problem: Problem, start: Start, rng: np.random.Generator) -> Fit | None:
    """One step on more rows than the search saw saves one on all rows. Its factor stands in for theirs."""
    if start.noise[SCALE] == 0 or (few := subsample(problem, rng, _ROWS_PER_PARAMETER)) is None:
        return None
    descent = reweight(WeightedSolve(few), Likelihood(start.noise, few.total), start.model, 0.0, start.noise[:N_FITTED])
    fit, _ = next(as_steps(descent))
    factor = stand_in(fit, few, problem) if fit.scale > 0 else None
    return None if factor is None else fit._replace(factor=factor, residuals=np.empty(0), weights=np.empty(0))


def _judge(problem: Problem, objective: Likelihood, fit: Fit) -> Verdict:
    if fit.scale > 0:
        return judge_rows(objective.noise_of(fit), problem.y, fit.residuals, problem.counts, HONEST)
    n_exact = float(problem.counted(fit.weights).sum())
    return Verdict(fit.weights[None], distant_rows(problem, fit), n_exact, 0.0, n_exact, 0.0)


def _inference(
    problem: Problem, objective: Likelihood, start: Start, fit: Fit, verdict: Verdict, scale: float
) -> Inference | str:
    """That of an M-estimate whose psi is the residual times its weight, with the noise's model held."""
    noise = objective.noise_of(fit) if fit.scale > 0 else start.noise

    def row_scores(rows: Index) -> RowScores:
        residuals = fit.residuals[rows]
        if fit.scale == 0:
            return RowScores(np.zeros_like(residuals), fit.weights[rows])
        weights, curvatures = judge_rows(noise, problem.y[rows], residuals, None, WEIGHTS, CURVATURES).fields
        return RowScores(np.where(weights > 0, weights * residuals, 0.0), weights, curvatures)

    def refit(drawn: Problem) -> np.ndarray:
        afresh = Likelihood(noise, drawn.total)
        return settle(reweight(WeightedSolve(drawn), afresh, fit.model, REFIT_TOLERANCE, noise[:N_FITTED]))

    equations = Equations(
        _TITLE, fit.model, row_scores, scale, "HC3", rough_factor=fit.factor, n_kept=verdict.n_honest, refit=refit
    )
    if problem.effects is not None:  # HC3 needs leverages, which many levels put out of reach
        equations = equations._replace(unasked="HC1")
    inference = infer(problem, equations._replace(shift=start.shift))
    if isinstance(inference, str) or fit.scale == 0:
        return inference
    freedom = 1 / (noise[TAIL] + 1 / inference.noise_freedom)
    return inference._replace(**_noise_curve(noise), noise_freedom=freedom)


def _noise_curve(noise: np.ndarray) -> dict[str, Any]:
    """Fields of the inference: the noise's scale at some fitted values."""
    knots = noise[CENTRE] + max(noise[WIDTH], LEAST_WIDTH * noise[SCALE]) * _KNOTS
    return {"knots": knots, "local_scales": local_scales(noise, knots)}


def _warn_of_doubts(problem: Problem, start: Start, fit: Fit, verdict: Verdict, contamination: float | None) -> Flag:
    """Warn of all that makes the fit less than sure. Returns why it has broken down, if it has."""
    share = 1 - verdict.n_kept / problem.total
    if fit.scale > 0:
        warn_of_pile(problem)
    if start.rival is not None:
        params = np.array2string(problem.coordinates.to_params(start.rival), precision=4, threshold=12)
        announce(Flag.RIVAL_REJECTS if is_null(start.noise) else Flag.RIVAL_FIT, params=params)
    elif share >= 0.5:
        return announce(Flag.NO_MAJORITY, share=share)
    if fit.scale > 0 and not contamination and not warn_of_lost_levels(problem, verdict.outliers):
        rejected = verdict.outliers if start.barred is None else verdict.outliers | start.barred
        warn_of_distinct_group(problem, rejected, fit.residuals)
    if contamination is not None and share > contamination + _SLACK * (contamination / problem.total) ** 0.5:
        return announce(Flag.OVER_CONTAMINATION, share=share, contamination=contamination)
    return Flag.NONE
