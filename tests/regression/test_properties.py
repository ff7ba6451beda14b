import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastirls

from ..helpers import planted

# Each with the agreement that its stopping rule gives, where the noise is 0.1.
SOLVERS = {
    "least_squares": ({}, 1e-8),
    "robust_regression": ({}, 1e-6),
    "torrent": ({"contamination": 0.3, "tol": 0}, 1e-8),
    "irls": ({"cap": 100, "tol": 1e-8}, 1e-5),
    "staged_irls": ({"tol": 1e-9}, 1e-3),
    "gradient_irls": ({"tol": 1e-9}, 0.01),  # rounding decides where it stops in a nearly flat valley
    "crr": ({"contamination": 0.3, "tol": 0}, 1e-8),
    "m_regression": ({}, 1e-6),
    "mm_regression": ({}, 1e-5),
    "lts_regression": ({}, 1e-8),
    "quantile_regression": ({"quantile": 0.37}, 1e-7),
    "robust_sparse_regression": ({}, 1e-7),
}
# Above 4,000 rows a fit starts from a sample, which depends on the rows' order. These then stop within a part of a
# standard error, which is about 0.003 for a fitted value.
FROM_A_SAMPLE = {"robust_regression": 3e-4, "lts_regression": 2e-3}
pytestmark = pytest.mark.parametrize("name", SOLVERS)
sizes = pytest.mark.parametrize("n", [200, 5000])
seeds = st.integers(0, 10_000)


def fitted(name, X, y, units=1.0, **options):
    """The fitted values, for a y in these units."""
    options |= SOLVERS[name][0]
    if "cap" in options:
        options["cap"] /= units
    return getattr(fastirls, name)(X, y * units, **options).predict(X) / units


@sizes
@given(seed=seeds, powers=st.lists(st.integers(-100, 100), min_size=4, max_size=4))
def test_units_do_not_matter(name, n, seed, powers):
    X, y, _ = planted(n, seed=seed)
    units = 10.0 ** np.array(powers)
    assert_allclose(fitted(name, X * units[1:], y, units[0]), fitted(name, X, y), rtol=0, atol=SOLVERS[name][1])


@sizes
@given(seed=seeds, origin=st.lists(st.floats(-1e5, 1e5), min_size=4, max_size=4))
def test_origins_do_not_matter(name, n, seed, origin):
    X, y, _ = planted(n, seed=seed)
    assert_allclose(
        fitted(name, X + origin[1:], y + origin[0]) - origin[0], fitted(name, X, y), rtol=0, atol=SOLVERS[name][1]
    )


@sizes
@given(seed=seeds)
def test_row_order_does_not_matter(name, n, seed):
    X, y, _ = planted(n, seed=seed)
    order = np.random.default_rng(seed + 1).permutation(n)
    tolerance = FROM_A_SAMPLE[name] if n > 4000 and name in FROM_A_SAMPLE else SOLVERS[name][1]
    assert_allclose(fitted(name, X[order], y[order]), fitted(name, X, y)[order], rtol=0, atol=tolerance)


@sizes
@given(seed=seeds)
def test_weights_are_repeated_rows(name, n, seed):
    X, y, _ = planted(n, seed=seed)
    counts = np.random.default_rng(seed + 1).integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), counts)
    weighted = fitted(name, X, y, sample_weight=counts)[rows]
    assert_allclose(weighted, fitted(name, X[rows], y[rows]), rtol=0, atol=SOLVERS[name][1])


def test_two_calls_agree_to_the_bit_and_change_nothing(name):
    X, y, _ = planted(30_000)
    before = X.copy(), y.copy()
    assert_array_equal(fitted(name, X, y), fitted(name, X, y))
    assert_array_equal(X, before[0])
    assert_array_equal(y, before[1])
