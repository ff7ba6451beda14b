"""Maximum likelihood, against statsmodels, closed forms and the conditions for an optimum."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

from fastirls import ConvergenceWarning, glm, least_squares
from fastirls.regression.glm.families import FAMILIES

from .common import TRUTH, draw, table

THEIR_LINKS = {"cloglog": "CLogLog", "inverse": "InversePower", "inverse_squared": "InverseSquared"}


def theirs(X, y, fit, cov=None, **options):
    extra = {"negative_binomial": {"alpha": fit.dispersion}, "tweedie": {"var_power": 1.5}}.get(fit.family, {})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        link = getattr(sm.families.links, THEIR_LINKS.get(fit.link, fit.link.title()))()
        family = getattr(sm.families, fit.family.title().replace("_", ""))(link, check_link=False, **extra)
        model = sm.GLM(y, sm.add_constant(X), family, **options)
        return model.fit(fit.params * 1.001, tol=1e-13, tol_criterion="params", **cov or {})


@pytest.mark.parametrize(("family", "link"), [(name, link) for name in FAMILIES for link in FAMILIES[name].links])
def test_every_family_and_link(family, link):
    X, y = table(family, truth=np.array([0.0 if family == "binomial" else 2.0, 0.1, -0.05]))
    counts, offset = np.arange(300) % 3 + 1, 0.001 * np.sin(np.arange(300))
    fit = glm(X, y, family=family, link=link, offset=offset, sample_weight=counts)
    expected = theirs(X, y, fit, offset=offset, freq_weights=counts)
    assert fit.status == "converged" and fit.n_iter < 30
    assert_allclose(fit.params, expected.params, rtol=1e-6)
    assert_allclose(fit.stderr, expected.bse, rtol=1e-6)
    assert_allclose(fit.deviance, expected.deviance)
    assert_allclose(fit.residuals, y - expected.mu, atol=1e-6)
    assert_allclose(fit.deviance_residuals, expected.resid_deviance, atol=1e-6)
    assert_allclose(fit.pearson_residuals, expected.resid_pearson, atol=1e-6)
    if family != "negative_binomial":
        bare = glm(X[:, :0], y, family=family, link=link, offset=offset, sample_weight=counts)
        assert_allclose(fit.null_deviance, bare.deviance)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "tweedie"])
def test_the_log_likelihood(family):
    X, y = table(family)
    trials = np.arange(300) % 5 + 1 if family == "binomial" else None
    fit = glm(X, y, family=family, trials=trials)
    mean, spread, alpha = fit.fitted, fit.deviance / 300, fit.dispersion
    logs = {
        "binomial": lambda: stats.binom.logpmf(y, trials, mean),
        "poisson": lambda: stats.poisson.logpmf(y, mean),
        "negative_binomial": lambda: stats.nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * mean)),
        "gamma": lambda: stats.gamma.logpdf(y, 1 / spread, scale=spread * mean),
        "inverse_gaussian": lambda: stats.invgauss.logpdf(y, mean * spread, scale=1 / spread),
        "gaussian": lambda: stats.norm.logpdf(y, mean, spread**0.5),
    }[family]()
    assert_allclose(fit.aic, 2 * (4 if family in ("binomial", "poisson") else 5) - 2 * logs.sum())


@pytest.mark.parametrize(("family", "link"), [("poisson", None), ("binomial", "probit"), ("gamma", None)])
def test_sandwiches(family, link):
    X, y = table(family)
    groups = np.arange(300) % 25
    fit = glm(X, y, family=family, link=link, cov_type="HC0")
    if link is None and family == "poisson":
        assert_allclose(fit.stderr, theirs(X, y, fit, {"cov_type": "HC0"}).bse, rtol=1e-6)
    model = theirs(X, y, fit).model
    bread, scores = np.linalg.inv(model.hessian(fit.params, 1.0, observed=True)), model.score_obs(fit.params, 1.0)
    assert_allclose(fit.cov_params(), bread @ scores.T @ scores @ bread, rtol=1e-5)
    sums = np.array([scores[groups == k].sum(axis=0) for k in range(25)])
    clustered = glm(X, y, family=family, link=link, clusters=groups)
    assert_allclose(clustered.cov_params(), bread @ sums.T @ sums @ bread * 25 / 24 * 299 / 296, rtol=1e-5)
    assert_allclose(glm(X, y, family=family, link=link, cov_type="bootstrap").stderr, fit.stderr, rtol=0.2)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_precision_weights_are_variance_weights(family):
    X, y = table(family)
    weights = np.linspace(0.5, 9, 300)
    fit = glm(X, y, family=family, sample_weight=weights, weight_type="precision")
    expected = theirs(X, y, fit, var_weights=weights)
    assert_allclose(
        np.r_[fit.stderr, fit.deviance, fit.dispersion], np.r_[expected.bse, expected.deviance, expected.scale]
    )
    survey, scaled = (glm(X, y, family=family, sample_weight=k * weights, weight_type="sampling") for k in (1, 1000))
    assert survey.cov_type == "HC1" and np.isnan(survey.aic)
    assert_allclose(survey.stderr, scaled.stderr)
    assert np.isnan(glm(X, y, family=family, sample_weight=weights).aic)  # fractions are a survey's weights


def test_the_gaussian_is_least_squares():
    X, y = table("gaussian")
    fit, expected = glm(X, y, family="gaussian"), least_squares(X, y)
    assert_allclose(fit.to_frame(), expected.to_frame(), rtol=1e-7)
    assert_allclose(fit.predict_interval(X[:5]), expected.predict_interval(X[:5]))
    assert_allclose(glm(X, y, family="gaussian", l1=90, l2=5).params, least_squares(X, y, l1=90, l2=5).params)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "gamma"])
def test_many_rows_reach_the_same_maximum(family):
    X, y = table(family, 60_000)
    fit, slow = glm(X, y, family=family), glm(X, y, family=family, init=TRUTH, tol=1e-9)
    assert_allclose((fit.params - slow.params) / slow.stderr, 0, atol=1e-4)
    assert_allclose(fit.stderr, slow.stderr, rtol=2e-4)
    shifted = glm(X, y, family=family, offset=1.0)  # whose sums are not taken by value
    for name in "deviance", "null_deviance", "dispersion", "aic":
        assert_allclose(getattr(fit, name), [getattr(slow, name), getattr(shifted, name)], rtol=1e-7)


def test_what_a_subsample_misses_is_still_fitted():
    X, y = table("poisson", 60_000)
    rare = np.isin(np.arange(60_000), [5, 30_001])
    X, y[rare] = np.column_stack([X, rare]), 5000
    X[77, 0] = 300.0
    fit = glm(X, y, family="poisson")
    assert fit.converged
    assert_allclose(fit.residuals @ X / np.sqrt(fit.fitted @ X**2), 0, atol=1e-3)


@pytest.mark.slow
def test_every_storage(tmp_path):
    X, y = table("poisson")
    X[X < 0] = 0
    np.save(tmp_path / "X.npy", X)
    options = {"family": "poisson", "offset": np.linspace(0, 1, 300), "cov_type": "HC3"}
    expected = glm(X, y, **options)
    for stored in sparse.csc_array(X), np.load(tmp_path / "X.npy", "r"), da.from_array(X, chunks=(110, 3)):
        assert_allclose(glm(stored, y, **options).to_frame(), expected.to_frame(), rtol=1e-7)


@pytest.mark.parametrize("family", ["poisson", "binomial", "gamma", "negative_binomial"])
def test_absorbed_effects_are_dummies(family):
    rng = np.random.default_rng(1)
    X, firm, year = rng.standard_normal((600, 2)), np.arange(600) % 12, rng.integers(0, 4, 600)
    y = draw(rng, family, X @ [0.5, -0.3] + np.sin(firm) * (1 if family == "binomial" else 3) + 0.2 * year)
    if family != "binomial":
        firm[0], y[0] = 12, 7  # a level of its own
    dummies = np.column_stack([X, firm[:, None] == np.arange(1, firm.max() + 1), year[:, None] == np.arange(1, 4)])
    fit, expected = glm(X, y, family=family, absorb=[firm, year]), glm(dummies, y, family=family)
    if family == "negative_binomial":  # the lone row has a say in alpha
        expected = glm(np.delete(dummies, 13, axis=1)[1:], y[1:], family=family)
    else:
        assert_allclose(fit.fitted, expected.fitted, rtol=1e-6)
    assert_allclose(fit.coef, expected.coef[:2], rtol=1e-6)
    assert_allclose(fit.stderr, expected.stderr[1:3], rtol=1e-6)
    assert_allclose(fit.predict(X, absorb=[firm, year]), fit.fitted)


def test_an_absorbed_level_of_zeros_is_left_out():
    X, y = table("poisson")
    firm = np.arange(300) % 10
    y[firm == 3] = 0
    with pytest.warns(UserWarning, match="30 rows are left out"):
        fit = glm(X, y, family="poisson", absorb=firm)
    kept = firm != 3
    assert_allclose(fit.coef, glm(X[kept], y[kept], family="poisson", absorb=firm[kept]).coef)
    X[:, 2], y[:7] = np.arange(300) < 7, 0
    with pytest.warns(ConvergenceWarning, match="separation: the columns 'x2' of"):
        glm(X[kept], y[kept], family="poisson", absorb=firm[kept])


@pytest.mark.parametrize("n", [300, 60_000])
@pytest.mark.parametrize(
    ("family", "link"), [("binomial", "logit"), ("binomial", "probit"), ("binomial", "cloglog"), ("poisson", None),
                         ("negative_binomial", None), ("tweedie", None)]
)  # fmt: skip
def test_separation_names_its_columns(family, link, n):
    X, y = table(family, n)
    level = np.arange(n) < 9
    y[level] = 0
    for column in level, ~level:
        with pytest.warns(ConvergenceWarning, match="separation: the columns 'site' of"):
            fit = glm(pd.DataFrame(X).assign(site=column), y, family=family, link=link)
        assert fit.status == "separated" and not fit.converged
        assert_allclose(fit.coef[:3], glm(X[~level], y[~level], family=family, link=link).coef, atol=1e-4)


@pytest.mark.parametrize("seed", [4, 10])
def test_a_reused_factor_does_not_hide_separation(seed):
    X, y = table("negative_binomial", 60_000, seed)
    level = np.arange(60_000) < (9 if seed == 4 else 30)
    with pytest.warns(ConvergenceWarning, match="separation: the columns 'x3' of"):
        assert glm(np.column_stack([X, level]), y * ~level, family="negative_binomial").status == "separated"


def test_complete_separation_and_a_constant_response():
    X = table("binomial")[0]
    for y in X[:, 0] + X[:, 1] > 0.3, np.ones(300):
        with pytest.warns(ConvergenceWarning, match="separation"):
            assert glm(X, y, family="binomial").status == "separated"
    assert glm(X, X[:, 0] > 0, family="binomial", l2=0.01).converged
    with pytest.warns(ConvergenceWarning, match="intercept"):
        glm(X, np.zeros(300), family="poisson", l2=1)


def test_a_far_row_is_not_separation():
    X, y = table("binomial")
    expected = glm(X[1:], y[1:], family="binomial")
    X[0, 0], y[0] = 1e8, 1
    assert_allclose(glm(X, y, family="binomial").params, expected.params, rtol=1e-6)


def test_a_huge_mean_keeps_the_negative_binomial_deviance():
    X, y = table("negative_binomial")
    fit = glm(X, y, family="negative_binomial", init=[90, 0, 0, 0])
    assert_allclose(fit.params, glm(X, y, family="negative_binomial").params, rtol=1e-6)


def test_exact_and_saturated_fits():
    X = table("gamma")[0]
    for family in "gamma", "gaussian", "poisson":
        fit = glm(X, np.exp(TRUTH[0] + X @ TRUTH[1:]), family=family, link="log")
        assert fit.status == ("converged" if family == "poisson" else "exact fit")
        assert_allclose(fit.params, TRUTH)
    fit = glm([0, 1], [10, 30], family="binomial", trials=[50, 60])
    assert_allclose(fit.stderr[1], np.sqrt(1 / 10 + 1 / 40 + 1 / 30 + 1 / 30))  # Woolf's formula


def test_a_maximum_on_the_boundary_warns():
    with pytest.warns(UserWarning, match="boundary"):
        fit = glm([0, 1, 2, 3, 4], [0, 0, 2, 5, 9], family="poisson", link="identity")
    assert_allclose(fit.params, [0, 1.6], atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("link", ["log", "identity"])
def test_risks_that_reach_one_are_a_constrained_maximum(link, seed):
    X, y = table("binomial", 100, seed, truth=2 * TRUTH)
    with pytest.warns(UserWarning, match="boundary"):
        fit = glm(X, y, family="binomial", link=link)
    # The gradient must be a sum of the normals of the rows on the boundary, pointing outwards.
    design, mean = sm.add_constant(X), fit.fitted
    gradient = np.where(y, 1 / mean, -1 / (1 - mean)) * (mean if link == "log" else 1) @ design
    normals = np.vstack([design[mean > 1 - 1e-6], -design[mean < 1e-6]])
    assert fit.converged and optimize.nnls(normals.T, gradient)[1] < 1e-3


@pytest.mark.parametrize("link", ["log", "identity", "inverse"])
def test_without_an_intercept(link):
    X, y = table("gamma", truth=np.array([1.0, 0.1]))
    fit = glm(np.column_stack([X[:, 0] + 9, 9 - X[:, 0]]), y, family="gamma", link=link, fit_intercept=False)
    assert_allclose(fit.fitted, glm(X, y, family="gamma", link=link).fitted, rtol=1e-7)


def test_more_columns_than_rows_with_a_penalty():
    X, y = table("binomial", 40, truth=np.r_[0, 2, -2, np.zeros(98)])
    fit = glm(X, y, family="binomial", l1=4)
    pull, active = 2 * fit.residuals @ X, fit.coef != 0
    assert fit.converged and active[:2].all() and np.abs(pull).max() < 4 + 1e-6
    assert_allclose(pull[active], 4 * np.sign(fit.coef[active]), rtol=1e-6)


@given(
    st.sampled_from(["poisson", "gamma", "tweedie", "inverse_gaussian", "gaussian"]),
    st.integers(-70, 70),
    st.integers(0, 99),
)
def test_units_origins_order_and_copies(family, exponent, seed):
    X, y = table(family, 80, seed)
    counts = np.random.default_rng(seed).integers(0, 4, 80)
    rows, units = np.repeat(np.arange(80), counts)[::-1], np.array([1e-8, 1, 1e8])
    fit = glm(X, y, family=family, link="log", sample_weight=counts, cov_type="classical")
    moved = glm(
        X[rows] * units + [0, 1e5, 0], y[rows] * 10.0**exponent, family=family, link="log", cov_type="classical"
    )
    assert_allclose(moved.coef * units, fit.coef, atol=1e-7)
    assert_allclose(
        moved.stderr[1:] * units, fit.stderr[1:] / (10 ** (exponent / 2) if family == "poisson" else 1), 1e-6
    )
