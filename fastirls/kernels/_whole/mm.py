"""MM-estimation: an S-estimate for breakdown and the scale, then an M-estimate for efficiency."""

import numpy as np

from ..._runtime.jit import helper, kernel, variable
from .._order import select_weighted
from .._passes.histogram import CUT
from .._passes.row_terms import BISQUARE
from .._small.search import N_FINALISTS, search
from .._small.seeds import uniform
from .._small.subsets import S_TUNING, interpolate
from .block import (
    CONVERGED,
    COUNTS,
    CURVATURES,
    DESIGN,
    DISTANCES,
    DOUBTS,
    FREEDOM,
    HAS_CONSTANT,
    LEANS,
    MEDIAN_SHARE,
    N_ITER,
    N_KEPT,
    NOISE,
    NOISE_FREEDOM,
    NUISANCE_SCORES,
    NUISANCE_VARIANCE,
    OUTLYING,
    PILED,
    RANK,
    RESIDUALS,
    SCALE,
    STATUS,
    TOTAL,
    WEIGHTS,
    ZERO,
    Block,
    Y,
    copy,
    fill_residuals,
    table_of,
)
from .reweight import HELD, S_SCALE, reweight

S_EFFICIENCY = 0.54  # of the S-scale, against the standard deviation

_STREAM = variable(0)
_MOST_ROUGH_STEPS = variable(30)
_ROUGH = 0.02
# What the subsets may cost in all, and their number.
_SUBSET_CELLS = 60_000
_MOST_SUBSETS = 300
_FIRST_STEPS = variable(2)
_SUBSETS_PER_START = 25


@helper
def _least_scale(table: np.ndarray, facts: np.ndarray, seed: int, best: np.ndarray) -> float:
    """Put in `best` the least S-scale's model, and return that scale.

    The search finds the right basin. A basin holds many small minima, so the best of some random subsets add starts.
    """
    Z = table[DESIGN:]
    y = table[Y]
    tuning = np.full(1, S_TUNING)
    state = np.full(1, np.uint64(seed))
    p, m = Z.shape
    has_constant = facts[HAS_CONSTANT] > 0
    zero = 9e-14 + facts[ZERO]
    draws = np.empty((min(_SUBSET_CELLS // ((m + 20) * p), _MOST_SUBSETS), 3 * p), np.int64)
    starts = np.empty((N_FINALISTS + len(draws) // _SUBSETS_PER_START + 1, p + 1))
    counts = table[COUNTS]
    stream = _STREAM
    finalists = starts[:N_FINALISTS]
    n_found = search(Z, y, counts, table[DISTANCES], has_constant, zero, seed, 1.0, stream, stream + 1, finalists)
    guess = 1.5 * starts[0, p]
    n_starts = n_found
    for k in range(len(draws)):
        for j in range(3 * p):
            draws[k, j] = int(uniform(state) * m)
    subsets = interpolate(Z, y, draws)
    for k in range(len(subsets)):
        scale = reweight(table, facts, subsets[k], BISQUARE, tuning, S_SCALE, 2 * guess, _ROUGH, _FIRST_STEPS)
        worst = n_found
        for other in range(n_found, n_starts):
            worst = other if starts[other, p] > starts[worst, p] else worst
        place = n_starts if n_starts < len(starts) else worst
        if place == n_starts or scale < starts[place, p]:
            copy(subsets[k], starts[place, :p])
            starts[place, p] = scale
            n_starts = max(n_starts, place + 1)

    least = np.inf
    for k in range(n_starts):
        scale = reweight(table, facts, starts[k, :p], BISQUARE, tuning, S_SCALE, guess, _ROUGH, _MOST_ROUGH_STEPS)
        if k == 0 or scale < least:
            least = scale
            copy(starts[k], best)
    facts[STATUS] = CONVERGED
    facts[N_ITER] = 1
    return least


@helper
def _is_captured(table: np.ndarray, total: float, p: int) -> bool:
    """Whether a pile of equal responses makes up most of the half of the rows that lie nearest to the fit."""
    y = table[Y]
    counts = table[COUNTS]
    m = table.shape[1]
    nearest = np.empty(m)
    scratch = np.empty(2 * m)
    for i in range(m):
        nearest[i] = abs(table[RESIDUALS, i])
    band = select_weighted(nearest, counts, total * (0.5 + 1e-13), scratch)
    n_nearest = 0.0
    for i in range(m):
        nearest[i] = counts[i] if nearest[i] <= band else 0.0
        n_nearest += nearest[i]
    value = select_weighted(y, nearest, n_nearest / 2, scratch)
    held = 0.0
    n_piled = 0
    for i in range(m):
        held += nearest[i] if y[i] == value else 0.0
        n_piled += y[i] == value
    return held > n_nearest / 2 and n_piled > 5 + p


@kernel
def fit_mm(block: Block, constants: np.ndarray, seed: int, tol: float, max_iter: int) -> None:
    """The errors allow for those of the scale (Croux, Dhaene and Hoorelbeke, 2003)."""
    for k in range(len(block.facts)):
        facts = block.facts[k]
        if facts[STATUS] != CONVERGED:
            continue
        table = table_of(block.cells[k], facts)
        p = int(facts[RANK])
        total = facts[TOTAL]
        model = block.models[k, :p]
        counts = table[COUNTS]
        residuals = table[RESIDUALS]
        scale = _least_scale(table, facts, seed, model)
        if scale > 0 and total > p:  # at its minimum, the scale's error is the square of the model's
            rough = max(tol, 10 * np.sqrt(tol))
            scale = reweight(table, facts, model, BISQUARE, np.full(1, S_TUNING), S_SCALE, scale, rough, max_iter - 1)
        facts[SCALE] = scale if total > p else 0.0
        if facts[SCALE] == 0:
            fill_residuals(table, model)
            continue

        slope = rho_squares = 0.0
        for i in range(len(counts)):
            square = min((residuals[i] / (S_TUNING * scale)) ** 2, 1.0)
            rho = square * (3 - square * (3 - square))
            table[NUISANCE_SCORES, i] = rho - 0.5
            rho_squares += counts[i] * rho * rho
            slope += counts[i] * 6 * square * (1 - square) ** 2
        reweight(table, facts, model, BISQUARE, constants, HELD, scale, tol, max_iter - int(facts[N_ITER]))
        n_kept = 0.0
        for i in range(len(counts)):
            table[LEANS, i] = table[CURVATURES, i] * residuals[i] / slope
            table[OUTLYING, i] = abs(residuals[i]) > CUT * scale
            n_kept += counts[i] if table[WEIGHTS, i] > 0 else 0.0
        # As lmrob takes it.
        facts[NOISE] = scale
        facts[NUISANCE_VARIANCE] = rho_squares - total / 4
        facts[N_KEPT] = n_kept
        facts[FREEDOM] = n_kept - p
        facts[NOISE_FREEDOM] = S_EFFICIENCY * (n_kept - p)
        facts[DOUBTS] = PILED * (0.5 < facts[MEDIAN_SHARE] < 1 or _is_captured(table, total, p))
