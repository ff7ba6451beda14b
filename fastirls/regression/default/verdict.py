"""The default's choice of outliers, for the solvers that go on to fit the other rows in a way of their own."""

from typing import Any, NamedTuple

import numpy as np

from ..._ending import Flag, announce
from ..._iterate.driver import Driver
from ..._runtime.warnings import collected
from .._engine.fit import Fit
from .._model.problem import Problem
from .._model.study import Options, WeightType
from .._pipeline.data import Data
from .._pipeline.stages import fit_regression
from .._starts.start import Start
from .fit import MixtureRegression
from .sample import mixture_flags


class Verdict(NamedTuple):
    kept: np.ndarray  # a mask, without the absent rows
    doubts: Flag = Flag.NONE  # those of the default's flags that still hold for a fit to these rows

    def announce(self, solver: str, problem: Problem) -> Flag:
        share = 1 - problem.share_of(self.kept)
        for flag in self.doubts:
            announce(flag, solver=solver, share=share)
        return self.doubts


class _Judge(MixtureRegression):
    """The default, without the work that only its own result needs."""

    needs = MixtureRegression.needs._replace(rows_per_column=16)  # as the default has at 500 columns
    doubts = Flag.NONE

    def diagnose(self, data: Data, start: Start, fit: Fit, outliers: np.ndarray) -> Flag:
        flags = mixture_flags(start.noise, start.other is not None, self._sums.n_kept, data.screened.problem.total, 1.0)
        self.doubts = Flag.RIVAL_OUTLIERS if start.other is not None else Flag(flags)
        return Flag.NONE

    def infer(self, data: Data, start: Start, fit: Fit) -> str:
        return "only its outliers are wanted"


def judge_rows(
    X: Any,
    y: np.ndarray,
    weights: np.ndarray | None,
    fit_intercept: bool,
    rng: np.random.Generator | int,
    weight_type: WeightType | None = None,
    contamination: float | None = None,
) -> Verdict:
    """Which rows `robust_regression` keeps. It gives no warning, and takes incomplete rows for absent."""
    method = _Judge(contamination, None)
    data = Data(method.needs, X, y, weights, fit_intercept, "omit", rng, Options(weight_type=weight_type))
    with collected():
        fit = fit_regression(method, data, Driver(200))
    return Verdict(~fit.outliers & (fit.weights > 0), method.doubts)
