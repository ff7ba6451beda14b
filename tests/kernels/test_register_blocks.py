"""The kernels that work on one number for each row."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastirls._stats.gaussian_core import tally
from fastirls._stats.valleys import groups_at_ends
from fastirls.regression.classical.mm_sample import S_TUNING, s_scale
from fastirls.regression.lp.slope import sum_scores

rng = np.random.default_rng(0)
RESIDUALS, ALONG, COUNTS = rng.standard_t(3, 1000), rng.standard_normal(1000), rng.integers(0, 4, 1000) * 1.0
SIZES = np.abs(RESIDUALS)


@pytest.mark.parametrize("p", [0.5, 1.0, 3.0])
def test_pull(p):
    z = (RESIDUALS - 0.3 * ALONG) / 0.2
    assert_allclose(
        sum_scores(RESIDUALS, ALONG, COUNTS, 0.3, 0.2, p), COUNTS * ALONG @ (z * np.maximum(abs(z), 1) ** (p - 2))
    )


def test_tally():
    histogram = tally(RESIDUALS, COUNTS, 0.5, 0, 1000)
    positions = np.minimum(SIZES * 32, len(histogram) - 2)
    tents = np.maximum(1 - abs(positions - np.arange(len(histogram))[:, None]), 0)
    assert_allclose(histogram, tents @ COUNTS, atol=1e-12)


def test_the_s_scale_solves_its_equation():
    squares = np.minimum((RESIDUALS / s_scale(RESIDUALS, COUNTS, 700.0, 50.0, 0.0) / S_TUNING) ** 2, 1)
    assert_allclose(COUNTS @ (1 - (1 - squares) ** 3), 700, rtol=1e-7)


def test_a_group_beyond_a_valley_is_found_and_a_tail_is_not():
    scores = np.sort(np.append(ALONG, 9 + 0.3 * ALONG[:80]))
    (separation, limit, distance), bottom = groups_at_ends(scores, 0.1, 4.0, 1, 200)
    assert np.count_nonzero(scores > limit) == 80 and not any(bottom)
    assert_allclose([separation, distance], 9, rtol=0.1)
    assert not np.any(groups_at_ends(np.sort(np.exp(ALONG)), 0.1, 4.0, 1, 200))
