"""Times as consecutive periods, and the order of a panel's rows."""

import datetime
import numbers
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .labels import Labels

_YEARS = 1800, 2200  # of whole numbers that spell a date, such as 202012 or 20201231


class Calendar(NamedTuple):
    """How a fit counted time, so that new rows are counted alike."""

    kind: str
    step: float  # between two periods: the largest that all gaps are multiples of


class Panel(NamedTuple):
    """For each row, numbers from 0; or -1 where it has no label."""

    units: np.ndarray
    periods: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Panel":
        return Panel(self.units[rows], self.periods[rows])

    def earlier(self, k: int) -> np.ndarray:
        """Each row's row of the same unit k periods before, or -1. With k = 0, the first with its unit and time."""
        known = np.unique(self.periods)
        keys = self.units * len(known) + np.searchsorted(known, self.periods)
        ranks = np.searchsorted(known, self.periods - k).clip(max=len(known) - 1)
        order = np.argsort(keys, kind="stable")
        rows = order[np.searchsorted(keys[order], self.units * len(known) + ranks).clip(max=len(keys) - 1)]
        is_found = (self.units[rows] == self.units) & (self.periods[rows] == self.periods - k)
        return np.where(is_found & (self.units >= 0) & (self.periods >= max(k, 0)), rows, -1)

    def in_line(self, reach: int) -> np.ndarray:
        """A place for each row on one line, where only a unit's own rows lie within `reach` of each other."""
        order = np.lexsort((self.periods, self.units))
        gaps = np.where(np.diff(self.units[order]), reach + 1, np.diff(self.periods[order]).clip(max=reach + 1))
        places = np.zeros(len(order), np.int64)
        places[order[1:]] = np.cumsum(gaps)
        return places


def refuse_repeats(panel: Panel, units: list[Labels], time: Labels) -> None:
    first = panel.earlier(0)
    repeats = np.flatnonzero((first >= 0) & (first != np.arange(len(first))))
    if len(repeats):
        row = repeats[0]
        named = [(labels.name or "unit", labels) for labels in units] + [(time.name or "time", time)]
        shared = " and ".join(f"{name} {labels.levels[labels.codes[row]]!r}" for name, labels in named)
        advice = "drop or merge one of them" if units else "for a panel, pass unit= too"
        raise ValueError(f"rows {first[row]} and {row} both have {shared}, so their order in time is unknown; {advice}")


def as_periods(
    time: Labels, order: list[Any] | None, units: np.ndarray, calendar: Calendar | None = None
) -> tuple[np.ndarray, Calendar]:
    """Each row's period or -1. `order` is that of the time's categories, if they have one.

    Numbers share one grid. The step of dates is judged within each unit, since firms end their years in any month.
    """
    if not time.levels:
        return time.codes, calendar or Calendar("number", 1)
    values = read_times(time.levels, order)
    are_dates = isinstance(values, list)
    rows = np.flatnonzero((time.codes >= 0) & (units >= 0))
    pairs = np.unique(units[rows] * len(values) * are_dates + time.codes[rows])
    owners, codes = np.divmod(pairs, len(values))

    def gaps_of(ticks: np.ndarray) -> np.ndarray:
        """Between each unit's successive times."""
        ranked = np.lexsort((ticks[codes], owners))
        return np.asarray(np.diff(ticks[codes][ranked])[np.diff(owners[ranked]) == 0])

    kind = None if calendar is None else calendar.kind
    ticks, kind = _ticks_of_dates(values, kind, gaps_of) if isinstance(values, list) else (values, "number")
    ticks = ticks - ticks.min()
    gaps = gaps_of(ticks)
    if calendar is not None:
        step = calendar.step
    elif ticks.dtype.kind == "i":
        step = int(np.gcd.reduce(gaps)) or 1
    else:
        step = gaps.sum() / np.rint(gaps.sum() / gaps.min()) if len(gaps) and gaps.all() else 1.0
    is_sparse = are_dates and calendar is None and 2 * np.count_nonzero(gaps == step) < len(gaps)
    if is_sparse or (np.abs(gaps - step * np.rint(gaps / step)) > 0.1 * step).any():
        raise ValueError(
            f"time has no regular step, as in {time.levels[:4]}, so it is unclear which period comes before which; "
            "number the periods 1, 2, 3 and so on"
        )
    periods = ticks // step if ticks.dtype.kind == "i" and isinstance(step, int) else np.rint(ticks / step)
    return np.append(periods.astype(np.int64), -1)[time.codes], Calendar(kind, step)


def read_times(levels: list[Any], order: list[Any] | None) -> np.ndarray | list[Any]:
    """The levels as an array of numbers, or as a list of dates."""
    if all(isinstance(level, str) for level in levels):
        try:
            levels = [_read_text(level) for level in levels]
        except ValueError:
            if order is None:
                raise TypeError(
                    f"time holds text such as {levels[0]!r}, which has no order; "
                    "pass numbers, dates, or ordered categories"
                ) from None
            positions = {level: k for k, level in enumerate(order)}
            return np.array([positions[level] for level in levels])
    levels = [getattr(level, "ordinal", level) for level in levels]  # a period of pandas
    if all(isinstance(level, datetime.timedelta | np.timedelta64) for level in levels):
        return np.array(levels, "m8[ns]").astype(np.int64)
    if all(isinstance(level, datetime.date | np.datetime64) for level in levels):
        return levels
    if not all(isinstance(level, numbers.Real) and np.isfinite(float(level)) for level in levels):
        raise TypeError(f"time must hold finite numbers or dates, of one kind, but has {levels[:3]}")
    if any(level != int(level) for level in levels):
        return np.array(levels, np.float64)
    whole = np.array(levels).astype(np.int64)
    for base, most in (10, 4), (100, 12):  # a year, and then its quarter or month
        years, parts = np.divmod(whole, base)
        if years.min() >= _YEARS[0] and years.max() <= _YEARS[1] and parts.min() >= 1 and parts.max() <= most:
            return years * most + parts
    if all(re.fullmatch(r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])", str(level)) for level in whole):
        return [datetime.date(k // 10_000, k // 100 % 100, k % 100) for k in whole.tolist()]
    return whole


def _read_text(text: str) -> Any:
    """A number, a quarter such as "2020Q1", or an ISO date."""
    if quarter := re.fullmatch(r"(\d{4})\W?[Qq]([1-4])", text):
        return 10 * int(quarter[1]) + int(quarter[2])
    return float(text) if re.fullmatch(r"\s*-?[\d.]+\s*", text) else np.datetime64(text)


def _ticks_of_dates(
    dates: list[Any], kind: str | None, gaps_of: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, str]:
    """Months, unless the days are evenly spaced or share a month; and weekdays, if daily dates skip the weekends."""
    local = np.array([_without_zone(date) for date in dates], "M8")
    days = local.astype("M8[D]")
    months = local.astype("M8[M]").astype(np.int64)
    gaps = gaps_of(days.astype(np.int64))
    step = np.gcd.reduce(gaps)
    follows_months = (
        len(np.unique(days - days.astype("M8[M]"))) == 1 or not ((days + 1) - (days + 1).astype("M8[M]")).any()
    )
    if kind is None and gaps_of(months).all() and gaps.min(initial=28) >= 25 and (step < 7 or follows_months):
        kind = "month"
    elif kind is None and gaps.all():
        kind = "weekday" if np.is_busday(days).all() and step == 1 else "day"
    if kind == "month":
        return months, kind
    if kind == "weekday":
        return np.busday_count(days.min(), days), kind
    if kind == "day":
        return days.astype(np.int64), kind
    offsets = np.array([getattr(date, "utcoffset", lambda: None)() or 0 for date in dates], "m8[s]")
    return (local - offsets - local.min()).astype("m8[ns]").astype(np.int64), "instant"


def _without_zone(date: Any) -> np.datetime64:
    date = date if getattr(date, "tzinfo", None) is None else date.replace(tzinfo=None)
    return np.datetime64(date.to_numpy() if hasattr(date, "to_numpy") else date)
