"""Sums over the rows in the basis in which a factor's Gram matrix is the identity, and the way back to params."""

from dataclasses import replace

import numpy as np
from scipy.linalg import blas, lapack

from .._linalg.collinearity import factor_design
from .._linalg.weighted_solve import Factor, submatrix
from .._model.problem import Problem


def factor_weighted(problem: Problem, weights: np.ndarray) -> Factor:
    """Factorise the design with these weights."""
    return factor_design(replace(problem, counts=problem.counted(where_present(problem, weights))))


def where_present(problem: Problem, values: np.ndarray) -> np.ndarray:
    return values if problem.counts is None else np.where(problem.counts > 0, values, 0.0)


def column_sums(problem: Problem, values: np.ndarray) -> np.ndarray:
    """design' @ values, over the rows that are present. A row whose value is 0 may hold anything."""
    return problem.rows.transposed_product(problem.frame, problem.counted(where_present(problem, values)))


def rotated_gram(problem: Problem, factor: Factor, weights: np.ndarray) -> np.ndarray:
    """The Gram matrix with the counts times weights of any sign."""
    rows = problem.rows
    columns = factor.columns
    root = factor.root
    if factor.well_conditioned:
        gram = submatrix(rows.gram(problem.frame, problem.counted(weights)), columns)
        if not root.size:
            return np.asarray(gram)
        half = blas.dtrmm(1.0, root, gram, side=1, overwrite_b=True)
        return np.asarray(blas.dtrmm(1.0, root, half, trans_a=True, overwrite_b=True))
    positive, negative = (
        rows.triangle(problem.frame, problem.counted(np.maximum(sign * weights, 0)), np.zeros_like(weights))[:, columns]
        @ root
        for sign in (1, -1)
    )
    return np.asarray(positive.T @ positive - negative.T @ negative)


def as_models(problem: Problem, factor: Factor, root: np.ndarray) -> np.ndarray:
    """Each column of `root`, whose rows are the entries that `factor` covers, as a model without effects."""
    models = np.zeros((root.shape[1], len(problem.free)))
    models[:, factor.columns] = root.T
    return models


def params_root(problem: Problem, factor: Factor, root: np.ndarray) -> np.ndarray:
    """A root of the covariance of params, from one for the entries of a model that `factor` covers."""
    return problem.coordinates.to_params(as_models(problem, factor, root)).T


def square_root(variance: np.ndarray) -> np.ndarray:
    """A matrix whose product with its transpose is `variance`, without any negative eigenvalues."""
    lower, failed = lapack.dpotrf(variance, lower=True) if variance.size else (variance, 0)
    if not failed:
        return np.asarray(lower)
    values, vectors = np.linalg.eigh(variance)
    return np.asarray(vectors * np.sqrt(values.clip(0)))
