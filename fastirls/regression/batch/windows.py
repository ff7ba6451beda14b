"""Where each window starts, by the rules of pandas' `rolling` and `expanding`."""

import datetime
from typing import Any

import numpy as np

from ..._input.frames import is_pandas
from ..._input.labels import encode, ranked_levels
from ..._input.options import check_count
from ..._input.periods import read_times
from ..._runtime.extras import require


def row_labels(time: Any, indexed: Any, n: int) -> tuple[np.ndarray, tuple[Any, ...]]:
    """A label for each row, and a name for each of its parts."""
    if time is not None:
        codes, levels, name = encode(time, "time", n)[0]
        if codes.min() < 0:
            raise ValueError(f"time has a missing label in row {codes.argmin()}, and a window needs every row's")
        times = read_times(levels, ranked_levels(time, n))
        if len(early := np.flatnonzero(np.diff(np.argsort(np.argsort(np.array(times)))[codes]) < 0)):
            raise ValueError(f"the rows must be in time order, but row {early[0] + 1} is earlier than the one before")
        return np.fromiter(times if isinstance(times, list) else levels, object, len(levels))[codes], (name,)
    if is_pandas(indexed):
        return indexed.index.to_numpy(), tuple(indexed.index.names)
    return np.arange(n), (None,)


def window_starts(
    window: Any, min_periods: int | None, labels: np.ndarray, is_present: np.ndarray, n_params: int
) -> tuple[np.ndarray, np.ndarray]:
    """From the first window that has enough rows on: each one's first row, and whether it has enough."""
    stops = np.arange(len(labels)) + 1
    least = n_params + 1 if min_periods is None else check_count("min_periods", min_periods)
    if window is None:
        starts = np.zeros_like(stops)
    elif isinstance(window, str | datetime.timedelta | np.timedelta64) or hasattr(window, "freqstr"):
        starts = _starts_of_spans(window, labels)
    else:
        starts = np.maximum(stops - check_count("window", window), 0)
        if min_periods is None:
            if window > len(labels):
                raise ValueError(f"window is {window}, but there are only {len(labels)} rows")
            return starts[window - 1 :], np.ones(len(labels) - window + 1, bool)
        if least > window:
            raise ValueError(f"min_periods is {least}, but window is only {window}")
    totals = np.append(0, np.cumsum(is_present))
    is_fitted = totals[stops] - totals[starts] >= least
    if not is_fitted.any():
        raise ValueError(f"no window has {least} complete rows; widen window, or lower min_periods")
    return starts[is_fitted.argmax() :], is_fitted[is_fitted.argmax() :]


def _starts_of_spans(window: Any, labels: np.ndarray) -> np.ndarray:
    """A window holds the rows after its own time less the span."""
    pandas = require("pandas", "formula")
    times = pandas.Index(labels.tolist() if labels.dtype == object else labels)
    times = pandas.DatetimeIndex(times) if times.inferred_type in ("date", "datetime", "datetime64") else times
    if times.dtype.kind not in "Mm":
        raise ValueError(f"window={window!r} needs dates: in the pandas index of y or X, or in time=")
    if not times.is_monotonic_increasing:
        raise ValueError("a window of time needs the rows in time order, with no date missing; sort them first")
    try:
        span = pandas.Timedelta(
            pandas.tseries.frequencies.to_offset(window).nanos if isinstance(window, str) else window
        )
    except (TypeError, ValueError):
        span = None
    if span is None or not span > pandas.Timedelta(0):
        raise ValueError(f"window must be a positive span of fixed length, such as '60D' or '12h', not {window!r}")
    return np.asarray(times.searchsorted(times - span, "right"))
