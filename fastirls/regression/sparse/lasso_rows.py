"""Which rows the lasso keeps. The numbers in this file were chosen on the accuracy suite."""

from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._ending import Flag
from ..._iterate.driver import Driver, Steps
from ..._stats.scales import NORMAL_MAD, middle_value, weighted_norm
from ..._storage.rows import Frame
from .._model.problem import MOST_SEARCHED, Problem
from .._pipeline.data import draw_seed
from .._starts.leverage import far_rows, sentinel_rows
from ..default.noise import GROSS
from ..default.verdict import Verdict, judge_rows
from .chains import PART
from .hidden_outliers import flipped_rows, with_levels_mended
from .path import Path
from .replicates import find_replicates
from .selection import search, suspects
from .starts import Splits, ordinary_rows
from .tails import GAP, beats_median, before_gap, censored_rows, likeliest_rows, may_be_tail, trails

_TALL = 10  # rows for each parameter, from which the default alone judges them
_MOST_JUDGED = 1000  # columns, for the default
_FEWEST_SEARCHED = 20  # distinct rows; among fewer, some sparse model fits any majority
_FEW_ROWS = 50  # distinct ones, among which the search still finds a tight majority by chance
_FEWEST_JUDGED = 8  # distinct rows, for their held-out residuals to show the noise
_MENDING_ROUNDS = 3  # in which a rare level may change its rows
MOST_TAIL = 0.12  # of the rows; if the search rejects more, they are no heavy tail
_PENALTY = 0.3  # nats for each outlier, the least that the default asks
_LEANING = 0.5  # a mean of signs
_MANY_PREDICTED = 0.03  # of the rows
_NEAR = 3.0  # held-out errors
_CLEAR_SPLIT = 0.8  # of a column's variance; a Gaussian has 0.64 between its halves, and a uniform column 0.75
_LONG = 2.0  # times the median length of the rows' robust z-scores
_CAPTURED = 0.8  # a ratio of held-out errors
_FAR_BETTER = 0.4  # the same, for rows that lie on the fit, or that a full model has chosen
_MOST_INSPECTED = 64  # long rows
_VAST = 1e140  # a row of X that is longer would overflow the squares


class State(NamedTuple):
    verdict: Verdict
    path: Path


Run = Generator[tuple[State, bool], None, State]  # the steps down a path, and its end


def lasso_steps(
    problem: Problem, X: Any, penalties: np.ndarray | None, l2: float, standardize: bool, rng: np.random.Generator
) -> Steps[State]:
    """Run the path on the kept rows, and judge the rows at its best point, until they stay the same."""
    counts = problem.copies()
    replicates = find_replicates(problem, problem.n_present < _TALL * (problem.rows.d + 1))
    n_distinct = float((counts / replicates.sizes).sum())
    least_rows = (3 if n_distinct < _FEWEST_SEARCHED else _TALL) * (problem.rows.d + 1)
    is_tall = problem.rows.d <= _MOST_JUDGED and n_distinct >= least_rows
    seed = draw_seed(rng)

    def run(verdict: Verdict, penalties: np.ndarray | None = None) -> Run:
        state = State(verdict, Path(problem, verdict.kept, replicates, l2, standardize))
        for _ in state.path.descend() if penalties is None else state.path.visit(penalties):
            yield state, False
        return state

    if is_tall:
        eligible = counts > 0
        state = yield from run(judge_rows(X, problem.y, problem.counts, bool(problem.free[0]), seed))
        if (far := state.verdict.kept & _long_rows(problem)).any():  # a full model can pass through them by chance
            state = yield from _without(state, run, far)
    else:
        eligible, far = _screened(problem)
        proposed, flipped = _search(problem, eligible & ~far, n_distinct, rng)
        eligible &= ~flipped  # the path's errors are too large to tell them from noise
        state = yield from _wide_start(proposed, run, eligible, far, n_distinct)
        if n_distinct >= max(_FEW_ROWS, 2 * (problem.rows.d + 1)) and problem.rows.d <= MOST_SEARCHED:
            # The sparse search misses a model that needs most of the columns.
            dense = judge_rows(X, problem.y, counts * eligible, bool(problem.free[0]), seed)
            if (disputed := state.verdict.kept & ~dense.kept).any():
                state = yield from _without(state, run, disputed, _FAR_BETTER)

    is_corrupt = counts @ ~state.verdict.kept > MOST_TAIL * problem.total
    seen = [state.verdict.kept]
    while True:
        verdict, path = state
        # The default may take many outliers for a tail, and each that returned would widen the way for more.
        if not (is_tall or path.is_exact or n_distinct < _FEWEST_JUDGED or (is_corrupt and len(seen) > 1)):
            verdict = _judge_held_out(path, counts * eligible, seed)
            if is_corrupt:
                is_near = np.abs(problem.residuals(path.best.model)) <= _NEAR * path.best.error
                verdict = Verdict(verdict.kept & (seen[0] | is_near), verdict.doubts & Flag.NO_MAJORITY)
        if len(seen) > 1:  # rows now only return, or each round would trim a tail further
            verdict = verdict._replace(kept=verdict.kept | seen[-1])
        if len(seen) <= _MENDING_ROUNDS:
            verdict = with_levels_mended(problem, verdict, path.best.model, path.best.error)
        if np.array_equal(verdict.kept, seen[-1]):
            break
        seen.append(verdict.kept)
        state = yield from run(verdict)

    verdict = Verdict(state.verdict.kept, state.verdict.doubts | verdict.doubts)
    state = yield from _with_tail(State(verdict, path), run, eligible)
    if not is_tall and n_distinct < _FEW_ROWS and not state.path.is_exact:
        rejected = eligible & ~state.verdict.kept
        if path.votes @ rejected > MOST_TAIL * n_distinct:
            # Among few rows, a choice of many columns makes a tight majority by chance.
            choices = 2 * np.count_nonzero(state.path.best.model[1:]) * np.log(problem.rows.d) / n_distinct
            state = yield from _on_rows(state, run, likeliest_rows(state.path, rejected, min(choices, 1.0)))
    if penalties is not None:
        state = yield from run(state.verdict, penalties)
    state.path.smooth()
    yield state, True


def _wide_start(
    proposed: Verdict, run: Callable[[Verdict], Run], eligible: np.ndarray, far: np.ndarray, n_distinct: float
) -> Run:
    """The search's rows. Paths then compete over a tail that it cut, the far rows, and a cluster that it kept."""
    # The search can lose every row to rounding, if y spans dozens of decades.
    state = yield from run(proposed if proposed.kept.any() else Verdict(eligible & ~far))
    state = yield from _with_tail(state, run, eligible & ~far, PART)
    if far.any():
        wider = yield from run(Verdict(state.verdict.kept | far))
        state = state if _is_captured(wider.path, state.path, far) else wider
    if (
        n_distinct >= _FEWEST_SEARCHED
        and (cluster := _kept_cluster(state.path.problem, state.verdict.kept)) is not None
    ):
        state = yield from _without(state, run, cluster)
    return state


def _without(state: State, run: Callable[[Verdict], Run], rows: np.ndarray, ratio: float = _CAPTURED) -> Run:
    """These rows leave if they have captured the path."""
    without = yield from run(state.verdict._replace(kept=state.verdict.kept & ~rows))
    return without if _is_captured(state.path, without.path, rows, ratio) else state


def _with_tail(state: State, run: Callable[[Verdict], Run], among: np.ndarray, least_kept: float = 0.0) -> Run:
    """Rejected rows that trail return as far as that is likelier, unless they are long in X and unpredicted.

    They all return if under the share `least_kept` is left, since the choice is then not to be believed.
    """
    verdict, path = state
    problem = path.problem
    residuals = path.held_out_residuals()
    tail = among & ~verdict.kept & before_gap(np.abs(residuals), path.best.error)
    if least_kept and not trails(residuals[tail], path.best.error):
        return state
    if problem.total_of(verdict.kept) < least_kept * problem.total_of(among):
        return (yield from run(Verdict(verdict.kept | tail)))
    if not may_be_tail(path, tail):
        return state
    lengths = _lengths(problem)
    is_predicted = beats_median(problem, residuals, tail)
    if not is_predicted and np.median(lengths[tail]) > np.quantile(lengths[verdict.kept], 0.9):
        return state
    if 2 * path.votes @ (censored := tail & censored_rows(path)) > path.votes @ tail:
        return (yield from run(Verdict(verdict.kept | censored)))
    is_tall = path.votes.sum() >= _TALL * (problem.rows.d + 1)  # the default has then weighed the rows on y itself
    return (yield from _on_rows(state, run, likeliest_rows(path, tail, _PENALTY, is_tall or not is_predicted)))


def _on_rows(state: State, run: Callable[[Verdict], Run], kept: np.ndarray) -> Run:
    return state if np.array_equal(kept, state.verdict.kept) else (yield from run(Verdict(kept)))


def _median_and_spread(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each sorted column. The spread is the interquartile range, and infinite where that is 0."""
    low, middle, high = ordered[:, np.array([1, 2, 3]) * ordered.shape[1] // 4].T
    return middle, np.where(high > low, high - low, np.inf)


def _lengths(problem: Problem) -> np.ndarray:
    """Of the rows' robust z-scores."""
    middle, spreads = _median_and_spread(problem.sample.ordered)
    return problem.rows.row_norms(Frame(middle, 1 / spreads))


def _long_rows(problem: Problem) -> np.ndarray:
    """A mask of the rows that a gap in length parts from the others, as if all their cells had another unit."""
    ordered = problem.sample.ordered
    middle, spreads = _median_and_spread(ordered)
    # A sparse column's unit is the median of its other cells.
    sparse = np.flatnonzero((spreads == np.inf) & (ordered[:, 0] < ordered[:, -1]))
    gaps = np.sort(np.abs(ordered[sparse] - middle[sparse, None]))
    spreads[sparse] = gaps[np.arange(len(sparse)), -1 - np.count_nonzero(gaps, axis=1) // 2]
    lengths = problem.rows.row_norms(Frame(middle, 1 / spreads))
    usual = max(middle_value(lengths[problem.sample.indices]), 1.0)
    is_long = ~before_gap(lengths, _LONG * usual / GROSS)
    # A group that differs in only a few columns may be valid.
    scores = np.abs(problem.rows.take(np.flatnonzero(problem.counted(is_long))[:_MOST_INSPECTED]) - middle) / spreads
    return np.asarray(is_long & (2 * np.count_nonzero(scores > GAP) > np.count_nonzero(scores)))


def _kept_cluster(problem: Problem, kept: np.ndarray) -> np.ndarray | None:
    """A mask of the kept rows that their length or a column sets apart, if they are a sizeable minority."""
    lengths = _lengths(problem)
    for key in (
        lengths - _LONG * np.median(lengths[kept]),
        *Splits(problem).keys(np.arange(problem.rows.d), _CLEAR_SPLIT),
    ):
        cluster = kept & (key > 0)
        n_apart, n_others = (problem.share_of(rows) for rows in (cluster, kept & ~cluster))
        if n_apart > 0.05 and n_others > 0.5:
            return cluster
    return None


def _is_captured(path: Path, without: Path, cluster: np.ndarray, ratio: float = _CAPTURED) -> bool:
    """Whether the other rows are predicted better without the cluster: far better, unless it lies off their fit.

    A few spare columns can fit a cluster whatever its responses are, so the search may have found nothing to reject.
    """
    problem = path.problem
    weights = problem.counted(~cluster)[path.few] * 1.0
    error = weighted_norm(path.best.held_out, weights) / weights.sum() ** 0.5
    miss = np.median(np.abs(problem.residuals(without.best.model)[cluster]))
    return bool(without.best.error < (ratio if miss > _NEAR * without.best.error else _FAR_BETTER) * error)


def _screened(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows without a missing-value code, and of those among them that lie far out in X."""
    narrow = suspects(problem)
    eligible = problem.counted(problem.rows.row_norms(problem.frame) < _VAST) > 0
    if (far := far_rows(narrow)) is None:
        far = np.zeros_like(eligible)
    elif (codes := sentinel_rows(narrow)[0]) is not None:
        eligible &= ~codes
    far = far | _long_rows(problem)
    if not 2 * problem.total_of(eligible & ~far) > problem.total:
        raise ValueError("most rows of X have a cell that lies far beyond its column's others; set those to NaN")
    return eligible, far & eligible


def _search(
    problem: Problem, among: np.ndarray, n_distinct: float, rng: np.random.Generator
) -> tuple[Verdict, np.ndarray]:
    """The sparse search's rows, and a mask of the flipped ones.

    It would cut a skewed tail, so the default reviews rejections that lean to one side.
    """
    if n_distinct < _FEWEST_SEARCHED:
        return Verdict(among & ordinary_rows(problem)), np.zeros_like(among)
    counts = problem.counted(1.0 * among)
    votes = counts * n_distinct / problem.total  # copies are no further evidence for a column
    voting = replace(problem, counts=votes, total=float(votes.sum()))
    fit = Driver(500).run(search(voting, None, None, rng, recovers=False)).state
    flipped = among & flipped_rows(voting, fit)
    kept = among & ~flipped & (fit.weights > 0)
    support = np.flatnonzero(fit.model[1:])
    signs = np.sign(fit.residuals[among & ~kept])
    if abs(signs.sum()) <= _LEANING * len(signs) or not 0 < len(support) + problem.free[0] <= MOST_SEARCHED:
        return Verdict(kept), flipped
    return judge_rows(problem.rows.columns(support), problem.y, counts * ~flipped, bool(problem.free[0]), rng), flipped


def _judge_held_out(path: Path, counts: np.ndarray, seed: int) -> Verdict:
    """By the default's regression of y on its held-out predictions, since a wide fit flatters the rows it has seen.

    The slope undoes the shrinkage. But weak predictions mostly reflect which row is left out, and then it has none.
    """
    problem = path.problem
    predictions = problem.product(path.best.model)
    predictions[path.few] = problem.y[path.few] - path.best.held_out
    weights = None if (counts == 1).all() else counts
    residuals = path.held_out_residuals()
    if not path.explained > 0.5:
        return judge_rows(np.empty((len(counts), 0)), residuals, weights, True, seed)
    verdict = judge_rows(predictions, problem.y, weights, True, seed)
    # If most predictions are alike, as with rare dummies, their noise can set the slope and cost the other rows.
    sizes = np.abs(residuals - middle_value(residuals[path.few]))
    is_predicted = (counts > 0) & (sizes <= _NEAR * middle_value(sizes[path.few]) / NORMAL_MAD)
    if counts @ (is_predicted & ~verdict.kept) > _MANY_PREDICTED * counts.sum():
        return judge_rows(np.empty((len(counts), 0)), residuals, weights, True, seed)
    return verdict
