"""Every regression solver, and its peers on the same data."""

from functools import partial

import numpy as np

import fastirls
from fastirls.datasets import make_regression

from .common import SHAPES, Peer, Scored, corrupted_regression
from .peers import FRAGILE_FITS, REGRESSION_PEERS

SOLVERS = {
    name: getattr(fastirls, name)
    for name in (
        *("robust_regression", "least_squares", "m_regression", "mm_regression", "lts_regression"),
        *("quantile_regression", "irls", "staged_irls", "gradient_irls"),
    )
} | {
    "crr": partial(fastirls.crr, contamination=0.25),
    "lasso": partial(fastirls.least_squares, l1=100.0),
    **{f"torrent_{kind}": partial(fastirls.torrent, contamination=0.25, variant=kind) for kind in ("fc", "gd", "hyb")},
}


class Solvers(Scored):
    params = (list(SHAPES), list(SOLVERS))
    param_names = ("shape", "solver")

    def setup(self, shape, solver):
        X, y, self.truth = corrupted_regression(shape)
        self.warm(lambda: SOLVERS[solver](X, y).coef)


class FragileFits(Scored):
    """The speed to beat, timed as the solvers are."""

    params = (list(SHAPES), list(FRAGILE_FITS))
    param_names = ("shape", "fit")

    def setup(self, shape, fit):
        X, y, self.truth = corrupted_regression(shape)
        padded = np.column_stack([np.ones(len(X)), X])
        self.warm(lambda: FRAGILE_FITS[fit](padded, y)[1:])


class Peers(Peer):
    params = (list(SHAPES), list(REGRESSION_PEERS))
    param_names = ("shape", "peer")

    def setup(self, shape, peer):
        X, y, self.truth = corrupted_regression(shape)
        padded = np.column_stack([np.ones(len(X)), X])
        self.run = lambda: REGRESSION_PEERS[peer](padded, y)[1:]


class SparseModels(Scored):
    """Fewer rows than columns."""

    sizes = {"small": (100, 300, 5), "wide": (500, 5000, 20)}
    params = (list(sizes), ["basis_pursuit", "half_norm", "robust_sparse_regression", "sparse_torrent"])
    param_names = ("shape", "solver")

    def setup(self, shape, solver):
        n, d, k = self.sizes[shape]
        X, y, self.truth, _ = make_regression(n, d, n_nonzero=k, contamination=0.1, attack="oblivious")
        exact = X @ self.truth
        run = {
            "basis_pursuit": lambda: fastirls.sparse_recovery(X, exact),
            "half_norm": lambda: fastirls.sparse_recovery(X, exact, p=0.5),
            "robust_sparse_regression": lambda: fastirls.robust_sparse_regression(X, y),
            "sparse_torrent": lambda: fastirls.torrent(X, y, n_nonzero=k),
        }[solver]
        self.warm(lambda: run().coef)
