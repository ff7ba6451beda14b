"""Which rows are inliers, for the solvers whose own criterion does not say: Gaussian noise on a flat background."""

import numpy as np
from scipy.special import ndtri

from ..._stats.gaussian_core import GaussianCore, fit_core
from ..._stats.scales import magnitude_at
from .._model.problem import Problem


def mixture_at(problem: Problem, model: np.ndarray, residuals: np.ndarray) -> GaussianCore:
    """Split residuals into inliers and background, from the width at which all are inliers."""
    n_least = problem.majority
    p = problem.n_params
    cutoff = magnitude_at(residuals, problem.counts, n_least)
    width = cutoff / ndtri(0.5 + 0.5 * min(n_least / problem.total, 0.9)) * n_least / max(n_least - p, 1)
    guess = GaussianCore(0.0, min(width, 1e307), n_inliers=n_least)
    return fit_core(residuals, problem.counts, guess, n_least, p, problem.rounding_level(model))
