"""The uncertainty of the choice to reject rows at all, which a sandwich at the chosen fit cannot see."""

import math

import numpy as np

from ..._runtime.jit import borrowing, helper, variable
from .._passes.elementary import rough_log
from .._passes.noise import DENSITY, HEAVIEST, HONEST, N_ENTRIES, PILE, PRICE, SCALE, SHARE, TAIL, Z_SCORE
from .climb import ADMITTED, N_ROWS, RESIDUALS, SCORES, climb
from .linalg import project

_LEAST_PULL = 0.3  # standard errors; rejected rows that pull a t's fit less than this do not matter
_TAIL_SIZE = 2.0  # a ratio of mean absolute residuals
_ROUGH, _MOST_STEPS = 0.1, variable(100)
_PROHIBITIVE = 100.0  # nats for each outlier


@borrowing
def _stand_out(counts: np.ndarray, rows: np.ndarray, residuals: np.ndarray) -> bool:
    """Whether another fit takes the rejected rows for a tail. If it runs through them, they have only captured it."""
    n_kept = n_rejected = kept_sizes = rejected_sizes = 0.0
    for i in range(len(counts)):
        kept = rows[ADMITTED, i] * rows[HONEST, i]
        n_kept += kept
        n_rejected += counts[i] - kept
        kept_sizes += kept * abs(residuals[i])
        rejected_sizes += (counts[i] - kept) * abs(residuals[i])
    return rejected_sizes * n_kept > _TAIL_SIZE * kept_sizes * n_rejected


@helper
def fill_shift(
    Z: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray,
    zero: float,
    state: np.ndarray,
    rows: np.ndarray,
    shift: np.ndarray,
) -> None:
    """The way to the fit that rejects nothing, times the root of the chance that this one is the likelier.

    That chance is the p-value of Vuong's (1989) test. The covariance gains `shift`'s outer product, as in model
    averaging (Buckland, Burnham and Augustin, 1997). `rows` describes `state`, and `shift` comes as zeros.
    """
    p, m = Z.shape
    scores, pulls = rows[SCORES, :m], np.empty(p)
    total = pull = 0.0
    for i in range(m):
        z = rows[Z_SCORE, i] if rows[RESIDUALS, i] > 0 else -rows[Z_SCORE, i]
        scores[i] = (counts[i] - rows[ADMITTED, i] * rows[HONEST, i]) * (1 + HEAVIEST) * z / (1 + HEAVIEST * z * z)
        total += counts[i]
    project(Z, scores, pulls)
    for j in range(p):
        pull += pulls[j] ** 2
    if not pull > _LEAST_PULL**2 * total:
        return

    other, others = state.copy(), np.empty((N_ROWS, rows.shape[1]))
    other[SHARE], other[TAIL], other[PRICE] = 1e-6, HEAVIEST, _PROHIBITIVE
    climb(Z, y, counts, 0.0, zero, _ROUGH, _MOST_STEPS, other, others)
    if not (other[SCALE] > zero and _stand_out(counts, rows, others[RESIDUALS])):
        return
    n = lead = squares = 0.0
    for i in range(m):
        gain = rough_log(rows[DENSITY, i] / state[SCALE]) - rough_log(others[DENSITY, i] / other[SCALE])
        copies = counts[i] if y[i] != state[PILE] else 0.0
        n += copies
        lead += copies * gain
        squares += copies * gain * gain
    chance = math.erfc(lead / np.sqrt(2 * (squares - lead * lead / n))) / 2
    for j in range(p if chance > 0 else 0):
        shift[j] = np.sqrt(chance) * (other[N_ENTRIES + j] - state[N_ENTRIES + j])
