"""Special functions of one number that vectorise, as those of `elementary` do."""

import math

from numpy.polynomial import chebyshev
from scipy.special import erfcx as _exact_erfcx

from .elementary import inlined, log, polynomial

_SHIFT = 6  # from here on Stirling's series is good to 1e-12
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_STIRLING_SLOPE = tuple(-(2 * j + 1) * term for j, term in enumerate(_STIRLING))
_STIRLING_CURVATURE = tuple((2 * j + 1) * (2 * j + 2) * term for j, term in enumerate(_STIRLING))
_PIVOT = 4.0


def _erfcx_series() -> tuple[float, ...]:
    """(pivot + x) erfcx(x) is smooth in (pivot - x) / (pivot + x), which maps all x >= 0 to [-1, 1]."""
    z = chebyshev.chebpts1(22)
    x = _PIVOT * (1 - z) / (1 + z)
    return tuple(map(float, chebyshev.cheb2poly(chebyshev.chebfit(z, (_PIVOT + x) * _exact_erfcx(x), 21))))


_ERFCX = _erfcx_series()


@inlined
def erfcx(x: float) -> float:
    """exp(x**2) erfc(x), for x >= 0, to 13 digits."""
    inverse = 1 / (_PIVOT + x)
    return inverse * polynomial((_PIVOT - x) * inverse, _ERFCX)


@inlined
def stirling_error(x: float) -> tuple[float, float, float]:
    """lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2, and its first two derivatives, for x > 0.

    Log densities written with it do not cancel at huge counts or tiny dispersions, as those with lgamma do.
    """
    is_small = x < _SHIFT
    inverse = 1 / (x + _SHIFT if is_small else x)
    square = inverse * inverse
    value = inverse * polynomial(square, _STIRLING)
    slope = square * polynomial(square, _STIRLING_SLOPE)
    curvature = square * inverse * polynomial(square, _STIRLING_CURVATURE)
    # gamma(x + shift) = gamma(x) P(x), where P(x) = x (x + 1) ... (x + shift - 1) = u (u + 4) (u + 6).
    low = x if is_small else 1.0
    u = low * (low + 5)
    product = u * (u + 4) * (u + 6)
    reciprocal = 1 / product
    rise = (24 + u * (20 + 3 * u)) * reciprocal
    first = rise * (2 * low + 5)  # P' / P
    second = (20 + 6 * u) * reciprocal * (2 * low + 5) ** 2 + 2 * rise  # P'' / P
    over_low = (low + 5) * (u + 4) * (u + 6) * reciprocal
    growth = log(1 + _SHIFT * over_low)
    value_shift = (low - 0.5) * growth - log(product * square * square * square) - _SHIFT
    slope_shift = growth + (over_low - inverse) / 2 - first
    curvature_shift = inverse - over_low + (square - over_low * over_low) / 2 - second + first * first
    return (
        value + (value_shift if is_small else 0.0),
        slope + (slope_shift if is_small else 0.0),
        curvature + (curvature_shift if is_small else 0.0),
    )


@inlined
def log_factorial_excess(x: float) -> float:
    """log(x!) - x log(x) + x, for x >= 0: minus the log of the Poisson probability of x at the mean x."""
    return log(x) / 2 + math.log(2 * math.pi) / 2 + stirling_error(x)[0] if x > 0 else 0.0
