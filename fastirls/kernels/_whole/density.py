"""The estimating equations of a quantile. A row's curvature is the density of its response at the fit."""

import numpy as np

from ..._runtime.jit import borrowing, helper
from .._linalg import factorise, solve, subtract_fitted
from .._passes.elementary import exp, log
from .block import (
    CLASSICAL,
    COUNTS,
    CURVATURES,
    DEFERRED,
    DESIGN,
    DEVIATION,
    FREEDOM,
    HAS_CONSTANT,
    IS_COUNTED,
    N_KEPT,
    NOISE,
    NOISE_FREEDOM,
    RESIDUALS,
    SCALE,
    SCORES,
    STATUS,
    TOTAL,
    WEIGHTS,
    ZERO,
    copy,
    dot,
    value_at,
)

PRIOR_ROWS = 4  # for each parameter: the density's pull towards a location-scale model
ROWS_FOR_SIZES = 5  # for each parameter; with fewer, the noise is taken to be of one size
MOST_COPIES = 10  # of a row, on average, in the bandwidth: huge counts would leave no row within it
KERNEL_REACH = 1.3  # Epanechnikov's kernel this wide is as smooth as a box of width 1
MOST_LOG_SIZE = 4.0  # a little past the logarithms that are fitted, so that a far row cannot extrapolate
LEAST_BENT = 0.05  # between the quartiles of the logarithms: sizes that are more alike need no second look


@borrowing
def _quantile(
    values: np.ndarray, table: np.ndarray, facts: np.ndarray, n_skipped: float, share: float, scratch: np.ndarray
) -> float:
    """As `np.quantile` gives it, without the smallest few."""
    position = share * (facts[TOTAL] - n_skipped - 1)
    is_counted = facts[IS_COUNTED] > 0
    rank = n_skipped + int(position) + 0.5
    low = value_at(values, table[COUNTS], is_counted, rank, scratch)
    if position == int(position):
        return low
    return low + (position - int(position)) * (value_at(values, table[COUNTS], is_counted, rank + 1, scratch) - low)


@helper
def _add_log_sizes(
    Z: np.ndarray, sizes: np.ndarray, table: np.ndarray, facts: np.ndarray, n_on_fit: float, index: np.ndarray
) -> None:
    """Add to `index` least squares on the logarithms of the sizes that it leaves, capped and padded."""
    m = len(sizes)
    lower = np.empty((len(Z), len(Z)))
    step = np.empty(len(Z))
    scores = np.empty(m)
    scratch = np.empty(2 * m)
    for i in range(m):
        scores[i] = sizes[i] * exp(-index[i])
    median = _quantile(scores, table, facts, n_on_fit, 0.5, scratch)
    cap = 6 * _quantile(scores, table, facts, n_on_fit, 0.75, scratch)
    weights = scratch[:m]
    for i in range(m):
        weights[i] = table[COUNTS, i] * (1.0 if sizes[i] > 0 else 1e-3)
        scores[i] = -weights[i] * log(min(scores[i], cap) * (0.8 / median) + 0.2) * (sizes[i] > 0)
    factorise(Z, weights, lower)
    solve(Z, lower, scores, step)
    subtract_fitted(Z, step, index)
    for i in range(m):
        index[i] = min(max(index[i], -MOST_LOG_SIZE), MOST_LOG_SIZE)


@helper
def _fill_noise_sizes(
    sizes: np.ndarray, table: np.ndarray, facts: np.ndarray, n_on_fit: float, local: np.ndarray, scratch: np.ndarray
) -> None:
    """Each row's size of noise over a typical one. Its logarithm is linear in X, and then bent for a skewed X."""
    m = len(sizes)
    p = len(table) - DESIGN
    Z = np.ones((max(p + 1, 3), m))
    skip = 1 - int(facts[HAS_CONSTANT])  # the sizes need a constant
    for j in range(p):
        copy(table[DESIGN + j], Z[j + skip])
    for i in range(m):
        local[i] = 0.0
    _add_log_sizes(Z[: p + skip], sizes, table, facts, n_on_fit, local)
    span = _quantile(local, table, facts, 0.0, 0.75, scratch) - _quantile(local, table, facts, 0.0, 0.25, scratch)
    if span > LEAST_BENT:
        middle = _quantile(local, table, facts, 0.0, 0.5, scratch)
        for i in range(m):
            Z[1, i] = place = (local[i] - middle) / span
            Z[2, i] = np.copysign(log(abs(place) + np.sqrt(place * place + 1)), place)  # arcsinh
        _add_log_sizes(Z[:3], sizes, table, facts, n_on_fit, local)
    for i in range(m):
        local[i] = exp(local[i])


@borrowing
def fill_equations(table: np.ndarray, facts: np.ndarray, quantile: float, z: float, scratch: np.ndarray) -> None:
    """Powell's (1991) sandwich, with a kernel of Hall and Sheather's (1988) bandwidth on residuals of equal size."""
    counts = table[COUNTS]
    residuals = table[RESIDUALS]
    densities = table[WEIGHTS]
    n = facts[TOTAL]
    p = len(table) - DESIGN
    m = len(counts)
    sizes = table[SCORES]
    local = table[CURVATURES]
    n_on_fit = 0.0
    n_rows_on_fit = 0
    for i in range(m):
        sizes[i] = abs(residuals[i]) if abs(residuals[i]) > 16 * facts[ZERO] else 0.0
        n_on_fit += counts[i] if sizes[i] == 0 else 0.0
        n_rows_on_fit += sizes[i] == 0
        local[i] = 1.0
    has_ties = n_rows_on_fit > p
    is_exact = n_rows_on_fit == m or (n_on_fit >= (n + p + 1) // 2 and has_ties)
    if is_exact != (facts[SCALE] <= facts[ZERO]):
        facts[STATUS] = DEFERRED
    reach = (1.5 * 1.96**2 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1) / min(n - p, MOST_COPIES * m)) ** (1 / 3)
    n_near = max(2 * min(reach, quantile, 1 - quantile) * (n - p), min(n - p, 2.0))
    facts[NOISE] = facts[SCALE]
    facts[NOISE_FREEDOM] = n - p
    facts[FREEDOM] = min(n_near, n - p)
    facts[N_KEPT] = n
    if is_exact or (has_ties and n_on_fit > p + n_near / 2):  # responses that tie have no density
        facts[NOISE] = np.nan
        return

    if n > ROWS_FOR_SIZES * p:
        _fill_noise_sizes(sizes, table, facts, n_on_fit, local, scratch)
    for i in range(m):
        sizes[i] /= local[i]
    rank = n_on_fit + n_near / (n - p) * (n - n_on_fit)
    width = KERNEL_REACH * value_at(sizes, counts, facts[IS_COUNTED] > 0, rank, scratch)
    for i in range(m):
        densities[i] = max(1 - (sizes[i] / width) ** 2, 0.0) * 0.75 if sizes[i] > 0 else 0.0
    mean = dot(counts, densities) / (n - n_on_fit)
    pull = PRIOR_ROWS * p / (PRIOR_ROWS * p + n_near)
    sparsity = width / mean
    for i in range(m):  # in units of mean / width, and the scores with them
        densities[i] = (pull + (1 - pull) * (densities[i] / mean if sizes[i] > 0 else 1.0)) / local[i]
        table[SCORES, i] = (quantile - (residuals[i] < 0)) * sparsity if sizes[i] > 0 else 0.0
        table[CURVATURES, i] = densities[i]
    facts[DEVIATION] = np.sqrt(quantile * (1 - quantile)) * sparsity
    facts[CLASSICAL] = facts[DEVIATION] * n / dot(counts, densities)
