"""The exact minimum of the check loss: an interior-point method, and a walk from there to a vertex."""

from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from ..._stats.scales import location_and_spread, middle_value
from ...kernels._passes.row_terms import GIVEN, RowTerm
from .._linalg.collinearity import factor_design
from .._linalg.weighted_solve import Factor, Step, WeightedSolve
from .._model.effects import Effects
from .._model.problem import Problem

Descent = Generator[tuple[np.ndarray, bool], None, np.ndarray]  # yields the models before the last, and returns that

_REACH = 1e4  # residuals are clipped at this many typical ones: beyond, only their sign matters
_GAP = 1e-10  # between the primal and dual objectives, in typical residuals
_PINNED = 1e-9  # a residual this small, in the same unit, is on its way to 0
_MOST_STEPS = 200
_MOST_REFINED = 4
_TO_BOUNDARY = 0.99995


def minimise(problem: Problem, model: np.ndarray, quantile: float, offset: np.ndarray | float = 0.0) -> Descent:
    """A vertex of least check loss. Another round follows if the unit proves too small, or too coarse for some row.

    The iterates are shown with `offset` added.
    """
    unit = typical_size(problem, model)
    reach = _REACH
    design: Factor | None = None
    n_refined = 0
    while True:
        residuals = present_part(problem, problem.residuals(model))
        clipped = np.clip(residuals / unit, -_REACH, _REACH)
        origin = model
        arrived = False
        for change, gap in central_path(problem, clipped, quantile):
            model = origin + unit * change
            arrived = gap <= _GAP
            yield offset + model, False
            if arrived:
                break
        moves = present_part(problem, problem.product(model - origin)) / unit
        if (np.sign(clipped) * moves > 0.99 * _REACH)[np.abs(clipped) == _REACH].any():  # the clipping held it back
            unit = min(unit * reach, np.abs(residuals).max(), 1e300)
            reach = min(reach * reach, 1e32)
            continue
        if problem.effects is not None:  # the walk to a vertex needs a dense basis of all parameters
            if arrived:
                return _pin_levels(problem, problem.effects, model, unit)
            continue
        design = design or factor_design(problem)
        model = to_vertex(problem, design, model, problem.residuals(model), quantile, unit)
        residuals = problem.residuals(model)
        nearest = np.abs(
            present_part(problem, np.where(problem.fits_exactly(model, residuals), np.inf, residuals))
        ).min()
        if arrived and (nearest > 30 * _PINNED * unit or n_refined == _MOST_REFINED):
            return model
        if arrived:
            unit = 1e3 * nearest
            n_refined = n_refined + 1


def _pin_levels(problem: Problem, effects: Effects, model: np.ndarray, unit: float) -> np.ndarray:
    """The loss is flat in an effect whose level has no row on the fit. Move the largest factor's to the row below."""
    order, ends = effects.sorted_rows(problem.counts)
    residuals = problem.residuals(model)[order]
    starts = np.append(0, ends[:-1])
    shifts = np.where(residuals <= _PINNED * unit + 4 * problem.rounding_level(model), residuals, -np.inf)
    shifts /= effects.take(order).loaded(np.ones(len(order)))
    levels = np.flatnonzero(ends > starts)
    nearest = np.maximum.reduceat(shifts, starts[levels])
    model = model.copy()
    is_flat = np.minimum.reduceat(np.abs(residuals), starts[levels]) > 1e3 * _PINNED * unit
    model[len(problem.free) + levels] += np.where(is_flat & np.isfinite(nearest), nearest, 0.0)
    return model


def typical_size(problem: Problem, model: np.ndarray) -> float:
    """Of the residuals; or of y, where most residuals are only rounding."""
    size = middle_value(np.abs(problem.on_sample().residuals(model)))
    return size if 16 * problem.rounding_level(model) < size < np.inf else location_and_spread(problem.sample.y)[1]


def present_part(problem: Problem, values: np.ndarray) -> np.ndarray:
    return values if problem.counts is None else values[problem.counts > 0]


def central_path(problem: Problem, y: np.ndarray, quantile: float) -> Iterator[tuple[np.ndarray, float]]:
    """Models for responses of about unit size, one for each row present, with their duality gaps.

    This is the Frisch-Newton method (Portnoy and Koenker, 1997), with Mehrotra's corrector. A residual
    is `above - below`. Its `rank` is its dual variable: in the end 1 above the fit, and 0 below it.
    """
    counts = np.ones(len(y)) if problem.counts is None else present_part(problem, problem.counts)
    counts = counts / middle_value(counts)
    newton = _Newton(problem)
    model = np.zeros(problem.size)
    rank = np.full(len(y), 1 - quantile)
    rest = np.full(len(y), quantile)
    margin = (counts @ np.abs(y) / counts.sum() + 1) / np.maximum(counts, 1)
    above = np.maximum(y, 0) + margin
    below = np.maximum(-y, 0) + margin
    gap = counts @ (rank * below + rest * above)
    for _ in range(_MOST_STEPS):
        weights = 1 / (below / rank + above / rest)
        factor = None
        push_below = push_above = np.zeros(1)
        for corrects in (False, True):
            target = above - below + push_below - push_above
            step, left = newton.fit(weights, target, factor)
            d_rank = weights * left
            factor = step.factor
            d_below = push_below - below * (1 + d_rank / rank)
            d_above = push_above - above * (1 - d_rank / rest)
            dual = _TO_BOUNDARY / max(-(d_rank / rank).min(), (d_rank / rest).max(), _TO_BOUNDARY)
            primal = _TO_BOUNDARY / max(-(d_below / below).min(), -(d_above / above).min(), _TO_BOUNDARY)
            moved = rank + dual * d_rank, rest - dual * d_rank, below + primal * d_below, above + primal * d_above
            new_gap = counts @ (moved[0] * moved[2] + moved[1] * moved[3])
            if not corrects:
                barrier = max(new_gap / gap, 0.01) ** 3 * gap / (2 * len(y)) / counts
                push_below = (barrier - d_rank * d_below) / rank
                push_above = (barrier + d_rank * d_above) / rest
        rank, rest, below, above = moved
        gap = new_gap
        model = model + primal * step.change
        yield model, float(gap)


class _Newton:
    """Weighted least squares on the rows that are present, for responses that change."""

    def __init__(self, problem: Problem) -> None:
        self._present = slice(None) if problem.counts is None else np.flatnonzero(problem.counts)
        self._solve = WeightedSolve(replace(problem, y=np.zeros(problem.rows.n)))

    def fit(self, weights: np.ndarray, target: np.ndarray, reuse: Factor | None) -> tuple[Step, np.ndarray]:
        """The fit, and its residuals."""
        solve = self._solve
        problem = self._solve.problem
        problem.y[self._present] = target
        solve.weights[self._present] = weights
        step = solve.step(np.zeros(problem.size), RowTerm(GIVEN), reuse)
        return step, problem.residuals(step.change, solve.residuals)[self._present]


def to_vertex(
    problem: Problem, design: Factor, model: np.ndarray, residuals: np.ndarray, quantile: float, unit: float
) -> np.ndarray:
    """From next to a minimum, to one that fits as many independent rows as it has parameters.

    Where the minimum is not unique, it moves along the flat directions, each time to the next row below. It
    overwrites the model's `residuals`.
    """
    columns = design.columns
    root = design.root
    model = model.copy()
    rounding = _PINNED * unit + 4 * problem.rounding_level(model)
    pinned = (residuals >= -rounding) & (residuals <= rounding)
    if problem.counts is not None:
        pinned &= problem.counts > 0

    def fit_pinned() -> np.ndarray:
        """Make the pinned rows' residuals 0; return the directions that leave them so."""
        if 0 < len(chosen := np.flatnonzero(pinned)) < problem.rows.n // 16:
            triangle = problem.rows.subset(chosen).triangle(problem.frame, np.ones(len(chosen)), residuals[chosen])
        else:
            triangle = problem.rows.triangle(problem.frame, pinned * 1.0, residuals)
        left, values, right = np.linalg.svd(triangle[:, columns] @ root)
        rank = np.count_nonzero(values > 1e-10 * values.max(initial=0))
        model[columns] += root @ (triangle[:, -1] @ left[:, :rank] / values[:rank] @ right[:rank])
        return np.asarray(right[rank:])

    if not len(open_directions := fit_pinned()):
        return model
    counts = problem.copies()
    problem.residuals(model, residuals)
    for n_open in range(len(open_directions), 0, -1):
        direction = np.zeros(len(model))
        direction[columns] = root @ open_directions[0]
        along = np.where(pinned | (counts == 0), 0.0, problem.product(direction))
        sign = np.copysign(1.0, (counts * along) @ (quantile - 1e-9 - (residuals < 0)))
        reaches = np.where(np.abs(along) > 1e-9 * np.abs(along).max(), sign * residuals / along, np.nan)
        row = int(np.where(reaches >= 0, reaches, np.inf).argmin())
        if not reaches[row] >= 0:
            break
        model += sign * reaches[row] * direction
        residuals -= sign * reaches[row] * along
        pinned[row] = True
        crossing = open_directions @ (problem.frame.apply(problem.rows.take(np.array([row])))[0, columns] @ root)
        open_directions = np.linalg.qr(crossing[:, None], mode="complete")[0][:, 1:].T @ open_directions
        if n_open == 1:
            problem.residuals(model, residuals)
            fit_pinned()
    return model
