"""From a fitted ellipsoid to the user's result, for both covariance estimators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._ending import Flag
from ..._input.arrays import describe_columns
from ..._input.missing import incomplete_rows
from ..._storage.rows import Frame
from .._cells import count_cells, partial_distances
from .._ending import FitOutcome, table_fields
from .._input import Observations, prepare
from .._result import CovarianceResult
from .._whitening import Ellipsoid

_MOST_COLUMNS = 1000


def tall_table(
    X: Any, sample_weight: Any, nan_policy: str, contamination: float, rng: np.random.Generator
) -> Observations:
    table = prepare(X, sample_weight, nan_policy, contamination, rng, _MOST_COLUMNS)
    if table.n_present <= table.rows.d:
        raise ValueError(
            f"a covariance needs more rows than columns, but X has {table.n_present} rows and {table.rows.d} columns; "
            "robust_pca does not"
        )
    return table


def in_units(ellipsoid: Ellipsoid, frame: Frame) -> np.ndarray:
    """The covariance of the user's columns, symmetric to the bit."""
    covariance = ellipsoid.covariance / frame.factor / frame.factor[:, None]
    return np.asarray(np.triu(covariance) + np.triu(covariance, 1).T)


def report(
    table: Observations,
    frame: Frame,
    ellipsoid: Ellipsoid,
    distances: np.ndarray,
    nan_policy: str,
    outcome: FitOutcome,
    limit: Callable[[np.ndarray], np.ndarray],
) -> CovarianceResult:
    """`limit` gives the distances beyond which incomplete rows are outliers, from the dimensions that they span."""
    covariance = in_units(ellipsoid, frame)
    underflows = (covariance.diagonal() < 1e-305) & (ellipsoid.covariance.diagonal() > 0)
    if len(lost := np.flatnonzero(underflows | ~np.isfinite(covariance.diagonal()))):
        raise ValueError(f"{describe_columns(table.labels, lost)} of X: the variance is beyond float64; rescale X")
    columns = ""
    if ellipsoid.rank < table.rows.d:
        spreads = np.sqrt(ellipsoid.covariance.diagonal())
        parts = np.abs(ellipsoid.normals) * np.where(spreads > 0, spreads, 1.0)[:, None]
        columns = describe_columns(table.labels, np.flatnonzero((parts > 1e-3 * parts.max(0)).any(1)))
        outcome = outcome._replace(flags=outcome.flags | Flag.SINGULAR)
    n_kept = np.count_nonzero(outcome.weights)
    ranked = distances
    if nan_policy == "omit" and len(chosen := np.flatnonzero(incomplete_rows(table.rows))):
        partial = partial_distances(table.rows, frame, ellipsoid, chosen)
        spans = count_cells(table.rows, chosen).clip(1, max(ellipsoid.rank, 1))
        is_judged = np.zeros(table.rows.n, bool)
        is_judged[chosen] = ~np.isnan(partial)
        is_judged &= table.sample_weight is None or table.sample_weight > 0
        outcome.outliers[chosen] = is_judged[chosen] & (partial > limit(spans))
        table = table._replace(present=table.present | is_judged)
        distances[chosen] = partial
        ranked = distances.copy()
        ranked[chosen] = np.hypot(partial, np.abs(ellipsoid.rank - spans) ** 0.5)  # a cell adds 1 to the square
    fields = table_fields(table, outcome, [ranked], columns=columns, n_kept=n_kept, rank=ellipsoid.rank)
    return CovarianceResult(
        mean=frame.centre + ellipsoid.mean / frame.factor,
        covariance=covariance,
        distances=distances if nan_policy == "omit" else np.where(np.isnan(fields["scores"]), np.nan, distances),
        _frame=tuple(frame),
        _ellipsoid=tuple(ellipsoid),
        _nan_policy=nan_policy,
        **fields,
    )
