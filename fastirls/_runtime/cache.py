"""The disk cache of what the JIT compiles. It builds on private classes of Numba's, so `jit` can do without it."""

import contextlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import FunctionCache

from .checksums import read_checked, write_checked
from .sources import digest, modules_of, sources_digest


class _CheckedFiles:
    """One checksummed file per entry, named by its key: there is no index for two writers to break."""

    def __init__(self, folder: str, function: Callable[..., Any]) -> None:
        self._folder = Path(folder)
        modules = modules_of(function)
        self._module = "+".join(name.rpartition(".")[2] for name in modules)
        self._function = function
        self._python = f"py{sys.version_info.major}{sys.version_info.minor}"
        # Taken on import: by the first call, an upgrade may have replaced the files.
        self._generation = digest((sources_digest(*modules), numba.__version__, llvmlite.__version__, np.__version__))

    def _path(self, key: object) -> Path:
        entry = digest((key, numba.config.BOUNDSCHECK))
        return self._folder / f"{self._module}.{self._function.__name__}.{self._python}.{self._generation}.{entry}.nbc"

    def load(self, key: object) -> object:
        payload = read_checked(self._path(key))
        return None if payload is None else pickle.loads(payload)

    def save(self, key: object, entry: object) -> None:
        write_checked(self._path(key), serialize.dumps(entry))
        for path in self._folder.glob(f"{self._module}.*.{self._python}.*.nbc"):
            if self._generation not in path.name:
                path.unlink(missing_ok=True)


class ForgivingCache(FunctionCache):
    """A missing, damaged or unwritable entry is a miss, never an error."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(self.cache_path, function)

    def _index_key(self, signature: object, codegen: Any) -> object:
        """The generation covers the code. Numba's key also pickles the closure, which differs in each process."""
        return signature, codegen.magic_tuple()

    def load_overload(self, signature: object, context: object) -> object:
        with contextlib.suppress(Exception):
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: object, entry: object) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, entry)
