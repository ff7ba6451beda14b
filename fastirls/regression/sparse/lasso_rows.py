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

_TALL = 10  # rows for each parameter, from which the default alone judges them
_MOST_JUDGED = 1000  # columns, for the default
_FEWEST_SEARCHED = 20  # distinct rows; among fewer, some sparse model fits any majority
_FEW_ROWS = 50  # distinct ones, among which the search still finds a tight majority by chance
_OUTLIER_COST = 2.9  # nats, with the constant of an outlier's density
_FEWEST_JUDGED = 8  # distinct rows, for their held-out residuals to show the noise
_MENDING_ROUNDS = 3  # in which a rare level may change its rows
MOST_TAIL = 0.12  # of the rows; if the search rejects more, they are no heavy tail
_LEANING = 0.5  # a mean of signs
_FEWEST_TAIL = 5  # rows
_TAIL_START = 10.0  # held-out errors, within which a tenth of a tail lies
_GAP = 3.0  # a ratio of neighbours among the sorted residuals
_PREDICTED = 0.3  # of a tail; clean public tables have over 0.4, and a wrong X under 0.25
_FORETOLD = 0.5  # of the rows that a tail moves most, in that tail; scattered outliers have about their own share
_ONE_END = 0.4  # a mean of signs
_EXPLAINED = 0.15  # of the variance of y
_APART = 1.3  # the tail's lowest fifth, over the other rows' highest tenth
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
        state = yield from _with_near_rows(state, run, eligible, counts / replicates.sizes)
    if penalties is not None:
        state = yield from run(state.verdict, penalties)
    state.path.smooth()
    yield state, True


def _wide_start(
    proposed: Verdict, run: Callable[[Verdict], Run], eligible: np.ndarray, far: np.ndarray, n_distinct: float
) -> Run:
    """The search's rows. Paths then compete over a tail that it cut, the far rows, and a cluster that it kept."""
    state = yield from run(proposed)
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


def _with_near_rows(state: State, run: Callable[[Verdict], Run], among: np.ndarray, votes: np.ndarray) -> Run:
    """The nearest quarters of the rejected rows return, as far as that raises the likelihood of the held-out residuals.

    A kept row's is Gaussian, and an outlier's falls as 1 / |r|. It pays up to a nat more if many columns were chosen.
    """
    verdict, path = state
    rejected = np.flatnonzero(among & ~verdict.kept)
    if votes[rejected].sum() <= MOST_TAIL * votes.sum():
        return state
    rejected = rejected[np.argsort(np.abs(path.held_out_residuals()[rejected]))]

    def cost(state: State) -> float:
        (kept, _), path = state
        choices = min(2 * np.count_nonzero(path.best.model[1:]) * np.log(path.problem.rows.d) / votes.sum(), 1.0)
        of_outliers = np.log(np.abs(path.held_out_residuals()).clip(path.best.error)) + _OUTLIER_COST + choices
        of_inliers = (np.log(2 * np.pi) + 1) / 2 + np.log(path.best.error)
        return float(votes[among] @ np.where(kept, of_inliers, of_outliers)[among])

    states = [state]
    kept = verdict.kept
    for quarter in np.array_split(rejected, min(len(rejected), 4)):
        kept = kept | np.isin(np.arange(len(kept)), quarter)
        states.append((yield from run(Verdict(kept))))
    return min(states, key=cost)


def trails(misses: np.ndarray, scale: float) -> bool:
    """Whether these residuals run from near the cut to far beyond it, as a tail does."""
    if len(misses) < _FEWEST_TAIL:
        return False
    near, far = np.quantile(np.abs(misses), [0.1, 0.9], method="nearest")
    return bool(near < min(_TAIL_START * scale, far / 2))


def beats_median(problem: Problem, residuals: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the fit does so on many of these rows, as on a tail. On flipped signs or a wrong X it does not."""
    is_nearer = np.abs(residuals[rows]) < np.abs(problem.y[rows] - middle_value(problem.sample.y))
    return bool(is_nearer.mean() > _PREDICTED)


def _with_tail(state: State, run: Callable[[Verdict], Run], among: np.ndarray, least_kept: float = 0.0) -> Run:
    """The rejected rows return if they trail and X foretells which they are, as for a skewed or censored y.

    They also return if under the share `least_kept` is left, since the choice is then not to be believed.
    """
    verdict, path = state
    problem = path.problem
    residuals = path.held_out_residuals()
    tail = among & ~verdict.kept & _before_gap(np.abs(residuals), path.best.error)
    if not trails(residuals[tail], path.best.error):
        return state
    is_too_strict = problem.total_of(verdict.kept) < least_kept * problem.total_of(among)
    if not (is_too_strict or beats_median(problem, residuals, tail)):
        return state
    wider = yield from run(Verdict(verdict.kept | tail))
    return wider if is_too_strict or _is_foretold(wider.path, residuals, tail, path) else state


def _is_foretold(wider: Path, residuals: np.ndarray, tail: np.ndarray, path: Path) -> bool:
    """Whether the `wider` fit moves the tail's rows most, predicts better for it, and has not bent to bad leverage."""
    few = wider.few
    in_tail = tail[few]
    if not (in_tail.any() and wider.explained > _EXPLAINED and wider.best.error < residuals[few].std()):
        return False
    moves = np.abs(wider.best.held_out - residuals[few])
    most_moved = np.argsort(-moves)[: np.count_nonzero(in_tail)]
    predictions = wider.problem.product(wider.best.model)[few]
    is_at_one_end = abs(np.sign(predictions[in_tail] - np.median(predictions)).mean()) > _ONE_END
    keys = moves, _lengths(wider.problem)[few]
    is_apart = any(np.quantile(key[in_tail], 0.2) > _APART * np.quantile(key[~in_tail], 0.9) for key in keys)
    is_leverage = not is_at_one_end or (is_apart and _is_captured(wider, path, tail))
    return bool(in_tail[most_moved].mean() > _FORETOLD and not is_leverage)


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
    is_long = ~_before_gap(lengths, _LONG * usual / GROSS)
    # A group that differs in only a few columns may be valid.
    scores = np.abs(problem.rows.take(np.flatnonzero(problem.counted(is_long))[:_MOST_INSPECTED]) - middle) / spreads
    return np.asarray(is_long & (2 * np.count_nonzero(scores > _GAP) > np.count_nonzero(scores)))


def _before_gap(sizes: np.ndarray, scale: float) -> np.ndarray:
    """A mask of the residuals that no gap parts from the noise."""
    ordered = np.sort(np.maximum(sizes, GROSS * scale))
    is_last = np.append(~(ordered[1:] <= _GAP * ordered[:-1]), True)
    return np.asarray(sizes <= ordered[is_last.argmax()])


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
