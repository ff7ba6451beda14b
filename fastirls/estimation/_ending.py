"""The one ending of every estimator and optimiser: its status, and the warning that goes with it."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from .._ending import BROKE_DOWN, CONVERGED, OUT_OF_STEPS
from .._input.arrays import describe_columns
from .._runtime.warnings import ConvergenceWarning, warn
from .._stats.scales import NORMAL_MAD
from ._input import Table, by_column
from ._result import DISCOUNTED, discounted

_LARGE_GROUP = 0.1  # of the rows
_GARBAGE = 500.0  # standard deviations: rows that are farther are not taken for a natural group


class Finished(Protocol):
    @property
    def n_iter(self) -> int: ...

    @property
    def converged(self) -> bool: ...


def ending(
    run: Finished,
    weights: np.ndarray,
    present: np.ndarray,
    contamination: float,
    complaint: str | None,
    advice: str = "",
) -> dict[str, Any]:
    """A `WeightedResult`'s fields. A `complaint` says how the data contradict `contamination`, and is a warning."""
    status = OUT_OF_STEPS if not run.converged else BROKE_DOWN if complaint else CONVERGED
    if status == BROKE_DOWN:
        warn(f"{complaint}; try a contamination above {contamination:g}{advice}", ConvergenceWarning)
    return {
        "weights": weights,
        "outliers": discounted(weights, present),
        "converged": status == CONVERGED,
        "status": status,
        "n_iter": run.n_iter,
    }


def table_ending(
    table: Table,
    run: Finished,
    weights: np.ndarray,
    distances: Sequence[np.ndarray],
    contamination: float,
    complaint: str | None = None,
    advice: str = "",
    outliers: np.ndarray | None = None,
) -> dict[str, Any]:
    """A `MeanResult`'s fields, apart from the estimate. The rows' `distances`, of one kind or more, give `scores`.

    Unless the `outliers` are given, they are the rows that lost their weight, and too many are a complaint.
    """
    if outliers is None:
        outliers = _lost_weight(table, weights, contamination)
        complaint = complaint or excess_outliers(table, outliers, contamination)
    fields = ending(run, weights, table.present, contamination, complaint, advice)
    return fields | {"outliers": outliers, "scores": _scores(table, distances, outliers), "_labels": table.labels}


def ending_with_groups(
    table: Table,
    run: Finished,
    weights: np.ndarray,
    distances: Sequence[np.ndarray],
    contamination: float,
    complaint: str | None,
) -> dict[str, Any]:
    """`table_ending` for an estimator that cannot tell a planted group from a natural one, and says if it cut one."""
    group = _distinct_group(table, weights > 0)
    advice = f", or fit natural groups one by one: {group}" if group else ""
    fields = table_ending(table, run, weights, distances, contamination, complaint, advice)
    if group and fields["converged"]:
        warn(f"{group}; if they are a natural group, fit the groups one by one, or try a contamination below its share")
    return fields


def _distinct_group(table: Table, kept: np.ndarray) -> str | None:
    """What sets the rows that were cut apart, if they are many, and three quarters lie to one side in a column."""
    share = round(float(table.counts @ ~kept) / table.total, 2)
    is_kept = kept[table.sample]
    if share <= _LARGE_GROUP or is_kept.all() or not is_kept.any():
        return None

    def compare(_: slice, cells: np.ndarray) -> np.ndarray:
        centre = np.median(cells[is_kept], axis=0)
        lower, median, upper = np.quantile(cells[~is_kept], [0.25, 0.5, 0.75], axis=0, method="nearest")
        deviation = np.hypot.reduce(cells[is_kept] - centre, initial=0) / np.count_nonzero(is_kept) ** 0.5
        gap = np.maximum(lower - centre, centre - upper)
        return np.array([np.where(deviation > 0, gap / deviation, _GARBAGE * np.sign(gap)), median, centre])

    gaps, medians, centres = by_column(table.rows, table.sample, compare)
    j = gaps.argmax()
    if not 0 < gaps[j] <= _GARBAGE:
        return None
    return (
        f"{share:.0%} of the rows lie apart and were cut, and in {describe_columns(table.labels, np.array([j]))} "
        f"their median is {medians[j]:.4g}, against {centres[j]:.4g} for the others"
    )


def allowed_outliers(total: float, contamination: float) -> int:
    return math.ceil(contamination * total * (1 - 1e-12))


def excess_outliers(table: Table, outliers: np.ndarray, contamination: float) -> str | None:
    """The complaint if there are more outliers than `contamination` allows."""
    count = float(table.counts @ outliers)
    if count <= allowed_outliers(table.total, contamination) + 1e-9:
        return None
    share = f"{count / table.total:.1%}" + " of the weight" * (table.sample_weight is not None)
    return f"{np.count_nonzero(outliers)} of {table.n_present} rows ({share}) are outliers"


def _lost_weight(table: Table, weights: np.ndarray, contamination: float) -> np.ndarray:
    """The rows with under a quarter of their share.

    Soft weights can spread the discarded mass over more rows than `contamination` allows, though that mass is
    within it. Then only the lightest rows are outliers.
    """
    total = table.total
    allowed = allowed_outliers(total, contamination)
    ratios = np.where(table.present, weights * total / table.counts, np.inf)
    outliers = ratios < DISCOUNTED
    if table.counts @ outliers > allowed and ratios[table.present].max() * (total - allowed) <= total * (1 + 1e-9):
        order = np.argsort(ratios)
        outliers &= ratios < ratios[order[np.searchsorted(np.cumsum(table.counts[order]), allowed, side="right")]]
    return outliers


def _scores(table: Table, distances: Sequence[np.ndarray], outliers: np.ndarray) -> np.ndarray:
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
