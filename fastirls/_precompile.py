"""Fills the kernel cache, by fitting made-up tables in each form that the kernels are compiled for."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

import fastirls

from ._input.arrays import as_rows
from ._storage.rows import Frame
from .kernels._simplex import rescale_capped

# rows: small and large tables take different kernels.
_FEW = 200
_MANY = 60_000
_SOLVERS: tuple[Callable[..., Any], ...] = (
    fastirls.robust_regression,
    fastirls.least_squares,
    fastirls.m_regression,
    fastirls.mm_regression,
    fastirls.lts_regression,
    fastirls.quantile_regression,
)


def precompile() -> None:
    with warnings.catch_warnings(action="ignore"):
        for name, _ in _forms(np.ones((2, 2))):
            print(f"compiling for {name}", flush=True)
            for n in _FEW, _MANY:
                X, y = _table(n)
                _fit_in_form(dict(_forms(X))[name], y)
        print("compiling the rest", flush=True)
        _fit_the_rest(*_table(_FEW))
        _fit_the_rest(*_table(_MANY))
        _fit_many(*_table(_FEW))


def _table(n: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 4))
    return X, X.sum(axis=1) + rng.standard_normal(n) + 20 * (rng.random(n) < 0.1)


def _forms(X: np.ndarray) -> Iterator[tuple[str, Any]]:
    """Any other input is converted to one of these."""
    for dtype in "float64", "float32":
        cells = X.astype(dtype)
        yield f"{dtype} in C order", cells
        yield f"{dtype} in F order", np.asfortranarray(cells)
        yield f"{dtype} with strides", cells.repeat(2, axis=1)[:, ::2]
        for index in "int32", "int64":
            matrix = scipy.sparse.csr_array(cells)
            matrix.indices = matrix.indices.astype(index)
            matrix.indptr = matrix.indptr.astype(index)
            yield f"sparse {dtype} with {index} indices", matrix


def _fit_in_form(X: Any, y: np.ndarray) -> None:
    """The kernels that read X."""
    rows = as_rows(X)
    groups = np.arange(len(y)) % 5
    frame = Frame.identity(rows.d)
    rows.add_magnitudes(np.ones(rows.d), np.zeros(rows.n))
    rows.row_norms(frame)
    rows.column_squares(frame, y)
    rows.gram_products(frame, y, np.ones((2, rows.d + 1)))
    rows.transposed_product(frame, y)
    rows.squared_products(frame, np.ones((64, rows.d + 1)))  # so many take another kernel if X is sparse
    fastirls.robust_regression(X, y).predict_interval(X)
    fastirls.least_squares(X, y, clusters=groups)
    fastirls.glm(X, y > 0, family="binomial")
    fastirls.robust_mean(X)
    fastirls.robust_covariance(X)
    if isinstance(X, np.ndarray):
        weights = np.abs(y)
        fastirls.kernels.weighted_gram(X, weights)
        fastirls.kernels.weighted_gram(X, np.nan * weights)  # NaN sends it down the path of wide tables
        fastirls.kernels.top_eigenvectors(X, weights, 1)


def _fit_the_rest(X: np.ndarray, y: np.ndarray) -> None:
    groups = np.arange(len(y)) % 20
    for solver in _SOLVERS:
        solver(X, y)
        solver(X, y, sample_weight=1 + groups % 3, absorb=np.append(20, groups[1:]))
        solver(X, X.sum(axis=1) + 9 * (groups == 0))  # an exact fit
    fastirls.torrent(X, y)
    fastirls.staged_irls(X, y)
    fastirls.irls(X, y)
    fastirls.gradient_irls(X, y)
    fastirls.robust_sparse_regression(X, y, n_nonzero=2)
    fastirls.list_regression(X, y, min_share=0.3)
    fastirls.glm(X, groups, family="poisson").summary()
    fastirls.glm(np.empty((10_000, 0)), np.arange(10_000) % 3, family="poisson")  # many counts are tallied
    fastirls.robust_glm(X, groups, family="poisson")
    fastirls.robust_glm(X, y > 0, family="binomial")
    fastirls.geometric_median(X)
    fastirls.mcd_covariance(X)
    fastirls.robust_pca(X, n_components=1)
    fastirls.robust_mean(X + 9 * (groups == 0)[:, None], covariance=1.0)
    fastirls.robust_sparse_mean(X, n_nonzero=2)
    fastirls.robust_sparse_pca(X, n_nonzero=2)
    fastirls.list_mean(X, min_share=0.3)
    fastirls.kernels.hard_threshold(y, len(y) // 2)
    fastirls.kernels.project_capped_simplex(1e20 * y, 0.1)
    rescale_capped(np.abs(y), 0.1)  # only hard tables reach it


def _fit_many(X: np.ndarray, y: np.ndarray) -> None:
    for solver in _SOLVERS:
        fastirls.fit_columns(X, np.column_stack([y, -y]), solver=solver)
        fastirls.fit_groups(X, y, np.arange(len(y)) % 2, solver=solver)
        fastirls.fit_rolling(X, y, len(y) - 2, solver=solver)
