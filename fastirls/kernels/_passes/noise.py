"""The default's model of a residual r, and the two steps of EM for it.

An honest row's r is Student's t, with a scale that varies with the fitted value. An outlier's log(abs(r)) is
Student's t on 3 degrees of freedom; it leans to one sign, is never near the fit, and pays a price. A part of that
density is fixed, so that one group of outliers cannot draw it all away from another.
A model is a vector with the entries below. Rows on a pile of equal responses say nothing about the noise.
"""

import numpy as np

from ..._runtime.jit import borrowing, helper, kernel
from .elementary import rough_exp, rough_log

SCALE = 0  # of an honest row whose fitted value is at CENTRE
TAIL = 1  # one over the degrees of freedom
# The scale is multiplied by exp(TILT * u + BEND * u**2), for a fitted value's place u in (-1, 1).
TILT = 2
BEND = 3
SHARE = 4  # of outliers
# The location and scale of an outlier's log(abs(r) / SCALE).
SIZE = 5
SPREAD = 6
POSITIVE = 7  # the share of outliers above the fit
# The honest rows' mean fitted value, and their mean distance from it.
CENTRE = 8
WIDTH = 9
N_FITTED = 10  # the entries from here on are given
PILE = 10  # the response of the pile, or NaN
FLOOR = 11  # the least scale
PRICE = 12  # in nats, for each outlier
N_ENTRIES = 13

# Sums over the rows. Those from _MASS to _TAIL_INFORMATION are over honest rows off the pile.
N_HONEST, N_OUTLIERS, WEIGHT, CURVATURE = range(4)
_MASS, _U1, _U2, _U3, _U4, _Q0, _Q1, _Q2, _TAIL_SCORE, _TAIL_INFORMATION = range(4, 14)
_OFFSET, _DISTANCE, _SIZE0, _SIZE1, _SIZE2, _N_POSITIVE, _N_OWN = range(14, 21)
N_TOTALS = 21

# What `describe` says of each row.
HONEST, Z_SCORE, WEIGHTS, CURVATURES, DENSITY, _PLACE, _OFFSETS, _LOG_TERM, _DEVIATION = range(9)
_OWN = 9  # the fitted part's share of an outlier's density
# abs(r) over SCALE, and SCALE over the row's own scale.
_RATIO = 10
_TIGHTNESS = 11
_SHRINKAGE = _RATIO  # 1 / (1 + TAIL * z**2), which takes its place
N_ROWS = 12

# tails; the heaviest still has a variance.
LIGHTEST = 1 / 200
HEAVIEST = 1 / 3
GROSS = 6.0  # local scales beyond which a row is flagged even if the tails could explain it
# What a unit move of each fitted entry does to the weights, beside one of log(SCALE).
IMPORTANCE = (1.0, 1.0, 1.0, 1.0, 1.0, 0.1, 0.1, 0.1, 0.0, 0.0)

# These were chosen on the accuracy suite. The manual's page on the method says what each is for.
_LEAST_PRICE = 0.3
MOST_PRICE = 3.3
_GATE = 1.75  # local scales within which no row is an outlier; the gate is fully open one scale further out
_LEAST_SIZE = 1.0
LEAST_WIDTH = 0.2  # SCALEs
# Outliers of 20 scales, give or take a factor of e, and their part of all.
_USUAL_SIZE = 3.0
_FIXED_PART = 0.2
_MOST_CURVE = 1.8  # log of the largest ratio between a row's scale and SCALE
_FULL_WEIGHT = 2.5  # rows that are noisier than this many SCALEs are weighted by their precision
# Two precisions, and an exponential's rate.
_TILT_PRIOR = 30.0
_BEND_PRIOR = 20.0
_TAIL_PRIOR = 5.0

_T3 = 2 / (np.pi * 3**0.5)  # the density of Student's t on 3 degrees of freedom at 0
_LARGEST = 1e60  # scales; a larger residual counts as this
_TILE = 256


@borrowing
def _width(noise: np.ndarray) -> float:
    """The unit of the fitted values' places. It has a floor, or a slope near 0 would flip them from step to step."""
    return float(max(noise[WIDTH], LEAST_WIDTH * noise[SCALE]))


@kernel
def price(n_rows: float, n_distinct: float, p: int) -> float:
    """With few rows for each parameter, a fit can make honest rows look far, so outliers pay more.

    Copies of rows, as in a resample, make that easier still.
    """
    return min(_LEAST_PRICE + min(n_rows / n_distinct, 2.0) ** 2 * p / max(n_distinct - p, 1), MOST_PRICE)


@kernel
def start_noise(scale: float, noise: np.ndarray) -> None:
    """Fill all but the given entries with where EM starts."""
    noise[SCALE] = max(scale, noise[FLOOR])
    noise[TAIL] = 0.01
    noise[TILT] = noise[BEND] = noise[CENTRE] = 0.0
    noise[SHARE] = 0.2
    noise[SIZE] = 2.0
    noise[SPREAD] = 1.0
    noise[POSITIVE] = 0.5
    noise[WIDTH] = 1.0


@borrowing
def _fill_tightness(
    noise: np.ndarray,
    y: np.ndarray,
    residuals: np.ndarray,
    offsets: np.ndarray,
    places: np.ndarray,
    tightness: np.ndarray,
) -> None:
    """SCALE over each row's own scale, by way of its fitted value's offset and place."""
    m = len(residuals)
    scale = noise[SCALE]
    tilt = noise[TILT]
    bend = noise[BEND]
    centre = noise[CENTRE]
    per_width = 1 / _width(noise)
    for i in range(m):
        offset = (y[i] - residuals[i] - centre) * per_width
        offsets[i] = offset = max(offset, -1e6) if offset < 1e6 else 1e6
        places[i] = offset / np.sqrt(2 + offset * offset)
    lowest = max(-_MOST_CURVE, rough_log(noise[FLOOR] / scale + 1e-9))
    for i in range(m):
        tightness[i] = rough_exp(-min(max(places[i] * (tilt + bend * places[i]), lowest), _MOST_CURVE))


@kernel
def tightness_at(noise: np.ndarray, fitted: np.ndarray, work: np.ndarray) -> None:
    """Put it in the first of the four rows of `work`, which are 0."""
    _fill_tightness(noise, fitted, work[3], work[2], work[1], work[0])


@borrowing
def describe(noise: np.ndarray, y: np.ndarray, residuals: np.ndarray, rows: np.ndarray) -> None:
    """The E-step: fill the first columns of `rows`, which has N_ROWS rows. A NaN residual is an outlier."""
    _fill_chances(noise, y, residuals, rows)
    _fill_weights(noise[TAIL], len(residuals), rows)


@borrowing
def _fill_chances(noise: np.ndarray, y: np.ndarray, residuals: np.ndarray, rows: np.ndarray) -> None:
    """Its loops are short and touch few vectors, because LLVM leaves a longer one scalar."""
    m = len(residuals)
    scale = noise[SCALE]
    tail = noise[TAIL]
    honest = rows[HONEST]
    z = rows[Z_SCORE]
    curvatures = rows[CURVATURES]
    density = rows[DENSITY]  # of the residual over SCALE
    places = rows[_PLACE]
    offsets = rows[_OFFSETS]
    log_terms = rows[_LOG_TERM]
    deviations = rows[_DEVIATION]
    ratios = rows[_RATIO]
    tightness = rows[_TIGHTNESS]
    own = rows[_OWN]

    # Each row's own scale, and its residual in that unit.
    _fill_tightness(noise, y, residuals, offsets, places, tightness)
    for i in range(m):
        ratio = abs(residuals[i]) * (1 / scale)
        ratios[i] = ratio = max(ratio, 1e-9) if ratio < _LARGEST else _LARGEST
        z[i] = ratio * tightness[i]

    # The density as an honest row.
    for i in range(m):
        log_terms[i] = rough_log(1 + tail * z[i] * z[i])
    peak = (1 - noise[SHARE]) * rough_exp(-tail / 4 + tail**3 / 24) / np.sqrt(2 * np.pi)  # Stirling's series
    power = (1 + tail) / (2 * tail)
    for i in range(m):
        honest[i] = peak * tightness[i] * rough_exp(-min(power * log_terms[i], 400.0))

    # The density as an outlier, and in `curvatures` how fast its log falls.
    for i in range(m):
        density[i] = rough_log(ratios[i])
    size = noise[SIZE]
    per_spread = 1 / noise[SPREAD]
    height = noise[SHARE] * rough_exp(-noise[PRICE]) * _T3
    fitted_height = height * (1 - _FIXED_PART) * per_spread
    fixed_height = height * _FIXED_PART / 2
    above = fitted_height * noise[POSITIVE]
    below = fitted_height * (1 - noise[POSITIVE])
    for i in range(m):
        deviations[i] = (density[i] - size) * per_spread
        own[i] = above if residuals[i] > 0 else below
    for i in range(m):
        deviation = deviations[i]
        usual = density[i] - _USUAL_SIZE
        from_fitted = 1 + deviation * deviation * (1 / 3)
        from_usual = 1 + usual * usual * (1 / 3)
        inverse = 1 / (from_fitted * from_usual)
        near_fitted = from_usual * inverse
        near_usual = from_fitted * inverse
        fitted = own[i] * near_fitted * near_fitted
        density[i] = both = fitted + fixed_height * near_usual * near_usual
        own[i] = share = fitted / both
        curvatures[i] = 1 + (4 / 3) * (share * deviation * near_fitted * per_spread + (1 - share) * usual * near_usual)
    for i in range(m):
        ramp = min(max(z[i] - _GATE, 0.0), 1.0)
        density[i] = honest[i] + ramp * ramp * (3 - 2 * ramp) * density[i] / ratios[i]
    for i in range(m):
        chance = honest[i] / density[i]
        honest[i] = chance if chance > 1e-12 else 0.0


@borrowing
def _fill_weights(tail: float, m: int, rows: np.ndarray) -> None:
    """After `_fill_chances`: the weight, and the slope of weight * r."""
    honest = rows[HONEST]
    z = rows[Z_SCORE]
    weights = rows[WEIGHTS]
    curvatures = rows[CURVATURES]
    shrinkages = rows[_SHRINKAGE]
    tightness = rows[_TIGHTNESS]
    for i in range(m):
        shrinkages[i] = shrinkage = 1 / (1 + tail * z[i] * z[i])
        weights[i] = honest[i] * shrinkage * min((_FULL_WEIGHT * tightness[i]) ** 2, 1.0)
    for i in range(m):
        shrinkage = shrinkages[i]
        ramp = min(max(z[i] - _GATE, 0.0), 1.0)
        gate_rise = 6 * z[i] * (1 - ramp) / (ramp * (3 - 2 * ramp) + 1e-9)
        rise = (1 + tail) * shrinkage * z[i] * z[i] - curvatures[i] + gate_rise  # of an outlier's log odds
        curvatures[i] = weights[i] * (2 * shrinkage - 1 - (1 - honest[i]) * rise)


@borrowing
def add_totals(
    noise: np.ndarray, y: np.ndarray, residuals: np.ndarray, counts: np.ndarray, rows: np.ndarray, totals: np.ndarray
) -> None:
    """Add the sums that the M-step needs, for rows that have been described."""
    tail = noise[TAIL]
    pile = noise[PILE]
    tilt = noise[TILT]
    bend = noise[BEND]
    honest = rows[HONEST]
    z = rows[Z_SCORE]
    weights = rows[WEIGHTS]
    curvatures = rows[CURVATURES]
    places = rows[_PLACE]
    offsets = rows[_OFFSETS]
    log_terms = rows[_LOG_TERM]
    deviations = rows[_DEVIATION]
    shrinkages = rows[_SHRINKAGE]
    per_growth = 1 / (1 + tail)
    mass = u1 = u2 = u3 = u4 = q0 = q1 = q2 = tail_score = tail_information = 0.0
    for i in range(len(residuals)):
        copies = counts[i] * honest[i] if y[i] != pile else 0.0
        u = places[i]
        q = (1 + tail) * z[i] * z[i] * shrinkages[i]
        score = (log_terms[i] * (1 / tail) - q) * (0.5 / tail) + (tail * tail / 8 - 0.25) - (q - 1) * per_growth
        mass += copies
        u1 += copies * u
        u2 += copies * u * u
        u3 += copies * u * u * u
        u4 += copies * u * u * u * u
        q0 += copies * q
        # Where the curve meets its bound, a row's scale no longer follows it. Such a row would push it for ever.
        room = min(max(2 * (_MOST_CURVE - abs(u * (tilt + bend * u))), 0.0), 1.0)
        q1 += copies * (1 + room * (q - 1)) * u
        q2 += copies * (1 + room * (q - 1)) * u * u
        tail_score += copies * score  # less its part that the scale's score explains
        tail_information += copies * score * score
    own = rows[_OWN]
    n_fitted = 0.0
    n_honest = n_outliers = weight = curvature = offset = distance = size0 = size1 = size2 = n_positive = 0.0
    for i in range(len(residuals)):
        inside = counts[i] * honest[i]
        outside = counts[i] - inside
        fitted = outside * own[i]
        n_fitted += fitted
        pull = fitted * 4 / (3 + deviations[i] * deviations[i])
        n_honest += inside
        n_outliers += outside
        weight += counts[i] * weights[i]
        curvature += counts[i] * curvatures[i]
        offset += inside * offsets[i]
        distance += inside * abs(offsets[i])
        size0 += pull
        size1 += pull * deviations[i]
        size2 += pull * deviations[i] * deviations[i]
        n_positive += fitted if residuals[i] > 0 else 0.0
    sums = (
        n_honest, n_outliers, weight, curvature, mass, u1, u2, u3, u4, q0, q1, q2, tail_score, tail_information,
        offset, distance, size0, size1, size2, n_positive, n_fitted,
    )  # fmt: skip
    for k in range(N_TOTALS):
        totals[k] += sums[k]


@borrowing
def _bounded(step: float, value: float) -> float:
    """The step of a coefficient of the curve, cut short so that it neither overshoots nor leaves its range."""
    return min(max(step, -0.4, -3.0 - value), 0.4, 3.0 - value)


@kernel
def renew(noise: np.ndarray, totals: np.ndarray, p: int) -> None:
    """The M-step, in place, after a fit of p parameters. The honest part takes one step of Fisher scoring."""
    n_honest = totals[N_HONEST] + 1e-9
    n_outliers = totals[N_OUTLIERS]
    mass = totals[_MASS] + 1e-9
    squares = totals[_Q0] + 1e-300
    tail = noise[TAIL]

    # The fit has used up p of the honest rows' degrees of freedom.
    excess = squares / mass * n_honest / max(n_honest - p, 0.5)
    # The variance that a floor adds is the same in all rows, so it flattens the curve.
    added = max(1 - excess, 0.0) * (noise[FLOOR] / noise[SCALE]) ** 2
    tilt_prior = _TILT_PRIOR + mass * added
    bend_prior = _BEND_PRIOR + mass * added

    # The curve of the scale, by ridge regression of the squares on u and u**2.
    mean1 = totals[_U1] / mass
    mean2 = totals[_U2] / mass
    information = 2 / (1 + 3 * tail)
    tilt_score = mass * (totals[_Q1] / squares - mean1) - tilt_prior * noise[TILT]
    bend_score = mass * (totals[_Q2] / squares - mean2) - bend_prior * noise[BEND]
    a = information * (totals[_U2] - mass * mean1 * mean1) + tilt_prior
    b = information * (totals[_U3] - mass * mean1 * mean2)
    c = information * (totals[_U4] - mass * mean2 * mean2) + bend_prior
    d_tilt = _bounded((c * tilt_score - b * bend_score) / (a * c - b * b), noise[TILT])
    d_bend = _bounded((bend_score - b * d_tilt) / c, noise[BEND])  # the best for the step that the tilt can take
    noise[TILT] += d_tilt
    noise[BEND] += d_bend

    # Gaussian residuals have a variance v below 1, at which the tail's score has the mean 3 (1 - v)**2 / 4.
    variance = max(1 - p / n_honest, 0.0) * (1 - added)
    tail_score = totals[_TAIL_SCORE] - _TAIL_PRIOR - 0.75 * mass * (1 - variance) ** 2
    d_tail = tail_score / max(totals[_TAIL_INFORMATION], 1.5 * mass / (1 + 2.5 * tail))
    noise[TAIL] = min(max(tail + d_tail, LIGHTEST), HEAVIEST)
    move = rough_log(excess) / information - (noise[TAIL] - tail) / (1 + tail) - d_tilt * mean1 - d_bend * mean2
    scale = max(noise[SCALE] * rough_exp(min(max(move, -3.0), 1.0)), noise[FLOOR])

    # One made-up outlier of the usual size keeps their density broad.
    size = noise[SIZE]
    spread = noise[SPREAD]
    pulls = totals[_SIZE0]
    first = totals[_SIZE1]
    shift = (spread * first + _USUAL_SIZE - size) / (pulls + 1)
    scatter = spread * spread * totals[_SIZE2] - 2 * shift * spread * first + shift * shift * pulls
    noise[SIZE] = max(size + shift - rough_log(scale / noise[SCALE]), _LEAST_SIZE)
    noise[SPREAD] = np.sqrt(max((scatter + 1) / (totals[_N_OWN] + 1), 0.01))
    noise[SHARE] = min((n_outliers + 0.5) / (n_honest + n_outliers + 1), 0.5)
    noise[POSITIVE] = (totals[_N_POSITIVE] + 1) / (totals[_N_OWN] + 2)

    width = _width(noise)
    noise[CENTRE] += width * totals[_OFFSET] / n_honest
    noise[WIDTH] = width * totals[_DISTANCE] / n_honest
    noise[SCALE] = scale


@borrowing
def log_likelihood(noise: np.ndarray, y: np.ndarray, counts: np.ndarray, rows: np.ndarray) -> float:
    """Of rows that have been described, less those on the pile."""
    total = 0.0
    density = rows[DENSITY]
    log_scale = rough_log(noise[SCALE])
    pile = noise[PILE]
    for i in range(len(y)):
        total += counts[i] * (rough_log(density[i]) - log_scale) if y[i] != pile else 0.0
    return total


@borrowing
def log_prior(noise: np.ndarray) -> float:
    """It leans towards Gaussian noise of one size, which a few rows should not overrule."""
    return float(-_TAIL_PRIOR * noise[TAIL] - (_TILT_PRIOR * noise[TILT] ** 2 + _BEND_PRIOR * noise[BEND] ** 2) / 2)


@kernel
def make_valid(noise: np.ndarray) -> None:
    """Bring extrapolated entries back into their ranges."""
    noise[SCALE] = max(noise[SCALE], noise[FLOOR])
    noise[TAIL] = min(max(noise[TAIL], LIGHTEST), HEAVIEST)
    noise[SHARE] = min(max(noise[SHARE], 1e-12), 0.5)
    noise[POSITIVE] = min(max(noise[POSITIVE], 1e-12), 1 - 1e-12)
    noise[SPREAD] = max(noise[SPREAD], 0.1)
    noise[WIDTH] = abs(noise[WIDTH])


@helper
def evaluate_noise(
    noise: np.ndarray, y: np.ndarray, residuals: np.ndarray, counts: np.ndarray, weights: np.ndarray, totals: np.ndarray
) -> None:
    """The row term: fill `weights` and add to `totals`. An empty `counts` stands for ones."""
    m = len(residuals)
    rows = np.empty((N_ROWS + 1, (m + 7) // 16 * 16 + 8))  # an odd count of cache lines
    copies = rows[N_ROWS]
    describe(noise, y, residuals, rows)
    for i in range(m):
        weights[i] = rows[WEIGHTS, i]
        copies[i] = counts[i] if len(counts) else 1.0
    add_totals(noise, y, residuals, copies, rows, totals)


@kernel
def judge(
    noise: np.ndarray,
    y: np.ndarray,
    residuals: np.ndarray,
    counts: np.ndarray,
    fields: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    outliers: np.ndarray,
) -> np.ndarray:
    """Fill each row of `out` with one of `describe`'s fields, and flag the outliers. `counts` may be empty.

    Returns sums over the rows: of the chance h of being honest, of h * (r / SCALE)**2 up to GROSS scales, of
    h >= 1/2, and of the doubt 4 h (1 - h).
    """
    rows = np.empty((N_ROWS, _TILE + 8))
    sums = np.zeros(4)
    honest = rows[HONEST]
    z = rows[Z_SCORE]
    per_scale = 1 / noise[SCALE]
    needs_weights = False
    for field in fields:
        needs_weights |= field in (WEIGHTS, CURVATURES)
    for first in range(start, stop, _TILE):
        part = residuals[first : min(first + _TILE, stop)]
        copies = counts[first:]
        flags = outliers[first:]
        _fill_chances(noise, y[first:], part, rows)
        if needs_weights:
            _fill_weights(noise[TAIL], len(part), rows)
        for k in range(len(fields)):
            source = rows[fields[k]]
            target = out[k, first:]
            for i in range(len(part)):
                target[i] = source[i]
        n_honest = squares = n_kept = doubt = 0.0
        for i in range(len(part)):
            count = copies[i] if len(counts) else 1.0
            flags[i] = (honest[i] < 0.5) | (z[i] > GROSS)
            n_honest += count * honest[i]
            squares += count * honest[i] * (part[i] * per_scale) ** 2 if z[i] <= GROSS else 0.0
            n_kept += count if honest[i] >= 0.5 else 0.0
            doubt += count * 4 * honest[i] * (1 - honest[i])
        sums[0] += n_honest
        sums[1] += squares
        sums[2] += n_kept
        sums[3] += doubt
    return sums
