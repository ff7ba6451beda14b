"""Kernels that take their machine code from the bundle."""

import contextlib
import ctypes
import functools
import json
import pkgutil
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core import event

from .bundle import Entry, entry_name, read_entry, write_entry
from .notice import CompileNotice
from .numba_internals import Dispatcher, add_runtime_symbols, constant_readers, python_function, write_constants_with
from .sources import modules_of, sources_digest

_constants: dict[bytes, Any] = {}  # the classes and exceptions that object code uses, by the text that it holds
_STAND_INS = constant_readers(_constants)


class Kernel(Dispatcher):
    """Answers Python from the bundle if it can. Compiled callers inline a kernel, so they need its source compiled."""

    def __init__(self, plain: Any) -> None:
        super().__init__(plain)
        self.name = f"{self.py_func.__module__}.{self.py_func.__name__}"
        # Taken on import: by the first call, an upgrade may have replaced the files.
        self._sources = sources_digest(*modules_of(self.py_func))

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
            compiled = self.object_code(self.widened(kinds))
            write_entry(name, Entry(compiled, [text.decode() for text in _constants if text in compiled.code]))
        return name


@functools.cache
def link(name: str) -> Any:
    """An entry's code as a function. Each has its own engine, so that no two symbols can clash."""
    entry = read_entry(name)
    if entry is None:
        raise LookupError(f"the bundle lacks {name}")
    add_runtime_symbols()
    if missing := [symbol for symbol in entry.compiled.needs if not llvm.address_of_symbol(symbol)]:
        raise LookupError(f"{name} needs {missing}")  # LLVM would end the process
    _constants.update({text.encode(): _from_json(text) for text in entry.constants})
    module = llvm.parse_assembly("\n".join(f"declare void @{symbol}()" for symbol in _STAND_INS))
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(module, machine)
    for symbol, function in _STAND_INS.items():
        engine.add_global_mapping(module.get_function(symbol), ctypes.cast(function, ctypes.c_void_p).value)
    engine.add_object_file(llvm.ObjectFileRef.from_data(entry.compiled.code))
    engine.finalize_object()
    return python_function(name, engine, entry.compiled)


def prepare_export() -> None:
    """Have Numba write JSON into machine code in place of pickles. Only `link` can run what it compiles from now on."""
    write_constants_with(_to_json)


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
