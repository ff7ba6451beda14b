"""From a solver's last iterate to the user's parameters, their errors and the outliers."""

import numpy as np

from ..._runtime.jit import borrowing, helper, kernel
from .._linalg import cholesky, factorise, fill_gram
from .block import (
    CLASSICAL,
    CONVERGED,
    COUNTS,
    CURVATURES,
    DEFERRED,
    DESIGN,
    EXACT_FIT,
    EXPLAINED,
    FREEDOM,
    HAS_CONSTANT,
    HAS_LEVELS,
    N_KEPT,
    N_OUTLIERS,
    NOISE,
    NOISE_FREEDOM,
    ORIGIN,
    OUTLYING,
    PLACES,
    RANK,
    RESIDUALS,
    ROUNDING,
    SCALE,
    SCORES,
    SPREAD,
    STATUS,
    TOO_FEW_ROWS,
    TOTAL,
    WEIGHTS,
    ZERO,
    Block,
    Y,
    dot,
    r_squared,
    table_of,
    take_step,
)
from .sandwich import PLAIN, SANDWICH, classical_root, sandwich_root

PARAMS, STDERR, TEST_STDERR, ROOTS = range(4)  # the rows of a table's estimates; two roots of P rows each come last

_CLEAR = 1e3  # a residual is rounding, or this many times larger; between, the general path decides
_DOUBTFUL = 0.55  # a level with more than this share kept cannot have a larger rival


@borrowing
def _fill_params(model: np.ndarray, facts: np.ndarray, back: np.ndarray, params: np.ndarray) -> float:
    """Returns the size under which a typical row's residual is only rounding, in y's spreads."""
    terms = abs(facts[ORIGIN]) + facts[SPREAD]
    for j in range(len(params)):
        params[j] = dot(model, back[j]) * facts[SPREAD] + facts[ORIGIN] * back[j, 0]
        terms += back[len(params), j] * abs(params[j])
    return float(ROUNDING * terms / facts[SPREAD])


@borrowing
def _fit_exactly(table: np.ndarray, facts: np.ndarray, model: np.ndarray, zero: float, lower: np.ndarray) -> bool:
    """Least squares on the rows whose residual is only rounding. Returns whether those are a clear majority."""
    n_kept = 0.0
    n_unclear = 0
    tolerance = 16 * max(zero, facts[ZERO])
    for i in range(table.shape[1]):
        table[WEIGHTS, i] = abs(table[RESIDUALS, i]) <= _CLEAR * tolerance * (1 + abs(table[Y, i]))
        table[OUTLYING, i] = 1 - table[WEIGHTS, i]
        n_kept += table[COUNTS, i] * table[WEIGHTS, i]
    is_determined = take_step(table, model, lower)
    for i in range(table.shape[1]):
        n_unclear += table[WEIGHTS, i] * abs(table[RESIDUALS, i]) > tolerance * (1 + abs(table[Y, i]))
    for i in range(table.shape[1]):  # the errors are those of noise as large as the rounding
        table[SCORES, i] = zero * np.sqrt((n_kept - len(model)) / facts[TOTAL])
        table[CURVATURES, i] = table[WEIGHTS, i]
    facts[SCALE] = 0.0
    facts[CLASSICAL] = 0.0
    facts[N_KEPT] = n_kept
    facts[FREEDOM] = facts[NOISE_FREEDOM] = n_kept - len(model)
    facts[NOISE] = zero
    facts[STATUS] = EXACT_FIT if facts[STATUS] == CONVERGED else facts[STATUS]
    return is_determined and n_unclear == 0 and n_kept > facts[TOTAL] / 2


@borrowing
def _may_have_lost_a_level(table: np.ndarray, total: float, work: np.ndarray, lower: np.ndarray) -> bool:
    """Whether the kept rows hold a doubtful share of all rows' spread in some direction."""
    for i in range(len(work)):
        work[i] = table[COUNTS, i] * (1 - table[OUTLYING, i] - _DOUBTFUL) / total
    fill_gram(table[DESIGN:], work, lower)
    return cholesky(lower) < len(lower)


@helper
def _fill_errors(
    table: np.ndarray, facts: np.ndarray, kind: int, lower: np.ndarray, back: np.ndarray, estimates: np.ndarray
) -> bool:
    """The roots are of the covariance of params, over the noise squared. Tests take the larger of two errors."""
    n_params = back.shape[1]
    p = len(lower)
    root = np.empty((p, p))
    for turn in range(2 if kind == SANDWICH else 1):
        if not (
            classical_root(table, facts, lower, root)
            if kind == PLAIN or turn
            else sandwich_root(table, facts, kind, lower, root)
        ):
            return False
        for j in range(n_params):
            squares = 0.0
            for a in range(p):
                entry = dot(root[a], back[j]) / facts[NOISE]
                estimates[ROOTS + turn * n_params + a, j] = entry
                squares += entry * entry
            if not squares < np.inf:
                return False
            error = np.sqrt(squares) * facts[NOISE] * facts[SPREAD] if back[n_params, j] > 0 else np.nan
            estimates[TEST_STDERR, j] = max(error, estimates[STDERR, j]) if turn else error
            estimates[STDERR, j] = estimates[STDERR, j] if turn else error
    return True


@kernel
def conclude(block: Block, kind: int, can_lose_levels: bool, estimates: np.ndarray, outliers: np.ndarray) -> None:
    """Fill `estimates`, of shape (k, ROOTS + 2 P, P) and all NaN, and mark the `outliers` among the responses."""
    for k in range(len(block.facts) - 1, -1, -1):  # so that among windows, a row is judged by the first that has it
        facts = block.facts[k]
        back = block.backs[k]
        params = estimates[k, PARAMS]
        if facts[STATUS] >= TOO_FEW_ROWS:
            continue
        table = table_of(block.cells[k], facts)
        p = int(facts[RANK])
        model = block.models[k, :p]
        lower = np.empty((p, p))
        counted = np.empty(table.shape[1])
        zero = _fill_params(model, facts, back, params)
        has_fit = True
        if facts[SCALE] <= max(4 * zero, facts[ZERO]):
            has_fit = _fit_exactly(table, facts, model, zero, lower)
            _fill_params(model, facts, back, params)
        elif not facts[SCALE] > _CLEAR * max(zero, facts[ZERO]):
            has_fit = False
        if can_lose_levels and facts[HAS_LEVELS] and _may_have_lost_a_level(table, facts[TOTAL], counted, lower):
            has_fit = False

        for i in range(len(counted)):
            counted[i] = table[COUNTS, i] * table[WEIGHTS, i]
        if facts[EXPLAINED] == np.inf:  # the solver has none of its own
            facts[EXPLAINED] = r_squared(table, counted, facts[HAS_CONSTANT])
        if not (facts[N_KEPT] > p and facts[NOISE] > 0):
            facts[NOISE] = np.nan
        elif has_fit:
            has_fit = factorise(table[DESIGN:], counted, lower) == p
            has_fit = has_fit and _fill_errors(table, facts, kind if facts[SCALE] else PLAIN, lower, back, estimates[k])
        if not (has_fit and zero < np.inf):
            facts[STATUS] = DEFERRED
            continue
        for i in range(len(counted)):
            outliers[np.uint64(np.int64(table[PLACES, i]))] = table[OUTLYING, i] > 0
        facts[N_OUTLIERS] = dot(table[OUTLYING], table[OUTLYING])
