"""M, MM, LTS and quantile fits, against their peers, their definitions and the faults that are known of others."""

import itertools
import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import fastirls
from fastirls import _stackloss, losses, lts_regression, m_regression, mm_regression, quantile_regression

from ..helpers import TRUTH, ordinary_fit, planted, plants_a_group

NORMS = {
    "huber": sm.robust.norms.HuberT(),
    "bisquare": sm.robust.norms.TukeyBiweight(),
    "hampel": sm.robust.norms.Hampel(),
}
RESISTANT = [fastirls.robust_regression, mm_regression, lts_regression]
every_solver = pytest.mark.parametrize("solver", [*RESISTANT, m_regression, quantile_regression, fastirls.torrent])


@pytest.mark.parametrize("loss", NORMS)
@pytest.mark.parametrize("data", [(_stackloss.X, _stackloss.y), planted(5000, share=0.1)[:2]], ids=["small", "large"])
def test_m_equals_statsmodels(loss, data):
    X, y = data
    ours, theirs = m_regression(X, y, loss=loss), sm.RLM(y, sm.add_constant(X), NORMS[loss]).fit(maxiter=500, tol=1e-13)
    assert_allclose(ours.params, theirs.params, rtol=1e-5)
    assert_allclose(ours.scale, theirs.scale, rtol=1e-5)
    assert_allclose(ours.stderr, theirs.bse, rtol=1e-4)


def test_penalised_m_is_stationary():
    X, y, _ = planted()
    fit = m_regression(np.column_stack([X, X[::-1]]), y, l1=20, l2=1)
    slopes = 2 * fit.scale * losses.Huber().psi(fit.residuals / fit.scale) @ X - 2 * fit.coef[:3]
    assert_allclose(slopes, 20 * np.sign(TRUTH[1:]), rtol=1e-5)
    assert not fit.coef[3:].any()


def test_mm_equals_lmrob_on_stackloss():
    fit = mm_regression(_stackloss.X, _stackloss.y)
    assert_allclose(fit.params, [-41.5246, 0.93885, 0.57955, -0.11292], rtol=1e-4)
    assert_allclose(fit.scale, 1.912, rtol=1e-3)
    assert_allclose(fit.stderr, [5.298, 0.1174, 0.2630, 0.0699], rtol=2e-3)


@plants_a_group
@pytest.mark.parametrize("solver", RESISTANT)
def test_bad_leverage_with_many_columns(solver):
    rng = np.random.default_rng(0)
    X, coef = rng.standard_normal((2000, 60)), rng.standard_normal(60)
    X[:400] += 3
    y = X @ coef + 0.1 * rng.standard_normal(2000)
    y[:400] = -X[:400] @ coef + 30
    assert np.linalg.norm(solver(X, y).coef - coef) < 0.04


@pytest.mark.parametrize("seed", range(3))
def test_lts_reaches_the_minimum_over_all_subsets(seed):
    X, y, _ = planted(13, noise=1, seed=seed)
    subsets = map(list, itertools.combinations(range(13), 9))
    least = min(np.linalg.lstsq(sm.add_constant(X[rows]), y[rows])[1][0] for rows in subsets)
    assert_allclose(np.sort(lts_regression(X, y, reweight=False).residuals ** 2)[:9].sum(), least)


@pytest.mark.parametrize(("n", "quantile"), [(9, 0.5), (300, 0.05), (300, 0.9), (12_000, 0.25)])
@pytest.mark.parametrize("digits", [9, 0], ids=["continuous", "tied"])
def test_quantile_reaches_the_linear_programs_optimum_on_a_vertex(n, quantile, digits):
    X, y = (each.round(digits) for each in planted(n, noise=2)[:2])
    dual = linprog(-y, A_eq=sm.add_constant(X).T, b_eq=np.zeros(4), bounds=(quantile - 1, quantile))
    residuals = quantile_regression(X, y, quantile=quantile).residuals
    assert_allclose(residuals @ (quantile - (residuals < 0)), -dual.fun, rtol=1e-9)
    assert np.count_nonzero(abs(residuals) < 1e-9) >= 4


def test_a_quantile_with_rare_levels_does_not_crawl():
    rng = np.random.default_rng(0)
    level = np.minimum(rng.zipf(1.8, 30_000), 60)
    y = 10 * rng.standard_normal(61)[level] + rng.exponential(size=30_000)
    fit = quantile_regression(level[:, None] == np.arange(2, 61), y, quantile=0.9)
    best = np.array([np.quantile(y[level == k], 0.9, method="inverted_cdf") for k in range(1, 61)])
    ours, least = (each @ (0.9 - (each < 0)) for each in (fit.residuals, y - best[level - 1]))
    assert_allclose(ours, least, rtol=1e-10)
    assert fit.n_iter < 100  # about 25 for each reduced problem


@every_solver
def test_an_exact_majority_has_scale_zero(solver):
    X, y, bad = planted(60, noise=0, share=0.1)
    with pytest.warns(UserWarning, match="exact fit: 54 of 60"):
        fit = solver(X, y)
    assert_allclose(fit.params, TRUTH, atol=1e-9)
    assert fit.scale == 0 and fit.converged and np.array_equal(fit.outliers, bad)


@every_solver
def test_the_dummy_trap(solver):
    X, y, _ = planted(300, share=0.1)
    dummies = np.eye(3)[np.arange(300) % 3]
    with pytest.warns(UserWarning, match="column 5 of X: constant or collinear"):
        fit = solver(np.hstack([X, dummies]), y + dummies @ [4, 2, 0])
    assert_allclose(fit.params, [*TRUTH, 4, 2, 0], atol=0.1)


@plants_a_group
@pytest.mark.parametrize("solver", [*RESISTANT, m_regression, quantile_regression])
@pytest.mark.parametrize("n", [100, 20_000])
def test_a_rare_level_keeps_its_effect(solver, n):
    X, y, bad = planted(n, share=0.1)
    rare = np.isin(np.arange(n), np.flatnonzero(~bad)[:3])
    assert_allclose(solver(np.column_stack([X, rare]), y + 70 * rare).params, [*TRUTH, 70], atol=0.2)


@every_solver
@pytest.mark.parametrize("n", [4, 5, 6])
def test_barely_more_rows_than_parameters(solver, n):
    X, y, _ = planted(n, noise=1e-4, share=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "exact fit")
        assert_allclose(solver(X, y).params, ordinary_fit(X, y), atol=0.02)


def test_lts_on_many_rows_reaches_a_fixed_point_in_few_steps():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((600_000, 2)), rng.standard_normal(600_000)
    fit = lts_regression(X, y, reweight=False)
    kept = np.argsort(abs(fit.residuals))[:300_002]
    change = np.linalg.lstsq(np.column_stack([np.ones(len(kept)), X[kept]]), fit.residuals[kept])[0]
    assert np.linalg.norm(change) < 0.05 / len(kept) ** 0.5 and fit.n_iter <= 7


@pytest.mark.parametrize("quantile", [0.01, 0.3, 0.5, 0.9])
@pytest.mark.parametrize("n", [101, 60_001])
def test_the_scale_of_a_quantile_fit_is_the_residuals_mad(n, quantile):
    X, y = np.random.default_rng(0).standard_normal((2, n))
    fit = quantile_regression(X, y, quantile=quantile)
    assert_allclose(fit.scale, sm.robust.mad(fit.residuals), rtol=1e-9)
