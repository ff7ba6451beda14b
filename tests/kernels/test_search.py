import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastirls.regression._sample.descent import residual_quantile
from fastirls.regression._sample.search import N_FINALISTS, search
from fastirls.regression._sample.table import Table


def concentration_steps(Z, y, n_kept):
    """The plain twin: fit, keep the smallest residuals, repeat."""
    kept = np.arange(len(y))
    for _ in range(50):
        squares = (y - np.linalg.lstsq(Z.T[kept], y[kept])[0] @ Z) ** 2
        kept = np.argsort(squares)[:n_kept]
    return squares[kept].sum()


def searched(Z, y, counts):
    finalists = np.full((N_FINALISTS, len(Z) + 1), np.inf)
    search(Table(Z, y, counts, np.linalg.norm(Z, axis=0), counts.sum(), True, 1e-12), counts, 0, 1.0, 0, 1, finalists)
    return finalists


@pytest.mark.parametrize("p", [2, 7, 45])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_reaches_the_basin_that_concentration_steps_reach(p, noise):
    rng, m = np.random.default_rng(p), 2000
    Z, truth = np.vstack([np.ones(m), rng.standard_normal((p - 1, m))]), rng.standard_normal(p)
    y = truth @ Z + noise * rng.standard_normal(m) + 5 * rng.standard_normal(m) * (np.arange(m) < 600)
    n_kept = (m + p + 1) // 2

    *model, cutoff = searched(Z, y, np.ones(m))[0]

    sizes = np.sort(np.abs(y - model @ Z))
    assert_allclose(model, truth, atol=noise / 4 + 1e-9)
    assert cutoff == pytest.approx(sizes[n_kept - 1], rel=0.04, abs=1e-11)
    assert (sizes[:n_kept] ** 2).sum() <= 1.2 * concentration_steps(Z, y, n_kept) + 1e-20


def test_counts_decide_which_model_has_the_majority():
    rng = np.random.default_rng(0)
    Z, is_first = np.vstack([np.ones(200), rng.standard_normal(200)]), np.arange(200) < 80
    y = np.where(is_first, Z[1], -Z[1]) + 0.01 * rng.standard_normal(200)
    assert_allclose(searched(Z, y, np.ones(200))[0, :2], [0, -1], atol=0.01)
    assert_allclose(searched(Z, y, 1.0 + 2 * is_first)[0, :2], [0, 1], atol=0.01)


def test_the_cutoff_of_a_slim_majority_does_not_reach_into_the_gap():
    residuals = np.append(np.linspace(-0.01, 0.01, 510), np.full(490, 5.0))
    cutoff = numba.njit(lambda *given: residual_quantile(*given))(residuals, np.ones(1000), 506.0, 0.5, 1e-12)
    assert 0.0099 < cutoff < 0.0125
