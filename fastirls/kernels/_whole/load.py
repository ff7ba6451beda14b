"""From the user's rows to tables with an orthonormal design and responses of unit spread."""

import numpy as np

from ..._runtime.jit import borrowing, helper, kernel
from .._linalg import project, subtract_fitted
from .._order import argsort
from .block import (
    CONVERGED,
    COUNTS,
    DEFERRED,
    DESIGN,
    DISTANCES,
    EXPLAINED,
    HAS_CONSTANT,
    HAS_LEVELS,
    IS_COUNTED,
    LEAST_PIVOT,
    MEDIAN_SHARE,
    N_PRESENT,
    ORIGIN,
    PLACES,
    RANK,
    RESIDUALS,
    ROUNDING,
    SPREAD,
    STATUS,
    TOO_FEW_ROWS,
    TOTAL,
    ZERO,
    Block,
    Y,
    copy,
    dot,
    value_at,
)

SHORTEST_HALF = 1.349  # of a standard Gaussian
CORE_MARGIN = 3.0  # beyond the typical length of a row of z-scores

_UPPER_HALF = 0.5 + 1e-13  # of the rows: the rank of the upper median
# As in the general path's fences: a jump between cells, and a distance in MADs.
_GAP = 10.0
_REMOTE = 1000.0
# Shares of a column's length; between them, the general path decides.
_COLLINEAR = 1e-14
_INDEPENDENT = 1e-6
_LARGEST = 1e100
# In a column; and in the bucket of a typical cell.
_MANY_CELLS = 200
_MOST_CROWDED = 40


@borrowing
def _has_far_cells(gaps: np.ndarray, edge: float, reach: float) -> bool:
    """Whether the distances from the median jump by a factor of ten anywhere beyond `edge`."""
    if reach > _REMOTE * edge:
        return True
    while reach > _GAP * edge:
        following = edge
        for i in range(len(gaps)):
            following = max(following, gaps[i] if gaps[i] <= _GAP * edge else 0.0)
        if following == edge:
            return True
        edge = following
    return False


@helper
def _sort_by_buckets(column: np.ndarray, order: np.ndarray) -> bool:
    """As `argsort`, in linear time if the cells spread evenly enough. Returns False if they do not."""
    m = len(column)
    low = column[0]
    high = column[0]
    for i in range(m):
        low = min(low, column[i])
        high = max(high, column[i])
    if not 1 / _LARGEST < high - low < _LARGEST:
        return False
    buckets = np.empty(m, np.uint64)
    starts = np.zeros(m + 2, np.int64)
    per_width = (m - 1) / (high - low)
    cost = 0
    for i in range(m):
        buckets[i] = int((column[i] - low) * per_width)
        starts[buckets[i] + np.uint64(1)] += 1
    for k in range(m):
        cost += starts[k + 1] * starts[k + 1]
        starts[k + 1] += starts[k]
    if cost > _MOST_CROWDED * m:
        return False
    for i in range(m):
        order[np.uint64(starts[buckets[i]])] = i
        starts[buckets[i]] += 1
    for i in range(1, m):  # insertion, within the buckets
        row = order[i]
        place = i
        while place and column[np.uint64(order[np.uint64(place - 1)])] > column[np.uint64(row)]:
            order[np.uint64(place)] = order[np.uint64(place - 1)]
            place -= 1
        order[np.uint64(place)] = row
    return True


@helper
def _shortest_half(column: np.ndarray, counts: np.ndarray, total: float, scratch: np.ndarray) -> tuple[float, float]:
    """The upper median, and the length of the shortest interval that holds more than half of the rows."""
    m = len(column)
    half = _UPPER_HALF * total
    order = np.empty(m, np.int64)
    if m < _MANY_CELLS or not _sort_by_buckets(column, order):
        argsort(column, order, scratch)
    middle = np.nan
    shortest = np.inf
    held = 0.0
    left = 0
    for right in range(m):
        held += counts[np.uint64(order[right])]
        while held >= half and left <= right:
            top = column[np.uint64(order[right])]
            middle = middle if left else top
            shortest = min(shortest, top - column[np.uint64(order[left])])
            held -= counts[np.uint64(order[left])]
            left += 1
    return middle, shortest


@borrowing
def _survey(
    column: np.ndarray, table: np.ndarray, facts: np.ndarray, minds_far: bool, scratch: np.ndarray
) -> tuple[float, float, bool]:
    """A column's middle, the largest distance from it, and whether it adds to the squares of the rows' distances."""
    counts = table[COUNTS]
    gaps = table[RESIDUALS]
    distances = table[DISTANCES]
    total = facts[TOTAL]
    if minds_far:
        middle, shortest = _shortest_half(column, counts, total, scratch)
    else:
        middle = value_at(column, counts, facts[IS_COUNTED] > 0, _UPPER_HALF * total, scratch)
        shortest = 0.0
    reach = tied = 0.0
    n_tied = 0
    for i in range(len(column)):
        gaps[i] = abs(column[i] - middle)
        reach = gaps[i] if gaps[i] > reach else reach
        tied += counts[i] if gaps[i] == 0 else 0.0
        n_tied += gaps[i] == 0
    if minds_far and reach > 0 and n_tied > 1 and tied >= 0.2 * total:
        facts[HAS_LEVELS] = 1
    if minds_far and reach > _GAP * shortest / 2:
        # A gap must come after most rows, and after more than a stray few of those off the median.
        rank = max(_UPPER_HALF * total, tied + min(4, total // 4) + 0.5)
        if _has_far_cells(gaps, value_at(gaps, counts, facts[IS_COUNTED] > 0, rank, scratch), reach):
            facts[STATUS] = DEFERRED
    is_varied = shortest > 1e-13 * abs(middle)  # dummies say nothing about who is central
    for i in range(len(column) if is_varied else 0):
        distances[i] += (gaps[i] * (SHORTEST_HALF / shortest)) ** 2
    return middle, reach, is_varied


@borrowing
def _orthonormalise(table: np.ndarray, p: int, total: float, back: np.ndarray, overlaps: np.ndarray) -> float:
    """Gram and Schmidt's step for row p of Z, twice if it cancels. Returns the share of its length that is left."""
    Z = table[DESIGN:]
    counts = table[COUNTS]
    pulls = table[RESIDUALS]
    column = Z[p]
    first = 0.0
    length = 0.0
    for turn in range(3):
        for i in range(len(column)):
            pulls[i] = counts[i] * column[i] * (1 / total)
        length = np.sqrt(dot(pulls, column))
        first = first if turn else length
        if p == 0 or turn == 2 or (turn == 1 and length > first / 2):
            break
        project(Z, pulls, overlaps[:p])
        subtract_fitted(Z, overlaps[:p], column)
        for j in range(len(back) - 1):
            back[j, p] -= dot(overlaps[:p], back[j])
    for i in range(len(column)):
        column[i] *= 1 / length
    for j in range(len(back) - 1):
        back[j, p] /= length
    return length / first


@borrowing
def _load_design(
    X: np.ndarray,
    rows: np.ndarray,
    fit_intercept: bool,
    minds_far: bool,
    precision: float,
    table: np.ndarray,
    facts: np.ndarray,
    back: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Without an intercept, a constant column takes its part. Collinear columns get no row of Z."""
    m = len(rows)
    n_params = back.shape[1]
    Z = table[DESIGN:]
    constant = 0 if fit_intercept else -1
    value = 1.0
    for j in range(0 if fit_intercept else X.shape[1]):
        i = 0
        while i < m and X[rows[i], j] == X[rows[0], j]:
            i += 1
        if constant < 0 and i == m and X[rows[0], j] != 0:
            constant = j
            value = X[rows[0], j]
    for j in range(n_params + 1):
        for a in range(n_params):
            back[j, a] = 0.0
    for i in range(m):
        Z[0, i] = 1.0
        table[DISTANCES, i] = 0.0
    p = int(constant >= 0)
    n_varied = 0
    facts[HAS_CONSTANT] = p
    facts[LEAST_PIVOT] = 1.0
    if p:
        back[constant, 0] = 1 / value
        back[n_params, constant] = abs(value)

    for j in range(fit_intercept, n_params):
        if j == constant or p == m:
            continue
        column = Z[p]
        for i in range(m):
            column[i] = X[rows[i], j - fit_intercept]
        middle, reach, is_varied = _survey(column, table, facts, minds_far, scratch)
        n_varied += is_varied
        centre = middle if constant >= 0 else 0.0
        size = reach + abs(middle - centre)
        if size == 0:
            continue
        for i in range(m):
            column[i] = (column[i] - centre) * (1 / size)
        for a in range(n_params):
            back[a, p] = ((a == j) - centre * back[a, 0]) / size
        pivot = _orthonormalise(table, p, facts[TOTAL], back, scratch)
        blur = 100 * precision * (reach + abs(middle)) / size  # what the cells' own rounding could leave
        if not 1 / _LARGEST < size < _LARGEST or _COLLINEAR < pivot < max(_INDEPENDENT, blur):
            facts[STATUS] = DEFERRED
        if pivot > _COLLINEAR:
            facts[LEAST_PIVOT] = min(facts[LEAST_PIVOT], pivot)
            back[n_params, j] = abs(middle) + reach / 4
            p += 1
    for i in range(m):
        table[DISTANCES, i] = np.sqrt(table[DISTANCES, i]) * (1 / (np.sqrt(n_varied) + CORE_MARGIN))
    facts[RANK] = p
    if p == m < n_params:
        facts[STATUS] = TOO_FEW_ROWS
    elif p == 0:
        facts[STATUS] = DEFERRED


@borrowing
def _standardise(table: np.ndarray, facts: np.ndarray, scratch: np.ndarray) -> None:
    """Centre y on its median if the model has a constant, and divide by a positive spread."""
    y = table[Y]
    counts = table[COUNTS]
    gaps = table[RESIDUALS]
    half = _UPPER_HALF * facts[TOTAL]
    middle = value_at(y, counts, facts[IS_COUNTED] > 0, half, scratch)
    tied = 0.0
    for i in range(len(y)):
        gaps[i] = abs(y[i] - middle)
        tied += counts[i] if gaps[i] == 0 else 0.0
    facts[MEDIAN_SHARE] = tied / facts[TOTAL]
    spread = value_at(gaps, counts, facts[IS_COUNTED] > 0, half, scratch)
    if spread <= 1e-13 * abs(middle):
        spread = abs(middle)
    if spread == 0:
        for i in range(len(y)):
            spread = gaps[i] if gaps[i] > 0 and not 0 < spread < gaps[i] else spread
    origin = middle * facts[HAS_CONSTANT]
    spread = (spread if spread > 0 else 1.0) + abs(middle - origin)
    n_wild = 0
    for i in range(len(y)):
        y[i] = (y[i] - origin) / spread
        n_wild += not abs(y[i]) < _LARGEST
    facts[ORIGIN] = origin
    facts[SPREAD] = spread
    facts[ZERO] = 1e-14 + ROUNDING * abs(middle) / spread
    if n_wild and facts[STATUS] == CONVERGED:
        facts[STATUS] = DEFERRED


@kernel
def load(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    spans: np.ndarray,
    fit_intercept: bool,
    minds_far: bool,
    precision: float,
    block: Block,
) -> None:
    """Fill the block. A row of `spans` has a table's first row of X, its first response, and its length.

    `weights` lie beside the responses, or are empty. Rows of weight 0, or with a cell that is not finite, are left
    out. A table with the same rows of X and weights as the one before takes its design from that one.
    """
    height = DESIGN + block.models.shape[1]
    most_rows = block.cells.shape[1] // height
    rows = np.empty(most_rows, np.int64)
    counts = np.empty(most_rows)
    scratch = np.empty(2 * most_rows + height)
    is_complete = np.empty(len(X), np.bool_)
    for i in range(len(X)):
        probe = 0.0
        for j in range(X.shape[1]):
            probe += 0.0 * X[i, j]
        is_complete[i] = probe == 0

    for k in range(len(spans)):
        facts = block.facts[k]
        first = spans[k, 0]
        shift = spans[k, 1] - spans[k, 0]
        m = 0
        total = 0.0
        is_shared = k > 0
        for i in range(first, first + spans[k, 2]):
            count = weights[i + shift] if len(weights) else 1.0
            if count > 0 and is_complete[i] and abs(y[i + shift]) < np.inf:
                is_shared = is_shared and rows[m] == i and counts[m] == count
                rows[m] = i
                counts[m] = count
                total += count
                m += 1
        if m == 0:
            facts[STATUS] = TOO_FEW_ROWS
            continue
        table = block.cells[k, : height * m].reshape(height, m)
        if is_shared and block.facts[k - 1, N_PRESENT] == m and block.facts[k - 1, STATUS] == CONVERGED:
            copy(block.facts[k - 1], facts)
            copy(block.cells[k - 1, COUNTS * m :], block.cells[k, COUNTS * m : PLACES * m])
            copy(block.cells[k - 1, DESIGN * m :], block.cells[k, DESIGN * m : height * m])
            for j in range(block.backs.shape[1]):
                copy(block.backs[k - 1, j], block.backs[k, j])
        else:
            for i in range(m):  # weights that average under 1 cannot be copies
                table[COUNTS, i] = counts[i] if total >= m else counts[i] / total * m
                facts[IS_COUNTED] = 1 if table[COUNTS, i] != 1 else facts[IS_COUNTED]
            facts[N_PRESENT] = m
            facts[TOTAL] = max(total, m)
            facts[EXPLAINED] = np.inf
            _load_design(X, rows[:m], fit_intercept, minds_far, precision, table, facts, block.backs[k], scratch)
        for i in range(m):
            table[Y, i] = y[rows[i] + shift]
            table[PLACES, i] = rows[i] + shift
        _standardise(table, facts, scratch)
