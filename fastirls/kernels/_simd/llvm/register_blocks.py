"""Vector code for the functions of the same names in `_simd.register_blocks`."""

from typing import Any

from llvmlite import ir

from ...._runtime.numba_internals import cgutils
from ..host import BLOCK, BREADTH, LANES, PANEL, PATCH
from .emitter import DOUBLE, Emitter


def prefetch(code: Emitter, address: Any) -> None:
    code.prefetch(address)


def add_products(
    code: Emitter,
    left: Any,
    tile: Any,
    column: Any,
    n_rows: Any,
    out: Any,
    place: Any,
    ahead: Any,
    pace: Any,
) -> None:
    builder = code.builder
    zero = n_rows.type(0)
    vector = ir.VectorType(DOUBLE, LANES)
    lefts = [code.address(left, zero.type(i)) for i in range(PANEL)]
    rights = [code.address(tile, code.plus(column, j)) for j in range(BREADTH)]
    sums = [[cgutils.alloca_once_value(builder, vector([0.0] * LANES)) for _ in lefts] for _ in rights]
    targets = [code.address(out, code.plus(place, j * PANEL)) for j in range(BREADTH)]
    for target in targets:
        code.prefetch(builder.ptrtoint(target, zero.type))
    for row in code.loop(zero, n_rows, LANES):
        code.prefetch(builder.add(ahead, builder.mul(builder.udiv(row, zero.type(LANES)), pace)))
        held = [code.load(builder.gep(right, [row]), LANES) for right in rights]
        for i, start in enumerate(lefts):
            value = code.load(builder.gep(start, [row]), LANES)
            for j, other in enumerate(held):
                builder.store(code.multiply_add(value, other, builder.load(sums[j][i])), sums[j][i])
    for j, target in enumerate(targets):
        totals = code.lane_sums([builder.load(total) for total in sums[j]])
        code.store(builder.fadd(code.load(target, PANEL), totals), target)


def pack_patch(code: Emitter, X: Any, row: Any, column: Any, centre: Any, factor: Any, tile: Any, slot: Any) -> None:
    builder = code.builder
    pick = code.pick
    shift, scale = (code.load(code.address(vector, column), PATCH) for vector in (centre, factor))
    a, b, c, d = (
        builder.fmul(builder.fsub(code.load(code.address(X, code.plus(row, i), column), PATCH), shift), scale)
        for i in range(PATCH)
    )
    for parity in range(2):
        lanes = [parity, 4 + parity, 2 + parity, 6 + parity]
        top = pick(a, b, lanes)
        bottom = pick(c, d, lanes)
        for j, halves in ((parity, [0, 1, 4, 5]), (parity + 2, [2, 3, 6, 7])):
            code.store(pick(top, bottom, halves), code.address(tile, code.plus(column, j), slot))


def add_block(code: Emitter, cells: Any, first: Any, depth: Any, block: Any, out: Any, ahead: Any, pace: Any) -> None:
    builder = code.builder
    targets = [code.address(out, code.plus(first, i)) for i in range(LANES)]
    sums = [cgutils.alloca_once_value(builder, code.load(target, BLOCK)) for target in targets]
    with cgutils.for_range(builder, depth) as loop:
        code.prefetch(builder.add(ahead, builder.mul(loop.index, pace)))
        held = code.load(code.address(block, loop.index), BLOCK)
        for i, total in enumerate(sums):
            cell = builder.load(code.address(cells, code.plus(first, i), loop.index))
            builder.store(code.multiply_add(code.spread(cell, BLOCK), held, builder.load(total)), total)
    for total, target in zip(sums, targets, strict=True):
        code.store(builder.load(total), target)
