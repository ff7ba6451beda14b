"""Passes over the levels of absorbed factors.

`codes` has a row for each factor, and holds positions in one vector of effects. A row's dummies have the value
of its entry in `loadings`. An empty `loadings` or `counts` stands for ones.
"""

import numpy as np

from ..._runtime.jit import kernel


@kernel
def add_effects(
    codes: np.ndarray, loadings: np.ndarray, effects: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    """out += dummies @ effects"""
    part = out[start:stop]
    sizes = loadings[start:stop]
    for factor in range(len(codes)):
        levels = codes[factor, start:stop]
        for i in range(len(part)):
            part[i] += effects[np.uint64(levels[i])] * (sizes[i] if len(sizes) else 1.0)


@kernel
def level_sums(
    codes: np.ndarray, weights: np.ndarray, values: np.ndarray, start: int, stop: int, n_levels: int
) -> np.ndarray:
    """The sum of weights times values in each level. A row of weight 0 may hold anything."""
    sums = np.zeros(n_levels)
    shares = weights[start:stop]
    cells = values[start:stop]
    for factor in range(len(codes)):
        levels = codes[factor, start:stop]
        for i in range(len(shares)):
            if shares[i] != 0.0:
                sums[np.uint64(levels[i])] += shares[i] * (cells[i] if len(cells) else 1.0)
    return sums


@kernel
def peel_singletons(codes: np.ndarray, copies: np.ndarray, n_levels: int) -> np.ndarray:
    """The rows that are alone in a level, or come to be as others go; and in a second row, those levels."""
    n = codes.shape[1]
    sizes = np.zeros(n_levels, np.int64)
    members = np.zeros(n_levels, np.int64)  # the exclusive or of a level's rows, which is its last row in the end
    for factor in range(len(codes)):
        for i in range(n):
            if copies[i] > 0:
                sizes[codes[factor, i]] += 1 if copies[i] <= 1 else 2
                members[codes[factor, i]] ^= i
    waiting = np.empty(n_levels, np.int64)
    found = np.empty((2, n_levels), np.int64)
    n_waiting = 0
    n_found = 0
    for level in range(n_levels):
        if sizes[level] == 1:
            waiting[n_waiting] = level
            n_waiting += 1
    while n_waiting:
        n_waiting -= 1
        level = waiting[n_waiting]
        if sizes[level] != 1:
            continue
        row = members[level]
        found[0, n_found] = row
        found[1, n_found] = level
        n_found += 1
        for factor in range(len(codes)):
            other = codes[factor, row]
            sizes[other] -= 1
            members[other] ^= row
            if sizes[other] == 1:
                waiting[n_waiting] = other
                n_waiting += 1
    return found[:, :n_found]


@kernel
def fit_singletons(codes: np.ndarray, singletons: np.ndarray, residuals: np.ndarray, changes: np.ndarray) -> None:
    """Fill the changes to the effects that make the singletons' residuals 0, undoing the peeling."""
    for k in range(singletons.shape[1] - 1, -1, -1):
        left = residuals[k]
        for factor in range(len(codes)):
            left -= changes[codes[factor, singletons[0, k]]]
        changes[singletons[1, k]] += left


@kernel
def sort_by_level(levels: np.ndarray, counts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The rows that are present, level by level. `ends` comes as zeros, and gets where each level's rows end."""
    for i in range(len(levels)):
        ends[levels[i]] += len(counts) == 0 or counts[i] > 0
    n_present = 0
    for level in range(len(ends)):
        size = ends[level]
        ends[level] = n_present
        n_present += size
    order = np.empty(n_present, np.int64)
    for i in range(len(levels)):
        if len(counts) == 0 or counts[i] > 0:
            order[ends[levels[i]]] = i
            ends[levels[i]] += 1
    return order
