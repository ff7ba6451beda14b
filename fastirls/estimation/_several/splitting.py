"""Cut a sample at the valleys of its density, until no part has one."""

import numpy as np

from ..._stats.peaks import clearest_valley, usual_copies
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame
from .._mean.spectrum import Space
from .._projection_pursuit import normalised

# Heuristics.
_MOST_COMPONENTS = 20
_MOST_COLUMNS = 24
_N_STARTS = 6
_ROWS_PER_COMPONENT = 15  # with fewer, a direction can be fitted to make a valley


def split_at_valleys(
    points: np.ndarray, units: np.ndarray, n_least: float, labels: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """The indices of each part. Those under `n_least` rows are dropped, and copies of a row share their `labels`.

    `points` has a row for each of the sample's, and `units` turn its columns back into the user's, up to a factor.
    """

    def cut(rows: np.ndarray, views: np.ndarray | None = None, caution: float = 1) -> np.ndarray | None:
        """A mask of one side of the clearest valley, if it is significant. A fitted view calls for more `caution`."""
        if views is None:
            views = _views(points[rows], units, int(n_least), len(np.unique(labels[rows])), rng)
        copies = usual_copies(labels[rows])
        valley = clearest_valley(views, max(n_least / 2, 6 * copies))
        side = views[valley.view] > valley.cut
        # Schwarz's penalty for four parameters: the valley's place, width, depth and direction.
        penalty = caution * (2 + 2 * np.log(len(rows) / copies))
        return side if valley.evidence / copies > penalty and side.any() and not side.all() else None

    parts: list[np.ndarray] = []
    waiting = [np.arange(len(points))]
    while waiting:
        rows = waiting.pop()
        if len(rows) >= 2 * n_least and (side := cut(rows)) is not None:
            waiting += [each for each in (rows[side], rows[~side]) if len(each) >= n_least]
            continue
        # A cut between two groups can pass through a third. Its halves have no valley between them.
        for k, part in enumerate(parts):
            both = np.concatenate([part, rows])
            across = np.median(points[part], 0) - np.median(points[rows], 0)
            if cut(both, (points[both] @ across)[None], 3) is None and cut(both) is None:
                parts[k] = both
                break
        else:
            parts.append(rows)
    return parts


def _views(
    points: np.ndarray, units: np.ndarray, n_least: int, n_distinct: int, rng: np.random.Generator
) -> np.ndarray:
    """Scores, a row for each way of looking, in which groups may lie apart."""
    centred = points - np.median(points, 0)
    standard = centred / column_spreads(centred)
    radii = np.linalg.norm(standard, axis=1)
    views = [_lumpy_columns(standard, n_least), np.log(radii + 1e-3 * np.median(radii) + 1e-300)]
    most = min(max(n_distinct // _ROWS_PER_COMPONENT, 2), _MOST_COMPONENTS)
    # Standardising hides groups that differ in few columns, and raw units those that differ in small ones.
    for table in (centred * units, standard):
        scores, shrunk = _components(table, most, rng)
        views += [scores[:_N_STARTS], _two_means(shrunk, rng) @ scores]
    deviations = shrunk.std(1)[:, None] + 1e-300
    views.append(_two_means(shrunk / deviations, rng) @ (scores / deviations))
    return np.nan_to_num(np.vstack(views), posinf=0.0, neginf=0.0)


def _lumpy_columns(standard: np.ndarray, k: int) -> np.ndarray:
    """The columns whose range is widest beside their densest stretch of k rows."""
    ordered = np.sort(standard.T)
    lumpiness = (ordered[:, -k] - ordered[:, k - 1]) / ((ordered[:, k:] - ordered[:, :-k]).min(1) + 1e-300)
    return standard.T[np.argsort(-lumpiness)[:_MOST_COLUMNS]]


def _components(centred: np.ndarray, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Scores on the leading principal axes of the rows with far ones shrunk; and the scores of those."""
    m, d = centred.shape
    norms = np.linalg.norm(centred, axis=1)
    typical = np.median(norms[norms > 0]) if norms.any() else 1.0
    shrinkage = np.fmin(3 * typical / norms, 1.0)
    shrunk = Space(DenseRows(centred * (shrinkage / typical)[:, None]), Frame.identity(d), rng)
    scores = shrunk.spectrum(np.full(m, 1 / m), min(d, most)).vectors[:most] @ centred.T / typical
    return scores, scores * shrinkage


def _two_means(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The directions between the two centres that Lloyd's steps reach from random pairs of `points` (k x m)."""
    first, second = points.T[rng.integers(points.shape[1], size=(2, _N_STARTS))]
    for _ in range(8):
        side = 1.0 * ((first - second) @ points > np.sum(first**2 - second**2, 1)[:, None] / 2)
        first, second = (each @ points.T / np.maximum(each.sum(1), 1)[:, None] for each in (side, 1 - side))
    return normalised(first - second)


def column_spreads(centred: np.ndarray) -> np.ndarray:
    """The median magnitude in each column; or the mean one, or 1."""
    sizes = np.abs(centred)
    medians = np.median(sizes, 0)
    means = sizes.mean(0)
    return np.where(medians > 0, medians, np.where(means > 0, means, 1.0))
