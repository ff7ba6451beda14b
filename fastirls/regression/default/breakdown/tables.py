"""The statistic, and the check for a block of tables."""

from typing import NamedTuple

import numpy as np

from ...._ending import Flag
from ...._runtime.jit import borrowing, helper, kernel
from ...._stats.halves import UPPER_HALF, order_statistic
from ....kernels._linalg import copy, dot, factorise, project, substitute, subtract_fitted, total_of
from ..._sample.table import Block, Table, unpack
from ..e_step import local_scales
from ..noise import GROSS, Noise, read_noise
from ..sample import Settings, fit_mixtures

_DEPARTURE = 3.0  # noise scales between two fits, at the median inlier
_LEAST_DEPARTURE = 0.25  # sound fits by two methods can differ this much, however many the rows


class Audit(NamedTuple):
    """Gaps between a fit and the default's, in units of the noise."""

    gross: np.ndarray  # the counts of the rows that the default puts beyond any doubt
    departure: float  # the median gap at the other rows
    has_departed: bool


@helper
def _median(values: np.ndarray, counts: np.ndarray) -> float:
    total = total_of(counts)
    return order_statistic(values, counts, UPPER_HALF * total, np.empty(2 * len(values))) if total > 0 else 0.0


@kernel
def compare(
    y: np.ndarray,
    counts: np.ndarray,
    residuals: np.ndarray,
    reference: np.ndarray,
    noise: Noise,
    p: int,
    rounding: float,
    is_flat: bool,
    is_central: bool,
) -> Audit:
    """`reference` are the default's residuals. If it `is_flat`, it fits equal responses, and sets no standard of noise.

    A central fit has departed if it is far off at most inliers; or off at them and far off at the gross rows.
    Another, such as a high quantile, may lie at any height, and only must not tilt towards the gross rows.
    """
    m = len(y)
    gaps = np.empty(m)
    nearest = np.inf
    for i in range(m):
        gaps[i] = y[i] - reference[i]
        nearest = min(nearest, abs(reference[i])) if abs(reference[i]) > rounding else nearest
    floor = rounding + (nearest if is_flat and nearest < np.inf else 0.0)
    scales = local_scales(noise, gaps) if noise.scale > 0 else np.zeros(m)
    inliers = np.empty(m)
    gross = np.empty(m)
    for i in range(m):
        unit = floor + max(noise.scale, scales[i])
        gap = (residuals[i] - reference[i]) / unit
        gaps[i] = gap if gap == gap else np.inf
        inliers[i] = counts[i] if abs(reference[i]) <= GROSS * unit else 0.0
        gross[i] = counts[i] - inliers[i]
    level = 0.0 if is_central else _median(gaps, inliers)
    for i in range(m):
        gaps[i] = abs(gaps[i] - level)
    departure = _median(gaps, inliers)
    at_gross = _median(gaps, gross)
    if is_central:
        # Three standard errors suffice if the fit runs through more gross rows than it could by interpolation.
        runs_through = total_of(gross) > p and _median(np.abs(residuals), gross) < _median(np.abs(reference), gross) / 6
        least = min(max(_DEPARTURE * np.sqrt(p / total_of(inliers)), _LEAST_DEPARTURE), 1.0)
        is_drawn = departure > (least if runs_through else 1.0) and at_gross > _DEPARTURE**2
        return Audit(gross, departure, departure > _DEPARTURE or is_drawn)
    return Audit(gross, departure, departure > _DEPARTURE and at_gross > _DEPARTURE * departure)


@kernel
def departure_flag(p: int, has_constant: bool) -> int:
    """A location has no leverage, so Huber (1981) gives it a breakdown point of a half. It can only be biased."""
    return Flag.BETWEEN_MODES.value if p == 1 and has_constant else Flag.FAR_FROM_MAJORITY.value


def check_tables(block: Block, seed: int, is_central: bool = True) -> None:
    """Flag the fits that have broken down. The default costs several fits, so a screen picks the suspects."""
    suspects = _find_suspects(block, is_central).nonzero()[0]
    if len(suspects):
        defaults = block.take(suspects)._replace(nuisances=np.empty((len(suspects), len(Noise._fields))))
        defaults.facts["scale"] = 0.0
        fit_mixtures(defaults, Settings(effort=0.0), seed)
        _compare_tables(block, suspects, defaults, is_central)


@kernel
def _compare_tables(block: Block, suspects: np.ndarray, defaults: Block, is_central: bool) -> None:
    for j, k in enumerate(suspects):
        table, rows, _ = unpack(block, k)
        facts = defaults.facts[j]
        noise = read_noise(defaults.nuisances[j])
        noise = Noise(noise.scale * (facts.scale > 0), *noise[1:])
        reference = unpack(defaults, j)[1].residuals
        rounding = 1e-9 + 256 * table.rounding
        is_flat = facts.scale == 0 and facts.median_share > 0.5
        p = len(table.Z)
        found = compare(table.y, table.counts, rows.residuals, reference, noise, p, rounding, is_flat, is_central)
        if found.has_departed:
            block.facts[k].findings |= departure_flag(p, table.has_constant)


@borrowing
def _explained(
    table: Table, residuals: np.ndarray, weights: np.ndarray, is_level: bool, work: np.ndarray, lower: np.ndarray
) -> float:
    """The weighted R squared of the residuals on X; 1 if that is singular. With `is_level`, their mean is free."""
    p, m = table.Z.shape
    scores = work[1, :m]
    gradient = work[2, :p]
    step = work[3, :p]
    squares = 0.0
    for i in range(m):
        scores[i] = weights[i] * residuals[i]
        squares += scores[i] * residuals[i]
    if factorise(table.Z, weights, lower) < p or not squares > 0:
        return 1.0
    project(table.Z, scores, gradient)
    copy(gradient, step)
    substitute(lower, step)
    level = (gradient[0] * lower[0, 0]) ** 2 if is_level else 0.0
    return float((dot(gradient, step) - level) / (squares - level))


@borrowing
def _screen(
    table: Table, residuals: np.ndarray, scale: float, is_level: bool, work: np.ndarray, lower: np.ndarray
) -> bool:
    """Whether X explains the residuals in some set of rows beyond chance.

    Most breakdowns leave one of these sets nearly clean, and its residuals are then the gap between two linear models.
    With the fit between two groups of rows, the residuals near it are too large instead.
    """
    p, m = table.Z.shape
    weights = work[0, :m]
    fitted = work[4, :m]  # by least squares on the winsorised y, negated and centred
    slopes = work[2, :p]
    for i in range(m):
        weights[i] = table.counts[i] * min(max(table.y[i], -4.0), 4.0)
        fitted[i] = 0.0
    project(table.Z, weights, slopes)
    slopes[0] *= not table.has_constant
    subtract_fitted(table.Z, slopes, fitted)

    # For each set: the range of a key, the width of a bisquare on the residuals, and an R squared that chance gives
    # in under one fit of 200.
    chance = p / min(table.total, 4 * m)
    near = table.y, -np.inf, np.inf, 1.3, 4.5 * chance
    central = table.distances, 0.0, dot(table.counts, table.distances) / table.total, 3.0, 7 * chance
    high = fitted, -np.inf, 0.0, 3.0, 8.5 * chance
    low = fitted, 0.0, np.inf, 3.0, 8.5 * chance
    ordinary = table.y, -1.0, 1.0, 3.0, 0.5 + 4.5 * chance  # choosing by y gives X much to explain
    for keys, lowest, highest, width, bound in (near, central, high, low, ordinary):
        squares = 0.0
        held = 0.0
        for i in range(m):
            z = residuals[i] * (1 / scale)
            rest = max(1 - (z * (1 / width)) ** 2, 0.0)
            weights[i] = table.counts[i] * rest * rest if (lowest <= keys[i]) & (keys[i] <= highest) else 0.0
            squares += weights[i] * z * z
            held += weights[i]
        is_hollow = width < 3 and squares > (0.19 + 0.65 / np.sqrt(m)) * held  # Gaussian residuals give 0.19
        if is_hollow or _explained(table, residuals, weights, is_level, work, lower) > bound:
            return True
    return False


@kernel
def _find_suspects(block: Block, is_central: bool) -> np.ndarray:
    """With under 15 rows for each parameter the screen has little power, so every fit is a suspect."""
    suspects = np.zeros(len(block.facts), np.bool_)
    for k in range(len(block.facts)):
        facts = block.facts[k]
        if facts.needs or facts.findings & Flag.OUT_OF_STEPS.value or not facts.scale > facts.rounding:
            continue
        table, rows, _ = unpack(block, k)
        p, m = table.Z.shape
        is_level = table.has_constant and not is_central
        suspects[k] = m < 15 * p or _screen(
            table, rows.residuals, facts.scale, is_level, np.empty((5, m)), np.empty((p, p))
        )
    return suspects
