"""The passes over dense rows that regression needs. Each covers the rows from `start` to `stop`.

The design is [1, (X - centre) * factor], and a model holds one number for each of its d + 1 columns.
An empty `counts` stands for ones and an empty `y` or `offset` for zeros. Empty outputs are not filled.
"""

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._runtime.jit import AnyLayout, borrowing, kernel, specialised
from .._simd.host import MAGNITUDE_BITS
from .._simd.register_blocks import PANEL, prefetch
from .._simd.streams import add_gradient, subtract_product
from .._simd.tiles import TILE_ROWS, add_gram, clear_unweighted, fetch_tile, memory_of, new_tile, pack, panel_size
from .patterns import add_by_code
from .products import tile_height
from .row_terms import FAMILY, apply_counts, start_values

_LEAD = 16  # rows
_NARROW = 8  # shorter rows leave most of a vector empty, and are better transposed


class Depth(enum.IntEnum):
    """How much a sweep computes. Each includes those before it."""

    RESIDUALS = 0
    GRADIENT = 1
    GRAM = 2


@specialised(borrowing)
def _tiles_with(evaluate: Callable[..., None]) -> Callable[..., None]:
    """The loop of the fused pass. Counting the references to its slices would take a fifth of a narrow X's time."""

    def add_tiles(X: np.ndarray, given: Any, depth: int, start: int, stop: int, out: Any, work: Any) -> None:
        centre, factor, y, counts, offset, trials, model, codes, effects, kind, constants = given
        residuals, weights, sums, totals, panels, by_code = out
        is_packed, tile, scratch = work
        p = len(model)
        gradient = sums[1:p]
        counted = scratch[PANEL]
        cells = tile[1:]
        coef = model[1:]
        for first in range(start, stop, TILE_ROWS):
            n_rows = min(TILE_ROWS, stop - first)
            values = residuals[first : first + n_rows] if len(residuals) else scratch[1, :n_rows]
            start_values(kind, y[first:], offset[first:], model[0], values)
            patterns = codes[first : first + n_rows]
            for i in range(len(patterns)):
                values[i] -= effects[patterns[i]]
            fetch_tile(y, first + TILE_ROWS)
            if is_packed:
                pack(X, first, n_rows, centre, factor, cells)
                subtract_product(cells.T, 0, None, None, coef, values)
            else:
                subtract_product(X, first, centre, factor, coef, values)
            fetch_tile(residuals, first + TILE_ROWS)
            if depth == Depth.RESIDUALS:
                continue
            row_weights = weights[first : first + n_rows] if len(weights) else scratch[2, :n_rows]
            scores = scratch[0, :n_rows]
            evaluate(kind, constants, y[first:], trials[first:], values, counts[first:], row_weights, scores, totals)
            fetch_tile(weights, first + TILE_ROWS)
            sums[0] += apply_counts(counts[first:], row_weights, scores, counted)
            if is_packed:
                add_gradient(cells.T, 0, None, None, scores, gradient)
            else:
                add_gradient(X, first, centre, factor, scores, gradient)
            if depth == Depth.GRAM:
                n_undefined = 0
                for i in range(n_rows):
                    tile[0, i] = 1.0
                    n_undefined += np.isnan(0.0 * values[i])
                if n_undefined or kind >= FAMILY:
                    clear_unweighted(tile, p, n_rows, counted)
            add_by_code(patterns, scores[: len(patterns)], counted, tile, by_code)
            if depth == Depth.GRAM:  # last, since it overwrites the scores
                add_gram(tile, 0, p, n_rows, counted, scratch, panels, memory_of(X, first + TILE_ROWS))

    return add_tiles


@specialised(kernel)
def sweep_with(evaluate: Callable[..., None]) -> Callable[..., np.ndarray]:
    """The fused pass, for the row terms that this function evaluates."""
    add_tiles = _tiles_with(evaluate)

    def sweep(
        X: AnyLayout,
        centre: np.ndarray,
        factor: np.ndarray,
        y: np.ndarray,
        counts: np.ndarray,
        offset: np.ndarray,
        trials: np.ndarray,
        model: np.ndarray,
        codes: np.ndarray,
        effects: np.ndarray,
        kind: int,
        constants: np.ndarray,
        n_totals: int,
        depth: int,
        start: int,
        stop: int,
        residuals: np.ndarray,
        weights: np.ndarray,
    ) -> np.ndarray:
        """Fill `residuals`; from depth GRADIENT on, `weights` too.

        Returns design' scores, the term's totals, and at depth GRAM the panels of design' W design.
        With `codes`, each row's fitted value gains one of the `effects`, and the sums of `add_by_code` come last.
        """
        d = X.shape[1]
        p = len(model)
        is_packed = depth == Depth.GRAM or d == 1 or (d < _NARROW and X.strides[0] != X.itemsize)
        work = is_packed, new_tile(p if is_packed else 0, TILE_ROWS), new_tile(0, TILE_ROWS)
        size = p + n_totals + (panel_size(p) if depth == Depth.GRAM else 0)
        width = 1 + p * (depth == Depth.GRAM)
        sums = np.zeros(size + len(effects) * width)
        by_code = sums[size:].reshape(len(effects), width)
        given = centre, factor, y, counts, offset, trials, model, codes, effects, kind, constants
        out = residuals, weights, sums, sums[p : p + n_totals], sums[p + n_totals :], by_code
        add_tiles(X, given, depth, start, stop, out, work)
        return sums

    return sweep


@kernel
def transposed_product(
    X: AnyLayout, centre: np.ndarray, factor: np.ndarray, values: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """design' values"""
    sums = np.zeros(X.shape[1] + 1)
    for first in range(start, stop, TILE_ROWS):
        part = values[first : min(first + TILE_ROWS, stop)]
        total = 0.0
        for i in range(len(part)):
            total += part[i]
        sums[0] += total
        add_gradient(X, first, centre, factor, part, sums[1:])
    return sums


@kernel
def survey(X: AnyLayout, centre: np.ndarray, counts: np.ndarray, start: int, stop: int) -> np.ndarray:
    """For each column of X - centre, the bits of its largest magnitude, and how many cells are not 0."""
    d = X.shape[1]
    tile = new_tile(d, TILE_ROWS)
    ones = np.ones(d)
    found = np.zeros((2, d), np.int64)
    masks = np.zeros(TILE_ROWS, np.int64)
    for first in range(start, stop, TILE_ROWS):
        n_rows = min(TILE_ROWS, stop - first)
        copies = counts[first:]
        pack(X, first, n_rows, centre, ones, tile)
        for i in range(n_rows):
            masks[i] = 0 if len(counts) and copies[i] == 0 else MAGNITUDE_BITS
        for j in range(d):
            if X.strides[0] == X.itemsize:  # rows are prefetched as they are packed
                fetch_tile(X[:, j], first + TILE_ROWS)
            largest = found[0, j]
            n_off = 0
            for i in range(n_rows):
                key = np.float64(tile[j, i]).view(np.int64) & masks[i]
                largest = max(largest, key)
                n_off += key != 0
            found[0, j] = largest
            found[1, j] += n_off
    return found


@kernel
def add_magnitudes(X: AnyLayout, coef: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """out += abs(X) @ abs(coef)"""
    d = X.shape[1]
    tile = new_tile(d, TILE_ROWS)
    origin = np.zeros(d)
    for first in range(start, stop, TILE_ROWS):
        part = out[first : min(first + TILE_ROWS, stop)]
        pack(X, first, len(part), origin, coef, tile)
        for j in range(d):
            for i in range(len(part)):
                part[i] += abs(tile[j, i])


@kernel
def column_squares(
    X: AnyLayout, centre: np.ndarray, factor: np.ndarray, weights: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """The diagonal of design' W design."""
    d = X.shape[1]
    height = tile_height(d)
    tile = new_tile(d + 1, height)
    sums = np.zeros(d + 1)
    for first in range(start, stop, height):
        part = weights[first : min(first + height, stop)]
        pack(X, first, len(part), centre, factor, tile[1:])
        for i in range(len(part)):
            tile[0, i] = 1.0
        for j in range(d + 1):
            total = 0.0
            for i in range(len(part)):
                total += part[i] * tile[j, i] * tile[j, i] if part[i] != 0.0 else 0.0
            sums[j] += total
    return sums


@kernel
def add_grouped_sums(
    X: np.ndarray, centre: np.ndarray, factor: np.ndarray, values: np.ndarray, codes: np.ndarray, sums: np.ndarray
) -> None:
    """Add each row of the design, times its value, to the row of `sums` that its code names."""
    for i in range(len(X)):
        upcoming = np.int64(sums.ctypes.data) + codes[min(i + _LEAD, len(X) - 1)] * sums.strides[0]
        prefetch(upcoming)  # many groups' sums outgrow the cache
        prefetch(upcoming + sums.strides[0] - 1)
        value = values[i]
        group = np.uint64(codes[i])
        if value != 0.0:
            sums[group, 0] += value
            for j in range(X.shape[1]):
                sums[group, np.uint64(1 + j)] += value * ((X[i, j] - centre[j]) * factor[j])
