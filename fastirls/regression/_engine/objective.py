"""What the engine minimises: a row term, and a rule for its nuisance parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from ..._stats.scales import CUT, loss_derivatives
from ...kernels._passes.row_terms import RowTerm
from .._linalg.weighted_solve import Step, WeightedSolve
from .fit import Fit

_MOST_STRETCH = 2.0  # weights bound a loss from above, so a step of up to twice their own cannot raise it


class Objective(ABC):
    """Its `nuisance` is a vector: first the scale, in the units of a step, and then any shape parameters."""

    uses_totals = False  # whether `renewed` reads the sums of a step's pass; if not, the residuals are enough
    halves_steps = False  # whether every step must lower `loss`
    harmless_rise = 0.0  # of that loss, beside its rounding
    is_smooth = True  # whether the weights vary smoothly, as Anderson acceleration needs
    keeps_factor = False  # for one that is not smooth: whether a short step's factor may serve the next
    can_be_exact = True  # whether a scale of 0 means an exact fit
    starts_near = False  # whether the start has chosen the minimum, so that acceleration may begin at once

    @abstractmethod
    def term(self, nuisance: np.ndarray) -> RowTerm: ...

    @abstractmethod
    def renewed(self, solve: WeightedSolve, model: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        """The nuisance parameters that suit the model, whose residuals `solve` holds."""

    def drift(self, nuisance: np.ndarray, renewed: np.ndarray) -> np.ndarray:
        """How far each parameter moved, as the move of every fitted value that would matter as much."""
        return (renewed - nuisance) * np.append(1.0, np.full(len(nuisance) - 1, nuisance[0]))

    def loss(self, solve: WeightedSolve, model: np.ndarray) -> float:
        """Of the model that the last pass saw."""
        return float(solve.totals[0])

    def tightened(self, tol: float) -> float:
        """The tolerance for the step at hand."""
        return tol

    def has_settled(self, solve: WeightedSolve, step: Step, is_short: bool) -> bool:
        """Whether to stop without this step, which is short if it is within the tolerance."""
        return is_short

    def stretch(self, solve: WeightedSolve, step: Step) -> float:
        """The multiple of the last pass's step that is nearest to Newton's."""
        return 1.0

    def losses(self, fit: Fit, y: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """Each of these rows' loss, with the fit's nuisance parameters."""
        return loss_derivatives(residuals, self.term(np.append(fit.scale, fit.shape)))[1]

    def cutoff(self, fit: Fit) -> float:
        """The largest residual of an ordinary row."""
        return CUT * fit.scale


def newton_stretch(weight: float, curvature: float) -> float:
    """From the rows' total weight and curvature. It is exact if the noise does not depend on X."""
    return float(weight / max(curvature, weight / _MOST_STRETCH)) if weight > 0 else 1.0


class ScaledLoss(Objective):
    """A loss of the residual over a scale. `rescale` takes a model, its residuals and the last scale."""

    def __init__(self, term: Callable[[float], RowTerm], rescale: Callable[[np.ndarray, np.ndarray, float], float]):
        self._term = term
        self._rescale = rescale

    @classmethod
    def held(cls, term: Callable[[float], RowTerm], scale: float) -> "ScaledLoss":
        return cls(term, lambda *_: scale)

    def term(self, nuisance: np.ndarray) -> RowTerm:
        return self._term(nuisance[0])

    def renewed(self, solve: WeightedSolve, model: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        return np.array([self._rescale(model, solve.residuals, nuisance[0])])
