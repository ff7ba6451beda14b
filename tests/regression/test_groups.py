"""The warning for a distinct group that a fit rejects."""

import numba
import numpy as np
import pytest

from fastirls import robust_regression
from fastirls.regression._sample.groups import classify_group, separation

from ..helpers import planted


@pytest.mark.parametrize(
    "x_shift, y_shift, expected", [(0, 50, (False, False)), (4, 50, (True, False)), (0, 1, (False, True))]
)
def test_a_group_is_apart_in_x_or_shifted_to_plausible_responses(x_shift, y_shift, expected):
    rng = np.random.default_rng(0)
    rejected = 1.0 * (np.arange(400) < 80)
    X = rng.standard_normal((400, 2)) + x_shift * rejected[:, None]
    Z = np.ascontiguousarray(20 * np.linalg.qr(np.column_stack([np.ones(400), X]))[0].T)
    residuals = y_shift * rejected
    distance = numba.njit(lambda *given: separation(*given))(Z, np.ones(400), rejected)
    assert classify_group(distance, rng.standard_normal(400) + residuals, residuals, np.ones(400), rejected) == expected


@pytest.mark.parametrize("n", [1500, 20_000])
def test_one_state_of_fifty_is_named(n):
    X, y, _ = planted(n, share=0)
    X[: n // 50, 1] += 8
    with pytest.warns(
        UserWarning, match="distinct group, 2% of the rows, which lie apart in X, most of all in column 1"
    ):
        assert robust_regression(X, y).outliers[: n // 50].all()
