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


def clustered(terms: Terms, clusters: tuple[Labels, ...]) -> np.ndarray:
    """Liang and Zeger's (1986), and for two ways Cameron, Gelbach and Miller's (2011). Each part has G / (G - 1)."""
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
    if not ways:
        return meat
    return np.asarray(sum(totals.T @ totals * _allowance(problem, labels.codes) for labels, _, totals in ways) - meat)


def n_clusters(problem: Problem, codes: np.ndarray) -> int:
    """Those with a row that is present."""
    return int(np.count_nonzero(np.bincount(codes, problem.counts)))


def _allowance(problem: Problem, codes: np.ndarray) -> float:
    count = n_clusters(problem, codes)
    return count / max(count - 1, 1)


def _cell_sums(terms: Terms, cells: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The sum of the terms in each of a range of cells."""
    problem = terms.problem
    nuisance = terms.nuisance
    inside = (cells >= start) & (cells < stop)
    codes = np.where(inside, cells - start, 0)
    counts = problem.counted(inside)
    sums = terms.rotated(problem.rows.grouped_sums(problem.frame, terms.scores * counts, codes, stop - start))
    if nuisance is not None:
        sums -= (nuisance.jacobian @ [np.bincount(codes, each * counts, stop - start) for each in nuisance.scores]).T
    return sums


def autocorrelated(terms: Terms, lags: int) -> np.ndarray:
    """Newey and West's (1987). Bartlett's weights are the overlaps of windows of lags + 1 rows, so it sums those."""
    problem = terms.problem
    nuisance = terms.nuisance
    size = len(terms.factor.columns)
    n = problem.rows.n
    scores = problem.counted(terms.scores)
    # The running sums of the last rows.
    meat = np.zeros((size, size))
    earlier = np.zeros((lags + 1, size))
    height = max(_MOST_CELLS // len(problem.free), lags)
    for start in range(0, n + lags, height):
        block = np.zeros((min(height, n + lags - start), size))
        chosen = np.flatnonzero(scores[start : start + height])
        design = problem.frame.apply(problem.rows.take(start + chosen))
        block[chosen] = terms.rotated(design * scores[start + chosen, None])
        if nuisance is not None and start < n:
            rows = slice(start, start + height)
            counts = 1.0 if problem.counts is None else problem.counts[rows]
            block[: n - start] -= (nuisance.jacobian @ (nuisance.scores[:, rows] * counts)).T
        running = np.vstack([earlier, earlier[-1] + np.cumsum(block, axis=0)])
        windows = running[lags + 1 :] - running[: -lags - 1]
        earlier = running[-lags - 1 :]
        meat += windows.T @ windows
    return meat / (lags + 1)
