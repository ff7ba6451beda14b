import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastirls._stats.gaussian_core import GaussianCore, fit_core, tally
from fastirls._stats.scales import magnitude_at, middle_value, smallest_rows, weighted_norm
from fastirls.kernels._passes.row_terms import bell


@given(seed=st.integers(0, 1000), share=st.floats(0.01, 1))
def test_counts_act_as_repeated_rows(seed, share):
    rng = np.random.default_rng(seed)
    residuals, counts = rng.integers(-9, 10, 40) * 1.0, rng.integers(0, 4, 40)
    sizes = np.sort(np.abs(np.repeat(residuals, counts)))
    rank = max(int(share * len(sizes)), 1)
    assert magnitude_at(residuals, counts * 1.0, rank) == sizes[rank - 1]
    copies = smallest_rows(residuals, counts * 1.0, rank) * counts
    assert_allclose([copies.sum(), copies @ np.abs(residuals)], [rank, sizes[:rank].sum()])


@pytest.mark.parametrize("rank", [1, 2, 900, 1300, 30_000, 59_000, 60_001])
@pytest.mark.parametrize("digits", [0, 12])
def test_a_rank_among_many_rows(rank, digits):
    residuals = np.random.default_rng(rank).standard_normal(60_001).round(digits)
    assert magnitude_at(residuals, None, rank) == np.sort(abs(residuals))[rank - 1]
    for counts in np.ones(60_001, int), np.arange(60_001) % 4, np.where(np.arange(60_001) == 7, 70_000, 1):
        assert magnitude_at(residuals, 1.0 * counts, rank) == np.sort(abs(residuals).repeat(counts))[rank - 1]


@pytest.mark.parametrize("shift", [-0.5, 0])
def test_the_middle_of_many_values(shift):
    values = np.random.default_rng(0).random(60_000) + shift
    assert middle_value(values) == np.sort(values)[30_000]


def test_the_norm_of_many_rows_equals_its_twin():
    residuals, weights = np.random.default_rng(0).random((2, 600_001))
    assert weighted_norm(residuals, weights) == pytest.approx(np.sqrt(weights @ residuals**2), rel=1e-12)
    assert weighted_norm(residuals, weights < 0.5) == pytest.approx(np.linalg.norm(residuals[weights < 0.5]), rel=1e-12)


@pytest.mark.parametrize("units", [1e-200, 1, 1e200])
def test_the_norm_neither_overflows_nor_underflows(units):
    assert weighted_norm(np.array([3, 2, np.nan]) * units, np.array([1.0, 4, 0])) / units == pytest.approx(5)


def test_the_histogram_equals_its_twin():
    rng = np.random.default_rng(0)
    residuals, counts = np.append(rng.standard_cauchy(700), np.inf), rng.random(701)
    histogram = tally(residuals, counts, 0.7, 0, 701)
    positions = np.minimum(np.abs(residuals) / 0.7 * 16, len(histogram) - 2)
    tents = np.maximum(1 - np.abs(positions - np.arange(len(histogram))[:, None]), 0)
    assert_allclose(histogram, tents @ counts, atol=1e-10)


def test_the_fast_bell_is_a_gaussian():
    squares = np.linspace(0, 79, 200)
    assert_allclose([getattr(bell, "py_func", bell)(square) for square in squares], np.exp(-squares / 2), rtol=1e-8)


@pytest.mark.parametrize("guess", [1e-6, 1, 4])
def test_the_mixture_finds_the_core_from_any_guess(guess):
    rng = np.random.default_rng(0)
    residuals = np.concatenate([2 * rng.standard_normal(60_000), rng.uniform(-80, 80, 40_000)])
    mixture = fit_core(residuals, None, GaussianCore(0, guess, n_inliers=50_000), 50_000, 0, 0)
    assert_allclose([mixture.scale, mixture.n_inliers], [2, 60_000], rtol=0.02)
