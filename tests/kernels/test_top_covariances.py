import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastirls.estimation._sparse.top_covariances import largest_entries


def sweep(Z, diagonal, k, width):
    return largest_entries(lambda start, stop: np.array(Z.T[start:stop], np.float32), diagonal, k, width)


@pytest.mark.parametrize(
    "d, k, width", [(1, 1, 9), (7, 7, 3), (40, 1, 40), (40, 6, 13), (1100, 5, 1100), (1100, 4, 600)]
)
def test_matches_the_whole_matrix(d, k, width):
    rng = np.random.default_rng(d + k)
    Z, diagonal = rng.standard_normal((20, d)), 8 * rng.standard_normal(d)
    matrix = Z.T @ Z
    np.fill_diagonal(matrix, diagonal)
    expected = np.sort(abs(matrix))[:, -k:]

    found = sweep(Z, diagonal, k, width)

    assert_allclose(np.sort(found.sizes), expected, atol=1e-4)
    assert_allclose(np.take_along_axis(abs(matrix), found.columns, 1), found.sizes, atol=1e-4)
    assert_allclose(found.norm() ** 2, np.sort((expected**2).sum(1))[-k:].sum(), rtol=1e-5)


def test_ties_give_distinct_columns():
    found = sweep(np.zeros((5, 30)), np.zeros(30), 4, 8)
    assert not found.sizes.any()
    assert all(len(set(row)) == 4 for row in found.columns)
