"""The choice between the plain model and the mixture. A background must earn its place.

On real tables a histogram can always gain likelihood by mending the shape of the noise. It then shares its rows with
the model, so the gain must exceed the entropy of the rows' memberships, beside the BIC's price. That is the integrated
classification likelihood (Biernacki, Celeux and Govaert, 2000).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, entr, logit

from ...._iterate.driver import Driver
from ..._engine.fit import as_steps
from ..._inference.basis import where_present
from ..._linalg.weighted_solve import WeightedSolve
from ..._model.problem import Problem
from ..rows import describe, linear_predictors
from ..terms.densities import BIN, LOG_DENSITY, N_BANDS, N_BINS, POSTERIOR
from ..terms.families import HALF_DEVIANCE
from ..terms.links import MEAN
from .mixture import Law, Mixture
from .starts import Start, linked_start

ORDINARY = 2.0  # a half deviance, which is a deviance residual of 2
_TAX = 0.1  # on the background while its bins are chosen, so that it takes none that the model fits
_FEWEST_MEMBERS = 2.0  # of a bin with a background; a lone wild row needs none to be rejected
_DOUBTFUL_LABELS = 4.0  # for each parameter, as sum(mean * (1 - mean)), that must hold up a mixture of labels
_CHANCE = 0.01  # the level of the likelihood-ratio test, when rows are said to be corrupt
_BULGE = 5.0  # a background in a tail must hold this many times the rows that an honest one would
_MOST_STEPS = 100
_ROUGH = 0.1  # a tolerance, in standard errors
_FINE = 0.03


class Candidate(NamedTuple):
    """A local maximum of a mixture's likelihood."""

    objective: Mixture
    model: np.ndarray
    nuisance: np.ndarray
    loss: float

    @property
    def odds(self) -> np.ndarray:
        return self.objective.odds(self.nuisance)

    def described(self, problem: Problem, *fields: int) -> tuple[np.ndarray, ...]:
        eta = linear_predictors(problem, self.model)
        return describe(problem.y, problem.trials, eta, self.objective.term(self.nuisance), fields)

    def judged(self, problem: Problem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's probability of being an outlier, its half deviance over its dispersion, and its bin."""
        posteriors, halves, bins = self.described(problem, POSTERIOR, HALF_DEVIANCE, BIN)
        alpha = np.exp(self.objective.log_alpha(self.nuisance))
        if self.objective.law.likelihood.name == "gamma":
            halves /= alpha
        elif problem.trials is not None:
            halves /= 1 + alpha * (problem.trials - 1)
        doubts = where_present(problem, 1 - posteriors)
        return doubts, where_present(problem, np.fmin(halves, 1e300)), bins.astype(np.intp)

    def refitted(self, problem: Problem, tol: float = _FINE) -> "Candidate":
        return climb(problem, Mixture(self.objective.law, self.objective.bins), self.model, self.nuisance, tol)

    def with_bins(self, problem: Problem, is_used: np.ndarray) -> "Candidate":
        """Refitted without any tax, on some of its bins."""
        objective = Mixture(self.objective.law, self.objective.bins[is_used])
        return climb(problem, objective, self.model, np.append(self.nuisance[:2], self.nuisance[2:][is_used]), _FINE)


class Choice(NamedTuple):
    plain: Candidate
    mixed: Candidate
    price: float  # that the mixture must gain

    @property
    def gain(self) -> float:
        return self.plain.loss - self.mixed.loss

    @property
    def best(self) -> Candidate:
        return self.mixed if self.gain > self.price else self.plain

    @property
    def loss(self) -> float:
        """The best one's, with its price."""
        return min(self.plain.loss, self.mixed.loss + self.price)


def climb(problem: Problem, objective: Mixture, model: np.ndarray, nuisance: np.ndarray, tol: float) -> Candidate:
    descent = objective.descend(WeightedSolve(problem), model, tol, nuisance)
    fit = Driver(_MOST_STEPS).run(as_steps(descent)).state
    return Candidate(objective, fit.model, np.append(1.0, fit.shape), objective.last_loss)


def choose(problem: Problem, law: Law, trimmed: Start | None) -> Choice:
    """Fit the plain model, and the mixture: first with the tax, and then without it on the bins that remain."""
    start, log_alpha = linked_start(problem, law)
    plain = climb(problem, Mixture(law), start, np.array([1.0, log_alpha]), _ROUGH)
    sizes = np.bincount(plain.described(problem, BIN)[0].astype(np.intp), problem.counts, N_BINS)
    seen = np.flatnonzero(sizes)
    log_shares = np.log(sizes[seen] / problem.total)
    starts = [(plain.model, np.concatenate([plain.nuisance, log_shares + np.log(0.1)]))]
    if trimmed is not None:  # the plain fit may have widened to cover the bad rows
        starts.append((trimmed.model, np.concatenate([[1.0, trimmed.log_alpha], log_shares + np.log(0.4)])))
    tax = 0.0 if law.has_labels else _TAX
    taxed = min((climb(problem, Mixture(law, seen, tax), *each, _ROUGH) for each in starts), key=lambda each: each.loss)
    is_used = problem.total * taxed.odds[seen] / (1 + taxed.odds.sum()) > _FEWEST_MEMBERS
    if not is_used.any():
        return Choice(plain, plain, np.inf)
    mixed = taxed.with_bins(problem, is_used)
    if law.has_labels and not n_doubtful(problem, mixed) > _DOUBTFUL_LABELS * problem.n_params:
        return Choice(plain, plain, np.inf)  # it has only traded a slope for a step
    copies = n_copies(problem, mixed, mixed.judged(problem)[0])
    n_bins = len(mixed.objective.bins)
    price = chdtri(n_bins, _CHANCE) if law.is_stated else n_bins * np.log(problem.total / copies)
    return Choice(plain, mixed, copies * price / 2)


def strictly(problem: Problem, choice: Choice) -> Choice:
    """Unless rows are said to be corrupt, add the entropy to the price, and refuse a background of ordinary rows.

    One that takes a heavy tail has only mended the shape of the noise. A y at an end of its range is in no tail.
    """
    law = choice.plain.objective.law
    if law.is_stated or not choice.gain > 0:
        return choice
    if law.has_labels:  # a steep curve between two plateaus has little entropy too, so nothing tells flips from misfit
        return choice._replace(price=np.inf)
    mixed = _without_idle_bins(problem, choice.mixed)
    doubts, halves, _ = mixed.judged(problem)
    at_end = (problem.y == 0) | ((problem.y == 1) & law.likelihood.is_binomial)
    limits = np.where(at_end, ORDINARY, end_of_tail(problem, law, halves, _BULGE))
    if not (len(mixed.objective.bins) and problem.counted(doubts) @ np.where(halves >= limits, 1, -1) > 0):
        return choice._replace(price=np.inf)
    price = choice.price * len(mixed.objective.bins) / len(choice.mixed.objective.bins)
    return Choice(choice.plain, mixed, price + problem.counted(entr(doubts) + entr(1 - doubts)).sum())


def end_of_tail(problem: Problem, law: Law, halves: np.ndarray, excess: float) -> float:
    """The half deviance from which rows are far more frequent than a power law through the milder ones allows.

    Honest noise is often heavier than its family. The law is fitted to the two octaves under the level that the
    family all but rules out, errs on the heavy side by a standard error, and is no heavier than one without a mean.
    """
    level = -law.least_log_odds
    rows = np.flatnonzero(halves > level / 4)
    rows = rows[np.argsort(halves[rows])]
    ordered = halves[rows]
    sums = np.append(0, np.cumsum(problem.counted(halves > 0)[rows]))

    def in_octave(lowest: np.ndarray | float) -> np.ndarray:
        return np.asarray(sums[np.searchsorted(ordered, 2 * lowest)] - sums[np.searchsorted(ordered, lowest)])

    last = in_octave(level / 2) + 1
    decay = min((last + last**0.5) / (in_octave(level / 4) + 2), 0.5)
    ends = ordered[ordered > level / 2]
    expected = last * decay ** np.log2(2 * ends / level)
    return float(ends[in_octave(ends) > excess * expected].min(initial=np.inf))


def _without_idle_bins(problem: Problem, mixed: Candidate) -> Candidate:
    """Drop the bins that do not earn their own entropy, lest they mend misfit on the credit of gross outliers.

    A row whose probability of being an outlier is p gains -log(1 - p) - p. Less its entropy, that is p (logit(p) - 1).
    """
    while len(bins := mixed.objective.bins):
        doubts, _, codes = mixed.judged(problem)
        doubts = doubts.clip(1e-12, 1 - 1e-12)
        is_used = np.bincount(codes, problem.counted(doubts * (logit(doubts) - 1)), N_BINS)[bins] > 0
        if is_used.all():
            break
        mixed = mixed.with_bins(problem, is_used)
    return mixed


def n_copies(problem: Problem, fit: Candidate, doubts: np.ndarray) -> float:
    """How often a row is repeated, among the rejected rows or the others, whichever is less. Copies are no evidence."""
    present = problem.counted(np.ones_like(doubts)) > 0
    rows = (linear_predictors(problem, fit.model) + 1j * problem.y)[present]
    _, codes, sizes = np.unique(rows, return_inverse=True, return_counts=True)
    return float(min(np.average(sizes[codes], weights=each[present] + 1e-12) for each in (doubts, 1 - doubts)))


def n_doubtful(problem: Problem, candidate: Candidate) -> float:
    """How much the two labels overlap among the rows that a fit keeps; 0 under separation."""
    weights, means = candidate.described(problem, POSTERIOR, MEAN)
    return float(np.nansum(problem.counted(weights * means * (1 - means))))


def harms(problem: Problem, candidate: Candidate) -> np.ndarray:
    """By how much, in log density, the histogram of all y predicts each row better than the model does."""
    densities, codes = candidate.described(problem, LOG_DENSITY, BIN)
    bins = codes.astype(np.intp)
    logs = (np.log(np.bincount(bins, minlength=N_BINS) / len(bins)) - candidate.objective.law.log_sizes)[bins]
    if problem.trials is not None:  # a band's share is spread over its outcomes
        logs -= np.log(np.maximum(problem.trials / N_BANDS, 1)) * ((problem.y > 0) & (problem.y < 1))
    return np.where(densities > -np.inf, logs - densities, np.inf)
