"""Generalised linear models by maximum likelihood."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._input.options import NanPolicy, Seed, as_generator, check_number
from ..._iterate.driver import Callback, Driver, Run
from ..._runtime.settings import entry_point
from .._engine.fit import Descent, Fit, as_steps, settle
from .._inference.basis import factor_weighted
from .._inference.equations import REFIT_TOLERANCE, Classical, Equations, Index, RowScores
from .._inference.intervals import Inference
from .._inference.sandwich import PENALISED, infer
from .._linalg.collinearity import drop_collinear, factor_design, screen
from .._linalg.elastic_net import Penalty
from .._linalg.weighted_solve import WeightedSolve
from .._model.problem import Problem, initial_model
from .._model.study import CovType, Options, WeightType
from .boundary import descend_within_bounds
from .ending import Findings, finish
from .families import FamilyName, Likelihood, LinkName
from .goodness import judge, weight_unit
from .objective import Deviance
from .response import prepare_glm
from .result import GLMResult
from .rows import describe, linear_predictors, totals_at
from .start import approach, cold_start, first_nuisance
from .terms.families import EXPECTED, OBSERVED, SCORE

Errors = Callable[[Problem, Equations], Inference | str]

_MANY_CELLS = 200_000  # from here on a pass costs more than the digits that it adds are worth
_LOOSEST = 0.2


@entry_point
def glm(
    X: ArrayLike,
    y: ArrayLike,
    *,
    family: FamilyName,
    link: LinkName | None = None,
    offset: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    power: float = 1.5,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    l1: float = 0.0,
    l2: float = 0.0,
    init: ArrayLike | None = None,
    max_iter: int = 200,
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
) -> GLMResult:
    """Logistic, Poisson and other generalised linear regression, by maximum likelihood. Bad rows can ruin it.

    It minimises ``deviance + l1 * sum(abs(coef)) + l2 * sum(coef**2)``, where the link of each row's mean is
    ``intercept + X @ coef + offset`` (Nelder and Wedderburn, 1972). Newton's method does so, and halves any step
    that does harm. On many rows it starts from the fit to a subsample, and then needs one Gram matrix of X.

    If columns separate the outcomes, or mark off a level of only zeros, no maximum exists. The fit then warns,
    names them, and has the status "separated".

    Parameters
    ----------
    X, sample_weight, fit_intercept, max_iter, callback, progress, nan_policy
        As in `robust_regression`.
    y : (n,) array
        For the binomial: booleans, proportions, or two labels. The later one, in sorted order or in that of
        the categories, stands for 1.
    family : {"binomial", "poisson", "negative_binomial", "gamma", "inverse_gaussian", "tweedie", "gaussian"}
        The negative binomial's variance is ``mean + alpha * mean**2``, and alpha is fitted too.
    link : str, optional
        For the binomial "logit" (the default), "probit", "cloglog", "log" or "identity". For the others "log" (the
        default, but for the Gaussian), "identity" or "sqrt"; for amounts also "inverse" and "inverse_squared".
    offset : (n,) array or float, optional
        Added to the linear predictor: for a rate, the log of the exposure.
    trials : (n,) array or float, optional
        With these, a binomial y counts successes.
    power : float
        The Tweedie family's variance is proportional to ``mean**power``.
    l1, l2, cov_type, clusters, lags, n_boot, weight_type, absorb, rng
        As in `least_squares`. Classical errors use the expected information, and a sandwich the observed one. An
        absorbed level whose y is all zeros, or all of one label, is left out with a warning.
    init : array, optional
        Starting values for `params`. None are needed.
    tol : float, optional
        Stop after a step of under this many standard errors. By default 1e-8. From 200,000 cells of X on it
        grows to 0.2, since Newton's last step then leaves under a hundredth of a standard error.

    Returns
    -------
    GLMResult

    Examples
    --------
    >>> dose, deaths = [0, 1, 2, 3, 4], [1, 4, 9, 15, 19]
    >>> fit = glm(dose, deaths, family="binomial", trials=20)
    >>> fit.params.round(2), fit.predict([2.5]).round(2)
    (array([-2.89,  1.37]), array([0.63]))
    """
    likelihood = Likelihood.checked(family, link, power)
    penalty = Penalty.checked(l1, l2)
    advice = "raise max_iter, try another link, or look for wild values in X and y"
    driver = Driver(max_iter, callback, advice, progress)
    generator = as_generator(rng)
    tol = None if tol is None else check_number("tol", tol, 0, np.inf)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb)
    problem, classes = prepare_glm(
        X, y, likelihood, offset, trials, sample_weight, fit_intercept, nan_policy, generator, options,
        resident=True, searches=False, penalised=bool(penalty),
    )  # fmt: skip
    if not penalty:
        is_plain = problem.effects is None
        problem = screen(problem, None).problem if is_plain else drop_collinear(problem, factor_design(problem))
    start = None if init is None else initial_model(problem, init)
    return finish(problem, likelihood, classes, *maximise(problem, likelihood, penalty, start, tol, driver, generator))


def maximise(
    problem: Problem,
    likelihood: Likelihood,
    penalty: Penalty,
    start: np.ndarray | None,
    tol: float | None,
    driver: Driver,
    rng: np.random.Generator,
    errors: Errors = infer,
) -> tuple[Run[Fit], Findings]:
    """The fit of `glm`. `errors` turns its estimating equations into standard errors."""
    tol = _default_tolerance(problem, likelihood) if tol is None else tol
    solve = WeightedSolve(problem, penalty)
    objective = Deviance(problem, likelihood, tol)
    run = driver.run(as_steps(_descend(solve, objective, start, tol, rng)), problem.params_of)
    return run, _findings(solve, objective, run.state, run.converged, errors)


def _default_tolerance(problem: Problem, likelihood: Likelihood) -> float:
    """The last step is taken, and Newton's leaves an error of about its square over the root of n."""
    cells = problem.rows.n * len(problem.free)
    if cells < _MANY_CELLS:
        return 1e-8
    if likelihood.is_bounded or likelihood.is_negative_binomial or problem.effects is not None:
        return 1e-6
    return min(_LOOSEST * cells / (50 * _MANY_CELLS), _LOOSEST)


def _descend(
    solve: WeightedSolve, objective: Deviance, start: np.ndarray | None, tol: float, rng: np.random.Generator
) -> Descent:
    likelihood = objective.likelihood
    nuisance = first_nuisance(likelihood)
    if start is None and (steps := approach(solve, likelihood, tol, rng)) is not None:
        near = yield from steps
        start = near.model
        nuisance = np.append(near.scale, near.shape)
    if start is None:
        start = cold_start(solve.problem, likelihood, solve.penalty)
    if likelihood.is_bounded:
        return (yield from descend_within_bounds(solve, objective, start, tol, nuisance))
    return (yield from objective.descend(solve, start, tol, nuisance))


def _findings(solve: WeightedSolve, objective: Deviance, fit: Fit, has_converged: bool, errors: Errors) -> Findings:
    problem = solve.problem
    likelihood = objective.likelihood
    step = objective.last_step
    alpha = float(np.exp(max(fit.shape[0], objective.least_log_alpha))) if len(fit.shape) else None
    eta = linear_predictors(problem, fit.model, solve.residuals)
    totals = solve.totals
    is_newton = has_converged and not (solve.penalty or likelihood.is_bounded or alpha is not None)
    if is_newton and step is not None and not likelihood.family.has_dispersion:
        totals = totals - step.length**2 / 2  # the last pass came before the last step, which gained this much
    else:
        totals = totals_at(problem.response._replace(offset=eta), likelihood.term(alpha))
    n_params = solve.freedom(fit.model)
    goodness = judge(problem, likelihood, alpha, totals, n_params)
    factor = goodness.pearson if likelihood.family.has_dispersion else 1.0
    solve.weights[:] = 1.0
    is_poisson = alpha is not None and fit.shape[0] <= objective.least_log_alpha + 1
    return Findings(
        eta,
        solve.weights,
        np.zeros_like(eta, bool),
        objective.separating,
        goodness,
        dispersion=factor if alpha is None else alpha * (not is_poisson),
        scale=0.0 if likelihood.family.has_dispersion and objective.is_exact else factor**0.5,
        n_params=n_params,
        inference=PENALISED if solve.penalty else _inference(problem, likelihood, fit, eta, alpha, factor, errors),
    )


def _inference(
    problem: Problem,
    likelihood: Likelihood,
    fit: Fit,
    eta: np.ndarray,
    alpha: float | None,
    dispersion: float,
    errors: Errors,
) -> Inference | str:
    """As in R and statsmodels, the negative binomial's alpha is taken as known: it is orthogonal to the means."""
    term = likelihood.term(alpha)

    def row_scores(rows: Index) -> RowScores:
        y, _, _, trials = problem.response.take(rows)
        assert y is not None
        scores, expected, observed = describe(y, trials, eta[rows], term, (SCORE, EXPECTED, OBSERVED))
        return RowScores(scores, expected, None if likelihood.is_natural else observed)

    def refit(drawn: Problem) -> np.ndarray:
        objective = Deviance(drawn, likelihood, REFIT_TOLERANCE, is_final=False)
        nuisance = np.append(fit.scale, fit.shape)
        return settle(objective.descend(WeightedSolve(drawn), fit.model, REFIT_TOLERANCE, nuisance))

    factor = fit.factor
    if not likelihood.is_natural:
        factor = factor_weighted(replace(problem, offset=None), row_scores(slice(None)).weights)
    spread = max(dispersion / weight_unit(problem), np.finfo(np.float64).tiny) ** 0.5
    has_dispersion = likelihood.family.has_dispersion
    is_grouped = bool(problem.study.clusters)
    equations = Equations(
        f"{likelihood.family.title} regression, {likelihood.link_name} link",
        fit.model,
        row_scores,
        spread,
        factor=factor,
        classical=Classical(spread),
        n_kept=None if has_dispersion or problem.total > problem.n_params else problem.n_params + 1,
        freedom=None if has_dispersion or is_grouped else np.inf,
        refit=refit,
    )
    if problem.total <= problem.n_params and (problem.study.cov_type not in (None, "classical") or is_grouped):
        return "the model is saturated, so its residuals show no noise; use cov_type='classical'"
    return errors(problem, equations)
