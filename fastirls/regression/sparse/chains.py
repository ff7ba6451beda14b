"""Markov chains over sparse models, which give the selection its starts on wide data.

A step visits each column, and draws whether it is in the model given the others (George and McCulloch, 1993). Unlike a
greedy fit, a chain can so collect columns that are each too weak to be chosen alone. `Z` holds the columns as rows. A
model is the intercept and then the coefficients, and `penalty` is what a column costs in the extended BIC.
The numbers in this file were chosen on the accuracy suite's sparse regressions.
"""

import numpy as np

from ..._runtime.jit import borrowing, kernel
from ...kernels._linalg import copy, dot, total_of
from ...kernels._order import select
from .._sample.seeds import uniform

PART = 0.62  # of the rows: a clean part is then left by outliers of up to 38% that lie at one end
_PENALTY_SHARE = 0.5  # of what a column costs, since a chain must try columns that will not stay
_INFLATION = 1.3  # of the variance; it stands for the coefficients' own error, as they are not drawn
_HOPELESS = 7.0  # log odds against a column, beyond which nothing is drawn
_HELD_STEPS = 20  # on a part, before the C-steps
_TRIMMED_STEPS = 15
_OUTLIER_SHARE = 0.3  # a prior probability


@borrowing
def _step(
    Z: np.ndarray,
    weights: np.ndarray,
    has_intercept: bool,
    penalty: float,
    random: np.ndarray,
    model: np.ndarray,
    residuals: np.ndarray,
) -> int:
    """Renew the model and its residuals, and return its number of columns."""
    d, n = Z.shape
    total = total_of(weights)
    mean = has_intercept * dot(weights, residuals) / total
    model[0] += mean
    squares = 0.0
    for i in range(n):
        residuals[i] -= mean
        squares += weights[i] * residuals[i] ** 2
    n_active = 0
    for j in range(d):
        n_active += model[1 + j] != 0
    variance = _INFLATION * squares / max(total - n_active - 1, 1.0) + 1e-30

    for j in range(d):
        column = Z[j]
        sums = squares = gradient = 0.0
        for i in range(n):
            weighted = weights[i] * column[i]
            sums += weighted
            squares += weighted * column[i]
            gradient += weighted * residuals[i]
        mean = has_intercept * sums / total
        spread = squares - mean * sums
        before = model[1 + j]
        after = before + gradient / spread if spread > 1e-12 * squares else 0.0
        log_odds = (after * after * spread / variance - _PENALTY_SHARE * penalty) / 2
        if before == 0 and (log_odds < -_HOPELESS or n_active >= total / 4):
            continue
        if uniform(random) * (1 + np.exp(-log_odds)) > 1:
            after = 0.0
        n_active += (after != 0) - (before != 0)
        model[1 + j] = after
        model[0] -= (after - before) * mean
        for i in range(n if after != before else 0):
            residuals[i] -= (after - before) * (column[i] - mean)
    return n_active


@kernel
def trimmed_chain(
    Z: np.ndarray, y: np.ndarray, weights: np.ndarray, has_intercept: bool, penalty: float, random: np.ndarray
) -> np.ndarray:
    """From the rows that have `weights`, and then with C-steps. Returns the model with the least trimmed BIC."""
    d, n = Z.shape
    model = np.zeros(d + 1)
    best = np.zeros(d + 1)
    least = np.inf
    residuals = y.copy()
    sizes = np.empty(n)
    scratch = np.empty(2 * n)
    for k in range(_HELD_STEPS + _TRIMMED_STEPS):
        n_active = _step(Z, weights, has_intercept, penalty, random, model, residuals)
        if k < _HELD_STEPS - 1:
            continue
        for i in range(n):
            sizes[i] = abs(residuals[i])
        cutoff = select(sizes, int(PART * n), scratch)
        for i in range(n):
            weights[i] = 1.0 if sizes[i] <= cutoff else 0.0
        cost = n * np.log(cutoff + 1e-12) + penalty * n_active / 2
        if cost < least:
            least = cost
            copy(model, best)
    return best


@kernel
def mixture_chain(
    Z: np.ndarray,
    y: np.ndarray,
    has_intercept: bool,
    penalty: float,
    sign: float,
    offset: float,
    n_steps: int,
    random: np.ndarray,
) -> np.ndarray:
    """For outliers at offset + sign * fitted, with the rows' labels drawn too. Returns the model with the least BIC.

    Flipped or shifted rows hide the others' correlations, and trimming has little to go by. Here they are evidence.
    """
    d, n = Z.shape
    model = np.zeros(d + 1)
    best = np.zeros(d + 1)
    least = np.inf
    residuals = y.copy()
    ones = np.ones(n)
    labels = np.zeros(n)  # 1 for an outlier, whose response is then sign * (y - offset)
    for k in range(n_steps):
        n_active = _step(Z, ones, has_intercept, penalty, random, model, residuals)
        variance = _INFLATION * dot(residuals, residuals) / max(n - n_active - 1, 1) + 1e-30
        cost = n * np.log(variance) / 2 + penalty * n_active / 2
        for i in range(n):
            restored = sign * (y[i] - offset)
            fitted = (restored if labels[i] else y[i]) - residuals[i]
            inlier = (1 - _OUTLIER_SHARE) * np.exp(-((y[i] - fitted) ** 2) / (2 * variance)) + 1e-30
            outlier = _OUTLIER_SHARE * np.exp(-((restored - fitted) ** 2) / (2 * variance))
            labels[i] = uniform(random) * (inlier + outlier) >= inlier
            residuals[i] = (restored if labels[i] else y[i]) - fitted
            cost -= np.log(inlier + outlier)
        n_outliers = total_of(labels)
        # A shift that is free from the start shrinks to 0 before the columns are found.
        is_free = has_intercept if sign < 0 else 4 * k > 3 * n_steps
        move = is_free * dot(labels, residuals) / max(n_outliers, 1.0)
        offset += sign * move
        for i in range(n):
            residuals[i] -= move * labels[i]
        if cost < least:
            least = cost
            is_swapped = 2 * n_outliers > n  # the majority are the inliers
            for j in range(d + 1):
                best[j] = sign * model[j] if is_swapped else model[j]
            best[0] += offset * is_swapped * has_intercept
    return best
