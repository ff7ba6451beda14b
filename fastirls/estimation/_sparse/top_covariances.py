"""The entries that attain the F,k,k norm of a d x d matrix Z'Z, found a tile at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import helper, kernel
from ..._runtime.threads import in_order

_TILE = 512  # a float32 tile is a megabyte, so it is scanned while it is in the cache
_TILE_PRODUCTS = 2**31  # multiplications in a tile at most, so that Ctrl-C never waits long
_LEAST_TILE = 32


class Entries(NamedTuple):
    """The k entries of largest magnitude in each row of a matrix, in no order. Both fields are d x k."""

    sizes: np.ndarray
    columns: np.ndarray

    def top_rows(self, k: int) -> np.ndarray:
        """The k rows whose entries have the largest norm, the largest first."""
        return np.argsort(-np.einsum("ij,ij->i", self.sizes, self.sizes), kind="stable")[:k]

    def norm(self) -> float:
        """The F,k,k norm."""
        return float(np.linalg.norm(self.sizes[self.top_rows(self.sizes.shape[1])]))


def largest_entries(panel: Callable[[int, int], np.ndarray], diagonal: np.ndarray, k: int, width: int) -> Entries:
    """Scan Z'Z, with `diagonal` in place of its own. `panel(start, stop)` returns those columns of Z, as rows.

    Two panels of `width` columns and a tile for each thread are all that is held. Each pair of columns
    is multiplied once, by BLAS; tiles are scanned in a fixed order, so ties do not depend on the threads.
    """
    d = len(diagonal)
    found = Entries(np.full((d, k), -1.0), np.zeros((d, k), np.intp))
    floors = np.full(d, -1.0)
    for top in range(0, d, width):
        left = panel(top, min(top + width, d))
        _scan(left, top, left, top, diagonal, floors, found)
        for side in range(top + width, d, width):
            _scan(left, top, panel(side, min(side + width, d)), side, diagonal, floors, found)
    return found


def _scan(
    left: np.ndarray, top: int, right: np.ndarray, side: int, diagonal: np.ndarray, floors: np.ndarray, found: Entries
) -> None:
    size = max(min(_TILE, int((_TILE_PRODUCTS / left.shape[1]) ** 0.5)), _LEAST_TILE)
    corners = [(i, j) for i in range(0, len(left), size) for j in range(i if top == side else 0, len(right), size)]

    def multiply(corner: tuple[int, int]) -> tuple[np.ndarray, int, int]:
        i, j = corner
        return left[i : i + size] @ right[j : j + size].T, top + i, side + j

    in_order(multiply, corners, lambda tile: keep_largest(*tile, diagonal, floors, *found))


@helper
def _replace_least(sizes: np.ndarray, columns: np.ndarray, row: int, size: float, column: int) -> float:
    """Each row of `sizes` is a heap with its least entry first. Returns the new least."""
    slot = 0
    k = sizes.shape[1]
    while 2 * slot + 1 < k:
        child = 2 * slot + 1
        if child + 1 < k and sizes[row, child + 1] < sizes[row, child]:
            child += 1
        if sizes[row, child] >= size:
            break
        sizes[row, slot] = sizes[row, child]
        columns[row, slot] = columns[row, child]
        slot = child
    sizes[row, slot] = size
    columns[row, slot] = column
    return sizes[row, 0]


@kernel
def keep_largest(
    tile: np.ndarray,
    top: int,
    side: int,
    diagonal: np.ndarray,
    floors: np.ndarray,
    sizes: np.ndarray,
    columns: np.ndarray,
) -> None:
    """Offer a tile of a symmetric matrix, and its mirror image, to the rows' heaps. `floors` is sizes[:, 0]."""
    mirror_floors = floors[side:]
    for i in range(tile.shape[0]):
        row = top + i
        first = 0
        if top == side:
            first = i + 1
            if abs(diagonal[row]) > floors[row]:
                floors[row] = _replace_least(sizes, columns, row, abs(diagonal[row]), row)
        floor = floors[row]
        # Unsigned indices spare Numba's test for negative ones.
        for j in range(np.uint64(first), np.uint64(tile.shape[1])):
            size = np.float64(abs(tile[i, j]))
            if size > floor:
                floor = _replace_least(sizes, columns, row, size, side + int(np.intp(j)))
            if size > mirror_floors[j]:
                mirror_floors[j] = _replace_least(sizes, columns, side + int(np.intp(j)), size, row)
        floors[row] = floor
