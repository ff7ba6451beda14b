"""A table in the cache, and a block of such tables as it passes from one kernel to the next.

A table has an orthonormal design, and responses of unit spread. So a model's length is the root mean square of its
fitted values, and no tolerance needs a unit. A single fit is a block of one table.
"""

import enum
from typing import Any, NamedTuple

import numpy as np

from ..._runtime.jit import borrowed, borrowing, helper, viewing
from ...kernels._linalg import copy, factorise, solve, subtract_fitted

Record = Any  # one of a block's facts, as compiled code sees it: `Facts` that can be written to


class Table(NamedTuple):
    Z: np.ndarray  # the design, transposed, with Z diag(counts) Z' = total * identity
    y: np.ndarray  # with a constant in the model, its median is 0
    counts: np.ndarray  # how often each row occurs
    distances: np.ndarray  # of each row of X from the centre; those within 1 are the core of X
    total: float  # of the counts
    has_constant: bool  # if so, the first row of Z is all ones
    rounding: float  # a smaller residual is only rounding


class RowFit(NamedTuple):
    """What a fit says of each row of its table."""

    residuals: np.ndarray
    weights: np.ndarray  # of a least-squares step
    scores: np.ndarray  # psi
    curvatures: np.ndarray  # the slope of psi
    trust: np.ndarray  # the result's `weights`
    outliers: np.ndarray  # 0 or 1
    left_out: np.ndarray  # 1 for a row that has no say in the search, or in the default's fit
    positions: np.ndarray  # among the responses of the whole block


class Models(NamedTuple):
    """Vectors in the basis Z. The last three are as in `Equations`, and 0 where a method has none."""

    fit: np.ndarray
    other: np.ndarray  # a second fit that the method wants to keep
    shift: np.ndarray
    nuisance_jacobian: np.ndarray
    nuisance_covariance: np.ndarray  # of the nuisance equation with the model's equations


class Stage(enum.IntEnum):
    """The stage from which Python must take over, on all rows."""

    NONE = 0
    INFER = 1  # the fit is final, but its errors need the general sandwich
    REFINE = 2  # the fit is only a start
    PREPARE = 3  # the table is not fitted, since it needs screening first


class Facts(NamedTuple):
    """The fields of a table's record. Those of its fit are in units of `spread`."""

    needs: int  # a Stage
    findings: int  # the bits of a Flag
    n_rows: int
    rank: int
    total: float
    has_constant: bool
    has_fractions: bool  # whether its counts are a survey's weights, which multiply the scores
    has_levels: bool  # whether some column has one value in a fifth of the rows
    has_noisy_level: bool
    least_pivot: float  # the least share of a column's length that the earlier ones leave
    origin: float  # the user's y is origin + spread * y
    spread: float
    rounding: float
    median_share: float  # of the rows whose response is the median
    n_iter: int
    scale: float  # 0 for an exact fit
    r_squared: float
    has_own_r_squared: bool  # if not, it is that of the weighted rows
    is_trimmed: bool  # whether the classical covariance is that of the weighted design, and not of all rows
    noise: float  # this and the next five are as in `ErrorModel`
    n_kept: float
    freedom: float
    noise_freedom: float
    classical: float
    deviation: float
    nuisance_variance: float  # of the sum of its scores; 0 if there is no nuisance equation


class ErrorModel(NamedTuple):
    """What a method derives from its sums for the sandwich, wherever the sums were taken."""

    noise: float  # the standard deviation of a new response; NaN if there are no standard errors
    n_kept: float  # the rows that have a say
    freedom: float  # of the tests
    noise_freedom: float  # of a new response's t distribution
    classical: float = 0.0  # the classical covariance is its square times inv(X' X); 0 for Huber's formula
    deviation: float = 0.0  # of every score, if the model says


class Block(NamedTuple):
    """For k tables and P parameters. A table of rank p uses the first p entries of a model."""

    facts: np.ndarray  # (k,) records
    cells: np.ndarray  # (k, room for each table's vectors and design)
    models: np.ndarray  # (k, fields of Models, P)
    nuisances: np.ndarray  # (k, as many as the method has)
    bases: np.ndarray  # (k, P + 1, P): from a model to params; and last, a typical magnitude of each param's column
    path: np.ndarray  # (steps, P): a single fit's iterates; empty unless a callback wants them

    @classmethod
    def empty(cls, n_tables: int, most_rows: int, n_params: int, n_nuisances: int = 0, n_steps: int = 0) -> "Block":
        return cls(
            np.zeros(n_tables, _FACTS),
            np.empty((n_tables, (N_VECTORS + n_params) * most_rows)),
            np.zeros((n_tables, len(Models._fields), n_params)),
            np.zeros((n_tables, n_nuisances)),
            np.zeros((n_tables, n_params + 1, n_params)),
            np.zeros((n_steps, n_params)),
        )

    def take(self, tables: np.ndarray | list[int]) -> "Block":
        """A copy of some tables."""
        return Block._make([*(each[tables] for each in self[:-1]), self.path[:0]])

    def facts_of(self, k: int) -> Facts:
        return Facts(*self.facts[k].item())


_FACTS = np.dtype((np.record, list(Facts.__annotations__.items())), align=True)
N_VECTORS = len(RowFit._fields) + 3  # with y, counts and distances


@viewing
def table_of(facts: Record, cells: np.ndarray) -> tuple[Table, RowFit]:
    v = cells[: (N_VECTORS + facts.rank) * facts.n_rows].reshape(N_VECTORS + facts.rank, facts.n_rows)
    table = Table(v[N_VECTORS:], v[8], v[9], v[10], facts.total, facts.has_constant, facts.rounding)
    return table, RowFit(v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7])


@viewing
def unpack(block: Block, k: int) -> tuple[Table, RowFit, Models]:
    """Views of one table of a block."""
    facts = block.facts[k]
    p = facts.rank
    table, rows = table_of(facts, borrowed(block.cells)[k])
    models = borrowed(block.models)[k]
    return table, rows, Models(models[0, :p], models[1, :p], models[2, :p], models[3, :p], models[4, :p])


@borrowing
def record_errors(facts: Record, errors: ErrorModel) -> None:
    facts.noise = errors.noise
    facts.n_kept = errors.n_kept
    facts.freedom = errors.freedom
    facts.noise_freedom = errors.noise_freedom
    facts.classical = errors.classical
    facts.deviation = errors.deviation


@borrowing
def fill_residuals(table: Table, model: np.ndarray, residuals: np.ndarray) -> None:
    """Of as many rows as `residuals` has."""
    copy(table.y, residuals)
    subtract_fitted(table.Z, model, residuals)


@helper
def refit(table: Table, weights: np.ndarray, model: np.ndarray, residuals: np.ndarray) -> bool:
    """Add to a model the weighted least-squares fit of its residuals, and renew those. Returns whether it is unique."""
    p, m = table.Z.shape
    scores = np.empty(m)
    step = np.empty(p)
    lower = np.empty((p, p))
    for i in range(m):
        scores[i] = table.counts[i] * weights[i]
    rank = factorise(table.Z, scores, lower)
    for i in range(m):
        scores[i] *= residuals[i]
    solve(table.Z, lower, scores, step)
    for j in range(p):
        model[j] += step[j]
    fill_residuals(table, model, residuals)
    return rank == p
