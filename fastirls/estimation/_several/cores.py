"""The ellipsoids that hold the dense parts of some rows without a valley."""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtri, xlogy

from ..._stats.peaks import first_summit, ladder, usual_copies
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame, Rows
from .._whitening import squared_lengths
from .splitting import column_spreads

# Heuristics.
_SHELL = 1.5  # a core's radius times this is the outer edge of the shell that it is compared with
_MOST_CORRELATED = 64  # columns; with more, an ellipsoid's axes are the columns
_WHOLE = 0.16  # what a shell with 4% of the rows costs the evidence for each row: no wider ball is better
_STEPS = 6


class DenseCore(NamedTuple):
    centre: np.ndarray
    deviations: np.ndarray  # of the columns
    axes: np.ndarray | None  # whiten the standardised columns
    n_rows: int
    reach: float = np.inf  # the Mahalanobis distance within which a row may belong

    def distances(self, rows: Rows, frame: Frame) -> np.ndarray:
        """The Mahalanobis distances of rows that `frame` takes to the core's coordinates."""
        about = Frame(frame.centre + self.centre / frame.factor, frame.factor / self.deviations)
        if self.axes is None:
            return np.nan_to_num(rows.row_norms(about), nan=np.inf)
        return np.nan_to_num(np.sqrt(squared_lengths(rows, about, np.zeros(rows.d), self.axes)), nan=np.inf)

    def among(self, points: np.ndarray) -> np.ndarray:
        return self.distances(DenseRows(points), Frame.identity(points.shape[1]))

    def log_peak(self) -> float:
        """Of a Gaussian density with this shape and mass."""
        turning = 0.0 if self.axes is None else np.linalg.slogdet(self.axes)[1]
        return float(np.log(self.n_rows) - np.log(self.deviations).sum() + turning)


def find_cores(
    points: np.ndarray, labels: np.ndarray, grain: np.ndarray, n_least: float, rng: np.random.Generator
) -> list[DenseCore]:
    """The densest core, and then those of the rows that it leaves. No column's deviation is less than its `grain`."""
    cores: list[DenseCore] = []
    copies = usual_copies(labels)
    while not cores or len(points) >= n_least:
        core = _grow(points, grain, min(int(n_least) + 1, len(points)), copies, rng)
        points = points[core.among(points) > core.reach]
        cores.append(core)
    return cores


def _grow(points: np.ndarray, grain: np.ndarray, n_least: int, copies: float, rng: np.random.Generator) -> DenseCore:
    """Concentration steps (Rousseeuw and Van Driessen, 1999), with the size that stands out most from its shell."""
    centred = points - np.median(points, 0)
    members = _densest_rows(centred / column_spreads(centred), n_least, rng)
    for _ in range(_STEPS):
        core = _describe(points[members], grain, copies)
        distances = core.among(points)
        order = np.argsort(distances)
        members = order[: _core_size(distances[order], n_least, points.shape[1], copies)]
    # A new Gaussian row's squared distance from few others has an F distribution.
    m = core.n_rows / copies
    d = points.shape[1]
    freedom = max(m - 1 if core.axes is None else m - d, 4)
    reach = (d * (m + 1) / freedom * fdtri(d, freedom, 0.999)) ** 0.5
    return core._replace(reach=max(_SHELL * float(distances[members[-1]]), reach))


def _densest_rows(points: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """The indices of the `size` rows in the smallest ball about any of some random ones."""
    m = len(points)
    size = min(max(size, 1), m)
    anchors = points[rng.choice(m, min(m, 8 * m // size), replace=False)]
    squares = np.sum(points**2, 1) - 2 * anchors @ points.T + np.sum(anchors**2, 1)[:, None]
    # Rounding in these differences must not make a far row's ball look small.
    reach = np.partition(squares, size - 1)[:, size - 1] + 1e-14 * np.sum(anchors**2, 1)
    return np.argpartition(squares[reach.argmin()], size - 1)[:size]


def _describe(points: np.ndarray, grain: np.ndarray, copies: float) -> DenseCore:
    m, d = points.shape
    centre = points.mean(0)
    deviations = np.fmax(points.std(0), np.fmax(grain, 1e-12 * np.abs(centre)))
    if not 1 < d <= min(_MOST_CORRELATED, m / copies / 5):
        return DenseCore(centre, deviations, None, m)
    standard = (points - centre) / deviations
    correlations = standard.T @ standard / (m + d * copies)  # as if there were d more rows, without correlation
    np.fill_diagonal(correlations, 1.0)
    return DenseCore(centre, deviations, np.linalg.inv(np.linalg.cholesky(correlations)).T, m)


def _core_size(ordered: np.ndarray, n_least: int, d: int, copies: float) -> int:
    """The first size at which the evidence, for each row, that a ball is denser than its shell has a clear summit."""
    m = len(ordered)
    inside = ladder(n_least, m)
    total = np.searchsorted(ordered, _SHELL * ordered[inside - 1], "right")
    log_share = -d * np.log(_SHELL)  # of lying inside, if the density is flat
    shell = total - inside
    evidence = xlogy(inside, inside / total) - inside * log_share
    evidence += xlogy(shell, shell / total) - shell * np.log1p(-np.exp(log_share))
    is_clear = (np.log(inside / total) > log_share) & (evidence / copies > (d + 1) / 2 * np.log(m / copies))
    summit = first_summit(is_clear * np.minimum(evidence / inside, -log_share - _WHOLE))
    size = m if summit is None else int(inside[summit])
    # A far row would own the covariance, and hide the others.
    return max(min(size, int(np.searchsorted(ordered, 4 * ordered[(size - 1) // 2], "right"))), size // 2 + 1)
