from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from fastirls import least_squares

from ..helpers import ordinary_fit, planted


def exact_fit(X, y):
    """The normal equations in rational arithmetic."""
    table = np.vectorize(Fraction, [object])(np.column_stack([np.ones(len(y)), X, y]))
    system = table[:, :-1].T @ table
    for i in range(len(system)):
        system[i] /= system[i, i]
        for other in set(range(len(system))) - {i}:
            system[other] -= system[other, i] * system[i]
    return system[:, -1].astype(float)


def test_equals_numpy_with_weights():
    X, y, _ = planted(5000)
    weights = 1 + np.random.default_rng(0).random(5000)
    fit = least_squares(X, y, sample_weight=weights)
    assert_allclose(fit.params, ordinary_fit(X, y, weights), rtol=1e-12)
    assert fit.scale == pytest.approx(np.sqrt(weights @ fit.residuals**2 / weights.mean() / (5000 - 4)))
    assert not fit.outliers.any()


def test_without_an_intercept():
    X, y, _ = planted()
    fit = least_squares(X + 3, y, fit_intercept=False)
    assert_allclose(fit.params, np.linalg.lstsq(X + 3, y)[0], rtol=1e-12)
    assert fit.intercept == 0


@pytest.mark.parametrize("degree, digits", [(3, 11), (6, 9), (10, 5)])
def test_ill_conditioned_polynomials_keep_their_digits(degree, digits):
    rng = np.random.default_rng(0)
    x = rng.uniform(-9, -3, 80)
    X, y = x[:, None] ** np.arange(1, degree + 1), np.sin(2 * x) + 0.01 * rng.standard_normal(80)
    assert_allclose(least_squares(X, y).params, exact_fit(X, y), rtol=10.0**-digits)


@pytest.mark.parametrize("copies, weighted", [(1, False), (1, True), (2000, False)])
@pytest.mark.parametrize("seed", range(3))
def test_huge_residuals_do_not_swamp_an_ill_conditioned_fit(seed, copies, weighted):
    rng = np.random.default_rng(seed)
    X = np.arange(24.0)[:, None] ** np.arange(1, 6)
    # Sixth differences are orthogonal to every quintic, so each coefficient is exactly 1.
    noise = np.convolve(rng.integers(-(10**6), 10**6, 18), [1, -6, 15, -20, 15, -6, 1])
    weights = 2.0 ** rng.integers(0, 3, 24) if weighted else None
    y = 1 + X.sum(axis=1) + (noise / weights if weighted else noise)
    fit = least_squares(np.repeat(X, copies, axis=0), np.repeat(y, copies), sample_weight=weights)
    assert_allclose(fit.params, np.ones(6), rtol=3e-8)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array, scipy.sparse.csr_matrix])
def test_huge_residuals_with_mostly_empty_columns_and_a_missing_cell(store):
    X = np.vstack([np.arange(24.0)[:, None] ** np.arange(1, 6), np.zeros((40, 5))])
    y = 1 + X.sum(axis=1)
    y[:24] += np.convolve(np.random.default_rng(0).integers(-(10**6), 10**6, 18), [1, -6, 15, -20, 15, -6, 1])
    X[-1, 0] = np.nan
    held = store(X.copy())
    assert_allclose(least_squares(held, y, nan_policy="omit").params, np.ones(6), rtol=3e-8)
    assert_allclose(scipy.sparse.csr_array(held).toarray(), X, rtol=0)
