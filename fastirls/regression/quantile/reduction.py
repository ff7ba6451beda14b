"""Quantile regression on many rows: only those near a pilot fit can change sides (Portnoy and Koenker, 1997)."""

from dataclasses import replace

import numpy as np

from ..._stats.scales import ROUNDING, magnitude_at
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame
from ...kernels._passes.row_terms import CHECK, RowTerm
from .._engine.levels import discrete_columns
from .._inference.basis import as_models, factor_weighted
from .._linalg.collinearity import Screened
from .._linalg.weighted_solve import Factor, WeightedSolve, factor_gram
from .._model.problem import Problem
from .._starts.start import plain_start
from .interior_point import Descent, central_path, minimise, present_part, to_vertex, typical_size

_MOST_NEWTON = 8
_FEWEST_NEAR = 10  # rows of each level, in expectation; without any, the reduced problem has no minimum
_MOST_SHARE = 0.3  # of the rows; a reduced problem any larger would save little, and be a copy of X


def solve_by_reduction(screened: Screened, quantile: float, design: Factor, start: np.ndarray | None = None) -> Descent:
    """Solve for the near rows with the others' signs held, and add rows until no held sign is wrong.

    `design` is the factor of all rows, with about the problem's counts.
    """
    problem = screened.problem.without(screened.far)
    n = problem.n_present
    p = problem.n_params
    n_near = 1000 + 25 * p + 2 * (n * p) ** 0.5 * min(1, (20 / max(p, 1)) ** 0.5)
    if p == 0 or n_near > _MOST_SHARE * n or problem.effects is not None:
        return (yield from minimise(problem, plain_start(WeightedSolve(problem)) if start is None else start, quantile))

    start = _on_sample(screened, quantile) if start is None else start
    solve = WeightedSolve(problem)
    pilot = yield from _approach(solve, design, start, quantile, n_near / n)
    gradient, _ = solve.sweep(pilot, RowTerm(CHECK, (0.0, quantile)))
    residuals = solve.residuals
    moved = solve.weights
    present = np.ones(len(moved), bool) if problem.counts is None else problem.counts > 0
    near = _in_small_levels(problem, design, n_near / n) & present
    rounding = problem.rounding_level(pilot)
    while True:
        cutoff = max(magnitude_at(present_part(problem, residuals), None, n_near), 16 * rounding)
        near |= (residuals >= -cutoff) & (residuals <= cutoff) & present
        if (n_rows := np.count_nonzero(near)) > _MOST_SHARE * n:
            return (yield from minimise(problem, pilot, quantile))
        held = present & ~near
        below = held & (residuals < 0)
        above = held & (residuals > 0)
        reduced = _reduced(problem, pilot, residuals, gradient, quantile, near, below, above)
        change = yield from minimise(reduced, np.zeros(len(pilot)), quantile, pilot)
        problem.residuals(pilot + change, moved)
        wrong = (below & (moved > rounding)) | (above & (moved < -rounding))
        n_wrong = np.count_nonzero(wrong)
        if not n_wrong and (reduced.residuals(change) / reduced.y > 1e-6)[n_rows:].all():
            return to_vertex(problem, design, pilot + change, moved, quantile, 0.0)
        if 0 < n_wrong <= n_near:
            near |= wrong
        n_near *= 1.2 if 0 < n_wrong <= n_near else 3


def _in_small_levels(problem: Problem, design: Factor, share: float) -> np.ndarray:
    """The levels that this share of the rows could miss. A row of a level of k has a leverage of at least 1 / k."""
    if not len(discrete_columns(problem)):
        return np.zeros(problem.rows.n, bool)
    return problem.rows.squared_products(problem.frame, as_models(problem, design, design.root)) > share / _FEWEST_NEAR


def _on_sample(screened: Screened, quantile: float) -> np.ndarray:
    """The sample's fit, to about its own standard error."""
    problem, far, _ = screened
    sample = problem.on_sample().without(None if far is None else far[problem.sample.indices])
    model = plain_start(WeightedSolve(sample))
    for _ in range(8):
        origin = model
        unit = typical_size(sample, model)
        clipped = np.clip(present_part(sample, sample.residuals(origin)) / unit, -100, 100)
        for change, gap in central_path(sample, clipped, quantile):
            model = origin + unit * change
            if gap < 0.1 * sample.n_params * min(quantile, 1 - quantile):
                break
        if typical_size(sample, model) > unit / 30:
            break
    return model


def _approach(solve: WeightedSolve, design: Factor, model: np.ndarray, quantile: float, share: float) -> Descent:
    """Newton's steps on all rows, until they are small next to the cutoff that holds this share of them.

    The curvature is the density of the rows at the fit, which the first step takes to be the same in all. Only the
    time depends on how well this goes.
    """
    problem = solve.problem
    width = 0.0
    n_dense = max(min(0.15, quantile, 1 - quantile), 2 * share) * problem.total
    best = model
    shortest = np.inf
    factor = replace(design, root=design.root * (problem.total / n_dense) ** 0.5)
    for n_steps in range(_MOST_NEWTON):
        gradient, gram = solve.sweep(model, RowTerm(CHECK, (width, quantile)), with_gram=n_steps == 1)
        if n_steps == 0:
            width = magnitude_at(solve.residuals, problem.counts, n_dense)
            if not 16 * problem.rounding_level(model) < width < 1e300:
                break
        if n_steps == 1:
            factor = factor_gram(problem, gram) or factor_weighted(problem, solve.weights)
            shortest = 2 * shortest
        step = factor.solve(gradient)
        move = 2 * width * step.length / n_dense**0.5  # the root mean square, among the rows near the fit
        if not move < shortest:
            break
        best = model
        shortest = move
        model = model + 2 * width * step.change
        yield model, False
        if move < width * share * problem.total / n_dense / 4:
            return model
    return best


def _reduced(
    problem: Problem,
    pilot: np.ndarray,
    residuals: np.ndarray,
    gradient: np.ndarray,
    quantile: float,
    near: np.ndarray,
    below: np.ndarray,
    above: np.ndarray,
) -> Problem:
    """The problem for the change from the pilot: the near rows, and one far row for each side's other rows.

    While their signs hold, those add only a slope: the `gradient` of all rows, less the near ones' part. The side
    that pulls harder carries it.
    """
    chosen = np.flatnonzero(near)
    limit = 1e3 * typical_size(problem, pilot)
    designs = [problem.frame.apply(problem.rows.take(chosen))[:, 1:]]
    y = [residuals[chosen]]
    counts = [np.ones(len(chosen)) if problem.counts is None else problem.counts[chosen]]
    slope = gradient[1:] - (counts[0] * (quantile - (y[0] < 0))) @ designs[0]
    sizes = np.array(
        [np.count_nonzero(held) if problem.counts is None else problem.counts @ held for held in (below, above)]
    )
    pulls = sizes * [quantile - 1, quantile]
    for side in np.flatnonzero(sizes):
        designs.append(slope[None] / pulls[side] * (side == np.abs(pulls).argmax()))
        y.append(np.sign(pulls[side, None]) * limit)
        counts.append(sizes[side, None])
    rows = DenseRows(np.vstack(designs))
    responses = np.concatenate(y)
    probes = np.arange(0, len(chosen), len(chosen) // 256 + 1)
    sample = replace(
        problem.sample,
        indices=probes,
        X=rows.take(probes),
        y=responses[probes],
        cell_sizes=problem.sample.cell_sizes * problem.frame.factor,
        response_size=problem.rounding_level(pilot)
        / ROUNDING,  # the residuals keep the rounding of what they came from
    )
    return replace(
        problem,
        rows=rows,
        y=responses,
        counts=np.concatenate(counts),
        coordinates=replace(problem.coordinates, frame=Frame.identity(rows.d)),
        sample=sample,
    )
