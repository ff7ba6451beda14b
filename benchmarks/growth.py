"""What ten times the rows, columns, levels or fits cost. The aim is at most twelve times the time and the memory."""

import timeit
from functools import partial

import numpy as np
import scipy.sparse

import fastirls
from fastirls import datasets

from .common import allocated


def regression(n, d=10):
    return datasets.make_regression(n, d, contamination=0.1, attack="oblivious", noise=0.1)[:2]


def location(n, d=10):
    return datasets.make_location(n, d, contamination=0.1)[:1]


def counts(n):
    X, _ = regression(n)
    return X, np.random.default_rng(0).poisson(np.exp(1 + X[:, 0] / 2))


def sparse_rows(d, n=2000):
    """One cell in a hundred is stored, beside four full columns."""
    rng = np.random.default_rng(0)
    thin = scipy.sparse.random_array((n, d), density=0.01, rng=rng, data_sampler=rng.standard_normal)
    return (scipy.sparse.hstack([3 + rng.standard_normal((n, 4)), thin], format="csr"),)


def panel(solver, n_levels):
    """Twenty rows for each level."""
    X, y = regression(20 * n_levels, 5)
    levels = np.random.default_rng(0).integers(n_levels, size=len(y))
    return partial(solver, X, y + np.sin(levels), absorb=levels)


def clustered(n_clusters):
    X, y = regression(20 * n_clusters, 5)
    labels = np.random.default_rng(0).integers(n_clusters, size=len(y))
    return partial(fastirls.least_squares, X, y, clusters=labels)


def columns(n_fits):
    X, y = regression(100, 3)
    return partial(fastirls.fit_columns, X, y[:, None] + np.random.default_rng(0).standard_normal((100, n_fits)))


def on(make, solver, **options):
    return lambda size: partial(solver, *make(size), **options)


_REGRESSIONS = (
    *("least_squares", "robust_regression", "m_regression", "mm_regression", "lts_regression", "quantile_regression"),
    *("torrent", "irls"),
)
_LOCATIONS = ("robust_mean", "geometric_median", "robust_covariance", "mcd_covariance")
_wide = partial(location, 200)

# What grows, the smaller size, and the call for a size.
CASES = {
    **{f"{name}, rows": (200_000, on(regression, getattr(fastirls, name))) for name in _REGRESSIONS},
    **{f"{name}, rows": (200_000, on(location, getattr(fastirls, name))) for name in _LOCATIONS},
    "glm, rows": (200_000, on(counts, fastirls.glm, family="poisson")),
    "robust_glm, rows": (200_000, on(counts, fastirls.robust_glm, family="poisson")),
    "robust_pca, rows": (200_000, on(location, fastirls.robust_pca, n_components=2)),
    "list_mean, rows": (200_000, on(location, fastirls.list_mean, min_share=0.3)),
    "list_regression, rows": (200_000, on(regression, fastirls.list_regression, min_share=0.3)),
    "robust_mean, columns": (10_000, on(_wide, fastirls.robust_mean)),
    "geometric_median, columns": (10_000, on(_wide, fastirls.geometric_median)),
    "robust_pca, columns": (10_000, on(_wide, fastirls.robust_pca, n_components=2)),
    "robust_sparse_mean, columns": (10_000, on(_wide, fastirls.robust_sparse_mean, n_nonzero=4)),
    "robust_sparse_mean, sparse columns": (5000, on(sparse_rows, fastirls.robust_sparse_mean, n_nonzero=4)),
    "least_squares, levels": (10_000, partial(panel, fastirls.least_squares)),
    "robust_regression, levels": (10_000, partial(panel, fastirls.robust_regression)),
    "least_squares, clusters": (10_000, clustered),
    "fit_columns, fits": (2000, columns),
    "fit_groups, fits": (2000, lambda m: partial(fastirls.fit_groups, *regression(100 * m, 3), np.arange(100 * m) % m)),
    "fit_rolling, fits": (2000, lambda m: partial(fastirls.fit_rolling, *regression(m + 99, 3), 100)),
}


class Growth:
    params, param_names = (list(CASES),), ("case",)
    timeout = 600
    unit = "ratio"

    def setup(self, case):
        size, call = CASES[case]
        self.small, self.large = call(size), call(10 * size)
        self.small()

    def track_time(self, _):
        small, large = (min(timeit.repeat(run, number=1, repeat=2)) for run in (self.small, self.large))
        return large / small

    def track_memory(self, _):
        return allocated(self.large) / allocated(self.small)
