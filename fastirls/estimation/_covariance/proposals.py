"""Labellings that are worth running EM from. None is trusted: the likelihood decides."""

from collections.abc import Iterator

import numpy as np

from ..._stats.valleys import groups_at_ends
from .._input import draw_among
from .._projection_pursuit import kurtosis_directions, skewed_directions
from .concentration import concentrate, deterministic_starts, nearest
from .mixture import BAD_CELL, FIRST_CLUSTER, INLIER, REMOTE, SCATTERED, Labelling, fit_metric
from .sample import DistinctRows

# Heuristics.
_N_SEEDS = 100  # rows that are tried as the centre of a dense spot: one in a 3% cluster with a probability of 95%
_MOST_VALLEYS = 3
_SEPARATION = 3.0  # standard deviations, for a valley to be proposed


def cores(sample: DistinctRows, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Labels that keep a tight half of the rows, with the others as bad cells and as three clusters.

    It comes from the spatial sign covariance. Further starts gain nothing on the accuracy suite.
    """
    d = sample.cells.shape[1]
    h = max((sample.counts.sum() + d + 1) // 2, d + 3)
    if h >= sample.counts.sum():
        return
    squares = concentrate(sample, deterministic_starts(sample, rng)[:1], h, 4)[0]
    is_core = nearest(squares, sample.counts, h)[0] > 0
    yield np.where(is_core, INLIER, BAD_CELL)
    yield split(sample, np.where(is_core, INLIER, SCATTERED))


def split(sample: DistinctRows, labels: np.ndarray) -> np.ndarray:
    """The scattered rows as new clusters, found by halving the largest along its long axis, twice."""
    first = max(labels.max() + 1, FIRST_CLUSTER)
    white = _white(sample, labels == INLIER)
    labels = np.where(labels == SCATTERED, first, labels)
    for new in range(first + 1, first + 3):
        members = np.flatnonzero(labels == first + np.bincount(labels, minlength=new)[first:].argmax())
        if len(members) < 8:
            break
        offsets = white[members] - white[members].mean(0)
        labels[members[offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, -1] > 0]] = new
    return labels


def fewer_outliers(sample: DistinctRows, state: Labelling) -> Iterator[np.ndarray]:
    """The labels of `state`, with its nearer scattered rows as inliers again.

    Nearby rejected rows fit only if readmitted together, so they are proposed as a group. The rest may form clusters.
    """
    scattered = state.labels == SCATTERED
    if scattered.any() and (least := state.distances[scattered].min()) < REMOTE:
        labels = np.where(scattered & (state.distances < 2 * least), INLIER, state.labels)
        yield labels
        if np.count_nonzero(labels == SCATTERED) >= 3:
            yield split(sample, labels)


def new_clusters(sample: DistinctRows, state: Labelling, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The labels of `state`, with some of the inliers as a new cluster."""
    inliers = state.labels == INLIER
    white = _white(sample, inliers)
    chosen = draw_among(sample.counts * inliers, len(inliers), rng)
    groups = [*_dense_spots(white, chosen, rng), *_beyond_valleys(white, sample.cells, chosen)]
    for members in groups:
        yield np.where(members & inliers, max(state.labels.max() + 1, FIRST_CLUSTER), state.labels)


def _white(sample: DistinctRows, inliers: np.ndarray) -> np.ndarray:
    metric = fit_metric(sample.points, sample.counts * inliers)
    return np.asarray((sample.cells - metric.mean) @ metric.whitener)


def _dense_spots(white: np.ndarray, chosen: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The neighbours of the row around which the `chosen` rows are densest, against the density of a Gaussian.

    This shows a tight cluster of ordinary norm, or at the centre, which no distance from the fit does.
    """
    d = white.shape[1]
    others = white[chosen[:: max(len(chosen) // 1000, 1)]]
    seeds = others[rng.permutation(len(others))[:_N_SEEDS]]
    lengths = np.einsum("ij,ij->i", seeds, seeds)
    squares = np.einsum("ij,ij->i", others, others) - 2 * seeds @ others.T
    k = min(max(len(others) // 50, 5), len(others) - 1)
    squares.partition(k)
    reach = np.maximum(squares[:, k] + lengths, 1e-6)
    typical = np.median(reach / (d + lengths))
    seed = np.argmin(reach / (d + lengths))
    if reach[seed] / (d + lengths[seed]) < typical / 2:
        yield np.square(white - seeds[seed]).sum(1) <= 1.5 * reach[seed]


def _beyond_valleys(white: np.ndarray, cells: np.ndarray, chosen: np.ndarray) -> Iterator[np.ndarray]:
    """The rows beyond a valley, in directions of skew or of extreme kurtosis, and along the leading axes."""
    points = white[chosen].T
    lengths = np.einsum("ji,ji->i", points, points)
    kurtic = kurtosis_directions(points)
    skewed = skewed_directions(points, points @ lengths, kurtic, -kurtic)
    axes = np.linalg.eigh(np.atleast_2d(np.cov(cells[chosen].T, bias=True)))[1].T[-2:]
    views = np.vstack([np.vstack([kurtic, skewed]) @ white.T, axes @ cells.T])
    found = []
    for view in views:
        ordered = np.sort(view[chosen])
        ends = groups_at_ends(ordered, 0.05 * ordered.std() + 1e-9, _SEPARATION, 3, len(chosen) // 2)
        found += [
            (end.separation, side > end.limit) for side, end in zip((view, -view), ends, strict=True) if end.separation
        ]
    taken = np.zeros(len(white), bool)
    n_proposed = 0
    for _, members in sorted(found, key=lambda group: -group[0]):
        if n_proposed < _MOST_VALLEYS and 2 * np.count_nonzero(members & taken) < np.count_nonzero(members):
            taken |= members
            n_proposed += 1
            yield members
