"""Sever: any learner, made robust by the gradients at its own fits."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from .._input.options import NanPolicy, check_count
from .._iterate.driver import Callback, Driver, Steps
from .._runtime.settings import entry_point, user_code
from ..estimation._ending import contamination_bounds
from ._callbacks import PerRow, as_point, check_callable
from ._gradient_weights import GradientWeights
from ._result import OptimizationResult


@entry_point
def sever(
    fit: Callable[[np.ndarray], ArrayLike],
    gradients: Callable[[np.ndarray], ArrayLike],
    *,
    n_samples: int,
    contamination: float | None = None,
    max_iter: int = 50,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
) -> OptimizationResult:
    """Make any weighted learner robust, in the manner of Sever (Diakonikolas and others, 2019).

    It fits, weighs the samples by their gradients at that fit, and fits again until the weights settle. Every
    round judges all samples anew, so one that was dropped can come back. It weighs as
    `robust_gradient_descent` does, and has the same limits.

    Parameters
    ----------
    fit : function
        ``fit(weights)`` returns the x that minimises the weighted loss. The weights run from 0 to 1.
    gradients, contamination, callback, progress, nan_policy
        As in `robust_gradient_descent`.
    n_samples : int
    max_iter : int
        The most calls of `fit`, for each `contamination` that is tried.

    Returns
    -------
    OptimizationResult

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((2000, 2))
    >>> y = X @ [1, 2] + 0.1 * rng.standard_normal(2000)
    >>> y[:200] = -9999
    >>> def fit(weights):
    ...     return np.linalg.solve(X.T * weights @ X, X.T * weights @ y)
    >>> sever(fit, lambda x: (X @ x - y)[:, None] * X, n_samples=2000).x.round(1)
    array([1., 2.])
    """
    check_callable("fit", fit)
    n = check_count("n_samples", n_samples)
    driver = Driver(max_iter, callback, "raise it, or check that fit minimises the loss behind gradients", progress)
    per_row = PerRow("gradients", gradients, (), nan_policy, n)
    for bound in contamination_bounds(contamination):
        weighting = GradientWeights(per_row, bound, contamination)
        run = driver.run(_rounds(user_code(fit), per_row, weighting, np.full(n, 1 / n)), lambda state: state[0].copy())
        x, weights, rows = run.state
        present = np.isfinite(rows).all(1) | (nan_policy == "raise")
        outcome = weighting.outcome(run, weights, present)
        if not outcome.exceeds_bound:
            break
    return OptimizationResult(x=x, **outcome.fields(present, bound))


def _rounds(
    fit: Callable[[np.ndarray], ArrayLike], gradients: PerRow, weighting: GradientWeights, weights: np.ndarray
) -> Steps[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each fit, its weights and its gradients. Every round weighs all rows, so a row can come back."""
    while True:
        x = as_point(fit(weights / weights.max()), "the result of fit")
        if len(weighting.weights) and x.shape != gradients.shape:
            raise ValueError(f"fit returned shape {x.shape}, but earlier it returned {gradients.shape}")
        gradients.shape = x.shape
        rows = gradients(x.ravel(), weights=weights)
        changed = weighting.update(x.ravel(), rows) and not np.array_equal(weighting.weights, weights)
        yield (x, weights, rows), not (changed or weighting.readmit(x.ravel(), rows))
        weights = weighting.weights
