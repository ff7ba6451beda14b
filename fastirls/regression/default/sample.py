"""The default's fit to the sample. A table of up to 4,000 rows is its own sample, and this is then the whole fit."""

from typing import NamedTuple

import numpy as np

from ..._ending import Flag
from ..._runtime.jit import borrowed, helper, kernel
from ..._stats.halves import majority
from ..._stats.scales import CUT
from ...kernels._linalg import copy, total_of
from .._sample.conclude import note_noisy_level
from .._sample.groups import classify_group, separation
from .._sample.search import finalists_of, find_minima
from .._sample.table import Block, Models, Record, RowFit, Stage, Table, fill_residuals, record_errors, unpack
from .capture import reject_outer_rows, reject_shifted_group
from .e_step import error_model, tally
from .em import MixtureFit, run_em, with_counts
from .evidence import is_null, is_regained
from .leverage import readmit_predicted_rows, reject_leverage_rows
from .noise import Noise, read_noise, write_noise
from .null_fit import compare_with_null
from .selection import find_rival, select
from .ties import find_ties


class Settings(NamedTuple):
    """By default, those of a rough fit, for a start or a check."""

    tol: float = 0.3  # in the sample's standard errors
    max_iter: int = 500
    tests_null: bool = False  # whether the mixture must beat the null fit
    contamination: float = 1.0  # the largest share of outliers that is no breakdown
    margin: float = 0.0  # standard errors of a count, by which the inliers must exceed half of the rows
    effort: float = 1.0  # of the search; 0 for its fewest starts


@helper
def _fit_table(
    table: Table,
    finalists: np.ndarray,
    given: Noise,
    settings: Settings,
    rows: RowFit,
    models: Models,
    path: np.ndarray,
) -> MixtureFit:
    """The algorithm, after the search. `models.other` gets a rival: a very different fit that is about as good."""
    p, m = table.Z.shape
    n_least = majority(table.total, p) + settings.margin * np.sqrt(table.total) / 2
    rival = models.other
    fit = select(table, finalists, given, n_least, rival)
    if not fit.noise.scale > table.rounding:
        return fit
    fit = reject_shifted_group(table, fit, n_least)
    fit = readmit_predicted_rows(table, fit, n_least)
    find_rival(table, finalists, fit, rival)
    fit = reject_outer_rows(table, fit, n_least, rows.left_out)
    if total_of(rows.left_out) == 0:
        fit = reject_leverage_rows(table, finalists[0], fit, n_least, rows.left_out)

    remaining = np.empty(m)
    for i in range(m):
        remaining[i] = table.counts[i] * (1 - rows.left_out[i])
    table = with_counts(table, remaining)
    before = fit.residuals
    if settings.tests_null:
        fit = compare_with_null(table, fit, models)
    fit = run_em(table, fit.model, fit.noise, 0.0, settings.tol, settings.max_iter, path)
    for i in range(m):
        for j in range(p * is_regained(before[i], fit.residuals[i], fit.noise.scale)):
            models.shift[j] = 0.0
    return fit


@kernel
def mixture_flags(noise: Noise, has_rival: bool, n_kept: float, total: float, contamination: float) -> int:
    """Two models with half of the rows each are ambiguous, and no breakdown.

    The outliers may exceed a stated contamination by two standard errors of a count.
    """
    share = 1 - n_kept / total
    if not has_rival and share >= 0.5:
        return Flag.NO_MAJORITY.value
    flags = has_rival * (Flag.RIVAL_REJECTS.value if is_null(noise) else Flag.RIVAL_FIT.value)
    return flags | Flag.OVER_CONTAMINATION.value * bool(share > contamination + 2 * np.sqrt(contamination / total))


@helper
def _describe(table: Table, fit: MixtureFit, settings: Settings, has_rival: bool, rows: RowFit, facts: Record) -> None:
    """Its errors are those of an M-estimate whose psi is the residual times its weight, with the noise's model held."""
    for i in range(len(table.y)):
        rows.outliers[i] = fit.z[i] > CUT
    note_noisy_level(table, rows.outliers, facts)
    for i in range(len(table.y)):
        remains = 1 - rows.left_out[i]
        rows.residuals[i] = fit.residuals[i]
        rows.trust[i] = fit.inlier[i] * remains
        rows.weights[i] = fit.weights[i] * remains
        rows.curvatures[i] = fit.curvatures[i] * remains
        rows.scores[i] = rows.weights[i] * fit.residuals[i]
    sums = tally(fit.noise.scale, rows.trust, fit.z, fit.residuals, table.counts, rows.outliers)
    record_errors(facts, error_model(fit.noise, sums, len(table.Z)))
    facts.scale = facts.noise
    if fit.n_iter > settings.max_iter:
        facts.findings |= Flag.OUT_OF_STEPS.value
        return
    facts.findings |= mixture_flags(fit.noise, has_rival, sums.n_kept, table.total, settings.contamination)
    facts.findings |= Flag.MOSTLY_TIED.value * (0.5 < facts.median_share < 1)
    distance = separation(table.Z, table.counts, rows.outliers)
    is_apart, is_shifted = classify_group(distance, table.y, fit.residuals, table.counts, rows.outliers)
    facts.findings |= Flag.DISTINCT_GROUP.value * (settings.tests_null and (is_apart or is_shifted))


@kernel
def _find_all_ties(block: Block) -> None:
    for k in range(len(block.facts)):
        if block.facts[k].needs != Stage.PREPARE:
            table = unpack(block, k)[0]
            write_noise(find_ties(table.Z, table.y, table.counts), block.nuisances[k])


@kernel
def _fit_tables(block: Block, found: np.ndarray, settings: Settings) -> None:
    for k in range(len(block.facts)):
        facts = block.facts[k]
        if facts.needs == Stage.PREPARE:
            continue
        table, rows, models = unpack(block, k)
        finalists = finalists_of(borrowed(found)[k], facts.rank)
        given = read_noise(block.nuisances[k])
        for j in range(facts.rank):
            models.other[j] = np.nan
        fit = _fit_table(table, finalists, given, settings, rows, models, borrowed(block.path))
        has_rival = facts.rank > 0 and not np.isnan(models.other[0])
        copy(fit.model, models.fit)
        write_noise(fit.noise, block.nuisances[k])
        facts.n_iter = min(max(fit.n_iter, 1), settings.max_iter)
        if fit.noise.scale > table.rounding:
            _describe(table, fit, settings, has_rival, rows, facts)
        else:  # an exact fit, which the pipeline concludes
            fill_residuals(table, fit.model, rows.residuals)
            facts.findings |= Flag.RIVAL_FIT.value * has_rival


def fit_mixtures(
    block: Block, settings: Settings, seed: int, n_streams: int = 1, point_mass: float | None = None
) -> None:
    """Fit each table of a block. A `point_mass` overrules the one that a single table shows."""
    _find_all_ties(block)
    point_masses = block.nuisances[:, Noise._fields.index("point_mass")]
    if point_mass is not None:
        point_masses[:] = point_mass
    _fit_tables(block, find_minima(block, seed, n_streams, settings.effort, point_masses.copy()), settings)
