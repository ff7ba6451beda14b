"""Where the passes over all rows start."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._stats.scales import location_and_spread
from ...kernels._passes.row_terms import GIVEN, RowTerm
from .._linalg.weighted_solve import WeightedSolve
from .._sample.load import REMOTE


@dataclass
class Start:
    """The fit of the sample, in the problem's coordinates and units. Later stages keep it up to date."""

    model: np.ndarray
    scale: float = 0.0
    shape: np.ndarray = field(default_factory=lambda: np.empty(0))  # as in `Fit`
    noise: Any = None  # the default's model of the noise
    other: np.ndarray | None = None  # the default's rival, or MM's S-estimate
    shift: np.ndarray | None = None  # as in `Equations`
    left_out: np.ndarray | None = None  # a mask of the rows that have no say in the fit
    finalists: tuple[np.ndarray, ...] = ()  # other minima of the search, for all rows to choose among
    is_of_all_rows: bool = False  # whether the sample left none out
    flags: int | None = None  # if it is the final fit: what its checks found
    reference: Callable[[], "Start"] | None = None  # the default's fit, if the check for breakdown has begun it


def plain_start(solve: WeightedSolve, far: np.ndarray | None = None) -> np.ndarray:
    """Least squares, without the far rows and the responses that would swamp its digits."""
    problem = solve.problem
    middle, spread = location_and_spread(problem.sample.y)
    model = np.zeros(problem.size)
    model[0] = middle * problem.free[0]
    ordinary = (problem.y >= middle - REMOTE * spread) & (problem.y <= middle + REMOTE * spread)
    solve.weights[:] = ordinary if far is None else ordinary & ~far
    return model + solve.step(model, RowTerm(GIVEN)).change
