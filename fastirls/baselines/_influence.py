"""McWilliams, Krummenacher, Lucic and Buhmann's influence-weighted subsampling."""

import numpy as np
from numpy.typing import ArrayLike

from .._input.options import NanPolicy, Seed, as_generator, check_count
from .._runtime.settings import entry_point
from ..kernels._passes.row_terms import GIVEN, UNIT, RowTerm
from ..regression._inference.basis import as_models
from ..regression._inference.result import RegressionResult
from ..regression._linalg.collinearity import drop_collinear
from ..regression._linalg.weighted_solve import WeightedSolve
from ..regression._model.prepare import prepare
from ._regression import as_result, present_rows


@entry_point
def influence_subsampling(
    X: ArrayLike,
    y: ArrayLike,
    *,
    n_rows: int,
    fit_intercept: bool = True,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> RegressionResult:
    """Least squares on rows of low influence: IWS-LS (McWilliams, Krummenacher, Lucic and Buhmann, 2014).

    A row with residual e and leverage h in the least-squares fit has the influence ``e**2 * h / (1 - h)**2``.
    `n_rows` rows are drawn without replacement, in inverse proportion to it, and fitted again.

    The paper's model adds sub-Gaussian noise to X in a random share of the rows, and it bounds the bias below
    that of least squares. There is no breakdown point: the first fit is not robust. The influences here are
    exact, in O(n d^2) time; the paper also sketches them.

    Parameters
    ----------
    X, y, fit_intercept, nan_policy
        As in `robust_regression`.
    n_rows : int
        The size of the subsample.
    rng : int, numpy.random.Generator or None
        Draws the rows.

    Returns
    -------
    RegressionResult
        Its `weights` are 1 for the drawn rows, and its `scale` is the residuals' MAD. It has no standard errors.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.standard_normal(5000)
    >>> y = 2 * x + 0.1 * rng.standard_normal(5000)
    >>> x[:500] += rng.standard_normal(500)
    >>> bool(np.polyfit(x, y, 1)[0] < influence_subsampling(x, y, n_rows=1000).coef[0] < 2)
    True
    """
    n_rows = check_count("n_rows", n_rows)
    generator = as_generator(rng)
    problem = prepare(X, y, None, fit_intercept, nan_policy, generator, searches=False)
    solve = WeightedSolve(problem)
    step = solve.step(problem.flat_model(), RowTerm(UNIT))
    model = problem.flat_model() + step.change
    problem = drop_collinear(problem, step.factor)
    present = present_rows(problem)
    if not problem.n_params <= n_rows <= len(present):
        raise ValueError(
            f"n_rows must be from the {problem.n_params} parameters to the {len(present)} rows of X, not {n_rows}"
        )

    residuals = problem.residuals(model)[present]
    leverages = problem.rows.squared_products(problem.frame, as_models(problem, step.factor, step.factor.root))[present]
    influences = (residuals / (np.abs(residuals).max() or 1.0)) ** 2 * leverages / np.fmax(1 - leverages, 1e-8) ** 2
    # The first arrivals of exponential clocks are a weighted sample without replacement.
    arrivals = influences * generator.exponential(size=len(present))
    solve = WeightedSolve(problem)
    solve.weights[:] = 0.0
    solve.weights[present[np.argpartition(arrivals, n_rows - 1)[:n_rows]]] = 1.0
    step = solve.step(model, RowTerm(GIVEN))
    return as_result(problem, model + step.change, solve.weights, step.factor)
