"""The search, on a sample, for the core of X and for the background."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from ...._input.sampling import draw_rows
from ....kernels._passes.row_terms import UNIT, RowTerm
from ..._inference.basis import as_models
from ..._linalg.collinearity import factor_design
from ..._linalg.weighted_solve import WeightedSolve
from ..._model.problem import Problem
from .background import Candidate, Choice, choose, harms, n_copies, n_doubtful, strictly
from .cores import APART, MOST_OUTSIDE, Cloud, Core
from .mixture import Law, Mixture
from .starts import Start, linked

_CHANCE = 1e-3  # that a core of honest rows gains as much by its own refit as is asked
_CHANCE_IF_ISOLATED = 0.05  # an empty stretch of X is evidence in itself
CLOSE = 3.0  # a sample's gain within this factor of its price leaves the choice to all rows
_MOST_CORES = 3  # cuts, one after another
_ROWS_PER_PARAMETER = 4  # in a core
DOUBTFUL_LABELS = 1.5  # for each parameter, so that no cut separates the labels
_HARM = 2.5  # in log density; most of the outer rows must be predicted this much worse
_WRONG_LABELS = 0.45  # a curve that turns back makes fewer seem wrong, and one wrong cluster of two a half
_NOISY_LABELS = 0.3  # of labels that have nothing to do with the model, half are right by chance
_SAME = 0.02  # two cuts whose rows differ by this share of them are one
_RARE_ROWS = 20  # that a sample gets for each direction of X, such as a level


class Found(NamedTuple):
    """All rows and the searched ones, each without those that are cut off, and the fits to the second."""

    problem: Problem
    few: Problem
    choice: Choice


def searched_rows(problem: Problem, rng: np.random.Generator) -> Problem:
    """The problem's sample. With discrete columns it gains rows of high leverage, lest it miss a rare level."""
    sample = problem.sample
    chosen = problem.sample.indices
    chosen = chosen if problem.counts is None else chosen[problem.counts[chosen] > 0]
    m = sample.ordered.shape[1]
    has_ties = (sample.ordered[:, m // 4 :] == sample.ordered[:, : m - m // 4]).any()
    if has_ties and not sample.is_whole:
        factor = factor_design(problem)
        leverages = problem.rows.squared_products(problem.frame, as_models(problem, factor, factor.root))
        chances = _RARE_ROWS * leverages - len(chosen) / problem.total
        chances = np.where(problem.counted(chances) > 0, problem.counted(chances).clip(0, 1), 0.0)
        chances[chosen] = 0
        if chances.sum() >= 0.5:
            extra = draw_rows(problem.rows.n, chances, chances.sum() + 1e-9, max(int(chances.sum()), 1), rng)
            chosen = np.sort(np.append(chosen, extra))
    return problem.on_rows(chosen)


def search(problem: Problem, few: Problem, law: Law, trimmed: Start | None) -> Found:
    """Cut off groups, one after another, and then tails, as long as the core gains enough from a fit of its own."""
    found = Found(problem, few, choose(few, law, trimmed))
    fewest = max((1 - MOST_OUTSIDE) * few.total, _ROWS_PER_PARAMETER * few.n_params)
    for _ in range(_MOST_CORES):
        if not found.few.total > fewest:
            break
        cloud = Cloud(found.few)
        cut = _best_cut(found, cloud.without_groups(), fewest, trimmed)
        if cut is None:
            return _best_cut(found, cloud.without_tails(law), fewest, trimmed) or found
        found = cut
    return found


def _best_cut(found: Found, cores: Iterable[Core], fewest: float, trimmed: Start | None) -> Found | None:
    """A group goes only if it is isolated noise, or if the core's model predicts it far worse than no model does."""
    problem, few, choice = found
    law = choice.plain.objective.law
    fit = strictly(few, choice).best
    best = None
    most_profit = 0.0
    tried: list[np.ndarray] = []
    for core in cores:
        excluded = few.counted(core.excluded(few)) > 0
        inner = few.without(excluded)
        size = np.count_nonzero(excluded)
        if not size or inner.total < fewest or any(np.count_nonzero(excluded ^ each) <= _SAME * size for each in tried):
            continue
        is_isolated = core.gap(few) > APART and (problem.sample.is_whole or core.gap(problem) > APART)
        if core.may_be_skew and not is_isolated:
            continue
        tried.append(excluded)
        price = chdtri(max(few.n_params, 1), _CHANCE_IF_ISOLATED if is_isolated else _CHANCE) / 2
        price *= n_copies(few, fit, 1.0 * excluded)
        loss, promise = _glance(inner, fit)
        if promise < price / 4 or len(factor_design(inner).columns) < len(factor_design(few).columns):
            continue
        own = choose(inner, law, trimmed)
        is_noise = law.is_stated or _is_unrelated(few, excluded, law)
        least = (_NOISY_LABELS if is_noise else _WRONG_LABELS) if law.has_labels else 0.5
        if not ((is_isolated and is_noise) or np.mean(harms(few, own.best)[excluded] > _HARM) > least):
            continue
        may_separate = not law.has_labels or (law.is_penalised and is_isolated)
        if not (may_separate or n_doubtful(inner, own.best) > DOUBTFUL_LABELS * few.n_params):
            continue
        gain = loss - own.loss
        if not problem.sample.is_whole and price / CLOSE < gain < price * CLOSE:
            kept = problem.without(core.excluded(problem))
            gain = _glance(kept, fit.refitted(problem))[0] - own.best.refitted(kept).loss
            gain = gain * few.total / problem.total - (own.loss - own.best.loss)
        if gain - price > most_profit:
            best = core, inner, own
            most_profit = gain - price
    return None if best is None else Found(problem.without(best[0].excluded(problem)), *best[1:])


def has_rival(few: Problem, choice: Choice) -> bool:
    """Whether the mixture is significant, and its coefficients lie outside the plain fit's likelihood region."""
    if not choice.gain > choice.price:
        return False
    loss = _glance(few, choice.plain._replace(model=choice.mixed.model))[0]
    copies = n_copies(few, choice.mixed, choice.mixed.judged(few)[0])
    return bool(loss - choice.plain.loss > copies * chdtri(max(few.n_params, 1), _CHANCE) / 2)


def _is_unrelated(few: Problem, excluded: np.ndarray, law: Law) -> bool:
    """Whether X says nothing of y within these rows, by the score test of a regression on the ranks."""
    values = linked(few, law)
    ranks = centred_ranks(values, values[excluded])
    solve = WeightedSolve(replace(few.without(~excluded), y=ranks, offset=None))
    return bool(
        solve.step(np.zeros(few.size), RowTerm(UNIT)).length ** 2
        <= chdtri(max(few.n_params, 1), _CHANCE) * np.var(centred_ranks(values, values))
    )


def centred_ranks(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """From -1 to 1. Ties share their rank."""
    ordered = np.sort(among)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / len(ordered) - 1


def _glance(problem: Problem, fit: Candidate) -> tuple[float, float]:
    """A fit's loss on other rows, and about how much one step would gain there."""
    solve = WeightedSolve(problem)
    objective = Mixture(fit.objective.law, fit.objective.bins)
    step = solve.step(fit.model, objective.term(fit.nuisance))
    loss = objective.loss(solve, fit.model)
    drift = objective.drift(fit.nuisance, objective.renewed(solve, fit.model, fit.nuisance))
    return loss, float(step.length**2 + problem.total * drift @ drift) / 2
