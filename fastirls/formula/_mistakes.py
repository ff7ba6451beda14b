"""What people mistype in tables and formulas, and what to tell them."""

import ast
import builtins
import difflib
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from .._runtime.warnings import warn
from ._expressions import analyse, is_name, label

_FROM_R = {
    "as.factor": "C(x)",
    "as.numeric": "x.astype(float)",
    "factor": "C(x)",
    "ordered": "C(x, Poly)",
    "relevel": "C(x, Treatment('baseline'))",
    "ns": "cr(x, df=4, constraints='center')",
    "s": "cr(x, df=4, constraints='center')",
    "ifelse": "np.where(condition, a, b)",
    "cut": "pd.cut(x, edges)",
    "c": "a list, such as [1, 2]",
    "cbind": "the successes as the response, and pass trials=",
    "i": "C(x), or C(x, Treatment('baseline'))",
    "l": "lag(x, k), and pass unit= and time=",
    "f": "lag(x, -k), and pass unit= and time=",
    "d": "I(x - lag(x)), and pass unit= and time=",
    "TRUE": "True",
    "FALSE": "False",
}
# With the signs, separators and units that a spreadsheet adds.
_NUMBER = re.compile(r"\s*[-+\u2212(]?[$€£¥]?\s*-?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?\s*[%$€£)]?\s*")
_FEW_LEVELS = 20  # more different numbers than this are unlikely to be the labels of a factor


class MixedColumnError(TypeError, ValueError):
    """Text among numbers: a wrong type to some callers, and a wrong value to others."""


def _folded(text: str) -> str:
    """Without differences of case, spacing or Unicode form."""
    visible = (char for char in unicodedata.normalize("NFKC", text) if unicodedata.category(char) != "Cf")
    return " ".join("".join(visible).casefold().split())


def some(things: Iterable[Any], most: int = 8) -> str:
    listed = list(things)
    return ", ".join(f"{thing!r:.60}" for thing in listed[:most]) + ", ..." * (len(listed) > most)


def lacking(names: list[str], columns: Collection[str]) -> str:
    """Set the names that are missing beside those that are there."""
    by_folded = {_folded(column): column for column in columns}
    nearest = [by_folded[near] for name in names for near in difflib.get_close_matches(_folded(name), by_folded)]
    others = f"the nearest are {some(dict.fromkeys(nearest))}" if nearest else f"they have {some(columns, 20)}"
    return f"the data lack the columns [{some(names)}]; {others}"


def check_names(expression: str, columns: Collection[str], known: Collection[str]) -> None:
    """Refuse a name that is neither a column nor `known`."""
    code = analyse(expression)
    bound = {node.arg for node in ast.walk(code.tree) if isinstance(node, ast.arg)}
    bound |= {node.id for node in ast.walk(code.tree) if isinstance(node, ast.Name) and _is_stored(node)}
    if not is_name(expression):
        bound |= vars(builtins).keys() & (set(code.functions) | {"int", "float", "str", "bool"})
    for name in code.functions:
        if name not in known and name not in bound:
            raise ValueError(f"the formula calls {name}, which is not defined{_hint_for_function(name)}")
    for name in code.variables:
        if name not in columns and name not in known and name not in bound:
            hint = _hint_for_function(name) if name in ("TRUE", "FALSE") else ""
            raise ValueError(lacking([name], columns) + hint)


def _is_stored(node: ast.Name) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _hint_for_function(name: str) -> str:
    if name in _FROM_R:
        return f"; for R's {name}, write {_FROM_R[name]}"
    return f"; write np.{name}" if hasattr(np, name) else ""


def hint_for_syntax(formula: str) -> str:
    if found := re.search(r"\bas\.(factor|numeric)\b", formula):
        return f" ({_hint_for_function(found[0])[2:]})"
    return " (put backticks around a name with spaces or signs)" * ("`" not in formula)


def outline(formula: str) -> tuple[str, str]:
    """The formula with what is quoted blanked out; and also without what stands in brackets."""
    unquoted = re.sub(r"`[^`]*`|'[^']*'|\"[^\"]*\"", lambda found: "_" * len(found[0]), formula)
    depths = itertools.accumulate((char in "([{") - (char in ")]}") for char in unquoted)
    return unquoted, "".join(
        " " if depth > (char in "([{") else char for char, depth in zip(unquoted, depths, strict=True)
    )


def check_foreign_syntax(formula: str) -> None:
    """What other packages mean by these would be misread here, or refused without a reason."""
    unquoted, outer = outline(formula)
    for found in re.finditer(r"(?:^|[-+~|*:/])\s*[(\[]( *)[)\]]", outer):
        inner = outline(unquoted[slice(*found.span(1))])[1]
        if "~" in inner:
            raise ValueError("an instrument has a part of its own, as in 'y ~ w | x ~ z' or 'y ~ w | firm | x ~ z'")
        if "|" in inner:
            raise ValueError(
                "there are no random effects; write 'y ~ x | g' for a fixed intercept for each level of g, and "
                "'y ~ x:C(g) | g' for a slope too, or pass by='g' to fit each apart"
            )
    absorbed = [*outer.split("|"), ""][1]
    if "~" not in absorbed and "[" in absorbed:
        raise ValueError(
            "a slope for each level, as in fixest's firm[year], is not absorbed; write it as a term, as in "
            "'y ~ x + C(firm):year | firm'"
        )
    if "~" not in absorbed and "^" in absorbed:
        raise ValueError("for an effect for each pair of levels, as in fixest's firm^year, write firm:year")


def check_absorbed(name: str, column: Any) -> None:
    """Refuse numbers that look measured: nearly all distinct, or fractions that are not evenly spaced."""
    values = column.dropna().infer_objects()
    values = values.astype(values.cat.categories.dtype) if isinstance(values.dtype, pd.CategoricalDtype) else values
    if values.dtype.kind not in "fiu" or len(levels := np.sort(values.unique())) <= _FEW_LEVELS:
        return
    is_uneven = (levels != np.rint(levels)).any() and np.ptp(levels) > 2 * len(levels) * np.diff(levels).min()
    if is_uneven or len(levels) > 0.8 * len(values):
        raise ValueError(
            f"{name} stands after '|', where factors are absorbed, but has {len(levels):,} values in {len(values):,} "
            f"rows. If it is an instrument for x, write 'y ~ w | x ~ {name}'; if it is a factor, write C({name})"
        )


def check_carets(expression: str, booleans: Collection[str]) -> None:
    """In Python code, ^ is an exclusive or. It is allowed only between truth values."""

    def is_boolean(node: ast.expr) -> bool:
        match node:
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() | ast.BitXor(), right):
                return is_boolean(left) and is_boolean(right)
            case ast.UnaryOp(ast.Invert(), operand):
                return is_boolean(operand)
        return isinstance(node, ast.Compare) or getattr(node, "id", None) in booleans

    for node in ast.walk(analyse(expression).tree):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor) and not is_boolean(node):
            code = label(expression)
            raise ValueError(f"^ is an exclusive or in {code}; for a power, write {code.replace('^', '**')}")


def check_text(name: str, column: pd.Series) -> None:
    """Refuse, or warn of, a column of text that was meant to hold numbers. Its index numbers the rows."""
    codes, cells = pd.factorize(column)
    is_number = np.array([_NUMBER.fullmatch(str(cell)) is not None for cell in cells], bool)
    counts = np.bincount(codes[codes >= 0], minlength=len(cells))
    n_cells = counts.sum()
    n_words = counts[~is_number].sum()
    is_mixed = pd.api.types.infer_dtype(cells) in ("mixed", "mixed-integer") and is_number.any()
    has_many = is_number.sum() > _FEW_LEVELS
    as_factor = f"if it is a factor, write C({name if name.isidentifier() else f'`{name}`'})"

    if n_words and (is_mixed or (2 * n_words < n_cells and is_number.sum() > 1)):
        first = int(is_number.argmin())
        message = (
            f"column {name!r} mixes numbers with text, such as {cells[first]!r:.40} in row "
            f"{column.index[np.argmax(codes == first)]}; mend such cells or make them NaN, or, {as_factor}"
        )
        if is_mixed or has_many or n_words <= max(1, n_cells // 100):
            raise MixedColumnError(message)
        warn(f"{message}. It is fitted as a factor")
    elif not n_words and has_many:
        are_whole = all(str(cell).isdigit() for cell in cells)
        are_distinct = 2 * len(cells) > n_cells
        message = f"column {name!r} holds numbers as text, such as {some(cells, 2)}; convert it, or, {as_factor}"
        if are_distinct and not are_whole:
            raise MixedColumnError(message)
        if are_distinct or not are_whole:
            warn(f"{message}. It is fitted as a factor")


def check_spelling(name: str, levels: Iterable[Any]) -> None:
    spellings = defaultdict(list)
    for level in levels:
        if isinstance(level, str):
            spellings[_folded(level)].append(level)
    if alike := [group for group in spellings.values() if len(group) > 1]:
        warn(
            f"{name} has levels that differ only in case, spaces or Unicode form, and each is fitted apart: "
            f"{'; '.join(map(some, alike[:5]))}. If they are the same, spell them alike"
        )
    if "" in spellings:
        warn(f"{name} has blank cells, which are fitted as a level; if they are missing values, make them NaN")
