"""Where EM starts. The default searches the tangents of f, and f is fitted to the rows that it keeps."""

from typing import Any

import numpy as np

from ..default.verdict import judge_rows
from .descent import LARGEST, ROUNDING, Curve, settle

_PART = 0.6  # of the rows: outliers of up to two fifths that lie at one end then leave a clean part
_LOOSE = 0.3  # standard errors


def scipy_start(curve: Curve, p0: np.ndarray, options: dict[str, Any]) -> np.ndarray:
    """The end of the search that `scipy.optimize.curve_fit` makes with these options, even if that has failed."""
    from scipy import optimize  # slow to import

    roots = np.sqrt(curve.counts)
    bounds = curve.function.bounds
    options = dict(options)

    def residuals(params: np.ndarray) -> np.ndarray:
        return np.asarray((curve.fitted(params) - curve.y).clip(-1e100, 1e100) * roots)

    def jacobian(params: np.ndarray) -> np.ndarray:
        return curve.tangent(params, curve.y, roots > 0) * roots[:, None]

    jac = None if curve.function.jac is None else jacobian
    method = options.pop("method", None) or ("trf" if np.isfinite(bounds).any() else "lm")
    if method == "lm":
        found = optimize.leastsq(residuals, p0, Dfun=jac, full_output=True, **options)[0]
    else:
        options.setdefault("max_nfev", options.pop("maxfev", None))
        found = optimize.least_squares(residuals, p0, jac or "2-point", bounds, method, **options).x
    return np.asarray(found if np.isfinite(found).all() else p0)


def fit_part(curve: Curve, params: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Least squares on a mask of rows."""
    return settle(curve, params, lambda _: 1.0 * part, 20, _LOOSE)


def robust_starts(curve: Curve, p0: np.ndarray, plain: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The tightest first. `plain` is the least-squares fit. Two leave out an end of y, and need no good tangent."""

    def cauchy(fitted: np.ndarray) -> np.ndarray:
        return np.asarray(1 / (1 + ((curve.y - fitted) / (curve.cutoff(fitted) + ROUNDING)) ** 2))

    rough = settle(curve, p0, cauchy, 30, _LOOSE / 3)
    starts = [fit_part(curve, params, _kept_by_tangent(curve, params, rng)) for params in (p0, plain, rough)]
    starts += [fit_part(curve, p0, key <= np.quantile(key, _PART, method="higher")) for key in (curve.y, -curve.y)]
    return sorted([*starts, rough, p0], key=lambda params: curve.cutoff(curve.fitted(params)))


def _kept_by_tangent(curve: Curve, params: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    values = curve.function.tried(params)
    fitted = curve.scaled(values)
    is_finite = np.abs(fitted) < LARGEST
    near = is_finite & (np.abs(curve.y - fitted) <= curve.cutoff(fitted))
    if np.count_nonzero(near) <= curve.p:
        return is_finite
    tangent = (curve.tangent(params, values, near) * curve.function.sizes).clip(-1e100, 1e100)
    tangent[np.abs(tangent) < 1e-100] = 0.0  # the far tail of a peak would need a coefficient that overflows
    return judge_rows(tangent, curve.y - fitted, curve.counts * is_finite, False, rng).kept
