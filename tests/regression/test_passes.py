"""Savings on many rows: no survey of its own, and Gram matrices that serve twice."""

from unittest import mock

import numpy as np
import pytest

from fastirls import lts_regression, mm_regression, quantile_regression, robust_regression
from fastirls._storage.dense import DenseRows
from fastirls.kernels._passes.dense import Depth

from ..helpers import plants_a_group

HIGH_BREAKDOWN = pytest.mark.parametrize("solver", [robust_regression, mm_regression, lts_regression])


def table(n, d, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, X.sum(1) + 0.1 * rng.standard_normal(n) + 20 * (rng.random(n) < 0.2)


def fit_and_passes(X, y, solver=robust_regression, **options):
    """The fit, and what it asked of all rows, in order."""
    passes, sweep, survey = [], DenseRows.sweep, DenseRows.survey
    kinds = {Depth.GRAM: "gram", Depth.GRADIENT: "step"}

    def spy(method, name):
        def call(rows, *given):
            if rows.n == len(y) and name(given):
                passes.append(name(given))
            return method(rows, *given)

        return call

    with (
        mock.patch.object(DenseRows, "sweep", spy(sweep, lambda given: kinds.get(given[0].depth))),
        mock.patch.object(DenseRows, "gram", spy(DenseRows.gram, lambda _: "gram")),
        mock.patch.object(DenseRows, "survey", spy(survey, lambda _: "survey")),
    ):
        return solver(X, y, **options), passes


def assert_at_the_maximum(fit, X, y, within=0.06):
    """Within so many standard errors of a tight fit, with errors like those of all rows."""
    tight = robust_regression(X, y, tol=1e-5, cov_type="HC3", nan_policy="omit")
    assert fit.converged and np.sqrt(np.mean(((fit.params - tight.params) / tight.stderr) ** 2)) < within
    assert fit.stderr == pytest.approx(tight.stderr, rel=2 * within)


@plants_a_group
def test_a_wide_table_needs_no_survey_and_no_gram_matrix_of_all_rows():
    X, y = table(40_000, 70)
    fit, passes = fit_and_passes(X, y)
    assert set(passes) == {"step"} and len(passes) <= 4
    assert_at_the_maximum(fit, X, y)


def test_a_tall_table_takes_two_passes():
    X, y = table(200_000, 4)
    fit, passes = fit_and_passes(X, y)
    assert passes == ["gram", "step"]
    assert_at_the_maximum(fit, X, y)


@plants_a_group
@pytest.mark.parametrize("size", [300, 1000])
def test_valid_far_rows_that_the_subsample_misses_get_their_gram_matrix(size):
    X, y = table(40_000, 70)
    rows, cells = [5, 20_001], size * np.array([1.0, -1.2])
    y[rows] = X[rows, 1:].sum(1) + cells
    X[rows, 0] = cells
    fit, passes = fit_and_passes(X, y)
    assert "gram" in passes and not fit.outliers[rows].any()
    assert_at_the_maximum(fit, X, y, within=0.15)  # two rows decide a slope, so EM is slow


def test_a_dummy_is_surveyed():
    X, y = table(40_000, 4)
    X[:, 1] = X[:, 1] > 2
    assert fit_and_passes(X, y)[1][0] == "survey"


@pytest.mark.parametrize("cell, words", [(np.nan, "a missing value"), (-np.inf, "a non-finite value")])
@pytest.mark.parametrize("kind", ["noisy", "exact", "collinear", "flat"])
@HIGH_BREAKDOWN
def test_the_first_sweep_refuses_a_missing_cell(solver, cell, words, kind):
    X, y = table(100_000, 4)
    y = {"exact": X.sum(1), "flat": np.ones_like(y)}.get(kind, y)
    X[:, 3] = X[:, 0] if kind == "collinear" else X[:, 3]
    X[[77_777, 90_001], [2, 0]] = cell
    callback = mock.Mock()
    with pytest.raises(ValueError, match=f"X has {words}.* in row 77777, column 2; fit with nan_policy"):
        solver(X, y, callback=callback)
    assert not callback.called


@HIGH_BREAKDOWN
def test_a_huge_cell_that_the_sample_misses_is_an_outlier(solver):
    X, y = table(100_000, 4)
    X[:, 2] *= 1e-8
    X[77_777, 2] = 1e305
    fit = solver(X, y)
    assert fit.outliers[77_777] and fit.coef == pytest.approx([1, 1, 1e8, 1], rel=0.002)
    assert np.isfinite(fit.stderr).all()


@pytest.mark.parametrize("unequal", [0, 1.5])
def test_newtons_steps_end_where_mms_plain_ones_do(unequal):
    X, y = table(100_000, 4)
    y = X.sum(1) + (y - X.sum(1)) * np.exp(unequal * X[:, 0])
    fit, passes = fit_and_passes(X, y, mm_regression)
    with mock.patch("fastirls.regression.classical.mm._has_chosen_minimum", return_value=False):
        plain, more = fit_and_passes(X, y, mm_regression)
    assert fit.converged and len(passes) < len(more)
    assert fit.scale == pytest.approx(plain.scale, rel=1e-7)
    assert np.abs((fit.params - plain.params) / plain.stderr).max() < 1e-4
    assert fit.stderr == pytest.approx(plain.stderr, rel=1e-4)


def test_concentration_steps_share_a_gram_matrix():
    X, y = table(100_000, 4)
    fit, passes = fit_and_passes(X, y, lts_regression)
    with mock.patch("fastirls.regression.classical.lts._TrimmedSum.keeps_factor", False):
        plain, more = fit_and_passes(X, y, lts_regression)
    assert passes.count("gram") <= 3 < more.count("gram")
    assert np.abs((fit.params - plain.params) / plain.stderr).max() < 0.3


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}, {"fit_intercept": False}])
def test_a_quantiles_meat_comes_from_the_designs_factor(options):
    X, y = table(30_000, 4)
    X[:, 1] += X[:, 0]
    fit, passes = fit_and_passes(X, y, quantile_regression, **options)
    absent = np.append(np.ones(len(y)), 0)  # counts make it sum the meat
    summed, more = fit_and_passes(np.r_[X, X[:1]], np.r_[y, 0], quantile_regression, sample_weight=absent, **options)
    assert passes.count("gram") == more.count("gram") - 1
    assert fit.params == pytest.approx(summed.params, rel=1e-9)
    assert fit.stderr == pytest.approx(summed.stderr, rel=0.02)  # the noise's sizes come from another sample


def test_a_null_fit_that_loses_on_a_subsample_takes_no_pass():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200_000, 4))
    is_bad = rng.random(len(X)) < 0.2
    y = np.where(is_bad, -1, 1) * X.sum(1) + 0.1 * np.exp(X[:, 0] / 2) * rng.standard_t(3, len(X))
    fit, passes = fit_and_passes(X, y)
    assert len(passes) <= 6 and fit.outliers[is_bad].mean() > 0.7
    assert fit.coef == pytest.approx(np.ones(4), abs=0.002)


def test_dummies_cost_one_gram_matrix_beside_the_steps():
    X, y = table(100_000, 4)
    X[:, 1:] = X[:, 1:] > 0
    y = X.sum(1) + np.random.default_rng(1).standard_normal(len(y)) + 20 * (np.arange(len(y)) % 50 == 0)
    with mock.patch.object(DenseRows, "gram", autospec=True, side_effect=DenseRows.gram) as gram:
        robust_regression(X, y)
    assert [call.args[0].n for call in gram.call_args_list].count(len(y)) == 1
