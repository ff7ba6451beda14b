"""The coordinate-wise median and pruning."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from .._input.options import NanPolicy
from .._runtime.settings import entry_point
from .._stats.scales import middle_value
from .._storage.rows import Frame
from ..estimation._result import MeanResult
from ._location import as_result, as_table, column_medians

_FALSE_ALARM = 0.01  # the probability that pruning removes any row of a spherical Gaussian


@entry_point
def coordinate_median(X: ArrayLike, *, nan_policy: NanPolicy = "raise") -> MeanResult:
    """The median of each column.

    With a share eps of Gaussian rows corrupted, each entry is off by O(eps), so the error is O(eps sqrt(d))
    (Cheng, 2024). A tight cluster attains that. It takes O(nd) time.

    Parameters
    ----------
    X, nan_policy
        As in `robust_mean`.

    Returns
    -------
    MeanResult
        Its `weights` are equal. `outliers` marks far rows, as for `geometric_median`.

    Examples
    --------
    >>> coordinate_median([[0, 10], [1, 30], [1e300, 20]]).mean
    array([ 1., 20.])
    """
    table = as_table(X, nan_policy)
    return as_result(table, column_medians(table.rows, np.flatnonzero(table.present)))


@entry_point
def pruned_mean(X: ArrayLike, *, nan_policy: NanPolicy = "raise") -> MeanResult:
    """The mean of the rows that are not obviously far from the coordinate-wise median.

    A row is pruned if it lies farther out than any of n spherical Gaussian rows would, 99 times in 100. That
    radius is about sqrt(d) deviations, so outliers just inside it cause an error of O(eps sqrt(d)) (Cheng,
    2024). The source knows the deviation; here it comes from the median distance. It takes O(nd) time.

    Parameters
    ----------
    X, nan_policy
        As in `robust_mean`. The columns should share their units.

    Returns
    -------
    MeanResult
        Its `outliers` are the pruned rows.

    Examples
    --------
    >>> pruned_mean([[0, 0], [2, 0], [0, 2], [2, 2], [1e9, 1]]).mean
    array([1., 1.])
    """
    table = as_table(X, nan_policy)
    rows = table.rows
    about_median = Frame(column_medians(rows, np.flatnonzero(table.present)), np.ones(rows.d))
    distances = rows.row_norms(about_median)
    ratio = np.sqrt(chdtri(rows.d, _FALSE_ALARM / table.n_present) / chdtri(rows.d, 0.5))
    kept = table.present & (distances <= ratio * middle_value(distances[table.present]))
    weights = table.shares(kept)
    mean = about_median.centre + rows.transposed_product(about_median, weights)[1:]
    return as_result(table, mean, 1, weights, table.present & ~kept)
