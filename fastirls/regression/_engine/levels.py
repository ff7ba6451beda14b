"""Levels of a factor that a fit has lost, or has fitted through their outliers.

A rare level is invisible to the search: the sample may miss it, and trimming can drop it whole. But a
level's fitted value can move without touching other rows. So each doubtful level is offered the shift that fits
most of its rejected rows, and takes it if the objective's loss falls.
"""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..._runtime.lazy import Lazy
from ..._stats.scales import densest_point, location_and_spread
from ..._storage.resident import over_rows
from ...kernels._passes.row_terms import GIVEN, RowTerm
from .._linalg.weighted_solve import WeightedSolve, submatrix
from .._model.problem import Problem
from .._sample.conclude import SURE_SHARE
from .fit import Descent, Fit, distant_rows
from .irls import reweight
from .objective import Objective

_MOST_DIRECTIONS = 6  # tried in one repair


class _Split(NamedTuple):
    """A model, and how it divides the rows."""

    fit: Fit
    model: np.ndarray
    residuals: np.ndarray
    kept: np.ndarray
    cutoff: float  # the largest residual of an ordinary inlier


def repair_levels(
    solve: WeightedSolve,
    objective: Objective,
    descend: Callable[[np.ndarray, Fit | None], Descent],
    model: np.ndarray,
    far: np.ndarray | None = None,
) -> Descent:
    """Descend from the model, and again after each repair. `descend` also gets the last fit, for its nuisance."""
    fit = yield from descend(model, None)
    if not len(columns := discrete_columns(solve.problem)):
        return fit
    levels = Levels(solve.problem.without(far), objective, columns)
    seen = set()
    while (repaired := levels.repaired(fit)) is not None:
        if (rejected := over_rows(_fingerprint, levels.kept)) in seen:  # a scale that moves can undo a repair
            break
        seen.add(rejected)
        yield fit._replace(model=repaired), False
        fit = yield from descend(repaired, fit)
    return fit._replace(ties=levels.ties)


def descend_by_levels(
    solve: WeightedSolve, objective: Objective, model: np.ndarray, tol: float, far: np.ndarray | None = None
) -> Descent:
    """`repair_levels` with `reweight`, for an objective that needs no first nuisance."""
    return repair_levels(solve, objective, lambda start, _: reweight(solve, objective, start, tol), model, far)


def _fingerprint(mask: np.ndarray) -> bytes:
    return hashlib.sha256(np.packbits(mask).tobytes()).digest()


def discrete_columns(problem: Problem) -> np.ndarray:
    """The model's entries for the columns in which a fifth of the rows, or more, share the centre's value."""
    return 1 + np.flatnonzero(problem.free[1:] & (problem.survey.n_off_centre <= 0.8 * problem.n_present))


def thin_directions(problem: Problem, columns: np.ndarray, kept_gram: np.ndarray, share: float) -> np.ndarray:
    """Combinations of these columns in which the kept rows hold under this share of the spread, the least first."""
    entries = np.concatenate([np.flatnonzero(problem.free[:1]), columns])
    norms = np.sqrt(problem.gram.diagonal()[entries])
    whole, kept = (submatrix(gram, entries) for gram in (problem.gram, kept_gram))
    margin = kept - share * whole
    if not (np.isfinite(margin).all() and norms.all() and lapack.dpotrf(margin, overwrite_a=True, clean=False)[1]):
        return np.empty((0, len(kept_gram)))  # none is thin
    whole, kept = (gram / norms / norms[:, None] for gram in (whole, kept))
    values, vectors = np.linalg.eigh(whole)
    basis = vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10])
    shares, thin = np.linalg.eigh(basis.T @ kept @ basis)
    directions = np.zeros((int((shares <= share).sum()), len(kept_gram)))
    directions[:, entries] = (basis @ thin[:, : len(directions)]).T / norms
    return directions


class Levels:
    """Repairs fits to a problem whose far rows are absent. `ties` names the levels that split evenly."""

    def __init__(self, problem: Problem, objective: Objective, columns: np.ndarray) -> None:
        self._problem = problem
        self._objective = objective
        self._columns = columns
        self._middle = location_and_spread(problem.sample.y)[0]
        self.kept = np.empty(0, bool)
        self.ties: list[str] = []

    @Lazy
    def _counts(self) -> np.ndarray:
        return self._problem.copies()

    def repaired(self, fit: Fit) -> np.ndarray | None:
        """A model that fits some level better, or None."""
        problem = self._problem
        cutoff = self._objective.cutoff(fit)
        self.ties = []
        self.kept = ~distant_rows(problem, fit, cutoff)
        if self.kept.all():
            return None
        split = _Split(fit, fit.model, fit.residuals, self.kept, cutoff or 16 * problem.rounding_level(fit.model))
        kept_gram = problem.gram_without(~self.kept)
        model = self._repair_columns(split, kept_gram)
        return self._repair_combination(split, kept_gram) if model is None and problem.effects is None else model

    def _loss(self, split: _Split, rows: np.ndarray, residuals: np.ndarray) -> float:
        """Of some rows, with these residuals. An exact fit pays 1 for each row that is off it."""
        if split.fit.scale == 0:
            return float(self._counts[rows] @ ~(np.abs(residuals) <= split.cutoff))
        return float(self._counts[rows] @ self._objective.losses(split.fit, self._problem.y[rows], residuals))

    def _repair_columns(self, split: _Split, kept_gram: np.ndarray) -> np.ndarray | None:
        """Levels that have a column of their own."""
        problem = self._problem
        repaired = False
        split = _Split(split.fit, split.model.copy(), split.residuals.copy(), split.kept.copy(), split.cutoff)
        shares = kept_gram.diagonal()[self._columns] / problem.gram.diagonal()[self._columns]
        for j in self._columns[~(shares > SURE_SHARE)]:
            slopes = (problem.rows.column(j - 1) - problem.frame.centre[j - 1]) * problem.frame.factor[j - 1]
            level = np.flatnonzero((slopes != 0) & (self._counts > 0))
            if rival := self._rival(split, level, slopes[level], problem.describe(np.array([j]))):
                shift, members = rival
                split.model[j] += shift
                split.residuals[level] -= shift * slopes[level]
                split.kept[level] = False
                split.kept[members] = True
                repaired = True
        return split.model if repaired else None

    def _repair_combination(self, split: _Split, kept_gram: np.ndarray) -> np.ndarray | None:
        """Levels that are a combination of columns: a factor's baseline, or any level under contrast coding."""
        problem = self._problem
        named = list(self.ties)
        for direction in thin_directions(problem, self._columns, kept_gram, SURE_SHARE)[:_MOST_DIRECTIONS]:
            along = np.where(self._counts > 0, problem.product(direction), 0.0)
            level = np.flatnonzero(along / along[np.abs(along).argmax()] > 0.5)
            if len(level) and (rival := self._rival(split, level, np.ones(len(level)), f"the level of row {level[0]}")):
                solve = WeightedSolve(problem)
                solve.weights[:] = split.kept
                solve.weights[level] = 0
                solve.weights[rival[1]] = 1
                step = solve.step(split.model, RowTerm(GIVEN))
                repaired = split.model + step.change
                repaired += solve.step(repaired, RowTerm(GIVEN), step.factor).change  # an exact fit needs every digit
                inside = [np.abs(each) <= split.cutoff for each in (problem.residuals(repaired), split.residuals)]
                if inside[0][rival[1]].any() and self._counts @ inside[0] >= self._counts @ inside[1]:
                    return repaired
        self.ties = named or self.ties
        return None

    def _outliers_side(self, split: _Split, level: np.ndarray) -> float:
        """1 or -1 if the outliers of the other levels lie above or below the fit, by a sign test at 1%; or else 0."""
        rejected = self._counts * ~split.kept
        rejected[level] = 0
        lead = 2 * (rejected @ (split.residuals > 0)) - rejected.sum()
        return float(np.sign(lead)) if lead**2 > 2.58**2 * rejected.sum() else 0.0

    def _rival(
        self, split: _Split, level: np.ndarray, slopes: np.ndarray, name: str
    ) -> tuple[float, np.ndarray] | None:
        """The shift that fits most of a level's rejected rows, and those rows, if it lowers the level's loss."""
        residuals = split.residuals[level]
        kept = split.kept[level]
        counts = self._counts[level]
        shifts = residuals / slopes
        slack = split.cutoff / np.abs(slopes)
        movable = ~kept & np.isfinite(shifts + slack)
        n_kept = counts @ kept
        if not movable.any() or counts @ movable < n_kept:
            return None
        # Between groups of one size, the outliers are on the other outliers' side, or else have the odder responses.
        oddness = np.abs(self._problem.y[level] - self._middle)
        votes = counts * (1 - 1e-9 * oddness.argsort().argsort() / len(level))
        shift, inside, _ = densest_point(shifts[movable], slack[movable], votes[movable])
        members = np.flatnonzero(movable)[inside]
        if np.isclose(counts[members].sum(), n_kept, 1e-12, 0):
            self.ties.append(name)
            side = self._outliers_side(split, level)
            wins = side * residuals[members].mean() < 0 if side else oddness[members].mean() < oddness[kept].mean()
        else:
            wins = self._loss(split, level, residuals - shift * slopes) < self._loss(split, level, residuals)
        return (shift, level[members]) if wins else None
