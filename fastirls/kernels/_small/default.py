"""The default's fit to a table that lies in the cache. The likeliest start wins, unless `clusters` overrules it.

`Z` has orthonormal columns under the counts, scaled to a mean square of 1. y has a spread of 1 and, with an
intercept, a median of 0. `distances` say how far out each row of X lies; beyond 1 it is outside the core.
A state is as in `climb`, and `rows` has N_ROWS rows that are at least as long as y.
"""

import numpy as np

from ..._runtime.jit import helper, kernel
from .._linalg import factorise, project, solve, subtract_fitted, total_of
from .._passes.noise import FLOOR, HONEST, N_ENTRIES, SCALE, Z_SCORE, log_likelihood, log_prior, start_noise
from .climb import ADMITTED, COUNTED, RESIDUALS, SCORES, assess, climb
from .clusters import (
    FEW_ROWS,
    MOST_ROUGH_STEPS,
    ROUGH,
    is_captured,
    reject_shifted_group,
    split_off_cluster,
    trust_the_core,
)
from .descent import find_band
from .search import majority
from .selection import fall_back_unless_earned

_NORMAL_MAD = 0.6745
_NARROW = 0.6  # of the scale that a band suggests; from a wider start, a large group of near outliers is swallowed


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
def _fit_huber(Z: np.ndarray, y: np.ndarray, counts: np.ndarray, model: np.ndarray, rows: np.ndarray) -> float:
    """Ten steps of Huber's fit, from the median. Returns the band of half the rows."""
    p, m = Z.shape
    residuals = rows[RESIDUALS, :m]
    weights = rows[COUNTED, :m]
    scores = rows[SCORES, :m]
    lower = np.empty((p, p))
    step = np.empty(p)
    n_half = majority(total_of(counts), p)
    band = 10.0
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
def _find_exact_fit(
    Z: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    finalists: np.ndarray,
    n_least: float,
    zero: float,
    best: np.ndarray,
    rival: np.ndarray,
) -> bool:
    """An exact majority has an infinite likelihood. The flat fit is tried too, since the search skips a pile."""
    p, m = Z.shape
    model = np.zeros(p)
    residuals = np.empty(m)
    half = total_of(counts) / 2
    most_exact = half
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
    return most_exact > half


@helper
def _propose_start(
    k: int,
    Z: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    finalists: np.ndarray,
    has_majority: bool,
    model: np.ndarray,
    rows: np.ndarray,
) -> float:
    """Put start number k in `model`, and return its scale; or 0 to skip it.

    First come the finalists that tie with the best. Two more starts are Huber's fit: without a cluster of X if there
    is one, or else to all rows if no start has kept a majority.
    """
    p, m = Z.shape
    if k < len(finalists):
        tie = (1 + 1.5 / np.sqrt(total_of(counts))) * finalists[0, p]  # about a standard error of the band
        _copy(finalists[k], model)
        return 0.0 if has_majority and finalists[k, p] > tie else float(finalists[k, p] / _NORMAL_MAD * _NARROW)

    # A cluster that has captured the search lies at one end of the fitted values, or else crowds the band.
    part = np.empty(m)
    _copy(finalists[0], model)
    if k > len(finalists):
        _fill_residuals(Z, y, model, part)
        for i in range(m):
            part[i] = counts[i] * (0.5 if abs(part[i]) <= finalists[0, p] else -0.5)
        project(Z, part, model)
    if split_off_cluster(Z, counts, model, part):
        return _fit_huber(Z, y, part, model, rows) / _NORMAL_MAD
    return 0.0 if has_majority else _fit_huber(Z, y, counts, model, rows) / _NORMAL_MAD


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
    NaN. `shift` is as in `fall_back_unless_earned`; if it is empty, the mixture stands.
    Returns the last climb's steps. Unless the fit is exact, with a SCALE of 0, `rows` then describes it.
    """
    p, m = Z.shape
    total = total_of(counts)
    admitted = rows[ADMITTED, :m]
    residuals = rows[RESIDUALS, :m]
    _copy(counts, admitted)
    for j in range(p):
        rival[j] = np.nan
    if _find_exact_fit(Z, y, counts, finalists, n_least, zero, best, rival):
        best[SCALE] = 0.0
        return 0

    state = best.copy()
    # The majorities that keep the fewest rows: one from the finalists, and one that leaves out a cluster.
    strictest = np.empty((2, len(best)))
    fewest = np.full(2, total)
    model = np.empty(p)
    highest = -np.inf
    minority = -np.inf
    most = 0.0
    flattery = 1 + 2 * p / total + ((p + 3) / max(n_least - p, 1)) ** 2  # how much too narrow the best band may be
    for k in range(len(finalists) + 2):
        narrow = _propose_start(k, Z, y, counts, finalists, highest > -np.inf, model, rows)
        if narrow == 0:
            continue
        for is_wide in range(2):
            _copy(model, state[N_ENTRIES:])
            start_noise(narrow / _NARROW * flattery if is_wide else narrow, state)
            climb(Z, y, counts, n_least, zero, ROUGH, MOST_ROUGH_STEPS, state, rows)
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
            kind = int(k >= len(finalists))
            if n_least <= n_kept < fewest[kind]:
                fewest[kind] = n_kept
                _copy(state, strictest[kind])
            if n_kept >= n_least and value > highest + 0.1 and (kind == 0 or highest == -np.inf):
                highest = value
                _copy(state, best)
            elif 0.9 * n_least <= n_kept < n_least and value > minority:
                minority = value
                _copy(state[N_ENTRIES:], rival)
            if highest == -np.inf and n_kept > most:  # a slim majority of all rows may fall short in a sample
                most = n_kept
                _copy(state, best)
            if n_kept >= n_least and (n_near == 0 or total > FEW_ROWS * p):
                break
    for kind in range(2 if total > 10 * p else 0):
        if fewest[kind] < total and is_captured(Z, y, counts, best, strictest[kind], rows):
            _copy(strictest[kind], best)
    if total > 6 * p:
        reject_shifted_group(Z, y, counts, n_least, zero, best, rows)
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

    trust_the_core(Z, y, counts, distances, n_least, zero, best, rows)
    if len(shift):
        fall_back_unless_earned(Z, y, counts, zero, best, rival, shift, rows)
    n_iter = climb(Z, y, admitted, 0.0, zero, tol, max_iter, best, rows)[0]
    if not best[SCALE] > zero:
        best[SCALE] = 0.0
    return n_iter
