"""Labels of any type, such as firms or years, as codes that run from 0."""

import datetime
import functools
import sys
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .arrays import computed
from .frames import is_table, select_columns, table_columns, wrapped


class Labels(NamedTuple):
    """One categorical variable. Its levels have their declared order, or else are sorted where they can be."""

    codes: np.ndarray  # a position in `levels` for each row, or -1 where the label is missing
    levels: list[Any]
    name: str | None = None

    def among(self, present: np.ndarray | None) -> "Labels":
        """Without the levels that no present row has. Their rows get -1."""
        codes = self.codes if present is None else self.codes[present]
        used = np.bincount(codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if used.all():
            return self
        renumbered = np.append(np.where(used, np.cumsum(used) - 1, -1), -1)
        return Labels(renumbered[self.codes], [self.levels[k] for k in np.flatnonzero(used)], self.name)


def encode(labels: Any, argument: str, n: int) -> list[Labels]:
    """A vector of n labels, or several: the columns of a table or a matrix, or a list or dict of vectors."""
    found = []
    for name, column in _columns(labels, argument, n):
        if len(column) != n:
            raise ValueError(f"{argument} has length {len(column)}, but needs {n} labels: one for each row of X")
        try:
            codes, levels, _ = factorise(column)
        except TypeError as error:
            raise TypeError(f"{argument} must hold labels, such as numbers or text: {error}") from error
        _refuse_rounded_ids(levels, argument)
        found.append(Labels(codes, levels, None if name in (None, "") else str(name)).among(None))
    if not found:
        raise ValueError(f"{argument} has no columns")
    return found


def _columns(labels: Any, argument: str, n: int) -> list[tuple[Any, Any]]:
    are_names = isinstance(labels, list) and 0 < len(labels) < min(n, 4) and all(type(k) is str for k in labels)
    if isinstance(labels, str) or are_names:
        raise TypeError(f"{argument} must hold a label for each row; only fit_formula takes a column's name")
    labels = computed(labels, argument)
    if isinstance(labels, dict):
        return [(name, computed(column, argument)) for name, column in labels.items()]
    if is_table(labels):
        return [(name, select_columns(labels, j)) for j, name in enumerate(table_columns(labels))]
    if isinstance(labels, list | tuple):
        if _are_columns(labels, n):
            return [(getattr(each, "name", None), computed(each, argument)) for each in labels]
        labels = np.array(labels, object)  # NumPy would turn a NaN among texts into text
    shape = np.shape(wrapped(labels))
    if len(shape) not in (1, 2):
        raise ValueError(f"{argument} must be a vector of labels or a table of them, but its shape is {shape}")
    return [(getattr(labels, "name", None), labels)] if len(shape) == 1 else [(None, each) for each in labels.T]


def _are_columns(parts: Any, n: int) -> bool:
    """As against a label, or a row of them, for each row. Where n vectors have n entries, only tuples are rows."""
    if not all(hasattr(each, "__len__") and not isinstance(each, str | bytes) for each in parts[:4]):
        return False
    return len(parts) != n or (n > 0 and len(parts[0]) == n and not isinstance(parts[0], tuple))


def factorise(column: Any) -> Labels:
    """One column. Some of the levels may be unused."""
    series = wrapped(column)
    if hasattr(column, "factorize") and not (isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu"):
        codes, distinct = column.factorize()  # on text, pandas hashes seven times as fast as it joins
        found = Labels(np.asarray(codes, np.intp), distinct.tolist())
    elif isinstance(series, nw.Series) and (series.null_count() or not _is_plain(series.dtype)):
        found = _factorise_series(series)
    else:
        values = np.array(column, object) if isinstance(column, list | tuple) else np.asarray(column)
        values = np.array(column.tolist(), object) if np.ma.is_masked(column) else values  # None is under the mask
        if values.dtype.kind != "O":
            return _factorise_array(values)
        numbers: dict[Any, int] = {}
        found = Labels(np.array([numbers.setdefault(cell, len(numbers)) for cell in values], np.intp), list(numbers))
    absent = getattr(sys.modules.get("pandas"), "NA", None)
    is_known = [not (level is None or level is absent or level != level) for level in found.levels]
    found = found if all(is_known) else found.among(np.array([*is_known, False])[found.codes])
    return _in_order(found, _declared_order(column))


def _is_plain(dtype: Any) -> bool:
    """Whether NumPy has this type."""
    return bool(dtype.is_float() or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)))


def _factorise_series(series: Any) -> Labels:
    present = series.drop_nulls()
    distinct = present.unique()
    codes = np.full(len(series), -1, np.intp)
    if series.dtype in (nw.Datetime, nw.Duration):  # Python's own times end at microseconds
        stamps = distinct.to_numpy()
        order = np.argsort(stamps)
        codes[~series.is_null().to_numpy()] = order[np.searchsorted(stamps[order], present.to_numpy())]
        return Labels(codes, _with_nanoseconds(distinct.to_list(), stamps))
    levels = distinct.to_list()
    if levels:
        numbered = present.replace_strict(levels, list(range(len(levels))), return_dtype=nw.Int64)
        codes[~series.is_null().to_numpy()] = numbered.to_numpy()
    return Labels(codes, levels)


def _factorise_array(values: np.ndarray) -> Labels:
    if values.dtype.kind in "iu" and len(values):
        low = int(values.min())
        high = int(values.max())
        if high - low < len(values) and high < 2**63:  # no sort is needed
            return Labels(np.subtract(values, low, dtype=np.intp, casting="unsafe"), list(range(low, high + 1)))
    levels, codes = np.unique(values, return_inverse=True)
    codes[values != values] = -1
    return Labels(codes, as_levels(levels))


def as_levels(values: np.ndarray) -> list[Any]:
    """Python's objects. For nanoseconds, `tolist` alone would give integers."""
    if values.dtype not in ("M8[ns]", "m8[ns]"):
        return list(values.tolist())
    return _with_nanoseconds(values.astype(f"{values.dtype.kind}8[us]").tolist(), values)


def _with_nanoseconds(times: list[Any], stamps: np.ndarray) -> list[Any]:
    """NumPy's stamps, if Python's times have lost digits of them."""
    known = stamps[~np.isnat(stamps)]
    return times if (known == known.astype(f"{stamps.dtype.kind}8[us]")).all() else list(stamps)


def _declared_order(column: Any) -> list[Any] | None:
    """That of any pandas categories. An unordered dictionary of polars or Arrow merely lists what came first."""
    if hasattr(column, "factorize"):
        if hasattr(column.dtype, "pyarrow_dtype"):
            return _declared_order(sys.modules["pyarrow"].array(column))
        return list(column.dtype.categories.tolist()) if hasattr(column.dtype, "categories") else None
    series = wrapped(column)
    is_ordered = isinstance(series, nw.Series) and nw.is_ordered_categorical(series)
    return series.cat.get_categories().to_list() if is_ordered else None


def ranked_levels(labels: Any, n: int) -> list[Any] | None:
    """Those of one column, if it says that they are ordered. pandas sorts any others by their spelling."""
    column = _columns(labels, "time", n)[0][1]
    return _declared_order(column) if getattr(getattr(column, "dtype", None), "ordered", True) else None


def _in_order(labels: Labels, declared: list[Any] | None) -> Labels:
    try:
        levels = sorted(labels.levels) if declared is None else declared
    except TypeError:  # mixed types have no order
        return labels
    return Labels(np.append(find_levels(labels.levels, levels), -1)[labels.codes], levels)


def _refuse_rounded_ids(levels: list[Any], argument: str) -> None:
    """Floats beyond 2**53 that crowd together were whole numbers, of which several may have become one."""
    if not (levels and all(type(level) is float for level in (levels[0], levels[-1])) and levels[-1] >= 2**53):
        return
    large = np.array([level for level in levels if type(level) is float and 2**53 <= level < 2**64])
    if len(large) and (len(levels) == 1 or (np.diff(large) < 2**10 * np.spacing(large[1:])).any()):
        raise ValueError(
            f"{argument} holds long ids such as {large[0]:.0f} as floats, which have lost their last digits; "
            "read them as text, or as integers that allow missing values"
        )


def joint_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Codes for the pairs of codes that occur. None may be missing."""
    return _factorise_array(first * (int(second.max()) + 1) + second).among(None).codes


def crossed(factors: list[Labels]) -> Labels:
    """One factor, whose levels are the tuples that occur."""
    if len(factors) == 1:
        return factors[0]
    rows = np.flatnonzero(np.all([labels.codes >= 0 for labels in factors], axis=0))
    codes = np.full(len(factors[0].codes), -1)
    if len(rows):
        codes[rows] = functools.reduce(joint_codes, [labels.codes[rows] for labels in factors])
    members = np.empty(codes.max(initial=-1) + 1, np.intp)  # any one of each level
    members[codes[rows]] = rows
    parts = [[labels.levels[code] for code in labels.codes[members]] for labels in factors]
    return Labels(codes, list(zip(*parts, strict=True)))


def matched_factors(factors: list[Labels], fitted: tuple[Any, ...], argument: str) -> list[Labels]:
    """In the fit's order. Factors are matched by name if they and the fit's have names, and otherwise by position."""
    names = [None if name is None else str(name) for name in fitted]
    given = [labels.name for labels in factors]
    if names and None not in names and len(set(names)) == len(names) and set(names) <= set(given):
        return [factors[given.index(name)] for name in names]
    if len(factors) != len(names):
        raise ValueError(f"the fit had {len(names)} factors in {argument}, but {argument} has {len(factors)} now")
    if any(name is not None and name in names and name != own for name, own in zip(given, names, strict=True)):
        raise ValueError(f"{argument} has the columns {given}, but the fit had {names}")
    return factors


def find_levels(cells: list[Any], levels: list[Any]) -> np.ndarray:
    """Each cell's position among the levels, or -1. A time is the same level in any type, and so are "2" and 2."""
    positions = {level: position for position, level in enumerate(levels)}
    found = np.array([positions.get(cell, -1) for cell in cells], np.intp)
    if len(unknown := np.flatnonzero(found < 0)):
        positions = {}
        for position, key in enumerate(map(_meaning, levels)):
            positions[key] = -1 if key in positions else position
        for k in unknown:
            position = positions.get(_meaning(cells[k]), -1)
            is_respelt = position >= 0 and isinstance(cells[k], str) and isinstance(levels[position], str)
            found[k] = -1 if is_respelt else position
    return found


def _meaning(level: Any) -> Any:
    if isinstance(level, tuple):
        return tuple(map(_meaning, level))
    if hasattr(level, "to_numpy"):  # a time of pandas
        level = level.to_numpy()
    elif isinstance(level, datetime.datetime) and level.tzinfo is not None:
        level = level.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(level, datetime.date | np.datetime64):
        return np.datetime_as_string(np.datetime64(level), "auto")
    if isinstance(level, datetime.timedelta | np.timedelta64):
        return "duration", int(np.timedelta64(level, "ns").astype(np.int64))
    for kind in (int, float) if isinstance(level, str) else ():
        try:
            return kind(level)
        except ValueError:
            continue
    return level
