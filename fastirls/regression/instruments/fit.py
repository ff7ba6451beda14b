"""The public function, and the two stages."""

import contextlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import qr
from scipy.special import chdtrc

from ..._ending import Flag, announce, ending
from ..._input.alignment import align, without_index
from ..._input.frames import column_labels
from ..._input.options import NanPolicy, Seed, check_flag
from ..._iterate.driver import Driver
from ..._runtime.settings import entry_point
from ..._runtime.warnings import collected
from .._engine.fit import Fit
from .._inference.intervals import WaldTest
from .._inference.result import RegressionResult
from .._model.problem import Problem
from .._model.study import CovType, Options, WeightType
from .._pipeline.data import Data, draw_seed
from .._pipeline.stages import fit_regression
from .._starts.start import Start
from ..classical.least_squares import LeastSquares
from .columns import Columns, read_columns
from .result import InstrumentalResult
from .screen import screen_rows

_WEAK = 10.0  # Staiger and Stock's (1997) rule for the first stage's F


@entry_point
def instrumental_regression(
    X: ArrayLike | None,
    y: ArrayLike,
    *,
    endogenous: Any,
    instruments: ArrayLike,
    robust: bool = True,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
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
) -> InstrumentalResult:
    """Two-stage least squares, for columns that are correlated with the noise; by default on the clean rows alone.

    It replaces the endogenous columns by their least-squares fits on the instruments and the other columns, and
    regresses y on those. The instruments must move the endogenous columns, and y only through them.

    The robust fit first leaves out the rows that `robust_regression` rejects in a first stage, or in the regression
    of y on all columns and instruments. That is a heuristic. It cannot see a wrong label in a binary y or treatment,
    and where effects vary, it estimates the effect in the rows that it keeps. The cost is a few least-squares fits
    and, if robust, one `robust_regression` for y and for each endogenous column. X is copied.

    Parameters
    ----------
    X : (n, d) array, data frame or None
    y : (n,) array
    endogenous : (n,) or (n, k) array or data frame; or names or positions
        Their values, which follow X's columns in `params` and in `predict`; or which of X's columns they are.
    instruments : (n,) or (n, q) array or data frame
        Those that are not in the model: at least as many as the endogenous columns.
    robust : bool
        If false, it is the classical fit, with the numbers of R's `ivreg` and `fixest`.
    sample_weight, fit_intercept, cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time, nan_policy, rng
        As in `least_squares`. The robust fit's errors are by default "HC1", or with `clusters` "CR2". The bootstrap
        refits both stages, on the rows that are kept.

    Returns
    -------
    InstrumentalResult
        It warns if a first stage's F is under 10.

    Examples
    --------
    >>> z, hidden, noise = np.random.default_rng(0).standard_normal((3, 5000))
    >>> x = z + hidden
    >>> y = 2 * x + hidden + noise
    >>> y[:1000] += 50
    >>> fit = instrumental_regression(None, y, endogenous=x, instruments=z)
    >>> fit.coef.round(1), bool(fit.outliers[:1000].all())
    (array([2.]), True)
    """
    robust = check_flag("robust", robust)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time)
    options = options.preferring_cr2() if robust else options
    options.check()
    columns = read_columns(X, endogenous, instruments)
    indexed = {"endogenous": endogenous, "instruments": instruments, **options.labels}
    given = align(X, len(columns.endogenous), nan_policy, y=y, sample_weight=sample_weight, **indexed)
    if nan_policy == "raise":
        columns.refuse_missing(given.y, given.sample_weight)
    if sample_weight is None and weight_type is not None:
        raise ValueError(f"weight_type={weight_type!r} says what sample_weight means, but there is none")

    # Every stage must have the same rows.
    everything = columns.beside(columns.endogenous, columns.instruments, given.y[:, None])
    is_complete = np.isfinite(everything @ np.zeros(everything.shape[1]))
    is_complete &= True if given.missing is None else ~given.missing
    counts = is_complete * (1.0 if given.sample_weight is None else given.sample_weight)
    options = options._replace(**{name: without_index(labels) for name, labels in options.labels.items()})
    stages = _Stages(
        columns, np.where(is_complete, given.y, np.nan), counts, fit_intercept, options, draw_seed(rng), robust
    )
    rejected = np.zeros(len(counts), bool)
    flags = Flag.NONE
    if robust:
        shared = {"sample_weight": counts, "weight_type": weight_type, "absorb": options.absorb, "rng": stages.seed}
        rejected, flags = screen_rows(
            columns, stages.y, counts > 0, shared | {"fit_intercept": fit_intercept, "nan_policy": "omit"}
        )
        stages = stages._replace(counts=counts * ~rejected)

    fit, first_stages, fitted = stages.fit()
    tests = [_test_last(each, columns.instruments.shape[1]) for each in first_stages]
    first_stage_f = {
        name: np.nan if test is None else test.statistic for name, test in zip(columns.names, tests, strict=True)
    }
    for name, statistic in first_stage_f.items():
        if statistic < _WEAK:
            announce(Flag.WEAK_INSTRUMENTS, name=name, statistic=statistic)
    test = stages.test_overidentification(fit, first_stages, fitted)
    are_copies = fit._weight_type in (None, "frequency", "doubtful")
    n_obs = fit.n_obs + (counts @ rejected if are_copies else np.count_nonzero(rejected))
    fields: dict[str, Any] = vars(fit) | {
        "outliers": rejected,
        "n_obs": int(n_obs) if float(n_obs).is_integer() else n_obs,
    }
    fields |= {"_nan_policy": nan_policy, "_response": (column_labels(y) or (None,))[0]}
    fields |= ending(flags | Flag.EXACT * (fit.scale == 0))
    if not isinstance(fit._inference, str):
        fields["_inference"] = fit._inference | {"n_rows": n_obs}
    return InstrumentalResult(
        **fields,
        first_stage_f=first_stage_f,
        _overidentification=None if test is None else tuple(test),
    )


class _Stages(NamedTuple):
    columns: Columns
    y: np.ndarray
    counts: np.ndarray
    fit_intercept: bool
    options: Options
    seed: int
    is_robust: bool

    def regress(self, X: Any, response: np.ndarray, method: LeastSquares | None = None) -> RegressionResult:
        """Without a `method`, it is a step on the way: it warns of nothing, and needs no bootstrap."""
        options = self.options
        is_final = method is not None
        if not is_final and options.cov_type == "bootstrap":
            options = options._replace(cov_type="HC1")
        method = method or LeastSquares(0.0, 0.0)
        method.default_cov_type = "HC1" if self.is_robust else "classical"
        data = Data(method.needs, X, response, self.counts, self.fit_intercept, "omit", self.seed, options)
        with contextlib.nullcontext() if is_final else collected():
            return fit_regression(method, data, Driver(10))

    def fit(self) -> tuple[RegressionResult, list[RegressionResult], np.ndarray]:
        """The second stage, the first ones, and their fitted values.

        Least squares of y - V b on the fitted columns, where V are the first stages' residuals, has both the
        coefficients b and the residuals of two-stage least squares. So it has their errors too.
        """
        first_stages, misses, plain = self.coefficients()
        columns = self.columns
        if plain._null is not None and plain._null[0][plain.fit_intercept + columns.positions].any():
            raise ValueError(
                f"the instruments do not identify {columns.names}: it takes as many as there are endogenous columns, "
                "each of which moves them in a way that the other instruments, columns and effects do not"
            )
        fitted = columns.endogenous - misses
        moved = self.y - misses @ plain.coef[columns.positions]
        return self.regress(columns.regressors(fitted), moved, _SecondStage(self)), first_stages, fitted

    def coefficients(self) -> tuple[list[RegressionResult], np.ndarray, RegressionResult]:
        """The first stages, their residuals, and a fit with the right coefficients but not their errors."""
        columns = self.columns
        design = columns.beside(columns.instruments)
        first_stages = [self.regress(design, x) for x in columns.endogenous.T]
        misses = np.nan_to_num(np.column_stack([each.residuals for each in first_stages]), posinf=0.0, neginf=0.0)
        plain = self._replace(options=Options(weight_type=self.options.weight_type, absorb=self.options.absorb))
        return first_stages, misses, plain.regress(columns.regressors(columns.endogenous - misses), self.y)

    def test_overidentification(
        self, fit: RegressionResult, first_stages: list[RegressionResult], fitted: np.ndarray
    ) -> WaldTest | None:
        """Whether the instruments that the fitted columns leave over explain the residuals."""
        instruments = self.columns.instruments
        k = len(first_stages)
        q = instruments.shape[1]
        if q == k or fit.cov_type is None or fit.scale == 0:
            return None
        spreads = instruments[self.counts > 0].std(axis=0)
        pivots = qr(np.array([each.coef[-q:] * spreads for each in first_stages]), mode="r", pivoting=True)[1]
        test = _test_last(self.regress(self.columns.beside(fitted, instruments[:, pivots[k:]]), fit.residuals), q - k)
        if test is None or fit.cov_type != "classical":
            return test
        statistic, (count, freedom), _ = test
        sargan = fit.n_obs * count * statistic / (count * statistic + freedom)  # n times R squared
        return WaldTest(sargan / count, (count, np.inf), float(chdtrc(count, sargan)))


def _test_last(fit: RegressionResult, count: int) -> WaldTest | None:
    """That the last coefficients are 0. None if they are all collinear, or the clusters cannot tell."""
    with collected(), contextlib.suppress(ValueError):
        return fit.wald_test(list(fit.names[-count:]))
    return None


class _SecondStage(LeastSquares):
    def __init__(self, stages: _Stages) -> None:
        super().__init__(0.0, 0.0)
        self.title = "Two-stage least squares" + ", robust" * stages.is_robust
        self.fits_tables = False
        self._stages = stages

    def judge(self, data: Data, start: Start, fit: Fit) -> tuple[Fit, np.ndarray]:
        """R squared is that of the user's y."""
        judged = super().judge(data, start, fit)
        data.screened = data.screened._replace(problem=replace(data.screened.problem, y=self._stages.y))
        return judged

    def _refit(self, drawn: Problem, model: np.ndarray) -> np.ndarray:
        options = Options(weight_type="precision", absorb=self._stages.options.absorb)
        stages = self._stages._replace(counts=drawn.copies(), options=options, is_robust=False)
        return drawn.coordinates.to_model(stages.coefficients()[2].params)
