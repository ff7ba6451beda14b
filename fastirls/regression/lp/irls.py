"""Iteratively reweighted least squares, with a fixed or a growing cap on the weights."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._ending import Flag
from ..._input.options import NanPolicy, Seed, as_generator, check_number
from ..._iterate.driver import Callback, Driver, Run
from ..._runtime.settings import entry_point
from ..._stats.scales import location_and_spread
from ...kernels._passes.row_terms import UNIT, RowTerm
from .._engine.exact_fit import refit_near_rows
from .._engine.fit import Fit, Iterate, distant_rows
from .._engine.inliers import mixture_at
from .._inference.result import RegressionResult
from .._inference.sandwich import PENALISED
from .._linalg.collinearity import Screened, screen
from .._linalg.elastic_net import Penalty
from .._linalg.weighted_solve import WeightedSolve
from .._model.prepare import prepare
from .._model.problem import Problem, initial_model
from .._report.report import report
from .._starts.leverage import announced_sentinels
from .._starts.start import plain_start
from ..default.breakdown.check import check_breakdown
from .reweighting import WEIGHT_RANGE, PowerLoss, Reweighting, largest_present

_NO_INFERENCE = "IRLS does not estimate its own uncertainty; quantile_regression does, for the same loss at p = 1"


@entry_point
def irls(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    p: float = 1.0,
    cap: float | None = None,
    l1: float = 0.0,
    l2: float = 0.0,
    init: ArrayLike | None = None,
    max_iter: int = 1000,
    tol: float = 1e-6,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> RegressionResult:
    """Lp regression by truncated IRLS. For p = 1 it is Algorithm 2 of Gopakumar (2018), step for step.

    It minimises ``sum(sample_weight * abs(r)**p) + l1 * sum(abs(coef)) + l2 * sum(coef**2)``. Each step
    solves least squares with the weights ``max(abs(r), 1 / cap)**(p - 2)``, so the loss is in fact a
    parabola below ``1 / cap``. For p > 1 a line search sizes every step. For p = 1 it stretches steps
    only after the first hundred, where the plain algorithm would crawl.

    With p <= 1 it survives corrupted responses that are spread over the rows, but **not bad leverage**,
    nor an adversary who picks the rows; without a penalty, it warns if it seems to have broken down. Rows
    of X that hold a missing-value code such as -9999 are left out, with a warning. A step is one or two
    passes over X, and noisy data take tens to hundreds of steps. Prefer `robust_regression` unless this
    loss is the point.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, callback, progress, nan_policy
        As in `robust_regression`.
    p : float
        Above 0. Below 1 the loss is not convex, and the answer is a local minimum; unless `cap` is given,
        the cap then grows as in `staged_irls`, which finds better ones. Above 1 there is no robustness.
    cap : float, optional
        In units of 1 / y; for p = 1, the largest weight. By default, 1e12 over the spread of y. It is
        lowered to where residuals are only rounding.
    l1, l2 : float
        As in `least_squares`.
    init : array, optional
        Starting `params`. By default, least squares without the wildest responses.
    max_iter : int
    tol : float
        Stop when a step moves the fitted values by less than this share of the median residual, and
        the loss does not keep falling along it.
    rng : int, numpy.random.Generator or None
        Draws the sample on which convergence and breakdown are checked.

    Returns
    -------
    RegressionResult
        Its `weights` are the last step's, divided by the cap (for p > 2, by the largest).

    Examples
    --------
    >>> x = np.arange(9.0)
    >>> y = 1 + 2 * x + [0.01, -0.01, 0, 50, 0.01, 0, -0.01, 0.01, 0]
    >>> irls(x, y).params.round(1)
    array([1., 2.])
    """
    driver = Driver(max_iter, callback, "raise max_iter or tol, lower cap, or use robust_regression", progress)
    p = check_number("p", p, 0, np.inf, open_low=True)
    corner = None if cap is None else 1 / check_number("cap", cap, 0, np.inf, open_low=True)
    data = X, y, sample_weight, fit_intercept, nan_policy
    growth = 2.0 if p < 1 and cap is None else None
    return _fit("irls", data, Penalty.checked(l1, l2), init, driver, tol, rng, p=p, corner=corner, growth=growth)


@entry_point
def staged_irls(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    growth: float = 2.0,
    l1: float = 0.0,
    l2: float = 0.0,
    init: ArrayLike | None = None,
    max_iter: int = 1000,
    tol: float = 1e-6,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> RegressionResult:
    """Least absolute deviations by IRLS with a growing cap: STIR (Mukhoty, Gopakumar, Jain and Kar, 2019).

    It minimises what `irls` does with p = 1, and has the same limits. The cap starts at 1 over the
    root-mean-square residual, and is multiplied by `growth` whenever a step moves the fitted values by
    less than ``1 / cap``. No row can then hold the fit by being fitted exactly, so a start on an
    adversary's fake model costs no more than any other. A step is one pass over X.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, callback, progress, nan_policy
        As in `robust_regression`.
    growth : float
        Above 1. A large one ends the staging early, and gives `irls`.
    l1, l2, init, max_iter, tol, rng
        As in `irls`.

    Returns
    -------
    RegressionResult
        Its `weights` are the last step's, divided by the cap.

    Examples
    --------
    Three of ten rows follow the slope -3, and the fit starts there.

    >>> x = np.arange(1.0, 11.0)
    >>> y = np.where(x % 3 == 0, -3 * x, 2 * x + 0.01 * np.sin(x))
    >>> staged_irls(x, y, init=[-3], fit_intercept=False).coef.round(2)
    array([2.])
    """
    driver = Driver(max_iter, callback, "raise max_iter, tol or growth, or use robust_regression", progress)
    growth = check_number("growth", growth, 1, np.inf, open_low=True)
    data = X, y, sample_weight, fit_intercept, nan_policy
    return _fit("staged_irls", data, Penalty.checked(l1, l2), init, driver, tol, rng, p=1.0, corner=None, growth=growth)


def _fit(
    name: str,
    data: tuple[Any, Any, Any, bool, str],
    penalty: Penalty,
    init: ArrayLike | None,
    driver: Driver,
    tol: float,
    rng: Seed,
    *,
    p: float,
    corner: float | None,
    growth: float | None,
) -> RegressionResult:
    tol = check_number("tol", tol, 0, np.inf)
    generator = as_generator(rng)
    problem = prepare(*data, generator, searches=not penalty, penalised=bool(penalty))
    sentinels = announced_sentinels(problem, name)
    screened = None if penalty else screen(problem, sentinels)
    problem = problem if screened is None else screened.problem
    spread = location_and_spread(problem.sample.y)[1]
    corner = spread / WEIGHT_RANGE if corner is None else corner

    solve = WeightedSolve(problem.without(sentinels), penalty)
    if init is not None:
        model = initial_model(problem, init)
    else:
        model = _penalised_start(solve, PowerLoss(p, spread)) if penalty else plain_start(solve)
    run = driver.run(Reweighting(solve, p, corner, tol, growth).steps(model), problem.params_of)
    if run.converged and corner <= 1e-9 * spread and p < 2 and not penalty.l2:
        run = run._replace(state=run.state._replace(model=_without_truncation(solve, run.state.model, corner)))
    return conclude(name, problem, solve, run, sentinels, screened if p <= 1 else None, generator)


def conclude(
    name: str,
    problem: Problem,
    solve: WeightedSolve,
    run: Run[Iterate],
    sentinels: np.ndarray | None,
    screened: Screened | None,
    rng: np.random.Generator,
) -> RegressionResult:
    """Report a run of IRLS, and with `screened` check whether it has broken down."""
    (model, factor), n_iter, converged = run
    residuals = problem.residuals(model, solve.residuals)
    solve.weights /= max(largest_present(solve.problem, solve.weights), 1.0)
    mixture = mixture_at(solve.problem.with_freedom(solve.freedom(model)), model, residuals)
    fit = Fit(model, residuals, solve.weights, mixture.scale, factor)
    flags = check_breakdown(name, screened, residuals, rng) if converged else Flag.NONE
    outliers = distant_rows(problem, fit, mixture.cutoff)
    inference = PENALISED if solve.penalty else _NO_INFERENCE
    return report(problem, fit, outliers, n_iter, converged, inference, left_out=sentinels, flags=flags)


def _penalised_start(solve: WeightedSolve, loss: PowerLoss) -> np.ndarray:
    """One step from a flat fit, with a corner so wide that no row is held where it is."""
    model = solve.problem.flat_model()
    term = loss.term if loss.p < 2 else RowTerm(UNIT)
    return model + solve.step(model, term, strength=loss.strength).change


def _without_truncation(solve: WeightedSolve, model: np.ndarray, corner: float) -> np.ndarray:
    """If only the corner keeps the model from an exact fit, that fit; otherwise the model."""
    problem = solve.problem.with_support(model) if solve.penalty else solve.problem
    solve = WeightedSolve(problem)
    exact = refit_near_rows(solve, model, 1e4 * corner)
    is_majority = problem.total_of(solve.weights) >= problem.majority
    return exact if is_majority and mixture_at(problem, exact, solve.residuals).scale == 0 else model
