"""Cut a sample at the valleys of its density, until no part has one."""

import itertools

import numpy as np

from ..._stats.peaks import clearest_valley, usual_copies
from .._projection_pursuit import far_starts, normalised, skewed_directions

_MOST_COMPONENTS = 20
_MOST_COLUMNS = 24
_N_STARTS = 6
_ROWS_PER_COMPONENT = 15  # with fewer, a direction can be fitted to make a valley
_STEPS = 8


class Splitter:
    """`points` has a row for each of the sample's, and `units` turn its columns back into the user's, up to a factor.

    Parts under `n_least` rows are dropped. Copies of a row share their `labels`.
    """

    def __init__(
        self, points: np.ndarray, units: np.ndarray, n_least: float, labels: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._points = points
        self._units = units
        self._n_least = n_least
        self._labels = labels
        self._rng = rng

    def parts(self) -> list[np.ndarray]:
        """The indices of each part."""
        parts = []
        waiting = [np.arange(len(self._points))]
        while waiting:
            rows = waiting.pop()
            side = self._cut(rows, self._views(rows)) if len(rows) >= 2 * self._n_least else None
            if side is None:
                parts.append(rows)
            else:
                waiting += [each for each in (rows[side], rows[~side]) if len(each) >= self._n_least]
        return self._rejoined(parts)

    def _rejoined(self, parts: list[np.ndarray]) -> list[np.ndarray]:
        """A cut between two groups can pass through a third. Its halves have no valley between them."""
        for a, b in itertools.combinations(range(len(parts)), 2):
            both = np.concatenate([parts[a], parts[b]])
            if not (len(parts[a]) and len(parts[b])):
                continue
            across = np.median(self._points[parts[a]], 0) - np.median(self._points[parts[b]], 0)
            if (
                self._cut(both, (self._points[both] @ across)[None], 3) is None
                and self._cut(both, self._views(both)) is None
            ):
                parts[a] = both
                parts[b] = both[:0]
        return [part for part in parts if len(part)]

    def _cut(self, rows: np.ndarray, views: np.ndarray, caution: float = 1) -> np.ndarray | None:
        """A mask of one side of the clearest valley, unless chance could make one.

        A valley costs Schwarz's price for four parameters: its place, width, depth and direction. A direction
        that was fitted to the rows calls for more `caution`.
        """
        copies = usual_copies(self._labels[rows])
        valley = clearest_valley(views, max(self._n_least / 2, 6 * copies))
        side = views[valley.view] > valley.cut
        price = caution * (2 + 2 * np.log(views.shape[1] / copies))
        return side if valley.evidence / copies > price and side.any() and not side.all() else None

    def _views(self, rows: np.ndarray) -> np.ndarray:
        """Scores, a row for each way of looking, in which groups may lie apart."""
        centred = self._points[rows] - np.median(self._points[rows], 0)
        most = max(len(np.unique(self._labels[rows])) // _ROWS_PER_COMPONENT, 2)
        spreads = column_spreads(centred)
        standard = centred / spreads
        tightest = standard[densest_rows(standard, int(self._n_least), self._rng)].mean(0)
        radii = np.linalg.norm([standard, standard - tightest], axis=2)
        views = [self._lumpy_columns(standard), np.log(radii + 1e-3 * np.median(radii) + 1e-300)]
        # Standardising hides groups that differ in few columns, and raw units those that differ in small ones.
        for table in (centred * self._units, standard):
            scores, shrunk = self._components(table, min(most, _MOST_COMPONENTS))
            views += [scores[:_N_STARTS], self._two_means(shrunk) @ scores]
        deviations = shrunk.std(1)[:, None] + 1e-300
        white = (shrunk - shrunk.mean(1)[:, None]) / deviations
        views.append(
            np.vstack([self._two_means(white), skewed_directions(white, far_starts(white))]) @ (scores / deviations)
        )
        return np.nan_to_num(np.vstack(views), posinf=0.0, neginf=0.0)

    def _lumpy_columns(self, standard: np.ndarray) -> np.ndarray:
        """The columns whose range is widest beside their densest stretch."""
        if standard.shape[1] <= _MOST_COLUMNS:
            return standard.T
        ordered = np.sort(standard.T)
        k = max(int(self._n_least), 1)
        lumpiness = (ordered[:, -k] - ordered[:, k - 1]) / ((ordered[:, k:] - ordered[:, :-k]).min(1) + 1e-300)
        return standard.T[np.argsort(-lumpiness)[:_MOST_COLUMNS]]

    def _components(self, centred: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Scores on the leading principal axes of the rows with far ones shrunk; and the scores of those."""
        d = centred.shape[1]
        norms = np.linalg.norm(centred, axis=1)
        typical = np.median(norms[norms > 0]) if norms.any() else 1.0
        shrinkage = np.fmin(3 * typical / norms, 1.0)
        shrunk = centred * (shrinkage / typical)[:, None]
        shrunk -= shrunk.mean(0)
        k = min(d, most)
        basis = np.eye(d) if d <= 3 * _MOST_COMPONENTS else self._rng.standard_normal((d, k + 5))
        for _ in range(3 * (d > 3 * _MOST_COMPONENTS)):
            basis = np.linalg.qr(shrunk.T @ (shrunk @ basis))[0]
        reduced = shrunk @ basis
        axes = basis @ np.linalg.eigh(reduced.T @ reduced)[1][:, : -k - 1 : -1]
        scores = axes.T @ centred.T / typical
        return scores, scores * shrinkage

    def _two_means(self, points: np.ndarray) -> np.ndarray:
        """The directions between the two centres that Lloyd's steps reach from random pairs of `points` (k x m)."""
        first, second = points.T[self._rng.integers(points.shape[1], size=(2, _N_STARTS))]
        for _ in range(_STEPS):
            side = 1.0 * ((first - second) @ points > np.sum(first**2 - second**2, 1)[:, None] / 2)
            first, second = (each @ points.T / np.maximum(each.sum(1), 1)[:, None] for each in (side, 1 - side))
        return normalised(first - second)


def column_spreads(centred: np.ndarray) -> np.ndarray:
    """The median magnitude in each column; or the mean one, or 1."""
    sizes = np.abs(centred)
    medians = np.median(sizes, 0)
    means = sizes.mean(0)
    return np.where(medians > 0, medians, np.where(means > 0, means, 1.0))


def densest_rows(points: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """The indices of the `size` rows in the smallest ball about any of some random ones."""
    m = len(points)
    size = min(max(size, 1), m)
    anchors = points[rng.choice(m, min(m, 8 * m // size), replace=False)]
    squares = np.sum(points**2, 1) - 2 * anchors @ points.T + np.sum(anchors**2, 1)[:, None]
    # Rounding in these differences must not make a far row's ball look small.
    reach = np.partition(squares, size - 1)[:, size - 1] + 1e-14 * np.sum(anchors**2, 1)
    return np.argpartition(squares[reach.argmin()], size - 1)[:size]
