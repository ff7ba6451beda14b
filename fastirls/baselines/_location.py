"""What the baselines for a mean share: their input, their coordinates and their result."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._input.arrays import as_rows
from .._iterate.driver import Run
from .._stats.scales import NORMAL_MAD, location_and_spread
from .._storage.rows import BLOCK_CELLS, Frame, Rows
from ..estimation._ending import FitOutcome, table_fields
from ..estimation._input import Observations, by_column, prepare, usual_reach
from ..estimation._result import MeanResult

FARTHEST = 1e100  # in spreads: cells are clipped here, so that their squares stay finite


def as_table(X: Any, nan_policy: str) -> Observations:
    return prepare(X, None, nan_policy, 0.2, np.random.default_rng(0))


def narrow_table(X: Any, nan_policy: str, name: str, most_columns: int) -> Observations:
    """For a method whose work grows exponentially with the columns."""
    d = as_rows(X).d
    if d > most_columns:
        raise ValueError(
            f"X has {d} columns, and the limit of {name} is {most_columns}, because its work grows exponentially "
            "with them; use robust_mean"
        )
    return as_table(X, nan_policy)


def column_medians(rows: Rows, chosen: np.ndarray) -> np.ndarray:
    return by_column(rows, chosen, lambda _, cells: 2 * np.median(cells / 2, axis=0))  # halves cannot overflow


def standardised(table: Observations) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The present rows less their column medians, over their MADs; and those medians and MADs."""
    cells = table.rows.take(np.flatnonzero(table.present))
    centre, spread = np.array([location_and_spread(column) for column in cells.T]).T
    spread = spread / NORMAL_MAD
    return np.clip((cells - centre) / spread, -FARTHEST, FARTHEST), centre, spread


def projections(points: np.ndarray, directions: np.ndarray) -> Iterator[np.ndarray]:
    """directions @ points.T, a few directions at a time."""
    batch = max(BLOCK_CELLS // len(points), 1)
    for first in range(0, len(directions), batch):
        yield directions[first : first + batch] @ points.T


def as_result(
    table: Observations,
    mean: np.ndarray,
    n_iter: int = 1,
    weights: np.ndarray | None = None,
    outliers: np.ndarray | None = None,
) -> MeanResult:
    """By default the rows weigh the same, and the outliers are the far ones, as for `geometric_median`."""
    distances = table.rows.row_norms(Frame(mean, np.ones(len(mean))))
    if outliers is None:
        outliers = table.present & (distances > usual_reach(table.median(distances), len(mean)))
    weights = table.shares(table.present) if weights is None else weights
    fields = table_fields(table, FitOutcome(Run(None, n_iter, True), weights, outliers), [distances])
    return MeanResult(mean=mean, **fields)
