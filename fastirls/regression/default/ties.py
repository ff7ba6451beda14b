"""Responses that are equal: a point mass, such as zeros or a cap, and the step of rounded values."""

import numpy as np

from ..._runtime.jit import borrowing, everywhere, kernel
from ...kernels._order import argsort, select
from .noise import Noise, initial_noise, outlier_penalty

LEAST_MASS = 0.2  # of the rows. With as many inliers near it, a mass of a quarter already passes for half.


@kernel
def is_point_mass(size: float, total: float, p: int) -> bool:
    """It must leave enough other rows to show the noise."""
    return bool(size > max(LEAST_MASS * total, p) and total - size > 2 * p)


@everywhere
def looks_rounded(n_on: float, n_beside: float, total: float) -> bool:
    """Whether so many rows lie within a step of a fit that those on it are no sign of an exact one."""
    return n_beside > min((total - n_on) / 2, n_on / 4)


@borrowing
def _lattice_step(gaps: np.ndarray, sizes: np.ndarray, n_values: int, total: float) -> float:
    """The gap beside the commonest value, if most rows share values that lie this far apart; or 0.

    Where X holds only factors, rounded responses look like copies of rows, and this alone shows the step.
    """
    commonest = 0
    for k in range(n_values):
        commonest = k if sizes[k] > sizes[commonest] else commonest
    step = min(gaps[max(commonest - 1, 0)], gaps[min(commonest, n_values - 2)])
    n_steps = 0
    n_rows = 0.0
    follows = False
    for k in range(n_values):
        leads = abs(gaps[k] - step) < 1e-6 * step
        n_steps += leads
        n_rows += sizes[k] if (leads or follows) and sizes[k] > 2 else 0.0
        follows = leads
    return float(step) if n_steps > 1 and n_rows > total / 2 else 0.0


@kernel
def find_ties(Z: np.ndarray, y: np.ndarray, counts: np.ndarray) -> Noise:
    """A noise with its point mass, its floor, which is half the responses' step, and its penalty.

    Copies of one row are no tie. There is a step if most rows tie, on three values or more. It is the gap beside
    the commonest value, or the median gap between values if that is less.
    """
    p, m = Z.shape
    order = np.empty(m, np.int64)
    scratch = np.empty(2 * m)
    argsort(y, order, scratch)
    gaps = np.empty(m)  # between neighbouring values
    sizes = np.empty(m)
    n_values = 0
    total = n_distinct = n_tied = largest = 0.0
    commonest = np.nan
    commonest_rank = 0
    start = 0
    while start < m:  # one value at a time
        first = order[start]
        size = 0.0
        is_tie = False
        while start < m and y[order[start]] == y[first]:
            size += counts[order[start]]
            for j in range(p if order[start] != first and not is_tie else 0):
                is_tie |= abs(Z[j, order[start]] - Z[j, first]) > 1e-9
            start += 1
        total += size
        n_distinct += size if is_tie else min(size, 1.0)
        n_tied += size if is_tie else 0.0
        if is_tie and size > largest:
            largest = size
            commonest = y[first]
            commonest_rank = n_values
        gaps[n_values] = y[order[min(start, m - 1)]] - y[first]
        sizes[n_values] = size
        n_values += 1

    step = 0.0
    if n_values > 2 and n_tied - largest > (total - largest) / 2:
        beside = min(gaps[max(commonest_rank - 1, 0)], gaps[min(commonest_rank, n_values - 2)])
        step = min(beside, select(gaps[: n_values - 1], (n_values - 2) // 2, scratch))
    elif n_values > 2:
        step = _lattice_step(gaps, sizes, n_values, total)
    point_mass = commonest if is_point_mass(largest, total, p) else np.nan
    return initial_noise(0.0, point_mass, step / 2, outlier_penalty(total, n_distinct, p))
