"""Families: from a tile's responses and means to deviances, scores and curvatures.

Derivatives are of the log-likelihood at a dispersion of 1, with respect to the linear predictor.
"""

import numpy as np

from ...._runtime.jit import helper
from ....kernels._passes.elementary import exp, expm1, inlined, log, log1p
from .links import (
    BEND,
    LEAST_LOG_MEAN,
    LOG_MEAN,
    LOG_REST,
    MEAN,
    N_LINK_ROWS,
    REST_BEND,
    REST_SLOPE,
    SLOPE,
    fill_means,
    fill_probabilities,
)

BINOMIAL, POISSON, NEGATIVE_BINOMIAL, GAMMA, TWEEDIE, GAUSSIAN = range(6)

# Further rows of the table: half the deviance, the score, and the observed and the expected curvature.
HALF_DEVIANCE, SCORE, OBSERVED, EXPECTED = range(N_LINK_ROWS, N_LINK_ROWS + 4)
N_FAMILY_ROWS = N_LINK_ROWS + 4


@helper
def fill_family(
    family: int,
    shape: float,
    link: int,
    power: float,
    y: np.ndarray,
    trials: np.ndarray,
    values: np.ndarray,
    table: np.ndarray,
) -> None:
    """`shape` is Tweedie's power or the negative binomial's alpha. A binomial y is a proportion.

    `values` are minus the linear predictors. A mean out of range gives a deviance that is not finite.
    """
    n = len(values)
    if family == BINOMIAL:
        fill_probabilities(link, power, values, table)
        _binomial(y, trials, n, table)
        return
    if family == GAUSSIAN and power == 1:  # the one mean that may be negative
        for i in range(n):
            residual = y[i] + values[i]
            table[MEAN, i] = -values[i]
            _store(table, i, residual * residual / 2, residual, 1.0, 1.0)
        return
    fill_means(power, values, table)
    if family == POISSON:
        for i in range(n):
            half = _count_term(y[i], table, i)
            _store_by_variance(table, i, y[i], power, half, 1.0, 1.0)
    elif family == NEGATIVE_BINOMIAL:
        k = 1 / shape
        for i in range(n):
            mean = table[MEAN, i]
            inverse = 1 / (mean + k)
            change = (y[i] - mean) * inverse
            log_ratio = log1p(change) if change > -0.5 else log((y[i] + k) * inverse)
            half = _count_term(y[i], table, i) + ((y[i] - mean) - (y[i] + k) * log_ratio)
            if change < -0.5:  # a huge mean would cancel in that sum, and take its digits along
                half = (y[i] * log(y[i] / mean) if y[i] > 0 else 0.0) - (y[i] + k) * log_ratio
            _store_by_variance(table, i, y[i], power, half, k * inverse, 1 + mean * inverse)
    elif family == GAMMA:
        for i in range(n):
            inverse = 1 / table[MEAN, i]
            _store_by_variance(table, i, y[i], power, _gamma(y[i] * inverse), inverse, 2.0)
    elif family == TWEEDIE:
        for i in range(n):
            mean = table[MEAN, i]
            ratio = y[i] / mean
            mean_over_variance = exp((1 - shape) * max(table[LOG_MEAN, i], LEAST_LOG_MEAN))
            half = (expm1((2 - shape) * log(ratio)) / (2 - shape) - (ratio - 1)) / (1 - shape)
            _store_by_variance(table, i, y[i], power, half * mean * mean_over_variance, mean_over_variance, shape)
    else:
        for i in range(n):
            mean = table[MEAN, i]
            _store_by_variance(table, i, y[i], power, (y[i] - mean) ** 2 / 2, mean, 0.0)


@inlined
def _store(table: np.ndarray, i: int, half_deviance: float, score: float, observed: float, expected: float) -> None:
    table[HALF_DEVIANCE, i] = half_deviance
    table[SCORE, i] = score
    table[OBSERVED, i] = observed
    table[EXPECTED, i] = expected


@inlined
def _store_by_variance(
    table: np.ndarray, i: int, y: float, power: float, half_deviance: float, mean_over_variance: float, growth: float
) -> None:
    """All follows from the variance function V. `growth` is d log V / d log mean, and `power` the link's."""
    mean = table[MEAN, i]
    slope = table[SLOPE, i]
    score = (y - mean) * mean_over_variance * slope
    expected = mean * slope * mean_over_variance * slope
    _store(table, i, half_deviance, score, expected + score * slope * (growth - 1 + power), expected)


@inlined
def _count_term(y: float, table: np.ndarray, i: int) -> float:
    """y log(y / mean) - (y - mean), with a rounding error that follows y - mean rather than y."""
    mean = table[MEAN, i]
    ratio = y / mean
    rounded_up = max(LEAST_LOG_MEAN - table[LOG_MEAN, i], 0.0)
    return mean * (ratio * (log(ratio) + rounded_up) - (ratio - 1)) if y > 0 else mean


@inlined
def _gamma(ratio: float) -> float:
    return (ratio - 1) - log(ratio)


@helper
def _binomial(y: np.ndarray, trials: np.ndarray, n: int, table: np.ndarray) -> None:
    n_fractions = 0
    for i in range(n):
        hit = y[i]
        miss = 1 - hit
        slope = table[SLOPE, i]
        rest_slope = table[REST_SLOPE, i]
        half = -hit * table[LOG_MEAN, i] - miss * table[LOG_REST, i]
        observed = hit * table[BEND, i] + miss * table[REST_BEND, i]
        _store(table, i, half, hit * slope - miss * rest_slope, observed, slope * rest_slope)
        n_fractions += hit * miss > 0
    if n_fractions:
        for i in range(n):
            hit = y[i]
            miss = 1 - hit
            table[HALF_DEVIANCE, i] += hit * log(hit) + miss * log(miss) if hit * miss > 0 else 0.0
    if len(trials):
        for row in range(HALF_DEVIANCE, N_FAMILY_ROWS):
            for i in range(n):
                table[row, i] *= trials[i]
