"""A sparse model and corrupted rows, found together."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from ..._input.options import NanPolicy, Seed, as_generator
from ..._iterate.driver import Callback, Driver, Steps
from ..._runtime.settings import entry_point
from ..._stats.scales import CUT, magnitude_at, middle_value, weighted_norm
from .._engine.fit import Descent, Fit, distant_rows
from .._engine.inliers import mixture_at
from .._inference.result import RegressionResult
from .._linalg.greedy_selection import Pursuit, checked_sparsity
from .._linalg.matrix_free import with_few_suspects
from .._linalg.weighted_solve import Factor
from .._model.problem import MOST_SEARCHED, Problem, prepare
from .._report.report import report
from .._starts.leverage import announced_sentinels, far_rows
from .._starts.minima import search_sample
from ..default.breakdown.check import screen_support
from .starts import (
    N_STEPS,
    concentration_starts,
    few_rows,
    inner_products,
    ordinary_rows,
    recovery_start,
    without_copies,
)

_LEAST_ROWS = 10
# Chosen on the accuracy suite's sparse regressions.
_MOST_NEAR = 0.2  # of the rejected rows, within twice the cut: tails that fall as 1 / r put half of them there
_FAR_TIGHTER = 2.5  # a ratio of scales
# An outlier's log size is uniform over 3 units, with either sign. This is less the Gaussian's own constant.
_OUTLIER_NATS = np.log(6 / (2 * np.pi) ** 0.5)
_NO_INFERENCE = "its columns were chosen on the same data, which intervals would ignore; refit them on new rows"


@entry_point
def robust_sparse_regression(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    n_nonzero: int | None = None,
    max_iter: int = 200,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> RegressionResult:
    """A sparse model when some rows are corrupted too, told neither count. X may be wider than tall.

    It chooses the inliers for the columns and the columns for the inliers in turn. A column stays if it lowers the
    extended BIC. The starts are a plain greedy fit, `robust_regression`'s search on tall data, and on
    wide data a sparse solution of ``X @ coef + corruptions = y`` and fits to parts of the rows. The tightest fit wins
    if the rows that it rejects stand apart, and otherwise the likeliest. Data without noise give the exact model.

    It is a heuristic. With fewer rows than columns it needs columns that are little correlated and several
    inliers for each non-zero, and survives about 30% of outliers. Responses with a flipped sign can defeat it
    at that share, without a warning. The start solves up to 600 equations at each step.

    Parameters
    ----------
    X, y, sample_weight, fit_intercept, max_iter, callback, progress, nan_policy, rng
        As in `robust_regression`, with any number of columns and at least 10 rows.
    n_nonzero : int, optional
        The number of coefficients that may differ from 0, not counting the intercept. By default it is estimated.

    Returns
    -------
    RegressionResult
        Its `weights` are 1 for the inliers and 0 for the `outliers`. It has no standard errors.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 300))
    >>> y = 3 * X[:, 7] - 2 * X[:, 41] + 0.1 * rng.standard_normal(100)
    >>> y[:10] += 20
    >>> fit = robust_sparse_regression(X, y)
    >>> np.flatnonzero(fit.coef), int(fit.outliers.sum())
    (array([ 7, 41]), 10)
    """
    driver = Driver(max_iter, callback, "raise max_iter", progress)
    generator = as_generator(rng)
    whole = prepare(X, y, sample_weight, fit_intercept, nan_policy, generator, penalised=True, matrix_free=True)
    if n_nonzero is not None:
        n_nonzero = checked_sparsity(n_nonzero, whole, whole.total // 2 + 1)
    if whole.n_present < _LEAST_ROWS:
        raise ValueError(f"telling a sparse model from corruption takes {_LEAST_ROWS} rows, not {whole.n_present}")
    suspects = with_few_suspects(whole)
    sentinels = announced_sentinels(suspects, "robust_sparse_regression")
    problem = whole.without(sentinels)

    steps = _steps(_Selection(problem, n_nonzero), far_rows(suspects), generator)
    fit, n_iter, converged = driver.run(steps, problem.params_of)
    return report(whole, fit, fit.weights == 0, n_iter, converged, _NO_INFERENCE, left_out=sentinels)


def _steps(selection: "_Selection", far: np.ndarray | None, rng: np.random.Generator) -> Steps[Fit]:
    """Iterate from each start, and then from a robust search on the best one's columns while that helps."""
    problem = selection.problem
    d = problem.rows.d
    fits = [(yield from selection.iterate(selection.plain_start(far)))]
    if d <= MOST_SEARCHED and problem.total >= 3 * (d + 1):
        fits.append((yield from selection.iterate(_searched(problem, np.arange(d), rng))))
    if d > MOST_SEARCHED or problem.total < 10 * d:
        few = few_rows(problem.without(far), rng)
        products = inner_products(few)
        selection.reference = without_copies(few, products)
        misfits = np.abs(few.y - middle_value(few.y))
        keys = [misfits, few.y, -few.y, products.diagonal(), -products.diagonal()]
        for model in recovery_start(few), *concentration_starts(few, keys, selection.least_t):
            fits.append((yield from selection.iterate(model)))
        residuals = few.residuals(min(fits, key=selection.trimmed_bic).model)
        for model in concentration_starts(few, [residuals, -residuals], selection.least_t):
            fits.append((yield from selection.iterate(model)))
    best = min(fits, key=selection.trimmed_bic)
    while len(support := np.flatnonzero(best.model[1:])) and best.scale > 0:
        fits.append((yield from selection.iterate(_searched(problem, support, rng))))
        if not selection.trimmed_bic(fits[-1]) < selection.trimmed_bic(best) - 1:
            break
        best = fits[-1]
    likeliest = min(fits, key=selection.description_length)
    yield best if _rejects_outliers(problem, best, likeliest) else likeliest, True


def _rejects_outliers(problem: Problem, tight: Fit, likeliest: Fit) -> bool:
    """Whether the rows that the tighter fit rejects are outliers, and no mere sign of a model that is not quite right.

    The likelihood alone would not do: bad leverage rows can make a loose fit to all rows the likeliest.
    """
    rejected = problem.counted(1 - tight.weights)
    is_near = ~distant_rows(problem, tight, 2 * CUT * tight.scale)
    if tight.scale == 0 or rejected @ is_near < _MOST_NEAR * rejected.sum():
        return True
    # A relation that only bends still predicts its rejected rows better than the median does.
    is_predicted = np.abs(tight.residuals) < np.abs(problem.y - middle_value(problem.sample.y))
    return bool(_FAR_TIGHTER * tight.scale < likeliest.scale and rejected @ is_predicted < rejected.sum() / 2)


class _Selection:
    """Chooses the inliers for the columns, and the columns for the inliers, in turn."""

    def __init__(self, problem: Problem, n_nonzero: int | None) -> None:
        self.problem = problem
        self._n_nonzero = n_nonzero
        self._pursuit = Pursuit(problem)
        self.reference = problem  # the rows on which fits are compared
        self._column_penalty = np.log(problem.total) + 2 * np.log(max(problem.rows.d, 1))  # in the extended BIC
        self.least_t = self._column_penalty**0.5

    def iterate(self, model: np.ndarray) -> Descent:
        most = max(int(self.problem.total) // 3, self._n_nonzero or 0)
        fit = yield from self._alternate(model, most, self.least_t)
        return fit if self._n_nonzero is None else (yield from self._alternate(fit.model, self._n_nonzero, 0.0))

    def plain_start(self, far: np.ndarray | None) -> np.ndarray:
        """A greedy least-squares fit that rejects nothing but wild rows."""
        problem = self.problem
        weights = 1.0 * (ordinary_rows(problem) if far is None else ordinary_rows(problem) & ~far)
        model = problem.flat_model()
        for _ in range(N_STEPS):
            scale = weighted_norm(problem.residuals(model), problem.counted(weights)) / problem.total**0.5
            model = model + self._pursuit.step(model, weights, int(problem.total) // 3, self.least_t * scale).change
        return model

    def trimmed_bic(self, fit: Fit) -> float:
        """The extended BIC, with a majority's largest residual for the scale. The lower the better."""
        reference = self.reference
        residuals = reference.residuals(fit.model)
        quantile = magnitude_at(residuals, reference.counts, reference.with_support(fit.model).majority)
        loss = np.log(max(quantile, 16 * reference.rounding_level(fit.model)))
        return float(self.problem.total * loss + self._column_penalty * np.count_nonzero(fit.model[1:]) / 2)

    def description_length(self, fit: Fit) -> float:
        """The extended BIC of all rows, in nats. It includes saying which are outliers, and how large."""
        problem = self.problem
        share = float(problem.counted(fit.weights).sum()) / problem.total
        scale = max(fit.scale, problem.rounding_level(fit.model))
        sizes = np.fmin(np.abs(fit.residuals) / scale, 1e100)
        losses = np.where(fit.weights > 0, sizes**2 / 2, np.log(sizes) + _OUTLIER_NATS)
        per_row = np.log(scale) + entr(share) + entr(max(1 - share, 0))
        columns = self._column_penalty * np.count_nonzero(fit.model[1:]) / 2
        return float(problem.counted(losses).sum() + problem.total * per_row + columns)

    def _alternate(self, model: np.ndarray, most: int, least_t: float) -> Descent:
        """Until a choice of rows and columns comes up again."""
        seen = set()
        fit = self._with_inliers(model)
        while True:
            model = fit.model + self._pursuit.step(fit.model, fit.weights, most, least_t * fit.scale).change
            fit = self._with_inliers(model)
            choice = hash((np.packbits(model != 0).tobytes(), np.packbits(fit.weights > 0).tobytes()))
            if choice in seen:
                return fit
            seen.add(choice)
            yield fit, False

    def _with_inliers(self, model: np.ndarray) -> Fit:
        problem = self.problem
        residuals = problem.residuals(model)
        mixture = mixture_at(problem.with_support(model), model, residuals)
        fit = Fit(model, residuals, np.empty(len(residuals)), mixture.scale, Factor.unknown(problem))
        fit.weights[:] = ~distant_rows(problem, fit, mixture.cutoff)
        return fit


def _searched(problem: Problem, support: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Where `robust_regression` would start on these columns alone."""
    screened = screen_support(problem, support, rng)
    first = int(problem.coordinates.fit_intercept)
    params = np.zeros(first + problem.rows.d)
    params[np.append(np.arange(first), first + support)] = screened.problem.coordinates.to_params(
        search_sample(screened, rng).model
    )
    return problem.coordinates.to_model(params)
