"""Log densities with a dispersion alpha, and their mixture with a histogram of the responses."""

import math

import numpy as np

from ...._runtime.jit import helper
from ....kernels._passes.elementary import exp, inlined, log, log1p
from ....kernels._passes.special import stirling_error
from .families import scale_derivatives
from .records import Constants, Distribution, Tile

SIDE = 20  # bins of log(y) on each side of the centre; they widen outwards, so that these cover all numbers
N_BINS = 2 * SIDE + 1  # the first is for zero
N_PROPORTION_BINS = 5  # for a binomial y between 0 and 1; a heuristic


@inlined
def _peak_factor(count: float) -> float:
    """1 / p**2, where p is the Poisson probability of a count at that mean, by Gosper's formula.

    It is off by under 1%, but only as a function of y, which moves no maximum and which a histogram absorbs.
    """
    return 2 * math.pi * (count + 1 / 6) if count > 0 else 1.0


@helper
def fill_densities(constants: Constants, y: np.ndarray, trials: np.ndarray, tile: Tile) -> None:
    """Fill the log density and its derivatives, and divide the score and the information by the dispersion.

    The binomial's variance is multiplied by 1 + alpha (trials - 1), in Efron's double exponential form. The
    negative binomial's is mean + alpha mean**2. The Gamma's is alpha mean**2, and its density is that of log(y).
    """
    distribution = int(constants.distribution)
    alpha = constants.alpha
    k = 1 / alpha
    error, error_slope, error_curvature = stirling_error(k)
    if distribution == Distribution.BINOMIAL and not len(trials):
        for i in range(len(y)):
            _store(tile, i, -tile.half_deviances[i], 0.0, 0.0)
    elif distribution == Distribution.BINOMIAL:
        for i in range(len(y)):
            m = trials[i]
            shrink = 1 / (1 + alpha * (m - 1))
            share = 1 - shrink
            half = tile.half_deviances[i] * shrink
            peak = _peak_factor(m) / (_peak_factor(m * y[i]) * _peak_factor(m * (1 - y[i])))
            score = (half - 0.5) * share
            _store(tile, i, log(peak * shrink) / 2 - half, score, half * share * share - score * shrink)
            scale_derivatives(tile, i, shrink)
    elif distribution == Distribution.NEGATIVE_BINOMIAL:
        for i in range(len(y)):
            count = y[i]
            inverse = 1 / (count + k)
            change = (count - tile.means[i]) / (tile.means[i] + k)
            log_ratio = log1p(change if change > -1 + 1e-15 else -1 + 1e-15)
            value, slope, curvature = stirling_error(count + k)
            density = value - error - log(_peak_factor(count) * (1 + count * alpha)) / 2 - tile.half_deviances[i]
            share = count * inverse
            first = k * (log_ratio - change + slope - error_slope) + share / 2  # k d/dk
            second = k * k * (change * change * inverse + curvature - error_curvature) - share * (2 - share) / 2
            _store(tile, i, density, -first, -first - second)
    else:
        peak = log(k / (2 * math.pi)) / 2 - error
        for i in range(len(y)):
            half = k * tile.half_deviances[i]
            _store(tile, i, peak - half, half - 0.5 + k * error_slope, half + k * (error_slope + k * error_curvature))
            scale_derivatives(tile, i, k)


@inlined
def _store(tile: Tile, i: int, log_density: float, score: float, curvature: float) -> None:
    tile.log_densities[i] = log_density
    tile.alpha_scores[i] = score
    tile.alpha_curvatures[i] = curvature


@helper
def fill_posteriors(
    constants: Constants, log_heights: np.ndarray, y: np.ndarray, trials: np.ndarray, tile: Tile
) -> None:
    """Mix the density with a histogram whose height in each bin is given. The mixture's mass is left above 1.

    With z = (log(y) - centre) / width, the edges of the bins are where z / (1 + abs(z) / SIDE) is a whole number.
    """
    n = len(y)
    background = tile.losses  # its log density
    odds = tile.posteriors  # of the model against the background
    if int(constants.distribution) == Distribution.BINOMIAL:
        for i in range(n):
            tile.bins[i] = 1 + np.floor(N_PROPORTION_BINS * y[i]) if (y[i] > 0) & (y[i] <= 1) else 0.0
    else:
        for i in range(n):
            z = (log(y[i]) - constants.centre) / constants.width
            tile.bins[i] = 1 + SIDE + np.floor(z / (1 + abs(z) / SIDE)) if abs(z) < 1e9 else 0.0
    for i in range(n):
        background[i] = log_heights[np.uint32(tile.bins[i])]
    for i in range(min(n, len(trials))):  # a bin's height is shared among its outcomes
        background[i] -= log(max(trials[i] / N_PROPORTION_BINS, 1.0)) if (y[i] > 0) & (y[i] < 1) else 0.0
    for i in range(n):
        log_odds = tile.log_densities[i] - background[i]
        odds[i] = exp(log_odds if log_odds > -100 else -100.0)  # smaller odds add nothing to 1
    for i in range(n):
        mixed = background[i] + log(1 + odds[i])
        tile.losses[i] = -(mixed if odds[i] < np.inf else tile.log_densities[i])
    for i in range(n):
        posterior = odds[i] / (1 + odds[i]) if odds[i] < np.inf else 1.0
        tile.posteriors[i] = posterior if posterior > 1e-30 else 0.0
