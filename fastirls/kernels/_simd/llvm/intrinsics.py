"""From the code that an emitter writes to a function that kernels can call."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from ...._runtime.numba_internals import cgutils, target_context
from . import narrow, register_blocks, small_blocks, streams
from .emitter import Emitter

_EMITTERS: dict[str, Callable[..., None]] = {
    "prefetch": register_blocks.prefetch,
    "add_products": register_blocks.add_products,
    "pack_patch": register_blocks.pack_patch,
    "add_block": register_blocks.add_block,
    "add_gram_block": small_blocks.add_gram_block,
    "count_smaller": small_blocks.count_smaller,
    "subtract_product": streams.subtract_product,
    "add_gradient": streams.add_gradient,
    "add_outer_products": narrow.add_outer_products,
    "compare_keys": narrow.compare_keys,
    "list_set_bits": narrow.list_set_bits,
}


def _generate(name: str, context: Any, builder: Any, signature: Any, packed: Any) -> Any:
    code = Emitter(context, builder, signature.args[0], cgutils.unpack_tuple(builder, packed[0]))
    _EMITTERS[name](code, *code.arguments)
    return context.get_dummy_value()


def _signature(kinds: tuple[Any, ...]) -> Any:
    return types.void(types.StarArgTuple.from_types(kinds))


def rehearse(name: str, kinds: tuple[Any, ...]) -> None:
    """Write the code into a module of its own and have LLVM verify it. Raises if Numba or LLVM has changed too much.

    Once code is being written into a kernel, it is too late to choose the plain function.
    """
    context = target_context()
    signature = _signature(kinds)
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [context.get_value_type(signature.args[0])]), name)
    builder = ir.IRBuilder(function.append_basic_block())
    _generate(name, context, builder, signature, function.args)
    builder.ret_void()
    binding.parse_assembly(str(module)).verify()


def new_intrinsic(name: str, applies: Callable[[tuple[Any, ...]], bool]) -> Any:
    """The vector code called `name`, for the argument types that `applies` accepts."""

    def typed(_context: Any, *kinds: Any) -> Any:
        return (_signature(kinds), functools.partial(_generate, name)) if applies(kinds) else None

    typed.__name__ = name
    return intrinsic(typed)
