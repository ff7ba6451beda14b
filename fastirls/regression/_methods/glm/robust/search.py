"""The search, on a sample, for the core of X and for the background."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from ....._input.sampling import draw_rows
from ...._inference.basis import as_models
from ...._linalg.collinearity import factor_design, undetermined
from ...._linalg.weighted_solve import WeightedSolve
from ...._model.problem import Problem
from .background import Candidate, Choice, choose, harms, n_doubtful
from .cores import APART, MOST_OUTSIDE, Cloud, Core
from .mixture import Law, Mixture
from .starts import Start

_CHANCE = 1e-3  # that a core of honest rows gains as much by its own refit as is asked
_CHANCE_IF_ISOLATED = 0.05  # an empty stretch of X is evidence in itself
_PER_ROW = 0.002  # that is asked beside, in log-likelihood: no model is quite right
_MOST_CORES = 3  # cuts, one after another
_ROWS_PER_PARAMETER = 4  # in a core
_DOUBTFUL_LABELS = 1.5  # for each parameter, so that no cut separates the labels
_HARM = 2.5  # in log density; most of the outer rows must be predicted this much worse
_WRONG_LABELS = 0.3  # of labels that have nothing to do with the model, half are right by chance
_SAME = 0.02  # two cuts whose rows differ by this share of them are one
_RARE_ROWS = 20  # that a sample gets for each direction of X, such as a level


class Found(NamedTuple):
    cores: list[Core]
    choice: Choice


def searched_rows(problem: Problem, rng: np.random.Generator) -> Problem:
    """The problem's sample. With discrete columns it gains rows of high leverage, lest it miss a rare level."""
    sample, chosen = problem.sample, problem.sample.indices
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


class _Cut(NamedTuple):
    core: Core
    inner: Problem
    choice: Choice


def search(few: Problem, law: Law, trimmed: Start | None) -> Found:
    """Cut off groups, one after another, and then tails, as long as the core gains enough from a fit of its own."""
    cores: list[Core] = []
    choice, fewest = choose(few, law, trimmed), max((1 - MOST_OUTSIDE) * few.total, _ROWS_PER_PARAMETER * few.n_params)
    has_cut_tails = False
    while len(cores) < _MOST_CORES and few.total > fewest and not has_cut_tails:
        cloud = Cloud(few)
        cut = _best_cut(few, choice.best, cloud.without_groups(), fewest, trimmed)
        if cut is None:
            cut, has_cut_tails = _best_cut(few, choice.best, cloud.without_tails(law), fewest, trimmed), True
        if cut is not None:
            core, few, choice = cut
            cores.append(core)
    return Found(cores, choice)


def _best_cut(few: Problem, fit: Candidate, cores: Iterable[Core], fewest: float, trimmed: Start | None) -> _Cut | None:
    best, most_profit, tried = None, 0.0, list[np.ndarray]()
    for core in cores:
        excluded = few.counted(core.excluded(few)) > 0
        inner, size = few.without(excluded), np.count_nonzero(excluded)
        if not size or inner.total < fewest or any(np.count_nonzero(excluded ^ each) <= _SAME * size for each in tried):
            continue
        is_isolated, freedom = core.gap(few) > APART, max(few.n_params, 1) * (1 + core.saw_y)
        if core.may_be_skew and not is_isolated:
            continue
        price = chdtri(freedom, _CHANCE) / 2 + _PER_ROW * few.total
        price = chdtri(freedom, _CHANCE_IF_ISOLATED) / 2 if is_isolated else price
        tried.append(excluded)
        loss, promise = _glance(inner, fit)
        if promise < price / 4 or _n_undetermined(inner) > _n_undetermined(few):
            continue
        own = choose(inner, fit.objective.law, trimmed)
        if loss - own.loss - price > most_profit and _is_fair(few, inner, excluded, is_isolated, own.best):
            best, most_profit = _Cut(core, inner, own), loss - own.loss - price
    return best


def _is_fair(few: Problem, inner: Problem, excluded: np.ndarray, is_isolated: bool, own: Candidate) -> bool:
    """Rows are left out only if they are isolated in X, or if the core's model predicts them far worse than no model.

    An honest cluster whose slope is a little different, as real tables have, is neither.
    """
    if own.objective.law.has_labels and not n_doubtful(inner, own) > _DOUBTFUL_LABELS * few.n_params:
        return False
    share = _WRONG_LABELS if own.objective.law.has_labels else 0.5
    return is_isolated or bool(np.mean(harms(few, own)[excluded] > _HARM) > share)


def _n_undetermined(problem: Problem) -> int:
    return len(undetermined(problem, factor_design(problem)))


def _glance(problem: Problem, fit: Candidate) -> tuple[float, float]:
    """A fit's loss on other rows, and about how much one step would gain there."""
    solve, objective = WeightedSolve(problem), Mixture(fit.objective.law, fit.objective.bins)
    step = solve.step(fit.model, objective.term(fit.nuisance))
    loss = objective.loss(solve, fit.model)
    drift = objective.drift(fit.nuisance, objective.renewed(solve, fit.model, fit.nuisance))
    return loss, float(step.length**2 + problem.total * drift @ drift) / 2
