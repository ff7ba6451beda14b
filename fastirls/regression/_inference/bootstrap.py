"""Standard errors from refits to resampled rows or clusters (Efron, 1979). A resample is a vector of counts."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..._runtime.threads import collect, one_thread
from ..._storage.rows import stacked_triangle
from .._model.problem import Problem

_TRACE = 1e-7  # of its count, for a row that is not drawn: a rare level then keeps its coefficient


def bootstrap_root(problem: Problem, refit: Callable[[Problem], np.ndarray]) -> np.ndarray:
    """A root of the covariance of the refitted params. Each draw has its own seed, so threads change nothing."""
    study = problem.study
    seeds = np.random.default_rng(study.rng).integers(2**63, size=study.n_boot)

    def draw(seed: int) -> np.ndarray:
        counts = _resampled(problem, np.random.default_rng(seed))
        with one_thread():
            return problem.coordinates.to_params(refit(replace(problem, counts=counts, total=float(counts.sum()))))

    draws = np.array(collect(draw, seeds.tolist()))
    return stacked_triangle((draws - draws.mean(axis=0)) / (study.n_boot - 1) ** 0.5).T


def _resampled(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    counts = problem.copies()
    study = problem.study
    if study.counts_are_copies and not study.clusters:
        return np.maximum(rng.multinomial(round(min(problem.total, 2.0**62)), counts / counts.sum()), _TRACE * counts)
    units = study.clusters[0].codes if study.clusters else np.arange(len(counts))
    is_present = np.bincount(units, counts) > 0
    times = rng.multinomial(is_present.sum(), is_present / is_present.sum())
    return np.asarray(counts * np.maximum(times[units], _TRACE))
