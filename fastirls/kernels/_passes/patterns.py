"""Patterns: the distinct rows of a few columns, such as the dummies of some factors. A row's code names its pattern."""

import numpy as np

from ..._runtime.jit import AnyLayout, borrowing, kernel
from .._simd.tiles import new_tile, pack
from .products import tile_height

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, as in Knuth's multiplicative hash
_HALF = np.uint64(32)


@borrowing
def _fill_hashes(bits: np.ndarray, columns: np.ndarray, hashes: np.ndarray) -> None:
    """A sum of products of 32-bit numbers, since those vectorise."""
    multiplier = _GOLDEN
    for i in range(len(hashes)):
        hashes[i] = 0
    for j in columns:
        multiplier *= _GOLDEN
        for i in range(len(hashes)):
            hashes[i] += np.uint64(np.uint32(bits[j, i] ^ bits[j, i] >> _HALF)) * (multiplier >> _HALF)
    for i in range(len(hashes)):
        hashes[i] = (hashes[i] ^ hashes[i] >> _HALF) * _GOLDEN >> _HALF


@kernel
def find_patterns(
    X: AnyLayout,
    columns: np.ndarray,
    others: np.ndarray,
    most: int,
    start: int,
    stop: int,
    codes: np.ndarray,
    copied: np.ndarray,
) -> np.ndarray:
    """The patterns of `columns` from row `start` to `stop`, in the order met; or none, if there are over `most`.

    It fills `codes`, and the rows of `copied` with the `others`. Cells are compared by their bits, so NaN is a value.
    """
    d = X.shape[1]
    height = tile_height(d)
    tile = new_tile(d, height)
    bits = tile.view(np.uint64)
    origin = np.zeros(d)
    ones = np.ones(d)
    hashes = np.empty(height, np.uint64)
    patterns = np.empty((most, len(columns)), np.uint64)
    n_slots = np.uint64(2 * most)
    slots = np.zeros(3 * most, np.uint32)  # a code plus 1. Linear probing may run past the last hash.
    n_found = 0
    for first in range(start, stop, height):
        n_rows = min(height, stop - first)
        pack(X, first, n_rows, origin, ones, tile)
        for k in range(len(others)):
            column = copied[k, first:]
            for i in range(n_rows):
                column[i] = tile[others[k], i]
        _fill_hashes(bits, columns, hashes[:n_rows])
        for i in range(n_rows):
            slot = hashes[i] * n_slots >> _HALF
            while slots[slot]:
                code = np.uint64(slots[slot] - 1)
                difference = np.uint64(0)
                for k in range(len(columns)):
                    difference |= patterns[code, k] ^ bits[np.uint64(columns[k]), i]
                if not difference:
                    break
                slot += np.uint64(1)
            if not slots[slot]:
                if n_found == most:
                    return patterns[:0].view(np.float64)
                for k in range(len(columns)):
                    patterns[n_found, k] = bits[columns[k], i]
                n_found += 1
                slots[slot] = n_found
            codes[first + i] = slots[slot] - 1
    return patterns[:n_found].view(np.float64)


@borrowing
def add_by_code(codes: np.ndarray, scores: np.ndarray, weights: np.ndarray, tile: np.ndarray, sums: np.ndarray) -> None:
    """Add to each code's row of `sums` the scores, and then as many weighted rows of the tile as it has room for."""
    for i in range(len(scores)):
        sums[codes[i], 0] += scores[i]
    for j in range(1, sums.shape[1]):
        for i in range(len(scores)):
            sums[codes[i], np.uint64(j)] += weights[i] * tile[np.uint64(j - 1), i]
