"""The sandwich of a robust fit: that of `glm`, with an allowance for weights that move with the coefficients."""

from dataclasses import replace

import numpy as np

from ..._inference.basis import where_present
from ..._inference.equations import REFIT_TOLERANCE, Equations, Nuisance, RowScores
from ..._inference.intervals import Inference
from ..._model.problem import Problem
from ..maximum import infer_unless_saturated
from ..rows import describe, linear_predictors
from ..terms.densities import N_BINS
from .mixture import GLMMixture
from .weights import Weighting

_NO_OVERLAP = 1e-3  # the mean of w (1 - w); a background that overlaps less has no say in the errors. A heuristic


def robust_inference(problem: Problem, weighting: Weighting, kept: Problem, equations: Equations) -> Inference | str:
    """`equations` are those of `glm` on the `kept` rows, whose counts hold the weights."""
    equations = equations._replace(
        method=f"{equations.method}, robust", default_cov_type="HC1", n_kept=None, freedom=None
    )
    if problem.total_of(weighting.weights * (1 - weighting.weights)) > _NO_OVERLAP * problem.total:
        kept = problem.without(weighting.outside)
        equations = _with_background(kept, weighting.weights, weighting.fit, equations)
    found = infer_unless_saturated(kept, equations)
    return found if isinstance(found, str) else found._replace(n_rows=problem.total)


def _with_background(problem: Problem, weights: np.ndarray, fit: GLMMixture, own: Equations) -> Equations:
    """The family's score is a multiple of the mixture's, which depends on the row's mean alone."""
    eta = linear_predictors(problem, own.model)
    expected = np.where(weights > 0, own.row_scores(slice(None)).weights, 0.0)
    (unmixed,) = describe(problem.y, problem.trials, eta, fit.spec.family.term(fit.alpha), ("expected",))
    multiples = np.where(unmixed > 0, expected / unmixed, 0.0)
    scores, curvatures = fit._replace(model=own.model).described(problem, "scores", "expected")
    vectors = multiples * scores, weights * expected, multiples * curvatures

    def refit(drawn: Problem) -> np.ndarray:
        assert own.refit is not None
        outlying = fit.refitted(drawn, tol=REFIT_TOLERANCE).posterior(drawn).outlying
        return own.refit(replace(drawn, counts=drawn.counted(1 - outlying)))

    return own._replace(
        row_scores=lambda rows: RowScores(*(each[rows] for each in vectors)),
        factor=None,
        classical=None,
        nuisance=_odds_equations(problem, fit, scores, multiples),
        refit=refit,
    )


def _odds_equations(problem: Problem, fit: GLMMixture, scores: np.ndarray, multiples: np.ndarray) -> Nuisance | None:
    """The equations of the log odds that are not held at their bound. As in `glm`, alpha counts as known.

    Their derivatives are Louis's (1982): the information if the outliers were known, less the missing information.
    """
    is_free = fit.nuisance[2:] > fit.spec.least_log_odds + 1
    bins = fit.bins[is_free]
    shares = fit.shares[is_free]
    outlying, _, codes = fit.posterior(problem)
    missing = np.bincount(codes, problem.counted(outlying * (1 - outlying)), N_BINS)[bins]
    information = np.diag(problem.total * shares - missing) - problem.total * np.outer(shares, shares)
    if not (len(bins) and np.linalg.eigvalsh(information)[0] > 0):
        return None

    def sums_by_bin(values: np.ndarray) -> np.ndarray:
        counted = problem.counted(where_present(problem, values * outlying))
        return np.asarray(problem.rows.grouped_sums(problem.frame, counted, codes, N_BINS)[bins])

    jacobian = np.linalg.solve(information, sums_by_bin(multiples * scores)).T
    return Nuisance(jacobian, (codes == bins[:, None]) * outlying - shares[:, None], sums_by_bin(scores))
