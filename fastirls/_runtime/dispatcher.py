"""Kernels that take their machine code from the bundle. Every private name of Numba's that the bundle needs is here."""

import contextlib
import ctypes
import functools
import json
import pkgutil
import types
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from numba import _dynfunc
from numba.core import event, pythonapi
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import _nrt_python

from .bundle import Entry, entry_name, read_entry, write_entry
from .notice import CompileNotice
from .sources import modules_of, sources_digest

_constants: dict[bytes, Any] = {}  # the classes and exceptions that object code uses, by the text that it holds

# Numba would keep those as pickles, and load them with these two functions. The first runs whenever an array is
# returned. It has no Python frame, in which ctypes would swallow a Ctrl-C.
_STAND_INS = {
    "numba_unpickle": ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p)(_constants.__getitem__),
    "numba_runtime_build_excinfo_struct": ctypes.PYFUNCTYPE(*[ctypes.py_object] * 3)(
        lambda text, values: (_constants[text[:-1]][0], values, None)
    ),
}


class Kernel(CPUDispatcher):
    """Answers Python from the bundle if it can. Compiled callers inline a kernel, so they need its source compiled."""

    def __init__(self, function: Any, **options: Any) -> None:
        super().__init__(function, **options)
        self.name = f"{function.__module__}.{function.__name__}"
        # Taken on import: by the first call, an upgrade may have replaced the files.
        self._sources = sources_digest(*modules_of(function))
        self._served: dict[tuple[Any, ...], Any] = {}

    def __reduce__(self) -> str:
        """By name, so that a Dask worker takes its own. Numba would send the source, to be compiled there."""
        return str(self.py_func.__qualname__)

    def widened(self, kinds: tuple[Any, ...]) -> tuple[Any, ...]:
        """The signature that serves these types. An annotation such as `ReadOnly` makes it serve others too."""
        names = self.__code__.co_varnames
        notes = (getattr(self.py_func.__annotations__.get(name), "__metadata__", None) for name in names)
        return tuple(
            kind.copy(**note[0]) if note else numba.types.unliteral(kind)
            for kind, note in zip(kinds, notes, strict=False)
        )

    def compile(self, kinds: tuple[Any, ...]) -> Any:
        return super().compile(self.widened(kinds))

    def entry_name(self, kinds: tuple[Any, ...]) -> str:
        return entry_name(self.name, self._sources, self.widened(kinds))

    def find(self, kinds: tuple[Any, ...]) -> Any:
        """The function that Python calls for these types."""
        with contextlib.suppress(Exception):  # whatever is wrong with the bundle costs only time
            return link(self.entry_name(kinds))
        with event.install_listener("numba:compile", CompileNotice()):
            return self.compile(kinds)

    def export(self, kinds: tuple[Any, ...]) -> str:
        """Put a signature into the bundle, unless it is there, and return its name. Call `prepare_export` first."""
        name = self.entry_name(kinds)
        if read_entry(name) is None:
            self.compile(kinds)
            write_entry(name, _entry_of(self.overloads[self.widened(kinds)]))
        return name

    def add_overload(self, result: Any) -> None:
        """Only `_compile_for_args` fills the table of calls. With two matches there, each call would come to it."""
        self.overloads[tuple(result.signature.args)] = result

    @global_compiler_lock
    def _compile_for_args(self, *arguments: Any) -> Any:
        """Numba calls this when Python passes types that are not in the table."""
        kinds = tuple(map(numba.typeof, arguments))
        if kinds not in self._served:
            self._served[kinds] = self.find(kinds)
            with contextlib.suppress(AttributeError, TypeError):  # if the table has changed, calls are only slower
                self._insert([kind._code for kind in kinds], self._served[kinds], False)
        return self._served[kinds]


@functools.cache
def link(name: str) -> Callable[..., Any]:
    """An entry's code as a function. Each has its own engine, so that no two symbols can clash."""
    entry = read_entry(name)
    if entry is None:
        raise LookupError(f"the bundle lacks {name}")
    _add_runtime_symbols()
    if missing := [symbol for symbol in entry.needs if not llvm.address_of_symbol(symbol)]:
        raise LookupError(f"{name} needs {missing}")  # LLVM would end the process
    _constants.update({text.encode(): _from_json(text) for text in entry.constants})
    module = llvm.parse_assembly("\n".join(f"declare void @{symbol}()" for symbol in _STAND_INS))
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(module, machine)
    for symbol, function in _STAND_INS.items():
        engine.add_global_mapping(module.get_function(symbol), ctypes.cast(function, ctypes.c_void_p).value)
    engine.add_object_file(llvm.ObjectFileRef.from_data(entry.code))
    engine.finalize_object()
    environment = _dynfunc.Environment({})
    environment.consts.extend(map(np.dtype, entry.dtypes))
    for symbol in entry.environments:
        ctypes.c_void_p.from_address(engine.get_global_value_address(symbol)).value = id(environment)
    return _dynfunc.make_function(numba, name, "", engine.get_function_address(entry.wrapper), environment, (engine,))


@functools.cache
def _add_runtime_symbols() -> None:
    """Numba adds these only when it first compiles."""
    for name, address in _nrt_python.c_helpers.items():
        llvm.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


def prepare_export() -> None:
    """Have Numba write JSON into machine code in place of pickles. Only `link` can run what it compiles from now on."""
    from .cache import ForgivingCache  # not above, because a Numba that breaks the cache need not break the bundle

    pythonapi.serialize = types.SimpleNamespace(dumps=_to_json)
    ForgivingCache.load_overload = ForgivingCache.save_overload = lambda *_: None  # type: ignore[assignment, method-assign]


def _to_json(constant: Any) -> bytes:
    """A class, or an exception's class, arguments and place. The place is dropped: it is a path on this machine."""
    kind, arguments, _ = constant if isinstance(constant, tuple) else (constant, None, None)
    text = json.dumps([f"{kind.__module__}:{kind.__qualname__}", arguments], default=str).encode()
    _constants[text] = constant
    return text + b"\0"


def _from_json(text: str) -> Any:
    name, arguments = json.loads(text)
    kind = pkgutil.resolve_name(name)
    return kind if arguments is None else (kind, tuple(arguments), None)


def _entry_of(result: Any) -> Entry:
    code = result.library._get_compiled_object()
    module = result.library._final_module
    symbols = [*module.functions, *module.global_variables]
    dtypes = [dtype.str for dtype in result.environment.consts]
    if dtypes != result.environment.consts or result.library.has_dynamic_globals:
        raise TypeError(f"{result.fndesc.qualname} returns records or holds an address, so it cannot be bundled")
    return Entry(
        code,
        wrapper=result.fndesc.llvm_cpython_wrapper_name,
        needs=[each.name for each in symbols if each.is_declaration and not each.name.startswith("llvm.")],
        environments=[each.name for each in symbols if each.name.startswith("_ZN08NumbaEnv")],
        dtypes=dtypes,
        constants=[text.decode() for text in _constants if text in code],
    )
