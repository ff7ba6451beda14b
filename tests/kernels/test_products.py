"""The passes that estimation needs, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastirls._input.arrays import as_rows
from fastirls._storage.rows import Frame


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n, d, k", [(1, 1, 1), (37, 5, 3), (1003, 20, 8), (20_001, 130, 9), (70, 2500, 17)])
def test_passes_match_the_design(n, d, k, order):
    rng = np.random.default_rng(0)
    X, weights = np.asarray(rng.standard_normal((n, d)), order=order), rng.random(n)
    frame, models = Frame(*rng.standard_normal((2, d))), rng.standard_normal((k, d + 1))
    rows, design = as_rows(X), frame.apply(X)
    values = models @ design.T
    assert_allclose(rows.products(frame, models), values, atol=1e-11)
    assert_allclose(rows.gram_products(frame, weights, models), values * weights @ design, atol=1e-8)
    assert_allclose(rows.row_norms(frame), np.linalg.norm(design[:, 1:], axis=1))
    if d < 200:
        assert_allclose(rows.gram(frame, weights), design.T * weights @ design, atol=1e-8)


@pytest.mark.parametrize("garbage", [1e300, np.inf, np.nan])
@pytest.mark.parametrize("d", [6, 41])
def test_a_row_of_weight_zero_adds_nothing(garbage, d):
    rng = np.random.default_rng(0)
    X, weights, models = rng.standard_normal((50, d)), np.ones(50), np.eye(d + 1)[:3]
    weights[7], frame = 0, Frame.identity(d)
    expected = as_rows(X).gram_products(frame, weights, models)
    X[7, 4] = garbage
    with np.errstate(all="ignore"):
        assert_array_equal(as_rows(X).gram_products(frame, weights, models), expected)


def test_norms_survive_any_magnitude():
    X = np.array([[3e300, 4e300], [3e-300, 4e-300], [0, 0], [np.inf, 1], [np.nan, 1]])
    with np.errstate(all="ignore"):
        assert_allclose(as_rows(X).row_norms(Frame.identity(2)), [5e300, 5e-300, 0, np.inf, np.nan])
