"""From the rows and their responses to a `Problem`: the checks, the sample and the coordinates."""

from typing import Any

import numpy as np

from ..._input.alignment import align
from ..._input.arrays import as_rows
from ..._input.frames import column_labels
from ..._input.missing import incomplete_rows, refuse_missing
from ..._input.options import as_generator, check_flag
from ..._input.sampling import draw_rows
from ..._storage.indexed import with_index
from ..._storage.rows import Rows, Survey
from .coordinates import choose_centre, choose_coordinates
from .problem import (
    MOST_COLUMNS,
    MOST_SEARCHED,
    ROWS_PER_COLUMN,
    Problem,
    Sample,
    describe_sample,
    is_wide_sparse,
    search_size,
)
from .study import PLAIN, StudyDesign

_GLANCE_CELLS = 2**17  # in the sample of a solver that does not search
_FEW_TIES = 0.1  # of a sample of 2,000 rows or more: 11 standard errors under the fifth that makes a column discrete


def prepare(
    X: Any,
    y: Any,
    sample_weight: Any,
    fit_intercept: bool,
    nan_policy: str,
    rng: Any = 0,
    **needs: Any,
) -> Problem:
    """Check the input, and choose coordinates from a sample of it. `prepare_rows` has the needs."""
    rows = as_rows(X)
    given = align(X, rows, nan_policy, y=y, sample_weight=sample_weight)
    labels = column_labels(X)
    problem = prepare_rows(rows, given.y, given.counts(), labels, fit_intercept, nan_policy, as_generator(rng), **needs)
    return problem.lacking(given.missing)


def prepare_rows(
    rows: Rows,
    responses: np.ndarray,
    counts: np.ndarray | None,
    labels: tuple[str, ...] | None,
    fit_intercept: bool,
    nan_policy: str,
    generator: np.random.Generator,
    *,
    study: StudyDesign = PLAIN,
    searches: bool = True,
    penalised: bool = False,
    matrix_free: bool = False,
    resists_leverage: bool = False,
    rows_per_column: int = ROWS_PER_COLUMN,
) -> Problem:
    """`prepare`, for input that is converted already.

    A `penalised` solver treats a constant column like any other, and holds min(n, d) x d numbers rather
    than d x d. One that is `matrix_free` takes any number of columns. One that `resists_leverage` need not know of
    far cells that the sample misses, so its first sweep may take the survey's place.
    """
    fit_intercept = check_flag("fit_intercept", fit_intercept)
    _check_shape(rows, fit_intercept, 0 if matrix_free else min(rows.n, rows.d) if penalised else rows.d)
    size = (
        search_size(rows.d, rows.n, rows_per_column)
        if searches and (not matrix_free or rows.d <= MOST_SEARCHED) and not is_wide_sparse(rows)
        else min(max(_GLANCE_CELLS // max(rows.d, 1), 48), 256)
    )

    def describe(counts: np.ndarray | None) -> tuple[np.ndarray | None, float, Sample, np.ndarray]:
        counts, total = _normalised(counts, rows.n, study.counts_are_copies)
        sample = describe_sample(rows, responses, draw_rows(rows.n, counts, total, size, generator), total <= size)
        return counts, total, sample, choose_centre(sample.ordered)

    given = counts
    incomplete = None
    has_all_y = bool(np.isfinite(responses).all())
    counts, total, sample, centre = describe(given)
    is_deferred = resists_leverage and has_all_y and given is None and nan_policy == "raise" and not sample.is_whole
    is_deferred = is_deferred and _is_continuous(sample.ordered, centre)
    if is_deferred:
        survey = Survey(np.abs(sample.ordered[:, [0, -1]] - centre[:, None]).max(1), np.full(rows.d, rows.n))
    else:
        rows = with_index(rows, sample.ordered)
        survey = rows.survey(centre, counts)
    if not (has_all_y and np.isfinite(survey.reach).all()):
        incomplete = incomplete_rows(rows) | ~np.isfinite(responses)
        present = incomplete if given is None else incomplete & (given > 0)
        if nan_policy == "raise" and present.any():
            refuse_missing(rows, labels, int(present.argmax()), y=responses)
        counts, total, sample, centre = describe(np.where(incomplete, 0.0, 1.0 if given is None else given))
        survey = rows.survey(centre, counts)
    coordinates = choose_coordinates(sample.ordered, centre, survey, fit_intercept, may_stand_in=not penalised)
    free = np.concatenate([[coordinates.has_intercept], np.ones(rows.d, bool)])
    if coordinates.stand_in is not None:
        free[1 + coordinates.stand_in[0]] = False
    unit = 1.0 if given is None or counts is None else float(given[counts.argmax()] / counts.max())
    return Problem(
        rows, responses, counts, total, coordinates, free, survey, sample, labels, nan_policy, incomplete,
        weight_unit=unit, study=study, unsurveyed=rows if is_deferred else None,
    )  # fmt: skip


def _is_continuous(ordered: np.ndarray, centre: np.ndarray) -> bool:
    """Whether the sample is complete, and so far from having a discrete column that all rows cannot have one."""
    n_central = np.count_nonzero(ordered == centre[:, None], axis=1)
    return bool(np.isfinite(ordered[:, [0, -1]]).all() and (n_central < _FEW_TIES * ordered.shape[1]).all())


def _check_shape(rows: Rows, fit_intercept: bool, height: int) -> None:
    """`height` is that of the dense matrix with d columns that the solver will hold."""
    if rows.n == 0:
        raise ValueError("X has no rows")
    if rows.d == 0 and not fit_intercept:
        raise ValueError("X has no columns and fit_intercept is False, so there is nothing to fit")
    if height * rows.d > MOST_COLUMNS**2:
        raise ValueError(
            f"X has {rows.d} columns, so this solver would form a {height} x {rows.d} matrix, and its limit is "
            f"{MOST_COLUMNS} x {MOST_COLUMNS} cells; use gradient_irls, which needs no such matrix"
        )


def _normalised(counts: np.ndarray | None, n: int, are_copies: bool) -> tuple[np.ndarray | None, float]:
    """Counts and their sum. Weights that are not copies, or average under 1 and cannot be, are scaled to average 1."""
    if counts is None:
        return None, float(n)
    total = float(counts.sum())
    n_present = int(np.count_nonzero(counts))
    if n_present == 0:
        raise ValueError("no rows are left to fit: each has a sample_weight of zero or a missing value")
    if are_copies and total >= n_present:
        return counts, total
    return counts / total * n_present, float(n_present)
