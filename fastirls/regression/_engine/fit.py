"""The state of a fit between two steps."""

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import numpy as np

from ..._iterate.driver import Driver, Run, Steps
from ..._stats.scales import CUT
from .._linalg.weighted_solve import Factor
from .._model.problem import Problem


class Iterate(NamedTuple):
    model: np.ndarray
    factor: Factor  # of the solve that gave it


class Fit(NamedTuple):
    """The vectors are the solve's own, and its next step overwrites them."""

    model: np.ndarray
    residuals: np.ndarray
    weights: np.ndarray
    scale: float  # 0 for an exact fit
    factor: Factor
    shape: np.ndarray = np.empty(0)  # the objective's other nuisance parameters
    ties: Sequence[str] = ()  # levels that split evenly between two fits


Descent = Generator[tuple[Fit, bool], None, Fit]  # yields the iterates before the last, and returns that


def as_steps(descent: Descent) -> Steps[Fit]:
    yield (yield from descent), True


def settle(descent: Descent, max_iter: int = 200) -> np.ndarray:
    """The model that a descent ends at, for a start or a resample: no callback sees it, and it never warns."""
    return Driver(max_iter).run(as_steps(descent)).state.model


def distant_rows(problem: Problem, fit: Fit, cutoff: float | None = None) -> np.ndarray:
    """A mask of the residuals beyond the cutoff, by default 3.75 scales."""
    if fit.scale == 0:
        return ~problem.fits_exactly(fit.model, fit.residuals)
    cutoff = CUT * fit.scale if cutoff is None else cutoff
    return ~((fit.residuals >= -cutoff) & (fit.residuals <= cutoff))


def drive(
    driver: Driver, problem: Problem, descent: Descent, params_of: Callable[[Fit], np.ndarray] | None = None
) -> Run[Fit]:
    """Take a descent's steps, and leave the residuals those of the last model."""
    run = driver.run(as_steps(descent), params_of or problem.params_of)
    if not run.converged:
        problem.residuals(run.state.model, run.state.residuals)
    return run
