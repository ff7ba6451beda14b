"""Sparse solutions of underdetermined linear systems."""

import numpy as np
from numpy.typing import ArrayLike

from ..._ending import Flag, announce
from ..._input.options import NanPolicy, check_number
from ..._iterate.driver import Callback, Driver
from ..._runtime.settings import entry_point
from .._engine.fit import Fit
from .._inference.result import RegressionResult
from .._linalg.weighted_solve import Factor
from .._model.prepare import prepare
from .._model.problem import MOST_COLUMNS, Problem
from .._report.report import report
from .basis_pursuit import LinearSystem, least_norm

_MOST_CELLS = 10**8


@entry_point
def sparse_recovery(
    A: ArrayLike,
    b: ArrayLike,
    *,
    p: float = 1.0,
    max_iter: int = 500,
    tol: float = 1e-12,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
) -> RegressionResult:
    """Minimise ``sum(abs(coef)**p)`` subject to ``A @ coef == b``. For p = 1 that is basis pursuit.

    IRLS runs until the columns under its large entries can meet the equations alone, and those are
    refitted, so zeros are exact. For p = 1 the answer is the minimum, proved by a dual solution. Below 1
    it is a local minimum, but recovers signals with more non-zeros. If the answer needs as many columns as
    there are equations, no sparse signal was found, and a warning says so.

    It assumes that b has no noise; otherwise use `least_squares` with `l1`, or `robust_sparse_regression`.
    It costs O(n^2 d) once, and a step with k large entries costs O(nd + nk^2).

    Parameters
    ----------
    A : (n, d) array or data frame
        It is copied twice, densely, so it may have at most 1e8 cells, and 5,000 on its shorter side. The
        norm is in the units of its columns, so these should be of like size.
    b : (n,) array
    p : float
        In (0, 1]. 0.5 is a good choice below 1.
    max_iter : int
    tol : float
        The share of the length of b by which the equations may be missed, once each is divided by its
        largest cell. Raise it to the precision of b if that is less than float64's.
    callback, progress, nan_policy
        As in `robust_regression`.

    Returns
    -------
    RegressionResult
        The solution is its `coef`. It has no intercept and marks no `outliers`.

    Raises
    ------
    ValueError
        If the equations are inconsistent.

    Examples
    --------
    >>> A = np.random.default_rng(0).standard_normal((20, 60))
    >>> coef = sparse_recovery(A, 3 * A[:, 7] - A[:, 41]).coef
    >>> np.flatnonzero(coef), coef[coef != 0].round(9)
    (array([ 7, 41]), array([ 3., -1.]))
    """
    driver = Driver(max_iter, callback, "raise max_iter", progress)
    p = check_number("p", p, 0, np.inf, open_low=True)
    tol = check_number("tol", tol, 0, 1)
    if p > 1:
        raise ValueError(f"p must be in (0, 1], not {p!r}: above 1 the solution is not sparse")
    try:
        problem = prepare(A, b, None, False, nan_policy, searches=False, penalised=True, matrix_free=True)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{error} (here X is A, and y is b)") from None
    system = _as_system(problem, tol)

    (x, is_exact), n_iter, converged = driver.run(least_norm(system, p), lambda state: state[0] * system.unit)
    flags = announce(Flag.ILL_CONDITIONED) if converged and not is_exact else Flag.NONE
    if is_exact and 1 < system.rank <= np.count_nonzero(x) < len(x):
        flags |= announce(Flag.NO_SPARSE_SOLUTION, rank=system.rank, hint="try p=0.5, or " * (p > 0.5))
    model = problem.coordinates.to_model(x * system.unit)
    fit = Fit(model, problem.residuals(model), np.ones(problem.rows.n), 0.0, Factor.unknown(problem))
    return report(problem, fit, fit.weights == 0, n_iter, converged, "it assumes that b has no noise", flags=flags)


def _as_system(problem: Problem, tol: float) -> LinearSystem:
    n = problem.n_present
    d = problem.rows.d
    if n * d > _MOST_CELLS or min(n, d) > MOST_COLUMNS:
        raise ValueError(
            f"A is {n} x {d}, but sparse_recovery takes at most {_MOST_CELLS:.0e} cells and {MOST_COLUMNS} on the "
            "shorter side; torrent with n_nonzero and contamination=0 has no such limit"
        )
    present = np.arange(n) if problem.counts is None else np.flatnonzero(problem.counts)
    precision = problem.rows.precision
    return LinearSystem(problem.rows.take(present), problem.y[present], max(tol, 4 * precision), precision)
