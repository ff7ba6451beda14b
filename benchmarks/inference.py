"""Kinds of standard error, absorbed effects, instruments and the quantile process."""

import numpy as np
import pandas as pd

import fastirls

from .common import SHAPES, Scored, Timed, corrupted_regression


class Errors(Timed):
    """The difference from "unasked" is the price of each kind."""

    params = (
        list(SHAPES),
        ["least_squares", "m_regression"],
        ["unasked", "HC1", "HC3", "one way", "CR2", "two ways", "lags"],
    )
    param_names = ("shape", "solver", "kind")

    def setup(self, shape, solver, kind):
        X, y, _ = corrupted_regression(shape)
        labels = np.random.default_rng(1).integers([len(y) // 50, 30], size=(len(y), 2))
        kinds = {"unasked": {}, "one way": {"clusters": labels[:, 0]}, "two ways": {"clusters": labels}}
        options = (kinds | {"lags": {"lags": 10}, "CR2": {"clusters": labels[:, 0], "cov_type": "CR2"}}).get(
            kind, {"cov_type": kind}
        )
        self.warm(lambda: getattr(fastirls, solver)(X, y, **options).stderr)


class Bootstrap(Timed):
    params = (["least_squares", "robust_regression", "quantile_regression"],)
    param_names = ("solver",)

    def setup(self, solver):
        X, y, _ = corrupted_regression("small")
        self.warm(lambda: getattr(fastirls, solver)(X, y, cov_type="bootstrap").stderr)


class Absorbed(Scored):
    """Fifty rows for each firm, and thirty years, through a formula."""

    sizes = {"small": 10_000, "tall": 1_000_000}
    params = (list(sizes), ["least_squares", "m_regression", "robust_regression"])
    param_names = ("shape", "solver")

    def setup(self, shape, solver):
        rng, n, self.truth = np.random.default_rng(0), self.sizes[shape], np.arange(5.0)
        X, firm, year = rng.standard_normal((n, 5)), rng.integers(n // 50, size=n), rng.integers(30, size=n)
        y = X @ self.truth + np.sin(firm) + year / 10 + rng.standard_normal(n) + 30 * (rng.random(n) < 0.1)
        data = pd.DataFrame(X, columns=list("abcde")).assign(y=y, firm=firm, year=year)
        self.warm(lambda: fastirls.fit_formula("y ~ . | firm + year", data, solver=getattr(fastirls, solver)).coef)


class Instruments(Timed):
    """One endogenous column, and two instruments."""

    params = (list(SHAPES), [False, True])
    param_names = ("shape", "robust")

    def setup(self, shape, robust):
        X, y, _ = corrupted_regression(shape)
        Z = X[:, :1] + np.random.default_rng(1).standard_normal((len(y), 2))
        self.warm(lambda: fastirls.instrumental_regression(X, y, endogenous=0, instruments=Z, robust=robust).stderr)


class QuantileProcess(Timed):
    """The nine deciles."""

    def setup(self, shape):
        X, y, _ = corrupted_regression(shape, share=0)
        self.warm(lambda: fastirls.quantile_process(X, y))
