"""The MM-estimate of a table, and the statistics that passes over all rows share with it."""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import ReadOnly, borrowing, kernel
from ...kernels._linalg import copy, project
from ...kernels._passes.row_terms import BISQUARE, weigh
from .._sample.groups import tie_flags
from .._sample.irls import NEAR, Control, Workspace, describe_loss, irls_with, new_workspace, record_steps
from .._sample.search import finalists_of
from .._sample.subsets import minima_with
from .._sample.table import (
    Block,
    ErrorModel,
    Stage,
    Table,
    record_errors,
    unpack,
)

S_TUNING = 1.54764  # the bisquare's constant at which rho, scaled to a maximum of 1, has a Gaussian mean of 1/2


@kernel
def s_scale(residuals: np.ndarray, counts: ReadOnly, size: float, guess: float, rounding: float) -> float:
    """The scale at which the bisquare's rho sums to `size`; 0 if no more rows than that exceed `rounding`."""
    n_off = 0.0
    for i in range(len(residuals)):
        n_off += 0.0 if abs(residuals[i]) <= rounding else counts[i] if len(counts) else 1.0
    if n_off <= size * (1 + 1e-12):
        return 0.0
    low = rounding / 4
    high = 1e307
    scale = min(max(guess, rounding), 1e307)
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


@kernel
def scale_tolerance(tol: float) -> float:
    """For the S-estimate. At its minimum, the scale's error is the square of the model's."""
    return max(tol, 10 * np.sqrt(tol))


@kernel
def scale_equation(
    first: np.ndarray,
    residuals: np.ndarray,
    counts: ReadOnly,
    scale: float,
    tuning: float,
    scores: np.ndarray,
    slopes: np.ndarray,
) -> float:
    """The S-scale sets the mean of rho to 1/2, and its error passes to the fit (Croux, Dhaene and Hoorelbeke, 2003).

    `first` are the S-estimate's residuals. Fills `scores` with rho - 1/2, and `slopes` so that X' (counts * slopes)
    is the nuisance Jacobian. Returns the variance of the scores' sum, sum(rho**2) - n / 4, as lmrob takes it.
    """
    variance = 0.0
    slope = 0.0
    for i in range(len(first)):
        count = counts[i] if len(counts) else 1.0
        square = (first[i] / (S_TUNING * scale)) ** 2
        square = square if square < 1 else 1.0
        rho = square * (3 - square * (3 - square))
        scores[i] = rho - 0.5
        variance += count * (rho * rho - 0.25)
        slope += count * 6 * square * (1 - square) ** 2
    for i in range(len(first)):
        square = (residuals[i] / (tuning * scale)) ** 2
        slopes[i] = (1 - square) * (1 - 5 * square) * residuals[i] * (1 / slope) if square < 1 else 0.0
    return variance


@kernel
def error_model(scale: float, n_kept: float, p: int) -> ErrorModel:
    """The S-scale is 54% as efficient as the standard deviation."""
    return ErrorModel(scale, n_kept, n_kept - p, 0.54 * (n_kept - p), 0.0, 0.0)


class _Bisquare(NamedTuple):
    tuning: float
    is_held: bool  # whether the scale is; if not, it is the residuals' S-scale
    term: np.ndarray


@borrowing
def _weigh_by_bisquare(table: Table, loss: _Bisquare, state: np.ndarray, work: Workspace) -> float:
    if not loss.is_held:
        state[0] = s_scale(work.residuals, table.counts, (table.total - len(table.Z)) / 2, state[0], table.rounding)
    work.result[0] = state[0]
    loss.term[0] = loss.tuning * state[0]
    weigh(BISQUARE, loss.term, work.residuals, work.weights)
    return table.total


_iterate = irls_with(_weigh_by_bisquare)
_minima = minima_with(_iterate)


@kernel
def start_tables(block: Block, found: np.ndarray, seed: int) -> None:
    """Give each table the model of least S-scale, roughly."""
    for k in range(len(block.facts)):
        if block.facts[k].needs == Stage.PREPARE:
            continue
        table, rows, models = unpack(block, k)
        p, m = table.Z.shape
        n_subsets = min(60_000 // ((m + 20) * max(p, 1)), 300)  # about as costly as the search
        loss = _Bisquare(S_TUNING, False, np.empty(1))
        work = new_workspace(rows.residuals, rows.weights, rows.weights, p, 1)
        best = _minima(
            table, loss, finalists_of(found[k], p), n_subsets, seed, Control(0.02, 30, NEAR, 0.0, 0.0, False), work
        )[0]
        block.facts[k].scale = best[0]
        copy(best[1:], models.fit)


@kernel
def fit_tables(block: Block, tuning: float, tol: float, max_iter: int) -> None:
    """From there to the S-estimate, which becomes the other model, and on to the M-estimate."""
    for k in range(len(block.facts)):
        facts = block.facts[k]
        if facts.needs == Stage.PREPARE:
            continue
        table, rows, models = unpack(block, k)
        p, m = table.Z.shape
        work = new_workspace(rows.residuals, rows.weights, rows.weights, p, 1)
        term = np.empty(1)
        state = np.full(1 + p, facts.scale)
        copy(models.fit, state[1:])
        control = Control(scale_tolerance(tol), max_iter, NEAR, 0.0, 0.0, False)
        n_iter = _iterate(table, _Bisquare(S_TUNING, False, term), state, control, work, block.path)
        copy(state[1:], models.other)
        first = rows.residuals.copy()
        facts.scale = scale = state[0] * (state[0] > table.rounding and table.total > p)
        if scale > 0 and n_iter <= max_iter:
            control = Control(tol, max_iter - n_iter + 1, NEAR, 0.0, 0.0, False)
            n_iter += _iterate(table, _Bisquare(tuning, True, term), state, control, work, block.path[n_iter - 1 :]) - 1
        copy(state[1:], models.fit)
        record_steps(facts, n_iter, max_iter)
        if scale == 0:
            continue

        term[0] = tuning * scale
        describe_loss(BISQUARE, term, scale, rows)
        scores = np.empty(m)
        slopes = np.empty(m)
        facts.nuisance_variance = scale_equation(first, rows.residuals, table.counts, scale, tuning, scores, slopes)
        n_kept = 0.0
        for i in range(m):
            n_kept += table.counts[i] if rows.weights[i] > 0 else 0.0
            scores[i] *= table.counts[i] * rows.scores[i]
            slopes[i] *= table.counts[i]
        project(table.Z, slopes, models.nuisance_jacobian)
        project(table.Z, scores, models.nuisance_covariance)
        record_errors(facts, error_model(scale, n_kept, p))
        facts.findings |= tie_flags(table, rows, facts)
