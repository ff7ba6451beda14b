"""The lasso's path on the rows that are not outliers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._ending import Flag, announce
from ..._input.arrays import as_matrix, real_values
from ..._input.options import NanPolicy, OptionError, Seed, as_generator, check_flag, check_number
from ..._iterate.driver import Callback, Driver
from ..._runtime.settings import entry_point
from .._engine.fit import Fit
from .._inference.result import RegressionResult
from .._inference.sandwich import PENALISED
from .._linalg.weighted_solve import Factor
from .._model.prepare import prepare
from .._model.problem import Problem
from .._report.groups import announce_ties, warn_of_distinct_group
from .._report.report import report
from .lasso_rows import MOST_TAIL, lasso_steps
from .path import MOST_ACTIVE
from .tails import beats_median, trails

_MOST_DESCRIBED = 5  # columns, in a warning
_ONE_SIDED = 0.8  # a mean of signs, chosen on the accuracy suite
_LEAST_EXPLAINED = 0.1  # of the variance of y; the least error finds about as much in noise


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LassoResult(RegressionResult):
    """A `RegressionResult` at one point of a path. It has no standard errors.

    Attributes
    ----------
    l1 : float
        The penalty of `params`: the one with the least `cv_error`.
    l1_path : (k,) array
        Descending.
    params_path : (k, len(params)) array
    cv_error : (k,) array
        The mean squared residual of a kept row that is left out of the fit; on wide data it is smoothed along the path.
        `scale` is the root of the least.
    """

    __module__ = "fastirls"  # pickles name the public path, which outlives any layout

    l1: float
    l1_path: np.ndarray
    params_path: np.ndarray
    cv_error: np.ndarray


@entry_point
def robust_lasso(
    X: ArrayLike,
    y: ArrayLike,
    *,
    l1: ArrayLike | None = None,
    l2: float = 0.0,
    standardize: bool = True,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    max_iter: int = 1000,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> LassoResult:
    """The cross-validated lasso or elastic net of the rows that are not outliers. X may be wider than tall.

    It minimises ``sum(w * residuals**2) + l1 * sum(abs(s * coef)) + l2 * sum((s * coef)**2)`` exactly, down a path of
    `l1`, on the rows that it keeps. With ten rows for each column, `robust_regression` chooses those.
    With fewer, `robust_sparse_regression`'s search proposes them, and their held-out residuals then decide. A skewed or
    censored tail that X foretells is kept. Rows are always judged at the best penalty, whatever `l1` is.

    The choice of rows is a heuristic. It survives about 30% of outliers in y or X; on wide data, only if a few columns
    explain most of y. The cross-validation leaves out each row by a formula, and needs no folds.

    Parameters
    ----------
    X : (n, d) array, data frame or sparse matrix
        With any number of columns, of which at most 2,000 get a coefficient.
    l1 : float or sequence of floats, optional
        The penalty, or those to choose from. By default there are 12 to a decade, until the error is past its least.
    l2 : float
        It is the same along the path.
    standardize : bool
        Whether s is each column's standard deviation in the kept rows, or 1. Without an intercept it is uncentred.
    max_iter, callback, progress
        A step is the fit at one penalty, and its estimate is the best so far. New rows start a new path.
    y, sample_weight, fit_intercept, nan_policy, rng
        As in `robust_regression`.

    Returns
    -------
    LassoResult
        Its `weights` are 0 for the `outliers` and 1 for the other rows.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 300))
    >>> y = 3 * X[:, 7] - 2 * X[:, 41] + 0.1 * rng.standard_normal(100)
    >>> y[:20] += rng.choice([-30, 30], 20)
    >>> fit = robust_lasso(X, y)
    >>> np.flatnonzero(abs(fit.coef) > 0.1), int(fit.outliers.sum())
    (array([ 7, 41]), 20)
    """
    penalties = _checked_penalties(l1)
    l2 = check_number("l2", l2, 0, np.inf)
    standardize = check_flag("standardize", standardize)
    driver = Driver(max_iter, callback, "raise max_iter", progress)
    generator = as_generator(rng)
    problem = prepare(
        X, y, sample_weight, fit_intercept, nan_policy, generator, penalised=True, matrix_free=True, searches=False
    )
    if problem.n_present < 2:
        raise ValueError("cross-validation takes at least 2 rows, but there is only 1")

    to_params = problem.coordinates.to_params
    steps = lasso_steps(problem, as_matrix(X), penalties, l2, standardize, generator)
    (verdict, path), n_iter, converged = driver.run(steps, lambda state: to_params(state.path.best.model))
    best = path.best
    flags = verdict.announce("robust_lasso", problem)
    if path.is_cut:
        flags |= announce(Flag.PATH_CUT, limit=MOST_ACTIVE)
    if penalties is None and problem.rows.d > problem.n_present and path.explained < _LEAST_EXPLAINED:
        announce(Flag.NO_COLUMNS)
    scale = 0.0 if path.is_exact else best.error
    fit = Fit(best.model, problem.residuals(best.model), 1.0 * verdict.kept, scale, Factor.unknown(problem))
    if scale > 0 and converged:
        announce_ties(problem)
        _warn_of_rejected_rows(problem, fit)
    result = report(problem, fit, ~verdict.kept, n_iter, converged, PENALISED, flags=flags)
    params_path = np.array([to_params(point.model) for point in path.points])
    return LassoResult(
        **vars(result),
        l1=best.l1,
        l1_path=np.array([point.l1 for point in path.points]),
        params_path=params_path,
        cv_error=np.array([point.error for point in path.points]) ** 2,
    )


def _warn_of_rejected_rows(problem: Problem, fit: Fit) -> None:
    """If they may be a skewed tail; or a distinct group, as the default says, by the columns that matter most."""
    rejected = problem.counted(1 - fit.weights) > 0
    misses = fit.residuals[rejected]
    share = problem.share_of(rejected)
    is_amount = problem.sample.y.min() >= 0  # its noise grows with it, so its tail lies on both sides of the fit
    is_one_sided = abs(np.sign(misses).sum()) > _ONE_SIDED * len(misses)
    is_tail = share > MOST_TAIL and trails(misses, fit.scale)
    if is_tail and (is_amount or (is_one_sided and beats_median(problem, fit.residuals, rejected))):
        announce(Flag.SKEWED_TAIL, share=share)
        return
    ordered = problem.sample.ordered
    quartiles = ordered[:, np.array([1, 3]) * ordered.shape[1] // 4]
    effects = np.abs(fit.model[1:]) * problem.frame.factor * np.ptp(quartiles, axis=1)
    columns = np.argsort(-effects)[: min(np.count_nonzero(effects) or 1, _MOST_DESCRIBED)]
    labels = problem.labels or tuple(f"x{j}" for j in range(problem.rows.d))
    warn_of_distinct_group(replace(problem, labels=labels).on_columns(columns), fit.weights == 0, fit.residuals)


def _checked_penalties(l1: Any) -> np.ndarray | None:
    if l1 is None:
        return None
    values = real_values(l1, "l1")
    if values.ndim > 1 or not values.size or values.dtype == bool or not ((values >= 0) & (values < np.inf)).all():
        raise OptionError(f"l1 must be None, a number in [0, inf) or a sequence of such numbers, not {l1!r:.60}")
    return np.unique(values.astype(np.float64))[::-1]
