"""Rows that would predict each other, and so are held out together. Its numbers are heuristics."""

from typing import NamedTuple

import numpy as np

from ..._input.sampling import draw_rows
from ..._storage.rows import Frame
from .._model.problem import Problem

_FEWEST_COLUMNS = 10  # that vary; among fewer, rows are near by chance
# Fewer or larger groups are the cells of a design, and new rows will come from those same cells.
_FEWEST_SAMPLES = 15
_MOST_REPLICATES = 5
_N_PROJECTIONS = 16  # at random; they keep distances to about a fifth
_N_PROBES = 64  # rows
_GAP = 2.5  # the distance to the next sample, over that to the furthest replicate


class Replicates(NamedTuple):
    sizes: np.ndarray  # how many rows are held out with each, itself included
    samples: np.ndarray | None = None  # a code for each row, if its replicates are no exact copies


def find_replicates(problem: Problem, is_wide: bool) -> Replicates:
    """Only on wide data can a fit learn a sample's own noise from its near replicates."""
    samples = _near_replicates(problem) if is_wide else None
    if samples is None:
        return Replicates(_copies(problem))
    return Replicates(np.bincount(samples, problem.copies())[samples].clip(1), samples)


def _near_replicates(problem: Problem) -> np.ndarray | None:
    """If most rows have a few neighbours in X that are far nearer than all others, as repeated measurements do."""
    from scipy import sparse, spatial  # slow to import

    rng = np.random.default_rng(0)
    present = np.flatnonzero(problem.copies())
    ordered = problem.sample.ordered
    low, middle, high = ordered[:, np.array([1, 5, 9]) * ordered.shape[1] // 10].T
    n_varying = np.count_nonzero(high > low)
    if n_varying < _FEWEST_COLUMNS or len(present) < 2 * _FEWEST_SAMPLES:
        return None
    frame = Frame(middle, np.where(high > low, 1 / (high - low), 0.0))
    points = problem.rows.products(frame, rng.standard_normal((_N_PROJECTIONS, problem.rows.d + 1))).T[present]
    if not np.abs(points).max() < 1e100:
        return None
    tree = spatial.KDTree(points)
    probes = points[draw_rows(len(points), None, len(points), _N_PROBES, rng)]
    distances = tree.query(probes, _MOST_REPLICATES + 1)[0][:, 1:]
    is_gap = distances[:, 1:] > _GAP * distances[:, :-1] + 1e-9
    if np.count_nonzero(is_gap.any(axis=1)) <= len(probes) / 2:
        return None
    inner, outer = (np.median(each[is_gap]) for each in (distances[:, :-1], distances[:, 1:]))
    pairs = present[tree.query_pairs(max((inner * outer) ** 0.5, outer / 10), output_type="ndarray")]
    graph = sparse.coo_array((np.ones(len(pairs)), pairs.T), (problem.rows.n,) * 2)
    samples: np.ndarray = sparse.csgraph.connected_components(graph, directed=False)[1]
    sizes = np.bincount(samples[present])
    has_own_dummies = (
        problem.rows.d - n_varying > np.count_nonzero(sizes) / 2
    )  # they would never help a held-out sample
    is_replicated = np.count_nonzero(sizes) >= _FEWEST_SAMPLES and sizes.max() <= 2 * _MOST_REPLICATES
    return samples if is_replicated and not has_own_dummies else None


def _copies(problem: Problem) -> np.ndarray:
    """Their number for each row. Where rows with the same X have several responses, equal ones are no copies."""
    counts = problem.copies()
    present = np.flatnonzero(counts)
    reach = problem.survey.reach * problem.frame.factor
    generic = np.random.default_rng(0).uniform(1, 2, problem.rows.d) / np.where(reach > 0, reach, np.inf)
    keys = problem.product(np.append(0.0, generic))[present]
    order = np.argsort(keys)
    rows = present[order]
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-np.inf) > 1e-14 * (problem.rows.d + 1))
    sizes = np.diff(firsts, append=len(rows))
    has_one_response = np.maximum.reduceat(problem.y[rows], firsts) == np.minimum.reduceat(problem.y[rows], firsts)
    copies = np.ones(len(counts))
    together = np.add.reduceat(counts[rows], firsts)
    copies[rows] = np.where(has_one_response.repeat(sizes), together.repeat(sizes), np.minimum(counts[rows], 1))
    return copies
