"""Where the selection starts when there are too few rows for the default's search."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._input.sampling import draw_rows
from ..._stats.scales import location_and_spread, magnitude_at, middle_value, weighted_norm
from .._linalg.greedy_selection import Pursuit
from .._model.problem import Problem
from .basis_pursuit import LinearSystem, smoothed_minima

# These were chosen on the accuracy suite's sparse regressions.
_WILD = 30.0  # spreads of y
_PART = 0.62  # of the rows: a clean part is then left by outliers of up to 38% that lie at one end
_T_SHARE = 0.7  # of the t that a column needs, since a part has fewer rows and some outliers
_NEAR_COPY = 0.1  # of the median squared distance between two rows
N_STEPS = 4  # of a greedy fit, and of the C-steps after it


def few_rows(problem: Problem, rng: np.random.Generator) -> Problem:
    """The problem on 600 rows, each counted once; or on as few as 100, to keep within 1e7 cells."""
    size = max(min(600, 10**7 // max(problem.rows.d, 1)), 100)
    return problem.on_rows(np.unique(draw_rows(problem.rows.n, problem.counts, problem.total, size, rng)))


def inner_products(few: Problem) -> np.ndarray:
    """Of the rows' robust z-scores. Dummies have no say."""
    scores = few.rows.take(np.arange(few.rows.n))
    scores = scores - np.median(scores, axis=0)
    spreads = np.median(np.abs(scores), axis=0)
    scores = (scores / np.where(spreads > 0, spreads, np.inf)).clip(-1e9, 1e9)
    return np.asarray(scores @ scores.T)


def without_copies(few: Problem, products: np.ndarray) -> Problem:
    """A tight cluster in X counts as one row. A few columns can fit all of it, so it is one piece of evidence."""
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
    n_copies = np.count_nonzero(distances <= _NEAR_COPY * np.median(distances), axis=1)
    counts = np.minimum(middle_value(n_copies) / n_copies, 1.0)
    return replace(few, counts=counts, total=float(counts.sum()))


def ordinary_rows(problem: Problem) -> np.ndarray:
    """A mask of the responses that are not wild."""
    middle, spread = location_and_spread(problem.sample.y)
    return np.asarray(np.abs(problem.y - middle) <= _WILD * spread)


def concentration_starts(few: Problem, keys: list[np.ndarray], least_t: float) -> Iterator[np.ndarray]:
    """For each key, a greedy fit to the rows at its low end, and C-steps from there."""
    pursuit = Pursuit(few)
    ordinary = ordinary_rows(few)
    for key in keys:
        weights = 1.0 * (ordinary & (key <= np.quantile(np.where(ordinary, key, np.inf), _PART, method="lower")))
        most = int(weights.sum()) // 4
        model = few.flat_model()
        model[0] = middle_value(few.y[weights > 0]) * few.free[0]
        for n_steps in range(2 * N_STEPS):
            residuals = few.residuals(model)
            scale = weighted_norm(residuals, weights) / max(weights.sum() - np.count_nonzero(model), 1) ** 0.5
            if n_steps >= N_STEPS:
                weights = 1.0 * (np.abs(residuals) <= magnitude_at(residuals, None, _PART * few.total))
            model = model + pursuit.step(model, weights, most, _T_SHARE * least_t * scale).change
        yield model


def recovery_start(few: Problem) -> np.ndarray:
    """The largest coefficients after 60 steps towards a sparse solution of X @ coef + corruptions = y."""
    n = few.rows.n
    y = few.y
    design = few.frame.apply(few.rows.take(np.arange(n)))
    middle, spread = location_and_spread(y)
    origin = middle * few.free[0]
    means = np.append(0.0, design[:, 1:].mean(0)) * few.free[0]
    design -= means
    lengths = np.sqrt(np.einsum("ij,ij->j", design, design))
    lengths[0] /= 10  # the intercept is all but free
    lengths[~(few.free & (lengths > 0))] = np.inf
    b = y.clip(middle - _WILD * spread, middle + _WILD * spread) - origin
    system = LinearSystem(np.hstack([design / lengths, np.eye(n)]), b, 0.0, 0.0)
    model = np.zeros(len(lengths))
    if b.any():
        *_, (x, corner) = itertools.islice(smoothed_minima(system, p=0.5), 60)
        x = x[: len(model)]
        is_large = (np.abs(x) > corner) & (np.argsort(np.argsort(-np.abs(x))) < n // 4)
        model = x * is_large * system.unit / lengths
    model[0] += origin - means @ model
    return model
