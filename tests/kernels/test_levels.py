"""The passes over absorbed levels, against dummies and loops."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastirls._input.labels import encode
from fastirls.kernels._passes.levels import peel_singletons
from fastirls.regression._model.effects import Effects
from fastirls.regression.default.absorbed.modes import level_modes

seeds = st.integers(0, 999)


def drawn(seed, n=40):
    """A generator, two factors and their dummies."""
    rng = np.random.default_rng(seed)
    effects = Effects.of(encode(rng.integers(0, [8, 25], (n, 2)), "absorb", n), rng.uniform(1, 2, n))
    return rng, effects, np.eye(effects.size)[effects.codes].sum(axis=0) * effects.loadings[:, None]


@given(seeds)
def test_products_equal_those_of_the_dummies(seed):
    rng, effects, dummies = drawn(seed)
    values, (weights, y) = rng.standard_normal(effects.size), rng.integers(0, 3, (2, 40)) * 1.0
    assert_allclose(effects.add_product(values, y.copy()), y + dummies @ values, atol=1e-12)
    assert_allclose(effects.sums(weights, np.where(weights > 0, y, np.nan)), weights * y @ dummies)
    order, ends = effects.sorted_rows(weights)
    assert list(order) == sorted(np.flatnonzero(weights), key=lambda row: effects.codes[0, row])
    assert_array_equal(ends, np.cumsum(np.bincount(effects.codes[0], weights > 0)))


@given(seeds)
def test_singletons_are_peeled_until_none_is_left(seed):
    rng, effects, dummies = drawn(seed)
    counts = rng.choice([0.0, 1, 1, 1, 1, 2], 40)
    left = counts.copy()
    while (alone := (left > 0) & dummies[:, left @ (dummies > 0) == 1].any(axis=1)).any():
        left[alone] = 0
    assert sorted(peel_singletons(effects.codes, counts, effects.size)[0]) == list(np.flatnonzero(left != counts))


@given(seeds)
def test_a_small_level_starts_at_its_best_supported_row(seed):
    rng = np.random.default_rng(seed)
    ends = np.cumsum(rng.integers(3, 8, 10))
    values, ones = rng.standard_normal(ends[-1]), np.ones(ends[-1])
    for found, cells in zip(level_modes(values, ones, 19 * ones, ends), np.split(values, ends[:-1]), strict=True):
        assert found == max(cells, key=lambda cell: ((1 - ((cells - cell) / 19) ** 2) ** 2).sum())


def test_a_scattered_majority_does_not_move_a_level():
    values = np.r_[np.linspace(-1, 1, 40), np.linspace(20, 200, 60)]
    assert abs(level_modes(values, np.ones(100), np.full(100, 4.0), np.array([100]))[0]) < 1
