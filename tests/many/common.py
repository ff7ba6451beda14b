import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastirls

EXACT = [fastirls.least_squares, fastirls.m_regression, fastirls.quantile_regression]
COMPILED = [*EXACT, fastirls.mm_regression, fastirls.robust_regression, fastirls.lts_regression]
every_solver = pytest.mark.parametrize("solver", COMPILED)


def series(m, n=61, d=2, seed=0):
    """X, m responses with a tenth of their cells spoiled, their true params, and the mask of those cells."""
    rng = np.random.default_rng(seed)
    X, truth, bad = rng.standard_normal((n, d)), rng.standard_normal((m, d + 1)), rng.random((n, m)) < 0.1
    return X, truth[:, 0] + X @ truth[:, 1:].T + 0.1 * rng.standard_normal((n, m)) + 20 * bad, truth, bad


def assert_agrees(many, singles, within=1e-4):
    """`within` is in standard errors, or else relative."""
    stderr = np.array([fit.stderr for fit in singles])
    assert np.nanmax(abs(many.params - [fit.params for fit in singles]) / stderr) < within
    for name in "stderr", "scale", "r_squared", "n_obs":
        assert_allclose(getattr(many, name), [getattr(fit, name) for fit in singles], rtol=within, atol=1e-9)
    assert_allclose(many.pvalues, [fit.pvalues for fit in singles], atol=within)
    assert np.nanmax(abs(many.conf_int(0.9) - [fit.conf_int(0.9) for fit in singles]) / stderr[..., None]) < 5 * within
    assert list(many.status) == [fit.status for fit in singles]
