"""The public function."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..._input.options import NanPolicy, Seed, as_generator, check_flag
from ..._iterate.driver import Callback, Driver
from ..._runtime.settings import entry_point
from .._model.study import CovType, Options
from .._pipeline.method import checked_tolerance
from .choice import choose
from .em import Choice, refine
from .ending import conclude_curve
from .inputs import read_curve, search_options
from .result import CurveResult
from .starts import scipy_start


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

    It maximises `robust_regression`'s likelihood by Levenberg-Marquardt steps, from SciPy's own fit and from its search
    of f's tangents. Clean data give about SciPy's answer, and a peak that f describes is kept however few its rows.

    It is a heuristic. It survives about 30% of outliers, in y or x, and like any local search it needs a fair `p0`.
    It warns if it rejects a stretch of neighbouring rows, which a wrong f or p0 also causes. **It is much slower than
    SciPy's fit,** and calls f hundreds of times or more. Over 4,000 rows, most of those calls see only a sample,
    provided that f gives the same values there.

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
        choice = Choice(scipy_start(curve, inputs.p0, scipy_options), np.ones(len(curve.y), bool))
    else:
        choice = choose(curve, inputs.p0, scipy_options, generator)
    choice, run = refine(curve, choice, driver, tol)
    if inputs.correlations is not None:
        curve = curve.decorrelated(inputs.correlations, choice.kept)
        choice, run = refine(curve, Choice(choice.params, choice.kept, has_rival=choice.has_rival), driver, tol)
    result = conclude_curve(inputs, curve, choice, run, options, is_absolute, nan_policy)
    if not wants_tuple:
        return result
    infodict = {"fvec": (curve.fitted(result.params) - curve.y) * inputs.unit, "nfev": curve.function.n_calls[0]}
    return *result, infodict, str(result.status), 1 if result.converged else 5  # type: ignore[return-value]
