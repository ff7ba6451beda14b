"""Families: from responses and linear predictors to deviances, scores and information, at a dispersion of 1."""

import numpy as np

from ...._runtime.jit import helper
from ....kernels._passes.elementary import exp, expm1, inlined, log, log1p
from .links import LEAST_LOG_MEAN, Probability, cloglog, fill_means, logit, power_link, probit
from .records import Constants, Distribution, LinkKind, Tile


@helper
def fill_family(constants: Constants, y: np.ndarray, trials: np.ndarray, values: np.ndarray, tile: Tile) -> None:
    """`values` are minus the linear predictors. A mean out of range gives a deviance that is not finite."""
    n = len(values)
    distribution = int(constants.distribution)
    power = constants.link_power
    if distribution == Distribution.BINOMIAL:
        _fill_binomial(int(constants.link), power, y, trials, values, tile)
        return
    if distribution == Distribution.GAUSSIAN and power == 1:  # the one mean that may be negative
        for i in range(n):
            residual = y[i] + values[i]
            tile.means[i] = -values[i]
            _store(tile, i, residual * residual / 2, residual, 1.0, 1.0)
        return
    fill_means(power, values, tile)
    if distribution == Distribution.POISSON:
        for i in range(n):
            _store_by_variance(tile, i, y[i], power, _poisson_half_deviance(y[i], tile, i), 1.0, 1.0)
    elif distribution == Distribution.NEGATIVE_BINOMIAL:
        k = 1 / constants.alpha
        for i in range(n):
            mean = tile.means[i]
            inverse = 1 / (mean + k)
            change = (y[i] - mean) * inverse
            if change > -0.5:
                half = _poisson_half_deviance(y[i], tile, i) + ((y[i] - mean) - (y[i] + k) * log1p(change))
            else:  # a huge mean would cancel in that sum, and take its digits along
                half = (y[i] * log(y[i] / mean) if y[i] > 0 else 0.0) - (y[i] + k) * log((y[i] + k) * inverse)
            _store_by_variance(tile, i, y[i], power, half, k * inverse, 1 + mean * inverse)
    elif distribution == Distribution.GAMMA:
        for i in range(n):
            inverse = 1 / tile.means[i]
            _store_by_variance(tile, i, y[i], power, _gamma_half_deviance(y[i] * inverse), inverse, 2.0)
    elif distribution == Distribution.TWEEDIE:
        p = constants.variance_power
        for i in range(n):
            mean = tile.means[i]
            ratio = y[i] / mean
            mean_over_variance = exp((1 - p) * max(tile.log_means[i], LEAST_LOG_MEAN))
            half = (expm1((2 - p) * log(ratio)) / (2 - p) - (ratio - 1)) / (1 - p)
            _store_by_variance(tile, i, y[i], power, half * mean * mean_over_variance, mean_over_variance, p)
    else:
        for i in range(n):
            _store_by_variance(tile, i, y[i], power, (y[i] - tile.means[i]) ** 2 / 2, tile.means[i], 0.0)


@helper
def _fill_binomial(link: int, power: float, y: np.ndarray, trials: np.ndarray, values: np.ndarray, tile: Tile) -> None:
    """y is a proportion."""
    n = len(values)
    if link == LinkKind.LOGIT:  # short loops let the processor overlap their rounds
        odds = tile.slopes
        for i in range(n):
            odds[i] = exp(-abs(values[i]))
        for i in range(n):
            tile.log_means[i] = -log(1 + odds[i])
        for i in range(n):
            _store_binomial(tile, i, y[i], logit(-values[i], odds[i], tile.log_means[i]))
    elif link == LinkKind.PROBIT:
        for i in range(n):
            _store_binomial(tile, i, y[i], probit(-values[i]))
    elif link == LinkKind.CLOGLOG:
        for i in range(n):
            _store_binomial(tile, i, y[i], cloglog(-values[i]))
    else:
        fill_means(power, values, tile)
        for i in range(n):
            _store_binomial(tile, i, y[i], power_link(power, tile.means[i], tile.log_means[i], tile.slopes[i]))
    n_fractions = 0
    for i in range(n):
        n_fractions += y[i] * (1 - y[i]) > 0
    for i in range(n if n_fractions else 0):
        rest = 1 - y[i]
        tile.half_deviances[i] += y[i] * log(y[i]) + rest * log(rest) if y[i] * rest > 0 else 0.0
    for i in range(min(n, len(trials))):
        tile.half_deviances[i] *= trials[i]
        scale_derivatives(tile, i, trials[i])


@inlined
def _store(tile: Tile, i: int, half_deviance: float, score: float, observed: float, expected: float) -> None:
    tile.half_deviances[i] = half_deviance
    tile.scores[i] = score
    tile.observed[i] = observed
    tile.expected[i] = expected


@inlined
def scale_derivatives(tile: Tile, i: int, factor: float) -> None:
    tile.scores[i] *= factor
    tile.observed[i] *= factor
    tile.expected[i] *= factor


@inlined
def _store_binomial(tile: Tile, i: int, y: float, outcomes: tuple[Probability, Probability]) -> None:
    success, failure = outcomes
    loss = -y * success.log - (1 - y) * failure.log
    score = y * success.slope - (1 - y) * failure.slope
    observed = y * success.curvature + (1 - y) * failure.curvature
    tile.means[i] = success.value
    _store(tile, i, loss, score, observed, success.slope * failure.slope)


@inlined
def _store_by_variance(
    tile: Tile, i: int, y: float, power: float, half_deviance: float, mean_over_variance: float, growth: float
) -> None:
    """All follows from the variance function V. `growth` is d log V / d log mean, and `power` the link's."""
    mean = tile.means[i]
    slope = tile.slopes[i]
    score = (y - mean) * mean_over_variance * slope
    expected = mean * slope * mean_over_variance * slope
    _store(tile, i, half_deviance, score, expected + score * slope * (growth - 1 + power), expected)


@inlined
def _poisson_half_deviance(y: float, tile: Tile, i: int) -> float:
    """y log(y / mean) - (y - mean), with a rounding error that follows y - mean rather than y."""
    mean = tile.means[i]
    ratio = y / mean
    rounded_up = max(LEAST_LOG_MEAN - tile.log_means[i], 0.0)
    return mean * (ratio * (log(ratio) + rounded_up) - (ratio - 1)) if y > 0 else mean


@inlined
def _gamma_half_deviance(ratio: float) -> float:
    return (ratio - 1) - log(ratio)
