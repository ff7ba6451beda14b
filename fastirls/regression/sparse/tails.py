"""Rejected rows that may be the tail of a skewed y. The numbers in this file were chosen on the accuracy suite.

A fit to the other rows cannot predict them, and so confirms its own choice. Fits with and without them must compete.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import boxcox, entr

from ..._stats.scales import magnitude_at, median_magnitude, middle_value
from ..._stats.valleys import groups_at_ends
from .._model.problem import Problem
from ..default.noise import GROSS
from .path import Path

GAP = 3.0  # a ratio of neighbours among sorted sizes

_FEWEST_TAIL = 5  # rows
_TAIL_START = 10.0  # held-out errors, within which a tenth of a tail lies
_PREDICTED = 0.3  # of a tail; clean public tables have over 0.4, and a wrong X under 0.25
_LEAST_TAIL = 0.03  # of the rows
_GAUSSIAN = (np.log(2 * np.pi) + 1) / 2  # the entropy of a standard one
_OFFSETS = {0.5: 0.02, 0.0: 0.2}  # for each power, in median heights; they keep its slope finite at the lowest y
_PRIOR_ROWS = 2  # outliers whose log sizes have a variance of 1, since a few may be alike by chance
_EXPLAINED = 0.3  # of the variance
_APART = 2.0  # standard deviations
_FORETOLD = 0.9  # a ratio of the shares of log(y)'s variance that are not explained


def before_gap(sizes: np.ndarray, scale: float) -> np.ndarray:
    """A mask of the sizes that no gap parts from the noise."""
    ordered = np.sort(np.maximum(sizes, GROSS * scale))
    is_last = np.append(~(ordered[1:] <= GAP * ordered[:-1]), True)
    return np.asarray(sizes <= ordered[is_last.argmax()])


def trails(misses: np.ndarray, scale: float) -> bool:
    """Whether these residuals run from near the cut to far beyond it, as a tail does."""
    if len(misses) < _FEWEST_TAIL:
        return False
    near, far = np.quantile(np.abs(misses), [0.1, 0.9], method="nearest")
    return bool(near < min(_TAIL_START * scale, far / 2))


def beats_median(problem: Problem, residuals: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the fit does so on many of these rows, as on a tail. On flipped signs or a wrong X it does not."""
    is_nearer = np.abs(residuals[rows]) < np.abs(problem.y[rows] - middle_value(problem.sample.y))
    return bool(is_nearer.mean() > _PREDICTED)


def censored_rows(path: Path) -> np.ndarray:
    """A mask of the rows that share the kept rows' lowest or highest y, and that the fit puts beyond it."""
    y = path.problem.y
    residuals = path.held_out_residuals()
    return np.asarray(((y == y[path.kept].min()) & (residuals > 0)) | ((y == y[path.kept].max()) & (residuals < 0)))


def may_be_tail(path: Path, rows: np.ndarray) -> bool:
    """Whether these rejected rows are enough to matter, and start near the cut."""
    if path.is_exact or path.votes @ rows < max(_FEWEST_TAIL, _LEAST_TAIL * path.votes.sum()):
        return False
    return bool(np.abs(path.held_out_residuals()[rows]).min() < _TAIL_START * path.best.error)


def likeliest_rows(path: Path, disputed: np.ndarray, penalty: float, needs_skew: bool = False) -> np.ndarray:
    """The path's rows, and as many of the nearest quarters of the disputed as make the held-out residuals likeliest.

    Those are of a root of y, if its own rows prefer that (Box and Cox, 1964). A logarithm would hide a misplaced
    decimal point, so it only competes for the whole tail, and only if X explains more of it with that than without.
    Each outlier pays the `penalty`, in nats. With `needs_skew`, no row returns unless the root is preferred.
    """
    rows = path.kept | disputed
    votes = path.votes * rows
    y = path.problem.y
    is_left_skewed = 2 * votes @ (y > np.average(y[rows], weights=votes[rows])) > votes.sum()
    heights = np.where(rows, np.abs(y - (y[rows].max() if is_left_skewed else y[rows].min())), 0.0)

    def cost(fit: _Transformed) -> float:
        return _negative_log_likelihood(fit.path, votes, penalty) - float(votes @ fit.log_slopes)

    plain = _Transformed(path, np.zeros(len(y)))
    narrow = min(plain, _transformed(path, heights, 0.5), key=cost)
    if needs_skew and narrow is plain:
        return path.kept
    sizes = np.abs(narrow.path.held_out_residuals())
    cuts = {magnitude_at(sizes, votes * disputed, share * votes @ disputed) for share in (0.25, 0.5, 0.75, 1 - 1e-9)}
    fits = [narrow.on(path.kept | (disputed & (sizes <= cut))) for cut in sorted(cuts)]
    if narrow is not plain:
        logs = _transformed(path, heights, 0.0)
        whole = logs.on(rows)
        if 1 - whole.path.explained < _FORETOLD * (1 - logs.path.explained):
            fits.append(whole)
    # A root also draws in a group of shifted responses. X explains little of those, and a valley parts them.
    fits = [fit for fit in fits if narrow is plain or fit.path.explained > _EXPLAINED]
    return min([narrow, *(fit for fit in fits if not _has_group(fit.path))], key=cost).path.kept


def _has_group(path: Path) -> bool:
    scores = np.sort(path.best.held_out / (path.best.error or 1.0))
    return any(end.separation for end in groups_at_ends(scores, 0.1, _APART, _FEWEST_TAIL, len(scores) // 2))


class _Transformed(NamedTuple):
    path: Path  # of some function of y
    log_slopes: np.ndarray  # of that function, in each row

    def on(self, kept: np.ndarray) -> "_Transformed":
        return self._replace(path=self.path.refitted(kept))


def _transformed(path: Path, heights: np.ndarray, power: float) -> _Transformed:
    """The same rows' path for a Box-Cox power of y, which comes as its distance from the short end."""
    votes = path.votes * path.kept
    unit = median_magnitude(heights, votes, float(votes.sum())) or heights.max()
    levels = heights / unit + _OFFSETS[power]
    return _Transformed(path.refitted(path.kept, unit * boxcox(levels, power)), (power - 1) * np.log(levels))


def _negative_log_likelihood(path: Path, votes: np.ndarray, penalty: float) -> float:
    """Of the held-out residuals: Gaussian if kept, and otherwise log-normal in size."""
    total = votes @ path.kept * (_GAUSSIAN + np.log(path.best.error))
    if (rejected := (votes > 0) & ~path.kept).any():
        misses = path.held_out_residuals()[rejected]
        logs = np.log(np.abs(misses).clip(path.best.error))
        counts = votes[rejected]
        size = counts.sum()
        centre = counts @ logs / size
        variance = (counts @ (logs - centre) ** 2 + _PRIOR_ROWS) / (size + _PRIOR_ROWS)
        classes = np.array([votes @ path.kept, counts @ (misses > 0), counts @ (misses <= 0)])
        total += size * (centre + _GAUSSIAN + np.log(variance) / 2 + penalty)
        total += votes.sum() * entr(classes / votes.sum()).sum()
    return float(total)
