"""Robust gradient descent."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._ending import Flag
from .._input.options import NanPolicy, check_number
from .._iterate.driver import Callback, Driver, Steps
from .._runtime.settings import entry_point
from ..estimation._ending import contamination_bounds
from ._callbacks import PerRow, as_point
from ._gradient_weights import DIVERGED, GradientWeights, moments, weighted_mean
from ._lbfgs import LBFGS, step_length
from ._plateau import is_on_plateau
from ._result import OptimizationResult

# Heuristics.
_ROUNDING = 1e-14  # a gradient under this share of its first size is only rounding, as at an exact fit
_PATIENCE = 15  # steps without a smaller gradient, after which x is taken to be at a kink


class DescentState(NamedTuple):
    x: np.ndarray
    rows: np.ndarray  # the gradients at x
    flags: Flag


@entry_point
def robust_gradient_descent(
    gradients: Callable[[np.ndarray], ArrayLike],
    x0: ArrayLike,
    *,
    contamination: float | None = None,
    step_size: float | None = None,
    max_iter: int = 1000,
    tol: float = 1e-6,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
) -> OptimizationResult:
    """Minimise the mean of per-sample losses, with some samples corrupted, from their gradients alone.

    Each step follows a robust mean of the samples' gradients: rows that are far out, or in a group apart, lose
    their weight. Under a classifier's loss, which shows in the gradients at 2 x and 8 x, only misclassified rows
    of high leverage do. In a least-squares curve with an amplitude or an offset, only rows with far residuals do.
    Linear least squares and Poisson regression lose the rows that `robust_regression` and `robust_glm` reject. A cut
    that has only trimmed a tail is undone at the end, so clean data give about the plain minimum. It is a heuristic.

    It misses rows of high leverage whose residual is small, and flipped labels. More corruption than stated can
    go unnoticed. In a curve with no amplitude or offset, a feature that rests on few rows, such as a narrow peak,
    can be taken for corruption. For a linear model, prefer `robust_regression` or `robust_glm`.

    Parameters
    ----------
    gradients : function
        ``gradients(x)`` returns each sample's gradient at x, one row for each sample. It is also called off the
        descent's path, where its exceptions and NumPy's floating-point warnings are ignored.
    x0 : array
        The start, of any shape.
    contamination, callback, progress
        As in `robust_mean`.
    step_size : float, optional
        For plain gradient steps of this size. By default, L-BFGS steps with a line search.
    max_iter : int
    tol : float
        Stop when each entry of the mean gradient is under this share of its root mean square over the rows.
    nan_policy : {"raise", "omit"}
        What to do with gradients that are not finite.

    Returns
    -------
    OptimizationResult

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((2000, 2))
    >>> y = X @ [1, 2] + 0.1 * rng.standard_normal(2000)
    >>> y[:200] = -9999
    >>> robust_gradient_descent(lambda x: (X @ x - y)[:, None] * X, [0, 0]).x.round(1)
    array([1., 2.])
    """
    tol = check_number("tol", tol, 0, 1)
    if step_size is not None:
        step_size = check_number("step_size", step_size, 0, np.inf, open_low=True)
    unsized = "raise it, check that the loss has a minimum, or for minibatches pass step_size"
    advice = unsized if step_size is None else "raise it, or omit step_size"
    driver = Driver(max_iter, callback, advice, progress)
    start = as_point(x0, "x0")
    per_row = PerRow("gradients", gradients, start.shape, nan_policy)
    for bound in contamination_bounds(contamination):
        weighting = GradientWeights(per_row, bound, contamination)
        steps = _descend(per_row, start.ravel(), weighting, step_size, tol)
        run = driver.run(steps, lambda state: state.x.reshape(start.shape).copy())
        x, rows, flags = run.state
        present = np.isfinite(rows).all(1) | (nan_policy == "raise")
        outcome = weighting.outcome(run, weighting.weights, present, flags)
        if not outcome.exceeds_bound:
            break
    fields = outcome.fields(present, bound, shorter_steps=f"lower step_size={step_size}, or omit it")
    return OptimizationResult(x=x.reshape(start.shape), **fields)


def _descend(
    gradients: PerRow, start: np.ndarray, weighting: GradientWeights, step_size: float | None, tol: float
) -> Steps[DescentState]:
    """Weigh the rows at every step until their mean is within its noise, then only once it has vanished."""
    x = start
    rows = gradients(x)
    weighting.update(x, rows)
    gradient, sizes = moments(rows, weighting.weights)
    first_sizes = sizes
    lbfgs = LBFGS()
    least_share = np.inf
    n_idle = 0
    while True:
        if not gradient.any():
            moved = None
        elif step_size is None:
            moved = _quasi_newton_step(gradients, x, gradient, sizes, weighting.weights, lbfgs)
        else:
            ahead = x - step_size * gradient
            moved = ahead, gradients(ahead, weights=weighting.weights)
        is_stuck = moved is None or np.array_equal(moved[0], x)
        x, rows = moved or (x, rows)
        gradient, sizes = moments(rows, weighting.weights)
        if not np.isfinite(sizes).all():  # with nan_policy="omit", a row that was finite may no longer be
            weighting.update(x, rows)
            gradient, sizes = moments(rows, weighting.weights)

        # The largest entry of the mean gradient, as a share of that entry's root mean square over the rows.
        share = np.fmax(np.abs(gradient) / sizes, 0)[np.abs(gradient) > _ROUNDING * first_sizes].max(initial=0)
        is_noise = share**2 <= weighting.weights @ weighting.weights  # within one standard error of 0
        n_idle = 0 if share < least_share else n_idle + 1
        least_share = min(least_share, share)
        is_stationary = share <= tol or (is_noise and (is_stuck or n_idle >= _PATIENCE))
        has_stopped = is_stationary or is_stuck
        is_reweighted = (has_stopped or not is_noise) and weighting.update(x, rows)
        if is_reweighted or (has_stopped and weighting.readmit(x, rows)):
            gradient, sizes = moments(rows, weighting.weights)
            least_share = np.inf
            is_stationary = is_stuck = False

        flags = Flag.NONE
        if step_size is not None and sizes.max() > DIVERGED * first_sizes.max():
            flags = Flag.DIVERGED
        elif is_stuck and not is_stationary:
            flags = Flag.STALLED
        elif is_stationary and is_on_plateau(gradients, start, x, rows, weighting.weights):
            flags = Flag.PLATEAU
        yield DescentState(x, rows, flags), bool(is_stationary or flags)


def _quasi_newton_step(
    gradients: PerRow, x: np.ndarray, gradient: np.ndarray, sizes: np.ndarray, weights: np.ndarray, lbfgs: LBFGS
) -> tuple[np.ndarray, np.ndarray] | None:
    """The next point and its gradients, if there is one."""
    direction = lbfgs.direction(gradient, sizes)
    descent = -gradient @ direction
    rows = np.empty(0)
    new_gradient = gradient

    def relative_slope(length: float) -> float:
        nonlocal rows, new_gradient
        rows = gradients.unchecked(x + length * direction)
        new_gradient = weighted_mean(rows, weights)
        return float(new_gradient @ direction / descent)

    # With no curvature to go by, a full step could leap over the nearest valley. So x first changes by a tenth.
    first = 1.0 if lbfgs.has_memory else float(np.abs(0.1 * x / direction)[x != 0].min(initial=1.0))
    length = step_length(relative_slope, first) if descent > 0 else None
    if length is not None:
        lbfgs.learn(length * direction, new_gradient - gradient)
        return x + length * direction, rows
    if len(rows):
        gradients.check(rows, weights)
    if not lbfgs.has_memory:
        return None
    lbfgs.forget()
    return _quasi_newton_step(gradients, x, gradient, sizes, weights, lbfgs)
