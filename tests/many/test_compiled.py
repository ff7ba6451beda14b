"""The compiled whole fits against their twin, the general path."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastirls
from fastirls._runtime.jit import kernel
from fastirls._runtime.warnings import collected
from fastirls.kernels._whole.load import _sort_by_buckets
from fastirls.regression._compiled.single import _fit_one, form_of

from ..helpers import TRUTH, planted
from .common import COMPILED, every_solver

VARIANTS = [
    *((solver, {}) for solver in COMPILED),
    *((fastirls.m_regression, {"loss": loss}) for loss in ("bisquare", "hampel", "cauchy", "welsch")),
    (fastirls.quantile_regression, {"quantile": 0.3}),
    (fastirls.mm_regression, {"efficiency": 0.85}),
]


def compiled(solver, X, y, **options):
    """None if the table is left to the general path."""
    return _fit_one(form_of(solver), X, y, options)


def varied_table(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.choice([30, 61, 100]), rng.integers(1, 4)
    X, options = rng.standard_normal((n, d)), {}
    y = 5 + X @ rng.standard_normal(d) + 0.2 * rng.standard_t(8, n) + 20 * (rng.random(n) < 0.07)
    X = X * 10.0 ** rng.integers(-4, 4, d) + 100 * (seed % 5 == 1)
    if seed % 3 == 0:
        options["sample_weight"] = rng.integers(seed % 2, 3, n)
    if seed % 5 == 2:
        y[3], options["nan_policy"] = np.nan, "omit"
    if seed % 4 == 0:
        X, options["fit_intercept"] = np.column_stack([X, np.full(n, 2.0)]), False
    return X, y, options | {"cov_type": [None, "classical", "HC0", "HC1", "HC2", "HC3", None][seed % 7]}


@pytest.mark.parametrize(("solver", "own"), VARIANTS)
def test_it_has_the_numbers_of_the_general_path(solver, own):
    n_compared = 0
    for X, y, options in map(varied_table, range(21)):
        if (ours := compiled(solver, X, y, **options, **own)) is None:
            continue
        theirs, n_compared = solver.__wrapped__(X, y, **options, **own), n_compared + 1
        assert np.max(abs(ours.params - theirs.params) / theirs.stderr) < 2e-3
        for name in "scale", "stderr", "r_squared", "n_obs":
            assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=2e-3, atol=1e-9)
        sizes = np.outer(theirs.stderr, theirs.stderr)
        assert_allclose(ours.cov_params() / sizes, theirs.cov_params() / sizes, atol=5e-3)
        assert np.max(abs(ours.conf_int() - theirs.conf_int()).T / theirs.stderr) < 1e-2
        assert_allclose(ours.predict_interval(X), theirs.predict_interval(X), atol=1e-2 * theirs.scale)
        assert_allclose(ours.residuals, theirs.residuals, atol=2e-3 * theirs.scale)
        assert_allclose(ours.weights, theirs.weights, atol=2e-3)
        assert_array_equal(ours.outliers, theirs.outliers)
        assert (ours.status, ours.cov_type, ours.names) == (theirs.status, theirs.cov_type, theirs.names)
        assert ours._n_omitted == theirs._n_omitted
        assert str(ours.summary()).split("\n")[0][:12] == str(theirs.summary()).split("\n")[0][:12]
    assert n_compared >= 19


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.75])
def test_ties_do_not_stop_the_descent_short_of_the_least_check_loss(quantile):
    rng = np.random.default_rng(0)
    X, Y = rng.integers(0, 3, (40, 3)), rng.integers(0, 6, (40, 25))
    with collected():
        many = fastirls.fit_columns(X, Y, solver=fastirls.quantile_regression, quantile=quantile)
        theirs = [fastirls.quantile_regression.__wrapped__(X, y, quantile=quantile).residuals for y in Y.T]
    losses = [(r * (quantile - (r < 0))).sum(0) for r in (Y - many.predict(X), np.transpose(theirs))]
    assert_allclose(*losses, rtol=1e-9)


@every_solver
@given(unit=st.integers(-140, 140), origin=st.sampled_from([0, 1e3, 1.7e9]), seed=st.integers(0, 99))
def test_units_origin_and_row_order(solver, unit, origin, seed):
    X, y, _ = planted(81, share=0.1)
    X, order = np.round(X * 2**20) / 2**20, np.random.default_rng(seed).permutation(81)
    plain, moved = (
        compiled(solver, X, y),
        compiled(solver, X[order] * [1, 1e-8, 1e8] + [origin, 0, 0], y[order] * 10.0**unit),
    )
    if moved is None:  # the noise is then too near the rounding of the timestamps
        assert origin > 1e9
    else:
        assert_allclose(moved.coef * [1, 1e-8, 1e8] / 10.0**unit, plain.coef, rtol=1e-6)
        assert_allclose(moved.stderr[1:] * [1, 1e-8, 1e8] / 10.0**unit, plain.stderr[1:], rtol=1e-4)


@every_solver
def test_weights_are_repeated_rows(solver):
    X, y, _ = planted(61, share=0.1)
    copies = np.random.default_rng(0).integers(1, 4, 61)
    weighted, repeated = (
        compiled(solver, X, y, sample_weight=copies),
        compiled(solver, X.repeat(copies, 0), y.repeat(copies)),
    )
    assert_allclose(weighted.params, repeated.params, rtol=1e-6)
    assert_allclose(weighted.scale, repeated.scale, rtol=1e-5)


@pytest.mark.parametrize("solver", COMPILED[1:])
def test_a_missing_value_code_in_x_goes_to_the_general_path(solver):
    X, y, _ = planted(100, share=0.05)
    X[:10, 1] = -9999
    assert compiled(solver, X, y) is None
    with collected():
        assert_allclose(fastirls.fit_columns(X, y, solver=solver).params[0], TRUTH, atol=0.1)


@pytest.mark.parametrize("solver", COMPILED[3:])
def test_a_rare_level_is_not_lost(solver):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal(80), np.arange(80) < 5])
    Y = X @ [[1.0], [30]] + 0.1 * rng.standard_normal((80, 20))
    Y[:2] += rng.choice([-30, 50], 20) + np.array([[0], [7]])
    assert_allclose(fastirls.fit_columns(X, Y, solver=solver).coef[:, 1], 30, atol=0.3)


@pytest.mark.parametrize("solver", [fastirls.m_regression, fastirls.quantile_regression])
def test_breakdown_is_seen_alone_and_among_many(solver):
    rng = np.random.default_rng(0)
    x = np.append(rng.standard_normal(80), rng.normal(8, 1, 20))
    Y = 3 * x[:, None] + 0.1 * rng.standard_normal((100, 30))
    Y[80:, :15] = 0
    with pytest.warns(fastirls.ConvergenceWarning, match=r"15 \(0, 1, 2, \.\.\.\): broke down"):
        many = fastirls.fit_columns(x, Y, solver=solver)
    with pytest.warns(fastirls.ConvergenceWarning, match="broken down"):
        assert solver(x, Y[:, 0]).status == "broke down"
    assert list(many.status) == ["broke down"] * 15 + ["converged"] * 15


def test_a_wrapper_of_a_solver_is_called():
    @functools.wraps(fastirls.least_squares)
    def doubled(X, y):
        return fastirls.least_squares(X, 2 * y)

    X, y, _ = planted(share=0)
    assert_allclose(fastirls.fit_columns(X, y, solver=doubled).params[0], 2 * TRUTH, atol=0.1)


@kernel
def bucket_order(column, order):
    return _sort_by_buckets(column, order)


def test_buckets_sort_as_numpy_does_or_decline():
    cells, order = np.random.default_rng(0).standard_normal(1000), np.empty(1000, np.int64)
    for column in cells, cells.round(2) + 1e9, np.exp(cells):
        assert bucket_order(column, order)
        assert_array_equal(order, np.argsort(column, kind="stable"))
    assert not bucket_order(np.sign(cells), order) and not bucket_order(0 * cells, order)
