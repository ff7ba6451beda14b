"""Robust principal components as a transformer."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

import fastirls

from .._input.options import check_flag
from ._base import CHECKS, Estimator, check_pairing, validated


def _pca(X: Any, *, whiten: bool = False, **options: Any) -> fastirls.PCAResult:
    check_flag("whiten", whiten)
    return fastirls.robust_pca(X, **options)


@dataclass(eq=False, repr=False)
class RobustPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """`fastirls.robust_pca` as a transformer, with the names of scikit-learn's ``PCA``.

    With `whiten`, the inliers' coordinates have variance 1.
    """

    n_components: int = 2
    _: KW_ONLY
    whiten: bool = False
    contamination: float | None = None
    max_iter: int = 50
    _function = _pca

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Set ``components_``, ``explained_variance_``, ``explained_variance_ratio_``, ``mean_`` and ``outliers_``."""
        check_pairing(X, sample_weight=sample_weight)
        self._run(X, validated(self, X, ensure_min_samples=2, **CHECKS), sample_weight=sample_weight)
        self.mean_ = self.result_.mean
        self.components_ = self.result_.components
        self.explained_variance_ = self.result_.explained_variance
        self.explained_variance_ratio_ = self.result_.explained_variance_ratio
        self.n_components_ = self._n_features_out = len(self.components_)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return each row's coordinates on the components."""
        check_is_fitted(self)
        return np.asarray(self.result_.transform(validated(self, X, reset=False, **CHECKS)) / self._units())

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Return the points of the components' span that have these coordinates."""
        check_is_fitted(self)
        return np.asarray(check_array(X) * self._units() @ self.components_ + self.mean_)

    def _units(self) -> np.ndarray:
        variances = self.explained_variance_
        return np.sqrt(np.where((variances > 1e-12 * variances[0]) & self.whiten, variances, 1.0))
