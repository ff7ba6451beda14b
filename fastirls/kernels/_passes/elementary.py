"""exp and log of one number, written so that LLVM vectorises a simple loop that calls them.

The C library's are calls, which keep a loop scalar. These are within 2 ulp (expm1: 5), and treat zero,
infinity, NaN and subnormal numbers as NumPy does.
"""

import math
from typing import cast

import numba
import numpy as np

from ..._runtime.jit import FLAGS, Function
from ..._runtime.numba_internals import UNWRAPPED

_LOG2_HIGH = 2977044471 / 2**32  # log 2 to 32 bits, so that its product with an exponent is exact
_LOG2_LOW = 1.9082149292705877e-10  # the rest
_ROUNDER = 1.5 * 2.0**52  # a sum with this is rounded to an integer, which its low bits then hold
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(2, 14))
_ATANH_SERIES = tuple(2 / k for k in range(3, 23, 2))
_ROUGH_EXP_SERIES = _EXP_SERIES[:6]
_ROUGH_ATANH_SERIES = _ATANH_SERIES[:4]


def inlined(function: Function) -> Function:
    """Compile a function of scalars into its callers' loops. Its sums keep their order, which their accuracy needs."""
    flags = FLAGS | {"fastmath": {"contract"}, "forceinline": True}
    return cast(Function, numba.njit(**UNWRAPPED, **flags)(function))


@inlined
def polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    """Lowest power first, and an even number of them. Odd and even powers make two chains that run side by side."""
    square = x * x
    even = coefficients[-2]
    odd = coefficients[-1]
    for k in range(len(coefficients) - 4, -1, -2):
        even = even * square + coefficients[k]
        odd = odd * square + coefficients[k + 1]
    return even + x * odd


@inlined
def _power_of_two(k: int) -> float:
    return np.int64((k + 1023) << 52).view(np.float64)


@inlined
def _reduce(x: float) -> tuple[int, float]:
    """k and expm1(r), where x = k log 2 + r."""
    x = -746.0 if x < -746.0 else x
    x = 710.0 if x > 710.0 else x
    shifted = x * (1 / math.log(2)) + _ROUNDER
    k = shifted - _ROUNDER
    r = (x - k * _LOG2_HIGH) - k * _LOG2_LOW
    exponent = np.float64(shifted if x == x else _ROUNDER).view(np.int64) - _ROUNDER_BITS
    return int(exponent), r + r * r * polynomial(r, _EXP_SERIES)


@inlined
def exp(x: float) -> float:
    k, rest = _reduce(x)
    half = k >> 1  # two factors reach the subnormal numbers, and infinity
    return (1.0 + rest) * _power_of_two(half) * _power_of_two(k - half)


@inlined
def expm1(x: float) -> float:
    k, rest = _reduce(x)
    return rest if k == 0 else exp(x) - 1.0


@inlined
def log(x: float) -> float:
    is_tiny = x < 2.0**-1022
    bits = np.float64(abs(x) * (2.0**54 if is_tiny else 1.0)).view(np.int64)
    k = (bits - _ROOT_HALF_BITS) >> 52
    f = np.int64(bits - (k << 52)).view(np.float64) - 1.0  # x = 2**k (1 + f), and 1 + f is within sqrt(2) of 1
    exponent = np.int64(k + _ROUNDER_BITS).view(np.float64) - (_ROUNDER + 54 if is_tiny else _ROUNDER)
    s = f / (2.0 + f)  # log(1 + f) = 2 atanh(s), and 2 s = f - s f
    small = exponent * _LOG2_LOW - s * (f - s * s * polynomial(s * s, _ATANH_SERIES))
    special = -np.inf if x == 0.0 else np.nan if x < 0.0 else x
    return exponent * _LOG2_HIGH + (f + small) if (x > 0.0) & (x < np.inf) else special


@inlined
def log1p(x: float) -> float:
    total = 1.0 + x
    lost = (x - (total - 1.0)) / total if (total > 0.0) & (total < np.inf) else 0.0
    return log(total) + lost


@inlined
def rough_exp(x: float) -> float:
    """To eight digits, in half the time, for an x between -700 and 700."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    r = x - (shifted - _ROUNDER) * math.log(2)
    value = np.float64(1.0 + r + r * r * polynomial(r, _ROUGH_EXP_SERIES))
    return np.int64(value.view(np.int64) + (np.float64(shifted).view(np.int64) << 52)).view(np.float64)


@inlined
def rough_log(x: float) -> float:
    """To eight digits, in half the time, for a positive and normal x."""
    bits = np.float64(x).view(np.int64)
    k = (bits - _ROOT_HALF_BITS) >> 52
    f = np.int64(bits - (k << 52)).view(np.float64) - 1.0
    s = f / (2.0 + f)
    exponent = np.int64(k + _ROUNDER_BITS).view(np.float64) - _ROUNDER
    return exponent * math.log(2) + s * (2.0 + s * s * polynomial(s * s, _ROUGH_ATANH_SERIES))
