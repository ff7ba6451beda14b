"""The likelihood of "the model, or else a histogram of y alone", and its local maxima.

A row's density is ``(f(y; mean, alpha) + odds[k] * g_k(y)) / (1 + sum(odds))``, where k is the bin of y, and g_k is
uniform in that bin. The histogram is called the background. Being a likelihood, it needs no term for consistency.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...._iterate.driver import Driver
from ...._stats.scales import NORMAL_MAD
from ....kernels._passes.row_terms import RowTerm
from ..._engine.fit import as_steps
from ..._inference.basis import where_present
from ..._inference.equations import Index
from ..._linalg.weighted_solve import WeightedSolve
from ..._model.problem import Problem
from ..families import FAMILIES, Family
from ..objective import LONGEST_LOG_STEP, LikelihoodObjective, renewed_log_alpha
from ..rows import describe, last_totals, linear_predictors
from ..terms.densities import N_BINS, SIDE
from ..terms.records import N_TOTALS

NO_BINS = np.empty(0, np.intp)
_UNSEEN_EXCESS = 1e-3  # of a typical row's variance over the family's; a smaller alpha is held there. A heuristic


class MixtureSpec(NamedTuple):
    """What all of a table's mixtures share: the inliers' family, the bins, and bounds on the parameters."""

    family: Family  # counts are negative binomial, so that overdispersion is not taken for outliers
    has_labels: bool  # whether y is binomial with single trials
    is_stated: bool  # whether the user says that some rows are corrupt
    is_penalised: bool  # whether the final fit is, so that separation does it no harm
    least_log_odds: float  # this much background rejects a lone wild row, and it vanishes as n grows
    log_alpha_range: tuple[float, float]
    centre: float = 0.0
    width: float = 1.0
    log_sizes: np.ndarray = np.zeros(N_BINS)  # of the bins: their whole numbers, or their widths in log(y)

    @property
    def most_odds(self) -> float:
        """The background may take half of the rows. Of labels it may take more, since half of its own are right."""
        return 4.0 if self.has_labels else 1.0


def mixture_spec(problem: Problem, family: Family, is_stated: bool, is_penalised: bool) -> MixtureSpec:
    """The bounds and the bins' widths are heuristics."""
    y = problem.sample.y
    has_labels = family.is_binomial and problem.trials is None
    least_log_odds = np.log(min(0.1 / problem.total, 1e-4))  # every bin may hold a tenth of a row
    if family.name == "poisson":
        family = FAMILIES["negative_binomial"]._replace(link_name=family.link_name)
    shared = family, has_labels, is_stated, is_penalised, least_log_odds
    if family.is_binomial:
        trials = 1.0 if problem.trials is None else np.median(problem.trials[problem.sample.indices])
        return MixtureSpec(*shared, (np.log(_UNSEEN_EXCESS / max(trials, 1.0)), 0.0))
    logs = np.log(y[y > 0]) if y.any() else np.zeros(1)
    width = float(np.clip(_mad(logs), 0.1, 0.7))  # so a central bin spans at most a factor of 2
    centre = float(np.median(logs)) - width / 2
    steps = np.arange(-SIDE, SIDE + 1.0).clip(0.5 - SIDE, SIDE - 0.5)
    edges = centre + width * steps / (1 - np.abs(steps) / SIDE)
    if family.name == "gamma":
        sizes = np.diff(edges)
        # A density could grow without limit on equal responses, so the more they tie, the wider it must be.
        distinct, repeats = np.unique(logs, return_counts=True)
        least = np.fmax(2 * np.log(_mad(distinct) * (repeats @ (repeats - 1)) / len(logs) ** 2), -30)
    else:
        sizes = np.diff(np.ceil(np.exp(edges.clip(None, 700)))).clip(1)
        least = np.log(_UNSEEN_EXCESS / max(np.median(y), 1.0))
    return MixtureSpec(*shared, (least, 5.0), centre, width, np.log(np.append(1, sizes)))


def _mad(values: np.ndarray) -> float:
    return float(np.median(np.abs(values - np.median(values)))) / NORMAL_MAD


class MixtureLoss(LikelihoodObjective):
    """Minus the log-likelihood, plus `penalty` times n log(1 + sum(odds)).

    The nuisance is a scale of 1, log(alpha), and the log odds of the `bins` that have a background. Without bins
    it is the plain model. It only weighs the rows, so it is never the final fit.
    """

    is_final = False

    def __init__(self, spec: MixtureSpec, bins: np.ndarray = NO_BINS, penalty: float = 0.0) -> None:
        super().__init__(spec.family)
        self.spec = spec
        self.bins = bins
        self.penalty = penalty
        self.alternates = len(bins) > 0 or not spec.has_labels
        self.last_loss = np.inf  # of the last model that the engine accepted
        self._odds = np.empty(0)  # in the last pass
        self._curvatures = np.zeros(2 + len(bins))

    def odds(self, nuisance: np.ndarray) -> np.ndarray:
        """For every bin."""
        odds = np.full(N_BINS, np.exp(self.spec.least_log_odds))
        if len(self.bins):
            chosen = np.exp(nuisance[2:].clip(self.spec.least_log_odds, 5.0))
            odds[self.bins] = chosen * min(self.spec.most_odds / chosen.sum(), 1.0)
        return odds

    def log_alpha(self, nuisance: np.ndarray) -> float:
        least, most = self.spec.log_alpha_range
        return float(min(max(nuisance[1], least), most))

    def term(self, nuisance: np.ndarray) -> RowTerm:
        spec = self.spec
        self._odds = self.odds(nuisance)
        heights = np.log(self._odds) - spec.log_sizes
        return spec.family.term(np.exp(self.log_alpha(nuisance)), (spec.centre, spec.width, *heights.tolist()))

    def loss(self, solve: WeightedSolve, model: np.ndarray) -> float:
        return float(last_totals(solve).loss + (1 + self.penalty) * solve.problem.total * np.log1p(self._odds.sum()))

    def renewed(self, solve: WeightedSolve, model: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        """Newton's step for alpha. For the odds EM's step, times the complete over the observed information."""
        totals = last_totals(solve)
        n = solve.problem.total
        self.last_loss = self.loss(solve, model)
        renewed = np.ones(len(nuisance))
        renewed[1] = renewed_log_alpha(totals, self.log_alpha(nuisance), *self.spec.log_alpha_range)
        self._curvatures[1] = abs(totals.alpha_curvature) / n
        if len(self.bins):
            members, squares = solve.totals[N_TOTALS:].reshape(N_BINS, 2).T
            n_inliers = max((1 + self.penalty) * n - members.sum(), 1e-3 * n)
            members = members[self.bins] + 1e-100
            squares = squares[self.bins] + 1e-200
            odds = self._odds[self.bins]
            em_step = np.log(members / (n_inliers * odds))
            longest = np.maximum(np.abs(em_step), LONGEST_LOG_STEP)
            renewed[2:] = np.log(odds) + (em_step * members / squares).clip(-longest, longest)
            renewed[2:] = np.log(self.odds(renewed)[self.bins])
            self._curvatures[2:] = squares / n
        return renewed

    def drift(self, nuisance: np.ndarray, renewed: np.ndarray) -> np.ndarray:
        used = np.concatenate([[1.0, self.log_alpha(nuisance)], np.log(self._odds[self.bins])])
        return (renewed - used) * np.sqrt(self._curvatures)


class Memberships(NamedTuple):
    """What a mixture makes of each row."""

    outlying: np.ndarray  # the posterior probability that it is an outlier
    half_deviances: np.ndarray  # over its dispersion
    bins: np.ndarray


class GLMMixture(NamedTuple):
    """A local maximum."""

    objective: MixtureLoss
    model: np.ndarray
    nuisance: np.ndarray
    loss: float

    @property
    def spec(self) -> MixtureSpec:
        return self.objective.spec

    @property
    def bins(self) -> np.ndarray:
        return self.objective.bins

    @property
    def alpha(self) -> float:
        return float(np.exp(self.objective.log_alpha(self.nuisance)))

    @property
    def shares(self) -> np.ndarray:
        """Of all rows, in the background of each of its bins."""
        odds = self.objective.odds(self.nuisance)
        return np.asarray(odds[self.bins] / (1 + odds.sum()))

    def described(self, problem: Problem, *fields: str) -> tuple[np.ndarray, ...]:
        eta = linear_predictors(problem, self.model)
        return describe(problem.y, problem.trials, eta, self.objective.term(self.nuisance), fields)

    def posterior(self, problem: Problem) -> Memberships:
        posteriors, halves, bins = self.described(problem, "posteriors", "half_deviances", "bins")
        if self.spec.family.name == "gamma":
            halves /= self.alpha
        elif problem.trials is not None:
            halves /= 1 + self.alpha * (problem.trials - 1)
        halves = where_present(problem, np.fmin(halves, 1e300))
        return Memberships(where_present(problem, 1 - posteriors), halves, bins.astype(np.intp))

    def refitted(self, problem: Problem, is_used: Index = slice(None), tol: float = 0.03) -> "GLMMixture":
        """Without any penalty, on these of its bins."""
        nuisance = np.append(self.nuisance[1], self.nuisance[2:][is_used])
        return fit_mixture(problem, MixtureLoss(self.spec, self.bins[is_used]), self.model, nuisance, tol)


def fit_mixture(problem: Problem, objective: MixtureLoss, model: np.ndarray, logs: ArrayLike, tol: float) -> GLMMixture:
    """`logs` are the first log(alpha) and log odds. `tol` is in standard errors."""
    descent = objective.descend(WeightedSolve(problem), model, tol, np.append(1.0, logs))
    fit = Driver(max_iter=100).run(as_steps(descent)).state
    return GLMMixture(objective, fit.model, np.append(1.0, fit.shape), objective.last_loss)
