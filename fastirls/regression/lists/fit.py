"""A short list of regressions, when no model has a majority."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._ending import Flag, announce
from ..._input.options import NanPolicy, Seed, as_generator, check_min_share, check_number
from ..._iterate.driver import Driver, Run
from ..._runtime.settings import entry_point
from ..._stats.peaks import LISTED
from .._engine.exact_fit import fit_exactly
from .._engine.fit import Fit, as_steps, distant_rows
from .._inference.equations import Equations, Index, RowScores
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._inference.sandwich import infer
from .._linalg.collinearity import screen
from .._linalg.weighted_solve import Factor, WeightedSolve
from .._model.problem import Problem
from .._model.setup import prepare_study, read_inputs
from .._model.study import CovType, Options
from .._report.report import report
from .._starts.leverage import far_rows
from .mixture import Component, RegressionMixture, least_scale
from .peeling import peel, search_sample, sized_by_minority

_MOST_COLUMNS = 200
# A heuristic.
_EXPLAINED = 0.5  # of the variance: a model that explains less may be a blend of models that the search missed


@entry_point
def list_regression(
    X: ArrayLike,
    y: ArrayLike,
    *,
    min_share: float,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    effort: float = 1.0,
    max_iter: int = 1000,
    tol: float = 0.1,
    progress: bool = False,
    cov_type: CovType | None = None,
    clusters: Any = None,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> list[RegressionResult]:
    """Every linear model that at least `min_share` of the rows follow, when none need have a majority.

    This is the list-decodable setting of Charikar, Steinhardt and Valiant (2017); the method is a heuristic.
    On a sample, it finds the narrowest window that holds enough rows, tests that the residuals peak there, removes
    those rows and repeats. It then fits all the models together to all rows, as a mixture in which each has its
    own Gaussian noise and some clutter. No noise level is needed.

    Rows that are merely scattered can form an entry too, with a large `scale` and an `r_squared` near 0. Models
    whose fitted values lie within about four scales of each other come out as one.

    The search is almost sure to try a model if ``min_share ** len(params)`` is at least 1e-4, and often finds one
    far beyond that. It warns if it may have missed one. It refuses more than 200 columns.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, max_iter, progress, nan_policy, rng
        As in `robust_regression`.
    min_share : float
        From 0.01 to 1. Shares are estimates, so the list goes down to three quarters of it.
    effort : float
        Multiplies the work that the search may do.
    tol : float
        Stop when further steps would move no model by more than about this many standard errors.
    cov_type, clusters
        As in `least_squares`, but without the bootstrap.

    Returns
    -------
    list of RegressionResult
        The one with the most rows first; empty, with a warning, if there is none. `weights` are the rows' posterior
        probabilities of following that model, so their mean is its share. `outliers` marks the rows that are far from
        it or more likely follow another entry. Standard errors take the other models as known.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(0, 10, 1000)
    >>> y = np.select([np.arange(1000) < 450, np.arange(1000) < 800], [1 + 2 * x, 20 - x], 5.0)
    >>> fits = list_regression(x, y + 0.05 * rng.standard_normal(1000), min_share=0.1)
    >>> np.round([fit.intercept for fit in fits], 1)
    array([ 1., 20.,  5.])
    """
    driver = Driver(max_iter, None, "raise max_iter or tol", progress)
    generator = as_generator(rng)
    min_share = check_min_share(min_share)
    effort = check_number("effort", effort, 0, 1e6, open_low=True)
    tol = check_number("tol", tol, 0, np.inf)
    inputs = read_inputs(X, y, nan_policy, Options(cov_type, clusters), sample_weight=sample_weight)
    problem = prepare_study(inputs, fit_intercept, generator)
    problem = _screened(problem, min_share)

    sample = search_sample(problem, min_share, generator)
    components, sure_share = peel(sample, min_share, effort, generator)
    ratio = problem.total / sample.total
    scaled = [each._replace(n_rows=ratio * each.n_rows, n_clutter=ratio * each.n_clutter) for each in components]
    mixture = RegressionMixture(problem, scaled)
    run = driver.run(mixture.steps(tol, holds_clutter=ratio > 1))
    return _report_list(mixture, run, min_share, sure_share)


def _screened(problem: Problem, min_share: float) -> Problem:
    if problem.rows.d > _MOST_COLUMNS:
        raise ValueError(
            f"X has {problem.rows.d} columns, and the limit of list_regression is {_MOST_COLUMNS}; keep fewer, or use "
            "robust_regression if one model has a majority"
        )
    problem = sized_by_minority(screen(problem, far_rows(problem)).problem, min_share)
    if problem.n_present <= problem.n_params:
        raise ValueError(f"X has {problem.n_present} rows, and any so many fit {problem.n_params} parameters exactly")
    return problem


def _report_list(
    mixture: RegressionMixture, run: Run[None], min_share: float, sure_share: float
) -> list[RegressionResult]:
    """Each row goes to the listed model that it most likely follows, unless it is far from that."""
    problem = mixture.problem
    n_rows, _, n_clutter = mixture.e_step().T
    listed = [k for k in np.argsort(-n_rows, kind="stable") if n_rows[k] >= LISTED * min_share * problem.total]
    strongest = functools.reduce(np.maximum, (mixture.weights[k] for k in listed), 0.0)
    unclaimed = np.ones(problem.rows.n, bool)
    unexplained = 1.0
    results = []
    for k in listed:
        fit = _as_fit(problem, mixture.components[k], mixture.residuals[k], mixture.weights[k])
        members = unclaimed & (mixture.weights[k] == strongest) & ~distant_rows(problem, fit)
        unclaimed &= ~members
        inference = _inference(problem, fit, n_rows[k])
        results.append(report(_about(problem, members), fit, ~members, run.n_iter, run.converged, inference))
        if fit.scale == 0 or results[-1].r_squared >= _EXPLAINED:
            unexplained -= (n_rows[k] + n_clutter[k]) / problem.total
    if min_share < (missed := min(sure_share, 1) * unexplained):
        announce(Flag.LIST_INCOMPLETE, unexplained=unexplained, missed=missed)
    elif not results:
        announce(Flag.EMPTY_LIST, kind="model", min_share=min_share)
    return results


def _about(problem: Problem, members: np.ndarray) -> Problem:
    """R squared is summed about a sampled response, which must not be wild."""
    indices = problem.sample.indices[members[problem.sample.indices]]
    return replace(problem, sample=replace(problem.sample, indices=indices)) if len(indices) else problem


def _as_fit(problem: Problem, component: Component, residuals: np.ndarray, weights: np.ndarray) -> Fit:
    if component.scale > 2 * least_scale(problem, component.model):
        return Fit(component.model, residuals, weights, component.scale, component.factor or Factor.unknown(problem))
    return Driver(20).run(as_steps(fit_exactly(WeightedSolve(problem), component.model))).state


def _inference(problem: Problem, fit: Fit, n_rows: float) -> Inference | str:
    """A row's score is its weight times its residual, and that weight falls as the residual grows."""

    def row_scores(rows: Index) -> RowScores:
        weights = fit.weights[rows]
        residuals = np.where(weights > 0, fit.residuals[rows], 0.0)
        return RowScores(weights * residuals, weights, weights * (1 - (1 - weights) * (residuals / fit.scale) ** 2))

    equations = Equations("One of a list of regressions", fit.model, row_scores, fit.scale, "sandwich", fit.factor)
    return infer(problem, equations._replace(rough_factor=fit.factor, n_kept=float(n_rows)))
