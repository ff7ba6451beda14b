"""Generalised linear models, and the classifier."""

import itertools
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

import fastirls

from .._ending import Flag, has_converged
from .._runtime.warnings import ConvergenceWarning, collected, warn
from ..regression.glm.families import FamilyName, LinkName
from ..regression.glm.robust.fit import RobustFamily
from ._base import Estimator, aligned, allowing_one_hot, check_pairing, validated

_OF_REJECTIONS = Flag.OVER_CONTAMINATION | Flag.DISTINCT_GROUP | Flag.RIVAL_IF_CORRUPT  # `glm` repeats the others


class _Generalised(RegressorMixin, Estimator):
    family: Any
    link: LinkName | None = None
    l1: float = 0.0
    l2: float = 0.0
    fit_intercept: bool = True
    tol: float | None = None
    _has_trials = False

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Self:
        """Set ``coef_``, ``intercept_``, ``dispersion_``, ``weights_``, ``outliers_``, ``n_iter_`` and ``result_``."""
        checked, targets = validated(self, X, y, y_numeric=True, ensure_min_samples=2)
        per_row = aligned(X, len(targets), y, sample_weight=sample_weight, offset=offset, trials=trials)
        with allowing_one_hot(self, checked):
            self._run(X, checked, targets, **per_row)
            self.coef_ = self.result_.coef
        self.intercept_ = self.result_.intercept
        self.dispersion_ = self.result_.dispersion
        self._has_trials = trials is not None
        return self

    def predict(self, X: ArrayLike, *, offset: ArrayLike | None = None, trials: ArrayLike | None = None) -> np.ndarray:
        """Return each row's mean, in the units of y. A fit with `offset` or `trials` needs those of the new rows."""
        checked = self._new_data(X)
        if trials is None and self._has_trials:
            raise ValueError("the fit had trials, so it needs those of the new rows; trials=1 gives probabilities")
        per_row = aligned(X, checked.shape[0], offset=offset, trials=trials)
        # A fold may lack a level, and a scorer needs a number for its rows all the same.
        return np.asarray(replace(self.result_, _null=None).predict(checked, **per_row))

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> float:
        """Return the R squared of `predict`."""
        predicted = self.predict(X, offset=offset, trials=trials)
        weights = aligned(X, len(predicted), y, sample_weight=sample_weight, offset=offset, trials=trials)[
            "sample_weight"
        ]
        if self.result_.classes is not None:
            y = np.asarray(y) == self.result_.classes[1]
        return float(r2_score(y, predicted, sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family != "gaussian"
        return tags


class GLM(_Generalised):
    """`fastirls.glm` as a regressor."""

    family: FamilyName = "gaussian"
    power: float = 1.5
    max_iter: int = 200
    _function = fastirls.glm


class RobustGLM(_Generalised):
    """`fastirls.robust_glm` as a regressor."""

    family: RobustFamily = "poisson"
    contamination: float | None = None
    max_iter: int = 500
    _function = fastirls.robust_glm


class RobustLogisticRegression(ClassifierMixin, Estimator):
    """`fastirls.robust_glm` as a classifier. With more than two classes it fits each against the rest.

    The rows are then weighed first, by a robust fit to each pair of classes, and each row keeps its least weight.

    `l1` and `l2` are added to the deviance, so scikit-learn's ``C`` is ``l2=1 / C``. Without either, classes that a
    plane separates draw a `fastirls.ConvergenceWarning`. `class_weight` is a dict by class, or "balanced". It weighs
    the fit, but has no say in which rows are rejected.
    """

    contamination: float | None = None
    l1: float = 0.0
    l2: float = 0.0
    class_weight: dict[Any, float] | Literal["balanced"] | None = None
    fit_intercept: bool = True
    max_iter: int = 500
    tol: float | None = None
    _function = fastirls.robust_glm

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Set ``classes_``, ``coef_``, ``intercept_``, ``weights_``, ``outliers_``, ``n_iter_`` and ``result_``.

        With more than two classes ``result_`` is a tuple of the weighted fits.
        """
        given = y
        checked, y = validated(self, X, y, ensure_min_samples=2)
        sample_weight = aligned(X, len(y), given, sample_weight=sample_weight)["sample_weight"]
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has one class, {self.classes_[0]!r}, but a classifier needs at least two")
        counts = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
        with allowing_one_hot(self, checked):
            if len(self.classes_) == 2 and self.class_weight is None:
                self._run(X, checked, codes, sample_weight=sample_weight, family="binomial")
                fits = [self.result_]
            else:
                self._weigh_by_pairs(checked, codes, counts)
                fits = self._fit_against_rest(checked, y, codes, counts * self.weights_)
                self.result_ = fits[0] if len(fits) == 1 else tuple(fits)
            self.coef_ = np.array([fit.coef for fit in fits])
        self.intercept_ = np.array([fit.intercept for fit in fits])
        self.n_iter_ = np.array([fit.n_iter for fit in fits])
        return self

    def _fit_against_rest(self, X: Any, y: np.ndarray, codes: np.ndarray, counts: np.ndarray) -> list[Any]:
        options = {name: getattr(self, name) for name in ("l1", "l2", "fit_intercept", "max_iter", "tol")}
        options["weight_type"] = "frequency" if self.class_weight is None else "sampling"
        if self.class_weight == "balanced":  # among the rows that are kept
            totals = np.bincount(codes, counts)
            factors = totals.mean() / np.where(totals > 0, totals, np.inf)
        else:
            factors = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        targets = range(len(self.classes_) == 2, len(self.classes_))
        return [
            fastirls.glm(X, codes == k, family="binomial", sample_weight=counts * factors[codes], **options)
            for k in targets
        ]

    def _weigh_by_pairs(self, X: Any, codes: np.ndarray, counts: np.ndarray) -> None:
        """A class between two others is no logistic model against the rest, and its neighbours would be rejected."""
        weights = np.ones(len(codes))
        outliers = np.zeros(len(codes), bool)
        for pair in itertools.combinations(range(len(self.classes_)), 2):
            rows = np.flatnonzero(np.isin(codes, pair) & (counts > 0))
            if len(np.unique(codes[rows])) < 2:
                continue
            with collected() as caught:
                self._run(None, X[rows], codes[rows] == pair[1], sample_weight=counts[rows], family="binomial")
            for flag, text in caught:
                if flag & _OF_REJECTIONS:
                    warn(text, UserWarning if has_converged(flag) else ConvergenceWarning, flag)
            weights[rows] = np.minimum(weights[rows], self.weights_)
            outliers[rows] |= self.outliers_
        self.weights_ = weights * (counts > 0)
        self.outliers_ = outliers

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of rows whose class is predicted."""
        check_pairing(X, y=y, sample_weight=sample_weight)
        return float(super().score(X, y, sample_weight))

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the log odds of the second class; or with more classes, of each against the rest."""
        scores = self._new_data(X) @ self.coef_.T + self.intercept_
        return np.asarray(scores[:, 0] if len(self.classes_) == 2 else scores)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probability of each of ``classes_`` for a row that is not mislabelled."""
        scores = self.decision_function(X)
        return np.asarray(expit(np.outer(scores, [-1, 1])) if scores.ndim == 1 else softmax(log_expit(scores), axis=1))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the likeliest class."""
        scores = self.decision_function(X)
        return np.asarray(self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)])
