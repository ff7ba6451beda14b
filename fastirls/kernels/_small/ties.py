"""Responses that are equal: piles such as zeros or a cap, and the step of rounded ones."""

import numpy as np

from ..._runtime.jit import kernel
from .._order import argsort, select
from .._passes.noise import FLOOR, PILE, PRICE, price

LEAST_PILE = 0.2  # of the rows. With as many honest ones near it, a pile of a quarter already passes for half.


@kernel
def find_ties(Z: np.ndarray, y: np.ndarray, counts: np.ndarray, noise: np.ndarray, searched: np.ndarray) -> None:
    """Set the noise's given entries; the FLOOR is half the responses' step. `searched` gets the counts off the pile.

    Copies of one row are no tie. There is a step if most rows tie, on three values or more; it is the gap beside
    the commonest value, or the median gap between values if that is less.
    """
    p, m = Z.shape
    order = np.empty(m, np.int64)
    scratch = np.empty(2 * m)
    gaps = np.empty(m)
    argsort(y, order, scratch)
    total = n_distinct = n_tied = largest = held = 0.0
    pile = np.nan
    first = -1
    differs = False
    n_gaps = 0
    pile_gap = 0
    for rank in range(m + 1):
        i = order[min(rank, m - 1)]
        if rank < m and counts[i] == 0:
            continue
        if first >= 0 and (rank == m or y[i] != y[first]):
            total += held
            n_distinct += held if differs else min(held, 1.0)
            n_tied += held if differs else 0.0
            if differs and held > largest:
                largest = held
                pile = y[first]
                pile_gap = n_gaps
            if rank < m:
                gaps[n_gaps] = y[i] - y[first]
                n_gaps += 1
            first = -1
        if first < 0:
            first = i
            held = 0.0
            differs = False
        held += counts[i]
        for j in range(p if i != first and not differs else 0):
            differs |= abs(Z[j, i] - Z[j, first]) > 1e-9
    step = 0.0
    if n_gaps > 1 and n_tied - largest > (total - largest) / 2:
        beside = min(gaps[max(pile_gap - 1, 0)], gaps[min(pile_gap, n_gaps - 1)])
        step = min(beside, select(gaps[:n_gaps], (n_gaps - 1) // 2, scratch))
    is_pile = largest > LEAST_PILE * total and total - largest > 2 * p and largest > p
    noise[PILE] = pile if is_pile else np.nan
    noise[FLOOR] = step / 2
    noise[PRICE] = price(total, n_distinct, p)
    for i in range(m):
        searched[i] = 0.0 if is_pile and y[i] == pile else counts[i]
