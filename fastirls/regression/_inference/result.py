"""What a regression solver returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._ending import CONVERGED, EXACT_FIT, Status
from ..._input.alignment import Aligned
from ..._input.arrays import as_new_rows, check_fitted_rows
from ..._input.frames import column_labels, is_lazy, is_table, matched_columns, select_columns
from ..._input.labels import Labels, matched_factors
from ..._input.missing import incomplete_rows, refuse_missing
from ..._input.options import check_number
from ..._runtime.extras import require
from ..._runtime.settings import entry_point
from ..._runtime.stored import Stored
from ..._runtime.warnings import ConvergenceWarning, warn
from ..._storage.rows import Frame, Rows
from .estimability import NullVector, blank_inestimable
from .hypotheses import Hypothesis, contrasts_of
from .intervals import Inference, WaldTest
from .new_rows import align_new_rows, known_positions, precision_roots
from .summary import Summary, summarise
from .tables import Tabulated

LEAST_SQUARES = "Least squares"  # the title of the one linear fit that maximises a likelihood
_LIKELY_ALPHA = 0.2  # a level up to this is more likely a test's size


class Predicted(NamedTuple):
    rows: Rows
    fitted: np.ndarray
    factors: list[Labels]  # absorbed, in the fit's order
    given: Aligned


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegressionResult(Tabulated, Stored):
    """A fitted linear model. It pickles, and does not hold X. Solvers build it; its constructor is not public.

    Attributes
    ----------
    params : array
        The intercept, if one was fitted, and then `coef`.
    coef : (d,) array
    intercept : float
        0.0 if none was fitted.
    names : tuple of str
        One for each entry of `params`: "intercept", then X's column names, or "x0", "x1" and so on.
    fit_intercept : bool
    scale : float
        The standard deviation of the inliers' noise; 0 for an exact fit.
    residuals : (n,) array
        ``y - predict(X)``; NaN for the rows that ``nan_policy="omit"`` left out.
    weights : (n,) array
        How far the fit trusts each row, from 0 to 1, before `sample_weight`; each solver says what it means.
        Absent rows have 0.
    outliers : (n,) array of bool
        The rows that are too far from the fit to be noise. Absent rows are never outliers.
        If y was a Dask collection, the solvers that keep it on the workers give these three as Dask arrays.
    converged : bool
    status : str
        Why the fit ended: "converged", "exact fit", "out of steps" or "broke down".
    n_iter : int
    n_obs : int or float
        The rows that were fitted, outliers included; with frequency weights, their sum. A row that is alone in an
        absorbed level does not count.
    r_squared : float
        ``1 - sum(v * residuals**2) / sum(v * (y - m)**2)``, where v is `weights` times `sample_weight`, and m is
        y's mean with those weights, or 0 without an intercept or effects. For a robust fit it so describes the
        rows that are kept. After `quantile_regression` it is the share of the check loss that X removes.
    r_squared_within : float
        The same, against the absorbed effects alone. NaN without them, and for quantiles and generalised models.
    aic, bic : float
        After `least_squares`, as in R: the scale and the absorbed effects count as parameters. NaN after a robust or
        penalised fit, and with sampling weights.
    effects : tuple of dict
        For each factor of `absorb`, the effect of each level. The first factor's include the intercept, and each
        other factor's first level has 0.
    cov_type : str or None
        The kind of standard error: one of those that `least_squares` takes.
    stderr, pvalues : array
        Aligned with `params`, and NaN for a collinear column. Where a fit has no valid inference, these,
        and the methods for tests and intervals, raise a ValueError that says why; `summary` and `to_frame` then
        show the estimates alone. All of them warn if they give errors for a fit that ran out of steps or broke down.
    """

    __module__ = "fastirls"  # pickles name the public path, which outlives any layout

    params: np.ndarray
    fit_intercept: bool
    scale: float
    residuals: np.ndarray
    weights: np.ndarray
    outliers: np.ndarray
    converged: bool
    status: Status
    n_iter: int
    _labels: tuple[str, ...] | None
    _nan_policy: str
    _inference: dict[str, Any] | str  # the fields of an Inference, so that pickles name no private class; or why not
    n_obs: float = np.nan
    r_squared: float = np.nan
    r_squared_within: float = np.nan
    effects: tuple[dict[Any, float], ...] = ()
    _factors: tuple[str | None, ...] = ()  # the names of the absorbed factors
    _response: str | None = None
    _n_omitted: int = 0  # rows, for a missing value
    _n_singletons: int = 0
    _weight_type: str | None = None  # untyped ones may be "fractional", or "doubtful" as counts
    _error_bars: np.ndarray | None = None  # under precision weights: each row's noise, over `scale`
    _null: tuple[Any, ...] | None = None  # the fields of a NullVector, if the design has one

    @property
    def coef(self) -> np.ndarray:
        return self.params[int(self.fit_intercept) :]

    @property
    def intercept(self) -> float:
        return float(self.params[0]) if self.fit_intercept else 0.0

    @property
    def names(self) -> tuple[str, ...]:
        columns = self._labels or tuple(f"x{j}" for j in range(len(self.coef)))
        return ("intercept",) * self.fit_intercept + columns

    @property
    def cov_type(self) -> str | None:
        return None if isinstance(self._inference, str) else Inference(**self._inference).cov_type

    @property
    def aic(self) -> float:
        log_likelihood, n_estimated = self._likelihood()
        return 2 * n_estimated - 2 * log_likelihood

    @property
    def bic(self) -> float:
        log_likelihood, n_estimated = self._likelihood()
        return float(np.log(self.n_obs)) * n_estimated - 2 * log_likelihood

    @entry_point
    def predict(self, X: ArrayLike, *, absorb: Any = None) -> np.ndarray:
        """Return ``intercept + X @ coef``, plus the effects of the levels in `absorb` if the fit absorbed any.

        If both the fit's X and this one are data frames, columns are matched by name and others are
        ignored. A missing cell is an error, or gives NaN if the fit had ``nan_policy="omit"``. A row that the data
        cannot estimate, such as one with a level that no fitted row had, gives NaN and a warning.
        """
        return self._predicted(X, absorb=absorb).fitted

    @property
    def stderr(self) -> np.ndarray:
        return self._uncertainty().stderr.copy()

    @property
    def pvalues(self) -> np.ndarray:
        return self._uncertainty().pvalues(self.params)

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """Return a confidence interval for each of `params`, as two columns.

        An interval excludes 0 exactly when its p-value is under ``1 - level``.
        """
        return self._uncertainty().confidence_intervals(self.params, check_level(level))

    @entry_point
    def cov_params(self) -> np.ndarray:
        """Return the covariance matrix of `params`, with NaN for a collinear column."""
        return self._joint_uncertainty().covariance()

    @entry_point
    def wald_test(self, hypothesis: Hypothesis, value: ArrayLike = 0.0) -> WaldTest:
        """Test that some of `params`, or some contrasts of them, all equal `value`.

        Parameters
        ----------
        hypothesis : str, list of str, or (q, len(params)) array
            One of `names` or a term of the formula, several of those, or a matrix with a contrast in each row.
        value : float or (q,) array

        Returns
        -------
        named tuple
            The F `statistic`, its two degrees of freedom `df`, and the `pvalue`. For one name that is in `pvalues`.
        """
        inference = self._joint_uncertainty()
        null = None if self._null is None else NullVector(*self._null)
        contrasts, values = contrasts_of(hypothesis, value, self.names, self._terms(), inference, null)
        return inference.wald_test(contrasts, contrasts @ self.params - values)

    @entry_point
    def mean_interval(self, X: ArrayLike, level: float = 0.95) -> np.ndarray:
        """Return, as two columns, a confidence interval for the fit at each row. X is read as in `predict`."""
        inference = self._joint_uncertainty()
        level = check_level(level)
        rows, fitted, _, _ = self._without_effects(X, "mean_interval")
        return np.asarray(fitted[:, None] + inference.mean_offsets(rows, level))

    @entry_point
    def predict_interval(
        self, X: ArrayLike, level: float = 0.95, *, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Return, as two columns, an interval for the response of each new row that is not an outlier.

        It allows for the error of the fit, and for the noise: the fitted noise model after `robust_regression`,
        the residuals' own distribution after `quantile_regression`, and otherwise a Gaussian of one size. X is
        read as in `predict`. After a fit with precision weights, `sample_weight` gives those of the new rows.
        """
        inference = self._uncertainty_of_responses()
        level = check_level(level)
        rows, fitted, _, given = self._without_effects(X, "predict_interval", **self._precisions(X, sample_weight))
        roots = precision_roots(given)
        own = fitted if given.offset is None else fitted - given.offset  # the noise was fitted without the offset
        return np.asarray(fitted[:, None] + inference.prediction_offsets(rows, own, self.residuals, level, roots))

    def summary(self, level: float = 0.95) -> Summary:
        """Return a table of the estimates, which prints as text and shows as HTML in a notebook."""
        inference = None if self.cov_type is None else self._uncertainty()
        return summarise(self, inference, check_level(level))

    def to_frame(self, level: float = 0.95) -> Any:
        """Return a pandas data frame with a row for each of `names`.

        Its columns are estimate, stderr, statistic, pvalue, lower and upper. The errors are those that the tests
        use, which after `mm_regression` can exceed the attribute `stderr`. Where a fit has no valid inference, all
        but the estimates are NaN, and the frame's ``attrs["note"]`` says why.
        """
        level = check_level(level)
        columns = ["estimate", "stderr", "statistic", "pvalue", "lower", "upper"]
        frame = require("pandas", "formula").DataFrame(np.nan, list(self.names), columns)
        if self.cov_type is None:
            frame["estimate"] = self.params
            frame.attrs["note"] = f"no standard errors: {self._inference}"
        else:
            frame[:] = self._uncertainty().table(self._estimates(), level)
        return frame

    def _uncertainty(self) -> Inference:
        if isinstance(self._inference, str):
            raise ValueError(f"this fit has no standard errors, intervals or p-values: {self._inference}")
        if self.status not in (CONVERGED, EXACT_FIT):
            warn(
                f"this fit ended with the status {self.status!r}, so its standard errors, intervals and p-values "
                "cannot be trusted; the warning that the fit gave says what to try",
                ConvergenceWarning,
            )
        if self._weight_type == "doubtful":
            warn_of_doubtful_weights()
        inference = Inference(**self._inference)
        if inference.caveat:
            warn(inference.caveat)
        return inference

    def _joint_uncertainty(self) -> Inference:
        inference = self._uncertainty()
        if not inference.has_covariance:
            cause = "was saved by a release that" if inference.root.size else "comes from a batch, which"
            raise ValueError(f"this result {cause} kept no covariance for its errors; fit it again by a single call")
        return inference

    def _uncertainty_of_responses(self) -> Inference:
        inference = self._uncertainty()
        return inference if inference.root.size else self._joint_uncertainty()

    def _likelihood(self) -> tuple[float, float]:
        """Its logarithm, and the number of parameters that it has estimated."""
        inference = None if isinstance(self._inference, str) else Inference(**self._inference)
        if inference is None or inference.method != LEAST_SQUARES or self._weight_type in ("sampling", "fractional"):
            return np.nan, np.nan
        n = self.n_obs
        bars = self._error_bars
        log_bars = 0.0 if bars is None else float(np.nansum(np.log(bars))) if len(bars) else np.nan  # a batch has none
        log_scale = np.log(self.scale) if self.scale else -np.inf
        log_likelihood = -n * (log_scale + (np.log(2 * np.pi * inference.noise_freedom / n) + 1) / 2) - log_bars
        return float(log_likelihood), n - inference.noise_freedom + 1

    def _mean(self, linear: np.ndarray) -> np.ndarray:
        """The fitted response for a linear predictor."""
        return linear

    def _standardised(self) -> np.ndarray:
        """The residuals in units of their noise. Those of an exact fit keep their own."""
        return np.asarray(
            self.residuals / (self.scale or 1.0) / (1.0 if self._error_bars is None else self._error_bars)
        )

    def _variable(self, X: Any, predicted: Predicted) -> tuple[str, np.ndarray] | None:
        """The name and the values of the one variable that the fit is a function of, if there is one."""
        return (self.names[-1], predicted.rows.column(0)) if len(self.coef) == 1 and not self.effects else None

    def _curve(self, x: np.ndarray) -> np.ndarray:
        """The fit at these values of that variable."""
        return self._mean(self.intercept + self.coef[0] * x)

    def _terms(self) -> dict[str, Sequence[int]]:
        """Names for groups of params, with their positions."""
        return {}

    def _estimates(self) -> np.ndarray:
        """For tables: `params`, with NaN for any whose name promises what the data cannot show."""
        return self.params

    def _column_for(self, option: str, X: Any, values: Any) -> Any:
        """These values of an option; or if there are none, the column of X from which the fit took them."""
        return values

    def _precisions(self, X: Any, sample_weight: Any) -> dict[str, Any]:
        """Those of new rows, as options for `_predicted`."""
        sample_weight = (
            self._column_for("sample_weight", X, sample_weight) if self._error_bars is not None else sample_weight
        )
        if (sample_weight is None) == (self._weight_type == "precision"):
            raise ValueError(
                "predict_interval takes sample_weight if, and only if, the fit had weight_type='precision' or a "
                "curve's sigma; it is 1 / sigma**2 for the new rows"
            )
        return {"sample_weight": sample_weight}

    def _without_effects(self, X: Any, method: str, **per_row: Any) -> Predicted:
        if self.effects:
            raise ValueError(
                f"{method} needs the errors of the effects, which absorb does not keep; fit them as dummies"
            )
        return self._predicted(X, **per_row)

    def _predicted(self, X: Any, among: np.ndarray | None = None, **per_row: Any) -> Predicted:
        """The linear predictor, with its effects and any offset. It is NaN outside the mask `among` of fitted rows."""
        cells, held = self._read(X, among)
        nan_policy = self._nan_policy if among is None else "omit"
        rows, fitted = self._fitted(cells, nan_policy)
        if among is not None:
            check_fitted_rows(rows, len(among))
        given = align_new_rows(X, rows.n, nan_policy, held, per_row)
        factors = matched_factors(given.labels.get("absorb", []), self._factors, "absorb")
        if among is not None:
            fitted[~among] = np.nan
            factors = [labels.among(among) for labels in factors]
        positions = [known_positions(labels, known) for labels, known in zip(factors, self.effects, strict=True)]
        for known, at in zip(self.effects, positions, strict=True):
            fitted += np.array([*known.values(), np.nan])[at]
        if given.offset is not None:
            fitted += given.offset
        if self._null is not None and among is None:
            blank_inestimable(fitted, NullVector(*self._null).estimable_rows(rows, positions))
        return Predicted(rows, fitted, factors, given)

    def _read(self, X: Any, among: np.ndarray | None) -> tuple[Any, dict[str, Any]]:
        """New data as the fit's columns, and the options that they hold by name. Every method reads X by this."""
        options = {}
        labels = column_labels(X) if self.effects and is_table(X) else None
        if labels is not None and set(self._factors) <= set(labels):
            options["absorb"] = select_columns(X, [labels.index(str(name)) for name in self._factors])
        return matched_columns(X, self._labels), options

    def _fitted(self, X: Any, nan_policy: str) -> tuple[Rows, np.ndarray]:
        rows = as_new_rows(X, len(self.coef))
        fitted = rows.residuals(Frame.identity(rows.d), None, -np.concatenate([[self.intercept], self.coef]))
        if not np.isfinite(fitted).all() and (incomplete := incomplete_rows(rows)).any():
            if nan_policy == "raise":
                refuse_missing(rows, column_labels(X), int(incomplete.argmax()))
            fitted[incomplete] = np.nan
        return rows, fitted

    def __getstate__(self) -> dict[str, Any]:
        """Lazy vectors are computed, since their graphs hold X and would need this release to run."""
        return {name: value.compute() if is_lazy(value) else value for name, value in super().__getstate__().items()}

    def __repr__(self) -> str:
        shown = [f"{name!r}: {value:.6g}" for name, value in zip(self.names[:8], self.params, strict=False)]
        params = ", ".join(shown + ["..."] * (len(self.params) > 8))
        return (
            f"{type(self).__name__}(params={{{params}}}, scale={self.scale:.4g}, "
            f"outliers={int(np.count_nonzero(self.outliers))} of {len(self.outliers)}, "
            f"converged={self.converged}, n_iter={self.n_iter})"
        )


def check_level(level: float) -> float:
    level = check_number("level", level, 0, 1, open_low=True)
    if level <= _LIKELY_ALPHA:
        warn(f"level={level:g} asks for an interval that covers {level:.0%}; for alpha={level:g}, pass {1 - level:g}")
    return level


def warn_of_doubtful_weights() -> None:
    warn(
        "these standard errors take sample_weight for counts of identical rows, which it does not look like; "
        "fit with weight_type='sampling' for a survey, 'precision' for 1 / variance, or 'frequency'"
    )
