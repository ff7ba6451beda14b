"""The sandwich of a robust fit: that of `glm`, with an allowance for weights that move with the coefficients."""

from dataclasses import replace

import numpy as np

from ..._inference.basis import where_present
from ..._inference.equations import REFIT_TOLERANCE, Equations, Index, Nuisance, RowScores
from ..._inference.intervals import Inference
from ..._inference.sandwich import infer
from ..._model.problem import Problem
from ..rows import describe, linear_predictors
from ..terms.densities import N_BINS
from ..terms.families import EXPECTED, SCORE
from .background import Candidate
from .weights import Verdict

_NO_OVERLAP = 1e-3  # the mean of w (1 - w); a background that overlaps less has no say in the errors


def robust_errors(problem: Problem, verdict: Verdict, kept: Problem, equations: Equations) -> Inference | str:
    """`equations` are those of `glm` on the `kept` rows, whose counts hold the weights."""
    equations = equations._replace(method=f"{equations.method}, robust", unasked="HC1", n_kept=None, freedom=None)
    if problem.counted(verdict.weights * (1 - verdict.weights)).sum() > _NO_OVERLAP * problem.total:
        kept = problem.without(verdict.outside)
        equations = _with_background(kept, verdict, equations)
    found = infer(kept, equations)
    return found if isinstance(found, str) else found._replace(n_rows=problem.total)


def _with_background(problem: Problem, verdict: Verdict, own: Equations) -> Equations:
    """The family's score is a multiple of the mixture's, which depends on the row's mean alone."""
    fit = verdict.fit
    objective = fit.objective
    eta = linear_predictors(problem, own.model)
    alpha = float(np.exp(objective.log_alpha(fit.nuisance)))
    expected = np.where(verdict.weights > 0, own.row_scores(slice(None)).weights, 0.0)
    (unmixed,) = describe(problem.y, problem.trials, eta, objective.likelihood.term(alpha), (EXPECTED,))
    multiples = np.where(unmixed > 0, expected / unmixed, 0.0)
    scores, curvatures = describe(problem.y, problem.trials, eta, objective.term(fit.nuisance), (SCORE, EXPECTED))

    def row_scores(rows: Index) -> RowScores:
        return RowScores(
            *(each[rows] for each in (multiples * scores, verdict.weights * expected, multiples * curvatures))
        )

    def refit(drawn: Problem) -> np.ndarray:
        assert own.refit is not None
        doubts = fit.refitted(drawn, REFIT_TOLERANCE).judged(drawn)[0]
        return own.refit(replace(drawn, counts=drawn.counted(1 - doubts)))

    nuisance = _shared_errors(problem, fit, scores, multiples)
    return own._replace(row_scores=row_scores, factor=None, classical=None, nuisance=nuisance, refit=refit)


def _shared_errors(problem: Problem, fit: Candidate, scores: np.ndarray, multiples: np.ndarray) -> Nuisance | None:
    """The equations of the log odds that are not held at their bound. As in `glm`, alpha counts as known.

    Their derivatives are Louis's (1982): the information if the bad rows were known, less what doubt takes away.
    """
    bins = fit.objective.bins[fit.nuisance[2:] > fit.objective.law.least_log_odds + 1]
    shares = fit.odds[bins] / (1 + fit.odds.sum())
    doubts, _, codes = fit.judged(problem)
    lost = np.bincount(codes, problem.counted(doubts * (1 - doubts)), N_BINS)[bins]
    within = np.diag(problem.total * shares - lost) - problem.total * np.outer(shares, shares)
    if not (len(bins) and np.linalg.eigvalsh(within)[0] > 0):
        return None
    own, feedback = (
        problem.rows.grouped_sums(problem.frame, problem.counted(where_present(problem, each * doubts)), codes, N_BINS)[
            bins
        ]
        for each in (multiples * scores, scores)
    )
    return Nuisance(np.linalg.solve(within, own).T, (codes == bins[:, None]) * doubts - shares[:, None], feedback)
