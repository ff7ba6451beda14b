"""The choice between the mixture and the null fit, for a table that holds all rows. `refine.py` has it for more."""

import numpy as np

from ..._runtime.jit import helper
from ...kernels._linalg import dot, factorise, project, substitute, total_of
from .._sample.table import Models, Table
from .capture import is_isolated, lacks_fit
from .em import MixtureFit, run_rough_em
from .evidence import LEAST_INFLUENCE, compare_rows, is_doubtful, is_tie, null_noise, weigh_evidence
from .noise import HEAVIEST


@helper
def _could_matter(table: Table, fit: MixtureFit) -> bool:
    """Whether the rejected rows are doubtful, or would move a fit that took them for a heavy tail."""
    p, m = table.Z.shape
    scores = np.empty(m)
    overlap = 0.0
    for i in range(m):
        rejected = table.counts[i] * (1 - fit.inlier[i])
        z = fit.z[i] if fit.residuals[i] > 0 else -fit.z[i]
        scores[i] = rejected * (1 + HEAVIEST) * z / (1 + HEAVIEST * z * z)  # the psi of the heaviest t
        overlap += 4 * rejected * fit.inlier[i]
    gradient = np.empty(p)
    project(table.Z, scores, gradient)
    is_influential = dot(gradient, gradient) > LEAST_INFLUENCE**2 * table.total
    return is_influential or is_doubtful(total_of(table.counts), dot(table.counts, fit.inlier), overlap)


@helper
def _explained(table: Table, weights: np.ndarray, residuals: np.ndarray) -> float:
    """The sum of squares that weighted least squares takes from the residuals."""
    p, m = table.Z.shape
    scores = np.empty(m)
    lower = np.empty((p, p))
    gradient = np.empty(p)
    for i in range(m):
        scores[i] = table.counts[i] * weights[i]
    factorise(table.Z, scores, lower)
    for i in range(m):
        scores[i] *= residuals[i]
    project(table.Z, scores, gradient)
    step = gradient.copy()
    substitute(lower, step)
    return dot(gradient, step)


@helper
def compare_with_null(table: Table, fit: MixtureFit, models: Models) -> MixtureFit:
    """The mixture if the evidence is for it, and otherwise the null fit.

    A mixture that loses may become the rival, `models.other`. `models.shift` gets sqrt(P) * (null fit - mixture), where
    P is Vuong's p-value. The covariance gains its outer product (Buckland, Burnham and Augustin, 1997).
    """
    if not _could_matter(table, fit):
        return fit
    p, m = table.Z.shape
    tol = 0.01  # standard errors
    fit = run_rough_em(table, fit.model, fit.noise, 0.0, tol)
    null = run_rough_em(table, fit.model, null_noise(fit.noise, table.total), 0.0, tol)
    if not (fit.noise.scale > table.rounding and null.noise.scale > table.rounding):
        return fit

    disputed = np.empty(m)
    sums = compare_rows(fit.noise, null.noise, table.y, fit.residuals, null.residuals, table.counts, disputed)
    evidence = weigh_evidence(sums, _explained(table, disputed, fit.residuals) / fit.noise.scale**2, p)
    for j in range(p):
        models.shift[j] = np.sqrt(evidence.p_value) * (null.model[j] - fit.model[j])
    # On a tie in a small table, a model that already misses other groups' effects is no ground for rejecting one more.
    is_excused = is_tie(sums) and not is_isolated(table, disputed) and lacks_fit(table, fit)
    if evidence.mixture_stands and not is_excused:
        return fit
    for j in range(p):
        models.other[j] = fit.model[j] if evidence.is_rival else np.nan
    return null
