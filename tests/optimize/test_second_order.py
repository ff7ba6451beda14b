import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

from fastirls import ConvergenceWarning, robust_matrix_sensing, robust_second_order
from fastirls.datasets import make_matrix_sensing

LIMITS = {"gradient_lipschitz": 6, "hessian_lipschitz": 10, "gradient_tol": 0.02, "curvature_tol": 0.3}


def test_it_leaves_a_saddle_that_the_outliers_hide():
    """The loss is |x|^4 / 4 + x' diag(bend) x / 2, whose minima are at plus and minus the first axis."""
    bends = np.random.default_rng(0).normal([-1, 1, 1, 1], 0.1, (1000, 4))
    bends[:100, 0] = 30
    fit = robust_second_order(
        lambda x: (x @ x + bends) * x, lambda x, v: (x @ x + bends) * v + 2 * (x @ v) * x, np.zeros(4), **LIMITS
    )
    assert_allclose(abs(fit.x), [1, 0, 0, 0], atol=0.03)
    assert fit.converged and fit.smallest_curvature == pytest.approx(2, abs=0.15)


def test_a_bad_callback_is_named():
    with pytest.raises(ValueError, match=r"^hessian_products returned NaN"):
        robust_second_order(lambda x: np.zeros((9, 2)), lambda x, v: np.full((9, 2), np.nan), [0, 0], **LIMITS)


@pytest.mark.parametrize("attack", ["hide", "fake", "responses"])
def test_sensing_is_exact_without_noise_and_graceful_with_it(attack):
    A, y, matrix, inliers = make_matrix_sensing(200, 15, rank=2, contamination=0.1, attack=attack)
    fit = robust_matrix_sensing(A * 1e5, y * 1e-3, rank=2)
    assert_allclose(fit.matrix * 1e8, matrix, atol=1e-12)
    assert_array_equal(fit.outliers, ~inliers)
    assert fit.converged and fit.status == "exact fit"
    noisy = robust_matrix_sensing(A, y + np.random.default_rng(1).normal(0, 0.02, 200), rank=2)
    assert norm(noisy.matrix - matrix) < 0.02 and noisy.scale == pytest.approx(0.02, rel=0.25)


def test_sensing_refuses_a_rank_out_of_range_and_reports_a_fit_of_noise():
    A, y, _, _ = make_matrix_sensing(200, 6, rank=1)
    with pytest.raises(ValueError, match="rank"):
        robust_matrix_sensing(A, y, rank=7)
    with pytest.warns(ConvergenceWarning):
        assert not robust_matrix_sensing(A, y[::-1], rank=1).converged


def test_sensing_adapts_to_an_unstated_share():
    A, y, matrix, _ = make_matrix_sensing(600, 8, rank=2, contamination=0.4)
    assert_allclose(robust_matrix_sensing(A, y, rank=2).matrix, matrix, atol=1e-12)
    with pytest.warns(ConvergenceWarning, match="contamination"):
        assert robust_matrix_sensing(A, y, rank=2, contamination=0.2).status == "broke down"
