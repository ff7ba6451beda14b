"""The public function: weigh the rows, and then fit `glm` to them."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ...._ending import Flag, announce
from ...._input.alignment import Classes
from ...._input.options import NanPolicy, Seed, as_generator, check_number
from ...._iterate.driver import Callback, Driver
from ...._runtime.settings import entry_point
from ...._runtime.warnings import warn
from ..._inference.intervals import Inference
from ..._inference.sandwich import PENALISED
from ..._linalg.collinearity import screen
from ..._linalg.elastic_net import Penalty
from ..._model.problem import Problem
from ..._model.study import CovType, Options, WeightType
from ..._report.groups import majority_tie, warn_of_distinct_group
from ..._starts.leverage import far_rows
from ..ending import report_glm
from ..families import Family, LinkName
from ..maximum import Maximum, maximise, score_equations
from ..response import prepare_glm
from ..result import GLMResult
from .errors import robust_inference
from .mixture import mixture_spec
from .weights import Weighting, strongest_columns, weigh

RobustFamily = Literal["binomial", "poisson", "negative_binomial", "gamma"]

_INSTEAD = {
    "gaussian": "use robust_regression",
    "inverse_gaussian": "use family='gamma', or glm",
    "tweedie": "use glm, or fit whether y is 0 as 'binomial' and the positive amounts as 'gamma'",
}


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
    unit: Any = None,
    time: Any = None,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> GLMResult:
    """Logistic, count and Gamma regression that survive bad responses and bad leverage, with nothing to tune.

    It weighs the rows, and then fits `glm` to them. A row may come from a background, a histogram of y alone, in
    place of the model; and rows that lie apart in X are left out if they pull the fit away from the others. Each
    extension is used only if it raises the penalised likelihood, so most clean data give the fit of `glm`, also if they
    are smoothly overdispersed. Excess zeros, or a distinct group of high counts, can be rejected though they are valid.

    Bad rows that overlap the inliers, such as flipped labels or a second model, look like a model that fits
    badly. They are kept, with a warning if it matters, unless `contamination` says that rows are corrupt. The method
    is a heuristic, and assumes that most rows follow the model. It costs a search that does not grow with n, and a
    few passes over X beyond those of `glm`.

    Parameters
    ----------
    X, y, link, offset, trials, fit_intercept, l1, l2, max_iter, tol, callback, progress, nan_policy
        As in `glm`. Counts should be whole numbers, and proportions need their trials.
    family : {"binomial", "poisson", "negative_binomial", "gamma"}
    contamination : float, optional
        Says that rows are corrupt, and gives an upper bound on their share, under 0.5. A background may then overlap
        the model. If the fit finds more, it warns and has ``converged=False``.
    sample_weight : (n,) array, optional
        As in `glm`. In choosing the outliers a row is one piece of evidence, whatever its weight.
    cov_type, clusters, lags, n_boot, weight_type, unit, time
        As in `least_squares`, but for "precision". By default the errors are "HC1", or with `clusters` "CR2". They
        allow for a background that overlaps the model, but not for the choice of the outliers.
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
    checked = Family.checked(family, link)
    penalty = Penalty.checked(l1, l2)
    driver = Driver(max_iter, callback, "raise max_iter or tol", progress)
    generator = as_generator(rng)
    tol = None if tol is None else check_number("tol", tol, 0, np.inf)
    contamination = None if contamination is None else check_number("contamination", contamination, 0, 0.5)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, None, unit, time).preferring_cr2()
    problem, classes = prepare_glm(
        X, y, checked, offset, trials, sample_weight, fit_intercept, nan_policy, generator, options,
        penalised=bool(penalty),
    )  # fmt: skip
    if problem.study.weight_type == "precision":
        raise ValueError("robust_glm takes no precision weights; give totals as y, with their trials or offset")
    problem = _with_whole_counts(problem, checked)
    evidence = _as_evidence(problem, generator)
    evidence = strongest_columns(evidence, generator) if penalty else evidence
    far = far_rows(evidence)
    problem = problem if penalty else screen(problem, far).problem

    weighting = weigh(evidence, far, mixture_spec(evidence, checked, bool(contamination), bool(penalty)), generator)
    weights = weighting.weights
    kept = problem if weights.min() == 1 else problem.with_counts(problem.counted(weights), generator)
    found = maximise(kept, checked, penalty, None, tol, driver, generator)
    inference = PENALISED if penalty else robust_inference(problem, weighting, kept, score_equations(kept, found))
    flags = _diagnose(evidence, weighting, found, contamination)
    return _report(problem, weighting, found, inference, flags, classes)


def _report(
    problem: Problem, weighting: Weighting, found: Maximum, inference: Inference | str, flags: Flag, classes: Classes
) -> GLMResult:
    fit = weighting.fit
    is_overdispersed = not fit.spec.has_labels and fit.nuisance[1] > fit.spec.log_alpha_range[0]
    if not found.family.is_negative_binomial:
        found = found._replace(dispersion=found.goodness.pearson)
    return report_glm(
        problem, found, weighting.weights, weighting.outliers, inference, flags, classes=classes,
        _noise_alpha=fit.alpha if is_overdispersed else 0.0,
        _n_outside=int(np.count_nonzero(problem.counted(weighting.outside))),
    )  # fmt: skip


def _as_evidence(problem: Problem, rng: np.random.Generator) -> Problem:
    """Each row once, whatever its weight. A frequency table's counts stay, as they hold the distribution of y.

    So do up to five copies, which the search discounts, so that they give the fit of the repeated rows.
    """
    counts = problem.counts
    if counts is None:
        return problem
    if problem.study.counts_are_copies and np.array_equal(counts, np.rint(counts)):
        places = problem.product(np.cos(np.arange(problem.size)))[counts > 0]
        # A frequency table of labels has two rows for each distinct row of X.
        if counts.max() <= 5 or len(np.unique(places)) < 2 / 3 * len(places):
            return problem
    return problem.with_counts(np.sign(counts), rng)


def _with_whole_counts(problem: Problem, family: Family) -> Problem:
    """The mixture compares probabilities, so most responses must be whole counts. Single trials are labels."""
    if family.name == "gamma":
        return problem
    trials = 1.0 if problem.trials is None else problem.trials[problem.sample.indices]
    counts = problem.sample.y * trials
    counts = counts[(counts > 0) & ((counts < trials) | (not family.is_binomial))]
    if np.count_nonzero(np.abs(counts - np.rint(counts)) > 1e-6) > len(counts) / 2:
        if family.is_binomial:
            raise ValueError("robust_glm cannot judge proportions without their sizes; pass successes and trials")
        warn(
            "y does not hold whole numbers, but robust_glm judges it as counts, so its units matter; "
            "pass counts with their exposure in offset, or use family='gamma'"
        )
    if problem.trials is not None and not problem.counted(problem.trials > 1).any():
        return replace(problem, trials=None)
    return problem


def _diagnose(problem: Problem, weighting: Weighting, found: Maximum, contamination: float | None) -> Flag:
    spec = weighting.fit.spec
    outside = problem.share_of(weighting.outside)
    background = problem.share_of(1 - weighting.weights) - outside
    if found.separating is None and background > (1 - outside) * spec.most_odds / (1 + spec.most_odds):
        return announce(Flag.MISFIT)
    if contamination is not None:
        # Half of a background of labels is right by chance. Any other may overlap the inliers, which blurs its share.
        rejected = problem.share_of(weighting.weights < 0.5)
        share = outside + background / 2 if spec.has_labels else rejected
        if found.separating is None and share > contamination + 3 * (share / problem.n_present) ** 0.5:  # 3 errors
            return announce(Flag.OVER_CONTAMINATION, share=share, contamination=contamination)
        return Flag.NONE
    # Warn of rejected rows that may be valid, and of kept rows that may be corrupt.
    flags = Flag.NONE
    residuals = problem.y - found.family.link.to_mean(found.eta)
    share = problem.share_of(weighting.outliers & (residuals < 0))
    tie = None if spec.has_labels else majority_tie(problem)
    if tie is not None and (rejected := problem.share_of(weighting.outliers)) > 0.75 * (1 - tie["share"]):
        flags = announce(
            Flag.DISTINCT_GROUP, share=rejected, traits=f"lie off the commonest response, {tie['value']:g}"
        )
    elif not warn_of_distinct_group(problem, weighting.outliers, residuals) and share > 0.2:
        flags = announce(Flag.LOW_ROWS_REJECTED, share=share)
    return flags | announce(Flag.RIVAL_IF_CORRUPT) if weighting.has_rival else flags
