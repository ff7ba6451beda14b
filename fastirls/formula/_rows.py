"""Which rows are left out, and the options that have a value for each row."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from .._runtime.warnings import warn
from ._evaluate import ALL, Categories, Evaluator, Numbers, RowIndex, Values
from ._expressions import COLUMN, LABELS, is_name, label
from ._mistakes import check_text
from ._parse import Parsed
from ._table import is_missing, kind_of, take_rows

PerRow = dict[str, list[tuple[str, ...]]]  # each option's terms

NUMBER_OPTIONS = ("sample_weight", "offset", "trials")
LABEL_OPTIONS = ("absorb", "clusters", "by", "unit", "time")
_OMIT = "fit with nan_policy='omit' to leave such rows out"


def named_columns(options: dict[str, Any], columns: Collection[str]) -> dict[str, list[str]]:
    """The options that name columns, rather than hold a value for each row."""
    named = {}
    for option in (*NUMBER_OPTIONS, *LABEL_OPTIONS):
        value = options.get(option)
        if isinstance(value, str):
            named[option] = [value]
        elif option in LABEL_OPTIONS and isinstance(value, list | tuple) and _are_names(value, columns):
            named[option] = list(value)
    return named


def _are_names(cells: Collection[Any], columns: Collection[str]) -> bool:
    """As against a label for each row. Labels repeat, and names do not."""
    if not all(isinstance(cell, str) for cell in cells) or len(set(cells)) < len(cells):
        return False
    return len(cells) <= 2 or any(cell in columns for cell in cells)


def per_row_terms(parsed: Parsed, named: dict[str, list[str]]) -> PerRow:
    terms: PerRow = {option: [(COLUMN + name,) for name in names] for option, names in named.items()}
    terms["offset"] = [(each,) for each in parsed.offsets] + terms.get("offset", [])
    terms["absorb"] = parsed.absorbed + terms.get("absorb", [])
    return {
        option: [tuple(LABELS * (option in LABEL_OPTIONS) + each for each in term) for term in listed]
        for option, listed in terms.items()
        if listed
    }


def expressions_in(per_row: PerRow) -> list[str]:
    return [each for terms in per_row.values() for term in terms for each in term]


def complete_rows(
    evaluate: Evaluator, expressions: list[str], sequential: Collection[str], nan_policy: str
) -> RowIndex:
    """Those with no missing cell in a column that is read. A lag reads another row, so its own cell may be missing."""
    read = {name for each in expressions if each not in sequential for name in evaluate.columns_of(each)}
    missing = {name: is_missing(column) for name, column in evaluate.table.items() if name in read}
    incomplete = _any(missing, evaluate.n)
    if not incomplete.any():
        return ALL
    if nan_policy == "raise":
        row = int(incomplete.argmax())
        name = next(name for name in missing if missing[name][row])
        raise ValueError(f"the data have a missing or infinite value in row {row}, column {name!r}; {_OMIT}")
    return np.flatnonzero(~incomplete)


def evaluate_all(
    evaluate: Evaluator, expressions: list[str], rows: RowIndex, sequential: Collection[str], factors: Collection[str]
) -> dict[str, Values]:
    """Values for every row of the table. Only sequential expressions see the incomplete ones."""
    return {
        each: evaluate(each, ALL, each in factors)
        if isinstance(rows, slice) or each in sequential
        else evaluate(each, rows, each in factors).spread(rows, evaluate.n)
        for each in expressions
    }


def kept_rows(
    values: dict[str, Values], rows: RowIndex, n: int, sequential: Collection[str], nan_policy: str
) -> np.ndarray:
    """A mask of the complete rows, less those for which a transform has no finite value or no level."""
    kept = np.zeros(n, bool)
    kept[rows] = True
    lost = {each: kept & found.is_missing() for each, found in values.items() if not is_name(each)}
    for expression, mask in lost.items():
        if not mask.any():
            continue
        what = "no level" if isinstance(values[expression], Categories) else "no finite value"
        where = f"{what} in row {mask.argmax()}, column {label(expression)!r}"
        if nan_policy == "raise":
            raise ValueError(f"the formula gives {where}; {_OMIT}")
        if expression not in sequential:  # a lag is expected to lose rows
            warn(f"{mask.sum()} of {n} rows are left out although their data are complete: the formula gives {where}")
    return kept & ~_any(lost, n)


def _any(masks: dict[str, np.ndarray], n: int) -> np.ndarray:
    found = np.zeros(n, bool)
    for mask in masks.values():
        found |= mask
    return found


def one_number(values: dict[str, Values], expression: str, role: str) -> np.ndarray:
    found = values[expression]
    if isinstance(found, Numbers) and len(found.names) == 1:
        return found.cells[:, 0]
    hint = ""
    if isinstance(found, Categories) and is_name(expression):
        levels = found.cells.dropna().unique()
        if kind_of(found.cells) != "ordered":
            check_text(label(expression), found.cells.astype(object))
        hint = f"; for yes or no, write I({label(expression)} == {str(levels[-1])!r})" * (len(levels) == 2)
    raise ValueError(f"{role} {label(expression)} must be one numeric column{hint}")


def as_options(per_row: PerRow, values: dict[str, Values], kept: np.ndarray) -> dict[str, Any]:
    """A row that is left out takes the values of one that is kept, so that no solver has to refuse it."""
    rows = ALL if kept.all() else np.where(kept, np.arange(len(kept)), kept.argmax())
    options: dict[str, Any] = {}
    for option, terms in per_row.items():
        if option in NUMBER_OPTIONS:
            options[option] = sum(one_number(values, term[0], option)[rows] for term in terms)
        else:
            columns = {
                ":".join(map(label, term)): _crossed([values[each].cells for each in term], rows) for term in terms
            }
            options[option] = pd.DataFrame(columns, copy=False).squeeze("columns")
    return options


def _crossed(columns: list[pd.Series], rows: RowIndex) -> pd.Series:
    """The labels of one factor, or the tuples of several."""
    parts = [take_rows(column, rows).reset_index(drop=True) for column in columns]
    return parts[0] if len(parts) == 1 else pd.Series(list(zip(*parts, strict=True)))
