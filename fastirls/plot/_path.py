"""The picture of a lasso's path."""

from typing import TYPE_CHECKING

import numpy as np

from .._input.options import check_count
from .._runtime.settings import entry_point
from ..regression.sparse.lasso import LassoResult
from ._canvas import GUIDE, axes, check_kind, labelled

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@entry_point
def lasso_path(result: LassoResult, *, n_labels: int = 8, ax: "Axes | None" = None) -> "Axes":
    """Draw the coefficients against l1, with a guide at the chosen one, and `cv_error` dotted on a second scale.

    The legend names the first `n_labels` columns to enter the path.
    """
    check_kind(result, LassoResult)
    n_labels = 0 if n_labels == 0 else check_count("n_labels", n_labels)
    first = int(result.fit_intercept)
    coefs = result.params_path[:, first:]
    active = np.flatnonzero(coefs.any(axis=0))
    active = active[np.argsort((coefs[:, active] != 0).argmax(axis=0), kind="stable")]
    marker = "." if len(coefs) == 1 else ""
    ax = axes(ax)
    ax.plot(result.l1_path, coefs[:, active[n_labels:]], color="lightgrey", linewidth=0.7, marker=marker)
    for j in active[:n_labels]:
        name = result.names[first + j]
        ax.plot(result.l1_path, coefs[:, j], marker=marker, label=" " * name.startswith("_") + name)  # or it is hidden
    ax.axvline(result.l1, **GUIDE)
    ax.set_xscale("log" if result.l1_path[-1] > 0 else "linear")
    errors = ax.twinx()
    errors.plot(result.l1_path, result.cv_error, ":", color="black", marker=marker)
    errors.set_ylabel("cross-validated error")
    return labelled(ax, "l1", "coefficient")
