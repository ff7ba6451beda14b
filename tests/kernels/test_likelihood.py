"""The compiled links, families, densities and mixture, against SciPy's distributions and numerical derivatives."""

import numpy as np
import pytest
from scipy import special, stats

from fastirls._runtime.jit import frozen
from fastirls._storage.dense import DenseRows, optional
from fastirls._storage.rows import Frame, Response, Sweep
from fastirls.kernels._passes.dense import Depth
from fastirls.kernels._passes.tally import tally
from fastirls.regression.glm import rows
from fastirls.regression.glm.families import FAMILIES, Family
from fastirls.regression.glm.terms import likelihood as terms
from fastirls.regression.glm.terms.densities import N_BINS, SIDE
from fastirls.regression.glm.terms.records import N_CONSTANTS, N_TOTALS, Constants, Totals

N = 300  # more than a tile
ALPHA = 0.3
PAIRS = [(name, link) for name, family in FAMILIES.items() for link in family.links]


def sweep(term, y, eta, trials=None, counts=None):
    """Scores, weights and totals."""
    working, weights = np.empty((2, len(y)))
    response = Response(y, counts, eta, trials)
    sums = DenseRows(np.empty((len(y), 0))).sweep(
        Sweep(Frame.identity(0), response, np.zeros(1), term, working, weights, Depth.GRAM)
    )
    return working * weights, weights, sums.totals


def describe(term, y, eta, trials=None):
    return rows.describe(y, trials, eta, term, ("means", "posteriors", "scores", "expected", "log_densities", "losses"))


def case(name, link):
    rng = np.random.default_rng(0)
    family = Family.checked(name, link)
    mean = rng.uniform(0.02, 0.98, N) * (1 if name == "binomial" else 20)
    trials = rng.integers(1, 9, N) * 1.0 if name == "binomial" else None
    if name == "binomial":
        y = rng.binomial(trials.astype(int), mean) / trials
    else:
        y = rng.poisson(mean) + 0.5 * (name in ("gamma", "inverse_gaussian"))
    return family, y, family.link.to_predictor(mean), trials


def log_density(name, y, mean, trials):
    if name == "tweedie":  # up to a function of y
        return -2 * y / np.sqrt(mean) - 2 * np.sqrt(mean)
    return {
        "binomial": lambda: stats.binom.logpmf(np.rint(y * trials), trials, mean),
        "poisson": lambda: stats.poisson.logpmf(y, mean),
        "negative_binomial": lambda: stats.nbinom.logpmf(y, 1 / ALPHA, 1 / (1 + ALPHA * mean)),
        "gamma": lambda: stats.expon.logpdf(y, scale=mean),
        "inverse_gaussian": lambda: stats.invgauss.logpdf(y, mean),
        "gaussian": lambda: stats.norm.logpdf(y, mean),
    }[name]()


@pytest.mark.parametrize(("name", "link"), PAIRS)
def test_deviance_score_and_curvature(name, link):
    family, y, eta, trials = case(name, link)
    term = family.term(ALPHA if name == "negative_binomial" else 0.0)
    h = 1e-4 * (np.abs(eta) if family.is_bounded else 1.0)
    low, middle, high = (log_density(name, y, family.link.to_mean(eta + k * h), trials) for k in (-1, 0, 1))
    scores, weights, totals = sweep(term, y, eta, trials)
    mean, _, described, expected, _, _ = describe(term, y, eta, trials)

    saturated = log_density(name, y, np.maximum(y, 1e-300), trials)
    np.testing.assert_allclose(Totals(*totals).half_deviance, (saturated - middle).sum(), rtol=1e-11)
    np.testing.assert_allclose(mean, family.link.to_mean(eta), rtol=1e-13)
    np.testing.assert_allclose(scores, (high - low) / (2 * h), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(described, scores, rtol=1e-13)
    slope = (family.link.to_mean(eta + h) - family.link.to_mean(eta - h)) / (2 * h)
    np.testing.assert_allclose(expected * (y - mean) / slope, scores, rtol=1e-6, atol=1e-12)
    np.testing.assert_allclose(Totals(*totals).pearson, (scores**2 / expected).sum())
    observed = (2 * middle - low - high) / h**2
    least = Constants(*term.constants[:N_CONSTANTS]).least_curvature * expected
    np.testing.assert_allclose(weights / expected, np.maximum(observed, least) / expected, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_far_tails_stay_finite_and_right(link):
    eta = np.array([-1e4, -700.0, -40.0, -9.0, 9.0, 40.0, 500.0])
    log_hit = {"logit": special.log_expit(eta), "probit": special.log_ndtr(eta)}.get(link)
    if link == "cloglog":
        log_hit = np.append(eta[:2], np.log(-np.expm1(-np.exp(eta[2:]))))
    term = Family.checked("binomial", link).term()
    np.testing.assert_allclose(-describe(term, np.ones(7), eta)[5], log_hit, rtol=1e-12, atol=2e-16)
    for label in (0.0, 1.0):
        assert all(np.isfinite(each).all() for each in sweep(term, np.full(7, label), eta))


def test_a_mean_out_of_range_costs_infinity_and_an_absent_row_nothing():
    term = Family.checked("poisson", "identity").term()
    y, eta = np.array([1.0, 0.0, np.nan]), np.array([2.0, -1.0, np.nan])
    scores, weights, totals = sweep(term, y, eta, counts=np.array([1.0, 1.0, 0.0]))
    assert totals[0] == np.inf and scores[1] == weights[1] == 0
    totals = sweep(term, y, eta, counts=np.array([2.0, 0.0, 0.0]))[2]
    np.testing.assert_allclose(totals[0], 2 * (1 - np.log(2)))


@pytest.mark.parametrize("alpha", [1e-3, ALPHA, 40.0])
@pytest.mark.parametrize("name", ["negative_binomial", "gamma", "binomial"])
def test_densities_and_their_derivatives_in_alpha(name, alpha):
    family, y, eta, trials = case(name, None)
    mean = family.link.to_mean(eta)
    found = describe(family.term(alpha), y, eta, trials)[4]
    if name == "gamma":
        np.testing.assert_allclose(found, stats.gamma.logpdf(y, 1 / alpha, scale=alpha * mean) + np.log(y), atol=1e-9)
    elif name == "negative_binomial":  # Gosper's formula leaves a small function of y
        np.testing.assert_allclose(found, stats.nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * mean)), atol=5e-3)
    else:
        binomial = describe(family.term(1e-12), y, eta, trials)[4]
        np.testing.assert_allclose(binomial, log_density(name, y, mean, trials), atol=1e-2)
    h = 1e-3
    low, middle, high = (sweep(family.term(alpha * np.exp(k * h)), y, eta, trials)[2] for k in (-1, 0, 1))
    np.testing.assert_allclose(Totals(*middle).alpha_score, (low[0] - high[0]) / (2 * h), rtol=1e-5)
    np.testing.assert_allclose(Totals(*middle).alpha_curvature, (low[0] + high[0] - 2 * middle[0]) / h**2, 1e-3)


def test_the_mixture():
    family, y, eta, _ = case("negative_binomial", None)
    y[:3] = 1e300, 1e4, 0
    centre, width, heights = 2.1, 0.4, np.linspace(-3, -9, N_BINS)
    term = family.term(ALPHA, (centre, width, *heights))
    with np.errstate(all="ignore"):
        z = (np.log(y) - centre) / width
        bins = np.where(y > 0, 1 + SIDE + np.floor(z / (1 + abs(z) / SIDE)), 0).astype(int)
    _, posteriors, scores, _, densities, losses = describe(term, y, eta)
    np.testing.assert_allclose(posteriors, special.expit(densities - heights[bins]), atol=1e-15)
    np.testing.assert_allclose(losses, -np.logaddexp(densities, heights[bins]))
    slopes = (describe(term, y, eta - 1e-6)[5] - describe(term, y, eta + 1e-6)[5]) / 2e-6
    np.testing.assert_allclose(scores, slopes, atol=1e-6)
    sums = sweep(term, y, eta)[2][N_TOTALS:].reshape(N_BINS, 2).T
    np.testing.assert_allclose(sums, [np.bincount(bins, (1 - posteriors) ** k, N_BINS) for k in (1, 2)])


def test_log_peaks():
    y, none = frozen(np.array([0.0, 1.0, 7.0, 1e4])), optional(None)
    found = terms.sum_log_peaks(y, none, none)
    np.testing.assert_allclose(found, stats.poisson.logpmf(y, y).sum())
    trials, counts = frozen(np.array([3.0, 1.0, 20.0, 3e4])), frozen(np.arange(4.0))
    found = terms.sum_log_peaks(frozen(y / trials), trials, counts)
    np.testing.assert_allclose(found, counts @ stats.binom.logpmf(y, trials, y / trials))


def test_tally():
    y, counts = frozen(np.array([9, 0, 3, 3, 1023, 1024, 0.5, -1, np.nan, 3.0])), frozen(np.arange(10.0))
    sums = tally(y[1:9], counts[1:9]).sum(axis=0)
    assert {k: sums[k] for k in np.flatnonzero(sums)} == {0: 1, 3: 5, 1023: 4, 1024: 26}
    assert tally(y, optional(None))[:, 3].sum() == 3
