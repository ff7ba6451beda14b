"""The choice between the default's mixture and the null fit, for a table that lies in the cache."""

import numpy as np

from ..._runtime.jit import helper
from .._linalg import factorise, project, substitute, total_of
from .._passes.evidence import LEAST_PULL, compare_rows, is_doubtful, is_tie, make_null, weigh_evidence
from .._passes.noise import HEAVIEST, HONEST, N_ENTRIES, SCALE, Z_SCORE
from .climb import ADMITTED, N_ROWS, RESIDUALS, SCORES, assess, climb
from .clusters import FEW_ROWS, MOST_ROUGH_STEPS, is_isolated

_TOLERANCE = 0.01  # standard errors
_CORRELATED = 0.6  # chance gives 0, give or take 1.3 over the root of the rows


@helper
def _explained(Z: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> float:
    """The sum of squares that weighted least squares takes from the residuals."""
    p, m = Z.shape
    scores = np.empty(m)
    for i in range(m):
        scores[i] = weights[i] * residuals[i]
    lower = np.empty((p, p))
    gradient = np.empty(p)
    factorise(Z, weights, lower)
    project(Z, scores, gradient)
    step = gradient.copy()
    substitute(lower, step)
    explained = 0.0
    for j in range(p):
        explained += gradient[j] * step[j]
    return explained


@helper
def _could_matter(Z: np.ndarray, counts: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the rejected rows are doubtful, or would pull a fit that took them for a heavy tail."""
    p, m = Z.shape
    scores = rows[SCORES, :m]
    n_outliers = 0.0
    doubt = 0.0
    for i in range(m):
        rejected = counts[i] - rows[ADMITTED, i] * rows[HONEST, i]
        z = rows[Z_SCORE, i] if rows[RESIDUALS, i] > 0 else -rows[Z_SCORE, i]
        scores[i] = rejected * (1 + HEAVIEST) * z / (1 + HEAVIEST * z * z)
        n_outliers += rejected
        doubt += 4 * rejected * rows[HONEST, i]
    pulls = np.empty(p)
    project(Z, scores, pulls)
    for j in range(p):
        pulls[j] *= pulls[j]
    total = total_of(counts)
    return total_of(pulls) > LEAST_PULL**2 * total or is_doubtful(total, n_outliers, doubt)


@helper
def _neighbours_agree(Z: np.ndarray, counts: np.ndarray, rows: np.ndarray) -> bool:
    """A test for lack of fit: whether an inlier's residual is correlated with that of its nearest neighbour in X."""
    p, m = Z.shape
    residuals = rows[RESIDUALS]
    products = 0.0
    squares = 0.0
    for i in range(m):
        nearest = np.inf
        neighbour = 0.0
        for k in range(m if rows[HONEST, i] > 0.5 else 0):
            distance = 0.0
            for j in range(p):
                distance += (Z[j, i] - Z[j, k]) ** 2
            if 1e-12 < distance < nearest and rows[HONEST, k] > 0.5:
                nearest = distance
                neighbour = residuals[k]
        if nearest < np.inf:
            products += counts[i] * residuals[i] * neighbour
            squares += counts[i] * (residuals[i] ** 2 + neighbour**2) / 2
    return products > _CORRELATED * squares


@helper
def fall_back_unless_earned(
    Z: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    zero: float,
    state: np.ndarray,
    rival: np.ndarray,
    shift: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Put the null fit in `state`, unless the mixture there has earned its place.

    A mixture that falls becomes the `rival`, if it differs much. `shift` gets the way to the other fit, times the root
    of its chance. The covariance gains the outer product, as in model averaging (Buckland, Burnham and Augustin, 1997).
    """
    p, m = Z.shape
    residuals = rows[RESIDUALS, :m]
    total = total_of(counts)
    assess(Z, y, state, rows)
    if not _could_matter(Z, counts, rows):
        return
    climb(Z, y, rows[ADMITTED, :m], 0.0, zero, _TOLERANCE, MOST_ROUGH_STEPS, state, rows)
    if not state[SCALE] > zero:
        return

    null = state.copy()
    null_rows = np.empty((N_ROWS, rows.shape[1]))
    make_null(null, total)
    climb(Z, y, counts, 0.0, zero, _TOLERANCE, MOST_ROUGH_STEPS, null, null_rows)
    if not null[SCALE] > zero:
        return
    disputed = rows[SCORES, :m]
    sums = compare_rows(state, null, y, residuals, null_rows[RESIDUALS, :m], counts, disputed)
    # A model that misses other groups' effects is no ground for rejecting one more group.
    is_excused = total <= FEW_ROWS * p and is_tie(sums) and not is_isolated(Z, counts, disputed)
    is_excused = is_excused and _neighbours_agree(Z, counts, rows)
    for i in range(m):
        disputed[i] *= counts[i]
    explained = _explained(Z, disputed, residuals) / state[SCALE] ** 2
    stands, chance, differs = weigh_evidence(sums, explained, p)
    for j in range(p):
        shift[j] = np.sqrt(chance) * (null[N_ENTRIES + j] - state[N_ENTRIES + j])
    if is_excused or not stands:
        for j in range(p if differs else 0):
            rival[j] = state[N_ENTRIES + j]
        for j in range(len(state)):
            state[j] = null[j]
        for i in range(m):
            rows[ADMITTED, i] = counts[i]
