"""The ending that the baselines for a regression share."""

import numpy as np

from .._stats.scales import NORMAL_MAD, median_magnitude
from ..regression._engine.fit import Fit, distant_rows
from ..regression._inference.result import RegressionResult
from ..regression._linalg.weighted_solve import Factor
from ..regression._model.problem import Problem
from ..regression._report.report import report

_NO_INFERENCE = "a baseline has no standard errors; use robust_regression"


def present_rows(problem: Problem) -> np.ndarray:
    return np.arange(problem.rows.n) if problem.counts is None else np.flatnonzero(problem.counts)


def as_result(
    problem: Problem,
    model: np.ndarray,
    weights: np.ndarray,
    factor: Factor | None = None,
    n_iter: int = 1,
    converged: bool = True,
) -> RegressionResult:
    """The scale is the residuals' MAD, and the outliers lie beyond 3.75 of it."""
    residuals = problem.residuals(model)
    scale = median_magnitude(residuals, problem.counts, problem.total) / NORMAL_MAD
    scale *= scale > 16 * problem.rounding_level(model)
    fit = Fit(model, residuals, weights, scale, factor or Factor.unknown(problem))
    return report(problem, fit, distant_rows(problem, fit), n_iter, converged, _NO_INFERENCE)
