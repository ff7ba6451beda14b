"""The search for a model that a minority of the rows follows: the narrowest band that holds so many of them.

Two kinds of start complement each other. The best of many exact fits to p rows, as in RANSAC, is sure to find a
model if there are few columns. A descent that begins with most rows and keeps ever fewer reaches more columns.
"""

import numpy as np

from ..._runtime.jit import helper, kernel
from .._linalg import aligned, subtract_fitted
from .descent import descend, find_band
from .seeds import fill_seed, uniform

_SINGULAR = 1e-10  # a pivot under this, in a design of about unit size, leaves its coefficient at 0


@helper
def _fit_random_rows(Z: np.ndarray, y: np.ndarray, state: np.ndarray, system: np.ndarray, model: np.ndarray) -> None:
    """The model through p random rows, by Gaussian elimination. `system` is (p, p + 1) scratch."""
    p, m = Z.shape
    for i in range(p):
        row = np.uint64(uniform(state) * m)
        for j in range(p):
            system[i, j] = Z[j, row]
        system[i, p] = y[row]
    for j in range(p):
        pivot = j
        for i in range(j + 1, p):
            pivot = i if abs(system[i, j]) > abs(system[pivot, j]) else pivot
        inverse = 1 / system[pivot, j] if abs(system[pivot, j]) > _SINGULAR else 0.0
        for k in range(j, p + 1):
            held = system[pivot, k]
            system[pivot, k] = system[j, k]
            system[j, k] = held * inverse
        for i in range(j + 1, p):
            for k in range(j + 1, p + 1):
                system[i, k] -= system[i, j] * system[j, k]
    for j in range(p - 1, -1, -1):
        total = system[j, p]
        for k in range(j + 1, p):
            total -= system[j, k] * model[k]
        model[j] = total


@helper
def _fill_residuals(Z: np.ndarray, y: np.ndarray, model: np.ndarray, residuals: np.ndarray) -> None:
    """Of as many rows as `residuals` has."""
    for i in range(len(residuals)):
        residuals[i] = y[i]
    subtract_fitted(Z, model, residuals)


@helper
def _best_draw(
    Z: np.ndarray,
    y: np.ndarray,
    ones: np.ndarray,
    n_kept: float,
    n_draws: int,
    zero: float,
    state: np.ndarray,
    residuals: np.ndarray,
    best: np.ndarray,
) -> None:
    """Fill `best` with the exact fit whose band is narrowest on the first `len(residuals)` rows."""
    p = len(Z)
    system = np.empty((p, p + 1))
    model = np.empty(p)
    band = np.inf
    for j in range(p):
        best[j] = 0.0
    for _ in range(n_draws):
        _fit_random_rows(Z, y, state, system, model)
        _fill_residuals(Z, y, model, residuals)
        n_inside = 0
        for i in range(len(residuals)):
            n_inside += abs(residuals[i]) < band
        if n_inside >= n_kept:
            band = find_band(residuals, ones, n_kept, min(band, 1.0), zero)
            for j in range(p):
                best[j] = model[j]
            if band <= zero:
                return


@kernel
def narrowest_bands(
    Z: np.ndarray,
    y: np.ndarray,
    distances: np.ndarray,
    sizes: np.ndarray,
    intercept: bool,
    zero: float,
    n_starts: int,
    n_draws: int,
    n_scored: int,
    seed: int,
    models: np.ndarray,
) -> None:
    """Fill each row of `models` with the best that was found for so many rows as `sizes`, which descend, says.

    `Z`, `y` and `distances` are as for `search`, with the rows in random order. Each of the `n_starts` makes
    `n_draws` exact fits, and judges them on `n_scored` rows.
    """
    p, m = Z.shape
    work = aligned(7, (max(m, p) + 7) // 8 * 8)
    weights = work[0, :m]
    ones = work[4, :m]
    target = work[5, :m]
    residuals = work[6, :m]
    model = np.empty(p)
    change = np.empty(p)
    lower = np.empty((p, p))
    bands = np.empty(len(sizes))
    state = np.full(1, np.uint64(seed))
    for i in range(m):
        ones[i] = 1.0
    for level in range(len(sizes)):
        bands[level] = np.inf

    for start in range(2 * n_starts):
        is_drawn = start % 2 == 1
        if is_drawn:
            n_kept = min(max(sizes[-1] * n_scored / m, p + 1.0), n_scored)
            _best_draw(Z, y, ones, n_kept, n_draws, zero, state, work[6, :n_scored], model)
        else:
            fill_seed(start // 2, Z, y, ones, distances, state, target, weights)
            for j in range(p):
                model[j] = 0.0
        for turn in range(len(sizes)):
            level = len(sizes) - 1 - turn if is_drawn else turn
            # The descent expects responses of about 1, so it is given the residuals in units of their band.
            _fill_residuals(Z, y, model, target)
            unit = 2 * find_band(target, ones, sizes[level], 1.0, zero)
            for i in range(m):
                target[i] = min(max(target[i] / unit, -1e100), 1e100)
                if is_drawn or turn > 0:
                    weights[i] = abs(target[i]) <= 0.5
            _, band = descend(
                Z, target, ones, sizes[level], intercept, zero / unit, change, residuals, work, lower, change, 0.0
            )
            for j in range(p):
                model[j] += unit * change[j]
            if unit * band < bands[level]:
                bands[level] = unit * band
                for j in range(p):
                    models[level, j] = model[j]
            elif is_drawn and unit * band > 1.5 * bands[level]:
                break
