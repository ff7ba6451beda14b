"""Builds the bundle on all cores. Workers make the calls, and add each signature that is missing as they meet it."""

import contextlib
import multiprocessing
import os
import pkgutil
import shutil
import sys
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numba

from .._runtime import bundle
from .._runtime.dispatcher import Kernel, link, prepare_export
from .._runtime.target import Target
from . import calls


class _Signature(NamedTuple):
    """What another process needs to compile it again."""

    parts: tuple[str, ...]  # the kernel's name; or a `specialised` factory's and its helpers'
    kinds: tuple[Any, ...]


_met: dict[str, _Signature] = {}  # in a worker, by the entry's name


def build(is_complete: bool, targets: Sequence[Target] = (bundle.LEVEL,)) -> list[str]:
    """Make the everyday entries, or all, and return their names. Entries that are up to date are kept."""
    signatures: dict[str, _Signature] = {}
    with _workers(bundle.LEVEL) as pool:
        for met in pool.map(_make_call, range(len(calls.COMPLETE if is_complete else calls.EVERYDAY))):
            signatures |= met
    if is_complete and (missed := _kernels_outside(list(signatures))):
        raise LookupError(f"no call in {calls.__name__} reaches {missed}; add one, or make each a `helper`")
    names: list[str] = []
    for target in targets:  # this processor may be unable to run their code, so the calls are not made again
        with _workers(target) as pool:
            names += pool.map(_export, [signatures[name] for name in sorted(signatures)], chunksize=8)
    return names


def _kernels_outside(names: list[str]) -> list[str]:
    modules = [module for name, module in sys.modules.items() if name.startswith("fastirls.")]
    kernels = {each.name for module in modules for each in vars(module).values() if isinstance(each, Kernel)}
    return sorted(kernel for kernel in kernels if not any(f"/{kernel}." in name for name in names))


@contextlib.contextmanager
def _workers(target: Target) -> Iterator[ProcessPoolExecutor]:
    """Numba reads its target on import. The user's other settings, such as NUMBA_OPT, must not shape the code."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {
        "NUMBA_CPU_NAME": target.cpu,
        "NUMBA_CPU_FEATURES": target.features,
        "NUMBA_DISABLE_INTEL_SVML": "1",  # the machine that runs the code may lack that library
        "NUMBA_NUM_THREADS": "1",
    }
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(numba.config.NUMBA_NUM_THREADS, context, _start_worker, (bundle.FOLDERS,))
    try:
        with mock.patch.dict(os.environ, environment, clear=True), pool:
            yield pool
    except BrokenExecutor:  # an entry may be what ended the worker, and would end the user's program too
        shutil.rmtree(bundle.FOLDERS[0] / target.cpu, ignore_errors=True)
        raise


def _start_worker(folders: list[Path]) -> None:
    warnings.simplefilter("ignore")
    bundle.FOLDERS[:] = folders
    prepare_export()
    Kernel.find = _export_and_link  # type: ignore[assignment, method-assign]


def _export_and_link(kernel: Kernel, kinds: tuple[Any, ...]) -> Any:
    name = kernel.export(kinds)
    parts = getattr(kernel.py_func, "parts", [kernel])
    _met[name] = _Signature(tuple(f"{part.__module__}:{part.__name__}" for part in parts), kinds)
    return link(name)


def _make_call(number: int) -> dict[str, _Signature]:
    for X, y in calls.tables():
        calls.COMPLETE[number](X, y)
    return _met


def _export(signature: _Signature) -> str:
    first, *helpers = map(pkgutil.resolve_name, signature.parts)
    kernel: Kernel = first(*helpers) if helpers else first
    return kernel.export(signature.kinds)
