"""What `curve_fit` returns."""

import copy
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._input.missing import describe_missing
from ..._runtime.settings import entry_point
from ..._storage.dense import DenseRows
from ..._storage.rows import Rows
from .._inference.result import Predicted, RegressionResult
from .function import Function, Points


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CurveResult(RegressionResult):
    """A `RegressionResult` that also unpacks and indexes as SciPy's ``(popt, pcov)``.

    Its `names` are those of f's parameters, and its methods take xdata in place of X. Errors and intervals are those of
    the model that is linear about the fit. After a fit with `sigma`, `scale` is in units of sigma, and
    `predict_interval` takes ``sample_weight=1 / sigma**2`` for the new points.

    A pickle holds f by its name, as Python does. If it cannot, as for a lambda, the copy can do all but predict.
    """

    __module__ = "fastirls"  # pickles name the public path, which outlives any layout

    _function: dict[str, Any] | bytes | None  # the fields of a Function without its points; bytes once it is pickled
    _axis: int | None  # along which the points of xdata ran

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[k] for k in range(2))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, k: Any) -> Any:
        if isinstance(k, slice):
            return tuple(self)[k]
        if range(2)[k] == 0:
            return self.params.copy()
        return np.full((len(self.params),) * 2, np.nan) if self.cov_type is None else self.cov_params()

    @entry_point
    def predict(self, xdata: Any) -> np.ndarray:  # type: ignore[override]
        """Return ``f(xdata, *params)``. A missing cell is an error, unless the fit had ``nan_policy="omit"``."""
        return self._at(xdata, self._nan_policy)(self.params)

    def _fields(self) -> dict[str, Any]:
        try:  # only now, so that a program without f can still open the result
            fields = pickle.loads(self._function) if isinstance(self._function, bytes) else self._function
        except (AttributeError, ImportError) as error:
            raise ValueError(f"this result's f cannot be found ({error}); call f(xdata, *result.params)") from error
        if fields is None:
            raise ValueError("this result's f could not be pickled, as a lambda cannot; call f(xdata, *result.params)")
        return dict(fields, steps=fields["steps"].copy())

    def _points(self, xdata: Any) -> Points:
        return Points.read(xdata, axis=self._axis, keeps_series=self._fields().get("keeps_series", False))

    def _at(self, xdata: Any, nan_policy: str) -> Function:
        points = self._points(xdata)
        cells = points.cells
        if nan_policy == "raise" and len(places := np.argwhere(~np.isfinite(cells))):
            raise ValueError(describe_missing("xdata", cells[tuple(places[0])], places[0, 0], ""))
        return Function(points=points, **self._fields())

    def _read(self, X: Any, among: np.ndarray | None) -> tuple[Any, dict[str, Any]]:
        return X, {}

    def _fitted(self, X: Any, nan_policy: str) -> tuple[Rows, np.ndarray]:
        function = self._at(X, nan_policy)
        values = function(self.params)
        if not (is_finite := np.isfinite(values)).any():
            return DenseRows(np.zeros((len(values), len(self.params)))), values
        return DenseRows(function.tangent(self.params, values, is_finite, central=True)), values

    def _variable(self, X: Any, predicted: Predicted) -> tuple[str, np.ndarray] | None:
        x = self._points(X).x
        return (str(getattr(X, "name", None) or "x"), x) if isinstance(x, np.ndarray) and x.ndim == 1 else None

    def _curve(self, x: np.ndarray) -> np.ndarray:
        return self.predict(x)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        try:
            state["_function"] = pickle.dumps(self._function) if isinstance(self._function, dict) else self._function
        except (pickle.PicklingError, AttributeError, TypeError):
            state["_function"] = None
        return state

    def __deepcopy__(self, memo: dict[int, Any]) -> "CurveResult":
        """Unlike a pickle, it keeps any f."""
        return CurveResult(**copy.deepcopy(vars(self), memo))
