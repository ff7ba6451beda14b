"""The one iteration loop. A solver is a generator of its iterates; this decides when it stops."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .._ending import Flag, announce
from .._input.options import check_count, check_flag
from .._runtime.extras import require
from .._runtime.settings import user_code

State = TypeVar("State")

Callback = Callable[[int, np.ndarray], object]
Steps = Iterator[tuple[State, bool]]  # each iterate, and whether it is the final one


class Run(NamedTuple, Generic[State]):
    state: State
    n_iter: int
    converged: bool


class Driver:
    """Checks the loop's options on construction, so that a bad one fails before any work is done."""

    def __init__(
        self, max_iter: int, callback: Callback | None = None, advice: str | None = None, progress: bool = False
    ) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of (iteration, estimate), not {callback!r}")
        self.max_iter = check_count("max_iter", max_iter)
        self._callback = None if callback is None else user_code(callback)
        self._advice = advice
        self._new_bar = require("tqdm.auto", "progress").tqdm if check_flag("progress", progress) else None
        self.is_watched = callback is not None or bool(progress)

    def run(self, steps: Steps[State], estimate: Callable[[State], np.ndarray] | None = None) -> Run[State]:
        """Take steps until one is final. Out of iterations, warn if there is advice to give."""
        with self._new_bar(desc="fastirls", unit=" steps") if self._new_bar else contextlib.nullcontext() as bar:
            for n_iter in range(1, self.max_iter + 1):
                state, converged = next(steps)
                if bar is not None:
                    bar.update()
                if self._callback is not None and estimate is not None:
                    self._callback(n_iter, estimate(state))
                if converged:
                    return Run(state, n_iter, True)
        if self._advice is not None:
            announce(Flag.OUT_OF_STEPS, max_iter=self.max_iter, advice=self._advice)
        return Run(state, self.max_iter, False)
