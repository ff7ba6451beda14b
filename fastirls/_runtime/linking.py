"""The compilers of kernels and helpers. They build on private classes of Numba's.

Numba optimises every function and turns it into machine code, and then does both again inside each of its callers.
A helper only ever runs inside a kernel, so that work is left to the kernel, which does it once.
"""

from typing import Any

from numba import NumbaError
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _WideVectors(JITCodeLibrary):
    """Code whose loops may use AVX-512 where there is any. On Intel's processors LLVM would stop at 256 bits."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration:
                set.add(function.attributes, '"prefer-vector-width"="512"')  # llvmlite's own `add` does not know it
        super().add_ir_module(module)


class _LinkedOnly(_WideVectors):
    """Code that other libraries link in, and that is never run as it is."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(Compiler):
    """Falls back on Numba's own way if its classes have changed."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._arguments = arguments

    def compile_extra(self, function: Any) -> Any:
        try:
            return self._compile_own_way(function)
        except NumbaError:
            raise
        except Exception:
            return Compiler(*self._arguments).compile_extra(function)

    def _compile_own_way(self, function: Any) -> Any:
        self.state.library = _WideVectors(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class HelperCompiler(KernelCompiler):
    """Stops before the costly steps."""

    def _compile_own_way(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.library = _LinkedOnly(context.codegen(), function.__qualname__)
        self.state.flags = self.state.flags.copy()
        self.state.flags.no_compile = True
        result = Compiler.compile_extra(self, function)
        key = [].clear  # Numba files a function under its entry point, which must be a built-in method of its own
        context.insert_user_function(key, result.fndesc, [result.library])
        return result._replace(entry_point=key)
