"""Directions in which a group of rows may lie to one side of the others."""

import numpy as np


def skewed_directions(points: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    """Directions, as rows, that are turned towards the centred `points` (k x m) over one standard deviation out.

    They start from any `starts`, and from eight far points, for groups from 0.2% to 30% of all. This is a heuristic.
    """
    ranks = (points.shape[1] * np.geomspace(0.002, 0.3, 8)).astype(int)
    farthest_first = np.argsort(-np.einsum("ij,ij->j", points, points))
    directions = normalised(np.vstack([points[:, farthest_first[ranks]].T, *starts]))
    for _ in range(4):
        along = directions @ points
        along /= along.std(1)[:, None] + 1e-300
        pull = np.clip(along - 1, 0, 3) ** 2
        directions = normalised(pull @ points.T + 1e-9 * directions)
    return directions


def kurtosis_directions(white: np.ndarray) -> np.ndarray:
    """As rows, about those of least and most kurtosis in whitened points (k x m). A large group lowers kurtosis."""
    return np.linalg.eigh(white * np.einsum("ij,ij->j", white, white) @ white.T)[1].T[[0, -1]]


def normalised(vectors: np.ndarray) -> np.ndarray:
    """The rows that are not 0, at length 1."""
    lengths = np.linalg.norm(vectors, axis=1)
    return np.asarray(vectors[lengths > 0] / lengths[lengths > 0, None])


def signed(vectors: np.ndarray) -> np.ndarray:
    """Each row with its largest entry positive."""
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(1)[:, None], 1)
    return np.asarray(vectors * np.sign(largest) + 0.0)
