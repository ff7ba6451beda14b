"""Shapes, data and measurements that the benchmarks share."""

import abc
import tracemalloc
from collections.abc import Callable

import numpy as np

from fastirls.kernels import hard_threshold

hard_threshold(np.ones(1), 1)  # Numba sets itself up once here, and not in each process that asv forks

SHAPES = {"small": (1000, 10), "tall": (1_000_000, 10), "wide": (100_000, 100)}
MORE_SHAPES = SHAPES | {"very_wide": (20_000, 1000)}


def corrupted_regression(shape: str, share: float = 0.2) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, y and the true coefficients. A share of the responses follows a second, fake model."""
    n, d = SHAPES[shape]
    rng = np.random.default_rng(0)
    X, (true, fake) = rng.standard_normal((n, d)), rng.standard_normal((2, d))
    y = np.where(rng.random(n) < share, X @ fake, X @ true + 0.1 * rng.standard_normal(n))
    return X, y, true


def laid_out(X: np.ndarray, layout: str) -> np.ndarray:
    return np.asfortranarray(X) if layout == "fortran" else X.astype(layout, copy=False)


def allocated(run: Callable[[], object]) -> int:
    """The peak of the bytes that a call itself allocates."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class Clocked(abc.ABC):
    """The time of `self.run`, which `setup` hands to `warm`."""

    timeout = 600
    rounds, repeat, warmup_time = 1, (3, 10, 1.0), 0  # 3 to 10 samples in a second; `warm` has warmed up
    params, param_names = (list(SHAPES),), ("shape",)
    run: Callable[[], object]

    @abc.abstractmethod
    def setup(self, *params: str) -> None:
        """Abstract, so that asv does not take this class for a benchmark."""

    def warm(self, run: Callable[[], object]) -> None:
        """Call it once, so that compiling is not timed."""
        self.run = run
        run()

    def time_run(self, *_: object) -> None:
        self.run()


class Timed(Clocked):
    """Also its memory."""

    def peakmem_run(self, *_: object) -> None:
        self.run()

    def track_extra_memory(self, *_: object) -> int:
        """`peakmem_` also counts the data and Numba."""
        return allocated(self.run)

    track_extra_memory.unit = "bytes"


class Checked(Clocked):
    """Also the distance of the estimate from `self.truth`, so that a fast wrong answer shows."""

    truth: np.ndarray

    def track_error(self, *_: object) -> float:
        return float(np.linalg.norm(self.run() - self.truth))

    track_error.unit = "distance"


class Scored(Timed, Checked):
    """Time, memory and error."""


class Peer(Checked):
    """Another package's time and error, from one cold call each, because some take a minute."""

    repeat, number = 1, 1
