"""The one weighted least-squares solve.

It solves for the correction to a model rather than for the model, so every step also refines the last. Absorbed
effects are eliminated before the solve, and their correction follows from the slopes'.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, solve_triangular
from scipy.linalg.blas import dnrm2

from ..._stats.scales import ROUNDING, weighted_norm
from ..._storage.rows import Sweep
from ...kernels._passes.dense import Depth
from ...kernels._passes.row_terms import GIVEN, RowTerm
from .._model.effects import Effects
from .._model.problem import MOST_COLUMNS, Problem
from .elastic_net import NO_PENALTY, ElasticNet, Penalty
from .within import Within

_WORST_CONDITION = 1e11  # of a Gram matrix with a unit diagonal; a step then still gains five digits
_QR_ROUNDING = 32 * float(np.finfo(np.float64).eps)
_LEAST_WITHIN = 1e-9  # of a column's norm: if absorbed effects leave less, it is collinear with them
_WIDE = 32  # parameters, from which a Gram matrix costs far more than a copy of its rows
_OVERFLOW = "the fit overflows float64; rescale X or y, or remove their largest values"


@dataclass(frozen=True)
class Factor:
    """The inverse of a weighted Gram matrix on its independent columns: `root @ root.T`."""

    columns: np.ndarray
    root: np.ndarray
    well_conditioned: bool  # if not, `solve` squares the condition number, and only a new QR pass will do
    within: Within | None = None  # with absorbed effects, the Gram matrix is that of the columns as this demeans them
    longest_step: float = np.inf  # if it is a subsample's: a longer first step shows that it does not suit all rows

    @classmethod
    def unknown(cls, problem: Problem, columns: np.ndarray | None = None) -> "Factor":
        """For a fit that determines these columns, by default all, without this inverse."""
        return cls(np.flatnonzero(problem.free) if columns is None else columns, np.empty((0, 0)), False)

    def solve(self, gradient: np.ndarray) -> "Step":
        return self.step(gradient[self.columns] @ self.root, len(gradient))

    def step(self, rotated: np.ndarray, size: int) -> "Step":
        """The correction for residuals whose coordinates in the columns' orthonormal basis are `rotated`."""
        change = np.zeros(size)
        change[self.columns] = self.root @ rotated
        if not np.isfinite(change).all():
            raise ValueError(_OVERFLOW)
        return Step(change, float(dnrm2(rotated)) if len(rotated) else 0.0, self)

    def rotated(self, change: np.ndarray) -> np.ndarray:
        """A correction in coordinates in which the design is about orthonormal."""
        slopes = lapack.dtrtrs(self.root, change[self.columns])[0] if self.root.size else np.empty(0)
        if self.within is None:
            return np.asarray(slopes)
        width = self.within.means.shape[1]
        shifts = change[width:] + self.within.means @ change[:width]
        return np.append(slopes, shifts * np.sqrt(self.within.levels.diagonal))


@dataclass(frozen=True)
class Step:
    change: np.ndarray  # add it to the model
    length: float  # the weighted norm of the change in the fitted values
    factor: Factor

    def times(self, multiple: float) -> "Step":
        return self if multiple == 1 else Step(multiple * self.change, multiple * self.length, self.factor)


class WeightedSolve:
    """Takes weighted least-squares steps. After each, its vectors belong to the model it started from."""

    def __init__(self, problem: Problem, penalty: Penalty = NO_PENALTY) -> None:
        self.problem = problem
        self.penalty = penalty
        self.residuals = np.empty_like(problem.y)
        self.weights = np.ones_like(problem.y)
        self.gram = self.gradient = self.totals = self._diagonal = np.empty(0)
        self._net: ElasticNet | None = None
        self._has_swept = False

    def step(
        self,
        model: np.ndarray,
        term: RowTerm,
        reuse: Factor | None = None,
        *,
        strength: float = 1.0,
        share: float = 1.0,
    ) -> Step:
        """Minimise sum(counts * weights * residuals**2) + strength * penalty.

        One pass over X, or two when it is ill-conditioned. With `reuse`, the pass skips the Gram matrix.
        A loss that curves k times as much as its weights say gets Newton's step from a `share` of 1 / k.
        """
        problem = self.problem
        reuse = reuse if reuse is not None and reuse.well_conditioned else None
        with_gram = reuse is None and int(problem.free.sum()) <= problem.rows.n and problem.rows.d <= MOST_COLUMNS
        gradient, gram = self.sweep(model, term, with_gram)
        if problem.effects is not None:
            return self._absorbing(problem.effects, model, gradient, gram, reuse, strength, share)
        if with_gram:
            self.gram = gram
            self._diagonal = gram.diagonal()
            reuse = factor_gram(problem, gram)
        return self._solved(model, gradient, reuse, strength, share)

    def _solved(
        self,
        model: np.ndarray,
        gradient: np.ndarray,
        factor: Factor | None,
        strength: float,
        share: float,
        within: Within | None = None,
    ) -> Step:
        if self.penalty:
            return self._penalised(model, gradient, factor, strength, share, within)
        if factor is not None:
            return factor.solve(gradient).times(share)
        norms = None if within is None else np.sqrt(self._diagonal[: len(model)])
        return _by_qr(self.problem, self._triangle(within), norms).times(share)

    def _absorbing(
        self,
        effects: Effects,
        model: np.ndarray,
        gradient: np.ndarray,
        gram: np.ndarray,
        factor: Factor | None,
        strength: float,
        share: float,
    ) -> Step:
        """The slopes' step on the demeaned columns (Frisch, Waugh and Lovell), and then the effects'."""
        problem = self.problem
        width = len(self.problem.free)
        weights = self._present_weights()
        within = None if factor is None else factor.within
        if within is None:
            within = Within(problem, effects, weights)
            squares = gram.diagonal() if gram.size else problem.rows.column_squares(problem.frame, weights)
            self._diagonal = np.append(squares, within.levels.diagonal)
            factor = factor_gram(problem, gram - within.explained, np.sqrt(squares)) if gram.size else None
            if factor is None:
                within.refine(weights)
        scores = effects.sums(weights, self.residuals)
        self.gradient = np.append(gradient, scores)
        step = self._solved(model[:width], gradient - scores @ within.means, factor, strength, share, within)
        unit = np.abs(scores).max() or 1.0  # so that no square overflows
        shifts = share * within.levels.solve(scores[:, None] / unit)[:, 0]
        change = np.append(step.change, unit * shifts - within.means @ step.change)
        if not np.isfinite(change).all():
            raise ValueError(_OVERFLOW)
        length = np.hypot(step.length, unit * abs(share * shifts @ (scores / unit)) ** 0.5)
        return Step(change, float(length), replace(step.factor, within=within))

    def _present_weights(self) -> np.ndarray:
        """The weights times the counts. An absent row's weight may be NaN."""
        counts = self.problem.counts
        return self.weights if counts is None else np.where(counts > 0, self.weights * counts, 0.0)

    def sweep(self, model: np.ndarray, term: RowTerm, with_gram: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The pass of a step: renew the residuals and weights, and return the normal equations."""
        problem = self.problem
        slopes = model[: len(problem.free)]
        response = problem.response_at(model)
        depth = Depth.GRAM if with_gram else Depth.GRADIENT
        sweep = Sweep(problem.frame, response, slopes, term, self.residuals, self.weights, depth)
        self.gradient, gram, self.totals = problem.rows.sweep(sweep)
        if not self._has_swept:
            problem.check_residuals(self.residuals)
            self._has_swept = True
        return self.gradient, gram

    def freedom(self, model: np.ndarray) -> float:
        """The effective number of parameters of the model that the last step led to."""
        if self._net is None:
            return self.problem.n_params
        free = self.problem.free
        return self._net.freedom(model[1 : len(free)]) + self.problem.n_params - int(np.count_nonzero(free[1:]))

    def _triangle(self, within: Within | None) -> np.ndarray:
        problem = self.problem if within is None else within.demeaned(self.problem)
        return problem.rows.triangle(problem.frame, self._present_weights(), self.residuals)

    def _penalised(
        self,
        model: np.ndarray,
        gradient: np.ndarray,
        factor: Factor | None,
        strength: float,
        share: float,
        within: Within | None,
    ) -> Step:
        """Put the sum of squares as |misfit - root @ change|^2, with min(n, d) rows or so, and add the penalty."""
        problem = self.problem
        if factor is None:
            triangle = self._triangle(within)
            root = triangle[:, :-1] * problem.free
            misfit = share * triangle[:, -1]
        else:
            root = np.zeros((len(factor.columns), len(model)))
            root[:, factor.columns] = lapack.dtrtri(factor.root)[0] if len(root) else 0.0
            misfit = share * gradient[factor.columns] @ factor.root
        if factor is None or len(factor.columns) < np.count_nonzero(problem.free):
            factor = Factor.unknown(problem)  # the penalty settles what the rows leave open
        if not (np.isfinite(root).all() and np.isfinite(misfit).all()):
            raise ValueError(_OVERFLOW)
        first = int(len(root) > 0 and root[0, 0] != 0)  # the intercept is free to meet the first row exactly
        penalty = Penalty(*(share * strength * each / problem.weight_unit if each else 0.0 for each in self.penalty))
        self._net = ElasticNet(root[first:, 1:], problem.frame.factor, penalty)
        change = np.concatenate([[0.0], self._net.minimise(misfit[first:], model[1:])])
        if first:
            change[0] = (misfit[0] - root[0] @ change) / root[0, 0]
        if not np.isfinite(change).all():
            raise ValueError(_OVERFLOW)
        return Step(change, weighted_norm(np.append(root @ change, 0.0), None), factor)

    def rounding(self, model: np.ndarray) -> float:
        """The length that rounding alone gives a step, with weights like the last ones."""
        typical = self.problem.rounding_level(model) * self.problem.total**0.5 / 4
        large = ROUNDING * float(np.abs(model) @ np.sqrt(self._diagonal)) if self._diagonal.size else 0.0
        return typical + large if large < np.inf else typical

    def amend(self, model: np.ndarray, weights: np.ndarray, changed: np.ndarray) -> Step | None:
        """The step from the last step's solution after the `changed` rows get new `weights`, from those rows alone.

        Returns None, having changed nothing, if a whole pass is needed.
        """
        problem = self.problem
        height = problem.rows.n // 16 + 1  # rows that are copied at a time
        if len(changed) >= height * (4 if problem.n_params > _WIDE else 1) or not self.gram.size:
            return None
        gradient = np.zeros(len(model))
        gram = self.gram
        for part in np.array_split(changed, len(changed) // height + 1):
            gains = weights[part] - self.weights[part]
            sweep = Sweep(
                problem.frame, problem.response.take(part), model, RowTerm(GIVEN), weights=gains, depth=Depth.GRAM
            )
            sums = problem.rows.subset(part).sweep(sweep)
            gradient += sums.gradient
            gram = gram + sums.gram
        # Subtracting rows that dominate a column would cancel what the others hold.
        factor = factor_gram(problem, gram) if (gram.diagonal() >= self._diagonal / 2).all() else None
        if factor is None:
            return None
        self.gram = gram
        self.weights[changed] = weights[changed]
        return factor.solve(gradient)


def _rounding(problem: Problem, norms: np.ndarray) -> np.ndarray:
    """How much of each design column may be rounding. That follows its size before centring."""
    offsets = np.concatenate([[0.0], np.abs(problem.frame.centre * problem.frame.factor)])
    return max(problem.rows.precision, _QR_ROUNDING) * norms + problem.rows.precision * offsets * norms[0]


def submatrix(gram: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """Of a symmetric matrix and ascending entries, in Fortran order. It is a view if it has them all."""
    part = gram if len(entries) == len(gram) else gram.take(entries, 0).take(entries, 1)
    return part if part.flags.f_contiguous else part.T


def factor_gram(problem: Problem, gram: np.ndarray, norms: np.ndarray | None = None) -> Factor | None:
    """By Cholesky, or None if that cannot be trusted. `norms` are the columns' before any demeaning."""
    norms = np.sqrt(gram.diagonal()) if norms is None else norms
    columns = np.flatnonzero(problem.free & (norms != 0))
    if not len(columns):
        return Factor(columns, np.empty((0, 0)), True)
    sizes = norms[columns]
    scaled = submatrix(gram, columns) / sizes
    scaled /= sizes[:, None]
    upper, failed = lapack.dpotrf(scaled, overwrite_a=True)
    if failed:
        return None
    inverse = lapack.dtrtri(upper, overwrite_c=True)[0]
    root = inverse / sizes[:, None]
    condition = np.einsum("ij,ij->j", inverse, inverse).max() * len(columns) ** 0.5
    distinct = (_rounding(problem, norms)[columns] @ np.abs(root)).max() < 1
    return Factor(columns, root, True) if condition < _WORST_CONDITION and distinct else None


def _by_qr(problem: Problem, triangle: np.ndarray, norms: np.ndarray | None) -> Step:
    """Admit the columns in order, unless what a column adds to the earlier ones could be their rounding.

    That tells a collinear column from one that is merely ill-conditioned. Demeaned columns come with the `norms`
    that they had before.
    """
    n_rows = triangle.shape[0]
    size = len(problem.free)
    if n_rows == 0:
        return Step(np.zeros(size), 0.0, Factor(np.empty(0, np.intp), np.empty((0, 0)), False))
    if norms is None:
        rounding = _rounding(problem, np.array([dnrm2(column) for column in triangle.T[:size]]))
    else:
        rounding = np.maximum(_rounding(problem, norms), _LEAST_WITHIN * norms)
    columns: list[int] = []
    root = np.zeros((min(n_rows, size),) * 2, order="F")
    for j in np.flatnonzero(problem.free):
        rank = len(columns)
        if rank == n_rows:
            break
        rest = triangle[rank : j + 1, j:]
        novelty = dnrm2(rest[:, 0])
        blend = root[:rank, :rank] @ triangle[:rank, j]
        if not novelty > rounding[j] + np.abs(blend) @ rounding[columns]:
            continue
        if len(rest) > 1:
            _reflect(rest, novelty)
        root[:rank, rank] = -blend / rest[0, 0]
        root[rank, rank] = 1 / rest[0, 0]
        columns.append(int(j))
    rank = len(columns)
    factor = Factor(np.array(columns, np.intp), root[:rank, :rank], False)
    step = factor.step(triangle[:rank, -1], size)
    if rank:  # back substitution is more accurate than the inverse
        step.change[columns] = solve_triangular(triangle[:rank, columns], triangle[:rank, -1], check_finite=False)
    return step


def _reflect(block: np.ndarray, norm: float) -> None:
    """Rotate the block in place, so that its first column, of this norm, is 0 below the top."""
    mirror = block[:, 0] / norm
    mirror[0] += np.copysign(1.0, mirror[0])
    block -= np.outer(mirror / abs(mirror[0]), mirror @ block)
