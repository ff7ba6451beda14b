"""Whole fits on sparse, memory-mapped and distributed X."""

import os
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

import fastirls
from fastirls.regression._engine import subsample

from ..helpers import planted

X, y, _ = planted(12_000, share=0.1)
REGRESSORS = "least_squares robust_regression torrent crr staged_irls gradient_irls m_regression mm_regression"
REGRESSORS += " lts_regression quantile_regression robust_sparse_regression"


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        yield client


@pytest.fixture(params=["csr", "csc", "memmap", "big-endian memmap", "dask"])
def stored(request, tmp_path):
    if request.param.endswith("memmap"):
        np.save(tmp_path / "X.npy", X.astype(">f8") if "big" in request.param else X)
        return np.load(tmp_path / "X.npy", mmap_mode="r")
    if request.param == "dask":
        return da.from_array(X, chunks=((5000, 1, 6999), (2, 1)))
    return {"csr": scipy.sparse.csr_array, "csc": scipy.sparse.csc_matrix}[request.param](X)


@pytest.mark.parametrize("name", REGRESSORS.split())
def test_storage_does_not_change_a_fit(stored, name):
    solver = getattr(fastirls, name)
    assert_allclose(solver(stored, y).predict(stored), solver(X, y).predict(X), atol=2e-3)


@pytest.mark.parametrize("name", ["robust_mean", "geometric_median", "robust_covariance"])
def test_storage_does_not_change_an_estimate(stored, name):
    estimator = getattr(fastirls, name)
    assert_allclose(estimator(stored).mean, estimator(X).mean, atol=1e-9)


def test_a_memory_map_is_streamed(tmp_path):
    wide = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.int16, (200_000, 100))
    wide[:] = np.random.default_rng(0).integers(-99, 99, wide.shape, np.int16)
    response = wide[:, 0] + np.sin(np.arange(len(wide)))
    fastirls.robust_regression(wide[:5000], response[:5000])  # compiling allocates too
    tracemalloc.start()
    fit, peak = fastirls.robust_regression(wide, response), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(fit.coef, np.eye(100)[0], atol=1e-3)
    assert peak < wide.size * 8 / 4


def test_a_worker_that_dies_during_a_fit_does_not_change_a_bit(client):
    spread = da.from_array(X, chunks=(3000, 2))
    undisturbed, killed = fastirls.torrent(spread, y), []

    def kill_a_worker(iteration, _):
        if iteration == 1:
            address, pid = next(iter(client.run(os.getpid).items()))
            os.kill(pid, 9)
            killed.append(address)

    assert_array_equal(fastirls.torrent(spread, y, callback=kill_a_worker).params, undisturbed.params)
    assert killed[0] not in client.nthreads()
    assert_allclose(undisturbed.params, fastirls.torrent(X, y).params, atol=1e-9)


def spread_table(n):
    """Drawn on the workers, in four chunks."""
    rng = da.random.default_rng(0)
    X = rng.standard_normal((n, 2), chunks=(n // 4, 2))
    noise, is_wild = rng.standard_normal(n, chunks=n // 4), rng.random(n, chunks=n // 4) < 0.05
    return X, 1 + X.sum(axis=1) + noise + 50 * is_wild


@pytest.mark.slow
@pytest.mark.parametrize("name", ["least_squares", "m_regression", "robust_regression", "glm"])
def test_the_clients_memory_does_not_grow_with_the_rows(client, name, monkeypatch):
    monkeypatch.setattr(subsample, "_MOST_CELLS", 2**15)  # so that both sizes are past the cap on its subsample
    options, peaks = {"family": "gaussian"} if name == "glm" else {}, {}
    for n in 40_000, 400_000, 4_000_000:  # the first run loads the kernels
        tracemalloc.start()
        fit = getattr(fastirls, name)(*spread_table(n), cov_type="HC3", **options)
        peaks[n] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert_allclose(fit.coef, 1, atol=0.03)
    assert peaks[4_000_000] - peaks[400_000] < 3_600_000 / 2  # a mask alone would take a byte for each row


@pytest.mark.slow
def test_vectors_that_die_with_a_worker_are_computed_again(client):
    undisturbed = fastirls.m_regression(*spread_table(40_000))

    def kill_a_worker(iteration, _):
        if iteration == 2:
            os.kill(next(iter(client.run(os.getpid).values())), 9)

    fit = fastirls.m_regression(*spread_table(40_000), callback=kill_a_worker)
    assert_array_equal(fit.params, undisturbed.params)
    assert_array_equal(fit.weights.compute(scheduler="sync"), undisturbed.weights)  # it needs nothing of the cluster's
