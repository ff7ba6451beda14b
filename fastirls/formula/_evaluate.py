"""The value of an expression: columns of numbers, or a label for each row."""

import ast
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from formulaic import FactorValues
from formulaic.utils.cast import as_columns
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval

from .._input.arrays import real_values
from .._input.periods import Panel
from ._expressions import LABELS, analyse, is_name, is_plain, label
from ._lags import calls_lag, lag
from ._mistakes import check_text
from ._table import as_series, kind_of, take_rows

RowIndex = np.ndarray | slice
ALL = slice(None)


@dataclass(frozen=True)
class Numbers:
    cells: np.ndarray  # (n, k)
    names: list[str]
    redundant: int | None = None  # if the columns span the intercept, the one to drop beside it

    def is_missing(self) -> np.ndarray:
        return ~np.isfinite(self.cells).all(axis=1)

    def spread(self, rows: np.ndarray, n: int) -> "Numbers":
        """As these rows of n. The others are missing."""
        cells = np.full((n, len(self.names)), np.nan, order="F")
        cells[rows] = self.cells
        return replace(self, cells=cells)


@dataclass(frozen=True)
class Categories:
    cells: pd.Series
    encoder: Any = None  # formulaic's, if the expression chose contrasts
    spans_intercept: bool = True

    def is_missing(self) -> np.ndarray:
        return self.cells.isna().to_numpy()

    def spread(self, rows: np.ndarray, n: int) -> "Categories":
        return replace(self, cells=self.cells.astype("category").set_axis(rows).reindex(range(n)))


Values = Numbers | Categories


@dataclass(frozen=True)
class Evaluator:
    """Evaluates expressions on rows of a table. Transforms such as `center` learn once, and keep that in `state`."""

    table: dict[str, pd.Series]
    namespace: dict[str, Any]
    state: dict[str, Any]
    panel: Panel | None = None  # for `lag`

    @property
    def n(self) -> int:
        return len(next(iter(self.table.values())))

    def columns_of(self, expression: str) -> list[str]:
        return [name for name in analyse(expression).variables if name in self.table]

    def __call__(self, expression: str, rows: RowIndex = ALL, as_labels: bool = False) -> Values:
        as_labels |= expression.startswith(LABELS)
        columns = {name: take_rows(self.table[name], rows) for name in self.columns_of(expression)}
        try:
            values = self._with_lags(expression, columns, rows, as_labels)
        except Exception as error:
            for name, column in columns.items():
                if kind_of(column) == "text":
                    check_text(name, column)
            if is_name(expression):
                raise
            raise ValueError(f"{label(expression)} cannot be evaluated: {type(error).__name__}: {error}") from error
        n = len(range(self.n)[rows] if isinstance(rows, slice) else rows)
        if len(values.cells) != n:
            raise ValueError(f"{label(expression)} has {len(values.cells)} values for {n} rows")
        return values

    def _with_lags(self, expression: str, columns: dict[str, pd.Series], rows: RowIndex, as_labels: bool) -> Values:
        """A comparison would make False of a missing lag. Its row stays missing, unless the code deals with that."""
        if not (calls_lag(expression) and self.namespace["lag"] is lag):
            return self._without_overflow(expression, columns, as_labels)
        panel = None if self.panel is None else self.panel.take(rows)
        holes = []

        def noted(*arguments: Any, **options: Any) -> Any:
            lagged = lag(*arguments, panel=panel, **options)
            holes.append(np.asarray(pd.isna(lagged)).reshape(len(lagged), -1).any(axis=1))
            return lagged

        values = replace(self, namespace=self.namespace | {"lag": noted})._without_overflow(
            expression, columns, as_labels
        )
        if not analyse(expression).has(ast.Compare) or re.search(r"fillna|isna|isnull|notna|nan_to_num", expression):
            return values
        known = np.flatnonzero(~np.any(holes, axis=0))
        cells = values.cells[known] if isinstance(values, Numbers) else values.cells.iloc[known]
        return replace(values, cells=cells).spread(known, len(values.cells))

    def _without_overflow(self, expression: str, columns: dict[str, pd.Series], as_labels: bool) -> Values:
        """Arithmetic is done on floats. Labels, and code that refuses floats, get the integers themselves."""
        code = analyse(expression)
        kinds = "iu" if code.has(ast.Subscript) else "biu"  # in x[mask], floats would be read as positions
        whole = [name for name, column in columns.items() if column.dtype.kind in kinds]
        if not whole or is_plain(expression):
            return self._evaluate(expression, columns, as_labels)
        floats = columns | {name: columns[name].astype(np.float64) for name in whole}
        try:
            values = self._evaluate(expression, floats, as_labels)
            if isinstance(values, Numbers):
                return values
        except (TypeError, ValueError, LookupError):
            pass
        if not code.has(ast.Mult, ast.Pow):
            return self._evaluate(expression, columns, as_labels)
        unbounded = {name: columns[name].astype(object) for name in whole if columns[name].dtype != bool}
        try:
            return self._evaluate(expression, columns | unbounded, as_labels)
        except (TypeError, AttributeError, LookupError):  # most of NumPy's functions refuse Python's integers
            return self._evaluate(expression, columns, as_labels)

    def _evaluate(self, expression: str, columns: dict[str, pd.Series], as_labels: bool) -> Values:
        if is_name(expression):
            found = columns[label(expression)] if columns else self.namespace[label(expression)]
        else:
            # Copies, because the code may write to them, and they share memory with the caller's table.
            copies = {name: column.reset_index(drop=True).copy() for name, column in columns.items()}
            names = LayeredMapping(LayeredMapping(copies, name="data"), self.namespace)
            found = stateful_eval(label(expression), names, None, self.state, None)
        return _as_values(found, label(expression), as_labels)


def _as_values(found: Any, name: str, as_labels: bool) -> Values:
    wrapped: Any = FactorValues(found.toarray() if scipy.sparse.issparse(found) else found)
    facts = wrapped.__formulaic_metadata__
    if facts.kind.value == "categorical":
        return Categories(as_series(wrapped.__wrapped__, name), facts.encoder, facts.spans_intercept)
    columns = as_columns(wrapped)
    if isinstance(columns, dict):
        fields = [field for field in columns if not str(field).startswith("__")]
        cells = np.column_stack([real_values(columns[field], name) for field in fields]).astype(np.float64)
        names = [facts.format.format(name=name, field=field) for field in fields]
        return Numbers(cells, names, fields.index(facts.drop_field) if facts.spans_intercept else None)
    series = as_series(wrapped.__wrapped__, name)
    if as_labels or kind_of(series) in ("text", "category", "ordered"):
        return Categories(series)
    if kind_of(series) == "date":
        raise TypeError(f"column {name!r} holds dates or durations; turn them into numbers, such as days")
    return Numbers(real_values(series, name).astype(np.float64, copy=False)[:, None], [name])
