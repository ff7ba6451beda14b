"""The search for a model that a minority of the rows follows: least quantile of squares (Rousseeuw, 1984).

Two kinds of start complement each other. The best of many exact fits to p rows, as in RANSAC, is sure to find a
model if there are few columns. A descent that begins with most rows and keeps ever fewer reaches more columns.
"""

import numpy as np

from ..._runtime.jit import helper, kernel
from ...kernels._linalg import copy
from .descent import descend, new_work, residual_quantile
from .seeds import fill_seed, uniform
from .table import Table, fill_residuals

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
def _best_draw(
    table: Table,
    n_kept: float,
    n_draws: int,
    state: np.ndarray,
    residuals: np.ndarray,
    best: np.ndarray,
) -> None:
    """Fill `best` with the exact fit whose cutoff is least on the first `len(residuals)` rows."""
    p = len(table.Z)
    system = np.empty((p, p + 1))
    model = np.empty(p)
    cutoff = np.inf
    for j in range(p):
        best[j] = 0.0
    for _ in range(n_draws):
        _fit_random_rows(table.Z, table.y, state, system, model)
        fill_residuals(table, model, residuals)
        n_inside = 0
        for i in range(len(residuals)):
            n_inside += abs(residuals[i]) < cutoff
        if n_inside >= n_kept:
            cutoff = residual_quantile(residuals, table.counts, n_kept, min(cutoff, 1.0), table.rounding)
            copy(model, best)
            if cutoff <= table.rounding:
                return


@kernel
def least_quantiles(
    table: Table,
    sizes: np.ndarray,
    n_starts: int,
    n_draws: int,
    n_scored: int,
    seed: int,
    models: np.ndarray,
) -> None:
    """Fill each row of `models` with the best that was found for so many rows as `sizes`, which descend, says.

    The rows are in random order, and their counts are 1. Each of the `n_starts` makes
    `n_draws` exact fits, and judges them on `n_scored` rows.
    """
    Z = table.Z
    ones = table.counts
    rounding = table.rounding
    p, m = Z.shape
    work = new_work(table)
    weights = work[0, :m]
    target = work[4, :m]
    residuals = work[5, :m]
    model = np.empty(p)
    change = np.empty(p)
    lower = np.empty((p, p))
    cutoffs = np.empty(len(sizes))
    state = np.full(1, np.uint64(seed))
    for level in range(len(sizes)):
        cutoffs[level] = np.inf

    for start in range(2 * n_starts):
        is_drawn = start % 2 == 1
        if is_drawn:
            n_kept = min(max(sizes[-1] * n_scored / m, p + 1.0), n_scored)
            _best_draw(table, n_kept, n_draws, state, work[5, :n_scored], model)
        else:
            fill_seed(start // 2, table, ones, state, target, weights)
            for j in range(p):
                model[j] = 0.0
        for turn in range(len(sizes)):
            level = len(sizes) - 1 - turn if is_drawn else turn
            # The descent expects responses of about 1, so it is given the residuals in units of their cutoff.
            fill_residuals(table, model, target)
            unit = 2 * residual_quantile(target, ones, sizes[level], 1.0, rounding)
            for i in range(m):
                target[i] = min(max(target[i] / unit, -1e100), 1e100)
                if is_drawn or turn > 0:
                    weights[i] = abs(target[i]) <= 0.5
            local = Table(Z, target, ones, table.distances, table.total, table.has_constant, rounding / unit)
            _, cutoff = descend(local, ones, sizes[level], change, residuals, work, lower, change, 0.0)
            for j in range(p):
                model[j] += unit * change[j]
            if unit * cutoff < cutoffs[level]:
                cutoffs[level] = unit * cutoff
                copy(model, models[level])
            elif is_drawn and unit * cutoff > 1.5 * cutoffs[level]:
                break
