"""Candidate cores of X, from its geometry. Leaving rows out by x alone cannot bias the fit of a model that is right."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack
from scipy.special import chdtri

from ...._stats.halves import SHORTEST_HALF, shortest_half
from ...._stats.valleys import groups_at_ends
from ..._model.problem import Problem
from .starts import present_rows

# These were chosen on the accuracy suite.
MOST_OUTSIDE = 0.45  # of the rows
APART = 3.0  # deviations of the core, between it and a group
_TAIL = 0.05  # of the rows; more are cut off only in a valley, since skewed columns have long valid tails
_N_STEPS = 3  # of each refinement


class Region(NamedTuple):
    """The rows whose score lies within limits: the product with one model, or the norm of those with several."""

    models: np.ndarray
    low: float
    high: float
    may_be_skew: bool = False  # whether the other rows are many, and spread out on one side as a skewed tail does

    def scores(self, problem: Problem) -> np.ndarray:
        if len(self.models) == 1:
            return problem.product(self.models[0])
        return np.sqrt(problem.rows.squared_products(problem.frame, self.models))

    def excluded(self, problem: Problem) -> np.ndarray:
        scores = self.scores(problem)
        return ~((scores >= self.low) & (scores <= self.high))

    def gap(self, problem: Problem) -> float:
        """The empty stretch between these rows and 95% of the others, in the deviations of these."""
        scores = self.scores(problem)
        excluded = self.excluded(problem)
        inner = scores[problem.counted(~excluded) > 0]
        outer = scores[problem.counted(excluded) > 0]
        beyond = np.sort(np.maximum(outer - inner.max(), inner.min() - outer))
        return float(beyond[len(beyond) // 20] / inner.std())


class Cloud:
    """The rows of a small problem that are present. Its points are their continuous columns, standardised."""

    def __init__(self, problem: Problem) -> None:
        present = present_rows(problem)
        cells = problem.frame.apply(problem.rows.take(present))
        self._ordered = np.sort(np.ascontiguousarray(cells.T))
        self._most = int(MOST_OUTSIDE * len(present))
        self._n_distinct = (1 + np.count_nonzero(np.diff(self._ordered), axis=1)) * problem.free
        spreads = np.ptp([shortest_half(column, np.empty(0)) for column in self._ordered], axis=1) / SHORTEST_HALF
        is_continuous = (self._n_distinct > 10) & (spreads > 0)  # the others are dummies or scores
        medians = self._ordered[is_continuous, len(present) // 2]
        self._points = (cells[:, is_continuous] - medians) / spreads[is_continuous]
        # The design times this is the points; its first column is the constant.
        self._standardiser = np.eye(len(spreads))[is_continuous] / spreads[is_continuous, None]
        self._standardiser[:, 0] = -medians / spreads[is_continuous]
        self.outer_half = np.ones(problem.rows.n, bool)
        self.outer_half[present] = False
        if self._points.size:
            roots, centre, self._white = _ellipsoid(self._points)
            self._distances = np.linalg.norm(self._white, axis=1)
            self._ellipsoid = roots @ self._standardiser
            self._ellipsoid[:, 0] -= roots @ centre
            self.outer_half[present] = self._distances > np.median(self._distances)

    def without_groups(self) -> Iterator[Region]:
        """Beyond a gap in one column, a valley in some direction, or one in the distances. Cheap rules come first."""
        yield from self._within_gaps()
        if not self._points.size:
            return
        for direction in _directions(self._points.clip(-10, 10)):  # so that one wild row does not turn them
            scores = self._points @ direction
            low, high = self._valleys(scores)
            width = _width(scores[(scores >= low) & (scores <= high)])
            for sign, limit in (1, high), (-1, -low):
                if len(group := scores[sign * scores > limit]):
                    may_be_skew = len(group) > _TAIL * len(scores) and _width(group) > 1.5 * width
                    yield Region(sign * direction[None] @ self._standardiser, -np.inf, limit, may_be_skew)
        radius = self._valleys(self._distances)[1]
        if (is_outer := self._distances > radius).any():
            mean_direction = (self._white[is_outer] / self._distances[is_outer, None]).mean(axis=0)
            may_be_skew = bool(is_outer.mean() > _TAIL and np.linalg.norm(mean_direction) > 0.5)
            yield Region(self._ellipsoid, -radius, radius, may_be_skew)

    def without_tail(self) -> Iterator[Region]:
        """Without the furthest few rows, but with those that are within a Gaussian's 99% ellipsoid."""
        if self._points.size:
            k = len(self._ellipsoid)
            middle, far = np.quantile(self._distances, [0.5, 1 - _TAIL])
            radius = max(middle * np.sqrt(chdtri(k, 0.01) / chdtri(k, 0.5)), far)
            yield Region(self._ellipsoid, -radius, radius)

    def _valleys(self, scores: np.ndarray) -> tuple[float, float]:
        """Where to cut off a group at the bottom, and one at the top; infinite if there is none."""
        (top, high, _), (bottom, low, _) = groups_at_ends(np.sort(scores), 1e-9, APART, 1, self._most)
        return -float(low) if bottom else -np.inf, float(high) if top else np.inf

    def _within_gaps(self) -> Iterator[Region]:
        """Columns may be discrete, with a valley between any two values, so a gap must dwarf those in the core too."""
        columns = np.flatnonzero(self._n_distinct > 2)
        m = len(self._points)
        sizes = np.arange(m - self._most, m)  # of the core
        all_gaps = np.diff(self._ordered[columns])
        for sign in (1, -1) if self._most and len(columns) else ():
            gaps = all_gaps[:, ::sign]
            is_wide = gaps[:, sizes[0] - 1 :].max(axis=1) > APART * gaps[:, : sizes[0] - 1].max(axis=1, initial=0)
            chosen = columns[is_wide]
            ordered = sign * self._ordered[chosen, ::sign]
            gaps = gaps[is_wide]
            offsets = ordered - ordered[:, m // 2, None]
            means, squares = (np.cumsum(each, axis=1)[:, sizes - 1] / sizes for each in (offsets, offsets**2))
            widest = np.maximum.accumulate(gaps, axis=1)[:, sizes - 2]
            ratios = gaps[:, sizes - 1] / np.fmax(np.sqrt(squares - means**2), np.where(widest > 0, widest, np.inf))
            for k in np.flatnonzero(ratios.max(axis=1) > APART):
                last = sizes[ratios[k].argmax()] - 1
                model = sign * np.eye(1, len(self._ordered), chosen[k])
                yield Region(model, -np.inf, ordered[k, last] + gaps[k, last] / 2)


def _width(scores: np.ndarray) -> float:
    """From the lowest tenth to the highest."""
    return float(np.ptp(np.quantile(scores, [0.1, 0.9])))


def _whitening(points: np.ndarray) -> np.ndarray:
    """Rows whose products with the centred points are uncorrelated and of unit variance, the longest axis first."""
    values, vectors = np.linalg.eigh(points.T @ points / len(points))
    return (vectors / np.sqrt(np.maximum(values, 1e-10 * values[-1] + 1e-100))).T[::-1]


def _ellipsoid(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """C-steps from the medians, on 60% of the rows. Returns a whitening, the centre, and the whitened points."""
    points = points.clip(-1e50, 1e50)
    white = points
    rank = int(0.6 * len(points))
    for _ in range(_N_STEPS):
        squares = np.einsum("ij,ij->i", white, white)
        central = points[squares <= np.partition(squares, rank)[rank]]
        centre = central.mean(axis=0)
        central -= centre
        scatter = central.T @ central / len(central)
        lower = np.linalg.cholesky(scatter + (1e-10 * scatter.diagonal().max() + 1e-100) * np.eye(len(scatter)))
        roots = lapack.dtrtri(lower, lower=True)[0]
        white = blas.dtrmm(1.0, roots, (points - centre).T, lower=True, overwrite_b=True).T
    return roots, centre, white


def _directions(points: np.ndarray) -> Iterator[np.ndarray]:
    """The longest axis and the direction of most skew, each turned to the discriminant of its heavier tail."""
    points = points - points.mean(axis=0)
    roots = _whitening(points)
    white = points @ roots.T
    for axis in np.eye(len(roots))[0], np.einsum("ij,ij->i", white, white) @ white:
        for _ in range(_N_STEPS):
            scores = white @ axis
            low, high = shortest_half(np.sort(scores), np.empty(0))
            tail = max(scores > high + (high - low) / 4, scores < low - (high - low) / 4, key=np.count_nonzero)
            axis = tail @ white if tail.any() else axis
        yield axis @ roots / (np.linalg.norm(axis) or 1.0)
