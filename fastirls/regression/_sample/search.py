"""The search among a table's local minima of the trimmed sum of squares. The default, MM and LTS start from it.

Descent finds only local minima, so the art is in the starts. The best of them come from peeling. If
outliers captured a fit, then the rows it rejects are short of those outliers. A robust fit to just these
rows splits them again, and one of the two parts is nearly clean even under two attacks at once.
"""

import numpy as np

from ..._runtime.jit import borrowing, helper, kernel
from ..._runtime.threads import collect
from ..._stats.halves import majority
from ...kernels._linalg import aligned, copy, dot, subtract_fitted, total_of
from .descent import descend, new_work
from .sandwich import LONE
from .seeds import fill_seed, keep_lower_half, search_rows
from .table import Block, Stage, Table, unpack

# These were chosen on the accuracy suite.
N_FINALISTS = 3
_MOST_MINIMA = 12  # that are remembered
_FIRST_STARTS = 4
_LEAST_STARTS = 8
_MOST_STARTS = 200
# Loose minima of many rows all look alike, so that their number says little about a tight one that is still hidden.
_LOOSE = 0.4
_MANY_ROWS = 500
_FIRST_LOOSE_STARTS = 20
_BUDGET = 6e7  # processor cycles, roughly, for a search that nothing else ends
CLEAR = 5.0  # false minima score alike, so one whose cutoff is this many times smaller than all others' is true
_ALIKE = 3.0  # cutoffs by which two fits may differ, at 19 rows in 20, and count as one minimum


@borrowing
def _place(residuals: np.ndarray, cutoffs: np.ndarray, new: int, counts: np.ndarray, total: float) -> int:
    """Which of the minima before `new` predicts as that one does; or `new` itself."""
    for known in range(new):
        reach = _ALIKE * max(min(cutoffs[known], cutoffs[new]), 1e-9)
        n_apart = 0.0
        for i in range(len(counts)):
            copies = counts[i]
            n_apart += copies if abs(residuals[known, i] - residuals[new, i]) > reach else 0.0
        if n_apart <= total / 20:
            return known
    return new


@borrowing
def _best(cutoffs: np.ndarray, barred: np.ndarray, n_found: int) -> int:
    """The minimum with the least cutoff among those that are not barred, or -1."""
    best = -1
    for k in range(n_found):
        if not barred[k] and (best < 0 or cutoffs[k] < cutoffs[best]):
            best = k
    return best


@borrowing
def _may_stop(cutoffs: np.ndarray, peeled: np.ndarray, n_found: int, n_descents: int) -> bool:
    """Whether the best is peeled, and either wins clearly or the minima seem all to be known.

    The second rule is Boender and Rinnooy Kan's (1987): under half an unseen minimum is to be expected.
    """
    best = 0
    n_near = 0
    for k in range(n_found):
        best = k if cutoffs[k] < cutoffs[best] else best
    for k in range(n_found):
        n_near += cutoffs[k] <= CLEAR * cutoffs[best]
    return bool(peeled[best] and (n_near == 1 or n_descents >= 2 * n_found**2 + 3 * n_found + 3))


@borrowing
def _fit_lone_rows(
    table: Table, counts: np.ndarray, cutoff: float, residuals: np.ndarray, model: np.ndarray, work: np.ndarray
) -> None:
    """Move the model through each rejected row of leverage 1. No other row's residual changes, so descent cannot."""
    p, m = table.Z.shape
    squares = work[0, :m]
    moves = work[1, :m]
    direction = work[2, :p]
    for i in range(m):
        squares[i] = 0.0
    for j in range(p):
        for i in range(m):
            squares[i] += table.Z[j, i] ** 2
    for lone in range(m):
        if counts[lone] * squares[lone] > LONE * table.total and abs(residuals[lone]) > cutoff:
            for j in range(p):
                direction[j] = table.Z[j, lone] / squares[lone]
            for i in range(m):
                moves[i] = 0.0
            subtract_fitted(table.Z, direction, moves)
            moves[lone] = 0.0
            if dot(moves, moves) < 1e-18:  # a row that is merely far out would move the others
                for j in range(p):
                    model[j] += residuals[lone] * direction[j]


@kernel
def search(
    table: Table,
    counts: np.ndarray,
    seed: int,
    effort: float,
    stream: int,
    n_streams: int,
    finalists: np.ndarray,
) -> None:
    """Fill the rows of `finalists` with the best distinct minima: each a model, and then its cutoff.

    Of several streams, each takes its share of the seeds. Rows for which no minimum is left stay as they are.
    Exact fits have a cutoff under `rounding`, the less the more rows they hold.
    """
    p, m = table.Z.shape
    rounding = table.rounding
    total = total_of(counts)
    n_kept = majority(total, p)
    cycles = 2.5 * (search_rows(table) + 400) * (100 + 12 * p + p * p / 5)  # to explore one start
    most_starts = min(max(effort * _BUDGET / cycles, _LEAST_STARTS), _MOST_STARTS)

    work = new_work(table)
    residuals = aligned(_MOST_MINIMA + 1, work.shape[1])
    weights = work[0, :m]
    part = work[4, :m]
    split = work[5, :m]
    models = np.empty((_MOST_MINIMA + 1, p))
    lower = np.empty((p, p))
    cutoffs = np.empty(_MOST_MINIMA + 1)
    sums = np.empty(_MOST_MINIMA + 1)
    peeled = np.zeros(_MOST_MINIMA + 1, np.bool_)
    state = np.full(1, np.uint64(seed + stream))
    none = np.zeros(_MOST_MINIMA + 1, np.bool_)
    n_found = n_descents = n_starts = n_seeds = 0

    while n_starts * n_streams < most_starts:
        is_loose = n_found > 0 and total >= _MANY_ROWS and cutoffs[_best(cutoffs, none, n_found)] > _LOOSE
        n_first = _FIRST_LOOSE_STARTS if is_loose else _FIRST_STARTS
        if n_starts * n_streams >= n_first and _may_stop(cutoffs, peeled, n_found, n_descents * n_streams):
            break
        unpeeled = _best(cutoffs, peeled, n_found) if n_starts % 2 else -1
        if unpeeled >= 0:
            peeled[unpeeled] = True
            for i in range(m):
                split[i] = -abs(residuals[unpeeled, i])
            keep_lower_half(split, counts, part)
        else:
            fill_seed(n_seeds * n_streams + stream, table, counts, state, split, part)
            n_seeds += 1
        n_starts += 1

        # Split the part by a robust fit to it alone, and descend on all rows from each side.
        n_members = total_of(part)
        edge = np.inf
        for side in range(-1 if n_members >= 3 * p else 0, 2):
            n_chosen = 0.0
            for i in range(m):
                is_inside = side < 0 or edge == np.inf or abs(split[i]) <= edge
                weights[i] = part[i] if is_inside == (side < 1) else 0.0
                n_chosen += weights[i]
            if side == 1 and n_chosen < p:
                break
            new = n_found
            found = split if side < 0 else residuals[new, :m]
            rows, n_least = (part, majority(n_members, p)) if side < 0 else (counts, n_kept)
            best = max(_best(cutoffs, none, n_found), 0)
            known_cutoff = cutoffs[best] if n_found and side >= 0 else 0.0
            sums[new], cutoffs[new] = descend(
                table, rows, n_least, models[new], found, work, lower, models[best], known_cutoff
            )
            if side < 0:
                edge = cutoffs[new]
                continue
            n_descents += 1
            if cutoffs[new] <= rounding:
                n_exact = 0.0
                for i in range(m):
                    n_exact += counts[i] if abs(found[i]) <= 100 * rounding else 0.0
                cutoffs[new] = rounding * n_kept / n_exact
                sums[new] = -n_exact
            place = _place(residuals, cutoffs, new, counts, total)
            if place == _MOST_MINIMA:  # it may take the place of the worst
                place = 0
                for k in range(n_found):
                    place = k if cutoffs[k] > cutoffs[place] else place
                peeled[place] &= not sums[new] < sums[place]
            if place == new:
                n_found += 1
            elif sums[new] < sums[place]:
                sums[place] = sums[new]
                cutoffs[place] = cutoffs[new]
                copy(models[new], models[place])
                copy(found, residuals[place, :m])

    taken = np.zeros(n_found, np.bool_)
    for rank in range(min(n_found, len(finalists))):
        best = _best(cutoffs, taken, n_found)
        taken[best] = True
        _fit_lone_rows(table, counts, cutoffs[best], residuals[best, :m], models[best], work)
        finalists[rank, p] = cutoffs[best]
        copy(models[best], finalists[rank, :p])


@kernel
def _search_tables(
    block: Block, skipped: np.ndarray, seed: int, effort: float, stream: int, n_streams: int, finalists: np.ndarray
) -> None:
    for k in range(len(block.facts)):
        if block.facts[k].needs == Stage.PREPARE:
            continue
        table, rows, _ = unpack(block, k)
        counts = np.empty(len(table.y))
        for i in range(len(counts)):
            counts[i] = 0.0 if len(skipped) and table.y[i] == skipped[k] else table.counts[i] * (1 - rows.left_out[i])
        search(table, counts, seed, effort, stream, n_streams, finalists[k])


def find_minima(
    block: Block, seed: int, n_streams: int, effort: float = 1.0, skipped: np.ndarray | None = None
) -> np.ndarray:
    """Each table's finalists, without the rows whose response is `skipped`. Unused ones have an infinite cutoff.

    Several streams share out the search of a single table among the threads.
    """
    skipped = np.empty(0) if skipped is None else skipped
    found = np.full((n_streams, len(block.facts), N_FINALISTS, block.models.shape[2] + 1), np.inf)
    if n_streams == 1:
        _search_tables(block, skipped, seed, effort, 0, 1, found[0])
        return np.asarray(found[0])
    collect(
        lambda stream: _search_tables(block, skipped, seed, effort, stream, n_streams, found[stream]), range(n_streams)
    )
    p = block.facts_of(0).rank
    distinct: list[np.ndarray] = []
    for each in sorted(found.reshape(-1, found.shape[-1]), key=lambda each: each[p]):
        if each[p] < np.inf and all(np.linalg.norm(each[:p] - other[:p]) > other[p] for other in distinct):
            distinct.append(each)
    return np.array([distinct[:N_FINALISTS]])


@helper
def finalists_of(found: np.ndarray, p: int) -> np.ndarray:
    """Those of one table's that are used."""
    n_found = 0
    while n_found < len(found) and found[n_found, p] < np.inf:
        n_found += 1
    return found[:n_found]
