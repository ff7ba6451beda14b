"""Store a result of every kind in today's format, with its answers: `python -m tests.stored.write`."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np

import fastirls
from fastirls._runtime.stored import Stored

_PROPERTIES = "names", "coef", "intercept", "stderr", "pvalues", "aic", "matrix"


def results():
    """Pairs of a result and the calls to make on it."""
    rng = np.random.default_rng(0)
    X, group = rng.standard_normal((60, 2)), np.arange(60) % 6
    y = X @ [2, -1] + rng.standard_normal(60) + 30 * (np.arange(60) < 5)
    counts = rng.poisson(np.exp(1 + X[:, 0] / 2))
    table = {"x": X[:, 0], "y": y, "count": counts, "group": group}
    new, rows = {"x": [0.0, 1.0]}, X[:3]
    intervals = [("predict", (rows,)), ("conf_int", ()), ("mean_interval", (rows,)), ("cov_params", ())]

    yield fastirls.robust_regression(X, y), [*intervals, ("predict_interval", (rows,))]
    yield fastirls.mm_regression(X, y, clusters=group), intervals
    yield fastirls.quantile_regression(X, y), [*intervals, ("predict_interval", (rows,))]
    yield fastirls.least_squares(X, y, absorb=group), [("conf_int", ())]
    yield fastirls.quantile_process(X, y, quantiles=[0.4, 0.6]), intervals[:2]
    yield fastirls.glm(X, counts, family="poisson"), intervals
    yield fastirls.robust_glm(X, counts, family="poisson"), intervals
    yield fastirls.fit_groups(X, y, group % 2), [("conf_int", ())]
    yield fastirls.fit_formula("y ~ x", table), [("predict", (new,)), ("predict_interval", (new,))]
    yield fastirls.fit_formula("count ~ x", table, solver=fastirls.glm, family="poisson"), [("predict", (new,))]
    yield fastirls.fit_formula("y ~ x", table, solver=fastirls.least_squares, by="group"), [("conf_int", ())]

    two_stages = {"endogenous": X[:, 1], "instruments": X[:, 1:] + rng.standard_normal((60, 2)) / 2, "clusters": group}
    yield fastirls.instrumental_regression(X[:, 0], y, **two_stages), intervals
    panel = {"unit": "group", "time": "year", "nan_policy": "omit", "solver": fastirls.least_squares}
    table |= {"year": np.arange(60) // 6, "z": two_stages["instruments"][:, 0], "w": X[:, 1]}
    yield fastirls.fit_formula("y ~ lag(x) | w ~ z", table, **panel), [("predict", (table,)), ("conf_int", ())]

    shape = np.random.default_rng(1).uniform(1, 2, 60)
    curve = fastirls.curve_fit(np.multiply, shape, 20 * shape + y - X @ [2, -1], [1])  # an f that any program has
    yield curve, [("predict", ([1.0, 2.0],)), ("conf_int", ()), ("predict_interval", ([1.5],))]
    yield fastirls.robust_lasso(X, y), intervals[:1]
    yield fastirls.fit_formula("y ~ x + w", table, solver=fastirls.robust_lasso), [("predict", (table,))]

    cloud = rng.standard_normal((80, 4)) * [3, 1, 1, 1]
    yield fastirls.robust_mean(cloud), []
    yield fastirls.robust_covariance(cloud), [("distance", (cloud[:3],)), ("cell_scores", (cloud[:3],))]
    yield fastirls.robust_pca(cloud, n_components=2), [("transform", (cloud[:3],))]
    yield fastirls.robust_sparse_pca(cloud, n_nonzero=1), []
    yield fastirls.robust_gradient_descent(lambda x: x - X, np.zeros(2)), []
    limits = {"gradient_lipschitz": 2, "hessian_lipschitz": 1, "gradient_tol": 0.01, "curvature_tol": 0.3}
    yield fastirls.robust_second_order(lambda x: x - X, lambda x, v: v + 0 * X, np.zeros(2), **limits), []
    A = rng.standard_normal((60, 3, 3))
    yield fastirls.robust_matrix_sensing(A, np.tensordot(A, np.ones((3, 3))), rank=1), []


def entry(result, calls):
    names = [field.name for field in dataclasses.fields(result) if not field.name.startswith("_")]
    lacking = ("stderr", "pvalues") if isinstance(result, fastirls.LassoResult) else ()
    names += [name for name in _PROPERTIES if name not in lacking and hasattr(result, name)]
    values = {name: getattr(result, name) for name in names}
    plain = {name: value for name, value in values.items() if name != "fits"}
    return result, plain, [(name, arguments, getattr(result, name)(*arguments)) for name, arguments in calls]


if __name__ == "__main__":
    stored = pickle.dumps([entry(*pair) for pair in results()])
    with Path(__file__).with_name(f"format_{Stored._format_version}.pickle").open("xb") as file:
        file.write(stored)
