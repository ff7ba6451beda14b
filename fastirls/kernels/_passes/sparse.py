"""The passes over the rows of a CSR matrix. Each covers the rows from `start` to `stop`.

The design is [1, (X - centre) * factor], where only the few `centred` columns have a centre other than 0.
Column numbers are unsigned, which spares Numba's test for negative indices.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import helper, kernel, specialised
from .._simd.host import MAGNITUDE_BITS
from .._simd.tiles import TILE_ROWS
from .dense import Depth
from .row_terms import apply_counts, start_values


class Csr(NamedTuple):
    starts: np.ndarray  # of each row's entries
    columns: np.ndarray
    values: np.ndarray


class Centring(NamedTuple):
    centred: np.ndarray  # columns
    slots: np.ndarray  # each column's place among those, or -1
    centre: np.ndarray
    factor: np.ndarray


@helper
def _new_tile(X: Csr, centring: Centring, start: int, stop: int) -> Csr:
    """Room for the design's entries in any one tile of rows."""
    most = 0
    for first in range(start, stop, TILE_ROWS):
        most = max(most, X.starts[min(first + TILE_ROWS, stop)] - X.starts[first])
    size = most + TILE_ROWS * len(centring.centred)
    return Csr(np.zeros(TILE_ROWS + 1, np.uint64), np.empty(size, np.uint32), np.empty(size))


@helper
def _pack(X: Csr, centring: Centring, first: int, n_rows: int, tile: Csr) -> None:
    """Copy rows of the design, without its column of ones, into the tile."""
    starts, indices, cells = X
    centred, slots, centre, factor = centring
    ends, columns, values = tile
    if len(centred) == 0:
        indices = indices[starts[first] : starts[first + n_rows]]
        cells = cells[starts[first] :]
        for i in range(n_rows + 1):
            ends[i] = starts[first + i] - starts[first]
        for entry in range(len(indices)):
            j = np.uint32(indices[entry])
            columns[entry] = j
            values[entry] = cells[entry] * factor[j]
        return
    size = 0
    for i in range(n_rows):
        head = size
        for j in centred:
            columns[size] = j
            values[size] = -centre[j] * factor[j]
            size += 1
        for entry in range(starts[first + i], starts[first + i + 1]):
            j = indices[entry]
            place = head + slots[j] if slots[j] >= 0 else size
            columns[place] = j
            values[place] = (cells[entry] - centre[j]) * factor[j]
            size += slots[j] < 0
        ends[i + 1] = size


@helper
def _multiply(tile: Csr, model: np.ndarray, out: np.ndarray) -> None:
    """out = the tile's rows of the design @ model, without the intercept."""
    ends, columns, values = tile
    coef = model[1:]
    for i in range(len(out)):
        total = 0.0
        for entry in range(ends[i], ends[i + 1]):
            total += values[entry] * coef[columns[entry]]
        out[i] = total


@helper
def _add_transposed(tile: Csr, vector: np.ndarray, sums: np.ndarray) -> None:
    """sums += the tile's rows' @ vector, without the column of ones. A row whose entry is 0 adds nothing."""
    ends, columns, values = tile
    for i in range(len(vector)):
        if vector[i] != 0.0:
            for entry in range(ends[i], ends[i + 1]):
                sums[columns[entry]] += vector[i] * values[entry]


@helper
def _add_half_gram(tile: Csr, weights: np.ndarray, half: np.ndarray) -> None:
    """Add each product of two entries once, on either side of the diagonal."""
    ends, columns, values = tile
    for i in range(len(weights)):
        if weights[i] != 0.0:
            half[0, 0] += weights[i]
            for entry in range(ends[i], ends[i + 1]):
                row = columns[entry] + np.uint32(1)
                weighted = weights[i] * values[entry]
                half[row, 0] += weighted
                for other in range(ends[i], entry + np.uint64(1)):
                    half[row, columns[other] + np.uint32(1)] += weighted * values[other]


@specialised(kernel)
def sweep_with(evaluate: Callable[..., None]) -> Callable[..., np.ndarray]:
    """The fused pass, for the row terms that this function evaluates."""

    def sweep(
        X: Csr,
        centring: Centring,
        y: np.ndarray,
        counts: np.ndarray,
        offset: np.ndarray,
        trials: np.ndarray,
        model: np.ndarray,
        kind: int,
        constants: np.ndarray,
        n_totals: int,
        depth: int,
        start: int,
        stop: int,
        residuals: np.ndarray,
        weights: np.ndarray,
    ) -> np.ndarray:
        """As the dense sweep, but at depth GRAM the sums end with half of design' W design, row after row."""
        p = len(model)
        height = p if depth == Depth.GRAM else 0
        sums = np.zeros(p + n_totals + height * p)
        totals = sums[p : p + n_totals]
        half = sums[p + n_totals :].reshape(height, p)
        tile = _new_tile(X, centring, start, stop)
        scratch = np.empty((4, TILE_ROWS))
        for first in range(start, stop, TILE_ROWS):
            n_rows = min(TILE_ROWS, stop - first)
            scores = scratch[0, :n_rows]
            counted = scratch[1, :n_rows]
            values = residuals[first : first + n_rows] if len(residuals) else scratch[2, :n_rows]
            _pack(X, centring, first, n_rows, tile)
            _multiply(tile, model, scores)
            start_values(kind, y[first:], offset[first:], model[0], values)
            for i in range(n_rows):
                values[i] -= scores[i]
            if depth == Depth.RESIDUALS:
                continue
            row_weights = weights[first : first + n_rows] if len(weights) else scratch[3, :n_rows]
            evaluate(kind, constants, y[first:], trials[first:], values, counts[first:], row_weights, scores, totals)
            sums[0] += apply_counts(counts[first:], row_weights, scores, counted)
            _add_transposed(tile, scores, sums[1:p])
            if depth == Depth.GRAM:
                _add_half_gram(tile, counted, half)
        return sums

    return sweep


@kernel
def block_products(
    X: Csr, centring: Centring, weights: np.ndarray, models: np.ndarray, start: int, stop: int, out: np.ndarray
) -> np.ndarray:
    """Return models @ design' W design; or, if `weights` is empty, fill `out` with models @ design'."""
    sums = np.zeros(models.shape)
    tile = _new_tile(X, centring, start, stop)
    spare = np.empty(TILE_ROWS)
    for first in range(start, stop, TILE_ROWS):
        n_rows = min(TILE_ROWS, stop - first)
        _pack(X, centring, first, n_rows, tile)
        for k in range(len(models)):
            fitted = spare[:n_rows] if len(weights) else out[k, first : first + n_rows]
            _multiply(tile, models[k], fitted)
            for i in range(n_rows):
                fitted[i] += models[k, 0]
            if len(weights):
                for i in range(n_rows):
                    fitted[i] = weights[first + i] * fitted[i] if weights[first + i] != 0.0 else 0.0
                    sums[k, 0] += fitted[i]
                _add_transposed(tile, fitted, sums[k, 1:])
    return sums


@kernel
def column_squares(
    X: Csr, centre: np.ndarray, factor: np.ndarray, weights: np.ndarray, start: int, stop: int
) -> np.ndarray:
    """For each column, over its stored cells: the weighted squares of (X - centre) * factor, weights and count."""
    starts, indices, cells = X
    sums = np.zeros((len(centre), 3))
    for i in range(start, stop):
        if weights[i] != 0.0:
            for entry in range(starts[i], starts[i + 1]):
                j = np.uint32(indices[entry])
                sums[j, 0] += weights[i] * ((cells[entry] - centre[j]) * factor[j]) ** 2
                sums[j, 1] += weights[i]
                sums[j, 2] += 1
    return sums


@kernel
def survey(X: Csr, centre: np.ndarray, counts: np.ndarray, start: int, stop: int) -> np.ndarray:
    """For each column's stored cells less the centre: the bits of the largest, how many are not 0, and how many."""
    starts, indices, cells = X
    found = np.zeros((len(centre), 3), np.int64)
    for i in range(start, stop):
        if len(counts) == 0 or counts[i] != 0:
            for entry in range(starts[i], starts[i + 1]):
                j = np.uint32(indices[entry])
                key = np.float64(cells[entry] - centre[j]).view(np.int64) & MAGNITUDE_BITS
                found[j, 0] = max(found[j, 0], key)
                found[j, 1] += key != 0
                found[j, 2] += 1
    return found


@kernel
def add_magnitudes(X: Csr, coef: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """out += abs(X) @ abs(coef)"""
    starts, indices, cells = X
    for i in range(start, stop):
        for entry in range(starts[i], starts[i + 1]):
            out[i] += abs(cells[entry] * coef[np.uint32(indices[entry])])


@kernel
def row_norms(
    X: Csr, centring: Centring, shift: np.ndarray, shift_norm: float, start: int, stop: int, out: np.ndarray
) -> None:
    """The length of each row of the design less `shift`, without its 1. No square overflows or underflows."""
    tile = _new_tile(X, centring, start, stop)
    ends, columns, values = tile
    for first in range(start, stop, TILE_ROWS):
        part = out[first : min(first + TILE_ROWS, stop)]
        _pack(X, centring, first, len(part), tile)
        for i in range(len(part)):
            unit = max(shift_norm, 1e-305)
            for entry in range(ends[i], ends[i + 1]):
                unit = max(unit, min(abs(values[entry]), 1e305))
            stored = 0.0
            unstored = (shift_norm / unit) ** 2
            for entry in range(ends[i], ends[i + 1]):
                stored += ((values[entry] - shift[columns[entry]]) / unit) ** 2
                unstored -= (shift[columns[entry]] / unit) ** 2
            part[i] = unit * np.sqrt(stored + max(unstored, 0.0))


@kernel
def quadratic_forms(X: Csr, centring: Centring, form: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """x' form x for each row x of the design. The form is symmetric, and has no negative eigenvalue."""
    tile = _new_tile(X, centring, start, stop)
    ends, columns, values = tile
    for first in range(start, stop, TILE_ROWS):
        part = out[first : min(first + TILE_ROWS, stop)]
        _pack(X, centring, first, len(part), tile)
        for i in range(len(part)):
            total = form[0, 0]
            for entry in range(ends[i], ends[i + 1]):
                row = form[columns[entry] + np.uint32(1)]
                product = 2 * row[0]
                for other in range(ends[i], ends[i + 1]):
                    product += row[columns[other] + np.uint32(1)] * values[other]
                total += product * values[entry]
            part[i] = max(total, 0.0)


@kernel
def add_grouped_sums(X: Csr, centring: Centring, values: np.ndarray, codes: np.ndarray, sums: np.ndarray) -> None:
    """Add each row of the design, times its value, to the row of `sums` that its code names."""
    tile = _new_tile(X, centring, 0, len(values))
    ends, columns, cells = tile
    for first in range(0, len(values), TILE_ROWS):
        n_rows = min(TILE_ROWS, len(values) - first)
        _pack(X, centring, first, n_rows, tile)
        for i in range(n_rows):
            value = values[first + i]
            group = sums[codes[first + i]]
            if value != 0.0:
                group[0] += value
                for entry in range(ends[i], ends[i + 1]):
                    group[columns[entry] + np.uint32(1)] += value * cells[entry]
