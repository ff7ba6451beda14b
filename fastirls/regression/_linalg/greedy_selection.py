"""Weighted least squares on few columns, which it also chooses."""

from typing import Any

import numpy as np

from ..._input.options import check_sparsity
from ..._runtime.jit import kernel
from ..._stats.scales import weighted_norm
from ...kernels._linalg import dot
from ...kernels._passes.row_terms import GIVEN, RowTerm
from .._model.problem import MOST_COLUMNS, Problem
from .collinearity import undetermined
from .matrix_free import DiagonalSolve
from .weighted_solve import Factor, Step, WeightedSolve

_LEAST_TRIED = 8  # new columns in a step


def checked_sparsity(n_nonzero: Any, problem: Problem, n_kept: float) -> int:
    n_nonzero = check_sparsity(n_nonzero, problem.rows.d)
    if n_nonzero + problem.free[0] >= n_kept:
        raise ValueError(f"n_nonzero is {n_nonzero}, which would fit any {n_kept:g} rows, and only so many are trusted")
    if 2 * n_nonzero > MOST_COLUMNS:
        raise ValueError(f"n_nonzero is {n_nonzero}, and the limit is {MOST_COLUMNS // 2}; use gradient_irls")
    return n_nonzero


class Pursuit:
    """A step adds the columns with the steepest gradients, solves, and then removes the least useful ones."""

    def __init__(self, problem: Problem) -> None:
        self.solve = DiagonalSolve(problem)

    def step(self, model: np.ndarray, weights: np.ndarray, most: int, penalty: float = 0.0) -> Step:
        """Lower sum(weights * residuals**2) + penalty**2 * n_nonzero, with `most` columns at most.

        The step's length is infinite if the set of columns changed.
        """
        problem = self.solve.problem
        support = np.flatnonzero(model[1:])
        self.solve.weights[:] = weights
        self.solve.step(model, RowTerm(GIVEN))
        scores = np.where(model[1:] == 0, np.abs(self.solve.scores[1:]), 0.0)
        room = min(int(np.count_nonzero(problem.counted(weights))) // 2, MOST_COLUMNS) - len(support)
        n_tried = max(min(max(min(most, 2 * len(support)), _LEAST_TRIED), room), 1)
        tried = np.argsort(-scores)[:n_tried]
        columns = np.concatenate([support, tried[scores[tried] > 0]])

        entries = np.append(0, 1 + columns)
        narrow = WeightedSolve(problem.on_columns(columns))
        narrow.weights[:] = weights
        start = model[entries]
        step = narrow.step(start, RowTerm(GIVEN))
        if start[lost := undetermined(narrow.problem, step.factor)].any():
            start[lost] = 0
            step = narrow.step(start, RowTerm(GIVEN))
        penalty = max(penalty, 16 * narrow.rounding(start))

        # Removal is greedy, so fewer newcomers can end better. With none, the step is sure to descend.
        ends = [_pruned(start + step.change, step.factor, len(support) + n, most, penalty) for n in (0, 1, n_tried)]
        costs = [np.hypot(loss, penalty * np.count_nonzero(end[1:]) ** 0.5) for end, loss in ends]
        end, loss = ends[int(np.argmin(costs * np.array([1 - 1e-9, 1, 1])))]
        following = np.zeros(len(model))
        following[entries] = end
        length = max(step.length - loss, 0.0) ** 0.5 * (step.length + loss) ** 0.5
        is_same = np.array_equal(np.flatnonzero(following[1:]), support)
        return Step(following - model, length if is_same else np.inf, Factor.unknown(problem))


def _pruned(model: np.ndarray, factor: Factor, last: int, most: int, penalty: float) -> tuple[np.ndarray, float]:
    """Remove the entries after `last`, then the cheapest while they are too many or cost under `penalty`.

    Returns the refitted model, and the root of the rise in its sum of squares.
    """
    peaks = np.abs(factor.root).max(1, initial=0.0)
    values = model[factor.columns] / peaks
    root = factor.root / peaks[:, None]
    losses = np.zeros(len(values) + 1)  # the first stays 0, so that there is always one
    beyond = factor.columns > last
    if beyond.any():  # the root is triangular, so its leading block is that of the leading columns
        rotated = np.linalg.solve(root[np.ix_(beyond, beyond)], values[beyond])
        losses[1:][beyond] = rotated
        values -= root[:, beyond] @ rotated
        values[beyond] = 0
        root[:, beyond] = 0
    _remove_cheapest(
        values, np.ascontiguousarray(root), ~beyond & (factor.columns > 0), most, float(penalty), losses[1:]
    )
    pruned = np.zeros(len(model))
    pruned[factor.columns] = values * peaks
    return pruned, weighted_norm(losses, None)


@kernel
def _remove_cheapest(
    values: np.ndarray, root: np.ndarray, left: np.ndarray, most: int, penalty: float, losses: np.ndarray
) -> None:
    """Backward elimination, among the entries that are `left`. Each removal updates the others and their root."""
    while True:
        j = n_left = 0
        least = np.inf
        for k in range(len(values)):
            cost = abs(values[k]) / np.sqrt(dot(root[k], root[k])) if left[k] else np.inf
            n_left += left[k]
            if left[k] and (n_left == 1 or cost < least):
                j = k
                least = cost
        if n_left == 0 or (n_left <= most and least > penalty):
            return
        variance = dot(root[j], root[j])
        for k in range(len(values)):
            slope = dot(root[k], root[j]) / variance if k != j else 0.0
            values[k] -= slope * values[j]
            for i in range(len(root)):
                root[k, i] -= slope * root[j, i]
        values[j] = 0.0
        left[j] = False
        losses[j] = least
        for i in range(len(root)):
            root[j, i] = 0.0
