import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastirls import robust_mean

ATTACKS = {
    "sign flip": lambda valid, own: -own,
    "a little is enough": lambda valid, own: valid.mean(0) - 0.5 * valid.std(0),
    "inner product": lambda valid, own: -0.5 * valid.mean(0),
    "huge": lambda valid, own: 1e300,
}


def gradients(n, d, seed=0):
    rng = np.random.default_rng(seed)
    return (0.7 * rng.standard_normal(d) + rng.standard_normal((n, d))) * np.arange(1, d + 1) ** -0.25


@pytest.mark.parametrize("attack", ATTACKS)
@pytest.mark.parametrize("n", [10, 20, 100])
def test_attackers_are_dropped_and_score_highest(n, attack):
    X = gradients(n, 2000)
    f = n // 5
    X[:f] = ATTACKS[attack](X[f:], X[:f])
    fit = robust_mean(X)
    assert_array_equal(fit.outliers, np.arange(n) < f)
    assert_allclose(fit.mean, X[f:].mean(0), atol=1e-12)
    assert fit.scores[:f].min() > fit.scores[f:].max()


@pytest.mark.parametrize(("n", "d"), [(5, 50), (10, 100), (20, 20), (20, 100), (100, 300)])
def test_valid_clients_are_kept(n, d):
    assert np.mean([robust_mean(gradients(n, d, seed)).outliers for seed in range(8)]) < 0.02


def test_a_client_cannot_win_by_claiming_a_large_weight():
    X = gradients(10, 500)
    X[0] += 50
    with pytest.warns(UserWarning, match="of the weight"):
        fit = robust_mean(X, sample_weight=[1e6, *range(1, 10)])
    assert_allclose(fit.mean, np.average(X[1:], 0, range(1, 10)), atol=1e-12)


def test_x_is_not_copied():
    X = np.random.default_rng(0).standard_normal((50, 400_000), np.float32)
    robust_mean(X[:, :20_000].copy())  # compiling allocates too
    tracemalloc.start()
    robust_mean(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_clients_with_their_own_mixes_of_classes_are_seldom_cut():
    n_cut = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = rng.dirichlet(np.full(10, 0.5), 40) @ rng.standard_normal((10, 500))
        X /= np.linalg.norm(X - X.mean(0), axis=1)[:, None] ** 0.5
        n_cut += robust_mean(X + 0.04 * rng.standard_normal((40, 500))).outliers.any()
    assert n_cut <= 5
