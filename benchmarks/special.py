"""Curves, lasso paths and lines with errors in both variables, each beside its peer. A fifth of y is shifted."""

import numpy as np
from scipy import optimize
from sklearn.linear_model import LassoCV

import fastirls

from .accuracy.curves import decay
from .common import Scored


def _shifts(n):
    return 20.0 * (np.arange(n) % 5 == 0)


class Curves(Scored):
    sizes = {"small": (100, 3), "long": (100_000, 3)}  # rows and parameters
    params = (list(sizes), ["curve_fit", "SciPy's curve_fit"])
    param_names = ("shape", "solver")

    def setup(self, shape, solver):
        n = self.sizes[shape][0]
        self.truth = np.array([10, 0.6, 2])
        x = np.linspace(0, 10, n)
        y = decay(x, *self.truth) + 0.2 * np.random.default_rng(0).standard_normal(n) + _shifts(n)
        fit = fastirls.curve_fit if solver == "curve_fit" else optimize.curve_fit
        self.warm(lambda: fit(decay, x, y, [5, 1, 0])[0])


class Lasso(Scored):
    sizes = {"wide": (100, 300), "very_wide": (200, 5000), "tall": (20_000, 200)}
    params = (list(sizes), ["robust_lasso", "LassoCV"])
    param_names = ("shape", "solver")

    def setup(self, shape, solver):
        n, d = self.sizes[shape]
        rng = np.random.default_rng(0)
        X, self.truth = rng.standard_normal((n, d)), 1.0 * (np.arange(d) < 5)
        y = X @ self.truth + 0.5 * rng.standard_normal(n) + _shifts(n)
        self.warm(lambda: LassoCV().fit(X, y).coef_ if solver == "LassoCV" else fastirls.robust_lasso(X, y).coef)


class Deming(Scored):
    sizes = {"small": (200, 1), "tall": (1_000_000, 1)}
    params = (list(sizes), ["deming_regression", "top axis of np.cov"])
    param_names = ("shape", "solver")

    def setup(self, shape, solver):
        n = self.sizes[shape][0]
        rng = np.random.default_rng(0)
        x, y = rng.normal(10, 3, n) + rng.standard_normal((2, n))
        y += _shifts(n)
        self.truth = np.ones(1)
        if solver == "deming_regression":
            self.warm(lambda: fastirls.deming_regression(x, y).coef)
        else:
            self.warm(lambda: np.divide(*np.linalg.eigh(np.cov(y, x))[1][:, -1]))
