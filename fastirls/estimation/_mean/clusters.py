"""The mean when the covariance is unknown: remove groups that lie apart, and leave tails alone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._ending import Flag
from ..._iterate.driver import Driver, Steps
from ..._stats.halves import SHORTEST_HALF, shortest_half
from ..._stats.scales import magnitude_at
from ..._stats.valleys import TOO_MANY_APART, groups_at_ends, large_group
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame
from ...kernels._eigen import WIDTH
from .._ending import FitOutcome, judge
from .._input import Observations, draw_among, survey
from .._projection_pursuit import kurtosis_directions, normalised, skewed_directions
from .._standardise import column_units, limit_steps, not_gross
from .._whitening import squared_lengths, weighted_mean
from .reweighting import MeanFit, most_outliers
from .spectrum import Space, Spectrum, euclidean_space

# Heuristics, checked by `python -m benchmarks.accuracy mean`.
# Separations, in the other rows' standard deviations along the same direction.
_APART = 4.0
_FAR_APART = 8.0  # enough for a group that lies where the rows are thin, as natural clusters do
_COPIES_APART = 2.5
_WIDEST_APART = 3.0  # in the standard deviation of the widest direction
_UNIT_SHARE = 0.22  # a larger group inflates its columns' units by half or more, which hides that distance

_GRAIN = 0.15  # in a standardised column, the spread below which a gap means nothing
_TIED_GRAIN = 0.5  # so that the rows of a rare category do not look like a group
_OVERLAP = 0.1  # of a group's rows
_N_DIRECTIONS = 16
_SAMPLE_ROWS = 4096


class Group(NamedTuple):
    separation: float
    members: np.ndarray  # a mask of all rows


class Look(NamedTuple):
    """One look at the rows that are kept."""

    kept: np.ndarray
    listed: np.ndarray  # their indices, each repeated by its count
    room: int  # how many of those may still go
    spectrum: Spectrum
    points: np.ndarray  # a sample of them, along the leading axes (k x m)


def group_weights(values: np.ndarray, counts: np.ndarray, contamination: float, rng: np.random.Generator) -> FitOutcome:
    """`mean_without_clusters` on a float64 array in memory, without checks or warnings. A mask serves as counts."""
    table = survey(DenseRows(values), 1.0 * counts, contamination, rng)
    return mean_without_clusters(table, Driver(20), rng).outcome


def mean_without_clusters(
    table: Observations, driver: Driver, rng: np.random.Generator, is_stated: bool = False
) -> MeanFit:
    """Standardise the columns, prune the gross rows, then drop groups until none is left.

    Large groups are mostly natural, and get the benefit of the doubt unless so large a contamination `is_stated`.
    """
    search = GroupSearch(table, rng, is_stated and table.contamination > _UNIT_SHARE)
    space = search.space

    def mean_of(look: Look) -> np.ndarray:
        return space.mean(weighted_mean(table.rows, space.frame, table.shares(look.kept)))

    def distances() -> list[np.ndarray]:
        """From the centre, and along the kept rows' top principal axis, where a backdoor shows (Tran, Li and Madry)."""
        plain = euclidean_space(table, rng)
        offset = (mean - table.centre) * plain.frame.factor
        if space.is_narrow:
            scales = space.frame.factor.min() / space.frame.factor
            root = look.spectrum.vectors * scales * np.sqrt(np.abs(look.spectrum.values))[:, None]
            top = np.linalg.eigh(root.T @ root)[1].T[-1:]
        else:
            top = plain.spectrum(table.shares(look.kept), tolerance=0.02).vectors[:1]
        along = plain.project(offset, top)[0]
        return [table.radii, np.abs(along - np.median(along[table.sample]))]  # rows that were kept may pull the mean

    run = driver.run(search.steps(), mean_of)
    look = run.state
    mean = mean_of(look)
    return MeanFit(mean, judge(table, run, table.shares(look.kept), search.flags), distances)


class GroupSearch:
    """Drops the groups that lie apart, the furthest first, while enough rows remain."""

    def __init__(self, table: Observations, rng: np.random.Generator, expects_groups: bool) -> None:
        units = column_units(table)
        self._expects_groups = expects_groups
        self._grain = np.where(units.varies, np.where(units.mostly_tied, _TIED_GRAIN, _GRAIN), 1e-6)
        self._table = table
        self._listed = _listed(table.counts)
        self._least = table.total - most_outliers(table.total, table.contamination)
        self._excess = 0.0  # the separation of a group that the last look had to leave in
        self.space = Space(table.rows, limit_steps(table, units), rng)
        self._radii = table.rows.row_norms(self.space.frame)
        self.flags = Flag.NONE

    def steps(self) -> Steps[Look]:
        table = self._table
        kept = not_gross(table, self._radii, float(np.linalg.norm(self._grain)))
        while True:
            look = self._look(kept)
            self._excess = 0.0
            if len(look.points):
                kept = self._without(kept, self._to_one_side(look))
                kept = self._without(kept, self._all_around(look))
            is_last = np.array_equal(kept, look.kept)
            if is_last and self._excess >= TOO_MANY_APART:
                self.flags = Flag.GROUP_KEPT
            yield look, is_last

    def _without(self, kept: np.ndarray, groups: Iterator[Group]) -> np.ndarray:
        """Drop the most distinct groups.

        An oblique view of one takes inliers too, so one that overlaps another waits for the next look.
        """
        counts = self._table.counts
        for separation, members in sorted(
            groups, key=lambda group: -group.separation / (counts @ group.members) ** 0.5
        ):
            if counts @ (members & ~kept) > _OVERLAP * (counts @ members):
                continue
            if counts @ (kept & ~members) >= self._least:
                kept = kept & ~members
            else:
                self._excess = max(self._excess, separation)
        return kept

    def _look(self, kept: np.ndarray) -> Look:
        """With few columns, a sample gives the axes too. With many, a dense sample could dwarf a sparse X."""
        space = self.space
        listed = self._listed[kept[self._listed]]
        room = max(int(len(listed) * (1 - self._least / (self._table.counts @ kept)) + 1e-6), 0)
        size = max(_SAMPLE_ROWS, 40 * space.rows.d) if space.is_narrow else _SAMPLE_ROWS
        chosen = listed[draw_among(np.ones(len(listed)), size, space.rng)]
        weights = self._table.shares(kept)
        if space.is_narrow:
            space = replace(space, rows=DenseRows(space.rows.take(chosen)))
            weights = np.full(len(chosen), 1 / len(chosen))
            chosen = np.arange(len(chosen))
        spectrum = space.spectrum(weights)
        axes = spectrum.vectors[: min(np.count_nonzero(spectrum.values > 1e-6), _N_DIRECTIONS)]
        points = np.empty((len(axes), len(chosen)))
        for at in range(0, len(axes), WIDTH + 1):  # a few axes at a time, to bound the memory
            points[at : at + WIDTH + 1] = space.project(spectrum.offset, axes[at : at + WIDTH + 1])[:, chosen]
        return Look(kept, listed, room, spectrum, points)

    def _to_one_side(self, look: Look) -> Iterator[Group]:
        """Groups along the leading axes and their most skewed mixes. The sample finds them; all rows are cut."""
        points = look.points
        k, m = points.shape
        axes = look.spectrum.vectors[:k]
        deviations = np.sqrt(look.spectrum.values[:k] + np.square(axes * self._grain).sum(1))
        white = points / deviations[:, None]
        bimodal = normalised(kurtosis_directions(white)[:1] / deviations)
        plain = np.vstack([np.eye(k), skewed_directions(points), bimodal])
        mixes = np.vstack([plain, normalised(skewed_directions(white) / deviations)])
        views = np.sort(mixes @ points)
        widest = (
            np.ptp([shortest_half(view, np.empty(0)) for view in views[: len(plain)]], axis=1).max() / SHORTEST_HALF
        )
        share = look.room * m / len(look.listed)
        most = int(share + 2 * share**0.5 * (m < len(look.listed)))  # a sample may hold more than its share

        cuts = []
        for i, (scores, direction) in enumerate(zip(views, mixes @ axes, strict=True)):
            grain = float(np.linalg.norm(direction * self._grain))
            ends = groups_at_ends(scores, grain, _APART if i < len(plain) else _FAR_APART, 1, most)
            for sign, (separation, limit, distance) in zip((1, -1), ends, strict=True):
                is_large = self._expects_groups and np.mean(sign * scores > limit) > _UNIT_SHARE
                if separation >= (_APART if is_large or distance >= _WIDEST_APART * widest else _FAR_APART):
                    cuts.append((separation, limit, sign * direction))
            if i < len(plain):
                self._excess = max(self._excess, large_group(scores, grain, most + 1))
        if cuts := sorted(cuts, key=lambda cut: -cut[0])[: WIDTH + 1]:
            along = self.space.project(look.spectrum.offset, np.array([cut[2] for cut in cuts]))
            for (separation, limit, _), scores in zip(cuts, along, strict=True):
                yield Group(separation, look.kept & (scores > limit))

    def _all_around(self, look: Look) -> Iterator[Group]:
        """Groups that only their distance shows: diffuse ones, plainly or in the rows' own metric, and copies."""
        plain = np.hypot(self._radii, np.linalg.norm(self._grain))
        plain_grain = max(self._grain.max(), self._table.median(plain) / 2)
        for distances, grain in (plain, plain_grain), (self._own_distances(look), 0.7):
            ordered = np.sort(distances[look.listed])
            separation, limit, _ = groups_at_ends(ordered, grain, _APART, 1, look.room)[0]
            self._excess = max(self._excess, large_group(ordered, grain, look.room + 1))
            if separation:
                yield Group(separation, look.kept & (distances > limit))
        yield from self._copies(look)

    def _own_distances(self, look: Look) -> np.ndarray:
        """About the Mahalanobis distances; with too many columns for that, those of standardised columns."""
        space = self.space
        offset = look.spectrum.offset
        variances = self._axis_variances(look)
        if variances is None:
            shares = look.spectrum._replace(weights=self._table.shares(look.kept))
            factor = space.frame.factor / np.sqrt(space.variances(shares) + self._grain**2)
            return space.rows.row_norms(Frame(space.mean(offset), factor))
        # Axes within a factor 2 of the median variance count as equal, so only the others cost a projection.
        typical = np.median(variances)
        excess = typical / variances - 1
        if not (abs(np.log2(variances / typical)) > 1).any():
            return np.asarray(self._radii / typical**0.5)
        axes = look.spectrum.vectors.T * np.sqrt(np.abs(excess))
        thin = axes[:, variances < typical / 2]
        wide = axes[:, variances > typical * 2]
        # The radii serve for the other axes. Only along thin ones does it matter that the centre is not the mean.
        squares = self._radii**2 + squared_lengths(space.rows, space.frame, offset, thin)
        squares -= squared_lengths(space.rows, space.frame, np.zeros(len(offset)), wide)
        return np.asarray(np.sqrt(np.abs(squares) / typical))

    def _axis_variances(self, look: Look) -> np.ndarray | None:
        """The variance along every principal axis, if the rows are enough to estimate them all."""
        if not self.space.is_narrow or len(look.listed) < 5 * self.space.rows.d:
            return None
        return np.asarray(np.maximum(look.spectrum.values, 0) + np.square(look.spectrum.vectors * self._grain).sum(1))

    def _copies(self, look: Look) -> Iterator[Group]:
        """One row that is repeated many times, off to a side, where most rows are unique: a fill value."""
        space = self.space
        radii = np.sort(self._radii[look.kept])
        starts = np.flatnonzero(np.concatenate([[True], np.diff(radii) > 1e-12 * radii[1:], [True]]))
        runs = np.diff(starts)
        is_long = max(5, len(radii) / 200) <= runs.max() <= look.room
        if space.rows.d < 3 or not is_long or np.count_nonzero(runs == 1) < len(radii) / 2:
            return
        members = look.kept & (np.abs(self._radii - radii[starts[runs.argmax()]]) <= 1e-11 * self._radii)
        towards = space.frame.apply(space.rows.take(np.array([members.argmax()])))[:, 1:] - look.spectrum.offset
        if (variances := self._axis_variances(look)) is not None:
            towards = towards @ look.spectrum.vectors.T / variances @ look.spectrum.vectors
        if len(direction := normalised(towards)):
            scores = space.project(look.spectrum.offset, direction)[0]
            others = scores[look.kept & ~members]
            spread = max(others.std(), np.linalg.norm(direction * self._grain))
            if scores[members].min() - others.mean() >= _COPIES_APART * spread:
                yield Group(np.inf, members)


def _listed(counts: np.ndarray) -> np.ndarray:
    """The rows' indices, each repeated about as often as its count, for the tests that count rows.

    A light row is still listed once. The median of the weight is listed at most twice, and no row over four times,
    or a heavy row would be a group by itself.
    """
    if counts.max() > 2:
        counts = counts / max(magnitude_at(counts, counts, counts.sum() / 2) / 2, 1)
    repeats = np.diff(np.rint(np.cumsum(counts)), prepend=0)
    return np.repeat(np.arange(len(counts)), np.clip(repeats, counts >= 0.1, 4).astype(np.intp))
