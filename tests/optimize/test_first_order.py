import math

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares
from scipy.special import expit

from fastirls import ConvergenceWarning, glm, robust_gradient_descent, sever
from fastirls.datasets import make_poisoned_regression


def squared_loss(X, y):
    return lambda x: (X @ x - y)[:, None] * X


def by_descent(X, y, **options):
    return robust_gradient_descent(squared_loss(X, y), np.zeros(X.shape[1]), **options)


def by_sever(X, y, **options):
    return sever(lambda w: np.linalg.solve(X.T * w @ X, X.T * w @ y), squared_loss(X, y), n_samples=len(y), **options)


both = pytest.mark.parametrize("optimise", [by_descent, by_sever])


@pytest.fixture(params=["as a linear model", "as any loss"])
def either_way(request, monkeypatch):
    if request.param == "as any loss":
        monkeypatch.setattr("fastirls.optimize._gradient_weights.linear_model_inliers", lambda *_: None)


@both
@pytest.mark.parametrize(("attack", "share"), [("cancel", 0), ("cancel", 0.1), ("leverage", 0.1)])
@pytest.mark.parametrize("unit", [1, 1e-6])
def test_the_error_is_near_that_of_the_inliers_fit(optimise, attack, share, unit, either_way):
    X, y, coef, inliers = make_poisoned_regression(3000, 10, contamination=share, attack=attack)
    fit = optimise(X, y * unit)
    assert fit.converged and norm(fit.x / unit - coef) < 1.1 * norm(np.linalg.lstsq(X[inliers], y[inliers])[0] - coef)


@both
def test_more_corruption_than_stated_is_reported_and_an_unstated_share_adapts(optimise, either_way):
    X, y, _, _ = make_poisoned_regression(3000, 10, contamination=0)
    y[:1000] = -9999
    with pytest.warns(ConvergenceWarning, match="contamination above"):
        assert not optimise(X, y, contamination=0.2).converged
    fit = optimise(X, y)
    assert fit.converged
    assert_allclose(fit.x, np.linalg.lstsq(X[1000:], y[1000:])[0], atol=0.01)


def fit_glm(optimise, X, y, family):
    def gradients(x):
        return ((expit if family == "binomial" else np.exp)(X @ x) - y)[:, None] * X

    def learner(weights):
        return glm(X, y, family=family, sample_weight=weights, fit_intercept=False).coef

    if optimise is sever:
        return sever(learner, gradients, n_samples=len(y)), learner
    return robust_gradient_descent(gradients, np.zeros(X.shape[1])), learner


def glm_table(family, slope, intercept):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.standard_normal((2000, 2)), rng.random(2000) < 0.3, np.ones(2000)])
    eta = slope * X[:, 0] + intercept
    return X, 1.0 * (rng.random(2000) < expit(eta) if family == "binomial" else rng.poisson(np.exp(eta)))


@pytest.mark.parametrize("optimise", [robust_gradient_descent, sever])
@pytest.mark.parametrize(
    ("family", "slope", "intercept"),
    [("binomial", 2, 0), ("binomial", 0.3, -1), ("binomial", 1, -3), ("poisson", 0.8, 0.5), ("poisson", 0.5, -2)],
)
def test_clean_skewed_gradients_give_the_plain_fit(optimise, family, slope, intercept, either_way):
    fit, learner = fit_glm(optimise, *glm_table(family, slope, intercept), family)
    assert_allclose(fit.x, learner(np.ones(2000)), atol=1e-3)


@pytest.mark.parametrize("optimise", [robust_gradient_descent, sever])
def test_a_classifier_loses_mislabelled_rows_of_high_leverage(optimise):
    X, y = glm_table("binomial", 2, 0)
    X[:100, 0] = 10
    y[:100] = 0
    fit, learner = fit_glm(optimise, X, y, "binomial")
    assert_allclose(fit.x, learner(1.0 * (np.arange(2000) >= 100)), atol=0.05)


@both
def test_a_cluster_is_not_hidden_by_the_fit_that_it_has_captured(optimise, either_way):
    X, y, coef, _ = make_poisoned_regression(2000, 20, contamination=0.18, attack="cancel", rng=1)
    assert norm(optimise(X, y).x - coef) < 0.1


def test_a_fixed_step():
    X, y, coef, _ = make_poisoned_regression(3000, 10, contamination=0.1)
    assert_allclose(by_descent(X, y, step_size=0.5).x, coef, atol=0.04)
    with pytest.warns(ConvergenceWarning, match="step_size"):
        assert by_descent(X, y, step_size=50).status == "broke down"


T = np.linspace(-5, 5, 300)
CURVES = {
    "peak": (lambda p: p[0] * np.exp(-0.5 * ((T - p[1]) / p[2]) ** 2) + p[3], [5, 0.3, 0.2, 1]),
    "saturation": (lambda p: p[0] * (T + 5.1) / (p[1] + T + 5.1), [5, 0.5]),
    "decay": (lambda p: p[0] * np.exp(-p[1] * (T + 5)) + p[2], [5, 1, 1]),
    "decay to 0": (lambda p: p[0] * np.exp(-p[1] * (T + 5)), [5, 0.4]),
    "Lorentzian": (lambda p: p[0] / (1 + ((T - p[1]) / p[2]) ** 2) + p[3], [5, 0.3, 0.3, 1]),
    "sigmoid": (lambda p: p[0] / (1 + np.exp(-p[1] * (T - p[2]))) + p[3], [5, 3, 0.5, 1]),
    "no linear parameter": (lambda p: 5 / (1 + np.exp(-p[0] * (T - p[1]))), [2, 0.5]),
}


def fit_curve(name, seed, start=None, shift=0):
    curve, truth = CURVES[name]
    rng = np.random.default_rng(seed)
    y = curve(truth) + 0.1 * rng.standard_normal(300)
    y[5::10] += shift
    inliers = (np.arange(300) % 10 != 5) | (shift == 0)

    def gradients(p):  # by complex steps
        return (curve(p) - y)[:, None] * np.array([curve(p + 1e-30j * e).imag * 1e30 for e in np.eye(len(p))]).T

    start = truth * rng.uniform(0.75, 1.25, len(truth)) if start is None else start
    return robust_gradient_descent(gradients, start), least_squares(lambda p: (curve(p) - y)[inliers], truth).x


@pytest.mark.parametrize("shift", [0, 50])
@pytest.mark.parametrize("name", CURVES)
def test_a_curve_gets_the_least_squares_fit_of_its_inliers(name, shift):
    for seed in range(5):
        fit, expected = fit_curve(name, seed, shift=shift)
        assert fit.converged
        assert_allclose(fit.x, expected, rtol=1e-3 if name != "no linear parameter" else 0.05)


@pytest.mark.parametrize("guard", [lambda x: np.exp(200 * x), lambda x: math.sqrt(3.9 - x[0])])
def test_a_function_may_overflow_or_raise_off_the_path(guard):
    X = np.random.default_rng(0).normal(2, 0.1, (500, 2))

    def gradients(x):
        guard(x)
        return x - X

    assert_allclose(robust_gradient_descent(gradients, [1.9, 1.9], step_size=0.5).x, X.mean(0), rtol=1e-5)


def test_minibatches_are_not_used_up_off_the_path():
    batches = iter(np.random.default_rng(0).normal(2, 0.1, (23, 200, 2)))
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit = robust_gradient_descent(lambda x: x - next(batches), [0, 0], step_size=0.5, max_iter=20)
    assert_allclose(fit.x, 2, atol=0.05)


def test_running_to_infinity_is_not_convergence():
    with pytest.warns(ConvergenceWarning, match="plateau"):
        assert fit_curve("saturation", 0, start=[100, -100])[0].status == "broke down"


def test_a_start_at_the_minimum_is_no_plateau():
    X = np.random.default_rng(0).standard_normal((500, 3))
    for start in X.mean(0), np.zeros(3):
        assert robust_gradient_descent(lambda x: x - X, start).status == "converged"


def test_the_users_functions_run_in_the_users_settings():
    def noting(answer):
        return lambda *_: seen.add(np.geterr()["over"]) or answer

    seen = set()
    with np.errstate(over="raise"):
        sever(noting([0.0]), noting(np.zeros((9, 1))), n_samples=9)
    assert seen == {"raise"}


@pytest.mark.parametrize("answer", [np.ones((9, 3)), np.ones(2), np.full((9, 2), np.nan), None])
def test_a_bad_callback_is_named(answer):
    with pytest.raises((TypeError, ValueError), match=r"^gradients "):
        robust_gradient_descent(lambda x: answer, [0, 0])


def test_a_bad_learner_is_named():
    with pytest.raises(ValueError, match="result of fit"):
        sever(lambda weights: [np.nan], lambda x: np.ones((9, 1)), n_samples=9)


def table_with_levels(is_standardised):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(40, 10, 1500), np.eye(5)[rng.choice(5, 1500, p=[0.6, 0.2, 0.15, 0.04, 0.01]), 1:]])
    y = 50 + X @ [0.5, 8, -20, 30, 10] + rng.standard_normal(1500)
    return np.column_stack([np.ones(1500), (X - X.mean(0)) / X.std(0) if is_standardised else X]), y


@pytest.mark.parametrize("is_standardised", [False, True])
@pytest.mark.parametrize("n_shifted", [0, 300])
@pytest.mark.parametrize(("ridge", "dtype"), [(0, np.float64), (0.01, np.float64), (0, np.float32)])
def test_least_squares_keeps_every_level_and_loses_shifted_rows(ridge, dtype, n_shifted, is_standardised):
    X, y = table_with_levels(is_standardised)
    y[:n_shifted] += 30

    def learner(weights):
        return np.linalg.solve(X.T * weights @ X + ridge * weights.sum() * np.eye(6), X.T * weights @ y)

    def gradients(x):
        return (squared_loss(X, y)(x) + ridge * x).astype(dtype)

    for fit in sever(learner, gradients, n_samples=1500), robust_gradient_descent(gradients, np.zeros(6)):
        assert_array_equal(np.flatnonzero(fit.outliers), np.arange(n_shifted))
        assert_allclose(fit.x, learner(1.0 * (np.arange(1500) >= n_shifted)), rtol=1e-2)


@pytest.mark.parametrize("is_standardised", [False, True])
def test_another_loss_keeps_every_level(is_standardised):
    X, y = table_with_levels(is_standardised)
    fit = robust_gradient_descent(lambda x: (X @ x - y).clip(-2, 2)[:, None] * X, np.zeros(6))
    assert_allclose(X @ fit.x, X @ least_squares(lambda x: X @ x - y, np.zeros(6), loss="huber", f_scale=2).x, atol=0.2)


@both
def test_flipped_signs_cost_little(optimise):
    X, y, coef, _ = make_poisoned_regression(2000, 20, contamination=0)
    least = norm(np.linalg.lstsq(X[200:], y[200:])[0] - coef)
    y[:200] *= -1
    assert norm(optimise(X, y).x - coef) < 1.6 * least


@both
def test_rows_of_zeros_are_no_outliers(optimise):
    X, y, _, _ = make_poisoned_regression(500, 3, contamination=0)
    X[:100] = 0
    assert not optimise(X, y * X.any(1)).outliers.any()


@pytest.mark.parametrize("n_coded", [0, 150])
@pytest.mark.parametrize("has_exposure", [False, True])
def test_overdispersed_counts_keep_their_tail_and_lose_codes(has_exposure, n_coded):
    X = table_with_levels(True)[0]
    rng = np.random.default_rng(1)
    offset = has_exposure * rng.normal(size=1500)
    y = 1.0 * rng.poisson(np.exp(offset + X @ [-1, 0.4, 0.2, 0, 0.2, 0.2]) * rng.gamma(0.3, 1 / 0.3, 1500))
    y[:n_coded] = 9999
    fit = robust_gradient_descent(lambda x: (np.exp(offset + X @ x) - y)[:, None] * X, np.zeros(6))
    plain = glm(X[n_coded:], y[n_coded:], family="poisson", offset=offset[n_coded:], fit_intercept=False)
    assert_allclose(fit.x, plain.coef, atol=1e-3)


def test_a_gamma_loss_is_not_taken_for_counts():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(2000), rng.standard_normal(2000)])
    y = rng.exponential(np.exp(X @ [1, 0.5]))
    y[:200] = 100 * y[:200] + 300
    fit = robust_gradient_descent(lambda x: (1 - y * np.exp(-X @ x))[:, None] * X, np.zeros(2))
    assert_allclose(fit.x, [1, 0.5], atol=0.15)
