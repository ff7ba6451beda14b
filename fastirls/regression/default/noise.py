"""The model of a residual r. Its density is

    (1 - share) t(r / s) / s  +  share exp(-penalty) gate(|r| / s) g(r).

An inlier's r is Student's t, with a local scale s that varies with the fitted value. Under g, an outlier's log(|r|) is
t on 3 degrees of freedom, and its sign may favour one side. A part of g is fixed, so that one group of outliers
cannot draw it all away from another. The gate is 0 near the fit, and the penalty sends doubtful rows to the inliers.
With those two the density integrates to less than 1, so this is a penalised likelihood.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import borrowing, helper, kernel


class Noise(NamedTuple):
    """The parameters of that density.

    s = scale * exp(linear * u + quadratic * u**2), where u = v / sqrt(2 + v**2) and v = (fitted - centre) / width.
    """

    scale: float  # 0 for an exact fit
    inverse_df: float  # of the t; 0 would be a Gaussian
    linear: float
    quadratic: float
    share: float  # of outliers
    log_location: float  # the location of an outlier's log(|r| / scale)
    log_scale: float  # and its scale
    positive: float  # the share of outliers above the fit
    centre: float  # the inliers' mean fitted value
    width: float  # and their mean distance from it
    # The last three are given, and EM leaves them alone.
    point_mass: float  # a response that many rows share, or NaN. Those rows say nothing about the noise.
    floor: float  # the least scale
    penalty: float  # in nats, for each outlier


N_FITTED = len(Noise._fields) - 3
LIGHTEST = 1 / 200  # the inverse_df of a Gaussian, for practical purposes
HEAVIEST = 1 / 3  # the heaviest t that still has a variance

# These were chosen on the accuracy suite.
GROSS = 6.0  # local scales beyond which a row is flagged even if the tails could explain it
MOST_PENALTY = 3.3
GATE = 1.75  # local scales within which no row is an outlier; the gate is fully open one scale further out
USUAL_SIZE = 3.0  # of the fixed part of g: outliers of 20 scales, give or take a factor of e
FIXED_PART = 0.2
MOST_CURVE = 1.8  # the bound on |log(s / scale)|; an unbounded curve would excuse bad leverage rows
FULL_WEIGHT = 2.5  # rows whose s is more scales than this are weighted by their precision


@kernel
def outlier_penalty(n_rows: float, n_distinct: float, p: int) -> float:
    """0.3 + p / (n - p): with few rows for each parameter, a fit can make inliers look far. Copies make that easier."""
    return min(0.3 + min(n_rows / n_distinct, 2.0) ** 2 * p / max(n_distinct - p, 1), MOST_PENALTY)


@kernel
def initial_noise(scale: float, point_mass: float, floor: float, penalty: float) -> Noise:
    """Gaussian inliers of one size, and a fifth of outliers at about 7 scales on either side."""
    return Noise(max(scale, floor), 0.01, 0.0, 0.0, 0.2, 2.0, 1.0, 0.5, 0.0, 1.0, point_mass, floor, penalty)


@helper
def with_outliers(noise: Noise, share: float, log_location: float, log_scale: float, positive: float) -> Noise:
    scale, inverse_df, linear, quadratic, _, _, _, _, centre, width, point_mass, floor, penalty = noise
    return Noise(
        scale,
        inverse_df,
        linear,
        quadratic,
        share,
        log_location,
        log_scale,
        positive,
        centre,
        width,
        point_mass,
        floor,
        penalty,
    )


@kernel
def read_noise(entries: np.ndarray) -> Noise:
    """From a vector of its fields, which acceleration may have taken out of their ranges."""
    (
        scale,
        inverse_df,
        linear,
        quadratic,
        share,
        log_location,
        log_scale,
        positive,
        centre,
        width,
        point_mass,
        floor,
        penalty,
    ) = entries
    scale = max(scale, floor)
    inverse_df = min(max(inverse_df, LIGHTEST), HEAVIEST)
    share = min(max(share, 1e-12), 0.5)
    log_scale = max(log_scale, 0.1)
    positive = min(max(positive, 1e-12), 1 - 1e-12)
    return Noise(
        scale,
        inverse_df,
        linear,
        quadratic,
        share,
        log_location,
        log_scale,
        positive,
        centre,
        abs(width),
        point_mass,
        floor,
        penalty,
    )


def in_units(noise: Noise, unit: float, origin: float = 0.0) -> Noise:
    """That of `origin + unit * y`."""
    return noise._replace(
        scale=noise.scale * unit,
        centre=noise.centre * unit + origin,
        width=noise.width * unit,
        point_mass=noise.point_mass * unit + origin,
        floor=noise.floor * unit,
    )


@borrowing
def write_noise(noise: Noise, entries: np.ndarray) -> None:
    """As many fields as there is room for."""
    for k in range(len(entries)):
        entries[k] = noise[k]


@kernel
def unit_width(noise: Noise) -> float:
    """The width has a floor, or a slope near 0 would flip the sign of u from step to step."""
    return max(noise.width, 0.2 * noise.scale)
