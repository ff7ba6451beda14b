"""A loss's functions at each row, and their sums. `row_terms.derivatives` gives their units."""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import helper, kernel
from .row_terms import derivatives

_STRETCH = 256

# The fields of `fill_fields`. A score is the weight times the residual, and a tilt the slope times it.
WEIGHT, RHO, SLOPE, SCORE, TILT = range(5)


class Moments(NamedTuple):
    """Sums over the rows, each counted as often as it occurs."""

    rho: float
    weight: float
    psi_times_t: float
    psi_squared: float
    slope: float  # of psi
    slope_squared: float


@helper
def _add_up(scale: float, residuals: np.ndarray, counts: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    rho = weight = psi_times_t = psi_squared = slope = slope_squared = 0.0
    for i in range(len(residuals)):
        count = counts[i] if len(counts) else 1.0
        trust = values[0, i] if count > 0 else 0.0
        t = residuals[i] / scale if trust > 0 else 0.0
        psi = trust * t
        rho += count * values[1, i] if count > 0 else 0.0
        weight += count * trust
        psi_times_t += count * psi * t
        psi_squared += count * psi * psi
        slope += count * values[2, i] if count > 0 else 0.0
        slope_squared += count * values[2, i] ** 2 if count > 0 else 0.0
    for k, total in enumerate((rho, weight, psi_times_t, psi_squared, slope, slope_squared)):
        sums[k] += total


@kernel
def sum_moments(
    kind: int, constants: np.ndarray, residuals: np.ndarray, counts: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """The fields of `Moments` for a range of rows."""
    sums = np.zeros(6)
    values = np.empty((3, _STRETCH))
    for first in range(start, stop, _STRETCH):
        part = residuals[first : min(first + _STRETCH, stop)]
        derivatives(kind, constants, part, values[0, : len(part)], values[1], values[2])
        _add_up(constants[0], part, counts[first:], values, sums)
    return sums


@kernel
def fill_fields(
    kind: int, constants: np.ndarray, residuals: np.ndarray, fields: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    """Fill each row of `out` with one field, for a range of rows."""
    values = np.empty((3, _STRETCH))
    for first in range(start, stop, _STRETCH):
        part = residuals[first : min(first + _STRETCH, stop)]
        derivatives(kind, constants, part, values[WEIGHT, : len(part)], values[RHO], values[SLOPE])
        for k in range(len(fields)):
            field = fields[k]
            target = out[k, first:]
            source = values[WEIGHT if field == SCORE else SLOPE if field == TILT else field]
            if field < SCORE:
                for i in range(len(part)):
                    target[i] = source[i]
            else:
                for i in range(len(part)):
                    target[i] = source[i] * part[i] if abs(source[i]) > 0 else 0.0


@kernel
def sum_squares(residuals: np.ndarray, weights: np.ndarray, start: int, stop: int) -> float:
    """The weighted sum of squares of a range of rows. A row of weight 0 adds nothing, whatever it holds."""
    part = residuals[start:stop]
    shares = weights[start:stop]
    total = 0.0
    for i in range(len(part)):
        total += shares[i] * part[i] * part[i] if shares[i] != 0 else 0.0
    return total
