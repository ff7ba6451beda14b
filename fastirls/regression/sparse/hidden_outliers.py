"""Outliers that lie near the fit, but that the other outliers give away."""

import numpy as np

from ..._ending import Flag
from ..._stats.scales import CUT, middle_value
from .._engine.fit import Fit
from .._engine.levels import discrete_columns
from .._model.problem import Problem
from ..default.verdict import Verdict

# Heuristics.
_FEWEST_OUTLIERS = 3  # outside the level, to show where outliers lie
_ALIKE = 0.75  # of those, within half of their median; the rows of a tail have no usual residual
_RARE = 0.25  # of the rows
_UNSEEN = 0.25  # rows, added to each class so that none is impossible
_FILLED = 5.0  # nats against a level having a share of outliers of its own, which is then any
_CLEAR = 2.0  # nats; a smaller lead is announced
_FEWEST_FLIPPED = 8  # rows
_ON_MIRROR = 1.2  # scales, for the median outlier; Gaussian noise gives 0.67
_FLIPPED = 1.0  # nats, by which the mirror image must explain a row better


def with_levels_mended(problem: Problem, verdict: Verdict, model: np.ndarray, scale: float) -> Verdict:
    """Move each level by the outliers' usual residual, if its rows are then likelier to fall as they do.

    Where outliers fill most of a rare level, its coefficient takes them in, and the level's valid rows are rejected.
    But those then lie on the wrong side, as far from the fit as the other outliers lie on theirs.
    """
    counts = problem.copies()
    kept = verdict.kept.copy()
    doubts = verdict.doubts
    entries = discrete_columns(problem)
    if counts @ ~kept <= _FEWEST_OUTLIERS or not len(entries := entries[model[entries] != 0]):
        return verdict
    residuals = problem.residuals(model)
    for entry in entries:
        cells = (problem.rows.column(entry - 1) - problem.frame.centre[entry - 1]) * problem.frame.factor[entry - 1]
        level = (cells != 0) & (counts > 0)
        others = residuals[~kept & ~level & (counts > 0)]
        if len(others) < _FEWEST_OUTLIERS or np.ptp(cells[level]) or counts @ level > _RARE * problem.total:
            continue
        # A row's class is its residual in multiples of the usual one, from -2 to 3. The move adds 1.
        usual = middle_value(others)
        if np.mean(np.rint(others / usual) == 1) < _ALIKE:
            continue
        classes = np.where(kept, 0, np.nan_to_num(np.rint(residuals / usual)).clip(-2, 2)).astype(np.intp) + 2
        log_rates = np.log(np.bincount(classes, counts * ~level, 6) + _UNSEEN)
        gains = level * counts * (log_rates[classes + 1] - log_rates[classes])
        gain = gains[~kept].sum() + max(gains[kept].sum(), -_FILLED - np.log(counts @ level))
        effect = model[entry] * cells[level][0]
        is_spared = np.mean(np.abs(others - effect) <= CUT * scale) > 0.5  # the move would leave the column nothing
        gain += is_spared * np.log(2 * problem.rows.d)  # what it costs to name a column and its sign
        if is_spared or (classes[level] == 1).any():
            doubts |= Flag.RIVAL_OUTLIERS * bool(abs(gain) < _CLEAR)
            kept[level] = classes[level] == 1 if gain > 0 else kept[level]
    return Verdict(kept, Flag(doubts))


def flipped_rows(problem: Problem, fit: Fit) -> np.ndarray:
    """A mask of the rows on the fit's mirror image, if its outliers lie there. At the crossing they pass for noise."""
    rejected = problem.counted(1 - fit.weights) > 0
    if np.count_nonzero(rejected) < _FEWEST_FLIPPED or not fit.scale > 0:
        return np.zeros_like(rejected)
    sums = 2 * problem.y - fit.residuals  # of the response and the fitted value
    misses, gaps = ((each - middle_value(each[rejected])) / fit.scale for each in (sums, fit.residuals))
    miss, spread = (middle_value(np.abs(each[rejected])) for each in (misses, gaps))
    share = problem.share_of(rejected)
    log_odds = ((fit.residuals / fit.scale) ** 2 - misses**2) / 2 + np.log(share / (1 - share))
    return np.asarray((log_odds > _FLIPPED) & (miss < min(_ON_MIRROR, spread / 2)))
