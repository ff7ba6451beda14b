import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

from fastirls import ConvergenceWarning, robust_sparse_mean, robust_sparse_pca
from fastirls.datasets import make_sparse_location, make_spiked


@pytest.mark.parametrize("attack", ["shift", "decoy", "hidden"])
def test_the_sparse_mean_in_any_units(attack):
    X, mean, inliers = make_sparse_location(400, 1000, n_nonzero=5, contamination=0.1, attack=attack)
    units = np.geomspace(1e-3, 1e3, 1000)
    found = robust_sparse_mean(X * units, n_nonzero=5).mean / units
    assert_array_equal(found != 0, mean != 0)
    assert norm(found - mean) < 1.2 * norm(X[inliers].mean(0) * mean - mean)


def test_the_sparse_mean_holds_no_square_matrix():
    X, mean, _ = make_sparse_location(150, 8000, n_nonzero=3, contamination=0.1)
    robust_sparse_mean(X[:, mean != 0], n_nonzero=3)  # compiling allocates too
    tracemalloc.start()
    fit, peak = robust_sparse_mean(X, n_nonzero=3), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert norm(fit.mean - mean) < 0.4 and peak < 8000**2


def test_correlated_columns_are_reported():
    X = np.random.default_rng(0).standard_normal((300, 50)).cumsum(1)
    with pytest.warns(ConvergenceWarning, match="correlated"):
        robust_sparse_mean(X, n_nonzero=3)


@pytest.mark.parametrize(("attack", "share"), [("decoy", 0), ("decoy", 0.1), ("overlap", 0.1)])
def test_the_spike_is_found_and_not_shrunk(attack, share):
    X, spike, _ = make_spiked(2000, 200, n_nonzero=6, contamination=share, attack=attack)
    fit = robust_sparse_pca(3 * X + 50, n_nonzero=6)
    assert abs(fit.component @ spike) > 0.99
    assert_allclose(fit.explained_variance, 18, rtol=0.12)


def test_more_far_rows_than_stated_are_reported():
    X = make_spiked(500, 10, n_nonzero=2, contamination=0)[0]
    X[:200] = 50
    with pytest.warns(ConvergenceWarning, match="contamination above"):
        assert not robust_sparse_pca(X, n_nonzero=2, contamination=0.2).converged


@pytest.mark.parametrize("estimator", [robust_sparse_mean, robust_sparse_pca])
@pytest.mark.parametrize("n_nonzero", [0, 4])
def test_n_nonzero_out_of_range_is_named(estimator, n_nonzero):
    with pytest.raises(ValueError, match="n_nonzero"):
        estimator(np.eye(3), n_nonzero=n_nonzero)


def test_one_row_has_no_component():
    with pytest.raises(ValueError, match="two rows"):
        robust_sparse_pca([[1, 2]], n_nonzero=1)


def test_rare_columns_of_a_sparse_matrix_are_not_taken_for_correlated():
    X = (scipy.sparse.random_array((1000, 20_000), density=5e-4, rng=0) > 0).astype(float).tolil()
    X[:, 7] = 2.0
    fit = robust_sparse_mean(X.tocsr(), n_nonzero=1)
    assert fit.converged and fit.outliers.mean() < 0.02
    assert_allclose(fit.mean, 2.0 * (np.arange(20_000) == 7))


@pytest.mark.parametrize("seed", range(3))
def test_a_near_tight_cluster_in_the_support_is_cut_whole(seed):
    X = np.random.default_rng(seed).standard_normal((1000, 100))
    X[:100, :10] = 1.05 + X[:100, :10] / 10
    X[:, :10] += 1
    assert_allclose(robust_sparse_mean(X, n_nonzero=10).mean[:10], X[100:, :10].mean(0), atol=0.005)
