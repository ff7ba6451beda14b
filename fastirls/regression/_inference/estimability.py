"""The one test of what the data can estimate.

If the design times v is 0, then params and params + v fit equally well. So c @ params is estimable only if c @ v is 0
for every such v (Searle, 1971). One generic v stands for them all: any model, less the least-squares fit
to its own fitted values.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._runtime.warnings import warn
from ..._storage.rows import Frame, Rows
from ...kernels._passes.row_terms import UNIT, RowTerm
from .._linalg.weighted_solve import WeightedSolve
from .._model.problem import Problem

_EMPTY_COLUMN = 1e-30  # stands for its size, so that any cell in it shows
_TOLERANCE = 1e-9  # of the terms that cancel in c @ v
_ITERATED_TOLERANCE = 1e-6  # with absorbed effects, which conjugate gradients may have solved for


class NullVector(NamedTuple):
    """Such a v, in the user's terms. Results store it as a plain tuple."""

    params: np.ndarray
    effects: tuple[np.ndarray, ...]  # for each absorbed factor, in the order of its levels
    tolerance: float

    def is_estimable(self, contrasts: np.ndarray) -> np.ndarray:
        return cancels(contrasts @ self.params, np.abs(contrasts) @ np.abs(self.params), self.tolerance)

    def estimable_rows(self, rows: Rows, positions: list[np.ndarray]) -> np.ndarray:
        """A mask of new rows. `positions` are those of their levels in each factor."""
        model = np.append(np.zeros(rows.d + 1 - len(self.params)), self.params)
        sums = rows.residuals(Frame.identity(rows.d), None, -model)
        magnitudes = np.full(rows.n, abs(model[0]))
        rows.add_magnitudes(model[1:], magnitudes)
        for values, at in zip(self.effects, positions, strict=True):
            sums += values[at]
            magnitudes += np.abs(values[at])
        return cancels(sums, magnitudes, max(self.tolerance, tolerance_of(rows.precision)))


def blank_inestimable(fitted: np.ndarray, is_estimable: np.ndarray) -> None:
    is_lost = ~is_estimable & ~np.isnan(fitted)
    if is_lost.any():
        warn(
            f"the data cannot estimate {np.count_nonzero(is_lost):,} of these predictions, which are NaN; the first is "
            f"in row {np.argwhere(is_lost)[0, 0]}. It has a level or a combination of levels that no fitted row had or "
            "linked, or breaks a relation that held among the fitted columns"
        )
        fitted[is_lost] = np.nan


def cancels(sums: np.ndarray, magnitudes: np.ndarray, tolerance: float) -> np.ndarray:
    """Whether c @ v is 0, given that and abs(c) @ abs(v). A row with a missing cell passes."""
    return np.asarray(~(np.abs(sums) > tolerance * magnitudes))


def tolerance_of(precision: float) -> float:
    """For cells of this relative precision."""
    return max(_TOLERANCE, 100 * precision)


def _generic(size: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(1, 2, size)


def null_vector(problem: Problem, weights: np.ndarray) -> NullVector | None:
    """Of the rows with a positive weight. None if no column is collinear, and rows link all absorbed levels."""
    effects = problem.effects
    n_unlinked = 0
    if effects is not None:
        n_singletons = 0 if effects.singletons is None else effects.singletons.shape[1]
        n_unlinked = effects.size - (len(effects.factors) - 1) - effects.rank - n_singletons
    if problem.collinear is None and n_unlinked <= 0:
        return None
    width = len(problem.free)
    sizes = np.append(1.0, problem.survey.reach + np.abs(problem.frame.centre))
    if (scaling := problem.study.scaling) is not None:  # the user's cells were centred, and then weighted
        sizes /= np.median(scaling.roots)
        sizes[width - len(scaling.origin) :] += np.abs(scaling.origin)
    sizes[sizes == 0] = _EMPTY_COLUMN
    model = _generic(problem.size)
    model[:width] *= np.isin(np.arange(width), () if problem.collinear is None else problem.collinear)
    model[:width] /= sizes * np.append(1.0, problem.frame.factor)
    rest = replace(problem, y=np.zeros_like(problem.y), counts=1.0 * (weights > 0), offset=None)
    solve = WeightedSolve(rest)
    step = solve.step(model, RowTerm(UNIT))
    model += step.change
    model += solve.step(model, RowTerm(UNIT), step.factor).change  # for what rounding left

    tolerance = max(tolerance_of(problem.rows.precision), _ITERATED_TOLERANCE * (effects is not None))
    params = problem.coordinates.to_params(model)
    params[np.abs(params) * sizes[-len(params) :] < tolerance] = 0.0
    by_factor = () if effects is None else problem.effects_of(model)
    return NullVector(params, tuple(np.where(np.abs(each) < tolerance, 0.0, each) for each in by_factor), tolerance)


def null_params(
    design: np.ndarray, collinear: np.ndarray, Z: np.ndarray, counts: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """The same for a table of a block, whose `design` has any intercept's column. `collinear` is a mask."""
    sizes = np.abs(design).max(axis=0)
    sizes[sizes == 0] = _EMPTY_COLUMN
    params = _generic(len(sizes)) * collinear / sizes
    for _ in range(2):
        params -= basis @ (Z @ (counts * (design @ params))) / counts.sum()
    return np.where(np.abs(params) * sizes < _TOLERANCE, 0.0, params)
