"""Whether outliers have carried a fit away. The default gives a second opinion, and screens say when to ask."""

import numpy as np

from ..._runtime.jit import borrowing, helper, kernel
from .._linalg import aligned, factorise, project, substitute, subtract_fitted
from .._order import select_weighted
from .._passes import noise
from .._small.descent import descend
from .._small.search import majority
from .._small.seeds import keep_lower_half
from .block import (
    CONVERGED,
    COUNTS,
    DESIGN,
    DISTANCES,
    HAS_CONSTANT,
    MEDIAN_SHARE,
    RESIDUALS,
    SCALE,
    STATUS,
    TOTAL,
    ZERO,
    Block,
    Y,
    copy,
    dot,
    table_of,
)

DEPARTURE = 3.0  # noise scales between two fits, at the median honest row
# Three sets of rows, of which some breakdown leaves one mostly honest: near the fit, central in X, and ordinary in y.
_NEAR, _CENTRAL, _ORDINARY = range(3)
_WIDTHS = (1.3, 3.0, 3.0)  # in scales, of the bisquare that weighs each set's residuals
_EXPLICABLE = (0.2, 0.3, 0.8)  # shares of their sum of squares. Chance gives about 2 p / n; choosing by y gives more.
_HOLLOW = 0.3  # the mean square of the near residuals, in scales; Gaussian ones have 0.19
_SUSPECT = 1.5  # bands of a trimmed fit between it and the fit in question, in the mean square


@borrowing
def _is_explicable(table: np.ndarray, scale: float, is_level: bool, work: np.ndarray, lower: np.ndarray) -> bool:
    """Whether X explains much of the residuals in one of the sets, or the fit runs between two groups of rows.

    After a breakdown, the honest rows' residuals are mostly the gap between two linear models. With `is_level`,
    their common level does not count.
    """
    Z = table[DESIGN:]
    y = table[Y]
    counts = table[COUNTS]
    residuals = table[RESIDUALS]
    distances = table[DISTANCES]
    p, m = Z.shape
    weights = work[0, :m]
    scores = work[1, :m]
    gradient = work[2, :p]
    step = work[3, :p]
    total = edge = 0.0
    for i in range(m):
        total += counts[i]
        edge += counts[i] * distances[i]
    for kind in range(3):
        keys = distances if kind == _CENTRAL else y
        per_width = 1 / (_WIDTHS[kind] * scale)
        reach = np.inf if kind == _NEAR else edge / total if kind == _CENTRAL else 1.0
        squares = held = 0.0
        for i in range(m):
            rest = max(1 - (residuals[i] * per_width) ** 2, 0.0)
            weights[i] = counts[i] * rest * rest if abs(keys[i]) <= reach else 0.0
            scores[i] = weights[i] * residuals[i]
            squares += scores[i] * residuals[i]
            held += weights[i]
        if factorise(Z, weights, lower) < p or (kind == _NEAR and squares > _HOLLOW * held * scale * scale):
            return True
        project(Z, scores, gradient)
        copy(gradient, step)
        substitute(lower, step)
        level = (gradient[0] * lower[0, 0]) ** 2 if is_level else 0.0
        if not dot(gradient, step) - level < _EXPLICABLE[kind] * (squares - level):
            return True
    return False


@kernel
def find_suspects(block: Block, is_central: bool, suspects: np.ndarray) -> None:
    """Mark the fits that lie far from where trimming leads, from one of the three sets.

    A fit that is not central, such as a high quantile, may lie at any height.
    """
    for k in range(len(block.facts)):
        facts = block.facts[k]
        if facts[STATUS] != CONVERGED:
            continue
        table = table_of(block.cells[k], facts)
        has_constant = facts[HAS_CONSTANT] > 0
        Z = table[DESIGN:]
        counts = table[COUNTS]
        p, m = Z.shape
        work = aligned(5, (m + 7) // 8 * 8)
        model = np.empty(p)
        lower = np.empty((p, p))
        keys = work[4, :m]
        n_kept = majority(facts[TOTAL], p)
        is_level = has_constant and not is_central
        if not _is_explicable(table, facts[SCALE], is_level, work, lower):
            continue
        for kind in range(3):
            for i in range(m):
                keys[i] = abs(table[RESIDUALS if kind == _NEAR else DISTANCES if kind == _CENTRAL else Y, i])
            keep_lower_half(keys, counts, work[0, :m])
            band = descend(
                Z, table[Y], counts, n_kept, has_constant, 10 * facts[ZERO], model, keys, work, lower, model, 0.0
            )[1]
            squares = 0.0
            for j in range(is_level, p):
                squares += (model[j] - block.models[k, j]) ** 2
            if squares > (_SUSPECT * band) ** 2:
                suspects[k] = True
                break


@helper
def _median(values: np.ndarray, counts: np.ndarray, is_signed: bool, scratch: np.ndarray) -> float:
    """The upper median of the rows that have a count, or of their sizes; 0 if there are none."""
    keys = np.empty(len(values))
    total = 0.0
    for i in range(len(values)):
        keys[i] = values[i] if is_signed else abs(values[i])
        total += counts[i]
    return select_weighted(keys, counts, total * (0.5 + 1e-13), scratch) if total > 0 else 0.0


@kernel
def has_broken_down(
    table: np.ndarray, facts: np.ndarray, is_central: bool, state: np.ndarray, rows: np.ndarray
) -> bool:
    """Given the default's state and rows. A fit that is not central has broken down if it tilts to the gross rows."""
    m = table.shape[1]
    scale = state[noise.SCALE]
    work = np.empty((4, m))
    scratch = np.empty(2 * m)
    reference = work[0]
    gaps = work[1]
    honest = work[2]
    gross = work[3]
    copy(table[Y], reference)
    subtract_fitted(table[DESIGN:], state[noise.N_ENTRIES :], reference)
    floor = 1e-9 + 256 * facts[ZERO]
    nearest = np.inf
    for i in range(m):
        nearest = min(nearest, abs(reference[i])) if abs(reference[i]) > floor else nearest
    if scale == 0 and facts[MEDIAN_SHARE] > 0.5 and nearest < np.inf:  # a flat fit is no standard for any other
        floor += nearest
    for i in range(m):
        size = abs(reference[i])
        unit = floor + (max(max(size, 1e-9 * scale) / rows[noise.Z_SCORE, i], scale) if scale > 0 else 0.0)
        gaps[i] = (table[RESIDUALS, i] - reference[i]) / unit
        honest[i] = table[COUNTS, i] if size <= noise.GROSS * unit else 0.0
        gross[i] = table[COUNTS, i] - honest[i]
    middle = 0.0 if is_central else _median(gaps, honest, True, scratch)
    for i in range(m):
        gaps[i] -= middle
    departure = _median(gaps, honest, False, scratch)
    at_gross = _median(gaps, gross, False, scratch)
    if is_central:
        return departure > DEPARTURE or (departure > 1 and at_gross > DEPARTURE**2)
    return departure > DEPARTURE and at_gross > DEPARTURE * departure
