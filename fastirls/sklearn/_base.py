"""What every estimator shares."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from .._ending import Flag, has_converged
from .._input.alignment import align, check_indexes
from .._input.frames import is_table
from .._runtime.warnings import ConvergenceWarning, collected, warn

_with_parameters = dataclass(eq=False, repr=False, kw_only=True)


def validated(estimator: Any, *arrays: Any, **options: Any) -> Any:
    """`validate_data` for X, or X and y. On its own it would drop a mask, and read the values under it."""
    for name, values in zip("Xy", arrays, strict=False):
        if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
            row = np.argwhere(values.mask)[0, 0]
            raise ValueError(f"{name} has a masked cell in row {row}; drop such rows, or impute the cells")
    return validate_data(estimator, *arrays, accept_sparse=["csr", "csc"], dtype=[np.float64, np.float32], **options)


def check_pairing(X: Any, **per_row: Any) -> None:
    """Refuse pandas indexes that disagree. A transformer numbers the rows of an array from 0, which says nothing."""
    is_renumbered = is_table(X) and np.array_equal(getattr(X, "index", ()), range(len(X)))
    check_indexes(X=None if is_renumbered else X, **per_row)


def aligned(X: Any, n: int, y: Any = None, **per_row: Any) -> dict[str, Any]:
    """The `per_row` options as vectors. scikit-learn converts X and y itself."""
    check_pairing(X, y=y, **per_row)
    given = align(None, n, "raise", **per_row)
    return {name: getattr(given, name) for name in per_row}


@contextlib.contextmanager
def allowing_one_hot(estimator: Any, X: Any) -> Iterator[None]:
    """A pipeline's encoder keeps every level, so the dummy that the intercept makes redundant is no news."""
    caught: list[tuple[int, str]] = []
    try:
        with collected() as caught:
            yield
    finally:
        for flag, text in caught:
            if not (flag == Flag.COLLINEAR and hasattr(estimator, "coef_") and _drops_only_dummies(estimator.coef_, X)):
                warn(text, UserWarning if has_converged(flag) else ConvergenceWarning, flag)


def _drops_only_dummies(coef: np.ndarray, X: Any) -> bool:
    """Whether each column of coefficient 0 has two values, or is the zeros of a level that this fold lacks."""
    for j in np.flatnonzero((np.atleast_2d(coef) == 0).all(axis=0)):
        column = X[:, [j]].toarray() if hasattr(X, "toarray") else X[:, j]
        if column.any() and len(np.unique(column)) != 2:
            return False
    return True


@dataclass_transform(kw_only_default=True)
@_with_parameters
class Estimator(BaseEstimator):
    """The annotated attributes of this package's subclasses become their parameters."""

    random_state: Any = 0

    _function: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("fastirls.sklearn."):
            _with_parameters(cls)
            cls.__module__ = "fastirls.sklearn"  # pickles name the public path, which outlives any layout

    def _run(self, given: Any, X: Any, *arguments: Any, **options: Any) -> None:
        self.result_ = self._call(type(self)._function, given, X, *arguments, **options)
        self.weights_ = self.result_.weights
        self.outliers_ = self.result_.outliers
        self.n_iter_ = self.result_.n_iter

    def _new_data(self, X: Any) -> Any:
        check_is_fitted(self)
        return validated(self, X, reset=False)

    def _call(self, function: Callable[..., Any], given: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        """Fit the validated X. A data frame is passed as `given`, so that its names reach warnings."""
        options |= self.get_params(deep=False)
        options.pop("class_weight", None)  # the classifier applies it itself
        seed = options.pop("random_state")
        options["rng"] = seed.randint(2**31 - 1) if isinstance(seed, np.random.RandomState) else seed
        is_plain = is_table(given) and np.asarray(given).dtype.kind in "biuf"
        return function(given if is_plain else X, *arguments, **options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def stated_share(contamination: Any) -> Any:
    """scikit-learn's "auto" is the functions' None, which adapts."""
    return None if isinstance(contamination, str) and contamination == "auto" else contamination
