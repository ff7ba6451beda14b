"""The weighted Gram matrix."""

import itertools
import operator
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable
from numpy.typing import ArrayLike

from .._runtime.jit import HELPER_FLAGS, AnyLayout, ReadOnly, helper, kernel
from .._runtime.threads import fold, in_order
from ._arguments import real_array, real_vector, require_real
from ._simd.host import NARROW, PANEL
from ._simd.narrow import add_outer_products
from ._simd.small_blocks import add_gram_block
from ._simd.tiles import (
    TILE_ROWS,
    add_gram,
    clear_unweighted,
    gram_blocks,
    memory_of,
    new_tile,
    pack,
    panel_size,
    unfold,
)

_ENOUGH_TASKS = 8
_BAND = 350  # columns for each band; narrower ones spend too long packing the same rows
_NARROW_ROWS = 128  # at a time: so few that the processor's own prefetcher stays ahead in every column
_SHORT_WEIGHTS = "weights must have one entry for each row of X"


def weighted_gram(X: ArrayLike, weights: ArrayLike) -> np.ndarray:
    """Return ``X.T @ diag(weights) @ X`` in float64, from one pass over X and without copying it.

    Threaded when Python calls it, serial inside an ``@njit`` function.

    Parameters
    ----------
    X : (n, d) array
        float64 or float32 in any layout is read in place.
    weights : (n,) array
        Of any sign. A row of weight 0 adds nothing, even if it holds NaN or infinity.

    Returns
    -------
    (d, d) array

    Examples
    --------
    >>> weighted_gram([[1, 2], [3, 4], [1e300, 0]], [2, 1, 0])
    array([[11., 16.],
           [16., 24.]])
    """
    rows = real_array(X, "X", 2)
    row_weights = real_vector(weights, "weights")
    n, d = rows.shape
    if len(row_weights) != n:
        raise ValueError(f"{_SHORT_WEIGHTS}: got {len(row_weights)} for {n} rows")
    blocks = gram_blocks(n, d)
    if _is_narrow(rows):
        with np.errstate(all="ignore"):
            gram = fold(lambda block: _narrow_gram(rows, row_weights, *block), blocks, operator.iadd)
        if not np.isnan(gram).any():  # or else a row of weight 0 may be to blame
            return gram
    bands = _bands(d, min(d // _BAND, _ENOUGH_TASKS // len(blocks)) // 2 * 2)
    sums: dict[tuple[int, int], np.ndarray] = {}
    turns = itertools.cycle(bands)

    def add(panels: np.ndarray) -> None:
        total = sums.setdefault(next(turns), panels)
        if total is not panels:
            total += panels

    tasks = [(*block, *band) for block in blocks for band in bands]
    with np.errstate(all="ignore"):
        in_order(lambda task: gram_panels(rows, np.zeros(d), np.ones(d), False, row_weights, *task), tasks, add)
    return unfold(np.concatenate(list(sums.values())), d)


def design_gram(X: np.ndarray, centre: np.ndarray, factor: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """That of the design [1, (X - centre) * factor], on all threads."""
    p = X.shape[1] + 1
    given = X, centre, factor, True, weights
    return unfold(fold(lambda block: gram_panels(*given, *block, 0, p), gram_blocks(len(X), p), operator.iadd), p)


def _bands(d: int, count: int) -> list[tuple[int, int]]:
    """Ranges of the Gram matrix's rows with equal shares of its triangle. They keep threads busy when X is short."""
    edges = [d - int(d * (1 - (k / count) ** 0.5)) // PANEL * PANEL for k in range(1, count)]
    return list(itertools.pairwise([0, *edges, d]))


@register_jitable
def _is_narrow(X: np.ndarray) -> bool:
    return 0 < X.shape[1] <= NARROW and (X.strides[0] == X.itemsize or X.strides[1] == X.itemsize)


@kernel
def _narrow_gram(X: ReadOnly, weights: ReadOnly, start: int, stop: int) -> np.ndarray:
    """With so few columns, packing a tile would cost more than its products. So X is read where it lies."""
    d = X.shape[1]
    by_columns = X.strides[0] == X.itemsize
    gram = np.zeros((d, d))
    for first in range(start, stop, _NARROW_ROWS):
        last = min(first + _NARROW_ROWS, stop)
        if by_columns:
            for i in range(0, d, PANEL):
                for j in range(0, i + 1, PANEL):
                    add_gram_block(X.T, weights, first, last, i, j, gram)
        else:
            add_outer_products(X, weights, first, last, gram)
    for i in range(d):
        for j in range(i):
            gram[i, j] = gram[j, i] = gram[i, j] if by_columns else gram[j, i]
    return gram


@kernel
def gram_panels(
    X: AnyLayout,
    centre: ReadOnly,
    factor: ReadOnly,
    has_ones: bool,
    weights: ReadOnly,
    start: int,
    stop: int,
    n_skipped: int,
    d: int,
) -> np.ndarray:
    """The weighted Gram matrix of a range of rows and the first d columns, without the first `n_skipped`'s panels.

    The columns are those of (X - centre) * factor, after one of ones if it `has_ones`.
    """
    tile = new_tile(d, TILE_ROWS)
    scratch = new_tile(0, TILE_ROWS)
    panels = np.zeros(panel_size(d) - panel_size(n_skipped))
    tile_weights = scratch[PANEL]
    cells = tile[int(has_ones) :]
    for is_retry in range(2):
        for first in range(start, stop, TILE_ROWS):
            n_rows = min(TILE_ROWS, stop - first)
            given = weights[first:]
            for i in range(n_rows):
                tile_weights[i] = given[i]
                tile[0, i] = 1.0
            pack(X, first, n_rows, centre[: d - has_ones], factor, cells)
            if is_retry:
                clear_unweighted(tile, d, n_rows, tile_weights)
            add_gram(tile, n_skipped, d, n_rows, tile_weights, scratch, panels, memory_of(X, first + TILE_ROWS))
        n_undefined = 0
        for k in range(len(panels)):
            n_undefined += np.isnan(panels[k])
        if is_retry or not n_undefined:
            break
        for k in range(len(panels)):
            panels[k] = 0.0
    return panels


@helper
def _serial_gram(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    n, d = X.shape
    if len(weights) != n:
        raise ValueError(_SHORT_WEIGHTS)
    if _is_narrow(X):
        gram = _narrow_gram(X, np.ascontiguousarray(np.asarray(weights, np.float64)), 0, n)
        if not np.isnan(gram.sum()):
            return gram
    return unfold(gram_panels(X, np.zeros(d), np.ones(d), False, weights, 0, n, 0, d), d)


@overload(weighted_gram, jit_options=HELPER_FLAGS, strict=False)
def _inside_njit(X: Any, weights: Any) -> Any:
    require_real(X, "X", 2)
    require_real(weights, "weights", 1)
    if X.dtype in (types.float32, types.float64):
        return lambda X, weights: _serial_gram(X, weights)
    return lambda X, weights: _serial_gram(X.astype(np.float64), weights)
