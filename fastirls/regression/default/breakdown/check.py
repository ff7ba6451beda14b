"""The check for any problem, and its warning."""

import functools
from collections.abc import Callable

import numpy as np

from ...._ending import Flag, announce
from ...._runtime.threads import beside
from ...._stats.scales import location_and_spread, middle_value
from ..._linalg.collinearity import Screened, screen
from ..._model.pairs import draw_pairs, without_constant_levels
from ..._model.prepare import prepare
from ..._model.problem import Problem, is_wide_sparse
from ..._pipeline.data import Data
from ..._report.groups import majority_tie
from ..._starts.leverage import far_rows
from ..._starts.start import Start
from ..absorbed.start import paired_problem
from ..sample import Settings
from ..start import fit_to_sample
from .tables import Audit, compare, departure_flag

_HELD = 2.5  # scales; the median residual is less with up to 49% of outliers
_ROUGH = Settings(effort=0.0)


def begin_reference(screened: Screened, rng: np.random.Generator) -> Callable[[], Start] | None:
    """The default's fit for `audit`, begun beside the solver's own passes if it needs only the sample."""
    problem, far, factor = screened
    if problem.sample.is_whole or problem.effects is not None or is_wide_sparse(problem.rows):
        return None
    few = Screened(problem.on_sample(), None if far is None else far[problem.sample.indices], factor)
    return beside(functools.partial(fit_to_sample, few, np.random.default_rng(rng.integers(2**62)), _ROUGH))


def audit(
    screened: Screened,
    residuals: np.ndarray,
    rng: np.random.Generator,
    is_central: bool = True,
    begun: Callable[[], Start] | None = None,
    are_pairs: bool = False,
) -> Audit:
    """Of a fit with these residuals on all rows."""
    problem = screened.problem
    y = np.array(problem.sample.y)
    start = fit_to_sample(screened, rng, _ROUGH) if begun is None else begun()
    reference = problem.on_sample().residuals(start.model)
    rounding = 256 * problem.rounding_level(start.model) + 1e-9 * location_and_spread(y)[1]
    is_flat = start.scale == 0 and majority_tie(problem) is not None
    sampled = np.array(residuals[problem.sample.indices])
    p = len(y) if are_pairs else problem.n_params  # pairs share rows, so their number does not make a small gap certain
    found = compare(y, np.ones(len(y)), sampled, reference, start.noise, p, rounding, is_flat, is_central)
    # If only the audited fit holds a majority, it is the reference that has failed.
    ours, theirs = (middle_value(np.abs(each - middle_value(each) * (not is_central))) for each in (sampled, reference))
    return found._replace(has_departed=found.has_departed and not ours < _HELD * start.scale < theirs)


def check_breakdown(
    solver: str,
    screened: Screened | None,
    residuals: np.ndarray,
    rng: np.random.Generator,
    quantile: float = 0.5,
    begun: Callable[[], Start] | None = None,
) -> Flag:
    """Warn if outliers seem to have carried a fit away. Without `screened` nothing is checked."""
    if screened is None:
        return Flag.NONE
    if (effects := screened.problem.effects) is not None:  # a sample has too few rows of each level
        pairs = draw_pairs(without_constant_levels(screened.problem), effects, rng)
        screened = paired_problem(screened.problem, effects, pairs, None, rng)[0]
        residuals = pairs.differences(*residuals[pairs.rows])
    if not audit(screened, residuals, rng, quantile == 0.5, begun, effects is not None).has_departed:
        return Flag.NONE
    return announce(Flag(departure_flag(screened.problem.n_params, bool(screened.problem.free[0]))), solver=solver)


def diagnose_breakdown(data: Data, start: Start, residuals: np.ndarray, quantile: float = 0.5) -> Flag:
    """`check_breakdown`, unless `check_tables` has seen to it."""
    if start.flags is None:
        return check_breakdown(data.needs.solver, data.screened, residuals, data.rng, quantile, start.reference)
    found = Flag(start.flags) & (Flag.FAR_FROM_MAJORITY | Flag.BETWEEN_MODES)
    return announce(found, solver=data.needs.solver) if found else Flag.NONE


def screen_support(problem: Problem, support: np.ndarray, rng: np.random.Generator) -> Screened:
    """These columns as a problem of their own, with a sample that is large enough to search."""
    fit_intercept = problem.coordinates.fit_intercept
    narrow = prepare(problem.rows.columns(support), problem.y, problem.counts, fit_intercept, "omit", rng)
    return screen(narrow, far_rows(narrow), quietly=True)
