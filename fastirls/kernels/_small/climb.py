"""EM for the default's likelihood on a table that lies in the cache.

A state is one vector: the noise's entries, and then the model.
"""

import numpy as np

from ..._runtime.jit import borrowing, helper
from .._linalg import cholesky, factorise, project, substitute, subtract_fitted
from .._passes.noise import (
    IMPORTANCE,
    N_ENTRIES,
    N_FITTED,
    N_HONEST,
    N_TOTALS,
    POSITIVE,
    SCALE,
    SHARE,
    WEIGHT,
    WEIGHTS,
    add_totals,
    describe,
    make_valid,
    renew,
)
from .._passes.noise import N_ROWS as N_DESCRIBED

RESIDUALS, SCORES, COUNTED, ADMITTED = range(N_DESCRIBED, N_DESCRIBED + 4)
N_ROWS = N_DESCRIBED + 4
_MEMORY = 5  # steps that Anderson acceleration mixes
_CHEAP_FACTOR = 8  # up to this many columns a factorisation costs less than an E-step


@borrowing
def assess(Z: np.ndarray, y: np.ndarray, state: np.ndarray, rows: np.ndarray) -> None:
    """Fill `rows`, which has N_ROWS rows, with the residuals of a state and their description."""
    residuals = rows[RESIDUALS, : len(y)]
    for i in range(len(y)):
        residuals[i] = y[i]
    subtract_fitted(Z, state[N_ENTRIES:], residuals)
    describe(state, y, residuals, rows)


@helper
def _mix(results: np.ndarray, errors: np.ndarray, n_past: int, newest: int, state: np.ndarray) -> None:
    """Anderson's mix of the last few results: the one for which the same mix of their errors is least."""
    gram = np.zeros((n_past, n_past))
    shares = np.zeros(n_past)
    size = 1e-300
    for j in range(errors.shape[1]):
        size += errors[newest, j] ** 2
    for a in range(n_past):
        first = (newest - 1 - a) % len(errors)
        for b in range(a + 1):
            second = (newest - 1 - b) % len(errors)
            product = 0.0
            for j in range(errors.shape[1]):
                product += (errors[newest, j] - errors[first, j]) * (errors[newest, j] - errors[second, j])
            gram[a, b] = product / size * (1 + 1e-8 * (a == b))
        for j in range(errors.shape[1]):
            shares[a] += (errors[newest, j] - errors[first, j]) * errors[newest, j] / size
    cholesky(gram)
    substitute(gram, shares)
    for a in range(n_past):
        for j in range(len(state)):
            if not N_FITTED <= j < N_ENTRIES:
                state[j] -= shares[a] * (results[newest, j] - results[(newest - 1 - a) % len(errors), j])


@helper
def climb(
    Z: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    n_least: float,
    zero: float,
    tol: float,
    max_iter: int,
    state: np.ndarray,
    rows: np.ndarray,
) -> tuple[int, float]:
    """Take steps of EM in place, until they move the fit by under `tol` standard errors.

    It gives up when clearly fewer than `n_least` rows are honest, or the scale falls to `zero`. Returns the
    number of steps, which is `max_iter + 1` if they ran out, and of honest rows. `rows` describes the last state.
    """
    p, m = Z.shape
    residuals = rows[RESIDUALS, :m]
    scores = rows[SCORES, :m]
    counted = rows[COUNTED, :m]
    lower = np.empty((p, p))
    totals = np.empty(N_TOTALS)
    results = np.empty((_MEMORY + 1, len(state)))
    errors = np.zeros((_MEMORY + 1, len(state)))
    factored_weight = np.inf
    last_error = np.inf
    n_past = 0
    pause = 0
    for n_steps in range(1, max_iter + 2):
        assess(Z, y, state, rows)
        for k in range(N_TOTALS):
            totals[k] = 0.0
        add_totals(state, y, residuals, counts, rows, totals)
        n_honest = totals[N_HONEST]
        scale = state[SCALE]
        if (n_honest < 0.9 * n_least and n_steps > 2) or not scale > zero or n_steps > max_iter:
            break

        newest = n_steps % len(errors)
        result = results[newest]
        error = errors[newest]
        for i in range(m):
            counted[i] = counts[i] * rows[WEIGHTS, i]
            scores[i] = counted[i] * residuals[i]
        if p <= _CHEAP_FACTOR or abs(totals[WEIGHT] / factored_weight - 1) > 0.05 or (n_past == 0 and n_steps % 4 == 0):
            factorise(Z, counted, lower)
            factored_weight = totals[WEIGHT]
        step = error[N_ENTRIES:]
        project(Z, scores, step)
        substitute(lower, step)
        for j in range(len(state)):
            result[j] = state[j] + (error[j] if j >= N_ENTRIES else 0.0)
        renew(result, totals, p)

        # Z is orthonormal, so these are moves of a typical row, in scales.
        squares = 0.0
        for j in range(len(state)):
            if j < N_FITTED:
                error[j] = (result[j] - state[j]) * IMPORTANCE[j] / (scale if j == SCALE else 1.0)
            elif j >= N_ENTRIES:
                error[j] /= scale
            squares += error[j] * error[j]
        size = np.sqrt(squares)
        if size <= tol * np.sqrt(p / n_honest) + zero / scale:
            break

        # Plain steps choose the maximum. Near it, mixing ends their slow approach.
        is_harmed = n_past > 1 and not size < 1.5 * last_error
        for j in range(len(state)):
            state[j] = results[(n_steps - 1) % len(errors), j] if is_harmed else result[j]
        pause = n_steps // 4 + 2 if is_harmed else pause - 1
        n_past = min(n_past + 1, _MEMORY + 1) if pause < 0 and (size < 0.03 or n_past or n_steps > 30) else 0
        last_error = size
        if n_past > 1:
            _mix(results, errors, n_past - 1, newest, state)
            if not (0.5 < state[SCALE] / scale < 2 and 0 < state[SHARE] < 0.6 and 0 < state[POSITIVE] < 1):
                for j in range(len(state)):
                    state[j] = result[j]
                n_past = 0
            make_valid(state)
    return n_steps, n_honest
