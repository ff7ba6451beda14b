"""A fit's uncertainty as a result keeps it, and the tests and intervals that follow from it."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.special import chdtrc, fdtrc, ndtr, ndtri, stdtr, stdtrit

from ..._storage.rows import Frame, Rows

_LEAST_SINGULAR_VALUE = 1e-11  # of restrictions that are each of unit length


class WaldTest(NamedTuple):
    """An F test. Where the fit's tests are normal, `df[1]` is infinite, and ``df[0] * statistic`` is chi-squared."""

    statistic: float
    df: tuple[int, float]
    pvalue: float


class Inference(NamedTuple):
    """Every field is pickled with a result, so a new one needs a default that suits the old pickles."""

    method: str  # a title for the summary
    n_rows: float
    stderr: np.ndarray
    test_stderr: np.ndarray  # what tests and intervals use: no less than stderr, and more where that runs low
    freedom: float  # of their t distribution; infinite for a normal one
    noise: float  # the standard deviation of a new response; positive
    noise_freedom: float
    root: np.ndarray  # the covariance of params is noise**2 * root @ root.T
    empirical: bool = False  # whether new responses are to follow the residuals' distribution, not a Gaussian
    counts: np.ndarray | None = None  # of the rows, if so
    second_root: np.ndarray | None = None  # like `root`; tests take whichever of the two gives the larger error
    cov_type: str = "classical"
    detail: str = ""  # of that kind, for the summary
    knots: np.ndarray | None = None  # fitted values, ascending; between them the noise is a broken line
    local_scales: np.ndarray | None = None  # of a new response at the knots, in place of `noise`
    precision_roots: np.ndarray | None = None  # if the responses follow the residuals: what scales those
    caveat: str = ""  # a warning for whoever asks for any of this
    has_covariance: bool = True  # if not, `root` serves only prediction intervals, or is empty
    freedoms: np.ndarray | None = None  # for each parameter's test, in place of `freedom`
    degenerate: np.ndarray | None = None  # a mask of the params whose errors `root` understates, and which are NaN

    @property
    def test_freedom(self) -> np.ndarray | float:
        return self.freedom if self.freedoms is None else self.freedoms

    @property
    def roots(self) -> list[np.ndarray]:
        """Of the covariances that tests use, in units of `noise`."""
        return [root for root in (self.root, self.second_root) if root is not None]

    def covariance(self) -> np.ndarray:
        """With NaN for the parameters that were not estimated."""
        root = np.where(np.isnan(self.stderr)[:, None], np.nan, self.noise * self.root)
        return np.asarray(root @ root.T) if root.size else np.full((len(root),) * 2, np.nan)

    def statistics(self, params: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(params / self.test_stderr)

    def pvalues(self, params: np.ndarray) -> np.ndarray:
        lower = -np.abs(self.statistics(params))
        return np.asarray(2 * (ndtr(lower) if self.freedom == np.inf else stdtr(self.test_freedom, lower)))

    def wald_test(self, contrasts: np.ndarray, gaps: np.ndarray) -> WaldTest:
        """That the gaps, ``contrasts @ params`` less what the hypothesis says, are noise."""
        involved = contrasts.any(axis=0)
        if self.degenerate is not None and self.degenerate[involved].any():
            raise ValueError(self.caveat)
        freedom = self.freedom if self.freedoms is None else float(self.freedoms[involved].min(initial=self.freedom))
        contrasts, gaps = _independent(contrasts, gaps, np.nan_to_num(self.noise * row_norms(self.root)))
        q = len(gaps)
        statistics = []
        for root in self.roots:
            projected = contrasts @ (self.noise * root)
            spreads = row_norms(projected)
            left, values, _ = np.linalg.svd(np.nan_to_num(projected / spreads[:, None]), full_matrices=False)
            is_clustered = "cluster" in self.detail
            if np.count_nonzero(values > 1e3 * _LEAST_SINGULAR_VALUE) < q or (is_clustered and q > self.freedom):
                cause = f"too few clusters ({self.detail})" if is_clustered else "a singular covariance"
                raise ValueError(f"{q} restrictions cannot be tested at once with {cause}; test fewer")
            statistics.append(float(np.sum((gaps / spreads @ left / values) ** 2)) / q)
        statistic = min(statistics)
        pvalue = chdtrc(q, q * statistic) if self.freedom == np.inf else fdtrc(q, freedom, statistic)
        return WaldTest(statistic, (q, int(freedom) if freedom.is_integer() else freedom), float(pvalue))

    def confidence_intervals(self, params: np.ndarray, level: float) -> np.ndarray:
        return params[:, None] + np.outer(self.test_stderr * _critical(self.test_freedom, level), [-1, 1])

    def table(self, params: np.ndarray, level: float) -> np.ndarray:
        """A row for each parameter: its estimate, standard error, statistic, p-value and interval."""
        tests = [params, self.test_stderr, self.statistics(params), self.pvalues(params)]
        return np.column_stack([*tests, self.confidence_intervals(params, level)])

    def mean_errors(self, rows: Rows) -> np.ndarray:
        """The standard error of each row's linear predictor."""
        return np.asarray(self.noise * np.sqrt(np.max([_leverages(rows, root) for root in self.roots], axis=0)))

    def mean_offsets(self, rows: Rows, level: float) -> np.ndarray:
        """The two ends of the interval for each row's linear predictor, less that predictor."""
        errors = self.mean_errors(rows)
        if self.degenerate is not None:
            errors[_leverages(rows, np.eye(len(self.root))[:, self.degenerate]) > 0] = np.nan
        return np.outer(errors, [-1, 1]) * _critical(self.freedom, level)

    def prediction_offsets(
        self, rows: Rows, fitted: np.ndarray, residuals: np.ndarray, level: float, roots: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """The two ends of each row's prediction interval, less its fitted value. `roots` are of its precision."""
        sizes = np.ones(rows.n) / roots  # of each row's noise, over `noise`
        if self.knots is not None and self.local_scales is not None:
            sizes *= np.interp(fitted * roots, self.knots, self.local_scales / self.noise)
        widths = np.sqrt(sizes**2 + _leverages(rows, self.root))
        margin = self.noise * _critical(self.noise_freedom, level)
        low, middle, high = self._residual_range(residuals, level, margin) if self.empirical else (-margin, 0.0, margin)
        return np.asarray(middle * sizes[:, None] + np.outer(widths, [low - middle, high - middle]))

    def _residual_range(self, residuals: np.ndarray, level: float, margin: float) -> tuple[float, float, float]:
        """Quantiles of the residuals. Beyond the most extreme one, the tails go on as Gaussian ones would."""
        counts = np.ones(len(residuals)) if self.counts is None else self.counts
        residuals = residuals if self.precision_roots is None else residuals * self.precision_roots
        order = np.argsort(residuals)
        order = order[counts[order] > 0]
        values = residuals[order]
        last = np.cumsum(counts[order])
        first = last - np.maximum(counts[order] - 1, 0)  # the ranks of a row's first and last copy
        tail = (1 - level) / 2
        ranks = np.array([tail, 0.5, 1 - tail]) * (last[-1] + 1)
        low, middle, high = np.interp(ranks, np.column_stack([first, last]).ravel(), values.repeat(2))
        beyond = margin * max(1 - ndtri(1 / (last[-1] + 1)) / ndtri(tail), 0.0)
        return low - beyond, middle, high + beyond


def _critical(freedom: np.ndarray | float, level: float) -> Any:
    tail = (1 - level) / 2
    return -(ndtri(tail) if np.all(freedom == np.inf) else stdtrit(freedom, tail))


def row_norms(root: np.ndarray) -> np.ndarray:
    """Without overflow; NaN for a row of zeros, whose parameter was not estimated."""
    largest = np.abs(root).max(1, initial=0.0)
    ratios = root / largest[:, None]
    return np.where(largest > 0, largest * np.sqrt(np.einsum("ij,ij->i", ratios, ratios)), np.nan)


def _leverages(rows: Rows, root: np.ndarray) -> np.ndarray:
    """The variance of each fitted value, for params whose covariance is ``root @ root.T``."""
    models = np.zeros((root.shape[1], rows.d + 1))
    models[:, rows.d + 1 - len(root) :] = root.T
    return rows.squared_products(Frame.identity(rows.d), models) if len(models) else np.zeros(rows.n)


def _independent(contrasts: np.ndarray, gaps: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The restrictions that do not follow from the others. `units` are the params', so that no scale matters."""
    lengths = row_norms(contrasts * units)
    scaled = np.nan_to_num(contrasts * units / lengths[:, None])
    misses = gaps / np.nan_to_num(lengths, nan=1.0)
    triangle, order = qr(scaled.T, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > _LEAST_SINGULAR_VALUE)
    if not rank:
        raise ValueError("the contrasts are all 0, so there is nothing to test")
    kept = order[:rank]
    others = order[rank:]
    implied = misses[kept] @ solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:]) if len(others) else 0.0
    if not np.allclose(implied, misses[others], atol=1e-6 * np.abs(misses).max()):
        raise ValueError("the restrictions contradict each other")
    return contrasts[kept], gaps[kept]
