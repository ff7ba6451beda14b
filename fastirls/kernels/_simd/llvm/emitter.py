"""The few LLVM idioms that the intrinsics share."""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types

from ...._runtime.numba_internals import cgutils

DOUBLE = ir.DoubleType()
_INDEX = ir.IntType(32)


class Emitter:
    """Writes the code of one call. `arguments` are its arrays, its integers as `intp`, and None for None."""

    def __init__(self, context: Any, builder: Any, kinds: Any, arguments: Any) -> None:
        self.context = context
        self.builder = builder
        self.arguments = [self._unpack(*each) for each in zip(kinds, arguments, strict=True)]

    def _unpack(self, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            return self.context.make_array(kind)(self.context, self.builder, value)
        return None if kind == types.none else self.context.cast(self.builder, value, kind, types.intp)

    def plus(self, index: Any, offset: int) -> Any:
        return self.builder.add(index, index.type(offset))

    def length(self, array: Any, axis: int = 0) -> Any:
        return self.builder.extract_value(array.shape, axis)

    def layout(self, array: Any) -> str:
        """As Numba types it: C, F, or A for any."""
        return str(array._fe_type.layout)

    def stride(self, array: Any, axis: int) -> Any:
        """In bytes. A constant where the array's type says so, which spares a multiplication."""
        if (self.layout(array), axis) in (("C", array._fe_type.ndim - 1), ("F", 0)):
            return self.item_size(array)
        return self.builder.extract_value(array.strides, axis)

    def item_size(self, array: Any) -> Any:
        return self.context.get_constant(types.intp, self.context.get_abi_sizeof(array.data.type.pointee))

    def address(self, array: Any, *indices: Any) -> Any:
        builder = self.builder
        start = builder.bitcast(array.data, cgutils.voidptr_t)
        for axis, index in enumerate(indices):
            start = builder.gep(start, [builder.mul(index, self.stride(array, axis))])
        return builder.bitcast(start, array.data.type)

    def as_vector(self, address: Any, lanes: int) -> Any:
        return self.builder.bitcast(address, ir.VectorType(address.type.pointee, lanes).as_pointer())

    def load(self, address: Any, lanes: int, mask: Any = None) -> Any:
        """As doubles. Lanes outside the mask are 0, and their memory is not touched."""
        pointer = self.as_vector(address, lanes)
        wide = ir.VectorType(DOUBLE, lanes)
        if mask is None:
            value = self.builder.load(pointer, align=1)
        else:
            kind = ir.VectorType(address.type.pointee, lanes)
            name = f"llvm.masked.load.v{lanes}{kind.element.intrinsic_name}.p0"
            value = self.call(name, kind, pointer, _INDEX(1), mask, kind(None))
        return value if value.type == wide else self.builder.fpext(value, wide)

    def store(self, value: Any, address: Any, mask: Any = None) -> None:
        pointer = self.as_vector(address, value.type.count)
        if mask is None:
            self.builder.store(value, pointer, align=8)
        else:
            self.call(f"llvm.masked.store.v{value.type.count}f64.p0", ir.VoidType(), value, pointer, _INDEX(8), mask)

    def spread(self, value: Any, lanes: int) -> Any:
        vector = self.builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INDEX(0))
        return self.pick(vector, vector, [0] * lanes)

    def multiply_add(self, first: Any, second: Any, total: Any) -> Any:
        return self.call(f"llvm.fmuladd.v{total.type.count}f64", total.type, first, second, total)

    def prefetch(self, address: Any) -> None:
        """`address` is an integer."""
        pointer = self.builder.inttoptr(address, cgutils.voidptr_t)
        read = 0
        second_level = 2
        data = 1
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, *map(_INDEX, (read, second_level, data)))

    def pick(self, first: Any, second: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(lanes))(lanes))

    def call(self, name: str, returns: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(returns, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def loop(self, start: Any, stop: Any, step: int) -> Iterator[Any]:
        """Yields the counter once, for the body. Unrolled, as LLVM likes on Zen 4, sums would spill to memory."""
        with cgutils.for_range_slice(self.builder, start, stop, start.type(step)) as (counter, _):
            yield counter
            latch = self.builder.block
        module = self.builder.module
        hint = module.add_metadata(["llvm.loop.unroll.disable"])
        loop = ir.MDValue(module, [], name=str(len(module.metadata)))
        loop.operands = loop, hint  # a loop's metadata begins with itself
        latch.terminator.set_metadata("llvm.loop", loop)

    def lane_sums(self, vectors: list[Any]) -> Any:
        """One vector of the lane totals of four."""
        width = vectors[0].type.count
        add = self.builder.fadd
        pick = self.pick
        even = list(range(0, width, 2))
        if width == 1:
            return pick(pick(vectors[0], vectors[1], [0, 1]), pick(vectors[2], vectors[3], [0, 1]), [0, 1, 2, 3])

        def pair_up(first: Any, second: Any) -> Any:
            lanes = [lane for k in even for lane in (k, width + k)]
            return add(pick(first, second, lanes), pick(first, second, [lane + 1 for lane in lanes]))

        low = pair_up(*vectors[:2])
        high = pair_up(*vectors[2:])
        total, *others = (pick(low, high, [k, k + 1, width + k, width + k + 1]) for k in even)
        for other in others:
            total = add(total, other)
        return total
