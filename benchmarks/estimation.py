"""Means, covariances and sparse estimators, with a tenth of the rows planted."""

from functools import partial

import numpy as np

import fastirls
from fastirls import datasets

from .common import MORE_SHAPES, Scored
from .peers import min_cov_det

MEANS = {
    "default": fastirls.robust_mean,
    **{
        method: partial(fastirls.robust_mean, covariance=1.0, method=method)
        for method in ("auto", "subgradient", "softmax", "filter", "que")
    },
    "geometric_median": fastirls.geometric_median,
}


class Mean(Scored):
    sizes = MORE_SHAPES
    params = (list(sizes), [*MEANS, "np.median"])
    param_names = ("shape", "method")

    def setup(self, shape, method):
        X, self.truth, _ = datasets.make_location(*self.sizes[shape], contamination=0.1)
        self.warm(lambda: MEANS[method](X).mean if method in MEANS else np.median(X, axis=0))


class Covariance(Scored):
    sizes = {"small": (1000, 10), "tall": (20_000, 20)}
    params = (list(sizes), ["robust_covariance", "mcd_covariance", "MinCovDet"])
    param_names = ("shape", "method")

    def setup(self, shape, method):
        X, self.truth, _ = datasets.make_covariance(*self.sizes[shape], contamination=0.1)
        self.warm(lambda: min_cov_det(X) if method == "MinCovDet" else getattr(fastirls, method)(X).covariance)


class Aggregation(Scored):
    """A fifth of the clients send the valid mean less half a standard deviation."""

    sizes = {"20 clients": (20, 1_000_000), "100 clients": (100, 100_000)}
    params = (list(sizes), ["robust_mean", "np.median"])
    param_names = ("shape", "method")

    def setup(self, shape, method):
        X = np.random.default_rng(0).standard_normal(self.sizes[shape], np.float32)
        valid = X[len(X) // 5 :]
        self.truth = valid.mean(0)
        X[: len(X) // 5] = self.truth - 0.5 * valid.std(0)
        self.warm(lambda: fastirls.robust_mean(X).mean if method == "robust_mean" else np.median(X, axis=0))


class Components(Scored):
    sizes = {"tall": (100_000, 100), "wide": (200, 20_000)}
    params = (list(sizes),)

    def setup(self, shape):
        n, d = self.sizes[shape]
        X = np.random.default_rng(0).standard_normal((n, d))
        X[:, :3] *= [80, 40, 20]
        X[: n // 10, 3] += 500
        self.truth = np.eye(3, d)
        self.warm(lambda: fastirls.robust_pca(X, n_components=3).components)


class Sparse(Scored):
    sizes = {"small": (1000, 200), "wide": (1000, 5000)}
    params = (list(sizes), ["mean", "pca"])
    param_names = ("shape", "estimate")

    def setup(self, shape, estimate):
        make = datasets.make_sparse_location if estimate == "mean" else datasets.make_spiked
        X, truth, _ = make(*self.sizes[shape], n_nonzero=4, contamination=0.1)
        self.truth = abs(truth)  # a component's sign is arbitrary
        if estimate == "mean":
            self.warm(lambda: fastirls.robust_sparse_mean(X, n_nonzero=4).mean)
        else:
            self.warm(lambda: abs(fastirls.robust_sparse_pca(X, n_nonzero=4).component))
