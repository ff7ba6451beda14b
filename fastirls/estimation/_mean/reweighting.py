"""What the methods of the mean share: their result, the caps on weights, and the top eigenvalue of clean data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._ending import FitOutcome
from .._input import Observations

Cap = float | np.ndarray  # the most weight that a row may have: one for all, or one for each


class MeanFit(NamedTuple):
    """What each method of the mean returns."""

    mean: np.ndarray
    outcome: FitOutcome
    distances: Callable[[], list[np.ndarray]]  # that show outliers; asking costs a pass


def clean_top_eigenvalue(d: float, n: float) -> float:
    """The top eigenvalue of n clean rows of unit covariance: Marchenko-Pastur plus two Tracy-Widom units."""
    root = d**0.5 + n**0.5
    return float(root * (root + 2 * (d**-0.5 + n**-0.5) ** (1 / 3)) / n)


def effective_rows(weights: np.ndarray) -> float:
    """Kish's effective sample size, for weights that sum to 1."""
    return float(1 / (weights @ weights))


def row_caps(table: Observations, live: np.ndarray) -> Cap:
    """The caps of the `live` rows. Those that are not live have used up some of `contamination` already."""
    n_inliers = table.total - int(table.contamination * table.total + 1e-9)
    cap = 1 / min(n_inliers, float(table.counts @ live))
    return cap if (table.counts[live] == 1).all() else cap * table.counts


def most_outliers(n: float, contamination: float) -> float:
    """How many rows a search may cut. It is a little over the stated share, since a cut takes a few inliers too."""
    stated = contamination * n
    return min(1.05 * stated + 2 * stated**0.5, 3 * int(stated + 1e-9), (n - 1) / 2)


class Goal(NamedTuple):
    """What a step aims for."""

    variance: float  # of the inliers, in any direction
    bound: float  # on the top eigenvalue
    cap: Cap
    live: np.ndarray  # a mask of the rows that may have weight
