"""Whether the default's mixture has earned its departure from the null fit, which has no group of outliers.

No real model is right, so an outlier density can gain likelihood merely by mending the shape of the noise. Its rows
then overlap the inliers, and their memberships have a high entropy. So the gain must outweigh that entropy, as in
the integrated classification likelihood (Biernacki, Celeux and Govaert, 2000).
"""

import math

import numpy as np

from ..._runtime.jit import borrowing, helper, kernel
from .elementary import rough_log
from .noise import DENSITY, HEAVIEST, HONEST, MOST_PRICE, N_ROWS, PILE, PRICE, SCALE, SHARE, TAIL, describe

# Sums over the rows. A disputed row is one that the mixture rejects and the null fit keeps.
_TOTAL, _GAIN, _GAIN_SQUARES, _ENTROPY, _N_INLIERS, _DOUBT, _MOVE_SQUARES, _INLIER_SIZES = range(8)
_N_DISPUTED, _DISPUTED_SIGNS, _DISPUTED_SQUARES, _DISPUTED_SIZES = range(8, 12)

LEAST_PULL = 0.3  # standard errors; outliers that could pull the null fit no further do not matter
_SIGNIFICANT = 2.0  # standard errors
# These were chosen on the accuracy suite.
_MOST_DOUBT = 0.25  # the mean of 4 h (1 - h) for each outlier, when there is a gap
_SKEW_ALLOWANCE = 2.0  # more entropies, for outliers on one side: skewed noise gains them over a symmetric t
_SECOND_MODEL_SHARE = 0.1  # of all rows
_SECOND_MODEL_MISFIT = 0.15  # of the disputed rows' sum of squares; a tail leaves more
_TAIL_SIZE = 2.0  # a ratio of mean absolute residuals
_LOOSE_FIT = 2.0  # the inliers' mean absolute residual, in the mixture's scales; its own leaves 0.8
_LARGE_MOVE = 0.3  # scales

_LARGEST = 1e60  # scales
_TILE = 256


@kernel
def make_null(noise: np.ndarray, n_rows: float) -> None:
    """Turn a mixture into the start of the null fit, which rejects a row only at odds of over n to 1."""
    noise[PRICE] = MOST_PRICE + np.log(min(n_rows, 1e12))
    noise[SHARE] = 1e-6
    noise[TAIL] = HEAVIEST


def is_null(noise: np.ndarray) -> bool:
    return bool(noise[PRICE] > MOST_PRICE)


@kernel
def is_doubtful(total: float, n_outliers: float, doubt: float) -> bool:
    """Whether the outliers are enough to matter, and have no gap between them and the inliers."""
    return bool(n_outliers > LEAST_PULL * np.sqrt(total) and doubt > _MOST_DOUBT * n_outliers)


@borrowing
def _entropy(chance: float) -> float:
    return -chance * rough_log(chance + 1e-30) - (1 - chance) * rough_log(1 - chance + 1e-30)


@kernel
def compare_rows(
    noise: np.ndarray,
    null_noise: np.ndarray,
    y: np.ndarray,
    residuals: np.ndarray,
    null_residuals: np.ndarray,
    counts: np.ndarray,
    disputed: np.ndarray,
) -> np.ndarray:
    """Fill in each row's chance of being `disputed`, and return the sums. `counts` may be empty."""
    rows = np.empty((N_ROWS, _TILE + 8))
    null_rows = np.empty((N_ROWS, _TILE + 8))
    sums = np.zeros(_DISPUTED_SIZES + 1)
    per_scale = 1 / noise[SCALE]
    log_ratio = rough_log(null_noise[SCALE] * per_scale)
    surcharge = null_noise[PRICE] - noise[PRICE]  # it only defines the null fit, and is no evidence against it
    for first in range(0, len(y), _TILE):
        last = min(first + _TILE, len(y))
        describe(noise, y[first:last], residuals[first:last], rows)
        describe(null_noise, y[first:last], null_residuals[first:last], null_rows)
        for i in range(first, last):
            count = counts[i] if len(counts) else 1.0
            inlier = rows[HONEST, i - first]
            null_inlier = null_rows[HONEST, i - first]
            disputed[i] = max(null_inlier - inlier, 0.0) if count > 0 and null_inlier > 0.5 else 0.0
            if count == 0:
                continue
            gain = rough_log(rows[DENSITY, i - first] / null_rows[DENSITY, i - first]) + log_ratio
            gain = gain - (1 - null_inlier) * surcharge if y[i] != noise[PILE] else 0.0
            residual = min(_LARGEST, abs(residuals[i]) * per_scale)
            null_residual = min(_LARGEST, abs(null_residuals[i]) * per_scale)
            move = min(_LARGEST, abs(residuals[i] - null_residuals[i]) * per_scale)
            sums[_TOTAL] += count
            sums[_GAIN] += count * gain
            sums[_GAIN_SQUARES] += count * gain**2
            sums[_ENTROPY] += count * _entropy(inlier)
            sums[_N_INLIERS] += count * inlier
            sums[_DOUBT] += count * 4 * inlier * (1 - inlier)
            sums[_MOVE_SQUARES] += count * inlier * move**2
            sums[_INLIER_SIZES] += count * inlier * null_residual
            sums[_N_DISPUTED] += count * disputed[i]
            sums[_DISPUTED_SIGNS] += count * disputed[i] * (1 if residuals[i] > 0 else -1)
            sums[_DISPUTED_SQUARES] += count * disputed[i] * residual**2
            sums[_DISPUTED_SIZES] += count * disputed[i] * null_residual
    return sums


@helper
def _is_second_model(sums: np.ndarray, explained: float, p: int) -> bool:
    """A tail of the noise does not follow a linear model of its own. A shifted group does."""
    n_disputed = sums[_N_DISPUTED]
    misfit = 1 - explained / sums[_DISPUTED_SQUARES]
    is_tight = misfit * n_disputed < _SECOND_MODEL_MISFIT * (n_disputed - p)
    return bool(is_tight and n_disputed > max(_SECOND_MODEL_SHARE * sums[_TOTAL], p))


@helper
def _runs_through(sums: np.ndarray) -> bool:
    """Whether the null fit passes through the disputed rows, and so does not take them for a tail."""
    return bool(sums[_DISPUTED_SIZES] * sums[_N_INLIERS] <= _TAIL_SIZE * sums[_INLIER_SIZES] * sums[_N_DISPUTED])


@helper
def _deviation(sums: np.ndarray) -> float:
    """The standard error of the gain."""
    return float(np.sqrt(max(sums[_GAIN_SQUARES] - sums[_GAIN] ** 2 / sums[_TOTAL], 1e-30)))


@helper
def is_tie(sums: np.ndarray) -> bool:
    """Whether the null fit passes through the disputed rows, serves the inliers too, and is about as likely."""
    is_level = abs(sums[_GAIN]) < _SIGNIFICANT * _deviation(sums)
    return bool(_runs_through(sums) and is_level and sums[_INLIER_SIZES] < _LOOSE_FIT * sums[_N_INLIERS])


@kernel
def weigh_evidence(sums: np.ndarray, explained: float, p: int) -> tuple[bool, float, bool]:
    """Whether the mixture stands; the chance that other data would say otherwise; and whether the fits differ much.

    `explained` is the sum of squares, in the mixture's scales, that a fit to the disputed rows takes from their
    residuals. The chance is the p-value of Vuong's (1989) test.
    """
    total = sums[_TOTAL]
    gain = sums[_GAIN]
    differs = bool(sums[_MOVE_SQUARES] > _LARGE_MOVE**2 * sums[_N_INLIERS])
    if _runs_through(sums):  # bad leverage does that, and may even raise the likelihood
        return True, 0.0, differs
    skew = abs(sums[_DISPUTED_SIGNS]) / sums[_N_DISPUTED]
    must_earn = is_doubtful(total, total - sums[_N_INLIERS], sums[_DOUBT]) and not _is_second_model(sums, explained, p)
    margin = gain - (1 + _SKEW_ALLOWANCE * skew) * sums[_ENTROPY] if must_earn else gain
    stands = bool(margin > 0 or not must_earn)
    chance = math.erfc((margin if stands else -margin) / _deviation(sums) / np.sqrt(2)) / 2
    return stands, chance, bool(differs and gain > 0)
