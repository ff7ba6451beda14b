"""Weights for the mean of per-row gradients, whose scale, shape and tails change at every step.

While x moves, the rows that are far or in groups are cut. Where it stops, a useless cut is undone.
"""

from typing import Any

import numpy as np
from scipy.special import ndtri

from .._ending import Flag
from .._iterate.driver import Run
from .._stats.scales import weighted_norm
from ..estimation._ending import DISCOUNTED, FitOutcome
from ..estimation._input import row_medians
from ..estimation._mean.clusters import group_weights
from ..estimation._mean.spectral import robust_weights
from ._callbacks import PerRow
from ._linear_models import linear_model_inliers, typical_sizes
from ._residuals import linear_steps, residual_sizes

DIVERGED = 1e12  # a descent whose gradient has grown by this factor diverges

# Heuristics. `python -m benchmarks.accuracy descent` measures them on clean tables.
_FAR = 5.0  # a row is cut if its gradient is as long as a residual of 5 standard deviations makes it
_GROUP_ALLOWANCE = 2.5  # times `contamination` may be cut in groups, so that more corruption than stated shows
_VARIANCE_RATIO = 3.0  # the factor by which a cut must lower the gradients' variance along its own effect
_SKEWED_TAIL = 14.0  # times the median gradient: how far the median of a cut tail of counts or amounts may lie
_LEAST_CUT = 6.0  # times the median gradient: a cut whose median is nearer has taken ordinary rows
_THIN = 0.2  # of an even share of the rows' directions; a cluster of 45% leaves the others six times that
_GROSS = 60.0  # times the median gradient: no such tail is taken back beyond this
_STRETCHES = (2, 0.8), (8, 0.25)  # multiples of x, and the share that a classifier's median gradient falls to there
_LEVERAGE = 4.0  # times the median gradient of the misclassified rows
_HYSTERESIS = 0.3  # new weights must move the mean by this many standard errors
_MOST_HYSTERESIS = 4.0
_FADED = 0.05  # a column's lower quartile over its median; a product of two normal variables has 0.33
_COLLINEAR = 1e-10  # an eigenvalue of the gradients' correlations under this counts as 0
_CLIP = 1e100
_MOST_CONTAMINATION = 0.45


def weigh_rows(
    values: np.ndarray, contamination: float, is_first: bool = False, seeks_groups: bool = True
) -> np.ndarray:
    """Weights that sum to 1, without the rows that are far or in a group apart.

    A cluster can hide at the fit that it has captured. So the first weights are those of the spectral descent,
    which discards whatever widens one direction, to move x away from there.
    """
    present = np.isfinite(values).all(1)
    if contamination * np.count_nonzero(present) < 1:
        return np.asarray(present / np.count_nonzero(present))
    rows = values if present.all() else values[present]
    columns = _standardised(rows, contamination)
    weights = np.zeros(len(values))
    if is_first and seeks_groups:
        weights[present] = robust_weights(columns.T, contamination).outcome.weights
        return weights
    radii = np.sqrt(np.einsum("ji,ji->i", columns, columns))
    inlier_radius = np.quantile(radii, 1 - contamination, method="inverted_cdf")
    kept = radii <= inlier_radius * max(_FAR / ndtri(1 - contamination / 2), 2)
    if seeks_groups:
        share = min(_GROUP_ALLOWANCE * contamination, _MOST_CONTAMINATION)
        kept &= group_weights(rows, np.ones(len(rows)), share, np.random.default_rng(0)).weights > 0
    weights[present] = kept / np.count_nonzero(kept)
    return weights


def _standardised(values: np.ndarray, contamination: float) -> np.ndarray:
    """The columns as rows, centred and scaled.

    A rare dummy variable or a narrow peak gives a column in which most cells tie, or nearly do. It is measured by
    its other cells: dropping them all would leave its parameter unlearnt.
    """
    n = len(values)
    centre = row_medians(values.T)[:, None]
    columns = np.subtract(values.T, centre, order="C")
    columns[np.abs(columns) <= 1e-13 * np.abs(centre)] = 0.0
    sizes = np.abs(columns)
    sizes.sort()
    scales = sizes[:, max(min(int((1 - contamination) * n), int(0.8 * n)) - 1, 0)].copy()
    for j, ascending in enumerate(sizes):
        untied = ascending[np.searchsorted(ascending, 0.0, side="right") :]
        carrying = carrying_cells(untied)
        if len(untied) < n / 2 or len(carrying) < len(untied):
            scales[j] = 2 * np.median(carrying) if len(carrying) else 1.0
    scales[scales == 0] = 1.0
    columns /= scales[:, None]
    return np.clip(columns, -_CLIP, _CLIP, out=columns)


def carrying_cells(ascending: np.ndarray) -> np.ndarray:
    """Without the magnitudes that fade towards 0, if a quarter of them do, as they do far from a peak in a curve."""
    if len(ascending) < 8 or ascending[len(ascending) // 4] > _FADED * ascending[len(ascending) // 2]:
        return ascending
    while n_faded := np.searchsorted(ascending, _FADED * ascending[len(ascending) // 2]):
        ascending = ascending[n_faded:]
    return ascending


class GradientWeights:
    """Weights that follow the gradients, but ignore a change within the noise, so that a descent can end."""

    def __init__(
        self,
        gradients: PerRow,
        contamination: float,
        stated: float | None,
        variance: float | None = None,
        seeks_curve: bool = True,
    ) -> None:
        self._gradients = gradients
        self._contamination = contamination
        self._stated = stated  # the user's own `contamination`
        self._variance = variance
        self._hysteresis = _HYSTERESIS
        self._is_final = False
        self._is_classifier = False
        self._is_repeatable = False
        self._seeks_curve = seeks_curve
        self._curve: list[np.ndarray] | None = None  # its `linear_steps`
        self._is_soft = False
        self._first_rows = np.empty(0)
        self._is_needed = np.empty(0, bool)  # rows that no cut may take
        self._leverage = _LEVERAGE
        self._misfit = Flag.NONE  # how the rows contradict `variance`
        self.weights = np.empty(0)

    def outcome(self, run: Run[Any], weights: np.ndarray, present: np.ndarray, flags: Flag = Flag.NONE) -> FitOutcome:
        """Unless the descent has its own `flags`, they say how the rows contradict the options."""
        n = np.count_nonzero(present)
        outliers = present & (weights < DISCOUNTED / n)
        allowed = 1.1 * self._contamination * n + 1  # a cut takes a few inliers too
        if self._variance is None and np.count_nonzero(outliers) > allowed:
            flags = flags or Flag.TOO_MANY_OUTLIERS
        return FitOutcome(run, weights, outliers, flags or self._misfit)

    def readmit(self, x: np.ndarray, rows: np.ndarray) -> bool:
        """Where a descent has stopped, take back for good a cut that took only a tail. Returns whether it did.

        Such a cut takes near rows, or leaves much of the gradients' variance. Under a log link, whose valid gradients
        are skewed and of unequal spread, a tail may lie further. A curve's first stop ends its soft weights instead.
        """
        if self._is_soft:
            self._is_soft = False
            self._hysteresis = _HYSTERESIS
            self.weights = self._by_residual(x, rows)
            return True
        kept = np.isfinite(rows).all(1)
        weights = self.weights[kept]
        if self._is_final or self._curve or self._variance is not None or weights.min() == weights.max():
            return False
        columns = _standardised(rows[kept], self._contamination)
        effect = columns.mean(1) - columns @ weights
        squares = np.square(effect / np.abs(effect).max() @ columns)
        radii = np.linalg.norm(columns, axis=0)
        radii /= np.median(radii)
        distance = np.median(radii[weights < weights.max()])
        if not (squares.mean() <= _VARIANCE_RATIO * squares @ weights or distance < _LEAST_CUT):
            if not (distance < _SKEWED_TAIL and _has_log_link(self._gradients, x, rows)):
                return False
            kept[kept] = radii < _GROSS
        self.weights = kept / np.count_nonzero(kept)
        self._is_final = True
        return True

    def _fresh(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self._variance is not None:
            fit = robust_weights(rows, self._contamination, self._variance).outcome
            self._misfit = fit.flags
            return fit.weights
        if self._is_final:
            return np.asarray(self.weights * np.isfinite(rows).all(1))
        if not self._contamination:
            return weigh_rows(rows, 0.0)
        if not len(self.weights):
            # Calls of a function that draws minibatches cannot be compared, and would use up its batches.
            self._is_repeatable = np.allclose(self._gradients.probe(x), rows, atol=0, equal_nan=True)
            if (
                self._is_repeatable
                and (kept := linear_model_inliers(self._gradients, len(x), self._stated)) is not None
            ):
                self._is_final = True
                return np.asarray(1.0 * kept * np.isfinite(rows).all(1))
            if self._is_repeatable and self._seeks_curve:
                self._curve = linear_steps(self._gradients, x, rows)
            self._is_soft = bool(self._curve)
        if self._curve:
            return self._by_residual(x, rows)
        if self._is_repeatable and not self._is_classifier:
            self._is_classifier = _is_classifier(self._gradients, x, rows, may_be_curve=self._curve is not None)
        if self._is_classifier:
            return self._by_leverage(x, rows)
        weights = weigh_rows(
            rows, self._contamination, is_first=not len(self.weights), seeks_groups=self._curve is None
        )
        if not len(self.weights):
            self._first_rows = rows
            self._is_needed = np.zeros(len(rows), bool)
        elif self._is_repeatable and self._curve is None:
            self._is_needed |= _needed_for_rank(self._first_rows, (weights > 0) | self._is_needed)
        return np.where(self._is_needed & np.isfinite(rows).all(1), weights.max(), weights)

    def _by_residual(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A curve's weights. A peak that is cut could never come back, so until the first stop no row is.

        Instead a row's pull is bounded, at that of one standard deviation and at that of the inliers' gradients.
        """
        present = np.isfinite(rows).all(1)
        sizes = residual_sizes(self._gradients, x, rows, self._curve or [])
        weights = 1.0 * (present & (sizes <= _FAR))
        if self._is_soft:
            radii = np.linalg.norm(_standardised(rows[present], self._contamination), axis=0)
            radii /= np.quantile(radii, 1 - self._contamination) or 1.0
            weights[present] = 1 / np.fmax(np.fmax(sizes[present], radii), 1)
        return np.asarray(weights / weights.sum())

    def _by_leverage(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A classifier's misclassified rows are valid, and without them x grows for ever. Only far ones are cut."""
        kept = np.isfinite(rows).all(1)
        units = np.abs(rows[kept]).mean(0)
        wrong = kept & (_sizes(self._gradients.probe(8 * x), units) > _sizes(rows, units) / 2)
        if wrong.any():
            offsets = rows[wrong] - row_medians(rows[kept].T)
            offsets /= typical_sizes(offsets)
            radii = np.linalg.norm(offsets, axis=1)
            radii /= np.median(radii) or 1.0
            # A rare category has high leverage too. Its parameter is lost if a cut lowers the rank.
            n_collinear = count_collinear(rows[wrong])
            while count_collinear(rows[wrong][radii <= self._leverage]) > n_collinear:
                self._leverage *= 2
            kept[wrong] = radii <= self._leverage
        return np.asarray(kept / np.count_nonzero(kept))

    def update(self, x: np.ndarray, gradients: np.ndarray) -> bool:
        """Weigh the rows anew, by their `gradients` at x. Returns whether the weights changed."""
        fresh = self._fresh(x, gradients)
        fresh /= fresh.sum()
        if len(self.weights):
            old = weighted_mean(gradients, self.weights)
            new, sizes = moments(gradients, fresh)
            error = np.where(sizes > 0, sizes * np.sqrt(fresh @ fresh), np.inf)
            shift = np.abs((new - old) / error).max()
            if (
                shift <= self._hysteresis
                and np.abs(fresh - self.weights).sum() <= (self._hysteresis / _HYSTERESIS) ** 2 * 0.01
            ):
                return False
            # Once reweighting moves the mean more than descending does, the two could cycle for ever.
            if not np.abs(old / error).max() > max(shift, 1):
                self._hysteresis = min(1.4 * self._hysteresis, _MOST_HYSTERESIS)
        self.weights = fresh
        return True


def _needed_for_rank(rows: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The cut rows that all but alone span some direction, as a factor's level does, unless they are gross.

    Their parameter would drift away, and their gradients would then seem to justify the cut.
    """
    rows = rows / typical_sizes(rows)
    radii = np.linalg.norm(rows, axis=1)
    needed = (radii > 0) & (radii < _GROSS * typical_sizes(radii[:, None]))
    if not (needed & ~kept).any() or np.count_nonzero(needed) < 2 * rows.shape[1]:
        return np.zeros_like(kept)
    basis, sizes, _ = np.linalg.svd(rows[needed] / radii[needed, None], full_matrices=False)
    basis = basis[:, sizes**2 > _COLLINEAR * sizes[0] ** 2]
    rank = basis.shape[1]
    shares, axes = np.linalg.eigh(basis[kept[needed]].T @ basis[kept[needed]])
    needed[needed] = np.square(basis @ axes[:, shares < _THIN / rank]).sum(1) > 0.1 * np.square(basis).sum(1) / rank
    return needed & ~kept


def _is_classifier(gradients: PerRow, x: np.ndarray, rows: np.ndarray, may_be_curve: bool) -> bool:
    """Whether most gradients fade as x grows.

    A regression's residuals cannot fall so far at both of two lengths. A curve's slopes can, but they do not level
    off as x grows the other way.
    """
    present = np.isfinite(rows).all(1)
    units = np.abs(rows[present]).mean(0)
    typical = np.median(_sizes(rows[present], units))

    def size_at(stretch: float) -> float:
        return float(np.median(_sizes(gradients.probe(stretch * x)[present], units)) / typical)

    fades = all(size_at(stretch) < share for stretch, share in _STRETCHES)
    return fades and (not may_be_curve or 0.5 < size_at(-8) < 4 * size_at(-2))


def _has_log_link(gradients: PerRow, x: np.ndarray, rows: np.ndarray) -> bool:
    """Whether each row's gradient changes exponentially along x, so that equal steps give a geometric series."""
    first, second, third = np.diff([rows, *(gradients.probe(share * x) for share in (0.75, 0.5, 0.25))], axis=0)
    return bool(np.mean(np.abs(first * third - second**2).sum(1) < 0.2 * np.square(second - first).sum(1)) > 0.5)


def _sizes(rows: np.ndarray, units: np.ndarray) -> np.ndarray:
    """About the columns' medians, since a penalty shifts all rows alike."""
    return np.asarray(np.abs(rows - row_medians(rows.T)) @ np.where(units > 0, 1 / units, 0.0))


def count_collinear(rows: np.ndarray) -> int:
    """How many directions the finite `rows` leave out, among the columns that are not all 0."""
    sizes = np.abs(rows).max(0, initial=0.0)
    columns = rows[:, sizes > 0] / sizes[sizes > 0]
    if np.count_nonzero(columns.any(1)) <= columns.shape[1]:  # too few rows to tell, as at an exact fit
        return 0
    columns /= np.linalg.norm(columns, axis=0)
    return int(np.count_nonzero(np.linalg.eigvalsh(columns.T @ columns) < _COLLINEAR))


def weighted_mean(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A row of weight 0 may hold anything."""
    mean = weights @ rows
    return np.asarray(mean if np.isfinite(mean).all() else weights[weights > 0] @ rows[weights > 0])


def moments(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's weighted mean and root mean square, in any units. A row of weight 0 may hold anything."""
    rows = rows if weights.all() else np.where(weights[:, None] > 0, rows, 0.0)
    mean = weights @ rows
    sizes = np.sqrt(np.einsum("i,ij,ij->j", weights, rows, rows))
    for j in np.flatnonzero(~((sizes > 1e-140) & (sizes < 1e140))):
        sizes[j] = weighted_norm(rows[:, j], weights)
    return mean, sizes
