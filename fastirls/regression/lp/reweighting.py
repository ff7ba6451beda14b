"""The Lp loss with a smoothed corner, and the one loop of `irls`, `staged_irls` and `gradient_irls`."""

import itertools
import operator
from typing import NamedTuple

import numpy as np

from ..._iterate.driver import Steps
from ..._runtime.threads import fold, row_blocks
from ..._stats.scales import middle_value, weighted_norm
from ..._storage.dense import optional
from ...kernels._passes.row_terms import HUBER, POWER, RowTerm
from .._engine.fit import Iterate
from .._linalg.weighted_solve import Step, WeightedSolve
from .._model.problem import Problem
from .slope import sum_scores

WEIGHT_RANGE = 1e12  # the thesis's cap, for responses of unit spread
_PLAIN_STEPS = 100  # that follow the thesis to the letter; it never runs more


class PowerLoss(NamedTuple):
    """abs(r)**p, continued as a parabola where abs(r) < corner."""

    p: float
    corner: float

    @property
    def term(self) -> RowTerm:
        return RowTerm(HUBER, (self.corner,)) if self.p == 1 else RowTerm(POWER, (self.corner, self.p - 2))

    @property
    def strength(self) -> float:
        """The multiple of this loss that the weighted squares stand for."""
        return float(2 / self.p * np.float64(self.corner) ** (2 - self.p))


class Line:
    """The objective along a step from the model that `solve` last saw. It costs a pass."""

    def __init__(self, solve: WeightedSolve, loss: PowerLoss, model: np.ndarray, change: np.ndarray) -> None:
        self._solve = solve
        self._loss = loss
        self._model = model
        self._change = change
        self.along = solve.problem.product(change)
        if solve.problem.counts is not None:
            self.along[solve.problem.counts == 0] = 0

    def fall(self, length: float) -> float:
        """Minus the slope, `length` steps along. For p = 1 it is in the objective's own units."""
        solve = self._solve
        p, corner = self._loss
        counts = optional(solve.problem.counts)

        def of_block(block: tuple[int, int]) -> float:
            rows = slice(*block)
            return sum_scores(
                solve.residuals[rows], self.along[rows], counts[rows], float(length), float(corner), float(p)
            )

        fall = fold(of_block, row_blocks(len(self.along), 4 if p == 1 else 64), operator.add)
        if solve.penalty:
            l1, l2 = solve.penalty
            units = solve.problem.frame.factor
            coef = (self._model + length * self._change)[1:] * units
            change = self._change[1:] * units
            strength = self._loss.strength / solve.problem.weight_unit
            fall -= strength / (2 * corner) * ((l1 * np.sign(coef) + 2 * l2 * coef) @ change)
        return float(fall)

    def minimum(self, guess: float = 1.0, initial: float | None = None) -> float:
        """About where the objective stops falling: secants, kept inside a bracket. `initial` is `fall(0)`."""
        low = 0.0
        high = np.inf
        length = guess
        initial = self.fall(0.0) if initial is None else initial
        if not initial > 0:  # only rounding makes a step go uphill
            return 1.0
        at_low = initial
        at_high = -np.inf
        last_width = np.inf
        for _ in range(100):
            fall = self.fall(length)
            if abs(fall) <= 0.01 * initial:
                return length
            secant = length + (length - low) * fall / np.float64(at_low - fall)
            if fall > 0:
                low = length
                at_low = fall
            else:
                high = length
                at_high = fall
            width = high - low
            if width == np.inf:
                length = min(secant, 16 * low) if secant > low else 16 * low
            elif width <= 1e-4 * high:
                break
            else:
                share = at_low / (at_low - at_high) if width < last_width / 2 and at_high > -np.inf else 0.5
                length = low + width * min(max(share, 0.02), 0.98)
                last_width = width
        return low


class Reweighting:
    """Weigh each row by max(abs(residual), corner)**(p - 2), solve, repeat: the thesis's Algorithm 2.

    With a `growth` the corner starts wide, and is divided by that after each stage, down to `floor`.
    """

    def __init__(self, solve: WeightedSolve, p: float, floor: float, tol: float, growth: float | None = None) -> None:
        self.solve = solve
        self.problem = solve.problem
        self._sample = solve.problem.on_sample()
        self.p = p
        self.floor = floor
        self.tol = tol
        self.growth = growth

    def steps(self, model: np.ndarray) -> Steps[Iterate]:
        corner = self._first_corner(model)
        for n_steps in itertools.count():
            rounding = self.problem.rounding_level(model)
            least = max(self.floor, rounding)
            loss = PowerLoss(self.p, max(corner, least))
            step = self._step(model, loss)
            tolerance = max(self.tol * self.problem.typical(self.solve.residuals), rounding)
            is_last_stage = self.p > 2 or loss.corner <= max(least, tolerance)
            if is_last_stage and self._has_converged(model, step, loss, tolerance):
                yield Iterate(model + step.change, step.factor), True
                return
            model = self._advanced(model, step, loss, n_steps)
            if self.p > 2:
                corner = self._steep_corner(corner)
            elif self.growth is not None and loss.corner > least and self._ends_stage(model, step, loss):
                corner = loss.corner / self.growth
            yield Iterate(model, step.factor), False

    def _first_corner(self, model: np.ndarray) -> float:
        if self.p <= 2 and self.growth is None:
            return 0.0
        residuals = self.problem.residuals(model, self.solve.residuals)
        if self.p > 2:
            return self._steep_corner(0.0)
        limit = 100 * self.problem.typical(residuals)  # or one wild response would add hundreds of stages
        return weighted_norm(residuals.clip(-limit, limit), self.problem.counts) / self.problem.total**0.5

    def _steep_corner(self, last: float) -> float:
        """For p > 2 the largest residual has the largest weight. Keep that near WEIGHT_RANGE."""
        corner = largest_present(self.problem, self.solve.residuals) * WEIGHT_RANGE ** (-1 / (self.p - 2))
        slack = 2 ** min(8 / self.p, 1)
        return last if corner / slack <= last <= corner * slack else corner

    def _step(self, model: np.ndarray, loss: PowerLoss) -> Step:
        return self.solve.step(model, loss.term, strength=loss.strength, share=1 / max(loss.p - 1, 1))

    def _advanced(self, model: np.ndarray, step: Step, loss: PowerLoss, n_steps: int) -> np.ndarray:
        """For p > 1 a line search makes the step Newton's, and keeps it safe. For p = 1 it speeds a slow end."""
        is_slow = n_steps >= _PLAIN_STEPS or (self.growth is not None and self._is_sharp(loss))
        if self.p > 1 or (self.p == 1 and is_slow and n_steps % 2):  # a plain step in between settles the corner's rows
            return self._moved(model, step.change, Line(self.solve, loss, model, step.change))[0]
        return model + step.change

    def _moved(self, model: np.ndarray, change: np.ndarray, line: Line, *hints: float) -> tuple[np.ndarray, float]:
        """The best model on the line, and how far along it lies."""
        length = line.minimum(*hints)
        if self.p > 2:  # the next corner depends on them
            self.solve.residuals -= length * line.along
        return model + length * change, length

    def _sampled(self, change: np.ndarray) -> np.ndarray:
        """How far the change moves the sample's rows."""
        moves = self._sample.product(change)
        counts = self.problem.counts
        return moves if counts is None else np.where(counts[self.problem.sample.indices] > 0, moves, 0.0)

    def _ends_stage(self, model: np.ndarray, step: Step, loss: PowerLoss) -> bool:
        """Whether the fitted values moved by less than the corner."""
        moves = self._sampled(step.change)
        return weighted_norm(moves, None) <= loss.corner * len(moves) ** 0.5

    def _has_converged(self, model: np.ndarray, step: Step, loss: PowerLoss, tolerance: float) -> bool:
        """Whether the step moved no row far, and the loss no longer falls a little further along it.

        A small step alone proves nothing: from a fake model, IRLS creeps by 1e-12 and then escapes.
        """
        problem = self.problem
        if middle_value(np.abs(self._sampled(step.change))) > tolerance:  # spares the pass
            return False
        line = Line(self.solve, loss, model, step.change)
        moved = np.abs(line.along)
        far = moved > 10 * tolerance
        if far.any() and (far & ~problem.fits_exactly(model, line.along)).any():
            return False
        if self.p == 1 and self._frees_a_row(model, line, loss):
            return False
        slack = 1e-6 * problem.total_of(moved) if self.p == 1 else 0.0
        return not (moved.any() and line.fall(1000 * tolerance / moved.max()) > slack)

    def _frees_a_row(self, model: np.ndarray, line: Line, loss: PowerLoss) -> bool:
        """Whether a residual is growing, however small. New over old residuals solve the dual, if none exceeds 1."""
        residuals = self.solve.residuals
        problem = self.problem
        limits = np.maximum(np.abs(residuals), loss.corner) * (1 + max(self.tol * problem.rows.n, 1e-4))
        return self._is_sharp(loss) and bool(
            (np.abs(residuals - line.along) > limits + problem.rounding_level(model)).any()
        )

    def _is_sharp(self, loss: PowerLoss) -> bool:
        """Whether few rows lie in the corner, as with noisy data late in the run."""
        return loss.corner < 0.05 * self.problem.typical(self.solve.residuals)


def largest_present(problem: Problem, values: np.ndarray) -> float:
    """The largest magnitude among the rows that are present."""
    return float(np.abs(values).max(where=True if problem.counts is None else problem.counts > 0, initial=0.0))
