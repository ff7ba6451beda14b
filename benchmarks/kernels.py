"""The public kernels."""

import numpy as np

from fastirls import kernels
from fastirls.datasets import make_location

from .common import MORE_SHAPES, SHAPES, Timed, laid_out


class WeightedGram(Timed):
    params = (list(SHAPES), ["float64", "float32", "fortran"])
    param_names = ("shape", "layout")

    def setup(self, shape, layout):
        rng = np.random.default_rng(0)
        X, weights = laid_out(rng.standard_normal(SHAPES[shape]), layout), rng.random(SHAPES[shape][0])
        self.warm(lambda: kernels.weighted_gram(X, weights))


class HardThreshold(Timed):
    def setup(self, shape):
        residuals = np.random.default_rng(0).standard_t(3, SHAPES[shape][0])
        self.warm(lambda: kernels.hard_threshold(residuals, len(residuals) * 4 // 5))


class CappedSimplex(Timed):
    def setup(self, shape):
        n = SHAPES[shape][0]
        stepped = (1 - 0.3 * np.random.default_rng(0).chisquare(1, n)) / n
        self.warm(lambda: kernels.project_capped_simplex(stepped, 1 / (0.9 * n)))


class TopEigenvectors(Timed):
    params = (list(MORE_SHAPES),)

    def setup(self, shape):
        X = make_location(*MORE_SHAPES[shape], contamination=0.1)[0]
        weights = np.ones(len(X))
        self.warm(lambda: kernels.top_eigenvectors(X, weights, 1))
