"""Two checks of the rows that lie far out in X, where a residual alone misleads EM. Both are heuristics.

Bad leverage can pass for noise that grows with the fitted value. The nearest bad rows widen the local scale, which
admits the next, until EM runs through them all. Good leverage can pass for an outlier, since a far row is hard to
predict. The numbers were chosen on the accuracy suite.
"""

import numpy as np

from ..._runtime.jit import helper
from ..._stats.scales import CUT, NORMAL_MAD
from ...kernels._linalg import copy, dot, factorise, solve, subtract_fitted, total_of
from .._sample.table import Table, fill_residuals, refit
from .capture import DISCOUNT, PREDICTED, ROUGH, lacks_fit, prediction_variances
from .em import MixtureFit, log_likelihood, run_rough_em, with_counts
from .noise import initial_noise, unit_width
from .selection import NARROW

_CLEAR = 4.0  # scales
_OUTLYING = 1.5  # times the mean square of the inliers' distances in X
_CLEAN = 0.85  # of the central rows; Student's t on 3 degrees of freedom has 0.96 within three scales
_CRITICAL = 14.0  # chi-squared on 4 degrees of freedom, at 0.7%


@helper
def _central_counts(table: Table, kept: np.ndarray) -> np.ndarray:
    """The counts of the rows that lie no further out in X than is usual among the kept ones."""
    m = len(kept)
    central = np.empty(m)
    for i in range(m):
        central[i] = table.distances[i] ** 2 if kept[i] else 0.0
    limit = _OUTLYING * dot(kept, central) / total_of(kept)
    for i in range(m):
        central[i] = table.counts[i] if table.distances[i] ** 2 <= limit else 0.0
    return central


@helper
def _rejects_leverage_rows(table: Table, kept: np.ndarray, central: np.ndarray) -> bool:
    """Whether a fiftieth of the rows are rejected, and most of those are not central."""
    n_rejected = table.total - total_of(kept)
    n_central = 0.0
    for i in range(len(kept)):
        n_central += 0.0 if kept[i] else central[i]
    return bool(n_rejected > max(table.total / 50, 2) and n_central < n_rejected / 2)


@helper
def _is_well_specified(table: Table, fit: MixtureFit, counts: np.ndarray) -> bool:
    """As in the RESET and Glejser tests: neither the residuals nor their sizes follow the fitted value."""
    m = len(counts)
    n = total_of(counts)
    basis = np.ones((3, m))
    for i in range(m):
        v = (table.y[i] - fit.residuals[i] - fit.noise.centre) / unit_width(fit.noise) if counts[i] else 0.0
        basis[1, i] = v / np.sqrt(2 + v * v)
        basis[2, i] = basis[1, i] ** 2
    lower = np.empty((3, 3))
    factorise(basis, counts, lower)
    values = np.empty(m)
    scores = np.empty(m)
    slopes = np.empty(3)
    r_squared = 0.0  # of the two regressions together
    for is_size in (False, True):
        for i in range(m):
            values[i] = (abs(fit.residuals[i]) if is_size else fit.residuals[i]) if counts[i] else 0.0
            scores[i] = counts[i] * values[i]
        spread = dot(scores, values) - total_of(scores) ** 2 / n
        solve(basis, lower, scores, slopes)
        subtract_fitted(basis, slopes, values)
        r_squared += 1 - dot(scores, values) / spread
    return bool(r_squared < _CRITICAL / n + 0.01)  # so that a trifle does not count in a large table


@helper
def _is_at_risk(table: Table, fit: MixtureFit, other: MixtureFit, kept: np.ndarray, dropped: np.ndarray) -> bool:
    """Whether a fit shares the other's inliers, and either pays for keeping the dropped rows or may yet come to."""
    n_lost = 0.0
    n_disputed = 0.0
    cost = 0.0  # to those inliers, in squared residuals beyond a fifth more
    for i in range(len(kept)):
        n_lost += kept[i] * (fit.inlier[i] < 0.5)
        n_disputed += table.counts[i] * dropped[i] * (fit.inlier[i] > 0.5)
        cost += kept[i] * (fit.residuals[i] ** 2 - 1.2 * other.residuals[i] ** 2) if kept[i] else 0.0
    return bool(n_lost < total_of(kept) / 20 and (cost > 0 or n_disputed < dot(table.counts, dropped) / 2))


@helper
def reject_leverage_rows(
    table: Table, finalist: np.ndarray, fit: MixtureFit, n_least: float, left_out: np.ndarray
) -> MixtureFit:
    """Noise that truly varies does so among the central rows too, and so does a relation that bends.

    So fit the central rows that the search's best minimum keeps. If they have a line and one scale, and most rows that
    they do not predict are neither central nor near, those are `left_out`, and this fit replaces the other. If many
    central rows are rejected too, the remaining outliers pay a lower penalty, as beside a shifted group.
    """
    p, m = table.Z.shape
    if table.total < max(100, 15 * p) or not np.isnan(fit.noise.point_mass):
        return fit
    scale = finalist[p] / NORMAL_MAD
    kept = np.empty(m)
    fill_residuals(table, finalist[:p], kept)
    for i in range(m):
        kept[i] = table.counts[i] if abs(kept[i]) <= PREDICTED * scale else 0.0
    central = _central_counts(table, kept)
    if not _rejects_leverage_rows(table, kept, central):  # which spares most fits the rest
        return fit

    for i in range(m):
        kept[i] = min(kept[i], central[i])
    is_corrupt = total_of(kept) < _CLEAN * total_of(central)
    start = initial_noise(NARROW * scale, np.nan, fit.noise.floor, fit.noise.penalty - DISCOUNT * is_corrupt)
    other = run_rough_em(with_counts(table, kept), finalist[:p], start, 0.0, ROUGH)
    variances = prediction_variances(table, kept, other)
    dropped = np.empty(m)
    n_clear = 0.0
    for i in range(m):
        size = abs(other.residuals[i]) / (other.noise.scale * np.sqrt(1 + variances[i]))
        kept[i] = table.counts[i] if size <= PREDICTED else 0.0
        dropped[i] = kept[i] == 0 and central[i] == 0
        n_clear += table.counts[i] * dropped[i] * (size > _CLEAR)
    has_majority = total_of(kept) >= n_least and other.noise.scale > table.rounding
    if not (has_majority and n_clear > 0.8 * dot(table.counts, dropped)):
        return fit
    if not (_rejects_leverage_rows(table, kept, central) and _is_at_risk(table, fit, other, kept, dropped)):
        return fit
    for i in range(m):
        central[i] = min(central[i], kept[i])
    if not _is_well_specified(table, other, central) or lacks_fit(with_counts(table, central), other):
        return fit
    copy(dropped, left_out)
    return other


@helper
def readmit_predicted_rows(table: Table, fit: MixtureFit, n_least: float) -> MixtureFit:
    """Good leverage. EM cannot return to a far row, since it ignores the error of predicting it from the others.

    So if the fit predicts most of the far rows that it rejects, EM starts again with them, and the likelier fit wins.
    """
    m = len(table.y)
    far = np.empty(m)
    for i in range(m):
        far[i] = table.counts[i] if fit.inlier[i] < 0.5 and table.distances[i] > 1 else 0.0
    if total_of(far) == 0:
        return fit
    variances = prediction_variances(table, table.counts, fit)
    weights = np.empty(m)
    lead = 0.0
    for i in range(m):
        is_uncertain = far[i] > 0 and variances[i] > 1
        is_predicted = is_uncertain and fit.z[i] < CUT * np.sqrt(1 + variances[i])
        weights[i] = 1.0 if is_predicted else fit.weights[i]
        lead += far[i] * (2 * is_predicted - is_uncertain)
    if lead <= 0:
        return fit
    model = fit.model.copy()
    refit(table, weights, model, fit.residuals.copy())
    other = run_rough_em(table, model, fit.noise, n_least, ROUGH)
    is_likelier = log_likelihood(other, table.y, table.counts) > log_likelihood(fit, table.y, table.counts)
    return other if is_likelier and other.noise.scale > table.rounding else fit
