"""The public function: weigh the rows, and then fit `glm` to them."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ...._ending import Flag, announce
from ...._input.options import NanPolicy, Seed, as_generator, check_number
from ...._iterate.driver import Callback, Driver
from ...._runtime.settings import entry_point
from ...._runtime.warnings import warn
from ..._ending.groups import warn_of_distinct_group
from ..._linalg.collinearity import screen
from ..._linalg.elastic_net import Penalty
from ..._model.problem import Problem
from ..._model.study import CovType, Options, WeightType
from ..._starts.leverage import far_rows
from ..ending import finish
from ..families import Likelihood, LinkName
from ..fit import maximise
from ..response import prepare_glm
from ..result import GLMResult
from .background import ORDINARY
from .errors import robust_errors
from .mixture import Law
from .weights import Verdict, strongest_columns, weigh

RobustFamily = Literal["binomial", "poisson", "negative_binomial", "gamma"]

_INSTEAD = {
    "gaussian": "use robust_regression",
    "inverse_gaussian": "use family='gamma', or glm",
    "tweedie": "use glm, or fit whether y is 0 as 'binomial' and the positive amounts as 'gamma'",
}
_TABULATED = 2 / 3  # distinct rows of X for each row; a frequency table of labels has a half
_FEW_COPIES = 5
_MANY = 0.2  # of the rows
_CHANCE = 3.0  # standard errors by which the estimated share may exceed a stated `contamination`


@entry_point
def robust_glm(
    X: ArrayLike,
    y: ArrayLike,
    *,
    family: RobustFamily,
    link: LinkName | None = None,
    contamination: float | None = None,
    offset: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    l1: float = 0.0,
    l2: float = 0.0,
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

    It weighs the rows, and then fits `glm` to them. A row may come from a background, a histogram of y alone, in
    place of the model; and rows that lie apart in X are left out if they pull the fit away from the others. Each
    departure must be earned, so clean data give the fit of `glm`, also if they are overdispersed or have a long tail.

    Bad rows that overlap the honest ones, such as flipped labels or a second model, look like a model that fits
    badly. They are kept, with a warning if it matters, unless `contamination` says that rows are corrupt. The method
    is a heuristic, and assumes that most rows follow the model. It costs a search that does not grow with n, and a
    few passes over X beyond those of `glm`.

    Parameters
    ----------
    X, y, link, offset, trials, fit_intercept, l1, l2, max_iter, tol, callback, progress, nan_policy
        As in `glm`. Counts should be whole numbers, and proportions need `trials`.
    family : {"binomial", "poisson", "negative_binomial", "gamma"}
    contamination : float, optional
        Says that rows are corrupt, and gives an upper bound on their share, under 0.5. A background may then overlap
        the model. If the fit finds more, it warns and has ``converged=False``.
    sample_weight : (n,) array, optional
        As in `glm`. In choosing the outliers a row is one piece of evidence, whatever its weight.
    cov_type, clusters, lags, n_boot, weight_type
        As in `least_squares`, but for "precision". Unasked, the errors are "HC1". They allow for a background that
        overlaps the model, but not for the choice of the outliers.
    rng : int, numpy.random.Generator or None
        As in `robust_regression`.

    Returns
    -------
    GLMResult
        It is the fit of `glm` with `weights` times `sample_weight`. A weight is 0 or 1, or where a background overlaps
        the model, the probability that the row follows the model. `outliers` marks the rows of weight 0, and those
        under 1/2 whose deviance residual is beyond 2.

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
    penalty = Penalty.checked(l1, l2)
    driver = Driver(max_iter, callback, "raise max_iter or tol", progress)
    generator = as_generator(rng)
    tol = None if tol is None else check_number("tol", tol, 0, np.inf)
    contamination = None if contamination is None else check_number("contamination", contamination, 0, 0.5)
    options = Options(cov_type, clusters, lags, n_boot, weight_type)
    problem, classes = prepare_glm(
        X, y, likelihood, offset, trials, sample_weight, fit_intercept, nan_policy, generator, options,
        penalised=bool(penalty),
    )  # fmt: skip
    problem = _with_whole_counts(problem, likelihood)
    evidence = _as_evidence(problem, generator)
    evidence = strongest_columns(evidence, generator) if penalty else evidence
    far = far_rows(evidence)
    problem = problem if penalty else screen(problem, far).problem
    law = Law.of(evidence, likelihood)._replace(is_stated=bool(contamination), is_penalised=bool(penalty))
    verdict = weigh(evidence, far, law, generator)

    weights = verdict.weights
    kept = problem if weights.min() == 1 else problem.with_counts(problem.counted(weights), generator)
    errors = partial(robust_errors, problem, verdict)
    run, found = maximise(kept, likelihood, penalty, None, tol, driver, generator, errors)
    found = found._replace(
        weights=weights,
        outliers=verdict.outside | (weights == 0) | ((weights < 0.5) & (verdict.halves > ORDINARY)),
        dispersion=found.dispersion if likelihood.is_negative_binomial else found.goodness.pearson,
        flags=Flag.NONE if found.separating is not None else _breakdown(evidence, verdict, contamination),
    )
    if contamination is None and not found.flags:
        _warn_of_doubts(evidence, verdict, found.outliers, problem.y - likelihood.link.to_mean(found.eta))
    log_alpha = verdict.fit.objective.log_alpha(verdict.fit.nuisance)
    alpha = 0.0 if law.has_labels or log_alpha <= law.least_log_alpha else float(np.exp(log_alpha))
    n_outside = int(np.count_nonzero(problem.counted(verdict.outside)))
    return finish(problem, likelihood, classes, run, found, _noise_alpha=alpha, _n_outside=n_outside)


def _as_evidence(problem: Problem, rng: np.random.Generator) -> Problem:
    """Each row once, whatever its weight. A frequency table's counts hold the law of y, and stay.

    So do a few copies, which the search discounts, so that they give the fit of the repeated rows.
    """
    counts = problem.counts
    if counts is None:
        return problem
    if problem.study.counts_are_copies and np.array_equal(counts, np.rint(counts)):
        places = problem.product(np.cos(np.arange(problem.size)))[counts > 0]
        if counts.max() <= _FEW_COPIES or len(np.unique(places)) < _TABULATED * len(places):
            return problem
    return problem.with_counts(np.sign(counts), rng)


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
    if problem.trials is not None and not problem.counted(problem.trials > 1).any():
        return replace(problem, trials=None)
    return problem


def _breakdown(problem: Problem, verdict: Verdict, contamination: float | None) -> Flag:
    law = verdict.fit.objective.law
    outside = problem.counted(verdict.outside).sum() / problem.total
    lost = problem.counted(1 - verdict.weights).sum() / problem.total - outside
    if lost > (1 - outside) * law.most_odds / (1 + law.most_odds):
        return announce(Flag.MISFIT)
    share = outside + lost / (1 + law.has_labels)  # half of a background of labels is right by chance
    if contamination is not None and share > contamination + _CHANCE * (share / problem.n_present) ** 0.5:
        return announce(Flag.OVER_CONTAMINATION, share=share, contamination=contamination)
    return Flag.NONE


def _warn_of_doubts(problem: Problem, verdict: Verdict, outliers: np.ndarray, residuals: np.ndarray) -> None:
    """Of rejected rows that may be honest, and of kept rows that may be corrupt."""
    share = problem.counted(outliers & (residuals < 0)).sum() / problem.total
    if not warn_of_distinct_group(problem, outliers, residuals) and share > _MANY:
        announce(Flag.LOW_ROWS_REJECTED, share=share)
    if verdict.has_rival:
        announce(Flag.RIVAL_IF_CORRUPT)
