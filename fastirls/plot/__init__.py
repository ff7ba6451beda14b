"""Pictures of a fit. Needs the extra ``fastirls[plot]``.

Each function draws on `ax`, or on pyplot's current axes, and returns it. Outliers so far out that they would
flatten the picture are drawn on its edge, as triangles.
"""

from ._diagnostics import leverage, qq
from ._general import convergence, weights
from ._lists import groups, models
from ._multivariate import distances, outlier_map
from ._path import lasso_path
from ._process import quantile_process
from ._regression import fit, residuals

__all__ = [
    "convergence",
    "distances",
    "fit",
    "groups",
    "lasso_path",
    "leverage",
    "models",
    "outlier_map",
    "qq",
    "quantile_process",
    "residuals",
    "weights",
]
