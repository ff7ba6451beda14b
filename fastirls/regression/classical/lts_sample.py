"""The LTS fit of a table, and the statistics that passes over all rows share with it."""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import ReadOnly, borrowing, helper, kernel
from ..._stats.halves import majority, order_statistic
from ..._stats.scales import CUT
from ...kernels._linalg import copy, dot, factorise, whiten
from .._sample.groups import tie_flags
from .._sample.irls import Control, Workspace, irls_with, new_workspace, record_steps
from .._sample.search import finalists_of
from .._sample.subsets import minima_with
from .._sample.table import (
    Block,
    ErrorModel,
    Stage,
    Table,
    record_errors,
    refit,
    unpack,
)

REWEIGHTING_CUT = 2.5  # raw scales (Rousseeuw and Leroy, 1987)
_EXCHANGED = 24  # rows on either side of the trimming that are tried in each other's place


@kernel
def n_untrimmed(total: float, p: int, share: float) -> float:
    return max(majority(total, p), total - np.ceil(share * total * (1 - 1e-12)))


@kernel
def gaussian_cutoff(share: float) -> float:
    """The magnitude within which this share of a standard Gaussian lies, by Newton's method; about 8 for all of it."""
    cutoff = 0.0
    step = 1.0
    while step > 1e-14 * cutoff and cutoff < 8:
        step = (math.erfc(cutoff / np.sqrt(2)) - (1 - share)) * np.sqrt(np.pi / 2) * np.exp(cutoff**2 / 2)
        cutoff += step
    return cutoff


@helper
def _inner_moment(cutoff: float) -> float:
    """The mean of z**2 * (abs(z) < cutoff), for a standard Gaussian z."""
    return math.erf(cutoff / np.sqrt(2)) - cutoff * np.sqrt(2 / np.pi) * np.exp(-(cutoff**2) / 2)


@kernel
def raw_scale(norm: float, n_kept: float, n: float, p: int) -> float:
    """From the norm of the kept residuals. It is unbiased for Gaussian noise."""
    # A small sample's best subset fits better than the noise allows. benchmarks/accuracy/lts_constants.py fits this.
    optimism = 14.07 * (1 - n_kept / n) ** 1.775 * max(p - 0.46, 0) ** 1.285 / n**1.105
    variance = _inner_moment(gaussian_cutoff(n_kept / n)) * n / n_kept
    return float(np.exp(min(optimism, 1.0)) * norm / np.sqrt(max(n_kept - p, 1) * variance))


@helper
def _small_sample_term(n_kept: float, n: float, p: int) -> float:
    """What reweighting inherits from a small sample's raw fit grows with this. The same script checks its factors."""
    return float(np.sqrt(2 * (1 - n_kept / n) * p / n))


@kernel
def reweighted_scale(norm: float, n_inside: float, cutoff: float, n_kept: float, n: float, p: int) -> float:
    """From the norm of the residuals within the cutoff, corrected for that truncation."""
    scale = deviation = norm / np.sqrt(max(n_inside - p, 1))
    for _ in range(8):
        z = min(max(cutoff / scale, 2.0), 10.0) if scale > 0 else 10.0
        scale = deviation * np.sqrt(math.erf(z / np.sqrt(2)) / _inner_moment(z))
    return float(scale * (1 + 0.3 * _small_sample_term(n_kept, n, p)))


@kernel
def error_model(scale: float, n_inside: float, n_kept: float, n: float, p: int) -> ErrorModel:
    """The raw fit places the cutoff, so a part of its error is passed on. This is its limit for Gaussian noise."""
    inside = math.erf(REWEIGHTING_CUT / np.sqrt(2))
    moment = _inner_moment(REWEIGHTING_CUT)
    raw_moment = _inner_moment(gaussian_cutoff(n_kept / n))
    passed_on = 1 - moment / inside
    variance = moment / inside + (inside * passed_on**2 + 2 * passed_on * min(moment, raw_moment)) / raw_moment
    classical = scale * np.sqrt(variance) * (1 + 0.4 * _small_sample_term(n_kept, n, p))
    return ErrorModel(scale, n_inside, n_inside - p, n_inside - p, classical, 0.0)


@kernel
def fill_scores(
    residuals: np.ndarray,
    weights: np.ndarray,
    counts: ReadOnly,
    errors: ErrorModel,
    scores: np.ndarray,
    curvatures: np.ndarray,
) -> None:
    """A hard cutoff has a slope too: minus the cutoff times the density there, counted within 0.6 scales of it.

    A sandwich knows nothing of the raw fit's error, so the scores are raised by what that adds for Gaussian noise.
    """
    scale = errors.noise
    inside = math.erf(REWEIGHTING_CUT / np.sqrt(2))
    inflation = errors.classical / scale * np.sqrt(_inner_moment(REWEIGHTING_CUT) / inside)
    cutoff = REWEIGHTING_CUT * scale
    for i in range(len(residuals)):
        if weights[i] > 0 and (len(counts) == 0 or counts[i] > 0):
            cutoff = max(cutoff, abs(residuals[i]))
    for i in range(len(residuals)):
        scores[i] = inflation * residuals[i] if weights[i] > 0 else 0.0
        curvatures[i] = weights[i] - cutoff / (1.2 * scale) * (abs(abs(residuals[i]) - cutoff) < 0.6 * scale)


class _Trimming(NamedTuple):
    n_kept: float
    scratch: np.ndarray


@borrowing
def _trim(table: Table, trimming: _Trimming, state: np.ndarray, work: Workspace) -> float:
    """For the C-step of Rousseeuw and Van Driessen (2006). Its scale is the kept residuals' root mean square."""
    weights = work.weights
    for i in range(len(table.y)):
        weights[i] = abs(work.residuals[i])
    cutoff = order_statistic(weights, table.counts, trimming.n_kept, trimming.scratch)
    n_inside = n_tied = squares = 0.0
    for i in range(len(table.y)):
        n_inside += table.counts[i] if weights[i] < cutoff else 0.0
        n_tied += table.counts[i] if weights[i] == cutoff else 0.0
        squares += table.counts[i] * weights[i] ** 2 if weights[i] < cutoff else 0.0
    share = (trimming.n_kept - n_inside) / n_tied  # rows at the cutoff share the room that is left
    for i in range(len(table.y)):
        weights[i] = 1.0 if weights[i] < cutoff else share if weights[i] == cutoff else 0.0
    state[0] = work.result[0] = np.sqrt((squares + share * n_tied * cutoff**2) / trimming.n_kept)
    return trimming.n_kept


_iterate = irls_with(_trim)
_minima = minima_with(_iterate)


@helper
def _highest(keys: np.ndarray) -> np.ndarray:
    """The rows of the few highest keys that are finite."""
    least = order_statistic(keys, keys[:0], float(len(keys) - _EXCHANGED + 1), np.empty(2 * len(keys)))
    rows = np.empty(_EXCHANGED, np.int64)
    n_rows = 0
    for i in range(len(keys)):
        if keys[i] >= least and keys[i] > -np.inf and n_rows < _EXCHANGED:
            rows[n_rows] = i
            n_rows += 1
    return rows[:n_rows]


@helper
def _exchange(table: Table, model: np.ndarray, work: Workspace) -> bool:
    """Make the swap of a kept row for a trimmed one that lowers the trimmed sum most (Hawkins, 1994), if any does."""
    p, m = table.Z.shape
    residuals = work.residuals
    kept = work.counted
    squares = 0.0
    for i in range(m):
        kept[i] = table.counts[i] * work.weights[i]
        squares += kept[i] * residuals[i] ** 2
    if factorise(table.Z, kept, work.lower) < p:
        return False
    white = np.empty((p, m))
    whiten(table.Z, work.lower, white)
    leverages = np.zeros(m)
    for j in range(p):
        for i in range(m):
            leverages[i] += white[j, i] ** 2
    savings = np.empty(m)  # of each row's leaving, or joining, by itself
    costs = np.empty(m)
    for i in range(m):
        savings[i] = residuals[i] ** 2 / max(1 - leverages[i], 1e-9) if kept[i] >= 1 else -np.inf
        costs[i] = -(residuals[i] ** 2) / (1 + leverages[i]) if table.counts[i] - kept[i] >= 1 else -np.inf

    best = 1e-9 * squares
    leaves = joins = -1
    joining = _highest(costs)
    for i in _highest(savings):
        for j in joining:
            cross = 0.0
            for a in range(p):
                cross += white[a, i] * white[a, j]
            volume = (1 - leverages[i]) * (1 + leverages[j]) + cross**2
            gain = residuals[i] ** 2 * (1 + leverages[j]) - residuals[j] ** 2 * (1 - leverages[i])
            gain -= 2 * residuals[i] * residuals[j] * cross
            if volume > 1e-8 and gain > best * volume:
                best = gain / volume
                leaves = i
                joins = j
    if leaves < 0:
        return False
    work.weights[leaves] -= 1 / table.counts[leaves]
    work.weights[joins] += 1 / table.counts[joins]
    return refit(table, work.weights, model, residuals)


@kernel
def start_tables(block: Block, found: np.ndarray, seed: int, share: float) -> None:
    """Give each table the model of least trimmed sum that can be found."""
    for k in range(len(block.facts)):
        if block.facts[k].needs == Stage.PREPARE:
            continue
        table, rows, models = unpack(block, k)
        p, m = table.Z.shape
        n_subsets = min(400_000 // ((m + 20) * max(p, 1)), 1000)  # a millisecond or two
        trimming = _Trimming(n_untrimmed(table.total, p, share), np.empty(2 * m))
        work = new_workspace(rows.residuals, rows.weights, rows.weights, p, 1)
        control = Control(1e-9, 200, 0.0, 0.0, 0.0, False)
        minima = _minima(table, trimming, finalists_of(found[k], p), n_subsets, seed, control, work)
        least = np.inf
        for state in minima[: n_subsets // 100 + 1]:
            for n_swaps in range(n_subsets + 1 if state[0] < np.inf else 0):
                _iterate(table, trimming, state, control, work, block.path[:0])
                if state[0] < least:
                    least = state[0]
                    copy(state[1:], models.fit)
                if n_swaps == min(n_subsets // 2, 50) or not (
                    state[0] > table.rounding and _exchange(table, state[1:], work)
                ):
                    break


@kernel
def fit_tables(block: Block, share: float, reweights: bool, tol: float, max_iter: int) -> None:
    """From there to the raw fit, which becomes the other model, and on to least squares on the rows near it."""
    for k in range(len(block.facts)):
        facts = block.facts[k]
        if facts.needs == Stage.PREPARE:
            continue
        table, rows, models = unpack(block, k)
        p, m = table.Z.shape
        n_kept = n_untrimmed(table.total, p, share)
        work = new_workspace(rows.residuals, rows.weights, rows.weights, p, 1)
        state = np.zeros(1 + p)
        copy(models.fit, state[1:])
        n_iter = _iterate(
            table,
            _Trimming(n_kept, np.empty(2 * m)),
            state,
            Control(tol, max_iter, 0.0, 0.0, 0.0, False),
            work,
            block.path,
        )
        record_steps(facts, n_iter, max_iter)
        copy(state[1:], models.fit)
        copy(state[1:], models.other)
        if not state[0] > table.rounding:
            continue

        facts.scale = raw_scale(state[0] * np.sqrt(n_kept), n_kept, table.total, p)
        if reweights:
            cutoff = REWEIGHTING_CUT * facts.scale
            for i in range(m):
                rows.weights[i] = abs(rows.residuals[i]) <= cutoff
            refit(table, rows.weights, models.fit, rows.residuals)
            squares = 0.0
            for i in range(m):
                squares += table.counts[i] * rows.weights[i] * rows.residuals[i] ** 2
            n_inside = dot(table.counts, rows.weights)
            facts.scale = reweighted_scale(np.sqrt(squares), n_inside, cutoff, n_kept, table.total, p)
            facts.is_trimmed = True
            errors = error_model(facts.scale, n_inside, n_kept, table.total, p)
            record_errors(facts, errors)
            fill_scores(rows.residuals, rows.weights, table.counts, errors, rows.scores, rows.curvatures)
        for i in range(m):
            rows.trust[i] = rows.weights[i]
            rows.outliers[i] = abs(rows.residuals[i]) > CUT * facts.scale
        facts.findings |= tie_flags(table, rows, facts)
