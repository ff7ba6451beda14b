"""What `fit_formula` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._input.arrays import real_values
from .._runtime.extras import require
from ..regression._inference.result import Predicted, RegressionResult
from ..regression.batch.result import BatchResult
from ..regression.glm.result import GLMResult
from ..regression.quantile.process import QuantileProcessResult


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FormulaResult(RegressionResult):
    """A `RegressionResult` whose methods take a table like the fit's `data` in place of X.

    That table also gives the absorbed factors and the offset. `wald_test` takes the formula's terms, such as
    ``"region"`` or ``"age:sex"``. Its pickle holds the levels, what the transforms have learnt, and the caller's
    functions that the formula names.

    Attributes
    ----------
    formula : str
    """

    __module__ = "fastirls.formula"  # pickles name the public path, which outlives any layout

    formula: str
    _design: dict[str, Any]  # the fields of a Design

    def _read(self, X: Any, among: np.ndarray | None) -> tuple[Any, dict[str, Any]]:
        require("formulaic", "formula")
        from ._design import Design

        arrays = Design(**self._design).arrays(X, self._nan_policy, among)
        return arrays.X, arrays.options

    def _variable(self, X: Any, predicted: Predicted) -> tuple[str, np.ndarray] | None:
        from ._table import DataSource

        roles = self._design["roles"]
        is_numeric = [role is not None and role[0] in ("number", "integer") for role in roles.values()]
        if is_numeric != [True] or self._design["sequential"] or self.effects:
            return None
        ((name, column),) = DataSource(X).read(roles).items()
        return name, real_values(column, name).astype(np.float64)

    def _curve(self, x: np.ndarray) -> np.ndarray:
        return self._mean(self._predicted(dict.fromkeys(self._design["roles"], x), None).fitted)

    def _terms(self) -> dict[str, Sequence[int]]:
        require("formulaic", "formula")
        from ._expressions import label

        return {
            ":".join(sorted(map(label, term))): [self.fit_intercept + j for j in columns]
            for term, columns in self._design["term_columns"].items()
        }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FormulaGLMResult(FormulaResult, GLMResult):
    """A `GLMResult` that is a `FormulaResult` too."""

    __module__ = "fastirls.formula"

    def _variable(self, X: Any, predicted: Predicted) -> tuple[str, np.ndarray] | None:
        return None if self._has_offset else super()._variable(X, predicted)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FormulaBatchResult(BatchResult):
    """A `BatchResult` whose `predict` takes a table like the fit's `data`, and reads each row's group from it.

    Attributes
    ----------
    formula : str
    """

    __module__ = "fastirls.formula"

    formula: str
    _design: dict[str, Any]
    _response: str | None = None

    def _read(self, X: Any, groups: Any) -> tuple[Any, Any, np.ndarray | float]:
        require("formulaic", "formula")
        from ._design import Design

        arrays = Design(**self._design).arrays(X, self._nan_policy)
        return arrays.X, arrays.options.get("by") if groups is None else groups, arrays.options.get("offset", 0.0)


# A kind of result with methods of its own needs a twin that inherits from FormulaResult too.
_TWINS: dict[type, type[FormulaResult]] = {RegressionResult: FormulaResult, GLMResult: FormulaGLMResult}


def with_formula(fit: Any, **fields: Any) -> Any:
    """A solver's result, as one that reads tables through the formula."""
    if isinstance(fit, list):
        return [with_formula(each, **fields) for each in fit]
    if isinstance(fit, BatchResult):
        return FormulaBatchResult(**vars(fit) | fields)
    if isinstance(fit, QuantileProcessResult):
        return replace(fit, fits=tuple(with_formula(each, **fields) for each in fit.fits))
    if not isinstance(fit, RegressionResult):
        raise TypeError(f"solver must return the result of a regression, not {type(fit).__name__}")
    twin = next(_TWINS[kind] for kind in type(fit).__mro__ if kind in _TWINS)
    return twin(**vars(fit) | fields)
