"""Differences between two rows of one absorbed level, which hold no effect."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._input.sampling import draw_rows
from ..._stats.gaussian_core import GaussianCore, fit_core
from ..._stats.scales import ROUNDING, magnitude_at
from .effects import Effects
from .problem import Problem, search_size

_PAIRS_PER_ROW = 3
_MOST_PAIRS = 20_000
_MOST_CELLS = 4_000_000


class Pairs(NamedTuple):
    """Two rows each. A difference of them, with these multipliers, has no effect and the noise of one row."""

    rows: np.ndarray  # of shape (2, m)
    multipliers: np.ndarray
    tied_share: float = 0.0  # of those that were drawn, left out because their responses are equal

    def differences(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.asarray((first.T * self.multipliers[0] - second.T * self.multipliers[1]).T)

    def untied(self, y: np.ndarray) -> "Pairs":
        """Equal responses say nothing about the noise, and would pass for an exact fit. If all tie, all stay."""
        differs = np.abs(self.differences(*y[self.rows])) > ROUNDING * np.abs(y[self.rows[0]]) * self.multipliers[0]
        return Pairs(self.rows[:, differs], self.multipliers[:, differs], 1 - differs.mean()) if differs.any() else self

    def noise(self, residuals: np.ndarray, rounding: float) -> float:
        """The scale of a fit's residuals, which its effects cannot shrink."""
        return gaussian_core(self.differences(*residuals[self.rows]), rounding, 0.5).scale

    def least_scale(self, scale: float) -> float:
        """A floor for a scale of all rows, which ties draw towards 0. It is the pairs' own once half of them tie."""
        return scale * min(2 * self.tied_share, 1.0)


def draw_pairs(problem: Problem, effects: Effects, rng: np.random.Generator) -> Pairs:
    """Rows in proportion to their counts, each with another of its level in the largest factor."""
    order, ends = effects.sorted_rows(problem.counts)
    counts = np.ones(len(order)) if problem.counts is None else problem.counts[order]
    most = min(_MOST_PAIRS, max(search_size(problem.rows.d, problem.rows.n), _MOST_CELLS // max(problem.rows.d, 1)))
    size = min(most, _PAIRS_PER_ROW * len(order))
    first = draw_rows(len(order), counts * (2 * size / counts.sum()), 2 * size, size, rng)
    level = effects.codes[0, order[first]]
    totals = np.append(0.0, np.cumsum(counts))
    start = np.append(0, ends)[level]
    stop = ends[level]
    places = totals[start] + rng.random(size) * (totals[stop] - totals[start] - counts[first])
    places += counts[first] * (places >= totals[first])
    second = np.clip(np.searchsorted(totals, places, side="right") - 1, start, stop - 1)
    if (first == second).all():
        raise ValueError("absorb leaves no level with two different rows, so the effects fit every row")
    rows = order[np.array([first, second])[:, first != second]]
    loadings = np.ones(rows.shape) if effects.loadings is None else effects.loadings[rows]
    return Pairs(rows, loadings[::-1] / np.hypot(*loadings))


def gaussian_core(differences: np.ndarray, rounding: float, share: float) -> GaussianCore:
    """A Gaussian core that holds this share of the pairs or more, on a flat background."""
    n_least = share * len(differences)
    # From a narrower start, a few pairs could pass for a core.
    guess = GaussianCore(0.0, 2.2 * magnitude_at(differences, None, n_least), n_inliers=n_least)
    return fit_core(differences, None, guess, n_least, 0, 4 * rounding)


def without_constant_levels(problem: Problem) -> Problem:
    """For the errors. Every slope fits a level in which neither X nor y changes, as it fits a lone row."""
    if (effects := problem.effects) is None:
        return problem
    model = np.zeros(problem.size)
    model[1 : len(problem.free)] = problem.sample.response_size * np.sqrt(np.arange(2, len(problem.free) + 1))
    present = np.flatnonzero(problem.copies())
    values = (problem.residuals(model) / effects.loaded(np.ones(problem.rows.n)))[present]
    lowest = np.full(effects.size, np.inf)
    highest = -lowest
    for codes in effects.codes:
        np.minimum.at(lowest, codes[present], values)
        np.maximum.at(highest, codes[present], values)
    is_constant = np.abs(highest - lowest) < 16 * ROUNDING * np.abs(highest) + problem.rounding_level(model)
    constant = is_constant[effects.codes].any(axis=0)
    if not constant[present].any() or constant[present].all():
        return problem
    return replace(problem.without(constant), effects=replace(effects, rank=effects.rank - int(is_constant.sum())))
