"""The reweighting loop, and the test that ends it when the inliers' variance is known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._iterate.driver import Steps
from .._ending import Outcome
from .._input import Table
from .spectrum import Space, Spectrum

Rule = Callable[[Spectrum], np.ndarray | None]  # the next weights, or None to keep these
Cap = float | np.ndarray  # the most weight that a row may have: one for all, or one for each

_TOLERATED = 1.1  # times the clean top eigenvalue: as close as a descent that has stalled must have come


class Fit(NamedTuple):
    """What each method of the mean returns."""

    mean: np.ndarray
    outcome: Outcome
    distances: Callable[[], list[np.ndarray]]  # that show outliers; asking costs a pass


def reweigh(space: Space, weights: np.ndarray, rule: Rule) -> Steps[Spectrum]:
    """Look at the weighted covariance, and let the rule change the weights, until it is content."""
    while True:
        spectrum = space.spectrum(weights)
        proposed = rule(spectrum)
        yield spectrum, proposed is None
        weights = weights if proposed is None else proposed


def clean_top_eigenvalue(d: float, n: float) -> float:
    """The top eigenvalue of n clean rows of unit covariance: Marchenko-Pastur plus two Tracy-Widom units."""
    root = d**0.5 + n**0.5
    return float(root * (root + 2 * (d**-0.5 + n**-0.5) ** (1 / 3)) / n)


def effective_rows(weights: np.ndarray) -> float:
    """Kish's effective sample size, for weights that sum to 1."""
    return float(1 / (weights @ weights))


def row_caps(table: Table, live: np.ndarray) -> Cap:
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


class Method(NamedTuple):
    step: Callable[[Space, Spectrum, Goal], np.ndarray | None]
    patience: int  # steps in a row that may fail to lower the top eigenvalue


class UntilBounded:
    """The rule that takes steps until the top eigenvalue is that of clean data, or has stopped falling.

    A `variance` of None stands for the average over all directions under the current weights.
    """

    def __init__(self, space: Space, method: Method, variance: float | None, cap: Cap, live: np.ndarray) -> None:
        self._space = space
        self._method = method
        self._variance = variance
        self._cap = cap
        self._live = live
        self._n_idle = 0
        self._best = np.empty(0)
        self.excess = np.inf  # the least top eigenvalue so far, over its bound

    @property
    def succeeded(self) -> bool:
        return self.excess <= _TOLERATED

    def __call__(self, spectrum: Spectrum) -> np.ndarray | None:
        if self._n_idle >= self._method.patience:
            return None
        weights = spectrum.weights
        top = float(spectrum.values[0])
        variance = self._space.average_variance(spectrum) if self._variance is None else self._variance
        bound = variance * clean_top_eigenvalue(self._space.rows.d, effective_rows(weights))
        excess = top / bound if top > 0 and bound > 0 else 0.0
        self._n_idle = 0 if excess < 0.99 * self.excess else self._n_idle + 1
        if excess <= self.excess:
            self.excess = excess
            self._best = weights
        if excess <= 1:
            return None
        if self._n_idle >= self._method.patience:  # a descent need not be monotone: go back to its best weights
            return None if weights is self._best else self._best
        return self._method.step(self._space, spectrum, Goal(variance, bound, self._cap, self._live))
