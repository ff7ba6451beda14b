"""Where EM starts. The numbers in this file were chosen on the accuracy suite's curves."""

from typing import Any

import numpy as np

from ..default.verdict import judge_rows
from .descent import LARGEST, ROUNDING, Curve, settle

_PART = 0.6  # of the rows: outliers of up to two fifths that lie at one end then leave a clean part
_MOST_STARTS = 4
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


def trimmed_starts(curve: Curve, p0: np.ndarray, plain: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The best distinct minima of the trimmed sum of squares. `plain` is the least-squares fit."""

    def concentrate(params: np.ndarray) -> np.ndarray:
        return settle(curve, params, lambda fitted: 1.0 * (abs(curve.y - fitted) <= curve.cutoff(fitted)), 6, _LOOSE)

    def cauchy(fitted: np.ndarray) -> np.ndarray:
        return np.asarray(1 / (1 + ((curve.y - fitted) / (curve.cutoff(fitted) + ROUNDING)) ** 2))

    def cutoff(params: np.ndarray) -> float:
        return curve.cutoff(curve.fitted(params))

    found = [concentrate(fit_part(curve, p0, part)) for part in _parts(curve)]
    found += [concentrate(plain), settle(curve, p0, cauchy, 30, _LOOSE / 3)]
    for params in min(found, key=cutoff), p0:
        found.append(concentrate(fit_part(curve, params, _kept_by_tangent(curve, params, rng))))

    distinct: list[np.ndarray] = []
    for params in sorted(found, key=cutoff):
        fitted = curve.fitted(params)
        gaps = (np.abs(fitted - curve.fitted(other)) > cutoff(other) + ROUNDING for other in distinct)
        twin = next((k for k, gap in enumerate(gaps) if np.mean(gap) <= 0.05), None)
        if twin is None:
            distinct.append(params)
        elif is_nearer(curve, p0, params, distinct[twin]):
            distinct[twin] = params
    return distinct[:_MOST_STARTS]


def is_nearer(curve: Curve, p0: np.ndarray, params: np.ndarray, other: np.ndarray) -> bool:
    """Clearly, to p0. That chooses between two ways to write one curve, as with terms swapped or a width negated."""
    ours, theirs = (np.abs((each - p0) / curve.function.sizes).sum() for each in (params, other))
    return bool(ours < 0.7 * theirs)


def _parts(curve: Curve) -> list[np.ndarray]:
    """The rows without one end, or the middle, of x; and without one end of y."""
    along = np.argsort(curve.order)
    keys = [along, -along, -np.abs(along - len(along) / 2), curve.y, -curve.y]
    return [key <= np.quantile(key, _PART, method="higher") for key in keys]


def _kept_by_tangent(curve: Curve, params: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The default's choice of rows, for the model that is linear about these parameters."""
    values = curve.function.tried(params)
    fitted = curve.scaled(values)
    is_finite = np.abs(fitted) < LARGEST
    near = is_finite & (np.abs(curve.y - fitted) <= curve.cutoff(fitted))
    if np.count_nonzero(near) <= curve.p:
        return is_finite
    tangent = (curve.tangent(params, values, near) * curve.function.sizes).clip(-1e100, 1e100)
    tangent[np.abs(tangent) < 1e-100] = 0.0  # the far tail of a peak would need a coefficient that overflows
    return judge_rows(tangent, curve.y - fitted, curve.counts * is_finite, False, rng).kept
