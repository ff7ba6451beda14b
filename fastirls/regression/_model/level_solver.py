"""Weighted least squares on the absorbed dummies alone.

The largest factor's block of the Gram matrix is diagonal, and is eliminated. What that leaves of the other
factors' block, its Schur complement, is factorised if it is small, and otherwise solved by conjugate gradients.
Those stall where the weights are very unequal, as at a quantile, or the levels are weakly linked. Then the strong links
alone have a sparse factorisation with little fill, which preconditions them.
"""

import functools
import itertools
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ..._storage.rows import BLOCK_CELLS
from .effects import Effects

MOST_FACTORISED = 1000  # levels, beyond the largest factor's
_LEAST_PIVOT = 1e-11  # of the Schur complement, relative to a level's weight; a smaller one is rounding
_RIDGE = 1e-13  # in the same unit, to settle the rank of a sparse system
_CG_TOLERANCE = 1e-12
_MOST_CG_STEPS = 500
_WEAK_LINK = 0.2  # of the lighter level's weight; the fastest of those tried on a median fit to workers and firms
_MOST_LINKS = 16  # in the Schur complement, for each cell that they come from


class LevelSolver:
    """Applies a generalised inverse of ``dummies' diag(weights) dummies``. A level without weight gets 0."""

    def __init__(self, effects: Effects, weights: np.ndarray) -> None:
        self._effects = effects
        self._n_main = effects.n_main
        self._n_rest = effects.size - self._n_main
        self.diagonal = effects.sums(weights, effects.loadings)
        self._inverse = np.divide(1, self.diagonal, out=np.zeros(effects.size), where=self.diagonal > 1e-300)
        self.is_factorised = self._n_rest <= MOST_FACTORISED
        self._strong_links: Any = None
        self._sparse_factor: Any = None
        if self._n_rest:
            self._tabulate(effects.loaded(effects.loaded(weights)))

    def _tabulate(self, weights: np.ndarray) -> None:
        """The blocks of the Gram matrix: `cross` of the largest factor with the rest, and `links` among the rest."""
        main = self._effects.codes[0]
        rest = self._effects.codes[1:] - self._n_main
        shape = self._n_main, self._n_rest
        self._cross: Any = sum(self._table(main, codes, weights, shape) for codes in rest)
        pairs = [self._table(*pair, weights, (shape[1], shape[1])) for pair in itertools.combinations(rest, 2)]
        self._links: Any = sum(table + table.T for table in pairs)

    def _table(self, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, shape: tuple[int, int]) -> Any:
        if self.is_factorised and shape[0] * shape[1] <= 2 * len(weights) + BLOCK_CELLS:
            return np.bincount(rows * shape[1] + columns, weights, shape[0] * shape[1]).reshape(shape)
        from scipy.sparse import csr_array  # slow to import

        return csr_array((weights, (rows, columns)), shape)

    @functools.cached_property
    def _root(self) -> np.ndarray:
        """`root @ root.T` inverts the Schur complement, on as many levels as its rank."""
        if not self._n_rest:
            return np.empty((0, 0))
        explained = self._cross.T @ (self._cross * self._inverse[: self._n_main, None])
        schur = np.diag(self.diagonal[self._n_main :]) + _dense(self._links) - _dense(explained)
        scales = np.sqrt(self._inverse[self._n_main :])
        schur *= scales * scales[:, None]
        upper, pivots, rank, _ = lapack.dpstrf(schur, tol=_LEAST_PIVOT)
        rank *= schur.diagonal().max() > _LEAST_PIVOT  # LAPACK takes the first pivot untested
        root = np.zeros((self._n_rest, rank))
        if rank:
            root[pivots[:rank] - 1] = lapack.dtrtri(np.triu(upper[:rank, :rank]))[0]
        return root * scales[:, None]

    def rank(self) -> int:
        """Of the dummies. For three factors with too many levels to factorise, it is an upper bound."""
        used = self.diagonal > 0
        if self.is_factorised:
            return int(np.count_nonzero(used[: self._n_main])) + self._root.shape[1]
        from scipy.sparse import bmat, csgraph

        # Each further factor repeats one dummy for every set of levels that it and the largest one connect.
        repeated = 0
        for span in (span for span in self._effects.spans if span.start):
            linked = self._cross[:, span.start - self._n_main : span.stop - self._n_main] > 0
            n_sets = csgraph.connected_components(bmat([[None, linked], [linked.T, None]]), directed=False)[0]
            repeated += n_sets - np.count_nonzero(~used[: self._n_main]) - np.count_nonzero(~used[span])
        return int(np.count_nonzero(used) - repeated)

    def solve(self, sums: np.ndarray) -> np.ndarray:
        """The effects for each column of level sums."""
        inverse = self._inverse[: self._n_main, None]
        main = inverse * sums[: self._n_main]
        if not self._n_rest:
            return np.asarray(main)
        left = sums[self._n_main :] - self._cross.T @ main
        if self.is_factorised:
            rest = self._root @ (self._root.T @ left)
        else:
            rest = np.column_stack([self._solve_sparse(column) for column in left.T])
        return np.vstack([main - inverse * (self._cross @ rest), rest])

    @functools.cached_property
    def _padded(self) -> np.ndarray:
        """The diagonal, with 1 for a level without weight, and a ridge on the smaller factors."""
        padded = np.where(self._inverse > 0, self.diagonal, 1.0)
        padded[self._n_main :] *= 1 + _RIDGE
        return padded

    @functools.cached_property
    def _schur(self) -> Any:
        """As a sparse matrix; or as an operator, if each of the largest factor's levels links many others."""
        from scipy.sparse import diags_array, linalg

        cross = self._cross
        transposed = cross.T
        inverse = self._inverse[: self._n_main]
        block = diags_array(self._padded[self._n_main :]) + self._links
        if np.square(np.diff(cross.indptr), dtype=float).sum() <= _MOST_LINKS * cross.nnz:
            return (block - transposed @ (diags_array(inverse) @ cross)).tocsr()
        return linalg.LinearOperator(block.shape, lambda x: block @ x - transposed @ (inverse * (cross @ x)))

    def _solve_sparse(self, left: np.ndarray) -> np.ndarray:
        """Each remedy is dearer than the last, and is kept once the last has stalled."""
        from scipy.sparse import bmat, diags_array, issparse, linalg

        schur = self._schur
        unit = np.abs(left).max() or 1.0
        while self._sparse_factor is None:
            may_thin = self._strong_links is None and issparse(schur)
            jacobi = diags_array(1 / self._padded[self._n_main :])
            steps = _MOST_CG_STEPS // 4 if may_thin else _MOST_CG_STEPS
            rest, failed = linalg.cg(
                schur, left / unit, rtol=_CG_TOLERANCE, maxiter=steps, M=self._strong_links or jacobi
            )
            if not failed:
                return np.asarray(rest * unit)
            if may_thin:
                self._strong_links = linalg.LinearOperator(schur.shape, _sparse_lu(_without_weak_links(schur)).solve)
            else:
                whole = bmat([[None, self._cross], [self._cross.T, self._links if issparse(self._links) else None]])
                self._sparse_factor = _sparse_lu(whole + diags_array(self._padded))
        return np.asarray(self._sparse_factor.solve(np.append(np.zeros(self._n_main), left))[self._n_main :])

    def whitened(self, indices: np.ndarray) -> np.ndarray:
        """These rows of the smaller factors' dummies, less their fit by the largest's, in an orthonormal basis."""
        effects = self._effects.take(indices)
        main, *rest = effects.codes
        rotated = sum(self._root[codes - self._n_main] for codes in rest)
        rotated -= self._inverse[main, None] * (self._cross[main] @ self._root)
        return np.asarray(effects.loaded(rotated.T).T)

    def leverages(self, indices: np.ndarray) -> np.ndarray:
        """The dummies' share of these rows' leverage, for a weight of 1. Unless factorised, the largest factor's."""
        effects = self._effects.take(indices)
        shares = effects.loaded(effects.loaded(self._inverse[effects.codes[0]]))
        height = max(BLOCK_CELLS // max(self._n_rest, 1), 1)
        for start in range(0, len(indices) if self._n_rest and self.is_factorised else 0, height):
            rotated = self.whitened(indices[start : start + height])
            shares[start : start + height] += np.einsum("ij,ij->i", rotated, rotated)
        return shares


def _without_weak_links(matrix: Any) -> Any:
    cells = matrix.tocoo()
    diagonal = matrix.diagonal()
    cells.data = cells.data * (np.abs(cells.data) >= _WEAK_LINK * np.minimum(diagonal[cells.row], diagonal[cells.col]))
    cells.eliminate_zeros()
    return cells


def _sparse_lu(matrix: Any) -> Any:
    from scipy.sparse.linalg import splu

    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix
