"""The published steps: the two projected descents of Cheng (2024), and the two filters that they compare with."""

import numpy as np

from .capped_simplex import euclidean_step
from .reweighting import Goal
from .spectrum import MOST_DIRECTIONS, Space, Spectrum

# Heuristics.
_SOFTMAX_SHARPNESS = 10.0  # rho, times the top eigenvalue
_QUE_SHARPNESS = 4.0
_ROUND_SHARE = 0.25  # of the rows that may go, in one round of a filter
_FILTER_SLACK = 1.2  # a filter never takes a row back, so it may spend this much of the budget


def subgradient_step(space: Space, spectrum: Spectrum, goal: Goal) -> np.ndarray:
    """Descend on the top eigenvalue. Its gradient is (u . (x - mean))^2, for the top eigenvector u."""
    return _polyak(_scores(space, spectrum, np.ones(1), goal.live), spectrum.weights, goal)


def softmax_step(space: Space, spectrum: Spectrum, goal: Goal) -> np.ndarray:
    """Descend on log(trace(exp(rho * covariance))) / rho, whose gradient mixes the eigenvectors."""
    emphasis = _exponential(spectrum, _SOFTMAX_SHARPNESS)
    emphasis = emphasis[emphasis > 1e-3]
    return _polyak(_scores(space, spectrum, emphasis / emphasis.sum(), goal.live), spectrum.weights, goal)


def filter_step(space: Space, spectrum: Spectrum, goal: Goal) -> np.ndarray | None:
    """Drop the rows that are furthest from the median along the top eigenvector."""
    weights = spectrum.weights
    along = space.project(spectrum.offset, spectrum.vectors[:1], weights > 0)[0]
    median = np.quantile(along, 0.5, weights=weights, method="inverted_cdf")
    return _drop_largest(np.abs(along - median), along, weights, goal)


def que_step(space: Space, spectrum: Spectrum, goal: Goal) -> np.ndarray | None:
    """Drop the rows with the largest quantum entropy score, z' exp(alpha * covariance / top) z."""
    kept = spectrum.weights > 0
    emphasis = _exponential(spectrum, _QUE_SHARPNESS)
    least = emphasis[-1]  # stands for all the directions beyond the leading ones
    scores = _scores(space, spectrum, emphasis - least, kept) + least * space.distances(spectrum.offset) ** 2
    along = space.project(spectrum.offset, spectrum.vectors[:1], kept)[0]
    return _drop_largest(scores, along, spectrum.weights, goal)


def _exponential(spectrum: Spectrum, sharpness: float) -> np.ndarray:
    return np.asarray(np.exp(sharpness * (spectrum.values[:MOST_DIRECTIONS] / spectrum.values[0] - 1)))


def _scores(space: Space, spectrum: Spectrum, emphasis: np.ndarray, live: np.ndarray) -> np.ndarray:
    projections = space.project(spectrum.offset, spectrum.vectors[: len(emphasis)], live)
    return np.asarray(np.dot(emphasis, np.square(projections, out=projections)))


def _polyak(gradient: np.ndarray, weights: np.ndarray, goal: Goal) -> np.ndarray:
    """The projected step that would bring the objective down to the inliers' variance if it were linear."""
    movable = gradient[weights > 0]
    size = max(weights @ gradient - goal.variance, 0) / (len(movable) * movable.var())
    step = (size if np.isfinite(size) else 0) * gradient
    live = goal.live
    moved = np.zeros(len(weights))
    cap = goal.cap[live] if isinstance(goal.cap, np.ndarray) else goal.cap
    moved[live] = euclidean_step(weights[live], step[live], cap)
    return moved


def _drop_largest(scores: np.ndarray, along: np.ndarray, weights: np.ndarray, goal: Goal) -> np.ndarray | None:
    """Drop a small share, and no more rows than it takes to explain the excess variance `along`."""
    masses = goal.cap * goal.live  # the inliers' sum to 1, so what is beyond that may go
    kept = np.flatnonzero(weights)
    budget = masses.sum() - 1
    room = min(_FILTER_SLACK * budget, masses.sum() / 2) - (masses.sum() - masses[kept].sum())
    worst = kept[np.argsort(-scores[kept])]
    spent = np.cumsum(masses[worst]) - 1e-9
    if spent[0] > room:
        return None
    worst = worst[: max(np.searchsorted(spent, min(_ROUND_SHARE * budget, room)), 1)]
    explained = np.cumsum(weights[worst] * (along[worst] ** 2 - goal.variance))
    enough = explained >= weights @ along**2 - goal.variance
    left = weights.copy()
    left[worst[: enough.argmax() + 1] if enough.any() else worst] = 0.0
    return np.asarray(left / left.sum())
