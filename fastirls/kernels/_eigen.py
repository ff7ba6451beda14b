"""Leading eigenvectors of a weighted covariance that is never formed.

The iteration is written once, in the NumPy that Numba knows: Python runs it as it stands, around threaded
passes, and a user's ``@njit`` function compiles it. Vectors are rows here.
"""

from typing import Any

import numpy as np
from numba import TypingError, types
from numba.extending import overload, register_jitable
from numpy.typing import ArrayLike

from .._runtime.blas import serial_blas
from .._runtime.jit import FLAGS, frozen
from ._arguments import real_array, real_vector, require_real
from ._passes.products import block_products, threaded_products
from ._simd.register_blocks import BLOCK

WIDTH = BLOCK - 1  # vectors in a pass; its last lane carries the mean
_TOLERANCE = 1e-6
_NEGLIGIBLE = 1e-7  # beside the largest eigenvalue: a smaller one is resolved only to rounding
_DEPTH = 10  # blocks in the basis before a restart
_MOST_PASSES = 2000
_THINNING = 32  # one row in so many gives the start


def top_eigenvectors(X: ArrayLike, weights: ArrayLike, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `k` largest eigenvalues of the rows' weighted covariance, and their eigenvectors.

    The covariance is that of ``np.cov(X.T, aweights=weights, ddof=0)``. It is never formed, and X is neither
    copied nor centred: block power iteration with Krylov acceleration multiplies it by seven vectors in each
    pass over X. A value well apart from the next takes three or four passes, and close ones take tens.
    Threaded when Python calls it, serial inside an ``@njit`` function.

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
        values, vectors = _top_eigenvectors(rows, row_weights, int(k))
    return values, vectors


@register_jitable(**FLAGS)
def _top_eigenvectors(X: np.ndarray, weights: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    n, d = X.shape
    if len(weights) != n:
        raise ValueError("weights must have one entry for each row of X")
    if not 1 <= k <= d:
        raise ValueError("k must be between 1 and the number of columns of X")
    if n == 0 or not (weights.min() >= 0 and 0 < weights.max() < np.inf):
        raise ValueError("weights must be finite and not negative, and one must be positive")
    heaviest = weights.argmax()
    shares = weights / weights[heaviest]
    shares /= shares.sum()
    centre = X[heaviest].astype(np.float64)  # within sqrt(n) deviations of the mean, so little cancels
    start = scattered(min(-(-k // WIDTH) * WIDTH, d), d)
    if n >= 256 * _THINNING and d > 2 * len(start):
        thinned = X[heaviest % _THINNING :: _THINNING], centre, shares[heaviest % _THINNING :: _THINNING].copy()
        start[:k] += 1e3 * np.sqrt(d) * krylov(thinned, start, k, 1e-2, 4)[1][:k]
    values, vectors, converged = krylov((X, centre, shares), start, k, _TOLERANCE, _MOST_PASSES)
    if not converged:
        raise RuntimeError("the leading eigenvalues are too close to resolve; use weighted_gram and eigh")
    for vector in vectors:
        vector *= np.sign(vector[np.abs(vector).argmax()])
    return np.maximum(values[:k], 0.0), vectors[:k].T.copy()


@register_jitable(**FLAGS)
def scattered(count: int, d: int) -> np.ndarray:
    """Fixed vectors that look random. Numba's generator belongs to the user, so it is left alone."""
    noise = 1e4 * np.sin(np.arange(1.0, count * d + 1) ** 1.5)
    return (noise - np.floor(noise) - 0.5).reshape(count, d)


@register_jitable(**FLAGS)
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
    converged = False
    for _ in range(n_passes):
        block = _new_directions(basis, block)
        converged = len(block) == 0
        if converged:
            break
        image = _times(covariance, block)
        if not np.isfinite(image).all():
            raise ValueError("X holds NaN, infinity or numbers whose squares overflow in a row of positive weight")
        basis = np.vstack((basis, block))
        images = np.vstack((images, image))
        values, rotation = np.linalg.eigh(basis @ images.T)
        n_kept = len(values) if len(values) < _DEPTH * width else _DEPTH // 2 * width
        values = values[::-1][:n_kept].copy()
        rotation = rotation.T[::-1][:n_kept].copy()
        basis = rotation @ basis
        images = rotation @ images
        if values[0] <= 0:
            return values, basis, True
        block = (images[:width] - values[:width].reshape(-1, 1) * basis[:width]) / values[0]
        errors = np.sqrt((block[:k] * block[:k]).sum(1))
        converged = bool((errors <= tolerance * np.maximum(values[:k] / values[0], _NEGLIGIBLE)).all())
        if converged:
            break
    return values, basis, converged


@register_jitable(**FLAGS)
def _new_directions(basis: np.ndarray, block: np.ndarray) -> np.ndarray:
    """An orthonormal basis of what `block` adds to `basis`."""
    known = np.vstack((basis, block))
    count = len(basis)
    for row in range(len(basis), len(known)):
        vector = known[row]
        length = np.sqrt(vector @ vector)
        for _ in range(2):  # the second round removes what rounding left in the first
            vector = vector - (known[:count] @ vector) @ known[:count] if count else vector
        left = np.sqrt(vector @ vector)
        if left > 1e-8 * length and count < len(vector):
            known[count] = vector / left
            count += 1
    return known[len(basis) : count]


@register_jitable(**FLAGS)
def with_mean_lane(block: np.ndarray) -> np.ndarray:
    """The models whose Gram products give the weighted mean, and then the covariance times `block`."""
    models = np.zeros((len(block) + 1, block.shape[1] + 1))
    models[0, 0] = 1.0
    models[1:, 1:] = block
    return models


@register_jitable(**FLAGS)
def centred(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """That mean, and that product."""
    moments = products / products[0, 0]
    return moments[0, 1:], moments[1:, 1:] - moments[1:, :1] * moments[:1, 1:]


def _times(covariance: Any, block: np.ndarray) -> np.ndarray:
    """block @ covariance, which is a function that does so, or the tuple (X, centre, weights)."""
    if callable(covariance):
        return np.asarray(covariance(block))
    X, centre, weights = covariance
    products = threaded_products(
        X, centre, np.ones(len(centre)), frozen(weights), with_mean_lane(block), np.empty((0, 0))
    )
    return np.asarray(centred(products)[1])


@overload(_times, jit_options=FLAGS, strict=False)
def _serial_times(covariance: Any, block: Any) -> Any:
    def times(covariance: Any, block: Any) -> Any:
        X, centre, weights = covariance
        ones = np.ones(len(centre))
        models = with_mean_lane(block)
        return centred(block_products(X, centre, ones, weights, models, 0, len(X), np.empty((0, 0)), False))[1]

    return times


@overload(top_eigenvectors, jit_options=FLAGS, strict=False)
def _inside_njit(X: Any, weights: Any, k: Any) -> Any:
    require_real(X, "X", 2)
    require_real(weights, "weights", 1)
    if not isinstance(k, types.Integer):
        raise TypingError(f"k must be an integer, not {k}")
    if X.dtype in (types.float32, types.float64):
        return lambda X, weights, k: _top_eigenvectors(X, weights.astype(np.float64), k)
    return lambda X, weights, k: _top_eigenvectors(X.astype(np.float64), weights.astype(np.float64), k)
