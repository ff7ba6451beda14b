"""Generalised linear models, beside scikit-learn, statsmodels and glum."""

import importlib.util

import numpy as np
import statsmodels.api as sm
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import fastirls

from .common import SHAPES, Peer, Scored

FAMILIES = ["binomial", "poisson"]


def table(shape, family, share):
    """X, y and the true slopes. The bad rows are a mislabelled cluster, or counts that hold a code."""
    n, d = SHAPES[shape]
    rng, bad = np.random.default_rng(0), slice(round(share * n))
    X, direction = rng.standard_normal((n, d)), np.full(d, d**-0.5)
    if family == "binomial":
        y = 1.0 * (rng.random(n) < expit(2 * X @ direction))
        X[bad], y[bad] = 0.3 * X[bad] + 6 * direction, 0
        return X, y, 2 * direction
    y = 1.0 * rng.poisson(np.exp(1 + X @ direction / 2))
    y[bad] = 999
    return X, y, direction / 2


def scikit_learn(X, y, family, solver):
    if family == "binomial":
        return LogisticRegression(C=np.inf, solver=solver, tol=1e-8).fit(X, y).coef_[0]
    return PoissonRegressor(alpha=0, solver=solver, tol=1e-8).fit(X, y).coef_


def statsmodels(X, y, family):
    return sm.GLM(y, sm.add_constant(X), getattr(sm.families, family.title())()).fit().params[1:]


def glum(X, y, family):
    return importlib.import_module("glum").GeneralizedLinearRegressor(family=family, alpha=0).fit(X, y).coef_


PEERS = {
    "lbfgs": lambda *data: scikit_learn(*data, "lbfgs"),
    "newton-cholesky": lambda *data: scikit_learn(*data, "newton-cholesky"),
    "statsmodels": statsmodels,
    "glum": glum,
}


class Solvers(Scored):
    params = (list(SHAPES), FAMILIES, ["glm", "robust_glm"])
    param_names = ("shape", "family", "solver")

    def setup(self, shape, family, solver):
        X, y, self.truth = table(shape, family, 0.1 * (solver == "robust_glm"))
        self.warm(lambda: getattr(fastirls, solver)(X, y, family=family).coef)


class Peers(Peer):
    """On clean data."""

    params = (list(SHAPES), FAMILIES, list(PEERS))
    param_names = ("shape", "family", "peer")

    def setup(self, shape, family, peer):
        if peer == "glum":
            if importlib.util.find_spec("glum") is None:  # asv's own environment has it
                raise NotImplementedError  # which asv takes for a skip
            importlib.import_module("glum")
        X, y, self.truth = table(shape, family, 0.0)
        self.run = lambda: PEERS[peer](X, y, family)
