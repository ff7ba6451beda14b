import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import logsumexp

from fastirls.kernels._passes.memberships import choose_parts


@pytest.mark.parametrize("n, start", [(1, 0), (1500, 7)])
def test_choose_parts(n, start):
    rng = np.random.default_rng(n)
    parts, counts = np.rint(rng.standard_normal((4, n)) * [[1], [1], [30], [900]]), rng.integers(0, 3, n) * 1.0
    parts[1:][rng.random((3, n)) < 0.3] = -np.inf
    chosen = np.full(n, -1)
    total = choose_parts(parts, counts, start, n, chosen)
    assert total == pytest.approx(counts[start:] @ logsumexp(parts, axis=0)[start:], rel=1e-13)
    assert_array_equal(chosen, np.where(np.arange(n) < start, -1, parts.argmax(0)))
