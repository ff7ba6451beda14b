"""Pictures of a covariance, and of principal components."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from .._input.arrays import check_fitted_rows
from .._runtime.settings import entry_point
from .._stats.scales import NORMAL_MAD
from ..estimation._covariance.mcd import COVERAGE, cutoff
from ..estimation._input import survey
from ..estimation._result import CovarianceResult, PCAResult
from ..estimation._standardise import column_units
from ..estimation._whitening import fit_ellipsoid
from ._canvas import GUIDE, axes, check_kind, labelled, scatter

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@entry_point
def distances(result: CovarianceResult, X: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each row's robust distance against its classical one, with the 97.5% cutoffs for Gaussian rows.

    X is what was fitted. Rows in the upper left are outliers that mask themselves from the unweighted sample
    covariance (Rousseeuw and Van Driessen, 1999). Rows off a singular fit are drawn as off the scale.
    """
    check_kind(result, CovarianceResult)
    rows, incomplete = result._new_rows(X, "omit")
    check_fitted_rows(rows, len(result.weights))
    table = survey(rows, 1.0 * ~incomplete, 0.2, np.random.default_rng(0))
    frame = column_units(table).frame
    reach = rows.survey(frame.centre, table.counts).reach  # as units, so that no sentinel's square overflows
    frame = frame._replace(factor=np.minimum(frame.factor, 1 / reach))
    shares = table.shares(table.present)
    plain = fit_ellipsoid(rows, frame, shares, table.bessel(shares))
    classical = np.where(incomplete, np.nan, plain.distances(rows, frame))
    ax = axes(ax)
    scatter(ax, classical, np.minimum(result.distance(X), 1e300), result.outliers)
    ax.axvline(cutoff(plain.rank), **GUIDE)
    ax.axhline(cutoff(plain.rank), **GUIDE)
    return labelled(ax, "classical distance", "robust distance")


@entry_point
def outlier_map(result: PCAResult, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each row's distance from the components' span against its distance within it, with 97.5% cutoffs.

    Rows to the right are far but in line with the others. Rows above would turn the components, the more so the
    further right they are (Hubert, Rousseeuw and Vanden Branden, 2005).
    """
    check_kind(result, PCAResult)
    ax = axes(ax)
    within, across = np.minimum([result.score_distances, result.orthogonal_distances], 1e300)
    scatter(ax, within, across, result.outliers)
    roots = across[result.weights > 0] ** (2 / 3)  # about normal (Wilson-Hilferty)
    centre = np.median(roots)
    ax.axvline(cutoff(len(result.components)), **GUIDE)
    ax.axhline((centre + ndtri(COVERAGE) * np.median(np.abs(roots - centre)) / NORMAL_MAD) ** 1.5, **GUIDE)
    return labelled(ax, "score distance", "orthogonal distance")
