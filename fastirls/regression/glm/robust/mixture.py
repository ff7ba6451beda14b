"""The likelihood of "the model, or else a histogram of y alone", as the engine's objective.

A row's density is ``(f(y; mean, alpha) + odds[k] * g_k(y)) / (1 + sum(odds))``, where k is the bin of y, and g_k is
uniform in that bin. Being a likelihood, it needs no term to make it consistent.
"""

from typing import NamedTuple

import numpy as np

from ...._stats.scales import NORMAL_MAD
from ....kernels._passes.row_terms import RowTerm
from ..._linalg.weighted_solve import WeightedSolve
from ..._model.problem import Problem
from ..families import FAMILIES, Likelihood
from ..objective import LONGEST_LOG_STEP, LikelihoodObjective, renewed_log_alpha
from ..terms import families
from ..terms.densities import N_BINS, SIDE
from ..terms.likelihood import TOTAL_ALPHA_CURVATURE, TOTAL_BINS, TOTAL_LOSS

NO_BINS = np.empty(0, np.intp)
# Of the central bins, in log(y); the widest spans a factor of 2.
_NARROWEST = 0.1
_WIDEST = 0.7
# That a bin without a background is still allowed.
_STRAY_ROWS = 0.1
_MOST_STRAY_ODDS = 1e-4
_UNSEEN_EXCESS = 1e-3  # of a typical row's variance over the family's; a smaller alpha is held there
_LEAST_LOG_ALPHA = -30.0
_MOST_LOG_ALPHA = 5.0
# For labels, half of the background agrees with the truth.
_MOST_ODDS = 1.0
_MOST_ODDS_OF_LABELS = 4.0


class Law(NamedTuple):
    """What all of a table's mixtures share: the density of its honest rows, and the bins."""

    likelihood: Likelihood  # counts are negative binomial, so that overdispersion is not taken for outliers
    has_labels: bool
    centre: float
    width: float
    log_sizes: np.ndarray  # of the bins: their whole numbers, or their widths in log(y)
    least_log_odds: float  # this much background rejects a lone wild row, and it vanishes as n grows
    least_log_alpha: float
    most_log_alpha: float
    is_stated: bool = False  # whether the user says that some rows are corrupt
    is_penalised: bool = False  # whether the final fit is, so that separation does it no harm

    @classmethod
    def of(cls, problem: Problem, likelihood: Likelihood) -> "Law":
        y = problem.sample.y
        least_log_odds = np.log(min(_STRAY_ROWS / problem.total, _MOST_STRAY_ODDS))
        if likelihood.is_binomial:
            trials = 1.0 if problem.trials is None else np.median(problem.trials[problem.sample.indices])
            least = np.log(_UNSEEN_EXCESS / max(trials, 1.0))
            return cls(likelihood, problem.trials is None, 0.0, 1.0, np.zeros(N_BINS), least_log_odds, least, 0.0)
        logs = np.log(y[y > 0]) if y.any() else np.zeros(1)
        middle = float(np.median(logs))
        width = float(np.clip(_spread(logs), _NARROWEST, _WIDEST))
        centre = middle - width / 2
        steps = np.arange(-SIDE, SIDE + 1.0).clip(0.5 - SIDE, SIDE - 0.5)
        edges = centre + width * steps / (1 - np.abs(steps) / SIDE)
        if likelihood.family.code == families.GAMMA:
            sizes = np.diff(edges)
            # A density could grow without limit on equal responses, so the more they tie, the wider it must be.
            distinct, repeats = np.unique(logs, return_counts=True)
            least = max(2 * np.log(_spread(distinct) * (repeats @ (repeats - 1)) / len(logs) ** 2), _LEAST_LOG_ALPHA)
        else:
            sizes = np.diff(np.ceil(np.exp(edges.clip(None, 700)))).clip(1)
            least = np.log(_UNSEEN_EXCESS / max(np.median(y), 1.0))
            likelihood = likelihood._replace(family=FAMILIES["negative_binomial"])
        return cls(
            likelihood, False, centre, width, np.log(np.append(1, sizes)), least_log_odds, least, _MOST_LOG_ALPHA
        )

    @property
    def most_odds(self) -> float:
        return _MOST_ODDS_OF_LABELS if self.has_labels else _MOST_ODDS


def _spread(values: np.ndarray) -> float:
    return float(np.median(np.abs(values - np.median(values)))) / NORMAL_MAD


class Mixture(LikelihoodObjective):
    """Minus the log-likelihood, plus `tax` times n log(1 + sum(odds)).

    The nuisance is a scale of 1, log(alpha), and the log odds of the `bins` that have a background. Without bins
    it is the plain model. It only weighs the rows, so it is never the final fit.
    """

    is_final = False

    def __init__(self, law: Law, bins: np.ndarray = NO_BINS, tax: float = 0.0) -> None:
        super().__init__(law.likelihood)
        self.law = law
        self.bins = bins
        self.tax = tax
        self.alternates = len(bins) > 0 or not law.has_labels
        self.last_loss = np.inf  # of the last model that the engine accepted
        # In the last pass.
        self._odds = np.empty(0)
        self._log_alpha = 0.0
        self._loss = 0.0
        self._curvatures = np.zeros(2 + len(bins))

    def odds(self, nuisance: np.ndarray) -> np.ndarray:
        """For every bin."""
        law = self.law
        odds = np.full(N_BINS, np.exp(law.least_log_odds))
        if len(self.bins):
            chosen = np.exp(nuisance[2:].clip(law.least_log_odds, 5.0))
            odds[self.bins] = chosen * min(law.most_odds / chosen.sum(), 1.0)
        return odds

    def log_alpha(self, nuisance: np.ndarray) -> float:
        return float(min(max(nuisance[1], self.law.least_log_alpha), self.law.most_log_alpha))

    def term(self, nuisance: np.ndarray) -> RowTerm:
        law = self.law
        odds = self.odds(nuisance)
        self._log_alpha = self.log_alpha(nuisance)
        self._odds = odds
        heights = np.log(odds) - law.log_sizes
        return law.likelihood.term(float(np.exp(self._log_alpha)), (law.centre, law.width, *heights.tolist()))

    def loss(self, solve: WeightedSolve, model: np.ndarray) -> float:
        self._loss = float(solve.totals[TOTAL_LOSS] + (1 + self.tax) * solve.problem.total * np.log1p(self._odds.sum()))
        return self._loss

    def renewed(self, solve: WeightedSolve, model: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        """Newton's step for alpha. For the odds EM's step, lengthened by the information that doubt takes away."""
        law = self.law
        totals = solve.totals
        total = solve.problem.total
        self.last_loss = self._loss
        renewed = np.ones(len(nuisance))
        renewed[1] = renewed_log_alpha(totals, self.log_alpha(nuisance), law.least_log_alpha, law.most_log_alpha)
        self._curvatures[1] = abs(totals[TOTAL_ALPHA_CURVATURE]) / total
        if len(self.bins):
            members, squares = totals[TOTAL_BINS:].reshape(N_BINS, 2).T
            honest = max((1 + self.tax) * total - members.sum(), 1e-3 * total)
            members = members[self.bins] + 1e-100
            squares = squares[self.bins] + 1e-200
            odds = self._odds[self.bins]
            em_step = np.log(members / (honest * odds))
            longest = np.maximum(np.abs(em_step), LONGEST_LOG_STEP)
            renewed[2:] = np.log(odds) + (em_step * members / squares).clip(-longest, longest)
            renewed[1], renewed[2:] = self.log_alpha(renewed), np.log(self.odds(renewed)[self.bins])
            self._curvatures[2:] = squares / total
        return renewed

    def drift(self, nuisance: np.ndarray, renewed: np.ndarray) -> np.ndarray:
        used = np.concatenate([[1.0, self.log_alpha(nuisance)], np.log(self._odds[self.bins])])
        return (renewed - used) * np.sqrt(self._curvatures)
