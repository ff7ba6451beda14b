"""Other packages' estimators, at their defaults. A regression's design starts with a column of ones."""

import numpy as np
import statsmodels.api as sm
from sklearn.covariance import MinCovDet
from sklearn.linear_model import HuberRegressor, LinearRegression, RANSACRegressor


def ransac(design, y):
    model = RANSACRegressor(LinearRegression(fit_intercept=False), random_state=0)
    return model.fit(design, y).estimator_.coef_


def ransac_in_sequence(X, y, n_models, threshold, **options):
    """Fit, remove the inliers, and repeat. X has no column of ones. Returns each fit's intercept and slopes."""
    models = []
    for _ in range(n_models):
        fit = RANSACRegressor(residual_threshold=threshold, random_state=0, **options).fit(X, y)
        models.append(np.append(fit.estimator_.intercept_, fit.estimator_.coef_))
        X, y = X[~fit.inlier_mask_], y[~fit.inlier_mask_]
    return models


def min_cov_det(X):
    return MinCovDet(random_state=0).fit(X).covariance_


FRAGILE_FITS = {
    "lstsq": lambda design, y: np.linalg.lstsq(design, y)[0],
    "normal equations": lambda design, y: np.linalg.solve(design.T @ design, design.T @ y),
}
REGRESSION_PEERS = {
    "RLM": lambda design, y: sm.RLM(y, design).fit().params,
    "QuantReg": lambda design, y: sm.QuantReg(y, design).fit().params,
    "HuberRegressor": lambda design, y: HuberRegressor(fit_intercept=False).fit(design, y).coef_,
    "RANSACRegressor": ransac,
}
