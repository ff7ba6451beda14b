"""Families and links, as data. A new one is an entry here, and a branch in the kernels unless it is a power."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from ..._input.options import check_choice, check_number
from ...kernels._passes.row_terms import FAMILY, RowTerm
from .terms.likelihood import FamilyTerm
from .terms.records import N_TOTALS, Constants, Distribution, LinkKind

FamilyName = Literal["binomial", "poisson", "negative_binomial", "gamma", "inverse_gaussian", "tweedie", "gaussian"]
LinkName = Literal["logit", "probit", "cloglog", "log", "identity", "sqrt", "inverse", "inverse_squared"]
Map = Callable[[np.ndarray], np.ndarray]


class Link(NamedTuple):
    kind: LinkKind
    power: float
    to_predictor: Map
    to_mean: Map


def _raised(power: float, values: np.ndarray) -> np.ndarray:
    return values if power == 1 else np.where(values > 0, values, np.nan) ** power


def _power_link(power: float) -> Link:
    return Link(LinkKind.POWER, power, partial(_raised, power), partial(_raised, 1 / power))


LINKS = {
    "log": Link(LinkKind.POWER, 0.0, np.log, np.exp),
    "identity": _power_link(1.0),
    "sqrt": _power_link(0.5),
    "inverse": _power_link(-1.0),
    "inverse_squared": _power_link(-2.0),
    "logit": Link(LinkKind.LOGIT, 0.0, logit, expit),
    "probit": Link(LinkKind.PROBIT, 0.0, ndtri, ndtr),
    "cloglog": Link(LinkKind.CLOGLOG, 0.0, lambda mean: np.log(-np.log1p(-mean)), lambda eta: -np.expm1(-np.exp(eta))),
}


class Family(NamedTuple):
    """A distribution of the response, with its link."""

    name: str
    distribution: Distribution
    links: tuple[str, ...]  # the first is the default
    power: float = math.nan  # of the mean, in the variance
    link_name: str = ""

    @staticmethod
    def checked(name: Any, link: Any, power: Any = 1.5) -> "Family":
        check_choice("family", name, tuple(FAMILIES))
        family = FAMILIES[name]
        power = check_number("power", power, 0, np.inf)
        if name == "tweedie":
            if 0 < power < 1:
                raise ValueError(f"power must be 0 or at least 1, not {power:g}: no Tweedie distribution lies between")
            special_cases = {0.0: Distribution.GAUSSIAN, 1.0: Distribution.POISSON, 2.0: Distribution.GAMMA}
            family = family._replace(power=power, distribution=special_cases.get(power, family.distribution))
        elif power != 1.5:
            raise ValueError(f"power belongs to family='tweedie', not to {name!r}")
        link = family.links[0] if link is None else link
        check_choice(f"link, for the {name} family,", link, family.links)
        return family._replace(link_name=link)

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def is_binomial(self) -> bool:
        return self.name == "binomial"

    @property
    def is_negative_binomial(self) -> bool:
        return self.name == "negative_binomial"

    @property
    def has_dispersion(self) -> bool:
        """Whether the variance has a free factor, which Pearson's statistic estimates."""
        return self.name not in ("binomial", "poisson", "negative_binomial")

    @property
    def is_linear(self) -> bool:
        return self.power == 0 and self.link_name == "identity"

    @property
    def is_bounded(self) -> bool:
        """Whether some linear predictors have no mean."""
        return self.link.kind == LinkKind.POWER and (self.is_binomial or self.link.power != 0) and not self.is_linear

    @property
    def is_canonical(self) -> bool:
        """Whether a row's score is its residual, so that the observed and the expected information are the same."""
        return (self.power == 1 and self.link_name == "log") or self.is_linear or self.link_name == "logit"

    def is_at_end(self, y: np.ndarray) -> np.ndarray:
        """A mask of the responses that a mean can only approach."""
        return (y <= 0) | (y == 1) if self.is_binomial else y <= 0

    def nearest_mean(self, eta: np.ndarray) -> np.ndarray:
        """The mean, or the end of its range for a linear predictor that has none."""
        if self.is_linear:
            return eta
        means = self.link.to_mean(np.maximum(eta, np.finfo(np.float64).tiny) if self.link.power else eta)
        return np.minimum(means, 1.0) if self.is_binomial else means

    def term(self, alpha: float = 0.0, histogram: tuple[float, ...] = (0.0, 0.0), least: float = 0.0) -> RowTerm:
        """Half the deviance; with `alpha`, minus a log density; with a `histogram` too, that of their mixture.

        The histogram is its centre, its width and its log heights. `least` replaces the least curvature.
        """
        # Fisher's weights grow without limit towards a bound, and so keep the steps from crossing it.
        # Elsewhere a hundredth of them only keeps Newton's weights positive.
        least = least or (1.0 if self.is_bounded else 0.01)
        centre, width, *heights = histogram
        constants = Constants(
            self.distribution, self.power, self.link.kind, self.link.power, least, alpha, centre, width
        )
        return FamilyTerm(FAMILY, (*constants, *heights), N_TOTALS + 2 * len(heights))


_POWER_LINKS = ("log", "identity", "sqrt", "inverse", "inverse_squared")

FAMILIES = {
    family.name: family
    for family in (
        Family("binomial", Distribution.BINOMIAL, ("logit", "probit", "cloglog", "log", "identity")),
        Family("poisson", Distribution.POISSON, _POWER_LINKS[:3], 1.0),
        Family("negative_binomial", Distribution.NEGATIVE_BINOMIAL, _POWER_LINKS[:3]),
        Family("gamma", Distribution.GAMMA, _POWER_LINKS, 2.0),
        Family("inverse_gaussian", Distribution.TWEEDIE, _POWER_LINKS, 3.0),
        Family("tweedie", Distribution.TWEEDIE, _POWER_LINKS),
        Family("gaussian", Distribution.GAUSSIAN, ("identity", "log", "sqrt", "inverse"), 0.0),
    )
}
