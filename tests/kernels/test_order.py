import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastirls._runtime.jit import kernel
from fastirls.kernels._order import argsort, select, select_weighted
from fastirls.kernels._simd.small_blocks import count_smaller


@kernel
def sort_twice(values, order, selected):
    scratch = np.empty(2 * len(values))
    argsort(values, order, scratch)
    for rank in range(len(values)):
        selected[rank] = select(values, rank, scratch)


@pytest.mark.parametrize("n", [1, 2, 31, 65, 100, 129, 700])
@pytest.mark.parametrize("kind", ["distinct", "tied", "sorted", "undefined"])
def test_sorting_and_selection_agree_with_numpy(n, kind):
    draws = np.random.default_rng(n).standard_normal(n)
    undefined = np.select([draws > 1, draws > 0.5, draws < -1], [np.nan, np.inf, -np.inf], draws)
    values = {"distinct": draws, "tied": draws.round(), "sorted": np.sort(draws), "undefined": undefined}[kind]
    order, selected, defined = np.empty(n, np.int64), np.empty(n), np.where(np.isnan(values), np.inf, values)
    sort_twice(values, order, selected)
    assert_array_equal(order, np.argsort(defined, kind="stable"))
    assert_array_equal(selected, np.sort(defined))


def test_the_plain_count():
    counts = np.zeros(5)
    getattr(count_smaller, "twin", count_smaller)(np.array([0, 3, np.nan, 1, 3]), 1, 5, counts, 1)
    assert_array_equal(counts, [0, 1, 3, 0, 1])


@pytest.mark.parametrize("n", [1, 2, 7, 100, 1000])
def test_weighted_selection_is_that_among_repeated_values(n):
    rng = np.random.default_rng(n)
    values, copies = rng.standard_normal(n).round(1), rng.integers(0, 4, n) + (np.arange(n) == 0)
    ordered = np.sort(values.repeat(copies))
    for rank in rng.integers(len(ordered), size=20):
        assert _select_weighted(values, copies * 1.0, rank + rng.choice([0.5, 1]), np.empty(2 * n)) == ordered[rank]


@kernel
def _select_weighted(values, weights, need, scratch):
    return select_weighted(values, weights, need, scratch)
