"""Candidate cores of X. Leaving rows out by x alone cannot bias the fit of a model that is right."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from ...._stats.valleys import groups_at_ends
from ..._model.problem import Problem
from .background import climb, harms
from .mixture import Law, Mixture
from .starts import linked_start

MOST_OUTSIDE = 0.45  # of the rows
APART = 3.0  # deviations of the core, between it and a group
_MEASURED = 10  # distinct values; a column with no more is a dummy or a score
_CLIP = 10.0  # MADs, so that one wild row does not turn a direction
_CENTRAL = 0.6  # of the rows, around which the ellipsoid is drawn
_TAIL = 0.05  # of the rows; more are cut off only in a valley, since skewed columns have long honest tails
_WIDER = 1.5  # than the core, for a group that may be such a tail
_ONE_SIDED = 0.5  # the length of the mean of a group's directions from the centre
_N_TURNS = 3
# In log density: of one row, and of a tail that is cut off.
_MOST_HARM = 3.0
_SURE_HARM = 10.0
_LONGEST_TAIL = 0.35  # of the rows


class Core(NamedTuple):
    """The rows whose score lies within limits: the product with one model, or the norm of those with several."""

    models: np.ndarray
    low: float
    high: float
    may_be_skew: bool = False  # whether the other rows are many, and spread out on one side as an honest tail does

    def scores(self, problem: Problem) -> np.ndarray:
        if len(self.models) == 1:
            return problem.product(self.models[0])
        return np.sqrt(problem.rows.squared_products(problem.frame, self.models))

    def excluded(self, problem: Problem) -> np.ndarray:
        scores = self.scores(problem)
        return ~((scores >= self.low) & (scores <= self.high))

    def gap(self, problem: Problem) -> float:
        """The empty stretch between the core and all but stragglers of the other rows, in the core's deviations."""
        scores = self.scores(problem)
        excluded = self.excluded(problem)
        inner = scores[problem.counted(~excluded) > 0]
        outer = scores[problem.counted(excluded) > 0]
        beyond = np.sort(np.maximum(outer - inner.max(), inner.min() - outer))
        return float(beyond[len(beyond) // 20] / inner.std())


class Cloud:
    """The rows of a small problem that are present. Its `points` are their measured columns, standardised."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._present = np.arange(problem.rows.n) if problem.counts is None else np.flatnonzero(problem.counts)
        cells = problem.frame.apply(problem.rows.take(self._present))
        m = len(self._present)
        self._ordered = np.sort(cells.T)
        self._most = int(MOST_OUTSIDE * m)
        self._n_distinct = (1 + np.count_nonzero(np.diff(self._ordered), axis=1)) * problem.free
        medians = self._ordered[:, m // 2]
        spreads = (self._ordered[:, m // 2 :] - self._ordered[:, : m - m // 2]).min(axis=1) / 1.349  # shortest halves
        self._columns = np.flatnonzero((self._n_distinct > _MEASURED) & (spreads > 0))
        self._medians = medians[self._columns]
        self._spreads = spreads[self._columns]
        self._points = (cells[:, self._columns] - self._medians) / self._spreads
        if self._points.size:
            roots, centre, self._white = _ellipsoid(self._points)
            self._distances = np.linalg.norm(self._white, axis=1)
            self._ellipsoid = self._models(roots, centre)

    def without_groups(self) -> Iterator[Core]:
        """Beyond a gap in one column, a valley in some direction, or one in the distances. Cheap rules come first."""
        yield from self._within_gaps()
        if not self._points.size:
            return
        for direction in _directions(self._points.clip(-_CLIP, _CLIP)):
            scores = self._points @ direction
            model = self._models(direction[None], 0.0)
            low, high = _valleys(scores, self._most)
            width = _width(scores[(scores >= low) & (scores <= high)])
            below, above = (
                len(group) > _TAIL * len(scores) and _width(group) > _WIDER * width
                for group in (scores[scores < low], scores[scores > high])
            )
            yield from [Core(model, -np.inf, high, above)] * (high < np.inf)
            yield from [Core(model, low, np.inf, below)] * (low > -np.inf)
            yield from [Core(model, low, high, below or above)] * (high - low < np.inf)
        radius = _valleys(self._distances, self._most)[1]
        if (is_outer := self._distances > radius).any():
            lean = np.linalg.norm((self._white[is_outer] / self._distances[is_outer, None]).mean(axis=0))
            yield Core(self._ellipsoid, -radius, radius, bool(is_outer.mean() > _TAIL and lean > _ONE_SIDED))

    def without_tails(self, law: Law) -> Iterator[Core]:
        """The furthest few rows; and for the binomial, those at the ends of the linear predictor."""
        outer = np.ones(self._problem.rows.n, bool)
        outer[self._present] = False
        if self._points.size:
            k = len(self._ellipsoid)
            middle, far = np.quantile(self._distances, [0.5, 1 - _TAIL])
            radius = max(middle * np.sqrt(chdtri(k, 0.01) / chdtri(k, 0.5)), far)
            yield Core(self._ellipsoid, -radius, radius)
            outer[self._present] = self._distances > middle
        if law.likelihood.is_binomial and self._problem.n_params > 1:
            yield from _without_harmful_tails(self._problem, law, outer, self._present)

    def _within_gaps(self) -> Iterator[Core]:
        columns = np.flatnonzero(self._n_distinct > 2)
        m = len(self._present)
        sizes = np.arange(m - self._most, m)  # of the core
        for sign in (1, -1) if self._most and len(columns) else ():
            ordered = sign * self._ordered[columns, ::sign]
            gaps = np.diff(ordered)
            offsets = ordered - ordered[:, m // 2, None]
            means, squares = (np.cumsum(each, axis=1)[:, sizes - 1] / sizes for each in (offsets, offsets**2))
            grains = np.maximum.accumulate(gaps, axis=1)[:, sizes - 2]  # the widest gap inside the core
            grains = np.where(grains > 0, grains, np.inf)
            widths = gaps[:, sizes - 1] / np.fmax(np.sqrt(squares - means**2), grains)
            for k in np.flatnonzero(widths.max(axis=1) > APART):
                last = sizes[widths[k].argmax()] - 1
                model = sign * np.eye(1, len(self._ordered), columns[k])
                yield Core(model, -np.inf, ordered[k, last] + gaps[k, last] / 2)

    def _models(self, directions: np.ndarray, centre: np.ndarray | float) -> np.ndarray:
        """Whose products with the design are those of these directions with the points less the centre."""
        models = np.zeros((len(directions), len(self._ordered)))
        models[:, self._columns] = directions / self._spreads
        models[:, 0] = -directions @ (self._medians / self._spreads + centre)
        return models


def _valleys(scores: np.ndarray, most: int) -> tuple[float, float]:
    """Where to cut off a group at the bottom, and one at the top; infinite if there is none."""
    (top, high, _), (bottom, low, _) = groups_at_ends(np.sort(scores), 1e-9, APART, 1, most)
    return -float(low) if bottom else -np.inf, float(high) if top else np.inf


def _width(scores: np.ndarray) -> float:
    """From the lowest tenth to the highest."""
    return float(np.ptp(np.quantile(scores, [0.1, 0.9])))


def _shortest_half(ordered: np.ndarray) -> tuple[float, float]:
    half = len(ordered) // 2
    first = np.argmin(ordered[half:] - ordered[: len(ordered) - half])
    return ordered[first], ordered[first + half]


def _whitening(points: np.ndarray) -> np.ndarray:
    """Rows whose products with the centred points are uncorrelated and of unit variance, the longest axis first."""
    values, vectors = np.linalg.eigh(points.T @ points / len(points))
    return (vectors / np.sqrt(np.maximum(values, 1e-10 * values[-1] + 1e-100))).T[::-1]


def _ellipsoid(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Concentration steps from the medians. Returns a whitening, the centre, and the whitened points."""
    points = points.clip(-1e50, 1e50)
    squares = np.einsum("ij,ij->i", points, points)
    rank = int(_CENTRAL * len(points))
    for _ in range(_N_TURNS):
        central = points[squares <= np.partition(squares, rank)[rank]]
        centre = central.mean(axis=0)
        roots = _whitening(central - centre)
        white = (points - centre) @ roots.T
        squares = np.einsum("ij,ij->i", white, white)
    return roots, centre, white


def _directions(points: np.ndarray) -> Iterator[np.ndarray]:
    """The longest axis and the direction of most skew, each turned to the discriminant of its heavier tail."""
    points = points - points.mean(axis=0)
    roots = _whitening(points)
    white = points @ roots.T
    for axis in np.eye(len(roots))[0], np.einsum("ij,ij->i", white, white) @ white:
        for _ in range(_N_TURNS):
            scores = white @ axis
            low, high = _shortest_half(np.sort(scores))
            tail = max(scores > high + (high - low) / 4, scores < low - (high - low) / 4, key=np.count_nonzero)
            axis = tail @ white if tail.any() else axis
        yield axis @ roots / (np.linalg.norm(axis) or 1.0)


def _without_harmful_tails(problem: Problem, law: Law, outer: np.ndarray, present: np.ndarray) -> Iterator[Core]:
    """Cut each tail of the linear predictor in which the model predicts worse than no model does.

    The labels of confident rows may be wrong without those rows lying apart. The middle of the linear predictor
    then still shows the true model.
    """
    n = len(present)
    for _ in range(2 * _N_TURNS):
        model, log_alpha = linked_start(problem.without(outer), law)
        scores = problem.product(model)
        low, high = np.sort(scores[present])[[n // 4, 3 * n // 4]]
        outer = (scores < low) | (scores > high)
    nuisance = np.array([1.0, log_alpha])
    for _ in range(_N_TURNS):
        fit = climb(problem.without(outer), Mixture(law), model, nuisance, 0.5)
        model = fit.model
        nuisance = fit.nuisance
        scores = problem.product(fit.model)
        order = present[np.argsort(scores[present])]
        in_order = harms(problem, fit)[order].clip(-_MOST_HARM, _MOST_HARM)
        ordered = scores[order]
        limits = []
        for sign in (1, -1):
            sums = np.cumsum(in_order[::sign][: int(_LONGEST_TAIL * n) + 1])
            last = int(1.1 * sums.argmax()) + 1  # a little further, since the worst point is chosen by the labels
            limits.append(ordered[::sign][last] if sums.max() > _SURE_HARM else -sign * np.inf)
        outer = (scores < limits[0]) | (scores > limits[1])
        if not 0 < outer[present].mean() < 2 * _LONGEST_TAIL:
            return
    yield Core(model[None], limits[0], limits[1])
