"""IRLS without solving: preconditioned conjugate gradients on the same staged loss."""

import numpy as np
from numpy.typing import ArrayLike

from ..._input.options import NanPolicy, Seed, as_generator, check_number
from ..._iterate.driver import Callback, Driver
from ..._runtime.settings import entry_point
from ..._stats.scales import weighted_norm
from .._inference.result import RegressionResult
from .._linalg.matrix_free import MOST_FACTORED, DiagonalSolve, Directions, screen_cheaply, with_few_suspects
from .._linalg.weighted_solve import Factor, Step, WeightedSolve
from .._model.prepare import prepare
from .._model.problem import initial_model
from .._starts.leverage import announced_sentinels
from .irls import conclude
from .reweighting import Line, PowerLoss, Reweighting

# These are heuristics.
_GROWTH = 4.0  # of the cap, in each stage
_STAGE = 0.5  # a stage ends this many standard errors from its minimum, for noise as wide as its corner
_FIRST_STAGE = 1e-4


@entry_point
def gradient_irls(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    p: float = 1.0,
    init: ArrayLike | None = None,
    max_iter: int = 2000,
    tol: float = 1e-3,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> RegressionResult:
    """Lp regression from products with X and X' alone, for X that is too wide for a d x d matrix.

    It minimises ``sum(sample_weight * abs(r)**p)`` by nonlinear conjugate gradients, with a line search,
    under a cap that grows as in `staged_irls`. A step is two passes over X. Beyond 512 columns the
    preconditioner is a diagonal and the extra memory is O(n + d); correlated columns then cost steps,
    about in proportion to the condition number of X. Up to 512 columns it is the weighted Gram matrix,
    renewed at each stage, and the conditioning does not matter.

    It survives what `irls` does. Wide X gets fewer checks: breakdown is detected only up to 128 columns,
    and collinear columns, other than constant ones, only up to 512. Beyond that they share their effect.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, callback, progress, nan_policy
        As in `robust_regression`, with no limit on the number of columns.
    p : float
        As in `irls`.
    init : array, optional
        Starting `params`. By default, the median of y and coefficients of 0.
    max_iter : int
    tol : float
        The last stage has ``1 / cap`` under this share of the median residual. The fit is then well within
        a standard error of the minimum, and data without noise are fitted to rounding. For p = 1 a smaller
        `tol` need not come nearer, as the loss has almost flat valleys. `quantile_regression` is exact.
    rng : int, numpy.random.Generator or None
        Draws the sample on which convergence and breakdown are checked.

    Returns
    -------
    RegressionResult
        Its `weights` are the last step's, divided by the cap (for p > 2, by the largest).

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((500, 3))
    >>> y = 1 + X @ [2, 3, 4] + 0.01 * rng.standard_normal(500)
    >>> y[::5] = -9999
    >>> gradient_irls(X, y).params.round(1)
    array([1., 2., 3., 4.])
    """
    advice = "raise max_iter or tol, or decorrelate the columns of X; up to 5000 of them, staged_irls needs neither"
    driver = Driver(max_iter, callback, advice, progress)
    generator = as_generator(rng)
    p = check_number("p", p, 0, np.inf, open_low=True)
    tol = check_number("tol", tol, 0, np.inf)
    problem = prepare(X, y, sample_weight, fit_intercept, nan_policy, generator, matrix_free=True)
    sentinels = announced_sentinels(with_few_suspects(problem), "gradient_irls")
    problem, screened = screen_cheaply(problem, sentinels)
    solve = (WeightedSolve if problem.rows.d <= MOST_FACTORED else DiagonalSolve)(problem.without(sentinels))

    model = problem.flat_model() if init is None else initial_model(problem, init)
    run = driver.run(_ConjugateGradients(solve, p, tol).steps(model), problem.params_of)
    return conclude("gradient_irls", problem, solve, run, sentinels, screened if p <= 1 else None, generator)


class _ConjugateGradients(Reweighting):
    """The solve is only a preconditioner, which is renewed for each stage."""

    def __init__(self, solve: WeightedSolve, p: float, tol: float) -> None:
        super().__init__(solve, p, 0.0, tol, _GROWTH)
        self._loss: PowerLoss | None = None
        self._factor: Factor | None = None
        self._directions = Directions()
        self._guess = 1.0  # the last length on a line
        self._optimism = 1.0
        # A diagonal hides the directions in which X is thin, until the error in all the others is gone.
        self._stage_tolerance = _FIRST_STAGE if isinstance(solve, DiagonalSolve) else _STAGE

    def _step(self, model: np.ndarray, loss: PowerLoss) -> Step:
        if self._loss is None or not np.isclose(loss.corner, self._loss.corner, 0.01, 0):
            self._loss = loss
            self._factor = None
            self._directions = Directions()
        step = self.solve.step(model, loss.term, self._factor)
        self._factor = step.factor
        return step

    def _advanced(self, model: np.ndarray, step: Step, loss: PowerLoss, n_steps: int) -> np.ndarray:
        solve = self.solve
        direction = self._directions.following(solve.gradient, step.change, loss.corner)
        line = Line(solve, loss, model, direction)
        if isinstance(solve, DiagonalSolve):
            solve.learn(direction, weighted_norm(line.along, self.problem.counted(solve.weights)))
            self._optimism = solve.optimism
        model, length = self._moved(model, direction, line, self._guess, solve.gradient / loss.corner @ direction)
        self._guess = min(max(length, 0.1), 100)
        return model

    def _ends_stage(self, model: np.ndarray, step: Step, loss: PowerLoss) -> bool:
        is_over = self._is_within(self._stage_tolerance * loss.corner, model, step.length)
        self._stage_tolerance = _STAGE if is_over else self._stage_tolerance
        return is_over

    def _has_converged(self, model: np.ndarray, step: Step, loss: PowerLoss, tolerance: float) -> bool:
        if self.p <= 2:
            return self._is_within(self._stage_tolerance * loss.corner, model, step.length)
        mean_weight = self.problem.share_of(self.solve.weights)
        return self._is_within(self._stage_tolerance * tolerance, model, step.length / mean_weight**0.5)

    def _is_within(self, noise: float, model: np.ndarray, length: float) -> bool:
        """Whether the minimum is nearer than the standard errors that this noise would cause."""
        return bool(
            length <= (noise / self._optimism + self.problem.rounding_level(model)) * self.problem.n_params**0.5
        )
