"""The mean when the inliers' covariance is known, or known to be spherical."""

from typing import Literal

import numpy as np

from ..._ending import Flag
from ..._iterate.driver import Driver
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame
from .._ending import judge
from .._input import Table, survey, usual_reach
from .known_covariance import Shape
from .reweighting import Fit, Method, UntilBounded, most_outliers, reweigh, row_caps
from .spectrum import Space
from .steps import filter_step, que_step, softmax_step, subgradient_step
from .subspace_descent import subspace_step

MeanMethod = Literal["auto", "subgradient", "softmax", "filter", "que"]
METHODS = {
    "auto": Method(subspace_step, 2),
    "subgradient": Method(subgradient_step, 15),
    "softmax": Method(softmax_step, 10),
    "filter": Method(filter_step, 30),
    "que": Method(que_step, 30),
}


def robust_weights(values: np.ndarray, contamination: float, variance: float | None = None, max_iter: int = 20) -> Fit:
    """Subspace descent on a float64 array in memory, without checks or warnings. Rows with NaN get weight 0.

    `variance` bounds the inliers' in any direction; None takes them for spherical, of unknown scale.
    At least one row must be finite.
    """
    rng = np.random.default_rng(0)
    table = survey(DenseRows(values), 1.0 * np.isfinite(values).all(1), contamination, rng)
    shape = None if variance is None else Shape(variance**0.5)
    return spectral_mean(table, shape, "auto", Driver(max_iter), rng)


def spectral_mean(table: Table, shape: Shape | None, method: str, driver: Driver, rng: np.random.Generator) -> Fit:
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
    rule = UntilBounded(space, METHODS[method], variance, row_caps(table, live), live)
    steps = reweigh(space, table.shares(live), rule)
    run = driver.run(steps, lambda spectrum: space.mean(spectrum.offset))
    spectrum = run.state

    def distances() -> list[np.ndarray]:
        return [radii, np.abs(space.project(spectrum.offset, spectrum.vectors[:1])[0])]

    flags = Flag.NONE if rule.succeeded else Flag.EXCESS_VARIANCE
    if table.counts @ ~live > most_outliers(table.total, table.contamination):
        flags = Flag.TOO_MANY_OUTLIERS
    return Fit(space.mean(spectrum.offset), judge(table, run, spectrum.weights, flags), distances)
