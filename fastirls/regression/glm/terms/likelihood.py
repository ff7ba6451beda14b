"""The row terms of generalised linear models: a link, a family, and perhaps a dispersion and a background."""

import numpy as np

from ...._runtime.jit import helper, kernel
from ....kernels._passes.row_terms import RowTerm
from ....kernels._passes.special import log_factorial_excess
from .densities import (
    ALPHA_CURVATURE,
    ALPHA_SCORE,
    BIN,
    LOG_DENSITY,
    LOSS,
    N_BINS,
    N_TABLE_ROWS,
    POSTERIOR,
    fill_densities,
    fill_posteriors,
)
from .families import BINOMIAL, EXPECTED, HALF_DEVIANCE, OBSERVED, SCORE, fill_family
from .links import LOG_MEAN, POWER

# A term's constants are these, and then, for a mixture, the log heights of its bins.
FAMILY_CODE, SHAPE, LINK_CODE, LINK_POWER, LEAST_CURVATURE, ALPHA, CENTRE, WIDTH, HEIGHTS = range(9)

# Its totals. A deviance has the first three, and a density with a dispersion the first five. A mixture adds two
# for each bin: the sum of its rows' probabilities of belonging to the background, and that of their squares.
TOTAL_LOSS, TOTAL_HALF_DEVIANCE, TOTAL_PEARSON, TOTAL_ALPHA_SCORE, TOTAL_ALPHA_CURVATURE, TOTAL_BINS = range(6)
N_MIXTURE_TOTALS = TOTAL_BINS + 2 * N_BINS

_TILE_ROWS = 256
_LONGEST_STEP = 1e8  # of one row's working residual; QR would lose the other rows beside a longer one


@helper
def _fill_table(constants: np.ndarray, y: np.ndarray, trials: np.ndarray, values: np.ndarray) -> np.ndarray:
    n = len(values)
    family = int(constants[FAMILY_CODE])
    table = np.empty((N_TABLE_ROWS, _TILE_ROWS))
    fill_family(family, constants[SHAPE], int(constants[LINK_CODE]), constants[LINK_POWER], y, trials, values, table)
    if len(constants) > ALPHA:
        fill_densities(family, constants[ALPHA], y, trials, n, table)
    if len(constants) > HEIGHTS:
        fill_posteriors(family, constants[CENTRE], constants[WIDTH], constants[HEIGHTS:], y, trials, n, table)
    else:
        for i in range(n):
            loss = -table[LOG_DENSITY, i] if len(constants) > ALPHA else table[HALF_DEVIANCE, i]
            is_valid = (loss < np.inf) & (abs(table[SCORE, i]) + table[EXPECTED, i] < np.inf)
            table[LOSS, i] = loss if is_valid else np.inf
            table[POSTERIOR, i] = 1.0 if is_valid else 0.0
    return table


@helper
def evaluate_likelihood(
    kind: int,
    constants: np.ndarray,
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
    but at least a share of Fisher's. A row whose mean is out of range adds infinity to the loss, and nothing else.
    """
    n = len(values)
    table = _fill_table(constants, y, trials, values)
    least = constants[LEAST_CURVATURE]
    per_score = 0.0 if constants[LINK_CODE] == POWER and constants[LINK_POWER] != 0 else 1 / _LONGEST_STEP
    shares = table[LOG_MEAN]  # it is free by now
    loss = half_deviance = pearson = 0.0
    for i in range(n):
        posterior = table[POSTERIOR, i]
        score = table[SCORE, i]
        expected = table[EXPECTED, i]
        count = counts[i] if len(counts) else 1.0
        curvature = max(table[OBSERVED, i] - (1 - posterior) * score * score, least * expected, per_score * abs(score))
        is_live = (posterior > 0) & (curvature > 0)
        weights[i] = posterior * curvature if is_live else 0.0
        scores[i] = posterior * score if is_live else 0.0
        values[i] = score / curvature if is_live else 0.0
        share = shares[i] = count * posterior
        loss += count * table[LOSS, i] if count > 0 else 0.0
        half_deviance += share * table[HALF_DEVIANCE, i] if share > 0 else 0.0
        pearson += share * score * (score / expected) if (share > 0) & (expected > 0) else 0.0
    totals[TOTAL_LOSS] += loss
    totals[TOTAL_HALF_DEVIANCE] += half_deviance
    totals[TOTAL_PEARSON] += pearson
    if len(constants) > ALPHA:
        alpha_score = alpha_curvature = 0.0
        for i in range(n):
            alpha_score += shares[i] * table[ALPHA_SCORE, i] if shares[i] > 0 else 0.0
            alpha_curvature += shares[i] * table[ALPHA_CURVATURE, i] if shares[i] > 0 else 0.0
        totals[TOTAL_ALPHA_SCORE] += alpha_score
        totals[TOTAL_ALPHA_CURVATURE] += alpha_curvature
    if len(constants) > HEIGHTS:
        for i in range(n):
            doubt = 1 - table[POSTERIOR, i]
            share = doubt * (counts[i] if len(counts) else 1.0)
            place = np.uint32(TOTAL_BINS + 2 * table[BIN, i])
            totals[place] += share
            totals[place + np.uint32(1)] += share * doubt


@kernel
def describe_rows(
    constants: np.ndarray,
    y: np.ndarray,
    trials: np.ndarray,
    values: np.ndarray,
    fields: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
) -> None:
    """Fill `out` with the rows of the table that `fields` names. `values` are minus the linear predictors.

    For a mixture, the scores and the expected curvature are the mixture's.
    """
    for first in range(start, stop, _TILE_ROWS):
        n = min(_TILE_ROWS, stop - first)
        table = _fill_table(constants, y[first:], trials[first:], values[first : first + n])
        for i in range(n):
            posterior = table[POSTERIOR, i]
            score = table[SCORE, i]
            curvature = table[EXPECTED, i] - (1 - posterior) * score * score
            table[SCORE, i] = posterior * score if posterior > 0 else 0.0
            table[EXPECTED, i] = posterior * curvature if posterior > 0 else 0.0
            table[ALPHA_SCORE, i] = posterior * table[ALPHA_SCORE, i] if posterior > 0 else 0.0
        for j in range(len(fields)):
            source = table[fields[j]]
            target = out[j, first:]
            for i in range(n):
                target[i] = source[i]


@kernel
def sum_log_peaks(family: int, y: np.ndarray, trials: np.ndarray, counts: np.ndarray, start: int, stop: int) -> float:
    """The binomial or Poisson log-likelihood of a range of rows, each with its own response for its mean."""
    part = y[start:stop]
    copies = counts[start:]
    sizes = trials[start:]
    total = 0.0
    if family == BINOMIAL:
        for i in range(len(part)):
            m = sizes[i]
            peak = log_factorial_excess(m) - log_factorial_excess(m * part[i]) - log_factorial_excess(m * (1 - part[i]))
            total += (copies[i] * peak if copies[i] > 0 else 0.0) if len(copies) else peak
    else:
        for i in range(len(part)):
            peak = -log_factorial_excess(part[i])
            total += (copies[i] * peak if copies[i] > 0 else 0.0) if len(copies) else peak
    return total


class FamilyTerm(RowTerm):
    evaluate = staticmethod(evaluate_likelihood)
