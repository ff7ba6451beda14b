"""From the options that solvers share to a problem with its kind of weights, its clusters and its effects."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._input.alignment import Aligned, align
from ..._input.arrays import rows_for
from ..._input.frames import column_labels, is_lazy
from ..._input.labels import Labels
from ..._input.options import check_flag
from ..._input.periods import Panel
from ..._storage.mapped import scaled_rows
from ..._storage.rows import Rows
from ..._storage.sparse import SparseRows
from ...kernels._passes.levels import peel_singletons
from .coordinates import choose_centre, choose_coordinates
from .effects import Effects
from .level_solver import MOST_FACTORISED, LevelSolver
from .prepare import prepare_rows
from .problem import Problem
from .study import Options, Scaling, StudyDesign

_LARGEST_USUAL_COUNT = 100  # on average; a survey's weights are mostly larger


class Inputs(NamedTuple):
    """What a solver was given, read and checked."""

    rows: Rows
    names: tuple[str, ...] | None  # of X's columns
    nan_policy: str
    given: Aligned
    study: StudyDesign  # so far without what depends on the rows that are present


def read_inputs(X: Any, y: Any, nan_policy: str, options: Options, resident: bool = False, **per_row: Any) -> Inputs:
    """A solver that can do with `resident` vectors leaves a Dask y on the workers, unless an option needs all rows."""
    options.check()
    if per_row.get("sample_weight") is None and options.weight_type is not None:
        raise ValueError(f"weight_type={options.weight_type!r} says what sample_weight means, but there is none")
    rows = rows_for(X, y, resident and options.treats_rows_alone)
    given = align(X, rows, nan_policy, y=y, **per_row, **options.labels)
    study = StudyDesign(options.cov_type, (), options.lags, options.n_boot, options.weight_type)
    study = study._replace(response=(column_labels(y) or (None,))[0], is_lazy=resident and is_lazy(y))
    return Inputs(rows, column_labels(X), nan_policy, given, study)


def prepare_study(
    inputs: Inputs,
    fit_intercept: bool,
    rng: np.random.Generator,
    *,
    scales_rows: bool = True,
    **needs: Any,
) -> Problem:
    """`prepare`, with the shared options.

    Precision weights multiply each row by their root. A solver for which that is the same as weighing the rows
    can do without `scales_rows`, and gets them as counts.
    """
    rows, names, nan_policy, given, study = inputs
    study = study._replace(rng=rng)
    responses = given.y
    weights = given.sample_weight
    if study.weight_type is None and weights is not None and has_fractions(weights):
        study = study._replace(weight_type="fractional")
    clusters = given.labels.get("clusters", [])
    factors = given.labels.get("absorb", [])
    has_intercept = check_flag("fit_intercept", fit_intercept) or bool(factors)
    is_scaled = scales_rows and study.weight_type == "precision"
    if is_scaled and needs.get("penalised"):
        raise ValueError("only least_squares and glm take a penalty (l1, l2) with weight_type='precision'")

    def described(rows: Any, y: Any, counts: Any, labels: Any, intercept: bool) -> Problem:
        return prepare_rows(rows, y, counts, labels, intercept, nan_policy, rng, study=study, **needs)

    problem = described(rows, responses, given.counts(), names, has_intercept).lacking(given.missing)
    incomplete = problem.incomplete
    present = None if problem.counts is None else problem.counts > 0
    roots = np.sqrt(np.where(present, weights, 1.0)) if is_scaled else None  # type: ignore[arg-type]
    effects = Effects.of([factor.among(present) for factor in factors], roots) if factors else None
    if effects is not None:
        effects, counts = _without_singletons(effects, problem, study)
        if counts is not None:
            present = counts > 0
            problem = described(rows, responses, counts * problem.weight_unit, problem.labels, has_intercept)
    if roots is not None:
        problem, study = _scaled(problem, study, roots, effects is not None, described)
    if effects is not None:
        problem = _absorbing(problem, effects, study)
    if study.weight_type is None and weights is not None:
        study = study._replace(is_doubtful=is_doubtful(weights if present is None else weights[present]))
    study = study._replace(clusters=_checked_clusters(clusters, present, study))
    if given.periods is not None:
        study = _in_time(study, given, given.periods, present)
    _check_lags(problem, study)
    return replace(problem, study=study, incomplete=incomplete, offset=given.offset, trials=given.trials)


def _without_singletons(effects: Effects, problem: Problem, study: StudyDesign) -> tuple[Effects, np.ndarray | None]:
    """A row that is alone in a level only sets that level's effect. Returns the counts without any such rows."""
    counts = problem.copies()
    singletons = peel_singletons(effects.codes, counts if study.counts_are_copies else np.sign(counts), effects.size)
    if not singletons.size:
        return effects, None
    counts[singletons[0]] = 0.0
    if not counts.any():
        raise ValueError("absorb gives every row an effect of its own, which leaves nothing to fit")
    return replace(effects, singletons=singletons.copy()), counts


def _scaled(
    problem: Problem, study: StudyDesign, roots: np.ndarray, absorbs: bool, described: Any
) -> tuple[Problem, StudyDesign]:
    """Each row times its root, the intercept's column too. Columns are centred first, as they could not be after."""
    rows = problem.rows
    labels = problem.labels
    with_ones = problem.coordinates.fit_intercept and not absorbs
    may_centre = problem.coordinates.fit_intercept and not isinstance(rows, SparseRows)
    origin = problem.frame.centre * may_centre
    names = ("intercept", *(labels or (f"x{j}" for j in range(rows.d)))) if with_ones else labels
    counts = None if problem.n_present == rows.n else np.sign(problem.copies())
    scaled = described(scaled_rows(rows, roots, origin, with_ones), problem.y * roots, counts, names, absorbs)
    coordinates = replace(scaled.coordinates, origin=origin if with_ones else None)
    if absorbs:
        centre = choose_centre(scaled.sample.ordered)
        coordinates = choose_coordinates(scaled.sample.ordered, centre, scaled.survey, False, may_stand_in=False)
    study = study._replace(scaling=Scaling(roots, origin, problem))
    return replace(scaled, coordinates=coordinates), study


def _absorbing(problem: Problem, effects: Effects, study: StudyDesign) -> Problem:
    """The effects take the intercept's place, so the columns may stay centred."""
    levels = LevelSolver(replace(effects, loadings=None), np.sign(problem.copies()))
    if study.cov_type in ("HC2", "HC3") and not levels.is_factorised:
        raise ValueError(
            f"cov_type={study.cov_type!r} needs each row's leverage, and its limit in absorb is {MOST_FACTORISED} "
            "levels beyond the largest factor's; use 'HC1' or clusters"
        )
    coordinates = replace(problem.coordinates, fit_intercept=False)
    free = np.append(False, problem.free[1:])
    return replace(problem, coordinates=coordinates, free=free, effects=replace(effects, rank=levels.rank()))


def has_fractions(weights: np.ndarray) -> bool:
    return bool((weights != np.rint(weights)).any())


def is_doubtful(weights: np.ndarray) -> bool:
    return bool(weights.mean() > _LARGEST_USUAL_COUNT) and not has_fractions(weights)


def _checked_clusters(clusters: list[Labels], present: np.ndarray | None, study: StudyDesign) -> tuple[Labels, ...]:
    if len(clusters) > 2:
        raise ValueError(f"clusters has {len(clusters)} columns, but errors can be clustered in at most two ways")
    if len(clusters) == 2 and study.cov_type == "bootstrap":
        raise ValueError("cov_type='bootstrap' resamples one kind of cluster, but clusters has two columns")
    clusters = [labels.among(present) for labels in clusters]
    if any(len(labels.levels) < 2 for labels in clusters):
        raise ValueError("clusters puts all the rows that are fitted in one cluster, and errors need at least two")
    return tuple(labels._replace(codes=np.maximum(labels.codes, 0)) for labels in clusters)


def _in_time(study: StudyDesign, given: Aligned, periods: np.ndarray, present: np.ndarray | None) -> StudyDesign:
    """Driscoll and Kraay sum all the rows of a period. Newey and West follow each unit."""
    periods = periods if present is None else np.where(present, periods, -1)
    is_pooled = study.cov_type == "driscoll-kraay"
    has_units = "unit" in given.labels
    if not (is_pooled or has_units or study.lags is not None):
        return study
    panel = replace(given, periods=periods).panel("unit") if has_units or not is_pooled else None
    n_periods = len(np.unique(periods[periods >= 0]))
    lags = int(n_periods**0.25) if study.lags is None and is_pooled else study.lags  # as in fixest
    if lags is None:
        return study
    if lags >= n_periods or n_periods < 2:
        raise ValueError(f"lags is {lags}, but time has only {n_periods} periods")
    panel = Panel(np.zeros_like(periods), periods) if panel is None or is_pooled else panel
    return study._replace(lags=lags, places=panel.in_line(lags), n_periods=n_periods * (is_pooled or has_units))


def _check_lags(problem: Problem, study: StudyDesign) -> None:
    if study.lags is None:
        return
    if study.lags >= problem.rows.n:
        raise ValueError(f"lags is {study.lags}, but there are only {problem.rows.n} rows")
    if study.counts_are_copies and problem.counts is not None and not np.isin(problem.counts, (0, 1)).all():
        raise ValueError(
            "lags needs one row for each time, but sample_weight counts copies of rows; "
            "pass weight_type='precision' or 'sampling'"
        )
