"""Links: from linear predictors to means, in logs where a mean could round to 0 or 1."""

import math
from typing import NamedTuple

import numpy as np

from ...._runtime.jit import helper
from ....kernels._passes.elementary import exp, expm1, inlined, log, log1p
from ....kernels._passes.special import erfcx
from .records import Tile

LEAST_LOG_MEAN = -600.0  # a smaller mean is rounded up to this, so that it can be divided by


class Probability(NamedTuple):
    """The probability of a success or of a failure, as a function of the linear predictor."""

    value: float
    log: float
    slope: float  # the absolute value of that log's derivative
    curvature: float  # minus its second derivative


@helper
def fill_means(power: float, values: np.ndarray, tile: Tile) -> None:
    """For the link mean**power. `values` are minus the linear predictors; a mean out of range gets a NaN log."""
    if power == 0:
        for i in range(len(values)):
            tile.log_means[i] = -values[i]
            tile.slopes[i] = 1.0
    else:
        for i in range(len(values)):
            tile.log_means[i] = log(-values[i]) / power if values[i] < 0 else np.nan
            tile.slopes[i] = -1 / (power * values[i])
    for i in range(len(values)):
        tile.means[i] = exp(LEAST_LOG_MEAN if tile.log_means[i] < LEAST_LOG_MEAN else tile.log_means[i])


@inlined
def logit(eta: float, odds: float, log_larger: float) -> tuple[Probability, Probability]:
    """A success and a failure. `odds` is exp(-abs(eta)), and `log_larger` is -log(1 + odds)."""
    larger = 1 / (1 + odds)
    smaller = odds * larger
    likely = Probability(larger, log_larger, smaller, larger * smaller)
    unlikely = Probability(smaller, log_larger - abs(eta), larger, larger * smaller)
    return (likely, unlikely) if eta > 0 else (unlikely, likely)


@inlined
def probit(eta: float) -> tuple[Probability, Probability]:
    size = abs(eta)
    bell = exp(-size * size / 2)
    scaled_tail = erfcx(size * math.sqrt(0.5)) / 2
    smaller = bell * scaled_tail
    slope = bell / (math.sqrt(2 * math.pi) * (1 - smaller))
    likely = Probability(1 - smaller, log1p(-smaller), slope, slope * (slope + size))
    slope = 1 / (math.sqrt(2 * math.pi) * scaled_tail)
    curvature = slope * (slope - size) if size < 1e3 else 1.0  # its limit, where the difference is only rounding
    unlikely = Probability(smaller, log(scaled_tail) - size * size / 2, slope, curvature)
    return (likely, unlikely) if eta > 0 else (unlikely, likely)


@inlined
def cloglog(eta: float) -> tuple[Probability, Probability]:
    clipped = LEAST_LOG_MEAN if eta < LEAST_LOG_MEAN else -LEAST_LOG_MEAN if eta > -LEAST_LOG_MEAN else eta
    hazard = exp(clipped)
    mean = -expm1(-hazard)
    slope = hazard * exp(-hazard) / mean
    success = Probability(mean, log(mean) + min(eta - clipped, 0.0), slope, slope * (slope + hazard - 1))
    return success, Probability(1 - mean, -hazard, hazard, hazard)


@inlined
def power_link(power: float, mean: float, log_mean: float, slope: float) -> tuple[Probability, Probability]:
    """The same, from what `fill_means` gives."""
    rest = -expm1(log_mean)
    rest_slope = slope * mean / rest
    failure = Probability(rest, log(rest), rest_slope, rest_slope * (rest_slope + (1 - power) * slope))
    return Probability(mean, log_mean, slope, power * slope * slope), failure
