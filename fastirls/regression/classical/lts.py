"""Least trimmed squares."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._ending import Flag
from ..._input.options import NanPolicy, Seed, check_flag, check_number
from ..._iterate.driver import Callback, Driver
from ..._stats.scales import magnitude_at, smallest_rows, weighted_norm
from ..._storage.dense import optional
from ...kernels._passes.row_terms import TRIMMED, RowTerm
from ...losses import Bisquare
from .._engine.fit import Descent, Fit, settle
from .._engine.levels import descend_by_levels, repair_levels
from .._engine.objective import Objective, ScaledLoss
from .._inference.equations import REFIT_TOLERANCE, Equations, Index, RowScores, Spread
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._inference.sandwich import infer
from .._linalg.weighted_solve import Step, WeightedSolve
from .._model.problem import Problem
from .._model.study import CovType, Options, WeightType
from .._pipeline.data import Data, Needs
from .._pipeline.method import Context, Method, checked_tolerance
from .._pipeline.stages import fit_regression
from .._report.groups import announce_ties
from .._sample.search import find_minima
from .._sample.table import Block
from .._starts.minima import search_sample
from .._starts.start import Start
from .lts_sample import (
    REWEIGHTING_CUT,
    error_model,
    fill_scores,
    fit_tables,
    gaussian_cutoff,
    n_untrimmed,
    raw_scale,
    reweighted_scale,
    start_tables,
)
from .panel import AbsorbedBisquare

_LONGEST = 8.0  # Newton's step is 7 plain ones when half of Gaussian noise is trimmed


def lts_regression(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    contamination: float | None = None,
    reweight: bool = True,
    max_iter: int = 500,
    tol: float | None = None,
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
) -> RegressionResult:
    """Least trimmed squares (Rousseeuw, 1984), with the objective of R's ``ltsReg``.

    It minimises the sum of the h smallest squared residuals, and then by default refits the rows within
    2.5 scales (R takes 2.24) by least squares. It withstands n - h corrupt rows, in X and in y. The minimum
    is sought, not proved: by `robust_regression`'s search, by up to 1,000 random subsets, and by
    exchanges of rows.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, max_iter, callback, progress, nan_policy, rng
        As in `robust_regression`.
    cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time
        As in `least_squares`.
    contamination : float, optional
        The share to trim, in [0, 0.5). By default the largest that is safe: h = (n + len(params) + 1) // 2.
    reweight : bool
        False returns the raw minimum, which is only 7% efficient at the default h and has no standard errors.
    tol : float, optional
        Stop when a step moves the fit by less than this many standard errors. By default 1e-12 when the
        search sees all rows, and 0.02 otherwise.

    Returns
    -------
    RegressionResult
        Its `weights` are 1 for the rows in the last solve, and `outliers` marks the rows beyond 3.75
        scales. `scale` is corrected for the trimming, taking the noise to be Gaussian.

    Examples
    --------
    >>> x = np.append(np.arange(12.0), [50, 51, 52])
    >>> y = np.append(1 + 2 * x[:12] + [0.1, -0.1, 0] * 4, [0, 0, 0])
    >>> fit = lts_regression(x, y, contamination=0.25)
    >>> fit.params.round(1), np.flatnonzero(fit.outliers)
    (array([1., 2.]), array([12, 13, 14]))
    """
    method: Method = TrimmedSquares(contamination, reweight, tol)
    if absorb is not None:
        if contamination is not None or not reweight:
            raise ValueError(
                "with absorb no share of the rows is trimmed, so contamination and reweight=False do not apply"
            )
        method = AbsorbedBisquare("lts_regression", "High-breakdown regression", Bisquare(), tol)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time)
    data = Data(method.needs, X, y, sample_weight, fit_intercept, nan_policy, rng, options)
    return fit_regression(method, data, Driver(max_iter, callback, "raise max_iter or tol", progress))


class TrimmedSquares(Method):
    title = "Least trimmed squares, reweighted"
    default_cov_type = "HC3"
    needs = Needs("lts_regression", resists_leverage=True)
    can_lose_levels = True
    has_one_scale = True

    def __init__(self, contamination: float | None, reweight: bool, tol: float | None) -> None:
        self._share = 0.5 if contamination is None else check_number("contamination", contamination, 0, 0.5)
        self._reweights = check_flag("reweight", reweight)
        self._tol = checked_tolerance(tol)

    def fit_sample(self, block: Block, context: Context) -> None:
        start_tables(block, find_minima(block, context.seed, 1), context.seed, self._share)
        fit_tables(block, self._share, self._reweights, 1e-12 if self._tol is None else self._tol, context.max_iter)

    def _n_kept(self, problem: Problem) -> float:
        return n_untrimmed(float(problem.total), problem.n_params, self._share)

    def _trimmed_norm(self, problem: Problem, residuals: np.ndarray) -> float:
        return weighted_norm(
            residuals, problem.counted(smallest_rows(residuals, problem.counts, self._n_kept(problem)))
        )

    def start(self, data: Data) -> Start:
        problem = data.screened.problem
        start = search_sample(data.screened, data.rng, functools.partial(start_tables, share=self._share))
        if start.finalists:
            start.model = min(
                start.model, *start.finalists, key=lambda model: self._trimmed_norm(problem, problem.residuals(model))
            )
        return start

    def refine(self, data: Data, start: Start) -> Descent:
        problem, far, _ = data.screened
        tol = self._tol if self._tol is not None else 1e-12 if problem.sample.is_whole else 0.02
        return self._descend(problem, start.model if start.other is None else start.other, tol, far)

    def _descend(self, problem: Problem, model: np.ndarray, tol: float, far: np.ndarray | None) -> Descent:
        """C-steps, and then least squares on the rows near the raw fit."""
        solve = WeightedSolve(problem)
        sizes = self._n_kept(problem), float(problem.total), problem.n_params
        raw = yield from descend_by_levels(solve, _TrimmedSum(problem, sizes[0]), model, tol, far)
        if raw.scale == 0:
            return raw
        raw = raw._replace(scale=raw_scale(self._trimmed_norm(problem, raw.residuals), *sizes))
        if not self._reweights:
            return raw
        cutoff = REWEIGHTING_CUT * raw.scale

        def refit(start: np.ndarray, _: Fit | None) -> Descent:
            yield from ()
            step = solve.step(start, RowTerm(TRIMMED, (cutoff, cutoff, 1.0)))
            inside = problem.counted(solve.weights)
            norm = weighted_norm(problem.residuals(start + step.change, solve.residuals), inside)
            scale = reweighted_scale(norm, float(inside.sum()), cutoff, *sizes)
            return Fit(start + step.change, solve.residuals, solve.weights, scale, step.factor)

        truncated = ScaledLoss.held(lambda scale: RowTerm(TRIMMED, (REWEIGHTING_CUT * scale, 0.0, 0.0)), raw.scale)
        return (yield from repair_levels(solve, truncated, refit, raw.model, far))

    def diagnose(self, data: Data, start: Start, fit: Fit, outliers: np.ndarray) -> Flag:
        return announce_ties(data.screened.problem, fit.residuals) if fit.scale > 0 else Flag.NONE

    def infer(self, data: Data, start: Start, fit: Fit) -> Inference | str:
        if not self._reweights:
            return "the raw trimmed fit is far from Gaussian in samples of any usual size; pass reweight=True"
        problem = data.screened.problem
        n_inside = problem.total_of(fit.weights)
        errors = error_model(float(fit.scale), n_inside, self._n_kept(problem), float(problem.total), problem.n_params)

        def row_scores(rows: Index) -> RowScores:
            scores, curvatures = np.empty((2, problem.rows.n))
            fill_scores(fit.residuals, fit.weights, optional(problem.counts), errors, scores, curvatures)
            return RowScores(scores[rows], fit.weights[rows], curvatures[rows])

        equations = Equations(
            self.title,
            fit.model,
            row_scores,
            fit.scale,
            "HC3",
            factor=fit.factor,
            rough_factor=fit.factor,
            refit=lambda drawn: settle(self._descend(drawn, fit.model, REFIT_TOLERANCE, None)),
            spread=Spread.of(fit, REWEIGHTING_CUT),
        )
        return infer(problem, equations.with_errors(errors))


class _TrimmedSum(Objective):
    """The scale is the largest residual that is kept, so a step is a C-step."""

    halves_steps = True
    is_smooth = False
    keeps_factor = True

    def __init__(self, problem: Problem, n_kept: float) -> None:
        self._problem = problem
        self._n_kept = n_kept
        self._cut = 0.0
        self._slack = 0.0
        self._share = 1.0
        self._may_tie = problem.rows.n <= len(problem.sample.y)  # among many rows, only once a step has shown it
        self._stretch = 1.0
        self._last: Step | None = None

    def term(self, nuisance: np.ndarray) -> RowTerm:
        return RowTerm(TRIMMED, (nuisance[0] - self._slack, nuisance[0] + self._slack, self._share))

    def renewed(self, solve: WeightedSolve, model: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        problem = self._problem
        cut = self._cut = magnitude_at(solve.residuals, problem.counts, self._n_kept)
        self._slack = min(16 * problem.rounding_level(model), cut / 2)
        if self._may_tie:  # rows that tie at the cut share the room that is left
            sizes = np.abs(solve.residuals)
            n_inside, n_reached = (problem.total_of(sizes <= cut + slack) for slack in (-self._slack, self._slack))
            self._share = (self._n_kept - n_inside) / (n_reached - n_inside) if n_reached > n_inside else 1.0
        return np.array([cut])

    def loss(self, solve: WeightedSolve, model: np.ndarray) -> float:
        problem = self._problem
        cut = self._cut
        kept = problem.counted(solve.weights)
        excess = float(kept.sum()) - self._n_kept  # rows at the cut, beyond the room for them
        self._may_tie |= excess > 1e-6
        return cut * max((weighted_norm(solve.residuals, kept) / cut) ** 2 - excess, 0.0) ** 0.5

    def stretch(self, solve: WeightedSolve, step: Step) -> float:
        """Many rows make the trimmed sum smooth, so that a secant finds the best length."""
        last = self._last
        self._last = step
        if last is not None and not self._problem.sample.is_whole:
            left = (solve.gradient / last.length) @ (last.change / last.length)  # the share of the slope that remains
            self._stretch = float(np.clip(self._stretch * (1 / (1 - left) if left < 1 else 2.0), 1, _LONGEST))
        return self._stretch

    def cutoff(self, fit: Fit) -> float:
        return REWEIGHTING_CUT * fit.scale / min(gaussian_cutoff(self._n_kept / self._problem.total), REWEIGHTING_CUT)
