"""The search for a sparse model and its inliers, which `robust_sparse_regression` and `robust_lasso` share."""

from collections.abc import Iterable

import numpy as np
from scipy.special import entr

from ..._iterate.driver import Steps
from ..._stats.scales import CUT, densest_point, location_and_spread, magnitude_at, middle_value, weighted_norm
from .._engine.fit import Descent, Fit, distant_rows
from .._engine.inliers import mixture_at
from .._engine.levels import discrete_columns
from .._linalg.greedy_selection import Pursuit
from .._linalg.matrix_free import with_few_suspects
from .._linalg.weighted_solve import Factor
from .._model.problem import MOST_SEARCHED, Problem
from .._starts.minima import search_sample
from ..default.breakdown.check import screen_support
from .starts import (
    Chains,
    Splits,
    few_rows,
    inner_products,
    ordinary_rows,
    recovery_start,
    without_copies,
)

# Chosen on the accuracy suite's sparse regressions.
_MOST_NEAR = 0.2  # of the rejected rows, within twice the cut: tails that fall as 1 / r put half of them there
_FAR_TIGHTER = 2.5  # a ratio of scales
_GREEDY_STEPS = 4
_N_FOLLOWED = 2  # of a batch of starts
_LOOSE = 0.35  # a scale, over y's MAD
_BLIND = 1.1  # the same, for a fit that explains next to nothing
_MOST_ROUNDS = 3
_MANY_NEAR = 0.05  # of all rows
# An outlier's log size is uniform over 3 units, with either sign. This is less the Gaussian's own constant.
_OUTLIER_NATS = np.log(6 / (2 * np.pi) ** 0.5)


def search(
    problem: Problem, n_nonzero: int | None, far: np.ndarray | None, rng: np.random.Generator, recovers: bool = True
) -> Steps[Fit]:
    """Iterate from each start, and then from a robust search on the best one's columns while that helps.

    If it `recovers`, one start solves for the corruptions too. That is costly, and serves data with little noise.
    """
    selection = Selection(problem, n_nonzero)
    d = problem.rows.d
    fits = [(yield from selection.iterate(selection.plain_start(far)))]

    def follow(starts: Iterable[np.ndarray], n_followed: int) -> Steps[Fit]:
        for model in sorted(starts, key=selection.trimmed_bic)[:n_followed]:
            fits.append((yield from selection.iterate(model)))

    def tightest() -> Fit:
        return min(fits, key=lambda fit: selection.trimmed_bic(fit.model))

    if d <= MOST_SEARCHED and problem.total >= 3 * (d + 1):
        fits.append((yield from selection.iterate(_searched(problem, np.arange(d), rng))))
    if d > MOST_SEARCHED or problem.total < 10 * d:
        few = few_rows(problem.without(far), rng)
        products = inner_products(few)
        selection.reference = without_copies(few, products)
        chains = Chains(few, selection.least_t**2, rng)
        middle, spread = location_and_spread(few.y)
        splits = Splits(few)
        keys = [np.abs(few.y - middle), few.y, -few.y, products.diagonal(), -products.diagonal()]
        yield from follow(chains.from_parts([*keys, *splits.keys(np.arange(d))]), _N_FOLLOWED)
        model = tightest().model
        residuals = few.residuals(model)
        keys = [residuals, -residuals, *splits.keys(np.flatnonzero(model[1:]))]
        yield from follow(chains.from_parts(keys), 1)
        if _is_unconvincing(problem, tightest(), spread):
            yield from follow([recovery_start(few)] if recovers else [], 1)
            for _ in range(_MOST_ROUNDS):  # where outliers hide every column, a chain finds them only by luck
                yield from follow(chains.of_mixtures(), 2)
                if tightest().scale < _BLIND * spread:
                    break
    best = tightest()
    while len(support := np.flatnonzero(best.model[1:])) and best.scale > 0:
        fits.append((yield from selection.iterate(_searched(problem, support, rng))))
        if not selection.trimmed_bic(fits[-1].model) < selection.trimmed_bic(best.model) - 1:
            break
        best = fits[-1]
    likeliest = min(fits, key=selection.description_length)
    best = best if _rejects_outliers(problem, best, likeliest) else likeliest
    if (wider := _with_lost_levels(problem, best)) is not None:
        best = yield from selection.iterate(wider)
    yield best, True


def _with_lost_levels(problem: Problem, fit: Fit) -> np.ndarray | None:
    """The model with any dummy whose rows are all rejected, to save its cost, but agree on an effect."""
    counts = problem.copies()
    kept = counts * fit.weights
    entries = discrete_columns(problem)
    if not (len(entries) and 0 < kept.sum() < problem.total):
        return None
    means = problem.rows.transposed_product(problem.frame, kept) / kept.sum()
    squares = problem.rows.column_squares(problem.frame, kept) / kept.sum()
    is_lost = (squares - means**2 <= 1e-12 * squares) & (problem.free[0] | (means == 0))
    reach = CUT * max(fit.scale, problem.rounding_level(fit.model))
    others = counts * (1 - fit.weights)  # the outliers that no such level explains
    levels = []
    for j in entries[is_lost[entries] & (problem.survey.n_off_centre[entries - 1] > 2)]:
        column = problem.rows.column(j - 1)
        cells = (column - column[kept.argmax()]) * problem.frame.factor[j - 1]
        level = np.flatnonzero((cells != 0) & (counts > 0))
        if not len(level):  # its rows were screened out
            continue
        effect, agrees, votes = densest_point(
            fit.residuals[level] / cells[level], reach / abs(cells[level]), counts[level]
        )
        if 2 * votes > counts[level].sum() and others[level[agrees]].any():  # or it repeats an earlier column
            levels.append((j, effect, len(level)))
            others[level[agrees]] = 0.0
    share = max(others.sum() / (kept.sum() + others.sum()), 0.02)
    model = fit.model.copy()
    for j, effect, size in levels:
        if share**size * len(entries) < 0.05:  # or outliers may fill it by chance
            model[[0, j]] += effect * np.array([-means[j], 1])
    return None if np.array_equal(model, fit.model) else model


def _is_unconvincing(problem: Problem, fit: Fit, spread: float) -> bool:
    """Whether it explains little of y, or is tight only by cutting into the noise. Costlier starts may do better."""
    is_near = ~distant_rows(problem, fit, 2 * CUT * fit.scale)
    return bool(fit.scale > _LOOSE * spread or problem.counted(1 - fit.weights) @ is_near > _MANY_NEAR * problem.total)


def suspects(problem: Problem) -> Problem:
    """For finding far rows. A sparse model has few parameters, so that a majority of any table determines it."""
    problem = with_few_suspects(problem)
    return problem.with_freedom(1) if 2 * problem.n_params > problem.total else problem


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


class Selection:
    """Chooses the inliers for the columns, and the columns for the inliers, in turn."""

    def __init__(self, problem: Problem, n_nonzero: int | None) -> None:
        self.problem = problem
        self._n_nonzero = n_nonzero
        self._pursuit = Pursuit(problem)
        self._ends: dict[int, Fit] = {}  # by their choice of rows and columns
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
        for _ in range(_GREEDY_STEPS):
            scale = weighted_norm(problem.residuals(model), problem.counted(weights)) / problem.total**0.5
            model = model + self._pursuit.step(model, weights, int(problem.total) // 3, self.least_t * scale).change
        return model

    def trimmed_bic(self, model: np.ndarray) -> float:
        """The extended BIC, with a majority's largest residual for the scale. The lower the better."""
        reference = self.reference
        quantile = magnitude_at(reference.residuals(model), reference.counts, reference.with_support(model).majority)
        loss = np.log(max(quantile, 16 * reference.rounding_level(model)))
        return float(self.problem.total * loss + self._column_penalty * np.count_nonzero(model[1:]) / 2)

    def description_length(self, fit: Fit) -> float:
        """The extended BIC of all rows, in nats. It includes saying which are outliers, and how large."""
        problem = self.problem
        share = problem.share_of(fit.weights)
        scale = max(fit.scale, problem.rounding_level(fit.model))
        sizes = np.fmin(np.abs(fit.residuals) / scale, 1e100)
        losses = np.where(fit.weights > 0, sizes**2 / 2, np.log(sizes) + _OUTLIER_NATS)
        per_row = np.log(scale) + entr(share) + entr(max(1 - share, 0))
        columns = self._column_penalty * np.count_nonzero(fit.model[1:]) / 2
        return float(problem.total_of(losses) + problem.total * per_row + columns)

    def _alternate(self, model: np.ndarray, most: int, least_t: float) -> Descent:
        """Until a choice of rows and columns comes up again, or is where another start ended."""
        seen = set()
        fit = self._with_inliers(model)
        while True:
            model = fit.model + self._pursuit.step(fit.model, fit.weights, most, least_t * fit.scale).change
            fit = self._with_inliers(model)
            choice = hash((np.packbits(model != 0).tobytes(), np.packbits(fit.weights > 0).tobytes(), least_t))
            if choice in seen or choice in self._ends:
                return self._ends.setdefault(choice, fit)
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
