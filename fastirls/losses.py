"""Losses for M-estimation, as frozen data.

Each is a function of ``u = residual / scale`` that equals ``u**2 / 2`` near 0. Its constants say where it
departs from that. `Huber` is convex. The others redescend: they give distant rows almost no say, and can
have several minima.

>>> Huber().weights([0.5, 2.69])
array([1. , 0.5])
>>> round(Bisquare.from_efficiency(0.85).c, 3)
3.444
"""

import math
from dataclasses import astuple, dataclass, fields
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from ._input.options import check_number
from ._stats.scales import loss_derivatives
from .kernels._passes import row_terms

__all__ = ["Bisquare", "Cauchy", "Hampel", "Huber", "Loss", "Welsch"]

LossName = Literal["huber", "bisquare", "hampel", "cauchy", "welsch"]


@dataclass(frozen=True)
class Loss:
    """What all losses offer. The kernels know these five, so solvers refuse a subclass that overrides a function."""

    _KIND: ClassVar[int]

    def __post_init__(self) -> None:
        if not fields(self):
            raise TypeError("Loss is only the base class; use Huber, Bisquare, Hampel, Cauchy or Welsch")
        for field in fields(self):
            constant = check_number(field.name, getattr(self, field.name), 0, math.inf, open_low=True)
            object.__setattr__(self, field.name, constant)

    def rho(self, u: ArrayLike) -> np.ndarray:
        """Return the loss."""
        with np.errstate(over="ignore"):
            return self._evaluate(u, "rho") * self._term().constants[0] ** 2

    def psi(self, u: ArrayLike) -> np.ndarray:
        """Return the derivative of `rho`: a row's influence on the fit."""
        u = np.clip(np.asarray(u, np.float64), -1e300, 1e300)
        return u * self.weights(u)

    def psi_derivative(self, u: ArrayLike) -> np.ndarray:
        """Return the derivative of `psi`; at a corner, the one on the side of 0."""
        return self._evaluate(u, "slope")

    def weights(self, u: ArrayLike) -> np.ndarray:
        """Return ``psi(u) / u``, from 0 to 1: a row's weight in a least-squares step."""
        return self._evaluate(u, "weight")

    @property
    def efficiency(self) -> float:
        """The variance of least squares over that of this loss's fit, for Gaussian noise and many rows."""
        corners = [*vars(self).values(), *np.geomspace(1e-5, 10, 25)]
        edges = np.unique(np.clip([0.0, *corners], 0, 10))
        nodes, masses = np.polynomial.legendre.leggauss(12)
        halves = np.diff(edges)[:, None] / 2
        u = edges[:-1, None] + halves * (1 + nodes)
        masses = halves * masses * np.exp(-u * u / 2) * math.sqrt(2 / math.pi)
        psi = self.psi(u)
        return float((masses * psi * u).sum() ** 2 / (masses * psi * psi).sum())

    @classmethod
    def from_efficiency(cls, efficiency: float) -> Self:
        """Return the loss of this `efficiency`, with its constants in their default ratios.

        A lower efficiency resists outliers better. Huber's is never under the median's, 0.637.
        """
        from scipy.optimize import brentq  # slow to import

        defaults = np.array(astuple(cls()))

        def reached(log_factor: float) -> float:
            return cls(*defaults * math.exp(log_factor)).efficiency

        wanted = check_number("efficiency", efficiency, math.ceil(reached(-8) * 1e3) / 1e3, 1)
        log_factor = 8 if reached(8) <= wanted else brentq(lambda trial: reached(trial) - wanted, -8, 8)
        return cls(*defaults * math.exp(log_factor))

    def _check_not_overridden(self) -> None:
        """Solvers run the kernels' own formulas, and must not ignore a subclass's."""
        functions = "rho", "psi", "psi_derivative", "weights"
        if overridden := [name for name in functions if getattr(type(self), name) is not getattr(Loss, name)]:
            raise TypeError(
                f"loss: {type(self).__name__} overrides {', '.join(overridden)}, but fits run compiled formulas that "
                "cannot call it; choose Huber, Bisquare, Hampel, Cauchy or Welsch, with any constants"
            )

    def _term(self, scale: float = 1.0) -> row_terms.RowTerm:
        """As the kernels take it, for residuals of this scale."""
        unit, *others = vars(self).values()
        return row_terms.RowTerm(self._KIND, (unit * scale, *(constant / unit for constant in others)))

    def _evaluate(self, u: ArrayLike, field: str) -> np.ndarray:
        """One of the kernels' functions. Their rho is in units of the first constant's square."""
        u = np.asarray(u, np.float64)
        values = loss_derivatives(u.ravel(), self._term())[("weight", "rho", "slope").index(field)]
        values[np.isnan(u).ravel()] = np.nan
        return values.reshape(u.shape)[()]


@dataclass(frozen=True)
class Huber(Loss):
    """Quadratic up to `c`, and linear beyond: ``psi(u) = clip(u, -c, c)``. The default is 95% efficient."""

    c: float = 1.345
    _KIND = row_terms.HUBER


@dataclass(frozen=True)
class Bisquare(Loss):
    """Tukey's biweight: ``psi(u) = u * (1 - (u / c)**2)**2`` up to `c`, then 0. The default is 95% efficient."""

    c: float = 4.685
    _KIND = row_terms.BISQUARE


@dataclass(frozen=True)
class Hampel(Loss):
    """psi rises as u up to `a`, stays level up to `b`, and falls to 0 at `c`. The default is 99% efficient."""

    a: float = 2.0
    b: float = 4.0
    c: float = 8.0
    _KIND = row_terms.HAMPEL

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.a <= self.b < self.c:
            raise ValueError(f"the constants must have a <= b < c, but they are {astuple(self)}")


@dataclass(frozen=True)
class Cauchy(Loss):
    """``psi(u) = u / (1 + (u / c)**2)``, which never quite rejects a row. The default is 95% efficient."""

    c: float = 2.3849
    _KIND = row_terms.CAUCHY


@dataclass(frozen=True)
class Welsch(Loss):
    """``psi(u) = u * exp(-(u / c)**2)``. The default is 95% efficient."""

    c: float = 2.9846
    _KIND = row_terms.WELSCH
