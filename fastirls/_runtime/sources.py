"""Digests of the source that machine code was made from. Numba's own key misses changes in a kernel's callees."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import sys
from typing import Any

_RELATIVE_IMPORT = re.compile(r"^ *from (\.[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


@functools.cache
def _read(module: str) -> tuple[str, str]:
    """A module's source, and the package that its imports start from. Both are empty if there is no such module."""
    top, *below = module.split(".")
    spec: Any = sys.modules[top].__spec__
    stem = os.path.join(*spec.submodule_search_locations, *below)
    for path, package in (f"{stem}.py", module.rpartition(".")[0]), (os.path.join(stem, "__init__.py"), module):
        with contextlib.suppress(OSError):
            return spec.loader.get_data(path).decode(), package  # the loader reads from a zip file too
    return "", ""


@functools.cache
def _digest_and_imports(module: str) -> tuple[str, list[str]]:
    source, package = _read(module)
    imported = []
    for relative, members in _RELATIVE_IMPORT.findall(source):
        parent = importlib.util.resolve_name(relative, package)
        imported.append(parent)
        if _read(parent)[1] == parent:  # a package, whose members may be modules
            imported += [f"{parent}.{member}" for member in re.findall(r"\w+", members)]
    return digest(source), imported


def modules_of(function: Any) -> list[str]:
    """A `specialised` function has several."""
    return [part.__module__ for part in getattr(function, "parts", [function])]


@functools.cache
def sources_digest(*modules: str) -> str:
    """Of these modules, and of all that they import from their own package, whether or not it is loaded."""
    if not all(_read(module)[0] for module in modules):
        raise FileNotFoundError(f"there is no source for {modules}")
    reached = list(modules)
    for module in reached:
        reached += {*_digest_and_imports(module)[1]}.difference(reached)
    return digest([_digest_and_imports(module)[0] for module in sorted(reached)])
