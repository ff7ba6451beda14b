"""Linear regressors."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

import fastirls

from ._base import Estimator, aligned, allowing_one_hot, check_pairing, validated


class _Regressor(RegressorMixin, Estimator):
    fit_intercept: bool = True

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Set ``coef_``, ``intercept_``, ``scale_``, ``weights_``, ``outliers_``, ``n_iter_`` and ``result_``.

        A y with several columns is fitted by `fastirls.fit_columns`. ``coef_`` then has a row for each target,
        ``outliers_`` is shaped like y, and ``weights_`` is None.
        """
        shape = np.shape(y) if hasattr(y, "shape") else np.asarray(y).shape
        is_several = len(shape) == 2 and shape[1] > 1
        checked, targets = validated(self, X, y, y_numeric=True, multi_output=is_several, ensure_min_samples=2)
        per_row = aligned(X, len(targets), y, sample_weight=sample_weight)
        with allowing_one_hot(self, checked):
            if is_several:
                self.result_ = self._call(
                    fastirls.fit_columns, X, checked, targets, solver=type(self)._function, **per_row
                )
                self.weights_ = None
                self.outliers_ = self.result_.outliers
                self.n_iter_ = self.result_.n_iter
            else:
                self._run(X, checked, targets, **per_row)
            self.coef_ = self.result_.coef
        self.intercept_ = self.result_.intercept
        self.scale_ = self.result_.scale
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return ``intercept_ + X @ coef_.T``."""
        return self._new_data(X) @ self.coef_.T + self.intercept_

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the R squared of `predict`."""
        check_pairing(X, y=y, sample_weight=sample_weight)
        return float(super().score(X, y, sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class RobustRegressor(_Regressor):
    """`fastirls.robust_regression` as an estimator."""

    contamination: float | None = None
    max_iter: int = 500
    tol: float | None = None
    _function = fastirls.robust_regression


class MRegressor(_Regressor):
    """`fastirls.m_regression` as an estimator."""

    loss: fastirls.losses.LossName | fastirls.losses.Loss = "huber"
    l1: float = 0.0
    l2: float = 0.0
    max_iter: int = 1000
    tol: float | None = None
    _function = fastirls.m_regression


class MMRegressor(_Regressor):
    """`fastirls.mm_regression` as an estimator."""

    efficiency: float = 0.95
    max_iter: int = 1000
    tol: float | None = None
    _function = fastirls.mm_regression


class LTSRegressor(_Regressor):
    """`fastirls.lts_regression` as an estimator."""

    contamination: float | None = None
    reweight: bool = True
    max_iter: int = 500
    tol: float | None = None
    _function = fastirls.lts_regression


class QuantileRegressor(_Regressor):
    """`fastirls.quantile_regression` as an estimator."""

    quantile: float = 0.5
    max_iter: int = 1000
    _function = fastirls.quantile_regression


class TorrentRegressor(_Regressor):
    """`fastirls.torrent` as an estimator."""

    contamination: float = 0.2
    variant: Literal["fc", "gd", "hyb"] = "fc"
    n_nonzero: int | None = None
    max_iter: int = 200
    tol: float = 0.01
    _function = fastirls.torrent


class CRRRegressor(_Regressor):
    """`fastirls.crr` as an estimator."""

    contamination: float = 0.2
    max_iter: int = 1000
    tol: float = 0.01
    _function = fastirls.crr


class IRLSRegressor(_Regressor):
    """`fastirls.irls` as an estimator."""

    p: float = 1.0
    cap: float | None = None
    l1: float = 0.0
    l2: float = 0.0
    max_iter: int = 1000
    tol: float = 1e-6
    _function = fastirls.irls


class StagedIRLSRegressor(_Regressor):
    """`fastirls.staged_irls` as an estimator."""

    growth: float = 2.0
    l1: float = 0.0
    l2: float = 0.0
    max_iter: int = 1000
    tol: float = 1e-6
    _function = fastirls.staged_irls


class GradientIRLSRegressor(_Regressor):
    """`fastirls.gradient_irls` as an estimator."""

    p: float = 1.0
    max_iter: int = 2000
    tol: float = 1e-3
    _function = fastirls.gradient_irls


class RobustSparseRegressor(_Regressor):
    """`fastirls.robust_sparse_regression` as an estimator."""

    n_nonzero: int | None = None
    max_iter: int = 200
    _function = fastirls.robust_sparse_regression


class RobustLasso(_Regressor):
    """`fastirls.robust_lasso` as an estimator. ``l1_`` is the penalty that it chose.

    ``Lasso(alpha=a)`` on m rows is ``l1=2 * m * a`` with ``standardize=False``.
    """

    l1: ArrayLike | None = None
    l2: float = 0.0
    standardize: bool = True
    max_iter: int = 1000
    _function = fastirls.robust_lasso

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Set ``l1_``, which is None for several targets, and what every regressor sets."""
        super().fit(X, y, sample_weight)
        self.l1_ = getattr(self.result_, "l1", None)
        return self
