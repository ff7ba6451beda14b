"""What a result says beside its coefficients: the absorbed effects, the rows counted and R squared."""

import operator
from typing import Any

import numpy as np

from ..._ending import Flag, announce
from ..._runtime.threads import fold, row_blocks
from ..._stats.scales import middle_value, weighted_norm
from ..._storage.dask import as_dask
from ..._storage.dense import optional
from ..._storage.resident import over_rows
from ...kernels._passes.levels import fit_singletons
from ...kernels._passes.squares import explained_sums
from .._engine.fit import Fit
from .._model.effects import Effects
from .._model.level_solver import LevelSolver
from .._model.problem import Problem
from .._sample.conclude import r_squared as from_sums

# Heuristics: a share of the rows, and a number.
_MANY_REJECTED = 0.1
_FEWEST_REJECTED = 5


def study_facts(problem: Problem) -> dict[str, Any]:
    """Fields of the result."""
    study = problem.study
    effects = problem.effects
    return {
        "n_obs": int(problem.total) if float(problem.total).is_integer() else problem.total,
        "fit_intercept": problem.coordinates.fit_intercept or problem.coordinates.origin is not None,
        "_labels": problem.unscaled.labels,
        "_nan_policy": problem.nan_policy,
        "_response": study.response,
        "_weight_type": "doubtful" if study.is_doubtful else study.weight_type,
        "_n_omitted": 0 if problem.incomplete is None else int(np.count_nonzero(problem.incomplete)),
        "_n_singletons": 0 if effects is None or effects.singletons is None else effects.singletons.shape[1],
        "_factors": () if effects is None else tuple(labels.name for labels in effects.factors),
        "_error_bars": _error_bars(problem) if study.weight_type == "precision" else None,
    }


def for_result(problem: Problem, vector: np.ndarray) -> np.ndarray:
    """A vector over the rows as the user gets it: a Dask array if y was one."""
    return as_dask(vector, problem.rows) if problem.study.is_lazy else vector


def _error_bars(problem: Problem) -> np.ndarray:
    """NaN for an absent row."""
    scaling = problem.study.scaling
    weights = problem.counted(np.full_like(problem.y, problem.weight_unit) if scaling is None else scaling.roots**2)
    return for_result(problem, np.where(weights > 0, weights**-0.5, np.nan))


def r_squared(problem: Problem, residuals: np.ndarray, weights: np.ndarray) -> float:
    """Weighted as the fit is. The residuals are in the user's units, and the weights 0 in absent rows."""
    scaling = problem.study.scaling
    is_centred = problem.has_constant
    y = problem.y
    weights = problem.counted(weights)
    if scaling is not None:
        y = problem.unscaled.y
        weights = weights * (scaling.roots / scaling.roots.max()) ** 2
    origin = middle_value(y[problem.sample.indices]) if is_centred else 0.0
    unit = problem.sample.response_size
    return from_sums(over_rows(_explained, y, residuals, weights, origin=origin, unit=unit), bool(is_centred))


def r_squared_within(problem: Problem, residuals: np.ndarray, weights: np.ndarray) -> float:
    """Against the weighted fit of the absorbed effects alone. The residuals are in the problem's units."""
    if (effects := problem.effects) is None:
        return np.nan
    weights = problem.counted(weights)
    means = LevelSolver(effects, weights).solve(effects.sums(weights, problem.y)[:, None])[:, 0]
    spread = weighted_norm(effects.add_product(-means, problem.y.copy()), weights)
    return 1 - (weighted_norm(residuals, weights) / spread) ** 2 if spread > 0 else np.nan


def _explained(y: np.ndarray, residuals: np.ndarray, weights: np.ndarray, origin: float, unit: float) -> np.ndarray:
    given = optional(y), optional(residuals), optional(weights), origin, unit
    return fold(lambda block: explained_sums(*given, *block), row_blocks(len(y), 4), operator.iadd)


def named_effects(problem: Problem, effects: Effects, fit: Fit) -> tuple[dict[Any, float], ...]:
    """Each factor's effects by level, in the user's terms. It also fits the singletons, and mends the residuals."""
    model = fit.model.copy()
    if effects.singletons is not None:
        rows = effects.singletons[0]
        changes = np.zeros(effects.size)
        misses = fit.residuals[rows] / effects.take(rows).loaded(np.ones(len(rows)))
        fit_singletons(effects.codes, effects.singletons, misses, changes)
        model[len(problem.free) :] += changes
        effects.add_product(-changes, fit.residuals)
        fit.weights[rows] = 1.0
    for labels in effects.factors if problem.counts is not None else ():
        fit.residuals[labels.codes < 0] = np.nan  # no row of their level was fitted
    return tuple(
        dict(zip(labels.levels, values.tolist(), strict=True))
        for labels, values in zip(effects.factors, problem.effects_of(model), strict=True)
    )


def warn_if_weights_reject(outliers: np.ndarray, counts: np.ndarray) -> None:
    """Precisions that are taken for counts condemn the rows of low weight, whose noise is rightly larger."""
    n_present = np.count_nonzero(counts)
    share = np.count_nonzero(outliers) / n_present
    is_many = share > max(_MANY_REJECTED, (_FEWEST_REJECTED - 0.5) / n_present)
    weighted = (counts * outliers).sum() / counts.sum()
    if is_many and share * (1 - weighted) > 2 * weighted * (1 - share):  # twice the odds
        announce(Flag.LIGHT_ROWS_REJECTED, share=share)
