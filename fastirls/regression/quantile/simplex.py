"""Quantile regression on a table, by descent along the edges of its linear program (Barrodale and Roberts, 1973)."""

import numpy as np

from ..._runtime.jit import ReadOnly, borrowing, helper, kernel
from ..._stats.halves import median_size, order_statistic
from ..._stats.scales import CUT, NORMAL_MAD
from ...kernels._linalg import copy, project, subtract_fitted
from ...kernels._order import select_weighted
from .._sample.irls import start_plainly, start_warmly
from .._sample.table import (
    Block,
    Record,
    RowFit,
    Stage,
    Table,
    fill_residuals,
    record_errors,
    unpack,
)
from .density import KERNEL_REACH, equalise, fill_densities, find_bandwidth, fit_bend, regress_log_sizes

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
def _to_vertex(
    table: Table, quantile: float, max_iter: int, residuals: np.ndarray, model: np.ndarray, path: np.ndarray
) -> int:
    """Move the model to a vertex of least check loss. Returns the number of steps, or 0 if it is not proven least.

    A row of the tableau is an edge: how it moves each fitted value, and then the model. Edge j frees the row
    `basis[j]`, and keeps the basis's others on the fit. The first p steps fill the basis.
    """
    Z = table.Z
    counts = table.counts
    p, m = Z.shape
    tableau = np.zeros((p, m + p))
    basis = np.zeros(p, np.int64)
    slopes = np.empty(p)
    work = np.empty((4, m))
    scratch = np.empty(2 * m)
    moved = work[0]
    scores = work[1]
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
            scores[i] = counts[i] * (quantile - (moved[i] < 0))
        for j in range(min(n_steps, p)):
            scores[basis[j]] = 0.0
        project(tableau, scores, slopes)  # how fast the other rows' loss falls along each edge
        best = n_steps
        gain = abs(slopes[min(n_steps, p - 1)])
        if n_steps >= p:
            best = -1
            gain = 1e-12 * table.total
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
            scores[i] = moved[i] / (sign * edge[i]) if abs(edge[i]) > _LEAST_ENTRY else -1.0
        for i in range(m):
            reaches[np.uint64(n_ahead)] = scores[i]
            rises[np.uint64(n_ahead)] = counts[i] * abs(edge[i])
            n_ahead += scores[i] > 0
        if n_ahead == 0 or n_steps == max_iter:
            return 0
        reach = select_weighted(reaches[:n_ahead], rises[:n_ahead], gain, scratch)
        row = 0
        for i in range(m):
            moved[i] -= sign * reach * edge[i]
            row = max(row, i if scores[i] == reach else 0)
        for a in range(p if n_steps < len(path) else 0):
            path[n_steps, a] = (path[n_steps - 1, a] if n_steps else model[a]) + sign * reach * edge[m + a]
        moved[row] = 0.0
        basis[best] = row
        _pivot(tableau, best, row)
        n_steps += 1

    # The vertex is optimal for the true responses too, if the jitter has put no row on its other side.
    for _ in range(2):
        for j in range(p):
            for a in range(p):
                model[a] += residuals[basis[j]] * tableau[j, m + a]
        fill_residuals(table, model, residuals)
    for j in range(p):
        residuals[basis[j]] = 0.0
    for i in range(m):
        if abs(residuals[i]) > 2 * table.rounding and not residuals[i] * moved[i] > 0:
            return 0
    return n_steps


@kernel
def check_loss(values: ReadOnly, centre: float, counts: ReadOnly, quantile: float) -> float:
    """An empty `counts` stands for ones. A row of count 0 may hold anything."""
    total = 0.0
    for i in range(len(values)):
        count = counts[i] if len(counts) else 1.0
        total += count * (values[i] - centre) * (quantile - (values[i] < centre)) if count > 0 else 0.0
    return total


@helper
def _fill_equations(table: Table, rows: RowFit, facts: Record, quantile: float, z: float) -> None:
    p, m = table.Z.shape
    sizes = rows.scores
    bandwidth = find_bandwidth(rows.residuals, table.counts, p, quantile, z, 2 * table.rounding, sizes)
    if bandwidth.is_exact != (facts.scale <= table.rounding):
        facts.needs = Stage.REFINE.value
    local = rows.curvatures
    for i in range(m):
        rows.weights[i] = 1.0
        local[i] = 0.0 if bandwidth.varies else 1.0
    if bandwidth.is_exact or bandwidth.has_ties:
        return
    if bandwidth.varies:
        Z = np.ones((p + 1 - table.has_constant, m))  # the sizes need a constant
        for j in range(p):
            copy(table.Z[j], Z[j])
        model = regress_log_sizes(Z, sizes, table.counts)
        for j in range(len(model)):
            model[j] = -model[j]
        subtract_fitted(Z, model, local)
        equalise(sizes, local, fit_bend(sizes, local, table.counts))
    width = KERNEL_REACH * order_statistic(sizes, table.counts, bandwidth.rank, np.empty(2 * m))
    record_errors(facts, fill_densities(rows.residuals, table.counts, p, quantile, bandwidth, width, sizes, local))
    facts.noise = facts.scale
    copy(local, rows.weights)


@kernel
def fit_tables(block: Block, quantile: float, z: float, max_iter: int, are_windows: bool) -> None:
    """Among optimal vertices it takes that of a quantile slightly lower. z is the Gaussian's quantile."""
    corner = 0.0  # of a loss like the last window's, if this one may start from there
    for k in range(len(block.facts)):
        facts = block.facts[k]
        if facts.needs == Stage.PREPARE:
            corner = 0.0
            continue
        table, rows, models = unpack(block, k)
        if not (corner > 0 and start_warmly(unpack(block, k - 1)[1], corner, table, rows, models.fit)):
            start_plainly(table, rows, models.fit)
        facts.n_iter = _to_vertex(table, quantile * (1 - 2e-9), max_iter, rows.residuals, models.fit, block.path)
        if facts.n_iter == 0:
            facts.needs = Stage.PREPARE.value
            corner = 0.0
            continue

        m = len(table.y)
        sizes = rows.scores
        scratch = np.empty(2 * m)
        median = order_statistic(rows.residuals, table.counts, table.total / 2, scratch)
        for i in range(m):
            sizes[i] = abs(rows.residuals[i] - median)
        facts.scale = median_size(sizes, table.counts, table.total / 2, 0.0, scratch) / NORMAL_MAD
        for i in range(m):
            rows.outliers[i] = sizes[i] > CUT * facts.scale
            rows.trust[i] = 1.0
        level = order_statistic(table.y, table.counts, quantile * table.total, scratch) * table.has_constant
        whole = check_loss(table.y, level, table.counts, quantile)
        facts.has_own_r_squared = True
        facts.r_squared = 1 - check_loss(rows.residuals, 0.0, table.counts, quantile) / whole if whole > 0 else np.nan
        _fill_equations(table, rows, facts, quantile, z)
        corner = 1e-4 * facts.scale * are_windows
