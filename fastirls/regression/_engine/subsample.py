"""A fit to a subsample of many rows: a nearer start, and a factor that stands in for their Gram matrix."""

from dataclasses import replace

import numpy as np

from ..._input.sampling import draw_rows
from .._linalg.collinearity import undetermined
from .._linalg.weighted_solve import Factor
from .._model.problem import Problem
from .fit import Fit

_THINNING = 16
_MOST_CELLS = 2**20  # unless the parameters need more rows
_MOST_SURPRISE = 3.0  # the first step on all rows may be this many times longer than the subsample's error


def subsample(
    problem: Problem, rng: np.random.Generator, rows_per_parameter: int = 50, least_rows: int = 0
) -> Problem | None:
    """A sixteenth of many rows, on which steps are cheap. None if that would not pay."""
    n = problem.rows.n
    p = len(problem.free)
    size = max(min(n // _THINNING, _MOST_CELLS // p), rows_per_parameter * p)
    if problem.effects is not None or size < max(2000, least_rows) or 4 * size > min(n, problem.total):
        return None
    return problem.on_rows(draw_rows(n, problem.counts, problem.total, size, rng))


def stand_in(fit: Fit, few: Problem, problem: Problem) -> Factor | None:
    """The factor of a subsample's fit, as one for all rows. None if the subsample leaves some coefficient open."""
    if not fit.factor.well_conditioned or len(undetermined(few, fit.factor)):
        return None
    thinning = problem.total / few.total
    error = fit.scale * (problem.n_params * thinning) ** 0.5
    return replace(fit.factor, root=fit.factor.root / thinning**0.5, longest_step=_MOST_SURPRISE * error)
