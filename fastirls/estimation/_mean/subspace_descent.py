"""Subspace descent: the softmax descent, run to its end within the directions of too much variance."""

import operator

import numpy as np
from scipy.special import chdtri

from ..._runtime.threads import collect, fold, row_blocks
from ..._stats.scales import magnitude_at
from .._input import row_medians
from .capped_simplex import entropic_step
from .reweighting import Cap, Goal, clean_top_eigenvalue, effective_rows
from .spectrum import MOST_DIRECTIONS, Space, Spectrum

# Heuristics.
_INNER_STEPS = 30
_SHARPNESS = 4.0
_STEP_SIZE = 0.5
_TAILS = 1e-5, 1e-3, 2e-2  # shares of Gaussian inliers that a hard cut may cost, tried in this order
_MEDIAN_ROWS = 8192


def subspace_step(space: Space, spectrum: Spectrum, goal: Goal) -> np.ndarray:
    """Project the rows once on every eigenvector above the bound, and descend there."""
    weights = spectrum.weights
    count = min(np.count_nonzero(spectrum.values > goal.bound), MOST_DIRECTIONS)
    points = space.project(spectrum.offset, spectrum.vectors[:count] / np.sqrt(goal.variance), weights > 0)
    soft = descend(points, weights, goal.cap)
    hard = _hard_cut(points, weights, soft, goal.cap)
    return soft if hard is None else hard


def descend(points: np.ndarray, weights: np.ndarray, cap: Cap) -> np.ndarray:
    """Multiplicative steps on the softmax of the eigenvalues, until `points` (k x n) have variance 1."""
    bound = clean_top_eigenvalue(len(points), effective_rows(weights))
    last = np.inf
    for _ in range(_INNER_STEPS):
        values, vectors = np.linalg.eigh(_covariance(points, weights))
        top = values[-1]
        if top <= bound or abs(top - last) < 1e-4 * top:
            break
        emphasis = np.exp(_SHARPNESS * (values / top - 1))
        turn = (vectors * np.sqrt(emphasis * (_STEP_SIZE / top))).T
        # Scores are taken about the median, because outliers drag the mean towards themselves.
        centre = row_medians(np.dot(turn, points[:, _heavy(weights, cap)]))
        weights = entropic_step(weights, _squares(points, turn, centre), cap)
        last = top
    return weights


def _hard_cut(points: np.ndarray, before: np.ndarray, soft: np.ndarray, cap: Cap) -> np.ndarray | None:
    """The weights from before the descent, less the rows that are far from where it ended, if those will do."""
    squares = _squares(points, np.eye(len(points)), points @ soft)
    masses = cap * (before > 0)  # those of the rows that stay must sum to 1
    for tail in _TAILS:
        limit = chdtri(len(points), tail)
        kept = 1.0 * (squares <= limit)
        mass = masses @ kept
        if mass < 1 - 1.5 * tail - 1e-9:
            break
        if mass < 1 - 1e-9:  # the cut took its few inliers, which `contamination` has no room for
            limit = magnitude_at(squares, masses * len(masses), (1 - 1e-9) * len(masses))
            kept = 1.0 * (squares < limit)
            tied = squares == limit  # they share the room that is left, since they may be a point mass of outliers
            kept[tied] = min((1 - masses @ kept) / (masses @ tied), 1.0)
        hard = before * kept
        hard /= hard.sum()
        if np.linalg.eigvalsh(_covariance(points, hard))[-1] <= clean_top_eigenvalue(len(points), effective_rows(hard)):
            return np.asarray(hard)
    return None


def _blocks(points: np.ndarray) -> list[slice]:
    """A whole temporary of the points' size would cost more in page faults than the arithmetic does."""
    k, n = points.shape
    return [slice(*block) for block in row_blocks(n, k * (k / 8 + 6))]


def _covariance(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    def moments(block: slice) -> np.ndarray:
        weighted = points[:, block] * weights[block]
        return np.column_stack([weighted.sum(1), weighted @ points[:, block].T])

    sums = fold(moments, _blocks(points), operator.iadd)
    return np.asarray(sums[:, 1:] - np.outer(sums[:, 0], sums[:, 0]))


def _squares(points: np.ndarray, turn: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """|turn @ point - centre|^2 for every point."""
    out = np.empty(points.shape[1])

    def fill(block: slice) -> None:
        offsets = np.dot(turn, points[:, block])
        offsets -= centre[:, None]
        np.einsum("ij,ij->j", offsets, offsets, out=out[block])

    collect(fill, _blocks(points))
    return out


def _heavy(weights: np.ndarray, cap: Cap) -> np.ndarray:
    """Enough for a median of the rows that still have much of their weight, each in proportion to its cap."""
    fill = np.nan_to_num(weights / cap) if isinstance(cap, np.ndarray) else weights
    heavy = np.flatnonzero(fill > np.exp(-2) * fill.max())
    if len(heavy) <= _MEDIAN_ROWS and not isinstance(cap, np.ndarray):
        return heavy
    positions = np.arange(_MEDIAN_ROWS) * 0.6180339887498949 % 1  # never in step with periodic data
    if isinstance(cap, np.ndarray):
        ends = np.cumsum(cap[heavy])
        return heavy[np.searchsorted(ends, positions * ends[-1])]
    return heavy[(positions * len(heavy)).astype(np.intp)]
