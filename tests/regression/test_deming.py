import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastirls
from benchmarks.accuracy.measurements import assays
from fastirls import deming_regression

pytestmark = pytest.mark.filterwarnings("ignore:the fit rejects a distinct group")
seeds = st.integers(0, 10_000)


def top_axis(x, y, ratio=1.0, weights=None, has_intercept=True):
    points = np.c_[x, y / ratio**0.5]
    weights = np.ones(len(x)) if weights is None else weights
    centre = np.average(points, axis=0, weights=weights) * has_intercept
    run, rise = np.linalg.svd((points - centre) * np.sqrt(weights)[:, None], full_matrices=False)[2][0]
    return (ratio**0.5 * np.array([centre[1] - rise / run * centre[0], rise / run]))[1 - has_intercept :]


@pytest.mark.parametrize("has_intercept", [True, False])
@pytest.mark.parametrize("weight_type", [None, "precision"])
@pytest.mark.parametrize("ratio", [0.2, 9.0])
def test_the_plain_fit_and_its_sandwich(ratio, weight_type, has_intercept):
    """A row's influence is the derivative of the fit by its weight."""
    x, y, _ = assays(40, "Gaussian", False, "none", 0)
    weights = np.ones(40) if weight_type is None else 1 / x**2
    options = {"sample_weight": weights, "weight_type": weight_type, "fit_intercept": has_intercept}
    fit = deming_regression(x, y, variance_ratio=ratio, robust=False, cov_type="HC0", **options)
    assert_allclose(fit.params, top_axis(x, y, ratio, weights, has_intercept))
    assert_allclose(fit.residuals, y - fit.predict(x), atol=1e-9)
    moved = np.array([top_axis(x, y, ratio, weights * (1 + 1e-6 * row), has_intercept) for row in np.eye(40)])
    influences = (moved - fit.params) / 1e-6
    assert_allclose(fit.cov_params(), influences.T @ influences, rtol=1e-3)


@pytest.mark.parametrize("attack", ["none", "x times 10", "y shifted"])
@pytest.mark.parametrize("levels", ["Gaussian", "skewed"])
def test_the_robust_fit_is_that_of_the_valid_rows(levels, attack):
    x, y, valid = assays(200, levels, False, attack, 1)
    fit = deming_regression(x, y)
    assert np.count_nonzero(fit.outliers == valid) <= 1  # ten times an x near 0 is no outlier
    plain = deming_regression(x[~fit.outliers], y[~fit.outliers], robust=False)
    assert_allclose(fit.conf_int(), plain.conf_int())
    assert_allclose(deming_regression(x, y, cov_type="bootstrap").stderr, fit.stderr, rtol=0.3)


@given(seeds, st.integers(-50, 50), st.floats(-1e5, 1e5))
def test_swapping_units_origin_and_order_give_the_same_line(seed, power, origin):
    x, y, _ = assays(100, "Gaussian", False, "x times 10", seed)
    unit = 10.0**power
    fit = deming_regression(x, y, variance_ratio=2)
    swapped = deming_regression((y[::-1] + origin) * unit, x[::-1], variance_ratio=0.5 / unit**2)
    assert_array_equal(swapped.outliers[::-1], fit.outliers)
    assert_allclose(1 / swapped.coef / unit, fit.coef)


@given(seeds)
def test_weights_are_repeated_rows(seed):
    x, y, _ = assays(100, "skewed", False, "y shifted", seed)
    counts = np.arange(100) % 3
    weighted, repeated = deming_regression(x, y, sample_weight=counts), deming_regression(*np.repeat([x, y], counts, 1))
    assert_allclose(weighted.conf_int(), repeated.conf_int())


def test_rounded_readings_that_mostly_agree_are_no_exact_fit():
    rng = np.random.default_rng(0)
    x, y = np.round(rng.normal(70, 10, 300) + 0.25 * rng.standard_normal((2, 300)))
    fit = deming_regression(x, y)
    assert np.mean(x == y) > 0.6 and fit.scale > 0 and not fit.outliers.any()


def test_awkward_data():
    x, y, _ = assays(100, "Gaussian", False, "none", 0)
    spoilt = np.append([np.nan, 1e300, -9999], x[3:])
    fit = deming_regression(spoilt, y, nan_policy="omit")
    assert_allclose(fit.conf_int(), deming_regression(x[3:], y[3:]).conf_int())
    assert_array_equal(fit.outliers[:4], [False, True, True, False])
    with pytest.warns(UserWarning, match="exact fit: 90 of 100"):
        assert_allclose(deming_regression(x, 1 + 2 * x + (np.arange(100) < 10)).params, [1, 2])
    with pytest.warns(UserWarning, match="barely related"):
        deming_regression(x, y[::-1])
    assert_array_equal(deming_regression(x, np.full(100, 0.1)).params, [0.1, 0])
    batch = fastirls.fit_groups(x, y, np.arange(100) % 2, solver=deming_regression)
    assert_allclose(batch.params[0], deming_regression(x[::2], y[::2]).params)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": np.ones((4, 2))}, "one column"),
        ({"x": np.full(4, 0.1)}, "x is constant"),
        ({"y": [1, 2, np.nan, 4]}, "row 2.*nan_policy"),
        ({"variance_ratio": 0}, "variance_ratio must be in"),
        ({"robust": "yes"}, "robust must be True or False"),
    ],
)
def test_bad_input_is_named(change, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        deming_regression(**{"x": [1, 2, 3, 5], "y": [1, 2, 4, 5]} | change)


@pytest.mark.parametrize("share", [0, 0.15])
@pytest.mark.parametrize("others", ["one level", "three levels", "continuous"])
def test_most_samples_may_have_one_level(others, share):
    rng = np.random.default_rng(0)
    levels = {"one level": 300, "three levels": rng.choice([40, 200, 900], 300), "continuous": rng.lognormal(5, 1, 300)}
    truth = 5 + (rng.random(300) < 0.35) * levels[others]
    valid = rng.random(300) >= share
    x = truth + rng.standard_normal(300)
    y = 1.2 * truth + rng.standard_normal(300) + ~valid * rng.uniform(25, 200, 300)
    fit = deming_regression(x, y)
    assert_array_equal(fit.outliers, ~valid)
    assert_allclose(fit.params, top_axis(x[valid], y[valid]))


@pytest.mark.parametrize("has_intercept", [True, False])
def test_a_constant_column_keeps_its_coefficient(has_intercept):
    """Equal precisions make the intercept's column one."""
    x, y, _ = assays(40, "Gaussian", False, "none", 0)
    options = {"sample_weight": np.full(40, 3), "weight_type": "precision", "fit_intercept": has_intercept}
    assert_allclose(
        deming_regression(x, y, robust=False, **options).params, top_axis(x, y, has_intercept=has_intercept)
    )


@pytest.mark.parametrize("place", [(160, 120), (-999, -99)])
@pytest.mark.parametrize("seed", range(4))
def test_a_few_outliers_in_a_clump_are_no_other_level(place, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(140, 0.3, 33) + rng.standard_normal((2, 33))
    x[:3], y[:3] = np.array(place)[:, None] + rng.standard_normal((2, 3))
    with pytest.warns(UserWarning, match="barely related") as said:
        fit = deming_regression(x, y)
    assert fit.outliers[:3].all() or "one far group" in str(said[0].message)
    assert_allclose(fit.params, top_axis(x[~fit.outliers], y[~fit.outliers]))


def test_errors_that_grow_with_a_skewed_level_are_no_outliers():
    lost, found = [], []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x, y = rng.lognormal(3, 1.5, 44) * (1 + 0.05 * rng.standard_normal((2, 44)))
        y[:4] *= 3
        outliers = deming_regression(x, y).outliers
        lost.append(outliers[4:].mean())
        found.append(outliers[:4].mean())
    assert np.mean(lost) < 0.02 and np.mean(found) > 0.9


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_a_method_that_saturates_is_not_noisier(seed):
    rng = np.random.default_rng(seed)
    truth = np.sort(rng.lognormal(3, 1, 150))
    x, y = truth + rng.standard_normal((2, 150))
    y[135:] -= 12
    fit = deming_regression(x, y)
    assert fit.outliers[135:].all() and fit.coef == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("seed", [0, 2, 4, 8])
def test_zeros_do_not_turn_the_line_of_two_noisy_methods(seed):
    rng = np.random.default_rng(seed)
    x, y = np.outer([1, 1.1], rng.normal(10, 2, 80)) + 1.2 * rng.standard_normal((2, 80))
    fit = deming_regression(x, y * (np.arange(80) >= 16))
    assert fit.outliers[:16].all()
    assert_allclose(fit.coef, top_axis(x[16:], y[16:])[1], rtol=0.1)


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_weights_with_fractions_are_precisions(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.lognormal(2, 1, 80) * ([[1], [1.1]] + 0.06 * rng.standard_normal((2, 80)))
    weights = (x + y) ** -2
    fit = deming_regression(x, y, sample_weight=weights)
    assert fit.outliers.sum() <= 1 and abs(fit.coef[0] - 1.1) < 0.05
    assert_array_equal(fit.stderr, deming_regression(x, y, sample_weight=weights, weight_type="precision").stderr)


@pytest.mark.parametrize("seed", [28, 43, 198])
def test_coarse_scores_of_which_most_x_are_equal(seed):
    rng = np.random.default_rng(seed)
    x, y = np.round((np.outer([1, 1.1], rng.normal(10, 2, 40)) + 0.5 * rng.standard_normal((2, 40))) / 2)
    assert_allclose(deming_regression(x, y).coef, top_axis(x, y)[1], rtol=0.1)
