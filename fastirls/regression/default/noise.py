"""The model of a residual r, and the E-step of EM for it (Dempster, Laird and Rubin, 1977). Its density is

    (1 - share) t(r / s) / s  +  share exp(-penalty) gate(|r| / s) g(r).

An inlier's r is Student's t, with a local scale s that varies with the fitted value. Under g, an outlier's log(|r|) is
t on 3 degrees of freedom, and its sign may favour one side. A part of g is fixed, so that one group of outliers
cannot draw it all away from another. The gate is 0 near the fit, and the penalty sends doubtful rows to the inliers.
With those two the density integrates to less than 1, so this is a penalised likelihood.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import borrowing, helper, kernel
from ...kernels._passes.elementary import rough_exp, rough_log
from .._sample.table import ErrorModel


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


class Posterior(NamedTuple):
    """What the E-step says of each row."""

    inlier: np.ndarray  # the posterior probability h of being one
    z: np.ndarray  # |r| / s
    density: np.ndarray  # of r / scale
    weights: np.ndarray  # for least squares
    curvatures: np.ndarray  # the slope of weight * r
    # Terms that the M-step needs again.
    v: np.ndarray
    u: np.ndarray
    inverse_scale: np.ndarray  # scale / s
    log_term: np.ndarray  # log(1 + inverse_df * z**2)
    shrinkage: np.ndarray  # 1 / (1 + inverse_df * z**2)
    deviation: np.ndarray  # (log(|r| / scale) - log_location) / log_scale
    fitted_part: np.ndarray  # the share of g(r) that is not fixed


class Tally(NamedTuple):
    """Statistics that describe a fit."""

    n_inliers: float  # of h
    squares: float  # of h * (r / scale)**2, without the gross rows
    n_kept: float  # of h >= 1/2
    overlap: float  # of 4 h (1 - h), which is 0 if a gap parts the outliers from the inliers


N_FITTED = len(Noise._fields) - 3
LIGHTEST = 1 / 200  # the inverse_df of a Gaussian, for practical purposes
HEAVIEST = 1 / 3  # the heaviest t that still has a variance

# These were chosen on the accuracy suite.
GROSS = 6.0  # local scales beyond which a row is flagged even if the tails could explain it
MOST_PENALTY = 3.3
_GATE = 1.75  # local scales within which no row is an outlier; the gate is fully open one scale further out
USUAL_SIZE = 3.0  # of the fixed part of g: outliers of 20 scales, give or take a factor of e
_FIXED_PART = 0.2
MOST_CURVE = 1.8  # the bound on |log(s / scale)|; an unbounded curve would excuse bad leverage rows
_FULL_WEIGHT = 2.5  # rows whose s is more scales than this are weighted by their precision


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


@helper
def new_posterior(m: int) -> Posterior:
    v = np.empty((12, (m + 7) // 16 * 16 + 8))  # an odd count of cache lines
    return Posterior(v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], v[8], v[9], v[10], v[11])


@kernel
def unit_width(noise: Noise) -> float:
    """The width has a floor, or a slope near 0 would flip the sign of u from step to step."""
    return max(noise.width, 0.2 * noise.scale)


@borrowing
def _fill_scales(noise: Noise, y: np.ndarray, residuals: np.ndarray, posterior: Posterior) -> None:
    v = posterior.v
    u = posterior.u
    inverse_scale = posterior.inverse_scale
    per_width = 1 / unit_width(noise)
    for i in range(len(residuals)):
        offset = (y[i] - residuals[i] - noise.centre) * per_width
        v[i] = offset = max(offset, -1e6) if offset < 1e6 else 1e6
        u[i] = offset / np.sqrt(2 + offset * offset)
    lowest = max(-MOST_CURVE, rough_log(noise.floor / noise.scale + 1e-9))
    for i in range(len(residuals)):
        inverse_scale[i] = rough_exp(-min(max(u[i] * (noise.linear + noise.quadratic * u[i]), lowest), MOST_CURVE))


@kernel
def local_scales(noise: Noise, fitted: np.ndarray) -> np.ndarray:
    """s at these fitted values."""
    posterior = new_posterior(len(fitted))
    scales = np.zeros(len(fitted))
    _fill_scales(noise, fitted, scales, posterior)
    for i in range(len(fitted)):
        scales[i] = noise.scale / posterior.inverse_scale[i]
    return scales


@borrowing
def fill_probabilities(noise: Noise, y: np.ndarray, residuals: np.ndarray, posterior: Posterior) -> None:
    """The first half of the E-step. Its loops are short and touch few vectors, since LLVM leaves longer ones scalar."""
    m = len(residuals)
    inlier, z, density, _, curvatures, _, _, inverse_scale, log_term, ratios, deviation, fitted_part = posterior
    _fill_scales(noise, y, residuals, posterior)
    for i in range(m):
        ratio = abs(residuals[i]) * (1 / noise.scale)
        ratios[i] = ratio = max(ratio, 1e-9) if ratio < 1e60 else 1e60  # a NaN residual is an outlier
        z[i] = ratio * inverse_scale[i]

    # The inliers' density. Stirling's series gives the t's constant.
    inverse_df = noise.inverse_df
    peak = (1 - noise.share) * rough_exp(-inverse_df / 4 + inverse_df**3 / 24) / np.sqrt(2 * np.pi)
    power = (1 + inverse_df) / (2 * inverse_df)
    for i in range(m):
        log_term[i] = rough_log(1 + inverse_df * z[i] * z[i])
    for i in range(m):
        inlier[i] = peak * inverse_scale[i] * rough_exp(-min(power * log_term[i], 400.0))

    # The outliers' density of log(|r|), and for now in `curvatures` how fast the log of g falls with that.
    height = noise.share * rough_exp(-noise.penalty) * 2 / (np.pi * np.sqrt(3))  # with the peak of a t on 3
    per_log_scale = 1 / noise.log_scale
    above = height * (1 - _FIXED_PART) * per_log_scale * noise.positive
    below = height * (1 - _FIXED_PART) * per_log_scale * (1 - noise.positive)
    fixed_height = height * _FIXED_PART / 2
    for i in range(m):
        density[i] = rough_log(ratios[i])
    for i in range(m):
        deviation[i] = (density[i] - noise.log_location) * per_log_scale
        fitted_part[i] = above if residuals[i] > 0 else below
    for i in range(m):
        own = deviation[i]
        usual = density[i] - USUAL_SIZE
        from_fitted = 1 + own * own * (1 / 3)
        from_usual = 1 + usual * usual * (1 / 3)
        inverse = 1 / (from_fitted * from_usual)  # one division for two
        near_fitted = from_usual * inverse
        near_usual = from_fitted * inverse
        fitted = fitted_part[i] * near_fitted * near_fitted
        density[i] = both = fitted + fixed_height * near_usual * near_usual
        fitted_part[i] = part = fitted / both
        curvatures[i] = 1 + (4 / 3) * (part * own * near_fitted * per_log_scale + (1 - part) * usual * near_usual)

    # Bayes' rule.
    for i in range(m):
        ramp = min(max(z[i] - _GATE, 0.0), 1.0)
        density[i] = inlier[i] + ramp * ramp * (3 - 2 * ramp) * density[i] / ratios[i]
    for i in range(m):
        probability = inlier[i] / density[i]
        inlier[i] = probability if probability > 1e-12 else 0.0


@borrowing
def e_step(noise: Noise, y: np.ndarray, residuals: np.ndarray, posterior: Posterior) -> None:
    """A row's weight is h * shrinkage * min(1, (2.5 scale / s)**2).

    Only rows that are much noisier than the rest lose weight for that, so a wrong model gives about least squares.
    """
    fill_probabilities(noise, y, residuals, posterior)
    inlier, z, _, weights, curvatures, _, _, inverse_scale, _, shrinkages, _, _ = posterior
    for i in range(len(residuals)):
        shrinkages[i] = shrinkage = 1 / (1 + noise.inverse_df * z[i] * z[i])
        weights[i] = inlier[i] * shrinkage * min((_FULL_WEIGHT * inverse_scale[i]) ** 2, 1.0)
    for i in range(len(residuals)):
        ramp = min(max(z[i] - _GATE, 0.0), 1.0)
        gate_rise = 6 * z[i] * (1 - ramp) / (ramp * (3 - 2 * ramp) + 1e-9)
        rise = (
            (1 + noise.inverse_df) * shrinkages[i] * z[i] * z[i] - curvatures[i] + gate_rise
        )  # of an outlier's log odds
        curvatures[i] = weights[i] * (2 * shrinkages[i] - 1 - (1 - inlier[i]) * rise)


@borrowing
def tally(
    scale: float, inlier: np.ndarray, z: np.ndarray, residuals: np.ndarray, counts: np.ndarray, outliers: np.ndarray
) -> Tally:
    """Also mark the outliers. An empty `counts` stands for ones."""
    n_inliers = squares = n_kept = overlap = 0.0
    for i in range(len(residuals)):
        count = counts[i] if len(counts) else 1.0
        outliers[i] = (inlier[i] < 0.5) | (z[i] > GROSS)
        n_inliers += count * inlier[i]
        squares += count * inlier[i] * (residuals[i] * (1 / scale)) ** 2 if z[i] <= GROSS else 0.0
        n_kept += count if inlier[i] >= 0.5 else 0.0
        overlap += count * 4 * inlier[i] * (1 - inlier[i])
    return Tally(n_inliers, squares, n_kept, overlap)


@kernel
def error_model(noise: Noise, sums: Tally, p: int) -> ErrorModel:
    """The inliers' root mean square, with the gross rows as 0. A new response's t adds two inverse dfs."""
    freedom = sums.n_inliers - p
    deviation = noise.scale * np.sqrt(sums.squares / max(freedom, 0.5))
    return ErrorModel(deviation, sums.n_inliers, freedom, 1 / (noise.inverse_df + 1 / freedom), 0.0, 0.0)
