"""Leading eigenvectors of a weighted covariance, which is not formed if X is wide.

The iteration is written once: Python runs it as it stands, around threaded passes, and a user's ``@njit`` function
compiles it. Its steps are loops, because Numba takes seconds over array expressions. Vectors are rows here.
"""

import math
from typing import Any

import numpy as np
from numba import TypingError, types
from numba.extending import overload, register_jitable
from numpy.typing import ArrayLike

from .._runtime.blas import serial_blas
from .._runtime.jit import HELPER_FLAGS, AnyLayout, ReadOnly, frozen, kernel
from ._arguments import real_array, real_vector, require_real
from ._gram import design_gram
from ._linalg import dot
from ._passes.products import block_products, threaded_products
from ._simd.register_blocks import BLOCK

WIDTH = BLOCK - 1  # vectors in a pass; its last lane carries the mean
_TOLERANCE = 1e-6
_NEGLIGIBLE = 1e-7  # beside the largest eigenvalue: a smaller one is resolved only to rounding
_DEPTH = 10  # blocks in the basis before a restart
_MOST_PASSES = 2000
_THINNING = 32  # one row in so many gives the start
_MOST_FORMED = 160  # columns, at which a Gram matrix takes as long as three passes
_NOT_FINITE = "X holds NaN, infinity or numbers whose squares overflow in a row of positive weight"


def top_eigenvectors(X: ArrayLike, weights: ArrayLike, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `k` largest eigenvalues of the rows' weighted covariance, and their eigenvectors.

    The covariance is that of ``np.cov(X.T, aweights=weights, ddof=0)``. X is neither copied nor centred.
    Up to 160 columns, one pass forms the covariance. Beyond that, block Lanczos multiplies it by seven vectors in each
    pass. A value well apart from the next takes three or four passes, and close ones take tens.
    Threaded when Python calls it. Inside an ``@njit`` function it is serial, and always iterates.

    Parameters
    ----------
    X : (n, d) array
        float64 or float32 in any layout is read in place.
    weights : (n,) array
        Not negative, with any positive sum. A row of weight 0 adds nothing, even if it holds NaN.
    k : int
        From 1 to d.

    Returns
    -------
    values : (k,) array
        Descending.
    vectors : (d, k) array
        Orthonormal columns, each with its largest entry positive. The residual of each is under 1e-6 of
        its value, or 1e-13 of the largest value.

    Examples
    --------
    >>> values, vectors = top_eigenvectors([[3, 4], [-3, -4], [1e300, 0]], [1, 1, 0], 1)
    >>> values.round(6), vectors[:, 0].round(6)
    (array([25.]), array([0.6, 0.8]))
    """
    rows = real_array(X, "X", 2)
    row_weights = real_vector(weights, "weights")
    if not isinstance(k, int | np.integer):
        raise TypeError(f"k must be an integer, not {k!r}")
    with serial_blas(), np.errstate(all="ignore"):
        return (_formed if rows.shape[1] <= _MOST_FORMED else _iterated)(rows, row_weights, int(k))


@register_jitable(**HELPER_FLAGS)
def _checked_centre(X: np.ndarray, weights: np.ndarray, k: int) -> tuple[int, np.ndarray]:
    """The heaviest row and its cells. It lies within sqrt(n) deviations of the mean, so little cancels about it."""
    if len(weights) != len(X):
        raise ValueError("weights must have one entry for each row of X")
    if not 1 <= k <= X.shape[1]:
        raise ValueError("k must be between 1 and the number of columns of X")
    heaviest = _heaviest(weights)
    return heaviest, X[heaviest].astype(np.float64)


def _formed(X: np.ndarray, weights: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    heaviest, centre = _checked_centre(X, weights, k)
    covariance = centred(design_gram(X, centre, np.ones(len(centre)), _shares(weights, heaviest, 1)))[1]
    if not np.isfinite(covariance).all():
        raise ValueError(_NOT_FINITE)
    return _oriented(*_leading(*np.linalg.eigh(covariance), k), k)


@register_jitable(**HELPER_FLAGS)
def _iterated(X: np.ndarray, weights: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    n, d = X.shape
    heaviest, centre = _checked_centre(X, weights, k)
    width = min(-(-k // WIDTH) * WIDTH, d)
    vectors = np.empty((0, d))
    for step in _THINNING, 1:
        is_rough = step > 1
        if is_rough and (n < 256 * step or d <= 2 * width):
            continue
        covariance = X[heaviest % step :: step], centre, _shares(weights, heaviest, step)
        tolerance, n_passes = (1e-2, 4) if is_rough else (_TOLERANCE, _MOST_PASSES)
        values, vectors, converged = krylov(covariance, _start(width, vectors[:k]), k, tolerance, n_passes)
    if not converged:
        raise RuntimeError("the leading eigenvalues are too close to resolve; use weighted_gram and eigh")
    return _oriented(values, vectors, k)


@kernel
def _heaviest(weights: ReadOnly) -> int:
    heaviest = 0
    is_valid = len(weights) > 0
    for i in range(len(weights)):
        is_valid &= 0 <= weights[i] < np.inf
        if weights[i] > weights[heaviest]:
            heaviest = i
    if not (is_valid and weights[heaviest] > 0):
        raise ValueError("weights must be finite and not negative, and one must be positive")
    return heaviest


@kernel
def _shares(weights: ReadOnly, heaviest: int, step: int) -> np.ndarray:
    """The weights of one row in each `step`, the heaviest among them, on a scale where their sum is at most 1."""
    first = heaviest % step
    shares = np.empty((len(weights) - first + step - 1) // step)
    for i in range(len(shares)):
        shares[i] = weights[first + i * step] / weights[heaviest] / len(shares)
    return shares


@kernel
def _start(width: int, guesses: np.ndarray) -> np.ndarray:
    """Fixed vectors that look random, the first of them near the guesses. Numba's generator belongs to the user."""
    d = guesses.shape[1]
    start = np.empty((width, d))
    for i in range(width):
        for j in range(d):
            noise = 1e4 * math.sin((i * d + j + 1.0) ** 1.5)
            start[i, j] = noise % 1 - 0.5 + (1e3 * math.sqrt(d) * guesses[i, j] if i < len(guesses) else 0.0)
    return start


@kernel
def _oriented(values: np.ndarray, vectors: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The first k pairs, as `top_eigenvectors` returns them."""
    columns = np.empty((vectors.shape[1], k))
    for i in range(k):
        values[i] = max(values[i], 0.0)
        largest = 0.0
        for j in range(len(columns)):
            largest = vectors[i, j] if abs(vectors[i, j]) > abs(largest) else largest
        for j in range(len(columns)):
            columns[j, i] = vectors[i, j] if largest > 0 else -vectors[i, j]
    return values[:k], columns


@register_jitable(**HELPER_FLAGS)
def krylov(
    covariance: Any, start: np.ndarray, k: int, tolerance: float, n_passes: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Block Lanczos with full orthogonalisation and thick restarts; `covariance` is what `_times` takes.

    Returns the Ritz values (descending) and vectors, and whether the first k met the tolerance.
    """
    width, d = start.shape
    basis = np.empty((0, d))
    images = np.empty((0, d))
    block = start
    values = np.empty(0)
    for _ in range(n_passes):
        basis = _extended(basis, block)
        if len(basis) == len(images):
            return values, basis, True
        images = _stacked(images, _times(covariance, basis[len(images) :]))
        projected = basis @ images.T
        if not math.isfinite(projected.sum()):
            raise ValueError(_NOT_FINITE)
        n_kept = len(basis) if len(basis) < _DEPTH * width else _DEPTH // 2 * width
        values, rotation = _leading(*np.linalg.eigh(projected), n_kept)
        basis = rotation @ basis
        images = rotation @ images
        block, converged = _residuals(values[:width], basis, images, k, tolerance)
        if converged:
            return values, basis, True
    return values, basis, False


@kernel
def _stacked(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    both = np.empty((len(top) + len(bottom), top.shape[1]))
    for i in range(len(both)):
        for j in range(both.shape[1]):
            both[i, j] = top[i, j] if i < len(top) else bottom[i - len(top), j]
    return both


@kernel
def _extended(basis: np.ndarray, block: np.ndarray) -> np.ndarray:
    """`basis`, and then an orthonormal basis of what `block` adds to it."""
    known = _stacked(basis, block)
    count = len(basis)
    for row in range(len(basis), len(known)):
        vector = known[row]
        length = math.sqrt(dot(vector, vector))
        for turn in range(2 * count):  # the second round removes what rounding left in the first
            other = known[turn % count]
            overlap = dot(other, vector)
            for j in range(len(vector)):
                vector[j] -= overlap * other[j]
        left = math.sqrt(dot(vector, vector))
        if left > 1e-8 * length and count < len(vector):
            for j in range(len(vector)):
                known[count, j] = vector[j] / left
            count += 1
    return known[:count]


@kernel
def _leading(values: np.ndarray, vectors: AnyLayout, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest of `eigh`'s pairs, descending, with the vectors as rows."""
    largest = np.empty(count)
    rows = np.empty((count, len(values)))
    for i in range(count):
        largest[i] = values[-1 - i]
        for j in range(len(values)):
            rows[i, j] = vectors[j, -1 - i]
    return largest, rows


@kernel
def _residuals(
    values: np.ndarray, vectors: np.ndarray, images: np.ndarray, k: int, tolerance: float
) -> tuple[np.ndarray, bool]:
    """(image - value * vector) / the largest value for each pair, and whether the first k meet the tolerance."""
    block = np.empty((len(values), vectors.shape[1]))
    converged = True
    for i in range(len(values)):
        for j in range(block.shape[1]):
            block[i, j] = (images[i, j] - values[i] * vectors[i, j]) / values[0]
        if i < k:
            converged &= math.sqrt(dot(block[i], block[i])) <= tolerance * max(values[i] / values[0], _NEGLIGIBLE)
    return block, converged or values[0] <= 0


@kernel
def with_mean_lane(block: AnyLayout) -> np.ndarray:
    """The models whose Gram products give the weighted mean, and then the covariance times `block`."""
    models = np.zeros((len(block) + 1, block.shape[1] + 1))
    models[0, 0] = 1.0
    for i in range(len(block)):
        for j in range(block.shape[1]):
            models[i + 1, j + 1] = block[i, j]
    return models


@register_jitable(**HELPER_FLAGS)
def centred(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """That mean, and that product."""
    moments = products / products[0, 0]
    return moments[0, 1:], moments[1:, 1:] - moments[1:, :1] * moments[:1, 1:]


def _times(covariance: Any, block: np.ndarray) -> np.ndarray:
    """block @ covariance, which is a function that does so, or the tuple (X, centre, weights)."""
    if callable(covariance):
        return np.ascontiguousarray(covariance(block))
    X, centre, weights = covariance
    products = threaded_products(
        X, centre, np.ones(len(centre)), frozen(weights), with_mean_lane(block), np.empty((0, 0))
    )
    return np.asarray(centred(products)[1])


@overload(_times, jit_options=HELPER_FLAGS, strict=False)
def _serial_times(covariance: Any, block: Any) -> Any:
    def times(covariance: Any, block: Any) -> Any:
        X, centre, weights = covariance
        ones = np.ones(len(centre))
        models = with_mean_lane(block)
        return centred(block_products(X, centre, ones, weights, models, 0, len(X), np.empty((0, 0)), False))[1]

    return times


@overload(top_eigenvectors, jit_options=HELPER_FLAGS, strict=False)
def _inside_njit(X: Any, weights: Any, k: Any) -> Any:
    require_real(X, "X", 2)
    require_real(weights, "weights", 1)
    if not isinstance(k, types.Integer):
        raise TypingError(f"k must be an integer, not {k}")
    if X.dtype in (types.float32, types.float64):
        return lambda X, weights, k: _iterated(X, weights.astype(np.float64), k)
    return lambda X, weights, k: _iterated(X.astype(np.float64), weights.astype(np.float64), k)
