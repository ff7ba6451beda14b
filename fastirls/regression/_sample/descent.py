"""Descent on the trimmed sum of squares: the sum of the `n_kept` smallest squared residuals (Rousseeuw, 1984).

The largest of those residuals is the cutoff. The constants affect the time, and were chosen on the accuracy suite.
"""

import numpy as np

from ..._runtime.jit import borrowing, helper
from ...kernels._linalg import aligned, cholesky, fill_gram, solve, subtract_fitted
from .table import Table

_BINS = 64
_MOST_STEPS = 50
_STEPS_PER_FACTOR = 6  # in between, the last factorisation serves as a preconditioner
_JOINED = 0.8  # cutoffs, between two models that will end at one minimum
_STALL = 0.01  # a step that lowers the trimmed sum by less than this share is the last


@helper
def new_work(table: Table) -> np.ndarray:
    """Four rows for `descend`, and two for its caller."""
    p, m = table.Z.shape
    return aligned(6, (max(m, p, _BINS + 2) + 7) // 8 * 8)


@borrowing
def residual_quantile(residuals: np.ndarray, counts: np.ndarray, n_kept: float, guess: float, rounding: float) -> float:
    """About the magnitude that `n_kept` rows lie within, but at least `rounding`.

    Counting vectorises and selecting does not, so this is a search on the count: secant steps inside a bracket.
    """
    low = rounding
    high = np.inf
    cutoff = max(guess, rounding)
    for attempt in range(200):
        count = inner = 0.0
        for i in range(len(residuals)):
            copies = counts[i]  # read inside a condition, it would cost a branch
            count += copies if abs(residuals[i]) <= cutoff else 0.0
            inner += copies if abs(residuals[i]) <= 0.8 * cutoff else 0.0
        is_in_gap = inner >= n_kept  # as between a slim majority and the rest, where any cutoff has the right count
        if (1 - 1e-9) * n_kept <= count <= 1.01 * n_kept and not is_in_gap:
            return cutoff
        low, high = (cutoff, high) if count < n_kept else (low, cutoff)
        if high <= 1.02 * low:
            return high
        ratio = min(max(1.005 * n_kept / (count + 1e-9), 0.1), 0.8 if is_in_gap else 10.0)
        for _ in range(min(attempt, 6)):
            ratio *= ratio
        cutoff *= ratio
        if not low < cutoff < high:
            cutoff = np.sqrt(low * high) if high < np.inf else 2 * low
    return cutoff


@borrowing
def _trimmed_sum(residuals: np.ndarray, counts: np.ndarray, n_kept: float, cutoff: float) -> float:
    """The sum of the `n_kept` smallest squares; an error in `cutoff` enters only at second order."""
    ceiling = cutoff * cutoff
    saved = 0.0
    for i in range(len(residuals)):
        saved += counts[i] * max(0.0, ceiling - residuals[i] * residuals[i])
    return n_kept * ceiling - saved


@borrowing
def _recentring(
    residuals: np.ndarray, counts: np.ndarray, n_kept: float, cutoff: float, histogram: np.ndarray
) -> float:
    """The shift of the intercept that lowers the cutoff by a fifth or more, or 0. A histogram spares sorting."""
    for k in range(_BINS + 2):
        histogram[k] = 0.0
    per_width = _BINS / 6 / cutoff
    for i in range(len(residuals)):
        position = residuals[i] * per_width + (_BINS / 2 + 1)
        histogram[np.uint64(min(max(position, 0.0), _BINS + 1.0))] += counts[i]
    for right in range(2, _BINS + 1):
        histogram[right] += histogram[right - 1]
    histogram[0] = 0.0
    middle = 0.0
    for length in range(int(1.6 / 6 * _BINS), 0, -1):  # each pass vectorises, and the first mostly ends it
        first = _BINS
        for left in range(_BINS + 1 - length):
            first = min(first, left if histogram[np.uint64(left + length)] - histogram[left] >= n_kept else _BINS)
        if first == _BINS:
            break
        middle = (2 * first + length - _BINS) / 2 / per_width
    return middle


@borrowing
def _step_length(residuals: np.ndarray, counts: np.ndarray, change: np.ndarray, cutoff: float) -> float:
    """1, 2 or 4, whichever leaves the least sum of squares capped at `cutoff`."""
    ceiling = cutoff * cutoff
    single = double = quadruple = 0.0
    for i in range(len(residuals)):
        single += counts[i] * min((residuals[i] + change[i]) ** 2, ceiling)
        double += counts[i] * min((residuals[i] + 2 * change[i]) ** 2, ceiling)
        quadruple += counts[i] * min((residuals[i] + 4 * change[i]) ** 2, ceiling)
    return 1.0 if single <= double else 2.0 if double <= quadruple else 4.0


@borrowing
def _factorise_damped(Z: np.ndarray, weights: np.ndarray, lower: np.ndarray) -> None:
    """With a tiny ridge. A few rows may not determine the model, and rounding would then choose the step."""
    fill_gram(Z, weights, lower)
    trace = 0.0
    for j in range(len(Z)):
        trace += lower[j, j]
    for j in range(len(Z)):
        lower[j, j] += 1e-9 * trace / len(Z)
    cholesky(lower)


@borrowing
def descend(
    table: Table,
    counts: np.ndarray,
    n_kept: float,
    model: np.ndarray,
    residuals: np.ndarray,
    work: np.ndarray,
    lower: np.ndarray,
    known: np.ndarray,
    known_cutoff: float,
) -> tuple[float, float]:
    """Fit least squares with the weights `work[0]`, then go downhill from there on all rows.

    `work` comes from `new_work`. Fills `model` and `residuals`.
    Returns the sum of the `n_kept` smallest squared residuals and the cutoff that holds them: 0 and `rounding` for an
    exact fit. It stops early on coming well within the cutoff of a `known` minimum; a cutoff of 0 stands for none.
    """
    Z = table.Z
    y = table.y
    rounding = table.rounding
    p, m = Z.shape
    weights = work[0, :m]
    scores = work[1, :m]
    change = work[2, :m]
    step = work[3, :p]
    for j in range(p):
        model[j] = 0.0
    for i in range(m):
        residuals[i] = y[i]
        # Huber's weights: one wild response must not own every start, but a whole level may lie that far out.
        weights[i] *= 10 / max(abs(y[i]), 10.0)
        scores[i] = weights[i] * y[i]
    cutoff = 0.5
    trimmed_sum = np.inf
    for n_steps in range(_MOST_STEPS):
        if n_steps == 0 or n_steps % _STEPS_PER_FACTOR == 1:
            _factorise_damped(Z, weights, lower)
        solve(Z, lower, scores, step)
        for i in range(m):
            change[i] = 0.0
        subtract_fitted(Z, step, change)
        length = _step_length(residuals, counts, change, cutoff) if n_steps else 1.0
        for j in range(p):
            model[j] += length * step[j]
        for i in range(m):
            residuals[i] += length * change[i]
        cutoff = residual_quantile(residuals, counts, n_kept, cutoff, rounding)
        shift = (
            _recentring(residuals, counts, n_kept, cutoff, work[2])
            if table.has_constant and n_steps < 2 and cutoff > rounding
            else 0.0
        )
        if shift != 0:
            model[0] += shift / Z[0, 0]
            for i in range(m):
                residuals[i] -= shift
            cutoff = residual_quantile(residuals, counts, n_kept, cutoff, rounding)
        if cutoff <= 1.03 * rounding:  # `residual_quantile` is no more precise
            return 0.0, rounding
        before = trimmed_sum
        trimmed_sum = _trimmed_sum(residuals, counts, n_kept, cutoff)
        gap = 0.0
        for j in range(p):
            gap += (model[j] - known[j]) ** 2  # Z is orthonormal, so this is the mean square over the rows
        if gap < (_JOINED * known_cutoff) ** 2 or (n_steps > 1 and trimmed_sum > (1 - _STALL) * before):
            break
        precision = 1 / (2.4 * cutoff)
        for i in range(m):  # a bell of width 0.6 cutoffs: like a Gaussian, but a few multiplications
            rest = 1 - (residuals[i] * precision) ** 2
            weights[i] = counts[i] * (rest if rest > 0.5 else 0.0) ** 8
            scores[i] = weights[i] * residuals[i]
    return trimmed_sum, cutoff
