"""Several quantiles at once."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._ending import BROKE_DOWN, CONVERGED, EXACT_FIT, Flag, Status, ending
from ..._input.arrays import real_values
from ..._input.options import NanPolicy, Seed, check_flag
from ..._iterate.driver import Callback, Driver
from ..._runtime.extras import require
from ..._runtime.settings import entry_point
from ..._runtime.stored import Stored
from ..._stats.scales import ROUNDING
from .._engine.fit import Fit
from .._inference.result import RegressionResult
from .._model.problem import Problem
from .._model.study import CovType, Options, WeightType
from .._pipeline.data import Data, Needs
from .._pipeline.stages import fit_regression
from .._sample.table import Block
from .._starts.start import Start
from .fit import Quantile

_DECILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_TOUCHING = 1e-8  # scales: two fits through one row are this near there, and do not cross


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantileProcessResult(Stored):
    """A fit for each of several quantiles. It pickles, and does not hold X.

    Attributes
    ----------
    quantiles : (q,) array
    fits : tuple of RegressionResult
        One for each quantile, with its residuals, tests and summary.
    params, stderr, pvalues : (q, len(names)) array
    names : tuple of str
    n_crossing : int
        The fitted rows at which some quantile's fit lies above that of a higher one.
    noncrossing : bool
        Whether `predict` sorts its columns in each row.
    converged : bool
        Whether all the fits did.
    status : str
        That of the first fit that did not end well; otherwise "converged".
    """

    __module__ = "fastirls"

    quantiles: np.ndarray
    fits: tuple[RegressionResult, ...]
    n_crossing: int
    noncrossing: bool

    @property
    def params(self) -> np.ndarray:
        return np.array([fit.params for fit in self.fits])

    @property
    def stderr(self) -> np.ndarray:
        return np.array([fit.stderr for fit in self.fits])

    @property
    def pvalues(self) -> np.ndarray:
        return np.array([fit.pvalues for fit in self.fits])

    @property
    def names(self) -> tuple[str, ...]:
        return self.fits[0].names

    @property
    def converged(self) -> bool:
        return all(fit.converged for fit in self.fits)

    @property
    def status(self) -> Status:
        return next((fit.status for fit in self.fits if fit.status not in (CONVERGED, EXACT_FIT)), CONVERGED)

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """Return each fit's `conf_int`, of shape (q, len(names), 2). Each interval holds by itself, not all at once."""
        return np.array([fit.conf_int(level) for fit in self.fits])

    def predict(self, X: ArrayLike, *, absorb: Any = None) -> np.ndarray:
        """Return a column for each quantile. The arguments are as in `RegressionResult.predict`."""
        fitted = np.column_stack([fit.predict(X, absorb=absorb) for fit in self.fits])
        return np.sort(fitted, axis=1) if self.noncrossing else fitted

    def to_frame(self, level: float = 0.95) -> Any:
        """Return the fits' `to_frame`, one below the other, indexed by quantile and name."""
        frames = [fit.to_frame(level) for fit in self.fits]
        return require("pandas", "formula").concat(frames, keys=self.quantiles, names=["quantile", "name"])

    def __repr__(self) -> str:
        quantiles = np.array2string(self.quantiles, separator=", ", threshold=9)
        return f"{type(self).__name__}(quantiles={quantiles}, n_crossing={self.n_crossing}, status={self.status!r})"


@entry_point
def quantile_process(
    X: ArrayLike,
    y: ArrayLike,
    *,
    quantiles: ArrayLike = _DECILES,
    noncrossing: bool = False,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    max_iter: int = 1000,
    callback: Callback | None = None,
    progress: bool = False,
    cov_type: CovType | None = None,
    clusters: Any = None,
    lags: int | None = None,
    n_boot: int = 200,
    weight_type: WeightType | None = None,
    absorb: Any = None,
    unit: Any = None,
    time: Any = None,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> QuantileProcessResult:
    """`quantile_regression` at several quantiles, to show how X moves the whole distribution of y.

    Each fit is the exact one. The input is checked, screened and factorised once, and checked once for breakdown.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, max_iter, callback, progress, nan_policy, rng
        As in `quantile_regression`; `max_iter` is for each quantile.
    cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time
        As in `least_squares`.
    quantiles : array
        Ascending, between 0 and 1. By default the deciles.
    noncrossing : bool
        Fits that are not parallel cross somewhere. This sorts each row of the predictions, which holds on new
        rows too and never takes them further from the true quantiles (Chernozhukov, Fernandez-Val and Galichon,
        2010). The `params` stay those of the separate fits.

    Returns
    -------
    QuantileProcessResult

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(1, 2, 20_000)
    >>> process = quantile_process(x, x * rng.uniform(0, 10, len(x)), quantiles=[0.1, 0.5, 0.9])
    >>> process.params[:, 1].round(), process.n_crossing
    (array([1., 5., 9.]), 0)
    """
    driver = Driver(max_iter, callback, "raise max_iter", progress)
    quantiles = _check_quantiles(quantiles)
    noncrossing = check_flag("noncrossing", noncrossing)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time)
    data = Data(Needs("quantile_process"), X, y, sample_weight, fit_intercept, nan_policy, rng, options)
    central = min(quantiles, key=lambda each: abs(each - 0.5))
    checked = fit_regression(Quantile(central), data, driver)
    fits = [checked if each == central else fit_regression(_Unchecked(each), data, driver) for each in quantiles]
    if checked.status == BROKE_DOWN:
        fits = [replace(fit, **ending(Flag.FAR_FROM_MAJORITY)) for fit in fits]
    problem = data.problem
    n_crossing = _count_crossings(problem, fits)
    return QuantileProcessResult(quantiles=quantiles, fits=tuple(fits), n_crossing=n_crossing, noncrossing=noncrossing)


class _Unchecked(Quantile):
    """The check for breakdown at the most central quantile serves all."""

    def _check_tables(self, block: Block, seed: int) -> None:
        pass

    def diagnose(self, data: Data, start: Start, fit: Fit, outliers: np.ndarray) -> Flag:
        return Flag.NONE


def _check_quantiles(quantiles: ArrayLike) -> np.ndarray:
    values = np.atleast_1d(real_values(quantiles, "quantiles")).astype(np.float64)
    if values.ndim != 1 or not len(values) or not (np.diff(values, prepend=0, append=1) > 0).all():
        raise ValueError(f"quantiles must be ascending numbers between 0 and 1, without repeats, not {quantiles!r}")
    return values


def _count_crossings(problem: Problem, fits: list[RegressionResult]) -> int:
    scaling = problem.study.scaling
    crossed = np.zeros(problem.rows.n, bool)
    for lower, upper in itertools.pairwise(fits):
        excess = (upper.residuals - lower.residuals) * (1.0 if scaling is None else scaling.roots)
        rounding = 16 * ROUNDING * np.maximum(np.abs(problem.y), problem.sample.response_size)
        crossed |= (excess > _TOUCHING * lower.scale + rounding) & (lower.weights > 0)
    return int(np.count_nonzero(crossed))
