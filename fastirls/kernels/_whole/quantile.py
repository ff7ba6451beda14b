"""Quantile regression by descent along the edges of its linear program (Barrodale and Roberts, 1973)."""

import numpy as np

from ..._runtime.jit import borrowing, helper, kernel
from .._linalg import project
from .._order import select_weighted
from .._passes.histogram import CUT
from .block import (
    CONVERGED,
    COUNTS,
    DEFERRED,
    DESIGN,
    EXPLAINED,
    HAS_CONSTANT,
    IS_COUNTED,
    N_ITER,
    NORMAL_MAD,
    OUTLYING,
    RANK,
    RESIDUALS,
    SCALE,
    STATUS,
    TOTAL,
    ZERO,
    Block,
    Y,
    copy,
    fill_residuals,
    table_of,
    value_at,
)
from .density import fill_equations
from .least_squares import start_plainly, start_warmly

_JITTER = 1e-9  # in y's spreads: parts the ties, on which the descent could cycle
_LEAST_ENTRY = 1e-9  # of the tableau, for a pivot


@borrowing
def _pivot(tableau: np.ndarray, j: int, row: int) -> None:
    """Make edge j move this row by 1, and the other edges leave it alone."""
    edge = tableau[j]
    factor = 1 / tableau[j, row]
    for i in range(len(edge)):
        edge[i] *= factor
    edge[row] = 1.0
    for other in range(len(tableau)):
        share = tableau[other, row] if other != j else 0.0
        for i in range(len(edge) if share != 0 else 0):
            tableau[other, i] -= share * edge[i]


@helper
def _to_vertex(table: np.ndarray, total: float, quantile: float, max_iter: int, zero: float, model: np.ndarray) -> int:
    """Move the model to a vertex of least check loss. Returns the number of steps, or -1 if it is not proven least.

    A row of the tableau is an edge: how it moves each fitted value, and then the model. Edge j frees the row
    `basis[j]`, and keeps the basis's others on the fit. The first p steps fill the basis.
    """
    Z = table[DESIGN:]
    counts = table[COUNTS]
    residuals = table[RESIDUALS]
    p, m = Z.shape
    tableau = np.zeros((p, m + p))
    basis = np.zeros(p, np.int64)
    slopes = np.empty(p)
    work = np.empty((4, m))
    scratch = np.empty(2 * m)
    moved = work[0]
    pulls = work[1]
    reaches = work[2]
    rises = work[3]
    for j in range(p):
        copy(Z[j], tableau[j, :m])
        tableau[j, m + j] = 1.0
    for i in range(m):
        moved[i] = residuals[i] + _JITTER * (0.5 + (i * i * 0.6180339887498949) % 1.0)

    n_steps = 0
    while True:
        for i in range(m):
            pulls[i] = counts[i] * (quantile - (moved[i] < 0))
        for j in range(min(n_steps, p)):
            pulls[basis[j]] = 0.0
        project(tableau, pulls, slopes)  # how fast the other rows' loss falls along each edge
        best = n_steps
        gain = abs(slopes[min(n_steps, p - 1)])
        if n_steps >= p:
            best = -1
            gain = 1e-12 * total
            for j in range(p):
                fall = abs(slopes[j]) - counts[basis[j]] * (1 - quantile if slopes[j] >= 0 else quantile)
                best, gain = (j, fall) if fall > gain else (best, gain)
            if best < 0:
                break

        # Each row that the fit crosses makes the loss fall more slowly. Stop at the one where it turns.
        edge = tableau[best]
        sign = 1.0 if slopes[best] >= 0 else -1.0
        n_ahead = 0
        for i in range(m):
            pulls[i] = moved[i] / (sign * edge[i]) if abs(edge[i]) > _LEAST_ENTRY else -1.0
        for i in range(m):
            reaches[np.uint64(n_ahead)] = pulls[i]
            rises[np.uint64(n_ahead)] = counts[i] * abs(edge[i])
            n_ahead += pulls[i] > 0
        if n_ahead == 0 or n_steps == max_iter:
            return -1
        reach = select_weighted(reaches[:n_ahead], rises[:n_ahead], gain, scratch)
        row = 0
        for i in range(m):
            moved[i] -= sign * reach * edge[i]
            row = max(row, i if pulls[i] == reach else 0)
        moved[row] = 0.0
        basis[best] = row
        _pivot(tableau, best, row)
        n_steps += 1

    # The vertex is optimal for the true responses too, if the jitter has put no row on its other side.
    for _ in range(2):
        for j in range(p):
            for a in range(p):
                model[a] += residuals[basis[j]] * tableau[j, m + a]
        fill_residuals(table, model)
    for j in range(p):
        residuals[basis[j]] = 0.0
    for i in range(m):
        if abs(residuals[i]) > 16 * zero and not residuals[i] * moved[i] > 0:
            return -1
    return n_steps


@borrowing
def _check_loss(values: np.ndarray, centre: float, counts: np.ndarray, quantile: float) -> float:
    total = 0.0
    for i in range(len(values)):
        total += counts[i] * (values[i] - centre) * (quantile - (values[i] < centre))
    return total


@kernel
def fit_quantile(block: Block, quantile: float, normal_quantile: float, max_iter: int, are_windows: bool) -> None:
    """Among optimal vertices it takes that of a quantile slightly lower."""
    for k in range(len(block.facts)):
        facts = block.facts[k]
        last = block.facts[k - 1]
        if facts[STATUS] != CONVERGED:
            continue
        table = table_of(block.cells[k], facts)
        p = int(facts[RANK])
        total = facts[TOTAL]
        model = block.models[k, :p]
        lower = np.empty((p, p))
        counts = table[COUNTS]
        is_counted = facts[IS_COUNTED] > 0
        is_warm = are_windows and k > 0 and last[STATUS] == CONVERGED and last[SCALE] > 0
        if not (is_warm and start_warmly(table_of(block.cells[k - 1], last), 1e-4 * last[SCALE], table, model, lower)):
            start_plainly(table, model, lower)
        facts[N_ITER] = _to_vertex(table, total, quantile * (1 - 2e-9), max_iter, facts[ZERO], model)
        if facts[N_ITER] < 0:
            facts[STATUS] = DEFERRED
            continue

        residuals = table[RESIDUALS]
        distances = table[OUTLYING]
        scratch = np.empty(2 * len(counts))
        middle = value_at(residuals, counts, is_counted, total / 2, scratch)
        for i in range(len(counts)):
            distances[i] = abs(residuals[i] - middle)
        scale = value_at(distances, counts, is_counted, total / 2 * (1 - 1e-13), scratch)
        scale = (scale + value_at(distances, counts, is_counted, total / 2 * (1 + 1e-13), scratch)) / 2 / NORMAL_MAD
        for i in range(len(counts)):
            table[OUTLYING, i] = scale <= facts[ZERO] or distances[i] > CUT * scale
        level = value_at(table[Y], counts, is_counted, quantile * total, scratch) * facts[HAS_CONSTANT]
        least = _check_loss(table[Y], level, counts, quantile)
        facts[SCALE] = scale
        facts[EXPLAINED] = 1 - _check_loss(residuals, 0.0, counts, quantile) / least if least > 0 else np.nan
        fill_equations(table, facts, quantile, normal_quantile, scratch)
