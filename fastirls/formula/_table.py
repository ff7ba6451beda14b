"""Columns from any kind of table, as pandas series of a few plain types."""

from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .._input.alignment import check_indexes
from .._input.arrays import real_values
from .._input.frames import is_lazy, is_table, select_columns, table_columns, wrapped
from .._input.labels import factorise, find_levels
from ._mistakes import MixedColumnError, lacking

# A column at the fit: "integer", "number", "boolean" or "date"; or "text", "category" or "ordered", with levels.
Role = tuple[str, list[Any]]


class DataSource:
    """The user's table. Only the columns that a formula needs are read."""

    def __init__(self, data: Any, **options: Any) -> None:
        """The `options` that have an index must share the table's."""
        if not (is_table(data) or isinstance(data, Mapping)):
            raise TypeError(f"a formula needs a data frame or a dict of columns, not {type(data).__name__}")
        self._data = data
        self._options = options
        self._keys = table_columns(data) if is_table(data) else list(data)
        self.positions: dict[str, list[int]] = {}
        for position, key in enumerate(self._keys):
            self.positions.setdefault(str(key), []).append(position)

    def read(self, names: Iterable[str]) -> dict[str, pd.Series]:
        """With no names it reads the first column, which gives the number of rows."""
        wanted = list(dict.fromkeys(names)) or list(self.positions)[:1]
        if missing := [name for name in wanted if name not in self.positions]:
            raise ValueError(lacking(missing, self.positions))
        if repeated := [name for name in wanted if len(self.positions[name]) > 1]:
            raise ValueError(f"the column names {repeated} are repeated in the data")
        positions = [self.positions[name][0] for name in wanted]
        if is_lazy(self._data):  # in one evaluation, since another could order the rows otherwise
            return DataSource(select_columns(self._data, positions).compute(), **self._options).read(wanted)
        given = {name: self._data[self._keys[position]] for name, position in zip(wanted, positions, strict=True)}
        check_indexes(data=given if isinstance(self._data, Mapping) else self._data, **self._options)
        columns = {name: as_series(column, f"column {name!r}") for name, column in given.items()}
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"the columns differ in length: {lengths}" if lengths else "the data have no columns")
        return columns


def as_series(column: Any, name: str) -> pd.Series:
    """Numbers as float64, int64 or bool, however they are held. The last two are nullable if a cell is missing."""
    if isinstance(getattr(column, "dtype", None), pd.ArrowDtype):
        column = column.array.__arrow_array__()
    if not hasattr(column, "iloc") and isinstance(series := wrapped(column), nw.Series):
        column = _as_pandas(series)
    if not pd.api.types.is_list_like(column, allow_sets=False) or getattr(column, "ndim", 1) != 1:
        raise ValueError(f"{name} must be a vector with a cell for each row, not {column!r:.40}")
    if isinstance(column, np.ndarray) and not column.dtype.isnative:
        column = column.astype(column.dtype.newbyteorder("="))
    series = pd.Series(column, copy=False).reset_index(drop=True)
    if isinstance(column, list) and series.dtype == np.float64 and series.hasnans:  # None makes floats of integers
        series = pd.Series(column, dtype=object)
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()

    kind = series.dtype.kind
    if series.dtype == object:
        held = pd.api.types.infer_dtype(series)
        if held == "integer" and series.dropna().abs().max() < 2**63:
            kind = "i"
        elif held in ("integer", "floating", "mixed-integer-float", "decimal", "empty", "complex"):
            kind = "f"
        elif held == "boolean":
            kind = "b"
    if kind in "fc":
        return pd.Series(real_values(series, name).astype(np.float64, copy=False), copy=False)
    if kind == "b":
        return series.astype("boolean" if series.hasnans else bool)
    if kind == "i" or (kind == "u" and not (series >= 2**63).any()):
        return series.astype("Int64" if series.hasnans else np.int64)
    return series


def _as_pandas(series: Any) -> Any:
    """The cells of a narwhals series. Its own `to_pandas` needs pyarrow, and makes floats of integers beside a null."""
    if series.dtype in (nw.Categorical, nw.Enum):
        codes, levels, _ = factorise(series.to_native())
        return pd.Categorical.from_codes(codes, levels, ordered=nw.is_ordered_categorical(series))
    if series.dtype in (nw.Int128, nw.UInt128, nw.Decimal) or (series.dtype.is_integer() and series.null_count()):
        return np.array(series.to_list(), object)
    if zone := getattr(series.dtype, "time_zone", None):
        return pd.to_datetime(series.to_numpy(), utc=True).tz_convert(zone)
    return series.to_numpy()


def is_missing(column: pd.Series) -> np.ndarray:
    return ~np.isfinite(column.to_numpy()) if column.dtype == np.float64 else column.isna().to_numpy()


def take_rows(column: pd.Series, rows: np.ndarray | slice) -> pd.Series:
    """These rows, in a NumPy type, as transforms expect."""
    part = column.iloc[rows]
    if part.dtype.kind in "biu" and not isinstance(part.dtype, np.dtype):
        return part.astype(np.float64 if part.hasnans else part.dtype.numpy_dtype)
    return part


def kind_of(column: pd.Series) -> str:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "ordered" if column.dtype.ordered else "category"
    kinds = {"f": "number", "i": "integer", "u": "integer", "b": "boolean", "M": "date", "m": "date"}
    return kinds.get(column.dtype.kind, "text")


def role_of(column: pd.Series) -> Role:
    kind = kind_of(column)
    if kind in ("category", "ordered"):
        return kind, column.cat.categories.tolist()
    return kind, column.dropna().unique().tolist() if kind == "text" else []


def in_role(column: pd.Series, name: str, role: Role) -> pd.Series:
    """A column of new data, as what it was at the fit."""
    kind, levels = role
    if kind in ("text", "category", "ordered"):
        codes, cells = pd.factorize(column)
        positions = find_levels(cells.tolist(), levels)
        known = [levels[at] if at >= 0 else cell for at, cell in zip(positions, cells.tolist(), strict=True)]
        column = pd.Series(pd.Series([*known, None], dtype=object).array.take(codes), dtype=object)
        if kind == "text":
            return column
        return column.astype(pd.CategoricalDtype(list(dict.fromkeys(levels + known)), ordered=kind == "ordered"))
    if kind_of(column) == kind:
        return column
    if kind == "date" or kind_of(column) == "date":
        raise TypeError(f"column {name!r} held {kind}s at the fit, but now has the type {column.dtype}")
    if kind_of(column) not in ("number", "integer", "boolean"):
        column = _as_numbers(column.astype(object), name)
    present = column.dropna()
    if kind == "boolean" and present.isin([0, 1]).all():
        return column.astype("boolean")
    if kind == "integer" and (present == present.round()).all() and (present.abs() < 2**63).all():
        return column.astype("Int64")
    return column.astype(np.float64)


def _as_numbers(column: pd.Series, name: str) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    if (unread := numbers.isna() & column.notna()).any():
        row = unread.argmax()
        raise MixedColumnError(f"column {name!r} held numbers at the fit, but has {column[row]!r:.40} in row {row}")
    return numbers
