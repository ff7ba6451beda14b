"""The public function: a search on a sample, and a finish on all rows."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ....._input.options import NanPolicy, Seed, as_generator, check_number
from ....._iterate.driver import Callback, Driver
from ....._runtime.settings import entry_point
from ....._runtime.warnings import warn
from .....kernels._passes.densities import POSTERIOR
from .....kernels._passes.families import HALF_DEVIANCE
from ...._engine.fit import Fit, as_steps
from ...._engine.subsample import subsample
from ...._inference.sandwich import infer
from ...._linalg.collinearity import screen
from ...._model.problem import Problem
from ...._model.study import CovType, Options, WeightType
from ...._starts.leverage import far_rows
from ..ending import Findings, finish
from ..families import Likelihood, LinkName
from ..goodness import judge
from ..response import prepare_glm
from ..result import GLMResult
from ..rows import describe, linear_predictors, totals_at
from .background import Candidate, Choice, compare
from .errors import equations_of
from .mixture import Law, Mixture
from .search import search, searched_rows
from .starts import trimmed_start

RobustFamily = Literal["binomial", "poisson", "negative_binomial", "gamma"]

_INSTEAD = {
    "gaussian": "use robust_regression",
    "inverse_gaussian": "use family='gamma', or glm",
    "tweedie": "use glm, or fit whether y is 0 as 'binomial' and the positive amounts as 'gamma'",
}
_ORDINARY = 2.0  # a row with a smaller deviance residual is no outlier, even where the background is the likelier
_CLOSE_CALL = 10.0  # in log-likelihood; more rows then settle whether there is a background
_SLIGHT_GAIN = 2.0
_ACCURACY = 0.1  # standard errors, that the last step on many rows may leave
_CELLS_PER_ERROR = 2e6  # with fewer cells a pass is cheap, and the last step is held under one standard error
_FROM_SUBSAMPLE = 0.3  # the tolerance there


@entry_point
def robust_glm(
    X: ArrayLike,
    y: ArrayLike,
    *,
    family: RobustFamily,
    link: LinkName | None = None,
    offset: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    max_iter: int = 500,
    tol: float | None = None,
    callback: Callback | None = None,
    progress: bool = False,
    cov_type: CovType | None = None,
    clusters: Any = None,
    lags: int | None = None,
    n_boot: int = 200,
    weight_type: WeightType | None = None,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> GLMResult:
    """Logistic, count and Gamma regression that survive bad responses and bad leverage, with nothing to tune.

    It is maximum likelihood with two guards, each used only if the data pay for it. A row may come from a
    background, a histogram of y alone, in place of the model. And rows that lie apart in X are left out if they
    pull the fit away from the others. Clean data give nearly the fit of `glm`.

    Counts get a negative binomial law and proportions a widened binomial, so overdispersed rows are not outliers;
    "poisson" and "negative_binomial" give the same coefficients. It assumes that most rows follow the model. The
    method is a heuristic. Labels that are flipped at random look honest, so they still cost accuracy, and at 30% the
    fit is often no better than `glm`'s. The cost is a search that does not grow with n, and a few passes over X.

    Parameters
    ----------
    X, y, link, offset, trials, sample_weight, fit_intercept, max_iter, callback, progress, nan_policy
        As in `glm`. Counts should be whole numbers, and proportions need `trials`.
    family : {"binomial", "poisson", "negative_binomial", "gamma"}
    tol : float, optional
        Stop after a step of under this many standard errors. By default 1e-5 when the search sees all rows. With
        more it grows, while the last step still leaves at most about a tenth of a standard error.
    cov_type, clusters, lags, n_boot, weight_type
        As in `least_squares`, but for "precision". Unasked, the errors are "HC1". They allow for the fitted
        background, but not for the choice of the guards.
    rng : int, numpy.random.Generator or None
        As in `robust_regression`.

    Returns
    -------
    GLMResult
        Its `weights` are the probabilities that the rows follow the model, and its means are those of such rows.
        `outliers` marks the rows that are left out, and those under 1/2 whose deviance residual is beyond 2.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> X = rng.standard_normal((1000, 2))
    >>> y = rng.poisson(np.exp(2 + X @ [0.5, -0.3]))
    >>> y[:300] = 9999
    >>> fit = robust_glm(X, y, family="poisson")
    >>> fit.params.round(1), int(fit.outliers.sum())
    (array([ 2. ,  0.5, -0.3]), 300)
    """
    if isinstance(family, str) and family in _INSTEAD:
        raise ValueError(f"robust_glm does not cover the {family} family; {_INSTEAD[family]}")
    if weight_type == "precision":
        raise ValueError("robust_glm takes no precision weights; give totals as y, with their trials or offset")
    likelihood = Likelihood.checked(family, link)
    driver, generator = Driver(max_iter, callback, "raise max_iter or tol", progress), as_generator(rng)
    tol = None if tol is None else check_number("tol", tol, 0, np.inf)
    options = Options(cov_type, clusters, lags, n_boot, weight_type)
    problem, classes = prepare_glm(
        X, y, likelihood, offset, trials, sample_weight, fit_intercept, nan_policy, generator, options
    )
    screened = screen(_with_whole_counts(problem, likelihood), far_rows(problem))
    problem, outside, law = screened.problem, screened.far, Law.of(screened.problem, likelihood)

    few = searched_rows(problem.without(outside), generator)
    cores, choice = search(few, law, trimmed_start(screened, law, generator))
    for core in cores:
        outside = core.excluded(problem) if outside is None else outside | core.excluded(problem)
    inner = problem.without(outside)
    tol = _default_tolerance(problem) if tol is None else tol
    for start in _on_more_rows(inner, choice, generator), choice.plain:
        objective = Mixture(law, start.objective.bins, is_final=True)
        run = driver.run(as_steps(objective.climb(inner, start.model, tol, start.nuisance)), problem.params_of)
        # A background of labels that leaves the others separated has only traded a slope for a step.
        if not (law.has_labels and len(objective.bins) and objective.separating is not None):
            break

    found = _findings(inner, likelihood, objective, run.state, outside)
    if not isinstance(found.inference, str):
        found = found._replace(inference=found.inference._replace(n_rows=problem.total))
    log_alpha = objective.log_alpha(np.append(1.0, run.state.shape))
    alpha = 0.0 if law.has_labels or log_alpha <= law.least_log_alpha else float(np.exp(log_alpha))
    n_outside = problem.n_present - inner.n_present
    return finish(problem, likelihood, classes, run, found, _noise_alpha=alpha, _n_outside=n_outside)


def _default_tolerance(problem: Problem) -> float:
    """The last step is taken, and Newton's leaves an error of about its square over the root of n."""
    n, p = problem.rows.n, len(problem.free)
    return (
        1e-5 if problem.sample.is_whole else float(min(n * p / _CELLS_PER_ERROR, (_ACCURACY * (n / p) ** 0.5) ** 0.5))
    )


def _with_whole_counts(problem: Problem, likelihood: Likelihood) -> Problem:
    """The guards compare probabilities, so most responses must be what the family counts. Single trials are labels."""
    if likelihood.name == "gamma":
        return problem
    trials = 1.0 if problem.trials is None else problem.trials[problem.sample.indices]
    counts = problem.sample.y * trials
    counts = counts[(counts > 0) & ((counts < trials) | (not likelihood.is_binomial))]
    if np.count_nonzero(np.abs(counts - np.rint(counts)) > 1e-6) > len(counts) / 2:
        if likelihood.is_binomial:
            raise ValueError("robust_glm cannot judge proportions without their sizes; pass successes and trials")
        warn(
            "y does not hold whole numbers, but robust_glm judges it as counts, so its units matter; "
            "pass counts with their exposure in offset, or use family='gamma'"
        )
    if (
        problem.trials is not None
        and not (problem.counted(problem.trials) > problem.counted(np.ones_like(problem.y))).any()
    ):
        return replace(problem, trials=None)
    return problem


def _on_more_rows(problem: Problem, choice: Choice, rng: np.random.Generator) -> Candidate:
    """Bring the sample's fit nearer to that of all rows, and let more rows settle a close call."""
    if problem.sample.is_whole:
        return choice.best
    more = subsample(problem, rng)
    if choice.evidence < _CLOSE_CALL and choice.plain.loss - choice.mixed.loss > _SLIGHT_GAIN:
        judges = more or problem
        return compare(judges, choice.plain.refitted(judges), choice.mixed.refitted(judges)).best
    return choice.best if more is None else choice.best.refitted(more, _FROM_SUBSAMPLE)


def _findings(
    problem: Problem, likelihood: Likelihood, objective: Mixture, fit: Fit, outside: np.ndarray | None
) -> Findings:
    nuisance, eta = np.append(1.0, fit.shape), linear_predictors(problem, fit.model)
    term, alpha = objective.term(nuisance), float(np.exp(objective.log_alpha(nuisance)))
    weights, halves = describe(problem.y, problem.trials, eta, term, (POSTERIOR, HALF_DEVIANCE))
    if likelihood.name == "gamma":
        halves /= alpha
    elif problem.trials is not None:
        halves /= 1 + alpha * (problem.trials - 1)
    outliers = (weights < 0.5) & ~(halves <= _ORDINARY**2 / 2)
    if outside is not None:
        weights[outside], outliers[outside] = 0.0, True

    counts = problem.counted(weights)
    kept = replace(problem, counts=counts, total=float(counts.sum()))
    own_alpha = alpha if likelihood.is_negative_binomial else None
    totals = totals_at(kept.response._replace(offset=eta), likelihood.term(own_alpha))
    goodness = judge(kept, likelihood, own_alpha, totals, problem.n_params)
    method = f"{likelihood.family.title} regression, {likelihood.link_name} link, robust"
    return Findings(
        eta,
        weights,
        outliers,
        objective.separating,
        goodness,
        dispersion=alpha if likelihood.name in ("gamma", "negative_binomial") else goodness.pearson,
        scale=alpha**0.5 if likelihood.name == "gamma" else 1.0,
        n_params=problem.n_params,
        inference=infer(problem, equations_of(problem, objective, fit, eta, method)),
        breakdown=_breakdown(problem, objective, kept.total),
    )


def _breakdown(problem: Problem, objective: Mixture, n_kept: float) -> str | None:
    if objective.is_full or n_kept < problem.total / (1 + objective.law.most_odds):
        return (
            "the model does not seem to describe most of the rows, so the fit cannot be trusted; check the family, the "
            "offset and the columns, and if y is mostly zeros fit whether it is 0 and the other rows apart"
        )
    if objective.abandoned is not None:
        return (
            f"{problem.describe(objective.abandoned)} of X: the fit rejects all the rows that would determine the "
            "coefficient, so it means nothing; look at those rows, or merge their level with another"
        )
    return None
