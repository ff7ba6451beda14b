"""Estimation that stays right when part of the data is garbage, and is faster than the fragile fit."""

import importlib
from typing import Any

from . import baselines, datasets, kernels, losses, plot
from ._runtime.warnings import ConvergenceWarning
from .estimation._covariance.fit import robust_covariance
from .estimation._covariance.mcd import mcd_covariance
from .estimation._mean.fit import robust_mean
from .estimation._median import geometric_median
from .estimation._pca import robust_pca
from .estimation._result import ComponentResult, CovarianceResult, MeanResult, PCAResult
from .estimation._several.fit import list_mean
from .estimation._sparse.mean import robust_sparse_mean
from .estimation._sparse.pca import robust_sparse_pca
from .formula import fit_formula
from .optimize._gradient_descent import robust_gradient_descent
from .optimize._matrix_sensing import robust_matrix_sensing
from .optimize._result import MatrixSensingResult, OptimizationResult, SecondOrderResult
from .optimize._second_order import robust_second_order
from .optimize._sever import sever
from .regression._inference.result import RegressionResult
from .regression.batch.fit import fit_columns, fit_groups, fit_rolling
from .regression.batch.result import BatchResult
from .regression.classical.least_squares import least_squares
from .regression.classical.lts import lts_regression
from .regression.classical.m import m_regression
from .regression.classical.mm import mm_regression
from .regression.curves.fit import curve_fit
from .regression.curves.result import CurveResult
from .regression.default.fit import robust_regression
from .regression.deming import deming_regression
from .regression.glm.fit import glm
from .regression.glm.result import GLMResult
from .regression.glm.robust.fit import robust_glm
from .regression.instruments.fit import instrumental_regression
from .regression.instruments.result import InstrumentalResult
from .regression.lists.fit import list_regression
from .regression.lp.gradient_irls import gradient_irls
from .regression.lp.irls import irls, staged_irls
from .regression.quantile.fit import quantile_regression
from .regression.quantile.process import QuantileProcessResult, quantile_process
from .regression.sparse.fit import robust_sparse_regression
from .regression.sparse.lasso import LassoResult, robust_lasso
from .regression.sparse.recovery import sparse_recovery
from .regression.torrent.fit import crr, torrent

__version__ = "0.3.0"
__all__ = [
    "BatchResult",
    "ComponentResult",
    "ConvergenceWarning",
    "CovarianceResult",
    "CurveResult",
    "GLMResult",
    "InstrumentalResult",
    "LassoResult",
    "MatrixSensingResult",
    "MeanResult",
    "OptimizationResult",
    "PCAResult",
    "QuantileProcessResult",
    "RegressionResult",
    "SecondOrderResult",
    "baselines",
    "crr",
    "curve_fit",
    "datasets",
    "deming_regression",
    "fit_columns",
    "fit_formula",
    "fit_groups",
    "fit_rolling",
    "geometric_median",
    "glm",
    "gradient_irls",
    "instrumental_regression",
    "irls",
    "kernels",
    "least_squares",
    "list_mean",
    "list_regression",
    "losses",
    "lts_regression",
    "m_regression",
    "mcd_covariance",
    "mm_regression",
    "plot",
    "quantile_process",
    "quantile_regression",
    "robust_covariance",
    "robust_glm",
    "robust_gradient_descent",
    "robust_lasso",
    "robust_matrix_sensing",
    "robust_mean",
    "robust_pca",
    "robust_regression",
    "robust_second_order",
    "robust_sparse_mean",
    "robust_sparse_pca",
    "robust_sparse_regression",
    "sever",
    "sparse_recovery",
    "staged_irls",
    "torrent",
]


def __getattr__(name: str) -> Any:
    """`fastirls.sklearn` loads on first use, because importing scikit-learn takes a second."""
    if name == "sklearn":
        return importlib.import_module(".sklearn", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
