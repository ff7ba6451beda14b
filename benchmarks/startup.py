"""A new process's first fit, beside a bare start of Numba."""

BARE = "import numba, scipy.linalg; numba.njit(lambda x: x + 1)(1)"
FIRST_FIT = """
import numpy as np, fastirls
X = np.random.default_rng(0).standard_normal((1000, 11))
fastirls.robust_regression(X[:, 1:].copy(), X.sum(1))
"""
EMPTY_CACHE = """
import os, tempfile
cache = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = cache.name
"""
NO_BUNDLE = """
import fastirls._runtime.bundle
fastirls._runtime.bundle.FOLDERS.clear()
"""


class Startup:
    timeout, rounds, repeat, number = 300, 1, 3, 1

    def timeraw_bare_numba(self):
        return BARE

    def timeraw_from_the_bundle(self):
        return FIRST_FIT, EMPTY_CACHE

    def timeraw_without_the_bundle(self):
        return NO_BUNDLE + FIRST_FIT, EMPTY_CACHE
