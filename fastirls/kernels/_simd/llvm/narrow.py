"""Vector code for the functions of the same names in `_simd.narrow`."""

from typing import Any, NamedTuple

from llvmlite import ir

from ...._runtime.numba_internals import cgutils
from ..host import LANES, MAGNITUDE_BITS, NARROW, REGISTERS, WORD
from .emitter import DOUBLE, Emitter

_LINE = 64  # bytes
_LEAD = 4096  # bytes by which prefetching runs ahead along a vector
_LISTED = 4  # bits that are listed without a look at how many there are


class _Strip(NamedTuple):
    """The products of `lanes` neighbouring columns, from `first` on, with one column."""

    first: int
    lanes: int
    column: int
    n_own: int  # the first lanes; the others repeat another strip's


def _strips(d: int) -> list[_Strip]:
    """They cover a triangle. Vectors are cut from the last column backwards, so the ragged one has the fewest."""
    strips = []
    top = d
    while top:
        lanes = min(LANES, 1 << (top - 1).bit_length(), 1 << (d.bit_length() - 1))
        first = max(top - lanes, 0)
        strips += [_Strip(first, lanes, column, top - first) for column in range(top)]
        top = first
    return strips


def _add_strips(code: Emitter, operands: tuple[Any, ...], strips: list[_Strip], ahead: Any, pace: int) -> None:
    """One loop over the rows, with a register for each strip. It prefetches `pace` bytes for each row."""
    builder = code.builder
    X, weights, start, stop, gram = operands
    index = start.type
    sums = [cgutils.alloca_once_value(builder, ir.VectorType(DOUBLE, strip.lanes)(None)) for strip in strips]
    for row in code.loop(start, stop, 1):
        for line in range(0, pace, _LINE):
            code.prefetch(code.plus(builder.add(ahead, builder.mul(builder.sub(row, start), index(pace))), line))
        cells = code.address(X, row)
        weight = code.load(code.address(weights, row), 1)
        weighted = {}
        for (first, lanes, column, _), total in zip(strips, sums, strict=True):
            if first not in weighted:
                vector = code.load(builder.gep(cells, [index(first)]), lanes)
                weighted[first] = builder.fmul(vector, code.pick(weight, weight, [0] * lanes))
            cell = code.load(builder.gep(cells, [index(column)]), 1)
            repeated = code.pick(cell, cell, [0] * lanes)
            builder.store(code.multiply_add(weighted[first], repeated, builder.load(total)), total)
    for (first, lanes, column, n_own), total in zip(strips, sums, strict=True):
        found = builder.load(total)
        target = code.address(gram, index(column), index(first))
        own = code.pick(found, found.type(None), [*range(n_own), *[lanes] * (lanes - n_own)])
        code.store(builder.fadd(code.load(target, lanes), own), target)


def add_outer_products(code: Emitter, X: Any, weights: Any, start: Any, stop: Any, gram: Any) -> None:
    """It has a loop for each width, because only a known number of sums can stay in registers."""
    builder = code.builder
    index = start.type
    upcoming = builder.ptrtoint(code.address(X, stop), index)
    n_rows = builder.sub(stop, start)
    done = builder.append_basic_block()
    widths = builder.switch(code.length(gram), done)
    for d in range(1, NARROW + 1):
        block = builder.append_basic_block()
        widths.add_case(index(d), block)
        builder.position_at_end(block)
        strips = _strips(d)
        n_loops = -(-len(strips) // (REGISTERS - 4))
        size = -(-len(strips) // n_loops)
        pace = -(-d * code.item_size(X).constant // n_loops)
        for k in range(n_loops):
            ahead = builder.add(upcoming, builder.mul(n_rows, index(k * pace)))
            _add_strips(code, (X, weights, start, stop, gram), strips[k * size :][:size], ahead, pace)
        builder.branch(done)
    builder.position_at_end(done)


def compare_keys(code: Emitter, bits: Any, low: Any, high: Any, is_under: Any, words: Any) -> None:
    builder = code.builder
    index = low.type
    magnitude, low, high = (code.spread(each, WORD) for each in (index(MAGNITUDE_BITS), low, high))
    for k in code.loop(index(0), code.length(words), 1):
        first = builder.mul(k, index(WORD))
        address = code.address(bits, first)
        for line in range(0, 8 * WORD, _LINE):
            code.prefetch(code.plus(builder.ptrtoint(address, index), _LEAD + line))
        keys = builder.and_(builder.load(code.as_vector(address, WORD), align=1), magnitude)
        under = builder.icmp_signed("<", keys, low)
        over = builder.icmp_signed(">", keys, high)
        marks = code.as_vector(code.address(is_under, first), WORD)
        builder.store(builder.zext(under, marks.type.pointee), marks, align=1)
        builder.store(builder.not_(builder.bitcast(builder.or_(under, over), index)), code.address(words, k))


def list_set_bits(code: Emitter, words: Any, first: Any, places: Any, count: Any) -> None:
    """Most words have few bits set, so a fixed number is listed, and a branch is rarely mispredicted."""
    builder = code.builder
    index = first.type
    n_listed = cgutils.alloca_once_value(builder, builder.load(count.data))
    for k in code.loop(index(0), code.length(words), 1):
        word = builder.load(code.address(words, k))
        start = builder.load(n_listed)
        stop = builder.add(start, builder.ctpop(word))
        origin = builder.add(first, builder.mul(k, index(WORD)))
        rest = cgutils.alloca_once_value(builder, word)
        at_least_once = builder.select(builder.icmp_signed("==", start, stop), code.plus(stop, 1), stop)
        for slot in code.loop(start, at_least_once, _LISTED):
            for offset in range(_LISTED):
                left = builder.load(rest)
                place = builder.add(origin, builder.cttz(left, cgutils.false_bit))
                builder.store(place, code.address(places, code.plus(slot, offset)))
                builder.store(builder.and_(left, code.plus(left, -1)), rest)
        builder.store(stop, n_listed)
    builder.store(builder.load(n_listed), count.data)
