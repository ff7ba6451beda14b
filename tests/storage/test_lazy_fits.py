"""Fits whose y is a Dask array: the same numbers, with no vector over the rows on the client."""

import pickle
import warnings

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastirls
from fastirls._storage.resident import Resident

pytestmark = pytest.mark.slow

N = 24_000
SOLVERS = {
    "least_squares": fastirls.least_squares,
    "default": fastirls.robust_regression,
    "huber": fastirls.m_regression,
    "bisquare": lambda *data, **options: fastirls.m_regression(*data, loss="bisquare", **options),
}


def table(case):
    rng = np.random.default_rng(0)
    X, noise, options = rng.standard_normal((N, 3)), rng.standard_normal(N), {}
    if case == "levels":
        X[:, 1], X[:, 2] = rng.random(N) < 0.3, np.arange(N) % 4000 == 5
        noise[[5, 4005, 8005, 12005]] += 40
    if case == "collinear":
        X[:, 2] = X[:, 0] + X[:, 1]
    if case == "nearly collinear":
        X[:, 2] = X[:, 0] + 1e-6 * X[:, 2]
    if case == "ones":
        X[:, 0], options["fit_intercept"] = 1, False
    y = 1 + X @ [1, 2, 3] + noise * (case != "exact") + 30 * (rng.random(N) < 0.05)
    if case == "leverage":
        X[::10] = X[::10] + 5
    if case == "pile":
        y = np.maximum(y, np.quantile(y, 0.6))
    if case == "sentinels":
        X[::50, 1] = -9999
    if case in ("missing", "ones", "precision"):
        X[7, 1], y[20_000], options["nan_policy"] = np.nan, np.inf, "omit"
    if case in ("frequency", "precision", "sampling", "doubtful"):
        options["sample_weight"] = rng.integers(0, 4, N) / (1 if case == "frequency" else 3)
        options["weight_type"] = None if case == "doubtful" else case
    return X, y, options | {"HC3": {"cov_type": "HC3"}, "lasso": {"l1": 5000.0}}.get(case, {})


CASES = ["plain", "levels", "collinear", "nearly collinear", "ones", "exact", "sentinels", "missing", "HC3", "lasso"]
CASES += ["leverage", "pile", "frequency", "precision", "sampling", "doubtful"]


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="sync"):
        yield


def heard(solver, X, y, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = solver(X, y, **options)
        return fit, None if fit.cov_type is None else fit.stderr, [str(each.message) for each in caught]


def assert_same_fit(solver, X, y, options, lazy_options, atol=1e-9):
    expected, errors, messages = heard(solver, X, y, **options)
    lazy = da.from_array(X, (9000, 2)), da.from_array(y, 7000)
    fit, lazy_errors, lazy_messages = heard(solver, *lazy, **lazy_options)
    assert (lazy_messages, fit.status, fit.cov_type) == (messages, expected.status, expected.cov_type)
    assert_allclose(fit.params, expected.params, 1e-6, atol)
    assert_allclose([fit.scale, fit.n_obs, fit.r_squared], [expected.scale, expected.n_obs, expected.r_squared], 1e-6)
    if errors is not None:
        assert_allclose(lazy_errors, errors, 1e-5)
    more = ["fitted", "linear_predictor", "deviance_residuals", "pearson_residuals"] * (solver is fastirls.glm)
    if more:
        assert_allclose([fit.null_deviance, fit.aic], [expected.null_deviance, expected.aic], 1e-6)
    for name in "residuals", "weights", "outliers", *more:
        assert_allclose(getattr(fit, name).compute(), getattr(expected, name), 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("name", "case"), [(name, case) for name in SOLVERS for case in CASES if (name, case) != ("default", "lasso")]
)
def test_the_fit_is_the_same_and_no_vector_is_gathered(name, case, monkeypatch):
    X, y, options = table(case)
    monkeypatch.setattr(Resident, "__array__", lambda *_, **__: pytest.fail("a vector was gathered"))
    is_spread = case in ("frequency", "precision")
    lazy = {"sample_weight": da.from_array(options["sample_weight"], 5000)} if is_spread else {}
    assert_same_fit(SOLVERS[name], X, y, options, options | lazy)


def counts_table(case):
    rng = np.random.default_rng(0)
    X, weights = rng.standard_normal((N, 3)), rng.integers(0, 4, N)
    counts, trials = rng.poisson(np.exp(X[:, 0] / 2 + rng.normal(0, 0.5, N))), rng.integers(0, 9, N)
    X[:, 2] = (counts == 0) & (rng.random(N) < 0.1) if case == "separated" else X[:, 2]
    offset = np.where(np.arange(N) == 20_000, np.nan, X[:, 1] / 10)
    y, options = {
        "logistic": (counts > 0, {"family": "binomial", "cov_type": "HC3"}),
        "two numbers": (np.where(counts > 0, 1, -1), {"family": "binomial", "link": "probit"}),
        "text": (np.where(counts > 0, "yes", "no").astype(object), {"family": "binomial"}),
        "trials": (np.minimum(counts, trials), {"family": "binomial", "trials": trials}),
        "offset": (counts, {"family": "poisson", "offset": offset, "nan_policy": "omit", "sample_weight": weights}),
        "no intercept": (counts, {"family": "negative_binomial", "fit_intercept": False, "offset": 0.1}),
        "bounded": (counts, {"family": "poisson", "link": "identity"}),
        "gamma": (counts + 0.5, {"family": "gamma", "sample_weight": weights, "weight_type": "precision"}),
        "separated": (counts, {"family": "poisson"}),
        "ridge": (counts, {"family": "tweedie", "l2": 100.0}),
    }[case]
    return X, y, options


@pytest.mark.parametrize(
    "case",
    ["logistic", "two numbers", "text", "trials", "offset", "no intercept", "bounded", "gamma", "separated", "ridge"],
)
def test_a_glm_is_the_same_and_no_vector_is_gathered(case, monkeypatch):
    X, y, options = counts_table(case)
    monkeypatch.setattr(Resident, "__array__", lambda *_, **__: pytest.fail("a vector was gathered"))
    lazy = {name: da.from_array(value, 5000) for name, value in options.items() if np.ndim(value)}
    # On the boundary a mean of 1e-13 has a weight of 1e13, so the order of the sums shows in the eighth digit.
    assert_same_fit(fastirls.glm, X, y, options, options | lazy, atol=1e-7 if case == "bounded" else 1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"clusters": np.arange(N) % 50},
        {"absorb": np.arange(N) % 50},
        {"lags": 2},
        {"cov_type": "bootstrap", "n_boot": 3},
    ],
)
def test_options_that_need_the_rows_on_the_client_give_lazy_vectors_too(options):
    assert_same_fit(fastirls.least_squares, *table("plain")[:2], options, options)


def test_a_lazy_result_prints_and_pickles_without_x():
    X, y, _ = table("plain")
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")).assign(y=y.astype(np.float32)), npartitions=3)
    fit = fastirls.m_regression(frame[["a", "b", "c"]], frame.y)
    count = fit.outliers.sum().compute()
    assert f"outliers={count} of {N}" in repr(fit) and f"{count:,} outliers" in str(fit.summary())
    stored = pickle.dumps(fit)
    assert len(stored) < 18 * N and b"dask" not in stored
    assert_array_equal(pickle.loads(stored).residuals, fit.residuals.compute(), strict=True)


def test_labels_whose_categories_dask_does_not_know_yet():
    frame = dd.from_dict({"x": range(6), "y": list("babaab")}, npartitions=2)
    assert fastirls.glm(frame.x, frame.y.astype("category"), family="binomial").classes == ("a", "b")


def test_a_dask_series_is_one_column():
    frame = dd.from_dict({"x": range(10), "y": range(1, 21, 2)}, npartitions=2)
    fit = fastirls.least_squares(frame.x, frame.y)
    assert fit.names == ("intercept", "x") and np.allclose(fit.params, [1, 2])


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        (da.where(da.arange(N) == 20_001, np.nan, 1.0), None, "y has a missing value .* in row 20001"),
        (da.ones(N - 1), None, "y has length 23999"),
        (da.ones((N, 2)), None, "y must be a vector"),
        (da.ones(N, dtype=complex), None, "y must be numeric and real"),
        (da.ones(N), 15_000 - da.arange(N), "row 15001 has -1"),
    ],
)
def test_bad_vectors_are_named(y, weights, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fastirls.least_squares(da.from_array(table("plain")[0], 9000), y, sample_weight=weights)
