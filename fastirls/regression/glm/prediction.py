"""Quantiles of a new response, whose mean is known only up to the error of its linear predictor."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import betainc, gammainc, gammaincc, log_ndtr, ndtr, ndtri, stdtrit

from ..._runtime.threads import collect
from .families import Likelihood
from .terms import families

_N_NODES = 15  # of the Gauss-Hermite rule that averages over that error
_N_HALVINGS = 40
_LOG_RANGE = 60.0  # a quantile is sought within this of the log of its mean
_BATCH = 2**12
_LEAST_ALPHA = 1e-8  # times the mean or the trials; a law that is widened by less is not widened


def response_quantiles(
    likelihood: Likelihood,
    eta: np.ndarray,
    errors: np.ndarray,
    dispersions: np.ndarray,
    alpha: float,
    trials: np.ndarray,
    level: float,
    freedom: float,
) -> np.ndarray:
    """The two ends for each row. `alpha` widens a law of counts, and `freedom` is that of the dispersion's estimate."""
    code = likelihood.family.code
    tail = (1 - level) / 2
    if likelihood.name == "tweedie":
        raise ValueError("predict_interval does not cover the Tweedie family, whose law has no closed form")
    if likelihood.family.has_dispersion and freedom < np.inf:  # Student's allowance for the estimated dispersion
        tail = float(ndtr(stdtrit(freedom, tail)))
    if likelihood.is_linear:
        return np.asarray(eta[:, None] + np.outer(np.sqrt(errors**2 + dispersions), [1, -1]) * ndtri(tail))
    nodes, shares = hermegauss(_N_NODES)

    def of_batch(first: int) -> np.ndarray:
        rows = slice(first, first + _BATCH)
        means = likelihood.nearest_mean(eta[rows, None] + errors[rows, None] * nodes)

        def law(y: np.ndarray, chosen: np.ndarray) -> np.ndarray:
            given = means[chosen], dispersions[rows][chosen, None], alpha, trials[rows][chosen, None]
            return np.asarray(_distribution(code, *given)(y[:, None]) @ shares / shares.sum())

        centre = means[:, _N_NODES // 2] * trials[rows]
        deviation = np.sqrt(dispersions[rows])
        return np.column_stack([_quantile(law, chance, centre, deviation, code) for chance in (tail, 1 - tail)])

    ends = np.vstack(collect(of_batch, range(0, max(len(eta), 1), _BATCH)))
    return np.where(np.isnan(eta)[:, None], np.nan, ends)


def _quantile(
    law: Callable[[np.ndarray, np.ndarray], np.ndarray],
    chance: float,
    centre: np.ndarray,
    deviation: np.ndarray,
    code: int,
) -> np.ndarray:
    """By bisection, on a scale that is logarithmic far out. `law` takes responses, and the rows that they are for."""
    is_count = code in (families.BINOMIAL, families.POISSON, families.NEGATIVE_BINOMIAL)

    def value(position: np.ndarray) -> np.ndarray:
        if code == families.GAUSSIAN:
            return np.asarray(centre + deviation * np.sinh(position))
        return np.asarray(np.floor((centre + 1) * np.exp(position)) if is_count else centre * np.exp(position))

    position = np.full(len(centre), _LOG_RANGE)
    width = _LOG_RANGE
    low = np.full(len(centre), -np.inf)
    high = value(position)
    for _ in range(_N_HALVINGS):
        trial = value(position - width)
        is_enough = trial >= high
        if len(chosen := np.flatnonzero((low < trial) & (trial < high))):  # counts soon repeat the ends
            is_enough[chosen] = law(trial[chosen], chosen) >= chance
        low = np.where(is_enough, low, trial)
        high = np.where(is_enough, trial, high)
        position -= width * is_enough
        width /= 2
    return high


def _distribution(
    code: int, means: np.ndarray, dispersions: np.ndarray, alpha: float, trials: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """The probability of a response up to y."""
    if code == families.BINOMIAL:
        if alpha * (trials.max() - 1) < _LEAST_ALPHA:
            return lambda y: np.where(y >= trials, 1.0, betainc(trials - y, y + 1, 1 - means))
        # A beta law with the mean and the widened variance of the proportion stands in for the sum over outcomes.
        size = np.maximum(trials / (1 + alpha * (trials - 1)) - 1, _LEAST_ALPHA)
        return lambda y: betainc(size * means + 1e-300, size * (1 - means) + 1e-300, np.minimum((y + 0.5) / trials, 1))
    if code in (families.POISSON, families.NEGATIVE_BINOMIAL):
        if alpha * np.nanmax(means, initial=0) < _LEAST_ALPHA:
            return lambda y: gammaincc(y + 1, means)
        return lambda y: 1 - betainc(y + 1, 1 / alpha, alpha * means / (1 + alpha * means))
    if code == families.GAMMA:
        return lambda y: gammainc(1 / dispersions, y / (dispersions * means))
    if code == families.GAUSSIAN:
        return lambda y: ndtr((y - means) / np.sqrt(dispersions))

    def inverse_gaussian(y: np.ndarray) -> np.ndarray:
        root = 1 / np.sqrt(dispersions * y)
        mirrored = np.exp(np.minimum(2 / (dispersions * means) + log_ndtr(-root * (y / means + 1)), 0))
        return np.asarray(ndtr(root * (y / means - 1)) + mirrored)

    return inverse_gaussian
