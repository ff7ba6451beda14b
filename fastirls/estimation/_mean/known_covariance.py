"""From the user's `covariance` to the scaling that whitens the inliers."""

from typing import Any, NamedTuple

import numpy as np

from ..._input.arrays import real_values
from .._input import Observations

_THINNEST = 1e-12  # a variance of 0 is taken for this share of the largest, which leaves room for rounding


class Shape(NamedTuple):
    """The inliers' covariance: (X - mean) / deviations @ whitening has variance 1 or less in any direction."""

    deviations: float | np.ndarray
    whitening: np.ndarray | None = None


def as_shape(covariance: Any, table: Observations) -> Shape:
    d = table.rows.d
    given = real_values(covariance, "covariance").astype(np.float64)
    if given.shape not in ((), (d,), (d, d)):
        raise ValueError(
            f"covariance must be a number, {d} variances or a {d} x {d} matrix, not of shape {given.shape}"
        )
    if given.ndim:
        given = given[np.ix_(*(_positions(labels, table) for labels in _axis_labels(covariance, given.ndim)))]
    variances = given.diagonal() if given.ndim == 2 else given
    if not (np.isfinite(given).all() and variances.min() >= 0 and variances.max() > 0):
        raise ValueError("covariance must be finite, with variances that are not negative and not all 0")
    if not given.ndim:
        return Shape(float(given) ** 0.5)
    least = np.maximum((_THINNEST * variances.max()) ** 0.5, 16 * table.rows.precision * np.abs(table.centre))
    deviations = np.where(variances > 0, np.sqrt(variances), least)
    if given.ndim == 1:
        return Shape(deviations)
    correlations = given / deviations / deviations[:, None]
    np.fill_diagonal(correlations, 1.0)
    values, axes = np.linalg.eigh(correlations)
    if np.abs(correlations - correlations.T).max() > 1e-5 or values[0] < -1e-5:
        raise ValueError("covariance must be symmetric and positive semidefinite")
    floor = max(_THINNEST * values[-1], -values[0], (16 * table.rows.precision) ** 2)
    return Shape(deviations, axes / np.sqrt(np.maximum(values, floor)) @ axes.T)


def _axis_labels(covariance: Any, ndim: int) -> list[list[str] | None]:
    """A pandas object's labels, as `DataFrame.cov` and `DataFrame.var` give them."""
    axes = getattr(covariance, "axes", [None] * ndim)
    return [None if axis is None or list(axis) == list(range(len(axis))) else list(map(str, axis)) for axis in axes]


def _positions(labels: list[str] | None, table: Observations) -> np.ndarray:
    if labels is None or table.labels is None or tuple(labels) == table.labels:
        return np.arange(table.rows.d)
    places = {label: j for j, label in enumerate(labels)}
    if len(places) < len(labels) or set(places) != set(table.labels):
        raise ValueError(f"covariance is labelled {labels}, which are not the columns of X")
    return np.array([places[label] for label in table.labels])
