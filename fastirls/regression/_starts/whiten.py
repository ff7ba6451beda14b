"""The sample of any problem as a table, through LAPACK. `_sample/load.py` does the same for a small, plain X."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._stats.scales import middle_value
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame
from .._linalg.collinearity import Screened, factor_design
from .._model.problem import Problem
from .._sample.load import LARGEST, REMOTE, core_radius, robust_deviation, standardise
from .._sample.table import Block, Table, unpack
from .leverage import needed_for_rank, readmit_leverage_rows, sentinel_rows


class WhitenedSample(NamedTuple):
    """A block of one table, and the way back to its problem."""

    problem: Problem
    block: Block
    rows: np.ndarray  # the problem's, for each of the table's
    is_whole: bool  # whether no row was left out by chance
    from_params: Callable[[np.ndarray], np.ndarray] = np.asarray  # takes what the block calls params to a model
    remote: np.ndarray | None = None  # a mask of the rows of the problem's sample that lie too far out for the table

    @property
    def table(self) -> Table:
        return unpack(self.block, 0)[0]

    @property
    def n_streams(self) -> int:
        """For its search. The shape alone decides, so that the thread count changes nothing."""
        return 2 if self.table.Z.size > 15_000 or not self.is_whole else 1

    def to_change(self, vector: np.ndarray) -> np.ndarray:
        """The difference of two of the table's models, as that of the problem's."""
        return self.from_params(self.block.bases[0, :-1, : len(vector)] @ vector * self.block.facts_of(0).spread)

    def to_model(self, vector: np.ndarray) -> np.ndarray:
        return self.to_change(vector) + self.from_params(self.block.bases[0, :-1, 0] * self.block.facts_of(0).origin)

    def reaching_far_rows(self, vector: np.ndarray, cutoff: float) -> np.ndarray:
        """`to_model`, moved to fit the remote rows that the others predict. Half of those lie within `cutoff`."""
        model = self.to_model(vector)
        if self.remote is None or not self.remote.any():
            return model
        return readmit_leverage_rows(self.problem.on_sample(), self.remote, model, cutoff)


def whiten_sample(screened: Screened, n_nuisances: int = 0, keeps_remote: bool = False) -> WhitenedSample:
    """Rows that are far out in X are absent; or, for an exact criterion, only `left_out` of the search."""
    problem, far, factor = screened
    sample = problem.sample
    distances = DenseRows(sample.X).row_norms(core_frame(problem))
    remote = np.zeros(len(distances), bool) if far is None else far[sample.indices]
    swamping = ~remote & ~(distances <= REMOTE * max(middle_value(distances), 1e-3))
    if swamping.any() and (needed := needed_for_rank(problem.on_sample().without(remote), swamping)) is not None:
        swamping &= ~needed
    if swamping.any() and np.count_nonzero(remote | swamping) <= (len(remote) - problem.n_params) // 2:
        remote |= swamping
        factor = factor_design(problem.on_sample().without(remote))

    chosen = np.flatnonzero(~remote | keeps_remote)
    models = np.zeros((len(factor.columns), len(problem.free)))  # one for each row of Z
    models[:, factor.columns] = factor.root.T * np.count_nonzero(~remote) ** 0.5
    models[:1, 0] = problem.free[0]  # exactly 1, and not -1
    counts = np.ones(len(chosen))
    if sample.is_whole and problem.counts is not None:  # the sample repeats rows; a table counts them instead
        chosen = chosen[np.unique(sample.indices[chosen], return_index=True)[1]]
        counts = problem.counts[sample.indices[chosen]]

    block = Block.empty(1, len(chosen), len(problem.free), n_nuisances)
    block.facts[["n_rows", "rank", "total", "has_constant"]] = len(chosen), len(models), counts.sum(), problem.free[0]
    block.bases[0, :-1, : len(models)] = (models * problem.free).T
    table, rows, _ = unpack(block, 0)
    table.Z[:] = DenseRows(sample.X if len(chosen) == len(remote) else sample.X[chosen]).products(problem.frame, models)
    table.y[:] = sample.y[chosen]
    table.counts[:] = counts
    table.distances[:] = distances[chosen]
    standardise(block, 0)
    if keeps_remote and remote.any():
        rows.left_out[:] = remote[chosen]
        # Missing-value codes never count, and nor do rows that would take all the digits of the normal equations.
        is_barred = ~(np.abs(table.Z).max(0, initial=0.0) < 1e8)
        if far is not None and (sentinels := sentinel_rows(problem.on_sample())[0]) is not None:
            is_barred |= sentinels[chosen]
        table.Z[int(problem.free[0]) :, is_barred] = 0.0
        table.y[is_barred] = LARGEST
    return WhitenedSample(problem, block, sample.indices[chosen], sample.is_whole, remote=remote)


def core_frame(problem: Problem) -> Frame:
    """Robust z-scores, scaled so that the core of X lies within a distance of 1."""
    ordered = problem.sample.ordered
    factors = 1 / np.array([robust_deviation(column, np.empty(0)) for column in ordered])
    return Frame(ordered[:, ordered.shape[1] // 2].copy(), factors / core_radius(int(np.count_nonzero(factors))))
