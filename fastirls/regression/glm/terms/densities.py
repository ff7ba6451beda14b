"""Log densities with a dispersion alpha, and their mixture with a histogram of the responses."""

import math

import numpy as np

from ...._runtime.jit import helper
from ....kernels._passes.elementary import exp, inlined, log, log1p
from ....kernels._passes.special import stirling_error
from .families import BINOMIAL, EXPECTED, HALF_DEVIANCE, N_FAMILY_ROWS, NEGATIVE_BINOMIAL, OBSERVED, SCORE
from .links import MEAN

# Further rows of the table: the log density, its derivative and minus its second derivative in log(alpha),
# the row's bin, the probability that it follows the model, and minus the log of the mixture's density.
LOG_DENSITY, ALPHA_SCORE, ALPHA_CURVATURE, BIN, POSTERIOR, LOSS = range(N_FAMILY_ROWS, N_FAMILY_ROWS + 6)
N_TABLE_ROWS = N_FAMILY_ROWS + 6

SIDE = 20  # bins of log(y) on each side of the centre; they widen outwards, so that these cover all numbers
N_BINS = 2 * SIDE + 1  # the first is for zero
N_BANDS = 5  # bins for the proportions between 0 and 1
_LARGEST_LEAD = 100.0  # of the background over the model, in logs; beyond it the model adds nothing


@inlined
def _peak_factor(count: float) -> float:
    """1 / p**2, where p is the Poisson probability of a count at that mean, by Gosper's formula.

    It is off by under 1%, but only as a function of y, which moves no maximum and which a histogram absorbs.
    """
    return 2 * math.pi * (count + 1 / 6) if count > 0 else 1.0


@helper
def fill_densities(family: int, alpha: float, y: np.ndarray, trials: np.ndarray, n: int, table: np.ndarray) -> None:
    """Fill the log density and its derivatives, and divide the score and the curvatures by the dispersion.

    The binomial's variance is multiplied by 1 + alpha (trials - 1), in Efron's double exponential form. The
    negative binomial's is mean + alpha mean**2. The Gamma's is alpha mean**2, and its density is that of log(y).
    """
    k = 1 / alpha
    error, error_slope, error_bend = stirling_error(k)
    if family == BINOMIAL and not len(trials):
        for i in range(n):
            _store(table, i, -table[HALF_DEVIANCE, i], 0.0, 0.0)
    elif family == BINOMIAL:
        for i in range(n):
            m = trials[i]
            shrink = 1 / (1 + alpha * (m - 1))
            share = 1 - shrink
            half = table[HALF_DEVIANCE, i] * shrink
            peak = _peak_factor(m) / (_peak_factor(m * y[i]) * _peak_factor(m * (1 - y[i])))
            score = (half - 0.5) * share
            _store(table, i, log(peak * shrink) / 2 - half, score, half * share * share - score * shrink)
            _multiply(table, i, shrink)
    elif family == NEGATIVE_BINOMIAL:
        for i in range(n):
            count = y[i]
            inverse = 1 / (count + k)
            change = (count - table[MEAN, i]) / (table[MEAN, i] + k)
            log_ratio = log1p(change if change > -1 + 1e-15 else -1 + 1e-15)
            value, slope, bend = stirling_error(count + k)
            density = value - error - log(_peak_factor(count) * (1 + count * alpha)) / 2 - table[HALF_DEVIANCE, i]
            share = count * inverse
            first = k * (log_ratio - change + slope - error_slope) + share / 2  # k d/dk
            second = k * k * (change * change * inverse + bend - error_bend) - share * (2 - share) / 2
            _store(table, i, density, -first, -first - second)
    else:
        constant = log(k / (2 * math.pi)) / 2 - error
        for i in range(n):
            half = k * table[HALF_DEVIANCE, i]
            _store(table, i, constant - half, half - 0.5 + k * error_slope, half + k * (error_slope + k * error_bend))
            _multiply(table, i, k)


@inlined
def _store(table: np.ndarray, i: int, log_density: float, score: float, curvature: float) -> None:
    table[LOG_DENSITY, i] = log_density
    table[ALPHA_SCORE, i] = score
    table[ALPHA_CURVATURE, i] = curvature


@inlined
def _multiply(table: np.ndarray, i: int, factor: float) -> None:
    table[SCORE, i] *= factor
    table[OBSERVED, i] *= factor
    table[EXPECTED, i] *= factor


@helper
def fill_posteriors(
    family: int,
    centre: float,
    width: float,
    log_heights: np.ndarray,
    y: np.ndarray,
    trials: np.ndarray,
    n: int,
    table: np.ndarray,
) -> None:
    """Mix the density with a histogram whose height in each bin is given. The mixture's mass is left above 1.

    With z = (log(y) - centre) / width, the edges of the bins are where z / (1 + abs(z) / SIDE) is a whole number.
    """
    bins = table[BIN]
    background = table[LOSS]
    if family == BINOMIAL:
        for i in range(n):
            bins[i] = 1 + np.floor(N_BANDS * y[i]) if (y[i] > 0) & (y[i] <= 1) else 0.0
    else:
        for i in range(n):
            z = (log(y[i]) - centre) / width
            bins[i] = 1 + SIDE + np.floor(z / (1 + abs(z) / SIDE)) if abs(z) < 1e9 else 0.0
    for i in range(n):
        background[i] = log_heights[np.uint32(bins[i])]
    if len(trials):  # the height is for the whole band, and is shared among its outcomes
        for i in range(n):
            background[i] -= log(max(trials[i] / N_BANDS, 1.0)) if (y[i] > 0) & (y[i] < 1) else 0.0
    density = table[LOG_DENSITY]
    odds = table[POSTERIOR]
    for i in range(n):
        lead = density[i] - background[i]
        odds[i] = exp(lead if lead > -_LARGEST_LEAD else -_LARGEST_LEAD)
    for i in range(n):
        mixed = background[i] + log(1 + odds[i])
        table[LOSS, i] = -(mixed if odds[i] < np.inf else density[i])
    for i in range(n):
        share = odds[i] / (1 + odds[i]) if odds[i] < np.inf else 1.0
        table[POSTERIOR, i] = share if share > 1e-30 else 0.0
