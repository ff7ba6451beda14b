"""What surrounds the solvers: scikit-learn's estimators, results, plots, losses and the generators of data."""

import numpy as np
from matplotlib.figure import Figure

import fastirls
from fastirls import datasets, losses, plot, sklearn

from .common import SHAPES, Timed, corrupted_regression

_OF_ROWS = ("predict", "mean_interval", "predict_interval", "distance", "cell_scores", "transform")
_OF_PARAMS = ("conf_int", "cov_params", "summary", "to_frame", "wald_test")


class Estimators(Timed):
    regressors = (
        *("RobustRegressor", "MRegressor", "MMRegressor", "LTSRegressor", "QuantileRegressor", "IRLSRegressor"),
        *("StagedIRLSRegressor", "GradientIRLSRegressor", "TorrentRegressor", "CRRRegressor", "RobustSparseRegressor"),
        "RobustLasso",
    )
    of_labels = ("GLM", "RobustGLM", "RobustLogisticRegression")
    params = ([*regressors, *of_labels, "RobustMean", "RobustCovariance", "RobustEnvelope", "RobustPCA"],)
    param_names = ("estimator",)

    def setup(self, name):
        X, y, _ = corrupted_regression("small", share=0.1)
        y = 1.0 * (y > 0) if name in self.of_labels else y
        estimator = getattr(sklearn, name)(**({"family": "binomial"} if name.endswith("GLM") else {}))
        self.warm(lambda: estimator.fit(X, y).predict(X) if hasattr(estimator, "predict") else estimator.fit(X))


class Results(Timed):
    """What users ask of a result, for all the rows that were fitted."""

    params = (
        [
            *(f"{fit}.{method}" for method in (*_OF_ROWS[:3], *_OF_PARAMS) for fit in ("regression", "glm")),
            *(f"{fit}.{method}" for method in ("predict", "conf_int", "to_frame") for fit in ("process", "batch")),
            *("covariance.distance", "covariance.cell_scores", "pca.transform"),
        ],
    )
    param_names = ("method",)

    def setup(self, name):
        rng, (fit, method) = np.random.default_rng(0), name.split(".")
        X = rng.standard_normal((100_000, 10))
        y = rng.poisson(np.exp(3 + X[:, 0] / 4))
        result = {
            "regression": lambda: fastirls.robust_regression(X, y),
            "glm": lambda: fastirls.glm(X, y, family="poisson"),
            "process": lambda: fastirls.quantile_process(X, y + rng.random(len(y))),
            "batch": lambda: fastirls.fit_columns(X[:1000], y.reshape(1000, -1)),
            "covariance": lambda: fastirls.robust_covariance(X),
            "pca": lambda: fastirls.robust_pca(X, n_components=3),
        }[fit]()
        given = [X] if method in _OF_ROWS else [["x1", "x2"]] if method == "wald_test" else []
        self.warm(lambda: getattr(result, method)(*given))


class Plots(Timed):
    """With the drawing."""

    params = (
        ["small", "tall"],
        [
            *("fit", "residuals", "qq", "leverage", "quantile_process", "weights", "convergence", "models", "groups"),
            *("distances", "outlier_map", "lasso_path"),
        ],
    )
    param_names = ("shape", "plot")

    def setup(self, shape, name):
        X, y, _ = corrupted_regression(shape)
        path = []
        fit = fastirls.robust_regression(X, y, callback=lambda _, params: path.append(params))
        arguments = {
            "fit": lambda: (fit, X, y),
            "residuals": lambda: (fit, X),
            "qq": lambda: (fit,),
            "leverage": lambda: (fit, X),
            "quantile_process": lambda: (fastirls.quantile_process(X, X[:, 0] + np.sin(y)),),
            "lasso_path": lambda: (fastirls.robust_lasso(X, y),),
            "weights": lambda: (fit,),
            "convergence": lambda: (path,),
            "models": lambda: ([fit], X, y),
            "distances": lambda: (fastirls.robust_covariance(X), X),
            "outlier_map": lambda: (fastirls.robust_pca(X, n_components=3),),
            "groups": lambda: (fastirls.list_mean(X, min_share=0.2), X),
        }[name]()
        self.warm(lambda: getattr(plot, name)(*arguments, ax=Figure().subplots()).figure.draw_without_rendering())


class Losses(Timed):
    params = (
        ["Huber", "Bisquare", "Hampel", "Cauchy", "Welsch"],
        ["rho", "psi", "psi_derivative", "weights", "from_efficiency"],
    )
    param_names = ("loss", "function")

    def setup(self, loss, function):
        residuals = np.random.default_rng(0).standard_t(3, SHAPES["tall"][0])
        call = getattr(getattr(losses, loss)(), function)
        self.warm(lambda: call(0.9 if function == "from_efficiency" else residuals))


class Generators(Timed):
    options = {
        "make_regression": {},
        "make_location": {},
        "make_covariance": {},
        "make_poisoned_regression": {},
        "make_sparse_location": {"n_nonzero": 3},
        "make_spiked": {"n_nonzero": 3},
        "make_matrix_sensing": {"rank": 2},
    }
    params = (list(options),)
    param_names = ("generator",)

    def setup(self, name):
        self.warm(lambda: getattr(datasets, name)(10_000, 20, **self.options[name]))
