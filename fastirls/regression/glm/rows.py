"""What a family's term makes of the rows at given linear predictors, and the problem without columns."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._runtime.jit import frozen
from ..._runtime.threads import collect, row_blocks
from ..._storage.dask import ResidentRows
from ..._storage.dense import DenseRows, optional
from ..._storage.resident import each_row, is_resident, over_rows
from ..._storage.rows import Frame, Response, Survey, Sweep
from ...kernels._passes.row_terms import RowTerm
from .._linalg.weighted_solve import WeightedSolve
from .._model.problem import Problem
from .terms.likelihood import describe_rows
from .terms.records import FIELDS, N_TOTALS, Totals


def linear_predictors(problem: Problem, model: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    eta = problem.product(model, out)
    return eta if problem.offset is None else np.add(eta, problem.offset, out=eta)


def describe(
    y: np.ndarray, trials: np.ndarray | None, eta: np.ndarray, term: RowTerm, fields: tuple[str, ...]
) -> tuple[np.ndarray, ...]:
    """These fields of a tile, for all rows. `eta` includes the offset."""
    if is_resident(eta):
        return each_row(describe, y, trials, eta, term=term, fields=fields)
    out = np.empty((len(fields), len(eta)))
    given = term.arguments()[1], optional(y), optional(trials), -eta, np.array([FIELDS.index(name) for name in fields])
    collect(lambda block: describe_rows(*given, *block, out), row_blocks(len(eta), cycles_per_row=40))
    return tuple(out)


def last_totals(solve: WeightedSolve) -> Totals:
    return Totals(*solve.totals[:N_TOTALS])


def totals_at(response: Response, term: RowTerm, intercept: float = 0.0) -> Totals:
    """The term's totals, with the offset and this intercept for the linear predictor."""
    return Totals(*over_rows(_totals, *response, term=term, intercept=intercept))


def _totals(*vectors: Any, term: RowTerm, intercept: float) -> np.ndarray:
    response = Response(*vectors)
    rows = no_columns(len(optional(response.y)))
    return rows.sweep(Sweep(Frame.identity(0), response, np.array([intercept]), term)).totals


def no_columns(n: int) -> DenseRows:
    return DenseRows(frozen(np.empty((n, 0))))


def intercept_only(problem: Problem) -> Problem:
    nothing = np.empty(0)
    sample = problem.sample
    rows = problem.rows
    return replace(
        problem,
        rows=rows.without_columns() if isinstance(rows, ResidentRows) else no_columns(rows.n),
        coordinates=replace(problem.coordinates, frame=Frame.identity(0), fit_intercept=True, stand_in=None),
        free=np.ones(1, bool),
        survey=Survey(nothing, nothing),
        sample=replace(sample, X=sample.X[:, :0], ordered=sample.ordered[:0], cell_sizes=nothing),
        effects=None,
    )
