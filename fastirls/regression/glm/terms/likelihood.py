"""The row terms of generalised linear models: a link, a family, and perhaps a dispersion and a background."""

import numpy as np

from ...._runtime.jit import helper, kernel
from ....kernels._passes.row_terms import RowTerm
from ....kernels._passes.special import log_factorial_excess
from .densities import fill_densities, fill_posteriors
from .families import fill_family
from .records import FIELDS, N_CONSTANTS, N_TOTALS, TILE, TILE_ROWS, Constants, Tile, Totals

_LONGEST_STEP = 1e8  # of one row's working residual; QR would lose the other rows beside a longer one


@helper
def _fill_tile(packed: np.ndarray, y: np.ndarray, trials: np.ndarray, values: np.ndarray, tile: Tile) -> Constants:
    distribution, variance_power, link, link_power, least_curvature, alpha, centre, width = packed[:N_CONSTANTS]
    constants = Constants(distribution, variance_power, link, link_power, least_curvature, alpha, centre, width)
    y = y[: len(values)]
    fill_family(constants, y, trials, values, tile)
    if alpha:
        fill_densities(constants, y, trials, tile)
    if width:
        fill_posteriors(constants, packed[N_CONSTANTS:], y, trials, tile)
        return constants
    for i in range(len(values)):
        loss = -tile.log_densities[i] if alpha else tile.half_deviances[i]
        is_valid = (loss < np.inf) & (abs(tile.scores[i]) + tile.expected[i] < np.inf)
        tile.losses[i] = loss if is_valid else np.inf
        tile.posteriors[i] = 1.0 if is_valid else 0.0
    return constants


@helper
def evaluate_likelihood(
    kind: int,
    packed: np.ndarray,
    y: np.ndarray,
    trials: np.ndarray,
    values: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    totals: np.ndarray,
) -> None:
    """As `evaluate_loss`. `values` come as minus the linear predictors, and are left as working residuals.

    The weight is Newton's, less the information that is lost by not knowing which rows follow the model (Louis),
    but at least a share of Fisher's.
    """
    memory = np.empty(1, TILE)  # a record does not keep its array alive, so the last call takes the array
    tile = memory[0]
    constants = _fill_tile(packed, y, trials, values, tile)
    per_score = 0.0 if constants.link_power else 1 / _LONGEST_STEP
    for i in range(len(values)):
        posterior = tile.posteriors[i]
        score = tile.scores[i]
        least = max(constants.least_curvature * tile.expected[i], per_score * abs(score))
        curvature = max(tile.observed[i] - (1 - posterior) * score * score, least)
        is_live = (posterior > 0) & (curvature > 0)
        weights[i] = posterior * curvature if is_live else 0.0
        scores[i] = posterior * score if is_live else 0.0
        values[i] = score / curvature if is_live else 0.0
    _add_totals(constants, memory, counts, len(values), totals)


@helper
def _add_totals(constants: Constants, memory: np.ndarray, counts: np.ndarray, n: int, totals: np.ndarray) -> None:
    """A row whose mean is out of range adds infinity to the loss, and nothing else."""
    tile = memory[0]
    loss = half_deviance = pearson = alpha_score = alpha_curvature = 0.0
    for i in range(n):
        count = counts[i] if len(counts) else 1.0
        share = count * tile.posteriors[i]
        score = tile.scores[i]
        loss += count * tile.losses[i] if count > 0 else 0.0
        half_deviance += share * tile.half_deviances[i] if share > 0 else 0.0
        pearson += share * score * (score / tile.expected[i]) if (share > 0) & (tile.expected[i] > 0) else 0.0
    for i in range(n if constants.alpha else 0):
        share = (counts[i] if len(counts) else 1.0) * tile.posteriors[i]
        alpha_score += share * tile.alpha_scores[i] if share > 0 else 0.0
        alpha_curvature += share * tile.alpha_curvatures[i] if share > 0 else 0.0
    for k, total in enumerate(Totals(loss, half_deviance, pearson, alpha_score, alpha_curvature)):
        totals[k] += total
    for i in range(n if constants.width else 0):
        outlying = 1 - tile.posteriors[i]
        share = outlying * (counts[i] if len(counts) else 1.0)
        place = np.uint32(N_TOTALS + 2 * tile.bins[i])
        totals[place] += share
        totals[place + np.uint32(1)] += share * outlying


@kernel
def describe_rows(
    packed: np.ndarray,
    y: np.ndarray,
    trials: np.ndarray,
    values: np.ndarray,
    fields: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
) -> None:
    """Fill `out` with these entries of FIELDS. `values` are minus the linear predictors.

    For a mixture, the scores and the expected information are the mixture's.
    """
    memory = np.empty(len(FIELDS) * TILE_ROWS)
    tile = memory.view(TILE)[0]
    for first in range(start, stop, TILE_ROWS):
        n = min(TILE_ROWS, stop - first)
        _fill_tile(packed, y[first:], trials[first:], values[first : first + n], tile)
        for i in range(n):
            posterior = tile.posteriors[i]
            score = tile.scores[i]
            curvature = tile.expected[i] - (1 - posterior) * score * score
            tile.scores[i] = posterior * score if posterior > 0 else 0.0
            tile.expected[i] = posterior * curvature if posterior > 0 else 0.0
        for j in range(len(fields)):
            source = memory[fields[j] * TILE_ROWS :]
            target = out[j, first:]
            for i in range(n):
                target[i] = source[i]


@kernel
def sum_log_peaks(y: np.ndarray, trials: np.ndarray, counts: np.ndarray) -> float:
    """The log-likelihood of rows that have their own responses for means: binomial with trials, and else Poisson."""
    total = 0.0
    if len(trials):
        for i in range(len(y)):
            m = trials[i]
            peak = log_factorial_excess(m) - log_factorial_excess(m * y[i]) - log_factorial_excess(m * (1 - y[i]))
            total += (counts[i] * peak if counts[i] > 0 else 0.0) if len(counts) else peak
    else:
        for i in range(len(y)):
            peak = -log_factorial_excess(y[i])
            total += (counts[i] * peak if counts[i] > 0 else 0.0) if len(counts) else peak
    return total


class FamilyTerm(RowTerm):
    evaluate = staticmethod(evaluate_likelihood)
    cycles = 25
