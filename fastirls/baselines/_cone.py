"""Dalalyan and Chen's scaled Dantzig selector, with a column for each row's error."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import orth

from .._input.options import NanPolicy, check_flag, check_number
from .._iterate.driver import Driver, Steps
from .._runtime.settings import entry_point
from .._stats.scales import ROUNDING, weighted_norm
from ..regression._inference.result import RegressionResult
from ..regression._model.prepare import prepare
from ._regression import as_result, present_rows

_MOST_ROWS = 5000
_MOST_CELLS = 500_000
_TANGENT_RATIO = 1.02  # between neighbouring tangents of the cone, which then miss sigma**2 by 1e-4 of it at most
_NEGLIGIBLE = 1e-7  # the linear program's tolerance, on terms of unit length


@entry_point
def cone_regression(
    X: ArrayLike,
    y: ArrayLike,
    *,
    threshold: float | None = None,
    repeat: bool = True,
    fit_intercept: bool = True,
    max_iter: int = 50,
    nan_policy: NanPolicy = "raise",
) -> RegressionResult:
    """Sparse, robust regression with an unknown noise level, by a cone program (Dalalyan and Chen, 2012).

    Let Z be X beside the identity matrix, whose coefficients are the rows' gross errors, with columns of length 1.
    With the residuals ``r = y - Z @ b``, it solves the scaled Dantzig selector::

        minimise sum(abs(b))  subject to  max(abs(Z.T @ r)) <= threshold * sigma,  n * sigma**2 <= y @ r

    over b and sigma. Least squares on the selected columns and the other rows then removes the shrinkage.

    The paper bounds the error by a multiple of ``sigma * sqrt(s * log(n + d) / n)``, for s coefficients and
    corrupted responses in all, under a restricted eigenvalue condition. The adversary may see the data, but X must
    be clean. More than about ``n / threshold**2`` errors of one size pass for noise, without a warning.

    The cone has two dimensions, so tangents replace it and one linear program solves it. That is slow: it refuses
    more than 5,000 rows or 500,000 cells.

    Parameters
    ----------
    X, y, fit_intercept, nan_policy
        As in `robust_regression`.
    threshold : float, optional
        The paper's lambda. By default ``sqrt(2 * log(n + d))``.
    repeat : bool
        The program's sigma grows with ``sum(abs(b))``, so large terms hide small ones. By default it is solved
        again with the selected terms free, until it selects no more. **The paper solves it once,** as False does.
    max_iter : int
        The most programs.

    Returns
    -------
    RegressionResult
        Its `weights` are 0 for the rows that were given an error, and its `scale` is the residuals' MAD. It has no
        standard errors.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 20))
    >>> y = 3 * X[:, 4] + 0.01 * rng.standard_normal(100)
    >>> y[:2] += 20
    >>> fit = cone_regression(X, y)
    >>> np.flatnonzero(fit.coef), fit.coef[4].round(2), np.flatnonzero(fit.weights == 0)
    (array([4]), np.float64(3.0), array([0, 1]))
    """
    driver = Driver(max_iter, advice="raise max_iter, or use robust_sparse_regression")
    repeat = check_flag("repeat", repeat)
    threshold = None if threshold is None else check_number("threshold", threshold, 0, np.inf, open_low=True)
    problem = prepare(X, y, None, fit_intercept, nan_policy, searches=False, penalised=True, matrix_free=True)
    present = present_rows(problem)
    n = len(present)
    d = problem.rows.d
    if n > _MOST_ROWS or n * d > _MOST_CELLS:
        raise ValueError(
            f"X is {n} x {d}, and the limits of cone_regression are {_MOST_ROWS} rows and {_MOST_CELLS} cells; "
            "use robust_sparse_regression"
        )
    design = problem.frame.apply(problem.rows.take(present))
    design[:, 0] = problem.free[0]
    sizes = np.array([weighted_norm(column, None) or 1.0 for column in design.T])
    steps = _select(design / sizes, problem.y[present], threshold or np.sqrt(2 * np.log(n + d)), repeat)
    (model, kept), n_iter, converged = driver.run(steps)
    weights = np.zeros(problem.rows.n)
    weights[present] = kept
    return as_result(problem, model / sizes, weights, None, n_iter, converged)


def _select(design: np.ndarray, y: np.ndarray, threshold: float, repeat: bool) -> Steps[tuple[np.ndarray, np.ndarray]]:
    """Yield the least-squares fit on the terms that are selected so far, and the mask of the rows that it keeps."""
    chosen = np.append(design[:, 0].any(), np.zeros(design.shape[1] - 1, bool))
    kept = np.ones(len(y), bool)
    while True:
        columns, rows = _new_terms(design[kept], y[kept], chosen, threshold)
        chosen |= columns
        kept[kept] = ~rows
        model = np.zeros(len(chosen))
        model[chosen] = np.linalg.lstsq(design[kept][:, chosen], y[kept])[0]
        yield (model, kept), not (repeat and (columns.any() or rows.any()))


def _new_terms(design: np.ndarray, y: np.ndarray, free: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the columns and the rows that the program selects, when the `free` columns cost nothing."""
    n = len(y)
    basis = orth(design[:, free])
    freedom = n - basis.shape[1]
    rest = y - basis @ (basis.T @ y)
    size = weighted_norm(rest, None)
    columns = np.zeros(len(free), bool)
    if freedom == 0 or size <= 16 * ROUNDING * weighted_norm(y, None):
        return columns, np.zeros(n, bool)
    rest *= freedom**0.5 / size
    others = design - basis @ (basis.T @ design)
    lengths = np.linalg.norm(others, axis=0)
    usable = lengths > _NEGLIGIBLE
    others = others[:, usable] / lengths[usable]
    row_lengths = np.sqrt(np.fmax(1 - np.sum(basis**2, 1), _NEGLIGIBLE))
    if np.abs(np.append(rest @ others, rest / row_lengths)).max() <= threshold:  # b = 0 is feasible
        return columns, np.zeros(n, bool)
    coef, errors, _ = solve_program(others, rest, basis, row_lengths, threshold)
    columns[usable] = np.abs(coef) > _NEGLIGIBLE
    return columns, np.abs(errors) > _NEGLIGIBLE


def solve_program(
    X: np.ndarray, y: np.ndarray, basis: np.ndarray, row_lengths: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """The coefficients, the rows' errors and sigma.

    X's columns have length 1, and y a mean square of 1. Both are orthogonal to the free `basis`, and `row_lengths`
    are those of the identity's columns once they are made so.
    """
    from scipy import sparse
    from scipy.optimize import linprog  # slow to import

    n, d = X.shape
    rank = basis.shape[1]
    freedom = n - rank
    touching = 2 / _TANGENT_RATIO ** np.arange(np.log(20 * n) / np.log(_TANGENT_RATIO))[:, None]
    terms = sparse.hstack([X, sparse.eye_array(n)])
    lengths = np.append(np.ones(d), row_lengths)
    bounded = sparse.eye_array(d + n)

    # The unknowns: b's positive and negative parts, the free coefficients, X' r and r, sigma, and y @ r / freedom.
    sizes = [d + n, d + n, rank, d + n, 1, 1]
    equalities = [
        [terms, -terms, basis, sparse.eye_array(n, d + n, k=d), np.zeros((n, 1)), None],
        [None, None, None, sparse.hstack([-sparse.eye_array(d), X.T]), None, None],
        [None, None, None, np.hstack([np.zeros((rank, d)), basis.T]), None, None],
        [None, None, None, np.append(np.zeros(d), y / freedom)[None], None, -np.ones((1, 1))],
    ]
    inequalities = [
        [sparse.coo_array((d + n, sum(sizes[:3]))), bounded, -threshold * lengths[:, None], None],
        [None, -bounded, -threshold * lengths[:, None], None],
        [None, None, 2 * touching, -np.ones_like(touching)],
    ]
    solution = linprog(
        np.concatenate([lengths, lengths, np.zeros(sum(sizes[2:]))]),
        sparse.block_array(inequalities),
        np.append(np.zeros(2 * (d + n)), touching**2),
        sparse.block_array(equalities),
        np.append(y, np.zeros(d + rank + 1)),
        np.column_stack([np.repeat([0, 0, -np.inf, -np.inf, 0, 0], sizes), np.full(sum(sizes), np.inf)]),
        options={"presolve": False},
    )
    if not solution.success:
        raise ValueError(f"the program of cone_regression failed ({solution.message}); use robust_sparse_regression")
    b = solution.x[: d + n] - solution.x[d + n : 2 * (d + n)]
    return b[:d], b[d:], float(solution.x[-2])
