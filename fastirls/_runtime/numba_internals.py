"""Every private name of Numba's that fastirls uses: for its compiler, its dispatcher, its disk cache and object code.

Each is looked up by itself, so a Numba that moves one costs only the time that this one saves.
"""

import contextlib
import ctypes
import functools
import types
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding as llvm


class _Moved:
    """Stands for a class or a module that is gone, and fails only when it is used."""

    def __init__(self, *_: Any, **__: Any) -> None:
        raise ImportError(f"Numba has moved the base of {type(self).__name__}")


def _find(name: str) -> Any:
    try:
        return resolve_name(name)
    except (ImportError, AttributeError):
        return _Moved


cgutils = _find("numba.core.cgutils")
_Compiler: Any = _find("numba.core.compiler:Compiler")
_CodeLibrary: Any = _find("numba.core.codegen:JITCodeLibrary")
_Dispatcher: Any = _find("numba.core.registry:CPUDispatcher")
_FunctionCache: Any = _find("numba.core.caching:FunctionCache")
_Options = _find("numba.core.cpu:CPUTargetOptions")


def target_context() -> Any:
    return resolve_name("numba.core.registry:cpu_target").target_context


def _known(**options: bool) -> dict[str, Any]:
    return {name: value for name, value in options.items() if hasattr(_Options, name)}


class _WideVectors(_CodeLibrary):
    """Code whose loops may use AVX-512 where there is any. On Intel's processors LLVM would stop at 256 bits."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration:
                set.add(function.attributes, '"prefer-vector-width"="512"')  # llvmlite's own `add` does not know it
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        """An array is seven arguments. LLVM drops the unused ones only from functions that no other module can call.

        Those must be private: the JIT would still give an internal one, by its name, to code that is compiled later.
        """
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr and not function.name.startswith("NRT_"):
                function.linkage = llvm.Linkage.private
        super()._optimize_final_module()


class _LinkedOnly(_WideVectors):
    """Code that other libraries link in, and that is never run as it is."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelCompiler(_Compiler):
    """Falls back on Numba's own way if its classes have changed."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._arguments = arguments

    def compile_extra(self, function: Any) -> Any:
        try:
            return self._compile_own_way(function)
        except numba.NumbaError:
            raise
        except Exception:
            return _Compiler(*self._arguments).compile_extra(function)

    def _compile_own_way(self, function: Any) -> Any:
        self.state.library = _WideVectors(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _HelperCompiler(_KernelCompiler):
    """Numba optimises every function and turns it into machine code, and then does both again inside each caller.

    A helper only ever runs inside a kernel, so that work is left to the kernel, which does it once.
    """

    def _compile_own_way(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.library = _LinkedOnly(context.codegen(), function.__qualname__)
        self.state.flags = self.state.flags.copy()
        self.state.flags.no_compile = True
        result = _Compiler.compile_extra(self, function)
        key = [].clear  # Numba files a function under its entry point, which must be a built-in method of its own
        context.insert_user_function(key, result.fndesc, [result.library])
        return result._replace(entry_point=key)


# Options for `njit`.
COUNTING = _known(_nrt=True)  # of references; a function would otherwise do as its caller does
NOT_COUNTING = _known(_nrt=False)
UNWRAPPED = _known(no_cpython_wrapper=True, no_cfunc_wrapper=True)
KERNEL_COMPILER = {} if _Compiler is _Moved else {"pipeline_class": _KernelCompiler}
AS_KERNEL = _known(no_cfunc_wrapper=True) | COUNTING | KERNEL_COMPILER
AS_HELPER = UNWRAPPED | ({} if _Compiler is _Moved else {"pipeline_class": _HelperCompiler})


class ObjectCode(NamedTuple):
    """An object file, and what linking it takes."""

    code: bytes
    wrapper: str  # the symbol that Python calls
    needs: list[str]  # the symbols that it leaves undefined
    environments: list[str]  # the symbols through which it finds `dtypes`
    dtypes: list[str]  # of the arrays that it returns


class Dispatcher(_Dispatcher):
    """Asks its own `find` for the function that serves types which Python has not passed before."""

    find: Callable[[tuple[Any, ...]], Any]

    def __init__(self, plain: Any) -> None:
        """Take the place of what `njit` returned."""
        super().__init__(plain.py_func, targetoptions=plain.targetoptions, **KERNEL_COMPILER)
        self._lock = resolve_name("numba.core.compiler_lock:global_compiler_lock")
        self._served: dict[tuple[Any, ...], Any] = {}

    def add_overload(self, result: Any) -> None:
        """Only `_compile_for_args` fills the table of calls. With two matches there, each call would come to it."""
        self.overloads[tuple(result.signature.args)] = result

    def _compile_for_args(self, *arguments: Any) -> Any:
        """Numba calls this when Python passes types that are not in the table."""
        kinds = tuple(map(numba.typeof, arguments))
        with self._lock:
            if kinds not in self._served:
                self._served[kinds] = self.find(kinds)
                with contextlib.suppress(AttributeError, TypeError):  # if the table has changed, calls are only slower
                    self._insert([kind._code for kind in kinds], self._served[kinds], False)
        return self._served[kinds]

    def object_code(self, kinds: tuple[Any, ...]) -> ObjectCode:
        """Of a signature that has been compiled."""
        result = self.overloads[kinds]
        code = result.library._get_compiled_object()
        module = result.library._final_module
        symbols = [*module.functions, *module.global_variables]
        dtypes = [dtype.str for dtype in result.environment.consts]
        if dtypes != result.environment.consts or result.library.has_dynamic_globals:
            raise TypeError(f"{result.fndesc.qualname} returns records or holds an address, so it cannot be bundled")
        return ObjectCode(
            code,
            wrapper=result.fndesc.llvm_cpython_wrapper_name,
            needs=[each.name for each in symbols if each.is_declaration and not each.name.startswith("llvm.")],
            environments=[each.name for each in symbols if each.name.startswith("_ZN08NumbaEnv")],
            dtypes=dtypes,
        )


class _ForgivingCache(_FunctionCache):
    """A missing, damaged or unwritable entry is a miss, never an error."""

    def _index_key(self, signature: object, codegen: Any) -> object:
        """The files' names cover the code. Numba's key also pickles the closure, which differs in each process."""
        return signature, codegen.magic_tuple()

    def load_overload(self, signature: object, context: object) -> object:
        with contextlib.suppress(Exception):
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: object, entry: object) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, entry)


def cache_in(compiled: Any, files: Callable[[str, Any], Any]) -> None:
    """Keep what the JIT compiles in `files(folder, function)`, which must have `load` and `save`."""
    cache = _ForgivingCache(compiled.py_func)
    cache._cache_file = files(cache.cache_path, compiled.py_func)
    compiled._cache = cache


def pickled(entry: object) -> bytes:
    """An entry of that cache, which plain pickle cannot always write."""
    return bytes(resolve_name("numba.core.serialize:dumps")(entry))


def write_constants_with(dumps: Callable[[Any], bytes]) -> None:
    """Numba writes classes and exceptions into machine code as pickles. The disk cache must not mix the two kinds."""
    resolve_name("numba.core.pythonapi").serialize = types.SimpleNamespace(dumps=dumps)
    _ForgivingCache.load_overload = _ForgivingCache.save_overload = lambda *_: None  # type: ignore[assignment, method-assign]


def constant_readers(constants: dict[bytes, Any]) -> dict[str, Any]:
    """Stand-ins for the two C functions that would load those pickles, by their symbols.

    The first runs whenever an array is returned. It has no Python frame, in which ctypes would swallow a Ctrl-C.
    """
    return {
        "numba_unpickle": ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p)(constants.__getitem__),
        "numba_runtime_build_excinfo_struct": ctypes.PYFUNCTYPE(*[ctypes.py_object] * 3)(
            lambda text, values: (constants[text[:-1]][0], values, None)
        ),
    }


@functools.cache
def add_runtime_symbols() -> None:
    """Numba adds these only when it first compiles."""
    for name, address in resolve_name("numba.core.runtime._nrt_python:c_helpers").items():
        llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


def python_function(name: str, engine: Any, linked: ObjectCode) -> Any:
    """The wrapper of object code that this engine has linked."""
    dynfunc = resolve_name("numba._dynfunc")
    environment = dynfunc.Environment({})
    environment.consts.extend(map(np.dtype, linked.dtypes))
    for symbol in linked.environments:
        ctypes.c_void_p.from_address(engine.get_global_value_address(symbol)).value = id(environment)
    return dynfunc.make_function(numba, name, "", engine.get_function_address(linked.wrapper), environment, (engine,))
