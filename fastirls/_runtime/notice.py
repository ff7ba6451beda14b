"""Telling a person who waits that kernels are being compiled."""

import contextlib
import multiprocessing
import sys
from typing import Any

from numba.core import event

_MESSAGE = "fastirls is compiling kernels, which can take a minute. They are cached for later runs."
_NOTEBOOKS = "ipykernel", "marimo"


def _is_watched(stream: Any) -> bool:
    """A file, a pipe or a worker's output is somebody's log."""
    is_shown = type(stream).__module__.startswith(_NOTEBOOKS) or stream.isatty()
    return is_shown and multiprocessing.parent_process() is None


class CompileNotice(event.Listener):
    """Numba reports a compilation only after a miss in the disk cache."""

    is_due = True

    def on_start(self, _: Any) -> None:
        if CompileNotice.is_due:
            CompileNotice.is_due = False
            with contextlib.suppress(AttributeError, OSError, ValueError):  # the stream is missing, broken or closed
                if _is_watched(sys.stderr):
                    print(_MESSAGE, file=sys.stderr, flush=True)

    def on_end(self, _: Any) -> None:
        pass
