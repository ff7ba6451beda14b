"""A second opinion for the solvers that cannot see their own failure: the default's fit to the sample."""

from typing import NamedTuple

import numpy as np

from ..._ending import Flag, announce
from ..._stats.scales import location_and_spread, middle_value
from ...kernels._passes.noise import GROSS, SCALE
from ...kernels._whole.audit import DEPARTURE
from .._engine.likelihood import local_scales
from .._linalg.collinearity import Screened, screen
from .._model.problem import Problem, prepare
from .._starts.leverage import far_rows
from .._starts.pairs import draw_pairs, paired_problem, without_constant_levels
from .._starts.start import default_start
from .report import describe_pile


class Audit(NamedTuple):
    gross: np.ndarray  # a mask of the sample's rows that the default puts beyond any doubt
    gaps: np.ndarray  # between the two fits at each of the sample's rows, in units of the noise

    @property
    def departure(self) -> float:
        """The median gap at the other rows."""
        return _median_size(self.gaps[~self.gross])

    def has_departed(self) -> bool:
        """Whether the fit is far off at most rows; or, in heavy noise, off at them and far off at the gross ones."""
        departure = self.departure
        return departure > DEPARTURE or (departure > 1 and _median_size(self.gaps[self.gross]) > DEPARTURE**2)

    def is_levered(self) -> bool:
        """Whether the gaps are a tilt that is steepest at the gross rows, as bad leverage leaves it."""
        if not self.gross.any() or self.gross.all():
            return False
        tilts = self.gaps - middle_value(self.gaps[~self.gross])
        honest = _median_size(tilts[~self.gross])
        return honest > DEPARTURE and _median_size(tilts[self.gross]) > DEPARTURE * honest


def _median_size(values: np.ndarray) -> float:
    return middle_value(np.abs(values)) if len(values) else 0.0


def audit(screened: Screened, residuals: np.ndarray, rng: np.random.Generator) -> Audit:
    problem = screened.problem
    start = default_start(screened, rng, tol=0.3, effort=0)
    y = problem.sample.y
    reference = problem.on_sample().residuals(start.model)
    noise = 256 * problem.zero(start.model) + 1e-9 * location_and_spread(y)[1]
    if start.noise[SCALE] > 0:
        noise += np.fmax(local_scales(start.noise, y - reference), start.noise[SCALE])
    elif describe_pile(problem) is not None:  # a flat fit to equal responses is no standard for any other
        noise += min(np.abs(reference[np.abs(reference) > noise]), default=0.0)
    return Audit(~(np.abs(reference) <= GROSS * noise), (residuals[problem.sample.indices] - reference) / noise)


def check_breakdown(
    solver: str, screened: Screened | None, residuals: np.ndarray, rng: np.random.Generator, quantile: float = 0.5
) -> Flag:
    """Warn if outliers seem to have carried a fit away. Without `screened` nothing is checked."""
    if screened is None:
        return Flag.NONE
    if (effects := screened.problem.effects) is not None:  # a sample has too few rows of each level
        pairs = draw_pairs(without_constant_levels(screened.problem), effects, rng)
        screened = paired_problem(screened.problem, effects, pairs, None, rng)[0]
        residuals = pairs.differences(*residuals[pairs.rows])
    found = audit(screened, residuals, rng)
    # Other quantiles lie away from the centre by design, and may rightly run through outliers.
    if not (found.has_departed() if quantile == 0.5 else found.is_levered()):
        return Flag.NONE
    return announce(Flag.FAR_FROM_MAJORITY, solver=solver)


def screen_support(problem: Problem, support: np.ndarray, rng: np.random.Generator) -> Screened:
    """These columns as a problem of their own, with a sample that is large enough to search."""
    fit_intercept = problem.coordinates.fit_intercept
    narrow = prepare(problem.rows.columns(support), problem.y, problem.counts, fit_intercept, "omit", rng)
    return screen(narrow, far_rows(narrow), quietly=True)
