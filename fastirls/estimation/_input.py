"""From the user's X and `sample_weight` to the table that estimators work on."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._input.alignment import align
from .._input.arrays import as_rows
from .._input.frames import column_labels
from .._input.missing import incomplete_rows, refuse_missing
from .._input.sampling import draw_rows
from .._runtime.threads import fold
from .._stats.scales import middle_value
from .._storage.dense import DenseRows
from .._storage.rows import BLOCK_CELLS, Frame, Rows
from .._storage.sparse import SparseRows

Part = TypeVar("Part")

# Heuristics.
_SAMPLE_ROWS = 255, 2047  # the fewest and the most, unless the outliers are nearly half
_FEW_ROWS = 128  # up to here, every group of neighbours can be tested


class Observations(NamedTuple):
    rows: Rows
    labels: tuple[str, ...] | None
    counts: np.ndarray  # how many rows each one stands for; 0 if it is absent
    present: np.ndarray  # a mask of the rows with a positive count
    sample: np.ndarray  # ascending indices of some rows, repeated in proportion to their counts
    centre: np.ndarray  # the sample's upper median in each column: one of its cells
    radii: np.ndarray  # each row's distance from the centre; NaN or infinite if it has a missing cell
    contamination: float  # the bound on the outliers' share that this fit assumes
    sample_weight: np.ndarray | None = None  # as given

    @property
    def n_present(self) -> int:
        return int(np.count_nonzero(self.present))

    @property
    def total(self) -> float:
        return float(self.counts.sum())

    def shares(self, kept: np.ndarray) -> np.ndarray:
        """The weights of the plain mean of the `kept` rows."""
        counts = self.counts * kept
        return np.asarray(counts / counts.sum())

    def median(self, values: np.ndarray) -> float:
        """The upper median of the sample's values, given one for each row."""
        return middle_value(values[self.sample])

    def bessel(self, weights: np.ndarray) -> float:
        """The factor that makes a covariance unbiased: that of `np.cov` with `fweights` if whole, else `aweights`."""
        given = self.sample_weight
        if given is not None and _is_whole(given):
            inverse_size = 1 / float(given @ (weights > 0))
        else:
            inverse_size = float(weights @ weights)
        return 1 / (1 - inverse_size) if inverse_size < 1 else 1.0


def prepare(
    X: Any,
    sample_weight: Any,
    nan_policy: str,
    contamination: float,
    rng: np.random.Generator,
    most_columns: float = np.inf,
) -> Observations:
    """Check the input and find its rough centre, in one pass and one sample if no cell is missing."""
    rows = as_rows(X)
    labels = column_labels(X)
    if rows.n == 0 or rows.d == 0:
        raise ValueError(f"X has no {'rows' if rows.n == 0 else 'columns'}: its shape is {(rows.n, rows.d)}")
    if rows.d > most_columns:
        raise ValueError(f"X has {rows.d} columns, and the limit is {most_columns}; robust_pca has none")
    given = align(X, rows, nan_policy, sample_weight=sample_weight).sample_weight
    if given is not None and not given.any():
        raise ValueError("sample_weight is zero in every row")
    table = survey(rows, np.ones(rows.n) if given is None else as_counts(given), contamination, rng)
    if not np.isfinite(table.radii[table.present]).all():
        incomplete = incomplete_rows(rows) & table.present
        if nan_policy == "raise" and incomplete.any():
            refuse_missing(rows, labels, int(incomplete.argmax()))
        if np.array_equal(incomplete, table.present):
            raise ValueError("every row of X has a missing value, so nan_policy='omit' leaves no rows")
        table = survey(rows, as_counts(table.counts * ~incomplete), contamination, rng)
    return table._replace(labels=labels, sample_weight=given)


def as_counts(weights: np.ndarray) -> np.ndarray:
    """Weights as numbers of independent rows, which is the evidence that a test for outliers may use.

    Whole numbers are that already if 1 is common among them. Others, such as a survey's, are scaled to average 1.
    """
    positive = weights[weights > 0]
    if _is_whole(positive) and 4 * np.count_nonzero(positive == 1) >= len(positive):
        return weights
    return np.asarray(weights / positive.mean())


def _is_whole(weights: np.ndarray) -> bool:
    return np.array_equal(weights, np.rint(weights))


def has_few_rows(n: int, d: int) -> bool:
    """Whether the rows are better seen through their n x n inner products than through their covariance."""
    return n <= min(_FEW_ROWS, 2 * d)


def survey(rows: Rows, counts: np.ndarray, contamination: float, rng: np.random.Generator) -> Observations:
    """The table of these rows, without checks."""
    needed = (2.5 / (0.5 - contamination)) ** 2  # inliers are the sample's majority by five standard errors
    size = max(np.clip(2 * BLOCK_CELLS // rows.d, *_SAMPLE_ROWS), needed)
    present = counts > 0
    # Among few rows each has one vote, so that none can capture the centre by claiming a large weight.
    sample = draw_among(present if has_few_rows(int(present.sum()), rows.d) else counts, int(size), rng)
    centre = by_column(rows, sample, lambda _, cells: row_medians(cells.T))

    def norms(columns: slice, cells: np.ndarray) -> np.ndarray:
        return DenseRows(cells).row_norms(Frame(centre[columns], np.ones(cells.shape[1])))

    if has_few_rows(rows.n, rows.d):  # a pass would pack 16 whole rows at a time, which is most of X
        radii = fold_strips(rows, np.arange(rows.n), norms, lambda first, second: np.hypot(first, second))
    else:
        radii = rows.row_norms(Frame(centre, np.ones(rows.d)))
    return Observations(rows, None, counts, present, sample, centre, radii, contamination)


def fold_strips(
    rows: Rows, chosen: np.ndarray, task: Callable[[slice, np.ndarray], Part], combine: Callable[[Part, Part], Part]
) -> Part:
    """Combine `task(columns, cells)` over the `chosen` rows, a few columns at a time. Each gets a float64 copy."""
    if len(chosen) * rows.d <= 4 * BLOCK_CELLS:
        return task(slice(0, rows.d), rows.take(chosen))
    width = max(BLOCK_CELLS // len(chosen), 1)
    if rows.n > 16 * len(chosen) or isinstance(rows, SparseRows):
        rows = rows.subset(chosen)
        chosen = np.arange(len(chosen))

    def run(start: int) -> Part:
        stop = min(start + width, rows.d)
        return task(slice(start, stop), np.asarray(rows.column_range(start, stop)[chosen], np.float64))

    return fold(run, range(0, rows.d, width), combine)


def by_column(rows: Rows, chosen: np.ndarray, task: Callable[[slice, np.ndarray], np.ndarray]) -> np.ndarray:
    """`fold_strips` for a task whose last axis runs over the strip's columns."""
    parts: list[np.ndarray] = fold_strips(rows, chosen, lambda columns, cells: [task(columns, cells)], operator.iadd)
    return np.hstack(parts)


def draw_among(counts: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Ascending indices of at most `size` rows, in proportion to their counts. A mask counts as 0 and 1."""
    present = np.flatnonzero(counts)
    positive = counts[present]
    if (positive == positive[0]).all():
        return present[draw_rows(len(present), None, len(present), size, rng)]
    positive = positive / min(positive.mean(), 1)  # light rows that are drawn from alone still count
    total = float(positive.sum())
    size = size if _is_whole(positive) else min(size, 2 * len(present))  # more would only be copies
    return present[draw_rows(len(present), positive, total, size, rng)]


def row_medians(values: np.ndarray) -> np.ndarray:
    """The upper median of each row."""
    values = np.array(values, order="C")
    middle = values.shape[1] // 2
    values.partition(middle)
    return values[:, middle].copy()


def usual_reach(typical: float, d: int) -> float:
    """A distance from the centre that spherical, Gaussian rows with this median distance never reach."""
    return float(typical * (2 + 8 / d**0.5))
