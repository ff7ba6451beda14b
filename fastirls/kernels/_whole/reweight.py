"""Iteratively reweighted least squares, finished by Newton's method."""

import numpy as np

from ..._runtime.jit import borrowing, helper, variable
from .._linalg import factorise, project, substitute
from .._passes.row_terms import HUBER, derivatives
from .._small.subsets import s_scale
from .block import (
    COUNTS,
    CURVATURES,
    DEFERRED,
    DESIGN,
    IS_COUNTED,
    N_ITER,
    NORMAL_MAD,
    OUT_OF_STEPS,
    RESIDUALS,
    SCORES,
    STATUS,
    TOTAL,
    WEIGHTS,
    ZERO,
    copy,
    dot,
    fill_residuals,
    take_step,
    value_at,
)

HELD, MAD, S_SCALE = map(variable, range(3))  # rules for the scale

# a step that moves the rows by less than this many scales has chosen its minimum.
_NEAR = 0.01
_NEAR_IF_CONVEX = 0.15
_MOST_PLAIN = 60  # steps before Newton's begin in any case
_MOST_COUNTS = 16
_SHRUNK = 1e-4  # a scale that falls by this factor may be creeping towards 0


@borrowing
def _band_holding(sizes: np.ndarray, n_wanted: float, band: float, n_held: float) -> float:
    """A size that exactly so many do not exceed, from one that `n_held` do not; or NaN, as ties may leave it.

    Counting is much faster than selecting, so this is false position on the count.
    """
    low = 0.0
    n_low = 0.0
    high = np.inf
    n_high = 0.0
    for _ in range(_MOST_COUNTS):
        if n_held == n_wanted:
            return band
        is_short = n_held < n_wanted
        low, n_low = (band, n_held) if is_short else (low, n_low)
        high, n_high = (high, n_high) if is_short else (band, n_held)
        band = low + (high - low) * (n_wanted - n_low) / (n_high - n_low)
        band = band if high < np.inf else low * (n_wanted + 1) / (n_low + 0.5)
        count = 0
        for i in range(len(sizes)):
            count += sizes[i] <= band
        n_held = count
    return np.nan


@borrowing
def _mad(table: np.ndarray, facts: np.ndarray, middles: np.ndarray, sizes: np.ndarray, scratch: np.ndarray) -> float:
    """median(abs(r)) / 0.6745. `middles` are the two rows that set it; near the end they no longer change."""
    counts = table[COUNTS]
    residuals = table[RESIDUALS]
    total = facts[TOTAL]
    p = len(table) - DESIGN
    half = (total + p * (total < 2 * p)) / 2  # with so few rows, the plain median can always be made 0
    low = abs(residuals[middles[0]])
    high = abs(residuals[middles[1]])
    under_low = up_to_low = under_high = up_to_high = 0.0
    for i in range(len(sizes)):
        sizes[i] = size = abs(residuals[i])
        under_low += counts[i] if size < low else 0.0
        up_to_low += counts[i] if size <= low else 0.0
        under_high += counts[i] if size < high else 0.0
        up_to_high += counts[i] if size <= high else 0.0
    lower_rank = half * (1 - 1e-13)
    upper_rank = half * (1 + 1e-13)
    if not (under_low < lower_rank <= up_to_low and under_high < upper_rank <= up_to_high):
        band = np.nan if facts[IS_COUNTED] else _band_holding(sizes, np.ceil(lower_rank), low, up_to_low)
        band = band if band == band else value_at(sizes, counts, facts[IS_COUNTED] > 0, lower_rank, scratch)
        bits = sizes.view(np.int64)  # which order as the sizes do, and whose extremes vectorise
        up_to_low = 0.0
        last = 0
        following = 2**63 - 1
        first = 0
        second = 0
        edge = np.float64(band).view(np.int64)
        for i in range(len(sizes)):
            up_to_low += counts[i] if sizes[i] <= band else 0.0
        for i in range(len(sizes)):
            last = max(last, bits[i] & -np.int64(bits[i] <= edge))
        for i in range(len(sizes)):
            following = min(following, bits[i] | (2**63 - 1) * (bits[i] <= edge))
        for i in range(len(sizes)):
            first = max(first, i if bits[i] == last else 0)
            second = max(second, i if bits[i] == following else 0)
        middles[0] = first
        middles[1] = first if up_to_low >= min(upper_rank, total * (1 - 1e-13)) else second
    return float((sizes[middles[0]] + sizes[middles[1]]) / 2 / NORMAL_MAD)


@helper
def _has_exact_neighbour(table: np.ndarray, facts: np.ndarray, model: np.ndarray, scale: float) -> bool:
    """Move to least squares on the rows nearest to the fit, if a majority lies on that."""
    trial = np.empty(len(model))
    n_exact = 0.0
    copy(model, trial)
    for i in range(table.shape[1]):
        table[WEIGHTS, i] = abs(table[RESIDUALS, i]) <= 100 * scale
    take_step(table, trial, np.empty((len(model), len(model))))
    for i in range(table.shape[1]):
        n_exact += table[COUNTS, i] if abs(table[RESIDUALS, i]) <= facts[ZERO] else 0.0
    if n_exact > facts[TOTAL] / 2:
        copy(trial, model)
        return True
    fill_residuals(table, model)
    return False


@borrowing
def _newton_step(
    table: np.ndarray, middles: np.ndarray, scale: float, work: np.ndarray, lower: np.ndarray, vectors: np.ndarray
) -> bool:
    """Turn the gradient `vectors[0]` into Newton's step, if the loss curves upwards.

    A MAD follows the two `middles`, so the Jacobian has a term of rank one, for Sherman and Morrison's formula.
    """
    Z = table[DESIGN:]
    counts = table[COUNTS]
    residuals = table[RESIDUALS]
    step, lean = vectors[0], vectors[1]
    for i in range(len(work)):
        work[i] = counts[i] * table[CURVATURES, i]
    if factorise(Z, work, lower) < len(step):
        return False
    substitute(lower, step)
    if len(middles) == 0:
        return True
    for i in range(len(work)):
        work[i] = counts[i] * (table[WEIGHTS, i] - table[CURVATURES, i]) * residuals[i] * (1 / scale)
    project(Z, work, lean)  # how the gradient moves with the scale
    substitute(lower, lean)
    fall = 0.0
    damping = 1.0
    for i in middles:
        slope = (0.5 if residuals[i] > 0 else -0.5) / NORMAL_MAD
        for j in range(len(step)):
            fall += slope * Z[j, i] * step[j]
            damping += slope * Z[j, i] * lean[j]
    for j in range(len(step)):
        step[j] -= lean[j] * fall / damping
    return damping > 0.2  # or plain steps would not be drawn to this solution


@helper
def reweight(
    table: np.ndarray,
    facts: np.ndarray,
    model: np.ndarray,
    kind: int,
    constants: np.ndarray,
    rule: int,
    scale: float,
    tol: float,
    max_iter: int,
) -> float:
    """Step until the model moves by under `tol` standard errors. Returns the scale, which is 0 for an exact fit.

    The first steps are plain, so that a loss with several minima ends where the textbook iteration does. The
    table is left with the residuals, weights, scores and curvatures of the model.
    """
    p = len(model)
    m = table.shape[1]
    space = np.empty(3 * m + len(constants)), np.empty((p + 4, p)), np.zeros(2 if rule == MAD else 0, np.int64)
    return _iterate(table, facts, model, kind, constants, rule, scale, tol, max_iter, space)


@borrowing
def _iterate(
    table: np.ndarray,
    facts: np.ndarray,
    model: np.ndarray,
    kind: int,
    constants: np.ndarray,
    rule: int,
    scale: float,
    tol: float,
    max_iter: int,
    space: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> float:
    Z = table[DESIGN:]
    counts = table[COUNTS]
    residuals = table[RESIDUALS]
    total = facts[TOTAL]
    p, m = Z.shape
    rows, squares, middles = space
    work = rows[:m]
    scratch = rows[m : 3 * m]
    term = rows[3 * m :]
    lower = squares[:p]
    vectors = squares[p:]
    step = vectors[0]
    gradient = vectors[2]
    before = vectors[3]
    copy(constants, term)
    near = _NEAR_IF_CONVEX if kind == HUBER else _NEAR
    length = np.inf
    last_size = np.inf
    suspicious = -1.0
    resume = 0
    pause = 2
    was_newton = False
    for n_steps in range(max_iter + 1):
        fill_residuals(table, model)
        if rule == MAD:
            scale = _mad(table, facts, middles, work, scratch)
        elif rule == S_SCALE:
            scale = s_scale(residuals, counts, (total - p) / 2, scale, facts[ZERO])
        if scale <= facts[ZERO] or (scale < suspicious and _has_exact_neighbour(table, facts, model, scale)):
            return 0.0
        suspicious = _SHRUNK * scale if n_steps == 0 or scale < suspicious else suspicious
        term[0] = constants[0] * scale
        derivatives(kind, term, residuals, table[WEIGHTS], work, table[CURVATURES])
        for i in range(m):
            table[SCORES, i] = table[WEIGHTS, i] * residuals[i]
            work[i] = counts[i] * table[SCORES, i]
        project(Z, work, gradient)

        # Z is orthonormal and the weights are about 1, so this is about the move of a typical row.
        size = np.sqrt(dot(gradient, gradient)) / total
        if size <= 0.5 * tol * scale * np.sqrt(p / total) + 1e-15 * (1 + np.sqrt(dot(model, model))):
            return scale
        if n_steps == max_iter:
            break
        facts[N_ITER] += 1
        if was_newton and not size < last_size:
            copy(before, model)
            resume = n_steps + pause + 1
            pause = 2 * pause
            was_newton = False
            continue
        copy(model, before)
        copy(gradient, step)
        last_size = size
        was_newton = n_steps >= resume and (min(length, 1.5 * size) < near * scale or n_steps >= _MOST_PLAIN)
        was_newton = was_newton and _newton_step(table, middles, scale, work, lower, vectors)
        was_newton = was_newton and dot(step, step) < (5 * near * scale) ** 2
        if not was_newton:
            for i in range(m):
                work[i] = counts[i] * table[WEIGHTS, i]
            if factorise(Z, work, lower) < p:
                facts[STATUS] = DEFERRED
                return scale
            copy(gradient, step)
            substitute(lower, step)
        length = np.sqrt(dot(step, step))
        for j in range(p):
            model[j] += step[j]
    facts[STATUS] = OUT_OF_STEPS
    return scale
