"""The calls that a bundle is made from. It holds the kernels that they reach, with the types that they pass.

Each takes X and y, and is run on all the `tables`. Workers take them in turn, so the first few should share little.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

import fastirls

from .._input.arrays import as_rows
from .._storage.dense import DenseRows
from .._storage.indexed import IndexedRows
from .._storage.rows import Frame
from ..kernels._simplex import rescale_capped

Call = Callable[[np.ndarray, np.ndarray], object]

_HEIGHTS = 200, 20_000  # small and large tables take different kernels


def tables() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Between them, they take the methods down each of their paths."""
    rng = np.random.default_rng(0)
    for n in _HEIGHTS:
        X = rng.standard_normal((n, 4))
        signal = X.sum(axis=1)
        noise = rng.standard_normal(n)
        is_bad = rng.random(n) < 0.1
        yield X, signal + noise + 20 * is_bad
        yield np.column_stack([X[:, 1:], X[:, 0] > 0]), signal + noise + 20 * is_bad  # a dummy
        yield X + 9 * is_bad[:, None], signal + np.exp(noise)  # bad leverage, and a skewed tail
        yield X, np.maximum(signal + noise, 0).round()  # ties
        yield X, signal + 9 * is_bad  # an exact fit


def _groups(y: np.ndarray) -> np.ndarray:
    return np.arange(len(y)) % 20


def _regress(solver: Callable[..., Any], X: np.ndarray, y: np.ndarray) -> None:
    solver(X, y).summary()
    solver(X, y, sample_weight=1 + _groups(y) % 3, clusters=_groups(y))
    solver(X, y, lags=1, unit=_groups(y), time=np.arange(len(y)) // 20)
    solver(X, y, absorb=np.append(20, _groups(y)[1:]))  # with a level of one row
    fastirls.fit_groups(X[:200], y[:200], _groups(y[:200]) % 2, solver=solver)


def _dense(X: np.ndarray, dtype: str) -> list[Any]:
    cells = X.astype(dtype)
    return [cells, np.asfortranarray(cells), np.tile(cells, 2)[:, : X.shape[1]]]


def _sparse(X: np.ndarray, dtype: str, index: str) -> list[Any]:
    matrix = scipy.sparse.csr_array(X.astype(dtype))
    matrix.indices = matrix.indices.astype(index)
    matrix.indptr = matrix.indptr.astype(index)
    return [matrix]


def _read(forms: list[Any], y: np.ndarray) -> None:
    """The kernels that read X. Any other input is converted to a form of `_dense` or `_sparse`."""
    for X in forms:
        rows = as_rows(X)
        frame = Frame.identity(rows.d)
        rows.add_magnitudes(np.ones(rows.d), np.zeros(rows.n))
        rows.row_norms(frame)
        rows.column_squares(frame, y)
        rows.gram_products(frame, y, np.ones((2, rows.d + 1)))
        rows.transposed_product(frame, y)
        rows.grouped_sums(frame, y, _groups(y), 20)
        rows.squared_products(frame, np.ones((64, rows.d + 1)))  # so many take another kernel if X is sparse
        fastirls.robust_regression(X, y, clusters=_groups(y)).predict_interval(X)
        fastirls.glm(X, y > 0, family="binomial")
        if isinstance(X, np.ndarray):
            fastirls.kernels.weighted_gram(X, np.nan * y)  # NaN sends it down the path of wide tables too
            IndexedRows.of(DenseRows(X), np.arange(rows.d) == 3)


EVERYDAY: list[Call] = [
    functools.partial(_regress, fastirls.robust_regression),
    lambda X, y: fastirls.glm(X, y > 0, family="binomial").summary(),
    lambda X, y: fastirls.robust_regression(np.tile(X, (3, 1)), np.tile(y, 3)),  # so tall that its errors are sampled
    lambda X, y: fastirls.glm(np.empty((len(y), 0)), _groups(y), family="poisson"),  # many counts are tallied
    lambda X, y: fastirls.robust_mean(X),
    lambda X, y: fastirls.robust_mean(np.tile(X[:200], 20)),  # so wide that its eigenvectors are iterated
    lambda X, y: fastirls.robust_covariance(X),
    lambda X, y: fastirls.robust_pca(X, n_components=1),
    functools.partial(_regress, fastirls.least_squares),
    functools.partial(_regress, fastirls.m_regression),
    functools.partial(_regress, fastirls.quantile_regression),
    functools.partial(_regress, fastirls.mm_regression),
    functools.partial(_regress, fastirls.lts_regression),
    lambda X, y: fastirls.instrumental_regression(X[:, 2:], y, endogenous=X[:, 0], instruments=X[:, :2]),
    lambda X, y: fastirls.deming_regression(X[:, 0], y),
    lambda X, y: fastirls.curve_fit(lambda x, a, b: a * np.exp(b * x), X[:, 0], y, [1, 0.1]).predict_interval([0.0]),
    lambda X, y: fastirls.robust_lasso(np.sin(X[:60] @ np.arange(160).reshape(4, 40)), y[:60]),  # wide, and loose
    lambda X, y: fastirls.robust_glm(X, y > 0, family="binomial"),
    lambda X, y: fastirls.robust_glm(X, np.abs(y).round(), family="poisson"),
    lambda X, y: _read(_dense(X, "float64"), y),
    lambda X, y: _read(_sparse(X, "float64", "int32"), y),  # as from a formula with many levels
]
COMPLETE: list[Call] = [
    *EVERYDAY,
    lambda X, y: _read(_dense(X, "float32"), y),
    lambda X, y: _read(_sparse(X, "float64", "int64"), y),
    lambda X, y: _read(_sparse(X, "float32", "int32"), y),
    lambda X, y: _read(_sparse(X, "float32", "int64"), y),
    fastirls.torrent,
    fastirls.staged_irls,
    fastirls.irls,
    fastirls.gradient_irls,
    lambda X, y: fastirls.robust_sparse_regression(X, y, n_nonzero=2),
    lambda X, y: fastirls.list_regression(X, y, min_share=0.3),
    lambda X, y: fastirls.geometric_median(X),
    lambda X, y: fastirls.mcd_covariance(X),
    lambda X, y: fastirls.robust_mean(X, covariance=1.0),
    lambda X, y: fastirls.robust_sparse_mean(X, n_nonzero=2),
    lambda X, y: fastirls.robust_sparse_pca(X, n_nonzero=2),
    lambda X, y: fastirls.list_mean(X, min_share=0.3),
    lambda X, y: fastirls.kernels.top_eigenvectors(X, np.abs(y), 1),
    lambda X, y: fastirls.kernels.top_eigenvectors(np.tile(X[:200], 50), np.abs(y[:200]), 1),
    lambda X, y: fastirls.kernels.hard_threshold(y, len(y) // 2),
    lambda X, y: fastirls.kernels.project_capped_simplex(1e20 * y, 0.1),
    lambda X, y: rescale_capped(np.abs(y), 0.1),  # only hard tables reach it
]
