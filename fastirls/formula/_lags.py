"""`lag(x, k)`, which follows each unit through time."""

from typing import Any

import numpy as np
import pandas as pd

from .._input.alignment import align
from .._input.periods import Calendar, Panel
from ._expressions import analyse, label

# The columns of `unit`, `time` and `by`; or None for one that was given as labels.
PanelColumns = dict[str, list[str] | None]


def lag(data: Any, k: int = 1, *, offset: int | None = None, panel: Panel | None = None) -> Any:
    """Without a panel, the row k above. `offset` is formulaic's name for k."""
    k = k if offset is None else offset
    if not isinstance(k, int | np.integer):
        raise TypeError(f"a lag must be a whole number of periods, not {k!r}")
    cells = (pd.Series(data) if np.ndim(data) == 1 else pd.DataFrame(data)).reset_index(drop=True)
    lagged = cells.shift(k) if panel is None else cells.reindex(panel.earlier(k)).reset_index(drop=True)
    return lagged if lagged.ndim == 1 else lagged.to_numpy()


def calls_lag(expression: str) -> bool:
    return "lag" in analyse(expression).functions


def read_panel(
    table: dict[str, pd.Series], columns: PanelColumns, options: dict[str, Any], calendar: Any = None
) -> tuple[Panel, Any]:
    """The panel, and the fields of its calendar. `options` have the labels that are no columns."""
    given: dict[str, Any] = {}
    for option, names in columns.items():
        if names is None and option not in options:
            raise ValueError(f"lag needs the {option} of the new rows; fit with {option}= as the name of a column")
        given["groups" if option == "by" else option] = (
            options[option] if names is None else {name: table[name] for name in names}
        )
    n = len(next(iter(table.values())))
    aligned = align(None, n, "omit", calendar=calendar and Calendar(*calendar), **given)
    return aligned.panel("groups", "unit"), aligned.calendar and tuple(aligned.calendar)


def refuse_crossing(expression: str, grouping: list[str], has_time: bool) -> None:
    """For an expression that reads other rows, in a table whose rows belong to units."""
    call = "lag(x, k)" if has_time else "lag(x, k) with unit= and time=, as in unit='firm', time='year'"
    raise ValueError(
        f"{label(expression)} reads the neighbouring rows, but with {' and '.join(grouping)} those may belong to "
        f"another unit or time; write {call}{'' if has_time else ', or with time= alone for one series'}"
    )
