"""Vector code for the functions of the same names in `_simd.streams`.

Vectors run along whichever axis of X is contiguous. A line is a row or a column in that direction.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from llvmlite import ir

from ...._runtime.numba_internals import cgutils
from ..host import LANES
from .emitter import DOUBLE, Emitter

_ROWS, _COLUMNS = range(2)
_GROUP = 4  # lines that are read side by side
_LINE = 64  # bytes in a cache line
_LEAD = {_ROWS: 2048, _COLUMNS: 8192}  # bytes by which prefetching runs ahead, along each axis


class _Operands(NamedTuple):
    X: Any
    start: Any
    centre: Any
    factor: Any
    given: Any
    out: Any


class _Walk:
    """Emits a product that sums over one axis, with vectors of `lanes` cells along the same axis or the other."""

    def __init__(self, code: Emitter, operands: _Operands, summed: int, along: int, lanes: int) -> None:
        self._code = code
        self._builder = code.builder
        self._operands = operands
        self._summed = summed
        self._along = along
        self._lanes = lanes
        self._apply = code.builder.fadd if summed == _ROWS else code.builder.fsub
        self._zeros = ir.VectorType(DOUBLE, lanes)(None)
        lengths = code.length(operands.given), code.length(operands.out)
        length, self._n_lines = lengths if along == summed else lengths[::-1]
        self._n_whole = code.builder.and_(length, length.type(-lanes))
        self._n_rest = code.builder.sub(length, self._n_whole)
        counting = ir.VectorType(length.type, lanes)(list(range(lanes)))
        self._rest_mask = code.builder.icmp_signed("<", counting, code.spread(self._n_rest, lanes))

    def emit(self) -> None:
        if self._along == self._summed:
            self._sum_each_line()
        else:
            self._sum_across_lines()

    def _sum_each_line(self) -> None:
        code = self._code
        builder = self._builder
        for lines in self._groups():
            sums = [cgutils.alloca_once_value(builder, self._zeros) for _ in lines]
            for position, mask in self._positions():
                given = code.load(code.address(self._operands.given, position), self._lanes, mask)
                for total, cells in zip(sums, self._cells(lines, position, mask), strict=True):
                    builder.store(self._add_product(builder.load(total), cells, given), total)
            totals = code.lane_sums([builder.load(total) for total in sums] * (_GROUP // len(lines)))
            if len(lines) == _GROUP:
                self._put(totals, lines[0])
            else:  # as a scalar, because LLVM can crash on a shuffle to one lane
                target = code.address(self._operands.out, lines[0])
                total = builder.extract_element(totals, lines[0].type(0))
                builder.store(self._apply(builder.load(target), total), target)

    def _sum_across_lines(self) -> None:
        builder = self._builder
        rest = cgutils.alloca_once_value(builder, self._zeros)  # stored only once, because masked stores are slow
        for lines in self._groups():
            givens = [self._repeated(self._operands.given, line) for line in lines]
            for position, mask in self._positions():
                total = self._zeros
                for cells, given in zip(self._cells(lines, position, mask), givens, strict=True):
                    total = self._add_product(total, cells, given)
                if mask is None:
                    self._put(total, position)
                else:
                    builder.store(builder.fadd(builder.load(rest), total), rest)
        self._put(builder.load(rest), self._n_whole, self._rest_mask)

    def _groups(self) -> Iterator[list[Any]]:
        """The bodies of two loops: over whole groups of lines, and over the last few."""
        index = self._n_lines.type
        n_grouped = self._builder.and_(self._n_lines, index(-_GROUP))
        for first, stop, size in (index(0), n_grouped, _GROUP), (n_grouped, self._n_lines, 1):
            for line in self._code.loop(first, stop, size):
                yield [self._code.plus(line, k) for k in range(size)]

    def _positions(self) -> Iterator[tuple[Any, Any]]:
        """The body of the loop over a line's whole vectors, and then that for the rest, with its mask."""
        zero = self._n_whole.type(0)
        for position in self._code.loop(zero, self._n_whole, self._lanes):
            yield position, None
        with self._builder.if_then(self._builder.icmp_signed(">", self._n_rest, zero)):
            yield self._n_whole, self._rest_mask

    def _cells(self, lines: list[Any], position: Any, mask: Any) -> Iterator[Any]:
        code = self._code
        builder = self._builder
        X, start, centre, factor, *_ = self._operands
        if centre is not None:  # all else finds its rows in the cache
            self._prefetch(lines, position)
        for line in lines:
            row, column = (line, position) if self._along == _COLUMNS else (position, line)
            cells = code.load(code.address(X, builder.add(start, row), column), self._lanes, mask)
            if centre is not None:
                shift, scale = (self._of_columns(vector, column, mask) for vector in (centre, factor))
                cells = builder.fmul(builder.fsub(cells, shift), scale)
            yield cells

    def _prefetch(self, lines: list[Any], position: Any) -> None:
        """A group's rows are fetched as one run, since interleaved requests within a page are a third slower.

        A gradient mostly finds its rows in the cache, and would leave the memory idle. So it fetches as many again.
        """
        code = self._code
        builder = self._builder
        X, start, _, _, given, _ = self._operands
        lead = _LEAD[self._along]
        if self._summed == _ROWS:
            start = builder.add(start, code.length(given))
            lead = 0
        if self._along == _ROWS:
            addresses = [code.address(X, builder.add(start, position), line) for line in lines]
        else:
            first = builder.mul(position, position.type(len(lines)))
            cells = range(0, len(lines) * self._lanes, _LINE // code.item_size(X).constant)
            addresses = [code.address(X, builder.add(start, lines[0]), code.plus(first, k)) for k in cells]
        for address in addresses:
            code.prefetch(code.plus(builder.ptrtoint(address, position.type), lead))

    def _of_columns(self, vector: Any, column: Any, mask: Any) -> Any:
        if self._along == _ROWS:
            return self._repeated(vector, column)
        return self._code.load(self._code.address(vector, column), self._lanes, mask)

    def _repeated(self, vector: Any, index: Any) -> Any:
        return self._code.spread(self._builder.load(self._code.address(vector, index)), self._lanes)

    def _add_product(self, total: Any, cells: Any, given: Any) -> Any:
        if self._summed == _ROWS:  # 0 times infinity is NaN
            cells = self._builder.select(self._builder.fcmp_unordered("!=", given, self._zeros), cells, self._zeros)
        return self._code.multiply_add(cells, given, total)

    def _put(self, sums: Any, index: Any, mask: Any = None) -> None:
        target = self._code.address(self._operands.out, index)
        self._code.store(self._apply(self._code.load(target, sums.type.count, mask), sums), target, mask)


def _emit_product(code: Emitter, operands: _Operands, summed: int) -> None:
    """Choose the walk by the layout that X's type gives, or else by its strides."""
    builder = code.builder
    X = operands.X
    if (layout := code.layout(X)) != "A":
        _Walk(code, operands, summed, _COLUMNS if layout == "C" else _ROWS, LANES).emit()
        return
    done = builder.append_basic_block()
    for along in _COLUMNS, _ROWS:
        with builder.if_then(builder.icmp_signed("==", code.stride(X, along), code.item_size(X))):
            _Walk(code, operands, summed, along, LANES).emit()
            builder.branch(done)
    _Walk(code, operands, summed, _COLUMNS, 1).emit()
    builder.branch(done)
    builder.position_at_end(done)


def subtract_product(code: Emitter, *operands: Any) -> None:
    _emit_product(code, _Operands(*operands), _COLUMNS)


def add_gradient(code: Emitter, *operands: Any) -> None:
    _emit_product(code, _Operands(*operands), _ROWS)
