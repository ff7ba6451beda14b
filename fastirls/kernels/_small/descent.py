"""Descent on the trimmed sum of squares, for a table that lies in the cache.

`Z` is as in `linalg`; with an intercept, its first row is constant. Each row occurs `counts` times.
"""

import numpy as np

from ..._runtime.jit import borrowing, helper
from .._linalg import factorise, solve, subtract_fitted

_BINS = 64
_MOST_STEPS = 50
_STEPS_PER_FACTOR = 6  # in between, the last factorisation serves as a preconditioner
_JOINED = 0.8  # bands
_STALL = 0.01  # a step that lowers the trimmed sum by less than this share is the last


@borrowing
def find_band(residuals: np.ndarray, counts: np.ndarray, n_kept: float, guess: float, zero: float) -> float:
    """About the magnitude that `n_kept` rows lie within, but at least `zero`.

    Counting vectorises and selecting does not, so this is a search on the count: secant steps inside a bracket.
    """
    low = zero
    high = np.inf
    band = max(guess, zero)
    for attempt in range(200):
        count = inner = 0.0
        for i in range(len(residuals)):
            count += counts[i] if abs(residuals[i]) <= band else 0.0
            inner += counts[i] if abs(residuals[i]) <= 0.8 * band else 0.0
        is_in_gap = inner >= n_kept  # as between a slim majority and the rest, where any band has the right count
        if (1 - 1e-9) * n_kept <= count <= 1.01 * n_kept and not is_in_gap:
            return band
        low, high = (band, high) if count < n_kept else (low, band)
        if high <= 1.02 * low:
            return high
        ratio = min(max(1.005 * n_kept / (count + 1e-9), 0.1), 0.8 if is_in_gap else 10.0)
        for _ in range(min(attempt, 6)):
            ratio *= ratio
        band *= ratio
        if not low < band < high:
            band = np.sqrt(low * high) if high < np.inf else 2 * low
    return band


@borrowing
def _trimmed_sum(residuals: np.ndarray, counts: np.ndarray, n_kept: float, band: float) -> float:
    """The sum of the `n_kept` smallest squares; an error in `band` enters only at second order."""
    ceiling = band * band
    saved = 0.0
    for i in range(len(residuals)):
        square = residuals[i] * residuals[i]
        saved += counts[i] * (ceiling - square) if square < ceiling else 0.0
    return n_kept * ceiling - saved


@helper
def _shortest_half(residuals: np.ndarray, counts: np.ndarray, n_kept: float, band: float) -> float:
    """The middle of the shortest interval that holds `n_kept` residuals, if it is clearly shorter than now."""
    histogram = np.zeros(_BINS + 2)
    per_width = _BINS / 6 / band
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
def _step_length(residuals: np.ndarray, counts: np.ndarray, change: np.ndarray, band: float) -> float:
    """1, 2 or 4, whichever leaves the least sum of squares capped at `band`."""
    ceiling = band * band
    single = double = quadruple = 0.0
    for i in range(len(residuals)):
        single += counts[i] * min((residuals[i] + change[i]) ** 2, ceiling)
        double += counts[i] * min((residuals[i] + 2 * change[i]) ** 2, ceiling)
        quadruple += counts[i] * min((residuals[i] + 4 * change[i]) ** 2, ceiling)
    return 1.0 if single <= double else 2.0 if double <= quadruple else 4.0


@borrowing
def descend(
    Z: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    n_kept: float,
    intercept: bool,
    zero: float,
    model: np.ndarray,
    residuals: np.ndarray,
    work: np.ndarray,
    lower: np.ndarray,
    known: np.ndarray,
    known_band: float,
) -> tuple[float, float]:
    """Fit least squares with the weights `work[0]`, then go downhill from there on all rows.

    y has a median of about 0 and a spread of 1. `work` has four rows as long as y. Fills `model` and `residuals`.
    Returns the sum of the `n_kept` smallest squared residuals and the band that holds them: 0 and `zero` for an
    exact fit. It stops early on coming well within the band of a `known` minimum; a band of 0 stands for none.
    """
    p, m = Z.shape
    weights = work[0, :m]
    scores = work[1, :m]
    change = work[2, :m]
    step = work[3, :p]
    for j in range(p):
        model[j] = 0.0
    for i in range(m):
        residuals[i] = y[i]
        scores[i] = weights[i] * min(max(y[i], -10.0), 10.0)  # or one wild response would own every start
    band = 0.5
    trimmed_sum = np.inf
    for n_steps in range(_MOST_STEPS):
        if n_steps == 0 or n_steps % _STEPS_PER_FACTOR == 1:
            factorise(Z, weights, lower)
        solve(Z, lower, scores, step)
        for i in range(m):
            change[i] = 0.0
        subtract_fitted(Z, step, change)
        length = _step_length(residuals, counts, change, band) if n_steps else 1.0
        for j in range(p):
            model[j] += length * step[j]
        for i in range(m):
            residuals[i] += length * change[i]
        band = find_band(residuals, counts, n_kept, band, zero)
        shift = _shortest_half(residuals, counts, n_kept, band) if intercept and n_steps < 2 and band > zero else 0.0
        if shift != 0:
            model[0] += shift / Z[0, 0]
            for i in range(m):
                residuals[i] -= shift
            band = find_band(residuals, counts, n_kept, band, zero)
        if band <= 1.03 * zero:  # `find_band` is no more precise
            return 0.0, zero
        before = trimmed_sum
        trimmed_sum = _trimmed_sum(residuals, counts, n_kept, band)
        gap = 0.0
        for j in range(p):
            gap += (model[j] - known[j]) ** 2  # Z is orthonormal, so this is the mean square over the rows
        if gap < (_JOINED * known_band) ** 2 or (n_steps > 1 and trimmed_sum > (1 - _STALL) * before):
            break
        precision = 1 / (2.4 * band)
        for i in range(m):  # a bell of width 0.6 bands: like a Gaussian, but a few multiplications
            rest = 1 - (residuals[i] * precision) ** 2
            weights[i] = counts[i] * rest**8 if rest > 0.5 else 0.0
            scores[i] = weights[i] * residuals[i]
    return trimmed_sum, band
