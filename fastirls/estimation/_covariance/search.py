"""The search for the inliers: run EM from several starts on a sample, then judge all rows."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..._ending import Flag
from ..._iterate.driver import Steps
from ..._stats.valleys import large_group, top_group
from ..._storage.rows import Frame
from .._input import Observations, draw_among
from .._standardise import live_rows
from .._whitening import Ellipsoid, fit_ellipsoid
from .mixture import BAD_CELL, FIRST_CLUSTER, INLIER, SCATTERED, Labelling, edge, relabel, run_em
from .proposals import cores, fewer_outliers, new_clusters
from .sample import DistinctRows, Points, draw_sample

# Heuristics, checked by `python -m benchmarks.accuracy covariance`.
NATURAL = 3.0  # edges: a cluster that is nearer, and larger than `contamination` allows, is taken for a natural group
_FINAL_STEPS = 4
_STRAGGLERS = 12  # rows: too few to show a valley, or to be a tail
_LONGEST_TAIL = 0.05  # of the rows: more are likelier to be noise that overlaps the inliers
_APART = 3.0  # standard deviations of the distances, for a group beyond a valley


class Found(NamedTuple):
    labels: np.ndarray  # of the table's rows; an absent one is scattered
    flags: Flag = Flag.NONE

    @property
    def kept(self) -> np.ndarray:
        return np.asarray(self.labels == INLIER)


def find_inliers(
    table: Observations, frame: Frame, rng: np.random.Generator, grain: np.ndarray | float = 0.0
) -> Steps[Found]:
    """One step for the first starts, and one for each cluster that is found among the rows that they keep.

    `grain` is any that the columns have but do not show, as mixes of tied columns do.
    """
    contamination = table.contamination
    d = table.rows.d
    live = live_rows(table, frame)
    size = max(
        min(max(3000, 10 * d * d), 2**21 // d), 10 * d
    )  # ten rows for each entry of the covariance, if 16 MB hold them
    sample = draw_sample(table, frame, live, size, rng)
    sample = sample._replace(grain=np.hypot(sample.grain, grain))
    points = sample.points
    seen: set[bytes] = set()

    def best_of(best: Labelling, starts: Iterable[np.ndarray]) -> Labelling:
        for labels in starts:
            state = run_em(points, Labelling.start(labels), contamination, seen)
            if state.log_likelihood > best.log_likelihood + 0.1:
                best = state
        return best

    def found(state: Labelling) -> Found:
        labels = np.where(live, INLIER, SCATTERED)
        labels[sample.indices] = state.labels[sample.places]
        return Found(labels)

    best = Labelling.start(np.full(len(sample.cells), INLIER))
    best = best_of(best, [best.labels, *cores(sample, rng)])
    while True:
        last = best
        best = best_of(best, [*fewer_outliers(sample, best), *new_clusters(sample, best, rng)])
        if best is last:
            break
        yield found(best), False

    flags = Flag.NONE
    total = sample.counts.sum()
    # A cut takes some inliers too, and a sample may hold more than its share of outliers.
    limit = contamination * total + (2 if sample.is_whole else 3) * (contamination * total) ** 0.5
    while sample.counts @ np.isin(best.labels, near := _near_clusters(best)) > limit:
        flags = Flag.GROUP_KEPT
        labels = np.where(best.labels == near[0], INLIER, best.labels)
        best = run_em(points, Labelling.start(labels), contamination, set())
    if _keeps_bad_cells(sample, best.labels == INLIER, contamination, rng):
        flags = Flag.GROUP_KEPT
    if best.log_likelihood == -np.inf:
        labels = found(best).labels
    elif sample.is_whole:
        labels = found(_keep_tail(best, sample.counts)).labels
    else:
        best = _on_all_rows(table, frame, live, sample, best)
        labels = np.where(live, _keep_tail(best, table.counts * live).labels, SCATTERED)
    yield Found(labels, flags), True


def _keeps_bad_cells(sample: DistinctRows, kept: np.ndarray, contamination: float, rng: np.random.Generator) -> bool:
    """Whether more rows than the bound allows have a cell far beyond the others. They then pass for a wide column."""
    counts = sample.counts * kept
    room = 1 - (1 - contamination) * sample.counts.sum() / counts.sum()
    worst = np.abs(sample.cells).max(axis=1)[draw_among(counts, len(kept), rng)]
    return (
        room > 0
        and large_group(np.sort(worst), 0.1, max(int(room * len(worst)), _STRAGGLERS) + 1, may_be_near=False) > 0
    )


def _keep_tail(state: Labelling, counts: np.ndarray) -> Labelling:
    """Scattered rows are inliers again if they are more than stragglers, and no valley parts them from the inliers.

    They gain likelihood only by mending the shape of the t, as the tail of a skewed or mostly zero column does.
    """
    tail = (state.labels == SCATTERED) & (counts > 0)
    if np.count_nonzero(tail) <= _STRAGGLERS:
        return state
    distances = np.fmin(state.distances[(state.labels <= SCATTERED) & (counts > 0)], 1e50)
    while (group := top_group(distances, _APART)).separation:
        tail &= state.distances < group.limit
        distances = distances[distances < group.limit]
    if len(bad := state.distances[(state.labels == BAD_CELL) & (counts > 0)]) > _STRAGGLERS:
        tail &= state.distances < np.quantile(bad, 0.1)  # a row of the tail can have a bad cell too
    is_tail = np.count_nonzero(tail) > _STRAGGLERS and counts @ tail <= _LONGEST_TAIL * counts.sum()
    return state._replace(labels=np.where(tail & is_tail, INLIER, state.labels))


def _near_clusters(state: Labelling) -> list[int]:
    """The labels of the clusters that are near enough to be natural, the nearest first."""
    clusters = np.unique(state.labels[state.labels >= FIRST_CLUSTER])
    medians = [np.median(state.distances[state.labels == label]) for label in clusters]
    return [clusters[i] for i in np.argsort(medians) if medians[i] < NATURAL]


def _on_all_rows(
    table: Observations, frame: Frame, live: np.ndarray, sample: DistinctRows, state: Labelling
) -> Labelling:
    """Label every row by the sample's fit, then refit on all. The last labels depend on a row's values alone."""
    n = table.rows.n
    labels = np.full(n, SCATTERED)
    weights = np.zeros(n)
    labels[sample.indices] = state.labels[sample.places]
    weights[sample.indices] = state.weights[sample.places]
    drawn = np.bincount(sample.indices, minlength=n).astype(np.float64)
    points = Points(table.rows, frame, drawn, sample.grain)
    state = relabel(points, Labelling(labels, weights), np.minimum(drawn, 1), table.contamination)
    points = points._replace(counts=table.counts * live)
    for _ in range(_FINAL_STEPS):
        last = state
        state = relabel(points, state, 0.0, table.contamination)
        if points.counts @ (last.labels != state.labels) <= 0.1 * table.total**0.5:  # a tenth of a standard error
            break
    return state


def final_fit(table: Observations, frame: Frame, kept: np.ndarray) -> tuple[np.ndarray, Ellipsoid, np.ndarray]:
    """The kept rows, their plain fit and all distances, once no kept row is twice as far as the median outlier."""
    while True:
        weights = table.shares(kept)
        ellipsoid = fit_ellipsoid(table.rows, frame, weights, table.bessel(weights))
        distances = ellipsoid.distances(table.rows, frame)
        rejected = distances[table.present & ~kept]
        limit = 2 * max(np.median(rejected), edge(table.rows.d)) if len(rejected) else np.inf
        if not (kept & (distances > limit)).any():
            return kept, ellipsoid, distances
        kept = kept & (distances <= limit)
