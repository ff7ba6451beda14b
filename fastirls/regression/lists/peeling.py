"""Find the models in a sample one at a time, the sharpest first, and remove the rows of each."""

import math
from dataclasses import replace

import numpy as np

from ..._input.sampling import draw_rows
from ..._stats.peaks import LISTED, SOUGHT, dithered, first_summit, is_rounded, ladder, peak_evidence, usual_copies
from ..._stats.scales import NORMAL_MAD, ROUNDING, magnitude_at, weighted_norm
from .._linalg.collinearity import factor_design
from .._model.problem import Problem
from .._sample.consensus import least_quantiles
from .._sample.search import search
from .._sample.table import Table
from .mixture import Component, RegressionMixture, least_scale
from .regrouping import regroup, run_em

# These are heuristics.
_MISS = 1e-3  # the probability that no draw lies wholly in a model
_STARTS = 24
# Processor cycles, roughly, for one model.
_DRAW_BUDGET = 1.5e8
_DESCENT_BUDGET = 3e8
_SCORED_INLIERS = 24  # that a draw is judged on
_FARTHEST = 1e50  # typical sizes: the search leaves out a row with such a cell, whose fourth power would overflow
_WHOLE = 0.5  # evidence for each row, as a window of 1.6 scales about a lone Gaussian has it: no wider one is better
_SAME = 0.25  # of a model's scale: one whose fitted values are nearer is the same


def sized_by_minority(problem: Problem, min_share: float) -> Problem:
    """The size of a typical cell tells noise from rounding. Here a majority of wild values must not set it."""
    sample = problem.sample
    low = 1000 * np.array([_low_magnitude(each, min_share / 2) for each in (sample.y, *sample.ordered)])
    sizes = np.minimum([sample.response_size, *sample.cell_sizes], low)
    return replace(problem, sample=replace(sample, response_size=float(sizes[0]), cell_sizes=sizes[1:]))


def search_sample(problem: Problem, min_share: float, rng: np.random.Generator) -> Problem:
    """The problem on enough rows that each model has 100, and 10 for each parameter."""
    size = math.ceil(max(100, 10 * problem.n_params) / min(min_share, SOUGHT))
    if size > len(problem.sample.y) and not problem.sample.is_whole:
        drawn = draw_rows(problem.rows.n, problem.counts, problem.total, size, rng)
        sample = replace(problem.sample, indices=drawn, X=problem.rows.take(drawn), y=problem.y[drawn])
        problem = replace(problem, sample=sample)
    return problem.on_sample()


def peel(sample: Problem, min_share: float, effort: float, rng: np.random.Generator) -> tuple[list[Component], float]:
    """The models of a `search_sample`, and the least share of the rows for which the draws were enough.

    A model may have under `min_share`, as earlier ones take the rows that they cross.
    """
    m = sample.rows.n
    p = sample.n_params
    # Copies of a row are no evidence for a model, nor for rounding.
    cells = np.column_stack([sample.sample.X, sample.y])
    _, distinct, copy_of = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    if len(np.unique(sample.y)) > 2 and is_rounded(sample.y[distinct]):
        sample = replace(sample, y=dithered(sample.y, rng))
    copies = usual_copies(copy_of)
    n_least = min(max(LISTED * min(min_share, SOUGHT) * m, copies * (p + 1)), m)
    seeker = _Search(sample, effort, rng)

    found: list[Component] = []
    remaining = np.ones(m, bool)
    while np.count_nonzero(remaining) >= n_least:
        rest = sample.without(~remaining)
        models = seeker.run(remaining, n_least, min_share)
        mixtures = [each for model in models if (each := _grown(rest, remaining, model, n_least, copies))]
        if not mixtures:
            break
        best = max(mixtures, key=lambda each: each.components[0].n_rows / each.components[0].scale)
        (new,) = best.components
        weights = rest.counted(best.weights[0])
        gaps = (weighted_norm(sample.product(new.model - old.model), weights / weights.sum()) for old in found)
        if all(gap >= _SAME * new.scale for gap in gaps):  # else it is the tails of an earlier model
            found.append(new)
        # Removing each row with its posterior probability leaves no hole, whose edges would pass for peaks.
        members = remaining & (rng.random(len(distinct))[copy_of] < best.weights[0])
        if not members.any():
            break
        remaining &= ~members
    return regroup(sample, found, n_least, copies), seeker.sure_share()


def _grown(
    rest: Problem, remaining: np.ndarray, model: np.ndarray, n_least: float, copies: float
) -> RegressionMixture | None:
    """The component that EM makes of the narrowest clear peak in a model's residuals, if there is one."""
    residuals = np.nan_to_num(rest.residuals(model)[remaining], nan=np.inf)
    sizes = np.sort(np.abs(residuals))
    m = len(residuals)
    p = rest.n_params
    ranks = ladder(n_least, m)
    widths = np.maximum(sizes[ranks - 1], least_scale(rest, model))
    evidence = peak_evidence(residuals, widths, copies * p) / copies
    is_clear = evidence > (p + 1) / 2 * np.log(m / copies)  # the BIC's penalty for a model and a scale
    summit = first_summit(is_clear * np.minimum(evidence * copies / ranks, _WHOLE))
    if summit is None:
        return None
    rank = ranks[summit]
    scale = max(sizes[rank // 2] / NORMAL_MAD, least_scale(rest, model))
    n_clutter = np.count_nonzero((sizes > 2.5 * scale) & (sizes < 5 * scale))
    mixture = run_em(rest, [Component(model, scale, rank, max(float(n_clutter), 0.1 * rank))], 30)
    return mixture if mixture.components and mixture.components[0].n_rows >= n_least / 2 else None


class _Search:
    """The sample in the coordinates that the compiled search expects, and the work that it may do."""

    def __init__(self, sample: Problem, effort: float, rng: np.random.Generator) -> None:
        self._sample = sample
        self._effort = effort
        self._rng = rng
        design = sample.frame.apply(sample.sample.X)
        # `whiten_sample` needs most rows to be ordinary. Here most may be wild, so lower quartiles stand for medians,
        # and far rows are shrunk before whitening.
        units = [_low_magnitude(column, 0.25) for column in design.T]
        distances = np.linalg.norm(design / units, axis=1)
        weights = np.minimum(3 * _low_magnitude(distances, 0.25) / distances, 1.0) ** 2
        factor = factor_design(replace(sample, counts=weights * (distances < _FARTHEST)))
        self._columns = factor.columns
        self._root = factor.root * weights.sum() ** 0.5
        self._Z = (design[:, self._columns] @ self._root).T
        self._distances = distances

    def _most_draws(self, n_scored: int) -> float:
        p = len(self._Z)
        return self._effort * _DRAW_BUDGET / (100 + 20 * p * p + p**3 / 3 + n_scored * (p + 2) / 6)

    def sure_share(self) -> float:
        return float((-np.log(_MISS) / self._most_draws(256)) ** (1 / max(len(self._Z), 1)))

    def run(self, remaining: np.ndarray, n_least: float, min_share: float) -> np.ndarray:
        """A model for `n_least` of the remaining rows, one for about twice as many, and so on; and their majority's."""
        sample = self._sample
        rows = self._rng.permutation(np.flatnonzero(remaining))
        has_intercept = bool(sample.free[0])
        middle = _densest_value(sample.y[rows], int(n_least)) if has_intercept else 0.0
        unit = _low_magnitude(sample.y[rows] - middle, n_least / len(rows))
        y = (sample.y - middle) / unit
        rows = rows[(np.abs(y[rows]) < _FARTHEST) & (self._distances[rows] < _FARTHEST)]
        m = len(rows)
        p = len(self._Z)
        if p == 0 or m < n_least:
            return np.zeros((int(p == 0), sample.size))
        rounding_level = 16 * ROUNDING * (4 + min(abs(middle), sample.sample.response_size) / unit)

        most = max(0.6 * m, n_least)
        sizes = np.geomspace(most, n_least, 1 + min(round(np.log2(most / n_least)), 3))
        sizes[-1] = n_least
        cycles = (len(sizes) + 1) * (m + 400) * (100 + 12 * p + p * p / 5)
        n_starts = int(np.clip(self._effort * _DESCENT_BUDGET / cycles, 6, max(self._effort * _STARTS, 6)))
        n_scored = min(math.ceil(max(_SCORED_INLIERS, 3 * p) * m / n_least), m)
        share = min(max(min_share * sample.rows.n, n_least) / m, 1.0)
        n_draws = min(-np.log(_MISS) / max(share**p, 1e-300), self._most_draws(n_scored))

        found = np.zeros((len(sizes), p))
        Z = np.ascontiguousarray(self._Z[:, rows])
        seed = int(self._rng.integers(2**62))
        work = n_starts, math.ceil(n_draws / n_starts), n_scored
        table = Table(Z, y[rows], np.ones(m), self._distances[rows], float(m), has_intercept, float(rounding_level))
        least_quantiles(table, sizes, *work, seed, found)
        found = np.vstack([found, self._majority(table, seed)])
        models = np.zeros((len(found), sample.size))
        models[:, self._columns] = unit * found @ self._root.T
        models[:, 0] += middle
        return models[np.isfinite(models).all(1)]

    def _majority(self, table: Table, seed: int) -> np.ndarray:
        """What the default's search finds, which is the surer where a model has half of the rows."""
        middle = float(np.median(table.y)) * table.has_constant
        spread = _low_magnitude(table.y - middle, 0.5)
        best = np.zeros((1, len(table.Z) + 1))
        standardised = table._replace(y=(table.y - middle) / spread, rounding=table.rounding / spread)
        search(standardised, table.counts, seed, self._effort, 0, 1, best)
        model = spread * best[0, :-1]
        model[0] += middle / table.Z[0, 0] if table.has_constant else 0.0
        return model


def _densest_value(values: np.ndarray, size: int) -> float:
    """The median of the shortest stretch of `size` values, among those with some length."""
    ordered = np.sort(values)
    lengths = ordered[size - 1 :] - ordered[: len(values) - size + 1]
    return float(ordered[np.argmin(np.where(lengths > 0, lengths, np.inf)) + size // 2])


def _low_magnitude(values: np.ndarray, share: float) -> float:
    """That quantile of the magnitudes other than 0; or 1."""
    others = values[values != 0]
    return magnitude_at(others, None, share * len(others)) if len(others) else 1.0
