"""The minimum covariance determinant."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtr, chdtri

from ..._ending import Flag
from ..._input.options import NanPolicy, Seed, as_generator, check_flag, check_number
from ..._iterate.driver import Callback, Driver, Steps
from ..._runtime.settings import entry_point
from ..._stats.halves import majority
from ..._storage.rows import Frame
from .._ending import FitOutcome
from .._input import Observations
from .._result import CovarianceResult
from .._standardise import column_units, live_rows
from .._whitening import Ellipsoid, fit_ellipsoid
from .concentration import concentrate, deterministic_starts, elemental_starts, fit_subsets, nearest
from .mixture import INLIER, SCATTERED, Labelling, fit_metric, run_em
from .proposals import cores
from .report import in_units, report, tall_table
from .sample import DistinctRows, Points, draw_sample

COVERAGE = 0.975  # of Gaussian rows: those within the cutoff
# Of `small_sample_factor`, fitted by `python -m benchmarks.accuracy.mcd_constants`.
_RAW = 28.357, 1.636, 0.924, 0.536, 1.155
_REWEIGHTED = 22.646, 1.12, 0.949, 0.551, 1.102
# As in FAST-MCD.
_SMALL = 600  # rows: up to here, every start sees all of them
_N_FINALISTS = 10


@entry_point
def mcd_covariance(
    X: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    contamination: float | None = None,
    reweight: bool = True,
    max_iter: int = 200,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> CovarianceResult:
    """The minimum covariance determinant (Rousseeuw, 1984): the fit of the h rows with the smallest ellipsoid.

    Choose it for the classical numbers, or to flag mild outliers. The optimum is affine equivariant and survives
    n - h bad rows. It takes the inliers for Gaussian, so it flags 2.5% of those, and many more in a skewed or
    small table. A tight cluster of ordinary norm attracts it, and binary columns make it singular:
    `robust_covariance` has neither fault.

    The search is FAST-MCD (Rousseeuw and Van Driessen, 1999), a heuristic: C-steps from random and deterministic
    starts, on nested samples and then on all rows, at two passes each. The covariance is scaled to be consistent
    for Gaussian rows, and corrected for small samples (Pison, Van Aelst and Willems, 2002).

    Parameters
    ----------
    X, sample_weight, max_iter, callback, progress, nan_policy, rng
        As in `robust_covariance`.
    contamination : float, optional
        The share to trim, in [0, 0.5). By default h = (n + d + 1) // 2, which survives the most. If more rows than
        this share lie clearly apart, the status is "broke down" and a `ConvergenceWarning` says so.
    reweight : bool
        Refit on all rows within the 97.5% cutoff of the raw fit, which is far more efficient.

    Returns
    -------
    CovarianceResult
        Its `weights` are those of the rows that were fitted, and its `outliers` lie beyond the 97.5% cutoff.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((5000, 2)) * [1, 3]
    >>> X[:2000] += 20
    >>> fit = mcd_covariance(X)
    >>> bool(fit.outliers[:2000].all()), abs(fit.mean).round()
    (True, array([0., 0.]))
    """
    share = None if contamination is None else check_number("contamination", contamination, 0, 0.5)
    reweight = check_flag("reweight", reweight)
    driver = Driver(max_iter, callback, "try a larger max_iter", progress)
    generator = as_generator(rng)
    table = tall_table(X, sample_weight, nan_policy, 0.45 if share is None else min(share, 0.45), generator)
    d = table.rows.d
    frame = column_units(table).frame
    live = live_rows(table, frame)
    if 2 * (table.counts @ live) < table.total:  # among few rows, the far ones may hold most of the weight
        live = table.present & ~live
    n = round(table.total, 6)
    h = majority(n, d) if share is None else max(n - int(share * n + 1e-9), majority(n, d))
    coverage = min(h / float(table.counts @ live), 1.0)  # of the live rows

    sample = draw_sample(table, frame, live, max(2000, 10 * d), generator)
    start = _search(table, frame, live, sample, coverage, generator)
    points = Points(table.rows, frame, table.counts * live, np.zeros(d))
    steps = _c_steps(points, start, min(h, points.counts.sum()))
    correction = small_sample_factor(n, d, h, _RAW)
    run = driver.run(steps, lambda subset: in_units(_consistent(table, frame, subset, h / n, correction), frame))
    subset = run.state
    ellipsoid = _consistent(table, frame, subset, h / n, correction)
    distances = ellipsoid.distances(table.rows, frame)
    if reweight:
        subset = table.counts * (distances <= cutoff(ellipsoid.rank))
        ellipsoid = _consistent(table, frame, subset, COVERAGE, small_sample_factor(n, d, h, _REWEIGHTED))
        distances = ellipsoid.distances(table.rows, frame)

    outcome = FitOutcome(run, subset / subset.sum(), table.present & (distances > cutoff(ellipsoid.rank)))
    if share is not None and _is_under_trimmed(sample, float(points.counts.sum()) / n, share, generator):
        outcome = outcome._replace(flags=Flag.GROUP_KEPT)
    table = table._replace(contamination=share or 0.0)
    return report(table, frame, ellipsoid, distances, nan_policy, outcome, np.vectorize(cutoff))


def cutoff(d: int) -> float:
    """The distance within which 97.5% of Gaussian rows lie."""
    return float(np.sqrt(chdtri(max(d, 1), 1 - COVERAGE)))


def consistency_factor(coverage: float, d: int) -> float:
    """The variance of Gaussian rows over that of their innermost `coverage`."""
    return float(coverage / chdtr(d + 2, chdtri(d, 1 - coverage))) if coverage < 1 else 1.0


def small_sample_factor(n: float, d: int, h: float, constants: Iterable[float]) -> float:
    """The further factor for the tightest h of n rows (Pison, Van Aelst and Willems, 2002). It is 1 at h = n."""
    size, by_trimming, shift, by_columns, by_rows = constants
    return float(np.exp(size * max(1 - h / n, 0) ** by_trimming * (d - shift) ** by_columns / n**by_rows))


def _consistent(table: Observations, frame: Frame, subset: np.ndarray, coverage: float, correction: float) -> Ellipsoid:
    """The fit of a subset, scaled up as if it were the innermost `coverage` of Gaussian rows, and by `correction`."""
    weights = subset / subset.sum()
    fit = fit_ellipsoid(table.rows, frame, weights, table.bessel(weights))
    factor = correction * consistency_factor(coverage, max(fit.rank, 1))
    return fit._replace(covariance=fit.covariance * factor, whitener=fit.whitener / factor**0.5)


def _search(
    table: Observations, frame: Frame, live: np.ndarray, sample: DistinctRows, coverage: float, rng: np.random.Generator
) -> np.ndarray:
    """The best subset of the sample, as weights for the table's rows."""
    d = table.rows.d
    exact = sample._replace(grain=np.zeros(d))
    is_small = len(sample.cells) <= max(_SMALL, 5 * d)
    first = (
        exact if is_small else draw_sample(table, frame, live, max(_SMALL // 2, 5 * d), rng)._replace(grain=exact.grain)
    )
    h = _subset_size(first, coverage)
    products = first.cells.size * d  # in one fit
    n_starts = int(np.clip((2**28 if is_small else 2**24) // products, 10, 1000 if is_small else 500))
    starts = np.vstack([deterministic_starts(first, rng), elemental_starts(first, n_starts, rng)])
    squares = concentrate(first, starts, h, 2)[0]
    if is_small:
        squares = concentrate(first, squares[: n_starts // 10 + _N_FINALISTS], h, 10)[0][:_N_FINALISTS]
    else:
        subsets = np.pad(nearest(squares[:_N_FINALISTS], first.counts, h), ((0, 0), (0, len(exact.cells))))
        squares = fit_subsets(np.vstack([first.cells, exact.cells]), subsets, exact.grain)[0][:, len(first.cells) :]
        squares = np.vstack([squares, deterministic_starts(exact, rng)])
    h = _subset_size(exact, coverage)
    best = nearest(concentrate(exact, squares, h, 100 if sample.is_whole else 3)[0][:1], exact.counts, h)[0]
    weights = np.zeros(table.rows.n)
    weights[sample.indices] = (best / exact.counts)[sample.places] * (
        table.counts[sample.indices] if sample.is_whole else 1
    )
    return weights


def _subset_size(sample: DistinctRows, coverage: float) -> float:
    total = float(sample.counts.sum())
    return min(max(round(coverage * total), sample.cells.shape[1] + 1), total)


def _c_steps(points: Points, subset: np.ndarray, h: float) -> Steps[np.ndarray]:
    """C-steps on all rows, until the determinant falls by less than a hundredth of its standard error."""
    squares = fit_metric(points, subset).squares
    last = np.inf
    while True:
        subset = nearest(squares[None], points.counts, h)[0]
        metric = fit_metric(points, subset)
        yield subset, last - metric.log_volume <= 0.01 * (points.rows.d / h / 2) ** 0.5
        squares = metric.squares
        last = metric.log_volume


def _is_under_trimmed(sample: DistinctRows, live_share: float, contamination: float, rng: np.random.Generator) -> bool:
    """Whether more rows lie apart than were trimmed. They would mask themselves, so the mixture judges."""
    share = 0.0
    if (core := next(cores(sample, rng), None)) is not None:
        state = run_em(
            sample.points, Labelling.start(np.where(core == INLIER, INLIER, SCATTERED)), contamination, set()
        )
        if state.log_likelihood > -np.inf:
            share = float(sample.counts @ (state.labels != INLIER) / sample.counts.sum())
    m = sample.counts.sum()
    margin = live_share / m + (0.0 if sample.is_whole else 3 * (share / m) ** 0.5)
    share = 1 - live_share * (1 - share)
    return bool(share >= contamination + margin - 1e-9 > 0)
