"""From SciPy's arguments to a `Curve`, or to an error that names the cause."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..._ending import Flag, announce
from ..._input.alignment import Aligned, align
from ..._input.arrays import as_vector, real_values
from ..._input.missing import refuse_incomplete
from ..._input.options import check_choice
from .._model.prepare import prepare
from .._model.study import Options
from .._starts.leverage import far_rows, sentinel_rows
from .descent import LARGEST, Curve
from .function import Function, Points, needs_series

_NINES = 10.0 ** np.arange(2, 10) - 1
_LM_OPTIONS = {"method", "maxfev", "ftol", "xtol", "gtol", "epsfcn", "factor", "diag"}
_SEARCH_OPTIONS = _LM_OPTIONS | {"max_nfev", "x_scale", "diff_step", "tr_solver", "tr_options", "verbose"}


class CurveInputs(NamedTuple):
    curve: Curve
    p0: np.ndarray
    names: tuple[str, ...]
    given: Aligned  # for all rows
    present: np.ndarray  # the curve's rows among them
    incomplete: np.ndarray  # a mask
    coded: np.ndarray  # a mask of the rows that are left out for a missing-value code in xdata
    correlations: np.ndarray | None  # of the curve's rows, if sigma is a matrix
    unit: float  # the curve's factors are 1 / (sigma * unit)


def search_options(options: dict[str, Any]) -> dict[str, Any]:
    """Those of SciPy's options that steer its search."""
    options = {name: value for name, value in options.items() if name != "check_finite"}
    if "f_scale" in options:
        raise TypeError("curve_fit has no option 'f_scale'; the default loss finds the scale itself")
    if unknown := sorted(set(options) - _SEARCH_OPTIONS):
        raise TypeError(f"curve_fit has no option {unknown[0]!r}")
    if options.get("method") is not None:
        check_choice("method", options["method"], ("lm", "trf", "dogbox"))
    return options


def read_curve(
    f: Callable[..., Any],
    jac: Any,
    xdata: Any,
    ydata: Any,
    p0: Any,
    bounds: Any,
    nan_policy: str,
    options: Options,
    is_robust: bool,
    sigma: Any,
    sample_weight: Any,
) -> CurveInputs:
    if not callable(f) or not (callable(jac) or jac in (None, "2-point", "3-point", "cs")):
        raise TypeError(f"f and jac must be functions of xdata and the parameters, not {jac if callable(f) else f!r}")
    names = _parameter_names(f, None if p0 is None else np.size(p0))
    bounds, p0 = _bounds_and_start(bounds, p0, names)
    n = len(np.atleast_1d(real_values(ydata, "ydata")))
    as_vector(ydata, "ydata", n)
    sigma, correlations = _split_sigma(sigma, n)
    keeps_series = needs_series(f, jac, xdata, p0)
    points = Points.read(xdata, n, keeps_series=keeps_series)
    if points.n != n:
        raise ValueError(f"xdata has {points.n} rows, but ydata has {n}")
    given = align(xdata, n, nan_policy, y=ydata, sigma=sigma, sample_weight=sample_weight, **options.labels)
    cells = points.cells
    lacking = np.where(np.isfinite(cells), 0.0, cells).sum(axis=1)  # each row's missing value, or 0
    if nan_policy == "raise":
        refuse_incomplete(cells[:, :0], None, given.counts(), xdata=lacking, ydata=given.y)
    incomplete = ~np.isfinite(lacking + given.y) | (False if given.missing is None else given.missing)
    counts = ~incomplete * (1.0 if given.sample_weight is None else given.sample_weight)
    far, coded = _far_and_coded(cells, counts * is_robust)
    present = np.flatnonzero(counts * ~coded)
    if len(present) < len(p0):
        raise ValueError(f"f has {len(p0)} parameters, but there are only {len(present)} rows to fit")
    sigma = np.ones(len(present)) if given.sigma is None else given.sigma[present]
    if not (sigma > 0).all():
        raise ValueError(f"sigma must be positive, but row {present[np.argmin(sigma > 0)]} has {sigma.min()}")

    # A parameter that starts at 0 may be a baseline, in the units of y.
    y = given.y[present]
    sizes = np.where(p0 == 0, max(np.median(np.abs(y)), 1.0), np.abs(p0))
    steps = 1e-8 * np.where(p0, sizes, 1.0)
    function = Function(f, jac if callable(jac) else None, points, bounds, sizes, steps, keeps_series=keeps_series)
    if len(present) < n:
        function = function.take(present, alone=lacking.any())
    function, values = _checked_at_start(function, p0, present)

    cells = cells[present]
    unit = _size(y / sigma, values / sigma, ~far[present])
    factors = 1 / sigma / unit
    counts = counts[present] / min(counts[present].mean(), 1.0)
    curve = Curve(function, (y * factors).clip(-LARGEST, LARGEST), factors, counts, cells, _places(cells))
    correlations = None if correlations is None else correlations[np.ix_(present, present)]
    return CurveInputs(curve, p0, names, given, present, incomplete, coded, correlations, unit)


def _parameter_names(f: Callable[..., Any], p: int | None) -> tuple[str, ...]:
    """Those after f's first; "p0", "p1" and so on for any that it does not name."""
    try:
        signature = inspect.signature(f)
    except (TypeError, ValueError):  # as for a function in C
        signature = inspect.signature(lambda *_: None)
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    named = [name for name, each in signature.parameters.items() if each.kind in kinds][1:]
    if not (p := len(named) if p is None else p):
        raise ValueError("f must take xdata and then one parameter or more; if it takes *args, p0 says how many")
    try:
        signature.bind(*range(p + 1))
    except TypeError as error:
        raise ValueError(f"p0 has {p} entries, which f cannot take: {error}") from error
    return (*named[:p], *(f"p{j}" for j in range(len(named), p)))


def _bounds_and_start(bounds: Any, p0: Any, names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Without p0 it starts as SciPy does: from 1, from 1 inside a lone bound, or between two."""
    ends = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    try:
        low, high = (np.broadcast_to(np.asarray(end, np.float64), len(names)) for end in ends)
    except (TypeError, ValueError) as error:
        raise ValueError(f"bounds must be a pair (lower, upper), each a number or {len(names)} of them") from error
    if np.isnan([low, high]).any():
        raise ValueError("bounds must be numbers; write np.inf or -np.inf for none")
    if not (low < high).all():
        raise ValueError(
            f"bounds must have each lower end under the upper, unlike for {names[np.argmin(low < high)]!r}"
        )
    if p0 is None:
        p0 = np.select(
            [np.isfinite(high - low), low > -np.inf, high < np.inf], [low / 2 + high / 2, low + 1, high - 1], 1
        )
    p0 = as_vector(np.ravel(p0), "p0", len(names)).copy()
    if len(outside := np.flatnonzero(~(np.isfinite(p0) & (low <= p0) & (p0 <= high)))):
        raise ValueError(f"p0 must be finite and within the bounds, but {names[outside[0]]!r} is {p0[outside[0]]}")
    return np.array([low, high]), p0


def _split_sigma(sigma: Any, n: int) -> tuple[Any, np.ndarray | None]:
    """The error bars, and the correlations if it is a covariance matrix."""
    if sigma is None or np.shape(sigma) != (n, n) or n < 2:
        return np.ravel(sigma)[0] if np.shape(sigma) == (1,) else sigma, None
    covariance = real_values(sigma, "sigma").astype(np.float64)
    if not np.isfinite(covariance).all() or lapack.dpotrf(covariance, lower=True)[1]:
        raise ValueError("sigma is a matrix, so it must be a covariance: finite and positive definite")
    bars = np.sqrt(covariance.diagonal())
    return bars, covariance / bars / bars[:, None]


def _far_and_coded(cells: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows that lie beyond a gap in xdata, and of those among them with a missing-value code.

    A line misses such a row by far, but a curve that levels off does not. So residuals cannot find them.
    """
    nowhere = np.zeros(len(counts), bool)
    if not (cells.size and counts.any()):
        return nowhere, nowhere
    problem = prepare(cells, np.zeros(len(counts)), counts, True, "omit", penalised=True, matrix_free=True)
    if (far := far_rows(problem)) is None:
        return nowhere, nowhere
    coded = far & np.isin(np.abs(cells), _NINES).any(axis=1)
    if (sentinels := sentinel_rows(problem)[0]) is not None:
        coded |= sentinels
    if coded.any():
        announce(Flag.SENTINELS, columns="a column", n_rows=np.count_nonzero(coded), solver="curve_fit")
    return far, coded


def _checked_at_start(function: Function, p0: np.ndarray, present: np.ndarray) -> tuple[Function, np.ndarray]:
    """With the precision of its values, and those. An overflow in a few rows is left to the fit, as for a sentinel."""
    try:
        values = function(p0)
    except ValueError as error:
        if function.points.axis is None and isinstance(function.points.x, np.ndarray):
            raise ValueError(
                f"{error}; xdata has shape {function.points.x.shape}, and ydata's length differs"
            ) from None
        raise
    is_bad = np.isnan(values) if 2 * np.isinf(values).sum() < len(values) else ~np.isfinite(values)
    if is_bad.any():
        raise ValueError(
            f"f returns {values[is_bad][0]} at p0 in row {present[is_bad.argmax()]}, and is not finite in "
            f"{np.count_nonzero(is_bad)} rows; give a p0 at which it has no NaN or infinity, or leave those rows out"
        )
    return function.with_precision(p0, values), values


def _size(y: np.ndarray, values: np.ndarray, among: np.ndarray) -> float:
    """A power of two near the curve's largest value. The start bounds what outliers can make of it, and y the start."""
    size = max(np.median(np.abs(y)), min(np.abs(each).max(where=among, initial=0) for each in (y, values)))
    return float(np.ldexp(1.0, np.frexp(size or np.abs(y).max())[1] - 1))


def _places(cells: np.ndarray) -> np.ndarray:
    """By x, if there is one variable; otherwise as the rows first appear."""
    if cells.shape[1] == 1:
        return np.unique(cells[:, 0], return_inverse=True)[1]
    if not cells.size:
        return np.arange(len(cells))
    _, firsts, copies = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    return np.asarray(firsts[copies.ravel()])
