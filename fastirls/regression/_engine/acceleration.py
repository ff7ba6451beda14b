"""When a pass may skip its Gram matrix, and Anderson acceleration for passes."""

import numpy as np

from ..._iterate.anderson import History, Progress, advance_once, new_history
from .._linalg.weighted_solve import Factor, Step
from .._model.problem import Problem
from .._sample.irls import NEAR

# These affect only the number of passes, and were chosen on the benchmarks.
_SHORT = 0.05  # scales: a step this short takes about this share of the rows across a cut at one scale
_STALLED = 0.7  # a ratio of one step's length to the last one's
_SLOW = 0.4  # that ratio, with a subsample's factor; one of 100 rows for each parameter gives about 0.1


class Accelerator:
    """While it mixes on many rows it is `lagging`: a step reuses `factor` and the mixed nuisance parameters, and so
    costs one pass without a Gram matrix. A subsample's factor serves only while the steps shrink fast.
    """

    def __init__(self, problem: Problem, factor: Factor | None = None, is_near: bool = False) -> None:
        self.lagging = factor is not None
        self.factor = factor or Factor.unknown(problem)
        self._problem = problem
        self._is_near = is_near
        self._history: History | None = None
        self._progress = Progress(0, 0, 0, np.inf)
        self._unit = 1.0
        self._longest = self.factor.longest_step
        self._is_held = False

    @property
    def reusable(self) -> Factor | None:
        """The factor for the next step, unless that needs one of its own."""
        return self.factor if self.lagging or self._is_held else None

    def restart(self) -> None:
        self._progress = self._progress._replace(n_remembered=0)
        self.lagging = False
        self._longest = np.inf
        self._is_held = False

    def hold(self, step: Step, scale: float) -> None:
        """Keep a plain step's factor for the next one, if it is so short that few of many weights change."""
        problem = self._problem
        self.factor = step.factor
        self._is_held = problem.rows.n > 4 * len(problem.sample.y) and step.length < _SHORT * scale * problem.total**0.5

    def following(
        self, model: np.ndarray, step: Step, nuisance: np.ndarray, drift: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The model and nuisance after this step. `drift` is the nuisance's own move, in the units of its length."""
        problem = self._problem
        last = self._progress
        if self._longest < np.inf:
            if not step.length < self._longest:
                self.restart()
                return model, nuisance
            self._longest = _SLOW * step.length
        if not last.n_remembered:  # the errors of one mix must share their coordinates
            self.factor = step.factor
            self._unit = nuisance[0] * problem.total**0.5
        state = np.append(nuisance, model + step.change)
        error = np.append(drift, self._rotated(step)) / self._unit
        if self.lagging and last.n_remembered > 4 and np.linalg.norm(error) > _STALLED * last.length:
            self.restart()  # the weights have outgrown the factor, unless it is the nuisance that lags
            self._is_held = bool(np.abs(drift).max() > 10 * step.length)
            return state[len(nuisance) :], nuisance
        if self._history is None or not last.n_remembered:
            self._history = new_history(len(state), len(error))
        self._progress = advance_once(
            self._history, last, state, error, np.inf if self._is_near or self.lagging else NEAR
        )
        self.lagging = problem.rows.n > len(problem.sample.y)
        if not self._progress.n_remembered:
            self.restart()
        return state[len(nuisance) :], state[: len(nuisance)]

    def _rotated(self, step: Step) -> np.ndarray:
        """The step in coordinates in which the design is about orthonormal."""
        if not self.factor.root.size and self.factor.within is None:
            problem = self._problem
            return problem.on_sample().product(step.change) * (problem.total / len(problem.sample.y)) ** 0.5
        return self.factor.rotated(step.change)
