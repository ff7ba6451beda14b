"""A block of small tables, as it passes from one kernel to the next.

Each stage is a kernel of its own, so that solvers share the compiled code of the others. A stage works on the
tables whose status is still CONVERGED. What it cannot vouch for, it marks DEFERRED, for the general path to fit.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import borrowing, helper
from .._linalg import factorise, solve, subtract_fitted
from .._order import select, select_weighted

CONVERGED, OUT_OF_STEPS, BROKE_DOWN, EXACT_FIT, SEPARATED, TOO_FEW_ROWS, DEFERRED = range(7)

# The facts about a table. Those of the fit are in units of y's SPREAD.
STATUS, N_PRESENT, RANK, TOTAL = range(4)
IS_COUNTED = 4  # whether any count is not 1
HAS_CONSTANT = 5  # if so, the first row of Z is all ones
HAS_LEVELS = 6  # whether some column has one value in a fifth of the rows
LEAST_PIVOT = 7  # the least share of a column's length that the earlier ones leave
# The user's y is ORIGIN + SPREAD * y.
ORIGIN = 8
SPREAD = 9
ZERO = 10  # a residual under this is rounding, whatever the model
N_ITER, SCALE, EXPLAINED, N_OUTLIERS = range(11, 15)
NOISE, FREEDOM, NOISE_FREEDOM, N_KEPT = range(15, 19)  # as in Equations; the noise is NaN if there are no errors
CLASSICAL = 19  # the spread of the classical covariance on the unweighted design; or 0 for Huber's formula
DEVIATION = 20  # of every score, if the model says; or 0
NUISANCE_VARIANCE = 21  # 0 if there is no nuisance parameter
MEDIAN_SHARE = 22  # of the rows whose response is the median
DOUBTS = 23  # a sum of the bits below, for what a single call would warn of
HAS_SHIFT = 24  # whether the LEANS hold the move of each fitted value under a `shift`, as in Equations
N_FACTS = 25
AMBIGUOUS = 1
DISTINCT_GROUP = 2
PILED = 4

# The rows of a table. The design Z follows them, with Z diag(counts) Z' = total * identity.
Y, COUNTS, DISTANCES, PLACES = range(4)  # a place is a position among the block's responses
RESIDUALS, WEIGHTS, SCORES, CURVATURES, OUTLYING = range(4, 9)
# Z @ (counts * leans) is the nuisance's lean.
NUISANCE_SCORES = 9
LEANS = 10
CHANCES = 11  # of being honest, under the default's model
DESIGN = 12

ROUNDING = 4 * float(np.finfo(np.float64).eps)
NORMAL_MAD = 0.6744897501960817


class Block(NamedTuple):
    """For k tables and P parameters. A table of rank p uses the first p entries of a model."""

    facts: np.ndarray  # (k, N_FACTS)
    cells: np.ndarray  # (k, (DESIGN + P) * the most rows)
    models: np.ndarray  # (k, P), in the basis Z
    backs: np.ndarray  # (k, P + 1, P): from a model to params; and last, a typical magnitude of each param's column

    @classmethod
    def empty(cls, n_tables: int, most_rows: int, n_params: int) -> "Block":
        cells = np.empty((n_tables, (DESIGN + n_params) * most_rows))
        backs = np.empty((n_tables, n_params + 1, n_params))
        return cls(np.zeros((n_tables, N_FACTS)), cells, np.zeros((n_tables, n_params)), backs)


@helper
def table_of(cells: np.ndarray, facts: np.ndarray) -> np.ndarray:
    """One table's rows, and then its design."""
    height = DESIGN + int(facts[RANK])
    m = int(facts[N_PRESENT])
    return cells[: height * m].reshape(height, m)


@borrowing
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """`target[:] = source[: len(target)]`, which is slow to compile."""
    for i in range(len(target)):
        target[i] = source[i]


@borrowing
def dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@borrowing
def value_at(values: np.ndarray, counts: np.ndarray, is_counted: bool, rank: float, scratch: np.ndarray) -> float:
    """The least value that `rank` rows do not exceed."""
    if is_counted:
        return select_weighted(values, counts, rank, scratch)
    return select(values, min(max(int(np.ceil(rank)), 1), len(values)) - 1, scratch)


@borrowing
def fill_residuals(table: np.ndarray, model: np.ndarray) -> None:
    copy(table[Y], table[RESIDUALS])
    subtract_fitted(table[DESIGN:], model, table[RESIDUALS])


@helper
def take_step(table: np.ndarray, model: np.ndarray, lower: np.ndarray) -> bool:
    """Add the weighted least-squares fit of the residuals. Returns False if the weights leave it undetermined."""
    Z = table[DESIGN:]
    counted = table[CURVATURES]
    scores = table[SCORES]
    step = np.empty(len(model))
    for i in range(len(counted)):
        counted[i] = table[COUNTS, i] * table[WEIGHTS, i]
        scores[i] = counted[i] * table[RESIDUALS, i]
    rank = factorise(Z, counted, lower)
    solve(Z, lower, scores, step)
    for j in range(len(model)):
        model[j] += step[j]
    fill_residuals(table, model)
    return rank == len(model)


@borrowing
def r_squared(table: np.ndarray, counted: np.ndarray, is_centred: float) -> float:
    """Weighted by `counted`."""
    total = first = second = left = 0.0
    for i in range(len(counted)):
        total += counted[i]
        first += counted[i] * table[Y, i]
        second += counted[i] * table[Y, i] * table[Y, i]
        left += counted[i] * table[RESIDUALS, i] * table[RESIDUALS, i]
    spread = second - first * first / total * is_centred
    return 1 - left / spread if spread > 0 else np.nan
