"""The M-step for the noise: its sufficient statistics, its priors and its update. `noise.py` has the model."""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import borrowing, kernel
from ...kernels._passes.elementary import rough_exp, rough_log
from .e_step import Posterior
from .noise import HEAVIEST, LIGHTEST, MOST_CURVE, N_FITTED, USUAL_SIZE, Noise, read_noise, unit_width

# These were chosen on the accuracy suite.
_LINEAR_PRIOR = 30.0  # the precision of a Gaussian prior about 0
_QUADRATIC_PRIOR = 20.0  # the same
_TAIL_PRIOR = 5.0  # the rate of an exponential prior
# For the stopping rule: what a unit change of each fitted entry does to the weights, beside one of log(scale).
_IMPORTANCE = (1.0, 1.0, 1.0, 1.0, 1.0, 0.1, 0.1, 0.1, 0.5, 0.5)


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


@borrowing
def sum_up(
    noise: Noise, y: np.ndarray, residuals: np.ndarray, counts: np.ndarray, posterior: Posterior, n_beyond: int
) -> Statistics:
    inlier, z, _, weights, curvatures, v, u, _, shrinkage, log_term, beyond = posterior
    inverse_df = noise.inverse_df
    for i in range(len(residuals)):
        log_term[i] = rough_log(1 + inverse_df * z[i] * z[i])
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
        room = min(max(2 * (MOST_CURVE - abs(u[i] * (noise.linear + noise.quadratic * u[i]))), 0.0), 1.0)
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
        n_inliers += inside
        n_outliers += counts[i] - inside
        weight += counts[i] * weights[i]
        curvature += counts[i] * curvatures[i]
        v1 += inside * v[i]
        abs_v += inside * abs(v[i])
    deviation = beyond.deviation
    rejected = posterior.work
    for i in range(n_beyond):
        rejected[i] = counts[beyond.places[i]] * (1 - beyond.inlier[i])
    for i in range(n_beyond):
        fitted = rejected[i] * beyond.fitted_part[i]
        t_weight = fitted * 4 / (3 + deviation[i] * deviation[i])
        n_fitted += fitted
        n_positive += fitted if beyond.residuals[i] > 0 else 0.0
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
    # The best for the step that the linear term can take.
    d_quadratic = _bounded((quadratic_score - b * d_linear) / c, noise.quadratic)

    # Gaussian residuals have a variance v below 1, at which the tail's score has the mean 3 (1 - v)**2 / 4.
    variance = max(1 - p / n_inliers, 0.0) * (1 - added)
    tail_score = sums.tail_score - _TAIL_PRIOR - 0.75 * mass * (1 - variance) ** 2
    d_tail = tail_score / max(sums.tail_information, 1.5 * mass / (1 + 2.5 * noise.inverse_df))
    # Near its floor the scale has light tails, or a t would shrink onto one rounded value. Lighter tails widen it in
    # turn, so the bound takes a part of its step, lest the two swing for ever.
    nearness = min(noise.floor / (noise.scale * np.sqrt(excess)), 1.0) ** 4
    heaviest = noise.inverse_df + (HEAVIEST * (1 - nearness) - noise.inverse_df) / (1 + 8 * nearness)
    inverse_df = max(min(noise.inverse_df + d_tail, heaviest), LIGHTEST)
    move = (
        rough_log(excess) / information
        - (inverse_df - noise.inverse_df) / (1 + noise.inverse_df)
        - d_linear * mean1
        - d_quadratic * mean2
    )
    scale = max(noise.scale * rough_exp(min(max(move, -3.0), 1.0)), noise.floor)

    # The outliers' t, by weighted moments. One made-up outlier of the usual size keeps it broad.
    location_step = (noise.log_scale * sums.deviation + USUAL_SIZE - noise.log_location) / (sums.t_weight + 1)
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


@kernel
def fill_drift(entries: np.ndarray, renewed: np.ndarray, drift: np.ndarray) -> None:
    """How far an M-step has moved each fitted entry, as the change of log(scale) that would matter as much."""
    noise = read_noise(entries)
    for k in range(N_FITTED):
        drift[k] = (renewed[k] - entries[k]) * _IMPORTANCE[k]
    drift[0] /= noise.scale
    # The centre and the width matter as far as the local scale follows the fitted value.
    for k in range(N_FITTED - 2, N_FITTED):
        drift[k] = drift[k] / unit_width(noise) * (abs(noise.linear) + abs(noise.quadratic))


@borrowing
def log_prior(noise: Noise) -> float:
    """It favours Gaussian noise of one size, which a few rows should not overrule."""
    return (
        -_TAIL_PRIOR * noise.inverse_df - (_LINEAR_PRIOR * noise.linear**2 + _QUADRATIC_PRIOR * noise.quadratic**2) / 2
    )
