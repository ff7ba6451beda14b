"""Contaminated data for sparse estimation, covariance and robust optimisation."""

from typing import Literal, get_args

import numpy as np

from .._input.options import Seed, as_generator, check_count, check_number
from ._common import Quadruple, Triple, choose_rows, direction

MeanAttack = Literal["shift", "decoy", "hidden"]
SpikeAttack = Literal["decoy", "overlap"]
CovarianceAttack = Literal["shell", "far", "diffuse", "centre"]
GradientAttack = Literal["cancel", "leverage", "flip"]
SensingAttack = Literal["hide", "fake", "responses"]


def _two_sparse_axes(d: int, n_nonzero: int, rng: np.random.Generator) -> np.ndarray:
    """Two unit vectors with disjoint supports and entries of one size."""
    if 2 * check_count("n_nonzero", n_nonzero) > check_count("d", d):
        raise ValueError(f"n_nonzero must be at most d / 2, to leave room for a decoy, not {n_nonzero} with d={d}")
    axes = np.zeros((2, d))
    np.put_along_axis(axes, rng.choice(d, (2, n_nonzero), replace=False), n_nonzero**-0.5, axis=1)
    return axes


def make_sparse_location(
    n: int, d: int, *, n_nonzero: int, contamination: float = 0.2, attack: MeanAttack = "shift", rng: Seed = 0
) -> Triple:
    """Normal rows with unit variances, around a mean that is 1 in `n_nonzero` columns and 0 elsewhere.

    Parameters
    ----------
    n, d, n_nonzero : int
    contamination : float
        The share of rows that are corrupted.
    attack : {"shift", "decoy", "hidden"}
        "shift" moves rows by 6 along the mean. "decoy" moves them in other columns, so far that the sample
        mean has the wrong support. "hidden" puts them at a point that leaves every column's variance at 1.
    rng : seed or numpy.random.Generator

    Returns
    -------
    X : (n, d) array
    mean : (d,) array
    inliers : (n,) array of bool

    Examples
    --------
    >>> X, mean, inliers = make_sparse_location(100, 500, n_nonzero=3)
    >>> X.shape, round(mean.sum()), int(inliers.sum())
    ((100, 500), 3, 80)
    """
    rng = as_generator(rng)
    outliers, count = choose_rows(n, contamination, attack, get_args(MeanAttack), rng)
    axis, decoy = _two_sparse_axes(d, n_nonzero, rng)
    X = rng.standard_normal((n, d))
    mean = np.sign(axis)
    if attack == "shift":
        X[outliers] += 6 * axis
    elif attack == "decoy":
        X[outliers] += 1.5 * n / max(count, 1) * np.sign(decoy)
    else:
        X[np.ix_(outliers, axis > 0)] = (1 - count / n) ** -0.5
    X += mean
    return X, mean, ~outliers


def make_spiked(
    n: int, d: int, *, n_nonzero: int, contamination: float = 0.2, attack: SpikeAttack = "decoy", rng: Seed = 0
) -> Triple:
    """Normal rows with mean 0 and covariance ``I + outer(spike, spike)``, for a sparse unit vector `spike`.

    Parameters
    ----------
    n, d, n_nonzero : int
    contamination : float
        The share of rows that are corrupted.
    attack : {"decoy", "overlap"}
        The corrupted rows add a sparse spike twice as high: in other columns, or with half of its
        columns among the true spike's.
    rng : seed or numpy.random.Generator

    Returns
    -------
    X : (n, d) array
    spike : (d,) array
    inliers : (n,) array of bool

    Examples
    --------
    >>> X, spike, inliers = make_spiked(200, 50, n_nonzero=4)
    >>> spike[spike > 0]
    array([0.5, 0.5, 0.5, 0.5])
    """
    rng = as_generator(rng)
    outliers, count = choose_rows(n, contamination, attack, get_args(SpikeAttack), rng)
    spike, decoy = _two_sparse_axes(d, n_nonzero, rng)
    if attack == "overlap":
        given_up, shared = (np.flatnonzero(axis)[: n_nonzero // 2] for axis in (decoy, spike))
        decoy[given_up] = 0.0
        decoy[shared] = spike[shared]
    X = rng.standard_normal((n, d))
    heights = rng.standard_normal((n, 1))
    X[~outliers] += heights[~outliers] * spike
    X[outliers] += heights[outliers] * (2 * n / max(count, 1)) ** 0.5 * decoy
    return X, spike, ~outliers


def make_covariance(
    n: int, d: int, *, contamination: float = 0.2, attack: CovarianceAttack = "shell", rng: Seed = 0
) -> Triple:
    """Normal rows with mean 5, whose standard deviations fall from 10 to 1 along random axes.

    Parameters
    ----------
    n, d : int
    contamination : float
        The share of rows that are corrupted.
    attack : {"shell", "far", "diffuse", "centre"}
        "shell" is a pair of tight clusters whose Mahalanobis distances are ordinary. "far" is a pair of
        clusters 100 standard deviations away. "diffuse" rows are 4 times too spread, "centre" rows 10
        times too little.
    rng : seed or numpy.random.Generator

    Returns
    -------
    X : (n, d) array
    covariance : (d, d) array
    inliers : (n,) array of bool

    Examples
    --------
    >>> X, covariance, inliers = make_covariance(200, 3)
    >>> np.linalg.eigvalsh(covariance).round(6)
    array([  1.,  10., 100.])
    """
    rng = as_generator(rng)
    outliers, count = choose_rows(n, contamination, attack, get_args(CovarianceAttack), rng)
    sides = np.outer(rng.choice([-1.0, 1.0], count), direction(d, rng))
    shapes = {"shell": (0.1**0.5, (0.9 * d) ** 0.5), "far": (1, 100), "diffuse": (4, 0), "centre": (0.1, 0)}
    spread, distance = shapes[attack]
    Z = rng.standard_normal((n, d))
    Z[outliers] = spread * Z[outliers] + distance * sides
    root = np.geomspace(10, 1, d)[:, None] * np.linalg.qr(rng.standard_normal((d, d)))[0]
    return Z @ root + 5, root.T @ root, ~outliers


def make_poisoned_regression(
    n: int, d: int, *, contamination: float = 0.2, attack: GradientAttack = "cancel", noise: float = 0.5, rng: Seed = 0
) -> Quadruple:
    """A linear model of length 2 without an intercept, with rows aimed at the mean of its gradients.

    Parameters
    ----------
    n, d : int
    contamination : float
        The share of rows that are corrupted.
    attack : {"cancel", "leverage", "flip"}
        "cancel" is a tight cluster that makes the zero model stationary. "leverage" is a tight cluster that
        follows the opposite model. "flip" changes the sign of y.
    noise : float
        The standard deviation of the inliers' noise.
    rng : seed or numpy.random.Generator

    Returns
    -------
    X : (n, d) array
    y : (n,) array
    coef : (d,) array
    inliers : (n,) array of bool

    Examples
    --------
    >>> X, y, coef, inliers = make_poisoned_regression(2000, 5)
    >>> bool(np.linalg.norm(np.linalg.lstsq(X, y)[0]) < 0.05)
    True
    """
    rng = as_generator(rng)
    outliers, count = choose_rows(n, contamination, attack, get_args(GradientAttack), rng)
    coef = 2 * direction(d, rng)
    X = rng.standard_normal((n, d))
    y = X @ coef + check_number("noise", noise, 0, np.inf) * rng.standard_normal(n)
    if attack == "cancel":
        X[outliers] = 0.1 * X[outliers] + y[~outliers] @ X[~outliers] / (2 * max(count, 1))
        y[outliers] = -2.0
    elif attack == "leverage":
        place = direction(d, rng) + 0.6 * coef
        X[outliers] = 0.1**0.5 * X[outliers] + 3 * place / np.linalg.norm(place)
        y[outliers] = -X[outliers] @ coef
    else:
        y[outliers] *= -1
    return X, y, coef, ~outliers


def make_matrix_sensing(
    n: int,
    d: int,
    *,
    rank: int,
    contamination: float = 0.2,
    attack: SensingAttack = "hide",
    noise: float = 0.0,
    rng: Seed = 0,
) -> Quadruple:
    """Measurements ``y[i] = sum(A[i] * matrix)`` of a positive semidefinite matrix, by symmetric normal A[i].

    Parameters
    ----------
    n, d, rank : int
        The matrix is d x d, and its `rank` positive eigenvalues fall from 1 to 0.5.
    contamination : float
        The share of measurements that are corrupted.
    attack : {"hide", "fake", "responses"}
        "hide" changes A and y so that the saddle at zero becomes a local minimum. "fake" triples A and
        measures another matrix. "responses" measures that other matrix with A unchanged.
    noise : float
        The standard deviation of the noise in y.
    rng : seed or numpy.random.Generator

    Returns
    -------
    A : (n, d, d) array
    y : (n,) array
    matrix : (d, d) array
    inliers : (n,) array of bool

    Examples
    --------
    >>> A, y, matrix, inliers = make_matrix_sensing(100, 6, rank=2)
    >>> np.allclose(np.tensordot(A, matrix)[inliers], y[inliers])
    True
    """
    rng = as_generator(rng)
    outliers, count = choose_rows(n, contamination, attack, get_args(SensingAttack), rng)
    if check_count("rank", rank) > check_count("d", d):
        raise ValueError(f"rank must be at most d={d}, not {rank}")
    factors = np.linalg.qr(rng.standard_normal((2, d, rank)))[0] * np.linspace(1, 0.5, rank) ** 0.5
    matrix, fake = factors @ factors.mT
    A = rng.standard_normal((n, d, d))
    A = (A + A.mT) / 2
    y = np.tensordot(A, matrix)
    if attack == "hide":
        pull = np.tensordot(y[~outliers], A[~outliers], 1) + n * np.eye(d) / 2
        A[outliers] = 0.3 * A[outliers] + pull / (2 * max(count, 1))
        y[outliers] = -2.0
    else:
        A[outliers] *= 3 if attack == "fake" else 1
        y[outliers] = np.tensordot(A[outliers], fake)
    return A, y + check_number("noise", noise, 0, np.inf) * rng.standard_normal(n), matrix, ~outliers
