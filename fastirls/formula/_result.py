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
from ..regression.instruments.result import InstrumentalResult
from ..regression.quantile.process import QuantileProcessResult
from ..regression.sparse.lasso import LassoResult


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FormulaResult(RegressionResult):
    """A `RegressionResult` whose methods take a table like the fit's `data` in place of X.

    That table also gives the absorbed factors, the offset and the trials. `wald_test` takes the formula's terms, such
    as ``"region"`` or ``"age:sex"``. Its pickle holds the levels, what the transforms have learnt, and the caller's
    functions that the formula names. A contrast of levels that the data cannot estimate has NaN for its error,
    and for its estimate in `summary` and `to_frame`.

    Attributes
    ----------
    formula : str
    """

    __module__ = "fastirls.formula"  # pickles name the public path, which outlives any layout

    formula: str
    _design: dict[str, Any]  # the fields of a Design
    _is_lost: np.ndarray | None = None  # a mask of the contrasts that the data cannot estimate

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
        return self._mean(self._predicted(dict.fromkeys(self._design["roles"], x)).fitted)

    def _estimates(self) -> np.ndarray:
        return self.params if self._is_lost is None else np.where(self._is_lost, np.nan, self.params)

    def _column_for(self, option: str, X: Any, values: Any) -> Any:
        from ._table import DataSource

        name = self._design.get("columns", {}).get(option)
        return X[name] if values is None and name in DataSource(X).positions else values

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
class FormulaInstrumentalResult(FormulaResult, InstrumentalResult):
    """An `InstrumentalResult` that is a `FormulaResult` too."""

    __module__ = "fastirls.formula"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FormulaLassoResult(FormulaResult, LassoResult):
    """A `LassoResult` that is a `FormulaResult` too."""

    __module__ = "fastirls.formula"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FormulaBatchResult(BatchResult):
    """A `BatchResult` whose `predict` takes a table like the fit's `data`, and reads each row's group from it.

    A contrast with a level that a group lacks is NaN in `params`, as is a column that is collinear in the group.

    Attributes
    ----------
    formula : str
    """

    __module__ = "fastirls.formula"

    formula: str
    _design: dict[str, Any]
    _response: str | None = None
    _params: np.ndarray | None = None  # one solution for each fit, if `params` has lost contrasts

    def _read(self, X: Any) -> tuple[Any, dict[str, Any]]:
        require("formulaic", "formula")
        from ._design import Design

        arrays = Design(**self._design).arrays(X, self._nan_policy)
        if "by" in arrays.options:
            arrays.options["groups"] = arrays.options.pop("by")
        return arrays.X, arrays.options

    def _single(self, k: int) -> RegressionResult:
        from ._design import Design

        design = vars(Design(**self._design).of_one_group())
        return with_formula(super()._single(k), formula=self.formula, _design=design, _response=self._response)

    def _solutions(self) -> np.ndarray:
        return self.params if self._params is None else self._params


# A kind of result with methods of its own needs a twin that inherits from FormulaResult too.
_TWINS: dict[type, type[FormulaResult]] = {
    RegressionResult: FormulaResult,
    GLMResult: FormulaGLMResult,
    InstrumentalResult: FormulaInstrumentalResult,
    LassoResult: FormulaLassoResult,
}


def with_formula(fit: Any, **fields: Any) -> Any:
    """A solver's result, as one that reads tables through the formula."""
    if isinstance(fit, list):
        return [with_formula(each, **fields) for each in fit]
    if isinstance(fit, BatchResult):
        if fit._nulls:
            nulls = fit._null_matrix()
            is_lost = _lost_contrasts(nulls, fit.fit_intercept, fields["_design"]) | ((nulls != 0) & (fit.params == 0))
            fields |= {
                name: np.where(is_lost, np.nan, getattr(fit, name)) for name in ("params", "_stderr", "_test_stderr")
            }
            fields["_params"] = fit.params
        return FormulaBatchResult(**vars(fit) | fields)
    if isinstance(fit, QuantileProcessResult):
        return replace(fit, fits=tuple(with_formula(each, **fields) for each in fit.fits))
    if not isinstance(fit, RegressionResult):
        raise TypeError(f"solver must return the result of a regression, not {type(fit).__name__}")
    if fit._null is not None:
        fields["_is_lost"] = is_lost = _lost_contrasts(fit._null[0], fit.fit_intercept, fields["_design"])
        if not isinstance(fit._inference, str):
            errors = {name: np.where(is_lost, np.nan, fit._inference[name]) for name in ("stderr", "test_stderr")}
            fields["_inference"] = fit._inference | errors
    twin = next(_TWINS[kind] for kind in type(fit).__mro__ if kind in _TWINS)
    return twin(**vars(fit) | fields)


def _lost_contrasts(nulls: np.ndarray, has_intercept: bool, design: dict[str, Any]) -> np.ndarray:
    """Of each null vector's params, those of factors that it moves; and with any of them the intercept.

    Where a numeric column is dropped, the others are those of the model without it, as in R. But the name of a
    contrast states its baseline, which dropping a level would change.
    """
    from ._design import Design

    is_lost = np.zeros(nulls.shape, bool)
    columns = np.array(Design(**design).factor_columns(), np.intp) + has_intercept
    is_lost[..., columns] = nulls[..., columns] != 0
    if has_intercept:
        is_lost[..., 0] = is_lost.any(axis=-1) & (nulls[..., 0] != 0)
    return is_lost
