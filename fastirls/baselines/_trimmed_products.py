"""Chen, Caramanis and Mannor's robust thresholding regression."""

import math

import numpy as np
from numpy.typing import ArrayLike

from .._input.options import NanPolicy, check_number, check_sparsity
from .._runtime.settings import entry_point
from .._stats.scales import location_and_spread
from ..estimation._input import by_column
from ..regression._inference.result import RegressionResult
from ..regression._model.prepare import prepare
from ._location import FARTHEST
from ._regression import as_result, present_rows


@entry_point
def trimmed_product_regression(
    X: ArrayLike,
    y: ArrayLike,
    *,
    n_nonzero: int,
    contamination: float = 0.05,
    fit_intercept: bool = True,
    nan_policy: NanPolicy = "raise",
) -> RegressionResult:
    """Sparse regression by trimmed inner products: RoTR (Chen, Caramanis and Mannor, 2013).

    Each column's inner product with y is summed without its ``contamination * n`` largest terms. The `n_nonzero`
    columns with the largest sums are selected, and those sums are their coefficients.

    For independent sub-Gaussian columns, the paper proves that it finds the support with a share of order
    ``1 / (sqrt(n_nonzero) * log(d))`` corrupted, **in X as well as y**. It is not consistent: trimming shrinks the
    coefficients, however many rows there are. Correlated columns mislead it. It takes O(nd) time, for any d.

    The paper's columns have mean 0 and a known variance. Here a column and y are centred at their medians if there
    is an intercept, and the column's trimmed inner product with itself stands for its variance.

    Parameters
    ----------
    X, y, fit_intercept, nan_policy
        As in `robust_regression`.
    n_nonzero : int
    contamination : float
        An upper bound on the corrupted share, in [0, 0.5).

    Returns
    -------
    RegressionResult
        Its `scale` is the residuals' MAD, and its `weights` are 1. It has no standard errors.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((500, 100))
    >>> y = X[:, 3] - X[:, 7]
    >>> X[:10, 0] = y[:10] = 50
    >>> np.flatnonzero(trimmed_product_regression(X, y, n_nonzero=2).coef)
    array([3, 7])
    """
    contamination = check_number("contamination", contamination, 0, 0.5)
    problem = prepare(X, y, None, fit_intercept, nan_policy, searches=False, penalised=True, matrix_free=True)
    n_nonzero = check_sparsity(n_nonzero, problem.rows.d)
    present = present_rows(problem)
    n_kept = max(len(present) - math.ceil(contamination * len(present) * (1 - 1e-12)), 1)
    middle, spread = location_and_spread(problem.y[present])
    response = np.clip((problem.y[present] - middle * fit_intercept) / spread, -FARTHEST, FARTHEST)

    def products(columns: slice, cells: np.ndarray) -> np.ndarray:
        cells = np.array(cells.T, order="C")
        if fit_intercept:
            cells -= np.median(cells, axis=1, keepdims=True)
        cells = np.clip(cells * problem.frame.factor[columns, None], -FARTHEST, FARTHEST)
        return np.array([_trimmed_sums(cells * response, n_kept), _trimmed_sums(cells * cells, n_kept)])

    with_y, with_itself = by_column(problem.rows, present, products)
    with_itself[with_itself == 0] = np.inf
    support = np.argsort(-np.abs(with_y) / np.sqrt(with_itself), kind="stable")[:n_nonzero]
    model = np.zeros(problem.size)
    model[1 + support] = spread * with_y[support] / with_itself[support]
    if fit_intercept:
        model[0] = np.median(problem.residuals(model)[present])
    return as_result(problem, model, np.ones(problem.rows.n))


def _trimmed_sums(terms: np.ndarray, n_kept: int) -> np.ndarray:
    """For each row, the sum of its `n_kept` terms of least magnitude. Ties at the edge share the places left."""
    sizes = np.abs(terms)
    edge = np.partition(sizes, n_kept - 1)[:, n_kept - 1, None]
    inside = sizes < edge
    tied = sizes == edge
    return np.asarray(np.sum(terms * inside, 1) + np.sum(terms * tied, 1) * (n_kept - inside.sum(1)) / tied.sum(1))
