"""Pictures that show which rows a regression does not fit, and name them."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from .._input.alignment import check_indexes
from .._input.options import check_count
from .._input.sampling import draw_rows
from .._runtime.settings import entry_point
from ..estimation._covariance.mcd import cutoff, mcd_covariance
from ..regression._inference.result import Predicted, RegressionResult
from ..regression._model.effects import Effects
from ..regression._model.level_solver import LevelSolver
from ._canvas import GUIDE, axes, labelled, scatter
from ._regression import checked, replay

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LARGE_RESIDUAL = 2.5  # the cutoff of Rousseeuw and van Zomeren (1990)
_PROBES = 2000  # rows, which tell a measured column from a dummy


@entry_point
def qq(result: RegressionResult, *, labels: Any = None, n_labels: int = 5, ax: "Axes | None" = None) -> "Axes":
    """Draw the residuals, over their noise, against the quantiles of a Gaussian. Gaussian noise follows the line.

    The `n_labels` furthest outliers are named by `labels`, which has an entry for each row, or else by position.
    A row is one point, whatever its frequency or sampling weight.
    """
    result = checked(result)
    sizes = result._standardised()
    order = np.argsort(sizes)[: np.count_nonzero(~np.isnan(sizes))]
    expected = np.full(len(sizes), np.nan)
    ax = axes(ax)
    expected[order] = ndtri((np.arange(1, len(order) + 1) - 3 / 8) / (len(order) + 1 / 4))  # Blom's positions
    centre = _centre(sizes, result)
    names = _furthest(np.where(result.outliers, np.abs(sizes - centre), np.nan), labels, n_labels)
    scatter(ax, expected, sizes, result.outliers, names)
    ax.axline((0, centre), slope=1, color="black", linewidth=1)
    return labelled(ax, "Gaussian quantile", _residual_name(result))


@entry_point
def leverage(
    result: RegressionResult,
    X: ArrayLike,
    *,
    absorb: Any = None,
    labels: Any = None,
    n_labels: int = 10,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the residuals, over their noise, against the rows' robust distances in X (Rousseeuw and van Zomeren, 1990).

    Rows to the right of the guide have leverage: good between the two level guides, and bad outside them. The
    `n_labels` rows furthest beyond the guides are named by `labels`, or else by X's pandas index, or by position.

    X and `absorb` are as in `fit`. The distances are `mcd_covariance`'s, without the dummies and other columns
    that are mostly one value, and within the levels of absorbed factors.
    """
    check_indexes(X=X, labels=labels)
    result = checked(result)
    cells = _measured_columns(result, replay(result, X, absorb))
    sizes = result._standardised()
    distances = mcd_covariance(cells, nan_policy="omit").distances
    limit = cutoff(cells.shape[1])
    distances = np.minimum(distances, 1e300)
    centre = _centre(sizes, result)
    beyond = np.maximum(np.abs(sizes - centre) / _LARGE_RESIDUAL, distances / limit)
    labels = X.index if labels is None and hasattr(X, "iloc") else labels  # type: ignore[union-attr]
    names = _furthest(np.where(beyond > 1, beyond, np.nan), labels, n_labels)
    ax = axes(ax)
    scatter(ax, distances, sizes, result.outliers, names)
    ax.axvline(limit, **GUIDE)
    for side in (-1, 1):
        ax.axhline(centre + side * _LARGE_RESIDUAL * (result.scale > 0), **GUIDE)
    return labelled(ax, "robust distance in X", _residual_name(result))


def _measured_columns(result: RegressionResult, predicted: Predicted) -> np.ndarray:
    """Those of the design that a covariance can describe, less the absorbed effects. NaN in rows left out."""
    rows = predicted.rows
    present = ~np.isnan(predicted.fitted)
    drawn = draw_rows(rows.n, 1.0 * present, float(present.sum()), _PROBES, np.random.default_rng(0))
    probes = np.sort(rows.take(drawn), axis=0)
    is_varied = np.count_nonzero(np.diff(probes, axis=0), axis=0) > 1
    is_spread = (probes[(len(probes) - 1) // 2 :] > probes[: len(probes) // 2 + 1]).all(axis=0)
    chosen = np.flatnonzero(is_varied & is_spread & (result.coef != 0))  # a collinear column has 0
    if not len(chosen):
        raise ValueError("X has only dummies and columns that are mostly one value, so its rows have no distances")
    cells = rows.columns(chosen)
    if predicted.factors:
        # A trace of weight gives a mean to a level whose rows are all rejected.
        effects = Effects.of(predicted.factors, None)
        weights = present * np.maximum(result.weights, 1e-12)
        levels = LevelSolver(effects, weights)
        for column in cells.T:
            means = levels.solve(effects.sums(weights, np.ascontiguousarray(column))[:, None])[:, 0]
            column -= effects.add_product(means, np.zeros(rows.n))
    cells[~present] = np.nan
    return cells


def _centre(sizes: np.ndarray, result: RegressionResult) -> float:
    """Of the inliers' residuals: about 0, except for a quantile."""
    return float(np.nanmedian(sizes[~result.outliers]))


def _residual_name(result: RegressionResult) -> str:
    return "standardised residual" if result.scale > 0 else "residual"


def _furthest(sizes: np.ndarray, labels: Any, n_labels: int) -> dict[int, Any]:
    """The labels of the rows with the largest sizes. NaN is never chosen."""
    n_labels = 0 if n_labels == 0 else check_count("n_labels", n_labels)
    if labels is not None and (isinstance(labels, str) or len(labels) != len(sizes)):
        raise ValueError(f"labels must have an entry for each of the {len(sizes)} rows")
    labels = getattr(labels, "iloc", range(len(sizes)) if labels is None else labels)
    return {row: labels[row] for row in np.argsort(-sizes)[:n_labels].tolist() if not np.isnan(sizes[row])}
