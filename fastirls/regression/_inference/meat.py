"""The variance of a sum of row scores, for rows that are independent, clustered or in time order.

Each is in the factor's basis. A row's term is its score times its design, less what nuisance parameters take.
"""

from typing import NamedTuple

import numpy as np

from ..._input.labels import Labels, joint_codes
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame
from .._linalg.weighted_solve import Factor
from .._model.problem import Problem
from .basis import column_sums, rotated_gram
from .equations import Nuisance

_MOST_CELLS = 2**22  # of row terms or cluster sums at a time


class Terms(NamedTuple):
    """Scores are 0 in absent rows."""

    problem: Problem
    factor: Factor
    scores: np.ndarray
    nuisance: Nuisance | None  # with its `jacobian` in the factor's basis

    def rotated(self, sums: np.ndarray) -> np.ndarray:
        return np.asarray(sums[..., self.factor.columns] @ self.factor.root)


def independent(terms: Terms, squares: np.ndarray) -> np.ndarray:
    """White's (1980). `squares` are those of the scores, with any allowance for leverage."""
    problem = terms.problem
    nuisance = terms.nuisance
    # A count of c adds c squares if it stands for copies, and otherwise multiplies the score.
    counted = problem.counted if not problem.study.counts_are_copies else lambda values: values
    meat = rotated_gram(problem, terms.factor, counted(squares))
    if nuisance is None:
        return meat
    ties = terms.rotated(np.array([column_sums(problem, counted(terms.scores * each)) for each in nuisance.scores]))
    own = (
        problem.counted(counted(nuisance.scores)) @ nuisance.scores.T
        if nuisance.variance is None
        else nuisance.variance
    )
    shared = nuisance.jacobian @ ties
    return np.asarray(meat - shared - shared.T + nuisance.jacobian @ own @ nuisance.jacobian.T)


def clustered(terms: Terms, clusters: tuple[Labels, ...]) -> list[np.ndarray]:
    """Liang and Zeger's (1986), with G / (G - 1). For two ways, that of each and then that of their cells."""
    problem = terms.problem
    cells = clusters[0].codes if len(clusters) == 1 else joint_codes(clusters[0].codes, clusters[1].codes)
    n_cells = int(cells.max()) + 1
    size = len(terms.factor.columns)
    # Two ways take one pass too: a cluster's sum is that of its cells.
    ways = [(labels, np.empty(n_cells, np.intp), np.zeros((len(labels.levels), size))) for labels in clusters]
    ways = ways if len(ways) == 2 else []
    for labels, owners, _ in ways:
        owners[cells] = labels.codes
    meat = np.zeros((size, size))
    height = max(_MOST_CELLS // len(problem.free), 1)
    for start in range(0, n_cells, height):
        sums = _cell_sums(terms, cells, start, min(start + height, n_cells))
        meat += sums.T @ sums
        for _, owners, totals in ways:
            table = DenseRows(sums)
            ones = np.ones(len(sums))
            totals += table.grouped_sums(Frame.identity(size), ones, owners[start:][:height], len(totals))[:, 1:]
    meat *= _allowance(problem, cells)
    return [*(totals.T @ totals * _allowance(problem, labels.codes) for labels, _, totals in ways), meat]


def n_clusters(problem: Problem, codes: np.ndarray) -> int:
    """Those with a row that is present."""
    return int(np.count_nonzero(np.bincount(codes, problem.counts)))


def _allowance(problem: Problem, codes: np.ndarray) -> float:
    count = n_clusters(problem, codes)
    return count / max(count - 1, 1)


def _cell_sums(terms: Terms, cells: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The sum of the terms in each of a range of cells."""
    problem = terms.problem
    inside = (cells >= start) & (cells < stop)
    codes = np.where(inside, cells - start, 0)
    counts = problem.counted(inside)
    sums = terms.rotated(problem.rows.grouped_sums(problem.frame, terms.scores * counts, codes, stop - start))
    taken = nuisance_sums(terms, counts, codes, stop - start)
    return sums if taken is None else sums - taken


def nuisance_sums(
    terms: Terms, counts: np.ndarray, codes: np.ndarray, size: int, rows: np.ndarray | slice = slice(None)
) -> np.ndarray | None:
    """What the nuisance parameters take from the summed terms of these rows, by their codes."""
    if (nuisance := terms.nuisance) is None:
        return None
    return np.asarray(nuisance.jacobian @ [np.bincount(codes, each[rows] * counts, size) for each in nuisance.scores]).T


def autocorrelated(terms: Terms, lags: int, places: np.ndarray) -> np.ndarray:
    """Newey and West's (1987), for rows at these places in time, which they may share (Driscoll and Kraay, 1998).

    Bartlett's weights are the overlaps of windows of lags + 1 places, so it sums those.
    """
    problem = terms.problem
    size = len(terms.factor.columns)
    counts = problem.copies()
    order = np.argsort(places, kind="stable")
    ordered = places[order]
    meat = np.zeros((size, size))
    earlier = np.zeros((lags + 1, size))  # the last running sums
    height = max(_MOST_CELLS // len(problem.free), lags)
    end = int(ordered[-1]) + 1 + lags
    for start in range(0, end, height):
        block = np.zeros((min(height, end - start), size))
        first, last = np.searchsorted(ordered, [start, start + height])
        for at in range(first, last, height):
            rows = np.sort(order[at : min(at + height, last)])
            codes = places[rows] - start
            part = problem.rows if len(rows) == problem.rows.n else problem.rows.subset(rows)
            block += terms.rotated(
                part.grouped_sums(problem.frame, terms.scores[rows] * counts[rows], codes, len(block))
            )
            if (taken := nuisance_sums(terms, counts[rows], codes, len(block), rows)) is not None:
                block -= taken
        running = np.vstack([earlier, earlier[-1] + np.cumsum(block, axis=0)])
        windows = running[lags + 1 :] - running[: -lags - 1]
        earlier = running[-lags - 1 :]
        meat += windows.T @ windows
    return meat / (lags + 1)
