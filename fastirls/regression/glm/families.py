"""Families and links, as data. A new one is an entry here, and a branch in the kernels unless it is a power."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from ..._input.options import check_choice, check_number
from ...kernels._passes.row_terms import FAMILY, RowTerm
from .terms import families, links
from .terms.likelihood import N_MIXTURE_TOTALS, TOTAL_ALPHA_SCORE, TOTAL_BINS, FamilyTerm

FamilyName = Literal["binomial", "poisson", "negative_binomial", "gamma", "inverse_gaussian", "tweedie", "gaussian"]
LinkName = Literal["logit", "probit", "cloglog", "log", "identity", "sqrt", "inverse", "inverse_squared"]
Map = Callable[[np.ndarray], np.ndarray]

_LEAST_CURVATURE = 0.01  # of Fisher's: it keeps Newton's weights positive


class Link(NamedTuple):
    code: int
    power: float
    to_predictor: Map
    to_mean: Map


def _raised(power: float, values: np.ndarray) -> np.ndarray:
    return values if power == 1 else np.where(values > 0, values, np.nan) ** power


def _power_link(power: float) -> Link:
    return Link(links.POWER, power, partial(_raised, power), partial(_raised, 1 / power))


LINKS = {
    "log": Link(links.POWER, 0.0, np.log, np.exp),
    "identity": _power_link(1.0),
    "sqrt": _power_link(0.5),
    "inverse": _power_link(-1.0),
    "inverse_squared": _power_link(-2.0),
    "logit": Link(links.LOGIT, 0.0, logit, expit),
    "probit": Link(links.PROBIT, 0.0, ndtri, ndtr),
    "cloglog": Link(links.CLOGLOG, 0.0, lambda mean: np.log(-np.log1p(-mean)), lambda eta: -np.expm1(-np.exp(eta))),
}


class Family(NamedTuple):
    title: str
    code: int
    links: tuple[str, ...]  # the first is the default
    power: float = math.nan  # of the mean, in the variance
    has_dispersion: bool = True  # a factor of the variance, estimated from Pearson's statistic


_OF_AMOUNTS = ("log", "identity", "sqrt", "inverse", "inverse_squared")

FAMILIES = {
    "binomial": Family(
        "Binomial", families.BINOMIAL, ("logit", "probit", "cloglog", "log", "identity"), has_dispersion=False
    ),
    "poisson": Family("Poisson", families.POISSON, _OF_AMOUNTS[:3], 1.0, has_dispersion=False),
    "negative_binomial": Family("Negative binomial", families.NEGATIVE_BINOMIAL, _OF_AMOUNTS[:3], has_dispersion=False),
    "gamma": Family("Gamma", families.GAMMA, _OF_AMOUNTS, 2.0),
    "inverse_gaussian": Family("Inverse Gaussian", families.TWEEDIE, _OF_AMOUNTS, 3.0),
    "tweedie": Family("Tweedie", families.TWEEDIE, _OF_AMOUNTS),
    "gaussian": Family("Gaussian", families.GAUSSIAN, ("identity", "log", "sqrt", "inverse"), 0.0),
}
_TWEEDIE_CODES = {0.0: families.GAUSSIAN, 1.0: families.POISSON, 2.0: families.GAMMA}


class Likelihood(NamedTuple):
    """A family with its link."""

    name: str
    family: Family
    link_name: str

    @classmethod
    def checked(cls, family: Any, link: Any, power: Any = 1.5) -> "Likelihood":
        check_choice("family", family, tuple(FAMILIES))
        chosen = FAMILIES[family]
        power = check_number("power", power, 0, np.inf)
        if family == "tweedie":
            if 0 < power < 1:
                raise ValueError(f"power must be 0 or at least 1, not {power:g}: no Tweedie distribution lies between")
            chosen = chosen._replace(power=power, code=_TWEEDIE_CODES.get(power, chosen.code))
        elif power != 1.5:
            raise ValueError(f"power belongs to family='tweedie', not to {family!r}")
        link = chosen.links[0] if link is None else link
        check_choice(f"link, for the {family} family,", link, chosen.links)
        return cls(family, chosen, link)

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def is_binomial(self) -> bool:
        return self.family.code == families.BINOMIAL

    @property
    def is_negative_binomial(self) -> bool:
        return self.family.code == families.NEGATIVE_BINOMIAL

    @property
    def is_linear(self) -> bool:
        return self.family.code == families.GAUSSIAN and self.link_name == "identity"

    @property
    def is_bounded(self) -> bool:
        """Whether some linear predictors have no mean."""
        is_power = self.link.code == links.POWER
        return is_power and (self.is_binomial or self.link.power != 0) and not self.is_linear

    @property
    def is_natural(self) -> bool:
        """Whether a row's score is its residual, so that Newton's and Fisher's weights are the same."""
        is_poisson = self.family.code == families.POISSON and self.link_name == "log"
        return is_poisson or self.is_linear or self.link_name == "logit"

    def nearest_mean(self, eta: np.ndarray) -> np.ndarray:
        """The mean, or the end of its range for a linear predictor that has none."""
        if self.is_linear:
            return eta
        means = self.link.to_mean(np.maximum(eta, np.finfo(np.float64).tiny) if self.link.power else eta)
        return np.minimum(means, 1.0) if self.is_binomial else means

    def term(self, alpha: float | None = None, histogram: tuple[float, ...] = ()) -> RowTerm:
        """Half the deviance; with `alpha`, minus a log density; with a `histogram` too, that of their mixture."""
        shape = alpha if self.is_negative_binomial and alpha is not None else self.family.power
        # Fisher's weights grow without limit towards a bound, and so keep the steps from crossing it.
        least = 1.0 if self.is_bounded else _LEAST_CURVATURE
        constants = self.family.code, shape, self.link.code, self.link.power, least
        if alpha is None:
            return FamilyTerm(FAMILY, constants, TOTAL_ALPHA_SCORE)
        return FamilyTerm(FAMILY, (*constants, alpha, *histogram), N_MIXTURE_TOTALS if histogram else TOTAL_BINS)
