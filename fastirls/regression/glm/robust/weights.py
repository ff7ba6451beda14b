"""From the search on a sample to a weight for every row."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._inference.basis import column_sums
from ..._linalg.collinearity import screen
from ..._model.problem import THIN, Problem
from .background import Candidate, Choice, end_of_tail, n_doubtful, strictly
from .mixture import Law
from .search import CLOSE, DOUBTFUL_LABELS, centred_ranks, has_rival, search, searched_rows
from .starts import trimmed_start

_ROWS_PER_COLUMN = 5  # a search has no penalty, so under one it sees no more columns than this allows
_TOLERANCE = 0.01  # in standard errors
_SURE = 1e-3  # a probability this near to 0 or 1 is rounded
_EXCESS = 20.0  # so a tail that follows its power law loses a row in one table of twenty


class Verdict(NamedTuple):
    weights: np.ndarray
    outside: np.ndarray  # a mask of the rows that are left out for their place in X
    halves: np.ndarray  # the rows' half deviances, over their dispersions
    fit: Candidate
    has_rival: bool  # whether a significant mixture is not earned, and its coefficients differ much


def weigh(problem: Problem, far: np.ndarray | None, law: Law, rng: np.random.Generator) -> Verdict:
    screened = screen(problem, far, quietly=True)
    problem = screened.problem
    inner = problem.without(far)
    inner, few, choice = search(inner, searched_rows(inner, rng), law, trimmed_start(screened, law, rng))
    outside = problem.counted(np.ones_like(problem.y)) > inner.counted(np.ones_like(problem.y))
    verdict = strictly(few, choice)
    # The test of the tail can turn on a few rows, so a sample settles only the plainest cases.
    is_open = choice.gain > choice.price / CLOSE and verdict.gain < verdict.price * CLOSE**3
    if is_open and not inner.sample.is_whole and (law.is_stated or not law.has_labels):
        price = choice.price * inner.total / few.total
        verdict = strictly(inner, Choice(choice.plain.refitted(inner), choice.mixed.refitted(inner), price))
    fit = verdict.best
    doubts, halves, bins = fit.judged(inner)
    if ((doubts > 0.5) & (doubts < 1)).any():  # else a better fit would change no weight
        fit = fit.refitted(inner, _TOLERANCE)
        doubts, halves, bins = fit.judged(inner)
    has_background = np.isin(bins, fit.objective.bins)
    honest = replace(inner, counts=inner.counted(1 - doubts * has_background))
    is_stray = (doubts > 0.5) & (law.is_stated or halves >= end_of_tail(honest, law, halves, _EXCESS))
    if law.has_labels and not law.is_penalised and is_stray.any():
        is_stray &= n_doubtful(inner, fit) > DOUBTFUL_LABELS * inner.n_params
    doubts = np.where(has_background, doubts, is_stray)
    weights = 1 - np.where(np.abs(doubts - 0.5) > 0.5 - _SURE, np.rint(doubts), doubts)
    weights[outside] = 0.0
    return Verdict(weights, outside, halves, fit, verdict.best is verdict.plain and has_rival(few, choice))


def strongest_columns(problem: Problem, rng: np.random.Generator) -> Problem:
    """Of too many columns, those that vary most with the ranks of y. One that is nearly constant would fit bad rows."""
    most = min(problem.n_present, len(problem.sample.y)) // _ROWS_PER_COLUMN
    if problem.rows.d <= most:
        return problem
    counts = problem.counted(np.ones_like(problem.y))
    sums = column_sums(problem, centred_ranks(problem.y, problem.sample.y))
    order = np.argsort(-(sums**2 / problem.rows.column_squares(problem.frame, counts))[1:])
    low, high = np.quantile(problem.sample.ordered, [THIN, 1 - THIN], axis=1)
    named = replace(problem, labels=problem.labels or tuple(f"x{j}" for j in range(problem.rows.d)))
    return named.on_columns(np.sort(order[(low < high)[order]][:most])).with_counts(counts, rng)
