import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastirls.kernels import _select as _threshold
from fastirls.kernels import hard_threshold

PATTERNS = {
    "heavy tails": lambda rng, n: rng.standard_cauchy(n),
    "ties": lambda rng, n: rng.integers(-2, 3, n) * 1.0,
    "all equal": lambda rng, n: np.ones(n),
    "sorted": lambda rng, n: np.arange(n, 0, -1.0),
    "periodic": lambda rng, n: np.arange(n) % 8 + 1e-9 * rng.random(n),
    "not finite": lambda rng, n: rng.choice([np.nan, np.inf, -np.inf, -0.0, 5e-324, 1.0], n),
}


def slow_threshold(residuals, k):
    mask = np.zeros(len(residuals), bool)
    mask[np.argsort(np.abs(residuals), kind="stable")[:k]] = True
    return mask


@pytest.mark.parametrize("pattern", PATTERNS)
@given(n=st.sampled_from([0, 1, 7, 2047, 2048, 30_000]), share=st.floats(0, 1))
def test_equals_its_twin(pattern, n, share):
    residuals, k = PATTERNS[pattern](np.random.default_rng(n), n), round(share * n)
    assert_array_equal(hard_threshold(residuals, k), slow_threshold(residuals, k))


def test_ties_across_blocks_go_to_the_lower_index():
    residuals = PATTERNS["ties"](np.random.default_rng(0), 600_000)
    assert_array_equal(hard_threshold(residuals, 250_000), slow_threshold(residuals, 250_000))


@pytest.mark.parametrize("bracket", [(0, 1), (2**62, 2**62 + 1)])
def test_a_bracket_that_misses_costs_only_time(monkeypatch, bracket):
    monkeypatch.setattr(_threshold, "bracket", lambda *_: bracket)
    residuals = np.random.default_rng(0).standard_normal(5000)
    assert_array_equal(hard_threshold(residuals, 2500), slow_threshold(residuals, 2500))


def test_inside_njit():
    call = numba.njit(lambda residuals, k: hard_threshold(residuals, k))
    residuals = PATTERNS["not finite"](np.random.default_rng(0), 5000)
    assert_array_equal(call(residuals, 4500), slow_threshold(residuals, 4500))
    with pytest.raises(ValueError, match="k must be between"):
        call(residuals, 5001)


@pytest.mark.parametrize(
    "residuals, k, cause",
    [([1, 2], 3, "got 3 for 2"), ([1, 2], -1, "between"), ([1], 0.5, "integer"), ([[1]], 1, "1-d")],
)
def test_bad_arguments(residuals, k, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        hard_threshold(residuals, k)
