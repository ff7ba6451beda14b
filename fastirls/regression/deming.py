"""A line through points that have errors in both coordinates (Deming, 1943)."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._ending import Flag, announce
from .._input.options import NanPolicy, Seed, as_generator, check_flag, check_number
from .._iterate.driver import Callback, Driver, Run, Steps
from .._runtime.settings import entry_point
from .._stats.error_bars import growing_error_bars
from .._stats.scales import CUT, median_magnitude, middle_value, weighted_norm
from ._engine.fit import Fit
from ._inference.result import RegressionResult
from ._linalg.weighted_solve import Factor
from ._model.problem import Problem
from ._model.setup import Inputs, has_fractions, prepare_study, read_inputs
from ._model.study import CovType, Options, WeightType
from ._pipeline.data import Data, Needs, draw_seed
from ._pipeline.kept_rows import KeptRows
from ._pipeline.stages import conclude
from ._report.groups import warn_of_distinct_group
from ._starts.start import Start
from .default.capture import gain_beyond_chance
from .default.verdict import Verdict, judge_rows

_WEAK = 10.0  # the F under which a ratio's normal approximation fails, as it does for a weak instrument
_LEAST_LEVEL = 0.18  # of the rows, for a single other level to pass without a warning
_FEWEST_IN_LEVEL = 5  # rows
_GROWTH_COST = 0.5  # nats; small, since errors that grow with the level are as common as constant ones
_TURN = 1.5  # a ratio of slopes; a relation that only bends mostly gives less
_FAR = 10.0  # median distances along the line, or 6.7 Gaussian deviations
_FEWEST_BIASED = 7  # rows; chance puts so many on one side once in 64
_SAME_SLOPE = 0.35  # a coefficient of variation; noise alone gives 0.3 to rows that are just apart
_NEEDS = Needs("deming_regression", searches=False)


@entry_point
def deming_regression(
    x: ArrayLike,
    y: ArrayLike,
    *,
    variance_ratio: float = 1.0,
    robust: bool = True,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    cov_type: CovType | None = None,
    clusters: Any = None,
    n_boot: int = 200,
    weight_type: WeightType | None = None,
    max_iter: int = 50,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> RegressionResult:
    """The line between two measurements of one thing, when both have error. Least squares would flatten it.

    It minimises ``sum(residuals**2) / (variance_ratio + slope**2)``: the squared distances from the line, once the two
    errors have one size. That is consistent if the ratio is right. Swapping x and y, and inverting the ratio, gives the
    same line. The robust fit is that of the rows which `robust_regression` keeps when it judges them by this distance.
    It is a heuristic, which survives about 30% of outliers in x or y, and costs about four such fits.

    Parameters
    ----------
    x, y : (n,) or (n, 1) array
    variance_ratio : float
        The variance of y's error over that of x's, as replicates give it. 1 is orthogonal regression.
    robust : bool
        False keeps every row.
    cov_type, clusters, n_boot, weight_type
        As in `least_squares`. Unasked, the errors are "HC3", which is near the jackknife, and tests have fewer
        degrees of freedom if a few rows decide the slope. Precision weights scale both errors of a row,
        as ``1 / level**2`` does for a constant coefficient of variation. Weights with fractions are
        precisions here, unless `weight_type` says otherwise.
    sample_weight, fit_intercept, max_iter, callback, progress, nan_policy, rng
        As in `robust_regression`.

    Returns
    -------
    RegressionResult
        Its `weights` are 0 for the `outliers` and 1 for the other rows. `residuals` and `scale` are measured along y.
        `mean_interval` is for the line at a true x, as for the bias at a decision level.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> truth = rng.normal(10, 2, 2000)
    >>> x, y = truth + rng.standard_normal((2, 2000))
    >>> y[:200] = rng.uniform(-100, 100, 200)
    >>> deming_regression(x, y).coef.round(1)
    array([1.])
    """
    ratio = check_number("variance_ratio", variance_ratio, 0, np.inf, open_low=True)
    driver = Driver(max_iter, callback, "raise max_iter", progress)
    seed = draw_seed(rng)
    options = Options(cov_type, clusters, None, n_boot, weight_type).preferring_cr2()
    inputs = read_inputs(x, y, nan_policy, options, sample_weight=sample_weight)
    if weight_type is None and (weights := inputs.given.sample_weight) is not None and has_fractions(weights):
        options = options._replace(weight_type="precision")
        inputs = read_inputs(x, y, nan_policy, options, sample_weight=sample_weight)
    if inputs.rows.d != 1:
        raise ValueError(f"x must be one column, but it has {inputs.rows.d}")
    problem = prepare_study(inputs, fit_intercept, as_generator(rng))
    pairs = _Pairs.of(inputs, problem, ratio, bool(fit_intercept))

    steps = _steps(pairs, seed) if check_flag("robust", robust) else iter([(Verdict(pairs.weights > 0), True)])
    verdict, n_iter, converged = driver.run(steps, lambda each: pairs.params(each.kept))
    params = pairs.params(verdict.kept)
    if not np.isfinite(params).all():
        raise ValueError("the line is vertical, or has no direction: x is constant or unrelated to y in the rows kept")
    flags = verdict.announce("deming_regression", problem)

    def refit(drawn: Problem) -> np.ndarray:
        return drawn.coordinates.to_model(pairs.params(drawn.counts / problem.copies().clip(1e-300)))

    kept = verdict.kept
    regressor = pairs.equivalent_regressor(kept)
    linear = Data(_NEEDS, regressor, y, sample_weight, fit_intercept, nan_policy, rng, options)
    ending = KeptRows(refit=refit, freedom=None if options.cov_type else _freedom(pairs, problem, kept, regressor))
    ending.title = "Robust Deming regression" if robust else "Deming regression"
    ending.default_cov_type = "HC3"
    model = linear.problem.coordinates.to_model(params)
    residuals = problem.residuals(problem.coordinates.to_model(params))
    fit = Fit(model, residuals.copy(), 1.0 * kept, np.nan, Factor.unknown(problem))
    result = conclude(ending, linear, Start(model), Run(fit, n_iter, converged), flags)
    if result.scale > 0:
        _warn_if_weak(pairs, kept)
        warn_of_distinct_group(problem, result.outliers, residuals)
    return replace(result, _labels=inputs.names)


class _Pairs(NamedTuple):
    """A line is its intercept and slope. `shares` are of each row's weight, and mostly a mask."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray  # 0 for an absent row
    ratio: float
    has_intercept: bool
    weight_type: WeightType | None

    @classmethod
    def of(cls, inputs: Inputs, problem: Problem, ratio: float, has_intercept: bool) -> "_Pairs":
        weights = problem.copies()
        if problem.study.scaling is not None:
            weights = weights * problem.study.scaling.roots**2
        weight_type: Any = inputs.study.weight_type
        return cls(inputs.rows.column(0), inputs.given.y, weights, ratio, has_intercept, weight_type)

    @property
    def counts(self) -> np.ndarray:
        return np.sign(self.weights) if self.weight_type == "precision" else self.weights

    def mean(self, values: np.ndarray, shares: np.ndarray) -> float:
        """0 without an intercept."""
        weights = self.weights * shares
        origin = values[weights.argmax()]  # so that a constant has no rounding
        return (origin + np.average(np.where(weights > 0, values - origin, 0), weights=weights)) * self.has_intercept

    def moments(self, shares: np.ndarray) -> tuple[float, float, float]:
        """The lengths of the centred x and y, and their correlation."""
        weights = self.weights * shares
        x, y = (np.where(weights > 0, each - self.mean(each, shares), 0.0) for each in (self.x, self.y))
        x_length, y_length = (weighted_norm(each, weights) for each in (x, y))
        return x_length, y_length, (x / (x_length or 1.0) * weights) @ (y / (y_length or 1.0))

    def f_statistic(self, kept: np.ndarray, freedom: float) -> float:
        """Of the correlation."""
        squared = self.moments(kept)[2] ** 2
        return freedom * squared / max(1 - squared, 1e-300)

    def line(self, shares: np.ndarray) -> np.ndarray:
        """The top axis of x and y / sqrt(ratio), by the root of its quadratic that cancels no digits."""
        x_length, y_length, correlation = np.array(self.moments(shares))
        steepness = y_length / self.ratio**0.5 / x_length
        half_gap = (steepness - 1 / steepness) / 2
        root = np.hypot(half_gap, correlation) + abs(half_gap)
        slope = self.ratio**0.5 * (root / correlation if half_gap > 0 else correlation / root)
        return np.array([self.mean(self.y, shares) - slope * self.mean(self.x, shares), slope])

    def params(self, shares: np.ndarray) -> np.ndarray:
        return self.line(shares)[int(not self.has_intercept) :]

    def project(self, line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's signed distance from the line, and the x of its nearest point there."""
        intercept, slope = line
        length = np.hypot(self.ratio**0.5, slope)
        distances = (self.y - intercept - slope * self.x) / length
        return distances, self.x + slope / length * distances

    def equivalent_regressor(self, kept: np.ndarray) -> np.ndarray:
        """The column for which least squares with these residuals has this fit's sandwich.

        The equations are sum(residuals * [1, u]) = 0, where u is the projected x. Their derivative by the slope lacks
        the part of u's variance that is noise. Shrinking u to its mean by that share has the same effect.
        """
        line = self.line(kept)
        distances, projected = self.project(line)
        centre = self.mean(projected, kept)
        noise, spread = (weighted_norm(each, self.weights * kept) for each in (distances, projected - centre))
        shrinkage = 1 - (noise / spread * self.ratio**0.5 / np.hypot(self.ratio**0.5, line[1])) ** 2
        return np.where(kept, centre + shrinkage * (projected - centre), np.where(np.isfinite(self.x), centre, self.x))


def _steps(pairs: _Pairs, seed: int) -> Steps[Verdict]:
    """Judge the rows by the line, and fit the line to the rows, until a choice comes up again.

    The start is the regression of y on x or that of x on y, whichever leaves the rows nearer.
    """
    weights = None if (pairs.weights == 1).all() and pairs.weight_type is None else pairs.weights

    def judge(regressor: np.ndarray, response: np.ndarray, bars: np.ndarray | None = None) -> Verdict:
        if bars is None:
            return judge_rows(regressor, response, weights, pairs.has_intercept, seed, pairs.weight_type)
        design = np.column_stack([np.full(len(bars), 1.0 * pairs.has_intercept), regressor]) / bars[:, None]
        return judge_rows(design, response / bars, weights, False, seed, pairs.weight_type)

    def median_distance(verdict: Verdict) -> float:
        distances = np.fmin(np.abs(pairs.project(pairs.line(verdict.kept))[0]), np.inf)
        return median_magnitude(distances, pairs.weights, float(pairs.weights.sum()))

    starts = judge(pairs.x, pairs.y), judge(pairs.y, pairs.x)
    if (kept := _across_levels(pairs, starts[0].kept & starts[1].kept, seed)) is not None:
        yield Verdict(kept), True
    verdict = min(starts, key=median_distance)
    seen: list[np.ndarray] = []
    while not any(np.array_equal(verdict.kept, kept) for kept in seen):
        seen.append(verdict.kept)
        if not np.isfinite(line := pairs.line(verdict.kept)).all():
            break
        yield verdict, False
        # Against the projected x, either variable's residual is a multiple of the distance, and keeps its ties.
        # The one that varies less has the larger multiple.
        response = pairs.y if abs(line[1]) <= pairs.ratio**0.5 else pairs.x
        bars = _error_bars(pairs, line, verdict.kept)
        renewed = judge(pairs.project(line)[1].clip(-1e308, 1e308), response, bars)
        is_vertical = not np.isfinite(pairs.line(renewed.kept)).all()  # as where most of a coarse x has one value
        if not (is_vertical or (bars is None and _is_captured(pairs, renewed.kept, verdict.kept))):
            verdict = renewed
    yield verdict, True


def _is_captured(pairs: _Pairs, kept: np.ndarray, before: np.ndarray) -> bool:
    """Whether rows that return turn the line away from the others. Any far group lies along some line through them."""
    both = kept & before
    if (n_rows := pairs.counts @ both) < 3:
        return False
    lines = pairs.line(kept), pairs.line(both)
    turned, own = (weighted_norm(pairs.project(line)[0], pairs.weights * both) for line in lines)
    is_turned = own > 0 and not 1 / _TURN < lines[0][1] / lines[1][1] < _TURN
    return bool(is_turned and gain_beyond_chance(n_rows * np.log(turned / own), n_rows, 2) > 0)


def _error_bars(pairs: _Pairs, line: np.ndarray, kept: np.ndarray) -> np.ndarray | None:
    """If the errors grow from either end. A row's level is its lower reading, or a wild one would widen its own bar."""
    readings = np.array([line[0] + line[1] * pairs.x, pairs.y])
    sizes = np.abs(readings[1] - readings[0])
    floor = median_magnitude(sizes, pairs.weights * kept, float(pairs.weights @ kept)) / 100
    ends = [lower - lower[kept].min() for lower in (readings.min(axis=0), -readings.max(axis=0))]
    if pairs.weight_type == "precision" or not (floor > 0 and all(each[kept].any() for each in ends)):
        return None
    for lower in ends:  # a method that saturates misses to one side, and noise to both
        top = np.argpartition(np.where(pairs.weights > 0, -lower, np.nan), min(len(lower), _FEWEST_BIASED) - 1)
        top = top[:_FEWEST_BIASED]
        if not kept[top].any() and abs(np.sign(readings[1, top] - readings[0, top]).sum()) == _FEWEST_BIASED:
            return None
    counts = pairs.weights * np.isfinite(sizes) / (1.0 if pairs.weight_type is None else pairs.weights.max())
    levels = [np.maximum(each, 0) / each[kept].max() for each in ends]
    return growing_error_bars(levels, np.maximum(sizes, floor), counts, _GROWTH_COST)


def _across_levels(pairs: _Pairs, core: np.ndarray, seed: int) -> np.ndarray | None:
    """If most samples have one level, their errors show no direction, and any regression rejects the other levels.

    The line then runs through the rows that differ from the `core` in both x and y, if most agree on its slope.
    """
    counts = pairs.counts
    if counts @ core < 3 or not pairs.f_statistic(core, counts @ core - 2) < _WEAK:
        return None
    reach = CUT * np.sqrt(counts / pairs.weights / (counts @ core))  # times the root of a sum of squares on the core
    x_length, y_length, _ = pairs.moments(core)
    run, rise = (each - pairs.mean(each, core) for each in (pairs.x, pairs.y))
    is_apart = ~core & (np.abs(run) > reach * x_length) & (np.abs(rise) > reach * y_length)
    if counts @ is_apart < _FEWEST_IN_LEVEL:
        return None
    slopes = np.where(is_apart, rise / run, np.nan)
    agrees = judge_rows(np.empty((len(core), 0)), slopes, counts, True, seed).kept
    if not (agrees.any() and slopes[agrees].std() < _SAME_SLOPE * abs(slopes[agrees].mean())):
        return None
    # The slopes of near rows are so rough that a far outlier can pass among them.
    agrees = judge_rows(pairs.project(pairs.line(core | agrees))[1], pairs.y, counts * agrees, True, seed).kept
    distances = pairs.project(pairs.line(core | agrees))[0]
    return np.asarray(core | agrees | (np.abs(distances) <= reach * weighted_norm(distances, pairs.weights * core)))


def _is_clump(pairs: _Pairs, rows: np.ndarray) -> bool:
    """Whether these far rows could be outliers that set the slope: few or equal, and with no direction of their own."""
    size = pairs.counts @ rows
    is_many = size >= max(_LEAST_LEVEL * pairs.counts.sum(), _FEWEST_IN_LEVEL) and np.ptp(pairs.x[rows]) > 0
    return not (is_many or pairs.f_statistic(rows, size - 3) > 10 * _WEAK)


def _warn_if_weak(pairs: _Pairs, kept: np.ndarray) -> None:
    """A far clump lies along some line through unrelated rows, so it is no evidence of a relation."""
    projected = pairs.project(pairs.line(kept))[1]
    gaps = np.abs(projected - middle_value(projected[kept]))
    far = kept & (gaps > _FAR * middle_value(gaps[kept]))
    rows = kept & ~far if far.any() and _is_clump(pairs, far) else kept
    if (statistic := pairs.f_statistic(rows, pairs.counts @ rows - 1 - pairs.has_intercept)) < _WEAK:
        announce(Flag.WEAK_RELATION, statistic=statistic, aside="" if rows is kept else ", but for one far group")


def _freedom(pairs: _Pairs, problem: Problem, kept: np.ndarray, regressor: np.ndarray) -> float:
    """Satterthwaite's, for the slope's sandwich. If errors grow with the level, a few rows make up most of that.

    It is a sum of squared scores, whose own variance is at most the sum of their fourth powers.
    """
    copies = problem.counted(1.0 * kept) if problem.study.counts_are_copies else 1.0 * kept
    distances = pairs.project(pairs.line(kept))[0]
    factors = pairs.weights[kept] / copies[kept], distances[kept], regressor[kept] - pairs.mean(regressor, kept)
    squares = np.prod([each / np.abs(each).max() for each in factors], axis=0) ** 2
    freedom = 2 * (copies[kept] @ squares) ** 2 / (copies[kept] @ squares**2)
    return float(np.fmin(freedom, copies.sum() - problem.n_params))
