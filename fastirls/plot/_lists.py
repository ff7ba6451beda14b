"""Pictures of a list of fits."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._input.alignment import check_indexes
from .._input.arrays import as_vector, check_fitted_rows
from .._input.frames import column_labels
from .._runtime.settings import entry_point
from .._storage.rows import Frame
from ..estimation._result import MeanResult
from ..estimation._whitening import models_about
from ..regression._inference.result import RegressionResult
from ._canvas import axes, labelled, scatter_groups
from ._regression import curve, replay

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@entry_point
def models(
    results: Sequence[RegressionResult], X: ArrayLike, y: ArrayLike | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the fits of `list_regression`, each with its rows in a colour of its own.

    With one variable it draws y against that, and each fit across its rows. Otherwise it draws y against the
    fitted value of each row's model, or of the nearest one. X is as in `fit`; y is by default the fitted response.
    """
    check_indexes(X=X, y=y)
    _check_list(results, RegressionResult, "list_regression")
    predictions = [replay(result, X, None) for result in results]
    fitted = np.array([each.fitted for each in predictions])
    members = [~result.outliers & (result.weights > 0) for result in results]
    misses = np.nan_to_num(np.abs([result.residuals for result in results]), nan=np.inf)
    own = np.where(members, -1.0, misses).argmin(0), np.arange(fitted.shape[1])
    response = (fitted + [result.residuals for result in results])[own]
    if y is not None:
        response = np.where(np.isnan(response), np.nan, as_vector(y, "y", len(response)))
    variable = results[0]._variable(X, predictions[0])
    name, x = variable or ("fitted value", fitted[own])

    ax = axes(ax)
    colours = scatter_groups(ax, x, response, members, "model")
    for result, rows, values, colour in zip(results, members, fitted, colours, strict=True):
        if variable is not None and rows.any():
            ax.plot(*curve(result, x, values, x[rows].min(), x[rows].max()), color=colour, linewidth=1)
    return labelled(ax, name, (column_labels(y) or (results[0]._response or "y",))[0])


@entry_point
def groups(results: Sequence[MeanResult], X: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the means of `list_mean` as stars, each with its rows in a colour of its own.

    X is what was fitted. Beyond two columns, the rows are projected on the plane in which the means differ most.
    """
    _check_list(results, MeanResult, "list_mean")
    rows, _ = results[0]._new_rows(X, "omit")
    check_fitted_rows(rows, len(results[0].weights))
    means = np.array([result.mean for result in results])
    if rows.d == 1:
        x = rows.column(0)
        y = np.arange(rows.n, dtype=float)
        stars = [means[:, 0], np.full(len(means), rows.n / 2)]
        names = results[0].names[0], "row"
    elif rows.d == 2:
        x = rows.column(0)
        y = rows.column(1)
        stars = list(means.T)
        names = results[0].names[0], results[0].names[1]
    else:
        offsets = means - means[0]
        spread = (offsets - offsets.mean(0)) / (np.abs(offsets).max() or 1.0)
        plane = np.linalg.svd(np.vstack([spread, 1e-6 * np.eye(2, rows.d)]), full_matrices=False)[2][:2]
        x, y = rows.products(Frame(means[0], np.ones(rows.d)), models_about(np.zeros(rows.d), plane))
        stars = list(plane @ offsets.T)
        names = "first direction", "second direction"

    ax = axes(ax)
    colours = scatter_groups(ax, x, y, [result.weights > 0 for result in results], "group")
    ax.scatter(stars[0], stars[1], s=150, c=colours, marker="*", edgecolors="black", zorder=3)
    return labelled(ax, *names)


def _check_list(results: Any, kind: type, source: str) -> None:
    if not isinstance(results, Sequence) or not all(isinstance(each, kind) for each in results):
        raise TypeError(f"this plot takes a list of {kind.__name__}, as {source} returns it")
    if not results:
        raise ValueError("the list is empty, so there is nothing to draw")
