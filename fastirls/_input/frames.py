"""Data frames and series of any library, through narwhals.

Only pandas is also read directly: it has an index, and may repeat a column's name, which narwhals refuses.
"""

import sys
from collections import Counter
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np


def is_pandas(values: Any) -> bool:
    return hasattr(values, "iloc") and not is_lazy(values)


def is_lazy(values: Any) -> bool:
    return hasattr(values, "__dask_graph__") and values.__dask_graph__() is not None


def is_sparse(values: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(values))


def wrapped(values: Any) -> Any:
    """As a narwhals frame or series, if it is one. Arrow's unchunked kinds become the ones that narwhals knows."""
    if (arrow := sys.modules.get("pyarrow")) and isinstance(values, arrow.Array | arrow.RecordBatch):
        values = arrow.chunked_array([values]) if isinstance(values, arrow.Array) else arrow.table(values)
    return nw.from_native(values, allow_series=True, pass_through=True)


def is_table(values: Any) -> bool:
    """Whether this is a data frame of pandas, polars or Dask, or an Arrow table."""
    if isinstance(values, np.ndarray | list | tuple):
        return False
    return values.ndim == 2 if hasattr(values, "iloc") else isinstance(wrapped(values), nw.DataFrame)


def table_columns(table: Any) -> list[Any]:
    """The keys of its columns, which need not be text."""
    return list((table if hasattr(table, "iloc") else wrapped(table)).columns)


def select_columns(table: Any, positions: list[int] | int) -> Any:
    return table.iloc[:, positions] if hasattr(table, "iloc") else wrapped(table)[:, positions].to_native()


def column_labels(X: Any) -> tuple[str, ...] | None:
    """The names that X gives its columns, if any."""
    if type(X) is np.ndarray:
        return None
    if is_sparse(X) or isinstance(X, np.ndarray):
        return getattr(X, "labels", None)  # those of `designs.py` have them
    if is_table(X):
        return tuple(map(str, table_columns(X)))
    name = getattr(X, "name", None) if hasattr(X, "to_frame") else None
    return None if name in (None, "") else (str(name),)


def matched_columns(X: Any, fitted: tuple[str, ...] | None) -> Any:
    """If X is a data frame and the fit had names, the `fitted` columns of X in their order. Otherwise X."""
    labels = column_labels(X) if is_table(X) else None
    if labels is None or fitted is None or labels == fitted:
        return X
    given = Counter(labels)
    needed = Counter(fitted)
    if missing := [name for name in needed if name not in given]:
        raise ValueError(f"X lacks the columns {missing}; columns are matched by their names in the fit")
    if repeated := [name for name in needed if needed[name] > 1 or given[name] > 1]:
        raise ValueError(f"the column names {repeated} are repeated, so X must keep the fit's column order")
    positions = {name: j for j, name in enumerate(labels)}
    return select_columns(X, [positions[name] for name in fitted])
