"""The disk cache of what the JIT compiles."""

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from .checksums import read_checked, write_checked
from .numba_internals import pickled
from .sources import digest, modules_of, sources_digest


class CheckedFiles:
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
        write_checked(self._path(key), pickled(entry))
        for path in self._folder.glob(f"{self._module}.*.{self._python}.*.nbc"):
            if self._generation not in path.name:
                path.unlink(missing_ok=True)
