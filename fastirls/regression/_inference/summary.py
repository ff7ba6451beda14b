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


def summarise(result: Any, inference: Inference | None, level: float) -> Summary:
    """Without `inference`, the table has only the estimates."""
    if inference is None:
        title = "Regression"
        table = [["", "estimate"]]
        table += [[printable(name), f"{value:.5g}"] for name, value in zip(result.names, result.params, strict=True)]
        notes = [f"No standard errors: {result._inference}."]
    else:
        title = inference.method
        table = _table(result, inference, level)
        notes = _notes_on_errors(result, inference)
    if result._response is not None:
        title += f"; response: {printable(result._response)}"
    n_outliers = int(np.count_nonzero(result.outliers))
    n_rows = result.n_obs if inference is None else inference.n_rows
    facts = f"{n_rows:,.10g} rows, {_count(n_outliers, 'outlier')}, scale {result.scale:.4g}"
    if np.isfinite(result.r_squared):
        facts += f", R-squared {result.r_squared:.3f}"
    if np.isfinite(result.r_squared_within):
        facts += f" (within {result.r_squared_within:.3f})"
    return Summary(title, facts, table, notes + _notes_on_fit(result))


def _table(result: Any, inference: Inference, level: float) -> list[list[str]]:
    tail = 50 * (1 - level)
    letter = "z" if inference.freedom == np.inf else "t"
    table = [["", "estimate", "std error", letter, "p-value", f"{tail:.6g}%", f"{100 - tail:.6g}%"]]
    for k, row in enumerate(inference.table(result._estimates(), level)):
        name = printable(result.names[k])
        estimate, stderr, statistic, pvalue, low, high = row
        if np.isnan(stderr):
            is_degenerate = inference.degenerate is not None and inference.degenerate[k]
            reason = "not estimable" if np.isnan(estimate) else "degenerate" if is_degenerate else "collinear"
            table.append([name, f"{estimate:.5g}", reason, "", "", "", ""])
            continue
        table.append(
            [
                name,
                _number(estimate, stderr),
                f"{stderr:#.4g}".rstrip("."),
                f"{statistic:.2f}" if abs(statistic) < 1e5 else f"{statistic:.2g}",
                "<1e-16" if pvalue < 1e-16 else f"{pvalue:#.2g}",
                _number(low, stderr),
                _number(high, stderr),
            ]
        )
    return table


def _notes_on_errors(result: Any, inference: Inference) -> list[str]:
    kind = inference.cov_type + (f" ({printable(inference.detail)})" if inference.detail else "")
    tests = f"a t distribution on {round(inference.freedom, 1):,.10g} degrees of freedom"
    if inference.freedoms is not None and len(own := inference.freedoms[np.isfinite(inference.stderr)]):
        ends = dict.fromkeys(f"{end:,.1f}" for end in (own.min(), own.max()))
        tests = f"t distributions on Satterthwaite's degrees of freedom: {' to '.join(ends)}"
    notes = [
        f"Standard errors: {kind}.",
        f"Tests and intervals use {tests if inference.freedom < np.inf else 'the normal distribution'}.",
    ]
    if (inference.test_stderr > inference.stderr).any():
        notes.append("The sandwich runs low in small samples and noisy levels, so the table has larger errors there.")
    if inference.caveat:
        notes.append(f"Caution: {printable(inference.caveat)}.")
    if result.scale == 0:
        notes.append("The fit is exact, so the standard errors show only rounding.")
    return notes


def _notes_on_fit(result: Any) -> list[str]:
    notes = []
    if result.effects:
        names = [printable(name or f"factor {k + 1}") for k, name in enumerate(result._factors)]
        sizes = [_count(len(effects), "level") for effects in result.effects]
        notes.append(f"Absorbed: {', '.join(f'{name} ({size})' for name, size in zip(names, sizes, strict=True))}.")
    if result._weight_type is not None:
        taken = {"doubtful": "taken for frequencies", "fractional": "fractions, taken for sampling weights"}
        notes.append(f"Weights: {taken.get(result._weight_type, result._weight_type)}.")
    if result._n_omitted:
        notes.append(f"{_count(result._n_omitted, 'row')} omitted for a missing value.")
    if result._n_singletons:
        notes.append(f"{_count(result._n_singletons, 'row')} alone in a level, and not counted.")
    if result.status not in (CONVERGED, EXACT_FIT):
        notes.append(f'The fit ended with the status "{result.status}", so none of these numbers can be trusted.')
    return notes


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _number(value: float, stderr: float) -> str:
    """With five digits, or as many as reach the standard error."""
    with np.errstate(all="ignore"):
        digits = int(np.clip(np.nan_to_num(np.log10(abs(value) / stderr)) + 3, 5, 12))
    return f"{value:#.{digits}g}".rstrip(".")


def printable(name: str) -> str:
    """Line breaks and a terminal's control codes, spelt out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)


def _columns_taken(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
