"""The default's fit to each table of a block."""

import numpy as np

from ..._runtime.jit import helper, kernel, variable
from .._linalg import subtract_fitted
from .._passes import noise
from .._small import climb
from .._small.default import choose
from .._small.groups import classify_group
from .._small.search import N_FINALISTS, search
from .._small.ties import find_ties
from .block import (
    AMBIGUOUS,
    BROKE_DOWN,
    CHANCES,
    CONVERGED,
    COUNTS,
    CURVATURES,
    DESIGN,
    DISTANCES,
    DISTINCT_GROUP,
    DOUBTS,
    EXPLAINED,
    FREEDOM,
    HAS_CONSTANT,
    HAS_SHIFT,
    LEANS,
    MEDIAN_SHARE,
    N_ITER,
    N_KEPT,
    NOISE,
    NOISE_FREEDOM,
    OUT_OF_STEPS,
    OUTLYING,
    PILED,
    RANK,
    RESIDUALS,
    SCALE,
    SCORES,
    STATUS,
    TOTAL,
    WEIGHTS,
    ZERO,
    Block,
    Y,
    copy,
    dot,
    fill_residuals,
    r_squared,
    table_of,
)

_STREAM = variable(0)


def run_default(
    table: np.ndarray, facts: np.ndarray, seed: int, effort: float, tol: float, max_iter: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    """The state, the rival, the shift, the rows that describe them, and the steps, as `choose` leaves them.

    Python may call this as it stands, which spares a single fit a second compilation of the three kernels.
    """
    Z = table[DESIGN:]
    y = table[Y]
    counts = table[COUNTS]
    distances = table[DISTANCES]
    total = facts[TOTAL]
    p, m = Z.shape
    zero = 9e-14 + facts[ZERO]
    state = np.zeros(noise.N_ENTRIES + p)
    rival = np.empty(p)
    finalists = np.empty((N_FINALISTS, p + 1))
    rows = np.empty((climb.N_ROWS, (m + 7) // 8 * 8))
    searched = np.empty(m)
    find_ties(Z, y, counts, state, searched)
    has_constant = facts[HAS_CONSTANT] > 0
    stream = _STREAM
    n_found = search(Z, y, searched, distances, has_constant, zero, seed, effort, stream, stream + 1, finalists)
    n_least = min((total + p + 1 + 1e-9) // 2, total)
    # a second opinion has no errors.
    found = finalists[:n_found]
    shift = np.zeros(p if effort else 0)
    n_iter = choose(Z, y, counts, distances, found, n_least, zero, tol, max_iter, state, rival, shift, rows)
    return state, rival, shift, rows, n_iter


_run_default = helper(run_default)


@kernel
def keep_default(
    table: np.ndarray,
    facts: np.ndarray,
    model: np.ndarray,
    max_iter: int,
    state: np.ndarray,
    rival: np.ndarray,
    shift: np.ndarray,
    rows: np.ndarray,
    n_iter: int,
) -> None:
    """Its errors are those of an M-estimate whose psi is the residual times its weight, with the noise's model held."""
    p = len(model)
    total = facts[TOTAL]
    counted = np.empty(table.shape[1])
    copy(state[noise.N_ENTRIES :], model)
    fill_residuals(table, model)
    facts[N_ITER] = min(max(n_iter, 1), max_iter)
    facts[SCALE] = 0.0
    facts[DOUBTS] = AMBIGUOUS if rival[0] == rival[0] else 0
    if not state[noise.SCALE] > 0:
        return
    n_honest = squares = n_kept = 0.0
    for i in range(len(counted)):
        is_admitted = rows[climb.ADMITTED, i] > 0
        residual = table[RESIDUALS, i]
        table[CHANCES, i] = honest = rows[noise.HONEST, i] * is_admitted
        table[WEIGHTS, i] = rows[noise.WEIGHTS, i] * is_admitted
        table[CURVATURES, i] = rows[noise.CURVATURES, i] * is_admitted
        table[SCORES, i] = table[WEIGHTS, i] * residual
        table[OUTLYING, i] = (honest < 0.5) | (rows[noise.Z_SCORE, i] > noise.GROSS)
        counted[i] = table[COUNTS, i] * honest
        n_honest += counted[i]
        squares += counted[i] * residual * residual if rows[noise.Z_SCORE, i] <= noise.GROSS else 0.0
        n_kept += table[COUNTS, i] if honest >= 0.5 else 0.0
        table[LEANS, i] = 0.0
    facts[HAS_SHIFT] = dot(shift, shift) > 0
    if facts[HAS_SHIFT]:
        subtract_fitted(table[DESIGN:], shift, table[LEANS])
    facts[SCALE] = facts[NOISE] = np.sqrt(squares / max(n_honest - p, 0.5))
    facts[N_KEPT] = n_honest
    facts[FREEDOM] = n_honest - p
    facts[NOISE_FREEDOM] = 1 / (state[noise.TAIL] + 1 / (n_honest - p))
    facts[EXPLAINED] = r_squared(table, counted, facts[HAS_CONSTANT])

    is_apart, is_shifted = classify_group(table[DESIGN:], table[Y], table[RESIDUALS], table[COUNTS], table[OUTLYING])
    if n_iter > max_iter:
        facts[STATUS] = OUT_OF_STEPS
        facts[DOUBTS] = 0
    elif not facts[DOUBTS] and n_kept <= total / 2:
        facts[STATUS] = BROKE_DOWN
    elif is_apart or is_shifted:
        facts[DOUBTS] += DISTINCT_GROUP
    facts[DOUBTS] += PILED * (0.5 < facts[MEDIAN_SHARE] < 1)


@kernel
def fit_defaults(block: Block, seed: int, tol: float, max_iter: int) -> None:
    for k in range(len(block.facts)):
        facts = block.facts[k]
        if facts[STATUS] == CONVERGED:
            table = table_of(block.cells[k], facts)
            state, rival, shift, rows, n_iter = _run_default(table, facts, seed, 1.0, tol, max_iter)
            keep_default(table, facts, block.models[k, : int(facts[RANK])], max_iter, state, rival, shift, rows, n_iter)
