"""The least value of an exact criterion, the S-scale or the trimmed sum, on a table.

The search finds the right basin, also when X is wide. A basin holds many small minima, though, and small tables
have many basins. So random subsets add starts, as in FAST-LTS (Rousseeuw and Van Driessen, 2006).
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._runtime.jit import borrowing, helper, specialised
from ...kernels._linalg import copy, dot
from .irls import Control, Workspace
from .seeds import uniform
from .table import Table

_SUBSETS_PER_START = 25  # of so many, one goes on after two steps; FAST-LTS takes one of 50


@borrowing
def _interpolate(table: Table, random: np.ndarray, basis: np.ndarray, model: np.ndarray) -> None:
    """The model through p random, independent rows.

    If 3 p draws do not suffice, the rows after the last follow in turn, so a rare level is never missed
    (the idea is from Koller and Stahel, 2017).
    """
    p, m = table.Z.shape
    for j in range(p):
        model[j] = 0.0
    rank = 0
    row = 0
    for turn in range(3 * p + m):
        if rank == p:
            return
        row = int(uniform(random) * m) if turn < 3 * p else (row + 1) % m
        novel = basis[rank]
        for j in range(p):
            novel[j] = table.Z[j, row]
        whole = dot(novel, novel)
        misfit = table.y[row] - dot(novel, model)
        for earlier in range(rank):
            overlap = dot(novel, basis[earlier])
            for j in range(p):
                novel[j] -= overlap * basis[earlier, j]
        left = dot(novel, novel)
        if left > 1e-10 * whole:
            for j in range(p):
                model[j] += novel[j] * misfit / left
                novel[j] /= np.sqrt(left)
            rank += 1


@borrowing
def _rank_among(state: np.ndarray, best: np.ndarray) -> None:
    """Insert a state among the best, which ascend by scale, unless one of them has that scale."""
    place = 0
    while place < len(best) and best[place, 0] < (1 - 1e-9) * state[0]:
        place += 1
    if place < len(best) and best[place, 0] > (1 + 1e-9) * state[0]:
        for k in range(len(best) - 1, place, -1):
            copy(best[k - 1], best[k])
        copy(state, best[place])


@specialised(helper)
def minima_with(irls: Callable[..., int]) -> Callable[..., np.ndarray]:
    """For an objective whose only nuisance parameter is its criterion, in the form of a scale."""

    def minima(
        table: Table,
        objective: Any,
        finalists: np.ndarray,
        n_subsets: int,
        seed: int,
        control: Control,
        work: Workspace,
    ) -> np.ndarray:
        """The states that `control` leads to from the finalists and the best subsets, by ascending scale."""
        p = len(table.Z)
        state = np.empty(p + 1)
        guess = 1.5 * finalists[0, p]
        random = np.full(1, np.uint64(seed))
        no_path = np.empty((0, p))
        subsets = np.full((-(-n_subsets // _SUBSETS_PER_START), p + 1), np.inf)
        for _ in range(n_subsets):
            state[0] = 2 * guess
            _interpolate(table, random, work.lower, state[1:])
            irls(table, objective, state, Control(control.tol, 2, 0.0, 0.0, 0.0, False), work, no_path)
            _rank_among(state, subsets)

        best = np.full((len(finalists) + len(subsets), p + 1), np.inf)
        for k in range(len(best)):
            if k >= len(finalists) and subsets[k - len(finalists), 0] == np.inf:
                break
            state[0] = guess
            copy(finalists[k] if k < len(finalists) else subsets[k - len(finalists), 1:], state[1:])
            irls(table, objective, state, control, work, no_path)
            _rank_among(state, best)
        return best

    return minima
