"""The elastic net of some rows down a grid of penalties, cross-validated without folds.

Left out, a row's residual would be about r / (1 - h), where h is its leverage on the columns that are active
(Rahnama Rad and Maleki, 2020). The solve sees only a working set of columns, through a root of their Gram matrix.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ..._input.sampling import draw_rows
from ..._stats.scales import weighted_norm
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame
from ..._storage.sparse import SparseRows
from .._linalg.elastic_net import ElasticNet, Penalty
from .._linalg.matrix_free import MOST_FACTORED
from .._model.problem import Problem
from .replicates import Replicates

MOST_ACTIVE = 2000  # columns

# Heuristics.
_PER_DECADE = 12  # penalties
_N_DECADES = 8  # further down, the Gram matrix has no digits left
_PATIENCE = 10  # penalties past the least error
_FLOOD = 150  # columns, beyond three times those of the least error, that end the wait
_LEAST_GAIN = 1e-4  # of the error
_MOST_FILLED = 0.75  # of the distinct rows; with more columns, too few rows are left to validate them
_LEVERAGE_ROWS = 2000  # on which the effect of the leverages is measured
_LONE = 0.99  # a leverage
_BANDWIDTH = 4 / 3  # decades of l1 per unit of `Point.noise`; fitted on simulations with 5 to 1,000 columns
_NEGLIGIBLE = 1e-13  # of a sum of squares


class Point(NamedTuple):
    l1: float
    model: np.ndarray
    error: float  # the root of the mean squared held-out residual
    held_out: np.ndarray  # the residuals of the rows `Path.few`
    noise: float  # the relative standard deviation that the number of active columns gives to error^2


class Path:
    """Inside, each column is centred and has length 1 in the kept rows, and so has y; x are such coefficients."""

    def __init__(
        self, problem: Problem, kept: np.ndarray, replicates: Replicates, l2: float, standardize: bool
    ) -> None:
        self.problem = problem
        self.kept = kept
        self.votes = problem.copies() / replicates.sizes  # of all rows; copies are no further evidence
        self._settings = replicates, l2, standardize
        self.points: list[Point] = []
        self.is_cut = False  # by the limit on active columns
        self._ends_filled = False  # whether the descent stopped with too few rows left to validate its columns
        self._weights = weights = problem.counted(1.0 * kept)
        self._total = total = float(weights.sum())
        self._n_distinct = float(self.votes @ kept)
        self._has_intercept = bool(problem.free[0])

        squares = problem.rows.column_squares(problem.frame, weights)[1:]
        if len(vast := np.flatnonzero(~np.isfinite(squares))):
            raise ValueError(
                f"{problem.describe(1 + vast)} of X: the squares overflow float64; remove the largest values"
            )
        self._means = problem.rows.transposed_product(problem.frame, weights)[1:] / total * self._has_intercept
        centred = squares - total * self._means**2
        self._lengths = np.where(centred > 1e3 * _NEGLIGIBLE * squares, np.sqrt(centred), np.inf)
        origin = problem.y[weights.argmax()] * self._has_intercept  # so that a constant has no rounding
        self._middle = origin + weights @ np.where(kept, problem.y - origin, 0.0) / total * self._has_intercept
        self._unit = weighted_norm(problem.y - self._middle, weights)
        self._y = np.where(kept, (problem.y - self._middle) / (self._unit or 1.0), 0.0)

        # A penalty on x is one on the user's coefficients times these, in the user's weights.
        self._units = np.where(
            self._lengths < np.inf, total**-0.5 if standardize else problem.frame.factor / self._lengths, 1.0
        )
        self._l2 = l2 / problem.weight_unit
        self._l1_unit = (self._unit or 1.0) * problem.weight_unit
        self._x = np.zeros(problem.rows.d)
        self._first_gradient = self._gradient(self._y)
        self._top = 2 * self._l1_unit * np.max(np.abs(self._first_gradient) / self._units, initial=0.0)  # of the path
        self._work_on(self._promising(self._first_gradient))

        rows = np.flatnonzero(kept)
        self.few = rows[draw_rows(len(rows), None, len(rows), _LEVERAGE_ROWS, np.random.default_rng(0))]
        self._few_rows = problem.rows.subset(self.few)
        self._copies = replicates.sizes[self.few]
        self._samples = None if replicates.samples is None else replicates.samples[self.few]
        self._held_out = self._y[self.few]

    @property
    def best(self) -> Point:
        return min(self.points, key=lambda point: point.error)

    @property
    def explained(self) -> float:
        """The share of y's variance that the best point predicts."""
        return 1 - (self.best.error / self._unit) ** 2 * self._total if self._unit else 1.0

    @property
    def is_exact(self) -> bool:
        return self.explained > 1 - 10 * _NEGLIGIBLE

    def refitted(self, kept: np.ndarray, y: np.ndarray | None = None) -> "Path":
        """The whole path of other rows, or of another response."""
        path = Path(self.problem if y is None else replace(self.problem, y=y), kept, *self._settings)
        deque(path.descend(), 0)
        return path

    def held_out_residuals(self) -> np.ndarray:
        """Of all rows at the best point. Where there are too many to hold out each, it makes little difference."""
        residuals = self.problem.residuals(self.best.model)
        residuals[self.few] = self.best.held_out
        return residuals

    def descend(self) -> Iterator[Point]:
        """From the least l1 that leaves no column, until the error is clearly past its least."""
        for k in range(_PER_DECADE * _N_DECADES + 1 if self._top else 1):
            if not self._solve(self._top * 10 ** (-k / _PER_DECADE)):
                self.is_cut = self.best is self.points[-1]
                return
            yield self.points[-1]
            self._ends_filled = self._is_filled()
            if self._ends_filled or self._is_past_least():
                return

    def _is_filled(self) -> bool:
        is_wide = not self._l2 and self._n_distinct <= len(self._x) + 2
        return bool(is_wide and np.count_nonzero(self._x) > _MOST_FILLED * self._n_distinct)

    def _is_past_least(self) -> bool:
        errors = np.array([point.error for point in self.points])
        is_flooded = np.count_nonzero(self._x) > _FLOOD + 3 * np.count_nonzero(self.best.model[1:])
        n_waited = 1 if is_flooded else _PATIENCE
        goal = (1 - _LEAST_GAIN) * errors[:-n_waited].min(initial=np.inf)
        # Columns that matter only together enter late, as the fit without a penalty shows.
        return bool(errors[-n_waited:].min() > goal and not self._unit * self._unpenalised_error() < goal)

    def visit(self, penalties: np.ndarray) -> Iterator[Point]:
        for l1 in penalties:
            if not self._solve(float(l1)):
                raise ValueError(
                    f"l1={l1:g} leaves more non-zero coefficients than the limit of {MOST_ACTIVE}; raise it"
                )
            yield self.points[-1]

    def smooth(self) -> None:
        """Replace each error by a local quadratic's, since on wide data the least is often a dip by chance."""
        if self.is_exact or self._n_distinct >= len(self._x):  # tall tables gain nothing, and lose sharp minima
            return
        decades = np.log10([point.l1 + 1e-300 for point in self.points])
        logs = np.log([point.error for point in self.points])
        for k, point in enumerate(self.points):
            distances = (decades - decades[k]) / (_BANDWIDTH * point.noise + _NEGLIGIBLE)
            roots = np.exp(-(distances**2) / 4)  # of Gaussian weights
            quadratic = np.linalg.lstsq(roots[:, None] * np.vander(distances, 3), roots * logs, rcond=None)[0]
            self.points[k] = point._replace(error=float(np.exp(quadratic[-1])))
        if self._ends_filled:  # the last point cannot show that it gains
            self.points[-1] = self.points[-1]._replace(error=max(point.error for point in self.points[-2:]))

    def _solve(self, l1: float) -> bool:
        """Add the minimum to the points, unless it has too many columns."""
        # Where many fits tie without a penalty, the limit of the path picks one.
        is_tied = not self._l2 and len(self._root) < len(self._columns)
        penalty = Penalty(max(l1, is_tied * self._top * 10.0**-_N_DECADES) / self._l1_unit, self._l2)
        while True:
            x = self._x[self._columns]
            self._net.set_penalty(penalty)
            self._x[self._columns] = x = x + self._net.minimise(self._target - self._root @ x, x)
            if np.count_nonzero(x) > MOST_ACTIVE:
                return False
            model = self._as_model()
            if self._is_whole:
                break
            gradient = self._gradient(self.problem.residuals(model) / (self._unit or 1.0))
            excess = np.abs(gradient) - (1 + 1e-9) * penalty.l1 / 2 * self._units - _NEGLIGIBLE
            if not (np.delete(excess, self._columns) > 0).any():
                break
            self._work_on(self._promising(gradient))
        squares = self._unexplained + np.square(self._target - self._root @ x).sum()
        held_out, inflation, leverage = self._hold_out(np.flatnonzero(x))
        error = self._unit * (squares * inflation / self._total) ** 0.5
        # With k of n degrees of freedom, error^2 goes as 1 / (n - k)^2, and k varies by about its root.
        noise = 2 * (leverage / self._n_distinct) ** 0.5 / (1 - leverage)
        self.points.append(Point(l1, model, error, held_out, noise))
        return True

    def _hold_out(self, active: np.ndarray) -> tuple[np.ndarray, float, float]:
        """The few rows' held-out residuals, the ratio of their squares to the residuals', and the mean leverage."""
        columns = self._columns[active]
        frame = self.problem.frame
        cells = (self._few_rows.columns(columns) - frame.centre[columns]) * frame.factor[columns]
        cells = (cells - self._means[columns]) / self._lengths[columns]
        residuals = self._y[self.few] - cells @ self._x[columns]
        leverages = np.full(len(cells), self._has_intercept / self._total)
        if len(active):
            gram = self._gram[np.ix_(active, active)] + np.diag(
                self._l2 * self._units[columns] ** 2 + 1e3 * _NEGLIGIBLE
            )
            white = blas.dtrsm(1.0, lapack.dpotrf(gram)[0], cells.T, trans_a=True)
            leverages += np.einsum("ji,ji->i", white, white)
        leverages *= self._copies
        weights = self._weights[self.few]
        shared = residuals
        if (samples := self._samples) is not None:  # the fit follows only the mean of a sample's replicates
            shared = np.bincount(samples, weights * residuals)[samples] / np.bincount(samples, weights)[samples]
        # If a row decides a coefficient, the formula takes that far past 0. The lasso's would stop there.
        most = max(np.abs(self._y[self.few]).max(), np.abs(residuals).max())
        held_out = (residuals + shared * leverages / (1 - leverages)).clip(-most, most)
        # A column that serves one row alone would go with it. That row stays as it was before the column came.
        self._held_out = np.where(leverages < _LONE, held_out, self._held_out)
        ratio = weights @ self._held_out**2 / (weights @ residuals**2 + 1e-300)
        return self._held_out * self._unit, float(ratio), min(float(weights @ leverages / weights.sum()), _LONE)

    def _unpenalised_error(self) -> float:
        """That of least squares by generalised cross-validation, if the working set has all columns."""
        room = 1 - (len(self._root) + 1) / self._n_distinct
        return (self._unexplained / self._total) ** 0.5 / room if self._is_whole and room > 1 - _MOST_FILLED else np.inf

    def _gradient(self, residuals: np.ndarray) -> np.ndarray:
        pulls = np.where(self._weights > 0, self._weights * residuals, 0.0)
        sums = self.problem.rows.transposed_product(self.problem.frame, pulls)
        return np.asarray((sums[1:] - self._means * sums[0]) / self._lengths)

    def _promising(self, gradient: np.ndarray) -> np.ndarray:
        """The active columns, and as many again of those nearest to entering; at least a few hundred."""
        urges = np.where(self._x != 0, np.inf, np.abs(gradient) / self._units)
        usable = np.flatnonzero(self._lengths < np.inf)
        size = max(2 * np.count_nonzero(self._x), MOST_FACTORED)
        return np.sort(usable[np.argsort(-urges[usable], kind="stable")[:size]])

    def _work_on(self, columns: np.ndarray) -> None:
        """With root' root for their Gram matrix, the sum of squares is |target - root @ x|^2 and a constant."""
        rows = self.problem.rows
        frame = self.problem.frame
        places = 1 + columns
        if rows.d > MOST_FACTORED:
            rows = rows.narrowed(columns) if isinstance(rows, SparseRows) else DenseRows(rows.columns(columns))
            frame = Frame(frame.centre[columns], frame.factor[columns])
            places = 1 + np.arange(len(columns))
        gram = rows.gram(frame, self._weights)[np.ix_(places, places)]
        gram -= self._total * np.outer(self._means[columns], self._means[columns])
        self._gram = gram / self._lengths[columns] / self._lengths[columns, None]
        self._columns = columns
        self._is_whole = len(columns) == np.count_nonzero(self._lengths < np.inf)
        self._root = np.empty((0, 0))
        self._target = np.empty(0)
        if len(columns):
            upper, pivots, rank, _ = lapack.dpstrf(self._gram, tol=_NEGLIGIBLE)
            self._root = np.triu(upper[:rank])[:, np.argsort(pivots)]
            self._target = blas.dtrsv(upper[:rank, :rank], self._first_gradient[columns[pivots[:rank] - 1]], trans=True)
        self._unexplained = max(bool(self._unit) - float(self._target @ self._target), 0.0)
        self._net = ElasticNet(self._root, self._units[columns], Penalty())

    def _as_model(self) -> np.ndarray:
        slopes = self._unit * self._x / self._lengths
        return np.append(self._middle - self._means @ slopes, slopes)
