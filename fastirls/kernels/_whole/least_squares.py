"""Least squares, as a fit and as the start of others."""

import numpy as np

from ..._runtime.jit import borrowing, kernel
from .._linalg import project
from .block import (
    CLASSICAL,
    CONVERGED,
    COUNTS,
    CURVATURES,
    DESIGN,
    FREEDOM,
    N_ITER,
    N_KEPT,
    NOISE,
    NOISE_FREEDOM,
    OUTLYING,
    PLACES,
    RANK,
    RESIDUALS,
    SCALE,
    SCORES,
    STATUS,
    TOTAL,
    WEIGHTS,
    Block,
    Y,
    fill_residuals,
    table_of,
    take_step,
)

_REMOTE = 1000.0  # spreads; a response further out would swamp the others' digits


@kernel
def fit_least_squares(block: Block) -> None:
    """The design is orthonormal, so a solve is one product. A second one takes up what rounding left."""
    for k in range(len(block.facts)):
        facts = block.facts[k]
        if facts[STATUS] != CONVERGED:
            continue
        table = table_of(block.cells[k], facts)
        p = int(facts[RANK])
        total = facts[TOTAL]
        model = block.models[k, :p]
        step = np.empty(p)
        residuals = table[RESIDUALS]
        scores = table[SCORES]
        for turn in range(2):
            for i in range(len(scores)):
                scores[i] = table[COUNTS, i] * table[RESIDUALS if turn else Y, i]
            project(table[DESIGN:], scores, step)
            for j in range(p):
                model[j] += step[j] / total
            fill_residuals(table, model)
        squares = 0.0
        for i in range(len(scores)):
            squares += table[COUNTS, i] * residuals[i] * residuals[i]
            scores[i] = residuals[i]
            table[WEIGHTS, i] = table[CURVATURES, i] = 1.0
            table[OUTLYING, i] = 0.0
        facts[SCALE] = facts[NOISE] = facts[CLASSICAL] = np.sqrt(squares / (total - p)) if total > p else 0.0
        facts[FREEDOM] = facts[NOISE_FREEDOM] = total - p
        facts[N_KEPT] = total
        facts[N_ITER] = 2


@borrowing
def start_plainly(table: np.ndarray, model: np.ndarray, lower: np.ndarray) -> None:
    """Least squares without the wildest responses."""
    for j in range(len(model)):
        model[j] = 0.0
    for i in range(table.shape[1]):
        table[RESIDUALS, i] = table[Y, i]
        table[WEIGHTS, i] = abs(table[Y, i]) <= _REMOTE
    take_step(table, model, lower)


@borrowing
def start_warmly(earlier: np.ndarray, band: float, table: np.ndarray, model: np.ndarray, lower: np.ndarray) -> bool:
    """Least squares with the Huber weights that an earlier window's fit gave to the rows that they share."""
    at = 0
    for i in range(table.shape[1]):
        while at < earlier.shape[1] - 1 and earlier[PLACES, at] < table[PLACES, i]:
            at += 1
        is_shared = earlier[PLACES, at] == table[PLACES, i]
        table[WEIGHTS, i] = band / max(abs(earlier[RESIDUALS, at]), band) if is_shared else 0.0
        table[RESIDUALS, i] = table[Y, i]
    return take_step(table, model, lower)
