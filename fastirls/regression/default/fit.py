"""The default solver, and its part in each stage of the pipeline."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._ending import Flag, announce
from ..._input.options import NanPolicy, Seed, check_number
from ..._iterate.driver import Callback, Driver
from .._engine.fit import Descent, Fit, distant_rows, settle
from .._engine.levels import discrete_columns
from .._inference.equations import REFIT_TOLERANCE, Equations, Index, RowScores, Spread
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._inference.sandwich import infer
from .._model.problem import Problem
from .._model.study import CovType, Options, WeightType
from .._pipeline.data import Data, Needs
from .._pipeline.method import Context, Method, checked_tolerance
from .._pipeline.stages import fit_regression
from .._report.groups import announce_lost_levels, announce_ties, warn_of_distinct_group
from .._sample.table import Block, Facts
from .._starts.start import Start
from .._starts.whiten import WhitenedSample
from .absorbed.start import ABSORBED_TOLERANCE, absorbed_start
from .e_step import Tally, error_model, local_scales
from .evidence import is_doubtful, is_null, is_regained
from .noise import Noise, unit_width
from .refine import Description, MixtureObjective, compare_with_null, describe_rows, maximise, run_em
from .sample import Settings, fit_mixtures, mixture_flags
from .start import fit_to_sample, noise_in_units, read_start

_REACH = 4.0  # scales, beyond which outliers that gather near the fit take a row from Gaussian inliers


def robust_regression(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    contamination: float | None = None,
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
    """Linear regression that ignores up to almost half of the rows, with nothing to tune.

    It searches a sample for the model that fits a majority most tightly, and from there fits a mixture of inliers
    and outliers to all rows by EM. Inliers may have heavy tails, and noise that varies with the fitted value. Checks
    for clusters and bad leverage can overrule the likelihood. Outliers that overlap the others are rejected only if
    that clearly beats the fit that rejects nothing. So clean data give about the least-squares fit, and data without
    noise give the exact model.

    It assumes that more than ``(n + d + 1) / 2`` rows follow one linear model. The others may hold anything,
    in X and in y. The method is a heuristic, and can fail when the outliers are both very many and within a few
    standard deviations of the model. It warns if it rejects a distinct group, which may be valid. The cost is the
    search, which does not grow with n, and a few passes over X; or some dozens if the noise is far from Gaussian.

    Parameters
    ----------
    X : (n, d) or (n,) array or data frame
        At most 5,000 columns. float64 and float32 arrays are read in place, in any layout.
    y : (n,) or (n, 1) array
    sample_weight : (n,) array, optional
        Counts rows: 3 means three copies, and 0 means absent. Fractions are taken for a survey's weights,
        and error bars need a `weight_type`. A penalty always meets the weights as given.
    fit_intercept : bool
    contamination : float, optional
        States that up to this share of the rows, under 0.5, is corrupt. Outliers are then rejected even where a heavy
        or skewed tail would explain them. Nothing is trimmed: the share only says how many make a breakdown.
    cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time
        As in `least_squares`. Unasked, the errors are "HC3"; with `absorb` "HC1", and with `clusters` "CR2".
    max_iter : int
        The most reweighting steps on all rows.
    tol : float, optional
        Stop when a step moves the fit by less than this many standard errors. By default 1e-6 when the
        search sees all rows (up to 4,000, or more when X is wide), and 0.05 otherwise; with `absorb`, 0.001.
        A fit that converges slowly goes on to a 25th of that, but not under 1e-6.
    callback : function, optional
        Called as ``callback(iteration, params)`` after each step, counting from 1.
    progress : bool
        Show a tqdm bar that counts the steps. Needs the extra ``fastirls[progress]``.
    nan_policy : {"raise", "omit"}
        What to do with rows that hold NaN, infinite, masked or NA cells.
    rng : int, numpy.random.Generator or None
        Draws the sample and the search's starts. The default is fixed, so two calls agree to the bit.
        Pass None if an adversary could know that seed.

    Returns
    -------
    RegressionResult
        Its `weights` are each row's posterior probability of being an inlier. `outliers` marks those under 1/2,
        and any row over 6 local scales from the fit. `scale` is the root mean square of the inliers' residuals.

    Examples
    --------
    >>> rng = np.random.default_rng(1)
    >>> X = rng.standard_normal((1000, 2))
    >>> y = 5 + X @ [2, -3] + 0.1 * rng.standard_normal(1000)
    >>> y[:400] = -9999
    >>> fit = robust_regression(X, y)
    >>> fit.params.round(1), bool(fit.outliers[:400].all())
    (array([ 5.,  2., -3.]), True)
    """
    method = MixtureRegression(contamination, tol)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time).preferring_cr2()
    data = Data(method.needs, X, y, sample_weight, fit_intercept, nan_policy, rng, options)
    return fit_regression(method, data, Driver(max_iter, callback, "raise max_iter or tol", progress))


class MixtureRegression(Method):
    title = "Robust regression"
    default_cov_type = "HC3"
    needs = Needs("robust_regression", resident=True, resists_leverage=True)
    n_nuisances = len(Noise._fields)
    can_lose_levels = True

    def __init__(self, contamination: float | None, tol: float | None) -> None:
        self._contamination = None if contamination is None else check_number("contamination", contamination, 0, 0.5)
        self._tol = checked_tolerance(tol)
        self._described: tuple[Fit, Description] | None = None  # the last fit whose rows were described

    def _settings(self, max_iter: int) -> Settings:
        """For a sample that holds all rows. A stated contamination spares the mixture the test against the null fit."""
        tol = 1e-6 if self._tol is None else self._tol
        return Settings(tol / 4, max_iter, not self._contamination, self._most_outliers)

    @property
    def _most_outliers(self) -> float:
        return 1.0 if self._contamination is None else self._contamination

    def fit_sample(self, block: Block, context: Context) -> None:
        fit_mixtures(block, self._settings(context.max_iter), context.seed)

    def resume(self, sample: WhitenedSample) -> Start:
        return read_start(sample)

    def start(self, data: Data) -> Start:
        problem = data.screened.problem
        if problem.effects is not None:
            return absorbed_start(problem, problem.effects, data.rng)
        return fit_to_sample(data.screened, data.rng, self._settings(500) if problem.sample.is_whole else Settings())

    def refine(self, data: Data, start: Start) -> Descent:
        """EM on all rows, and then the test against the null fit, unless the sample held all rows and has had it."""
        problem = data.screened.problem
        is_sampled = not start.is_of_all_rows
        tol = ABSORBED_TOLERANCE if problem.effects is not None else 0.05 if is_sampled else 1e-6
        tol = tol if self._tol is None else self._tol
        for is_retry in (False, True):
            remaining = problem.without(start.left_out)
            fit = yield from maximise(remaining, start, data.screened.far, tol, data.rng)
            is_untested = is_sampled
            if not is_sampled and is_regained(remaining.residuals(start.model), fit.residuals, fit.scale).any():
                start.shift = None
                is_untested = not is_null(start.noise)
            if fit.scale > 0 and is_untested and not self._contamination:
                fit = fit._replace(weights=np.empty(0))  # the description reuses their memory
                sums = self._describe(remaining, start, fit).sums
                if is_doubtful(remaining.total, sums.n_inliers, sums.overlap):
                    yield fit, False
                    fit = yield from compare_with_null(remaining, fit, start, tol, data.rng)
            has_majority = self._describe(problem.without(start.left_out), start, fit).sums.n_kept > problem.total / 2
            if has_majority or is_retry or not is_sampled or problem.effects is not None:
                break
            # A majority of the sample was a minority of all rows. Search again, with a stricter bound.
            yield fit, False
            vars(start).update(vars(fit_to_sample(data.screened, data.rng, Settings(margin=5.0))))
        return fit

    def _describe(self, problem: Problem, start: Start, fit: Fit) -> Description:
        if self._described is None or self._described[0] is not fit:
            if fit.scale > 0:
                noise = MixtureObjective(start.noise, problem.total).noise_of(fit)
                fields = ("inlier", "z") if len(discrete_columns(problem)) else ("inlier",)  # z is for noisy levels
                rows = describe_rows(noise, problem.y, fit.residuals, problem.counts, *fields)
            else:
                n_exact = problem.total_of(fit.weights)
                rows = Description(fit.weights[None], distant_rows(problem, fit), Tally(n_exact, 0.0, n_exact, 0.0))
            self._described = fit, rows
        return self._described[1]

    def judge(self, data: Data, start: Start, fit: Fit) -> tuple[Fit, np.ndarray]:
        """The result's weights are the posterior probabilities, and its scale is the inliers' root mean square.

        The pipeline marks the rows that are left out.
        """
        problem = data.screened.problem.without(start.left_out)
        rows = self._describe(problem, start, fit)
        self._sums = rows.sums
        self._fields = rows.fields
        if fit.scale == 0:
            return fit, rows.outliers
        start.noise = MixtureObjective(start.noise, problem.total).noise_of(fit)
        scale = error_model(start.noise, rows.sums, problem.n_params).noise
        return fit._replace(
            weights=rows.fields[0].copy() if len(rows.fields) > 1 else rows.fields[0], scale=scale
        ), rows.outliers

    def diagnose(self, data: Data, start: Start, fit: Fit, outliers: np.ndarray) -> Flag:
        problem = data.screened.problem
        flags = Flag(
            mixture_flags(start.noise, start.other is not None, self._sums.n_kept, problem.total, self._most_outliers)
        )
        facts: dict[str, Any] = {"share": 1 - self._sums.n_kept / problem.total, "contamination": self._contamination}
        if start.other is not None:
            facts["params"] = np.array2string(problem.coordinates.to_params(start.other), precision=4, threshold=12)
        for flag in flags:
            announce(flag, solver=data.needs.solver, **facts)
        if fit.scale > 0:
            announce_ties(problem)
        is_open = fit.scale > 0 and not self._contamination and Flag.NO_MAJORITY not in flags
        if is_open and not announce_lost_levels(problem, outliers):
            warn_of_distinct_group(
                problem, outliers if start.left_out is None else outliers | start.left_out, fit.residuals
            )
        return flags

    def infer(self, data: Data, start: Start, fit: Fit) -> Inference | str:
        """That of an M-estimate whose psi is the residual times its weight, with the noise's model held."""
        problem = data.screened.problem.without(start.left_out)

        def row_scores(rows: Index) -> RowScores:
            residuals = fit.residuals[rows]
            if fit.scale == 0:
                return RowScores(np.zeros_like(residuals), fit.weights[rows])
            weights, curvatures = describe_rows(
                start.noise, problem.y[rows], residuals, None, "weights", "curvatures"
            ).fields
            return RowScores(np.where(weights > 0, weights * residuals, 0.0), weights, curvatures)

        equations = Equations(
            self.title,
            fit.model,
            row_scores,
            fit.scale,
            self.default_cov_type if problem.effects is None else "HC1",  # many levels put leverages out of reach
            rough_factor=fit.factor,
            shift=start.shift,
            spread=Spread(fit.residuals, lambda: self._fields[1], _REACH),
            refit=lambda drawn: settle(run_em(drawn, fit.model, start.noise, REFIT_TOLERANCE)),
        )
        if fit.scale == 0:
            return infer(problem, equations._replace(n_kept=self._sums.n_kept))
        inference = infer(problem, equations.with_errors(error_model(start.noise, self._sums, problem.n_params)))
        return inference if isinstance(inference, str) else inference._replace(**_noise_curve(start.noise))

    def prediction_fields(self, block: Block, facts: Facts) -> dict[str, Any]:
        return _noise_curve(noise_in_units(block, facts))


_KNOTS = np.sinh(np.linspace(-3.5, 3.5, 41))  # in widths from the centre


def _noise_curve(noise: Noise) -> dict[str, Any]:
    """For prediction intervals: the local scale at some fitted values."""
    knots = noise.centre + unit_width(noise) * _KNOTS
    return {"knots": knots, "local_scales": local_scales(noise, knots)}
