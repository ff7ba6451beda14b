"""A sparse model and corrupted rows, found together."""

from numpy.typing import ArrayLike

from ..._input.options import NanPolicy, Seed, as_generator
from ..._iterate.driver import Callback, Driver
from ..._runtime.settings import entry_point
from .._inference.result import RegressionResult
from .._linalg.greedy_selection import checked_sparsity
from .._model.prepare import prepare
from .._report.report import report
from .._starts.leverage import announced_sentinels, far_rows
from .selection import search, suspects

_LEAST_ROWS = 10
_NO_INFERENCE = "its columns were chosen on the same data, which intervals would ignore; refit them on new rows"


@entry_point
def robust_sparse_regression(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    n_nonzero: int | None = None,
    max_iter: int = 200,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> RegressionResult:
    """A sparse model when some rows are corrupted too, told neither count. X may be wider than tall.

    It chooses the inliers for the columns and the columns for the inliers in turn. A column stays if it lowers the
    extended BIC. The starts are a plain greedy fit, `robust_regression`'s search on tall data, and on
    wide data a sparse solution of ``X @ coef + corruptions = y`` and Markov chains over models. The tightest fit wins
    if the rows that it rejects stand apart, and otherwise the likeliest. Data without noise give the exact model.

    It is a heuristic. With fewer rows than columns it needs columns that are little correlated and several
    inliers for each non-zero, and survives about 30% of outliers. The start solves up to 600 equations at each step.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, max_iter, callback, progress, nan_policy, rng
        As in `robust_regression`, with any number of columns and at least 10 rows.
    n_nonzero : int, optional
        The number of coefficients that may differ from 0, not counting the intercept. By default it is estimated.

    Returns
    -------
    RegressionResult
        Its `weights` are 1 for the inliers and 0 for the `outliers`. It has no standard errors.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 300))
    >>> y = 3 * X[:, 7] - 2 * X[:, 41] + 0.1 * rng.standard_normal(100)
    >>> y[:10] += 20
    >>> fit = robust_sparse_regression(X, y)
    >>> np.flatnonzero(fit.coef), int(fit.outliers.sum())
    (array([ 7, 41]), 10)
    """
    driver = Driver(max_iter, callback, "raise max_iter", progress)
    generator = as_generator(rng)
    whole = prepare(X, y, sample_weight, fit_intercept, nan_policy, generator, penalised=True, matrix_free=True)
    if n_nonzero is not None:
        n_nonzero = checked_sparsity(n_nonzero, whole, whole.total // 2 + 1)
    if whole.n_present < _LEAST_ROWS:
        raise ValueError(f"telling a sparse model from corruption takes {_LEAST_ROWS} rows, not {whole.n_present}")
    narrow = suspects(whole)
    sentinels = announced_sentinels(narrow, "robust_sparse_regression")
    problem = whole.without(sentinels)

    steps = search(problem, n_nonzero, far_rows(narrow), generator)
    fit, n_iter, converged = driver.run(steps, problem.params_of)
    return report(whole, fit, fit.weights == 0, n_iter, converged, _NO_INFERENCE, left_out=sentinels)
