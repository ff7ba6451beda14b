"""Projections onto the capped simplex: the weights that sum to 1 and lie between 0 and a cap.

The Euclidean projection is clip(v - shift, 0, cap). Its sum is piecewise linear in the shift, so Newton's
method ends on the exact root.
"""

import numbers
import operator
from typing import Any

import numpy as np
from numba import TypingError, types
from numba.extending import overload, register_jitable
from numpy.typing import ArrayLike

from .._runtime.jit import HELPER_FLAGS, ReadOnly, kernel
from .._runtime.threads import fold, row_blocks
from ._arguments import real_vector, require_real
from ._order import select

_ROUNDING = 1e-14  # of the sum
_STRETCH = 2048  # terms that are added up apart, to keep that rounding small
_SAMPLE = 2048
_QUICK_PASSES = 10
_LIKELY_LAST = 0.02  # the sum's error times n: about how many kinks the next step crosses
_SURE_PASSES = 200  # every other one at least halves a bracket as wide as the cap


def project_capped_simplex(v: ArrayLike, cap: float) -> np.ndarray:
    """Return the w nearest to `v` with ``w.sum() == 1`` and ``0 <= w <= cap``, exact to rounding.

    It takes about four passes over `v`, never more than a fixed number, and does not sort. Threaded when
    Python calls it, serial inside an ``@njit`` function.

    Parameters
    ----------
    v : (n,) array
        Finite, of any magnitude.
    cap : float
        At least 1 / n. From 1 on, the set is the plain simplex.

    Returns
    -------
    (n,) array

    Examples
    --------
    >>> project_capped_simplex([9.0, 0.4, 0.2, -9.0], 0.5)
    array([0.5 , 0.35, 0.15, 0.  ])
    """
    values = real_vector(v, "v")
    if not isinstance(cap, numbers.Real):
        raise TypeError(f"cap must be a number, not {cap!r}")
    with np.errstate(all="ignore"):
        return np.asarray(_project(values, float(cap)))


@register_jitable(**HELPER_FLAGS)
def _project(v: np.ndarray, cap: float) -> np.ndarray:
    n = len(v)
    cap = 1.0 if cap > 1.0 else cap
    if not cap * n >= 1 - _ROUNDING:
        raise ValueError("cap must be at least 1 / len(v), or no weights can sum to 1")
    out = np.empty(n)
    if not _find_shift(v, cap, _guess_shift(v, cap), -np.inf, np.inf, _QUICK_PASSES, out):
        # Flat stretches defeat Newton, or the shift needs more digits than it has. It lies within a cap
        # of this order statistic, and differences from that are exact where they matter.
        v = v - _kth_largest(v, min(int(np.ceil(1 / cap)), n))
        v = np.minimum(np.maximum(v, -2.0), 2.0)
        _find_shift(v, cap, -cap, -cap, 0.0, _SURE_PASSES, out)
    return out


@register_jitable(**HELPER_FLAGS)
def _find_shift(
    v: np.ndarray, cap: float, shift: float, low: float, high: float, n_passes: int, out: np.ndarray
) -> bool:
    """Newton's method with bisection. Fills `out` for the last shift, and returns whether that is the root."""
    is_root = False
    error = np.inf
    for turn in range(n_passes):
        # A step this short is unlikely to cross a kink, so the pass that checks it writes the result too.
        is_written = error * len(v) < _LIKELY_LAST
        total, n_free, zero = _tallied(v, shift, cap, out if is_written else out[:0])
        if zero != 0:
            raise ValueError("v must be finite")
        error = abs(total - 1)
        is_root = error <= _ROUNDING
        if is_root and is_written:
            return True
        if is_root:
            break
        if total > 1:
            low = shift
        else:
            high = shift
        proposed = shift + (total - 1) / n_free if n_free else np.nan
        if not low < proposed < high or (turn >= _QUICK_PASSES and turn % 2):
            proposed = low / 2 + high / 2
        if not low < proposed < high:
            break
        shift = proposed
    _tallied(v, shift, cap, out)
    return is_root


def _tallied(v: np.ndarray, shift: float, cap: float, out: np.ndarray) -> np.ndarray:
    parts = [slice(*block) for block in row_blocks(len(v), 0.6)]
    return fold(lambda part: _tally(v[part], shift, cap, out[part]), parts, operator.iadd)


@overload(_tallied, jit_options=HELPER_FLAGS, strict=False)
def _serial_tallied(v: Any, shift: Any, cap: Any, out: Any) -> Any:
    return lambda v, shift, cap, out: _tally(v, shift, cap, out)


@kernel
def _tally(v: ReadOnly, shift: float, cap: float, out: np.ndarray) -> np.ndarray:
    """The sum of clip(v - shift, 0, cap), how many terms are not clipped, and 0 unless some are not finite.

    It writes the terms to `out`, unless that is empty.
    """
    sums = np.zeros(3)
    for first in range(0, len(v), _STRETCH):
        part = v[first : first + _STRETCH]
        written = out[first:]
        total = 0.0
        n_free = 0
        zero = 0.0
        for i in range(len(part)):
            value = part[i] - shift
            term = value if value > 0.0 else 0.0
            term = term if term < cap else cap
            total += term
            n_free += term == value
            zero += 0.0 * part[i]
            if len(out):
                written[i] = term
        sums[0] += total
        sums[1] += n_free
        sums[2] += zero
    return sums


@kernel
def _guess_shift(v: ReadOnly, cap: float) -> float:
    """Roughly the shift that suits a sample, by bisection."""
    sample = np.empty(min(len(v), _SAMPLE))
    low = np.inf
    high = -np.inf
    for i in range(len(sample)):
        sample[i] = v[i * len(v) // len(sample)]
        low = min(low, sample[i] - cap)
        high = max(high, sample[i])
    for _ in range(24):
        middle = low / 2 + high / 2
        if _tally(sample, middle, cap, sample[:0])[0] * len(v) > len(sample):
            low = middle
        else:
            high = middle
    return low


@kernel
def _kth_largest(v: ReadOnly, k: int) -> float:
    """Counted from 1."""
    return select(v, len(v) - k, np.empty(2 * len(v)))


@overload(project_capped_simplex, jit_options=HELPER_FLAGS, strict=False)
def _inside_njit(v: Any, cap: Any) -> Any:
    require_real(v, "v", 1)
    if not isinstance(cap, types.Float | types.Integer):
        raise TypingError(f"cap must be a number, not {cap}")
    return lambda v, cap: _project(v.astype(np.float64), np.float64(cap))


@kernel
def rescale_capped(weights: np.ndarray, cap: float) -> None:
    """The projection in relative entropy, in place: min(c * weights, cap), with the c that gives sum 1.

    The sum is concave in c, so Newton's method rises to the root from below.
    """
    limit = np.inf
    n_before = -1
    scale = 1.0
    while True:
        n_capped = 0
        rest = 0.0
        for i in range(len(weights)):
            n_capped += weights[i] >= limit
            rest += weights[i] if weights[i] < limit else 0.0
        if n_capped <= n_before or rest == 0.0 or n_capped * cap >= 1:
            break
        scale = (1 - n_capped * cap) / rest
        limit = cap / scale
        n_before = n_capped
    for i in range(len(weights)):
        weights[i] = min(scale * weights[i], cap)
