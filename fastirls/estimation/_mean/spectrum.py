"""The rows in whitened coordinates, and the spectrum of their weighted covariance."""

import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._storage.rows import Frame, Rows
from ...kernels._eigen import WIDTH, centred, krylov, with_mean_lane
from .._input import Observations, by_column, fold_strips
from .._whitening import models_about, squared_lengths

MOST_DIRECTIONS = 24  # rows are projected on no more at once, which bounds the memory
_ROUGH = 0.02  # the relative residual of an eigenvector that only has to show outliers
_MOST_PASSES = 200
_RESOLVED = 1e-8  # of the largest eigenvalue: a smaller one has lost half of its digits to rounding
_MOST_DENSE = 320  # the side of a matrix for `eigh`


class Spectrum(NamedTuple):
    """The rows under some weights. With many columns, only the leading eigenpairs."""

    weights: np.ndarray
    offset: np.ndarray  # the weighted mean of (X - centre) * factor
    values: np.ndarray  # descending
    vectors: np.ndarray  # one in each row
    is_accurate: bool = True  # whether they met the tolerance


@dataclass(frozen=True)
class Space:
    """The rows (X - centre) * factor @ whitening, which are never stored. None stands for the identity."""

    rows: Rows
    frame: Frame
    rng: np.random.Generator
    whitening: np.ndarray | None = None  # symmetric

    @property
    def is_narrow(self) -> bool:
        """Whether one Gram pass and `eigh` cost less than a few Krylov passes."""
        return self.rows.d <= max(64, min(_MOST_DENSE, self.rows.n / 8))

    def spectrum(self, weights: np.ndarray, k: int = 1, tolerance: float | None = None) -> Spectrum:
        """With many columns, the first k eigenpairs meet the `tolerance`; without one, a few passes must do."""
        d = self.rows.d
        if self.is_narrow:
            offset, covariance = centred(self.rows.gram(self.frame, weights))
            return Spectrum(weights, offset, *_graded_eigh(self._whiten(self._whiten(covariance).T)))
        if tolerance and self.whitening is None and self.rows.n <= min(_MOST_DENSE, d / 8):
            found = self._from_row_products(weights, k)
        else:
            found = self._by_krylov(weights, k, tolerance, np.empty((0, d)))
        n_known = int(np.count_nonzero(found.values[:k] >= _RESOLVED * found.values[0]))
        if not 0 < n_known < k or (variances := self.variances(found)).max() * _RESOLVED**0.5 < np.median(variances):
            return found
        # A few columns dwarf the others, so the small eigenpairs are sought again without the large ones.
        rest = self._by_krylov(weights, k - n_known, tolerance, found.vectors[:n_known])
        return rest._replace(
            values=np.append(found.values[:n_known], rest.values),
            vectors=np.vstack([found.vectors[:n_known], rest.vectors]),
        )

    def _by_krylov(self, weights: np.ndarray, k: int, tolerance: float | None, known: np.ndarray) -> Spectrum:
        """The leading eigenpairs among those orthogonal to the rows of `known`."""
        d = self.rows.d
        offset = np.zeros(d)

        def deflated(block: np.ndarray) -> np.ndarray:
            return np.asarray(block - block @ known.T @ known)

        def times(block: np.ndarray) -> np.ndarray:
            models = with_mean_lane(self._whiten(deflated(block)))
            offset[:], image = centred(self.rows.gram_products(self.frame, weights, models))
            return deflated(self._whiten(image))

        # A random start holds 1 / d of any eigenvector, and each pass multiplies an outlying one's part.
        n_passes = _MOST_PASSES if tolerance else max(math.ceil(math.log(d) / 1.5), 4)
        width = min(math.ceil(k / WIDTH) * WIDTH, d)
        start = deflated(self.rng.standard_normal((width, d)))
        return Spectrum(weights, offset, *krylov(times, start, k, tolerance or _ROUGH, n_passes))

    def _from_row_products(self, weights: np.ndarray, k: int) -> Spectrum:
        """The n x n Gram matrix of few rows has the covariance's eigenvalues, and gives its eigenvectors."""
        chosen = np.flatnonzero(weights)
        shares = weights[chosen] / weights.sum()
        centre, factor = self.frame
        offset = np.empty(self.rows.d)

        def weighted(columns: slice, cells: np.ndarray) -> np.ndarray:
            cells -= centre[columns]
            cells *= factor[columns]
            offset[columns] = shares @ cells
            cells -= offset[columns]
            cells *= np.sqrt(shares)[:, None]
            return cells

        def products(columns: slice, cells: np.ndarray) -> np.ndarray:
            cells = weighted(columns, cells)
            return np.asarray(cells @ cells.T)

        found, rotation = np.linalg.eigh(fold_strips(self.rows, chosen, products, operator.iadd))
        values = np.zeros(k)
        mixes = np.zeros((k, len(chosen)))
        values[: len(found)] = found[::-1][:k]
        mixes[: len(found)] = rotation.T[::-1][:k]
        vectors = by_column(self.rows, chosen, lambda columns, cells: mixes @ weighted(columns, cells))
        return Spectrum(weights, offset, values, np.linalg.qr(vectors.T)[0].T)  # QR completes those of no variance

    def mean(self, offset: np.ndarray) -> np.ndarray:
        """In the user's coordinates."""
        return np.asarray(self.frame.centre + offset / self.frame.factor)

    def project(self, offset: np.ndarray, directions: np.ndarray, live: np.ndarray | None = None) -> np.ndarray:
        """The rows' coordinates about `offset`, one row for each direction; 0 where a row is not `live`."""
        projections = self.rows.products(self.frame, models_about(offset, self._whiten(directions)))
        if live is not None:
            projections[:, np.flatnonzero(~live)] = 0.0
        return projections

    def distances(self, offset: np.ndarray) -> np.ndarray:
        """Each row's distance from `offset`."""
        if self.whitening is None:
            return self.rows.row_norms(Frame(self.mean(offset), self.frame.factor))
        return np.sqrt(squared_lengths(self.rows, self.frame, offset, self.whitening))

    def variances(self, spectrum: Spectrum) -> np.ndarray:
        """Of each column, before any whitening."""
        about_mean = Frame(self.mean(spectrum.offset), self.frame.factor)
        return self.rows.column_squares(about_mean, spectrum.weights)[1:]

    def average_variance(self, spectrum: Spectrum) -> float:
        """The mean variance of the directions that have any. Not for a whitened space with many columns."""
        variances = spectrum.values if self.is_narrow else self.variances(spectrum)
        if self.is_narrow and self.rows.n <= 2 * self.rows.d:  # too few rows leave directions empty, and fill others
            return float(variances.mean())
        return float(variances.sum() / max(int(np.count_nonzero(variances > 1e-14 * variances.max())), 1))

    def _whiten(self, block: np.ndarray) -> np.ndarray:
        return block if self.whitening is None else block @ self.whitening


def _graded_eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Descending eigenvalues, and eigenvectors as rows. The small ones are found again within their own span."""
    values, vectors = np.linalg.eigh(matrix)
    n_small = np.count_nonzero(values < _RESOLVED * values[-1])
    values = values[::-1]
    vectors = vectors.T[::-1]
    if 0 < n_small < len(values):
        span = vectors[-n_small:]
        values[-n_small:], rotation = _graded_eigh(span @ matrix @ span.T)
        vectors[-n_small:] = rotation @ span
    return values, vectors


def euclidean_space(table: Observations, rng: np.random.Generator) -> Space:
    """The user's own geometry, in one unit for all columns, in which no typical row's square overflows."""
    radii = table.radii[table.sample]
    unit = np.median(radii[radii > 0]) if radii.any() else 1.0
    return Space(table.rows, Frame(table.centre, np.full(table.rows.d, 1 / np.clip(unit, 1e-307, 1e307))), rng)
