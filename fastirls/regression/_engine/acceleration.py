"""Anderson acceleration of IRLS, with a way back to plain steps."""

import numpy as np

from ..._iterate.anderson import Anderson
from .._linalg.weighted_solve import Factor, Step
from .._model.problem import Problem

_NEAR = 0.01  # a step that moves the rows by less than this many scales has chosen its minimum
_SHORT = 0.05  # in the same unit: about this share of the rows cross a cut at one scale
_MOST_PLAIN = 60  # steps before acceleration begins in any case
_FIRST_PAUSE = 4  # plain steps after a mix that did harm; it doubles each time
# Ratios of one step's length to the last one's.
_HARMFUL = 1.5
_STALLED = 0.7
_SLOW = 0.4  # that ratio, with a subsample's factor; one of 100 rows for each parameter gives about 0.1


class SafeguardedAnderson:
    """Chooses the next iterate: the plain step's, or a mix of the last few.

    The first steps are plain, so that a loss with several minima ends where the textbook iteration does.
    While it mixes on many rows it is `lagging`: a step reuses `factor` and the mixed nuisance parameters, and so
    costs one pass without a Gram matrix. A subsample's factor serves only while the steps shrink fast.
    """

    def __init__(self, problem: Problem, factor: Factor | None = None, is_near: bool = False) -> None:
        self._n_plain = 0 if is_near else _MOST_PLAIN
        self.lagging = factor is not None
        self.factor = factor or Factor.unknown(problem)
        self._problem = problem
        self._mixer = Anderson()
        self._n_steps = 0
        self._resume = 0
        self._pause = _FIRST_PAUSE
        self._unit = 1.0
        self._last_error = np.inf
        self._plain = np.empty(0)
        self._longest = self.factor.longest_step
        self._is_held = False

    @property
    def reusable(self) -> Factor | None:
        """The factor for the next step, unless that needs one of its own."""
        return self.factor if self.lagging or self._is_held else None

    def restart(self) -> None:
        self._mixer.forget()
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
        mixer = self._mixer
        scale = nuisance[0]
        if self._longest < np.inf:
            if not step.length < self._longest:
                self.restart()
                return model, nuisance
            self._longest = _SLOW * step.length
        error = float(np.hypot.reduce(np.append(step.length, drift)))
        progress = error / self._last_error
        self._last_error = error or np.inf
        self._n_steps += 1
        if len(mixer) > 1 and not progress < _HARMFUL:
            self._resume = self._n_steps + self._pause
            self._pause *= 2
            self.restart()
            return self._plain, nuisance
        self._plain = model + step.change
        if self.lagging and len(mixer) > 4 and progress > _STALLED:  # the weights have outgrown the factor
            self.restart()
            return self._plain, nuisance
        if not len(mixer):
            is_near = step.length < _NEAR * scale * problem.total**0.5 or self._n_steps >= self._n_plain
            if not self.lagging and (self._n_steps < self._resume or not is_near):
                return self._plain, nuisance
            self.factor = step.factor
            self._unit = scale
        mixed = mixer.mix(np.append(self._plain, nuisance), np.append(self._rotated(step), drift) / self._unit)
        mixed_model, mixed_nuisance = np.split(mixed, [len(model)])
        is_sane = mixed_nuisance[0] > scale / 2 > 0
        self.lagging = is_sane and problem.rows.n > len(problem.sample.y)
        return mixed_model, mixed_nuisance if is_sane else nuisance

    def _rotated(self, step: Step) -> np.ndarray:
        """The step in coordinates in which the design is about orthonormal."""
        if not self.factor.root.size and self.factor.within is None:
            return self._problem.on_sample().product(step.change)
        return self.factor.rotated(step.change)
