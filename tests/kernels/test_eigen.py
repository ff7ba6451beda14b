import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastirls.kernels import top_eigenvectors


def case(n, d):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, d)) * np.geomspace(5, 1, d) + 1e4, rng.random(n)


def assert_equals_twin(found, X, weights, k):
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(X.T.astype(float), aweights=weights, ddof=0)))
    assert_allclose(found[0], values[::-1][:k], rtol=1e-8)
    assert_allclose(np.abs(found[1].T @ vectors[:, ::-1][:, :k]), np.eye(k), atol=1e-3)


@pytest.mark.parametrize(
    ("n", "d", "k"), [(5, 1, 1), (50, 3, 3), (30, 200, 2), (500, 40, 9), (500, 161, 9), (9000, 170, 1)]
)
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.float32])
def test_equals_its_twin(n, d, k, form):
    X, weights = case(n, d)
    assert_equals_twin(top_eigenvectors(form(X), weights, k), form(X), weights, k)


@pytest.mark.parametrize("d", [9, 200])
def test_rows_of_weight_zero_may_hold_anything(d):
    X, weights = case(100, d)
    X[:2], weights[:2] = [[np.nan], [1e308]], 0
    assert_equals_twin(top_eigenvectors(X, weights, 2), X[2:], weights[2:], 2)
    weights[0] = 1e-3
    with pytest.raises(ValueError, match="NaN"):
        top_eigenvectors(X, weights, 2)


@pytest.mark.parametrize(("weights", "k", "cause"), [([1], 1, "each row"), ([1, -1], 1, "negative"), ([1, 1], 3, "k ")])
def test_refusals(weights, k, cause):
    with pytest.raises(ValueError, match=cause):
        top_eigenvectors(np.eye(2), weights, k)


def test_inside_njit():
    X, weights = case(200, 12)
    assert_equals_twin(numba.njit(lambda X, weights: top_eigenvectors(X, weights, 2))(X, weights), X, weights, 2)
