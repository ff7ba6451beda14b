"""Estimators of means and covariances, and the outlier detector that rests on them."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.special import chdtri
from sklearn.base import OutlierMixin
from sklearn.covariance import EmpiricalCovariance
from sklearn.metrics import accuracy_score

import fastirls

from .._input.options import check_flag, check_number
from ..estimation._mean.spectral import MeanMethod
from ._base import Estimator, aligned, stated_share, validated

_FARTHEST = 1e300  # stands for an infinite squared distance, which scikit-learn's metrics refuse


class _Locator(Estimator):
    contamination: Any = "auto"

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Set ``location_``, ``weights_``, ``outliers_``, ``n_iter_`` and ``result_``. `y` is ignored."""
        checked = validated(self, X, ensure_min_samples=2)
        self._run(X, checked, **aligned(X, checked.shape[0], sample_weight=sample_weight))
        self.location_ = self.result_.mean
        return self


def _mean(X: Any, *, contamination: Any = "auto", **options: Any) -> fastirls.MeanResult:
    return fastirls.robust_mean(X, contamination=stated_share(contamination), **options)


class RobustMean(_Locator):
    """`fastirls.robust_mean` as an estimator. ``contamination="auto"`` leaves the share unstated."""

    covariance: ArrayLike | None = None
    method: MeanMethod = "auto"
    max_iter: int = 200
    _function = _mean


def _covariance(
    X: Any,
    *,
    contamination: Any = "auto",
    support_fraction: float | None = None,
    assume_centered: bool = False,
    store_precision: bool = True,
    max_iter: int = 50,
    rng: Any = 0,
    sample_weight: Any = None,
    reweight: bool = True,
) -> fastirls.CovarianceResult:
    """The fit that the parameters of scikit-learn's robust covariances ask for."""
    check_flag("store_precision", store_precision)
    n, d = X.shape
    if check_flag("assume_centered", assume_centered):
        if scipy.sparse.issparse(X):
            X = scipy.sparse.vstack([X, -X])
        else:
            X = np.asarray(X, float)
            X = np.vstack([X, -X])
        sample_weight = None if sample_weight is None else np.tile(sample_weight, 2)
    options = {"sample_weight": sample_weight, "max_iter": max_iter, "rng": rng}
    if support_fraction is None:
        fit = fastirls.robust_covariance(X, contamination=stated_share(contamination), **options)
    else:
        trimmed = 1 - check_number("support_fraction", support_fraction, 0.5, np.nextafter(1, 2))
        fit = fastirls.mcd_covariance(
            X, contamination=None if trimmed == 0.5 else trimmed, reweight=reweight, **options
        )
    if not assume_centered:
        return fit
    halves = {name: getattr(fit, name)[:n] for name in ("outliers", "scores", "distances")}
    return replace(fit, mean=np.zeros(d), weights=fit.weights[:n] + fit.weights[n:], **halves)


class RobustCovariance(_Locator, EmpiricalCovariance):
    """`fastirls.robust_covariance` as an estimator, with the parameters, attributes and methods of ``MinCovDet``.

    A `support_fraction`, from 0.5 to 1, chooses `fastirls.mcd_covariance` on that share of the rows instead.
    With `assume_centered`, each row is fitted together with its negative. ``raw_location_``, ``raw_covariance_`` and
    ``raw_support_`` are the MCD's before it is reweighted; the default has no such stage, so they are its final fit.
    """

    max_iter: int = 50
    support_fraction: float | None = None
    assume_centered: bool = False
    store_precision: bool = True
    _function = _covariance

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Set ``covariance_``, ``precision_``, ``support_`` and ``dist_``, and what `RobustMean` sets."""
        raw = None
        if self.support_fraction is not None:
            self._run(X, validated(self, X), sample_weight=sample_weight, reweight=False)
            raw = self.result_
        super().fit(X, sample_weight=sample_weight)
        raw = raw or self.result_
        self.raw_location_ = raw.mean
        self.raw_covariance_ = raw.covariance
        self.raw_support_ = raw.weights > 0
        self.covariance_ = self.result_.covariance
        self.precision_ = self.get_precision() if self.store_precision else None
        self.support_ = self.weights_ > 0
        self.dist_ = _squared(self.result_.distances)
        return self

    def get_precision(self) -> np.ndarray:
        """Return the inverse of ``covariance_``; if that is singular, the inverse within its span."""
        deviations = np.sqrt(self.covariance_.diagonal())
        units = np.outer(*[np.where(deviations > 0, deviations, 1.0)] * 2)  # so that no column's unit matters
        return np.asarray(np.linalg.pinv(self.covariance_ / units, hermitian=True) / units)

    def mahalanobis(self, X: ArrayLike) -> np.ndarray:
        """Return each row's squared Mahalanobis distance from ``location_``, which is infinite off a singular fit."""
        checked = self._new_data(X)
        return _squared(self.result_.distance(checked))

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the rows' mean Gaussian log likelihood."""
        squares = self.mahalanobis(X)
        return float(-(squares.mean() + np.linalg.slogdet(2 * np.pi * self.covariance_)[1]) / 2)


def _squared(distances: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.square(distances)


def _envelope(X: Any, *, contamination: Any = 0.1, **options: Any) -> fastirls.CovarianceResult:
    if stated_share(contamination) is None:
        return _covariance(X, **options)
    share = check_number("contamination", contamination, 0, np.nextafter(0.5, 1))
    return _covariance(X, contamination=min(share, 0.49), **options)


class RobustEnvelope(OutlierMixin, RobustCovariance):
    """An outlier detector on `RobustCovariance`, with the parameters, attributes and methods of ``EllipticEnvelope``.

    As there, `predict` flags the `contamination` share of the training rows that lies farthest. With
    ``contamination="auto"`` it flags what lies beyond both the farthest row that the fit kept and the distance
    that one Gaussian row in a thousand exceeds. It goes by distance alone: a tight cluster of ordinary norm is in
    ``outliers_``, but may not be flagged.
    """

    contamination: Any = 0.1
    _function = _envelope

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Set ``offset_``, and what `RobustCovariance` sets."""
        super().fit(X, sample_weight=sample_weight)
        if stated_share(self.contamination) is None:
            limit = max(self.dist_[self.support_].max(), chdtri(self.n_features_in_, 0.001))
        else:
            weighing: dict[str, Any] = {"weights": np.asarray(sample_weight, float), "method": "inverted_cdf"}
            # However many rows lie off a singular fit, they are flagged.
            squares = np.minimum(self.dist_, self.dist_[self.dist_ < _FARTHEST].max())
            limit = np.quantile(squares, 1 - self.contamination, **({} if sample_weight is None else weighing))
        self.offset_ = -float(limit)
        return self

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return each row's negated squared Mahalanobis distance, which is -1e300 off a singular fit."""
        return -np.minimum(self.mahalanobis(X), _FARTHEST)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return ``score_samples(X) - offset_``, which is negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return -1 for each outlier, and 1 for each other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def score(self, X: ArrayLike, y: Any, sample_weight: ArrayLike | None = None) -> float:  # type: ignore[override]
        """Return the accuracy of `predict` against the labels `y`."""
        return float(accuracy_score(y, self.predict(X), sample_weight=sample_weight))
