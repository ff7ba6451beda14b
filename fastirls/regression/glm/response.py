"""From the user's y, trials and offset to a problem whose response suits its family."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._input.alignment import Classes
from ..._runtime.warnings import warn
from .._model.effects import Effects
from .._model.problem import Problem
from .._model.setup import has_fractions, prepare_study, read_inputs
from .._model.study import Options
from .families import Family


def prepare_glm(
    X: Any,
    y: Any,
    family: Family,
    offset: Any,
    trials: Any,
    sample_weight: Any,
    fit_intercept: bool,
    nan_policy: str,
    rng: np.random.Generator,
    options: Options,
    resident: bool = False,
    **needs: bool,
) -> tuple[Problem, Classes]:
    """A binomial y becomes a proportion. Rows without trials are absent, as are levels without a finite effect."""
    if trials is not None and not family.is_binomial:
        raise ValueError(f"trials belongs to the binomial family, not to {family.name!r}; exposure goes in offset")
    per_row = {"sample_weight": sample_weight, "offset": offset, "trials": trials}
    inputs = read_inputs(
        X, y, nan_policy, options, resident, is_binary=family.is_binomial and trials is None, **per_row
    )
    given = inputs.given
    weights = given.counts()
    if given.trials is not None:
        given.y = _proportions(given.y, given.trials, weights)
        weights = _without(weights, given.trials == 0)
    _check_range(given.y, family, weights)
    is_proportion = family.is_binomial and trials is None and options.weight_type in (None, "precision")
    if is_proportion and weights is not None and _are_trials(weights, given.y):
        given.trials = weights
        weights = _without(None, weights == 0)
        inputs = inputs._replace(study=inputs.study._replace(weight_type=None))

    def prepared(weights: np.ndarray | None) -> Problem:
        weighted = inputs._replace(given=replace(given, sample_weight=weights))
        return prepare_study(weighted, fit_intercept, rng, scales_rows=False, **needs)

    problem = prepared(weights)
    n_dropped = 0
    while problem.effects is not None and (dropped := _in_constant_levels(problem, problem.effects, family)).any():
        weights = _without(weights, dropped)
        n_dropped += int(np.count_nonzero(dropped))
        if not weights.any():
            raise ValueError("y is constant in every level of absorb, which leaves nothing to fit")
        problem = prepared(weights)
    if n_dropped:
        outcome = "the same outcome" if family.is_binomial else "only zeros"
        warn(f"{n_dropped} rows are left out: their levels of absorb have {outcome} in y, and so infinite effects")
    return problem, given.classes


def _are_trials(weights: np.ndarray, y: np.ndarray) -> bool:
    """As in R, whole weights beside proportions are the numbers of trials."""
    return bool(((y > 0) & (y < 1) & (weights > 0)).any() and not has_fractions(weights))


def _present(mask: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return mask if weights is None else mask & (weights > 0)


def _without(weights: np.ndarray | None, left_out: np.ndarray) -> Any:
    return np.where(left_out, 0.0, 1.0 if weights is None else weights) if left_out.any() else weights


def _proportions(y: np.ndarray, trials: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    known = _present(np.isfinite(y), weights)
    if (wrong := known & ~((y >= 0) & (y <= trials))).any():
        row = int(wrong.argmax())
        raise ValueError(f"y counts successes, from 0 to trials, but row {row} has {y[row]:g} of {trials[row]:g}")
    if not (known & (y > 1)).any() and (fractions := known & (y > 0) & (y < 1) & (trials > 1)).any():
        row = int(fractions.argmax())
        raise ValueError(f"y counts successes, but looks like proportions (row {row} has {y[row]:g}); pass y * trials")
    return np.where(trials > 0, y / trials, y)


def _check_range(y: np.ndarray, family: Family, weights: np.ndarray | None) -> None:
    power = family.power
    highest = 1.0 if family.is_binomial else np.inf
    if power == 0 or not len(y) or ((y.min() > 0 if power >= 2 else y.min() >= 0) and y.max() <= highest):
        return
    wrong = _present(((y <= 0) if power >= 2 else (y < 0) | (y > highest)) & np.isfinite(y), weights)
    if not wrong.any():
        return
    row = int(wrong.argmax())
    if family.is_binomial:
        need = "be two labels or lie from 0 to 1"
        advice = "; for counts of successes, pass trials"
    else:
        need = "be positive" if power >= 2 else "not be negative"
        advice = "; family='tweedie' with a power under 2 allows zeros" * bool(y[row] == 0)
    raise ValueError(f"y must {need} for the {family.name} family, but row {row} has {y[row]:g}{advice}")


def _in_constant_levels(problem: Problem, effects: Effects, family: Family) -> np.ndarray:
    """A mask of the rows whose level has all its responses at an end of their range."""
    given = problem.copies() > 0
    if effects.singletons is not None:
        given[effects.singletons[0]] = True
    kept = given.copy()
    ends = [problem.y <= 0, problem.y == 1] if family.is_binomial else [] if family.is_linear else [problem.y <= 0]
    while True:
        n_kept = np.count_nonzero(kept)
        for at_end in ends:
            kept &= (effects.sums(1.0 * (kept & ~at_end))[effects.codes] > 0).all(axis=0)
        if np.count_nonzero(kept) == n_kept:
            return np.asarray(given & ~kept)
