"""The choice between the plain model and its mixture with a background.

On real tables a histogram can always gain likelihood by mending the shape of the noise. It then shares its rows with
the model, so the gain must exceed the entropy of the rows' memberships, beside the BIC's penalty. That is the
integrated classification likelihood (Biernacki, Celeux and Govaert, 2000).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, entr, logit

from ..._model.problem import Problem
from ..rows import linear_predictors
from ..terms.densities import N_BINS
from .mixture import GLMMixture, MixtureLoss, MixtureSpec, fit_mixture
from .starts import first_log_alpha, linked_start, present_rows

ORDINARY = 2.0  # a half deviance, which is a deviance residual of 2
# These were chosen on the accuracy suite.
_BACKGROUND_PENALTY = 0.1  # while the bins are chosen, so that the background takes none that the model fits
_LEAST_OVERLAP = 4.0  # of the labels, for each parameter; with less, a mixture has only traded a slope for a step
_TAIL_EXCESS = 5.0  # a background in a tail must hold this many times the rows that the inliers' tail would


class FitPair(NamedTuple):
    plain: GLMMixture
    mixed: GLMMixture
    penalty: float  # that the mixture's gain in log-likelihood must exceed

    @property
    def gain(self) -> float:
        return self.plain.loss - self.mixed.loss

    @property
    def best(self) -> GLMMixture:
        return self.mixed if self.gain > self.penalty else self.plain

    @property
    def loss(self) -> float:
        """The best one's, with its penalty."""
        return min(self.plain.loss, self.mixed.loss + self.penalty)


def compare(problem: Problem, spec: MixtureSpec, trimmed: np.ndarray | None) -> FitPair:
    """Fit the plain model and the mixture. The penalty is the BIC's; if rows are said to be corrupt, a test's at 1%."""
    tol = 0.1
    start = linked_start(problem, spec)
    plain = fit_mixture(problem, MixtureLoss(spec), start, first_log_alpha(problem, spec.family, start), tol)

    # The background starts as the histogram of all y, at odds of 0.1; or of 0.4 beside the trimmed start.
    sizes = np.bincount(plain.posterior(problem).bins, problem.counts, N_BINS)
    seen = np.flatnonzero(sizes)
    starts = [(plain.model, plain.nuisance[1], 0.1)]
    if trimmed is not None:  # the plain fit may have widened to cover the bad rows
        starts.append((trimmed, first_log_alpha(problem, spec.family, trimmed), 0.4))
    fits = []
    for model, log_alpha, odds in starts:
        objective = MixtureLoss(spec, seen, 0.0 if spec.has_labels else _BACKGROUND_PENALTY)
        fits.append(
            fit_mixture(
                problem, objective, model, np.append(log_alpha, np.log(odds * sizes[seen] / problem.total)), tol
            )
        )
    mixed = min(fits, key=lambda each: each.loss)

    is_used = problem.total * mixed.shares > 2  # a lone wild row needs no background to be rejected
    if not is_used.any():
        return FitPair(plain, plain, np.inf)
    mixed = mixed.refitted(problem, is_used)
    if spec.has_labels and not label_overlap(problem, mixed) > _LEAST_OVERLAP * problem.n_params:
        return FitPair(plain, plain, np.inf)
    copies = n_copies(problem, mixed, mixed.posterior(problem).outlying)
    critical = chdtri(len(mixed.bins), 0.01) if spec.is_stated else len(mixed.bins) * np.log(problem.total / copies)
    return FitPair(plain, mixed, copies * critical / 2)


def with_entropy(problem: Problem, comparison: FitPair) -> FitPair:
    """Unless rows are said to be corrupt, add the entropy to the penalty, and refuse a background of ordinary rows.

    One that takes a heavy tail has only mended the shape of the noise. A y at an end of its range is in no tail.
    """
    spec = comparison.plain.spec
    if spec.is_stated or not comparison.gain > 0:
        return comparison
    if spec.has_labels:  # a steep curve between two plateaus has little entropy too, so nothing tells flips from misfit
        return comparison._replace(penalty=np.inf)
    mixed = _without_idle_bins(problem, comparison.mixed)
    outlying, halves, _ = mixed.posterior(problem)
    limits = np.where(spec.family.is_at_end(problem.y), ORDINARY, end_of_tail(problem, spec, halves, _TAIL_EXCESS))
    if not (len(mixed.bins) and problem.counted(outlying) @ np.where(halves >= limits, 1, -1) > 0):
        return comparison._replace(penalty=np.inf)
    penalty = comparison.penalty * len(mixed.bins) / len(comparison.mixed.bins)
    return FitPair(comparison.plain, mixed, penalty + problem.total_of(entr(outlying) + entr(1 - outlying)))


def end_of_tail(problem: Problem, spec: MixtureSpec, halves: np.ndarray, excess: float) -> float:
    """The half deviance from which rows are `excess` times as frequent as a power law through the milder ones allows.

    The inliers' noise is often heavier than its family. The law is fitted to the two octaves under the level that the
    family all but rules out, errs on the heavy side by a standard error, and is no heavier than one without a mean.
    """
    level = -spec.least_log_odds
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


def _without_idle_bins(problem: Problem, mixed: GLMMixture) -> GLMMixture:
    """Drop the bins that gain less than their own entropy. Gross outliers in other bins would otherwise carry them.

    A row whose probability of being an outlier is p gains -log(1 - p) - p. Less its entropy, that is p (logit(p) - 1).
    """
    while len(mixed.bins):
        outlying, _, bins = mixed.posterior(problem)
        p = outlying.clip(1e-12, 1 - 1e-12)
        is_used = np.bincount(bins, problem.counted(p * (logit(p) - 1)), N_BINS)[mixed.bins] > 0
        if is_used.all():
            break
        mixed = mixed.refitted(problem, is_used)
    return mixed


def n_copies(problem: Problem, fit: GLMMixture, outlying: np.ndarray) -> float:
    """How often a row is repeated, among the outliers or the inliers, whichever is less. Copies are no evidence."""
    present = present_rows(problem)
    rows = (linear_predictors(problem, fit.model) + 1j * problem.y)[present]
    _, codes, sizes = np.unique(rows, return_inverse=True, return_counts=True)
    return float(min(np.average(sizes[codes], weights=each[present] + 1e-12) for each in (outlying, 1 - outlying)))


def label_overlap(problem: Problem, fit: GLMMixture) -> float:
    """sum(mean * (1 - mean)) over the inliers. It is 0 under separation."""
    weights, means = fit.described(problem, "posteriors", "means")
    return float(np.nansum(problem.counted(weights * means * (1 - means))))
