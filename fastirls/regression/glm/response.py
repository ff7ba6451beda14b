"""From the user's y, trials and offset to a problem whose response suits its family."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._input.arrays import as_vector, check_indexes, column_labels, computed, is_lazy, row_vector, rows_for
from ..._input.labels import encode
from ..._input.options import check_choice
from ..._runtime.warnings import warn
from ..._storage.resident import least_distinct
from ..._storage.rows import Rows
from .._model.effects import Effects
from .._model.problem import Problem, as_counts
from .._model.setup import prepare_study
from .._model.study import Options
from .families import Family

Classes = tuple[Any, Any] | None  # the labels that stand for 0 and 1


def prepare_glm(
    X: Any,
    y: Any,
    family: Family,
    offset: Any,
    trials: Any,
    sample_weight: Any,
    fit_intercept: bool,
    nan_policy: str,
    rng: Any,
    options: Options,
    resident: bool = False,
    **needs: bool,
) -> tuple[Problem, Classes]:
    """A binomial y becomes a proportion. Rows without trials are absent, as are levels without a finite effect."""
    check_choice("nan_policy", nan_policy, ("raise", "omit"))
    check_indexes(X=X, y=y, sample_weight=sample_weight, offset=offset, trials=trials)
    if trials is not None and not family.is_binomial:
        raise ValueError(f"trials belongs to the binomial family, not to {family.name!r}; exposure goes in offset")
    name = (column_labels(y) or (None,))[0]
    rows = rows_for(X, y, resident and options.treats_rows_alone)
    values, classes = _as_numbers(y, rows, family.is_binomial and trials is None)
    weights = None if sample_weight is None else as_counts(sample_weight, rows)
    extras = {
        key: np.full_like(values, per_row(given, key, 1)[0]) if np.isscalar(given) else row_vector(given, key, rows)
        for key, given in {"offset": offset, "trials": trials}.items()
        if given is not None
    }
    for key, vector in extras.items():
        values = _blank_where_missing(values, key, vector, weights, nan_policy)
    if trials is not None:
        values = _proportions(values, extras["trials"], weights)
        weights = _without(weights, extras["trials"] == 0)
    elif family.is_binomial and classes is None:
        values, classes = _from_two_numbers(values, weights)
    _check_range(values, family, weights)

    def prepared(weights: np.ndarray | None) -> Problem:
        problem = prepare_study(
            X, values, weights, fit_intercept, nan_policy, rng, options, scales_rows=False, rows=rows, **needs
        )
        study = problem.study._replace(response=name, is_lazy=resident and is_lazy(y))
        return replace(problem, offset=extras.get("offset"), trials=extras.get("trials"), study=study)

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
    return problem, classes


def per_row(values: Any, name: str, n: int) -> np.ndarray:
    """One number stands for every row."""
    return as_vector(np.full(n, values) if np.isscalar(values) else values, name, n)


def _as_numbers(y: Any, rows: Rows, may_be_labels: bool) -> tuple[np.ndarray, Classes]:
    shape = np.shape(y)
    if not shape:
        raise ValueError(f"y must be a vector or a single column, not {y!r:.40}")
    if len(shape) == 2 and shape[1] == 2 and may_be_labels:
        raise ValueError("y has two columns; pass the successes as y, and their sum with the failures as trials")
    try:
        return row_vector(y, "y", rows), None
    except TypeError:
        if not may_be_labels:
            raise
    y = computed(y, "y")  # Dask may not know the categories before
    labels = encode(y, "y", rows.n)[0]
    if len(labels.levels) != 2:
        raise ValueError(f"y must have two labels for the binomial family, but has {list(labels.levels)[:10]}")
    order = list(getattr(getattr(y, "dtype", None), "categories", labels.levels))  # a factor's own, as in R
    failure, success = sorted(labels.levels, key=order.index)
    values = np.where(labels.codes < 0, np.nan, labels.codes == labels.levels.index(success))
    return row_vector(values, "y", rows), (failure, success)


def _from_two_numbers(y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, Classes]:
    """Labels such as -1 and 1, or 1 and 2. Numbers from 0 to 1 stay as they are."""
    if not len(y) or (y.min() >= 0 and y.max() <= 1):
        return y, None
    found = least_distinct(y[_present(np.isfinite(y), weights)], 3)
    if len(found) != 2 or 0 <= found[0] < found[1] <= 1:
        return y, None
    return np.where(np.isfinite(y), y == found[1], y), (float(found[0]), float(found[1]))


def _present(mask: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return mask if weights is None else mask & (weights > 0)


def _without(weights: np.ndarray | None, left_out: np.ndarray) -> Any:
    return np.where(left_out, 0.0, 1.0 if weights is None else weights) if left_out.any() else weights


def _blank_where_missing(
    y: np.ndarray, name: str, vector: np.ndarray, weights: np.ndarray | None, nan_policy: str
) -> np.ndarray:
    missing = ~np.isfinite(vector)
    if nan_policy == "raise" and (refused := _present(missing, weights)).any():
        row = int(refused.argmax())
        cause = ", as the log of an exposure of 0 is" * bool(vector[row] == -np.inf)
        what = "a missing value" if np.isnan(vector[row]) else f"a non-finite value ({vector[row]}{cause})"
        raise ValueError(f"{name} has {what} in row {row}; fit with nan_policy='omit' to leave such rows out")
    return np.where(missing, np.nan, y) if missing.any() else y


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
    given = problem.counted(np.ones(problem.rows.n)) > 0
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
