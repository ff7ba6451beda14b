"""Several models or groups in one table, none with a majority."""

from functools import partial

import numpy as np

import fastirls

from .common import Peer, Scored
from .peers import ransac_in_sequence

NOISE = 0.05


def regimes(n, d, shares=(0.3, 0.3, 0.3), seed=0):
    """X, y and the models, each with its intercept first. The other responses are scattered."""
    rng = np.random.default_rng(seed)
    X, models = rng.standard_normal((n, d)), 2 * rng.standard_normal((len(shares), d + 1))
    y, owners = 6 * rng.standard_normal(n), rng.choice(len(shares) + 1, n, p=[*shares, 1 - sum(shares)])
    for k, model in enumerate(models):
        y = np.where(owners == k, model[0] + X @ model[1:] + NOISE * rng.standard_normal(n), y)
    return X, y, models


def nearest(listed, truths):
    """For each truth, the entry of the list that is nearest to it."""
    listed = np.reshape(listed, (-1, truths.shape[1])) if len(listed) else np.full_like(truths, np.inf)
    return listed[np.linalg.norm(truths[:, None] - listed, axis=2).argmin(1)]


def listed_params(X, y):
    return [fit.params for fit in fastirls.list_regression(X, y, min_share=0.1)]


# RANSAC is told the noise level and the number of models. By default it stops at 100 trials, which may be too few.
PEERS = {
    "RANSAC": partial(ransac_in_sequence, n_models=3, threshold=3 * NOISE),
    "RANSAC, to 99% certainty": partial(ransac_in_sequence, n_models=3, threshold=3 * NOISE, max_trials=10_000),
}


class ListRegression(Scored):
    sizes = {"small": (2000, 3), "tall": (1_000_000, 3)}
    params = (list(sizes),)

    def setup(self, shape):
        X, y, self.truth = regimes(*self.sizes[shape])
        self.warm(lambda: nearest(listed_params(X, y), self.truth))


class Peers(Peer):
    params = (list(ListRegression.sizes), list(PEERS))
    param_names = ("shape", "peer")

    def setup(self, shape, peer):
        X, y, self.truth = regimes(*ListRegression.sizes[shape])
        self.run = lambda: nearest(PEERS[peer](X, y), self.truth)


class ListMean(Scored):
    sizes = {"small": (2000, 10), "tall": (1_000_000, 10), "wide": (100_000, 100)}
    params = (list(sizes),)

    def setup(self, shape):
        n, d = self.sizes[shape]
        rng = np.random.default_rng(0)
        self.truth = 4 * rng.standard_normal((4, d))
        X = self.truth[np.arange(n) % 4] + rng.standard_normal((n, d))
        X[::5] = 30 * rng.standard_normal(X[::5].shape)
        self.warm(lambda: nearest([fit.mean for fit in fastirls.list_mean(X, min_share=0.15)], self.truth))
