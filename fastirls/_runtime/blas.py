"""BLAS is held to one thread during a fit: its pools spin against ours, and its sums depend on their size.

Most libraries have one limit for the process. The first thread in lowers it, and the last one out restores it.
MKL and builds on OpenMP have a limit for each thread, which only that thread can restore.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

Sizes = list[tuple[Any, int]]  # libraries, each with a number of threads


class _Libraries(NamedTuple):
    shared: list[Any]
    per_thread: list[Any]
    nothing: Any  # a controller of no library


@functools.cache
def _libraries() -> _Libraries:
    controller = ThreadpoolController()
    every = controller.select(user_api="blas").lib_controllers
    per_thread = [one for one in every if one.internal_api == "mkl" or getattr(one, "threading_layer", "") == "openmp"]
    return _Libraries([one for one in every if one not in per_thread], per_thread, controller.select(user_api=[]))


def _resize(sizes: Sizes) -> None:
    # From threadpoolctl 3.8 on, the thread that sets a limit is the only one that may, until it leaves a `with` block.
    # A fit puts back the limit that it found, so it may take that right.
    if sizes:
        for library, _ in sizes:
            if hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread(force=True)
        with _libraries().nothing.limit():
            for library, size in sizes:
                library.set_num_threads(size)


def _lower(libraries: list[Any]) -> Sizes:
    """Set them to one thread, and return what to restore."""
    before = [(library, size) for library in libraries if (size := library.get_num_threads()) not in (1, None)]
    _resize([(library, 1) for library, _ in before])
    return before


class _Process:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.n_users = 0
        self.before: Sizes = []


class _Thread(threading.local):
    def __init__(self) -> None:
        self.depth = 0
        self.before: Sizes = []


_process = _Process()
_thread = _Thread()


def _start_afresh() -> None:
    """In a forked child, only the thread that forked goes on."""
    _process.lock = threading.Lock()
    if _process.n_users and not _thread.depth:
        _resize(_process.before)
    _process.n_users = min(_thread.depth, 1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def _set_depth(depth: int) -> None:
    """Take the limit when this thread comes to need it, and give it up when it no longer does."""
    with _process.lock:
        if depth and not _thread.depth:
            _thread.before = _lower(_libraries().per_thread)
            if not _process.n_users:
                _process.before = _lower(_libraries().shared)
            _process.n_users += 1
        elif _thread.depth and not depth:
            _process.n_users -= 1
            _resize(_thread.before + ([] if _process.n_users else _process.before))
        _thread.depth = depth


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread."""
    _set_depth(_thread.depth + 1)
    try:
        yield
    finally:
        _set_depth(_thread.depth - 1)


@contextlib.contextmanager
def callers_blas() -> Iterator[None]:
    """Lift this thread's hold. A limit for the whole process stays while another thread is in a fit."""
    depth = _thread.depth
    _set_depth(0)
    try:
        yield
    finally:
        _set_depth(depth)


def is_serial_per_thread() -> bool:
    """Whether this thread holds a limit that the threads which help it would not share."""
    return bool(_thread.depth and _libraries().per_thread)
