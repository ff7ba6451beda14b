"""Pictures of a regression's fit."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._input.alignment import check_indexes
from .._input.arrays import as_vector
from .._input.frames import column_labels, is_lazy
from .._runtime.settings import entry_point
from ..regression._inference.result import Predicted, RegressionResult
from ._canvas import axes, check_kind, labelled, scatter

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CURVE_POINTS = 300
_ROUNDING = 1e-9  # of a response that is a fitted value plus a residual, relative to a typical one


@entry_point
def fit(
    result: RegressionResult,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    absorb: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the data and the fit, with the outliers marked: y against X's one variable, or else against the fit.

    X, y and `absorb` are those that were fitted; after `fit_formula`, X is its `data`, and a variable may enter
    through any transforms. Without y it draws the response as it was fitted, such as ``np.log(y)``. Given the
    column before that transform, it draws the curve in that column's units.
    """
    check_indexes(X=X, y=y)
    result = checked(result)
    predicted = replay(result, X, absorb)
    fitted = result._mean(predicted.fitted)
    variable = result._variable(X, predicted)
    response = fitted + result.residuals
    name = result._response or "y"
    to_units: Callable[[np.ndarray], np.ndarray] = np.asarray
    if y is not None:
        given = np.where(np.isnan(fitted), np.nan, as_vector(y, "y", len(fitted)))
        slack = _ROUNDING * (np.abs(fitted) + np.abs(response))
        if not (np.abs(given - response) > slack).any():
            response = given
            name = (column_labels(y) or (name,))[0]
        elif variable is not None and (inverse := _inverse_transform(response, given)) is not None:
            response = given
            name = (column_labels(y) or "y")[0]
            to_units = inverse

    ax = axes(ax)
    x_name, x = variable or ("fitted value", fitted)
    scatter(ax, x, response, result.outliers)
    along = np.array(ax.get_xlim())
    line = along
    if variable is not None:
        along, line = curve(result, x, fitted, *along)
    ax.plot(along, to_units(line), color="black", linewidth=1, label="fit", scalex=False, scaley=False)
    return labelled(ax, x_name, name)


@entry_point
def residuals(result: RegressionResult, X: ArrayLike, *, absorb: Any = None, ax: "Axes | None" = None) -> "Axes":
    """Draw the residuals against the fitted values, with the outliers marked. X and `absorb` are as in `fit`."""
    result = checked(result)
    fitted = replay(result, X, absorb).fitted
    ax = axes(ax)
    scatter(ax, result._mean(fitted), result.residuals, result.outliers)
    ax.axhline(0, color="black", linewidth=1)
    return labelled(ax, "fitted value", "residual")


def checked(result: Any) -> RegressionResult:
    """The result, with its vectors in memory."""
    check_kind(result, RegressionResult)
    return copy.copy(result) if is_lazy(result.residuals) else result  # as a pickle does, a copy computes them


def replay(result: RegressionResult, X: Any, absorb: Any) -> Predicted:
    """The fit at its own rows; NaN at those that it left out."""
    return result._predicted(X, ~np.isnan(result.residuals), absorb=absorb)


def curve(
    result: RegressionResult, x: np.ndarray, fitted: np.ndarray, left: float, right: float
) -> tuple[np.ndarray, np.ndarray]:
    """Over the rows that are in view. Where the fit has no value between them, as for a factor, it joins theirs."""
    in_view = (x >= left) & (x <= right) & ~np.isnan(fitted)
    x, first = np.unique(x[in_view], return_index=True)
    grid = np.union1d(np.linspace(x[0], x[-1], _CURVE_POINTS), x[:: -(-len(x) // _CURVE_POINTS)])
    try:
        return grid, result._curve(grid)
    except ValueError:
        return x, fitted[in_view][first]


def _inverse_transform(response: np.ndarray, y: np.ndarray) -> Callable[[np.ndarray], np.ndarray] | None:
    """From the fitted response back to y, interpolated between the rows. None unless each is monotone in the other."""
    from scipy.interpolate import PchipInterpolator  # slow to import

    known = np.isfinite(response) & np.isfinite(y)
    order = np.argsort(y[known])
    y = y[known][order]
    response = response[known][order]
    if len(y) and response[0] > response[-1]:
        y = y[::-1]
        response = response[::-1]
    steps = np.diff(response)
    slack = _ROUNDING * np.median(np.abs(response))
    if (steps < -slack).any() or not (steps > 2 * slack).any():
        return None
    distinct = np.append(True, np.diff(np.maximum.accumulate(response)) > 2 * slack)
    return PchipInterpolator(response[distinct], y[distinct], extrapolate=False)
