"""Many small fits in one call, and one small fit alone."""

import time

import numpy as np

import fastirls

from .common import Scored, Timed

SOLVERS = ["least_squares", "m_regression", "quantile_regression", "mm_regression", "robust_regression"]
N_FITS, N_ROWS, N_COLUMNS = 5000, 100, 3


def spoiled(n, m):
    """X and m responses whose slopes are all 1. A tenth of the cells is 20 too high."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, N_COLUMNS))
    return X, X.sum(1, keepdims=True) + rng.standard_normal((n, m)) + 20 * (rng.random((n, m)) < 0.1)


class ManyFits(Scored):
    params = (["columns", "groups", "rolling"], SOLVERS)
    param_names = ("layout", "solver")
    truth = np.ones(N_COLUMNS)

    def setup(self, layout, solver):
        n = {"columns": N_ROWS, "groups": N_FITS * N_ROWS, "rolling": N_FITS + N_ROWS - 1}[layout]
        X, Y = spoiled(n, N_FITS if layout == "columns" else 1)
        last = {"columns": [], "groups": [np.arange(n) // N_ROWS], "rolling": [N_ROWS]}[layout]
        fit = {"columns": fastirls.fit_columns, "groups": fastirls.fit_groups, "rolling": fastirls.fit_rolling}[layout]
        self.warm(lambda: fit(X, Y, *last, solver=getattr(fastirls, solver)).coef.mean(0))

    def track_fits_a_second(self, *_):
        start = time.perf_counter()
        self.run()
        return N_FITS / (time.perf_counter() - start)

    track_fits_a_second.unit = "fits/s"


class OneSmallFit(Timed):
    params, param_names = (SOLVERS,), ("solver",)

    def setup(self, solver):
        X, y = spoiled(N_ROWS, 1)
        self.warm(lambda: getattr(fastirls, solver)(X, y))
