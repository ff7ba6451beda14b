"""Groups of rows that a fit must mention: rejected ones that are distinct, and equal responses."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from ..._ending import Flag, announce
from ..._stats.scales import middle_value
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame
from ...kernels._eigen import centred
from .._model.problem import Problem
from .._sample.groups import (
    FEWEST_ROWS,
    LEAST_ISOLATED_SHARE,
    LEAST_SHARE,
    classify_group,
    flattening_tie,
    group_distance,
)
from .._starts.leverage import sentinel_rows

_NEGLIGIBLE = 1e-10  # of a column's variance, left by the others


def warn_of_distinct_group(problem: Problem, rejected: np.ndarray, residuals: np.ndarray | None = None) -> bool:
    """Give the group's share and what sets it apart: its place in X, or its `residuals`. Returns whether it warned."""
    share = problem.share_of(rejected)
    if share < max(LEAST_ISOLATED_SHARE, FEWEST_ROWS / problem.total):
        return False
    sample = problem.sample
    codes = sentinel_rows(problem.on_sample())[0]  # their cause is plain
    rows: slice | np.ndarray = slice(None) if codes is None else np.flatnonzero(~codes)
    members = np.asarray(rejected[sample.indices[rows]])
    if members.all() or not members.any():
        return False
    misses = np.zeros(len(members)) if residuals is None else np.array(residuals[sample.indices[rows]])
    cells = sample.X[rows]
    distance, column = _place_in_x(cells, sample.ordered, members) if cells.size else (0.0, 0)
    is_apart, is_shifted = classify_group(
        distance, np.array(sample.y[rows]), misses, np.ones(len(misses)), 1.0 * members
    )

    traits = []
    if is_apart:
        traits.append(
            f"lie apart in X, most of all in {problem.describe(np.array([1 + column]))} (a median of "
            f"{middle_value(cells[members, column]):.4g}, against {middle_value(cells[~members, column]):.4g})"
        )
    if is_shifted:
        shift = middle_value(misses[members])
        traits.append(f"lie about {abs(shift):.3g} {'above' if shift > 0 else 'below'} the fit")
    if traits:
        announce(Flag.DISTINCT_GROUP, share=share, traits=", and ".join(traits))
    return bool(traits)


def _place_in_x(cells: np.ndarray, ordered: np.ndarray, members: np.ndarray) -> tuple[float, int]:
    """The members' `group_distance`, and the column that tells them best. Too few cells are clipped to hide a group."""
    rank = int(LEAST_ISOLATED_SHARE / 2 * ordered.shape[1])
    low = ordered[:, rank].copy()
    high = ordered[:, -1 - rank]
    rows = DenseRows(cells.clip(low, high))
    frame = Frame(low, 1 / np.where(high > low, high - low, 1.0))
    covariance = centred(rows.gram(frame, np.ones(rows.n)))[1]
    deviations = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
    links = rows.transposed_product(frame, (members - members.mean()) / rows.n)[1:] / deviations
    upper, pivots, rank, _ = lapack.dpstrf(covariance / deviations / deviations[:, None], tol=_NEGLIGIBLE)
    white = solve_triangular(upper[:rank, :rank], links[pivots[:rank] - 1], trans="T", check_finite=False)
    return group_distance(white @ white, members.mean(), rank, float(rows.n)), int(np.abs(links).argmax())


def announce_lost_levels(problem: Problem, outliers: np.ndarray) -> bool:
    """Name the levels in which the rejected rows gather, if they do. Returns whether it warned."""
    if (effects := problem.effects) is None:
        return False
    present = np.sign(problem.copies())
    share = float(present @ outliers) / problem.n_present
    if not max(LEAST_SHARE, FEWEST_ROWS / problem.n_present) <= share < 1:
        return False
    for labels in effects.factors:
        sizes, rejected = (np.bincount(labels.codes.clip(0), each) for each in (present, present * outliers))
        # Pearson's chi-squared exceeds its mean by the intraclass correlation for each further row of a level.
        # A correlation of 0.1, and four standard deviations, were chosen on the accuracy suite.
        n_levels = np.count_nonzero(sizes)
        excess = ((rejected - share * sizes) ** 2 / sizes.clip(1)).sum() / (share * (1 - share)) - n_levels
        if excess > 0.1 * (problem.n_present - n_levels) + 4 * (2 * n_levels) ** 0.5:
            lost = np.flatnonzero(rejected > (share + (rejected / sizes.clip(1)).max()) / 2 * sizes)
            names = ", ".join(repr(labels.levels[k]) for k in lost[np.argsort(-rejected[lost])[:5]])
            facts = {"n_lost": len(lost), "n_levels": n_levels, "factor": labels.name or "absorb", "levels": names}
            announce(Flag.DISTINCT_LEVELS, share=share, **facts)
            return True
    return False


def majority_tie(problem: Problem) -> dict[str, float] | None:
    """The share and the value of the equal responses, if they are most."""
    value = middle_value(problem.sample.y)
    if not 0.4 < np.mean(problem.sample.y == value) < 1:  # the sample spares most fits the pass
        return None
    share = problem.share_of(problem.y == value)
    return {"share": share, "value": value} if share > 0.5 else None


def announce_ties(problem: Problem, residuals: np.ndarray | None = None) -> Flag:
    """As `tie_flags` does for a table. Without `residuals`, only a majority counts."""
    if (tie := majority_tie(problem)) is not None:
        return announce(Flag.MOSTLY_TIED, **tie)
    if residuals is None:
        return Flag.NONE
    rows, counts = np.unique(problem.sample.indices, return_counts=True)
    value = flattening_tie(problem.y[rows], residuals[rows], counts.astype(np.float64), problem.n_params)
    return (
        Flag.NONE
        if np.isnan(value)
        else announce(Flag.FLATTENED, share=np.mean(problem.sample.y == value), value=value)
    )
