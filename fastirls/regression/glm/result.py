"""What `glm` and `robust_glm` return."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._input.frames import is_lazy
from ..._runtime.settings import entry_point
from .._inference.new_rows import precision_roots, require_offset
from .._inference.result import Predicted, RegressionResult, check_level
from .._inference.summary import Summary, printable
from .families import Family
from .prediction import response_quantiles
from .rows import describe


def _row_field(compute: Callable[["GLMResult"], np.ndarray]) -> Callable[["GLMResult"], np.ndarray]:
    """A vector that follows from the stored ones, and is lazy if they are."""

    @functools.wraps(compute)
    def field(self: "GLMResult") -> np.ndarray:
        residuals: Any = self.residuals
        if not is_lazy(residuals):
            return compute(self)
        blanks: dict[str, Any] = {name: None for name, value in vars(self).items() if is_lazy(value)}
        of_chunk = functools.partial(_field_of_chunk, replace(self, **blanks), compute.__name__)
        return residuals.map_blocks(of_chunk, self.linear_predictor, self._trials, meta=np.empty(0))

    return field


def _field_of_chunk(bare: "GLMResult", name: str, residuals: np.ndarray, eta: np.ndarray, trials: Any) -> Any:
    return getattr(replace(bare, residuals=residuals, linear_predictor=eta, _trials=trials), name)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GLMResult(RegressionResult):
    """A fitted generalised linear model: a `RegressionResult` whose `params` are on the scale of the link.

    With `trials`, means and residuals are proportions. `r_squared` is ``1 - deviance / null_deviance``, `scale` is
    the root of the factor that multiplies the family's variance, and `status` may also be "separated".

    Attributes
    ----------
    family, link : str
    linear_predictor, fitted : (n,) array
        For the rows that were fitted, with their offset and effects; and their means. `residuals` is y less those.
    deviance_residuals, pearson_residuals : (n,) array
        Before `sample_weight`, and not divided by `scale`.
    dispersion : float
        For the negative binomial, alpha in the variance ``mean + alpha * mean**2``. After `glm`, 1 for the binomial
        and Poisson families, and otherwise Pearson's estimate. After `robust_glm`, Pearson's estimate on the rows that
        are kept, also for those two.
    deviance, null_deviance : float
        The second is that of the intercept and the offset alone.
    log_likelihood, aic, bic : float
        As in R, where an estimated dispersion counts as a parameter. NaN for the Tweedie family, and with sampling
        weights. After `robust_glm` these and the deviances weigh each row by `weights`, so they compare only fits
        that keep the same rows.
    classes : tuple or None
        If y held two labels other than 0 and 1: the one that stands for 0, and the one whose probability is modelled.
    """

    __module__ = "fastirls"  # pickles name the public path, which outlives any layout

    family: str
    link: str
    linear_predictor: np.ndarray
    dispersion: float
    deviance: float
    null_deviance: float
    log_likelihood: float
    classes: tuple[Any, Any] | None
    _power: float  # Tweedie's
    _n_estimated: float  # parameters, for the information criteria
    _trials: np.ndarray | None
    _has_offset: bool
    _noise_alpha: float | None = (
        None  # of the distribution that a robust fit found, which may be wider than the family's
    )
    _n_outside: int = 0  # rows that it left out for their place in X
    _pearson: float = np.nan  # Pearson's estimate of the dispersion

    @property
    @_row_field
    def fitted(self) -> np.ndarray:
        return self._mean(self.linear_predictor)

    @property
    @_row_field
    @entry_point
    def deviance_residuals(self) -> np.ndarray:
        return np.asarray(np.sign(self.residuals) * np.sqrt(2 * np.maximum(self._described("half_deviances")[0], 0)))

    @property
    @_row_field
    @entry_point
    def pearson_residuals(self) -> np.ndarray:
        scores, information = self._described("scores", "expected")
        sizes = np.where(self.residuals == 0, 0.0, np.abs(scores) / np.sqrt(information))
        return np.asarray(np.sign(self.residuals) * np.where(np.isnan(sizes), np.inf, sizes))

    @entry_point
    def predict(
        self,
        X: ArrayLike,
        *,
        offset: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        absorb: Any = None,
        linear: bool = False,
    ) -> np.ndarray:
        """Return each row's mean, which for the binomial is a probability; or its `linear` predictor.

        A fit with an `offset` needs that of the new rows: 0 gives a Poisson model's rate for a unit of exposure. With
        `trials` it returns the expected successes. X and `absorb` are read as in `RegressionResult.predict`.
        """
        if linear and trials is not None:
            raise ValueError("the linear predictor does not depend on trials; leave out one of the two")
        _, eta, _, given = self._predicted(X, absorb=absorb, offset=offset, trials=trials)
        return eta if linear else self._mean(eta) * (1.0 if given.trials is None else given.trials)

    @entry_point
    def mean_interval(
        self, X: ArrayLike, level: float = 0.95, *, offset: ArrayLike | None = None, trials: ArrayLike | None = None
    ) -> np.ndarray:
        """Return, as two columns, a confidence interval for what `predict` gives: the linear predictor's, mapped."""
        inference = self._joint_uncertainty()
        level = check_level(level)
        rows, eta, _, given = self._without_effects(X, "mean_interval", offset=offset, trials=trials)
        ends = np.sort(self._family.nearest_mean(eta[:, None] + inference.mean_offsets(rows, level)), axis=1)
        return np.where(np.isnan(eta)[:, None], np.nan, ends if given.trials is None else ends * given.trials[:, None])

    @entry_point
    def predict_interval(
        self,
        X: ArrayLike,
        level: float = 0.95,
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> np.ndarray:
        """Return, as two columns, an interval for the response of each new row that is not an outlier.

        The ends are quantiles of the family's distribution, averaged over the error of the linear predictor. For
        counts they are whole numbers, so the interval covers at least `level`. A binomial response counts successes
        in `trials`.
        """
        inference = self._uncertainty_of_responses()
        level = check_level(level)
        family = self._family
        trials = self._column_for("trials", X, trials)
        if trials is None and self._trials is not None:
            raise ValueError("the fit had trials, so predict_interval needs those of the new rows")
        per_row = {"offset": offset, "trials": trials, **self._precisions(X, sample_weight)}
        rows, eta, _, given = self._without_effects(X, "predict_interval", **per_row)
        errors = inference.mean_errors(rows)
        dispersions = np.full(rows.n, self.scale**2) / precision_roots(given) ** 2
        sizes = np.ones(rows.n) if given.trials is None else given.trials
        eta = np.where(np.isnan(sizes + dispersions), np.nan, eta)
        alpha = self.dispersion if family.is_negative_binomial else self._noise_alpha or 0.0
        return response_quantiles(family, eta, errors, dispersions, alpha, sizes, level, inference.noise_freedom)

    def summary(self, level: float = 0.95) -> Summary:
        """Return a table of the estimates, which prints as text and shows as HTML in a notebook."""
        summary = super().summary(level)
        facts = [*summary.facts.split(", ")[:2], f"deviance {self.deviance:,.6g} (null {self.null_deviance:,.6g})"]
        facts += [f"AIC {self.aic:,.6g}"] * bool(np.isfinite(self.aic))
        if self.dispersion != 1:
            facts.append(f"{'alpha' if self._family.is_negative_binomial else 'dispersion'} {self.dispersion:.4g}")
        notes = list(summary.notes)
        if self.family == "poisson" and self.dispersion == 1 and np.isfinite(self._pearson):
            facts.append(f"Pearson's dispersion {self._pearson:.4g}")
            if self.cov_type == "classical" and self._pearson > 1 + 3 * (2 / self.n_obs) ** 0.5:  # standard errors
                notes.append("The counts are overdispersed, so these errors are too small; pass cov_type='HC1'.")
        if self.classes is not None:
            failure, success = (printable(repr(label)) for label in self.classes)
            notes.append(f"The model gives the probability of {success}, as against {failure}.")
        if self._n_outside:
            notes.append(
                f"Of the outliers, {self._n_outside:,} are left out because they lie apart from the rest in X."
            )
        if self._noise_alpha is not None:
            notes.append("The deviances and the AIC are those of the rows that the fit keeps.")
        return replace(summary, facts=", ".join(facts), notes=notes)

    @property
    def _family(self) -> Family:
        return Family.checked(self.family, self.link, self._power)

    @entry_point
    def _mean(self, linear: np.ndarray) -> np.ndarray:
        return np.array(self._family.link.to_mean(linear))

    def _likelihood(self) -> tuple[float, float]:
        return self.log_likelihood, self._n_estimated

    def _statistics(self) -> dict[str, Any]:
        own = {"pseudo_r2": self.r_squared, "deviance": self.deviance, "null_deviance": self.null_deviance}
        return super()._statistics() | own

    def _predicted(self, X: Any, among: np.ndarray | None = None, **per_row: Any) -> Predicted:
        """Only the fit's own rows come with `among`, and their offset is known."""
        if per_row.get("trials") is not None and not self._family.is_binomial:
            raise ValueError(f"trials belongs to the binomial family, not to {self.family!r}")
        predicted = super()._predicted(X, among, **per_row)
        if among is not None:
            return predicted._replace(fitted=self.linear_predictor)
        if self._has_offset:
            require_offset(predicted.given)
        return predicted

    def _variable(self, X: Any, predicted: Predicted) -> tuple[str, np.ndarray] | None:
        return None if self._has_offset else super()._variable(X, predicted)

    def _standardised(self) -> np.ndarray:
        is_widened = self._noise_alpha is not None and self.family in ("poisson", "binomial")
        spread = self.dispersion**0.5 if is_widened else self.scale
        return self.deviance_residuals / (spread or 1.0) / (1.0 if self._error_bars is None else self._error_bars)

    def _described(self, *fields: str) -> tuple[np.ndarray, ...]:
        family = self._family
        y = self.fitted + self.residuals
        y = np.clip(y, 0, 1) if family.is_binomial else y
        term = family.term(max(self.dispersion, 1e-100) if family.is_negative_binomial else 0.0)
        return describe(y, self._trials, self.linear_predictor, term, fields)

    def __repr__(self) -> str:
        return super().__repr__().replace("(params=", f"(family={self.family!r}, link={self.link!r}, params=", 1)
