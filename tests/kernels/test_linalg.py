import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastirls._runtime.jit import kernel
from fastirls.kernels._linalg import factorise, leverages, solve, subtract_fitted
from fastirls.kernels._simd.small_blocks import add_gram_block


@kernel
def weighted_fit(Z, y, weights, scores, model, out):
    lower = np.empty((len(Z), len(Z)))
    rank = factorise(Z, weights, lower)
    solve(Z, lower, scores, model)
    subtract_fitted(Z, model, y)
    leverages(Z, lower, out)
    return rank


def fitted(Z, y, weights):
    residuals, model, out = y.copy(), np.empty(len(Z)), np.empty(len(y))
    return weighted_fit(Z, residuals, weights, weights * y, model, out), model, residuals, out


@pytest.mark.parametrize(("p", "m"), [(1, 3), (2, 9), (4, 100), (5, 64), (11, 1203), (43, 1500)])
def test_a_weighted_solve(p, m):
    rng = np.random.default_rng(p)
    Z, y, weights = rng.standard_normal((p, m)), rng.standard_normal(m), rng.random(m) * (np.arange(m) % 3 != 1)
    inverse = np.linalg.inv(Z * weights @ Z.T)
    rank, model, residuals, found = fitted(Z, y, weights)
    assert rank == p
    assert_allclose(model, inverse @ Z @ (weights * y), atol=1e-12)
    assert_allclose(residuals, y - model @ Z, atol=1e-12)
    assert_allclose(found, (inverse @ Z * Z).sum(0))


def test_a_dependent_column_is_dropped():
    Z = np.random.default_rng(0).standard_normal((4, 30))
    Z[2] = Z[0] - Z[1]
    rank, model, _, _ = fitted(Z, Z[0] + 2 * Z[2] + Z[3], np.ones(30))
    assert rank == 3
    assert_allclose(model, [3, -2, 0, 1], atol=1e-12)


def test_the_plain_gram_block():
    Z, gram = np.random.default_rng(0).standard_normal((6, 9)), np.zeros((6, 6))
    for corner in (0, 0), (4, 0), (4, 4):
        getattr(add_gram_block, "twin", add_gram_block)(Z, Z[0], 2, 9, *corner, gram)
    assert_allclose(gram, np.tril((Z * Z[0])[:, 2:] @ Z[:, 2:].T))
