"""The one place that sets JIT flags."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic, overload, register_jitable

from .cache import CheckedFiles
from .dispatcher import Kernel
from .numba_internals import AS_HELPER, AS_KERNEL, COUNTING, NOT_COUNTING, cache_in

Function = TypeVar("Function", bound=Callable[..., Any])

# A kernel is compiled once for all the arrays that such a parameter takes, apart from their dtypes.
ReadOnly = Annotated[np.ndarray, {"readonly": True}]
AnyLayout = Annotated[np.ndarray, {"readonly": True, "layout": "A"}]

# These flags allow vectorised sums; full fastmath would also drop the NaN checks.
FLAGS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
_RARELY = 100_000  # new objects between two collections of garbage


# For `overload` and `register_jitable` too. Without these, each level of calls optimises all those below it again.
HELPER_FLAGS = FLAGS | AS_HELPER


@contextlib.contextmanager
def _collecting_rarely() -> Iterator[None]:
    """The compiler makes millions of objects, and searching them for garbage takes a tenth of its time."""
    before = gc.get_threshold()
    if not 0 < before[0] < _RARELY:  # an outer compilation has seen to it, or the host has
        yield
        return
    gc.set_threshold(_RARELY, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


def kernel(function: Function) -> Function:
    """A function that Python calls: serial, without the GIL, and from the bundle or the disk cache if it is there."""
    compiled = numba.njit(**AS_KERNEL, **FLAGS)(function)
    if not numba.config.DISABLE_JIT:
        with contextlib.suppress(Exception):  # no source, or Numba's dispatcher has changed
            compiled = Kernel(compiled)
        with contextlib.suppress(Exception):  # nowhere to write, no source, or Numba's cache classes have changed
            cache_in(compiled, CheckedFiles)
        compiled.compile = _collecting_rarely()(compiled.compile)
    return cast(Function, compiled)


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. It is cached as a part of them."""
    return cast(Function, numba.njit(**HELPER_FLAGS, **COUNTING)(function))


def borrowing(function: Function) -> Function:
    """A helper that only borrows arrays: it makes none, returns none, and calls nothing that returns one.

    It counts no references. Those counts are atomic, and would take a quarter of a fit to a small table.
    """
    return cast(Function, numba.njit(**HELPER_FLAGS, **NOT_COUNTING)(function))


def specialised(compile_: Callable[[Any], Any]) -> Callable[[Function], Function]:
    """For a factory that takes helpers and returns a function that calls them. Each result is compiled once.

    A function that is passed to a kernel as an argument could not be cached.
    """

    def decorate(factory: Function) -> Function:
        @functools.cache
        def build(*helpers: Any) -> Any:
            function = factory(*helpers)
            # Machine code is linked and cached by name.
            function.__name__ = function.__qualname__ = "_".join(each.__name__ for each in (function, *helpers))
            function.parts = factory, *helpers
            return compile_(function)

        return cast(Function, build)

    return decorate


def variable(number: int) -> int:
    """A constant to pass to helpers. Numba would compile a helper anew for each plain int."""
    return cast(int, np.int64(number))


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view, so that writable and read-only input share one compiled specialisation."""
    view = array.view()
    view.flags.writeable = False
    return view


def everywhere(function: Function) -> Function:
    """A function that Python runs as it stands, and that kernels compile."""
    return cast(Function, register_jitable(function))


def viewing(function: Function) -> Function:
    """As `everywhere`, for one that counts no references. It may return a tuple of `borrowed` views."""
    return cast(Function, register_jitable(**NOT_COUNTING)(function))


def borrowed(array: np.ndarray) -> np.ndarray:
    """In a kernel, a view whose slices count no references. Something else must keep the array alive."""
    return array


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(address), emit


@overload(borrowed, jit_options=COUNTING, strict=False)
def _borrowed(array: Any) -> Callable[..., Any]:
    return lambda array: numba.carray(_pointer(array.ctypes.data), array.shape, array.dtype)
