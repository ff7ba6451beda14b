"""A high-breakdown start for absorbed effects, from differences between two rows of one level.

A difference holds no effect, so the slopes and the scale that fit the differences are consistent however small
the levels are. While most rows are inliers, so are over a quarter of the pairs. The scale Qn rests on the same
count (Rousseeuw and Croux, 1993).
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...._stats.scales import CUT, location_and_spread, middle_value, weighted_norm
from ...._storage.dense import DenseRows
from ...._storage.rows import Frame
from ....losses import Bisquare, Huber
from ..._engine.fit import settle
from ..._engine.irls import reweight
from ..._engine.levels import descend_by_levels
from ..._engine.objective import ScaledLoss
from ..._linalg.collinearity import Screened, screen
from ..._linalg.weighted_solve import WeightedSolve
from ..._linalg.within import Within
from ..._model.effects import Effects
from ..._model.pairs import Pairs, draw_pairs, gaussian_core
from ..._model.prepare import prepare_rows
from ..._model.problem import Problem
from ..._sample.consensus import least_quantiles
from ..._sample.load import REMOTE
from ..._starts.leverage import far_rows, sentinel_rows
from ..._starts.start import Start
from ..._starts.whiten import whiten_sample
from ..noise import initial_noise, outlier_penalty
from ..sample import Settings
from ..start import fit_to_sample, point_mass_of_all_rows
from ..ties import find_ties, looks_rounded
from .modes import level_modes

ABSORBED_TOLERANCE = 1e-3  # standard errors; later steps only move the effects of small levels, and shrink slowly
_MOST_ROUNDS = 5
_MOST_HUBER_STEPS = 10
_ROUGH = 0.3  # standard errors
_FEW_MORE = 0.005  # of the rows: if a round rejects no more than these, the next would change little
# These were chosen on the accuracy suite's panels.
_MOST_CENTRING_STEPS = 10
_SETTLED = 0.02  # the mean change of a weight
_TIGHTER = 0.8  # a fit to a minority of the pairs must cut the scale to this share
_MOST_BACKGROUND = 0.2  # and the other pairs' density beside it must be under this share of its peak
_STARTS = 8
_DRAWS = 400  # of exact fits for each start, over the number of slopes
_SCORED = 256  # pairs that judge a draw


class PairedStart(NamedTuple):
    model: np.ndarray
    scale: float  # of the Gaussian core; 0 for an exact fit
    held_scale: float  # it takes in the heavy tails that a Gaussian core leaves out, for a loss that has none
    least_scale: float


def absorbed_start(problem: Problem, effects: Effects, rng: np.random.Generator) -> Start:
    """From here the default maximises the likelihood that it would with dummies."""
    model, scale, _, least_scale = paired_start(problem, effects, rng)
    sample = problem.sample
    cells = np.array([*problem.frame.apply(sample.X).T, *effects.codes[:, sample.indices]])
    ties = find_ties(cells, np.array(sample.y), np.ones(len(sample.y)))
    point_mass = ties.point_mass if sample.is_whole else point_mass_of_all_rows(problem)
    if scale == 0:
        sizes = np.abs(problem.residuals(model)[sample.indices])
        n_on, n_near = (
            float(np.sum(sizes <= each)) for each in (16 * problem.rounding_level(model), 2.02 * ties.floor)
        )
        scale = least_scale = ties.floor * looks_rounded(n_on, n_near - n_on, len(sizes))
    if least_scale == scale:  # most pairs tie, so the rows off a point mass are no sample of the noise
        point_mass = np.nan
    # The penalty guards small tables. Beyond 100 degrees of freedom, its rise for each effect would only let outliers
    # pass for tails.
    n_excused = effects.rank * max(1 - 100 / max(problem.total - problem.n_params, 1), 0)
    penalty = outlier_penalty(problem.total, problem.total, problem.n_params - int(n_excused))
    noise = initial_noise(float(scale), point_mass, float(max(ties.floor, least_scale) * (scale > 0)), penalty)
    centre, width = location_and_spread(sample.y)
    return Start(model, noise.scale, noise=noise._replace(centre=centre, width=width))


def paired_start(problem: Problem, effects: Effects, rng: np.random.Generator) -> PairedStart:
    """The smaller factors are swept out of the pairs by least squares on the rows that are trusted so far.

    That leaves the model linear, and only adds to the noise, so each round can reject what the last could not see.
    The first trusts the central rows, since a plain sweep would spread the outliers over all pairs.
    """
    usable = problem.without(sentinel_rows(problem)[0])
    levels = effects.sorted_rows(usable.counts)
    n_levels = int(np.count_nonzero(np.diff(levels[1], prepend=0)))
    pairs = draw_pairs(problem, effects, rng).untied(problem.y)
    trusted = _central_weights(problem, effects)
    centrality = trusted[pairs.rows].min(axis=0)
    for n_rounds in range(_MOST_ROUNDS):
        screened, within, response_means = paired_problem(problem, effects, pairs, trusted, rng)
        slopes, scale = _fit_pairs(screened, _least_share(problem, n_levels, pairs), centrality, rng)
        model = np.zeros(problem.size)
        model[1 + np.flatnonzero(problem.free[1:])] = slopes
        width = len(problem.free)
        model[width:] = response_means if within is None else response_means - within.means @ model[:width]
        # Every parameter that the pairs were fitted with has made them closer than the noise.
        scale *= (max(problem.total - n_levels, 1) / max(problem.total - problem.n_params, 1)) ** 0.5
        if within is not None and scale > 0:
            model[width:] += _huber_effects(usable, model, scale)
        residuals = _centre_levels(usable, effects, levels, model, scale)
        kept = np.abs(residuals) <= Bisquare().c * scale + 16 * problem.rounding_level(model)
        is_settled = n_rounds > 0 and problem.total_of(trusted * ~kept) <= _FEW_MORE * problem.total
        if within is None or is_settled:
            break
        trusted = 1.0 * kept
    sizes = np.abs(pairs.differences(*residuals[pairs.rows]))
    inside = sizes[sizes <= CUT * scale]
    held_scale = max(weighted_norm(inside, None) / len(inside) ** 0.5, scale) if len(inside) else scale
    return PairedStart(model, scale, held_scale, pairs.least_scale(scale))


def paired_problem(
    problem: Problem, effects: Effects, pairs: Pairs, trusted: np.ndarray | None, rng: np.random.Generator
) -> tuple[Screened, Within | None, np.ndarray]:
    """The differences of y and of the free columns. Also what was swept out of X, and the effects for y alone."""
    y = problem.y
    rows = pairs.rows.ravel()
    within = None
    if len(effects.codes) == 1:
        cells = problem.frame.apply(problem.rows.take(rows))[:, 1:]
        means = np.full(effects.size, middle_value(problem.sample.y) * (effects.loadings is None))
    else:
        weights = problem.counted(_central_weights(problem, effects) if trusted is None else trusted)
        within = Within(problem, effects, weights)
        means = _response_means(problem, effects, within, weights)
        y = effects.add_product(-means, y.copy())
        cells = within.rows().take(rows)
    X = pairs.differences(*np.split(cells[:, problem.free[1:]], 2))
    differences = pairs.differences(*y[pairs.rows])
    return _screened(DenseRows(X, problem.rows.precision), differences, rng), within, means


def _screened(rows: DenseRows, differences: np.ndarray, rng: np.random.Generator) -> Screened:
    paired = prepare_rows(rows, differences, None, None, not rows.d, "omit", rng)
    return screen(paired, far_rows(paired), quietly=True)


def _least_share(problem: Problem, n_levels: int, pairs: Pairs) -> float:
    """The share of the pairs that a majority of each level makes, and more where a few pairs could fit by chance."""
    freedom = max((1 - pairs.tied_share) * (problem.n_present - problem.n_params), 1)
    return (1 + n_levels / problem.total) / 4 + 2 * (int(problem.free.sum()) + 2) / freedom


def _central_weights(problem: Problem, effects: Effects) -> np.ndarray:
    """Weights that fall with a row's distance from its levels' weighted means, in X and y."""
    middle, spread = location_and_spread(problem.sample.y)
    ordinary = np.abs(problem.y - middle) <= REMOTE * spread
    if (far := far_rows(problem)) is not None:
        ordinary &= ~far
    weights = 1.0 * ordinary
    for _ in range(_MOST_CENTRING_STEPS):
        last = weights
        within = Within(problem, effects, problem.counted(last))
        demeaned = within.rows()
        responses = effects.add_product(
            -_response_means(problem, effects, within, problem.counted(last)), problem.y.copy()
        )
        cells = [responses[problem.sample.indices], *demeaned.take(problem.sample.indices).T]
        middles, spreads = np.transpose([location_and_spread(each) for each in cells])
        distances = demeaned.row_norms(Frame(middles[1:].copy(), problem.free[1:] / spreads[1:]))
        distances = np.hypot(distances, (responses - middles[0]) / spreads[0])
        weights = ordinary / (1 + np.fmin(distances / max(problem.typical(distances), 1.0), REMOTE) ** 4)
        if problem.total_of(np.abs(weights - last)) < _SETTLED * problem.total:
            break
    return weights


def _response_means(problem: Problem, effects: Effects, within: Within, weights: np.ndarray) -> np.ndarray:
    return within.levels.solve(effects.sums(weights, problem.y)[:, None])[:, 0]


def _fit_pairs(
    screened: Screened, least_share: float, centrality: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The slopes and the scale of the default's fit, unless a minority of the pairs stands out on a tighter one."""
    paired = screened.problem
    model, scale = _polished(screened, fit_to_sample(screened, rng, Settings()).model, 0.5)
    for rival in _minority_fits(screened, least_share, centrality, rng) if scale > 0 and least_share < 0.5 else ():
        noise = gaussian_core(paired.residuals(rival), paired.rounding_level(rival), least_share)
        if noise.scale < _TIGHTER * scale and noise.background < _MOST_BACKGROUND:
            model, scale = _polished(screened, rival, least_share)
    return paired.coordinates.to_params(model)[paired.coordinates.fit_intercept :], scale


def _minority_fits(
    screened: Screened, share: float, centrality: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The fit with the least cutoff for this share of the pairs, and the default's fit to the most central ones.

    The first alone would not do: where the signal is weak, bad leverage gives a flat fit the smaller cutoff.
    """
    paired = screened.problem
    sample = whiten_sample(screened)
    table = sample.table
    p, m = table.Z.shape
    if p == 0 or not paired.rows.d:
        return
    order = rng.permutation(m)
    found = np.zeros((1, p))
    table = table._replace(Z=table.Z.take(order, axis=1), y=table.y[order], distances=table.distances[order])
    least_quantiles(
        table, np.array([share * m]), _STARTS, _DRAWS // p, min(m, _SCORED), int(rng.integers(2**62)), found
    )
    yield sample.to_model(found[0])

    rows = np.flatnonzero(centrality >= np.quantile(centrality, 1 - share))
    central = _screened(DenseRows(paired.rows.take(rows), paired.rows.precision), paired.y[rows], rng)
    yield paired.coordinates.to_model(
        central.problem.coordinates.to_params(fit_to_sample(central, rng, Settings()).model)
    )


def _polished(screened: Screened, model: np.ndarray, share: float) -> tuple[np.ndarray, float]:
    """The bisquare fit to all pairs from this model, and its scale."""
    paired = screened.problem
    if (scale := gaussian_core(paired.residuals(model), paired.rounding_level(model), share).scale) == 0:
        return model, 0.0
    solve = WeightedSolve(paired)
    loss = ScaledLoss.held(Bisquare()._term, scale)
    model = settle(descend_by_levels(solve, loss, model, 0.01, screened.far))
    return model, gaussian_core(paired.residuals(model), paired.rounding_level(model), share).scale


def _huber_effects(problem: Problem, model: np.ndarray, scale: float) -> np.ndarray:
    """The change of the effects that minimises Huber's loss, with the slopes held. Dummies have no bad leverage."""
    held = replace(problem.on_columns(np.empty(0, np.intp)), y=problem.residuals(model))
    descent = reweight(WeightedSolve(held), ScaledLoss.held(Huber()._term, scale), np.zeros(held.size), _ROUGH)
    return settle(descent, _MOST_HUBER_STEPS)[1:]


def _centre_levels(
    problem: Problem, effects: Effects, levels: tuple[np.ndarray, np.ndarray], model: np.ndarray, scale: float
) -> np.ndarray:
    """Move each effect of the largest factor to the mode of its level, in place. Returns the new residuals."""
    order, ends = levels
    residuals = problem.residuals(model)
    shifts = np.zeros(effects.size)
    loadings = np.ones(len(order)) if effects.loadings is None else effects.loadings[order]
    counts = loadings if problem.counts is None else loadings * problem.counts[order]
    reach = (Bisquare().c * scale + 16 * problem.rounding_level(model)) / loadings
    shifts[: effects.n_main] = level_modes(residuals[order] / loadings, counts, reach, ends)
    model[len(problem.free) :] += shifts
    return effects.add_product(-shifts, residuals)
