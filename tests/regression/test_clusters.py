"""CR2 against its formulas written out, and clustered variances that are degenerate."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import stats

import fastirls as fi
from fastirls.regression._inference import cluster_leverage


def plain_cr2(design, y, clusters):
    """The errors and their degrees of freedom, from the n x n matrix that makes the residuals."""
    inverse = np.linalg.pinv(design)
    maker = np.eye(len(y)) - design @ inverse
    parts = []
    for rows in (clusters == label for label in np.unique(clusters)):
        values, vectors = np.linalg.eigh(maker[np.ix_(rows, rows)])
        roots = np.where(values > 1e-9, 1 / np.sqrt(np.abs(values) + 1e-300), 0)
        parts.append(inverse[:, rows] @ (vectors * roots) @ vectors.T @ maker[rows])
    parts = np.transpose(parts, (1, 0, 2))
    grams = parts @ parts.mT
    return np.linalg.norm(parts @ y, axis=1), np.trace(grams, axis1=1, axis2=2) ** 2 / (grams**2).sum(axis=(1, 2))


def panel(n_firms, n=300, seed=0):
    rng = np.random.default_rng(seed)
    firm = (n_firms * rng.random(n) ** 2).astype(int)
    X = rng.standard_normal((n, 3)) * np.exp(rng.standard_normal(n_firms) / 4)[firm, None]
    return X, X.sum(axis=1) + np.sin(firm) + rng.standard_normal(n), firm, rng.integers(0, 5, n)


@pytest.mark.parametrize("n_firms", [6, 40, 150])
@pytest.mark.parametrize("absorbed", [(), (0,), (1,), (0, 1)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_cr2_is_that_of_the_dummies(n_firms, absorbed, is_weighted):
    X, y, *factors = panel(n_firms)
    weights = 1 + is_weighted * np.arange(len(y)) % 3
    options = {"sample_weight": weights, "weight_type": "precision"} if is_weighted else {}
    absorb = [factors[k] for k in absorbed] or None
    fit = fi.least_squares(X, y, clusters=factors[0], cov_type="CR2", absorb=absorb, **options)
    design = np.column_stack([X, np.ones(len(y)), *(pd.get_dummies(factors[k]) for k in absorbed)])
    stderr, freedoms = (each[:3] for each in plain_cr2(design * weights[:, None] ** 0.5, y * weights**0.5, factors[0]))
    assert_allclose(fit.stderr[-3:], stderr, rtol=1e-6)
    assert_allclose(fit.conf_int()[-3:, 1], fit.coef + stats.t.ppf(0.975, freedoms) * stderr, rtol=1e-6)
    assert fit.wald_test("x1").pvalue == pytest.approx(fit.pvalues[-2])


def test_cr2_is_the_same_in_small_batches_on_any_storage_and_for_repeated_rows(monkeypatch):
    X, y, firm, _ = panel(12)
    counts = 1 + np.arange(len(y)) % 2
    rows = np.arange(len(y)).repeat(counts)
    expected = fi.least_squares(X[rows], y[rows], clusters=firm[rows], cov_type="CR2")
    monkeypatch.setattr(cluster_leverage, "_MOST_CELLS", 64)
    fit = fi.least_squares(scipy.sparse.csr_array(X), y, sample_weight=counts, clusters=firm, cov_type="CR2")
    assert_allclose(fit.conf_int(), expected.conf_int())


def test_the_robust_defaults_use_it_and_the_classical_solvers_do_not():
    X, y, firm, _ = panel(12)
    counts = np.random.default_rng(0).poisson(np.exp(X[:, 0] / 3))
    assert fi.robust_glm(X, counts, family="poisson", clusters=firm).cov_type == "cluster-CR2"
    assert "Satterthwaite" in str(fi.robust_regression(X, y, clusters=firm).summary())
    assert fi.m_regression(X, y, clusters=firm).cov_type == "cluster"


def test_three_treated_clusters_are_covered():
    hits = []
    for seed in range(200):
        rng, clusters = np.random.default_rng(seed), np.arange(300) % 30
        y = rng.standard_normal(30)[clusters] + rng.standard_normal(300)
        hits.append(fi.robust_regression(clusters < 3, y, clusters=clusters).pvalues[1] > 0.05)
    assert 0.92 <= np.mean(hits) < 0.99


@pytest.mark.parametrize("solver", [fi.least_squares, fi.robust_regression, fi.m_regression, fi.quantile_regression])
@pytest.mark.parametrize("cov_type", [None, "bootstrap"])
def test_one_treated_cluster_has_no_error(solver, cov_type):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.arange(200) // 10, "year": np.arange(200) % 10, "x": rng.standard_normal(200)})
    data = data.assign(treated=(data.firm == 0) & (data.year >= 5), y=rng.standard_normal(200))
    options = {"solver": solver, "clusters": "firm", "cov_type": cov_type, "n_boot": 5}
    fit = fi.fit_formula("y ~ treated + x | firm + year", data, **options)
    with pytest.warns(UserWarning, match="'treated' of X: single clusters decide"):
        assert np.isnan(fit.pvalues[0]) and 0.02 < fit.stderr[1] < 0.2 and "degenerate" in str(fit.summary())
        with pytest.raises(ValueError, match="single clusters"):
            fit.wald_test(["treated", "x"])


def test_two_clusters_whose_scores_cancel_have_no_error():
    x, y = np.random.default_rng(0).standard_normal((2, 48))
    state, month = np.divmod(np.arange(48), 24)
    with pytest.warns(UserWarning, match="single clusters"):
        assert np.isnan(fi.least_squares(x, y, absorb=[state, month], clusters=state).stderr).all()


@pytest.mark.parametrize("solver", [fi.robust_regression, fi.mm_regression, fi.lts_regression])
def test_clusters_that_are_wholly_rejected_do_not_count(solver):
    x, y = np.random.default_rng(0).standard_normal((2, 400))
    y[320:] += 50
    assert "8 clusters" in str(solver(x, y, clusters=np.arange(400) // 40).summary())


def test_a_negative_two_way_variance_becomes_the_larger_one_way_one():
    ways, n_mended = np.divmod(np.arange(40), 5), 0
    for seed in range(60):
        x, y = np.random.default_rng(seed).standard_normal((2, 40))
        first, second, cells, both = (
            fi.least_squares(x, y, absorb=list(ways), clusters=labels, cov_type="HC0").stderr[0] ** 2
            for labels in (*ways, np.arange(40), list(ways))
        )
        n_mended += first + second < cells
        assert both == pytest.approx(first + second - cells if first + second > cells else max(first, second))
    assert n_mended


@pytest.mark.parametrize("solver", [fi.robust_regression, fi.mm_regression, fi.lts_regression])
@pytest.mark.parametrize("is_baseline", [False, True])
def test_a_small_noisy_group_gives_no_false_effects(solver, is_baseline):
    group, pvalues = np.arange(300) < 15, []
    for seed in range(40):
        x, noise = np.random.default_rng(seed).standard_normal((2, 300))
        with warnings.catch_warnings(action="ignore"):
            pvalues.append(solver(np.c_[x, group ^ is_baseline], x + noise * (1 + 9 * group)).pvalues[2])
    assert np.mean(np.less(pvalues, 0.05)) <= 0.1


def test_poisson_errors_suit_amounts_and_are_the_classical_ones_for_counts_and_rates():
    rng = np.random.default_rng(0)
    x, exposure = rng.standard_normal(300), rng.uniform(1, 9, 300)
    counts = rng.negative_binomial(2, 2 / (2 + exposure * np.exp(x / 2)))
    small, large = (fi.glm(x, unit * counts / exposure, family="poisson") for unit in (1, 1000))
    assert small.cov_type == "HC1"
    assert_allclose(small.stderr, large.stderr)
    fit = fi.glm(x, counts, offset=np.log(exposure), family="poisson")
    rates = fi.glm(x, counts / exposure, family="poisson", sample_weight=exposure, weight_type="precision")
    assert_allclose(rates.stderr, fit.stderr)
    assert f"Pearson's dispersion {np.sum(fit.pearson_residuals**2) / 298:.4g}" in str(fit.summary())


@pytest.mark.parametrize("kind", ["interaction", "amount with zeros", "factor"])
def test_scattered_outliers_make_no_level_look_noisy(kind):
    n_inflated = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x, dummy, valid = rng.uniform(0, 10, 100), rng.random(100) < 0.5, rng.random(100) > 0.25
        others = {
            "interaction": np.c_[dummy, dummy * x],
            "amount with zeros": dummy * rng.lognormal(size=100),
            "factor": np.eye(5)[np.arange(100) % 5, 1:],
        }
        X = np.c_[x, others[kind]]
        y = X.sum(1) + rng.standard_normal(100) + ~valid * rng.choice([-1, 1], 100) * rng.uniform(20, 100, 100)
        with warnings.catch_warnings(action="ignore"):
            errors = fi.robust_regression(X, y).stderr
        n_inflated += (errors > 3 * fi.least_squares(X[valid], y[valid], cov_type="HC3").stderr).any()
    assert n_inflated <= (kind == "factor")  # outliers do fill most of one level
