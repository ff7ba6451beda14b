"""Where the search starts: sets of rows that some kind of attack leaves cleaner than the whole."""

import numpy as np

from ..._runtime.jit import borrowing, helper
from ..._stats.halves import UPPER_HALF, order_statistic
from ...kernels._linalg import cholesky, fill_gram, project, substitute, subtract_fitted, total_of
from .table import Table

_N_PLAIN = 6
_N_DIRECTED = 8
_POWER_STEPS = 20


@borrowing
def uniform(state: np.ndarray) -> float:
    """The next number in [0, 1) from a linear congruential generator (Knuth's MMIX), whose top bits are good."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float((state[0] >> np.uint64(11)) * 2.0**-53)


@borrowing
def search_rows(table: Table) -> float:
    """The rows that set a search's effort. A few copies count, so that they give the search of the repeated rows."""
    return min(table.total, 4.0 * len(table.y))


@helper
def keep_lower_half(keys: np.ndarray, counts: np.ndarray, part: np.ndarray) -> None:
    """part = the counts of the rows whose key is at most the median."""
    middle = order_statistic(keys, counts, UPPER_HALF * total_of(counts), np.empty(2 * len(keys)))
    for i in range(len(keys)):
        part[i] = counts[i] if keys[i] <= middle else 0.0


@helper
def _extreme_direction(Z: np.ndarray, emphasis: np.ndarray, is_largest: bool, direction: np.ndarray) -> None:
    """Turn `direction` towards the top or bottom eigenvector of Z diag(emphasis) Z', by power iteration."""
    p = len(Z)
    gram = np.empty((p, p))
    following = np.empty(p)
    fill_gram(Z, emphasis, gram)
    if not is_largest:
        cholesky(gram)
    for _ in range(_POWER_STEPS):
        if is_largest:
            for i in range(p):
                following[i] = 0.0
                for j in range(p):
                    following[i] += gram[max(i, j), min(i, j)] * direction[j]
            for i in range(p):
                direction[i] = following[i]
        else:
            substitute(gram, direction)
        size = 1e-300
        for i in range(p):
            size += abs(direction[i])
        for i in range(p):
            direction[i] /= size


@helper
def fill_seed(
    number: int,
    table: Table,
    counts: np.ndarray,
    state: np.ndarray,
    keys: np.ndarray,
    part: np.ndarray,
) -> None:
    """Fill `part` with the counts of one seed's rows. Low numbers are the most useful. `keys` is scratch.

    0 to 5     the halves with ordinary y, central X, high y, low y, high leverage and low leverage
    6 to 13    either side of the directions in which the misfit, or the kurtosis, is largest and least
    beyond     either side of a random direction; on small tables, mostly a few rows at random
    """
    Z = table.Z
    y = table.y
    p, m = Z.shape
    total = total_of(counts)
    if number < 4:
        for i in range(m):
            keys[i] = abs(y[i]) if number == 0 else table.distances[i] if number == 1 else y[i] * (2 * number - 5)
    elif number >= _N_PLAIN + _N_DIRECTED and number % (2 + 2000 // (int(search_rows(table)) + 25 * p)):
        for i in range(m):
            part[i] = 0.0
        for _ in range(p + 1):
            rank = uniform(state) * total
            i = 0
            while i < m - 1 and rank >= counts[i]:
                rank -= counts[i]
                i += 1
            part[i] += min(counts[i], 1.0)
        return
    else:
        direction = np.empty(p)
        turn = number - _N_PLAIN
        for i in range(m):
            part[i] = 0.0
        if turn < 0 or 4 <= turn < _N_DIRECTED:
            for j in range(p):
                for i in range(m):
                    part[i] += Z[j, i] ** 2  # the leverage
        elif turn < 4:
            for i in range(m):
                part[i] = min(max(y[i], -10.0), 10.0)
            for i in range(m):
                keys[i] = part[i] * counts[i] / total
            project(Z, keys, direction)
            subtract_fitted(Z, direction, part)
            for i in range(m):
                part[i] *= part[i]  # the misfit of least squares
        for j in range(p):
            direction[j] = uniform(state) - uniform(state) if turn >= _N_DIRECTED else 1 / (j + 1.5)
        for i in range(m):
            keys[i] = part[i] * (1 if number % 2 else -1) if turn < 0 else 0.0
            part[i] *= counts[i]
        if 0 <= turn < _N_DIRECTED:
            _extreme_direction(Z, part, turn % 2 == 0, direction)
        if turn >= 0:
            for j in range(p):
                direction[j] *= 1 if turn % 4 < 2 else -1
            subtract_fitted(Z, direction, keys)
    keep_lower_half(keys, counts, part)
