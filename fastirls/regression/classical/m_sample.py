"""The M-estimate of a table, and the statistics that passes over all rows share with it."""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import borrowing, kernel
from ..._stats.halves import median_size
from ..._stats.scales import NORMAL_MAD
from ...kernels._linalg import copy, dot
from ...kernels._passes.row_terms import HUBER, derivatives
from .._sample.irls import (
    NEAR,
    Control,
    Workspace,
    describe_loss,
    irls_with,
    new_workspace,
    record_steps,
    start_plainly,
    start_warmly,
)
from .._sample.table import (
    Block,
    ErrorModel,
    Stage,
    Table,
    record_errors,
    unpack,
)


@kernel
def mad_rank(n: float, p: int) -> float:
    """The median's. With under two rows for each parameter, the p smallest residuals can always be made 0."""
    return (n + p * (n < 2 * p)) / 2


@kernel
def error_model(scale: float, psi_norm: float, slope: float, slope_squared: float, n: float, p: int) -> ErrorModel:
    """Huber's covariance, with his correction for small samples (1981, section 7.6). The slopes are sums of psi'."""
    correction = 1 + p / n * (slope_squared * n / slope**2 - 1)
    classical = correction * psi_norm / np.sqrt(n - p) / (slope / n)
    noise = scale * np.sqrt(n / (n - p)) if slope > 0 and n > p else np.nan  # residuals are smaller than the noise
    return ErrorModel(noise, n, n - p, 0.37 * (n - p) + 1, classical, 0.0)  # the MAD is 37% efficient


class _MadLoss(NamedTuple):
    kind: int
    tuning: float  # its first constant, in scales
    term: np.ndarray  # its constants at the present scale
    scratch: np.ndarray


@borrowing
def _weigh_by_mad(table: Table, loss: _MadLoss, state: np.ndarray, work: Workspace) -> float:
    for i in range(len(table.y)):
        work.weights[i] = abs(work.residuals[i])
    rank = mad_rank(table.total, len(table.Z))
    scale = median_size(work.weights, table.counts, rank, NORMAL_MAD * state[0], loss.scratch) / NORMAL_MAD
    state[0] = work.result[0] = scale
    loss.term[0] = loss.tuning * scale
    derivatives(loss.kind, loss.term, work.residuals, work.weights, work.counted, work.curvatures)
    return table.total


_iterate = irls_with(_weigh_by_mad)


@kernel
def fit_tables(block: Block, kind: int, constants: np.ndarray, tol: float, max_iter: int, are_windows: bool) -> None:
    control = Control(tol, max_iter, NEAR, 0.5 if kind == HUBER else 2 * NEAR, 0.0, False)  # Huber's loss is convex
    corner = 0.0  # of the last window's loss, if this one may start from there
    for k in range(len(block.facts)):
        facts = block.facts[k]
        if facts.needs == Stage.PREPARE:
            corner = 0.0
            continue
        table, rows, models = unpack(block, k)
        p, m = table.Z.shape
        state = np.zeros(1 + p)
        if not (corner > 0 and start_warmly(unpack(block, k - 1)[1], corner, table, rows, state[1:])):
            start_plainly(table, rows, state[1:])
        loss = _MadLoss(kind, constants[0], constants.copy(), np.empty(2 * m))
        work = new_workspace(rows.residuals, rows.weights, rows.curvatures, p, 1)
        record_steps(facts, _iterate(table, loss, state, control, work, block.path), max_iter)
        copy(state[1:], models.fit)
        facts.scale = scale = state[0] * (state[0] > table.rounding)

        describe_loss(kind, loss.term, scale, rows)
        psi_squared = slope_squared = 0.0
        for i in range(m):
            psi_squared += table.counts[i] * rows.scores[i] ** 2
            slope_squared += table.counts[i] * rows.curvatures[i] ** 2
        slope = dot(table.counts, rows.curvatures)
        record_errors(facts, error_model(scale, np.sqrt(psi_squared), slope, slope_squared, table.total, p))
        # With many outliers the scale can have two solutions, and the start would choose between them.
        is_unique = kind == HUBER and dot(table.counts, rows.outliers) < 0.15 * table.total and table.total >= 10 * p
        corner = constants[0] * scale if are_windows and is_unique else 0.0
