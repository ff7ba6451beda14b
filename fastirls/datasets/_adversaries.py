"""The thesis's three adversaries."""

from typing import Literal, get_args

import numpy as np

from .._input.options import Seed, as_generator, check_count, check_number, check_sparsity
from ._common import Quadruple, choose_rows

Attack = Literal["oblivious", "partly_adaptive", "fully_adaptive"]


def make_regression(
    n: int,
    d: int,
    *,
    contamination: float = 0.2,
    attack: Attack = "partly_adaptive",
    n_fakes: int = 1,
    n_nonzero: int | None = None,
    noise: float = 0.0,
    rng: Seed = 0,
) -> Quadruple:
    """A linear model without an intercept, with responses corrupted as in Gopakumar (2018, section 2.5).

    X and the true coefficients are standard normal.

    Parameters
    ----------
    n, d : int
    contamination : float
        The share of responses that are corrupted.
    attack : {"oblivious", "partly_adaptive", "fully_adaptive"}
        "oblivious" adds normal errors of deviation sqrt(d) to random rows. "partly_adaptive" makes random
        rows follow fake models. "fully_adaptive" does so in the rows where those differ most from the truth.
    n_fakes : int
        How many fake models share the corrupted rows.
    n_nonzero : int, optional
        The number of coefficients that differ from 0, in the true model and in each fake one. By default, all.
    noise : float
        The standard deviation of the noise in all rows.
    rng : seed or numpy.random.Generator

    Returns
    -------
    X : (n, d) array
    y : (n,) array
    coef : (d,) array
    inliers : (n,) array of bool

    Examples
    --------
    >>> X, y, coef, inliers = make_regression(100, 3, contamination=0.3)
    >>> int(inliers.sum()), np.allclose(X[inliers] @ coef, y[inliers])
    (70, True)
    """
    rng = as_generator(rng)
    outliers, count = choose_rows(n, contamination, attack, get_args(Attack), rng)
    X = rng.standard_normal((n, check_count("d", d)))
    models = rng.standard_normal((1 + check_count("n_fakes", n_fakes), d))
    k = d if n_nonzero is None else check_sparsity(n_nonzero, d)
    models[rng.random(models.shape).argsort() >= k] = 0.0
    y = X @ models[0]
    if attack == "oblivious":
        corrupted = y + k**0.5 * rng.standard_normal(n)
    else:
        corrupted = (X @ models[1:].T)[np.arange(n), rng.integers(n_fakes, size=n)]
    if attack == "fully_adaptive":
        outliers = np.argsort(np.argsort(-np.abs(corrupted - y))) < count
    errors = check_number("noise", noise, 0, np.inf) * rng.standard_normal(n)
    return X, np.where(outliers, corrupted, y) + errors, models[0], ~outliers
