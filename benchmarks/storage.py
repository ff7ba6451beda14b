"""One fit from each kind of storage, and sparse passes beside SciPy's."""

import contextlib
import tempfile
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import scipy.sparse
from dask.distributed import Client

import fastirls
from fastirls._input.arrays import as_rows
from fastirls._storage.rows import Frame

from .common import SHAPES, Scored, Timed, allocated, corrupted_regression, laid_out

SPARSE_SHAPES = {"small": (10_000, 200), "tall": (1_000_000, 20_000)}


def sparse_design(shape):
    """Ten entries in a row."""
    n, d = SPARSE_SHAPES[shape]
    rng = np.random.default_rng(0)
    places = np.arange(n).repeat(10), rng.integers(d, size=10 * n)
    return scipy.sparse.csr_array((rng.standard_normal(10 * n), places), shape=(n, d))


class Storage(Scored):
    params = (list(SHAPES), ["float64", "float32", "fortran", "pandas", "memmap", "dask"])
    param_names = ("shape", "storage")

    def setup(self, shape, storage):
        X, y, self.truth = corrupted_regression(shape)
        self.resources = contextlib.ExitStack()
        X = self._stored(X, storage)
        self.warm(lambda: fastirls.robust_regression(X, y).coef)

    def teardown(self, *_):
        self.resources.close()

    def _stored(self, X, storage):
        if storage == "memmap":
            path = Path(self.resources.enter_context(tempfile.TemporaryDirectory())) / "X.npy"
            np.save(path, X)
            return np.load(path, mmap_mode="r")
        if storage == "dask":
            local = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            self.resources.enter_context(Client(**local))
            return dask.array.from_array(X, chunks=(len(X) // 4, -1))
        return pd.DataFrame(X) if storage == "pandas" else laid_out(X, storage)


class ClientMemory:
    """The most that the client allocates during a fit on two worker processes. It runs the scheduler too."""

    params = (["least_squares", "m_regression", "robust_regression", "glm"], [2_000_000, 20_000_000])
    param_names = ("solver", "rows")
    unit = "bytes"
    timeout = 600

    def setup(self, solver, n):
        self.client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        self._fit(solver, 100_000)

    def teardown(self, *_):
        self.client.close()

    def _fit(self, solver, n):
        rng = dask.array.random.default_rng(0)
        X = rng.standard_normal((n, 8), chunks=(n // 10, 8))
        y = X.sum(axis=1) + rng.standard_normal(n, chunks=n // 10)
        if solver == "glm":
            return fastirls.glm(X, y > 0, family="binomial")
        return getattr(fastirls, solver)(X, y + 50 * (rng.random(n, chunks=n // 10) < 0.05))

    def track_allocated(self, solver, n):
        return allocated(lambda: self._fit(solver, n))


class SparsePass(Timed):
    """X' W X v, which is one step of the gradient solvers."""

    params = (list(SPARSE_SHAPES), ["fastirls", "scipy"])
    param_names = ("shape", "package")

    def setup(self, shape, package):
        X = sparse_design(shape)
        rows, frame, weights = as_rows(X), Frame.identity(X.shape[1]), np.ones(X.shape[0])
        model = np.ones((1, X.shape[1] + 1))
        if package == "scipy":
            self.warm(lambda: X.T @ (weights * (X @ model[0, 1:] + model[0, 0])))
        else:
            self.warm(lambda: rows.gram_products(frame, weights, model))


class SparseFit(Scored):
    params = (list(SPARSE_SHAPES),)

    def setup(self, shape):
        X, rng = sparse_design(shape), np.random.default_rng(1)
        self.truth = rng.standard_normal(X.shape[1])
        y = X @ self.truth + 50 * (rng.random(X.shape[0]) < 0.1) * rng.standard_normal(X.shape[0])
        self.warm(lambda: fastirls.gradient_irls(X, y).coef)
