"""What `fit_columns`, `fit_groups` and `fit_rolling` return."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from ..._input.arrays import as_matrix, computed
from ..._input.frames import column_labels, matched_columns
from ..._input.labels import Labels, as_levels, crossed, find_levels, matched_factors
from ..._input.missing import refuse_incomplete
from ..._runtime.extras import require
from ..._runtime.settings import entry_point
from ..._runtime.stored import Stored
from .._inference.estimability import blank_inestimable, cancels
from .._inference.intervals import Inference
from .._inference.new_rows import align_new_rows, require_offset
from .._inference.result import RegressionResult, check_level, warn_of_doubtful_weights
from ..glm.families import Family


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BatchResult(Stored):
    """m fitted linear models, with a row for each. It pickles, and holds neither X nor the responses.

    ``fits[label]`` gives one of them as a `RegressionResult`, and a loop gives all.

    Attributes
    ----------
    labels : (m,) array
        The column's name or position, the group, or the last row of the window.
    names : tuple of str
        One for each column of `params`.
    params, stderr, pvalues : (m, len(names)) arrays
        As in `RegressionResult`. They are NaN where there is no fit; the last two also where a fit has no valid
        inference, and for a collinear column.
    coef : (m, d) array
    intercept, scale, r_squared, n_obs, n_iter, converged : (m,) arrays
        As in `RegressionResult`.
    status : (m,) array of str
        As in `RegressionResult`, or "too few rows".
    outliers : array of bool
        Shaped like the responses. Among windows, a row is judged by the one that it ends. The earlier rows of the
        first window are judged by that window, and so with later data.
    fit_intercept : bool
    classes : tuple or None
        As in `GLMResult`, and the same for all groups or windows.
    """

    __module__ = "fastirls"  # pickles name the public path, which outlives any layout

    labels: np.ndarray
    params: np.ndarray
    fit_intercept: bool
    scale: np.ndarray
    r_squared: np.ndarray
    n_obs: np.ndarray
    n_iter: np.ndarray
    converged: np.ndarray
    status: np.ndarray
    outliers: np.ndarray
    _stderr: np.ndarray
    _test_stderr: np.ndarray  # what tests and intervals use
    _freedom: np.ndarray
    _columns: tuple[str, ...] | None  # X's names for them
    _label_names: tuple[Any, ...]  # one for each part of a label
    _nan_policy: str
    _is_doubtful: bool  # whether the weights are taken for counts, but do not look like them
    _has_effects: bool
    _likelihood: tuple[str, str, float] | None  # a generalised model's family, link and power
    classes: tuple[Any, Any] | None = None
    _has_offset: bool = False
    _nulls: dict[int, np.ndarray] | None = None  # the params of each collinear fit's NullVector
    _tolerance: float = 0.0  # of those
    _fits: dict[int, RegressionResult] | None = None  # those that were made one at a time, without their rows
    _method: tuple[str, str] | None = None  # of the others: the title, and the kind of error
    _members: np.ndarray | None = None  # each row's group, or the first row of each window
    _are_windows: bool = False

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, label: Any) -> RegressionResult:
        """Return the fit that has this label, for its summary, its predictions or a table.

        It has no covariance, and its `residuals` and `weights` are NaN.
        """
        if find_levels([label], as_levels(self.labels))[0] < 0:
            raise KeyError(label)
        return self._single(int(self._find([label])[0]))

    def __iter__(self) -> Iterator[RegressionResult]:
        return map(self._single, range(len(self)))

    @property
    def coef(self) -> np.ndarray:
        return self.params[:, int(self.fit_intercept) :]

    @property
    def intercept(self) -> np.ndarray:
        return self.params[:, 0] if self.fit_intercept else np.zeros(len(self))

    @property
    def names(self) -> tuple[str, ...]:
        columns = self._columns or tuple(f"x{j}" for j in range(self.coef.shape[1]))
        return ("intercept",) * self.fit_intercept + columns

    @property
    def stderr(self) -> np.ndarray:
        return self._trusted(self._stderr)

    @property
    def pvalues(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            statistics = self.params / self._trusted(self._test_stderr)
            return np.asarray(2 * stdtr(self._freedoms(), -np.abs(statistics)))

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """Return the two ends of a confidence interval for each of `params`, along a third axis."""
        freedoms, positions = np.unique(self._freedoms(), return_inverse=True)
        margins = (
            self._trusted(self._test_stderr)
            * -stdtrit(freedoms, (1 - check_level(level)) / 2)[positions.reshape(len(self), -1)]
        )
        return np.stack([self.params - margins, self.params + margins], axis=-1)

    @entry_point
    def predict(
        self, X: ArrayLike, groups: Any = None, *, offset: ArrayLike | None = None, trials: ArrayLike | None = None
    ) -> np.ndarray:
        """Return every fit's prediction for every row of X, with a column for each fit.

        With `groups`, one of `labels` for each row, return only that fit's prediction for each row. X is read as
        in `RegressionResult.predict`, and `offset` and `trials` as in `GLMResult.predict`.
        """
        if self._has_effects:
            raise ValueError("predict needs each fit's absorbed effects, which are not kept; fit them as dummies")
        if trials is not None and (self._likelihood or (None,))[0] != "binomial":
            raise ValueError("trials belongs to the binomial family")
        cells, held = self._read(X)
        matrix = as_matrix(computed(cells, "X"))
        n, d = matrix.shape
        if d != self.coef.shape[1]:
            raise ValueError(f"X has {d} column{'s' * (d != 1)}, but the fits have {self.coef.shape[1]}")
        if self._nan_policy == "raise":
            refuse_incomplete(matrix, column_labels(cells))
        given = align_new_rows(X, n, self._nan_policy, held, {"groups": groups, "offset": offset, "trials": trials})
        if self._has_offset:
            require_offset(given)
        fits = self._positions(given.labels["groups"]) if "groups" in given.labels else None
        fitted = self._products(matrix, self._solutions(), fits)
        by_row = fitted.T  # a view, against which a vector over the rows broadcasts
        by_row += matrix @ np.zeros(d) + (0.0 if given.offset is None else given.offset)  # NaN in incomplete rows
        if self._nulls:
            nulls = self._null_matrix()
            sums = self._products(matrix, nulls, fits)
            blank_inestimable(fitted, cancels(sums, self._products(abs(matrix), np.abs(nulls), fits), self._tolerance))
        if self._likelihood is not None:
            means = np.reshape(Family.checked(*self._likelihood).link.to_mean(fitted.ravel()), fitted.shape)
            fitted = np.where(np.isnan(fitted), np.nan, (means.T * (1.0 if given.trials is None else given.trials)).T)
        return fitted

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row for each of `labels`.

        Its columns are `names`, then each of those with "_stderr" added, and then scale, r_squared, n_obs, converged
        and status. A name that is taken already gets an underscore at its end.
        """
        pandas = require("pandas", "formula")
        columns = {}
        named = [*zip(self.names, self.params.T, strict=True)]
        named += [(f"{name}_stderr", values) for name, values in zip(self.names, self.stderr.T, strict=True)]
        named += [(name, getattr(self, name)) for name in ("scale", "r_squared", "n_obs", "converged", "status")]
        for name, values in named:
            while name in columns:
                name += "_"
            columns[name] = values
        if len(self._label_names) > 1:
            return pandas.DataFrame(columns, pandas.MultiIndex.from_tuples(self.labels, names=self._label_names))
        return pandas.DataFrame(columns, pandas.Index(self.labels, name=self._label_names[0], tupleize_cols=False))

    def _read(self, X: Any) -> tuple[Any, dict[str, Any]]:
        """New data as the fits' columns, and the options that they hold."""
        return matched_columns(X, self._columns), {}

    def _single(self, k: int) -> RegressionResult:
        if self.outliers.ndim == 2:
            outliers = self.outliers[:, k]
        elif self._members is None:
            raise ValueError("this batch was saved by a release that kept too little of each fit; fit it again")
        elif self._are_windows:
            outliers = self.outliers[self._members[k] : len(self.outliers) - len(self) + k + 1]
        else:
            outliers = self.outliers[self._members == k]
        unknown = np.full(len(outliers), np.nan)
        fields: dict[str, Any] = {
            "residuals": unknown,
            "weights": unknown,
            "outliers": outliers.copy(),
            "_labels": self._columns,
        }
        if (fit := (self._fits or {}).get(k)) is not None:
            if self.classes is not None:
                fields["classes"] = self.classes
            return replace(fit, **fields)
        params = self._solutions()[k].copy()
        title, cov_type = self._method or ("Regression", "classical")
        errors = (
            self._stderr[k].copy(),
            self._test_stderr[k].copy(),
            float(self._freedom[k]),
            1.0,
            float(self._freedom[k]),
        )
        inference = Inference(
            title, self.n_obs[k], *errors, np.empty((len(params), 0)), cov_type=cov_type, has_covariance=False
        )
        null = (self._nulls or {}).get(k)
        return RegressionResult(
            **fields,
            **{name: getattr(self, name)[k].item() for name in ("scale", "r_squared", "n_obs", "n_iter", "converged")},
            params=params,
            fit_intercept=self.fit_intercept,
            status=self.status[k],
            _nan_policy=self._nan_policy,
            _inference=inference._asdict() if self._freedom[k] > 0 else "the batch has none for it",
            _weight_type="doubtful" if self._is_doubtful else None,
            _null=None if null is None else (null, (), self._tolerance),
        )

    def _freedoms(self) -> np.ndarray:
        """A column; or under CR2, one for each of `names`."""
        own = {
            k: fit._inference.get("freedoms")
            for k, fit in (self._fits or {}).items()
            if isinstance(fit._inference, dict)
        }
        if all(each is None for each in own.values()):
            return self._freedom[:, None]
        freedoms = self._freedom[:, None].repeat(self.params.shape[1], axis=1)
        for k, each in own.items():
            freedoms[k] = freedoms[k] if each is None else each
        return freedoms

    def _solutions(self) -> np.ndarray:
        """The params to predict with."""
        return self.params

    def _null_matrix(self) -> np.ndarray:
        nulls = np.zeros_like(self.params)
        for k, params in (self._nulls or {}).items():
            nulls[k] = params
        return nulls

    def _products(self, matrix: Any, params: np.ndarray, fits: np.ndarray | None) -> np.ndarray:
        """Of each row with all rows of `params`, or with the one that `fits` names; NaN where that is -1."""
        coef = params[:, int(self.fit_intercept) :]
        intercepts = params[:, 0] if self.fit_intercept else np.zeros(len(self))
        if fits is None:
            return np.asarray(matrix @ coef.T + intercepts)
        return np.where(fits < 0, np.nan, (matrix * coef[fits]).sum(axis=1) + intercepts[fits])

    def _positions(self, groups: list[Labels]) -> np.ndarray:
        """The fit for each of these labels; -1 for a missing one."""
        is_split = len(groups) > 1 or len(self._label_names) == 1  # or else one column holds the tuples
        codes, levels, _ = crossed(matched_factors(groups, self._label_names, "groups") if is_split else groups)
        return np.asarray(np.append(self._find(levels), -1)[codes])

    def _find(self, labels: list[Any]) -> np.ndarray:
        known = as_levels(self.labels)
        positions = find_levels(labels, known)
        if (positions < 0).any():
            raise ValueError(f"groups has the label {labels[positions.argmin()]!r}, for which there is no fit")
        if len(shared := np.flatnonzero(find_levels(labels, known[::-1]) != len(known) - 1 - positions)):
            raise ValueError(
                f"several fits have the label {labels[shared[0]]!r}; fit on a unique index, or on arrays, whose "
                "labels are positions"
            )
        return positions

    def _trusted(self, errors: np.ndarray) -> np.ndarray:
        if self._is_doubtful:
            warn_of_doubtful_weights()
        return errors

    def __repr__(self) -> str:
        statuses, counts = np.unique(self.status, return_counts=True)
        endings = ", ".join(f"{status!r}: {count}" for status, count in zip(statuses.tolist(), counts, strict=True))
        names = ", ".join([*map(repr, self.names[:8]), *["..."] * (len(self.names) > 8)])
        return f"{type(self).__name__}({len(self):,} fits, names=({names}), status={{{endings}}})"
