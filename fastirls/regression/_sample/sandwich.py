"""The HC matrices of a table, in the basis Z. `_inference/sandwich.py` has the same arithmetic through LAPACK."""

import enum

import numpy as np

from ..._runtime.jit import borrowing, helper, kernel
from ...kernels._linalg import cholesky, dot, factorise, fill_gram, leverages, substitute
from .table import Models, Record, RowFit, Table

LONE = 1 - 1e-6  # a row of this leverage has a coefficient to itself, but for rounding
ON_FIT = 1e-3  # such a row's score is under this many typical ones


class Kind(enum.IntEnum):
    """Named as the values of `cov_type`."""

    classical = 0
    HC0 = 1
    HC1 = 2
    HC2 = 3
    HC3 = 4
    sandwich = 5  # HC0, with tests that take the classical error where that is larger


@kernel
def huber_spread(mean_square: float, total: float, weight: float, curvature: float, n_kept: float, p: int) -> float:
    """Huber's (1981, section 7.6) classical covariance is the square of this times inv(X' W X)."""
    return float(np.sqrt(mean_square * total * weight * n_kept / (n_kept - p)) / curvature)


@borrowing
def _mean_square(table: Table, scores: np.ndarray) -> float:
    squares = 0.0
    for i in range(len(scores)):
        squares += table.counts[i] * scores[i] * scores[i]
    return squares / table.total


@borrowing
def _sandwiched(meat: np.ndarray, bread: np.ndarray, unit: float, root: np.ndarray) -> None:
    """From two Cholesky factors to the rows of `root`, whose Gram matrix is unit**2 inv(bread) meat inv(bread)."""
    for j in range(len(meat)):
        for a in range(len(meat)):
            root[j, a] = unit * (meat[a, j] if a > j else 1 / meat[j, j] if a == j else 0.0)
        substitute(bread, root[j])


@borrowing
def classical_root(table: Table, rows: RowFit, facts: Record, lower: np.ndarray, root: np.ndarray) -> bool:
    """Fill the rows of `root`, whose Gram matrix is the covariance. `lower` is the factor of the weighted design."""
    if facts.classical > 0 and not facts.is_trimmed:
        for j in range(len(lower)):
            for a in range(len(lower)):
                root[j, a] = facts.classical / np.sqrt(table.total) * (a == j)
        return True
    spread = facts.classical
    if spread == 0:
        weight = dot(table.counts, rows.weights)
        curvature = dot(table.counts, rows.curvatures)
        spread = huber_spread(
            _mean_square(table, rows.scores), table.total, weight, curvature, facts.n_kept, len(lower)
        )
    _sandwiched(lower, lower, spread, root)
    return bool(spread > 0)


@helper
def sandwich_root(
    table: Table, rows: RowFit, models: Models, facts: Record, kind: int, lower: np.ndarray, root: np.ndarray
) -> bool:
    """The same for the sandwich. Returns False where only the general one has a remedy."""
    p, m = table.Z.shape
    if facts.has_fractions and facts.nuisance_variance:
        return False
    unit = np.sqrt(_mean_square(table, rows.scores))
    has_power = Kind.HC2 <= kind <= Kind.HC3
    n_suspects = 0
    for i in range(m):
        n_suspects += abs(rows.scores[i]) < ON_FIT * unit and rows.weights[i] > 0
    terms = np.zeros(m)
    if has_power or (n_suspects and not facts.deviation):
        leverages(table.Z, lower, terms)

    n_lone = 0
    factor = facts.n_kept / (facts.n_kept - p) if kind == Kind.HC1 else 1.0
    for i in range(m):
        leverage = rows.weights[i] * (table.counts[i] if facts.has_fractions else min(table.counts[i], 1.0)) * terms[i]
        n_lone += leverage > LONE
        rest = 1 - leverage if has_power and leverage <= LONE else 1.0
        score = (facts.deviation if facts.deviation else rows.scores[i]) * (1 / unit)
        count = table.counts[i] ** 2 if facts.has_fractions else table.counts[i]
        terms[i] = count * score * score * factor / (rest * rest if kind == Kind.HC3 else rest)
    meat = np.empty((p, p))
    fill_gram(table.Z, terms, meat)
    jacobian = models.nuisance_jacobian
    covariance = models.nuisance_covariance
    for a in range(p if facts.nuisance_variance else 0):
        for b in range(a + 1):
            added = jacobian[a] * (facts.nuisance_variance * jacobian[b] - covariance[b]) - covariance[a] * jacobian[b]
            meat[a, b] += factor * added / unit**2

    for i in range(m):
        terms[i] = table.counts[i] * rows.curvatures[i]
    bread = np.empty((p, p))
    if (n_lone and not facts.deviation) or cholesky(meat) < p or factorise(table.Z, terms, bread) < p:
        return False
    _sandwiched(meat, bread, unit, root)
    return True
