"""Pictures of any solver or estimator."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._input.arrays import as_vector
from .._runtime.settings import entry_point
from .._stats.scales import weighted_norm
from ._canvas import axes, labelled, scatter

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@entry_point
def weights(result: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each row's weight, with the outliers marked. It takes the result of any solver or estimator."""
    ax = axes(ax)
    scatter(ax, np.arange(len(result.weights), dtype=float), result.weights, result.outliers, margin=np.inf)
    return labelled(ax, "row", "weight")


@entry_point
def convergence(
    estimates: Sequence[ArrayLike],
    *,
    truth: ArrayLike | None = None,
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each iterate's distance from `truth`, or else from the last iterate, on a log scale.

    Collect the `estimates` with ``callback=lambda iteration, estimate: estimates.append(estimate)``.
    Give each run a `label` to compare several on one `ax`.
    """
    path = np.array([np.ravel(estimate) for estimate in estimates], np.float64)
    if not len(path):
        raise ValueError("estimates is empty; fill it from a solver's callback")
    goal = path[-1] if truth is None else as_vector(np.ravel(truth), "truth", path.shape[1], "entry of an estimate")
    distances = np.array([weighted_norm(estimate - goal, None) for estimate in path])
    ax = axes(ax)
    ax.plot(np.arange(1, len(path) + 1), np.where(distances > 0, distances, np.nan), marker=".", label=label)
    if distances.any():
        ax.set_yscale("log")
    ax.locator_params("x", integer=True)
    return labelled(ax, "iteration", "distance from the last iterate" if truth is None else "error")
