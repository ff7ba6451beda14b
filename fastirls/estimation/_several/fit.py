"""A short list of means, when no group has a majority."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..._ending import Flag, announce
from ..._input.options import NanPolicy, Seed, as_generator, check_min_share
from ..._iterate.driver import Driver
from ..._runtime.settings import entry_point
from ..._stats.peaks import LISTED, SOUGHT, dithered, is_rounded
from ..._storage.rows import Frame
from .._ending import table_fields
from .._input import Observations, draw_among, has_few_rows, prepare, survey
from .._mean.clusters import mean_without_clusters
from .._mean.few_rows import few_rows_mean
from .._result import MeanResult
from .._standardise import column_units
from .cores import DenseCore, find_cores
from .splitting import split_at_valleys

_MOST_CELLS = 2**24  # of the sample
_FARTHEST = 1e50  # in units of a column, so that no product of four overflows

# Heuristics.
_SMALLEST_PART = 0.3  # of min_share: a group may be cut in two, and smaller parts are a robust mean's to remove
_CONTAMINATION = 0.45  # of one group's rows
_SAME = 0.5  # Mahalanobis distance, beyond chance, within which a later centre repeats an earlier one


@entry_point
def list_mean(
    X: ArrayLike,
    *,
    min_share: float,
    sample_weight: ArrayLike | None = None,
    max_iter: int = 200,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> list[MeanResult]:
    """The mean of every group that holds at least `min_share` of the rows, when none need have a majority.

    This is the list-decodable setting of Charikar, Steinhardt and Valiant (2017); the method is a heuristic.
    It cuts a sample wherever a column, a projection or a distance shows a valley, and fits an ellipsoid to the
    dense part of each piece. Each row then joins its likeliest ellipsoid, and each group gets a `robust_mean`.
    No covariance is needed, and the groups' may differ.

    Groups within about four standard deviations of each other come out as one, as does a group of too few rows to
    show a valley: under about 20. Rows that are merely scattered can form an entry too.

    It takes a few passes over X for each group. The sample is dense, and has at least ``40 / min_share`` rows; it
    refuses one of more than 16 million cells.

    Parameters
    ----------
    X, sample_weight, max_iter, nan_policy, rng
        As in `robust_mean`.
    min_share : float
        From 0.01 to 1. Shares are estimates, so the list goes down to three quarters of it.

    Returns
    -------
    list of MeanResult
        The one with the most rows first; empty, with a warning, if there is none. `outliers` marks the rows outside
        that group, and no row is in two groups.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((3000, 2))
    >>> X[:1400] += 10
    >>> X[1400:2400] -= 10
    >>> [round(fit.mean[0]) for fit in list_mean(X, min_share=0.1)]
    [10, -10, 0]
    """
    min_share = check_min_share(min_share)
    driver = Driver(max_iter, None, "try a larger max_iter")
    generator = as_generator(rng)
    table = prepare(X, sample_weight, nan_policy, 0.2, generator)
    frame, cores = _search(table, min(min_share, SOUGHT), generator)
    distances = [core.distances(table.rows, frame) for core in cores]
    owners = _owners(cores, distances, table.rows.n)

    n_least = LISTED * min_share * table.total
    results = []
    for k in range(len(cores)):
        counts = table.counts * (owners == k)
        if counts.sum() < n_least:
            continue
        group = survey(table.rows, counts, 0.2, generator)._replace(contamination=_CONTAMINATION)
        if has_few_rows(group.n_present, table.rows.d):
            fit = few_rows_mean(group, driver)
        else:
            fit = mean_without_clusters(group, driver, generator)
        outliers = table.present & (fit.outcome.weights == 0)
        if table.counts @ ~outliers >= n_least:
            fields = table_fields(table, fit.outcome._replace(outliers=outliers, flags=Flag.NONE), [distances[k]])
            results.append(MeanResult(mean=fit.mean, **fields))
    if not results:
        announce(Flag.EMPTY_LIST, kind="group", min_share=min_share)
    return sorted(results, key=lambda result: table.counts @ result.outliers)


def _search(table: Observations, min_share: float, rng: np.random.Generator) -> tuple[Frame, list[DenseCore]]:
    """The cores of a sample, and the frame of their coordinates."""
    d = table.rows.d
    fewest = math.ceil(40 / min_share)
    if min(fewest, table.n_present) * d > _MOST_CELLS:
        raise ValueError(
            f"list_mean would search {min(fewest, table.n_present)} rows of {d} columns, and its limit is "
            f"{_MOST_CELLS} cells; reduce the columns with robust_pca, or raise min_share"
        )
    size = max(fewest, min(max(2000, math.ceil(100 / min_share)), _MOST_CELLS // (8 * d)))
    frame, mostly_tied, *_ = column_units(table)
    cells = table.rows.take(draw_among(table.counts, size, rng))
    points = np.clip((cells - frame.centre) * frame.factor, -_FARTHEST, _FARTHEST)
    labels = _row_labels(points, rng)
    distinct = np.unique(labels, return_index=True)[1]
    points = np.column_stack([dithered(each, rng) if is_rounded(each[distinct]) else each for each in points.T])
    n_least = LISTED * min_share * len(points)
    units = frame.factor.min() / frame.factor
    parts = split_at_valleys(points, units, max(_SMALLEST_PART * min_share * len(points), 2), labels, rng)

    grain = np.where(mostly_tied, 0.5, 1e-9)  # so that the rare cells of a sparse column are not far
    cores: list[DenseCore] = []
    for part in sorted(parts, key=len, reverse=True):
        first, *later = find_cores(points[part], labels[part], grain, n_least, rng)
        cores += [first, *(core for core in later if not _repeats(core, first))]
    return frame, cores


def _row_labels(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same for copies of a row. Equal rows of coarse columns are no copies."""
    hashes, labels = np.unique(np.sum(np.arcsinh(points) * rng.random(points.shape[1]), 1), return_inverse=True)
    n_levels = 1 + np.count_nonzero(np.diff(np.sort(points.T)), axis=1).max()
    return labels if points.shape[1] > 1 and n_levels > max(len(hashes) / 2, 10) else np.arange(len(points))


def _repeats(core: DenseCore, earlier: DenseCore) -> bool:
    """Whether it is only the tails of the earlier one."""
    return bool(core.among(earlier.centre[None])[0] < _SAME + (len(core.centre) / core.n_rows) ** 0.5)


def _owners(cores: list[DenseCore], distances: list[np.ndarray], n: int) -> np.ndarray:
    """For each row, the likeliest of the cores that reach it, or -1."""
    owners = np.full(n, -1)
    best = np.full(n, -np.inf)
    for k, (core, each) in enumerate(zip(cores, distances, strict=True)):
        density = np.where(each <= core.reach, core.log_peak() - each**2 / 2, -np.inf)
        owners[density > best] = k
        np.maximum(best, density, out=best)
    return owners
