"""What the estimators return."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._ending import Status
from .._input.arrays import as_new_rows
from .._input.frames import column_labels, matched_columns
from .._input.missing import incomplete_rows, refuse_missing
from .._runtime.settings import entry_point
from .._runtime.stored import Stored
from .._storage.rows import Frame, Rows
from ._cells import cell_scores, partial_distances
from ._whitening import Ellipsoid, models_about


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WeightedResult(Stored):
    """The fields and text that every result of reweighting shares. Subclasses add the estimate."""

    weights: np.ndarray = field(repr=False)
    outliers: np.ndarray = field(repr=False)
    converged: bool = field(repr=False)
    status: Status = field(repr=False)
    n_iter: int = field(repr=False)

    def __repr__(self) -> str:
        shown = [each.name for each in fields(self) if each.repr and each.name[0] != "_"]
        with np.printoptions(precision=6, threshold=8, linewidth=10_000):
            estimates = "".join(f"{name}={getattr(self, name)}, " for name in shown).replace("\n", "")
        return (
            f"{type(self).__name__}({estimates}outliers={np.count_nonzero(self.outliers)} of {len(self.outliers)}, "
            f"converged={self.converged}, n_iter={self.n_iter})"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MeanResult(WeightedResult):
    """An estimate of location. It pickles, and does not hold X. Its constructor is not public.

    Attributes
    ----------
    mean : (d,) array
    names : tuple of str
        X's column names, or "x0", "x1" and so on.
    weights : (n,) array
        Each row's share in the estimate; they sum to 1. Rows that ``nan_policy="omit"`` left out have 0.
    outliers : (n,) array of bool
        The rows that were judged not to belong. Rows of weight 0 are never outliers; nor are omitted rows, except
        in a `CovarianceResult`.
    scores : (n,) array
        How unusual each row is, for ranking: a robust z-score of its distance. Every outlier scores above every
        other row. NaN for an omitted row, and in a result stored by version 0.1.
    converged : bool
    status : str
        Why the fit ended: "converged", "out of steps", "broke down" if the data contradict `contamination`, or
        "exact fit" if a covariance is singular.
    n_iter : int
    """

    __module__ = "fastirls"  # pickles name the public path, which outlives any layout

    mean: np.ndarray
    scores: np.ndarray = field(repr=False)
    _labels: tuple[str, ...] | None

    @property
    def names(self) -> tuple[str, ...]:
        return self._labels or tuple(f"x{j}" for j in range(len(self.mean)))

    def _new_rows(self, X: Any, nan_policy: str) -> tuple[Rows, np.ndarray]:
        """New data as the fit's columns, and a mask of its rows with a missing cell."""
        X = matched_columns(X, self._labels)
        rows = as_new_rows(X, len(self.mean))
        incomplete = incomplete_rows(rows)
        if nan_policy == "raise" and incomplete.any():
            refuse_missing(rows, column_labels(X), int(incomplete.argmax()))
        return rows, incomplete


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CovarianceResult(MeanResult):
    """A `MeanResult` with the inliers' covariance.

    Attributes
    ----------
    covariance : (d, d) array
    distances : (n,) array
        Each row's Mahalanobis distance (not squared), as `distance` gives it. Under ``nan_policy="omit"`` a row with
        missing cells has no weight in the estimate, but its distance, its score and whether it is among the `outliers`
        follow from the cells that it has.
    """

    __module__ = "fastirls"

    covariance: np.ndarray
    distances: np.ndarray = field(repr=False)
    _frame: tuple[np.ndarray, ...]  # plain tuples, so that a pickle names no private class
    _ellipsoid: tuple[np.ndarray, ...]
    _nan_policy: str

    @entry_point
    def distance(self, X: ArrayLike) -> np.ndarray:
        """Return each row's Mahalanobis distance from `mean`. If `covariance` is singular, it is infinite off its span.

        The columns of data frames are matched by name. A missing cell is an error, unless the fit had
        ``nan_policy="omit"``: a row is then measured on the cells that it has, and is NaN if it has none.
        """
        rows, incomplete = self._new_rows(X, self._nan_policy)
        ellipsoid = Ellipsoid(*self._ellipsoid)
        frame = Frame(*self._frame)
        distances = ellipsoid.distances(rows, frame)
        if incomplete.any():
            distances[incomplete] = partial_distances(rows, frame, ellipsoid, np.flatnonzero(incomplete))
        return distances

    @entry_point
    def cell_scores(self, X: ArrayLike) -> np.ndarray:
        """Return each cell's gap from what the rest of its row predicts, in that prediction's standard deviations.

        Gaussian inliers have standard Gaussian scores. If one cell of a row is wrong, it mostly has the largest in
        size; it also raises those of the cells that it helps to predict. A cell that breaks an exact relation among
        the columns has a huge score, and so have the others of that relation. X is read as in `distance`. A missing
        cell has NaN, and predicts nothing. The answer is a dense array with the columns of `names`.

        Examples
        --------
        >>> from fastirls import robust_covariance
        >>> rng = np.random.default_rng(0)
        >>> X = rng.standard_normal((500, 1)) + 0.1 * rng.standard_normal((500, 4))
        >>> scores = robust_covariance(X).cell_scores([[1.0, 1.0, -1.0, 1.0]])
        >>> int(abs(scores).argmax())
        2
        """
        rows, _ = self._new_rows(X, self._nan_policy)
        return cell_scores(rows, Frame(*self._frame), Ellipsoid(*self._ellipsoid))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ComponentResult(MeanResult):
    """A `MeanResult` with a principal component about that mean.

    Attributes
    ----------
    component : (d,) array
        Of length 1, with its largest entry positive.
    explained_variance : float
        The inliers' variance along it.
    """

    __module__ = "fastirls"

    component: np.ndarray
    explained_variance: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PCAResult(MeanResult):
    """A `MeanResult` with the leading principal components of the rows that are not `outliers`.

    Attributes
    ----------
    components : (n_components, d) array
        Orthonormal rows, each with its largest entry positive.
    explained_variance : (n_components,) array
        The inliers' variance along each, descending.
    explained_variance_ratio : (n_components,) array
        The same, as shares of their total variance.
    score_distances : (n,) array
        Each row's Mahalanobis distance within the components' span.
    orthogonal_distances : (n,) array
        Its Euclidean distance from that span, accurate to about 1e-8 of its distance from `mean`.
    """

    __module__ = "fastirls"

    components: np.ndarray
    explained_variance: np.ndarray
    explained_variance_ratio: np.ndarray = field(repr=False)
    score_distances: np.ndarray = field(repr=False)
    orthogonal_distances: np.ndarray = field(repr=False)
    _nan_policy: str

    @entry_point
    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return ``(X - mean) @ components.T``. X is read as in `CovarianceResult.distance`."""
        rows, incomplete = self._new_rows(X, self._nan_policy)
        about_mean = Frame(self.mean, np.ones(rows.d))
        coordinates = rows.products(about_mean, models_about(np.zeros(rows.d), self.components)).T
        return np.where(incomplete[:, None], np.nan, coordinates)
