"""From what users hold to rows and float64 vectors, or to an error that names the cause.

Masked and NA cells become NaN here; `missing` deals with them.
"""

import functools
import numbers
import sys
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._runtime.extras import require
from .._storage.chunked import ConvertedRows
from .._storage.dask import DaskRows, ResidentRows, as_dask, check_row_order
from .._storage.dense import DenseRows
from .._storage.resident import is_resident
from .._storage.rows import Rows
from .._storage.sparse import SparseRows
from .frames import is_lazy, is_sparse, is_table, select_columns, table_columns, wrapped


def describe_column(labels: tuple[str, ...] | None, j: int) -> str:
    return str(j) if labels is None else repr(labels[j])


def describe_columns(labels: tuple[str, ...] | None, columns: np.ndarray) -> str:
    """Name a few of them. -1 stands for the intercept."""
    names = [describe_column(labels, j) if j >= 0 else "intercept" for j in columns[:10]]
    rest = f" and {len(columns) - 10} more" if len(columns) > 10 else ""
    return f"column{'s' * (len(names) > 1)} {', '.join(names)}{rest}"


def as_rows(X: Any) -> Rows:
    """X behind the rows interface. Aligned float64 and float32 arrays are used in place."""
    matrix = as_matrix(X)
    if is_sparse(X):
        return SparseRows(matrix)
    if is_lazy(X):
        return DaskRows.of(matrix, as_rows)
    kind = _float_type(matrix.dtype)
    if isinstance(X, np.memmap) and not (matrix.dtype == kind and matrix.flags.aligned):
        return ConvertedRows(matrix, as_rows)
    return DenseRows(np.require(matrix, kind, "A"))


def as_new_rows(X: Any, d: int) -> Rows:
    """`as_rows`, for a fit with d columns."""
    rows = as_rows(X)
    if rows.d != d:
        hint = "; pass a single row as X[None, :]" * (rows.d == 1 and rows.n == d)
        raise ValueError(f"X has {rows.d} column{'s' * (rows.d != 1)}, but the fit has {d}{hint}")
    return rows


def check_fitted_rows(rows: Rows, n: int) -> None:
    if rows.n != n:
        raise ValueError(f"X has {rows.n} rows, but the fit had {n}; pass the X that was fitted")


def as_matrix(X: Any, name: str = "X") -> Any:
    """X as a NumPy array of any real dtype, a CSR array or a Dask array. Nothing is copied without need."""
    if is_sparse(X):
        return _canonical_csr(X)
    if is_lazy(X):
        check_row_order(X, name)
        return _as_matrix(_known_chunks(X), name)
    return _as_matrix(_table_values(X, name) if is_table(X) else real_values(X, name), name)


def is_in_memory(values: Any) -> bool:
    """Whether the cells are all at hand: neither sparse nor lazy."""
    return type(values) is np.ndarray or not (is_lazy(values) or is_sparse(values))


def as_vector(values: Any, name: str, n: int, each: str = "row of X") -> np.ndarray:
    """n contiguous float64 numbers, from a vector or a single column."""
    values = computed(values, name)
    if is_sparse(values):
        values = values.toarray()
    vector = _table_values(values, name) if is_table(values) else real_values(values, name)
    _check_vector_shape(vector.shape, name, n, each)
    return as_doubles(vector if vector.ndim == 1 else vector[:, 0])


def as_doubles(values: np.ndarray) -> np.ndarray:
    """As kernels take them: contiguous and aligned. This is several times faster than `np.require`."""
    doubles = np.ascontiguousarray(values, np.float64)
    return doubles if doubles.flags.aligned else doubles.copy()


def rows_for(X: Any, y: Any, resident: bool) -> Rows:
    """`as_rows`. If the solver can do with `resident` vectors, and X and y are Dask's, those stay on the workers."""
    rows = as_rows(X)
    return rows.with_resident_vectors() if resident and isinstance(rows, DaskRows) and is_lazy(y) else rows


def row_vector(values: Any, name: str, rows: Rows | int) -> np.ndarray:
    """`as_vector`, with an entry for each of these rows, and where their vectors live."""
    if not isinstance(rows, ResidentRows):
        return as_vector(values, name, rows if isinstance(rows, int) else rows.n)
    if is_resident(values):
        return values
    if not is_lazy(values) or (hasattr(values, "chunks") and values.dtype.kind == "O"):  # objects need a look at each
        values = as_dask(as_vector(values, name, rows.n), rows)
    check_row_order(values, name)
    array = _known_chunks(values, name)
    _check_vector_shape(array.shape, name, rows.n, "row of X")
    real_values(np.empty(0, array.dtype), name)
    return rows.read_vector(array, functools.partial(_chunk_as_vector, name))


def _chunk_as_vector(name: str, chunk: Any) -> np.ndarray:
    return as_vector(chunk, name, chunk.shape[0])


def _check_vector_shape(shape: tuple[int, ...], name: str, n: int, each: str) -> None:
    if not shape or shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be a vector or a single column, but its shape is {shape}")
    if shape[0] != n:
        raise ValueError(f"{name} has length {shape[0]}, but needs {n} entries: one for each {each}")


def computed(values: Any, name: str) -> Any:
    """A value for each row, brought to the client if it is a Dask collection."""
    if not is_lazy(values):
        return values
    check_row_order(values, name)
    return values.compute()


def _float_type(dtype: np.dtype) -> type:
    return np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64


def _as_matrix(X: Any, name: str = "X") -> Any:
    if X.ndim not in (1, 2):
        raise ValueError(f"{name} must have one or two dimensions, but its shape is {X.shape}")
    return X.reshape(-1, 1) if X.ndim == 1 else X


def _canonical_csr(X: Any) -> Any:
    """CSR with each cell stored once. It shares the caller's arrays if they are that already."""
    X = sys.modules["scipy.sparse"].csr_array(_as_matrix(X))
    X.data = np.require(X.data, _float_type(real_values(X.data, "X").dtype), ["C", "A"])
    X.check_format()  # the kernels trust the indices
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _known_chunks(X: Any, name: str = "X") -> Any:
    """A Dask array or data frame as an array whose chunk sizes are known."""
    if hasattr(X, "to_dask_array"):
        table = X if is_table(X) else X.to_frame()
        X = table.map_partitions(_table_values, name, meta=np.empty((0, len(table.columns))))
    array = require("dask.array", "dask").asarray(X)
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _table_values(table: Any, name: str = "X") -> np.ndarray:
    kinds = {str(dtype).lower() for dtype in getattr(table, "dtypes", ())}
    if kinds in ({"float64"}, {"float32"}) and (values := np.asarray(table)).dtype.kind == "f":
        return values
    values = np.empty(table.shape, order="F")
    for j, label in enumerate(table_columns(table)):
        values[:, j] = real_values(select_columns(table, j), f"column {label!r} of {name}")
    return values


def real_values(values: Any, name: str) -> np.ndarray:
    if type(values) is np.ndarray and values.dtype.kind == "f":  # the checks would take a fifth of a small fit
        return values
    series: Any = None if isinstance(getattr(values, "dtype", None), np.dtype) else wrapped(values)
    is_series = isinstance(series, nw.Series)
    if hasattr(values, "categories") or (is_series and series.dtype in (nw.Categorical, nw.Enum)):
        raise TypeError(f"{name} is categorical, not numeric; encode it as dummy columns, or use fit_formula")
    if is_series and series.dtype.is_numeric() and not series.dtype.is_float():  # NumPy lacks some of these types
        values = series.cast(nw.Float64)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array, with rows of one length") from error
    if np.ma.is_masked(values) and array.dtype.kind in "biufO":
        array = np.where(np.ma.getmaskarray(values), np.nan, array)
    if array.dtype.kind == "O":
        return _from_objects(array, name)
    if array.dtype.kind not in "biuf":
        held = {"c": "complex numbers", "M": "dates", "m": "durations", "V": "records"}.get(array.dtype.kind, "text")
        raise TypeError(f"{name} must be numeric and real, but it holds {held} ({array.dtype})")
    return array


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    absent = (type(None), type(getattr(sys.modules.get("pandas"), "NA", None)))
    kinds = set(map(type, array.flat))
    foreign = {kind for kind in kinds if not issubclass(kind, (numbers.Real, np.bool_, Decimal, *absent))}
    if foreign:
        index, cell = next((index, cell) for index, cell in np.ndenumerate(array) if type(cell) in foreign)
        place = "".join(f", {axis} {i}" for axis, i in zip(("in row", "column"), index, strict=False))
        raise TypeError(f"{name} must be numeric and real, but it holds a {type(cell).__name__}{place}: {cell!r:.40}")
    if not kinds.isdisjoint(absent):
        array = np.array([np.nan if isinstance(cell, absent) else cell for cell in array.flat]).reshape(array.shape)
    return array.astype(np.float64)
