"""Least squares: ordinary, weighted, ridge, lasso and elastic net."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._input.options import NanPolicy, Seed
from ..._iterate.driver import Driver
from ..._runtime.jit import kernel
from ..._stats.scales import weighted_norm
from ...kernels._linalg import copy, project
from ...kernels._passes.row_terms import UNIT, RowTerm
from .._engine.fit import Descent, Fit
from .._inference.equations import Equations, RowScores
from .._inference.intervals import Inference
from .._inference.result import LEAST_SQUARES, RegressionResult
from .._inference.sandwich import PENALISED, infer
from .._linalg.collinearity import drop_collinear
from .._linalg.elastic_net import Penalty
from .._linalg.weighted_solve import Factor, WeightedSolve
from .._model.problem import Problem
from .._model.study import CovType, Options, WeightType
from .._pipeline.data import Data, Needs
from .._pipeline.method import Context, Method
from .._pipeline.stages import fit_regression
from .._sample.table import (
    Block,
    ErrorModel,
    Stage,
    fill_residuals,
    record_errors,
    unpack,
)
from .._starts.start import Start

_MILD_INFLATION = 100  # of a coefficient's variance by collinearity: rounding then costs two digits at most
_TOLERATED_ERROR = 1e-12  # relative to the model's largest term


def least_squares(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    l1: float = 0.0,
    l2: float = 0.0,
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
) -> RegressionResult:
    """Least squares, with a ridge or lasso penalty if asked. One outlier can ruin it.

    It minimises ``sum(sample_weight * (y - intercept - X @ coef)**2) + l1 * sum(abs(coef)) + l2 * sum(coef**2)``.

    It factorises the Gram matrix of the centred columns and refines the solution, in a few passes
    over X. An X too ill-conditioned for that gets a blockwise QR factorisation instead. Where large
    residuals would cost an ill-conditioned fit its last digits, one more step is taken in extended precision.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, nan_policy
        As in `robust_regression`.
    l1, l2 : float
        The penalties. They are not divided by n, and columns are not standardised for them. `l1` gives
        exact zeros. With either, X may be collinear or have more columns than rows.
    cov_type : str, optional
        The kind of standard error. By default the solver's own, here "classical". "HC0" to "HC3" allow for noise
        of unequal size, and the last is the safest in small samples. "sandwich" is HC0, with tests that take the
        classical error where that is larger. `clusters` imply "cluster", and `lags` "HAC". "CR2", or
        "cluster-CR2", suits few clusters, and "driscoll-kraay" shocks that units share. "bootstrap" refits resamples.
    clusters : (n,) or (n, 2) labels, optional
        Allow for any correlation between rows that share a label. Tests then have one degree of freedom less
        than there are clusters, or under "CR2" Satterthwaite's. With "bootstrap", whole clusters are resampled.
    lags : int, optional
        Newey and West's errors, for rows that are correlated up to this many periods apart. Without `time`, the rows
        must be in time order.
    unit, time : (n,) labels, optional
        A panel's structure, which `lags` follows in any order of the rows. Times are numbers or dates.
    n_boot : int
        The number of resamples for "bootstrap".
    weight_type : {"frequency", "precision", "sampling"}, optional
        What `sample_weight` means: copies of a row, 1 / variance, or 1 / the chance of being sampled. By default
        whole numbers are the first, and fractions the last. Under "precision" a robust solver judges each residual
        against its own error bar. Under "sampling" the errors are a sandwich, by default "HC1".
    absorb : (n,) or (n, k) labels, optional
        Fit an effect for each level of these factors, in place of the intercept. They may have any number of
        levels. The result has them as `effects`, without standard errors.
    rng : int, numpy.random.Generator or None
        Draws the bootstrap's resamples.

    Returns
    -------
    RegressionResult
        Its `scale` is the residuals' standard deviation, on n - len(params) degrees of freedom; with a
        penalty, on n less the trace of the hat matrix. It marks no `outliers`.

    Examples
    --------
    >>> least_squares([0, 1, 2, 3], [1, 3, 4, 8]).params.round(6)
    array([0.7, 2.2])
    >>> least_squares([[0, 1], [1, 0], [2, 0], [3, 2]], [1, 3, 4, 8], l1=6).params.round(6)
    array([1.6, 1.6, 0. ])
    """
    method = LeastSquares(l1, l2)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time)
    data = Data(method.needs, X, y, sample_weight, fit_intercept, nan_policy, rng, options)
    return fit_regression(method, data, Driver(10))


class LeastSquares(Method):
    title = LEAST_SQUARES

    def __init__(self, l1: float, l2: float) -> None:
        self._penalty = Penalty.checked(l1, l2)
        self._freedom: float | None = None  # of a penalised fit
        self.fits_tables = not self._penalty
        self.needs = Needs("least_squares", True, searches=False, scales_rows=False, penalised=bool(self._penalty))

    def fit_sample(self, block: Block, context: Context) -> None:
        # An ill-conditioned table may lose its last digits without extended precision. A batch does not wait for those.
        _fit_tables(block, 0.0 if context.is_batch else 0.03)

    def start(self, data: Data) -> Start:
        return Start(data.problem.flat_model())

    def refine(self, data: Data, start: Start) -> Descent:
        """Solve, then solve again for what rounding left in the residuals."""
        problem = data.problem
        solve = WeightedSolve(problem, self._penalty)
        model = problem.flat_model()
        first = step = solve.step(model, RowTerm(UNIT))
        model = model + step.change
        # A step gains as many digits as the one before, so the next would be length**2 / first.length.
        for _ in range(3):
            if step.length <= 1e-8 * first.length:
                break
            yield Fit(model, solve.residuals, solve.weights, 0.0, first.factor), False
            step = solve.step(model, RowTerm(UNIT), first.factor)
            model = model + step.change
        if self._penalty:
            self._freedom = solve.freedom(model)
        elif problem.effects is None and _cancels(solve, model, first.factor):
            model = model + _precise_correction(solve, model, first.factor)
        return Fit(model, problem.residuals(model, solve.residuals), solve.weights, 0.0, first.factor)

    def judge(self, data: Data, start: Start, fit: Fit) -> tuple[Fit, np.ndarray]:
        problem = drop_collinear(data.problem, fit.factor)
        data.screened = data.screened._replace(problem=problem)
        n_params = problem.n_params if self._freedom is None else self._freedom
        self._errors = _error_model(weighted_norm(fit.residuals, problem.counts), float(problem.total), float(n_params))
        scale = self._errors.noise * (self._errors.noise > problem.rounding_level(fit.model))
        scale *= problem.weight_unit**0.5 if problem.study.weight_type == "precision" else 1
        return fit._replace(scale=scale, weights=np.ones_like(fit.residuals)), np.zeros_like(fit.residuals, bool)

    def infer(self, data: Data, start: Start, fit: Fit) -> Inference | str:
        if self._penalty:
            return PENALISED
        equations = Equations(
            self.title,
            fit.model,
            lambda rows: RowScores(fit.residuals[rows], fit.weights[rows]),
            fit.scale,
            self.default_cov_type,
            factor=fit.factor,
            refit=lambda drawn: self._refit(drawn, fit.model),
        )
        return infer(data.screened.problem, equations.with_errors(self._errors._replace(noise=fit.scale)))

    def _refit(self, drawn: Problem, model: np.ndarray) -> np.ndarray:
        return np.asarray(model + WeightedSolve(drawn).step(model, RowTerm(UNIT)).change)


@kernel
def _error_model(norm: float, n: float, p: float) -> ErrorModel:
    """From the norm of the residuals."""
    deviation = norm / np.sqrt(n - p) if n > p else 0.0
    return ErrorModel(deviation, n, n - p, n - p, deviation, 0.0)


@kernel
def _fit_tables(block: Block, least_pivot: float) -> None:
    """The design is orthonormal, so a solve is one product. A second one takes up what rounding left."""
    for k in range(len(block.facts)):
        facts = block.facts[k]
        if facts.needs or facts.least_pivot < least_pivot:
            facts.needs = Stage.PREPARE.value
            continue
        table, rows, models = unpack(block, k)
        step = models.other
        copy(table.y, rows.residuals)
        for _ in range(2):
            for i in range(len(table.y)):
                rows.scores[i] = table.counts[i] * rows.residuals[i]
            project(table.Z, rows.scores, step)
            for j in range(len(step)):
                models.fit[j] += step[j] / table.total
            fill_residuals(table, models.fit, rows.residuals)
        squares = 0.0
        for i in range(len(table.y)):
            squares += table.counts[i] * rows.residuals[i] ** 2
            rows.scores[i] = rows.residuals[i]
            rows.weights[i] = rows.curvatures[i] = rows.trust[i] = 1.0
            rows.outliers[i] = 0.0
        record_errors(facts, _error_model(np.sqrt(squares), table.total, float(len(step))))
        facts.scale = facts.noise
        facts.n_iter = 2


def _cancels(solve: WeightedSolve, model: np.ndarray, factor: Factor) -> bool:
    """Whether rounding in the gradient, whose terms cancel at the solution, could show in the model."""
    if not (solve.gram.size and len(factor.columns)):
        return False
    problem = solve.problem
    norms = np.sqrt(solve.gram.diagonal()[factor.columns])
    inflation = np.square(factor.root * norms[:, None]).sum(axis=1).max()
    noise = np.finfo(np.float64).eps * weighted_norm(solve.residuals, problem.counts) / problem.total**0.5
    largest = np.abs(model[factor.columns] * norms).max()
    return bool(_MILD_INFLATION < inflation < np.inf and inflation * noise > _TOLERATED_ERROR * largest)


def _precise_correction(solve: WeightedSolve, model: np.ndarray, factor: Factor) -> np.ndarray:
    """One more step, from a gradient in extended precision. It overwrites the solve's residuals."""
    problem = solve.problem
    pulls = problem.residuals(model, solve.residuals)
    if problem.counts is not None:
        pulls *= problem.counts
        pulls[problem.counts == 0] = 0.0  # an absent row may hold NaN
    return factor.solve(problem.rows.precise_gradient(problem.frame, pulls).sum(axis=0)).change
