"""The slides' contamination models for the mean."""

from typing import Literal, get_args

import numpy as np

from .._input.options import Seed, as_generator, check_count
from ._common import Triple, choose_rows, direction

Attack = Literal["shell", "shift", "point", "far", "clusters", "multiscale", "diffuse", "tail"]


def make_location(n: int, d: int, *, contamination: float = 0.2, attack: Attack = "shell", rng: Seed = 0) -> Triple:
    """Normal rows with identity covariance, around a mean of 5 in every column.

    Parameters
    ----------
    n, d : int
    contamination : float
        The share of rows that are corrupted.
    attack : str
        What replaces those rows. All but the last are Huber's model, in which they are chosen at random.

        - "shell": a tight cluster as far out as an ordinary row, which no distance shows. It moves both
          medians by about ``contamination * sqrt(d)``.
        - "clusters": ten such clusters.
        - "shift": ordinary rows, moved by 5 in one direction.
        - "point": one point, at a distance of 3.
        - "far": one point, at ``100 * sqrt(d)``.
        - "multiscale": six groups, at distances from 5 to 1e12.
        - "diffuse": rows with ten times the spread, and a mean 1 higher in every column.
        - "tail": strong contamination. The adversary sees the rows, and mirrors those that lie furthest in
          one direction. No estimator can fully undo it.
    rng : seed or numpy.random.Generator

    Returns
    -------
    X : (n, d) array
    mean : (d,) array
    inliers : (n,) array of bool

    Examples
    --------
    >>> X, mean, inliers = make_location(1000, 100, contamination=0.1)
    >>> round(float(np.linalg.norm(X.mean(0) - mean))), int(inliers.sum())
    (1, 900)
    """
    rng = as_generator(rng)
    outliers, count = choose_rows(n, contamination, attack, get_args(Attack), rng)
    X = rng.standard_normal((n, check_count("d", d)))
    axes = np.array([direction(d, rng) for _ in range(10)])
    turn = np.arange(count)
    if attack in ("shell", "clusters"):
        X[outliers] = 0.1**0.5 * X[outliers] + (0.9 * d) ** 0.5 * axes[turn % (10 if attack == "clusters" else 1)]
    elif attack in ("point", "far"):
        X[outliers] = (3 if attack == "point" else 100 * d**0.5) * axes[0]
    elif attack == "shift":
        X[outliers] += 5 * axes[0]
    elif attack == "multiscale":
        X[outliers] += np.array([5, 10, 1e2, 1e4, 1e8, 1e12])[turn % 6, None] * axes[turn % 6]
    elif attack == "diffuse":
        X[outliers] = 10 * X[outliers] + 1
    else:
        outliers = np.argsort(np.argsort(-X @ axes[0])) < count
        X[outliers] -= 2 * np.outer(X[outliers] @ axes[0], axes[0])
    X += 5
    return X, np.full(d, 5.0), ~outliers
