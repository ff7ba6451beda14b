"""The sample's fit as the start of the passes over all rows."""

import numpy as np

from ..._stats.scales import NORMAL_MAD
from .._linalg.collinearity import Screened
from .._model.problem import Problem
from .._sample.table import Block, Facts, unpack
from .._starts.condense import on_dense_columns
from .._starts.start import Start
from .._starts.whiten import WhitenedSample, core_frame, whiten_sample
from .capture import PREDICTED
from .noise import N_FITTED, Noise, in_units
from .sample import Settings, fit_mixtures
from .ties import LEAST_MASS, is_point_mass


@on_dense_columns
def fit_to_sample(screened: Screened, rng: np.random.Generator, settings: Settings) -> Start:
    """Whiten the sample of any problem, and fit it."""
    problem = screened.problem
    sample = whiten_sample(screened, len(Noise._fields))
    point_mass = None
    if not problem.sample.is_whole:
        is_tied = problem.y[sample.rows] == point_mass_of_all_rows(problem)
        point_mass = sample.table.y[is_tied.argmax()] if is_tied.any() else np.nan
    fit_mixtures(sample.block, settings, int(rng.integers(2**62)), sample.n_streams, point_mass)
    return read_start(sample)


def noise_in_units(block: Block, facts: Facts) -> Noise:
    """A single table's, in the units of the user's y."""
    noise = in_units(Noise(*block.nuisances[0].tolist()), facts.spread, facts.origin)
    return noise if facts.scale > 0 else noise._replace(scale=0.0)


def read_start(sample: WhitenedSample) -> Start:
    """The sample's fit in the problem's coordinates and units."""
    problem = sample.problem
    facts = sample.block.facts_of(0)
    table, rows, models = unpack(sample.block, 0)
    is_tied = table.y == Noise(*sample.block.nuisances[0]).point_mass
    point_mass = (
        float(problem.y[sample.rows[is_tied.argmax()]]) if is_tied.any() else np.nan
    )  # to the bit, as ties need
    noise = noise_in_units(sample.block, facts)._replace(point_mass=point_mass)
    start = Start(
        sample.reaching_far_rows(models.fit, NORMAL_MAD * noise.scale), noise.scale, np.array(noise[1:N_FITTED]), noise
    )
    start.is_of_all_rows = sample.is_whole
    if facts.rank and not np.isnan(models.other).any():
        start.other = sample.to_model(models.other)
    if models.shift.any():
        start.shift = sample.to_change(models.shift)
    if rows.left_out.any() and sample.is_whole:
        start.left_out = np.zeros_like(problem.y, bool)
        start.left_out[sample.rows[rows.left_out > 0]] = True
    elif rows.left_out.any():
        # The same rule for all rows, of which there are enough to neglect a prediction's own error.
        sizes = np.abs(problem.residuals(start.model))
        limit = PREDICTED * noise.scale
        is_unpredicted = sizes > limit
        if np.mean(np.abs(rows.residuals[rows.left_out > 0]) * facts.spread <= limit) > 0.05:
            is_unpredicted |= sizes > np.abs(problem.y - facts.origin)  # the sample lost such rows too
        radius = table.distances[rows.left_out > 0].min()
        start.left_out = is_unpredicted & (problem.rows.row_norms(core_frame(problem)) >= radius)
    return start


def point_mass_of_all_rows(problem: Problem) -> float:
    """Or NaN. The sample only names the candidates, so that chance does not decide."""
    sample = problem.sample
    values, sizes = np.unique(sample.y, return_counts=True)
    found = [(0.0, np.nan)]
    for value in values[sizes > LEAST_MASS / 2 * len(sample.y)]:
        size = problem.total_of(problem.y == value)
        if is_point_mass(size, problem.total, int(problem.free.sum())) and np.ptp(sample.X[sample.y == value], 0).any():
            found.append((size, float(value)))
    return max(found)[1]
