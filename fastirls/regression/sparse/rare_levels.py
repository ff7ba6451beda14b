"""Rare dummies whose coefficients have fitted outliers.

Where outliers fill most of a level, its coefficient takes them in, and the level's valid rows are rejected. But those
then lie on the wrong side, as far from the fit as the other outliers lie on theirs.
"""

import numpy as np

from ..._ending import Flag
from ..._stats.scales import CUT, middle_value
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


def with_levels_mended(problem: Problem, verdict: Verdict, model: np.ndarray, scale: float) -> Verdict:
    """Move each level by the outliers' usual residual, if its rows are then likelier to fall as they do."""
    counts = problem.counted(np.ones(problem.rows.n))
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
