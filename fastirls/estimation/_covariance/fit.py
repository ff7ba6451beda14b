"""The robust covariance."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import fdtri

from ..._input.options import NanPolicy, Seed, as_generator
from ..._iterate.driver import Callback, Driver
from ..._runtime.settings import entry_point
from ..._storage.rows import Frame
from .._ending import announce_cut_group, contamination_bounds, judge
from .._input import Observations
from .._result import CovarianceResult
from .._standardise import column_units
from .report import in_units, report, tall_table
from .search import Found, final_fit, find_inliers


@entry_point
def robust_covariance(
    X: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    contamination: float | None = None,
    max_iter: int = 50,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> CovarianceResult:
    """The mean and covariance of the rows of X that belong together, and every row's distance from them.

    It maximises one penalised likelihood over the rows' labels. Inliers are multivariate t, so they may have
    heavy tails, some skew, ties and binary columns. Each outlier has a penalty. A cluster of them, or rows with one
    bad cell each, need a valley between them and the rest. So it finds a tight cluster whose Mahalanobis distances
    are ordinary, which `mcd_covariance` does not, and clean data give ``np.cov``. Units, origin and row order do
    not matter.

    It is a heuristic. Mild outliers pass for tails: rank them by `distances`. It cannot tell a planted group from a
    natural one, so when it cuts one of over a tenth of the rows, a warning names the column that sets it apart.
    The search runs on a sample, and all rows then take about ten passes, at O(n d^2) each.

    Parameters
    ----------
    X : (n, d) array, data frame, sparse matrix or Dask array
        With more rows than columns, and at most 1,000 columns.
    sample_weight, max_iter, progress, rng
        As in `robust_mean`.
    nan_policy : {"raise", "omit"}
        With "omit" the estimate is that of the complete rows, and the others are judged on the cells that they have.
    contamination : float, optional
        An upper bound on the corrupted share, in [0, 0.5). If more rows lie apart, the status is "broke down" and a
        `ConvergenceWarning` says so. They are still cut, up to half of all, unless they are a group near enough to
        be natural. Rows with one bad cell are sought only up to this share. By default it adapts, as in
        `robust_mean`.
    callback : function, optional
        Called as ``callback(iteration, covariance)`` after each step, counting from 1.

    Returns
    -------
    CovarianceResult
        The sample mean and the unbiased sample covariance of the rows that are not `outliers`. If those lie on
        a hyperplane, the covariance is singular, and a warning names the columns.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).standard_normal((5000, 2)) * [1, 3]
    >>> X[:400] += 20
    >>> abs(robust_covariance(X).covariance).round()
    array([[1., 0.],
           [0., 9.]])
    """
    driver = Driver(max_iter, callback, "try a larger max_iter", progress)
    generator = as_generator(rng)
    for bound in contamination_bounds(contamination):
        table = tall_table(X, sample_weight, nan_policy, bound, generator)
        frame = column_units(table).frame
        run = driver.run(find_inliers(table, frame, generator), partial(_covariance_of, table, frame))
        kept, ellipsoid, distances = final_fit(table, frame, run.state.kept)
        outcome = judge(table, run, table.shares(kept), run.state.flags)
        if not outcome.exceeds_bound:
            break
    announce_cut_group(table, outcome.outliers)
    limit = partial(_partial_limit, table.counts[kept], distances[kept], ellipsoid.rank)
    return report(table, frame, ellipsoid, distances, nan_policy, outcome, limit)


def _partial_limit(counts: np.ndarray, distances: np.ndarray, rank: int, spans: np.ndarray) -> np.ndarray:
    """Beyond all but one new Gaussian row in a thousand, and beyond the farthest of these kept rows.

    A new row's squared distance is a multiple of an F. The kept row's loses 1 for each dimension that is missing.
    """
    n = max(counts.sum(), rank + 1.0)
    each = np.arange(1, max(rank, 1) + 1)
    gaussian = each * (n + 1) * (n - 1) / (n * (n - each)) * fdtri(each, n - each, 0.999)
    return np.asarray(np.sqrt(np.fmax(gaussian, distances.max() ** 2 - (rank - each)))[spans - 1])


def _covariance_of(table: Observations, frame: Frame, found: Found) -> np.ndarray:
    return in_units(final_fit(table, frame, found.kept)[1], frame)
