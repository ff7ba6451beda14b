"""The search, on a sample, for the core of X and for the background."""

import itertools
from collections.abc import Iterable, Iterator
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
from ..terms.densities import N_BINS, N_PROPORTION_BINS
from .background import FitPair, compare, label_overlap, n_copies, with_entropy
from .cores import APART, MOST_OUTSIDE, Cloud, Region
from .mixture import GLMMixture, MixtureLoss, MixtureSpec, fit_mixture
from .starts import first_log_alpha, linked, linked_start, present_rows

# These were chosen on the accuracy suite.
_LEVEL = 1e-3  # of the tests that a fit differs from another
_LEVEL_IF_ISOLATED = 0.05  # an empty stretch of X is evidence in itself
CLOSE = 3.0  # a sample's gain within this factor of its critical value is measured again on all rows
LEAST_KEPT_OVERLAP = 1.5  # of the labels, for each parameter, so that no cut separates them
_GROSS_EXCESS = 2.5  # in log density; most of a group's rows must be predicted this much worse than by no model
_LONGEST_TAIL = 0.35  # of the rows, at each end of a binomial's linear predictor


class CoreFit(NamedTuple):
    """All rows and the searched ones, each without those that are cut off, and the fits to the second."""

    problem: Problem
    few: Problem
    comparison: FitPair


def searched_rows(problem: Problem, rng: np.random.Generator) -> Problem:
    """The problem's sample. With discrete columns it gains rows by their leverage, until each level has about 20."""
    sample = problem.sample
    chosen = sample.indices if problem.counts is None else sample.indices[problem.counts[sample.indices] > 0]
    m = sample.ordered.shape[1]
    has_ties = (sample.ordered[:, m // 4 :] == sample.ordered[:, : m - m // 4]).any()
    if has_ties and not sample.is_whole:
        factor = factor_design(problem)
        leverages = problem.rows.squared_products(problem.frame, as_models(problem, factor, factor.root))
        wanted = np.fmax(problem.counted(20 * leverages - len(chosen) / problem.total), 0).clip(0, 1)
        wanted[chosen] = 0
        if wanted.sum() >= 0.5:
            extra = draw_rows(problem.rows.n, wanted, wanted.sum() + 1e-9, max(int(wanted.sum()), 1), rng)
            chosen = np.sort(np.append(chosen, extra))
    return problem.on_rows(chosen)


def search(problem: Problem, few: Problem, spec: MixtureSpec, trimmed: np.ndarray | None) -> CoreFit:
    """Cut off up to three groups, or else a tail, as long as the rest gains enough from a fit of its own."""
    core = CoreFit(problem, few, compare(few, spec, trimmed))
    fewest = max((1 - MOST_OUTSIDE) * few.total, 4 * few.n_params)
    for _ in range(3):
        if not core.few.total > fewest:
            break
        cloud = Cloud(core.few)
        cut = _best_cut(core, cloud.without_groups(), fewest, trimmed)
        if cut is None:
            tails = itertools.chain(cloud.without_tail(), _without_mislabelled_ends(core.few, spec, cloud.outer_half))
            return _best_cut(core, tails, fewest, trimmed) or core
        core = cut
    return core


def _best_cut(core: CoreFit, regions: Iterable[Region], fewest: float, trimmed: np.ndarray | None) -> CoreFit | None:
    """The region whose own fit gains most, beyond the critical value, over the fit to all of the core."""
    problem, few, comparison = core
    fit = with_entropy(few, comparison).best
    best = None
    best_margin = 0.0
    tried: list[np.ndarray] = []
    for region in regions:
        excluded = few.counted(region.excluded(few)) > 0
        inner = few.without(excluded)
        size = np.count_nonzero(excluded)
        if not size or inner.total < fewest or any(np.count_nonzero(excluded ^ each) <= size / 50 for each in tried):
            continue
        is_isolated = region.gap(few) > APART and (problem.sample.is_whole or region.gap(problem) > APART)
        if region.may_be_skew and not is_isolated:
            continue
        tried.append(excluded)
        critical = n_copies(few, fit, 1.0 * excluded) * _critical_gain(
            few, _LEVEL_IF_ISOLATED if is_isolated else _LEVEL
        )
        loss, first_gain = _loss_and_first_gain(inner, fit)
        if first_gain < critical / 4 or len(factor_design(inner).columns) < len(factor_design(few).columns):
            continue
        found = compare(inner, fit.spec, trimmed)
        if fit.spec.has_labels and not is_isolated:
            # A background shows at the ends of the curve. With those cut, a few rows that the cut missed can feign one.
            found = found._replace(penalty=2 * found.penalty)
        # A mixture of labels that the final choice would refuse must not justify a cut.
        own = with_entropy(inner, found) if fit.spec.has_labels else found
        if not _may_cut(few, excluded, own.best, is_isolated):
            continue
        gain = loss - own.loss
        if not problem.sample.is_whole and critical / CLOSE < gain < critical * CLOSE:
            kept = problem.without(region.excluded(problem))
            gain = _loss_and_first_gain(kept, fit.refitted(problem))[0] - own.best.refitted(kept).loss
            gain = gain * few.total / problem.total - (own.loss - own.best.loss)
        if gain - critical > best_margin:
            best = region, inner, found
            best_margin = gain - critical
    return None if best is None else CoreFit(problem.without(best[0].excluded(problem)), *best[1:])


def _may_cut(few: Problem, excluded: np.ndarray, fit: GLMMixture, is_isolated: bool) -> bool:
    """A group goes only if it is isolated noise, or if the fit to the others predicts it far worse than no model."""
    spec = fit.spec
    is_noise = spec.is_stated or _is_unrelated(few, excluded, spec)
    least_share = 0.5
    if spec.has_labels:
        may_separate = spec.is_penalised and is_isolated
        if not (may_separate or label_overlap(few.without(excluded), fit) > LEAST_KEPT_OVERLAP * few.n_params):
            return False
        # Half of the labels in noise are right by chance. A curve that turns back makes under 45% seem wrong.
        least_share = 0.3 if is_noise else 0.45
    return (is_isolated and is_noise) or bool(np.mean(_excess_losses(few, fit)[excluded] > _GROSS_EXCESS) > least_share)


def _without_mislabelled_ends(problem: Problem, spec: MixtureSpec, outer: np.ndarray) -> Iterator[Region]:
    """For the binomial, cut each end of the linear predictor at which the model predicts worse than no model does.

    The labels of confident rows may be wrong without those rows lying apart. The middle of the linear predictor
    then still shows the true model.
    """
    if not (spec.family.is_binomial and problem.n_params > 1):
        return
    present = present_rows(problem)
    n = len(present)
    for _ in range(10):
        model = linked_start(problem.without(outer), spec)
        scores = problem.product(model)
        low, high = np.sort(scores[present])[[n // 4, 3 * n // 4]]
        outer = (scores < low) | (scores > high)
    log_alpha = first_log_alpha(problem.without(outer), spec.family, model)
    for _ in range(3):
        fit = fit_mixture(problem.without(outer), MixtureLoss(spec), model, log_alpha, tol=0.5)
        model = fit.model
        log_alpha = fit.nuisance[1]
        scores = problem.product(model)
        order = present[np.argsort(scores[present])]
        excess = _excess_losses(problem, fit)[order].clip(-3, 3)
        limits = []
        for sign in (1, -1):  # cut where the sum from this end is largest, if that is over 10
            sums = np.cumsum(excess[::sign][: int(_LONGEST_TAIL * n) + 1])
            last = int(1.1 * sums.argmax()) + 1  # a little further, since the labels chose that point
            limits.append(scores[order[::sign][last]] if sums.max() > 10 else -sign * np.inf)
        outer = (scores < limits[0]) | (scores > limits[1])
        if not 0 < outer[present].mean() < 2 * _LONGEST_TAIL:
            return
    yield Region(model[None], limits[0], limits[1])


def _excess_losses(problem: Problem, fit: GLMMixture) -> np.ndarray:
    """By how much, in log density, the histogram of all y predicts each row better than the model does."""
    densities, codes = fit.described(problem, "log_densities", "bins")
    bins = codes.astype(np.intp)
    logs = (np.log(np.bincount(bins, minlength=N_BINS) / len(bins)) - fit.spec.log_sizes)[bins]
    if problem.trials is not None:  # a bin's share is spread over its outcomes
        logs -= np.log(np.maximum(problem.trials / N_PROPORTION_BINS, 1)) * ~fit.spec.family.is_at_end(problem.y)
    return np.where(densities > -np.inf, logs - densities, np.inf)


def has_rival(few: Problem, comparison: FitPair) -> bool:
    """Whether the mixture is significant, and its coefficients lie outside the plain fit's likelihood region."""
    plain, mixed, penalty = comparison
    if not comparison.gain > penalty:
        return False
    loss = _loss_and_first_gain(few, plain._replace(model=mixed.model))[0]
    return loss - plain.loss > n_copies(few, mixed, mixed.posterior(few).outlying) * _critical_gain(few)


def _critical_gain(problem: Problem, level: float = _LEVEL) -> float:
    """In log-likelihood, for a test of all coefficients."""
    return float(chdtri(max(problem.n_params, 1), level) / 2)


def _is_unrelated(few: Problem, excluded: np.ndarray, spec: MixtureSpec) -> bool:
    """Whether X says nothing of y within these rows, by the score test of a regression on the ranks."""
    values = linked(few, spec.family)
    solve = WeightedSolve(replace(few.without(~excluded), y=centred_ranks(values, values[excluded]), offset=None))
    explained = solve.step(np.zeros(few.size), RowTerm(UNIT)).length ** 2
    return bool(explained / 2 <= _critical_gain(few) * np.var(centred_ranks(values, values)))


def centred_ranks(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """From -1 to 1. Ties share their rank."""
    ordered = np.sort(among)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / len(ordered) - 1


def _loss_and_first_gain(problem: Problem, fit: GLMMixture) -> tuple[float, float]:
    """A fit's loss on other rows, and about how much one step would gain there."""
    solve = WeightedSolve(problem)
    objective = MixtureLoss(fit.spec, fit.bins)
    step = solve.step(fit.model, objective.term(fit.nuisance))
    drift = objective.drift(fit.nuisance, objective.renewed(solve, fit.model, fit.nuisance))
    return objective.last_loss, float(step.length**2 + problem.total * drift @ drift) / 2
