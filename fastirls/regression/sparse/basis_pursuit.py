"""The solutions of an underdetermined system A x = b, and the search for one of least Lp norm."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.linalg import blas, cho_solve, lapack, lstsq, qr, solve_triangular

from ..._iterate.driver import Steps
from ..._stats.scales import weighted_norm
from ...kernels import weighted_gram
from .._linalg.elastic_net import ElasticNet, Penalty

_EPSILON = float(np.finfo(np.float64).eps)
# These are heuristics, which change the speed but not the solution for p = 1.
_WORST_GAIN = 300.0  # of whitening by Cholesky, whose error goes as the square of this
_SHARP = 1e-6  # a corner this far under the largest entry ends the reweighting
_MOST_CONVEX_STEPS = 45


class LinearSystem:
    """A x = b with a b of length 1, also held as basis @ x = target with orthonormal rows. It overwrites A."""

    def __init__(self, A: np.ndarray, b: np.ndarray, tol: float, precision: float) -> None:
        peaks = np.maximum(A.max(1), -A.min(1))
        if b[peaks == 0].any():
            raise ValueError("A x = b is inconsistent: a row of A is all zeros, and its b is not")
        peaks[peaks == 0] = 1
        A /= peaks[:, None]
        self.unit = weighted_norm(b / peaks, None) or 1.0
        if not self.unit < np.inf:
            raise ValueError("the solution of A x = b overflows float64; rescale A or b")
        self._A = A
        self._b = b / peaks / self.unit
        self._tol = max(tol, 64 * _EPSILON)
        self.basis, self.target = self._by_cholesky() or self._by_rank(precision)
        self.rank = len(self.target)
        self.shortest = self.target @ self.basis

    def _by_cholesky(self) -> tuple[np.ndarray, np.ndarray] | None:
        n, d = self._A.shape
        if n > d:
            return None
        gram = weighted_gram(self._A.T, np.ones(d))
        upper, failed = lapack.dpotrf(gram)
        if failed:
            return None
        inverse = lapack.dtrtri(upper, overwrite_c=True)[0]
        if not gram.diagonal() @ np.einsum("ij,ij->i", inverse, inverse) < n * _WORST_GAIN**2:
            return None
        return blas.dtrmm(1.0, inverse, self._A.T, side=1).T, self._b @ inverse

    def _by_rank(self, precision: float) -> tuple[np.ndarray, np.ndarray]:
        """Drop the equations that follow from the others, and check that their b does too."""
        lengths = _column_peaks(self._A)
        left, values, _ = np.linalg.svd(self._A / lengths, full_matrices=False)
        left = left[:, values > max(precision, max(self._A.shape) * _EPSILON) * values[0]]
        target = self._b @ left
        misfit = weighted_norm(self._b - left @ target, None)
        if misfit > max(self._tol, 64 * precision):
            raise ValueError(
                f"A x = b is inconsistent: the nearest A x misses b by {misfit:.1g} of its length; "
                "for noisy b raise tol, or use least_squares with l1 or robust_sparse_regression"
            )
        self._tol = max(self._tol, 2 * misfit)
        order = np.argsort(-lengths)  # long rows first keep the short ones accurate
        basis, upper = qr(self._A.T[order] @ left, mode="economic", check_finite=False)
        return basis[np.argsort(order)].T, solve_triangular(upper, target, trans="T") if len(target) else target

    def reweighted(self, x: np.ndarray, corner: float, p: float) -> np.ndarray:
        """The solution of least sum(new**2 * max(abs(x), corner)**(p - 2)).

        All weights but a few are the corner's, so by Woodbury's identity only those few need a solve.
        """
        large = np.flatnonzero(np.abs(x) > corner * (1 + 1e-6))
        columns = self.basis[:, large]
        gram = columns.T @ columns
        gram[np.diag_indices_from(gram)] += 1e-13 + 1 / ((np.abs(x[large]) / corner) ** (2 - p) - 1)
        excess = _solve(gram, self.shortest[large])
        x = (self.target - columns @ excess) @ self.basis
        x[large] += excess
        return np.asarray(x)

    def on_support(self, support: np.ndarray) -> np.ndarray | None:
        """The solution that needs only these columns, if there is one. What is only rounding in it is 0."""
        columns = self.basis[:, support]
        values = _solve(columns.T @ columns + 1e-15 * np.eye(len(support)), self.shortest[support])
        misfit = weighted_norm(self.target - columns @ values, None) / weighted_norm(self.target, None)
        if misfit > max(1e-5, 100 * self._tol):  # a cheap test that spares most of the careful ones
            return None
        sizes = np.abs(values) * _column_peaks(self._A[:, support])
        likely = support[sizes > max(1e-8, self._tol) * sizes.max(initial=0.0)]
        x = self.refitted(likely)
        return self.refitted(support) if x is None and len(likely) < len(support) else x

    def refitted(self, support: np.ndarray) -> np.ndarray | None:
        """The same, by a QR factorisation of the original columns."""
        if not len(support):
            return None
        columns = self._A[:, support]
        peaks = _column_peaks(columns)
        columns /= peaks
        values = lstsq(columns, self._b, lapack_driver="gelsy", check_finite=False)[0]
        rounding = 64 * _EPSILON * min(np.abs(values).sum(), 1e6)
        if not weighted_norm(self._b - columns @ values, None) <= self._tol + rounding:
            return None
        needed = np.abs(values) > 16 * rounding
        if not needed.all() and (sparser := self.refitted(support[needed])) is not None:
            return sparser
        x = np.zeros(self._A.shape[1])
        x[support] = values / peaks
        return x

    def has_least_l1(self, x: np.ndarray) -> bool:
        """Look for proof: a mix of the rows that is sign(x) where x is not 0, and nowhere exceeds 1."""
        pinned = np.flatnonzero(x)
        values = np.sign(x[x != 0])
        while len(pinned) < 0.9 * self.rank:
            columns = self.basis[:, pinned]
            dual = columns @ _solve(columns.T @ columns, values) @ self.basis
            if not np.abs(dual[pinned] - values).max() < 1e-9:
                break
            over = np.flatnonzero(np.abs(dual) > 1 + 1e-9)
            if not len(over):
                return True
            pinned = np.append(pinned, over)
            values = np.append(values, 0.9 * np.sign(dual[over]))
        return False


def smoothed_minima(system: LinearSystem, p: float) -> Iterator[tuple[np.ndarray, float]]:
    """IRLS from the shortest solution, each iterate with its corner. For p < 1 that must shrink slowly."""
    rate = 0.9 if p == 1 else 0.94
    x = system.shortest
    corner = np.inf
    while True:
        sizes = np.sort(np.abs(x))[::-1]
        corner = min(rate * corner, sizes[system.rank // 4] if p == 1 else 2 * sizes[system.rank // 2])
        if corner <= _SHARP * sizes[0]:
            yield x, _SHARP * sizes[0]
            return
        x = system.reweighted(x, corner, p)
        yield x, corner


def least_norm(system: LinearSystem, p: float) -> Steps[tuple[np.ndarray, bool]]:
    """Each iterate comes with whether it is an exact solution on its own support."""
    if not system.target.any():
        yield (np.zeros(len(system.shortest)), True), True
    minima = itertools.islice(smoothed_minima(system, p), _MOST_CONVEX_STEPS if p == 1 else None)
    for n_steps, (x, corner) in enumerate(minima, 1):
        support = np.flatnonzero(np.abs(x) > corner)
        if n_steps % 3 == 0 and len(support) < system.rank and (exact := system.on_support(support)) is not None:
            if p < 1 or system.has_least_l1(exact):
                yield (exact, True), True
            x = exact
            break
        yield (x, False), False
    yield from _to_vertex(system, x, np.maximum(np.abs(x) / corner, 1) ** (p - 1))


def _to_vertex(system: LinearSystem, x: np.ndarray, weights: np.ndarray) -> Steps[tuple[np.ndarray, bool]]:
    """Minimise weights @ abs(x) exactly, where IRLS would be slow, by lassos of falling strength.

    A solution that keeps a lasso's signs is optimal, since the lasso's residuals solve its dual.
    """
    target = system.target
    size = float(np.abs(x).max())
    x = np.where(np.argsort(np.argsort(-np.abs(x))) < system.rank, x, 0.0)
    strength = 1e-4 * size
    while True:
        x = x + ElasticNet(system.basis, weights, Penalty(strength)).minimise(target - system.basis @ x, x)
        if (exact := system.refitted(np.flatnonzero(x))) is not None and (exact * x >= 0).all():
            yield (exact, True), True
        if strength <= 1e-14 * size:
            yield (x, False), True
        strength /= 30
        yield (x, False), False


def _solve(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
    upper, failed = lapack.dpotrf(gram.T)
    if failed or not len(right):
        return np.asarray(np.linalg.lstsq(gram, right)[0])
    return np.asarray(cho_solve((upper, False), right, check_finite=False))


def _column_peaks(A: np.ndarray) -> np.ndarray:
    peaks = np.abs(A).max(0, initial=0.0)
    return np.asarray(np.where(peaks > 0, peaks, 1.0))
