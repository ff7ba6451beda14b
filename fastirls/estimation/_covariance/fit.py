"""The robust covariance."""

from numpy.typing import ArrayLike

from ..._input.options import NanPolicy, Seed, as_generator, check_number
from ..._iterate.driver import Callback, Driver
from ..._runtime.settings import entry_point
from .._ending import ending_with_groups
from .._result import CovarianceResult
from .._standardise import column_units
from .report import in_units, report, tall_table
from .search import final_fit, honest_rows


@entry_point
def robust_covariance(
    X: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    contamination: float = 0.2,
    max_iter: int = 50,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> CovarianceResult:
    """The mean and covariance of the rows of X that belong together, and every row's distance from them.

    It maximises one penalised likelihood over the rows' labels. Honest rows are multivariate t, so they may have
    heavy tails, some skew, ties and binary columns. Each outlier pays a price. A cluster of them, or rows with one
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
    sample_weight, max_iter, progress, nan_policy, rng
        As in `robust_mean`.
    contamination : float
        An upper bound on the corrupted share, in [0, 0.5). If more rows lie apart, the status is "broke down" and a
        `ConvergenceWarning` says so. They are still cut, up to half of all, unless they are a group near enough to
        be natural. Rows with one bad cell are sought only up to this share.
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
    contamination = check_number("contamination", contamination, 0, 0.5)
    driver = Driver(max_iter, callback, "try a larger max_iter", progress)
    generator = as_generator(rng)
    table = tall_table(X, sample_weight, nan_policy, contamination, generator)
    frame = column_units(table).frame
    steps = honest_rows(table, frame, contamination, generator)
    run = driver.run(steps, lambda found: in_units(final_fit(table, frame, found.kept)[1], frame))
    kept, ellipsoid, distances = final_fit(table, frame, run.state.kept)
    fields = ending_with_groups(table, run, table.shares(kept), [distances], contamination, run.state.complaint)
    return report(table, frame, ellipsoid, distances, nan_policy, fields)
