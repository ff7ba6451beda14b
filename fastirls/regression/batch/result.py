"""What `fit_columns`, `fit_groups` and `fit_rolling` return."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from ..._input.arrays import as_matrix, check_indexes, column_labels
from ..._input.columns import matched_columns
from ..._input.missing import refuse_incomplete
from ..._runtime.extras import require
from ..._runtime.settings import entry_point
from ..._runtime.stored import Stored
from .._inference.result import check_level, warn_of_doubtful_weights
from ..glm.families import Family
from .groups import encode_groups


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BatchResult(Stored):
    """m fitted linear models, with a row for each. It pickles, and holds neither X nor the responses.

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
        Shaped like the responses. Among windows, a row is judged by the first that has it: the one that it ends.
    fit_intercept : bool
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

    def __len__(self) -> int:
        return len(self.labels)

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
            return np.asarray(2 * stdtr(self._freedom[:, None], -np.abs(statistics)))

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """Return the two ends of a confidence interval for each of `params`, along a third axis."""
        freedoms, positions = np.unique(self._freedom, return_inverse=True)
        margins = self._trusted(self._test_stderr) * -stdtrit(freedoms, (1 - check_level(level)) / 2)[positions, None]
        return np.stack([self.params - margins, self.params + margins], axis=-1)

    @entry_point
    def predict(self, X: ArrayLike, groups: Any = None) -> np.ndarray:
        """Return every fit's prediction for every row of X, with a column for each fit.

        With `groups`, one of `labels` for each row, return only that fit's prediction for each row. X is read as
        in `RegressionResult.predict`. After a generalised model these are means, for an `offset` of 0.
        """
        if self._has_effects:
            raise ValueError("predict needs each fit's absorbed effects, which are not kept; fit them as dummies")
        check_indexes(X=X, groups=groups)
        cells, groups, offset = self._read(X, groups)
        matrix = as_matrix(cells)
        d = self.coef.shape[1]
        if matrix.shape[1] != d:
            raise ValueError(f"X has {matrix.shape[1]} column{'s' * (matrix.shape[1] != 1)}, but the fits have {d}")
        if self._nan_policy == "raise":
            refuse_incomplete(matrix, column_labels(cells))
        offset = offset + matrix @ np.zeros(d)  # NaN in incomplete rows
        if groups is None:
            fitted = matrix @ self.coef.T
            fitted += self.intercept
            fitted += offset[:, None]
        else:
            fits = self._positions(groups, matrix.shape[0])
            fitted = np.where(fits < 0, np.nan, (matrix * self.coef[fits]).sum(axis=1) + self.intercept[fits] + offset)
        if self._likelihood is not None:
            means = Family.checked(*self._likelihood).link.to_mean(fitted.ravel())
            return np.where(np.isnan(fitted), np.nan, np.reshape(means, fitted.shape))
        return np.asarray(fitted)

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

    def _read(self, X: Any, groups: Any) -> tuple[Any, Any, np.ndarray | float]:
        """New data as the fits' columns, their groups, and an offset."""
        return matched_columns(X, self._columns), groups, 0.0

    def _positions(self, groups: Any, n: int) -> np.ndarray:
        """The fit for each of these labels; -1 for a missing one."""
        codes, levels, _ = encode_groups(groups, n, self._nan_policy)
        labels = self.labels.astype("datetime64[us]") if self.labels.dtype.kind == "M" else self.labels
        levels = levels.astype("datetime64[us]") if levels.dtype.kind == "M" else levels
        known = {label: k for k, label in enumerate(labels.tolist())}
        if unseen := [level for level in levels.tolist() if level not in known]:
            raise ValueError(f"groups has the label {unseen[0]!r}, for which there is no fit")
        return np.array([*(known[level] for level in levels.tolist()), -1])[codes]

    def _trusted(self, errors: np.ndarray) -> np.ndarray:
        if self._is_doubtful:
            warn_of_doubtful_weights()
        return errors

    def __repr__(self) -> str:
        statuses, counts = np.unique(self.status, return_counts=True)
        endings = ", ".join(f"{status!r}: {count}" for status, count in zip(statuses.tolist(), counts, strict=True))
        names = ", ".join([*map(repr, self.names[:8]), *["..."] * (len(self.names) > 8)])
        return f"{type(self).__name__}({len(self):,} fits, names=({names}), status={{{endings}}})"
