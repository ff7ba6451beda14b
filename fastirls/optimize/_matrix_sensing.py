"""A matrix of low rank from corrupted linear measurements."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cho_factor, cho_solve

from .._ending import Flag
from .._input.options import NanPolicy, Seed, as_generator
from .._iterate.driver import Callback, Driver, Steps
from .._runtime.settings import entry_point
from .._stats.gaussian_core import GaussianCore, fit_core
from .._stats.halves import majority
from .._stats.scales import NORMAL_MAD, magnitude_at, smallest_rows
from ..estimation._ending import FitOutcome, contamination_bounds
from ..estimation._mean.reweighting import most_outliers
from ..estimation._mean.spectral import robust_weights
from ..estimation._projection_pursuit import signed
from ..kernels import weighted_gram
from ._measurements import Measurements
from ._result import MatrixSensingResult

# Heuristics.
_POWER_STEPS = 12
_MOST_STARTS = 6
_MOST_TRIMMED_STEPS = 100
_NO_SIGNAL = 0.5  # a fit whose residuals are this share of the size of y has explained nothing


class FactorFit(NamedTuple):
    factor: np.ndarray
    residuals: np.ndarray
    kept: np.ndarray
    scale: float


@entry_point
def robust_matrix_sensing(
    A: ArrayLike,
    y: ArrayLike,
    *,
    rank: int,
    contamination: float | None = None,
    max_iter: int = 1000,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> MatrixSensingResult:
    """Recover a positive semidefinite matrix M of low rank from ``y[i] = sum(A[i] * M)``, with some (A, y) corrupted.

    With M = U U', the loss has a saddle at U = 0, which outliers can hide. Power steps on robust means of
    Hessian-vector products leave it. Gauss-Newton steps on the measurements with the smallest residuals then
    converge, to rounding if there is no noise. With noise, it ends with least squares on all the measurements
    that fit. It restarts until a fit is exact or is reached twice. The method is a heuristic.

    The start assumes that the entries of A are roughly Gaussian, independent and centred. It takes about
    ``5 * d * rank`` measurements when a tenth are corrupted. A step costs O(n d^2 rank^2).

    Parameters
    ----------
    A : (n, d, d) array
        Only the symmetric part of each matrix matters. float64 and float32 are read in place.
    y : (n,) array
    rank : int
        From 1 to d.
    contamination, max_iter, progress, nan_policy, rng
        As in `robust_mean`.
    callback : function, optional
        Called as ``callback(iteration, matrix)`` after each step, counting from 1.

    Returns
    -------
    MatrixSensingResult

    Examples
    --------
    >>> A = np.random.default_rng(0).standard_normal((60, 3, 3))
    >>> y = np.tensordot(A, np.outer([1, 2, 3], [1, 2, 3]))
    >>> y[:10] = 99
    >>> robust_matrix_sensing(A, y, rank=1).factor.round(9).T
    array([[1., 2., 3.]])
    """
    driver = Driver(max_iter, callback, "raise it, or check rank", progress)
    generator = as_generator(rng)
    data = Measurements(A, y, rank, nan_policy)

    def matrix_of(fit: FactorFit) -> np.ndarray:
        return np.asarray(fit.factor @ fit.factor.T * data.unit)

    for bound in contamination_bounds(contamination):
        run = driver.run(_steps(data, bound, generator), matrix_of)
        fit = run.state
        outliers = data.present & ~fit.kept
        flags = Flag.NONE if fit.scale else Flag.EXACT
        if fit.scale > _NO_SIGNAL:
            flags = Flag.NO_SIGNAL
        elif np.count_nonzero(outliers) > most_outliers(data.n_present, bound):
            flags = Flag.TOO_MANY_OUTLIERS
        outcome = FitOutcome(run, fit.kept / np.count_nonzero(fit.kept), outliers, flags)
        if not outcome.exceeds_bound:
            break
    axes, lengths, _ = np.linalg.svd(fit.factor, full_matrices=False)
    return MatrixSensingResult(
        factor=signed(axes.T).T * lengths * data.unit**0.5,
        scale=fit.scale * data.response_unit,
        **outcome.fields(data.present, bound, scale=fit.scale),
    )


def _steps(data: Measurements, contamination: float, rng: np.random.Generator) -> Steps[FactorFit]:
    n_kept = max(data.n_present - int(np.ceil(contamination * data.n_present - 1e-9)), data.n_params + 1)
    n_kept = min(n_kept, int(np.count_nonzero(data.usable)))
    best = None
    for _ in range(_MOST_STARTS):
        fit = yield from _trimmed_descent(data, *_leave_saddle(data, contamination, rng), n_kept)
        is_repeat = best is not None and _distance(fit, best) <= best.scale * (data.n_params / n_kept) ** 0.5 * 3
        best = fit if best is None or fit.scale < best.scale else best
        if best.scale <= data.rounding_level or (is_repeat and best.scale < _NO_SIGNAL / 2):
            break
    yield from _refits(data, best or fit)


def _leave_saddle(data: Measurements, contamination: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A first U, and the rows' weights. At U = 0, row i's Hessian times V is -y[i] * A[i] @ V."""
    basis = np.linalg.qr(rng.standard_normal((data.d, data.rank)))[0]
    for _ in range(_POWER_STEPS):
        products = data.y[:, None, None] * data.times(basis)
        products[~data.usable] = np.nan
        fit = robust_weights(products.reshape(len(products), -1), contamination)
        image = fit.mean.reshape(basis.shape)
        eigenvalues = np.einsum("jk,jk->k", basis, image)
        basis = np.linalg.qr(image + 0.2 * basis)[0]  # the shift favours positive eigenvalues
    return basis * np.sqrt(np.maximum(eigenvalues, 0.01)), fit.outcome.weights


def _trimmed_descent(
    data: Measurements, factor: np.ndarray, weights: np.ndarray, n_kept: int
) -> Generator[tuple[FactorFit, bool], None, FactorFit]:
    """Steps on the smallest residuals: first among the rows that the start trusted, then among all."""
    trusted = weights > 0.25 * weights.max()
    for eligible, share in (trusted, 0.9), (data.usable, 1.0):
        count = min(n_kept, max(int(share * np.count_nonzero(eligible)), data.n_params + 1))
        last_scale = np.inf
        for _ in range(_MOST_TRIMMED_STEPS):
            residuals, jacobian = data.linearised(factor)
            kept = smallest_rows(np.where(eligible, residuals, np.inf), None, count) & data.usable
            fit = FactorFit(factor, residuals, kept, float(np.sqrt(np.mean(residuals[kept] ** 2))))
            if fit.scale <= data.rounding_level or fit.scale > 0.999 * last_scale:
                break
            factor = _gauss_newton(data, fit, jacobian)
            last_scale = fit.scale
            yield fit, False
    return fit


def _refits(data: Measurements, fit: FactorFit) -> Steps[FactorFit]:
    """Least squares on the measurements that are likelier noise than outliers."""
    counts = data.usable.astype(np.float64)
    n_least = majority(counts.sum(), data.n_params)
    seen: set[bytes] = set()
    last_choice = b""
    while True:
        residuals, jacobian = data.linearised(fit.factor)
        width = magnitude_at(residuals, counts, n_least) / NORMAL_MAD
        mixture = fit_core(
            residuals, counts, GaussianCore(0.0, width, n_inliers=n_least), n_least, data.n_params, data.rounding_level
        )
        kept = data.usable & (np.abs(residuals) <= (mixture.cutoff if mixture.scale else 1000 * data.rounding_level))
        fit = FactorFit(fit.factor, residuals, kept, mixture.scale)
        moved = fit._replace(factor=_gauss_newton(data, fit, jacobian))
        is_still = _distance(fit, moved) <= max(
            1e-3 * fit.scale * (data.n_params / n_least) ** 0.5, data.rounding_level
        )
        choice = np.packbits(kept).tobytes()
        is_cycling = choice in seen and choice != last_choice
        yield moved, is_still or is_cycling
        seen.add(choice)
        fit = moved
        last_choice = choice


def _gauss_newton(data: Measurements, fit: FactorFit, jacobian: np.ndarray) -> np.ndarray:
    """A Levenberg-Marquardt step that lowers the kept rows' sum of squares.

    The damping also covers the rotations of U, which change nothing.
    """
    residuals = np.where(fit.kept, fit.residuals, 0.0)
    loss = residuals @ residuals
    gradient = residuals @ jacobian
    gram = weighted_gram(jacobian, fit.kept)
    damping = np.count_nonzero(fit.kept) * (0.3 * min(fit.scale, 1.0) + 1e-13)
    for _ in range(12):
        system = cho_factor(gram + (damping + 1e-13 * gram.trace()) * np.eye(len(gram)), check_finite=False)
        factor = fit.factor + cho_solve(system, gradient, check_finite=False).reshape(fit.factor.shape)
        if np.square(data.linearised(factor)[0][fit.kept]).sum() <= loss:
            return np.asarray(factor)
        damping *= 8
    return fit.factor


def _distance(first: FactorFit, second: FactorFit) -> float:
    return float(np.linalg.norm(first.factor @ first.factor.T - second.factor @ second.factor.T))
