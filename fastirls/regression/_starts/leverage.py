"""Rows that lie far out in X: sentinels, garbage, or a real and informative group."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._ending import Flag, announce
from ..._stats.scales import densest_point, location_and_spread, weighted_norm
from ..._storage.resident import least_distinct
from ...kernels._passes.row_terms import GIVEN, UNIT, RowTerm
from .._linalg.collinearity import factor_design, undetermined
from .._linalg.weighted_solve import WeightedSolve
from .._model.problem import MOST_COLUMNS, Problem, is_wide_sparse
from .._sample.load import FAR_GAP

# These were chosen on the accuracy suite.
_SENTINEL_GAP = 100.0
_ABSURD_GAP = 1e9
_MOST_CODES = 3  # in one column
_MOST_GROUPS = 16
_ROWS_LEFT = 10  # for each parameter, if codes in several columns take most rows


class Fence(NamedTuple):
    """Cells of a column that lie further than `limit` from `middle` are far."""

    column: int
    middle: float
    limit: float

    def distances(self, problem: Problem) -> np.ndarray:
        """From the middle, for every row; 0 for the absent ones."""
        distances = np.abs(problem.rows.column(self.column) - self.middle)
        return distances if problem.counts is None else np.where(problem.counts > 0, distances, 0.0)


def far_rows(problem: Problem) -> np.ndarray | None:
    """A mask of the rows with a cell beyond a gap. None if there are none, or too many to be the exception."""
    return _beyond(problem, _find_fences(problem, FAR_GAP), problem.majority)


def far_and_coded_rows(problem: Problem) -> tuple[np.ndarray | None, np.ndarray | None]:
    """`far_rows`, and those with a code and an ordinary or coded response. A far response may confirm a far cell."""
    fences = _find_fences(problem, FAR_GAP)
    far = _beyond(problem, fences, problem.majority)
    plain = problem.unscaled
    if (not fences and plain is problem) or (coded := sentinel_rows(plain)[0]) is None:
        return far, None
    middle, spread = location_and_spread(plain.sample.y)
    rows = np.flatnonzero(coded)
    y = np.asarray(plain.y[rows])
    coded[rows[(np.abs(y - middle) > FAR_GAP * spread) & ~_looks_like_code(y)]] = False
    return far, coded if coded.any() else None


def sentinel_rows(problem: Problem) -> tuple[np.ndarray | None, list[Fence]]:
    """The same for cells that are unmistakably codes, such as -9999. One valid row may lie as far out."""

    def is_code(fence: Fence) -> bool:
        distances = fence.distances(problem)
        beyond = distances > fence.limit
        far_cells = problem.rows.column(fence.column)[beyond]
        codes = least_distinct(far_cells, _MOST_CODES + 1)
        if not 0 < len(codes) <= _MOST_CODES:
            return False
        gaps = np.abs(codes - fence.middle) / distances[~beyond].max()
        cells = problem.sample.ordered[fence.column]
        most_usual = np.unique(cells[np.abs(cells - fence.middle) <= fence.limit], return_counts=True)[1].max()
        repeats = np.array([np.count_nonzero(far_cells == code) for code in codes])
        is_repeated = repeats > (2 if most_usual == 1 else most_usual * problem.n_present / len(cells))
        is_remote = (gaps > _SENTINEL_GAP) & (is_repeated | _looks_like_code(codes) | (gaps > _ABSURD_GAP))
        return bool((is_remote | (_looks_like_code(codes) & (repeats > 1))).all())  # such as an age of 999

    if not (near := _find_fences(problem, FAR_GAP)):
        return None, []
    fences = list({each.column: each for each in _find_fences(problem, _SENTINEL_GAP) + near if is_code(each)}.values())
    return _beyond(problem, fences, min(problem.majority, _ROWS_LEFT * problem.n_params)), fences


def _looks_like_code(values: np.ndarray) -> np.ndarray:
    """Nines, such as 99, 9998 or -999.25, and the ends of the integer types."""
    sizes = np.abs(values)
    shortfalls = 1 - sizes / 10 ** np.ceil(np.log10(sizes))
    is_end = np.abs(sizes[:, None] - 2.0 ** np.array([15, 16, 31, 32, 63, 64])).min(1) <= 1
    return np.asarray((sizes == 99) | ((shortfalls > 0) & (shortfalls < 1.1e-3)) | is_end)


def announced_sentinels(problem: Problem, solver: str) -> np.ndarray | None:
    """`sentinel_rows`, with a warning, for a solver that has no defence against leverage."""
    sentinels, fences = sentinel_rows(problem.unscaled)
    if sentinels is not None:
        columns = problem.unscaled.describe(np.array([1 + fence.column for fence in fences]))
        announce(Flag.SENTINELS, columns=columns, n_rows=np.count_nonzero(problem.counted(sentinels)), solver=solver)
    return sentinels


def _find_fences(problem: Problem, gap: float) -> list[Fence]:
    """Fences for the columns where a minority lies beyond a gap. Heavy tails have no gap, and get none."""
    ordered = problem.sample.ordered
    m = ordered.shape[1]
    low = ordered[:, m // 4]
    middle = ordered[:, m // 2]
    high = ordered[:, 3 * m // 4]
    reach = problem.survey.reach + high - low
    fences = []
    for j in np.flatnonzero(problem.survey.reach > gap * np.minimum(high - middle, middle - low)):
        if not _has_room_for_gap(ordered[j], middle[j], reach[j] / gap):
            continue
        distances = np.sort(np.abs(ordered[j] - middle[j]))
        distances = distances[distances > 1e-13 * abs(middle[j])]
        # The gap must come after most rows, after most distinct values, and after more than a stray few.
        first = max(len(distances) - (m + 1) // 2, min(4, m // 4))
        if len(distances) <= first:
            continue
        distinct = np.unique(distances)
        outer = distinct[distinct >= max(distances[first], distinct[(len(distinct) - 1) // 2])]
        limit = gap * outer[np.argmax(np.append(outer[1:] > gap * outer[:-1], True))]
        if limit < reach[j]:
            fences.append(Fence(int(j), middle[j], limit))
    return fences


def _has_room_for_gap(ordered: np.ndarray, middle: float, radius: float) -> bool:
    """Whether some cell off the middle lies within the radius. A dummy has none, which spares sorting its distances."""
    low, first = np.searchsorted(ordered, [middle - radius, middle])
    last, high = np.searchsorted(ordered, [middle, middle + radius], "right")
    return bool(low < first or last < high)


def _beyond(problem: Problem, fences: list[Fence], n_least: float) -> np.ndarray | None:
    """Never so many rows that X loses rank, or that fewer than `n_least` remain."""
    if not fences:
        return None
    far = np.zeros_like(problem.y, bool)
    for fence in fences:
        far |= fence.distances(problem) > fence.limit
    if (needed := needed_for_rank(problem, far)) is not None:
        # Their zeros are structural, as in an interaction. Any other far cell in those rows still counts.
        nonzero = np.zeros_like(far)
        for fence in fences:
            nonzero |= (fence.distances(problem) > fence.limit) & (problem.rows.column(fence.column) != 0)
        far &= nonzero | ~needed
        if (needed := needed_for_rank(problem, far)) is not None:
            far &= ~needed
    return far if 0 < problem.total_of(far) <= problem.total - n_least else None


def needed_for_rank(problem: Problem, left_out: np.ndarray) -> np.ndarray | None:
    """A mask of the rows that are left out, but lie outside the span of the others. None if there are none."""
    is_tall = problem.n_params < len(problem.sample.y) or is_wide_sparse(problem.rows)
    if not (is_tall and problem.rows.d <= MOST_COLUMNS and left_out.any()):
        return None
    few = problem.on_sample().without(left_out[problem.sample.indices])
    if not len(undetermined(few, factor_design(few))):
        return None
    rest = problem.without(left_out)
    if not len(lost := undetermined(rest, factor_design(rest))):
        return None

    # A mix of the lost columns, less its regression on the others, vanishes in the span of the remaining rows.
    direction = np.zeros(problem.size)
    direction[lost] = np.sqrt(np.arange(2, 2 + len(lost)))
    solve = WeightedSolve(replace(rest, y=problem.product(direction), offset=None))
    direction -= solve.step(np.zeros(problem.size), RowTerm(UNIT)).change
    rounding = np.full_like(problem.y, abs(direction[0]))
    problem.rows.add_magnitudes(direction[1 : len(problem.free)] * problem.frame.factor, rounding)
    gaps = np.abs(problem.product(direction))
    inside = np.where(rest.counts > 0, gaps, 0.0).max()  # type: ignore[operator]
    needed = left_out & (gaps > FAR_GAP * inside + problem.rows.precision**0.5 * rounding)
    return needed if needed.any() else None


def readmit_leverage_rows(sample: Problem, remote: np.ndarray, model: np.ndarray, cutoff: float) -> np.ndarray:
    """Move a model of the other rows, within its own uncertainty, so that it also fits groups of remote rows.

    Remote rows decide a coefficient by themselves, so the others must predict them: nothing moves
    unless most of them lie where the model could have predicted. Sentinels never return.
    """
    sentinels = sentinel_rows(sample)[0]
    waiting = remote.copy() if sentinels is None else remote & ~sentinels
    solve = WeightedSolve(sample)
    cutoff = 4 * cutoff + 16 * sample.rounding_level(model)
    fitted = ~remote & (np.abs(sample.residuals(model)) <= cutoff)
    for n_groups in range(_MOST_GROUPS):
        if not waiting.any():
            break
        solve.weights[:] = fitted
        step = solve.step(model, RowTerm(GIVEN))
        refit = model + step.change
        columns = step.factor.columns
        root = step.factor.root
        residuals = sample.residuals(refit)
        noise = weighted_norm(residuals, solve.weights) / max(fitted.sum() - len(columns), 1) ** 0.5
        rows = np.flatnonzero(waiting)
        rotated = sample.frame.apply(sample.sample.X[rows])[:, columns] @ root
        errors = np.sqrt(1 + np.einsum("ij,ij->i", rotated, rotated))  # of a prediction, over the noise
        agrees = (np.abs(residuals[rows]) <= (3.5 * noise + sample.rounding_level(refit)) * errors) & np.isfinite(
            errors
        )
        if np.count_nonzero(agrees) <= (len(rows) / 2 if n_groups == 0 else 0):
            break
        rows = rows[agrees]
        rotated = rotated[agrees]
        direction = rotated[np.argsort(errors[agrees])[len(rows) // 2]]  # the cheapest way to move a typical one
        slopes = rotated @ direction
        movable = np.isfinite(residuals[rows] / slopes)
        if not movable.any():
            break
        rows = rows[movable]
        slopes = slopes[movable]
        shift, members, _ = densest_point(residuals[rows] / slopes, cutoff / np.abs(slopes), np.ones(len(rows)))
        model = refit
        model[columns] += shift * (root @ direction)
        fitted[rows[members]] = True
        waiting[rows[members]] = False
    return model
