"""The evidence for the mixture against the null fit, whose outliers pay so high a penalty that it has almost none.

No real model is right, so an outlier density can gain likelihood merely by mending the shape of the noise. Its rows
then overlap the inliers, and their memberships have a high entropy. So where they overlap, the gain must outweigh
that entropy, as in the integrated classification likelihood (Biernacki, Celeux and Govaert, 2000). Otherwise the
mixture stands, whatever it gains. The thresholds in this file were chosen on the accuracy suite.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._runtime.jit import ReadOnly, borrowing, everywhere, helper, kernel, variable
from ..._stats.scales import CUT
from ...kernels._passes.elementary import rough_log
from .e_step import add_inlier_density, e_step, new_posterior
from .noise import HEAVIEST, MOST_PENALTY, Noise

LEAST_INFLUENCE = 0.3  # standard errors; outliers that could move the null fit no further do not matter
TILE = variable(256)  # rows whose posterior stays in the first-level cache


class Comparison(NamedTuple):
    """Statistics over the rows, with residuals in the mixture's scales.

    A disputed row is one that the mixture rejects and the null fit keeps.
    """

    total: float
    gain: float  # of the mixture, in log-likelihood
    gain_squares: float
    entropy: float
    overlap: float  # as in `Tally`
    n_inliers: float
    move_squares: float  # of the gap between the two fits, over the inliers
    inlier_sizes: float  # of the null fit's absolute residuals
    n_disputed: float
    disputed_signs: float
    disputed_squares: float  # of the mixture's residuals
    disputed_sizes: float  # of the null fit's absolute residuals


class Evidence(NamedTuple):
    mixture_stands: bool
    p_value: float  # of Vuong's (1989) test: the probability that other data would decide otherwise
    is_rival: bool  # whether the mixture is likelier, and far from the null fit


@kernel
def null_noise(noise: Noise, n_rows: float) -> Noise:
    """The null fit's start. It rejects a row only at odds of over n to 1, as it does a missing-value code."""
    scale, _, linear, quadratic, _, log_location, log_scale, positive, centre, width, point_mass, floor, _ = noise
    penalty = MOST_PENALTY + np.log(min(n_rows, 1e12))
    return Noise(
        scale,
        HEAVIEST,
        linear,
        quadratic,
        1e-6,
        log_location,
        log_scale,
        positive,
        centre,
        width,
        point_mass,
        floor,
        penalty,
    )


@borrowing
def is_null(noise: Noise) -> bool:
    return noise.penalty > MOST_PENALTY


@kernel
def is_doubtful(total: float, n_inliers: float, overlap: float) -> bool:
    """Whether the outliers are enough to matter, and no gap parts them from the inliers."""
    n_outliers = total - n_inliers
    return bool(n_outliers > LEAST_INFLUENCE * np.sqrt(total) and overlap > n_outliers / 4)


@everywhere
def is_regained(before: Any, after: Any, scale: float) -> Any:
    """Whether a residual has gone from far out to ordinary, as in a level that the search had lost.

    That level's first value was arbitrary. So was any test against it, which then says nothing about the errors.
    """
    return (abs(before) > 2 * CUT * scale) & (abs(after) <= CUT * scale)


@borrowing
def _entropy(probability: float) -> float:
    return -probability * rough_log(probability + 1e-30) - (1 - probability) * rough_log(1 - probability + 1e-30)


@kernel
def compare_rows(
    noise: Noise,
    null: Noise,
    y: ReadOnly,
    residuals: ReadOnly,
    null_residuals: ReadOnly,
    counts: ReadOnly,
    disputed: np.ndarray,
) -> Comparison:
    """Also fill in each row's probability of being `disputed`. An empty `counts` stands for ones."""
    ours = new_posterior(TILE)
    theirs = new_posterior(TILE)
    ones = np.ones(TILE)
    per_scale = 1 / noise.scale
    log_ratio = rough_log(null.scale * per_scale)
    surcharge = null.penalty - noise.penalty  # it only defines the null fit, and is no evidence against it
    total = gains = gain_squares = entropy = overlap = n_inliers = move_squares = inlier_sizes = 0.0
    n_disputed = signs = disputed_squares = disputed_sizes = 0.0
    for first in range(0, len(y), TILE):
        last = min(first + TILE, len(y))
        e_step(noise, y[first:last], residuals[first:last], ours)
        e_step(null, y[first:last], null_residuals[first:last], theirs)
        add_inlier_density(noise, last - first, ours)
        add_inlier_density(null, last - first, theirs)
        # Vectors that start at the tile, and selections in place of branches, let these loops vectorise.
        responses = y[first:last]
        gaps = residuals[first:last]
        null_gaps = null_residuals[first:last]
        copies = counts[first:last] if len(counts) else ones[:]
        shares = disputed[first:last]
        inlier = ours.inlier
        null_inlier = theirs.inlier
        gain = ours.work
        for i in range(len(gaps)):
            gain[i] = rough_log(ours.density[i] / theirs.density[i]) + log_ratio - (1 - null_inlier[i]) * surcharge
        for i in range(len(gaps)):
            own = gain[i] if (copies[i] > 0) & (responses[i] != noise.point_mass) else 0.0
            total += copies[i]
            gains += copies[i] * own
            gain_squares += copies[i] * own**2
            overlap += copies[i] * 4 * inlier[i] * (1 - inlier[i])
            n_inliers += copies[i] * inlier[i]
        for i in range(len(gaps)):
            entropy += copies[i] * _entropy(inlier[i])
        for i in range(len(gaps)):
            shares[i] = max(null_inlier[i] - inlier[i], 0.0) if (copies[i] > 0) & (null_inlier[i] > 0.5) else 0.0
        for i in range(len(gaps)):
            null_size = min(1e60, abs(null_gaps[i]) * per_scale)
            move_squares += copies[i] * inlier[i] * min(1e60, abs(gaps[i] - null_gaps[i]) * per_scale) ** 2
            inlier_sizes += copies[i] * inlier[i] * null_size
            n_disputed += copies[i] * shares[i]
            signs += copies[i] * shares[i] * (1.0 if gaps[i] > 0 else -1.0)
            disputed_squares += copies[i] * shares[i] * min(1e60, abs(gaps[i]) * per_scale) ** 2
            disputed_sizes += copies[i] * shares[i] * null_size
    return Comparison(
        total, gains, gain_squares, entropy, overlap, n_inliers, move_squares, inlier_sizes,
        n_disputed, signs, disputed_squares, disputed_sizes,
    )  # fmt: skip


@everywhere
def is_much_disputed(sums: Comparison, p: int) -> bool:
    return sums.n_disputed > max(0.1 * sums.total, p)


@helper
def _is_second_model(sums: Comparison, explained: float, p: int) -> bool:
    """Whether many rows are disputed, and a model of their own explains 85%. A tail follows no model."""
    misfit = 1 - explained / sums.disputed_squares
    return misfit * sums.n_disputed < 0.15 * (sums.n_disputed - p) and is_much_disputed(sums, p)


@helper
def _runs_through(sums: Comparison) -> bool:
    """Whether the null fit passes through the disputed rows: their mean residual is under twice the inliers'."""
    return sums.disputed_sizes * sums.n_inliers <= 2 * sums.inlier_sizes * sums.n_disputed


@everywhere
def _standard_error(sums: Comparison) -> float:
    """Of the gain."""
    return float(np.sqrt(max(sums.gain_squares - sums.gain**2 / sums.total, 1e-30)))


def is_decisive(sums: Comparison) -> bool:
    """Whether the mixture gains the most that `weigh_evidence` can ask for, with six standard errors to spare."""
    return sums.gain - 3 * sums.entropy > 6 * _standard_error(sums)


@helper
def is_tie(sums: Comparison) -> bool:
    """Whether the null fit passes through the disputed rows, is about as likely, and serves the inliers too."""
    is_level = abs(sums.gain) < 2 * _standard_error(sums)
    return _runs_through(sums) and is_level and sums.inlier_sizes < 2 * sums.n_inliers


@kernel
def weigh_evidence(sums: Comparison, explained: float, p: int) -> Evidence:
    """`explained` is the sum of squares that least squares on the disputed rows takes from their residuals."""
    differs = sums.move_squares > 0.3**2 * sums.n_inliers
    if _runs_through(sums):  # bad leverage does that, and may even raise the null fit's likelihood
        return Evidence(True, 0.0, differs)
    must_gain = is_doubtful(sums.total, sums.n_inliers, sums.overlap) and not _is_second_model(sums, explained, p)
    # Skewed noise gains over a symmetric t, so outliers that all lie on one side must gain three times the entropy.
    skew = abs(sums.disputed_signs) / sums.n_disputed
    margin = sums.gain - (1 + 2 * skew) * sums.entropy if must_gain else sums.gain
    stands = margin > 0 or not must_gain
    p_value = math.erfc((margin if stands else -margin) / _standard_error(sums) / np.sqrt(2)) / 2
    return Evidence(stands, p_value, differs and sums.gain > 0)
