"""The default's fit to a table that lies in the cache. Starts only propose, and the likelihood decides.

`Z` has orthonormal columns under the counts, scaled to a mean square of 1. y has a spread of 1 and, with an
intercept, a median of 0. `distances` say how far out each row of X lies; beyond 1 it is outside the core.
A state is as in `climb`, and `rows` has N_ROWS rows that are at least as long as y.
"""

import numpy as np

from ..._runtime.jit import helper, kernel, variable
from .._passes.noise import (
    FLOOR,
    HONEST,
    N_ENTRIES,
    SCALE,
    WEIGHTS,
    Z_SCORE,
    log_likelihood,
    log_prior,
    start_noise,
)
from .climb import ADMITTED, COUNTED, RESIDUALS, SCORES, assess, climb
from .descent import find_band
from .linalg import factorise, leverages, solve, subtract_fitted
from .search import majority
from .selection import fill_shift

AGREES = 3.0  # standard errors of a prediction, within which the core vouches for a row outside it

_ROUGH, _MOST_ROUGH_STEPS = 0.1, variable(100)  # for a climb that only compares starts
_NORMAL_MAD = 0.6745
_NARROW = 0.6  # of the scale that a band suggests; from a wider start, a large group of near outliers is swallowed
_FAR_TIGHTER = 2.0
_OUTGROWN = 1.3  # a scale over the one that its band suggests; Gaussian and heavier tails give 1 or less
_USUAL_CORE = 0.45  # of the band, holds 70% of its rows; Gaussian noise gives 0.5 to 0.65
_FEW_ROWS = 30  # for each parameter; with fewer, the search has flattered the band, so a wide start is tried too


@helper
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for j in range(len(target)):
        target[j] = source[j]


@helper
def _fill_residuals(Z: np.ndarray, y: np.ndarray, model: np.ndarray, residuals: np.ndarray) -> None:
    _copy(y, residuals)
    subtract_fitted(Z, model, residuals)


@helper
def _n_exact(residuals: np.ndarray, counts: np.ndarray, zero: float, step: float) -> float:
    """The rows that lie on a fit; but 0 if most others lie within a step of it, as rounding would leave them."""
    n_on = n_beside = n_beyond = 0.0
    for i in range(len(residuals)):
        size = abs(residuals[i])
        n_on += counts[i] if size <= 100 * zero else 0.0
        n_beside += counts[i] if 100 * zero < size <= 1.01 * step else 0.0
        n_beyond += counts[i] if size > max(100 * zero, 1.01 * step) else 0.0
    return n_on if n_beside <= n_beyond else 0.0


@helper
def _start_near_median(
    Z: np.ndarray, y: np.ndarray, counts: np.ndarray, n_half: float, model: np.ndarray, rows: np.ndarray
) -> float:
    """Ten steps of Huber's fit, which no corner of the table can capture. Returns the band of half the rows."""
    p, m = Z.shape
    residuals, weights, scores = rows[RESIDUALS, :m], rows[COUNTED, :m], rows[SCORES, :m]
    lower, step, band = np.empty((p, p)), np.empty(p), 10.0
    for j in range(p):
        model[j] = 0.0
    _copy(y, residuals)
    for _ in range(10):
        for i in range(m):
            weights[i] = counts[i] * band / max(abs(residuals[i]), band)
            scores[i] = weights[i] * residuals[i]
        factorise(Z, weights, lower)
        solve(Z, lower, scores, step)
        subtract_fitted(Z, step, residuals)
        for j in range(p):
            model[j] += step[j]
        band = find_band(residuals, counts, n_half, band, 1e-100)
    return band


@helper
def _start_beyond_band(
    Z: np.ndarray, y: np.ndarray, counts: np.ndarray, finalist: np.ndarray, model: np.ndarray, rows: np.ndarray
) -> float:
    """Huber's fit to the rows that a finalist's band leaves out. Returns the band of half of those."""
    p, m = Z.shape
    beyond, n_beyond = np.empty(m), 0.0
    _fill_residuals(Z, y, finalist[:p], beyond)
    for i in range(m):
        beyond[i] = counts[i] if abs(beyond[i]) > finalist[p] else 0.0
        n_beyond += beyond[i]
    return _start_near_median(Z, y, beyond, majority(n_beyond, p), model, rows)


@helper
def _trust_the_core(
    Z: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    distances: np.ndarray,
    n_least: float,
    zero: float,
    best: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Bad leverage rows can hold a noisy fit without showing large residuals. The core of X then wants another fit.

    The outer rows that this fit does not predict lose their ADMITTED counts, if it is clearly better for the core,
    and worse for most outer rows than the median response is. A relation that only bends does not do that.
    """
    p, m = Z.shape
    core, outer, n_core, n_outer = np.empty(m), np.empty(m), 0.0, 0.0
    for i in range(m):
        kept = counts[i] if rows[HONEST, i] > 0.5 else 0.0
        core[i] = kept if distances[i] <= 1 else 0.0
        outer[i] = kept - core[i]
        n_core += core[i]
        n_outer += outer[i]
    if n_outer == 0 or n_core < 0.8 * n_least:
        return
    # Chance gains p / 2, and mere curvature a little for each row.
    needed = log_likelihood(best, y, core, rows) + 3 + p + 0.02 * n_core
    state = best.copy()
    climb(Z, y, core, 0.0, zero, _ROUGH, _MOST_ROUGH_STEPS, state, rows)
    if not (log_likelihood(state, y, core, rows) > needed and state[SCALE] > zero):
        return
    lower, sizes = np.empty((p, p)), np.empty(m)
    for i in range(m):
        sizes[i] = core[i] * rows[WEIGHTS, i]
    factorise(Z, sizes, lower)
    leverages(Z, lower, sizes)
    n_refused = n_kept = 0.0
    for i in range(m):
        sizes[i] = abs(rows[RESIDUALS, i]) / (state[SCALE] * np.sqrt(1 + sizes[i]))  # the predictive residual
        n_refused += outer[i] if sizes[i] > AGREES and abs(rows[RESIDUALS, i]) > abs(y[i]) else 0.0
        n_kept += counts[i] if (sizes[i] <= AGREES if distances[i] > 1 else rows[HONEST, i] > 0.5) else 0.0
    if n_refused > n_outer / 2 and n_kept >= n_least:
        _copy(state, best)
        for i in range(m):
            rows[ADMITTED, i] = 0.0 if distances[i] > 1 and sizes[i] > AGREES else counts[i]


@helper
def _widths(
    Z: np.ndarray, y: np.ndarray, counts: np.ndarray, finalists: np.ndarray, total: float, residuals: np.ndarray
) -> np.ndarray:
    """The finalists' bands, widened where a minority lies tightly on the fit and chance fills the rest of the band."""
    p, widths = len(Z), np.empty(len(finalists))
    for k in range(len(finalists)):
        widths[k] = band = finalists[k, p]
        if len(finalists) > 1 and total > _FEW_ROWS * p:
            _fill_residuals(Z, y, finalists[k, :p], residuals)
            core = find_band(residuals, counts, p + 0.7 * (majority(total, p) - p), band / 2, band / 8) / band
            widths[k] *= max(_USUAL_CORE / max(core, _USUAL_CORE / 3), 1.0) ** 2
    return widths


@kernel
def choose(
    Z: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    distances: np.ndarray,
    finalists: np.ndarray,
    n_least: float,
    zero: float,
    tol: float,
    max_iter: int,
    best: np.ndarray,
    rival: np.ndarray,
    shift: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Climb from the search's finalists, and put in `best` the likeliest state that keeps `n_least` rows.

    `best` comes with its given entries. `rival` gets a model that fits another half of the rows about as well, or
    NaN. `shift` is as in `fill_shift`, or empty. Returns the last climb's steps. Unless the fit is exact, with a
    SCALE of 0, `rows` then describes it.
    """
    p, m = Z.shape
    total = 0.0
    for i in range(m):
        total += counts[i]
        rows[ADMITTED, i] = counts[i]
    for j in range(p):
        rival[j] = np.nan
    state, model, residuals = best.copy(), np.zeros(p), rows[RESIDUALS, :m]

    # An exact majority has an infinite likelihood. The flat fit is tried too, since the search skips a pile.
    most_exact = total / 2
    for k in range(-1, len(finalists)):
        if k >= 0:
            _copy(finalists[k], model)
        if k < 0 or finalists[k, p] <= zero:
            _fill_residuals(Z, y, model, residuals)
            n_exact = _n_exact(residuals, counts, zero, 2 * best[FLOOR])
            if n_exact > most_exact and n_exact >= (n_least if k >= 0 else p + 1):
                most_exact = n_exact
                _copy(model, best[N_ENTRIES:])
            elif n_exact == most_exact and n_exact >= n_least and not k < 1:
                _copy(model, rival)
    if most_exact > total / 2:
        best[SCALE] = 0.0
        return 0

    widths = _widths(Z, y, counts, finalists, total, residuals)
    tie = np.inf
    for k in range(len(finalists)):
        tie = min(tie, (1 + 1.5 / np.sqrt(total)) * widths[k])  # about a standard error of the band
    highest = minority = -np.inf
    was_slim = False
    flattery = 1 + 2 * p / total + ((p + 3) / max(n_least - p, 1)) ** 2  # how much too narrow the best band may be
    for k in range(2 * len(finalists) + 2):  # those that tie; while none keeps a majority, the others and then Huber's
        rank = k % len(finalists)
        if k > 2 * len(finalists):
            # A fit that is much wider than its band began on a tight minority. The rows beyond it may fit better.
            if not (highest > -np.inf and best[SCALE] > _OUTGROWN * flattery * finalists[0, p] / _NORMAL_MAD):
                break
            narrow = _start_beyond_band(Z, y, counts, finalists[0], model, rows) / _NORMAL_MAD
        elif k >= len(finalists) and highest > -np.inf:
            continue
        elif k == 2 * len(finalists):
            narrow = _start_near_median(Z, y, counts, majority(total, p), model, rows) / _NORMAL_MAD
        elif (widths[rank] <= tie) == (k == rank):
            _copy(finalists[rank], model)
            narrow = finalists[rank, p] / _NORMAL_MAD * _NARROW
        else:
            continue
        for is_wide in range(2):
            _copy(model, state[N_ENTRIES:])
            start_noise(narrow / _NARROW * flattery if is_wide else narrow, state)
            climb(Z, y, counts, n_least, zero, _ROUGH, _MOST_ROUGH_STEPS, state, rows)
            n_kept = n_near = 0.0
            for i in range(m):
                n_kept += counts[i] if rows[HONEST, i] > 0.5 else 0.0
                n_near += counts[i] if rows[HONEST, i] < 0.5 and rows[Z_SCORE, i] < 20 + 10 * flattery else 0.0
            value = log_likelihood(state, y, counts, rows) + log_prior(state)
            value -= (total - n_kept) * ((p + 3) / max(n_kept - p, 1)) ** 3  # a few rows may fit closely by chance
            if not state[SCALE] > zero:
                if _n_exact(residuals, counts, zero, 0.0) < max(n_least, total / 2):
                    continue
                state[SCALE] = 0.0
                _copy(state, best)
                return 0
            # Many planted rows of high leverage make a loose fit to all rows the likeliest. A far tighter one wins.
            is_compared = highest > -np.inf and total > _FEW_ROWS * p
            is_slim = n_kept < 2 * total / 3 or k > 2 * len(finalists)
            wins = is_compared and is_slim and _FAR_TIGHTER * state[SCALE] < best[SCALE]
            loses = is_compared and was_slim and state[SCALE] > _FAR_TIGHTER * best[SCALE]
            if n_kept >= n_least and (wins or (value > highest + 0.1 and not loses)):
                was_slim = is_slim
                highest = value
                _copy(state, best)
            elif 0.9 * n_least <= n_kept < n_least and value > minority:
                minority = value
                _copy(state[N_ENTRIES:], rival)
            if n_kept >= n_least and (n_near == 0 or total > _FEW_ROWS * p):
                break
    if highest == -np.inf:
        _copy(state, best)
    assess(Z, y, best, rows)

    # A rival is half of the rows that fit far more tightly than any majority; or a finalist that holds about as
    # many rows as the best, and mostly those that it rejects.
    if not minority > highest + total / 4 + 5 * p:
        for j in range(p):
            rival[j] = np.nan
    for k in range(len(finalists) if total > 10 * p else 0):
        _fill_residuals(Z, y, finalists[k, :p], rows[SCORES, :m])
        lead = n_rejected = 0.0
        for i in range(m):
            is_held = abs(rows[SCORES, i]) <= 3 * best[SCALE]
            lead += counts[i] * ((abs(residuals[i]) <= 3 * best[SCALE]) - 1.0 * is_held)
            n_rejected += counts[i] if is_held and rows[HONEST, i] < 0.5 else 0.0
        if n_rejected > total / 4 and lead < 0.03 * total + np.sqrt(total) / 2:
            _copy(finalists[k], rival)

    _trust_the_core(Z, y, counts, distances, n_least, zero, best, rows)
    n_iter = climb(Z, y, rows[ADMITTED, :m], 0.0, zero, tol, max_iter, best, rows)[0]
    if not best[SCALE] > zero:
        best[SCALE] = 0.0
    elif len(shift):
        fill_shift(Z, y, counts, zero, best, rows, shift)
    return n_iter
