"""Leaving out the rows that are far in X never costs a coefficient."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastirls

HIGH_BREAKDOWN = [fastirls.robust_regression, fastirls.mm_regression, fastirls.lts_regression]
OTHERS = [fastirls.m_regression, fastirls.quantile_regression, fastirls.torrent, fastirls.irls]


def two_trends(n, origin=2005, coding=(0, 1)):
    """The design of 'time * group', with 60% of the rows in the group; y, and its mean."""
    rng = np.random.default_rng(0)
    time = rng.integers(-15, 16, n)
    group = np.where(rng.random(n) < 0.6, coding[1], coding[0])
    mean = 10 + 0.5 * time + group * (3 + 0.3 * time)
    X = np.column_stack([origin + time, group, (origin + time) * group]).astype(float)
    return X, mean + rng.standard_normal(n), mean


@pytest.mark.parametrize("n", [500, 6000])
@pytest.mark.parametrize("origin, coding", [(2005, (0, 1)), (2005, (-1, 1)), (1e6, (0, 1)), (60, (0, 1))])
@pytest.mark.parametrize("solver", HIGH_BREAKDOWN + OTHERS)
def test_an_interaction_keeps_both_groups(solver, origin, coding, n):
    X, y, mean = two_trends(n, origin, coding)
    assert_allclose(solver(X, y).predict(X), mean, atol=0.6)


@pytest.mark.parametrize("solver", HIGH_BREAKDOWN)
def test_codes_beside_structural_zeros_are_still_left_out(solver):
    X, y, mean = two_trends(1000)
    other = np.random.default_rng(1).standard_normal(1000)
    clean = np.column_stack([X, other])
    coded = clean.copy()
    coded[:100, 3] = -9999
    fit = solver(coded, y + other)
    assert_allclose(fit.predict(clean), mean + other, atol=0.5)
    assert fit.outliers[:100].all()


@pytest.mark.filterwarnings("ignore:.*missing-value code")
@pytest.mark.parametrize("solver", HIGH_BREAKDOWN + OTHERS[:2])
@pytest.mark.parametrize("n", [300, 6000])
@pytest.mark.parametrize("has_error_bars", [False, True])
def test_codes_do_not_pin_a_slope_that_is_near_0(solver, n, has_error_bars):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 2))
    y = X[:, 0] + rng.standard_normal(n)
    y -= fastirls.least_squares(X[10:], y[10:]).coef[1] * X[:, 1]
    X[:10, 1] = 999
    weighted = {"sample_weight": rng.uniform(1, 2, n), "weight_type": "precision"} if has_error_bars else {}
    fit = solver(X, y, **weighted)
    assert fit.outliers[:10].all() and fit.n_obs == n
    assert_allclose(fit.stderr[2], n**-0.5, rtol=0.5)


@pytest.mark.parametrize("solver", HIGH_BREAKDOWN)
def test_a_level_whose_rows_are_all_far_is_fitted(solver):
    rng = np.random.default_rng(0)
    is_large = np.arange(300) < 30
    X = np.column_stack([rng.standard_normal(300) + 500 * is_large, is_large])
    y = X @ [2, 40] + 0.1 * rng.standard_normal(300)
    assert_allclose(solver(X, y).predict(X), X @ [2, 40], atol=0.1)


@pytest.mark.filterwarnings("ignore:.*missing-value code")
@pytest.mark.parametrize("solver", HIGH_BREAKDOWN + OTHERS[:2])
@pytest.mark.parametrize("n", [600, 9000])
def test_ages_of_999_are_codes_even_if_two_columns_have_them_in_most_rows(solver, n):
    rng = np.random.default_rng(0)
    X = rng.uniform(20, 80, (n, 2))
    y = X @ [0.001, 0.1] + rng.standard_normal(n)
    X[: n // 3, 0] = 999
    X[-n // 3 :, 1] = 999
    fit = solver(X, y)
    expected = solver(X[n // 3 : -n // 3], y[n // 3 : -n // 3])
    assert fit.outliers[(X == 999).any(axis=1)].all()
    assert_allclose(fit.params, expected.params, atol=0.02)
    assert_allclose(fit.stderr, expected.stderr, rtol=0.2)


@pytest.mark.parametrize("solver", HIGH_BREAKDOWN)
def test_a_far_response_bears_out_a_cell_that_looks_like_a_code(solver):
    x = np.append(np.arange(20.0), 9990)
    assert not solver(x, 1 + 2 * x).outliers.any()
