"""The choice between the default's mixture and the null fit, for a table that lies in the cache."""

import numpy as np

from ..._runtime.jit import helper
from .._passes.evidence import compare_rows, make_null, weigh_evidence
from .._passes.noise import N_ENTRIES, SCALE
from .climb import ADMITTED, N_ROWS, RESIDUALS, SCORES, climb
from .clusters import FEW_ROWS, ISOLATED, MOST_ROUGH_STEPS
from .groups import separation
from .linalg import factorise, project, substitute, total_of

_TOLERANCE = 0.01  # standard errors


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
    n_inliers = climb(Z, y, rows[ADMITTED, :m], 0.0, zero, _TOLERANCE, MOST_ROUGH_STEPS, state, rows)[1]
    if not (total - n_inliers > 0.5 and state[SCALE] > zero):
        return

    null = state.copy()
    null_rows = np.empty((N_ROWS, rows.shape[1]))
    make_null(null, total)
    climb(Z, y, counts, 0.0, zero, _TOLERANCE, MOST_ROUGH_STEPS, null, null_rows)
    if not null[SCALE] > zero:
        return
    disputed = rows[SCORES, :m]
    sums = compare_rows(state, null, y, residuals, null_rows[RESIDUALS, :m], counts, disputed)
    may_tie = total <= FEW_ROWS * p and separation(Z, counts, disputed) < ISOLATED
    for i in range(m):
        disputed[i] *= counts[i]
    explained = _explained(Z, disputed, residuals) / state[SCALE] ** 2
    stands, chance, differs = weigh_evidence(sums, explained, p, may_tie)
    for j in range(p):
        shift[j] = np.sqrt(chance) * (null[N_ENTRIES + j] - state[N_ENTRIES + j])
    if not stands:
        for j in range(p if differs else 0):
            rival[j] = state[N_ENTRIES + j]
        for j in range(len(state)):
            state[j] = null[j]
        for i in range(m):
            rows[ADMITTED, i] = counts[i]
