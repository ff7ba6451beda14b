"""The model of a residual r, and the two steps of EM for it (Dempster, Laird and Rubin, 1977). Its density is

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


class Statistics(NamedTuple):
    """The M-step's sufficient statistics. Rows count by h, or by 1 - h for the outliers' sums."""

    n_inliers: float
    n_outliers: float
    weight: float
    curvature: float
    v: float
    abs_v: float
    # Over the inliers off the point mass, where q = (1 + inverse_df) * z**2 * shrinkage has a mean of 1.
    mass: float
    u: float
    u2: float
    u3: float
    u4: float
    q: float
    qu: float
    qu2: float
    tail_score: float
    tail_information: float
    # Over the fitted part of g. The sums of `deviation` have the weights of its t.
    n_fitted: float
    n_positive: float
    t_weight: float
    deviation: float
    deviation2: float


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
_USUAL_SIZE = 3.0  # of the fixed part of g: outliers of 20 scales, give or take a factor of e
_FIXED_PART = 0.2
_MOST_CURVE = 1.8  # the bound on |log(s / scale)|; an unbounded curve would excuse bad leverage rows
_FULL_WEIGHT = 2.5  # rows whose s is more scales than this are weighted by their precision
_LINEAR_PRIOR = 30.0  # the precision of a Gaussian prior about 0
_QUADRATIC_PRIOR = 20.0  # the same
_TAIL_PRIOR = 5.0  # the rate of an exponential prior
# For the stopping rule: what a unit change of each fitted entry does to the weights, beside one of log(scale).
IMPORTANCE = (1.0, 1.0, 1.0, 1.0, 1.0, 0.1, 0.1, 0.1, 0.0, 0.0)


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
    lowest = max(-_MOST_CURVE, rough_log(noise.floor / noise.scale + 1e-9))
    for i in range(len(residuals)):
        inverse_scale[i] = rough_exp(-min(max(u[i] * (noise.linear + noise.quadratic * u[i]), lowest), _MOST_CURVE))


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
        usual = density[i] - _USUAL_SIZE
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
def sum_up(noise: Noise, y: np.ndarray, residuals: np.ndarray, counts: np.ndarray, posterior: Posterior) -> Statistics:
    inlier, z, _, weights, curvatures, v, u, _, log_term, shrinkage, deviation, fitted_part = posterior
    inverse_df = noise.inverse_df
    mass = u1 = u2 = u3 = u4 = q0 = q1 = q2 = tail_score = tail_information = 0.0
    for i in range(len(residuals)):
        copies = counts[i] * inlier[i] if y[i] != noise.point_mass else 0.0
        q = (1 + inverse_df) * z[i] * z[i] * shrinkage[i]
        mass += copies
        u1 += copies * u[i]
        u2 += copies * u[i] ** 2
        u3 += copies * u[i] ** 3
        u4 += copies * u[i] ** 4
        q0 += copies * q
        # Where the curve meets its bound, a row's scale no longer follows it. Such a row would push it for ever.
        room = min(max(2 * (_MOST_CURVE - abs(u[i] * (noise.linear + noise.quadratic * u[i]))), 0.0), 1.0)
        q1 += copies * (1 + room * (q - 1)) * u[i]
        q2 += copies * (1 + room * (q - 1)) * u[i] ** 2
        # The tail's score, less the part that the scale's score explains.
        score = (
            (log_term[i] * (1 / inverse_df) - q) * (0.5 / inverse_df)
            + (inverse_df * inverse_df / 8 - 0.25)
            - (q - 1) * (1 / (1 + inverse_df))
        )
        tail_score += copies * score
        tail_information += copies * score * score
    n_inliers = n_outliers = weight = curvature = v1 = abs_v = n_fitted = n_positive = d0 = d1 = d2 = 0.0
    for i in range(len(residuals)):
        inside = counts[i] * inlier[i]
        fitted = (counts[i] - inside) * fitted_part[i]
        t_weight = fitted * 4 / (3 + deviation[i] * deviation[i])
        n_inliers += inside
        n_outliers += counts[i] - inside
        weight += counts[i] * weights[i]
        curvature += counts[i] * curvatures[i]
        v1 += inside * v[i]
        abs_v += inside * abs(v[i])
        n_fitted += fitted
        n_positive += fitted if residuals[i] > 0 else 0.0
        d0 += t_weight
        d1 += t_weight * deviation[i]
        d2 += t_weight * deviation[i] * deviation[i]
    return Statistics(
        n_inliers, n_outliers, weight, curvature, v1, abs_v,
        mass, u1, u2, u3, u4, q0, q1, q2, tail_score, tail_information,
        n_fitted, n_positive, d0, d1, d2,
    )  # fmt: skip


@borrowing
def _bounded(step: float, value: float) -> float:
    """The step of a coefficient of the scale's curve: at most 0.4, lest it overshoot, and ending within (-3, 3)."""
    return min(max(step, -0.4, -3.0 - value), 0.4, 3.0 - value)


@kernel
def m_step(noise: Noise, sums: Statistics, p: int) -> Noise:
    """After a fit of p parameters. The inliers' part takes one step of Fisher scoring."""
    n_inliers = sums.n_inliers + 1e-9
    mass = sums.mass + 1e-9
    squares = sums.q + 1e-300
    excess = squares / mass * n_inliers / max(n_inliers - p, 0.5)  # the fit has used up p degrees of freedom

    # The curve of the scale, by ridge regression of q on u and u**2. The variance that a floor adds is the same in
    # all rows, so it flattens the curve.
    added = max(1 - excess, 0.0) * (noise.floor / noise.scale) ** 2
    linear_prior = _LINEAR_PRIOR + mass * added
    quadratic_prior = _QUADRATIC_PRIOR + mass * added
    mean1 = sums.u / mass
    mean2 = sums.u2 / mass
    information = 2 / (1 + 3 * noise.inverse_df)  # of log(scale), in one row
    linear_score = mass * (sums.qu / squares - mean1) - linear_prior * noise.linear
    quadratic_score = mass * (sums.qu2 / squares - mean2) - quadratic_prior * noise.quadratic
    a = information * (sums.u2 - mass * mean1 * mean1) + linear_prior
    b = information * (sums.u3 - mass * mean1 * mean2)
    c = information * (sums.u4 - mass * mean2 * mean2) + quadratic_prior
    d_linear = _bounded((c * linear_score - b * quadratic_score) / (a * c - b * b), noise.linear)
    d_quadratic = _bounded(
        (quadratic_score - b * d_linear) / c, noise.quadratic
    )  # the best for the step that the linear term can take

    # Gaussian residuals have a variance v below 1, at which the tail's score has the mean 3 (1 - v)**2 / 4.
    variance = max(1 - p / n_inliers, 0.0) * (1 - added)
    tail_score = sums.tail_score - _TAIL_PRIOR - 0.75 * mass * (1 - variance) ** 2
    d_tail = tail_score / max(sums.tail_information, 1.5 * mass / (1 + 2.5 * noise.inverse_df))
    inverse_df = min(max(noise.inverse_df + d_tail, LIGHTEST), HEAVIEST)
    move = (
        rough_log(excess) / information
        - (inverse_df - noise.inverse_df) / (1 + noise.inverse_df)
        - d_linear * mean1
        - d_quadratic * mean2
    )
    scale = max(noise.scale * rough_exp(min(max(move, -3.0), 1.0)), noise.floor)

    # The outliers' t, by weighted moments. One made-up outlier of the usual size keeps it broad.
    location_step = (noise.log_scale * sums.deviation + _USUAL_SIZE - noise.log_location) / (sums.t_weight + 1)
    scatter = (
        noise.log_scale**2 * sums.deviation2
        - 2 * location_step * noise.log_scale * sums.deviation
        + location_step**2 * sums.t_weight
    )
    return Noise(
        scale=scale,
        inverse_df=inverse_df,
        linear=noise.linear + d_linear,
        quadratic=noise.quadratic + d_quadratic,
        share=min((sums.n_outliers + 0.5) / (n_inliers + sums.n_outliers + 1), 0.5),
        log_location=max(noise.log_location + location_step - rough_log(scale / noise.scale), 1.0),
        log_scale=np.sqrt(max((scatter + 1) / (sums.n_fitted + 1), 0.01)),
        positive=(sums.n_positive + 1) / (sums.n_fitted + 2),
        centre=noise.centre + unit_width(noise) * sums.v / n_inliers,
        width=unit_width(noise) * sums.abs_v / n_inliers,
        point_mass=noise.point_mass,
        floor=noise.floor,
        penalty=noise.penalty,
    )


@borrowing
def log_prior(noise: Noise) -> float:
    """It favours Gaussian noise of one size, which a few rows should not overrule."""
    return (
        -_TAIL_PRIOR * noise.inverse_df - (_LINEAR_PRIOR * noise.linear**2 + _QUADRATIC_PRIOR * noise.quadratic**2) / 2
    )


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
