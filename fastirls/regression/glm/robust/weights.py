"""From the search on a sample to a weight for every row."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._inference.basis import column_sums
from ..._linalg.collinearity import screen
from ..._model.problem import THIN, Problem
from .background import ORDINARY, FitPair, end_of_tail, label_overlap, with_entropy
from .mixture import GLMMixture, MixtureSpec
from .search import CLOSE, LEAST_KEPT_OVERLAP, centred_ranks, has_rival, search, searched_rows
from .starts import trimmed_start

_LONE_EXCESS = 20.0  # so a tail that follows its power law loses a row in one table of twenty


class Weighting(NamedTuple):
    weights: np.ndarray
    outliers: np.ndarray
    outside: np.ndarray  # a mask of the rows that are left out for their place in X
    fit: GLMMixture
    has_rival: bool  # whether the plain model is chosen over a significant mixture whose coefficients differ much


def weigh(problem: Problem, far: np.ndarray | None, spec: MixtureSpec, rng: np.random.Generator) -> Weighting:
    screened = screen(problem, far, quietly=True)
    problem = screened.problem
    inner = problem.without(far)
    inner, few, comparison = search(inner, searched_rows(inner, rng), spec, trimmed_start(screened, spec, rng))
    outside = problem.copies() > inner.copies()

    # The test of the tail can turn on a few rows, so a sample settles only the plainest cases.
    final = with_entropy(few, comparison)
    is_close = comparison.gain > comparison.penalty / CLOSE and final.gain < CLOSE**3 * final.penalty
    if is_close and not inner.sample.is_whole and (spec.is_stated or not spec.has_labels):
        plain, mixed, penalty = comparison
        final = with_entropy(
            inner, FitPair(plain.refitted(inner), mixed.refitted(inner), penalty * inner.total / few.total)
        )
    fit = final.best
    outlying, halves, bins = fit.posterior(inner)
    if ((outlying > 0.5) & (outlying < 1)).any():  # else a better fit would change no weight
        fit = fit.refitted(inner, tol=0.01)
        outlying, halves, bins = fit.posterior(inner)

    # In a bin without a background, a row is rejected only beyond the end of the inliers' tail.
    has_background = np.isin(bins, fit.bins)
    inliers = replace(inner, counts=inner.counted(1 - outlying * has_background))
    is_wild = (outlying > 0.5) & (spec.is_stated or halves >= end_of_tail(inliers, spec, halves, _LONE_EXCESS))
    if spec.has_labels and not spec.is_penalised and is_wild.any():
        is_wild &= label_overlap(inner, fit) > LEAST_KEPT_OVERLAP * inner.n_params
    weights = 1 - np.where(has_background, outlying, is_wild)
    weights[weights > 0.999] = 1.0
    weights[outside | (weights < 0.001)] = 0.0
    outliers = (weights == 0) | ((weights < 0.5) & (halves > ORDINARY))
    return Weighting(weights, outliers, outside, fit, final.best is final.plain and has_rival(few, comparison))


def strongest_columns(problem: Problem, rng: np.random.Generator) -> Problem:
    """Of too many columns, those that vary most with the ranks of y. One that is nearly constant would fit bad rows."""
    most = (
        min(problem.n_present, len(problem.sample.y)) // 5
    )  # a search has no penalty, so it needs five rows for each column
    if problem.rows.d <= most:
        return problem
    counts = problem.copies()
    sums = column_sums(problem, centred_ranks(problem.y, problem.sample.y))
    order = np.argsort(-(sums**2 / problem.rows.column_squares(problem.frame, counts))[1:])
    low, high = np.quantile(problem.sample.ordered, [THIN, 1 - THIN], axis=1)
    named = replace(problem, labels=problem.labels or tuple(f"x{j}" for j in range(problem.rows.d)))
    return named.on_columns(np.sort(order[(low < high)[order]][:most])).with_counts(counts, rng)
