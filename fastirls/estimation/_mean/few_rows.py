"""The mean of few rows with many columns, as in Byzantine-robust aggregation. It works on their n x n Gram matrix.

With d >= n any subset of the rows looks separate along some direction. So the tests use only inner products of
different rows, which chance does not inflate.
"""

import operator

import numpy as np
from scipy.special import betaln

from ..._iterate.driver import Driver, Steps
from .._ending import judge
from .._input import Observations, by_column, fold_strips
from .._standardise import column_units, is_far, live_rows
from .reweighting import MeanFit

# Heuristics, checked by `python -m benchmarks.accuracy aggregation`.
_LEVEL = 0.03  # roughly the probability that inliers show a group, of any size
_MOST_STANDARDISED = 1000  # columns: more are one kind of thing, and their many rare values would look gross


def few_rows_mean(table: Observations, driver: Driver) -> MeanFit:
    """Drop the far rows, then the groups of neighbours that are too far apart or too tight for chance."""
    rows = table.rows
    indices = np.flatnonzero(table.present)
    radii = table.radii[indices]
    near = ~is_far(radii, radii, rows.d)
    if rows.d <= _MOST_STANDARDISED:
        near &= live_rows(table._replace(counts=1.0 * table.present), column_units(table).frame)[indices]
    indices = indices[near]
    unit = table.radii[indices].max() or 1.0

    def products(columns: slice, cells: np.ndarray) -> np.ndarray:
        cells -= table.centre[columns]
        cells /= unit
        return np.asarray(cells @ cells.T)

    def shares(kept: np.ndarray) -> np.ndarray:
        return table.shares(np.isin(np.arange(rows.n), indices[kept]))

    def mean_of(kept: np.ndarray) -> np.ndarray:
        weights = shares(kept)[indices[kept]]
        offsets = by_column(rows, indices[kept], lambda columns, cells: weights @ (cells - table.centre[columns]))
        return np.asarray(table.centre + offsets)

    def distances() -> list[np.ndarray]:
        along_top = np.zeros(rows.n)
        along_top[indices] = np.abs(np.linalg.eigh(_centred(gram))[1][:, -1])
        return [table.radii, along_top]

    gram = fold_strips(rows, indices, products, operator.iadd)
    run = driver.run(_drop_groups(gram, rows.d, table.n_present), mean_of)
    return MeanFit(mean_of(run.state), judge(table, run, shares(run.state)), distances)


def _centred(gram: np.ndarray) -> np.ndarray:
    means = gram.mean(0)
    return np.asarray(gram - means - means[:, None] + means.mean())


def _drop_groups(gram: np.ndarray, d: int, n: int) -> Steps[np.ndarray]:
    """Try each row's k nearest rows, by distance and by angle, and drop the most surprising group.

    Of the n rows that there were at first, a majority stays.
    """
    n_least = max(n // 2 + 1, 3)
    kept = np.ones(len(gram), bool)
    while True:
        inner = _centred(gram[np.ix_(kept, kept)])
        own = np.maximum(inner.diagonal(), 1e-300)
        ranks = np.vstack([own - 2 * inner, -inner / np.sqrt(own)]).argsort(1).argsort(1)
        best = np.log(max(n - n_least - 1, 1) / _LEVEL)  # Bonferroni's, over the sizes that there were at first
        dropped = np.zeros(len(inner), bool)
        for k in range(2, len(inner) - n_least + 1):
            nats = group_evidence(inner, ranks < k, d)
            if nats.max() > best:
                best = nats.max()
                dropped = ranks[nats.argmax()] < k
        if not dropped.any() and n_least < len(inner) < n:  # the rest of a group may have hidden behind it
            dropped = is_far(np.sqrt(own), np.sqrt(own), d) & (own == own.max())
        kept[kept] = ~dropped
        yield kept, not dropped.any()


def group_evidence(inner: np.ndarray, groups: np.ndarray, d: int) -> np.ndarray:
    """Nats against each group's being a chance subset. `groups` holds masks of one size; `inner` is centred.

    A group is apart if its rows share an offset from the other rows' mean, by a two-sample t in which each row is
    projected on the difference found without it. It is tight if its variance is under a quarter of theirs.
    """
    members = 1.0 * groups
    others = 1 - members
    k = int(members[0].sum())
    m = len(inner) - k
    # About the others' mean, the group's mean is at n / m times its place about the mean of all.
    with_group = members @ inner / k
    with_others = -k / m * with_group
    centre_square = (with_others * others).sum(1, keepdims=True) / m
    squares = inner.diagonal() - 2 * with_others + centre_square
    with_offset = (k + m) / m * with_group + (k + m) / k * centre_square

    variance = np.maximum((squares * others).sum(1) / (m - 1), 1e-12 * inner.diagonal().max() + 1e-150)
    reach = (squares * members).sum(1) / k
    shared = ((with_offset * members).sum(1) - reach) / (k - 1)  # the mean product of two different members
    projections = (with_offset + squares / (m - 1)) * m / (m - 1)
    spread = np.sqrt(projections.var(1, ddof=1, where=~groups)) + 1e-12 * variance
    t_squared = (np.maximum(shared - variance / m, 0) / spread) ** 2 * k * m / (k + m) / 2
    apart = (m - 1) / 2 * np.log1p(t_squared / (m - 1))

    # The effective rank tr(S)^2 / tr(S^2) of the others' covariance S gives each row's degrees of freedom.
    sum_of_squares = (others @ inner**2 * others - 2 * m * with_others**2 * others).sum(1)
    sum_of_squares += (m * centre_square[:, 0]) ** 2
    rank = np.clip((m - 2) * (m + 1) / np.maximum(sum_of_squares / variance**2 - (m - 1), 1e-6), 1, d)
    ratio = np.maximum((reach - shared) / variance, 1e-12)
    is_tight = reach - shared < np.minimum(variance, reach) / 4
    tight = np.where(is_tight, (k - 1) * rank / 2 * (ratio - 1 - np.log(ratio)), 0.0)
    log_choices = -np.log(k + m + 1) - betaln(k + 1, m + 1)
    return np.asarray(np.maximum(apart, tight) - log_choices)
