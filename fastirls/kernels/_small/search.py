"""The search among a table's local minima of the trimmed sum of squares. The default, MM and LTS start from it.

Descent finds only local minima, so the art is in the starts. The best of them come from peeling. If
outliers captured a fit, then the rows it rejects are short of those outliers. A robust fit to just these
rows splits them again, and one of the two parts is nearly clean even under two attacks at once.
"""

import numpy as np

from ..._runtime.jit import borrowing, helper, kernel
from .._linalg import aligned
from .descent import descend
from .seeds import fill_seed, keep_lower_half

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
_CLEAR = 5.0  # false minima score alike, so one whose band is this many times narrower than all others' is true
_ALIKE = 3.0  # bands by which two fits may differ, at 19 rows in 20, and count as one minimum


@helper
def majority(total: float, p: int) -> float:
    """The fewest rows that identify a model however the others are chosen."""
    return min((total + p + 1 + 1e-9) // 2, total)


@borrowing
def _place(residuals: np.ndarray, bands: np.ndarray, new: int, counts: np.ndarray, total: float) -> int:
    """Which of the minima before `new` predicts as that one does; or `new` itself."""
    for known in range(new):
        reach = _ALIKE * max(min(bands[known], bands[new]), 1e-9)
        n_apart = 0.0
        for i in range(len(counts)):
            n_apart += counts[i] if abs(residuals[known, i] - residuals[new, i]) > reach else 0.0
        if n_apart <= total / 20:
            return known
    return new


@borrowing
def _narrowest(bands: np.ndarray, barred: np.ndarray, n_found: int) -> int:
    """The minimum with the narrowest band among those that are not barred, or -1."""
    best = -1
    for k in range(n_found):
        if not barred[k] and (best < 0 or bands[k] < bands[best]):
            best = k
    return best


@borrowing
def _may_stop(bands: np.ndarray, peeled: np.ndarray, n_found: int, n_descents: int) -> bool:
    """Whether the best is peeled, and either wins clearly or the minima seem all to be known.

    The second rule is Boender and Rinnooy Kan's (1987): under half an unseen minimum is to be expected.
    """
    best = 0
    n_near = 0
    for k in range(n_found):
        best = k if bands[k] < bands[best] else best
    for k in range(n_found):
        n_near += bands[k] <= _CLEAR * bands[best]
    return bool(peeled[best] and (n_near == 1 or n_descents >= 2 * n_found**2 + 3 * n_found + 3))


@kernel
def search(
    Z: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    distances: np.ndarray,
    intercept: bool,
    zero: float,
    seed: int,
    effort: float,
    stream: int,
    n_streams: int,
    finalists: np.ndarray,
) -> int:
    """Fill the rows of `finalists` with the best distinct minima: each a model, and then its band.

    `distances` say how central each row of X is. Of several streams, each takes its share of the seeds.
    Returns how many rows were filled. Exact fits have a band under `zero`, the less the more rows they hold.
    """
    p, m = Z.shape
    total = 0.0
    for i in range(m):
        total += counts[i]
    n_kept = majority(total, p)
    cycles = 2.5 * (m + 400) * (100 + 12 * p + p * p / 5)  # to explore one start
    most_starts = min(max(effort * _BUDGET / cycles, _LEAST_STARTS), _MOST_STARTS)

    stride = (max(m, p) + 7) // 8 * 8
    work = aligned(6, stride)
    residuals = aligned(_MOST_MINIMA + 1, stride)
    weights = work[0, :m]
    part = work[4, :m]
    split = work[5, :m]
    models = np.empty((_MOST_MINIMA + 1, p))
    lower = np.empty((p, p))
    bands = np.empty(_MOST_MINIMA + 1)
    sums = np.empty(_MOST_MINIMA + 1)
    peeled = np.zeros(_MOST_MINIMA + 1, np.bool_)
    state = np.full(1, np.uint64(seed + stream))
    none = np.zeros(_MOST_MINIMA + 1, np.bool_)
    n_found = n_descents = n_starts = n_seeds = 0

    while n_starts * n_streams < most_starts:
        is_loose = n_found > 0 and total >= _MANY_ROWS and bands[_narrowest(bands, none, n_found)] > _LOOSE
        n_first = _FIRST_LOOSE_STARTS if is_loose else _FIRST_STARTS
        if n_starts * n_streams >= n_first and _may_stop(bands, peeled, n_found, n_descents * n_streams):
            break
        unpeeled = _narrowest(bands, peeled, n_found) if n_starts % 2 else -1
        if unpeeled >= 0:
            peeled[unpeeled] = True
            for i in range(m):
                split[i] = -abs(residuals[unpeeled, i])
            keep_lower_half(split, counts, part)
        else:
            fill_seed(n_seeds * n_streams + stream, Z, y, counts, distances, state, split, part)
            n_seeds += 1
        n_starts += 1

        # Split the part by a robust fit to it alone, and descend on all rows from each side.
        n_members = 0.0
        for i in range(m):
            n_members += part[i]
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
            best = max(_narrowest(bands, none, n_found), 0)
            known_band = bands[best] if n_found and side >= 0 else 0.0
            sums[new], bands[new] = descend(
                Z, y, rows, n_least, intercept, zero, models[new], found, work, lower, models[best], known_band
            )
            if side < 0:
                edge = bands[new]
                continue
            n_descents += 1
            if bands[new] <= zero:
                n_exact = 0.0
                for i in range(m):
                    n_exact += counts[i] if abs(found[i]) <= 100 * zero else 0.0
                bands[new] = zero * n_kept / n_exact
                sums[new] = -n_exact
            place = _place(residuals, bands, new, counts, total)
            if place == _MOST_MINIMA:  # it may take the place of the worst
                place = 0
                for k in range(n_found):
                    place = k if bands[k] > bands[place] else place
                peeled[place] &= not sums[new] < sums[place]
            if place == new:
                n_found += 1
            elif sums[new] < sums[place]:
                sums[place] = sums[new]
                bands[place] = bands[new]
                for j in range(p):
                    models[place, j] = models[new, j]
                for i in range(m):
                    residuals[place, i] = found[i]

    taken = np.zeros(n_found, np.bool_)
    for rank in range(min(n_found, len(finalists))):
        best = _narrowest(bands, taken, n_found)
        taken[best] = True
        finalists[rank, p] = bands[best]
        for j in range(p):
            finalists[rank, j] = models[best, j]
    return min(n_found, len(finalists))
