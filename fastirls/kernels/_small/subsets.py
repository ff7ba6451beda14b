"""The exact criteria of S-estimation and least trimmed squares, and descent on them from random subsets.

As in `linalg`, `Z` holds a sample's design, one column in each row. A criterion is a `size` and a flag:
the sum of rho that defines the S-scale if `smooth`, and otherwise the number of rows kept.
"""

import numpy as np

from ..._runtime.jit import helper, kernel
from .._linalg import factorise, solve
from .._passes.row_terms import BISQUARE, weigh
from .._select import key_at
from .._simd.host import MAGNITUDE_BITS
from .._simd.streams import subtract_product

S_TUNING = 1.54764  # the bisquare's constant at which rho, scaled to a maximum of 1, has a Gaussian mean of 1/2


@kernel
def s_scale(residuals: np.ndarray, counts: np.ndarray, size: float, guess: float, zero: float) -> float:
    """The scale at which the bisquare's rho sums to `size`; 0 if no more rows than that exceed `zero`."""
    n_off = 0.0
    for i in range(len(residuals)):
        n_off += 0.0 if abs(residuals[i]) <= zero else counts[i] if len(counts) else 1.0
    if n_off <= size * (1 + 1e-12):
        return 0.0
    low = zero / 4
    high = 1e307
    scale = min(max(guess, zero), 1e307)
    for attempt in range(200):  # Newton's method on the logarithm, inside a bracket
        excess = -size
        slope = 1e-300
        end = S_TUNING * scale
        for i in range(len(residuals)):
            square = (residuals[i] / end) ** 2
            count = counts[i] if len(counts) else 1.0
            square = square if square < 1 else 1.0
            excess += count * square * (3 - square * (3 - square))
            slope += count * 6 * square * (1 - square) ** 2
        low, high = (scale, high) if excess > 0 else (low, scale)
        move = min(max(excess / slope, -1.0 - attempt), 1.0 + attempt)
        scale *= np.exp(move)
        if abs(move) < 1e-7 or high < (1 + 1e-13) * low:
            break
        if not low < scale < high:
            scale = np.sqrt(low) * np.sqrt(high)
    return min(max(scale, low), high)


@helper
def _trim(residuals: np.ndarray, n_kept: int, keys: np.ndarray, weights: np.ndarray) -> float:
    """Give weight to the `n_kept` smallest residuals, and return their root mean square."""
    bits = residuals.view(np.int64)
    for i in range(len(bits)):
        keys[i] = bits[i] & MAGNITUDE_BITS
    limit = key_at(keys, np.empty(0), float(n_kept))
    n_tied = n_kept
    total = 0.0
    for i in range(len(bits)):
        n_tied -= bits[i] & MAGNITUDE_BITS < limit
    for i in range(len(bits)):
        key = bits[i] & MAGNITUDE_BITS
        tie_taken = (key == limit) & (n_tied > 0)
        n_tied -= tie_taken
        weights[i] = (key < limit) | tie_taken
        total += residuals[i] ** 2 if weights[i] else 0.0
    return np.sqrt(total / n_kept)


@kernel
def improve(
    Z: np.ndarray, y: np.ndarray, size: float, smooth: bool, zero: float, n_steps: int, models: np.ndarray
) -> np.ndarray:
    """Take reweighting steps from each of the `models`, in place, while they help. Returns the criterion of each."""
    p, m = Z.shape
    residuals = np.empty(m)
    weights = np.empty(m)
    scores = np.empty(m)
    keys = np.empty(m, np.int64)
    lower = np.empty((p, p))
    step = np.empty(p)
    trial = np.empty(p)
    values = np.full(len(models), np.inf)
    value = 1.0
    for k in range(len(models)):
        for j in range(p):
            trial[j] = models[k, j]
        for n_done in range(n_steps + 1):
            for i in range(m):
                residuals[i] = y[i]
            subtract_product(Z.T, 0, None, None, trial, residuals)
            if smooth:
                value = s_scale(residuals, keys[:0].view(np.float64), size, value if value < 1e3 else 1.0, zero)
                weigh(BISQUARE, np.full(1, S_TUNING * value), residuals, weights)
            else:
                value = _trim(residuals, int(size), keys, weights)
            if not value < (1 - 1e-9) * values[k]:
                break
            values[k] = value
            for j in range(p):
                models[k, j] = trial[j]
            if value <= zero or n_done == n_steps:
                break
            for i in range(m):
                scores[i] = weights[i] * residuals[i] if weights[i] else 0.0
            factorise(Z, weights, lower)
            solve(Z, lower, scores, step)
            for j in range(p):
                trial[j] += step[j]
    return values


@kernel
def interpolate(Z: np.ndarray, y: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """For each row of `draws`, the model through its first p independent rows.

    When the draws run out, the rows after the last one follow in turn, so a rare level is never missed
    (the idea is from Koller and Stahel, 2017).
    """
    p, m = Z.shape
    models = np.zeros((len(draws), p))
    basis = np.empty((p, p))
    n_draws = draws.shape[1]
    for k in range(len(draws)):
        rank = 0
        for turn in range(n_draws + m):
            i = draws[k, turn] if turn < n_draws else (draws[k, n_draws - 1] + turn) % m
            novel = basis[rank]
            whole = 0.0
            left = 0.0
            misfit = y[i]
            for j in range(p):
                novel[j] = Z[j, i]
                whole += novel[j] ** 2
                misfit -= novel[j] * models[k, j]
            for earlier in range(rank):
                overlap = 0.0
                for j in range(p):
                    overlap += novel[j] * basis[earlier, j]
                for j in range(p):
                    novel[j] -= overlap * basis[earlier, j]
            for j in range(p):
                left += novel[j] ** 2
            if left > 1e-10 * whole:
                for j in range(p):
                    models[k, j] += novel[j] * misfit / left
                    novel[j] /= np.sqrt(left)
                rank += 1
                if rank == p:
                    break
    return models
