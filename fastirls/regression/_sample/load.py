"""From the user's rows to the tables of a block. A table that needs screening is marked, and left to `whiten`."""

import numpy as np

from ..._ending import Flag
from ..._runtime.jit import borrowing, helper, kernel
from ..._stats.halves import SHORTEST_HALF, UPPER_HALF, order_statistic, shortest_half
from ..._stats.scales import ROUNDING
from ...kernels._linalg import copy, dot, project, subtract_fitted, total_of
from ...kernels._order import argsort
from .table import N_VECTORS, Block, Record, Stage, Table, unpack

FAR_GAP = 10.0  # a cell this many times further out than those before it may be garbage; a heuristic
REMOTE = 1000.0  # a value this many times further out than the median one would swamp the others' digits
LARGEST = 1e100  # its square and their sums stay finite
_COLLINEAR = 1e-14  # the share of a column's length that the earlier ones leave, if it is only rounding
_INDEPENDENT = 1e-6  # and the share from which rounding cannot matter


@kernel
def core_radius(n_columns: int) -> float:
    """A row of this many Gaussian z-scores has a length of sqrt(n_columns), give or take 0.7. Allow 3 more."""
    return float(np.sqrt(n_columns) + 3)


@kernel
def robust_deviation(ordered: np.ndarray, counts: np.ndarray) -> float:
    """From the shortest half; infinite if that is one value, since a dummy says nothing about who is central."""
    low, high = shortest_half(ordered, counts)
    return (high - low) / SHORTEST_HALF if high - low > 1e-13 * abs(low) else np.inf


@borrowing
def _has_far_cells(gaps: np.ndarray, edge: float, reach: float) -> bool:
    """Whether the distances from the median jump by FAR_GAP anywhere beyond `edge`."""
    if reach > REMOTE * edge:
        return True
    while reach > FAR_GAP * edge:
        following = edge
        for i in range(len(gaps)):
            following = max(following, gaps[i] if gaps[i] <= FAR_GAP * edge else 0.0)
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
    if not 1 / LARGEST < high - low < LARGEST:
        return False
    buckets = np.empty(m, np.uint64)
    starts = np.zeros(m + 2, np.int64)
    per_width = (m - 1) / (high - low)
    for i in range(m):
        buckets[i] = int((column[i] - low) * per_width)
        starts[buckets[i] + np.uint64(1)] += 1
    n_comparisons = 0
    for k in range(m):
        n_comparisons += starts[k + 1] * starts[k + 1]
        starts[k + 1] += starts[k]
    if n_comparisons > 40 * m:  # merging would be faster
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
def _add_distances(column: np.ndarray, table: Table, facts: Record, scratch: np.ndarray) -> tuple[float, bool]:
    """Add the squares of a column's robust z-scores to the distances. Returns its median, and whether it has any."""
    m = len(column)
    order = np.empty(m, np.int64)
    if m < 200 or not _sort_by_buckets(column, order):  # on few rows, buckets save nothing
        argsort(column, order, scratch)
    ordered = scratch[:m]
    counts = scratch[m : 2 * m]
    median = 0.0
    held = 0.0
    for i in range(m):
        ordered[i] = column[np.uint64(order[i])]
        counts[i] = table.counts[np.uint64(order[i])]
        median = ordered[i] if held < UPPER_HALF * table.total else median
        held += counts[i]
    deviation = robust_deviation(ordered, counts)
    reach = max(ordered[m - 1] - median, median - ordered[0])

    gaps = order.view(np.float64)
    tied = 0.0
    n_tied = 0
    for i in range(m):
        gaps[i] = abs(column[i] - median)
        table.distances[i] += (gaps[i] * (1 / deviation)) ** 2
        tied += table.counts[i] if gaps[i] == 0 else 0.0
        n_tied += gaps[i] == 0
    facts.has_levels |= reach > 0 and n_tied > 1 and tied >= 0.2 * table.total
    if not reach <= FAR_GAP * deviation * SHORTEST_HALF / 2 < np.inf:
        # A gap must come after most rows, and after more than a stray few of those off the median.
        rank = max(UPPER_HALF * table.total, tied + min(4, table.total // 4) + 0.5)
        if _has_far_cells(gaps, order_statistic(gaps, table.counts, rank, scratch), reach):
            facts.needs = Stage.PREPARE.value
    return median, deviation < np.inf


@borrowing
def _orthonormalise(table: Table, p: int, basis: np.ndarray, scratch: np.ndarray) -> float:
    """Gram and Schmidt's step for row p of Z, twice if it cancels. Returns the share of its length that is left."""
    column = table.Z[p]
    counted = scratch[: len(column)]
    overlaps = scratch[len(column) : len(column) + p]
    first = 0.0
    length = 0.0
    for turn in range(3):
        for i in range(len(column)):
            counted[i] = table.counts[i] * column[i] * (1 / table.total)
        length = np.sqrt(dot(counted, column))
        first = first if turn else length
        if p == 0 or turn == 2 or (turn == 1 and length > first / 2):
            break
        project(table.Z, counted, overlaps)
        subtract_fitted(table.Z, overlaps, column)
        for j in range(len(basis) - 1):
            basis[j, p] -= dot(overlaps, basis[j])
    for i in range(len(column)):
        column[i] *= 1 / length
    for j in range(len(basis) - 1):
        basis[j, p] /= length
    return length / first


@borrowing
def _constant_column(X: np.ndarray, rows: np.ndarray) -> int:
    """The first that is constant and not 0; or -1."""
    for j in range(X.shape[1]):
        i = 0
        while i < len(rows) and X[rows[i], j] == X[rows[0], j]:
            i += 1
        if i == len(rows) and X[rows[0], j] != 0:
            return j
    return -1


@borrowing
def _load_design(
    X: np.ndarray,
    rows: np.ndarray,
    is_robust: bool,
    precision: float,
    table: Table,
    facts: Record,
    basis: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Without an intercept, a constant column takes its part. Collinear columns get no row of Z."""
    m = len(rows)
    n_params = basis.shape[1]
    n_intercepts = n_params - X.shape[1]
    constant = 0 if n_intercepts else _constant_column(X, rows)
    for i in range(m):
        table.Z[0, i] = 1.0
        table.distances[i] = 0.0
    facts.has_constant = constant >= 0
    facts.least_pivot = 1.0
    if constant >= 0:
        value = 1.0 if n_intercepts else X[rows[0], constant]
        basis[constant, 0] = 1 / value
        basis[n_params, constant] = abs(value)

    p = int(constant >= 0)
    n_varied = 0
    for j in range(n_intercepts, n_params):
        if j == constant or p == m:
            continue
        column = table.Z[p]
        for i in range(m):
            column[i] = X[rows[i], j - n_intercepts]
        if is_robust:
            median, is_varied = _add_distances(column, table, facts, scratch)
            n_varied += is_varied
        else:
            median = order_statistic(column, table.counts, UPPER_HALF * table.total, scratch)
        reach = 0.0
        for i in range(m):
            reach = abs(column[i] - median) if abs(column[i] - median) > reach else reach
        centre = median if constant >= 0 else 0.0
        size = reach + abs(median - centre)
        if size == 0:
            continue
        for i in range(m):
            column[i] = (column[i] - centre) * (1 / size)
        for a in range(n_params):
            basis[a, p] = ((a == j) - centre * basis[a, 0]) / size
        pivot = _orthonormalise(table, p, basis, scratch)
        blur = 100 * precision * (reach + abs(median)) / size  # what the cells' own rounding could leave
        if not 1 / LARGEST < size < LARGEST or _COLLINEAR < pivot < max(_INDEPENDENT, blur):
            facts.needs = Stage.PREPARE.value
        if pivot > _COLLINEAR:
            facts.least_pivot = min(facts.least_pivot, pivot)
            basis[n_params, j] = abs(median) + reach / 4
            p += 1
    per_radius = 1 / core_radius(n_varied)
    for i in range(m):
        table.distances[i] = np.sqrt(table.distances[i]) * per_radius
    facts.rank = p
    if p < n_params:
        facts.findings = Flag.TOO_FEW_ROWS.value if p == m else Flag.COLLINEAR.value
    if p == 0 or p == m < n_params:
        facts.needs = Stage.PREPARE.value


@kernel
def standardise(block: Block, k: int) -> None:
    """Centre a table's y on its median if the model has a constant, and divide it by a positive spread."""
    facts = block.facts[k]
    table, rows, _ = unpack(block, k)
    y = table.y
    gaps = rows.residuals
    scratch = np.empty(2 * len(y))
    median = order_statistic(y, table.counts, UPPER_HALF * table.total, scratch)
    tied = 0.0
    for i in range(len(y)):
        gaps[i] = abs(y[i] - median)
        tied += table.counts[i] if gaps[i] == 0 else 0.0
        rows.left_out[i] = 0.0
    spread = order_statistic(gaps, table.counts, UPPER_HALF * table.total, scratch)
    if spread <= 1e-13 * abs(median):
        spread = abs(median)
    for i in range(len(y) if spread == 0 else 0):
        spread = gaps[i] if gaps[i] > 0 and not 0 < spread < gaps[i] else spread
    facts.median_share = tied / table.total
    facts.origin = origin = median * table.has_constant
    facts.spread = spread = (spread if spread > 0 else 1.0) + abs(median - origin)
    facts.rounding = 1e-13 + ROUNDING * abs(median) / spread
    n_clipped = 0
    for i in range(len(y)):
        y[i] = min(max((y[i] - origin) / spread, -LARGEST), LARGEST)
        n_clipped += abs(y[i]) == LARGEST
    if n_clipped:
        facts.needs = max(facts.needs, Stage.REFINE.value)


@kernel
def load(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    spans: np.ndarray,
    is_robust: bool,
    is_untyped: bool,
    precision: float,
    block: Block,
) -> None:
    """Fill the block. A row of `spans` has a table's first row of X, its first response, and its length.

    `weights` lie beside the responses, or are empty. Rows of weight 0, or with a cell that is not finite, are left
    out. Only a method that `is_robust` needs the distances, and has its far cells looked for. Where
    the weights' meaning `is_untyped`, fractions are not copies of rows.
    """
    most_rows = 0
    for k in range(len(spans)):
        most_rows = max(most_rows, spans[k, 2])
    n_params = block.models.shape[2]
    present = np.empty(most_rows, np.int64)
    counts = np.empty(most_rows)
    scratch = np.empty(2 * most_rows + n_params)
    is_complete = np.empty(len(X), np.bool_)
    for i in range(len(X)):
        probe = 0.0
        for j in range(X.shape[1]):
            probe += 0.0 * X[i, j]
        is_complete[i] = probe == 0

    for k in range(len(spans)):
        first = spans[k, 0]
        offset = spans[k, 1] - first
        m = 0
        is_shared = k > 0
        for i in range(first, first + spans[k, 2]):
            count = weights[i + offset] if len(weights) else 1.0
            if count > 0 and is_complete[i] and abs(y[i + offset]) < np.inf:
                is_shared = is_shared and present[m] == i and counts[m] == count
                present[m] = i
                counts[m] = count
                m += 1
        facts = block.facts[k]
        if m == 0:
            facts.findings = Flag.TOO_FEW_ROWS.value
            facts.needs = Stage.PREPARE.value
            continue
        if is_shared and block.facts[k - 1].n_rows == m and not block.facts[k - 1].needs:  # the last table's design
            block.facts[k] = block.facts[k - 1]
            start = (N_VECTORS - 2) * m  # the counts, the distances and Z
            copy(block.cells[k - 1, start:], block.cells[k, start:])
            for j in range(n_params + 1):
                copy(block.bases[k - 1, j], block.bases[k, j])
            table, rows, _ = unpack(block, k)
        else:
            total = total_of(counts[:m])
            facts.n_rows = m
            facts.rank = n_params
            for i in range(m if is_untyped else 0):
                facts.has_fractions |= counts[i] != np.rint(counts[i])
            are_copies = total >= m and not facts.has_fractions
            facts.total = total if are_copies else m
            table, rows, _ = unpack(block, k)
            for i in range(m):
                table.counts[i] = counts[i] if are_copies else counts[i] / total * m
            _load_design(X, present[:m], is_robust, precision, table, facts, block.bases[k], scratch)
        for i in range(m):
            table.y[i] = y[present[i] + offset]
            rows.positions[i] = present[i] + offset
        standardise(block, k)
