"""A quantile's errors: Powell's (1991) sandwich, in which a row's curvature is the density of its response at the fit.

The density comes from a kernel of Hall and Sheather's (1988) bandwidth, on residuals that are first brought to one
size. These functions take the vectors of a table or of all rows; an empty `counts` stands for ones. Their other
numbers were chosen for coverage on the accuracy suite.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import ReadOnly, helper, kernel
from ..._stats.halves import majority, order_statistic
from ...kernels._linalg import factorise, solve, total_of
from ...kernels._passes.elementary import exp, inlined, log
from .._sample.table import ErrorModel

KERNEL_REACH = 1.3  # Epanechnikov's kernel this wide is as smooth as a box of width 1
_MOST_LOG_SIZE = 4.0  # a little past the logarithms that are fitted, so that a far row cannot extrapolate


class Bandwidth(NamedTuple):
    n_on_fit: float
    n_near: float  # the rows within it
    rank: float  # of the size at its edge
    is_exact: bool  # whether a majority, more than a vertex needs, lies on the fit
    has_ties: bool  # so many at the fit that they have no density there
    varies: bool  # whether there are enough rows to fit the size of the noise


class Bend(NamedTuple):
    """A correction to the log size x: a + b * t + c * arcsinh(t), where t = (x - middle) / span."""

    middle: float
    span: float
    a: float
    b: float
    c: float


@kernel
def find_bandwidth(
    residuals: np.ndarray, counts: ReadOnly, p: int, quantile: float, z: float, rounding: float, sizes: np.ndarray
) -> Bandwidth:
    """Also fill `sizes` with the absolute residuals, and 0 on the fit. z is the Gaussian's quantile."""
    n = n_on_fit = 0.0
    n_rows = n_rows_on_fit = 0
    for i in range(len(residuals)):
        count = counts[i] if len(counts) else 1.0
        sizes[i] = abs(residuals[i]) if abs(residuals[i]) > rounding and count > 0 else 0.0
        n += count
        n_rows += count > 0
        n_on_fit += count if sizes[i] == 0 else 0.0
        n_rows_on_fit += (sizes[i] == 0) & (count > 0)
    n_effective = min(n - p, 10 * n_rows)  # huge counts would leave no row within the bandwidth
    reach = (1.5 * 1.96**2 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1) / n_effective) ** (1 / 3)
    n_near = max(2 * min(reach, quantile, 1 - quantile) * (n - p), min(n - p, 2.0))
    is_exact = n_rows_on_fit == n_rows or (n_on_fit >= majority(n, p) and n_rows_on_fit > p)
    has_ties = n_rows_on_fit > p and n_on_fit > p + n_near / 2
    return Bandwidth(n_on_fit, n_near, n_on_fit + n_near / (n - p) * (n - n_on_fit), is_exact, has_ties, n > 5 * p)


@helper
def _quantile(values: np.ndarray, counts: np.ndarray, n_skipped: float, share: float) -> float:
    """As `np.quantile` gives it, without the smallest few."""
    scratch = np.empty(2 * len(values))
    position = share * (total_of(counts) - n_skipped - 1)
    rank = n_skipped + int(position) + 0.5
    low = order_statistic(values, counts, rank, scratch)
    if position == int(position):
        return low
    return low + (position - int(position)) * (order_statistic(values, counts, rank + 1, scratch) - low)


@kernel
def size_limits(sizes: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The median of the sizes off the fit, and a cap against outliers."""
    n_on_fit = 0.0
    for i in range(len(sizes)):
        n_on_fit += counts[i] if sizes[i] == 0 else 0.0
    return _quantile(sizes, counts, n_on_fit, 0.5), 6 * _quantile(sizes, counts, n_on_fit, 0.75)


@kernel
def fill_log_sizes(sizes: np.ndarray, median: float, cap: float, logs: np.ndarray, weights: np.ndarray) -> None:
    """Responses and weights for a regression. The sizes are capped, and padded against those near 0 by chance.

    Rows on the fit say nothing, but keep a little weight, since a level may have no others.
    """
    for i in range(len(sizes)):
        weights[i] = 1.0 if sizes[i] > 0 else 1e-3
        logs[i] = log(min(sizes[i], cap) * (0.8 / median) + 0.2) * (sizes[i] > 0)


@helper
def regress_log_sizes(Z: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """On a design in the cache."""
    p, m = Z.shape
    logs = np.empty(m)
    weights = np.empty(m)
    median, cap = size_limits(sizes, counts)
    fill_log_sizes(sizes, median, cap, logs, weights)
    for i in range(m):
        weights[i] *= counts[i]
        logs[i] *= weights[i]
    lower = np.empty((p, p))
    model = np.empty(p)
    factorise(Z, weights, lower)
    solve(Z, lower, logs, model)
    return model


@inlined
def _clipped(log_size: float) -> float:
    return max(log_size, -_MOST_LOG_SIZE) if log_size < _MOST_LOG_SIZE else _MOST_LOG_SIZE


@inlined
def _arcsinh(t: float) -> float:
    return float(np.copysign(log(abs(t) + np.sqrt(t * t + 1)), t))


@kernel
def fit_bend(sizes: np.ndarray, log_sizes: np.ndarray, counts: np.ndarray) -> Bend:
    """The log size is first fitted as linear in X. Along a skewed column it is far from that, and needs bending."""
    m = len(sizes)
    rest = np.empty(m)
    for i in range(m):
        log_sizes[i] = _clipped(log_sizes[i])
        rest[i] = sizes[i] * exp(-log_sizes[i])
    span = _quantile(log_sizes, counts, 0.0, 0.75) - _quantile(log_sizes, counts, 0.0, 0.25)
    if not span > 0.05:  # the sizes are alike
        return Bend(0.0, 1.0, 0.0, 0.0, 0.0)
    middle = _quantile(log_sizes, counts, 0.0, 0.5)
    Z = np.empty((3, m))
    for i in range(m):
        Z[0, i] = 1.0
        Z[1, i] = t = (log_sizes[i] - middle) / span
        Z[2, i] = _arcsinh(t)
    a, b, c = regress_log_sizes(Z, rest, counts)
    return Bend(middle, span, a, b, c)


@kernel
def equalise(sizes: np.ndarray, local: np.ndarray, bend: Bend) -> None:
    """Turn `local` from the linear log sizes into each row's size of noise, and divide the sizes by that."""
    for i in range(len(sizes)):
        local[i] = _clipped(local[i])
    for i in range(len(sizes) if bend.b or bend.c else 0):
        t = (local[i] - bend.middle) * (1 / bend.span)
        local[i] = _clipped(local[i] + bend.a + bend.b * t + bend.c * _arcsinh(t))
    for i in range(len(sizes)):
        local[i] = exp(local[i])
        sizes[i] /= local[i]


@kernel
def fill_densities(
    residuals: np.ndarray,
    counts: ReadOnly,
    p: int,
    quantile: float,
    bandwidth: Bandwidth,
    width: float,
    sizes: np.ndarray,
    local: np.ndarray,
) -> ErrorModel:
    """Turn the equalised `sizes` into the rows' scores, and `local` into their densities. Its noise is left at 0."""
    n = held = 0.0
    for i in range(len(sizes)):
        count = counts[i] if len(counts) else 1.0
        n += count
        held += count * 0.75 * max(1 - (sizes[i] * (1 / width)) ** 2, 0.0) if sizes[i] > 0 else 0.0
    mean = held / (n - bandwidth.n_on_fit)
    sparsity = width / mean  # the densities are in units of its inverse, and the scores with them
    prior = 4 * p / (4 * p + bandwidth.n_near)  # as if 4 rows for each parameter followed a location-scale model
    total = 0.0
    for i in range(len(sizes)):
        relative = 0.75 * max(1 - (sizes[i] * (1 / width)) ** 2, 0.0) * (1 / mean) if sizes[i] > 0 else 1.0
        local[i] = (prior + (1 - prior) * relative) / local[i]
        sizes[i] = (quantile - (residuals[i] < 0)) * sparsity if sizes[i] > 0 else 0.0
        total += (counts[i] if len(counts) else 1.0) * local[i]
    deviation = np.sqrt(quantile * (1 - quantile)) * sparsity
    return ErrorModel(0.0, n, min(bandwidth.n_near, n - p), n - p, deviation * n / total, deviation)
