import itertools

import numpy as np
import pytest

from fastirls.regression._sample.consensus import least_quantiles
from fastirls.regression._sample.table import Table
from fastirls.regression.lists.memberships import WINDOW, assign_rows


@pytest.mark.parametrize("seed", range(5))
def test_the_cutoff_is_about_as_small_as_any_through_two_rows(seed):
    rng = np.random.default_rng(seed)
    Z, y = np.vstack([np.ones(100), rng.standard_normal(100)]), 3 * rng.standard_normal(100)
    y[::5] = [40, 2] @ Z[:, ::5] + 0.01 * rng.standard_normal(20)

    def cutoff(model):
        return np.sort(np.abs(y - model @ Z))[14]

    best = min(cutoff(np.linalg.solve(Z.T[list(two)], y[list(two)])) for two in itertools.combinations(range(100), 2))
    models = np.zeros((2, 2))
    least_quantiles(
        Table(Z, y, np.ones(100), np.abs(Z[1]), 100.0, True, 1e-14), np.array([60.0, 15.0]), 8, 40, 100, seed, models
    )
    assert cutoff(models[1]) < 1.4 * best and models[1] == pytest.approx([40, 2], abs=0.02)


def test_rows_are_assigned_as_bayes_rule_says():
    rng = np.random.default_rng(0)
    residuals, counts = 4 * rng.standard_normal((3, 1100)), rng.integers(0, 3, 1100) * 1.0
    residuals[0, :3] = np.nan, np.inf, 1e300
    scales, peaks, floors = rng.uniform(0.1, 2, (3, 3))
    weights = np.empty_like(residuals)
    counts.flags.writeable = False
    sums = sum(assign_rows(residuals, counts, scales, peaks, floors, weights, *span) for span in [(0, 7), (7, 1100)])

    z = np.nan_to_num(residuals, nan=99).clip(-99, 99) / scales[:, None]
    densities = peaks[:, None] * np.exp(-(z**2) / 2)
    totals = densities.sum(0) + floors[:, None]
    assert weights == pytest.approx(densities / totals, abs=1e-8)
    expected = np.array([weights, weights * z**2, floors[:, None] / totals * (np.abs(z) < WINDOW)]) @ counts
    assert sums == pytest.approx(expected.T)
