"""What the optimisers return."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._ending import BROKE_DOWN
from .._runtime.warnings import ConvergenceWarning, warn
from ..estimation._ending import Finished, ending
from ..estimation._result import WeightedResult


def failed(run: Finished, weights: np.ndarray, present: np.ndarray, failure: str) -> dict[str, Any]:
    """The shared fields of a descent that diverged or stalled, which no other `contamination` need cure."""
    warn(failure, ConvergenceWarning)
    return ending(run, weights, present, 0.0, None) | {"converged": False, "status": BROKE_DOWN}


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
