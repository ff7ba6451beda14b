"""The choice among starts. EM runs from each, and `select` applies these rules in turn.

1. A majority that lies exactly on a model wins.
2. Of the fits from the finalists that keep a majority, the best score wins. Failing those, the first from Huber's fit
   that does; and failing that, the fit that keeps most.
3. The fit that keeps the smallest majority replaces the winner, if it shows that outliers have captured that.

`finalists` are the search's minima of the trimmed sum of squares, best first. Each is a model and then its cutoff,
the largest residual of the nearer half of the rows. `n_least` is the number of rows that makes a majority.
The numbers in this file were chosen on the accuracy suite.
"""

import numpy as np

from ..._runtime.jit import helper, kernel
from ..._stats.halves import majority
from ..._stats.scales import NORMAL_MAD
from ...kernels._linalg import copy, project, total_of
from .._sample.descent import residual_quantile
from .._sample.table import Table, fill_residuals, refit
from .capture import FEW_ROWS, ROUGH, is_captured, split_off_cluster
from .em import MixtureFit, kept_counts, log_likelihood, run_rough_em, with_counts
from .m_step import log_prior
from .noise import Noise, initial_noise
from .ties import looks_rounded

NARROW = 0.6  # of the scale that a cutoff suggests; from a wider start, a large group of near outliers is swallowed
_FEWEST_CHECKED = 5  # rows for each parameter, for a check of capture; fewer have gaps in X by chance


@helper
def _n_exact(residuals: np.ndarray, table: Table, step: float) -> float:
    """The rows that lie on a fit; but 0 if the responses are only rounded."""
    n_on = n_beside = 0.0
    for i in range(len(residuals)):
        n_on += table.counts[i] if abs(residuals[i]) <= 100 * table.rounding else 0.0
        n_beside += table.counts[i] if 100 * table.rounding < abs(residuals[i]) <= 1.01 * step else 0.0
    return 0.0 if looks_rounded(n_on, n_beside, table.total) else n_on


@helper
def _find_exact_fit(
    table: Table, finalists: np.ndarray, step: float, n_least: float, best: np.ndarray, rival: np.ndarray
) -> bool:
    """Whether a majority lies exactly on a model, which then has an infinite likelihood and becomes `best`.

    The flat model is tried first, since the search skips a point mass. Another that holds as many is the `rival`.
    """
    p, m = table.Z.shape
    model = np.zeros(p)
    residuals = np.empty(m)
    most = table.total / 2
    for k in range(-1, len(finalists)):
        if k >= 0 and finalists[k, p] > table.rounding:
            break
        if k >= 0:
            copy(finalists[k], model)
        fill_residuals(table, model, residuals)
        n_exact = _n_exact(residuals, table, step)
        if n_exact > most and n_exact >= (n_least if k >= 0 else p + 1):
            most = n_exact
            copy(model, best)
        elif n_exact == most and n_exact >= n_least and k > 0:
            copy(model, rival)
    return most > table.total / 2


@helper
def _fit_huber(table: Table, model: np.ndarray) -> float:
    """Ten steps of Huber's fit from the flat model, with its corner at the median residual. Returns its scale."""
    p, m = table.Z.shape
    residuals = np.empty(m)
    weights = np.empty(m)
    n_half = majority(total_of(table.counts), p)
    corner = 10.0
    for j in range(p):
        model[j] = 0.0
    copy(table.y, residuals)
    for _ in range(10):
        for i in range(m):
            weights[i] = corner / max(abs(residuals[i]), corner)
        refit(table, weights, model, residuals)
        corner = residual_quantile(residuals, table.counts, n_half, corner, 1e-100)
    return corner / NORMAL_MAD


@helper
def propose_start(k: int, table: Table, finalists: np.ndarray, has_majority: bool, model: np.ndarray) -> float:
    """Put start number k in `model`, and return its scale; or 0 to skip it.

    First come the finalists. Once some start has kept a majority, only those that tie with the best are tried.
    Two more starts look for a cluster in X, each from its own direction, and are Huber's fit without it.
    If there is no cluster and no majority yet, they are Huber's fit to all rows.
    """
    p, m = table.Z.shape
    if k < len(finalists):
        is_tied = finalists[k, p] <= (1 + 1.5 / np.sqrt(table.total)) * finalists[0, p]  # within a standard error
        copy(finalists[k], model)
        return float(NARROW * finalists[k, p] / NORMAL_MAD) if is_tied or not has_majority else 0.0

    # A cluster that has captured the search lies at one end of its fitted values, or else among the rows it keeps.
    part = np.empty(m)
    copy(finalists[0], model)
    if k > len(finalists):
        fill_residuals(table, model, part)
        for i in range(m):
            part[i] = table.counts[i] * (0.5 if abs(part[i]) <= finalists[0, p] else -0.5)
        project(table.Z, part, model)
    if split_off_cluster(table, model, part):
        return _fit_huber(with_counts(table, part), model)
    return 0.0 if has_majority else _fit_huber(table, model)


@kernel
def score(log_likelihood: float, noise: Noise, total: float, n_kept: float, p: int) -> float:
    """The log posterior, less a small-sample term for each rejected row, since a few rows may fit closely by chance.

    The term vanishes fast as rows are kept: it is a nat with p + 3 degrees of freedom, and 1/8 with twice as many.
    """
    small_sample_term = ((p + 3) / max(n_kept - p, 1)) ** 3
    return log_likelihood + log_prior(noise) - (total - n_kept) * small_sample_term


@kernel
def small_sample_factor(total: float, n_least: float, p: int) -> float:
    """The search's cutoff is the least of many, so in a small table it may be this many times too small."""
    return 1 + 2 * p / total + ((p + 3) / max(n_least - p, 1)) ** 2


@helper
def _has_near_outliers(fit: MixtureFit, reach: float) -> bool:
    n_near = 0
    for i in range(len(fit.residuals)):
        n_near += fit.inlier[i] < 0.5 and fit.z[i] < reach
    return n_near > 0


@helper
def select(table: Table, finalists: np.ndarray, given: Noise, n_least: float, rival: np.ndarray) -> MixtureFit:
    """The best fit. An exact one has a scale of 0, or of rounding, and may lack its vectors.

    `rival` gets a fit that keeps just under a majority, if that scores far better.
    """
    p = len(table.Z)
    model = np.empty(p)
    nothing = table.y[:0]
    exact = Noise(0.0, *given[1:])
    best = MixtureFit(finalists[0, :p].copy(), exact, 0, nothing, nothing, nothing, nothing, nothing, nothing)
    if _find_exact_fit(table, finalists, 2 * given.floor, n_least, best.model, rival):
        return best
    best_score = -np.inf
    most_kept = 0.0
    minority = np.empty(p)
    minority_score = -np.inf
    # The majorities that keep the fewest rows: one from the finalists, and one from Huber's fits.
    strictest = best
    strictest_kept = table.total
    without_cluster = best
    without_cluster_kept = table.total
    widest = small_sample_factor(table.total, n_least, p)

    for k in range(len(finalists) + 2):
        has_majority = best_score > -np.inf
        scale = propose_start(k, table, finalists, has_majority, model)
        for widening in (1.0, widest / NARROW):  # the wide start is a second try
            if scale == 0:
                break
            noise = initial_noise(widening * scale, given.point_mass, given.floor, given.penalty)
            fit = run_rough_em(table, model, noise, n_least, ROUGH)
            if not fit.noise.scale > table.rounding:
                if _n_exact(fit.residuals, table, 0.0) >= max(n_least, table.total / 2):
                    return fit
                if best_score == -np.inf and most_kept == 0:  # every start may collapse onto copies of one row
                    best = fit
                continue

            n_kept = total_of(kept_counts(fit, table.counts))
            value = score(log_likelihood(fit, table.y, table.counts), fit.noise, table.total, n_kept, p)
            is_finalist = k < len(finalists)
            if n_kept < n_least:
                if n_kept >= 0.9 * n_least and value > minority_score:
                    copy(fit.model, minority)
                    minority_score = value
                if best_score == -np.inf and n_kept > most_kept:  # a slim majority of all rows may fall short here
                    best = fit
                    most_kept = n_kept
                continue
            if value > best_score + 0.1 and (is_finalist or best_score == -np.inf):  # a tie goes to the earlier
                best = fit
                best_score = value
            if is_finalist and n_kept < strictest_kept:
                strictest = fit
                strictest_kept = n_kept
            if not is_finalist and n_kept < without_cluster_kept:
                without_cluster = fit
                without_cluster_kept = n_kept
            # Only a small table needs the second try after a majority, and only if an outlier lies near enough
            # for the wide start to readmit it.
            if table.total > FEW_ROWS * p or not _has_near_outliers(fit, 20 + 10 * widest):
                break

    if table.total > _FEWEST_CHECKED * p and strictest_kept < table.total and is_captured(table, best, strictest):
        best = strictest
    if (
        table.total > _FEWEST_CHECKED * p
        and without_cluster_kept < table.total
        and is_captured(table, best, without_cluster)
    ):
        best = without_cluster
    # To be a rival, a minority must gain a quarter of a nat for each row, and more than its parameters explain.
    if minority_score > best_score + table.total / 4 + 5 * p:
        copy(minority, rival)
    return best


@helper
def find_rival(table: Table, finalists: np.ndarray, fit: MixtureFit, rival: np.ndarray) -> None:
    """Look for a finalist that has about as many rows within 3 scales as the fit, and many that the fit rejects."""
    p, m = table.Z.shape
    residuals = np.empty(m)
    reach = 3 * fit.noise.scale
    for k in range(len(finalists) if table.total > 10 * p else 0):
        fill_residuals(table, finalists[k, :p], residuals)
        lead = 0.0
        n_rejected = 0.0
        for i in range(m):
            is_held = abs(residuals[i]) <= reach
            lead += table.counts[i] * ((abs(fit.residuals[i]) <= reach) - 1.0 * is_held)
            n_rejected += table.counts[i] if is_held and fit.inlier[i] < 0.5 else 0.0
        if n_rejected > table.total / 4 and lead < 0.03 * table.total + np.sqrt(table.total) / 2:
            copy(finalists[k], rival)
