"""The errors of a level whose noise is far larger than the scale of a redescending fit.

The fit keeps the few of its rows that lie together by chance, and the sandwich sees only how tight they are. In truth
the level's estimate is about their mode. Let the noise be r times half the reach of the loss. For a bisquare, the
variance is then about 1 + r**3 times that of the level's mean, until the mode's cube-root rate (Chernoff, 1964) caps
it.
"""

import numpy as np

from ..._stats.scales import CUT, NORMAL_MAD, magnitude_at
from .._engine.levels import discrete_columns, thin_directions
from .._model.problem import Problem
from .._sample.conclude import NOISY_LOSS
from .basis import column_sums
from .equations import Spread

_MODE_ERROR = 1.6  # in deviations, times the cube root of the rows; from simulations of 8 to 200 Gaussian rows
_MOST_LEVELS = 50  # each costs a pass


def noisy_levels_root(problem: Problem, spread: Spread, root: np.ndarray) -> np.ndarray:
    """Columns to add to a `root` of the covariance of params, for the levels that lose far more rows than most."""
    changes = []
    columns = _level_columns(problem)
    if len(columns) and _loses_unevenly(problem, columns, ~((sizes := np.abs(spread.standardised())) <= CUT)):
        counts = problem.copies()
        kept = np.where(sizes <= CUT, counts * (1 - 1e-4 * sizes**2), 0.0)  # the small term parts equal shares
        kept_gram = problem.rows.gram(problem.frame, kept)
        directions = thin_directions(problem, columns, kept_gram, kept.sum() / problem.total - NOISY_LOSS)
        if len(directions):
            models = np.array([problem.coordinates.to_model(column) for column in root.T])
        for direction in directions[:_MOST_LEVELS]:
            along = np.where(counts > 0, np.abs(problem.product(direction)), 0.0)
            members = counts * (along > along.max() / 2)
            n = float(members.sum())
            # The median of the level's valid rows, if it has the others' share of outliers.
            others = counts - members
            half = (others @ (sizes <= CUT) + 1) / (others.sum() + 1) / 2
            usual = max(magnitude_at(sizes, problem.counts, half * problem.total), NORMAL_MAD)
            deviation, ratio = (
                magnitude_at(each, members, half * (n + 1)) / usual for each in (spread.residuals, sizes)
            )
            ratio /= spread.reach
            of_mode = _MODE_ERROR * (max(ratio, 1.0) / n) ** (1 / 3)
            error = deviation * min(np.sqrt((1 + (2 * ratio) ** 3) / n), of_mode, 1.0)  # one row alone would give 1
            shown = np.linalg.norm(models @ column_sums(problem, 1.0 * (members > 0)) / n / error)
            if shown < 1:
                changes.append(direction * error * np.sqrt(1 - shown**2) / along.max())
    return problem.coordinates.to_params(np.array(changes).reshape(-1, len(problem.free))).T


def _level_columns(problem: Problem) -> np.ndarray:
    """Dummies and contrasts. An interaction or an amount with many zeros marks no level, only its few largest rows."""
    columns = discrete_columns(problem) if problem.effects is None else np.empty(0, np.intp)
    sample = problem.sample
    ordered = sample.ordered[columns - 1]
    if (scaling := problem.study.scaling) is not None:
        ordered = np.sort(sample.X[:, columns - 1].T / scaling.roots[sample.indices])
    is_step = np.diff(ordered) > 1e-6 * (ordered[:, -1:] - ordered[:, :1])
    return columns[np.count_nonzero(is_step, axis=1) <= 2]


def _loses_unevenly(problem: Problem, columns: np.ndarray, lost: np.ndarray) -> bool:
    share = 1 - problem.share_of(lost)
    return share < 1 and len(thin_directions(problem, columns, problem.gram_without(lost), share - NOISY_LOSS)) > 0
