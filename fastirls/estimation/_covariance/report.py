"""From a fitted ellipsoid to the user's result, for both covariance estimators."""

from typing import Any

import numpy as np

from ..._ending import Flag
from ..._input.arrays import describe_columns
from ..._storage.rows import Frame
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
    table: Observations, frame: Frame, ellipsoid: Ellipsoid, distances: np.ndarray, nan_policy: str, outcome: FitOutcome
) -> CovarianceResult:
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
    fields = table_fields(table, outcome, [distances], columns=columns, n_kept=n_kept, rank=ellipsoid.rank)
    return CovarianceResult(
        mean=frame.centre + ellipsoid.mean / frame.factor,
        covariance=covariance,
        distances=np.where(np.isnan(fields["scores"]), np.nan, distances),
        _frame=tuple(frame),
        _ellipsoid=tuple(ellipsoid),
        _nan_policy=nan_policy,
        **fields,
    )
