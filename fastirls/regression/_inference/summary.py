"""The table that `RegressionResult.summary` returns."""

import html
import textwrap
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._ending import CONVERGED, EXACT_FIT
from .intervals import Inference

_LEAST_WIDTH = 72


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as text, and shows as HTML in a notebook."""

    title: str
    facts: str
    table: list[list[str]]  # the first row is the header, and the first column holds the names
    notes: list[str]

    def __repr__(self) -> str:
        widths = [max(map(_columns_taken, column)) for column in zip(*self.table, strict=True)]
        header, *lines = (
            "  ".join([name + " " * (widths[0] - _columns_taken(name)), *map(str.rjust, cells, widths[1:])]).rstrip()
            for name, *cells in self.table
        )
        rule = "-" * len(header)
        notes = [textwrap.fill(note, max(len(rule), _LEAST_WIDTH)) for note in self.notes]
        return "\n".join([self.title, self.facts, rule, header, rule, *lines, rule, *notes])

    def _repr_html_(self) -> str:
        header, *body = ([html.escape(cell) for cell in row] for row in self.table)
        head = "".join(f"<th>{cell}</th>" for cell in header)
        rows = "".join(
            f'<tr><th style="text-align: left">{name}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
            for name, *cells in body
        )
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        # The classes keep a notebook from typesetting the text between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{html.escape(self.title)}</strong><br>'
            f"{html.escape(self.facts)}</p><table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>{notes}</div>"
        )


def summarise(result: Any, inference: Inference, level: float) -> Summary:
    title = inference.method + ("" if result._response is None else f"; response: {_printable(result._response)}")
    n_outliers = int(np.count_nonzero(result.outliers))
    facts = [f"{inference.n_rows:,.10g} rows", _count(n_outliers, "outlier"), f"scale {result.scale:.4g}"]
    facts += [f"R-squared {result.r_squared:.3f}"] * bool(np.isfinite(result.r_squared))
    return Summary(title, ", ".join(facts), _table(result, inference, level), _notes(result, inference))


def _table(result: Any, inference: Inference, level: float) -> list[list[str]]:
    tail = 50 * (1 - level)
    params = result.params
    is_widened = _is_widened(inference)
    errors = ["std error", "in tests"] if is_widened else ["std error"]
    statistic = "z" if inference.freedom == np.inf else "t"
    table = [["", "estimate", *errors, statistic, "p-value", f"{tail:.6g}%", f"{100 - tail:.6g}%"]]
    statistics = inference.statistics(params)
    pvalues = inference.pvalues(params)
    intervals = inference.confidence_intervals(params, level)
    for k, name in enumerate(map(_printable, result.names)):
        stderr = inference.stderr[k]
        if np.isnan(stderr):
            table.append([name, f"{params[k]:.5g}", "collinear", *[""] * (len(table[0]) - 3)])
            continue
        estimate, low, high = (_number(value, stderr) for value in (params[k], *intervals[k]))
        shown = [f"{error:#.4g}".rstrip(".") for error in (stderr, inference.test_stderr[k])[: len(errors)]]
        ratio = f"{statistics[k]:.2f}" if abs(statistics[k]) < 1e5 else f"{statistics[k]:.2g}"
        chance = "<1e-16" if pvalues[k] < 1e-16 else f"{pvalues[k]:#.2g}"
        table.append([name, estimate, *shown, ratio, chance, low, high])
    return table


def _notes(result: Any, inference: Inference) -> list[str]:
    kind = inference.cov_type + (f" ({_printable(inference.detail)})" if inference.detail else "")
    tests = f"a t distribution on {round(inference.freedom, 1):,.10g} degrees of freedom"
    notes = [
        f"Standard errors: {kind}.",
        f"Tests and intervals use {tests if inference.freedom < np.inf else 'the normal distribution'}.",
    ]
    if _is_widened(inference):
        notes.append('The sandwich runs low in small samples, so they take the classical error if larger: "in tests".')
    if result.effects:
        names = [_printable(name or f"factor {k + 1}") for k, name in enumerate(result._factors)]
        sizes = [_count(len(effects), "level") for effects in result.effects]
        notes.append(f"Absorbed: {', '.join(f'{name} ({size})' for name, size in zip(names, sizes, strict=True))}.")
    if result._weight_type is not None:
        notes.append(f"Weights: {result._weight_type.replace('doubtful', 'taken for frequencies')}.")
    if result._n_omitted:
        notes.append(f"{_count(result._n_omitted, 'row')} omitted for a missing value.")
    if result._n_singletons:
        notes.append(f"{_count(result._n_singletons, 'row')} alone in a level, and not counted.")
    if inference.caveat:
        notes.append(f"Caution: {_printable(inference.caveat)}.")
    if result.scale == 0:
        notes.append("The fit is exact, so the standard errors show only rounding.")
    if result.status not in (CONVERGED, EXACT_FIT):
        notes.append(f'The fit ended with the status "{result.status}", so none of these numbers can be trusted.')
    return notes


def _is_widened(inference: Inference) -> bool:
    return bool((inference.test_stderr > 1.0005 * inference.stderr).any())


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _number(value: float, stderr: float) -> str:
    """With five digits, or as many as reach the standard error."""
    with np.errstate(all="ignore"):
        digits = int(np.clip(np.nan_to_num(np.log10(abs(value) / stderr)) + 3, 5, 12))
    return f"{value:#.{digits}g}".rstrip(".")


def _printable(name: str) -> str:
    """Line breaks and a terminal's control codes, spelt out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)


def _columns_taken(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
