"""Quantiles of a new response, whose mean is known only up to the error of its linear predictor."""

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import betainc, gammainc, gammaincc, log_ndtr, ndtr, ndtri, stdtrit

from ..._runtime.threads import collect
from .families import Family

_NODES, _NODE_WEIGHTS = hermegauss(15)  # the Gauss-Hermite rule that averages over that error
_BATCH = 2**12
_LEAST_ALPHA = 1e-8  # times the mean or the trials; less overdispersion is ignored


class NewRows(NamedTuple):
    """Each field has a row for each new response."""

    means: np.ndarray  # at each node
    dispersions: np.ndarray
    trials: np.ndarray


def response_quantiles(
    family: Family,
    eta: np.ndarray,
    errors: np.ndarray,
    dispersions: np.ndarray,
    alpha: float,
    trials: np.ndarray,
    level: float,
    freedom: float,
) -> np.ndarray:
    """The two ends for each row. `alpha` overdisperses counts, and `freedom` is that of the dispersion's estimate."""
    tail = (1 - level) / 2
    if family.name == "tweedie":
        raise ValueError("predict_interval does not cover the Tweedie family, whose distribution has no closed form")
    if family.has_dispersion and freedom < np.inf:  # Student's allowance for the estimated dispersion
        tail = float(ndtr(stdtrit(freedom, tail)))
    if family.is_linear:
        return np.asarray(eta[:, None] + np.outer(np.sqrt(errors**2 + dispersions), [1, -1]) * ndtri(tail))

    def of_batch(first: int) -> np.ndarray:
        rows = slice(first, first + _BATCH), None
        new = NewRows(family.nearest_mean(eta[rows] + errors[rows] * _NODES), dispersions[rows], trials[rows])
        return np.column_stack([_quantile(family, alpha, new, probability) for probability in (tail, 1 - tail)])

    ends = np.vstack(collect(of_batch, range(0, max(len(eta), 1), _BATCH)))
    return np.where(np.isnan(eta)[:, None], np.nan, ends)


def _quantile(family: Family, alpha: float, new: NewRows, probability: float) -> np.ndarray:
    """By bisection, to 10 digits, within a factor of exp(60) of the mean."""
    centre = new.means[:, len(_NODES) // 2] * new.trials[:, 0]

    def value(position: np.ndarray) -> np.ndarray:
        if family.name == "gaussian":
            return np.asarray(centre + np.sqrt(new.dispersions[:, 0]) * np.sinh(position))
        return np.asarray(
            centre * np.exp(position) if family.has_dispersion else np.floor((centre + 1) * np.exp(position))
        )

    position = np.full(len(centre), 60.0)
    low = np.full(len(centre), -np.inf)
    high = value(position)
    for width in 60 / 2.0 ** np.arange(40):
        trial = value(position - width)
        is_enough = trial >= high
        if len(chosen := np.flatnonzero((low < trial) & (trial < high))):  # counts soon repeat the ends
            at_nodes = _cdf(family, alpha, NewRows(*(each[chosen] for each in new)), trial[chosen, None])
            is_enough[chosen] = at_nodes @ _NODE_WEIGHTS / _NODE_WEIGHTS.sum() >= probability
        low = np.where(is_enough, low, trial)
        high = np.where(is_enough, trial, high)
        position -= width * is_enough
    return high


def _cdf(family: Family, alpha: float, new: NewRows, y: np.ndarray) -> Any:
    means, dispersions, trials = new
    if family.is_binomial:
        if alpha * (trials.max() - 1) < _LEAST_ALPHA:
            return np.where(y >= trials, 1.0, betainc(trials - y, y + 1, 1 - means))
        # A beta distribution with the proportion's mean and variance stands in for the sum over outcomes.
        size = np.maximum(trials / (1 + alpha * (trials - 1)) - 1, _LEAST_ALPHA)
        return betainc(size * means + 1e-300, size * (1 - means) + 1e-300, np.minimum((y + 0.5) / trials, 1))
    if not family.has_dispersion:
        if alpha * np.nanmax(means, initial=0) < _LEAST_ALPHA:
            return gammaincc(y + 1, means)
        return 1 - betainc(y + 1, 1 / alpha, alpha * means / (1 + alpha * means))
    if family.name == "gamma":
        return gammainc(1 / dispersions, y / (dispersions * means))
    if family.name == "gaussian":
        return ndtr((y - means) / np.sqrt(dispersions))
    root = 1 / np.sqrt(dispersions * y)  # the inverse Gaussian
    mirrored = np.exp(np.minimum(2 / (dispersions * means) + log_ndtr(-root * (y / means + 1)), 0))
    return ndtr(root * (y / means - 1)) + mirrored
