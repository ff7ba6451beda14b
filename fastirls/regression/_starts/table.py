"""The sample as the compiled search takes it: orthonormal columns, and responses of unit spread."""

from dataclasses import dataclass

import numpy as np

from ..._runtime.threads import collect
from ..._stats.scales import location_and_spread, middle_value
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame
from ...kernels._small.search import N_FINALISTS, search
from ...kernels._whole.load import CORE_MARGIN, SHORTEST_HALF
from .._linalg.collinearity import Screened, factor_design
from .._model.problem import ROUNDING, Problem
from .leverage import needed_for_rank

REMOTE = 1000.0  # a row this many times further out than the median row would swamp the others' digits
_WORTH_TWO_STREAMS = 15_000  # cells


@dataclass(frozen=True)
class Table:
    """The sample's rows that are not far out in X. The fields up to `zero` are the kernels' arguments."""

    Z: np.ndarray
    y: np.ndarray
    counts: np.ndarray
    distances: np.ndarray
    intercept: bool
    zero: float
    indices: np.ndarray  # of its rows in the problem
    remote: np.ndarray  # a mask of the sample's rows that it leaves out
    basis: np.ndarray  # turns one of its models into one of the problem, less the origin
    origin: float
    spread: float

    def to_model(self, model: np.ndarray) -> np.ndarray:
        ours = self.basis @ model
        ours[0] += self.origin
        return np.asarray(ours)

    def finalists(self, rng: np.random.Generator, effort: float, counts: np.ndarray | None = None) -> np.ndarray:
        """The search's best minima, best first. Each row is a model and then its band."""
        # The number of streams follows from the shape alone, so that the thread count changes nothing.
        n_streams = 2 if self.Z.size > _WORTH_TWO_STREAMS else 1
        seed = int(rng.integers(2**62))
        given = self.Z, self.y, self.counts if counts is None else counts, self.distances, self.intercept, self.zero

        def of_stream(stream: int) -> np.ndarray:
            found = np.empty((N_FINALISTS, len(self.Z) + 1))
            return found[: search(*given, seed, float(effort), stream, n_streams, found)]

        if n_streams == 1:
            return of_stream(0)
        found = np.vstack(collect(of_stream, range(n_streams)))
        distinct = list[np.ndarray]()
        for each in found[np.argsort(found[:, -1], kind="stable")]:
            if all(np.linalg.norm(each[:-1] - other[:-1]) > other[-1] for other in distinct):
                distinct.append(each)
        return np.array(distinct[:N_FINALISTS])


def make_table(screened: Screened) -> Table:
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

    chosen: slice | np.ndarray = np.flatnonzero(~remote) if remote.any() else slice(None)
    middle, spread = location_and_spread(sample.y[chosen])
    root = factor.root * np.count_nonzero(~remote) ** 0.5
    counts = np.ones(np.count_nonzero(~remote))
    if sample.is_whole and problem.counts is not None:  # the sample repeats rows; the kernels count them instead
        chosen = np.flatnonzero(~remote)[np.unique(sample.indices[chosen], return_index=True)[1]]
        counts = problem.counts[sample.indices[chosen]]
    origin = middle if problem.free[0] else 0.0
    spread += abs(middle - origin)
    basis = np.zeros((len(problem.free), len(root)))
    basis[factor.columns] = root * spread
    return Table(
        Z=rotated_design(problem, sample.X[chosen], factor.columns, root),
        y=np.clip((sample.y[chosen] - origin) / spread, -1e100, 1e100),
        counts=counts,
        distances=distances[chosen],
        intercept=bool(problem.free[0]),
        zero=1e-13 + ROUNDING * abs(origin) / spread,
        indices=sample.indices[chosen],
        remote=remote,
        basis=basis * problem.free[:, None],
        origin=origin,
        spread=spread,
    )


def core_frame(problem: Problem) -> Frame:
    """Robust z-scores, scaled so that the core of X lies within a distance of 1. Dummies have no say in that."""
    ordered = problem.sample.ordered
    m = ordered.shape[1]
    spreads = (ordered[:, m // 2 :] - ordered[:, : m - m // 2]).min(1) / SHORTEST_HALF
    middles = ordered[:, m // 2]
    varied = spreads > 1e-13 * np.abs(middles)
    return Frame(middles, np.where(varied, 1 / spreads, 0.0) / (np.count_nonzero(varied) ** 0.5 + CORE_MARGIN))


def rotated_design(problem: Problem, X: np.ndarray, columns: np.ndarray, root: np.ndarray) -> np.ndarray:
    """(design[:, columns] @ root).T for a few rows."""
    models = np.zeros((root.shape[1], len(problem.free)))
    models[:, columns] = root.T
    return DenseRows(X).products(problem.frame, models)
