"""What the optimisers return."""

from dataclasses import dataclass

import numpy as np

from ..estimation._result import WeightedResult


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OptimizationResult(WeightedResult):
    """A stationary point of the trusted rows' loss. It pickles. Its constructor is not public.

    Attributes
    ----------
    x : array
        In the shape of `x0`, or of what `fit` returns.
    weights : (n,) array
        Each row's share in the mean gradient at `x`; they sum to 1.
    outliers : (n,) array of bool
        The rows with under a quarter of an equal share. Rows that ``nan_policy="omit"`` left out are not outliers.
    converged : bool
    status : str
        "converged", "out of steps", or "broke down": the descent diverged, stalled or ran onto a plateau, or more
        rows stand out than `contamination` allows.
    n_iter : int
    """

    __module__ = "fastirls"

    x: np.ndarray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SecondOrderResult(OptimizationResult):
    """An `OptimizationResult` with the curvature at `x`.

    Attributes
    ----------
    smallest_curvature : float
        The smallest eigenvalue of the trusted rows' mean Hessian.
    """

    __module__ = "fastirls"

    smallest_curvature: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MatrixSensingResult(WeightedResult):
    """A positive semidefinite matrix of low rank. It pickles. Its constructor is not public.

    Attributes
    ----------
    matrix : (d, d) array
        ``factor @ factor.T``.
    factor : (d, rank) array
        With orthogonal columns, the longest first.
    scale : float
        The standard deviation of the inliers' noise; 0 for an exact fit.
    weights : (n,) array
        Each measurement's share in the fit; they sum to 1.
    outliers : (n,) array of bool
        The measurements that are too far from the fit to be noise.
    converged : bool
    status : str
        "converged", "exact fit", "out of steps" or "broke down".
    n_iter : int
    """

    __module__ = "fastirls"

    factor: np.ndarray
    scale: float

    @property
    def matrix(self) -> np.ndarray:
        return np.asarray(self.factor @ self.factor.T)
