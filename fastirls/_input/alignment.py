"""The one gate for whatever has a value for each row. Every solver, batch, prediction and estimator calls it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._runtime.extras import require
from .._storage.resident import least_distinct
from .._storage.rows import Rows
from .arrays import computed, row_vector
from .frames import is_lazy
from .labels import Labels, crossed, encode, ranked_levels
from .missing import describe_missing
from .options import check_choice
from .periods import Calendar, Panel, as_periods, refuse_repeats

NUMBERS = ("sample_weight", "offset", "trials", "sigma")
LABELS = ("absorb", "clusters", "groups", "unit", "time")

Classes = tuple[Any, Any] | None  # the labels that stand for 0 and 1


@dataclass
class Aligned:
    """Float64 vectors and coded labels, with an entry for each row of X."""

    y: Any = None
    sample_weight: np.ndarray | None = None  # 0 where it is missing
    offset: np.ndarray | None = None
    trials: np.ndarray | None = None
    sigma: np.ndarray | None = None  # error bars
    labels: dict[str, list[Labels]] = field(default_factory=dict)  # by argument
    missing: np.ndarray | None = None  # a mask of the rows that lack any of the above but y, if some do
    classes: Classes = None
    periods: np.ndarray | None = None  # of `time`, from 0; -1 where it is missing
    calendar: Calendar | None = None

    def panel(self, *arguments: str) -> Panel:
        """With a unit for each combination of these labels. Without a time, each unit's rows are in their order."""
        factors = [labels for name in arguments for labels in self.labels.get(name, ())]
        if self.periods is None:
            units = crossed(factors).codes
            order = np.argsort(units, kind="stable")
            return Panel(units, np.argsort(order))
        panel = Panel(crossed(factors).codes if factors else np.zeros_like(self.periods), self.periods)
        refuse_repeats(panel, factors, self.labels["time"][0])
        return panel

    def counts(self) -> np.ndarray | None:
        """The weights, with 0 for the rows that lack something."""
        if self.missing is None:
            return self.sample_weight
        return np.where(self.missing, 0.0, 1.0 if self.sample_weight is None else self.sample_weight)


def align(
    X: Any,
    rows: Rows | int,
    nan_policy: str,
    *,
    is_binary: bool = False,
    calendar: Calendar | None = None,
    **given: Any,
) -> Aligned:
    """Check and convert y, the `NUMBERS` and the `LABELS`. Those that are None are skipped, apart from y.

    `rows` are X's, or their number. If y `is_binary`, it may hold two labels. Missing cells of X and y are left to the
    first pass over X, which finds them at no cost. New rows need the `calendar` of their fit.
    """
    check_choice("nan_policy", nan_policy, ("raise", "omit"))
    n = rows if isinstance(rows, int) else rows.n
    aligned = Aligned()
    if "y" in given:
        aligned.y, aligned.classes = _read_response(given["y"], rows, n, is_binary)
    masks = []
    for name in NUMBERS:
        if (values := given.get(name)) is None:
            continue
        if np.isscalar(values) and name != "sample_weight":
            number = row_vector([values], name, 1)[0]
            values = np.full(n, number) if aligned.y is None else np.full_like(aligned.y, number)
        vector = row_vector(values, name, rows)
        if not np.isfinite(vector).all():
            masks.append(is_missing := np.isnan(vector) if name == "sample_weight" else ~np.isfinite(vector))
            if nan_policy == "raise" and (row := _first_present(is_missing, aligned)) is not None:
                raise ValueError(describe_missing(name, vector[row], row, ""))
            vector = np.where(is_missing, 0.0, vector) if name == "sample_weight" else vector
        setattr(aligned, name, checked_counts(vector) if name == "sample_weight" else vector)
    for name in LABELS:
        if given.get(name) is not None:
            aligned.labels[name] = encode(given[name], name, n)
        for labels in aligned.labels.get(name, ()):
            if labels.codes.min(initial=0) < 0:
                masks.append(labels.codes < 0)
                if nan_policy == "raise" and (row := _first_present(masks[-1], aligned)) is not None:
                    column = "" if labels.name is None else f", column {labels.name!r}"
                    raise ValueError(describe_missing(name, None, row, column))
    check_indexes(X=X, **given)
    if time := aligned.labels.get("time"):
        if len(time) > 1:
            raise ValueError(f"time must be one column, but has {len(time)}; join them, as into a date")
        factors = [labels for name in ("groups", "unit") for labels in aligned.labels.get(name, ())]
        units = crossed(factors).codes if factors else np.zeros(n, np.intp)
        aligned.periods, aligned.calendar = as_periods(time[0], ranked_levels(given["time"], n), units, calendar)
    for mask in masks:
        aligned.missing = mask if aligned.missing is None else aligned.missing | mask
    if is_binary and aligned.classes is None:
        aligned.y, aligned.classes = _from_two_numbers(aligned.y, aligned.counts())
    return aligned


def _first_present(mask: np.ndarray, aligned: Aligned) -> int | None:
    """A row of weight 0 may lack anything."""
    mask = mask if aligned.sample_weight is None else mask & (aligned.sample_weight > 0)
    return int(mask.argmax()) if mask.any() else None


def checked_counts(counts: np.ndarray) -> np.ndarray:
    if len(counts) and not (counts.min() >= 0 and counts.max() < 1e150 / len(counts)):
        row = int(np.argmax(np.where(counts >= 0, counts, np.inf)))
        raise ValueError(
            f"sample_weight must be finite, not negative and sum to under 1e150, but row {row} has {counts[row]}"
        )
    return counts


def _read_response(y: Any, rows: Rows | int, n: int, is_binary: bool) -> tuple[np.ndarray, Classes]:
    """As for R's factors, the second of two labels stands for 1."""
    if is_binary and np.shape(y)[1:] == (2,):
        raise ValueError("y has two columns; pass the successes as y, and their sum with the failures as trials")
    try:
        return row_vector(y, "y", rows), None
    except TypeError:
        if not is_binary or y is None or isinstance(y, str):
            raise
    codes, levels, _ = encode(computed(y, "y"), "y", n)[0]  # Dask may not know the categories before
    if len(levels) != 2:
        raise ValueError(f"y must have two labels for the binomial family, but has {levels[:10]}")
    return row_vector(np.where(codes < 0, np.nan, codes), "y", rows), (levels[0], levels[1])


def _from_two_numbers(y: np.ndarray, counts: np.ndarray | None) -> tuple[np.ndarray, Classes]:
    """Labels such as -1 and 1, or 1 and 2. Numbers from 0 to 1 stay as they are."""
    if not len(y) or (y.min() >= 0 and y.max() <= 1):
        return y, None
    found = least_distinct(y[np.isfinite(y) if counts is None else np.isfinite(y) & (counts > 0)], 3)
    if len(found) != 2 or 0 <= found[0] < found[1] <= 1:
        return y, None
    return np.where(np.isfinite(y), y == found[1], y), (float(found[0]), float(found[1]))


def check_indexes(**arguments: Any) -> None:
    """Refuse objects of pandas or Dask whose rows would be paired by position against their index."""
    indexed = [part for name, values in arguments.items() if values is not None for part in _indexed(name, values)]
    if len(indexed) < 2:
        return
    indexes = [values.index for _, values in indexed]
    digests = _digests(indexes) if any(map(is_lazy, indexes)) else None
    for k, (name, values) in enumerate(indexed[1:], 1):
        if not (indexes[k].equals(indexes[0]) if digests is None else digests[k] == digests[0]):
            method = "to_dask_array(lengths=True)" if is_lazy(values) else "to_numpy()"
            raise ValueError(
                f"the pandas indexes of {indexed[0][0]} and {name} disagree; align them, "
                f"or pass {name}.{method} to pair the rows by position"
            )


def _indexed(name: str, values: Any) -> Iterator[tuple[str, Any]]:
    """The argument, or the series in a list or dict of them."""
    if hasattr(values, "index") and hasattr(values, "loc"):
        yield name, values
    elif isinstance(values, dict | list | tuple) and name in (*LABELS, "by", "data", "endogenous", "instruments"):
        keys = values if isinstance(values, dict) else range(len(values) if values and np.ndim(values[0]) else 0)
        yield from (part for key in keys for part in _indexed(f"{name}[{key!r}]", values[key]))


def without_index(values: Any) -> Any:
    """For a callee whose X has lost the index, against which this was checked."""
    if isinstance(values, dict):
        return {key: without_index(each) for key, each in values.items()}
    if isinstance(values, list | tuple) and any(hasattr(each, "loc") for each in values[:100]):
        return [without_index(each) for each in values]
    return computed(values, "an option").reset_index(drop=True) if hasattr(values, "loc") else values


def _digests(indexes: list[Any]) -> list[tuple[int, int]]:
    """The sum of each index's hashes, and that of those times their positions. No label leaves the workers."""
    dask = require("dask", "dask")
    lazy = [[dask.delayed(_hash_sums)(part) for part in index.to_delayed()] for index in indexes if is_lazy(index)]
    lazy_sums = iter(dask.compute(*lazy))
    digests = []
    for index in indexes:
        start = total = moment = 0
        for length, own_total, own_moment in next(lazy_sums) if is_lazy(index) else [_hash_sums(index)]:
            moment += own_moment + start * own_total
            total += own_total
            start += length
        digests.append((total % 2**64, moment % 2**64))
    return digests


def _hash_sums(index: Any) -> tuple[int, int, int]:
    hashes = require("pandas", "formula").util.hash_pandas_object(index).to_numpy()
    return len(hashes), int(hashes.sum()), int(hashes @ np.arange(len(hashes), dtype=np.uint64))
