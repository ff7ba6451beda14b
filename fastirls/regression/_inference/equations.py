"""What a solver tells the sandwich: its estimating equations, ``sum(counts * scores * x) = 0``."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._stats.scales import loss_derivatives
from ..._storage.resident import each_row
from ...losses import Loss
from .._engine.fit import Fit
from .._linalg.weighted_solve import Factor
from .._model.problem import Problem
from .._sample.table import ErrorModel

Index = slice | np.ndarray

REFIT_TOLERANCE = 1e-2  # in standard errors, for a resample


class RowScores(NamedTuple):
    """A number for each row, before its count. Those of absent rows may be anything."""

    scores: np.ndarray  # psi: the residual, for least squares
    weights: np.ndarray  # not negative; they define the leverages, and the means of absorbed levels
    curvatures: np.ndarray | None = None  # how fast a score falls as its fitted value rises; None for the weights
    deviation: float | None = None  # of every score, if the model says; it replaces their sizes in HC0 to HC3


class Nuisance(NamedTuple):
    """Equations for q more parameters, such as a scale, whose errors pass to the model.

    Let the derivative of all equations be minus [[B, C], [D, E]], with the model's first.
    """

    jacobian: np.ndarray  # C @ inv(E), of shape (d + 1, q)
    scores: np.ndarray  # of shape (q, n), before the counts
    feedback: np.ndarray | None = None  # D, of shape (q, d + 1); None for zeros
    variance: np.ndarray | None = None  # of their sums, if not the sum of their products


class Classical(NamedTuple):
    """A covariance of ``spread**2`` times the inverse that a factor holds."""

    spread: float
    factor: Factor | None = None  # by default, that of the weights


class Spread(NamedTuple):
    """How a robust fit judges its residuals, for the cases in which no sandwich covers."""

    residuals: np.ndarray
    standardised: Callable[[], np.ndarray]  # those, in the scales of their rows
    reach: float = np.inf  # in those scales; a row beyond it has no say
    scale: float | None = None  # if all rows have one

    @classmethod
    def of(cls, fit: Fit, reach: float = np.inf) -> "Spread":
        return cls(fit.residuals, lambda: fit.residuals / fit.scale, reach, fit.scale)


class Equations(NamedTuple):
    method: str  # a title for the summary
    model: np.ndarray
    row_scores: Callable[[Index], RowScores]  # of these rows; not called where `classical` is enough
    noise: float  # the standard deviation of a new response; 0 for an exact fit
    # The kind of error if the user names none. "sandwich" is HC0, with tests that take the classical one if larger.
    default_cov_type: str = "classical"
    factor: Factor | None = None  # of the design with the weights, if the solver has it
    rough_factor: Factor | None = None  # of weights like them; lets the default errors come from a sample of many rows
    classical: Classical | None = None  # by default, Huber's formula on the scores
    n_kept: float | None = None  # the rows that have a say; by default all
    freedom: float | None = None  # of the tests, by default n_kept less the parameters; infinite for normal ones
    noise_freedom: float | None = None  # of a new response's t distribution; by default the tests'
    nuisance: Nuisance | None = None
    shift: np.ndarray | None = None  # towards a fit that might have been chosen; its outer product adds to the errors
    refit: Callable[[Problem], np.ndarray] | None = None  # the model for other counts, from this one: a bootstrap
    spread: Spread | None = None

    def with_errors(self, errors: ErrorModel, design: Factor | None = None) -> "Equations":
        """`design` is the factor that a classical covariance belongs to, if not that of the weights."""
        classical = Classical(errors.classical, design) if errors.classical else None
        return self._replace(
            noise=errors.noise,
            n_kept=errors.n_kept,
            freedom=errors.freedom,
            noise_freedom=errors.noise_freedom,
            classical=classical,
        )


def loss_scores(loss: Loss, fit: Fit) -> Callable[[Index], RowScores]:
    """Those of an M-estimate; for an exact fit, of least squares on the rows that it keeps."""

    def row_scores(rows: Index) -> RowScores:
        if fit.scale == 0:
            return RowScores(np.zeros_like(fit.residuals[rows]), fit.weights[rows])
        term = loss._term(fit.scale)
        weights, _, curvatures = each_row(loss_derivatives, fit.residuals[rows], term=term)
        return RowScores(np.where(weights > 0, weights * fit.residuals[rows], 0.0), weights, curvatures)

    return row_scores
