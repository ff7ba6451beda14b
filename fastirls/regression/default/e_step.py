"""The E-step of EM (Dempster, Laird and Rubin, 1977). `noise.py` has the model.

A row inside the gate is surely an inlier, so only the others are gathered for Bayes' rule. The loops are short and
touch few vectors, since LLVM leaves longer ones scalar.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import borrowed, borrowing, helper, kernel
from ...kernels._passes.elementary import rough_exp, rough_log
from .._sample.table import ErrorModel
from .noise import FIXED_PART, FULL_WEIGHT, GATE, GROSS, MOST_CURVE, USUAL_SIZE, Noise, unit_width


class Beyond(NamedTuple):
    """The rows beyond the gate."""

    places: np.ndarray
    residuals: np.ndarray
    inverse_scale: np.ndarray
    ratios: np.ndarray  # |r| / scale
    z: np.ndarray
    inlier: np.ndarray
    density: np.ndarray  # the outliers'
    fall: np.ndarray  # how fast log(g), and in the end log(h), falls with log(|r|)
    deviation: np.ndarray  # (log(|r| / scale) - log_location) / log_scale
    fitted_part: np.ndarray  # the share of g(r) that is not fixed


class Posterior(NamedTuple):
    """What the E-step says of each row."""

    inlier: np.ndarray  # the posterior probability h of being one
    z: np.ndarray  # |r| / s
    density: np.ndarray  # of r / scale; only the outliers' part, until `add_inlier_density`
    weights: np.ndarray  # for least squares
    curvatures: np.ndarray  # the slope of weight * r
    # Terms that the M-step needs again.
    v: np.ndarray
    u: np.ndarray
    inverse_scale: np.ndarray  # scale / s
    shrinkage: np.ndarray  # 1 / (1 + inverse_df * z**2)
    work: np.ndarray
    beyond: Beyond


class Tally(NamedTuple):
    """Statistics that describe a fit."""

    n_inliers: float  # of h
    squares: float  # of h * (r / scale)**2, without the gross rows
    n_kept: float  # of h >= 1/2
    overlap: float  # of 4 h (1 - h), which is 0 if a gap parts the outliers from the inliers


@helper
def new_posterior(m: int) -> Posterior:
    v = np.empty((20, (m + 7) // 16 * 16 + 8))  # an odd count of cache lines
    w = borrowed(v)  # the first five keep it alive
    beyond = Beyond(w[10].view(np.uint64), w[11], w[12], w[13], w[14], w[15], w[16], w[17], w[18], w[19])
    return Posterior(v[0], v[1], v[2], v[3], v[4], w[5], w[6], w[7], w[8], w[9], beyond)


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
def _add_t(noise: Noise, m: int, z: np.ndarray, inverse_scale: np.ndarray, work: np.ndarray, sums: np.ndarray) -> None:
    """Add the inliers' density. Stirling's series gives the t's constant."""
    inverse_df = noise.inverse_df
    peak = (1 - noise.share) * rough_exp(-inverse_df / 4 + inverse_df**3 / 24) / np.sqrt(2 * np.pi)
    power = (1 + inverse_df) / (2 * inverse_df)
    for i in range(m):
        work[i] = rough_log(1 + inverse_df * z[i] * z[i])
    for i in range(m):
        sums[i] += peak * inverse_scale[i] * rough_exp(-min(power * work[i], 400.0))


@borrowing
def add_inlier_density(noise: Noise, m: int, posterior: Posterior) -> None:
    """Once, after the E-step. EM itself has no use for it."""
    _add_t(noise, m, posterior.z, posterior.inverse_scale, posterior.work, posterior.density)


@borrowing
def _ratio(noise: Noise, residual: float) -> float:
    ratio = abs(residual) * (1 / noise.scale)
    return max(ratio, 1e-9) if ratio < 1e60 else 1e60  # a NaN residual is an outlier


@borrowing
def _apply_bayes(noise: Noise, m: int, beyond: Beyond) -> None:
    _, residuals, inverse_scale, ratios, z, inlier, density, fall, deviation, fitted_part = beyond
    for i in range(m):
        ratios[i] = ratio = _ratio(noise, residuals[i])
        z[i] = ratio * inverse_scale[i]
        inlier[i] = 0.0
    _add_t(noise, m, z, inverse_scale, density, inlier)

    # The outliers' density of log(|r|).
    height = noise.share * rough_exp(-noise.penalty) * 2 / (np.pi * np.sqrt(3))  # with the peak of a t on 3
    per_log_scale = 1 / noise.log_scale
    above = height * (1 - FIXED_PART) * per_log_scale * noise.positive
    below = height * (1 - FIXED_PART) * per_log_scale * (1 - noise.positive)
    fixed_height = height * FIXED_PART / 2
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
        fall[i] = 1 + (4 / 3) * (part * own * near_fitted * per_log_scale + (1 - part) * usual * near_usual)

    for i in range(m):
        ramp = min(max(z[i] - GATE, 0.0), 1.0)
        density[i] *= ramp * ramp * (3 - 2 * ramp) / ratios[i]
    for i in range(m):
        probability = inlier[i] / (inlier[i] + density[i])
        inlier[i] = probability if probability > 1e-12 else 0.0
    for i in range(m):
        ramp = min(max(z[i] - GATE, 0.0), 1.0)
        gate_rise = 6 * z[i] * (1 - ramp) / (ramp * (3 - 2 * ramp) + 1e-9)
        t_fall = (1 + noise.inverse_df) * z[i] * z[i] / (1 + noise.inverse_df * z[i] * z[i])
        fall[i] = (1 - inlier[i]) * (t_fall - fall[i] + gate_rise)


@borrowing
def e_step(noise: Noise, y: np.ndarray, residuals: np.ndarray, posterior: Posterior) -> int:
    """Returns the number of rows beyond the gate. A row's weight is h * shrinkage * min(1, (2.5 scale / s)**2).

    Only rows that are much noisier than the rest lose weight for that, so a wrong model gives about least squares.
    """
    m = len(residuals)
    inlier, z, density, weights, curvatures, _, _, inverse_scale, shrinkages, _, beyond = posterior
    places = beyond.places
    _fill_scales(noise, y, residuals, posterior)
    for i in range(m):
        z[i] = _ratio(noise, residuals[i]) * inverse_scale[i]
        inlier[i] = 1.0
        density[i] = 0.0
    for i in range(m):
        shrinkages[i] = shrinkage = 1 / (1 + noise.inverse_df * z[i] * z[i])
        weights[i] = weight = shrinkage * min((FULL_WEIGHT * inverse_scale[i]) ** 2, 1.0)
        curvatures[i] = weight * (2 * shrinkage - 1)

    n_beyond = np.uint64(0)
    for i in range(m):
        places[n_beyond] = i
        n_beyond += np.uint64(z[i] > GATE)
    n = int(np.int64(n_beyond))
    n_padded = (n + 7) // 8 * 8  # a loop's scalar remainder would cost more
    for k in range(n, n_padded):
        places[k] = 0
    for k in range(n_padded):
        beyond.residuals[k] = residuals[places[k]]
        beyond.inverse_scale[k] = inverse_scale[places[k]]
    _apply_bayes(noise, n_padded, beyond)
    for k in range(n):
        i = places[k]
        inlier[i] = h = beyond.inlier[k]
        density[i] = beyond.density[k]
        curvatures[i] = h * (curvatures[i] - weights[i] * beyond.fall[k])
        weights[i] *= h
    return n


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
