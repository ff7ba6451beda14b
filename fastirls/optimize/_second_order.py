"""Robust descent to a point that is no saddle."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._ending import Flag
from .._input.options import NanPolicy, Seed, as_generator, check_number
from .._iterate.driver import Callback, Driver, Steps
from .._runtime.settings import entry_point
from .._stats.scales import weighted_norm
from ..estimation._ending import contamination_bounds
from ..kernels._eigen import krylov
from ._callbacks import PerRow, as_point
from ._gradient_weights import DIVERGED, GradientWeights, weigh_rows, weighted_mean
from ._result import SecondOrderResult


class Limits(NamedTuple):
    gradient_lipschitz: float
    hessian_lipschitz: float
    gradient_tol: float
    curvature_tol: float


class SecondOrderState(NamedTuple):
    x: np.ndarray
    present: np.ndarray
    curvature: float = np.nan
    flags: Flag = Flag.NONE


@entry_point
def robust_second_order(
    gradients: Callable[[np.ndarray], ArrayLike],
    hessian_products: Callable[[np.ndarray, np.ndarray], ArrayLike],
    x0: ArrayLike,
    *,
    contamination: float | None = None,
    gradient_lipschitz: float,
    hessian_lipschitz: float,
    gradient_tol: float,
    curvature_tol: float,
    variance: float | None = None,
    max_iter: int = 5000,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> SecondOrderResult:
    """Reach an approximate second-order stationary point of a non-convex loss, with some samples corrupted.

    While the robust mean gradient is longer than `gradient_tol`, it steps against it. Then it seeks the most
    negative curvature; if that is below ``-curvature_tol``, it steps along it, to a random side, and goes on.
    Curvature comes from Lanczos steps on robust means of Hessian-vector products, each weighed anew, because
    at a saddle the gradients say nothing about which rows are corrupt. No Hessian is stored.

    It has the limits of `robust_gradient_descent`, in the products too. The tolerances must exceed the error
    of those means: about the inliers' deviation times ``contamination + sqrt(len(x) / n)``.

    Parameters
    ----------
    gradients, x0, contamination, callback, progress, nan_policy
        As in `robust_gradient_descent`.
    hessian_products : function
        ``hessian_products(x, v)`` returns each sample's Hessian at x times v, one row for each sample.
    gradient_lipschitz, hessian_lipschitz : float
        Bounds on how fast the inliers' mean gradient and Hessian change. They set the steps' lengths.
    gradient_tol, curvature_tol : float
    variance : float, optional
        A bound on the variance of the inliers' gradients in any direction. It finds outliers that are
        nearer than can be found without it.
    max_iter : int
    rng : int, numpy.random.Generator or None
        Draws the Lanczos starts and the sides.

    Returns
    -------
    SecondOrderResult

    Examples
    --------
    Each loss is a double well, and a tenth of them hide the hump between the wells.

    >>> bend = np.random.default_rng(0).normal(0, 0.1, (1000, 1))
    >>> bend[:100] += 30
    >>> fit = robust_second_order(
    ...     lambda x: x**3 - x + bend * x, lambda x, v: (3 * x**2 - 1 + bend) * v, [0.0],
    ...     gradient_lipschitz=5, hessian_lipschitz=8, gradient_tol=0.01, curvature_tol=0.3,
    ... )
    >>> abs(fit.x).round(1), round(fit.smallest_curvature)
    (array([1.]), 2)
    """
    given = gradient_lipschitz, hessian_lipschitz, gradient_tol, curvature_tol
    limits = Limits(
        *(check_number(*each, 0, np.inf, open_low=True) for each in zip(Limits._fields, given, strict=True))
    )
    variance = None if variance is None else check_number("variance", variance, 0, np.inf, open_low=True)
    driver = Driver(max_iter, callback, "raise it, gradient_tol or curvature_tol", progress)
    start = as_point(x0, "x0")
    generator = as_generator(rng)
    per_row = PerRow("gradients", gradients, start.shape, nan_policy)
    products = PerRow("hessian_products", hessian_products, start.shape, nan_policy)

    def least_curvature(x: np.ndarray) -> tuple[float, np.ndarray]:
        products.n = per_row.n
        return _least_curvature(products, x, bound, limits, generator)

    for bound in contamination_bounds(contamination):
        weighting = GradientWeights(per_row, bound, contamination, variance, seeks_curve=False)
        steps = _steps(per_row, least_curvature, start.ravel(), weighting, limits, generator)
        run = driver.run(steps, lambda state: state.x.reshape(start.shape).copy())
        x, present, curvature, flags = run.state
        present = present | (nan_policy == "raise")
        outcome = weighting.outcome(run, weighting.weights, present, flags)
        if not outcome.exceeds_bound:
            break
    if not run.converged:
        curvature = least_curvature(x)[0]
    fields = outcome.fields(present, bound, shorter_steps=f"try a gradient_lipschitz above {gradient_lipschitz:g}")
    return SecondOrderResult(x=x.reshape(start.shape), smallest_curvature=curvature, **fields)


def _steps(
    gradients: PerRow,
    least_curvature: Callable[[np.ndarray], tuple[float, np.ndarray]],
    x: np.ndarray,
    weighting: GradientWeights,
    limits: Limits,
    rng: np.random.Generator,
) -> Steps[SecondOrderState]:
    """Algorithm 1 of Cheng (2024): a gradient step while the gradient is long, and else one of negative curvature."""
    least_length = np.inf
    while True:
        rows = gradients(x, weights=weighting.weights if len(weighting.weights) else None)
        weighting.update(x, rows)
        gradient = weighted_mean(rows, weighting.weights)
        present = np.isfinite(rows).all(1)
        length = weighted_norm(gradient, None)
        least_length = min(least_length, max(length, limits.gradient_tol))
        if length > DIVERGED * least_length:
            yield SecondOrderState(x, present, flags=Flag.DIVERGED), True
            return
        if length > limits.gradient_tol:
            x = x - gradient / limits.gradient_lipschitz
        elif not weighting.readmit(x, rows):
            curvature, direction = least_curvature(x)
            if curvature >= -limits.curvature_tol:
                yield SecondOrderState(x, present, curvature), True
                return
            x = x + rng.choice([-1, 1]) * 2 * curvature / limits.hessian_lipschitz * direction
        yield SecondOrderState(x, present), False


def _least_curvature(
    products: PerRow, x: np.ndarray, contamination: float, limits: Limits, rng: np.random.Generator
) -> tuple[float, np.ndarray]:
    shift = 2 * limits.gradient_lipschitz  # shift - Hessian is positive definite, and its top eigenvector is sought

    def times_hessian(vector: np.ndarray) -> np.ndarray:
        rows = products(x, vector)
        return weighted_mean(rows, weigh_rows(rows, contamination))

    # Enough Lanczos steps to resolve half the tolerance, from a random start.
    n_steps = 10 + int((limits.gradient_lipschitz / limits.curvature_tol) ** 0.5 * np.log(100 * len(x)) / 2)
    start = rng.standard_normal((1, len(x)))
    vectors = krylov(lambda block: shift * block - times_hessian(block[0]), start, 1, 1e-6, min(n_steps, 300))[1]
    return float(vectors[0] @ times_hessian(vectors[0])), vectors[0]
