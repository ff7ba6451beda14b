"""Tiles: a few rows of X, standardised and transposed, so that all later loops run along the rows.

Only `pack` knows X's type and layout. A tile's row j holds the design's column j.
"""

from typing import Any

import numpy as np

from ..._runtime.jit import borrowed, borrowing, helper, kernel
from ..._runtime.threads import row_blocks
from .host import BREADTH, LANES, PANEL, PATCH
from .register_blocks import add_products, pack_patch, prefetch

TILE_ROWS = 256
_CHUNK = 96  # columns of a tile that stay in the second-level cache together
_MOST_PREFETCHED = 2 * _CHUNK  # columns: a wider tile would push the present one out of that cache
_LINE = 8  # doubles in a cache line
_LEAD = 8192  # bytes by which prefetching runs ahead of packing

Runs = tuple[int, int, int, int]  # first address, bytes in a run, bytes from run to run, number of runs


@helper
def new_tile(n_columns: int, n_rows: int) -> np.ndarray:
    """Aligned zeros, with room for register blocks that overhang the last row and column."""
    height = n_columns + PANEL + BREADTH
    stride = ((n_rows + _LINE - 1) // _LINE | 1) * _LINE  # an odd count of lines uses every cache set
    buffer = np.zeros(height * stride + _LINE)
    skip = -np.int64(buffer.ctypes.data // 8) % _LINE
    return buffer[skip : skip + height * stride].reshape(height, stride)


@helper
def _spare(n_columns: int) -> int:
    """The panels' unused places. They lie in the first panel, which has the fewest products to waste."""
    return -n_columns % PANEL


@helper
def panel_size(n_columns: int) -> int:
    """How many numbers the panels take. Each panel holds PANEL rows of the Gram matrix's lower triangle."""
    count = (n_columns + PANEL - 1) // PANEL
    return count * (PANEL * (count + 1) // 2 + BREADTH) * PANEL


@helper
def gram_entry(panels: np.ndarray, n_columns: int, i: int, j: int) -> Any:
    """The Gram matrix's entry (i, j), for j <= i."""
    place = i + _spare(n_columns)
    return panels[panel_size(place - place % PANEL) + j * PANEL + place % PANEL]


@kernel
def unfold(panels: np.ndarray, n_columns: int) -> np.ndarray:
    """The symmetric matrix that the panels hold."""
    gram = np.empty((n_columns, n_columns))
    for first in range(0, n_columns, _CHUNK):  # or the mirrored writes would leave the cache
        for i in range(first, n_columns):
            for j in range(first, min(first + _CHUNK, i + 1)):
                gram[i, j] = gram[j, i] = gram_entry(panels, n_columns, i, j)
    return gram


@borrowing
def _address(X: np.ndarray) -> Any:
    return np.int64(X.ctypes.data)


@borrowing
def fetch_tile(vector: np.ndarray, start: int) -> None:
    """Prefetch the entries for the tile that begins at row `start`."""
    for row in range(start, min(start + TILE_ROWS, len(vector)), 8 * _LINE // vector.itemsize):
        prefetch(_address(vector) + row * vector.itemsize)


@borrowing
def pack(X: np.ndarray, start: int, n_rows: int, centre: np.ndarray, factor: np.ndarray, tile: np.ndarray) -> None:
    """tile[:d, :n_rows] = ((X[start : start + n_rows, :d] - centre) * factor).T, for d = len(centre)"""
    d = len(centre)
    done = 0
    if X.strides[1] == X.itemsize and d >= PATCH:
        done = n_rows - n_rows % (2 * PATCH)
        for slot in range(0, done, 2 * PATCH):
            ahead = _address(X) + (start + slot + 2 * PATCH) * X.strides[0] + _LEAD
            for j in range(0, d, PATCH):
                for line in range(PATCH):  # eight interleaved rows defeat the hardware's own prefetcher
                    prefetch(ahead + (j + line) * 2 * PATCH * X.itemsize)
                column = min(j, d - PATCH)
                pack_patch(X, start + slot, column, centre, factor, tile, slot)
                pack_patch(X, start + slot + PATCH, column, centre, factor, tile, slot + PATCH)
    if done < n_rows:
        for j in range(d):
            shift = centre[j]
            scale = factor[j]
            # Unsigned indices spare Numba's test for negative ones, which would stop vectorisation.
            rest = range(np.uint64(done), np.uint64(n_rows))
            if X.strides[0] == X.itemsize:
                column_cells = borrowed(X[start:, j])  # its type says that it is contiguous, so the loop vectorises
                for i in rest:
                    tile[j, i] = (column_cells[i] - shift) * scale
            else:
                for i in rest:
                    tile[j, i] = (X[np.uint64(start) + i, j] - shift) * scale


@borrowing
def memory_of(X: np.ndarray, start: int) -> Runs:
    """Where the tile that begins at row `start` lies in memory."""
    address = _address(X) + start * X.strides[0]
    if X.strides[0] == X.itemsize:
        return address, TILE_ROWS * X.itemsize, X.strides[1], max(X.shape[1], 1)
    if X.strides[0] <= 2 * X.shape[1] * X.itemsize:
        return address, TILE_ROWS * X.strides[0], 0, 1
    return address, X.shape[1] * X.itemsize, X.strides[0], TILE_ROWS


@borrowing
def clear_unweighted(tile: np.ndarray, n_columns: int, n_rows: int, weights: np.ndarray) -> None:
    """Clear the rows of weight 0, because 0 times infinity is NaN. That is rare, so callers wait to see one."""
    for i in range(n_rows):
        if weights[i] == 0.0:
            for j in range(n_columns):
                tile[j, i] = 0.0


@borrowing
def add_gram(
    tile: np.ndarray,
    n_skipped: int,
    n_columns: int,
    n_rows: int,
    weights: np.ndarray,
    left: np.ndarray,
    panels: np.ndarray,
    upcoming: Runs,
) -> None:
    """Add the tile's weighted Gram matrix to `panels`. Rows of weight 0 must be finite.

    The panels of the first `n_skipped` columns are left out. The other columns must fill whole panels.

    The `upcoming` memory is prefetched evenly, so that the arithmetic hides its latency.
    """
    address, run_bytes, run_stride, n_runs = upcoming
    n_calls = n_columns * (n_columns + PANEL) // (2 * PANEL * BREADTH)
    pace = run_bytes // (max(n_calls // n_runs, 1) * (TILE_ROWS // LANES)) + 1
    if n_columns > _MOST_PREFETCHED:
        pace = 0
    fetched = 0
    spare = _spare(n_columns)
    skipped = panel_size(n_skipped)
    padded = (n_rows + LANES - 1) // LANES * LANES
    for i in range(n_rows, padded):
        weights[i] = 0.0
        for j in range(n_columns):
            tile[j, i] = 0.0
    for chunk in range(0, n_columns, _CHUNK):
        for first in range(max(chunk - spare, n_skipped - _spare(n_columns - n_skipped)), n_columns, PANEL):
            panel = panel_size(first + spare) - skipped
            for k in range(max(-first, 0), PANEL):
                source = tile[first + k]
                target = left[k]
                for i in range(padded):
                    target[i] = weights[i] * source[i]
            for column in range(chunk, min(first + PANEL, chunk + _CHUNK), BREADTH):
                add_products(left, tile, column, padded, panels, panel + column * PANEL, address + fetched, pace)
                fetched += pace * (TILE_ROWS // LANES)
                if fetched >= run_bytes:
                    n_runs -= 1
                    address, fetched, pace = (address + run_stride, 0, pace) if n_runs > 0 else (address, 0, 0)


def gram_blocks(n: int, d: int) -> list[tuple[int, int]]:
    """Row blocks for a Gram pass, each long enough to outweigh adding its d x d result."""
    return row_blocks(n, d * d / 16 + 2 * d, least_rows=2 * d)
