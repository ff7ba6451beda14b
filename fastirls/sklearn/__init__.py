"""scikit-learn estimators. Needs the extra ``fastirls[sklearn]``.

Each passes its parameters to the function of the same kind, with `random_state` for `rng`, and keeps that
function's result in ``result_``. A regressor's `score` is R squared, which outliers in the test rows ruin:
select models with ``scoring="neg_median_absolute_error"``.

>>> import numpy as np
>>> from sklearn.pipeline import make_pipeline
>>> from sklearn.preprocessing import PolynomialFeatures
>>> x = np.arange(20.0)[:, None]
>>> y = x[:, 0] ** 2 + np.sin(9 * x[:, 0]) + 500 * (x[:, 0] % 5 == 0)
>>> model = make_pipeline(PolynomialFeatures(include_bias=False), RobustRegressor()).fit(x, y)
>>> np.flatnonzero(model[-1].outliers_)
array([ 0,  5, 10, 15])
"""

from typing import TYPE_CHECKING

from .._runtime.extras import require

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from ._generalised import GLM, RobustGLM, RobustLogisticRegression
from ._location import RobustCovariance, RobustEnvelope, RobustMean
from ._pca import RobustPCA
from ._regressors import (
    CRRRegressor,
    GradientIRLSRegressor,
    IRLSRegressor,
    LTSRegressor,
    MMRegressor,
    MRegressor,
    QuantileRegressor,
    RobustLasso,
    RobustRegressor,
    RobustSparseRegressor,
    StagedIRLSRegressor,
    TorrentRegressor,
)

__all__ = [
    "GLM",
    "CRRRegressor",
    "GradientIRLSRegressor",
    "IRLSRegressor",
    "LTSRegressor",
    "MMRegressor",
    "MRegressor",
    "QuantileRegressor",
    "RobustCovariance",
    "RobustEnvelope",
    "RobustGLM",
    "RobustLasso",
    "RobustLogisticRegression",
    "RobustMean",
    "RobustPCA",
    "RobustRegressor",
    "RobustSparseRegressor",
    "StagedIRLSRegressor",
    "TorrentRegressor",
]
