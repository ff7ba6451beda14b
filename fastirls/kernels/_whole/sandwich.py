"""The covariance of a model in the basis Z. It has the numbers of the general sandwich, and a test holds it to them."""

import numpy as np

from ..._runtime.jit import borrowing, helper
from .._linalg import cholesky, factorise, fill_gram, leverages, project, substitute
from .block import (
    CLASSICAL,
    COUNTS,
    CURVATURES,
    DESIGN,
    DEVIATION,
    HAS_SHIFT,
    LEANS,
    N_KEPT,
    NUISANCE_SCORES,
    NUISANCE_VARIANCE,
    SCORES,
    TOTAL,
    WEIGHTS,
    dot,
)

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "sandwich")
PLAIN, HC0, HC1, HC2, HC3, SANDWICH = range(6)

_LONE = 1 - 1e-6  # a row of this leverage has a coefficient to itself
_ON_FIT = 1e-3  # such a row's score is under this many typical ones


@borrowing
def _mean_square(table: np.ndarray, total: float) -> float:
    squares = 0.0
    for i in range(table.shape[1]):
        squares += table[COUNTS, i] * table[SCORES, i] * table[SCORES, i]
    return squares / total


@borrowing
def classical_root(table: np.ndarray, facts: np.ndarray, lower: np.ndarray, root: np.ndarray) -> bool:
    """Fill the rows of `root`, whose Gram matrix is the covariance. `lower` is the factor of the weighted design."""
    p = len(root)
    total = facts[TOTAL]
    spread = facts[CLASSICAL]
    if spread == 0:
        squares = _mean_square(table, total) * total * facts[N_KEPT] / (facts[N_KEPT] - p)
        spread = np.sqrt(squares * dot(table[COUNTS], table[WEIGHTS])) / dot(table[COUNTS], table[CURVATURES])
    for j in range(p):
        for a in range(p):
            root[j, a] = spread / np.sqrt(total) * (a == j)
        if facts[CLASSICAL] == 0:
            for a in range(p):
                root[j, a] = spread * (lower[a, j] if a > j else 1 / lower[j, j] if a == j else 0.0)
            substitute(lower, root[j])
    return bool(spread > 0)


@helper
def sandwich_root(table: np.ndarray, facts: np.ndarray, kind: int, lower: np.ndarray, root: np.ndarray) -> bool:
    """The same for inv(bread) meat inv(bread). Returns False where only the general sandwich has a remedy."""
    Z = table[DESIGN:]
    counts = table[COUNTS]
    scores = table[SCORES]
    deviation = facts[DEVIATION]
    p, m = Z.shape
    work = np.zeros((2, m))
    meat = np.empty((p, p))
    bread = np.empty((p, p))
    shares = work[0]
    squares = work[1]
    unit = np.sqrt(_mean_square(table, facts[TOTAL]))
    n_suspects = 0
    has_power = HC2 <= kind <= HC3
    for i in range(m):
        n_suspects += abs(scores[i]) < _ON_FIT * unit and table[WEIGHTS, i] > 0
    if has_power or (n_suspects and not deviation):
        leverages(Z, lower, shares)
    n_lone = 0
    factor = facts[N_KEPT] / (facts[N_KEPT] - p) if kind == HC1 else 1.0
    for i in range(m):
        leverage = table[WEIGHTS, i] * min(counts[i], 1.0) * shares[i]
        n_lone += leverage > _LONE
        rest = 1 - leverage if has_power and leverage <= _LONE else 1.0
        score = (deviation if deviation else scores[i]) * (1 / unit)
        squares[i] = counts[i] * score * score * factor / (rest * rest if kind == HC3 else rest)
    fill_gram(Z, squares, meat)

    if facts[NUISANCE_VARIANCE]:
        lean = bread[0]
        ties = root[0]
        for i in range(m):
            shares[i] = counts[i] * table[LEANS, i] * (1 / unit)
            squares[i] = counts[i] * table[NUISANCE_SCORES, i] * scores[i] * (1 / unit)
        project(Z, shares, lean)
        project(Z, squares, ties)
        for a in range(p):
            for b in range(a + 1):
                meat[a, b] += factor * (lean[a] * (facts[NUISANCE_VARIANCE] * lean[b] - ties[b]) - ties[a] * lean[b])

    if facts[HAS_SHIFT]:  # times the bread, which the sandwich takes off again
        for i in range(m):
            shares[i] = counts[i] * table[CURVATURES, i] * table[LEANS, i] * (1 / unit)
        project(Z, shares, bread[0])
        for a in range(p):
            for b in range(a + 1):
                meat[a, b] += bread[0, a] * bread[0, b]

    for i in range(m):
        squares[i] = counts[i] * table[CURVATURES, i]
    if (n_lone and not deviation) or cholesky(meat) < p or factorise(Z, squares, bread) < p:
        return False
    for j in range(p):
        for a in range(p):
            root[j, a] = unit * (meat[a, j] if a > j else 1 / meat[j, j] if a == j else 0.0)
        substitute(bread, root[j])
    return True
