"""The one thread pool, and the rule that keeps results independent of its size.

Blocks are derived from the shape of the data alone, and their results are folded in block order.
"""

import contextlib
import contextvars
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba

from .blas import is_serial_per_thread, serial_blas

Item = TypeVar("Item")
Part = TypeVar("Part")

_BLOCK_CYCLES = 1_000_000  # about 0.3 ms: a smaller block does not repay its dispatch
_LEAST_SPLIT = 0.8  # blocks of work; from here on, two halves still repay their dispatch
_MOST_BLOCKS = 256
_ROW_MULTIPLE = 64
_MOST_THREADS: int = numba.config.NUMBA_NUM_THREADS

_alone = contextvars.ContextVar("alone", default=False)
_pool: ThreadPoolExecutor


def _new_pool() -> None:
    """A forked child has none of its parent's threads."""
    global _pool
    _pool = ThreadPoolExecutor(max(_MOST_THREADS - 1, 1), thread_name_prefix="fastirls")  # the caller works too


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)


def _n_threads() -> int:
    """How many threads this call may use, its own included."""
    if _alone.get():
        return 1
    try:
        numba.threading_layer()
    except ValueError:  # so `numba.set_num_threads` was never called, and asking would start Numba's own pool
        return _MOST_THREADS
    return int(numba.get_num_threads())


def row_blocks(
    n: int, cycles_per_row: float, least_rows: int = 1, multiple: int = _ROW_MULTIPLE
) -> list[tuple[int, int]]:
    """Split n rows into (start, stop) pairs that are each worth handing to a thread."""
    worth = n * cycles_per_row / _BLOCK_CYCLES
    count = int(min(worth, 2 * worth**0.5, n / max(least_rows, 1), _MOST_BLOCKS))  # more work: more and larger blocks
    if min(worth / _LEAST_SPLIT, n / max(least_rows, 1) / 2) < 1:
        return [(0, n)]
    count = max(count - count % 2, 2)
    size = -(-n // (count * multiple)) * multiple
    return [(start, min(start + size, n)) for start in range(0, n, size)]


def in_order(task: Callable[[Item], Part], items: Sequence[Item], take: Callable[[Part], object]) -> None:
    """Run `task` on every item, on all threads, and hand the results to `take` in the items' order."""
    if len(items) == 1 or (n_threads := _n_threads()) == 1:
        for item in items:
            take(task(item))
        return
    tickets = itertools.count()
    lock = threading.Lock()
    waiting: dict[int, Part] = {}
    n_taken = 0
    stopped = False
    limit_blas = serial_blas if is_serial_per_thread() else contextlib.nullcontext
    # Under a lowered limit, a task that splits its own work must not call in the idle threads.
    limit_threads = one_thread if n_threads < _MOST_THREADS else contextlib.nullcontext

    def work() -> None:
        nonlocal n_taken, stopped
        try:
            with limit_blas(), limit_threads():
                while not stopped and (index := next(tickets)) < len(items):
                    part = task(items[index])
                    with lock:
                        waiting[index] = part
                        while n_taken in waiting:
                            take(waiting.pop(n_taken))
                            n_taken += 1
        finally:
            stopped = True  # after an error or Ctrl-C, the other threads end with their current item

    helpers = []
    with contextlib.suppress(RuntimeError):  # the interpreter is exiting, or is out of threads
        for _ in range(min(n_threads, len(items)) - 1):
            # The context carries NumPy's error state.
            helpers.append(_pool.submit(contextvars.copy_context().run, work))
    work()
    for future in helpers:
        if not future.cancel():
            future.result()


def collect(task: Callable[[Item], Part], items: Sequence[Item]) -> list[Part]:
    """`[task(item) for item in items]`, on all threads."""
    parts: list[Part] = []
    in_order(task, items, parts.append)
    return parts


def fold(task: Callable[[Item], Part], items: Sequence[Item], combine: Callable[[Part, Part], Part]) -> Part:
    """`functools.reduce` over the results as they arrive, so that few are alive at once."""
    total: list[Part] = []
    in_order(task, items, lambda part: total.append(combine(total.pop(), part) if total else part))
    return total[0]


def beside(task: Callable[[], Part]) -> Callable[[], Part]:
    """Let a spare thread begin the task. Returns a function that waits for its result, or runs it if none has."""
    limit_blas = serial_blas if is_serial_per_thread() else contextlib.nullcontext

    def work() -> Part:
        with limit_blas():
            return task()

    if 1 < _n_threads() == _MOST_THREADS:  # under a lowered limit there is no spare one
        with contextlib.suppress(RuntimeError):  # the interpreter is exiting, or is out of threads
            future = _pool.submit(contextvars.copy_context().run, work)
            return lambda: task() if future.cancel() else future.result()
    return task


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Keep to the calling thread, as a task does that runs beside others."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)
