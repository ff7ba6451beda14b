"""Times as consecutive periods, and the order of a panel's rows."""

import datetime
import numbers
import re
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


def as_periods(time: Labels, order: list[Any] | None, calendar: Calendar | None = None) -> tuple[np.ndarray, Calendar]:
    """Each row's period or -1. `order` is that of the time's categories, if it has any."""
    if not time.levels:
        return time.codes, calendar or Calendar("number", 1)
    ticks, kind = _ticks(time.levels, order, None if calendar is None else calendar.kind)
    ticks = ticks - ticks.min()
    if calendar is not None:
        step = calendar.step
    elif ticks.dtype.kind == "i":
        step = int(np.gcd.reduce(ticks)) or 1
    else:
        step = ticks.max() / np.rint(ticks.max() / np.diff(np.unique(ticks)).min()) if ticks.any() else 1.0
    periods = ticks // step if ticks.dtype.kind == "i" and isinstance(step, int) else np.rint(ticks / step)
    if (is_off := np.abs(ticks - periods * step) > 0.1 * step).any():
        raise ValueError(
            f"time has {time.levels[is_off.argmax()]!r}, which is no whole number of steps from the others; "
            "number the periods 1, 2, 3 and so on"
        )
    return np.append(periods.astype(np.int64), -1)[time.codes], Calendar(kind, step)


def _ticks(levels: list[Any], order: list[Any] | None, kind: str | None) -> tuple[np.ndarray, str]:
    """The levels as numbers, and what those count."""
    if all(isinstance(level, str) for level in levels):
        try:
            levels = [_read_text(level) for level in levels]
        except ValueError:
            if order is None:
                raise TypeError(
                    f"time holds text such as {levels[0]!r}, which has no order; "
                    "pass numbers, dates, or categories in their order"
                ) from None
            positions = {level: k for k, level in enumerate(order)}
            return np.array([positions[level] for level in levels]), "number"
    levels = [getattr(level, "ordinal", level) for level in levels]  # a period of pandas
    if all(isinstance(level, datetime.timedelta | np.timedelta64) for level in levels):
        return np.array(levels, "m8[ns]").astype(np.int64), "number"
    if all(isinstance(level, datetime.date | np.datetime64) for level in levels):
        return _ticks_of_dates(levels, kind)
    if not all(isinstance(level, numbers.Real) and np.isfinite(float(level)) for level in levels):
        raise TypeError(f"time must hold finite numbers or dates, of one kind, but has {levels[:3]}")
    if any(level != int(level) for level in levels):
        return np.array(levels, np.float64), "number"
    whole = np.array(levels).astype(np.int64)
    for base, most in (10, 4), (100, 12):  # a year, and then its quarter or month
        years, parts = np.divmod(whole, base)
        if years.min() >= _YEARS[0] and years.max() <= _YEARS[1] and parts.min() >= 1 and parts.max() <= most:
            return years * most + parts, "number"
    if all(re.fullmatch(r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])", str(level)) for level in whole):
        return _ticks_of_dates([datetime.date(k // 10_000, k // 100 % 100, k % 100) for k in whole.tolist()], kind)
    return whole, "number"


def _read_text(text: str) -> Any:
    """A number, a quarter such as "2020Q1", or an ISO date."""
    if quarter := re.fullmatch(r"(\d{4})\W?[Qq]([1-4])", text):
        return 10 * int(quarter[1]) + int(quarter[2])
    return float(text) if re.fullmatch(r"\s*-?[\d.]+\s*", text) else np.datetime64(text)


def _ticks_of_dates(dates: list[Any], kind: str | None) -> tuple[np.ndarray, str]:
    """Months if no two dates share one, and else days; weekdays, if they are daily and skip the weekends."""
    local = np.array([_without_zone(date) for date in dates], "M8")
    days = local.astype("M8[D]")
    months = local.astype("M8[M]").astype(np.int64)
    gaps = np.diff(np.sort(days.astype(np.int64)))
    if kind is None and len(np.unique(months)) == len(months) and gaps.min(initial=28) >= 25:
        kind = "month"
    elif kind is None and gaps.all():
        kind = "weekday" if np.is_busday(days).all() and np.gcd.reduce(gaps) == 1 else "day"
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
