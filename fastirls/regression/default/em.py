"""EM on the sample. Each step is an E-step, weighted least squares for the model, and the noise's M-step."""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import borrowing, helper, variable
from ...kernels._linalg import copy
from ...kernels._passes.elementary import rough_log
from .._sample.irls import Control, Workspace, irls_with, new_workspace
from .._sample.table import Table
from .e_step import Posterior, add_inlier_density, e_step, new_posterior
from .m_step import fill_drift, m_step, sum_up
from .noise import N_FITTED, Noise, read_noise, write_noise

_MOST_ROUGH_STEPS = variable(100)


class MixtureFit(NamedTuple):
    """The vectors have an entry for each row of the table, and are as in `Posterior`."""

    model: np.ndarray
    noise: Noise
    n_iter: int
    residuals: np.ndarray
    inlier: np.ndarray
    z: np.ndarray
    density: np.ndarray
    weights: np.ndarray
    curvatures: np.ndarray


class _Mixture(NamedTuple):
    entries: np.ndarray  # of the noise, with the given ones
    posterior: Posterior


@borrowing
def _em_step(table: Table, mixture: _Mixture, state: np.ndarray, work: Workspace) -> float:
    copy(state, mixture.entries[:N_FITTED])
    noise = read_noise(mixture.entries)
    n_beyond = e_step(noise, table.y, work.residuals, mixture.posterior)
    sums = sum_up(noise, table.y, work.residuals, table.counts, mixture.posterior, n_beyond)
    write_noise(noise, mixture.entries)
    copy(mixture.entries, state[:N_FITTED])
    write_noise(m_step(noise, sums, len(table.Z)), work.result[:N_FITTED])
    fill_drift(mixture.entries, work.result, work.error)
    return sums.n_inliers


_iterate = irls_with(_em_step)


@helper
def run_em(
    table: Table, model: np.ndarray, noise: Noise, n_least: float, tol: float, max_iter: int, path: np.ndarray
) -> MixtureFit:
    """From this start, until a step is under `tol` standard errors or clearly fewer than `n_least` rows are inliers."""
    p, m = table.Z.shape
    mixture = _Mixture(np.empty(len(noise)), new_posterior(m))
    write_noise(noise, mixture.entries)
    state = np.empty(N_FITTED + p)
    write_noise(noise, state[:N_FITTED])
    copy(model, state[N_FITTED:])
    inlier, z, density, weights, curvatures = mixture.posterior[:5]
    work = new_workspace(np.empty(m), weights, weights, p, N_FITTED)
    # Up to 8 columns, a factorisation costs less than an E-step.
    control = Control(tol, max_iter, near=0.03, newton=0.0, n_least=0.9 * n_least, is_lazy=p > 8)
    n_iter = _iterate(table, mixture, state, control, work, path)
    noise = read_noise(mixture.entries)
    add_inlier_density(noise, m, mixture.posterior)
    return MixtureFit(state[N_FITTED:], noise, n_iter, work.residuals, inlier, z, density, weights, curvatures)


@helper
def run_rough_em(table: Table, model: np.ndarray, noise: Noise, n_least: float, tol: float) -> MixtureFit:
    """For a fit that is only compared with others."""
    return run_em(table, model, noise, n_least, tol, _MOST_ROUGH_STEPS, np.empty((0, 0)))


@helper
def with_counts(table: Table, counts: np.ndarray) -> Table:
    """The same rows with other counts, for EM on a part of them."""
    return Table(table.Z, table.y, counts, table.distances, table.total, table.has_constant, table.rounding)


@borrowing
def log_likelihood(fit: MixtureFit, y: np.ndarray, counts: np.ndarray) -> float:
    """Without the rows on the point mass."""
    total = 0.0
    log_scale = rough_log(fit.noise.scale)
    for i in range(len(y)):
        total += counts[i] * (rough_log(fit.density[i]) - log_scale) if y[i] != fit.noise.point_mass else 0.0
    return total


@helper
def kept_counts(fit: MixtureFit, counts: np.ndarray) -> np.ndarray:
    """The counts of the rows that are more likely inliers than not, and 0 for the others."""
    kept = np.empty(len(counts))
    for i in range(len(counts)):
        kept[i] = counts[i] if fit.inlier[i] > 0.5 else 0.0
    return kept
