"""Single cells under a fitted ellipsoid: how well the rest of its row predicts each, and rows that lack some."""

from collections.abc import Iterator

import numpy as np

from .._storage.dense import DenseRows
from .._storage.rows import BLOCK_CELLS, Frame, Rows
from ._whitening import Ellipsoid


def partial_distances(rows: Rows, frame: Frame, ellipsoid: Ellipsoid, chosen: np.ndarray) -> np.ndarray:
    """The Mahalanobis distances of the `chosen` rows on the cells that they have; NaN if they have none.

    That is the distance of the whole row, once its missing cells are set to their conditional means.
    """
    distances = np.full(len(chosen), np.nan)
    precision, units = _precision(ellipsoid)
    for places, gaps, _ in _completed(rows, frame, ellipsoid.mean, precision, units, chosen):
        distances[places] = ellipsoid.distances(DenseRows(ellipsoid.mean + gaps * units), Frame.identity(rows.d))
    return distances


def cell_scores(rows: Rows, frame: Frame, ellipsoid: Ellipsoid) -> np.ndarray:
    """(P gap)_j / sqrt(P_jj), where P is the precision matrix of the cells that the row has."""
    scores = np.full((rows.n, rows.d), np.nan)
    precision, units = _precision(ellipsoid)
    for places, gaps, missing in _completed(rows, frame, ellipsoid.mean, precision, units, np.arange(rows.n)):
        # The precision of the other cells is a Schur complement.
        links = precision[missing]
        diagonal = 1 - np.einsum("imj,imj->ij", links, _solve_missing(precision, missing, links))
        np.put_along_axis(diagonal, missing, np.nan, axis=1)
        scores[places] = gaps @ precision / np.sqrt(np.maximum(diagonal, 1e-16))
    return scores


def count_cells(rows: Rows, chosen: np.ndarray) -> np.ndarray:
    """How many each of these rows has."""
    blocks = np.array_split(chosen, len(chosen) * rows.d // BLOCK_CELLS + 1)
    return np.concatenate([np.isfinite(rows.take(block)).sum(axis=1) for block in blocks])


def _precision(ellipsoid: Ellipsoid) -> tuple[np.ndarray, np.ndarray]:
    """With a unit diagonal, and the columns' units that give it one. A flat direction has the variance of rounding."""
    axes = np.hstack([ellipsoid.whitener, ellipsoid.normals])
    units = 1 / np.linalg.norm(axes, axis=1)
    axes *= units[:, None]
    return axes @ axes.T, units


def _completed(
    rows: Rows, frame: Frame, mean: np.ndarray, precision: np.ndarray, units: np.ndarray, chosen: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Batches of rows that lack equally many cells, but not all.

    Each is their places in `chosen`, their gaps from the mean with the missing ones predicted, and those columns.
    """
    n_missing = rows.d - count_cells(rows, chosen)
    for m in np.unique(n_missing[n_missing < rows.d]):
        alike = np.flatnonzero(n_missing == m)
        height = max(8 * BLOCK_CELLS // (rows.d * (m + 1)), 1)
        for places in np.split(alike, range(height, len(alike), height)):
            cells = rows.take(chosen[places])
            is_seen = np.isfinite(cells)
            gaps = np.where(is_seen, ((cells - frame.centre) * frame.factor - mean) / units, 0.0).clip(-1e290, 1e290)
            missing = np.nonzero(~is_seen)[1].reshape(len(places), m)
            pulls = precision[missing] @ gaps[:, :, None]
            np.put_along_axis(gaps, missing, -_solve_missing(precision, missing, pulls)[:, :, 0], axis=1)
            yield places, gaps, missing


def _solve_missing(precision: np.ndarray, missing: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each row, with the block of its missing columns. Collinear ones leave that singular but for the ridge."""
    blocks = precision[missing[:, :, None], missing[:, None, :]] + 1e-15 * np.eye(missing.shape[1])
    return np.linalg.solve(blocks, right)
