"""Principal components of the rows that belong together."""

import operator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._ending import Flag
from .._input.options import NanPolicy, Seed, as_generator, check_count
from .._iterate.driver import Callback, Driver, Steps
from .._runtime.settings import entry_point
from .._stats.valleys import top_group
from .._storage.dense import DenseRows
from .._storage.rows import Frame
from ._covariance.mixture import FIRST_CLUSTER, edge
from ._covariance.sample import tied_shares
from ._covariance.search import final_fit, find_inliers
from ._ending import announce_cut_group, contamination_bounds, judge, table_fields
from ._input import Observations, by_column, draw_among, fold_strips, prepare, survey
from ._mean.spectrum import Space, Spectrum, euclidean_space
from ._projection_pursuit import signed
from ._result import PCAResult
from ._standardise import column_units, is_far, limit_steps

# Heuristics, checked by `python -m benchmarks.accuracy pca`.
_BORDERLINE = 1e-5  # of the rows
_SPARE = 2  # further components that are screened, since a cluster may hide just below the leading ones
_FEWEST_SHARING = 8  # typical rows: a component with less than their distance from the span is not shared
_ROWS_PER_AXIS = 5  # fewer cannot show an outlier
_APART = 4.0  # standard deviations of the distances from the span, for a group beyond a valley
_STEPS = 8.0  # times the median step of a mostly zero column; 0.4% of exponential steps are longer
_ROUNDING = 1e-6  # of a distance: what its square, less the squares of its parts, may leave over


class PCAState(NamedTuple):
    kept: np.ndarray
    spectrum: Spectrum
    flags: Flag


@entry_point
def robust_pca(
    X: ArrayLike,
    *,
    n_components: int,
    sample_weight: ArrayLike | None = None,
    contamination: float | None = None,
    max_iter: int = 50,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> PCAResult:
    """The leading principal components of the rows of X that belong together.

    It fits the kept rows, drops those far from the components' span and those that `robust_covariance` rejects by a
    wide margin within it, and repeats. A cluster that would make a large component of its own needs no margin. The
    answer is the plain PCA of the rows that are left. It is a heuristic: it keeps mild outliers within the span, and
    can cut a natural group, with a warning if that is over a tenth of the rows. Like any PCA, it depends on the
    columns' units.

    It allows n < d. Beyond 320 columns it forms no d x d matrix, and iterates as `kernels.top_eigenvectors` does.

    Parameters
    ----------
    X, sample_weight, contamination, max_iter, progress, nan_policy, rng
        As in `robust_mean`.
    n_components : int
        At most the number of columns, and less than the number of rows.
    callback : function, optional
        Called as ``callback(iteration, components)`` after each step, counting from 1.

    Returns
    -------
    PCAResult

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((100, 500))
    >>> X[:, 0] *= 10
    >>> X[:10, 1] += 100
    >>> fit = robust_pca(X, n_components=1)
    >>> int(fit.components[0].argmax()), int(fit.outliers.sum())
    (0, 10)
    """
    k = check_count("n_components", n_components)
    driver = Driver(max_iter, callback, "try a larger max_iter", progress)
    generator = as_generator(rng)
    for bound in contamination_bounds(contamination):
        table = prepare(X, sample_weight, nan_policy, bound, generator)
        if k > (most := min(table.n_present - 1, table.rows.d)):
            raise ValueError(
                f"n_components is {k}, but X has {table.n_present} rows and {table.rows.d} columns, "
                f"so at most {most} components"
            )
        space = euclidean_space(table, generator)
        run = driver.run(_steps(table, space, k), lambda state: signed(state.spectrum.vectors[:k]))
        weights = table.shares(run.state.kept)
        outcome = judge(table, run, weights, run.state.flags)
        if not outcome.exceeds_bound:
            break
    announce_cut_group(table, outcome.outliers)
    spectrum = run.state.spectrum if space.is_narrow else space.spectrum(weights, k, 1e-8)
    if not spectrum.is_accurate:
        outcome = outcome._replace(flags=outcome.flags | Flag.TIED_COMPONENTS)
    variances = np.maximum(spectrum.values[:k], 0)
    along = space.project(spectrum.offset, spectrum.vectors[:k])
    across = _across(space, spectrum, along, space.distances(spectrum.offset))
    # Where the inliers have no variance, a row is at distance 0 or very far.
    column_variances = space.variances(spectrum)
    floor = _rounding(spectrum.vectors[:k], column_variances)
    within = np.hypot.reduce(along / np.sqrt(np.maximum(variances * table.bessel(weights), floor))[:, None], initial=0)
    unit = 1 / space.frame.factor[0]
    explained = variances * table.bessel(weights) * unit * unit
    if variances[0] > 0 and not 1e-305 < explained[0] < np.inf:
        raise ValueError("the variance of X is beyond float64; rescale X")
    return PCAResult(
        mean=space.mean(spectrum.offset),
        components=signed(spectrum.vectors[:k]),
        explained_variance=explained,
        explained_variance_ratio=variances / (column_variances.sum() or 1.0),
        score_distances=within,
        orthogonal_distances=across * unit,
        _nan_policy=nan_policy,
        **table_fields(table, outcome, [within, across]),
    )


def _steps(table: Observations, space: Space, k: int) -> Steps[PCAState]:
    """The first fit leaves out the rows of large norm, but only as a start: they are judged like all others."""
    d = table.rows.d
    judged = table.present
    rng = space.rng
    # A dummy splits the rows into slabs along any axis that it loads on, which its grain blurs again.
    ties = by_column(table.rows, draw_among(table.counts, 256, rng), lambda _, cells: tied_shares(cells))
    units = column_units(table)
    column_scales = space.frame.factor / limit_steps(table, units).factor * units.varies
    column_grain = ties * column_scales
    # Mostly zero columns leave most rows at distance 0, though a few steps in one of them are ordinary.
    steps = _STEPS * column_grain * units.mostly_tied
    is_ordinary = table.radii * space.frame.factor[0] < steps.max()
    kept = judged & (is_ordinary | ~is_far(table.radii, table.radii[table.sample], d))
    while True:
        spectrum = space.spectrum(table.shares(kept), min(k + _SPARE, d), 1e-3)
        along = space.project(spectrum.offset, spectrum.vectors[: k + _SPARE])
        radii = space.distances(spectrum.offset)
        usual = table.sample[kept[table.sample]]
        beyond_k = _across(space, spectrum, along[:k], radii)[usual]
        n_screened = _n_shared(spectrum, len(along), column_scales, table.counts @ kept, beyond_k)
        # A component that is not screened counts as part of the distance from the span.
        across = _across(space, spectrum, along[:n_screened], radii)
        outside = np.sqrt(np.maximum(1 - np.square(spectrum.vectors[:n_screened]).sum(0), 1e-12))
        across = np.maximum(across, _ROUNDING * (outside * column_scales).max())
        is_ordinary = across < (outside * steps).max()
        left = judged & (is_ordinary | ~_off_span(across, across[usual], across[table.sample], d - n_screened))
        flags = Flag.NONE
        if n_screened:
            grain = np.linalg.norm(spectrum.vectors[:n_screened] * column_grain, axis=1)
            rejected, flags = _rejected(along[:n_screened].T, grain, table.counts * judged, k, table.contamination, rng)
            left &= ~rejected
        if 2 * (table.counts @ left) < table.total or np.count_nonzero(left) <= k:
            left = kept
            flags = Flag.GROUP_KEPT
        # Among many rows some always lie on the border, and a few of those cannot turn the components.
        is_settled = bool(np.count_nonzero(left != kept) <= _BORDERLINE * table.n_present)
        if is_settled and not np.array_equal(left, kept):
            kept = left
            spectrum = space.spectrum(table.shares(left), min(k + _SPARE, d), 1e-3)
        yield PCAState(kept, spectrum, flags), is_settled
        judged = kept = left


def _rounding(components: np.ndarray, column_variances: np.ndarray) -> np.ndarray:
    """For each component, a variance that is only the rounding of the columns that it loads on."""
    return np.maximum(_ROUNDING**2 * (components**2 @ column_variances + 1e-20 * column_variances.max()), 1e-300)


def _n_shared(spectrum: Spectrum, most: int, column_scales: np.ndarray, n: float, across: np.ndarray) -> int:
    """How many leading components the rows share, so that a row can stand out along them.

    In wide or sparse data the others each belong to a few ordinary rows, which would be peeled off without end.
    """
    floor = np.maximum(
        _FEWEST_SHARING * np.median(across) ** 2 / n, _rounding(spectrum.vectors[:most], column_scales**2)
    )
    return min(int(np.count_nonzero(spectrum.values[:most] > floor)), max(int(n // _ROWS_PER_AXIS), 1))


def _across(space: Space, spectrum: Spectrum, along: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Each row's distance from the span of the leading axes, given its coordinates on them (k x n) and its norm."""
    if len(along) == space.rows.d:
        return np.where(radii == np.inf, np.inf, 0.0)
    cosines = along / np.where(radii > 0, radii, 1.0)
    across = radii * np.sqrt(np.fmax(1 - np.einsum("ji,ji->i", cosines, cosines), 0))
    mean = space.mean(spectrum.offset)

    def residual_squares(columns: slice, cells: np.ndarray) -> np.ndarray:
        fitted = along[:, near].T @ spectrum.vectors[: len(along), columns]
        return np.asarray(np.square((cells - mean[columns]) * space.frame.factor[columns] - fitted).sum(1))

    # Beside a huge column the difference of squares has no digits left.
    if len(near := np.flatnonzero(across < 10 * _ROUNDING * radii)):
        across[near] = np.sqrt(fold_strips(space.rows, near, residual_squares, operator.iadd))
    return np.where(radii == np.inf, np.inf, across)


def _off_span(across: np.ndarray, usual: np.ndarray, sample: np.ndarray, d: int) -> np.ndarray:
    """The rows that are far from the span, and either beyond a valley or twice as far. Others are a tail.

    `usual` holds the distances of a sample of the kept rows, and `sample` those of a sample of all.
    """
    typical = float(np.median(usual)) or 1.0
    group = top_group(np.fmin(sample / typical, 1e6), _APART)
    is_apart = (across > group.limit * typical) & (group.separation > 0)
    return is_far(np.where(is_apart, across, across / 2), usual, d)


def _rejected(
    coordinates: np.ndarray,
    grain: np.ndarray,
    counts: np.ndarray,
    k: int,
    contamination: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Flag]:
    """The rows that the robust covariance rejects beyond two edges. Nearer ones are often a natural group.

    A cluster that would make a large component of its own gets no such benefit of the doubt.
    """
    coordinates = np.ascontiguousarray(np.nan_to_num(coordinates))
    table = survey(DenseRows(coordinates), counts, contamination, rng)
    centre, factor = column_units(table).frame
    frame = Frame(centre, 1 / np.maximum(1 / factor, grain))
    found = Driver(20).run(find_inliers(table, frame, rng, grain * frame.factor)).state
    kept, _, distances = final_fit(table, frame, found.kept)
    limits = np.full(len(kept), 2 * edge(table.rows.d))
    for label in range(FIRST_CLUSTER, found.labels.max() + 1):  # a cluster goes whole if a quarter is that far
        if (members := found.labels == label).any():
            distances[members] = np.maximum(distances[members], np.quantile(distances[members], 0.75, method="lower"))
            if _makes_component(coordinates, counts * members, counts * kept, k):
                limits[members] = edge(table.rows.d)
    return ~kept & (distances > limits), found.flags


def _makes_component(coordinates: np.ndarray, group: np.ndarray, others: np.ndarray, k: int) -> bool:
    """Whether a group's offset from the span of the others' k components adds more variance than their average."""
    if coordinates.shape[1] <= k or not (group.any() and others.any()):
        return False
    shares = others[others > 0] / others.sum()
    rows = coordinates[others > 0]
    centred = rows - (mean := shares @ rows)
    values, vectors = np.linalg.eigh(centred.T * shares @ centred)
    offset = (np.average(coordinates[group > 0], 0, group[group > 0]) - mean) @ vectors[:, :-k]
    return bool(group.sum() / (group.sum() + others.sum()) * (offset @ offset) > values[-k:].mean())
