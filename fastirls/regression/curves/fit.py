"""The public function, and its ending as a linear fit of the residuals to the Jacobian."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import qr

from ..._ending import Flag, announce
from ..._input.options import NanPolicy, Seed, as_generator, check_flag
from ..._iterate.driver import Callback, Driver, Run
from ..._runtime.settings import entry_point
from ..._stats.scales import weighted_norm
from .._engine.fit import Fit
from .._inference.basis import factor_weighted
from .._inference.equations import Classical, Equations, RowScores
from .._inference.sandwich import infer
from .._model.setup import prepare_study, read_inputs
from .._model.study import CovType, Options
from .._pipeline.method import checked_tolerance
from .._report.report import report
from .._sample.table import ErrorModel
from ..default.noise import error_model, local_scales
from ..default.refine import describe_rows
from .choice import Choice, choose, rejected_stretches
from .descent import LARGEST, ROUNDING, Curve, descend
from .em import Weigher
from .inputs import CurveInputs, read_curve, search_options
from .result import CurveResult
from .starts import scipy_start

_MOST_KNOTS = 200  # of the noise against the fitted value, for prediction intervals


@entry_point
def curve_fit(
    f: Callable[..., Any],
    xdata: Any,
    ydata: ArrayLike,
    p0: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    *,
    bounds: Any = (-np.inf, np.inf),
    jac: Callable[..., Any] | str | None = None,
    loss: Literal["linear"] | None = None,
    sample_weight: ArrayLike | None = None,
    cov_type: CovType | None = None,
    clusters: Any = None,
    lags: int | None = None,
    max_iter: int = 500,
    tol: float | None = None,
    callback: Callback | None = None,
    progress: bool = False,
    nan_policy: NanPolicy | None = "raise",
    rng: Seed = 0,
    **scipy_options: Any,
) -> CurveResult:
    """`scipy.optimize.curve_fit` that ignores outliers, with no scale to supply.

    It maximises `robust_regression`'s likelihood by Levenberg-Marquardt steps, from SciPy's own fit and from fits to
    parts of the rows. Clean data give about SciPy's answer, and a peak that f describes is kept however few its rows.

    It is a heuristic. It survives about 30% of outliers, in y or x, and like any local search it needs a fair `p0`.
    It warns if it rejects a stretch of neighbouring rows, which a wrong f or p0 also causes. **It is much slower than
    SciPy's fit,** and calls f about a thousand times. Over 4,000 rows, most of those calls see only a sample, provided
    that f gives the same values there.

    Parameters
    ----------
    f : function
        Called as ``f(xdata, *params)``, only within the bounds. It returns a value for each point.
    xdata : (n,) or (k, n) array, data frame, or any object that f takes
    ydata : (n,) array
    p0 : array, optional
        The start. By default it is ones, or inside the bounds.
    sigma : float, (n,) or (n, n) array, optional
        Error bars. Each row is weighted, and judged, by its own. A matrix is the noise's covariance: its diagonal
        judges the rows, and generalised least squares fits those that are kept.
    absolute_sigma : bool
        Whether the standard errors take `sigma` at its word, and not as known only up to a factor.
    bounds : pair of floats or arrays, or scipy.optimize.Bounds
        The errors take no account of them.
    jac : function, optional
        Called like f, it returns the (n, len(params)) derivatives. By default they are differences.
    loss : None or "linear"
        "linear" is plain least squares.
    cov_type, clusters, lags
        As in `least_squares`, without the bootstrap. Unasked, the errors are "HC3"; with `absolute_sigma` or
        ``loss="linear"`` they are SciPy's, "classical".
    tol : float, optional
        Stop when a step is under this many standard errors: by default 0.001, or 1e-6 for least squares.
    sample_weight, max_iter, callback, progress, nan_policy, rng
        As in `robust_regression`.
    **scipy_options
        Such as `method`, `maxfev` and `ftol`. They steer SciPy's fit, which is the first start. With
        ``full_output=True`` it returns SciPy's five values, whose dict holds "fvec" and "nfev".

    Returns
    -------
    CurveResult
        It unpacks as ``popt, pcov``. Its `weights`, `outliers` and `scale` are as in `robust_regression`.

    Examples
    --------
    >>> def decay(t, height, rate):
    ...     return height * np.exp(-rate * t)
    >>> t = np.linspace(0, 5, 60)
    >>> y = decay(t, 10, 0.7) + 0.05 * np.random.default_rng(0).standard_normal(60)
    >>> y[::4] += 6
    >>> popt, pcov = curve_fit(decay, t, y, [5, 1])
    >>> popt.round(1)
    array([10. ,  0.7])
    """
    if not (loss is None or (isinstance(loss, str) and loss == "linear")):
        raise ValueError(f"loss must be None, which resists outliers and needs no f_scale, or 'linear'; not {loss!r}")
    if cov_type == "bootstrap":
        raise ValueError("curve_fit has no cov_type='bootstrap'; use 'HC3', which is near the jackknife")
    options = Options(cov_type, clusters, lags)
    options = options if loss == "linear" else options.preferring_cr2()
    options.check()
    is_absolute = check_flag("absolute_sigma", absolute_sigma)
    tol = checked_tolerance(tol)
    driver = Driver(max_iter, callback, "give a better p0, or raise max_iter or tol", progress)
    generator = as_generator(rng)
    wants_tuple = scipy_options.pop("full_output", False)
    scipy_options = search_options(scipy_options)
    nan_policy = "raise" if nan_policy is None else nan_policy
    inputs = read_curve(f, jac, xdata, ydata, p0, bounds, nan_policy, options, loss is None, sigma, sample_weight)
    if scipy_options.get("method") == "lm" and np.isfinite(inputs.curve.function.bounds).any():
        raise ValueError("method='lm' takes no bounds; leave method out")
    curve = inputs.curve
    if loss == "linear":
        start = scipy_start(curve, inputs.p0, scipy_options)
        end = _least_squares(curve, start, np.ones(len(curve.y), bool), driver, tol)
    else:
        end = _robust(curve, choose(curve, inputs.p0, scipy_options, generator), driver, tol)
    if inputs.correlations is not None:
        curve = curve.decorrelated(inputs.correlations, ~end.outliers)
        end = _least_squares(curve, end.run.state, ~end.outliers, driver, tol)._replace(flags=end.flags)
    result = _conclude(inputs, curve, end, options, is_absolute, nan_policy, generator)
    if not wants_tuple:
        return result
    infodict = {"fvec": (curve.fitted(result.params) - curve.y) * inputs.unit, "nfev": curve.function.n_calls[0]}
    return *result, infodict, str(result.status), 1 if result.converged else 5  # type: ignore[return-value]


class _End(NamedTuple):
    """On the curve's rows, and in its unit."""

    run: Run[np.ndarray]
    errors: ErrorModel
    trust: np.ndarray  # the result's weights
    weights: np.ndarray
    curvatures: np.ndarray
    outliers: np.ndarray
    local_scales: np.ndarray | None = None  # None for plain least squares
    shift: np.ndarray | None = None
    flags: Flag = Flag.NONE


def _least_squares(curve: Curve, start: np.ndarray, kept: np.ndarray, driver: Driver, tol: float | None) -> _End:
    weights = 1.0 * kept
    run = driver.run(descend(curve, start, lambda _: weights, 1e-6 if tol is None else tol), np.copy)
    fitted = curve.fitted(run.state)
    if n_lost := np.count_nonzero(np.abs(fitted[kept]) >= LARGEST):
        raise ValueError(f"f is not finite in {n_lost} rows, which least squares cannot leave out; check xdata")
    n_kept = float(curve.counts @ weights)
    freedom = n_kept - curve.p
    scale = weighted_norm(curve.y - fitted, curve.counts * weights) / max(freedom, 0.5) ** 0.5
    return _End(run, ErrorModel(scale, n_kept, freedom, freedom), weights, weights, weights, ~kept)


def _robust(curve: Curve, choice: Choice, driver: Driver, tol: float | None) -> _End:
    start, scales = choice
    if scales is not None:
        end = _least_squares(curve, start.params, start.kept, driver, tol)
    else:
        weigher = Weigher(curve, start.noise)
        run = driver.run(descend(curve, start.params, weigher, 1e-3 if tol is None else tol), np.copy)
        fitted = curve.fitted(run.state)
        noise = weigher.noise
        rows = describe_rows(noise, curve.y, curve.y - fitted, curve.counts, "inlier", "weights", "curvatures")
        trust, weights, curvatures = rows.fields
        end = _End(
            run, error_model(noise, rows.sums, curve.p), trust, weights, curvatures, rows.outliers, None, start.shift
        )
        scales = local_scales(noise, fitted)
    flags = announce(Flag.RIVAL_OUTLIERS) if start.has_rival else Flag.NONE
    if (share := curve.counts @ end.outliers / curve.total) >= 0.5:
        flags |= announce(Flag.NO_CURVE, share=share)
    return end._replace(local_scales=scales, flags=flags)


def _conclude(
    inputs: CurveInputs,
    curve: Curve,
    end: _End,
    options: Options,
    is_absolute: bool,
    nan_policy: str,
    rng: np.random.Generator,
) -> CurveResult:
    _, _, names, given, present, incomplete, coded, _, unit = inputs
    params = end.run.state
    values = curve.function.tried(params)
    has_say = (end.weights > 0) & np.isfinite(values)
    if not has_say.any():
        raise ValueError("f fits none of the rows; check it, and give a better p0")
    _announce_stretch(inputs, end.outliers)
    tangent = np.where(has_say[:, None], curve.tangent(params, values, has_say, central=True), 0.0)
    is_dropped, is_lost = _unidentified(tangent * np.sqrt(end.weights)[:, None], curve.function.precision**0.5)
    if is_lost.any():
        announce(Flag.UNIDENTIFIED, names=", ".join(repr(names[j]) for j in np.flatnonzero(is_lost)))

    def on_all_rows(values: np.ndarray) -> np.ndarray:
        out = np.zeros((len(incomplete), *values.shape[1:]), values.dtype)
        out[present] = values
        return out

    # The linear problem, in the units of y over sigma. As for a penalty, a constant column is like any other.
    y = np.where(incomplete, np.nan, on_all_rows(curve.y * unit))
    linear = read_inputs(on_all_rows(tangent * unit), y, nan_policy, options, sample_weight=given.sample_weight)
    problem = prepare_study(linear._replace(names=names), False, rng, penalised=True)
    problem = replace(problem, free=problem.free & np.append(True, ~is_dropped))
    residuals = on_all_rows((curve.y - curve.scaled(values)) * unit)
    weights = on_all_rows(end.weights * has_say)
    scale = unit * end.errors.noise * (end.errors.noise > 2 * ROUNDING)
    fit = Fit(np.zeros(problem.size), residuals, on_all_rows(end.trust), scale, factor_weighted(problem, weights))
    scores = RowScores(np.where(weights > 0, weights * residuals, 0.0), weights, on_all_rows(end.curvatures))
    is_plain = end.local_scales is None
    equations = Equations(
        "Nonlinear least squares" if is_plain else "Robust curve fit",
        fit.model,
        lambda _: scores,
        scale,
        "classical" if is_plain or is_absolute else "HC3",
        fit.factor,
        shift=None if end.shift is None else problem.coordinates.to_model(end.shift),
    ).with_errors(end.errors._replace(noise=scale, classical=scale * is_plain))
    if is_absolute:  # the noise is known
        freedom = np.inf if options.cov_type in (None, "classical") else equations.freedom
        equations = equations._replace(noise=1.0, classical=Classical(1.0), freedom=freedom, noise_freedom=np.inf)
    inference = infer(problem, equations)
    if not isinstance(inference, str):
        blanks = np.where(is_lost, np.nan, 0.0)
        inference = inference._replace(stderr=inference.stderr + blanks, test_stderr=inference.test_stderr + blanks)
        if end.local_scales is not None and scale and not is_absolute:
            knots, places = np.unique(curve.scaled(values)[~end.outliers], return_index=True)
            some = np.linspace(0, len(knots) - 1, min(len(knots), _MOST_KNOTS)).astype(np.intp)
            scales = end.local_scales[~end.outliers][places[some]]
            inference = inference._replace(knots=unit * knots[some], local_scales=unit * scales)
    _, n_iter, converged = end.run
    explained = _r_squared(inputs.curve, end.trust, values)
    result = report(
        problem,
        fit,
        on_all_rows(end.outliers) | coded,
        n_iter,
        converged,
        inference,
        flags=end.flags,
        explained=explained,
    )
    return _as_curve_result(vars(result) | {"params": params.copy()}, inputs)


def _as_curve_result(fields: dict[str, Any], inputs: CurveInputs) -> CurveResult:
    """With residuals in the units of y, also for the rows of weight 0."""
    given = inputs.given
    function = inputs.curve.function
    residuals = np.full(len(given.y), np.nan)
    rows = inputs.present if function.rows is None else slice(None)
    residuals[rows] = given.y[rows] - np.nan_to_num(replace(function, rows=None).tried(fields["params"]), nan=np.inf)
    fields["residuals"] = np.where(inputs.incomplete, np.nan, residuals)
    if given.sigma is not None:
        fields["_error_bars"] = np.where(fields["weights"] + fields["outliers"] > 0, given.sigma, np.nan)
        fields["_weight_type"] = "precision"
    stored = {name: value for name, value in vars(function).items() if name not in ("points", "rows", "n_calls")}
    return CurveResult(**fields, _function=stored, _axis=function.points.axis)


def _announce_stretch(inputs: CurveInputs, outliers: np.ndarray) -> None:
    curve = inputs.curve
    for stretch in rejected_stretches(curve, outliers)[:1]:
        ends = stretch[[0, -1]]
        if curve.cells.shape[1] == 1:
            place = "from x = {:.10g} to {:.10g}".format(*curve.cells[ends, 0])
        else:
            place = "from row {} to row {}".format(*inputs.present[ends])
        announce(Flag.STRETCH_REJECTED, length=len(stretch), place=place)


def _unidentified(J: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the parameters to hold so that the others have errors, and of all that can move without changing f."""
    J = J / np.maximum(np.abs(J).max(axis=0), 1 / LARGEST)
    _, singular, right = np.linalg.svd(J, full_matrices=False)
    null = right[singular <= tolerance * singular[0]]
    is_dropped = np.zeros(J.shape[1], bool)
    if len(null):
        is_dropped[qr(null, mode="r", pivoting=True)[1][: len(null)]] = True
    return is_dropped, np.linalg.norm(null, axis=0) > 1e-3


def _r_squared(curve: Curve, trust: np.ndarray, values: np.ndarray) -> float:
    """About the weighted mean of y, whether or not f has a constant."""
    weights = trust * curve.counts
    unscaled = np.where(weights > 0, curve.y / curve.factors, 0.0)
    mean = np.average(unscaled, weights=weights * (curve.factors / curve.factors.max()) ** 2)
    misfit, spread = (weighted_norm(curve.y - curve.scaled(each), weights) for each in (values, mean))
    return 1 - (misfit / spread) ** 2 if spread else np.nan
