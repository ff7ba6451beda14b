"""Every kind of standard error against the formulas written out, and on every storage."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastirls
from fastirls import ConvergenceWarning, least_squares, m_regression, mm_regression, quantile_regression
from fastirls._runtime.threads import one_thread
from fastirls._storage.dense import DenseRows
from fastirls.losses import Huber

from ..helpers import TRUTH, planted

SOLVERS = ["least_squares", "m_regression", "mm_regression", "lts_regression", "quantile_regression"]
SOLVERS += ["robust_regression"]
N = 120
X, y, _ = planted(N, noise=1, share=0.1)
FIRM, YEAR = np.arange(N) % 15, np.arange(N) // 13
X = X + np.sin(np.outer(FIRM, [1, 2, 3])) + np.cos(np.outer(YEAR, [1, 2, 3]))
y = y + (X - planted(N)[0]) @ TRUTH[1:] + 5 * np.sin(7 * FIRM) + 5 * np.cos(5 * YEAR)
KINDS = {kind: {"cov_type": kind} for kind in ("HC0", "HC1", "HC2", "HC3")}
KINDS |= {"one way": {"clusters": FIRM}, "two ways": {"clusters": np.c_[FIRM, YEAR]}, "lags": {"lags": 3}}


def plain_sandwich(design, scores, weights, curvatures, kind):
    """With an n x n matrix that says how much each pair of rows counts."""
    n, k = design.shape
    hat = weights * np.diag(design @ np.linalg.solve(design.T * weights @ design, design.T))

    def together(labels):
        size = len(set(labels))
        return (labels[:, None] == labels) * size / (size - 1) * (n - 1) / (n - k)

    pairs = {
        "HC0": np.eye(n),
        "HC1": np.eye(n) * n / (n - k),
        "HC2": np.diag(1 / (1 - hat)),
        "HC3": np.diag(1 / (1 - hat) ** 2),
        "one way": together(FIRM),
        "two ways": together(FIRM) + together(YEAR) - together(100 * FIRM + YEAR),
        "lags": np.maximum(1 - abs(np.subtract.outer(range(n), range(n))) / 4, 0),
    }[kind]
    terms = np.linalg.solve(design.T * curvatures @ design, design.T * scores)
    return terms @ pairs @ terms.T


@pytest.mark.parametrize("kind", KINDS)
def test_least_squares_and_huber_equal_the_formulas(kind):
    fit, ones = least_squares(X, y, **KINDS[kind]), np.ones(N)
    assert_allclose(fit.cov_params(), plain_sandwich(sm.add_constant(X), fit.residuals, ones, ones, kind), atol=1e-9)
    fit = m_regression(X, y, **KINDS[kind])
    slopes = Huber().psi_derivative(fit.residuals / fit.scale)
    expected = plain_sandwich(sm.add_constant(X), fit.weights * fit.residuals, fit.weights, slopes, kind)
    assert_allclose(fit.cov_params(), expected, atol=1e-9)


@pytest.mark.parametrize("name", SOLVERS)
def test_the_kind_of_error_never_changes_the_estimate(name):
    solver = getattr(fastirls, name)
    for options in *KINDS.values(), {"cov_type": "bootstrap", "n_boot": 5}:
        assert_array_equal(solver(X, y, **options).params, solver(X, y).params)


@pytest.mark.parametrize("name", SOLVERS)
@given(st.sampled_from(list(KINDS)), st.integers(-8, 8), st.integers(-100, 100))
def test_errors_follow_the_units_and_ignore_the_origin(name, kind, x_power, y_power):
    solver, units = getattr(fastirls, name), np.array([10.0**x_power, 1, 1])
    moved = solver((X + 1000) * units, (y - 50) * 10.0**y_power, **KINDS[kind])
    assert_allclose(moved.stderr[1:] * units / 10.0**y_power, solver(X, y, **KINDS[kind]).stderr[1:], rtol=1e-3)


@pytest.mark.parametrize("name", ["least_squares", "m_regression", "mm_regression"])
@pytest.mark.parametrize("kind", ["HC1", "HC3", "one way", "two ways"])
def test_counts_equal_repeated_rows_in_any_order(name, kind):
    counts, solver = np.arange(N) % 4, getattr(fastirls, name)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(N), counts))
    options = {key: value[rows] if key == "clusters" else value for key, value in KINDS[kind].items()}
    fit = solver(X, y, sample_weight=counts, **KINDS[kind])
    assert_allclose(fit.stderr, solver(X[rows], y[rows], **options).stderr, rtol=1e-4)
    assert fit.n_obs == len(rows)


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("kind", ["HC0", "HC3", "one way"])
def test_a_level_with_one_row_has_the_error_of_the_noise(name, kind):
    cells, clean, _ = planted(N, noise=1, share=0)
    fit = getattr(fastirls, name)(np.c_[cells, np.arange(N) == 7], clean, **KINDS[kind])
    assert 0.7 < fit.stderr[-1] < 1.6


@pytest.mark.parametrize("name", ["least_squares", "mm_regression", "quantile_regression"])
@pytest.mark.parametrize("storage", ["sparse", "memmap", "dask"])
def test_storage_does_not_change_the_errors(name, storage, tmp_path):
    np.save(tmp_path / "X.npy", X)
    stored = {
        "sparse": scipy.sparse.csr_array(X),
        "memmap": np.load(tmp_path / "X.npy", mmap_mode="r"),
        "dask": da.from_array(X, chunks=(70, 3)),
    }[storage]
    precisions = {"sample_weight": 1.0 + FIRM % 3, "weight_type": "precision"}
    cases = [KINDS["two ways"], KINDS["lags"], KINDS["HC3"] | precisions, {"absorb": YEAR} | KINDS["one way"]]
    for options in cases if name == "least_squares" or storage != "dask" else cases[:1]:
        found, expected = (getattr(fastirls, name)(each, y, **options) for each in (stored, X))
        assert_allclose([found.params, found.stderr], [expected.params, expected.stderr], rtol=1e-4)


@pytest.mark.parametrize("clusters", [FIRM, np.c_[FIRM, YEAR]], ids=["one way", "two ways"])
def test_clusters_cost_two_passes(clusters, monkeypatch):
    """One for their sums, and one for their leverage."""
    passes = []

    def counting(method):
        def counted(self, *arguments):
            passes.append((self.n, self.d) == X.shape)
            return method(self, *arguments)

        return counted

    for name in ("sweep", "grouped_sums", "transposed_product", "squared_products"):
        monkeypatch.setattr(DenseRows, name, counting(getattr(DenseRows, name)))
    monkeypatch.setattr("fastirls.regression._pipeline.data.WHOLE_ROWS", 0)  # or the fit itself takes no pass
    least_squares(X, y)
    plain = sum(passes)
    least_squares(X, y, clusters=clusters)
    assert sum(passes) == 2 * plain + 2


def test_the_bootstrap_is_near_the_sandwich_on_any_number_of_threads():
    options = {"cov_type": "bootstrap", "clusters": FIRM, "n_boot": 400}
    fit = least_squares(X, y, **options)
    with one_thread():
        assert_array_equal(least_squares(X, y, **options).stderr, fit.stderr)
    assert_allclose(fit.stderr, least_squares(X, y, clusters=FIRM).stderr, rtol=0.15)
    assert (least_squares(X, y, rng=1, **options).stderr != fit.stderr).all()
    assert "400 resamples of 15 clusters" in str(fit.summary())


def test_wald_tests_and_mean_intervals_equal_statsmodels():
    fit, peer = least_squares(X, y, cov_type="HC3"), sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC3", use_t=True)
    contrasts, values = np.array([[0, 1, 1, 0], [0, 0, 2, -1]]), np.array([-1, -7])
    ours, theirs = fit.wald_test(contrasts, values), peer.f_test((contrasts, values))
    assert_allclose([ours.statistic, ours.pvalue, *ours.df], [theirs.fvalue, theirs.pvalue, 2, N - 4])
    repeated = fit.wald_test(np.r_[contrasts, 2 * contrasts], np.r_[values, 2 * values])
    assert repeated.df == ours.df and repeated.statistic == pytest.approx(ours.statistic)
    assert_allclose(fit.mean_interval(X, 0.9), peer.get_prediction().conf_int(alpha=0.1))
    assert_allclose(fit.to_frame(), np.c_[peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int()])
    assert fit.r_squared == pytest.approx(peer.rsquared)


@pytest.mark.parametrize(
    ("hypothesis", "value", "cause"),
    [
        ("height", 0, "not a name or a term"),
        (np.eye(3), 0, "each of the 4 params"),
        (np.zeros(4), 0, "all 0"),
        (["x0", "x0"], [0, 1], "contradict"),
        (["x0", "x1", "x2"], 0, "too few clusters"),
    ],
)
def test_a_test_that_cannot_be_made_says_why(hypothesis, value, cause):
    with pytest.raises(ValueError, match=cause):
        least_squares(X, y, clusters=FIRM % 3).wald_test(hypothesis, value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"clusters": FIRM, "cov_type": "HC3"}, "HC3.*clusters"),
        ({"clusters": FIRM, "lags": 1}, "lags or clusters"),
        ({"clusters": 0 * FIRM}, "one cluster"),
        ({"clusters": np.c_[FIRM, YEAR], "cov_type": "bootstrap"}, "two columns"),
        ({"clusters": "firm"}, "only fit_formula"),
        ({"lags": 2, "cov_type": "bootstrap"}, "bootstrap.*lags"),
        ({"lags": N}, "only 120 rows"),
        ({"lags": 1, "sample_weight": 1 + FIRM}, "copies of rows"),
        ({"weight_type": "sampling"}, "there is none"),
        ({"weight_type": "sampling", "sample_weight": 1 + FIRM, "cov_type": "classical"}, "does not hold"),
    ],
)
def test_combinations_without_a_meaning_are_refused(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        least_squares(X, y, **options)


@pytest.mark.parametrize("solver", [m_regression, quantile_regression])
def test_the_errors_of_an_unfinished_fit_come_with_a_warning(solver):
    with pytest.warns(ConvergenceWarning):
        fit = solver(X, y, max_iter=2)
    for ask in (lambda: fit.stderr), (lambda: fit.pvalues), fit.conf_int, fit.cov_params, fit.summary:
        with pytest.warns(ConvergenceWarning, match="'out of steps'"):
            ask()


@pytest.mark.parametrize("name", ["m_regression", "mm_regression", "lts_regression"])
def test_errors_warn_where_unequal_noise_is_rejected_but_not_for_heavy_tails_or_bad_leverage(name):
    rng, solver = np.random.default_rng(0), getattr(fastirls, name)
    x, noise = rng.lognormal(0, 1.5, 1000), rng.standard_cauchy(1000)
    fit = solver(x, x * rng.normal(2, 0.4, 1000), cov_type="HC3")
    with pytest.warns(UserWarning, match="noise grows so fast"):
        assert "Caution: column 0" in str(fit.summary())
    assert solver(x, 2 * x + noise, cov_type="HC3").stderr[1] < 0.05
    if name != "m_regression":
        assert solver(np.where(np.arange(1000) < 50, 300 + x, x), 2 * x + noise, cov_type="HC3").stderr[1] < 0.05


def test_a_level_that_looks_like_alpha_draws_a_warning():
    with pytest.warns(UserWarning, match="for alpha=0.05, pass 0.95"):
        mm_regression(X, y).conf_int(0.05)


def test_r_squared_of_a_robust_fit_describes_the_rows_that_it_keeps():
    cells, dirty, bad = planted(2000, noise=2)
    assert mm_regression(cells, dirty).r_squared == pytest.approx(
        least_squares(cells[~bad], dirty[~bad]).r_squared, abs=0.02
    )


@pytest.mark.parametrize("solver", [fastirls.robust_regression, fastirls.lts_regression])
@pytest.mark.parametrize(("share", "is_sampled"), [(0.5, True), (0.008, False)])
def test_errors_come_from_a_sample_only_if_it_has_many_rows_of_each_level(solver, share, is_sampled):
    rng = np.random.default_rng(0)
    dummies = 1.0 * (rng.random((120_000, 6)) < share)
    response = dummies.sum(1) + rng.standard_normal(len(dummies))
    fit = solver(dummies, response)
    assert ("from a sample" in str(fit.summary())) == is_sampled
    assert_allclose(fit.stderr, solver(dummies, response, cov_type="HC3").stderr, rtol=0.05)
