"""Which rows the lasso keeps. The numbers in this file were chosen on the accuracy suite."""

from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._ending import Flag
from ..._iterate.driver import Driver, Steps
from ..._stats.scales import weighted_norm
from ..._storage.rows import Frame
from .._model.problem import MOST_SEARCHED, Problem
from .._pipeline.data import draw_seed
from .._starts.leverage import far_rows, sentinel_rows
from ..default.noise import GROSS
from ..default.verdict import Verdict, judge_rows
from .chains import PART
from .path import Path
from .rare_levels import with_levels_mended
from .selection import search, suspects
from .starts import Splits, ordinary_rows

_TALL = 10  # rows for each parameter, from which the default alone judges them
_MOST_JUDGED = 1000  # columns, for the default
_FEWEST_SEARCHED = 20  # distinct rows; among fewer, some sparse model fits any majority
_FEWEST_JUDGED = 8  # distinct rows, for their held-out residuals to show the noise
_MENDING_ROUNDS = 3  # in which a rare level may change its rows
_MOST_TAIL = 0.12  # of the rows; if the search rejects more, they are no heavy tail
_LEANING = 0.5  # a mean of signs
_ONE_SIDED = 0.8  # the same
_PREDICTED = 0.25  # of y's variance; three tenths of flipped signs leave (1 - 2 * 0.3)**2 = 0.16 to predict
_TAIL_GAIN = 0.9  # a ratio of errors
_NEAR = 3.0  # held-out errors
_CLEAR_SPLIT = 0.8  # of a column's variance; a Gaussian has 0.64 between its halves, and a uniform column 0.75
_LONG = 2.0  # times the median length of the rows' robust z-scores
_CAPTURED = 0.8  # a ratio of held-out errors
_VAST = 1e140  # a row of X that is longer would overflow the squares


class State(NamedTuple):
    verdict: Verdict
    path: Path


Run = Generator[tuple[State, bool], None, State]  # the steps down a path, and its end


def lasso_steps(
    problem: Problem, X: Any, penalties: np.ndarray | None, l2: float, standardize: bool, rng: np.random.Generator
) -> Steps[State]:
    """Run the path on the kept rows, and judge the rows at its best point, until a choice comes up again."""
    counts = problem.counted(np.ones(problem.rows.n))
    copies = _copies(problem)
    n_distinct = float((counts / copies).sum())
    least_rows = (3 if n_distinct < _FEWEST_SEARCHED else _TALL) * (problem.rows.d + 1)
    is_tall = problem.rows.d <= _MOST_JUDGED and n_distinct >= least_rows
    seed = draw_seed(rng)

    def run(verdict: Verdict, penalties: np.ndarray | None = None) -> Run:
        state = State(verdict, Path(problem, verdict.kept, copies, l2, standardize))
        for _ in state.path.descend() if penalties is None else state.path.visit(penalties):
            yield state, False
        return state

    if is_tall:
        state = yield from run(judge_rows(X, problem.y, problem.counts, bool(problem.free[0]), seed))
    else:
        eligible, far = _screened(problem)
        state = yield from _wide_start(problem, run, eligible, far, n_distinct, rng)

    is_corrupt = counts @ ~state.verdict.kept > _MOST_TAIL * problem.total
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
        if any(np.array_equal(verdict.kept, kept) for kept in seen):
            break
        seen.append(verdict.kept)
        state = yield from run(verdict)

    verdict = Verdict(state.verdict.kept, state.verdict.doubts | verdict.doubts)
    yield State(verdict, path) if penalties is None else (yield from run(verdict, penalties)), True


def _wide_start(
    problem: Problem,
    run: Callable[[Verdict], Run],
    eligible: np.ndarray,
    far: np.ndarray,
    n_distinct: float,
    rng: np.random.Generator,
) -> Run:
    """The search's rows. Paths then compete over a tail that it cut, the far rows, and a cluster that it kept."""
    near = problem.without(far | ~eligible)
    verdict = _search(problem, eligible & ~far, n_distinct, rng)
    state = yield from run(verdict)
    residuals = problem.residuals(state.path.best.model)
    if is_skewed_tail(near, verdict.kept, residuals, state.path.best.error):
        wider = yield from run(Verdict(eligible & ~far & ordinary_rows(problem)))
        is_too_many = near.counted(verdict.kept).sum() < PART * near.total  # for the search to be believed
        state = wider if is_too_many or _predicts_tail(wider.path, residuals) else state
    if far.any():
        wider = yield from run(Verdict(state.verdict.kept | far))
        state = state if _is_captured(wider.path, state.path, far) else wider
    if n_distinct >= _FEWEST_SEARCHED and (cluster := _kept_cluster(problem, state.verdict.kept)) is not None:
        without = yield from run(Verdict(state.verdict.kept & ~cluster))
        state = without if _is_captured(state.path, without.path, cluster) else state
    return state


def is_skewed_tail(problem: Problem, kept: np.ndarray, residuals: np.ndarray, scale: float) -> bool:
    """Whether the rejected rows look like one: they trail from near the cut to far beyond, on one side or in masses."""
    misses = residuals[problem.counted(~kept) > 0]
    if not len(misses) > _MOST_TAIL * problem.n_present:
        return False
    near, far = np.quantile(np.abs(misses), [0.1, 0.9], method="nearest")
    is_lopsided = abs(np.sign(misses).mean()) > _ONE_SIDED or len(misses) > (1 - PART) * problem.n_present
    return bool(is_lopsided and near < min(GROSS * scale, far / 2))


def _predicts_tail(wider: Path, residuals: np.ndarray) -> bool:
    """Whether X predicts which rows lie in the tail, as it cannot for spikes. `residuals` are of the fit without it."""
    return bool(wider.explained > _PREDICTED and wider.best.error < _TAIL_GAIN * residuals[wider.few].std())


def _kept_cluster(problem: Problem, kept: np.ndarray) -> np.ndarray | None:
    """A mask of the kept rows that their length or a column sets apart, if they are a sizeable minority."""
    ordered = problem.sample.ordered
    low, middle, high = ordered[:, np.array([1, 2, 3]) * ordered.shape[1] // 4].T
    lengths = problem.rows.row_norms(Frame(middle, np.where(high > low, 1 / (high - low), 0.0)))
    for key in lengths - _LONG * np.median(lengths[kept]), *Splits(problem).keys(np.arange(len(low)), _CLEAR_SPLIT):
        cluster = kept & (key > 0)
        n_apart, n_others = (problem.counted(rows).sum() / problem.total for rows in (cluster, kept & ~cluster))
        if n_apart > 0.05 and n_others > 0.5:
            return cluster
    return None


def _is_captured(path: Path, without: Path, cluster: np.ndarray) -> bool:
    """Whether the other rows are predicted far better without the cluster, and it then lies off their fit.

    A few spare columns can fit a cluster whatever its responses are, so the search may have found nothing to reject.
    """
    problem = path.problem
    weights = problem.counted(~cluster)[path.few] * 1.0
    error = weighted_norm(path.best.held_out, weights) / weights.sum() ** 0.5
    miss = np.median(np.abs(problem.residuals(without.best.model)[cluster]))
    return bool(without.best.error < _CAPTURED * error and miss > _NEAR * without.best.error)


def _screened(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows without a missing-value code, and of those among them that lie far out in X."""
    narrow = suspects(problem)
    eligible = problem.counted(problem.rows.row_norms(problem.frame) < _VAST) > 0
    if (far := far_rows(narrow)) is None:
        far = np.zeros_like(eligible)
    elif (codes := sentinel_rows(narrow)[0]) is not None:
        eligible &= ~codes
    if not 2 * problem.counted(eligible & ~far).sum() > problem.total:
        raise ValueError("most rows of X have a cell that lies far beyond its column's others; set those to NaN")
    return eligible, far & eligible


def _search(problem: Problem, among: np.ndarray, n_distinct: float, rng: np.random.Generator) -> Verdict:
    """The sparse search's rows. It would cut a skewed tail, so the default reviews rejections that lean to one side."""
    if n_distinct < _FEWEST_SEARCHED:
        return Verdict(among & ordinary_rows(problem))
    counts = problem.counted(1.0 * among)
    votes = counts * n_distinct / problem.total  # copies are no further evidence for a column
    voting = replace(problem, counts=votes, total=float(votes.sum()))
    fit = Driver(500).run(search(voting, None, None, rng, recovers=False)).state
    kept = among & (fit.weights > 0)
    support = np.flatnonzero(fit.model[1:])
    signs = np.sign(fit.residuals[among & ~kept])
    if abs(signs.sum()) <= _LEANING * len(signs) or not 0 < len(support) + problem.free[0] <= MOST_SEARCHED:
        return Verdict(kept)
    return judge_rows(problem.rows.columns(support), problem.y, counts, bool(problem.free[0]), rng)


def _judge_held_out(path: Path, counts: np.ndarray, seed: int) -> Verdict:
    """By the default's regression of y on its held-out predictions, since a wide fit flatters the rows it has seen.

    The slope undoes the shrinkage. But weak predictions mostly reflect which row is left out, and then it has none.
    """
    problem = path.problem
    residuals = problem.residuals(path.best.model)
    predictions = problem.product(path.best.model)
    residuals[path.few] = path.best.held_out
    predictions[path.few] = problem.y[path.few] - path.best.held_out
    weights = None if (counts == 1).all() else counts
    if path.explained > 0.5:
        return judge_rows(predictions, problem.y, weights, True, seed)
    return judge_rows(np.empty((len(counts), 0)), residuals, weights, True, seed)


def _copies(problem: Problem) -> np.ndarray:
    """How many rows are held out with each, itself included.

    Copies of a row would predict each other, so they leave together. But where rows with the same X have several
    responses, equal ones are no copies, and leave one by one.
    """
    counts = problem.counted(np.ones(problem.rows.n))
    present = np.flatnonzero(counts)
    reach = problem.survey.reach * problem.frame.factor
    generic = np.random.default_rng(0).uniform(1, 2, problem.rows.d) / np.where(reach > 0, reach, np.inf)
    keys = problem.product(np.append(0.0, generic))[present]
    order = np.argsort(keys)
    rows = present[order]
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-np.inf) > 1e-14 * (problem.rows.d + 1))
    sizes = np.diff(firsts, append=len(rows))
    has_one_response = np.maximum.reduceat(problem.y[rows], firsts) == np.minimum.reduceat(problem.y[rows], firsts)
    copies = np.ones(len(counts))
    together = np.add.reduceat(counts[rows], firsts)
    copies[rows] = np.where(has_one_response.repeat(sizes), together.repeat(sizes), np.minimum(counts[rows], 1))
    return copies
