"""TORRENT and CRR: least squares and hard thresholding of the residuals, in turn."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..._ending import Flag, announce
from ..._input.options import NanPolicy, Seed, as_generator, check_choice, check_number
from ..._iterate.driver import Callback, Driver
from ..._runtime.settings import entry_point
from ..._stats.scales import location_and_spread
from .._engine.fit import Fit, distant_rows
from .._engine.inliers import mixture_at
from .._inference.result import RegressionResult
from .._linalg.collinearity import Screened, screen
from .._linalg.greedy_selection import checked_sparsity
from .._linalg.matrix_free import screen_cheaply, with_few_suspects
from .._model.prepare import prepare
from .._model.problem import Problem, initial_model
from .._report.report import report
from .._starts.leverage import announced_sentinels, far_rows
from .._starts.start import plain_start
from ..default.breakdown.check import audit, screen_support
from .trimming import FullyCorrective, GradientStep, Hybrid, Projection, Refit, SparseRefit, trim

_NO_INFERENCE = "trimming a fixed share of the rows hides the noise's tails; use robust_regression or mm_regression"


@entry_point
def torrent(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    contamination: float = 0.2,
    variant: Literal["fc", "gd", "hyb"] = "fc",
    n_nonzero: int | None = None,
    init: ArrayLike | None = None,
    max_iter: int = 200,
    tol: float = 0.01,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> RegressionResult:
    """Trimmed least squares by TORRENT (Bhatia, Jain and Kar, 2015; Algorithm 1 of Gopakumar, 2018).

    It descends on the sum of the smallest ``(1 - contamination) * n`` squared residuals, by keeping
    those rows, fitting them, and repeating.

    Choose it when only responses are corrupted and their share has a known bound. Overstating the
    bound costs a little efficiency. Understating it biases the fit, and bad leverage can trap the descent.
    A heuristic check then gives ``converged=False`` and a `ConvergenceWarning`, but it can miss near outliers.
    A step is one to five passes over X.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, callback, progress, nan_policy
        As in `robust_regression`.
    contamination : float
        An upper bound on the corrupted share, in [0, 0.5).
    variant : {"fc", "gd", "hyb"}
        How the kept rows are refitted. "fc" solves least squares. "gd" takes one gradient step, and has
        the memory, the reach and the weaker checks of `gradient_irls`. "hyb" takes gradient steps until
        fewer than 1% of the rows change sides, and solves from then on.
    n_nonzero : int, optional
        The most coefficients that may differ from 0, not counting the intercept. X may then have any
        number of columns, even more than rows. It needs ``variant="fc"``.
    init : array, optional
        Starting `params`. By default, one refit of all but the wildest rows.
    max_iter : int
    tol : float
        Stop when a step moves the fit by less than about this many standard errors.
    rng : int, numpy.random.Generator or None
        Draws the sample on which the answer is checked.

    Returns
    -------
    RegressionResult
        Its `weights` are 1 for the kept rows and 0 for the trimmed ones. `outliers` marks only those
        trimmed rows that are too far out to be noise.

    Examples
    --------
    >>> x = np.arange(10.0)
    >>> y = 1 + 2 * x + [0.1, -0.1, 0, 50, 0.1, 0, -0.1, -70, 0, 0]
    >>> fit = torrent(x, y, contamination=0.2)
    >>> fit.params.round(1), np.flatnonzero(fit.outliers)
    (array([1., 2.]), array([3, 7]))
    """
    driver = Driver(max_iter, callback, "raise max_iter or tol", progress)
    check_choice("variant", variant, ("fc", "gd", "hyb"))
    if n_nonzero is not None and variant != "fc":
        raise ValueError(f"n_nonzero has a refit of its own, so variant must be 'fc', not {variant!r}")
    data = X, y, sample_weight, fit_intercept, nan_policy
    return _fit("torrent", data, variant, n_nonzero, contamination, init, driver, tol, rng)


@entry_point
def crr(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    contamination: float = 0.2,
    init: ArrayLike | None = None,
    max_iter: int = 1000,
    tol: float = 0.01,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> RegressionResult:
    """Consistent robust regression (Bhatia, Jain, Kamalaruban and Kar, 2017).

    It estimates the corruptions as the ``contamination * n`` largest residuals, subtracts them from y,
    fits least squares to all rows, and repeats. That has the fixed points and the limits of `torrent`.
    It takes more steps, but they share one factorisation, so each is O(nd). Its authors prove that its
    error goes to 0 as n grows, if the corruptions are chosen without seeing the data.

    The last steps are TORRENT's, which confirm that the fit has settled. So are all of them if X is very
    ill-conditioned or has rows far beyond the rest, where the one factorisation would mislead.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, callback, progress, nan_policy
        As in `robust_regression`.
    contamination, init, max_iter, tol, rng
        As in `torrent`.

    Returns
    -------
    RegressionResult
        As from `torrent`.

    Examples
    --------
    >>> x = np.arange(10.0)
    >>> y = 1 + 2 * x + [0.1, -0.1, 0, 50, 0.1, 0, -0.1, -70, 0, 0]
    >>> crr(x, y, contamination=0.2).params.round(1)
    array([1., 2.])
    """
    driver = Driver(max_iter, callback, "raise max_iter, or use torrent", progress)
    data = X, y, sample_weight, fit_intercept, nan_policy
    return _fit("crr", data, "projection", None, contamination, init, driver, tol, rng)


def _fit(
    name: str,
    data: tuple[Any, Any, Any, bool, str],
    variant: str,
    n_nonzero: int | None,
    contamination: float,
    init: ArrayLike | None,
    driver: Driver,
    tol: float,
    rng: Seed,
) -> RegressionResult:
    generator = as_generator(rng)
    contamination = check_number("contamination", contamination, 0, 0.5)
    tol = check_number("tol", tol, 0, np.inf)
    is_sparse = n_nonzero is not None
    is_matrix_free = is_sparse or variant == "gd"
    problem = prepare(*data, generator, penalised=is_sparse, matrix_free=is_matrix_free)
    suspects = with_few_suspects(problem) if is_matrix_free else problem
    far = far_rows(suspects)

    refit: Refit
    if is_sparse:
        inner = problem.without(announced_sentinels(suspects, "torrent with n_nonzero"))
        refit = SparseRefit(inner, checked_sparsity(n_nonzero, problem, _kept_rows(problem, contamination, 0)))
    elif variant == "gd":
        problem, screened = screen_cheaply(problem, far)
        refit = GradientStep(problem)
    else:
        screened = screen(problem, far)
        problem = screened.problem
        far = screened.far
        refits = {"hyb": Hybrid, "projection": Projection if far is None else FullyCorrective}
        refit = refits.get(variant, FullyCorrective)(problem)
    solve = refit.solve
    n_kept = min(_kept_rows(problem, contamination, 0 if is_sparse else problem.n_params), solve.problem.total)
    start = _start(refit, far) if init is None else initial_model(problem, init)
    (model, factor), n_iter, converged = driver.run(trim(refit, start, n_kept, tol), problem.params_of)

    residuals = problem.residuals(model, solve.residuals)
    mixture = mixture_at(solve.problem.with_support(model) if is_sparse else problem, model, residuals)
    fit = Fit(model, residuals, solve.weights, mixture.scale, factor)
    if is_sparse:
        screened = screen_support(problem, np.flatnonzero(model[1:]), generator) if model[1:].any() else None
    flags = _check_trimming(name, screened, fit, contamination, generator) if converged and screened else Flag.NONE
    outliers = distant_rows(problem, fit, mixture.cutoff) & (fit.weights < 1)
    return report(problem, fit, outliers, n_iter, converged, _NO_INFERENCE, flags=flags)


def _kept_rows(problem: Problem, contamination: float, n_params: int) -> float:
    n_trimmed = np.ceil(contamination * problem.total * (1 - 1e-12))  # 0.07 * 100 exceeds 7 in floating point
    return float(max(problem.total - n_trimmed, min(n_params + 1, problem.total)))


def _start(refit: Refit, far: np.ndarray | None) -> np.ndarray:
    """One refit of all rows but the far ones, and those whose responses would swamp its digits."""
    if isinstance(refit, Hybrid):
        refit = refit.gradient_step
    if isinstance(refit, FullyCorrective):
        refit.is_solved = not isinstance(refit, Projection)
        return plain_start(refit.solve, far)
    problem = refit.solve.problem
    middle, spread = location_and_spread(problem.sample.y)
    ordinary = np.abs(problem.y - middle) <= 10 * spread
    model = problem.flat_model()
    return model + refit.step(model, ordinary if far is None else ordinary & ~far, 0.0).change


def _check_trimming(name: str, screened: Screened, fit: Fit, contamination: float, rng: np.random.Generator) -> Flag:
    """Warn if gross outliers are among the kept rows."""
    found = audit(screened, fit.residuals, rng)
    gross = found.gross > 0
    let_in = np.mean(fit.weights[screened.problem.sample.indices] * gross)
    if let_in == 0 or (let_in <= 0.005 and found.departure <= 1):
        return Flag.NONE
    share = gross.mean()
    if share <= contamination:
        return announce(Flag.LOCAL_MINIMUM, solver=name)
    advised = min(share + 0.05, 0.49)
    return announce(Flag.UNDER_TRIMMED, solver=name, share=share, contamination=contamination, advised=advised)
