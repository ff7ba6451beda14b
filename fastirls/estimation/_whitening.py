"""The mean and covariance of weighted rows, and Mahalanobis distances under them."""

from typing import NamedTuple

import numpy as np

from .._storage.rows import Frame, Rows
from ..kernels._eigen import centred

_FLAT = 1e-13  # an eigenvalue of the correlation matrix below this share of the largest is rounding
_OFF_PLANE = 10.0  # times the greatest thickness that counts as flat
_PROJECTED_CELLS = 2**23


class Ellipsoid(NamedTuple):
    """In the coordinates of a frame, where a row x is white as (x - mean) @ whitener."""

    mean: np.ndarray
    covariance: np.ndarray
    whitener: np.ndarray  # d x rank
    normals: np.ndarray  # d x (d - rank), to the rows' hyperplane; a row beyond 1 along them is off it

    @property
    def rank(self) -> int:
        return self.whitener.shape[1]

    def distances(self, rows: Rows, frame: Frame) -> np.ndarray:
        """Mahalanobis distances, which are infinite off the hyperplane, and for a row with a missing cell."""
        squares = squared_lengths(rows, frame, self.mean, self.whitener)
        on_plane = squared_lengths(rows, frame, self.mean, self.normals) <= 1 + _FLAT * squares
        return np.where(on_plane & (squares < np.inf), np.sqrt(squares), np.inf)


def squared_lengths(rows: Rows, frame: Frame, origin: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """|(x - origin) @ axes|^2 for each row x. The axes are taken a few at a time, which bounds the memory."""
    total = np.zeros(rows.n)
    width = max(_PROJECTED_CELLS // max(rows.n, 1), 24)
    for start in range(0, axes.shape[1], width):
        total += rows.squared_products(frame, models_about(origin, axes[:, start : start + width].T))
    return total


def worst_cells(rows: Rows, frame: Frame, mean: np.ndarray, whitener: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the column whose cell the other cells predict worst, and its squared standardised residual.

    That square is what the row's squared distance would lose without the cell.
    """
    precision = whitener @ whitener.T
    models = models_about(mean, precision / np.sqrt(precision.diagonal())[:, None])
    columns = np.zeros(rows.n, np.intp)
    largest = np.zeros(rows.n)
    width = max(_PROJECTED_CELLS // max(rows.n, 1), 4)
    for start in range(0, len(models), width):
        for j, residuals in enumerate(np.abs(rows.products(frame, models[start : start + width])), start):
            columns[residuals > largest] = j
            np.fmax(largest, residuals, out=largest)
    return columns, np.fmin(largest, 1e100) ** 2


def models_about(origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The models, as a pass takes them, that measure x - origin along each row of `directions`."""
    return np.column_stack([-directions @ origin, directions])


def weighted_mean(rows: Rows, frame: Frame, weights: np.ndarray) -> np.ndarray:
    """In the frame's coordinates. A row of weight 0 may hold anything."""
    sums = rows.transposed_product(frame, weights)
    return np.asarray(sums[1:] / sums[0])


def fit_ellipsoid(rows: Rows, frame: Frame, weights: np.ndarray, factor: float) -> Ellipsoid:
    """The weighted mean, and `factor` times the weighted covariance, from one pass."""
    mean, covariance = centred(rows.gram(frame, weights))
    # A column's cells are only known to their rounding, which grows with their distance from 0.
    rounding = rows.precision * np.abs(frame.centre * frame.factor + mean)
    return as_ellipsoid(mean, factor * covariance, rounding)


def as_ellipsoid(mean: np.ndarray, covariance: np.ndarray, rounding: np.ndarray) -> Ellipsoid:
    """Split the space into the directions that have variance, and those that have only each column's `rounding`."""
    d = len(mean)
    thickness = np.maximum(rounding, _FLAT**0.5 * np.abs(mean))  # centring the sums cancels digits too
    varies = covariance.diagonal() > thickness**2
    spreads = np.sqrt(covariance.diagonal()[varies])
    values, vectors = np.linalg.eigh(covariance[np.ix_(varies, varies)] / np.outer(spreads, spreads))
    floors = _FLAT * values.max(initial=1.0) + np.square(thickness[varies] / spreads) @ vectors**2
    wide = values > floors
    axes = np.zeros((d, len(values)))
    axes[varies] = vectors / spreads[:, None]
    constants = np.eye(d)[:, ~varies] / np.maximum(thickness[~varies], 1e-100)
    normals = np.hstack([axes[:, ~wide] / np.sqrt(floors[~wide]), constants]) / _OFF_PLANE
    return Ellipsoid(mean, covariance * np.outer(varies, varies), axes[:, wide] / np.sqrt(values[wide]), normals)
