"""Iteratively reweighted least squares on a table, for any objective."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._ending import Flag
from ..._iterate.anderson import History, Progress, advance, has_settled, new_history
from ..._runtime.jit import borrowing, helper, specialised
from ..._stats.scales import CUT
from ...kernels._linalg import copy, dot, factorise, solve
from ...kernels._passes.row_terms import derivatives
from .load import REMOTE
from .table import Record, RowFit, Table, fill_residuals, refit

NEAR = 0.01  # scales: a step this short has chosen among a redescending loss's minima; chosen on the accuracy suite


class Control(NamedTuple):
    tol: float  # in standard errors
    max_iter: int
    near: float  # acceleration begins once a step moves the rows by fewer scales; 0 for never
    newton: float  # the same for Newton's steps
    n_least: float  # it gives up with fewer inliers
    is_lazy: bool  # whether a step may reuse the Gram matrix of an earlier one


class Workspace(NamedTuple):
    """A state is one vector: the nuisance parameters, the first of which is the scale, and then the model."""

    residuals: np.ndarray
    weights: np.ndarray
    curvatures: np.ndarray  # for Newton's steps near the minimum; they may be the weights themselves
    counted: np.ndarray
    lower: np.ndarray
    result: np.ndarray  # the state after a plain step
    error: np.ndarray  # that step, as moves of a typical row in scales
    history: History


@helper
def new_workspace(
    residuals: np.ndarray, weights: np.ndarray, curvatures: np.ndarray, p: int, n_nuisances: int
) -> Workspace:
    size = n_nuisances + p
    counted = np.empty(len(residuals))
    return Workspace(
        residuals,
        weights,
        curvatures,
        counted,
        np.empty((p, p)),
        np.empty(size),
        np.zeros(size),
        new_history(size, size),
    )


@borrowing
def _factorise(table: Table, weights: np.ndarray, work: Workspace) -> bool:
    """Returns whether the Gram matrix is positive definite."""
    for i in range(len(table.y)):
        work.counted[i] = table.counts[i] * weights[i]
    return factorise(table.Z, work.counted, work.lower) == len(table.Z)


@specialised(borrowing)
def irls_with(weigh: Callable[..., float]) -> Callable[..., int]:
    """`weigh(table, objective, state, work)` fills the weights from the residuals, and returns the inliers' number.

    It also fills in the nuisance parameters' part of the result and of the error.
    """

    def irls(
        table: Table, objective: Any, state: np.ndarray, control: Control, work: Workspace, path: np.ndarray
    ) -> int:
        """Iterate in place. Returns the number of iterates, or max_iter + 1 if none had converged.

        It ends at once if the scale falls to rounding. The workspace is left with the last iterate's vectors, and
        `path` with the model after each step, as far as it has room.
        """
        p, m = table.Z.shape
        first = len(state) - p
        model = state[first:]
        step = work.error[first:]
        counted = work.counted
        progress = Progress(0, 0, 0, np.inf)
        factorised_weight = np.inf
        for n_iter in range(1, control.max_iter + 2):
            fill_residuals(table, model, work.residuals)
            n_inliers = weigh(table, objective, state, work)
            scale = state[0]
            if n_iter > control.max_iter or not scale > table.rounding or (n_inliers < control.n_least and n_iter > 2):
                break

            # The Gram matrix only steers the step, so an earlier one serves while the weights' sum is about the same.
            is_newton = progress.length < control.newton and progress.pause <= 0
            steering = work.curvatures if is_newton else work.weights
            weight = dot(table.counts, steering)
            is_lazy = control.is_lazy and (progress.n_remembered > 0 or n_iter % 4 > 0)
            if not abs(weight / factorised_weight - 1) < (0.05 if is_lazy else 1e-9 * is_newton):
                factorised_weight = weight
                if not _factorise(table, steering, work) and is_newton:
                    _factorise(table, work.weights, work)
            for i in range(m):
                counted[i] = table.counts[i] * work.weights[i] * work.residuals[i]
            solve(table.Z, work.lower, counted, step)
            for j in range(p):
                work.result[first + j] = model[j] + step[j]
                step[j] /= scale

            rounding = (table.rounding / 50 + 1e-15 * np.sqrt(dot(model, model))) / scale
            if has_settled(np.sqrt(dot(work.error, work.error)), control.tol, p, n_inliers, rounding):
                break
            copy(work.result, state)
            progress = advance(work.history, progress, state, work.error, control.near)
            if n_iter <= len(path):
                copy(model, path[n_iter - 1, :p])
        return n_iter

    return irls


@borrowing
def start_plainly(table: Table, rows: RowFit, model: np.ndarray) -> None:
    """Least squares without the wildest responses."""
    for j in range(len(model)):
        model[j] = 0.0
    for i in range(len(table.y)):
        rows.weights[i] = abs(table.y[i]) <= REMOTE
    copy(table.y, rows.residuals)
    refit(table, rows.weights, model, rows.residuals)


@borrowing
def start_warmly(earlier: RowFit, corner: float, table: Table, rows: RowFit, model: np.ndarray) -> bool:
    """From a model of 0 to least squares with the Huber weights that an earlier window's fit gave to shared rows."""
    at = 0
    for i in range(len(table.y)):
        while at < len(earlier.positions) - 1 and earlier.positions[at] < rows.positions[i]:
            at += 1
        is_shared = earlier.positions[at] == rows.positions[i]
        rows.weights[i] = corner / max(abs(earlier.residuals[at]), corner) if is_shared else 0.0
    copy(table.y, rows.residuals)
    return refit(table, rows.weights, model, rows.residuals)


@borrowing
def describe_loss(kind: int, term: np.ndarray, scale: float, rows: RowFit) -> None:
    """From the residuals of an M-estimate to the rest of its `RowFit`. `term` has the loss's constants."""
    derivatives(kind, term, rows.residuals, rows.weights, rows.scores, rows.curvatures)
    for i in range(len(rows.residuals)):
        rows.scores[i] = rows.weights[i] * rows.residuals[i]
        rows.trust[i] = rows.weights[i]
        rows.outliers[i] = abs(rows.residuals[i]) > CUT * scale


@borrowing
def record_steps(facts: Record, n_iter: int, max_iter: int) -> None:
    """From what `irls` returns."""
    facts.n_iter = min(n_iter, max_iter)
    facts.findings |= Flag.OUT_OF_STEPS.value * (n_iter > max_iter)
