"""The passes over dense rows that estimation needs. Each covers the rows from `start` to `stop`.

The design is [1, (X - centre) * factor], and each row of `models` has a number for each of its d + 1 columns.
"""

import operator

import numpy as np

from ..._runtime.jit import AnyLayout, ReadOnly, borrowed, helper, kernel
from ..._runtime.threads import fold, row_blocks
from .._simd.host import LANES
from .._simd.register_blocks import BLOCK, add_block
from .._simd.tiles import TILE_ROWS, memory_of, new_tile, pack

_TILE_CELLS = 2**15  # a quarter of a megabyte: the tile is read twice, from the second-level cache
_LONG_ROW = 32  # cells, beyond which contiguous rows are multiplied without transposing them
_FEW_ROWS = 32  # of those at a time
_LEAST_SQUARE = 1e-290  # a smaller sum of squares may have lost digits to underflow


def threaded_products(
    X: np.ndarray,
    centre: np.ndarray,
    factor: np.ndarray,
    weights: np.ndarray,
    models: np.ndarray,
    out: np.ndarray,
    squared: bool = False,
) -> np.ndarray:
    """`block_products` over all rows, on all threads."""
    n, d = X.shape
    models = np.array(models, np.float64, order="C")
    blocks = row_blocks(n, (d + 8) * -(-len(models) // BLOCK), least_rows=256)
    given = X, centre, factor, weights, models
    return fold(lambda block: block_products(*given, *block, out, squared), blocks, operator.iadd)


@helper
def tile_height(d: int) -> int:
    return min(max(_TILE_CELLS // (d + 1) // 16 * 16, 16), TILE_ROWS)


@helper
def _aligned_blocks(count: int, length: int) -> np.ndarray:
    """Zeros of shape (count, length + LANES, BLOCK), with each run of BLOCK in one cache line."""
    size = count * (length + LANES) * BLOCK
    buffer = np.zeros(size + BLOCK)
    skip = -np.int64(buffer.ctypes.data // 8) % BLOCK
    return buffer[skip : skip + size].reshape(count, length + LANES, BLOCK)


@helper
def _weigh(values: np.ndarray, weights: np.ndarray, cells: np.ndarray) -> None:
    """Scale each row's values by its weight. A row of weight 0 is silenced, whatever it holds."""
    for i in range(len(weights)):
        weight = weights[i]
        if weight == 0.0 and not np.isfinite(values[i, 0]):  # as it is if any of the row's cells is not
            for j in range(cells.shape[1]):
                cells[i, j] = 0.0
        for k in range(BLOCK):
            values[i, k] = weight * values[i, k] if weight != 0.0 else 0.0


@helper
def _copy_rows(X: np.ndarray, centre: np.ndarray, factor: np.ndarray, tile: np.ndarray) -> None:
    """Standardise contiguous rows into the tile, from its second column on."""
    for i in range(len(X)):
        row = borrowed(X[i])  # its type says that it is contiguous, so the loop vectorises
        for j in range(len(centre)):
            tile[i, np.uint64(1 + j)] = (row[j] - centre[j]) * factor[j]


@kernel
def block_products(
    X: AnyLayout,
    centre: ReadOnly,
    factor: ReadOnly,
    weights: ReadOnly,
    models: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
    squared: bool,
) -> np.ndarray:
    """Return models @ design' W design; or, if `weights` is empty, fill `out` with models @ design'.

    If `squared`, their squares are added to the one row of `out` instead. With both `weights` and `out`, that holds
    the products already, as it must when X is a strip of the columns.
    """
    n_models, p = models.shape
    n_blocks = (n_models + BLOCK - 1) // BLOCK
    by_rows = X.strides[1] == X.itemsize and p > _LONG_ROW
    height = _FEW_ROWS if by_rows else tile_height(p)
    tile = new_tile(height, p + LANES) if by_rows else new_tile(p, height)
    cells = tile if by_rows else tile.T
    values = _aligned_blocks(1, height)[0]
    blocks = _aligned_blocks(n_blocks, p)
    sums = _aligned_blocks(n_blocks, p)
    for k in range(n_models):
        for j in range(p):
            blocks[k // BLOCK, j, k % BLOCK] = models[k, j]
    depths = np.full(n_blocks, p if len(weights) else 1)
    for k in range(n_models):  # the models are often a triangle, half of which is zeros
        for j in range(p):
            if models[k, j] != 0.0:
                depths[k // BLOCK] = max(depths[k // BLOCK], j + 1)
    pace = X.strides[1] if X.strides[0] == X.itemsize else LANES * X.itemsize
    for first in range(start, stop, height):
        n_rows = min(height, stop - first)
        upcoming = memory_of(X, first + height)[0]
        if by_rows:
            _copy_rows(X[first : first + n_rows], centre, factor, tile)
        else:
            pack(X, first, n_rows, centre, factor, tile[1:])
        for i in range(n_rows):
            cells[i, 0] = 1.0
        for b in range(n_blocks):
            values.fill(0.0)
            if len(weights) and len(out):
                for k in range(b * BLOCK, min((b + 1) * BLOCK, n_models)):
                    for i in range(n_rows):
                        values[i, k - b * BLOCK] = out[k, first + i]
            else:
                for i in range(0, n_rows, LANES):
                    add_block(cells, i, depths[b], blocks[b], values, upcoming + i * X.strides[0], pace)
            if len(weights):
                _weigh(values, weights[first : first + n_rows], cells)
                for j in range(0, p, LANES):
                    add_block(cells.T, j, n_rows, values, sums[b], upcoming, 0)
            elif squared:
                part = out[0, first : first + n_rows]
                for i in range(n_rows):
                    total = 0.0
                    for k in range(BLOCK):
                        total += values[i, k] ** 2
                    part[i] += total
            else:
                for k in range(b * BLOCK, min((b + 1) * BLOCK, n_models)):
                    part = out[k, first : first + n_rows]
                    for i in range(n_rows):
                        part[i] = values[i, k - b * BLOCK]
    products = np.empty((n_models, p))
    for k in range(n_models):
        for j in range(p):
            products[k, j] = sums[k // BLOCK, j, k % BLOCK]
    return products


@helper
def _careful_norm(tile: np.ndarray, d: int, i: int) -> float:
    largest = 0.0
    for j in range(d):
        largest = max(largest, abs(tile[j, i]))
    if largest == 0.0 or largest == np.inf:
        return largest
    total = 0.0
    for j in range(d):
        total += (tile[j, i] / largest) ** 2
    return float(largest * np.sqrt(total))


@kernel
def row_norms(X: AnyLayout, centre: np.ndarray, factor: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """The length of each row of (X - centre) * factor, without overflow or underflow in its squares."""
    d = X.shape[1]
    height = tile_height(d)
    tile = new_tile(d, height)
    for first in range(start, stop, height):
        part = out[first : min(first + height, stop)]
        pack(X, first, len(part), centre, factor, tile)
        part.fill(0.0)
        for j in range(0, d, 4):  # the tile's spare rows hold zeros
            for i in range(len(part)):
                part[i] += tile[j, i] ** 2 + tile[j + 1, i] ** 2 + tile[j + 2, i] ** 2 + tile[j + 3, i] ** 2
        for i in range(len(part)):
            unsafe = part[i] < _LEAST_SQUARE or part[i] == np.inf
            part[i] = _careful_norm(tile, d, i) if unsafe else np.sqrt(part[i])
