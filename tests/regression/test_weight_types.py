"""Counts, precisions and sampling weights."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso, Ridge

import fastirls
from fastirls import least_squares, m_regression, mm_regression, robust_regression

from ..helpers import planted

ROBUST = ["m_regression", "mm_regression", "lts_regression", "quantile_regression", "robust_regression"]
X, y, _ = planted(150, noise=1, share=0)
WEIGHTS = np.random.default_rng(1).uniform(0.2, 5, 150)


def test_precisions_equal_weighted_least_squares():
    fit = least_squares(X, y, sample_weight=WEIGHTS / 100, weight_type="precision")
    peer = sm.WLS(y, sm.add_constant(X), WEIGHTS / 100).fit()
    assert_allclose([fit.stderr, fit.pvalues], [peer.bse, peer.pvalues])
    assert_allclose([fit.scale**2, fit.r_squared, fit.n_obs], [peer.scale, peer.rsquared, 150])
    expected = peer.get_prediction(sm.add_constant(X), weights=WEIGHTS).conf_int(obs=True)
    assert_allclose(fit.predict_interval(X, sample_weight=WEIGHTS), expected)


def test_sampling_weights_give_the_weighted_sandwich():
    fit = least_squares(X, y, sample_weight=1000 * WEIGHTS, weight_type="sampling")
    assert_allclose(fit.stderr, sm.WLS(y, sm.add_constant(X), WEIGHTS).fit(cov_type="HC1").bse)


@pytest.mark.parametrize("name", ROBUST[:2])
def test_precisions_scale_whole_rows(name):
    solver, roots = getattr(fastirls, name), np.sqrt(WEIGHTS)
    fit = solver(X, y, sample_weight=WEIGHTS, weight_type="precision")
    scaled = solver(sm.add_constant(X) * roots[:, None], y * roots, fit_intercept=False)
    assert_allclose([fit.params, fit.stderr], [scaled.params, scaled.stderr], rtol=1e-5)
    assert_allclose(fit.residuals, y - fit.predict(X), atol=1e-12)


@pytest.mark.parametrize("name", ROBUST)
def test_an_outlier_is_judged_against_its_own_error_bar(name):
    bars = np.tile([0.01, 1.0], 75)
    response = X.sum(axis=1) + bars * np.random.default_rng(2).uniform(-1.5, 1.5, 150) + 0.3 * (np.arange(150) < 10)
    fit = getattr(fastirls, name)(X, response, sample_weight=bars**-2, weight_type="precision")
    assert_array_equal(np.flatnonzero(fit.outliers), [0, 2, 4, 6, 8])


@pytest.mark.parametrize("solver", [least_squares, mm_regression, robust_regression])
@pytest.mark.parametrize("unit", [0.01, 1, 500])
def test_untyped_fractions_are_sampling_weights(solver, unit):
    fit, expected = (
        solver(X, y, sample_weight=unit * WEIGHTS),
        solver(X, y, sample_weight=WEIGHTS, weight_type="sampling"),
    )
    assert_allclose([fit.params, fit.stderr], [expected.params, expected.stderr], rtol=1e-5)
    assert fit.n_obs == len(y) and fit.cov_type == expected.cov_type and "taken for sampling" in str(fit.summary())


def test_errors_from_weights_that_do_not_look_like_counts_draw_a_warning():
    weights = np.rint(1000 * WEIGHTS)
    fit = least_squares(X, y, sample_weight=weights)
    with pytest.warns(UserWarning, match="weight_type='sampling'"):
        assert_array_equal(fit.stderr, least_squares(X, y, sample_weight=weights, weight_type="frequency").stderr)


def test_precisions_that_are_taken_for_counts_warn_of_the_rows_that_they_condemn():
    bars = np.geomspace(0.02, 2, 150)
    response = X.sum(axis=1) + bars * np.random.default_rng(3).standard_normal(150)
    with pytest.warns(UserWarning, match="weight_type='precision'"):
        mm_regression(X, response, sample_weight=bars**-2)


@pytest.mark.parametrize("weight_type", [None, "precision", "sampling"])
@pytest.mark.parametrize("unit", [1e-3, 1, 50])
def test_a_penalty_meets_the_weights_as_given(weight_type, unit):
    weights, strength = unit * WEIGHTS, 40 * unit
    options = {"sample_weight": weights, "weight_type": weight_type}
    assert_allclose(least_squares(X, y, l2=strength, **options).coef, Ridge(strength).fit(X, y, weights).coef_)
    lasso = Lasso(strength / 2 / weights.sum(), tol=1e-13).fit(X, y, weights)
    assert_allclose(least_squares(X, y, l1=strength, **options).coef, lasso.coef_)


def test_small_weights_strengthen_a_robust_fits_penalty():
    small = m_regression(X, y, sample_weight=np.full(150, 0.01), l2=1.0)
    assert_allclose(small.params, m_regression(X, y, l2=100.0).params, rtol=1e-6)
