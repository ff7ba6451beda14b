"""The bundle: object code that was compiled ahead of time, in one file for each signature of a kernel."""

import json
import platform
import sys
import sysconfig
from pathlib import Path
from typing import Any, NamedTuple

import numba

from .checksums import read_checked, write_checked
from .numba_internals import ObjectCode
from .sources import digest
from .target import HOST, level_of

# Object code calls private C functions of Numba's. They agree in these releases; any other takes only its own code.
_OLDEST_TRIED = 0, 61
_NEWEST_TRIED = 0, 68
_NUMBA_ABI = "tried" if _OLDEST_TRIED <= numba.version_info.short <= _NEWEST_TRIED else numba.__version__
_PYTHON_ABI = sys.platform, platform.machine(), bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
LEVEL = level_of(HOST)

_CHOSEN = [Path(numba.config.CACHE_DIR, "fastirls_bundle")] if numba.config.CACHE_DIR else []
FOLDERS = [*_CHOSEN, Path(__file__).parents[1] / "_bundle"]  # all are read, and the first is written


class Entry(NamedTuple):
    compiled: ObjectCode
    constants: list[str]  # the classes and exceptions that it uses, each as JSON


def entry_name(kernel: str, sources: str, kinds: tuple[Any, ...]) -> str:
    """Whatever would make the code wrong for this process changes the name."""
    setting = LEVEL, _NUMBA_ABI, _PYTHON_ABI, bool(numba.config.BOUNDSCHECK)
    return f"{LEVEL.cpu}/{kernel}.{sources}.{digest((setting, [str(kind) for kind in kinds]))}.bin"


def read_entry(name: str) -> Entry | None:
    for folder in FOLDERS:
        if payload := read_checked(folder / name):
            fields, code = payload.split(b"\n", 1)
            *linking, constants = json.loads(fields)
            return Entry(ObjectCode(code, *linking), constants)
    return None


def write_entry(name: str, entry: Entry) -> None:
    """Also removes the kernel's entries that were made from other sources."""
    path = FOLDERS[0] / name
    path.parent.mkdir(parents=True, exist_ok=True)
    code, *linking = entry.compiled
    write_checked(path, json.dumps([*linking, entry.constants]).encode() + b"\n" + code)
    kernel, sources, *_ = path.name.rsplit(".", 3)
    for other in path.parent.glob(f"{kernel}.*"):
        if sources not in other.name:
            other.unlink(missing_ok=True)
