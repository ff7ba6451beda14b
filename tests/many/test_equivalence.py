"""A batch is the single call, repeated: its estimates, errors, statuses and refusals."""

import inspect

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastirls as fi
from fastirls._runtime.warnings import collected

SOLVERS = [
    (fi.robust_regression, {}),
    (fi.robust_regression, {"contamination": 0.1}),
    (fi.least_squares, {}),
    (fi.least_squares, {"l1": 2.0, "l2": 1.0}),
    (fi.m_regression, {}),
    (fi.m_regression, {"loss": "cauchy", "max_iter": 3}),
    (fi.mm_regression, {"efficiency": 0.85}),
    (fi.lts_regression, {"contamination": 0.25}),
    (fi.lts_regression, {"reweight": False}),
    (fi.quantile_regression, {"quantile": 0.37}),
    (fi.irls, {"p": 1.5}),
    (fi.staged_irls, {}),
    (fi.gradient_irls, {}),
    (fi.torrent, {}),
    (fi.crr, {}),
    (fi.robust_sparse_regression, {"n_nonzero": 1}),
    (fi.glm, {"family": "gamma"}),
    (fi.robust_glm, {"family": "gamma"}),
]
ERRORS = [
    *({"cov_type": kind} for kind in (None, "classical", "HC0", "HC1", "HC2", "HC3", "sandwich")),
    {"cov_type": "bootstrap", "n_boot": 5},
    {"lags": 2},
    {"clusters": np.arange(45) % 7},
    {"clusters": np.arange(45) % 7, "cov_type": "CR2"},
    {"clusters": np.zeros(45)},
    {"lags": 2, "unit": np.arange(45) % 3, "time": np.arange(45) // 3 * 5, "absorb": np.arange(45) % 3},
    {"absorb": np.arange(45) % 3},
    {"offset": np.arange(45) / 45},
]
WEIGHTS = [
    {},
    {"sample_weight": np.arange(45) % 4},
    *(
        {"sample_weight": 1.5 + np.cos(np.arange(45)), "weight_type": kind}
        for kind in (None, *["frequency", "precision", "sampling"])
    ),
]
TROUBLES = ["none", "none", "outliers", "collinear", "missing", "code", "exact", "constant"]


def table(rng, trouble):
    X = rng.standard_normal((45, 2))
    y = 20 + X @ [1, -2] + rng.standard_normal(45) * (trouble != "exact")
    if trouble == "outliers":
        y[:9] += 30
    elif trouble == "collinear":
        X[:, 1] = 3 * X[:, 0]
    elif trouble == "missing":
        y[1], X[2, 0] = np.nan, np.inf
    elif trouble == "code":
        X[:2, 1] = -9999
    elif trouble == "constant":
        y[:] = 4
    return X, y


def outcome(call):
    with collected():
        try:
            return call()
        except ValueError as error:
            return error


def assert_equal(many, k, single):
    if isinstance(single, ValueError):
        assert isinstance(many, ValueError) or (np.isnan(many.params[k]).all() and many.status[k] == "broke down")
        return
    assert many.status[k] == single.status and many.converged[k] == single.converged
    assert_allclose(many.params[k], single.params, rtol=1e-6, atol=1e-7)
    assert_allclose([many.scale[k], many.n_obs[k]], [single.scale, single.n_obs], rtol=1e-6)
    with collected():
        for name in "stderr", "pvalues" if single.scale else "stderr":
            expected = np.nan if single.cov_type is None else getattr(single, name)
            assert_allclose(getattr(many, name)[k], expected, rtol=1e-5, atol=1e-9, err_msg=name)


@settings(max_examples=400)
@given(
    st.integers(0, 99),
    st.sampled_from(SOLVERS),
    st.sampled_from(ERRORS),
    st.sampled_from(WEIGHTS),
    st.sampled_from(TROUBLES),
    st.booleans(),
)
def test_a_batch_is_the_single_call(seed, method, errors, weights, trouble, fit_intercept):
    solver, own = method
    options = own | errors | weights | {"fit_intercept": fit_intercept, "nan_policy": "omit"}
    options = {name: value for name, value in options.items() if name in inspect.signature(solver).parameters}
    rng = np.random.default_rng(seed)
    tables = [table(rng, "none"), table(rng, trouble)]
    singles = [outcome(lambda X=X, y=y: solver(X, y, **options)) for X, y in tables]

    X, y = map(np.concatenate, zip(*tables, strict=True))
    doubled = {name: np.tile(value, 2) if np.ndim(value) else value for name, value in options.items()}
    groups = outcome(lambda: fi.fit_groups(X, y, np.arange(90) // 45, solver=solver, **doubled))
    for k, single in enumerate(singles):
        assert_equal(groups, k, single)
    assert_equal(outcome(lambda: fi.fit_columns(*tables[1], solver=solver, **options)), 0, singles[1])
    assert_equal(outcome(lambda: fi.fit_rolling(*tables[1], 45, solver=solver, **options)), 0, singles[1])
