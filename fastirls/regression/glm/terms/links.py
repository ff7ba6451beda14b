"""Links: from a tile's linear predictors to its means, in logs where a mean could round to 0 or 1."""

import math

import numpy as np

from ...._runtime.jit import helper
from ....kernels._passes.elementary import exp, expm1, inlined, log, log1p
from ....kernels._passes.special import erfcx

POWER, LOGIT, PROBIT, CLOGLOG = range(4)  # the power 0 is the log link

# Rows of the table. With L = log(mean) and R = -log(1 - mean) as functions of the linear predictor,
# the slopes are L' and R', and the bends -L'' and R''. Only probabilities get the last four.
MEAN, LOG_MEAN, SLOPE, BEND, LOG_REST, REST_SLOPE, REST_BEND = range(7)
N_LINK_ROWS = 7
LEAST_LOG_MEAN = -600.0  # a smaller mean is rounded up to this, so that it can be divided by

Probability = tuple[float, float, float, float, float, float, float]


@helper
def fill_means(power: float, values: np.ndarray, table: np.ndarray) -> None:
    """For the link mean**power. `values` are minus the linear predictors; a mean out of range gets a NaN log."""
    mean = table[MEAN]
    log_mean = table[LOG_MEAN]
    slope = table[SLOPE]
    if power == 0:
        for i in range(len(values)):
            log_mean[i] = -values[i]
            slope[i] = 1.0
    else:
        for i in range(len(values)):
            log_mean[i] = log(-values[i]) / power if values[i] < 0 else np.nan
            slope[i] = -1 / (power * values[i])
    for i in range(len(values)):
        mean[i] = exp(LEAST_LOG_MEAN if log_mean[i] < LEAST_LOG_MEAN else log_mean[i])


@inlined
def _logit(eta: float, odds: float, log_larger: float) -> Probability:
    larger = 1 / (1 + odds)
    smaller = odds * larger
    bend = larger * smaller
    if eta > 0:
        return larger, log_larger, smaller, bend, log_larger - eta, larger, bend
    return smaller, log_larger + eta, larger, bend, log_larger, smaller, bend


@inlined
def _probit(eta: float) -> Probability:
    size = abs(eta)
    bell = exp(-size * size / 2)
    scaled_tail = erfcx(size * math.sqrt(0.5)) / 2
    smaller = bell * scaled_tail
    log_smaller = log(scaled_tail) - size * size / 2
    log_larger = log1p(-smaller)
    tail_slope = 1 / (math.sqrt(2 * math.pi) * scaled_tail)
    tail_bend = tail_slope * (tail_slope - size) if size < 1e3 else 1.0  # where the difference is only rounding
    bulk_slope = bell / (math.sqrt(2 * math.pi) * (1 - smaller))
    bulk_bend = bulk_slope * (bulk_slope + size)
    if eta > 0:
        return 1 - smaller, log_larger, bulk_slope, bulk_bend, log_smaller, tail_slope, tail_bend
    return smaller, log_smaller, tail_slope, tail_bend, log_larger, bulk_slope, bulk_bend


@inlined
def _cloglog(eta: float) -> Probability:
    clipped = LEAST_LOG_MEAN if eta < LEAST_LOG_MEAN else -LEAST_LOG_MEAN if eta > -LEAST_LOG_MEAN else eta
    hazard = exp(clipped)
    mean = -expm1(-hazard)
    slope = hazard * exp(-hazard) / mean
    return mean, log(mean) + min(eta - clipped, 0.0), slope, slope * (slope + hazard - 1), -hazard, hazard, hazard


@inlined
def _store(table: np.ndarray, i: int, probability: Probability) -> None:
    for row in range(N_LINK_ROWS):
        table[row, i] = probability[row]


@helper
def fill_probabilities(link: int, power: float, values: np.ndarray, table: np.ndarray) -> None:
    """The same for a mean between 0 and 1, with every row of the table."""
    if link == LOGIT:  # short loops let the processor overlap their rounds
        for i in range(len(values)):
            table[MEAN, i] = exp(-abs(values[i]))
        for i in range(len(values)):
            table[LOG_MEAN, i] = -log(1 + table[MEAN, i])
        for i in range(len(values)):
            _store(table, i, _logit(-values[i], table[MEAN, i], table[LOG_MEAN, i]))
    elif link == PROBIT:
        for i in range(len(values)):
            _store(table, i, _probit(-values[i]))
    elif link == CLOGLOG:
        for i in range(len(values)):
            _store(table, i, _cloglog(-values[i]))
    else:
        fill_means(power, values, table)
        for i in range(len(values)):
            rest = -expm1(table[LOG_MEAN, i])
            slope = table[SLOPE, i]
            rest_slope = slope * table[MEAN, i] / rest
            table[BEND, i] = power * slope * slope
            table[LOG_REST, i] = log(rest)
            table[REST_SLOPE, i] = rest_slope
            table[REST_BEND, i] = rest_slope * (rest_slope + (1 - power) * slope)
