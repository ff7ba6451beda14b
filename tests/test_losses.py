import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastirls.losses import Bisquare, Cauchy, Hampel, Huber, Welsch

U = np.linspace(-12.01, 12.02, 201)
PSI = {
    Huber(1.5): U.clip(-1.5, 1.5),
    Bisquare(4): U * np.maximum(1 - (U / 4) ** 2, 0) ** 2,
    Hampel(1, 3, 7): np.sign(U) * np.interp(abs(U), [0, 1, 3, 7], [0, 1, 1, 0]),
    Cauchy(2): U / (1 + (U / 2) ** 2),
    Welsch(3): U * np.exp(-((U / 3) ** 2)),
}


@pytest.mark.parametrize("loss", PSI, ids=str)
def test_the_functions_match_the_formula_and_each_other(loss):
    assert_allclose(loss.psi(U), PSI[loss], atol=1e-8)
    assert_allclose(loss.weights(U) * U, PSI[loss], atol=1e-8)
    assert_allclose((loss.rho(U + 1e-5) - loss.rho(U - 1e-5)) / 2e-5, PSI[loss], atol=1e-6)
    assert_allclose((loss.psi(U + 1e-5) - loss.psi(U - 1e-5)) / 2e-5, loss.psi_derivative(U), atol=1e-6)
    assert loss.rho(0) == 0 and loss.weights(0) == 1 and loss.weights(np.inf) == 0


@pytest.mark.parametrize("kind", [Huber, Bisquare, Cauchy, Welsch])
def test_the_textbook_constants_are_95_percent_efficient(kind):
    assert_allclose(kind.from_efficiency(0.95).c, kind().c, rtol=1e-3)


def test_a_loss_is_frozen_checked_data():
    assert pickle.loads(pickle.dumps(Hampel())) == Hampel()
    with pytest.raises(dataclasses.FrozenInstanceError):
        Huber().c = 2
    with pytest.raises(ValueError, match="a <= b < c"):
        Hampel(3, 2, 1)
    with pytest.raises(ValueError, match="efficiency"):
        Huber.from_efficiency(0.5)


def test_a_long_array_keeps_its_shape_and_its_gaps():
    u = np.random.default_rng(0).standard_normal((3, 50_000)).T
    u[-1, -1] = np.nan
    assert_allclose(Huber(1.0).weights(u), np.minimum(1, 1 / abs(u)))
