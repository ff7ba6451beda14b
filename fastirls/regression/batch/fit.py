"""The public functions."""

import contextlib
import datetime
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._input.alignment import Aligned, Classes, align, check_indexes
from ..._input.arrays import as_matrix, computed
from ..._input.frames import column_labels, is_lazy, is_pandas, is_table, table_columns
from ..._input.labels import crossed
from ..._input.missing import refuse_incomplete
from ..._input.options import NanPolicy, check_choice, check_flag
from ..._runtime.extras import require
from ..._runtime.settings import entry_point
from .._inference.estimability import tolerance_of
from .._model.setup import has_fractions, is_doubtful
from ..default.fit import robust_regression
from ..glm.result import GLMResult
from .job import Job, Solver
from .layouts import Columns, Groups, Windows
from .outcomes import Outcomes
from .result import BatchResult
from .windows import row_labels, window_starts
from .workers import fit_on_workers


@entry_point
def fit_columns(
    X: ArrayLike,
    Y: ArrayLike,
    *,
    solver: Solver = robust_regression,
    sample_weight: ArrayLike | None = None,
    nan_policy: NanPolicy = "raise",
    progress: bool = False,
    **options: Any,
) -> BatchResult:
    """Fit each column of Y on one X: a trend for each pixel, or a model for each gene.

    Each fit is what ``solver(X, Y[:, k], **options)`` gives, and depends neither on the others nor on the number
    of threads. A hopeless one gets NaN and a `status`, and all troubles together cause one warning.

    `robust_regression`, `least_squares`, and M, MM, LTS and quantile regression run compiled and threaded, for up
    to 4,000 rows and 32 parameters a fit. Other solvers, larger tables, and options such as `clusters` or a penalty
    run in a plain loop. Beyond the result, memory is a few MB for each thread.

    Parameters
    ----------
    X : (n, d) or (n,) array or data frame
    Y : (n, m) array or data frame
        It is read a few columns at a time, so it may be memory-mapped. A Dask array is fitted block by block on
        the workers.
    solver : function
        Any of the regression solvers.
    sample_weight : (n,) or (n, m) array, optional
        As in `robust_regression`.
    nan_policy : {"raise", "omit"}
        With "omit", each fit leaves out its own missing cells.
    progress : bool
        Show a tqdm bar that counts the fits. Needs the extra ``fastirls[progress]``.
    **options
        For the solver.

    Returns
    -------
    BatchResult
        Its `labels` are Y's column names, or else their positions.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> years = np.arange(40.0)
    >>> Y = np.outer(years, [1, 2, 3]) + 0.1 * rng.standard_normal((40, 3))
    >>> Y[::5] = -9999
    >>> fits = fit_columns(years, Y)
    >>> fits.coef.ravel().round(1), fits.outliers.sum(axis=0)
    (array([1., 2., 3.]), array([8, 8, 8]))
    """
    call = _Call(X, solver, nan_policy, progress, options)
    responses, labels = _read_columns(Y, call.n)
    weights = None if sample_weight is None else _column_weights(sample_weight, responses.shape, nan_policy)
    check_indexes(X=X, Y=Y, sample_weight=sample_weight, **options)
    given = call.job.read_rows(X, nan_policy, sample_weight=None if weights is None else weights.max(axis=1))
    names = column_labels(sample_weight) if is_table(Y) and is_table(sample_weight) else None
    if names is not None and len(names) > 1 and names != column_labels(Y):
        raise ValueError("the columns of Y and sample_weight disagree; give them the same names and order")
    call.check_rows(given.sample_weight)
    checked = labels if nan_policy == "raise" else None
    with call.bar(len(labels)) as advance:
        if is_lazy(responses):
            outcomes, outliers = fit_on_workers(call.job, responses, weights, checked, advance)
        else:
            layout = Columns(responses, weights, checked)
            outcomes = call.job.run(layout, advance)
            outliers = layout.outliers
    return call.result(outcomes, outliers, labels, (None,), None if weights is None else weights[:, 0])


@entry_point
def fit_groups(
    X: ArrayLike,
    y: ArrayLike,
    groups: Any,
    *,
    solver: Solver = robust_regression,
    sample_weight: ArrayLike | None = None,
    nan_policy: NanPolicy = "raise",
    progress: bool = False,
    **options: Any,
) -> BatchResult:
    """Fit each group of rows on its own: a calibration for each plate, or an elasticity for each product.

    Groups may have any sizes, and their rows any order. `fit_columns` says what is promised, and what is compiled.

    Parameters
    ----------
    X, y, sample_weight
        As in `robust_regression`.
    groups : (n,) or (n, k) labels
        With several columns, each combination that occurs is a group.
    solver, nan_policy, progress, **options
        As in `fit_columns`. "omit" also leaves out the rows without a label.

    Returns
    -------
    BatchResult
        Its `labels` are the groups: in the order of their categories, or else sorted.

    Examples
    --------
    >>> x, plates = np.tile(np.arange(8.0), 2), np.repeat(["a", "b"], 8)
    >>> y = x * np.repeat([2, 5], 8) + [0.1, -0.1, 0, 50, 0.1, 0, -0.1, 0.05] * 2
    >>> fits = fit_groups(x, y, plates)
    >>> fits.labels.tolist(), fits.coef.ravel().round(1)
    (['a', 'b'], array([2., 5.]))
    >>> fits.predict([1, 1], groups=["b", "a"]).round()
    array([5., 2.])
    """
    call = _Call(X, solver, nan_policy, progress, options)
    given = call.vectors(y, sample_weight, groups=groups)
    if groups is None:
        raise ValueError("groups must be a vector of labels or a table of them, not None")
    codes, levels, _ = crossed(given.labels["groups"])
    labels = as_labels(levels)
    if not len(labels):
        raise ValueError("groups has no labels, so there is nothing to fit")
    layout = Groups(given.y, given.sample_weight, codes, len(labels))
    with call.bar(len(labels)) as advance:
        outcomes = call.job.run(layout, advance)
    names = tuple(factor.name for factor in given.labels["groups"])
    return replace(call.result(outcomes, layout.outliers, labels, names, given.sample_weight), _members=codes)


@entry_point
def fit_rolling(
    X: ArrayLike,
    y: ArrayLike,
    window: int | str | datetime.timedelta | None,
    *,
    min_periods: int | None = None,
    solver: Solver = robust_regression,
    sample_weight: ArrayLike | None = None,
    nan_policy: NanPolicy = "raise",
    progress: bool = False,
    **options: Any,
) -> BatchResult:
    """Fit the window of rows that ends at each row: a rolling beta, or a local trend.

    A fit sees no row after its label. But the first window judges all of its rows, so their `outliers` depend on
    later rows. Huber's and the quantile fits start from the window before, which can change them within `tol`, or to
    another optimum. Those that search do so afresh, so a bad stretch is forgotten when it leaves the window.
    `fit_columns` says what is promised, and what is compiled.

    Parameters
    ----------
    X, y, sample_weight
        As in `robust_regression`, with the rows in time order.
    window : int, span of time or None
        As in pandas: a number of rows, those that ``nan_policy="omit"`` leaves out included; or a span such as "60D",
        which needs dates in the index of y or X, or in `time`. None is a window that grows from the first row.
    min_periods : int, optional
        The fewest complete rows for a fit. The fits start at the first window that has them, and a later one that
        lacks them is NaN. By default a number of rows must be full, and other windows need more rows than parameters.
    solver, nan_policy, progress, **options
        As in `fit_columns`.

    Returns
    -------
    BatchResult
        Its `labels` are the windows' last rows: by `time` if given, by pandas' index if y or X has one, and otherwise
        by position.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.standard_normal(100)
    >>> y = x * np.repeat([1, 3], 50) + 0.1 * rng.standard_normal(100)
    >>> from fastirls import least_squares
    >>> fits = fit_rolling(x, y, 30, solver=least_squares)
    >>> fits.labels[[0, -1]], fits.coef[[0, -1], 0].round(1)
    (array([29, 99]), array([1., 3.]))
    """
    is_for_errors = options.get("lags") is not None or options.get("cov_type") == "driscoll-kraay"
    time = options.get("time") if is_for_errors else options.pop("time", None)
    call = _Call(X, solver, nan_policy, progress, options)
    given = call.vectors(y, sample_weight)
    check_indexes(X=X, y=y, time=time)
    labels, names = row_labels(time, y if is_pandas(y) else X, call.n)
    counts = given.counts()
    is_present = np.isfinite(given.y + call.job.blanks()) & (counts is None or counts > 0)
    starts, is_fitted = window_starts(window, min_periods, labels, is_present, call.job.d + call.job.fit_intercept)
    layout = Windows(given.y, given.sample_weight, starts, is_fitted)
    with call.bar(layout.n_fits) as advance:
        outcomes = call.job.run(layout, advance)
    fits = call.result(outcomes, layout.outliers, labels[-len(starts) :].copy(), names, given.sample_weight)
    return replace(fits, _members=starts, _are_windows=True)


class _Call:
    """What the three functions share: X, the solver with its options, and the way to the result."""

    def __init__(self, X: Any, solver: Solver, nan_policy: str, progress: bool, options: dict[str, Any]) -> None:
        check_choice("nan_policy", nan_policy, ("raise", "omit"))
        self._new_bar = require("tqdm.auto", "progress").tqdm if check_flag("progress", progress) else None
        self._given = X
        self._columns = column_labels(X)
        self._nan_policy = nan_policy
        self._classes: Classes = None
        self._X = as_matrix(computed(X, "X"))
        self.n = self._X.shape[0]
        if self.n == 0:
            raise ValueError("X has no rows")
        self.job = Job(solver, options, self._X, nan_policy)

    def vectors(self, y: Any, sample_weight: Any, **others: Any) -> Aligned:
        """One response and weight for each row."""
        given = self.job.read_rows(self._given, self._nan_policy, y=y, sample_weight=sample_weight, **others)
        self.check_rows(given.sample_weight, y=given.y)
        self._classes = given.classes
        return given

    def check_rows(self, weights: np.ndarray | None, **vectors: np.ndarray) -> None:
        if self._nan_policy == "raise":
            refuse_incomplete(self._X, self._columns, weights, **vectors)

    @contextlib.contextmanager
    def bar(self, n_fits: int) -> Iterator[Callable[[int], object]]:
        if self._new_bar is None:
            yield lambda _: None
            return
        with self._new_bar(desc="fastirls", total=n_fits, unit=" fits") as bar:
            yield bar.update

    def result(
        self,
        outcomes: Outcomes,
        outliers: np.ndarray,
        labels: np.ndarray,
        label_names: tuple[Any, ...],
        weights: np.ndarray | None,
    ) -> BatchResult:
        outcomes.announce(labels)
        example = next(iter(outcomes.fits.values()), None)
        fit_intercept = self.job.fit_intercept if example is None else example.fit_intercept
        columns = slice(int(not fit_intercept), None)
        is_whole = np.array_equal(outcomes.n_obs, outcomes.n_obs.round())
        counts = weights[weights > 0] if weights is not None and self.job.counts_untyped else np.empty(0)
        return BatchResult(
            labels=labels,
            params=outcomes.params[:, columns],
            fit_intercept=fit_intercept,
            scale=outcomes.scale,
            r_squared=outcomes.r_squared,
            n_obs=outcomes.n_obs.astype(np.int64) if is_whole and outcomes.n_obs.max() < 2**62 else outcomes.n_obs,
            n_iter=outcomes.n_iter,
            **outcomes.endings(),
            outliers=outliers,
            _stderr=outcomes.stderr[:, columns],
            _test_stderr=outcomes.test_stderr[:, columns],
            _freedom=outcomes.freedom,
            _columns=self._columns,
            _label_names=label_names,
            _nan_policy=self._nan_policy,
            _is_doubtful=len(counts) > 0 and is_doubtful(counts),
            classes=self._classes,
            _fits=outcomes.fits,
            _method=self.job.describe(has_fractions(counts)),
            _nulls=outcomes.nulls,
            _tolerance=tolerance_of(np.finfo(self._X.dtype if self._X.dtype.kind == "f" else float).eps),
            _has_offset=self.job.has_offset,
            _has_effects=example is not None and bool(example.effects),
            _likelihood=(example.family, example.link, example._power) if isinstance(example, GLMResult) else None,
        )


def _read_columns(Y: Any, n: int) -> tuple[Any, np.ndarray]:
    """Y as a matrix, which is read in place if it can be, and the labels of its columns."""
    if len(getattr(Y, "shape", ())) > 2:
        raise ValueError(f"Y must have two dimensions, but its shape is {Y.shape}; pass Y.reshape(len(Y), -1)")
    matrix = as_matrix(Y, "Y")
    matrix = matrix.toarray() if hasattr(matrix, "toarray") else matrix
    if len(matrix) != n:
        hint = "; pass Y.T, with a column for each fit" * (matrix.shape[1] == n)
        raise ValueError(f"Y has {len(matrix)} rows, but X has {n}{hint}")
    if matrix.shape[1] == 0:
        raise ValueError("Y has no columns")
    names = table_columns(Y) if is_table(Y) else column_labels(Y)
    return matrix, np.arange(matrix.shape[1]) if names is None else as_labels(names)


def _column_weights(sample_weight: Any, shape: tuple[int, int], nan_policy: str) -> np.ndarray:
    """With one column, or with one for each fit."""
    weights = as_matrix(computed(sample_weight, "sample_weight"), "sample_weight")
    if weights.shape not in (shape, (shape[0], 1)):
        raise ValueError(f"sample_weight needs an entry for each row or cell of Y, {shape}, but it has {weights.shape}")
    if weights.min() >= 0:
        return np.asarray(weights)
    columns: list[Any] = [align(None, shape[0], nan_policy, sample_weight=each).sample_weight for each in weights.T]
    return np.column_stack(columns)


def as_labels(levels: Sequence[Any]) -> np.ndarray:
    """A vector. NumPy alone would make rows of tuples, and text of numbers that stand among texts."""
    kinds = set(map(type, levels))
    is_plain = kinds in ({float}, {bool}) or (kinds == {int} and max(map(abs, levels)) < 2**63)
    return np.array(levels) if is_plain else np.fromiter(levels, object, len(levels))
