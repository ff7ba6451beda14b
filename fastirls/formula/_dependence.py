"""Whether an expression's value in one row depends on the other rows. Any code may, so it is found out by trial."""

import hashlib
from typing import NamedTuple

import numpy as np
import pandas as pd

from ._evaluate import Categories, Evaluator, Numbers, Values
from ._expressions import is_plain
from ._lags import calls_lag

_TRIED_ROWS = 32


class Dependence(NamedTuple):
    on_order: bool  # as for a lag: rows must not be dropped before it is evaluated
    on_table: bool  # as for x - mean(x): on new data it would be another variable


def dependence(evaluate: Evaluator, expression: str, rows: np.ndarray, values: Values) -> Dependence:
    """`values` are those on `rows`."""
    n = len(rows)
    if not evaluate.columns_of(expression):
        return Dependence(False, True)
    if is_plain(expression):
        return Dependence(False, False)

    def repeats(chosen: np.ndarray, judged: slice = slice(None), allow_missing: bool = False) -> bool:
        """Whether these rows, taken alone, get the values that they had among all."""
        try:
            again = evaluate(expression, rows[chosen], isinstance(values, Categories))
            agrees = _agreement(values, chosen, again) | (allow_missing & again.is_missing())
        except (TypeError, ValueError):
            return False
        return bool(agrees[judged].all())

    scattered = np.linspace(n - 1, 0, min(n, _TRIED_ROWS)).astype(np.intp)
    if evaluate.panel is None or not calls_lag(expression):  # a panel's lag is the same in any order
        if repeats(scattered) and all(repeats(np.array([row, row])) for row in _extremes(values)):
            return Dependence(False, False)
        if repeats(np.random.default_rng(0).permutation(n)):
            return Dependence(False, True)
    # A lag or a rolling mean needs only its neighbours, so it means the same in any stretch of the rows.
    stretch = np.arange(n // 4, n - n // 4)
    middle = slice(len(stretch) // 4, len(stretch) - len(stretch) // 4)
    return Dependence(True, not repeats(stretch, middle, allow_missing=True))


def _extremes(values: Values) -> list[int]:
    """The rows with the lowest and highest value. Alone, at least one of them misses any mean, rank or range."""
    scores = values.cells[:, 0] if isinstance(values, Numbers) else pd.factorize(values.cells)[0]
    present = np.flatnonzero(~values.is_missing())
    return [present[scores[present].argmin()], present[scores[present].argmax()]] if len(present) else []


def _agreement(values: Values, chosen: np.ndarray, again: Values) -> np.ndarray:
    both_missing = values.is_missing()[chosen] & again.is_missing()
    if isinstance(values, Numbers) and isinstance(again, Numbers) and values.names == again.names:
        before = values.cells[chosen]
        size = np.abs(before[np.isfinite(before)]).max(initial=0.0)
        return both_missing | np.isclose(again.cells, before, rtol=1e-9, atol=1e-12 * size).all(axis=1)
    if isinstance(values, Categories) and isinstance(again, Categories):
        before = values.cells.iloc[chosen].astype(str).to_numpy()
        return both_missing | (before == again.cells.astype(str).to_numpy())
    return np.zeros(len(chosen), bool)


def fingerprint(evaluate: Evaluator, expression: str, rows: np.ndarray | slice) -> str:
    """A digest of the cells that the expression reads, by which the fit's own table is known again."""
    digest = hashlib.sha256()
    for name in evaluate.columns_of(expression):
        digest.update(pd.util.hash_pandas_object(evaluate.table[name].iloc[rows], index=False).to_numpy().tobytes())
    return digest.hexdigest()
