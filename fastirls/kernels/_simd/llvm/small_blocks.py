"""Vector code for the functions of the same names in `_simd.small_blocks`."""

import math
from typing import Any

from llvmlite import ir

from ...._runtime.numba_internals import cgutils
from ..host import LANES, PANEL
from .emitter import DOUBLE, Emitter

_HELD = 4 * LANES  # values that are ranked side by side


def _filled(value: float) -> Any:
    return ir.VectorType(DOUBLE, LANES)([value] * LANES)


def _first_lanes(code: Emitter, count: Any) -> Any:
    counting = ir.VectorType(count.type, LANES)(list(range(LANES)))
    return code.builder.icmp_signed("<", counting, code.spread(count, LANES))


def _block_sums(code: Emitter, Z: Any, weights: Any, start: Any, stop: Any, left: Any, right: Any) -> list[Any]:
    """For each column in `left`, one vector of its weighted products with those in `right`."""
    builder = code.builder
    sums = [[cgutils.alloca_once_value(builder, _filled(0.0)) for _ in right] for _ in left]

    def add(position: Any, mask: Any) -> None:
        weight = code.load(code.address(weights, position), LANES, mask)
        held = [code.load(code.address(Z, column, position), LANES, mask) for column in right]
        for a, column in enumerate(left):
            cells = held[a] if left is right else code.load(code.address(Z, column, position), LANES, mask)
            weighted = builder.fmul(weight, cells)
            for total, other in zip(sums[a], held[: a + 1] if left is right else held, strict=False):
                builder.store(code.multiply_add(weighted, other, builder.load(total)), total)

    n_rest = builder.and_(builder.sub(stop, start), stop.type(LANES - 1))
    end = builder.sub(stop, n_rest)
    for position in code.loop(start, end, LANES):
        add(position, None)
    add(end, _first_lanes(code, n_rest))
    return [code.lane_sums([builder.load(total) for total in row]) for row in sums]


def add_gram_block(code: Emitter, Z: Any, weights: Any, start: Any, stop: Any, i: Any, j: Any, gram: Any) -> None:
    builder = code.builder
    last = code.plus(code.length(gram), -1)
    exists = [builder.icmp_signed("<=", code.plus(i, a), last) for a in range(PANEL)]
    left = [builder.select(exists[a], code.plus(i, a), last) for a in range(PANEL)]
    with builder.if_else(builder.icmp_signed("==", i, j)) as (on_diagonal, below):
        with on_diagonal:
            for a, totals in enumerate(_block_sums(code, Z, weights, start, stop, left, left)):
                with builder.if_then(exists[a]):
                    for b in range(a + 1):
                        target = code.address(gram, left[a], left[b])
                        builder.store(
                            builder.fadd(builder.load(target), builder.extract_element(totals, i.type(b))), target
                        )
        with below:
            right = [code.plus(j, b) for b in range(PANEL)]
            for a, totals in enumerate(_block_sums(code, Z, weights, start, stop, left, right)):
                with builder.if_then(exists[a]):
                    target = code.address(gram, left[a], j)
                    code.store(builder.fadd(code.load(target, PANEL), totals), target)


def count_smaller(code: Emitter, values: Any, start: Any, stop: Any, counts: Any, place: Any) -> None:
    builder = code.builder
    integers = ir.VectorType(start.type, LANES)
    for first in code.loop(start, stop, _HELD):
        positions = [code.plus(first, offset) for offset in range(0, _HELD, LANES)]
        masks = [_first_lanes(code, builder.sub(stop, position)) for position in positions]
        held = [code.load(code.address(values, each), LANES, mask) for each, mask in zip(positions, masks, strict=True)]
        held = [builder.select(builder.fcmp_ordered("==", each, each), each, _filled(math.inf)) for each in held]
        sums = [cgutils.alloca_once_value(builder, integers(None)) for _ in held]
        for k in code.loop(start, stop, 1):
            other = code.spread(builder.load(code.address(values, k)), LANES)
            for total, each in zip(sums, held, strict=True):
                is_smaller = builder.zext(builder.fcmp_ordered("<", other, each), integers)
                builder.store(builder.add(builder.load(total), is_smaller), total)
        for total, position, mask in zip(sums, positions, masks, strict=True):
            target = code.address(counts, builder.add(place, builder.sub(position, start)))
            code.store(builder.sitofp(builder.load(total), _filled(0.0).type), target, mask)
