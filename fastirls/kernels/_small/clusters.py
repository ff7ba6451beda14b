"""Far clusters of X that capture the default's fit to a table in the cache.

A fit that runs through such a cluster is often the likeliest, whatever the cluster's responses are, since one slope
explains many rows. So the likelihood of the other rows decides. The arguments are as in `default`.
"""

import numpy as np

from ..._runtime.jit import helper, variable
from .._passes.noise import HONEST, SCALE, SHARE, WEIGHTS, Z_SCORE, log_likelihood
from .climb import ADMITTED, RESIDUALS, assess, climb
from .groups import ISOLATED, separation
from .linalg import factorise, leverages, project, subtract_fitted, total_of

AGREES = 3.0  # standard errors of a prediction, within which the core vouches for a row outside it
FEW_ROWS = 30  # for each parameter; with fewer, a search can find a tight majority by chance
ROUGH = 0.1  # standard errors, for a fit that only compares starts
MOST_ROUGH_STEPS = variable(100)

_ISOLATED_IF_FEW = 4.5  # a Mahalanobis distance; small tables have gaps by chance
_N_TURNS = 3
# These were chosen on the accuracy suite. The gains are in nats for each row, beyond what chance gives.
_CURVATURE_GAIN = 0.03  # a relation that only bends gains about this
_DECISIVE_GAIN = 0.5
_CLEARLY_OUT = 4.0  # local scales


@helper
def is_isolated(Z: np.ndarray, counts: np.ndarray, members: np.ndarray) -> bool:
    """Whether these rows form a cluster of their own in X."""
    return separation(Z, counts, members) > (ISOLATED if total_of(counts) > FEW_ROWS * len(Z) else _ISOLATED_IF_FEW)


@helper
def split_off_cluster(Z: np.ndarray, counts: np.ndarray, direction: np.ndarray, part: np.ndarray) -> bool:
    """Two-means clustering of X, from this direction. `part` gets the counts of the larger cluster.

    Returns whether the two are isolated from each other, and not by a column that the smaller has to itself.
    """
    m = len(counts)
    scores = np.empty(m)
    total = total_of(counts)
    n_above = 0.0
    for _ in range(_N_TURNS + len(Z) // 8):  # in many dimensions the first direction is a poorer guess
        for i in range(m):
            scores[i] = 0.0
        subtract_fitted(Z, direction, scores)
        mean = 0.0
        for i in range(m):
            mean += counts[i] * scores[i] / total
        cut = mean
        for _ in range(_N_TURNS):
            n_above = 0.0
            excess = 0.0
            for i in range(m):
                part[i] = 1.0 if scores[i] > cut else 0.0
                n_above += counts[i] * part[i]
                excess += counts[i] * part[i] * (scores[i] - mean)
            if not 0 < n_above < total:
                return False
            cut = mean + (excess / n_above - excess / (total - n_above)) / 2
        for i in range(m):
            scores[i] = counts[i] * (part[i] - n_above / total)
        project(Z, scores, direction)
    if not is_isolated(Z, counts, part):
        return False
    for i in range(m):
        part[i] = counts[i] * (part[i] if n_above > total / 2 else 1 - part[i])
    return factorise(Z, part, np.empty((len(Z), len(Z)))) == len(Z)


@helper
def is_captured(
    Z: np.ndarray, y: np.ndarray, counts: np.ndarray, state: np.ndarray, other: np.ndarray, rows: np.ndarray
) -> bool:
    """Whether a fit keeps rows that another clearly rejects, at a cost to the other's inliers.

    If those rows are isolated in X, a small cost is enough.
    """
    p, m = Z.shape
    inliers = np.empty(m)
    sizes = np.empty(m)
    assess(Z, y, other, rows)
    for i in range(m):
        inliers[i] = counts[i] if rows[HONEST, i] > 0.5 else 0.0
        sizes[i] = rows[Z_SCORE, i]
    gain = log_likelihood(other, y, inliers, rows)
    assess(Z, y, state, rows)
    gain -= log_likelihood(state, y, inliers, rows) + 3 + p
    gain = gain / total_of(inliers) - np.log((1 - other[SHARE]) / (1 - state[SHARE]))  # given that they are inliers
    if not gain > _CURVATURE_GAIN or factorise(Z, inliers, np.empty((p, p))) < p:  # a whole level is no cluster
        return False

    disputed = np.empty(m)
    n_disputed = 0.0
    n_clear = 0.0
    for i in range(m):
        disputed[i] = 1.0 if inliers[i] == 0 and rows[HONEST, i] > 0.5 else 0.0
        n_disputed += counts[i] * disputed[i]
        n_clear += counts[i] * disputed[i] if sizes[i] > _CLEARLY_OUT else 0.0
    if not n_clear > 0.8 * n_disputed:
        return False
    is_decisive = gain > _DECISIVE_GAIN and total_of(counts) > FEW_ROWS * p
    return bool(is_decisive or is_isolated(Z, counts, disputed))


@helper
def _is_foreign(
    y: np.ndarray, fitted: np.ndarray, counts: np.ndarray, distances: np.ndarray, refused: np.ndarray
) -> bool:
    """Whether the refused rows lie beyond a gap in X, and their responses do not follow it there.

    A column in the wrong units leaves such rows. A relation that levels off along a skewed column does not.
    """
    n_refused = total_of(refused)
    n_following = 0.0
    log_distances = 0.0
    for i in range(len(y)):
        n_following += refused[i] if y[i] * fitted[i] > 0 else 0.0
        log_distances += refused[i] * np.log(distances[i]) if refused[i] > 0 else 0.0
    typical = np.exp(log_distances / n_refused)
    n_between = 0.0
    for i in range(len(y)):
        n_between += counts[i] if max(typical / 4, 1.0) < distances[i] < typical / 2 else 0.0
    return n_following < 0.75 * n_refused and n_between < n_refused / 2


@helper
def trust_the_core(
    Z: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    distances: np.ndarray,
    n_least: float,
    zero: float,
    best: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Bad leverage rows can hold a noisy fit without showing large residuals. The core of X then wants another fit.

    The outer rows that this fit does not predict lose their ADMITTED counts, if it is clearly better for the core,
    and worse for most outer rows than the median response is.
    """
    p, m = Z.shape
    core = np.empty(m)
    outer = np.empty(m)
    for i in range(m):
        kept = counts[i] if rows[HONEST, i] > 0.5 else 0.0
        core[i] = kept if distances[i] <= 1 else 0.0
        outer[i] = kept - core[i]
    n_core = total_of(core)
    n_outer = total_of(outer)
    if n_outer == 0 or n_core < 0.8 * n_least:
        return
    needed = log_likelihood(best, y, core, rows) + 3 + p + _CURVATURE_GAIN * n_core
    state = best.copy()
    climb(Z, y, core, 0.0, zero, ROUGH, MOST_ROUGH_STEPS, state, rows)
    if not (log_likelihood(state, y, core, rows) > needed and state[SCALE] > zero):
        return

    lower = np.empty((p, p))
    sizes = np.empty(m)
    for i in range(m):
        sizes[i] = core[i] * rows[WEIGHTS, i] + 1e-9 * counts[i]  # so that the core refuses no level that it lacks
    factorise(Z, sizes, lower)
    leverages(Z, lower, sizes)
    fitted = np.empty(m)
    n_kept = 0.0
    for i in range(m):
        residual = rows[RESIDUALS, i]
        fitted[i] = y[i] - residual
        sizes[i] = abs(residual) / (state[SCALE] * np.sqrt(1 + sizes[i]))  # the predictive residual
        outer[i] = outer[i] if sizes[i] > AGREES and abs(residual) > abs(y[i]) else 0.0
        n_kept += counts[i] if (sizes[i] <= AGREES if distances[i] > 1 else rows[HONEST, i] > 0.5) else 0.0
    if total_of(outer) > n_outer / 2 and n_kept >= n_least and _is_foreign(y, fitted, counts, distances, outer):
        for j in range(len(best)):
            best[j] = state[j]
        for i in range(m):
            rows[ADMITTED, i] = 0.0 if distances[i] > 1 and sizes[i] > AGREES else counts[i]
