"""How an estimator or optimiser ends: its bound on the outliers, its flags and its result's fields."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._ending import Flag, announce, ending
from .._input.arrays import describe_columns
from .._input.options import check_number
from .._iterate.driver import Run
from .._stats.scales import NORMAL_MAD
from ._input import Observations, by_column

# The values that an unstated `contamination` takes in turn. Starting at 0.49 would cut many more valid rows on the
# accuracy suite. If the data exceed even that, the fit that cuts least is reported.
BOUNDS = 0.2, 0.35, 0.49, 0.2
DISCOUNTED = 0.25  # of its share of the weight: a row with less is an outlier, by definition
_OVER_BOUND = Flag.TOO_MANY_OUTLIERS | Flag.GROUP_KEPT | Flag.EXCESS_VARIANCE | Flag.CORRELATED_COLUMNS | Flag.NO_SIGNAL


def contamination_bounds(contamination: float | None) -> Sequence[float]:
    """The bounds to fit with, until the data do not exceed one."""
    return BOUNDS if contamination is None else [check_number("contamination", contamination, 0, 0.5)]


class FitOutcome(NamedTuple):
    """What a fit under one bound made of the rows. Nothing has been announced yet, except by the driver."""

    run: Run[Any]
    weights: np.ndarray
    outliers: np.ndarray
    flags: Flag = Flag.NONE

    @property
    def exceeds_bound(self) -> bool:
        return self.run.converged and bool(self.flags & _OVER_BOUND)

    def fields(self, counts: np.ndarray, bound: float, **facts: Any) -> dict[str, Any]:
        """Announce the flags, and return a `WeightedResult`'s fields."""
        flags = self.flags if self.run.converged else self.flags & ~_OVER_BOUND
        for flag in flags & ~Flag.EXACT:
            announce(
                flag,
                n_outliers=np.count_nonzero(self.outliers),
                n_rows=np.count_nonzero(counts),
                share=counts[self.outliers].sum() / counts.sum(),
                bound=bound,
                **facts,
            )
        flags |= Flag.NONE if self.run.converged else Flag.OUT_OF_STEPS
        return {"weights": self.weights, "outliers": self.outliers, "n_iter": self.run.n_iter} | ending(flags)


def judge(table: Observations, run: Run[Any], weights: np.ndarray, flags: Flag = Flag.NONE) -> FitOutcome:
    """The outliers are the rows with under a quarter of their share of the weight, and too many are flagged.

    Soft weights can spread the discarded mass over more rows than the bound allows, though that mass is
    within it. Then only the lightest rows are outliers.
    """
    total = table.total
    allowed = math.ceil(table.contamination * total * (1 - 1e-12))
    ratios = np.where(table.present, weights * total / table.counts, np.inf)
    outliers = ratios < DISCOUNTED
    if table.counts @ outliers > allowed + 1e-9:
        if ratios[table.present].max() * (total - allowed) <= total * (1 + 1e-9):
            order = np.argsort(ratios)
            outliers &= ratios < ratios[order[np.searchsorted(np.cumsum(table.counts[order]), allowed, side="right")]]
        else:
            flags = flags or Flag.TOO_MANY_OUTLIERS
    return FitOutcome(run, weights, outliers, flags)


def table_fields(
    table: Observations, outcome: FitOutcome, distances: Sequence[np.ndarray], **facts: Any
) -> dict[str, Any]:
    """A `MeanResult`'s fields, apart from the estimate. The rows' `distances`, of one kind or more, give `scores`."""
    fields = outcome.fields(table.counts, table.contamination, **facts)
    return fields | {"scores": _scores(table, distances, outcome.outliers), "_labels": table.labels}


def announce_cut_group(table: Observations, outliers: np.ndarray) -> None:
    """Warn of a group that may be natural: over a tenth of the rows, three quarters of them to one side in a column.

    So do the long tails of several columns, which together hold half of those rows.
    """
    garbage = 500.0  # standard deviations: rows that are farther are not taken for a natural group
    share = round(float(table.counts @ outliers) / table.total, 2)
    is_kept = ~outliers[table.sample]
    if share <= 0.1 or is_kept.all() or not is_kept.any():
        return

    def compare(_: slice, cells: np.ndarray) -> np.ndarray:
        centre = np.median(cells[is_kept], axis=0)
        lower, median, upper = np.quantile(cells[~is_kept], [0.25, 0.5, 0.75], axis=0, method="nearest")
        deviation = np.hypot.reduce(cells[is_kept] - centre, initial=0) / np.count_nonzero(is_kept) ** 0.5
        gap = np.maximum(lower - centre, centre - upper)
        z = (cells[~is_kept] - centre) / deviation
        sides = np.where((np.abs(z) > 3) & (np.abs(z) <= garbage), np.sign(z), 0.0)
        tail = np.abs(sides.sum(0)) - 2 * np.sqrt(np.abs(sides).sum(0))  # the excess on one side, beyond chance
        return np.array([np.where(deviation > 0, gap / deviation, garbage * np.sign(gap)), median, centre, tail])

    gaps, medians, centres, tails = by_column(table.rows, table.sample, compare)
    j = gaps.argmax()
    if gaps[j] <= garbage and (gaps[j] > 0 or tails.clip(0).sum() > np.count_nonzero(~is_kept) / 2):
        column = describe_columns(table.labels, np.array([j]))
        announce(Flag.GROUP_CUT, share=share, column=column, median=medians[j], centre=centres[j])


def _scores(table: Observations, distances: Sequence[np.ndarray], outliers: np.ndarray) -> np.ndarray:
    """The largest of the distances' robust z-scores, raised for the outliers so that they rank first."""
    usual = table.sample[~outliers[table.sample]]
    usual = usual if len(usual) else table.sample
    scores = np.full(table.rows.n, -np.inf)
    for each in distances:
        roots = np.cbrt(np.fmin(each, 1e300)) ** 2  # about normal, for chi-distributed distances (Wilson-Hilferty)
        centre = np.median(roots[usual])
        deviations = np.abs(roots[usual] - centre)
        scale = np.median(deviations) / NORMAL_MAD or deviations.mean() or 1.0
        np.maximum(scores, np.fmin((roots - centre) / scale, 1e300), out=scores)
    highest = scores.max(where=table.present & ~outliers, initial=0.0)
    scores[outliers] = highest + np.logaddexp(0, scores[outliers])
    scores[~table.present & ~np.isfinite(table.radii)] = np.nan
    return scores
