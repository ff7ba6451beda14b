"""The robust mean."""

from numpy.typing import ArrayLike

from ..._input.options import NanPolicy, Seed, as_generator, check_choice
from ..._iterate.driver import Callback, Driver
from ..._runtime.settings import entry_point
from .._ending import announce_cut_group, contamination_bounds, table_fields
from .._input import has_few_rows, prepare
from .._result import MeanResult
from .clusters import mean_without_clusters
from .few_rows import few_rows_mean
from .known_covariance import as_shape
from .spectral import METHODS, MeanMethod, spectral_mean


@entry_point
def robust_mean(
    X: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    contamination: float | None = None,
    covariance: ArrayLike | None = None,
    method: MeanMethod = "auto",
    max_iter: int = 200,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> MeanResult:
    """The mean of the rows of X when some are garbage or planted, with an error that does not grow with d.

    Given the inliers' `covariance`, it lowers the top eigenvalue of the weighted covariance, over weights
    that discard at most `contamination` of the rows, until clean data could have as much (Cheng, 2024).
    Clean data give the sample mean.

    Without it, the default is a heuristic: it removes groups of rows that a valley separates from the rest,
    and leaves skew and heavy tails alone. It cannot tell a planted group from a natural one, and warns when it cuts
    one of over a tenth of the rows.

    With at most 128 rows, and at most twice as many as columns, that default tests each group of neighbours on the
    rows' inner products instead. This is Byzantine-robust aggregation of clients' gradients: it takes O(n^2 d)
    time and makes no copy of X. Distances are then Euclidean, so the columns should share their units.

    It takes a few passes over X, forms no d x d matrix beyond 320 columns, and allows n < d.

    Parameters
    ----------
    X : (n, d) or (n,) array, data frame, sparse matrix or Dask array
    sample_weight : (n,) array, optional
        Not negative. Small whole numbers count repeated rows; other weights matter only relative to each other.
        `contamination` is then a share of the weight. Among few rows, weights do not affect who is an outlier.
    contamination : float, optional
        An upper bound on the corrupted share, in [0, 0.5). If the data contradict it, the status is "broke down",
        `converged` is False and a `ConvergenceWarning` says so. By default it adapts: it is the first of 0.2, 0.35
        and 0.49 that the data do not contradict. Each of those is a new fit, with its own count of steps.
    covariance : float, (d,) or (d, d) array, optional
        The inliers': a bound on the variance in any direction, the variances of uncorrelated columns, or
        the matrix. pandas labels are matched with those of X.
    method : {"auto", "subgradient", "softmax", "filter", "que"}
        "subgradient" and "softmax" are the published projected descents, and "filter" and "que" their
        rivals. Without `covariance`, these four take the inliers for spherical, of unknown scale. Given
        `covariance`, "auto" runs the softmax descent within the directions of too much variance and then cuts
        the far rows outright, which is the fastest. Without it, "auto" removes groups, as described above.
    max_iter : int
    callback : function, optional
        Called as ``callback(iteration, mean)`` after each step, counting from 1.
    progress, nan_policy
        As in `robust_regression`.
    rng : int, numpy.random.Generator or None
        Draws samples of rows and the starts of the eigenvector search. The default is fixed, so two calls
        agree to the bit. Pass None if an adversary could know that seed.

    Returns
    -------
    MeanResult
        Its `mean` is ``weights @ X``, and its `scores` rank all rows.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).standard_normal((2000, 50))
    >>> X[:200] = 1
    >>> fit = robust_mean(X)
    >>> bool(fit.outliers[:200].all()), np.allclose(fit.mean, X[200:].mean(0), atol=0.01)
    (True, True)
    """
    check_choice("method", method, tuple(METHODS))
    driver = Driver(max_iter, callback, "try a larger max_iter, or method='auto'", progress)
    generator = as_generator(rng)
    seeks_groups = covariance is None and method == "auto"
    for bound in contamination_bounds(contamination):
        table = prepare(X, sample_weight, nan_policy, bound, generator)
        is_wide = has_few_rows(table.n_present, table.rows.d)
        if not seeks_groups:
            shape = None if covariance is None else as_shape(covariance, table)
            fit = spectral_mean(table, shape, method, driver, generator)
        elif is_wide:
            fit = few_rows_mean(table, driver)
        else:
            fit = mean_without_clusters(table, driver, generator, contamination is not None)
        if not fit.outcome.exceeds_bound:
            break
    fields = table_fields(table, fit.outcome, fit.distances())
    if seeks_groups and not is_wide:
        announce_cut_group(table, fit.outcome.outliers)
    return MeanResult(mean=fit.mean, **fields)
