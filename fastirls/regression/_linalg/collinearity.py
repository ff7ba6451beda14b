"""Constant and collinear columns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._ending import Flag, announce
from ...kernels._passes.row_terms import UNIT, RowTerm
from .._model.problem import MOST_COLUMNS, Problem, is_wide_sparse
from .weighted_solve import Factor, WeightedSolve, factor_gram


class Screened(NamedTuple):
    problem: Problem  # without its collinear columns
    far: np.ndarray | None
    factor: Factor  # without the far rows: of the sample, or of all rows if X is wide and sparse


def screen(problem: Problem, far: np.ndarray | None, quietly: bool = False) -> Screened:
    """Drop the columns that are collinear apart from the far rows. A sample of full rank saves the pass."""
    if is_wide_sparse(problem.rows):
        factor = factor_design(problem.without(far))
        return Screened(drop_collinear(problem, factor, quietly), far, factor)
    factor = factor_design(problem.on_sample().without(None if far is None else far[problem.sample.indices]))
    if len(undetermined(problem, factor)):
        problem = drop_collinear(problem, factor_design(problem.without(far)), quietly)
    return Screened(problem, far, factor)


def factor_design(problem: Problem) -> Factor:
    """Factorise the design with every row at full weight. Only a hard case needs a whole step, with its vectors."""
    is_plain = problem.effects is None and problem.n_params <= problem.rows.n and problem.rows.d <= MOST_COLUMNS
    if is_plain and (factor := factor_gram(problem, problem.gram)) is not None:
        return factor
    blank = replace(problem, y=np.zeros_like(problem.y))  # a wild response could overflow the step
    return WeightedSolve(blank).step(np.zeros(problem.size), RowTerm(UNIT)).factor


def drop_collinear(problem: Problem, factor: Factor, quietly: bool = False) -> Problem:
    """Fix at 0 the coefficients that a factorisation of the whole design left out, with a warning."""
    lost = undetermined(problem, factor)
    if not len(lost):
        return problem
    n_present = problem.n_present
    cause = f" (there are only {n_present} rows for {problem.n_params} parameters)" * bool(n_present < problem.n_params)
    if not quietly:
        columns = problem.describe(lost)
        others = "earlier columns" if problem.effects is None else "earlier columns and the absorbed effects"
        announce(Flag.COLLINEAR, columns=columns, others=others, cause=cause)
    free = problem.free.copy()
    free[lost] = False
    return replace(
        problem, free=free, collinear=lost if problem.collinear is None else np.union1d(problem.collinear, lost)
    )


def undetermined(problem: Problem, factor: Factor) -> np.ndarray:
    """The free entries of a model that the factorisation left out."""
    lost = problem.free.copy()
    lost[factor.columns] = False
    return np.flatnonzero(lost)
