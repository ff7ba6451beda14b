"""The settings that fastirls's own code runs in, and the way back to the caller's."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from .blas import callers_blas, serial_blas

Result = TypeVar("Result")
Options = ParamSpec("Options")

# NumPy's error state outside the outermost public function; None while the caller's own code runs.
_callers_errors: contextvars.ContextVar[Any] = contextvars.ContextVar("callers_errors", default=None)


def entry_point(function: Callable[Options, Result]) -> Callable[Options, Result]:
    """Run a public function with BLAS on one thread and NumPy's floating-point warnings off.

    Overflow in rows of garbage is expected; results are checked instead.
    """

    @functools.wraps(function)
    def in_our_settings(*arguments: Options.args, **options: Options.kwargs) -> Result:
        token = _callers_errors.set(_callers_errors.get() or np.geterr())
        try:
            with serial_blas(), np.errstate(all="ignore"):
                return function(*arguments, **options)
        finally:
            _callers_errors.reset(token)

    return in_our_settings


def user_code(function: Callable[Options, Result]) -> Callable[Options, Result]:
    """Run a function that the user supplied in the BLAS and NumPy settings that the user called fastirls in."""

    def in_callers_settings(*arguments: Options.args, **options: Options.kwargs) -> Result:
        errors = _callers_errors.get() or {}
        token = _callers_errors.set(None)
        try:
            with callers_blas(), np.errstate(**errors):
                return function(*arguments, **options)
        finally:
            _callers_errors.reset(token)

    return in_callers_settings
