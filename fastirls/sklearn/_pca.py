"""Robust principal components as a transformer."""

from dataclasses import field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

import fastirls

from .._input.options import check_flag
from ._base import Estimator, aligned, stated_share, validated


def _pca(X: Any, *, whiten: bool = False, contamination: Any = "auto", **options: Any) -> fastirls.PCAResult:
    check_flag("whiten", whiten)
    return fastirls.robust_pca(X, contamination=stated_share(contamination), **options)


class RobustPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """`fastirls.robust_pca` as a transformer, with the names of scikit-learn's ``PCA``.

    With `whiten`, the inliers' coordinates have variance 1.
    """

    n_components: int = field(default=2, kw_only=False)
    whiten: bool = False
    contamination: Any = "auto"
    max_iter: int = 50
    _function = _pca

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Set ``components_``, ``explained_variance_``, ``explained_variance_ratio_``, ``mean_`` and ``outliers_``."""
        checked = validated(self, X, ensure_min_samples=2)
        self._run(X, checked, **aligned(X, checked.shape[0], sample_weight=sample_weight))
        self.mean_ = self.result_.mean
        self.components_ = self.result_.components
        self.explained_variance_ = self.result_.explained_variance
        self.explained_variance_ratio_ = self.result_.explained_variance_ratio
        self.n_components_ = len(self.components_)
        self._n_features_out = self.n_components_
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return each row's coordinates on the components."""
        checked = self._new_data(X)
        return np.asarray(self.result_.transform(checked) / self._units())

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Return the points of the components' span that have these coordinates."""
        check_is_fitted(self)
        return np.asarray(check_array(X) * self._units() @ self.components_ + self.mean_)

    def _units(self) -> np.ndarray:
        variances = self.explained_variance_
        return np.sqrt(np.where((variances > 1e-12 * variances[0]) & self.whiten, variances, 1.0))
