"""What a fit learns about its table, so that new data become the same columns."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._input.alignment import without_index
from .._runtime.warnings import warn
from ._dependence import dependence, fingerprint
from ._evaluate import ALL, Categories, Evaluator, Numbers, Values
from ._expressions import analyse, is_name, label
from ._lags import PanelColumns, calls_lag, read_panel, refuse_crossing
from ._matrix import Block, as_response, build, count_columns, full_rank_blocks, levels_of
from ._mistakes import check_absorbed, check_carets, check_names, check_spelling, check_text, lacking
from ._parse import Parsed
from ._rows import LABEL_OPTIONS, PerRow, as_options, complete_rows, evaluate_all, expressions_in, kept_rows, one_number
from ._scope import borrow, namespace
from ._table import DataSource, Role, in_role, kind_of, role_of

_OF_THE_MODEL = ("absorb", "offset", "by")  # the options that a prediction needs too


class Arrays(NamedTuple):
    """A table as a solver takes it. Rows that are left out keep their place, with NaN in X and y."""

    X: Any
    y: Any
    options: dict[str, Any]


@dataclass
class Design:
    """Results store its fields, which are plain values, so that their pickles name no private class."""

    objects: dict[str, Any]
    modules: dict[str, list[str]] = field(default_factory=dict)
    per_row: PerRow = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)
    term_columns: dict[frozenset[str], list[int]] = field(default_factory=dict)
    roles: dict[str, Role | None] = field(default_factory=dict)  # of the columns that new data need
    levels: dict[str, list[Any]] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)  # what transforms such as `center` have learnt
    sequential: set[str] = field(default_factory=set)  # expressions that depend on the order of the rows
    fingerprints: dict[str, str] = field(default_factory=dict)  # of those that hold for the fit's table alone
    columns: dict[str, str] = field(default_factory=dict)  # the names given for the options that only intervals need
    panel: PanelColumns = field(default_factory=dict)  # if there is a lag that follows one
    calendar: tuple[str, float] | None = None

    def of_one_group(self) -> "Design":
        """For a fit of a batch, whose new data need no group."""
        per_row = {option: terms for option, terms in self.per_row.items() if option != "by"}
        expressions = [each for _, parts in self.blocks for each in parts] + expressions_in(per_row)
        panel = {option: names for option, names in self.panel.items() if option != "by"}
        read = {name for each in expressions for name in analyse(each).variables}
        read |= {name for names in panel.values() for name in names or ()}
        roles = {name: role for name, role in self.roles.items() if name in read}
        return replace(self, per_row=per_row, roles=roles, panel=panel)

    def factor_columns(self) -> list[int]:
        """Those of the terms that hold a factor."""
        return [j for term, columns in self.term_columns.items() if not term.isdisjoint(self.levels) for j in columns]

    def arrays(self, data: Any, nan_policy: str, among: np.ndarray | None = None) -> Arrays:
        """For new data. Rows outside the mask `among` are left out, so they may have any level."""
        table = DataSource(data).read(self.roles)
        table |= {name: in_role(table[name], name, role) for name, role in self.roles.items() if role is not None}
        panel = read_panel(table, self.panel, {}, self.calendar)[0] if self.panel else None
        evaluate = Evaluator(table, namespace(self.objects, self.modules), self.state, panel)
        in_terms = [each for _, parts in self.blocks for each in parts]
        expressions = list(dict.fromkeys(in_terms + expressions_in(self.per_row)))
        rows = complete_rows(evaluate, expressions, self.sequential, nan_policy)
        for expression, known in self.fingerprints.items():
            read = ALL if expression in self.sequential else rows
            if not evaluate.columns_of(expression) or fingerprint(evaluate, expression, read) != known:
                raise ValueError(
                    f"{label(expression)} depends on all the rows of the fit, so on new data it would be another "
                    "variable; write center(x) or scale(x), which remember the fit's mean and spread, or put fixed "
                    "numbers in the formula, or add the variable to both tables as a column"
                )
        values = evaluate_all(evaluate, expressions, rows, self.sequential, self.levels)
        for expression in in_terms:
            found = values[expression]
            if isinstance(found, Categories) and found.encoder is None and expression not in self.levels:
                raise TypeError(f"{label(expression)} held numbers at the fit, but is now text or categorical")
        if among is not None and len(among) == evaluate.n:
            rows = np.intersect1d(np.arange(evaluate.n)[rows], np.flatnonzero(among), assume_unique=True)
        kept = kept_rows(values, rows, evaluate.n, self.sequential, nan_policy)
        X = build(self.blocks, values, self.levels, kept)[0]
        options = as_options(self.per_row, values, kept)
        if not X.shape[1]:  # no cell of X can mark the rows that are left out
            options["offset"] = np.where(kept, options.get("offset", 0.0), np.nan)
        return Arrays(X, None, options)


def learn(
    parsed: Parsed,
    per_row: PerRow,
    source: DataSource,
    scope: Mapping[str, Any],
    options: dict[str, Any],
    most_columns: int,
) -> tuple[Design, Arrays]:
    """The design that a formula gives on this table, and the table's arrays."""
    nan_policy = options.get("nan_policy", "raise")
    takes_labels = options.get("family") == "binomial"
    terms = parsed.terms + parsed.endogenous
    in_model = list(dict.fromkeys(each for term in terms for each in term.expressions))
    in_terms = list(dict.fromkeys([*in_model, *(each for term in parsed.instruments for each in term.expressions)]))
    expressions = list(dict.fromkeys([parsed.response, *in_terms, *expressions_in(per_row)]))
    design = Design(*borrow(expressions, scope, source.positions))
    design.per_row = {option: terms for option, terms in per_row.items() if option in _OF_THE_MODEL}
    design.columns = {name: label(per_row[name][0][0]) for name in ("trials", "sample_weight") if name in per_row}
    evaluate = _checked_evaluator(design, expressions, source)
    if removed := [name for name in parsed.mentioned if name not in source.positions and name not in design.objects]:
        warn(f"the formula removes terms that were never in it: {lacking(removed, source.positions)}")

    needed = list(dict.fromkeys(in_model + expressions_in(design.per_row)))
    grouping = [option for option in LABEL_OPTIONS if option in per_row or options.get(option) is not None]
    if "lag" not in design.objects and any(map(calls_lag, expressions)):
        evaluate = _following_panel(design, evaluate, expressions, per_row, grouping, options)
    rows, values = _first_values(design, evaluate, expressions, needed, nan_policy)
    labelling = {
        name for option in grouping for term in per_row.get(option, ()) for name in evaluate.columns_of(term[0])
    }
    for each in sorted(design.sequential) if grouping else ():
        if not (calls_lag(each) or labelling.intersection(evaluate.columns_of(each))):  # as x.groupby(firm) may
            refuse_crossing(each, grouping, "time" in grouping)
    for first, *crossed in per_row.get("absorb", ())[: len(parsed.absorbed)]:
        if not (crossed or analyse(first).is_call_of("C")):
            check_absorbed(label(first), values[first].cells)
    response = values[parsed.response]
    has_labels = takes_labels and isinstance(response, Categories)
    y: Any = None if has_labels else one_number(values, parsed.response, "the response")
    kept = kept_rows(values, rows, evaluate.n, design.sequential, nan_policy)
    if not kept.any():
        raise ValueError("no rows are left to fit: each has a missing value in some term, or lacks the row for a lag")
    design.roles = {name: role_of(evaluate.table[name]) for each in needed for name in evaluate.columns_of(each)}
    if any(map(calls_lag, needed)):
        design.roles = dict.fromkeys(name for names in design.panel.values() for name in names or ()) | design.roles
    else:
        design.panel = {}
    levels = {each: levels_of(found, kept) for each in in_terms if isinstance(found := values[each], Categories)}
    design.levels = {each: known for each, known in levels.items() if not analyse(each).is_call_of("hashed")}

    # Absorbed effects span the intercept, so factors are coded as beside one.
    has_constant = parsed.has_intercept or "absorb" in grouping
    by_term = full_rank_blocks(terms, has_constant, values)
    design.blocks = [block for blocks in by_term for block in blocks]
    _check_width(design.blocks, values, levels, evaluate.n, most_columns)
    _check_cells(evaluate, in_terms, values)
    X, widths = build(design.blocks, values, levels, kept)
    stops = iter(np.cumsum(widths).tolist())
    start = 0
    for term, blocks in zip(terms, by_term, strict=True):
        stop = max([start, *(next(stops) for _ in blocks)])
        design.term_columns[frozenset(term.expressions)] = list(range(start, stop))
        start = stop
    if takes_labels and isinstance(response, Categories):
        y = as_response(parsed.response, response, kept)
    elif not kept.all():
        y = np.where(kept, y, np.nan)
    evaluated = as_options(per_row, values, kept)
    if "by" in per_row and not kept.all():  # a row that is left out keeps its place in its own group
        groups = {each: evaluate(each) for each in expressions_in({"by": per_row["by"]})}
        evaluated |= as_options({"by": per_row["by"]}, groups, np.ones_like(kept))
    if parsed.endogenous:
        by_term = full_rank_blocks(parsed.terms + parsed.instruments, has_constant, values)[len(parsed.terms) :]
        blocks = [block for each in by_term for block in each]
        _check_width(blocks, values, levels, evaluate.n, most_columns)
        evaluated["instruments"] = build(blocks, values, levels, kept)[0]
        evaluated["endogenous"] = [
            j for term in parsed.endogenous for j in design.term_columns[frozenset(term.expressions)]
        ]
    return design, Arrays(X, y, evaluated)


def _following_panel(
    design: Design,
    evaluate: Evaluator,
    expressions: list[str],
    per_row: PerRow,
    grouping: list[str],
    options: dict[str, Any],
) -> Evaluator:
    """An evaluator whose `lag` stays within each unit and group."""
    if "time" not in grouping and (unordered := [option for option in grouping if option != "by"]):
        refuse_crossing(next(filter(calls_lag, expressions)), unordered, False)
    for option in (option for option in grouping if option in ("unit", "time", "by")):
        design.panel[option] = [label(term[0]) for term in per_row[option]] if option in per_row else None
    if not design.panel:
        return evaluate
    panel, design.calendar = read_panel(
        evaluate.table, design.panel, {name: without_index(options[name]) for name in design.panel}
    )
    return replace(evaluate, panel=panel)


def _checked_evaluator(design: Design, expressions: list[str], source: DataSource) -> Evaluator:
    names = namespace(design.objects, design.modules)
    for expression in expressions:
        check_names(expression, source.positions, design.objects if is_name(expression) else names)
    table = source.read(name for each in expressions for name in analyse(each).variables if name in source.positions)
    evaluate = Evaluator(table, names, design.state)
    for name, value in design.objects.items():
        if getattr(value, "shape", None) in ((evaluate.n,), (evaluate.n, 1)):
            raise ValueError(
                f"{lacking([name], source.positions)}. The variable {name} has a value for each row, "
                "which new data would lack; add it to the data"
            )
    booleans = {name for name, column in table.items() if kind_of(column) == "boolean"}
    for expression in expressions:
        check_carets(expression, booleans)
    return evaluate


def _first_values(
    design: Design, evaluate: Evaluator, expressions: list[str], needed: list[str], nan_policy: str
) -> tuple[Any, dict[str, Values]]:
    """The complete rows, and the values. Transforms learn from those rows alone, unless they look at neighbours."""
    rows = complete_rows(evaluate, expressions, (), nan_policy)
    positions = np.arange(evaluate.n)[rows]
    if not len(positions):
        raise ValueError("no rows are left to fit: data has none, or each has a missing value")
    values = {each: evaluate(each, rows) for each in expressions}
    found = {each: dependence(evaluate, each, positions, values[each]) for each in expressions}
    design.sequential = {each for each in expressions if found[each].on_order}
    if len(positions) < evaluate.n and design.sequential:
        design.state.clear()
        rows = complete_rows(evaluate, expressions, design.sequential, nan_policy)
        values = evaluate_all(evaluate, expressions, rows, design.sequential, ())
    elif len(positions) < evaluate.n:
        values = {each: partial.spread(positions, evaluate.n) for each, partial in values.items()}
    for each in needed:
        if found[each].on_table:
            design.fingerprints[each] = fingerprint(evaluate, each, ALL if each in design.sequential else rows)
    return rows, values


def _check_width(
    blocks: list[Block], values: dict[str, Values], levels: dict[str, list[Any]], n: int, most_columns: int
) -> None:
    """Refuse before building. With few rows X is cheap, and the solver decides: a penalised one takes it."""
    widths = [count_columns(block, values, levels) for block in blocks]
    d = sum(widths)
    if min(n, d) * d > most_columns**2 or d > 10**7:
        widest = ":".join(map(label, blocks[int(np.argmax(widths))][1]))
        raise ValueError(
            f"the formula makes {d} columns, {max(widths)} of them for the levels or values of {widest}, and the limit "
            f"is {most_columns}; absorb a factor with many levels, as in 'y ~ x | firm', or use solver=gradient_irls"
        )


def _check_cells(evaluate: Evaluator, in_terms: list[str], values: dict[str, Values]) -> None:
    """Look for slips of typing in whatever became a set of labels."""
    for expression, found in values.items():
        if isinstance(found, Numbers) or kind_of(found.cells) not in ("text", "category", "ordered"):
            continue
        code = analyse(expression)
        is_implied = is_name(expression) or code.is_call_of("I") or isinstance(code.tree, ast.BinOp)
        for name in evaluate.columns_of(expression) if is_implied and expression in in_terms else ():
            if kind_of(evaluate.table[name]) == "text":
                check_text(name, evaluate.table[name])
        check_spelling(label(expression), found.cells.dropna().unique())
