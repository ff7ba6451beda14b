"""Whether some rows of a table form a group of their own."""

import numpy as np

from ..._ending import Flag
from ..._runtime.jit import helper, kernel
from ..._stats.halves import UPPER_HALF, order_statistic
from ...kernels._linalg import project, total_of
from .table import Record, RowFit, Table

# The shares and the counts are heuristics, chosen on the accuracy suite.
LEAST_SHARE = 0.05  # of all rows
LEAST_ISOLATED_SHARE = 0.01  # so that one state of fifty counts
FEWEST_ROWS = 10
_APART = 2.0  # Mahalanobis distance; two Gaussian groups that are nearer than this have one mode
ISOLATED = 4.0  # the halves of a Gaussian lie 2.7 apart, and those of a uniform 3.5
_ONE_SIDED = 0.9  # of a group's residuals
_PLAUSIBLE = 0.25  # of a group's responses, that lie within the range of the others


@kernel
def group_distance(explained: float, share: float, p: int, total: float) -> float:
    """The Mahalanobis distance in X between a group and the other rows, less what chance would give.

    It follows from the variance of membership that a regression on the p columns has `explained`.
    """
    variance = share * (1 - share)
    r_squared = explained / variance
    chance = (p + 2 * np.sqrt(2 * p)) / total  # the mean of R squared, and two deviations
    return float(np.sqrt((r_squared - chance) / max(1 - r_squared, 1e-9) / variance)) if r_squared > chance else 0.0


@helper
def separation(Z: np.ndarray, counts: np.ndarray, members: np.ndarray) -> float:
    """The members' `group_distance`, for a Z whose rows are orthonormal under the counts."""
    p, m = Z.shape
    total = total_of(counts)
    n_members = 0.0
    for i in range(m):
        n_members += counts[i] * members[i]
    if not 0 < n_members < total:
        return 0.0
    share = n_members / total
    weights = np.empty(m)
    means = np.empty(p)
    covariances = np.empty(p)
    for i in range(m):
        weights[i] = counts[i] / total
    project(Z, weights, means)
    for i in range(m):
        weights[i] *= members[i] - share
    project(Z, weights, covariances)

    # The covariance of Z is the identity less the means' outer product, which Sherman and Morrison's formula inverts.
    squares = 0.0
    overlap = 0.0
    rest = 1.0
    for j in range(p):
        squares += covariances[j] ** 2
        overlap += covariances[j] * means[j]
        rest -= means[j] ** 2
    return group_distance(squares + overlap**2 / max(rest, 1e-9), share, p, total)


@kernel
def classify_group(
    distance: float, y: np.ndarray, residuals: np.ndarray, counts: np.ndarray, rejected: np.ndarray
) -> tuple[bool, bool]:
    """Whether the rejected rows lie apart in X; and whether they lie to one side of the fit, with plausible responses.

    `rejected` holds 0 or 1, and `distance` is their `group_distance`.
    """
    total = total_of(counts)
    n_rejected = 0.0
    n_above = 0.0
    n_below = 0.0
    lowest = np.inf
    highest = -np.inf
    for i in range(len(y)):
        n_rejected += counts[i] * rejected[i]
        n_above += counts[i] * rejected[i] * (residuals[i] > 0)
        n_below += counts[i] * rejected[i] * (residuals[i] < 0)
        lowest = lowest if rejected[i] else min(lowest, y[i])
        highest = highest if rejected[i] else max(highest, y[i])
    if n_rejected < max(LEAST_ISOLATED_SHARE * total, FEWEST_ROWS):
        return False, False
    if n_rejected < LEAST_SHARE * total:
        return distance > ISOLATED, False
    n_plausible = 0.0
    for i in range(len(y)):
        n_plausible += counts[i] * rejected[i] * (lowest <= y[i] <= highest)
    is_shifted = max(n_above, n_below) >= _ONE_SIDED * n_rejected and n_plausible >= _PLAUSIBLE * n_rejected
    return distance > _APART, is_shifted


@kernel
def flattening_tie(y: np.ndarray, residuals: np.ndarray, counts: np.ndarray, p: int) -> float:
    """The response that most of the nearer half of the rows share, if more than 5 + p rows have it; or NaN."""
    m = len(y)
    nearer = np.empty(m)
    scratch = np.empty(2 * m)
    for i in range(m):
        nearer[i] = abs(residuals[i])
    cutoff = order_statistic(nearer, counts, UPPER_HALF * total_of(counts), scratch)
    for i in range(m):
        nearer[i] = counts[i] if nearer[i] <= cutoff else 0.0
    value = order_statistic(y, nearer, total_of(nearer) / 2, scratch)
    held = 0.0
    n_tied = 0
    for i in range(m):
        held += nearer[i] if y[i] == value else 0.0
        n_tied += y[i] == value
    return value if held > total_of(nearer) / 2 and n_tied > 5 + p else np.nan


@helper
def tie_flags(table: Table, rows: RowFit, facts: Record) -> int:
    """For MM and LTS, which count equal responses as any others: these need only fill half of their majority."""
    if 0.5 < facts.median_share < 1:
        return Flag.MOSTLY_TIED.value
    value = flattening_tie(table.y, rows.residuals, table.counts, len(table.Z))
    return Flag.FLATTENED.value * (value == value)
