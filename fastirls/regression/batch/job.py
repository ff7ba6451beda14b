"""Fitting a layout: the pipeline's compiled stages on blocks of tables, or else the solver in a plain loop."""

import copy
import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._ending import Flag
from ..._input.alignment import LABELS, NUMBERS, Aligned, align
from ..._input.labels import Labels
from ..._input.options import OptionError
from ..._iterate.driver import Driver
from ..._runtime.settings import user_code
from ..._runtime.threads import in_order
from ..._runtime.warnings import collected
from .._inference.estimability import null_params
from .._inference.result import RegressionResult
from .._model.problem import WHOLE_ROWS
from .._model.study import Options, default_cov_type
from .._pipeline.blocks import Fitted, fit_block
from .._pipeline.data import MOST_PARAMS, Data, draw_seed
from .._pipeline.method import Context, Method
from .._pipeline.stages import finish
from .._sample.conclude import Estimates
from .._sample.table import Block, unpack
from ..classical.least_squares import LeastSquares, least_squares
from ..classical.lts import TrimmedSquares, lts_regression
from ..classical.m import MEstimator, m_regression
from ..classical.mm import MMEstimator, mm_regression
from ..default.fit import MixtureRegression, robust_regression
from ..quantile.fit import Quantile, quantile_regression
from .layouts import Layout, Piece
from .outcomes import Outcomes

Solver = Callable[..., RegressionResult]

_FIRST_PERIOD = 10**9  # so that no period spells a date, as 202012 does
_SELECTING = ("l1", "l2", "n_nonzero")  # options under which a solver takes fewer rows than parameters

_METHODS: dict[Solver, Callable[..., Method]] = {
    robust_regression: MixtureRegression,
    least_squares: LeastSquares,
    m_regression: MEstimator,
    mm_regression: MMEstimator,
    lts_regression: TrimmedSquares,
    quantile_regression: Quantile,
}


class Plan(NamedTuple):
    """What the single call would make of the options."""

    method: Method
    data: Data  # without its rows
    driver: Driver


class Job:
    """A solver, its options, and the X that all fits draw their rows from. It pickles, for Dask's workers."""

    def __init__(self, solver: Solver, options: dict[str, Any], X: Any, nan_policy: str) -> None:
        while isinstance(solver, functools.partial) and not solver.args:
            options = solver.keywords | options
            solver = solver.func
        if not callable(solver):
            raise TypeError(f"solver must be a function such as fastirls.least_squares, not {solver!r}")
        parameters = inspect.signature(solver).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if not takes_any and (unknown := options.keys() - parameters.keys()):
            raise TypeError(f"the solver has no option {min(unknown)!r}")
        self._solver = solver
        self._X = X
        self._options = dict(options)
        self.has_offset = False
        self._per_row: dict[str, Any] = {}
        if nan_policy != "raise":
            self._options["nan_policy"] = nan_policy
        if "rng" in options and type(options["rng"]) is not int:  # or a fit would depend on those before it
            self._options["rng"] = draw_seed(options["rng"])
        self._needs_rows = "n_nonzero" not in parameters and not any(options.get(name) for name in _SELECTING)
        self._needs_rows &= getattr(solver, "__name__", "") not in ("sparse_recovery", "robust_lasso")
        self.fit_intercept = bool(options.get("fit_intercept", True))
        self.counts_untyped = options.get("weight_type") is None
        self.d = X.shape[1]
        if self.d == 0 and not self.fit_intercept:
            raise ValueError("X has no columns and fit_intercept is False, so there is nothing to fit")

    def read_rows(self, X: Any, nan_policy: str, **given: Any) -> Aligned:
        """Align these arguments and the options that have a value for each row, from which each fit picks its own.

        X is the user's. Two labels in y are coded here, so that they mean the same in every fit.
        """
        per_row = {name: self._options.pop(name) for name in (*NUMBERS, *LABELS) if name in self._options}
        is_binary = "y" in given and self._options.get("family") == "binomial" and per_row.get("trials") is None
        aligned = align(X, self._X.shape[0], nan_policy, is_binary=is_binary, **given, **per_row)
        for name in (name for name, values in per_row.items() if values is not None):
            if name in NUMBERS:
                self._per_row[name] = getattr(aligned, name)
            elif name == "time" and aligned.periods is not None:
                self._per_row[name] = np.where(aligned.periods < 0, np.nan, aligned.periods + _FIRST_PERIOD)
            else:
                self._per_row[name] = aligned.labels[name]
        self.has_offset = aligned.offset is not None
        self._plan()  # a bad option fails before any work is done
        return aligned

    def _plan(self) -> Plan | None:
        """None unless the compiled stages can do the work. A user's wrapper of a solver may do anything."""
        make = next((method for solver, method in _METHODS.items() if solver is self._solver), None)
        if make is None or self._per_row or self.d + self.fit_intercept > MOST_PARAMS:
            return None
        given = {
            name: each.default for name, each in inspect.signature(self._solver).parameters.items()
        } | self._options
        method = make(*(given[name] for name in inspect.signature(make).parameters))
        options = Options(*(given[name] for name in Options._fields))
        data = Data(method.needs, None, None, None, given["fit_intercept"], given["nan_policy"], given["rng"], options)
        driver = Driver(given.get("max_iter", 10), given.get("callback"), "raise max_iter or tol")
        return Plan(method, data, driver) if method.fits_tables and options.is_plain and not driver.is_watched else None

    def blanks(self) -> np.ndarray:
        """0 for each row of X, or NaN if it has a missing cell."""
        return np.asarray(self._X @ np.zeros(self.d))

    def describe(self, is_survey: bool) -> tuple[str, str] | None:
        """The title of the compiled fits, and their kind of error."""
        if (plan := self._plan()) is None:
            return None
        cov_type = plan.data.options.cov_type or default_cov_type(plan.method.default_cov_type, is_survey)
        return plan.method.title, cov_type

    def run(self, layout: Layout, advance: Callable[[int], object]) -> Outcomes:
        """`advance` is told how many more fits are done."""
        outcomes = Outcomes(layout.n_fits, self.d)
        plan = self._plan()
        parts = layout.ranges(self.d + 1)

        def fit_piece(part: range) -> int | ValueError:
            try:
                piece = layout.gather(part)
            except ValueError as error:  # raised in order, so that it names the first cell
                return error
            layout.scatter(piece, self._fit_piece(plan, piece, layout.are_windows, outcomes))
            return len(part)

        def take(done: int | ValueError) -> None:
            if isinstance(done, ValueError):
                raise done
            advance(done)

        if plan is None:  # Python holds the GIL, and a user's solver or callback may not be safe in threads
            for part in parts:
                take(fit_piece(part))
        else:
            in_order(fit_piece, parts, take)
        return outcomes

    def _fit_piece(self, plan: Plan | None, piece: Piece, are_windows: bool, outcomes: Outcomes) -> np.ndarray:
        """Returns the outliers among the piece's responses."""
        is_taken = isinstance(self._X, np.ndarray) and not isinstance(piece.rows, slice)
        X = self._X.take(piece.rows, 0) if is_taken and self._X.flags.c_contiguous else self._X[piece.rows]
        outliers = np.zeros(len(piece.y), bool)
        waiting = np.arange(len(piece.fits))
        n_small = 0 if plan is None else int(np.argmax(np.append(piece.spans[:, 2] > WHOLE_ROWS, True)))
        if plan is not None and n_small:
            cells = X if isinstance(X, np.ndarray) else X.toarray()
            context = Context(plan.data.seed, plan.driver.max_iter, True, are_windows)
            tables = cells, piece.y, piece.weights, piece.spans[:n_small]
            fitted = fit_block(plan.method, context, plan.data.options, *tables, self.fit_intercept)
            outliers = fitted.outliers
            deferred = outcomes.add_block(piece.fits[:n_small], fitted)
            facts = fitted.block.facts
            for k in np.flatnonzero((facts["findings"] & Flag.COLLINEAR.value > 0) & (facts["needs"] == 0)):
                outcomes.add_null(piece.fits[k], _null_of_table(fitted.block, int(k), cells, piece.spans[k]))
            waiting = np.append(deferred, waiting[n_small:])
        for k in waiting:
            first, start, length = piece.spans[k]
            responses = slice(start, start + length)
            own_rows = (
                np.arange(first, first + length) + piece.rows.start
                if isinstance(piece.rows, slice)
                else piece.rows[first : first + length]
            )
            options = {name: _take(values, own_rows) for name, values in self._per_row.items()}
            if piece.weights is not None:
                options["sample_weight"] = piece.weights[responses]
            solver = (
                self._solver if plan is None or k >= n_small else functools.partial(_go_on, plan, fitted, int(k), start)
            )
            found = self._fit_plainly(
                solver, piece.fits[k], X[first : first + length], piece.y[responses], options, outcomes
            )
            own = slice(-1 if are_windows and piece.fits[k] else 0, None)
            outliers[responses][own] = found[own]
        if are_windows:  # a window without a fit cannot judge its last row
            outliers[-len(piece.fits) :] &= ~np.isnan(outcomes.scale[piece.fits])
        return outliers

    def _fit_plainly(
        self, solver: Solver, k: int, X: Any, y: np.ndarray, options: dict[str, Any], outcomes: Outcomes
    ) -> np.ndarray:
        weights = options.get("sample_weight", np.ones(len(y)))
        present = np.isfinite(y) & (weights > 0) & np.isfinite(X @ np.zeros(self.d))
        outcomes.n_obs[k] = max(weights[present].sum(), np.count_nonzero(present))
        if not present.any() or (self._needs_rows and self._has_too_few_rows(X, present)):
            return np.zeros(len(y), bool)
        try:
            with collected() as warnings:
                fit = user_code(solver)(X, y, **self._options, **options)
        except OptionError:
            raise
        except ValueError as error:
            outcomes.add_refusal(k, error)
            return np.zeros(len(y), bool)
        if not isinstance(fit, RegressionResult):
            raise TypeError(f"solver must return the result of one regression, not {type(fit).__name__}")
        outcomes.add_fit(k, fit, warnings)
        return fit.outliers

    def _has_too_few_rows(self, X: Any, present: np.ndarray) -> bool:
        """Whether the parameters outnumber the rows, and any responses could be fitted."""
        m = np.count_nonzero(present)
        if m >= self.d + self.fit_intercept:
            return False
        cells = X[np.flatnonzero(present)]
        cells = np.array(cells if isinstance(cells, np.ndarray) else cells.toarray(), np.float64)
        cells = cells[1:] - cells[0] if self.fit_intercept else cells
        sizes = np.abs(cells).max(0, initial=0.0)
        return not len(cells) or np.linalg.matrix_rank(cells / np.where(sizes > 0, sizes, 1.0)) == len(cells)


def _go_on(
    plan: Plan, fitted: Fitted, k: int, start: int, X: Any, y: np.ndarray, sample_weight: Any = None, **_: Any
) -> RegressionResult:
    """The remaining stages for table k of a block, whose responses begin at `start`."""
    block = fitted.block.take([k])
    if block.facts_of(0).n_rows:
        unpack(block, 0)[1].positions[:] -= start
    table = Fitted(block, Estimates(*(each[k : k + 1] for each in fitted.estimates)), fitted.outliers)
    return finish(copy.copy(plan.method), replace(plan.data, X=X, y=y, sample_weight=sample_weight), plan.driver, table)


def _null_of_table(block: Block, k: int, X: np.ndarray, span: np.ndarray) -> np.ndarray:
    table, rows, _ = unpack(block, k)
    basis = block.bases[k]
    design = np.ones((len(table.y), basis.shape[1]))
    design[:, basis.shape[1] - X.shape[1] :] = X[rows.positions.astype(np.intp) + span[0] - span[1]]
    return null_params(design, basis[-1] == 0, table.Z, table.counts, basis[:-1, : len(table.Z)])


def _take(values: np.ndarray | list[Labels], rows: np.ndarray) -> Any:
    """Labels become the user's own again, by name if they have distinct ones."""
    if isinstance(values, np.ndarray):
        return values[rows]
    columns = [
        np.fromiter((labels.levels[k] if k >= 0 else None for k in labels.codes[rows]), object) for labels in values
    ]
    named = {labels.name: column for labels, column in zip(values, columns, strict=True)}
    return named if len(named) == len(columns) else np.column_stack(columns)
