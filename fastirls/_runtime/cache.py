"""The kernels' disk cache. It builds on private classes of Numba's, so `jit` does without it if they change."""

import contextlib
import functools
import hashlib
import importlib.util
import inspect
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import FunctionCache

# Numba's places for a cache: NUMBA_CACHE_DIR, beside the source, and the user's cache folder.
_CHOSEN, _IN_TREE, _USER_WIDE = FunctionCache._impl_class._locator_classes[:3]
_RELATIVE_IMPORT = re.compile(r"^ *from (\.[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@functools.cache
def _source_and_imports(name: str) -> tuple[str, list[str]]:
    """A digest of a module's source, and the modules of its own package that it may import."""
    module: Any = sys.modules[name]
    source = module.__spec__.loader.get_source(name)  # the loader reads from a zip file too
    imported = []
    for relative, members in _RELATIVE_IMPORT.findall(source):
        parent = importlib.util.resolve_name(relative, module.__spec__.parent)
        imported += [parent, *(f"{parent}.{member}" for member in re.findall(r"\w+", members))]
    return _digest(source), imported


@functools.cache
def _generation(*modules: str) -> str:
    """A digest of the sources and versions that shape these modules' kernels. Numba's own key misses callees."""
    reached = list(modules)
    for each in reached:
        imported = dict.fromkeys(_source_and_imports(each)[1])
        reached += [other for other in imported if other in sys.modules and other not in reached]
    sources = [_source_and_imports(each)[0] for each in sorted(reached)]
    return _digest(repr((sources, numba.__version__, llvmlite.__version__, np.__version__)))


def _read_only_folders(function: Callable[..., Any]) -> list[Path]:
    """The places that Numba passes over because it cannot write there. An image may have filled one."""
    locators = [_CHOSEN] * bool(numba.config.CACHE_DIR) + [_IN_TREE, _USER_WIDE]
    folders = [Path(locator(function, inspect.getfile(function)).get_cache_path()) for locator in locators]
    return [folder for folder in folders if not os.access(folder, os.W_OK)]


class _CheckedFiles:
    """One checksummed file per entry, named by its key: there is no index for two writers to break."""

    def __init__(self, folder: str, function: Callable[..., Any]) -> None:
        self._folder = Path(folder)
        modules = function.__module__, *getattr(function, "callees", ())
        self._module = "+".join(name.rpartition(".")[2] for name in modules)
        self._function = function
        self._python = f"py{sys.version_info.major}{sys.version_info.minor}"
        # Taken on import: by the first call, an upgrade may have replaced the files.
        self._generation = _generation(*modules)

    def _name(self, key: object) -> str:
        entry = _digest(f"{key}{numba.config.BOUNDSCHECK}")
        return f"{self._module}.{self._function.__name__}.{self._python}.{self._generation}.{entry}.nbc"

    def load(self, key: object) -> object:
        for folder in self._folder, *_read_only_folders(self._function):
            with contextlib.suppress(OSError):
                stored = (folder / self._name(key)).read_bytes()
                checksum = stored[:32]
                payload = stored[32:]
                if hashlib.sha256(payload).digest() == checksum:
                    return pickle.loads(payload)
        return None

    def save(self, key: object, entry: object) -> None:
        payload = serialize.dumps(entry)
        draft = self._folder / f"{uuid.uuid4().hex}.tmp"
        try:
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(self._folder / self._name(key))
        finally:
            draft.unlink(missing_ok=True)
        self._remove_outdated()

    def _remove_outdated(self) -> None:
        for path in self._folder.glob(f"{self._module}.*.{self._python}.*.nbc"):
            if self._generation not in path.name:
                path.unlink(missing_ok=True)


class _Unwritable(_IN_TREE):  # type: ignore[misc, valid-type]
    """The last resort. Without one, Numba refuses to read a cache when it has nowhere to write."""

    def ensure_cache_path(self) -> None:
        pass


class _Reader(FunctionCache._impl_class):
    _locator_classes = (*FunctionCache._impl_class._locator_classes, _Unwritable)


class ForgivingCache(FunctionCache):
    """A missing, damaged or unwritable entry is a miss, never an error."""

    _impl_class = _Reader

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
