"""When standard errors cannot be trusted: with too few clusters, or where one scale does not suit all rows.

If the noise grows along a skewed column, a robust fit rejects most of the rows that decide its coefficient, and rests
on the few that lie near it by chance. Its loss is then rough, and a sandwich sees only the nearest dip. Bad leverage
rows are rejected too, but they leave a gap; here the rows just past the cut already lie far out in the column.
"""

import numpy as np

from ..._input.arrays import describe_columns
from ..._runtime.settings import entry_point
from ..._stats.scales import CUT
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame
from .._model.problem import Problem


def degenerate_variance(problem: Problem, degenerate: np.ndarray) -> str:
    """The reason why these params have no clustered error."""
    columns = describe_columns(problem.labels, np.flatnonzero(degenerate) - problem.coordinates.fit_intercept)
    part = "cluster" if problem.study.clusters else "period"
    return (
        f"{columns} of X: single {part}s decide the coefficient, as when one {part} is treated, so the residuals "
        f"hide its noise and its error is NaN; it needs more {part}s in which the column varies"
    )


def unequal_noise(
    X: np.ndarray,
    labels: tuple[str, ...] | None,
    standardised: np.ndarray,
    counts: np.ndarray | None = None,
    ordered: np.ndarray | None = None,
) -> str:
    """What to tell whoever asks for the errors, if anything. `standardised` are the residuals in scales.

    `ordered` has the sorted columns, if they are at hand.
    """
    sizes = np.abs(standardised)
    near = (sizes > CUT) & (sizes <= 2 * CUT)
    if (np.count_nonzero(near) if counts is None else counts @ near) < 10:  # fewer show no pattern
        return ""
    copies = slice(None) if counts is None else np.arange(len(X)).repeat(counts.astype(np.intp))
    cells = np.asarray(X[copies], np.float64)
    columns = _noisy_columns(
        cells, np.sort(cells.T) if ordered is None else ordered, near[copies], ~(sizes[copies] <= CUT)
    )
    if not len(columns):
        return ""
    return (
        f"{describe_columns(labels, columns)} of X: the noise grows so fast along it that the fit rejects the rows "
        "that tell most, and these standard errors can be several times too small; transform y, pass precision "
        "weights, or use robust_regression"
    )


@entry_point
def _noisy_columns(X: np.ndarray, ordered: np.ndarray, near: np.ndarray, rejected: np.ndarray) -> np.ndarray:
    """Those in which the rejected rows hold most of the spread, and most of the near ones lie in the outer quarter."""
    middle = ordered[:, len(X) // 2].copy()
    frame = Frame(middle, 1 / np.maximum(ordered[:, -1] - middle, middle - ordered[:, 0]))
    is_lost = DenseRows(X).column_squares(frame, rejected - 0.5)[1:] > 0
    distances = np.abs(X[:, is_lost] - middle[is_lost])
    is_outer = distances[near] > np.quantile(distances, 0.75, axis=0)
    return np.asarray(np.flatnonzero(is_lost)[is_outer.mean(axis=0) > 0.5])
