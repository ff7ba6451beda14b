"""What every estimator promises about its input and its ending."""

from functools import partial

import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastirls

WEIGHTED = {
    "mean": fastirls.robust_mean,
    "known covariance": partial(fastirls.robust_mean, covariance=1.5),
    "median": fastirls.geometric_median,
    "covariance": fastirls.robust_covariance,
    "mcd": partial(fastirls.mcd_covariance, contamination=0.2),
    "pca": partial(fastirls.robust_pca, n_components=2),
    "sparse mean": partial(fastirls.robust_sparse_mean, n_nonzero=2),
}
ESTIMATORS = WEIGHTED | {"sparse pca": partial(fastirls.robust_sparse_pca, n_nonzero=2)}


def planted(n=300, m=20, seed=0):
    X = np.random.default_rng(seed).standard_normal((n, 4)) + np.array([3, 2, 0, 0])
    X[:m] += 40
    return X


@pytest.mark.slow
@pytest.mark.parametrize("name", WEIGHTED)
@given(seed=st.integers(0, 9999))
def test_whole_weights_are_repeated_rows(name, seed):
    X = planted(seed=seed)
    counts = np.random.default_rng(seed).integers(0, 3, len(X))
    weighted = WEIGHTED[name](X, sample_weight=counts)
    repeated = WEIGHTED[name](X.repeat(counts, 0))
    assert_allclose(weighted.mean, repeated.mean, atol=0.03)
    assert_allclose(getattr(weighted, "covariance", 0), getattr(repeated, "covariance", 0), atol=0.06)
    assert not (weighted.outliers | (weighted.weights > 0))[counts == 0].any()


@pytest.mark.parametrize("name", ["mean", "covariance", "pca"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_other_weights_matter_only_relative_to_each_other(name, unit):
    X = planted()
    weights = np.random.default_rng(0).uniform(0.2, 3, len(X))
    fit = WEIGHTED[name](X, sample_weight=unit * weights)
    assert_allclose(fit.mean, np.average(X[20:], 0, weights[20:]))
    if name == "covariance":
        assert_allclose(fit.covariance, np.cov(X[20:].T, aweights=weights[20:]))


@pytest.mark.parametrize(
    ("weights", "message"), [([1, -1] * 150, "row 1"), ([np.nan] * 300, "row 0"), ([0] * 300, "zero"), ([1], "300")]
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=f"sample_weight.*{message}|{message}.*sample_weight"):
        fastirls.robust_covariance(planted(), sample_weight=weights)


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name != "median"])
@pytest.mark.parametrize("m", [63, 120])
@pytest.mark.filterwarnings("ignore:.*lie apart and were cut")
def test_contamination_is_never_exceeded_silently(name, m):
    with pytest.warns(fastirls.ConvergenceWarning, match="contamination above 0.2"):
        assert ESTIMATORS[name](planted(m=m), contamination=0.2).status == "broke down"
    assert ESTIMATORS[name](planted(m=m), contamination=0.45).outliers[:m].all()


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name not in ("median", "mcd")])
@pytest.mark.parametrize("m", [63, 120, 144])
@pytest.mark.filterwarnings("ignore:.*lie apart and were cut")
def test_an_unstated_contamination_adapts(name, m):
    X = planted(m=m)
    fit = ESTIMATORS[name](X)
    assert fit.status == "converged"
    assert_array_equal(fit.outliers, np.arange(300) < m)
    assert_allclose(fit.mean[:2], X[m:, :2].mean(0), atol=1e-6)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_omitted_rows_have_no_say_and_outliers_score_highest(name):
    X = planted()
    X[-1, 2] = np.nan
    with pytest.raises(ValueError, match="row 299, column 2"):
        ESTIMATORS[name](X)
    fit = ESTIMATORS[name](X, nan_policy="omit")
    assert_allclose(fit.mean, ESTIMATORS[name](X[:-1]).mean, atol=1e-6)
    assert np.isnan(fit.scores[-1]) != hasattr(fit, "cell_scores")  # a covariance judges the cells that are there
    assert not fit.outliers[-1] and fit.outliers[:20].all()
    assert fit.scores[fit.outliers].min() > np.nanmax(fit.scores[~fit.outliers])


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(
    "store", [scipy.sparse.csr_array, pd.DataFrame, partial(dask.array.from_array, chunks=(99, 4))]
)
def test_every_storage_gives_the_same_fit(name, store):
    X = planted()
    fit = ESTIMATORS[name](store(X))
    expected = ESTIMATORS[name](X)
    assert_allclose(fit.mean, expected.mean, atol=1e-7)
    assert_array_equal(fit.outliers, expected.outliers)
    assert_array_equal(X, planted())


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("n", [300, 9000])
def test_sentinels_of_any_size_are_outliers(name, n):
    X = planted(n, 0)
    X[:4, 1] = -9999, 1e300, -1.7e308, 1e20
    fit = ESTIMATORS[name](X)
    assert fit.converged and fit.outliers[:4].all() and np.isfinite(fit.scores).all()
    assert_allclose(fit.mean[:2], [3, 2], atol=0.25)


@pytest.mark.parametrize("name", ["mean", "covariance", "pca"])
@pytest.mark.parametrize("share", [0.45, 0.49, 0.495])
def test_amounts_beside_nearly_half_zeros_are_kept(name, share):
    rng = np.random.default_rng(0)
    amounts = rng.exponential(5, 600) * (np.arange(600) >= 600 * share)
    assert WEIGHTED[name](np.column_stack([rng.standard_normal((600, 3)), amounts])).outliers.mean() < 0.01


@pytest.mark.filterwarnings("ignore:.*lie apart and were cut")
@pytest.mark.parametrize("name", ["mean", "covariance"])
@pytest.mark.parametrize("signs", [[1], [-1, 1, 1]])
def test_a_third_of_a_column_that_is_far_off_by_any_amount(name, signs):
    rng = np.random.default_rng(1)
    X = rng.standard_normal((1000, 30))
    X[:350, 0] += rng.choice(signs, 350) * rng.uniform(15, 100, 350)
    fit = WEIGHTED[name](X)
    assert fit.outliers[:350].all() and fit.converged
    assert_allclose(fit.mean, X[350:].mean(0), atol=0.02)
