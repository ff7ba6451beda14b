"""The mean when the inliers' covariance is known, or known to be spherical."""

from typing import Literal

import numpy as np

from ..._ending import Flag
from ..._iterate.driver import Driver, Steps
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame
from .._ending import judge
from .._input import Observations, survey, usual_reach
from .known_covariance import Shape
from .reweighting import Goal, MeanFit, clean_top_eigenvalue, effective_rows, most_outliers, row_caps
from .spectrum import Space, Spectrum
from .steps import filter_step, que_step, softmax_step, subgradient_step
from .subspace_descent import subspace_step

MeanMethod = Literal["auto", "subgradient", "softmax", "filter", "que"]
# Each method's step, and how many steps in a row may fail to lower the top eigenvalue. Those counts are heuristics.
METHODS = {
    "auto": (subspace_step, 2),
    "subgradient": (subgradient_step, 15),
    "softmax": (softmax_step, 10),
    "filter": (filter_step, 30),
    "que": (que_step, 30),
}
_TOLERATED = 1.1  # times the clean top eigenvalue: as close as a stalled descent must have come. A heuristic.


def robust_weights(values: np.ndarray, contamination: float, variance: float | None = None) -> MeanFit:
    """Subspace descent on a float64 array in memory, without checks or warnings. Rows with NaN get weight 0.

    `variance` bounds the inliers' in any direction; None takes them for spherical, of unknown scale.
    At least one row must be finite.
    """
    rng = np.random.default_rng(0)
    table = survey(DenseRows(values), 1.0 * np.isfinite(values).all(1), contamination, rng)
    shape = None if variance is None else Shape(variance**0.5)
    return spectral_mean(table, shape, "auto", Driver(20), rng)


def spectral_mean(
    table: Observations, shape: Shape | None, method: str, driver: Driver, rng: np.random.Generator
) -> MeanFit:
    """Prune the far rows, then reweigh the others until no direction has more variance than clean data."""
    deviations, whitening = shape or Shape(1.0)
    factor = np.ones(table.rows.d) / deviations
    if np.ndim(deviations) == 0:
        radii = table.radii / deviations
    else:
        radii = Space(table.rows, Frame(table.centre, factor), rng, whitening).distances(np.zeros(table.rows.d))
    typical = table.median(radii)
    reach = 2 * typical + 8 if shape else usual_reach(typical, table.rows.d)
    if not reach < np.inf:
        raise ValueError("X's rows are too far apart for floating point, in units of covariance; rescale X")
    live = table.present & (radii <= reach)

    unit = float(np.ldexp(1.0, np.frexp(reach)[1]))  # a power of 2 in which no live row's square overflows
    space = Space(table.rows, Frame(table.centre, factor / unit), rng, whitening)
    variance = max(unit**-2, 1e-100) if shape else None
    steps = _reweigh(table, space, live, variance, method)
    run = driver.run(steps, lambda state: space.mean(state[0].offset))
    spectrum, excess = run.state

    def distances() -> list[np.ndarray]:
        return [radii, np.abs(space.project(spectrum.offset, spectrum.vectors[:1])[0])]

    flags = Flag.NONE if excess <= _TOLERATED else Flag.EXCESS_VARIANCE
    if table.counts @ ~live > most_outliers(table.total, table.contamination):
        flags = Flag.TOO_MANY_OUTLIERS
    return MeanFit(space.mean(spectrum.offset), judge(table, run, spectrum.weights, flags), distances)


def _reweigh(
    table: Observations, space: Space, live: np.ndarray, variance: float | None, method: str
) -> Steps[tuple[Spectrum, float]]:
    """Step until the top eigenvalue is that of clean data, or has stopped falling. Yields its least ratio to that too.

    A `variance` of None stands for the average over all directions under the current weights.
    """
    step, patience = METHODS[method]
    cap = row_caps(table, live)
    spectrum = best = space.spectrum(table.shares(live))
    least_excess = np.inf
    n_idle = 0
    while True:
        unit = variance or space.average_variance(spectrum)
        bound = unit * clean_top_eigenvalue(space.rows.d, effective_rows(spectrum.weights))
        excess = spectrum.values[0] / bound if bound > 0 else 0.0
        n_idle = 0 if excess < 0.99 * least_excess else n_idle + 1
        if excess <= least_excess:  # a descent need not be monotone
            least_excess = excess
            best = spectrum
        if excess <= 1 or n_idle >= patience:
            yield (best, least_excess), True
        weights = step(space, spectrum, Goal(unit, bound, cap, live))
        if weights is None:
            break
        yield (spectrum, least_excess), False
        spectrum = space.spectrum(weights)
    yield (spectrum, least_excess), True
