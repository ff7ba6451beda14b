import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastirls as fi
from fastirls._runtime.warnings import collected


def is_in_row_space(design, rows):
    rank = np.linalg.matrix_rank(design)
    return [np.linalg.matrix_rank(np.vstack([design, row])) == rank for row in rows]


@given(st.integers(0, 1000), st.sampled_from([40, 5000]), st.sampled_from([1.0, 1e-7, 1e7]), st.booleans())
def test_a_prediction_is_a_number_exactly_in_the_row_space(seed, n, unit, fit_intercept):
    rng = np.random.default_rng(seed)
    cells = rng.integers(0, 2, (30, 6)).astype(float)
    X = cells[rng.integers(0, 4, n)]
    y = X.sum(axis=1) + rng.standard_normal(n)
    new = np.vstack([cells, 3 * X[:5] - 2 * X[5:10]])
    expected = is_in_row_space(*(np.c_[np.full(len(each), fit_intercept), each] for each in (X[:40], new)))
    units = [unit, 1, 1, 1 / unit, 1, 1]
    options = {"fit_intercept": fit_intercept}
    with collected():
        fits = [
            fi.least_squares(X * units, y, **options),
            fi.robust_regression(scipy.sparse.csr_array(X * units), y, **options),
            fi.glm(X * units, np.exp(y / 5), family="gamma", **options),
            fi.m_regression(X * units, y, sample_weight=rng.uniform(1, 9, n), weight_type="precision", **options),
            fi.fit_columns(X * units, y, solver=fi.least_squares, **options),
        ]
        for fit in fits:
            assert_array_equal(np.isfinite(fit.predict(new * units)).ravel(), expected)


@pytest.mark.parametrize("solver", [fi.least_squares, fi.robust_regression])
def test_no_prediction_joins_levels_that_no_row_links(solver):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.arange(160) // 8, "year": np.arange(160) % 8, "x": rng.standard_normal(160)})
    data["y"] = data.x + rng.standard_normal(160)
    is_seen = (data.firm < 10) == (data.year < 4)
    fit = pickle.loads(pickle.dumps(fi.fit_formula("y ~ x | firm + year", data[is_seen], solver=solver)))
    with pytest.warns(UserWarning, match="cannot estimate 80 of these predictions.*row 4"):
        assert_array_equal(np.isfinite(fit.predict(data)), is_seen)


def test_a_column_that_the_effects_span_predicts_only_with_its_own_values():
    rng = np.random.default_rng(0)
    firm = np.arange(60) // 6
    X = np.c_[rng.standard_normal(60), 1900 + firm**2]
    with pytest.warns(UserWarning, match="collinear"):
        fit = fi.least_squares(X, X[:, 0] + firm, absorb=firm)
    with pytest.warns(UserWarning, match="cannot estimate 1 "):
        assert_allclose(fit.predict([[1, 1904], [1, 1905]], absorb=[2, 2]), [3, np.nan])


def trial():
    data = pd.DataFrame({"site": np.repeat([1, 2, 3], 60), "arm": np.tile(list("abc"), 60)})
    data["y"] = data.arm.map({"a": 0, "b": 3, "c": 10}) + 0.01 * np.random.default_rng(0).standard_normal(180)
    return data[(data.site != 2) | (data.arm != "a")].query("site != 3 or arm != 'c'")


@pytest.mark.parametrize("options", [{}, {"l1": 0.0, "cov_type": "bootstrap"}], ids=["compiled", "looped"])
def test_a_group_has_no_contrast_with_a_level_that_it_lacks(options):
    with pytest.warns(UserWarning, match="collinear"):
        fits = fi.fit_formula("y ~ arm", trial(), by="site", solver=fi.least_squares, **options)
    assert_allclose(fits.params, [[0, 3, 10], [np.nan] * 3, [0, 3, np.nan]], atol=0.02)
    assert_array_equal(np.isnan(fits.pvalues), np.isnan(fits.params))
    with pytest.warns(UserWarning, match="cannot estimate 2 "):
        predicted = fits.predict({"site": [2, 2, 2, 3], "arm": list("abcc")})
    assert_allclose(predicted, [np.nan, 3, 10, np.nan], atol=0.02)


def test_a_single_fit_has_none_either_but_tests_those_that_it_can():
    with pytest.warns(UserWarning, match="collinear"):
        fit = fi.fit_formula("y ~ C(arm, levels=list('abc'))", trial().query("site == 2"), solver=fi.least_squares)
    assert fit.to_frame().isna().all(axis=None) and "not estimable" in str(fit.summary())
    assert fit.wald_test([0, -1, 1], 7).pvalue > 0.05 and fit.wald_test([0, -1, 1], 0).pvalue < 1e-16
    with pytest.raises(ValueError, match="cannot be tested"):
        fit.wald_test(fit.names[1])


def test_an_empty_cell_has_no_interval():
    with pytest.warns(UserWarning, match="collinear"):
        fit = fi.fit_formula("y ~ arm * C(site)", trial(), solver=fi.least_squares)
    for method in fit.mean_interval, fit.predict_interval:
        with pytest.warns(UserWarning, match="cannot estimate"):
            assert_allclose(method({"site": [2, 2], "arm": ["a", "b"]}), [[np.nan] * 2, [3, 3]], atol=0.03)
