"""Units for columns of unknown covariance, and the rows that are too far to belong in any such units."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from .._stats.scales import NORMAL_MAD
from .._storage.rows import Frame
from ._input import Observations, by_column

_ROUNDING = 1e-13

# Heuristics.
_GAP = 3  # empty octaves of distance that set gross rows apart
_RISE = 100.0  # or the rise in the octaves' influence on the mean, from its valley to its peak
_OCTAVES = 64
_PILE = 0.4  # of the rows; beside fewer zeros, exponential amounts have that third anyway


class Units(NamedTuple):
    frame: Frame
    mostly_tied: np.ndarray  # a mask of the columns in which most cells equal the centre
    varies: np.ndarray  # a mask of those that are not constant
    has_one_step: np.ndarray  # a mask of those in which the cells that differ nearly all do so by about the unit


def column_units(table: Observations) -> Units:
    """Each column's unit is the median distance from its centre, among the cells that differ from it.

    So a column that is mostly one value, such as a dummy, is measured by its steps. Amounts beside a pile of
    nearly half zeros have their centre just above it, so they get at least a third of the unit without those zeros.
    """
    centre = table.centre
    m = len(table.sample)

    def measure(columns: slice, cells: np.ndarray) -> np.ndarray:
        gaps = np.abs(np.subtract(cells.T, centre[columns, None], order="C"))
        gaps.sort()
        n_tied = np.count_nonzero(gaps <= _ROUNDING * np.abs(centre[columns, None]), axis=1)
        each = np.arange(len(gaps))
        median = gaps[each, np.minimum(n_tied + (m - n_tied) // 2, m - 1)]
        decile = gaps[each, np.minimum(n_tied + (m - n_tied) // 10, m - 1)]
        # Most of the cells that differ may be sentinels, and then the low decile is the better guide.
        unit = np.where(n_tied < m, np.minimum(median, 300 * decile), 0.0)
        # A pile next to the centre holds this place among the gaps.
        n_piled = np.count_nonzero(gaps == gaps[:, [3 * m // 10]], axis=1)
        n_others = m - n_tied - n_piled
        is_piled = (n_tied <= 3 * m // 10) & (np.minimum(n_piled, n_others) >= _PILE * m)
        unit = np.maximum(unit, is_piled * np.fmin(gaps[each, m - 1 - n_others.clip(0) // 2], 1e307) / 3)
        # If most of them share one step, it may be planted, and any that are far smaller are the guide.
        has_step = 2 * np.count_nonzero(np.abs(gaps - median[:, None]) < median[:, None] / 5, axis=1) >= m - n_tied
        n_small = np.count_nonzero(gaps < median[:, None] / 2, axis=1) - n_tied
        has_small = has_step & (2 * n_tied >= m) & (20 * n_small > m - n_tied)
        small = gaps[each, np.clip(n_tied + n_small // 2, 0, m - 1)]
        return np.array([np.where(has_small, np.minimum(unit, 3 * small), unit), n_tied, has_step & ~has_small])

    units, n_tied, has_one_step = by_column(table.rows, table.sample, measure)
    if not units.all() and len(np.unique(table.sample)) < table.n_present:  # it may vary outside the sample
        reach = table.rows.survey(centre, table.counts).reach
        units = np.where((units == 0) & (reach > _ROUNDING * np.abs(centre)), reach, units)
    varies = units > 0
    units = np.where(varies, units, np.where(centre != 0, np.abs(centre), 1.0))
    return Units(Frame(centre, 1 / np.clip(units, 1e-307, 1e307)), 2 * n_tied >= m, varies, has_one_step > 0)


def limit_steps(table: Observations, units: Units) -> Frame:
    """The frame for a mean, in which a tied column's unit is at most three times the inliers' radius.

    Otherwise a value planted in a constant column would pass for a rare category, and move its mean at will.
    A step of 1 is exempt: it is a dummy's, and bounds the harm. Steps of many sizes are taken for amounts in units
    of their own, up to 10,000 radii.
    """
    centre, factor = units.frame
    radii = table.radii[table.sample]
    radius = np.quantile(radii, 1 - table.contamination, method="inverted_cdf")
    # Where nearly all rows equal the centre, the others set the radius, unless they lie at one distance.
    if len(others := radii[radii > 0]) and others.max() > 1.25 * others.min():
        radius = max(radius, np.quantile(others, 0.25, method="lower"))
    least = 1 / (np.where(units.has_one_step, 3, 1e4) * radius) if radius else 1e6 * factor
    limited = units.mostly_tied & units.varies & (factor != 1)
    return Frame(centre, np.where(limited, np.clip(least, factor, 1e307), factor))


def live_rows(table: Observations, frame: Frame) -> np.ndarray:
    """`not_gross` in a frame of standard units."""
    return not_gross(table, table.rows.row_norms(frame), table.rows.d**0.5)


def not_gross(table: Observations, radii: np.ndarray, floor: float) -> np.ndarray:
    """A mask of the rows that could belong. No typical radius is taken for less than `floor`.

    Bin the radii by powers of 2. A bin's influence on the mean is its count times its radius, which falls in the
    tail of any distribution that has a mean. Rows are gross beyond a wide gap, or where it rises, as among
    errors of every magnitude.
    """
    unit = 2 * max(table.median(radii), floor)
    octaves = np.frexp(np.fmin(np.fmax(radii / unit, 0.5), 2.0**_OCTAVES))[1]
    counts = np.bincount(octaves, table.counts, minlength=2)
    counts = counts[: max(np.flatnonzero(counts)[-1] + 1, 2)]
    occupied = np.flatnonzero(counts)
    before_gap = occupied[:-1][np.diff(occupied) > _GAP]
    if len(before_gap):
        counts = counts[: before_gap[0] + 2]
    sizes = 2.0 ** np.arange(len(counts))
    influence = (counts + 1) * sizes
    peak = int((counts * sizes).argmax())
    limit = sizes[-1] if len(before_gap) else 2.0**_OCTAVES
    if peak > 1 and influence[peak] >= _RISE * influence[1:peak].min():
        limit = sizes[1 + influence[1:peak].argmin()]
    return table.present & (radii < unit * limit)


def is_far(distances: np.ndarray, usual: np.ndarray, d: int) -> np.ndarray:
    """A mask of the distances in d dimensions beyond both a Bonferroni cutoff and 1.5 times the `usual` median."""
    roots = usual ** (2 / 3)  # about normal (Wilson-Hilferty)
    centre = np.median(roots)
    spherical = centre * (2 / (9 * max(d, 1))) ** 0.5  # no Gaussian's spread less
    spread = max(np.median(np.abs(roots - centre)) / NORMAL_MAD, spherical)
    # The MAD has about the precision of a standard deviation from half as many rows.
    cutoff = centre - stdtrit(len(usual) / 2, 0.05 / len(distances)) * spread
    return np.asarray(~(distances <= max(cutoff**1.5, 1.5 * centre**1.5)))
