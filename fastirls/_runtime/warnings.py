"""Warnings, attributed to the caller's own line."""

import contextlib
import contextvars
import os
import sys
import warnings
from collections.abc import Iterator
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_collected: contextvars.ContextVar[list[tuple[int, str]] | None] = contextvars.ContextVar("collected", default=None)


class ConvergenceWarning(UserWarning):
    """The fit did not converge, or the data break what it assumes. Its `status` says which."""

    __module__ = "fastirls"


@contextlib.contextmanager
def collected() -> Iterator[list[tuple[int, str]]]:
    """Gather this thread's warnings as flags and texts, and issue none. `catch_warnings` is not safe in threads."""
    found: list[tuple[int, str]] = []
    token = _collected.set(found)
    try:
        yield found
    finally:
        _collected.reset(token)


def warn(message: str, category: type[Warning] = UserWarning, flag: int = 0) -> None:
    if (found := _collected.get()) is not None:
        found.append((flag, message))
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
