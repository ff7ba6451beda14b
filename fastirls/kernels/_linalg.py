"""Weighted least squares on a table that lies in the cache.

`Z` has shape (p, m) and C order: each of its rows is a column of the design. It is finite, even at weight 0.
A factor `lower` is (p, p): the Cholesky factor with its diagonal inverted. A 0 there marks a dropped column.
"""

import numpy as np

from .._runtime.jit import borrowing, helper, variable
from ._simd.host import PANEL
from ._simd.small_blocks import add_gram_block
from ._simd.streams import add_gradient, subtract_product

_FIRST = variable(0)
_STRETCH = 504  # rows summed at a time: a panel of them stays in the first-level cache, on an odd count of lines
_WIDE = 40  # from this many columns on, skipping rows of weight 0 saves more than copying the others costs
_DEPENDENT = 1e-12  # a column is dropped if the earlier ones leave less than this share of its sum of squares


@helper
def aligned(height: int, width: int) -> np.ndarray:
    """An empty matrix that begins on a cache line. With a width that is a multiple of 8, no load straddles two."""
    buffer = np.empty(height * width + 8)
    skip = -np.int64(buffer.ctypes.data // 8) % 8
    return buffer[skip : skip + height * width].reshape(height, width)


@borrowing
def total_of(values: np.ndarray) -> float:
    """`values.sum()`, which is slow to compile and does not vectorise."""
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@borrowing
def dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@borrowing
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """`target[:] = source[: len(target)]`, which is slow to compile."""
    for i in range(len(target)):
        target[i] = source[i]


@borrowing
def _add_gram(Z: np.ndarray, weights: np.ndarray, start: int, stop: int, gram: np.ndarray) -> None:
    for i in range(0, len(gram), PANEL):
        for j in range(0, i + 1, PANEL):
            add_gram_block(Z, weights, start, stop, i, j, gram)


@helper
def _add_wide_gram(Z: np.ndarray, weights: np.ndarray, gram: np.ndarray) -> None:
    p, m = Z.shape
    kept = aligned(p, _STRETCH)
    kept_weights = np.empty(_STRETCH)
    indices = np.empty(_STRETCH, np.uint64)
    i = 0
    while i < m:
        n_kept = 0
        while i < m and n_kept < _STRETCH:
            indices[n_kept] = i
            kept_weights[n_kept] = weights[i]
            n_kept += weights[i] != 0
            i += 1
        for j in range(p):
            for k in range(n_kept):
                kept[j, k] = Z[j, indices[k]]
        _add_gram(kept, kept_weights, _FIRST, n_kept, gram)


@borrowing
def fill_gram(Z: np.ndarray, weights: np.ndarray, gram: np.ndarray) -> None:
    """The lower triangle of Z diag(weights) Z', with zeros above it. The weights may have any sign."""
    p, m = Z.shape
    for i in range(p):
        for j in range(p):
            gram[i, j] = 0.0
    if p >= _WIDE:
        _add_wide_gram(Z, weights, gram)
    else:
        for start in range(0, m, _STRETCH):
            _add_gram(Z, weights, start, min(start + _STRETCH, m), gram)


@borrowing
def cholesky(lower: np.ndarray) -> int:
    """Turn the lower triangle of a symmetric matrix into its factor. Returns how many columns were kept."""
    rank = 0
    for i in range(len(lower)):
        squares = 0.0
        for j in range(i):
            rest = lower[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            lower[i, j] = rest * lower[j, j]
            squares += lower[i, j] * lower[i, j]
        rest = lower[i, i] - squares
        is_kept = rest > _DEPENDENT * abs(lower[i, i]) + 1e-22
        lower[i, i] = 1 / np.sqrt(rest) if is_kept else 0.0
        rank += is_kept
    return rank


@borrowing
def factorise(Z: np.ndarray, weights: np.ndarray, lower: np.ndarray) -> int:
    """The factor of Z diag(weights) Z', for columns of about unit size. Returns how many columns were kept."""
    fill_gram(Z, weights, lower)
    return cholesky(lower)


@borrowing
def substitute(lower: np.ndarray, vector: np.ndarray) -> None:
    """vector = inverse(Gram) @ vector, with 0 for a dropped column."""
    for j in range(len(lower)):
        total = vector[j]
        for k in range(j):
            total -= lower[j, k] * vector[k]
        vector[j] = total * lower[j, j]
    for j in range(len(lower) - 1, -1, -1):
        solved = vector[j] * lower[j, j]
        vector[j] = solved
        for k in range(j):
            vector[k] -= lower[j, k] * solved


@borrowing
def project(Z: np.ndarray, scores: np.ndarray, out: np.ndarray) -> None:
    """out = Z @ scores"""
    for j in range(len(out)):
        out[j] = 0.0
    add_gradient(Z.T, 0, None, None, scores, out)


@borrowing
def solve(Z: np.ndarray, lower: np.ndarray, scores: np.ndarray, step: np.ndarray) -> None:
    """step = inverse(Gram) @ Z @ scores"""
    project(Z, scores, step)
    substitute(lower, step)


@borrowing
def subtract_fitted(Z: np.ndarray, model: np.ndarray, residuals: np.ndarray) -> None:
    """residuals -= model @ Z. A shorter model takes the first columns."""
    subtract_product(Z.T, 0, None, None, model, residuals)


@borrowing
def whiten(Z: np.ndarray, lower: np.ndarray, out: np.ndarray) -> None:
    """out = inverse(factor) @ Z, whose Gram matrix is the identity. `out` may be `Z`."""
    p, m = Z.shape
    for j in range(p):
        column = out[j]
        copy(Z[j], column)
        subtract_fitted(out, lower[j, :j], column)
        factor = lower[j, j]
        for i in range(m):
            column[i] *= factor


@helper
def leverages(Z: np.ndarray, lower: np.ndarray, out: np.ndarray) -> None:
    """Each row's z' inverse(Gram) z. Allocates one copy of `Z`."""
    p, m = Z.shape
    white = np.empty((p, m))
    whiten(Z, lower, white)
    for i in range(m):
        out[i] = 0.0
    for j in range(p):
        for i in range(m):
            out[i] += white[j, i] * white[j, i]
