"""A curve ends as the linear fit of its residuals to its Jacobian."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import qr

from ..._ending import Flag, announce
from ..._iterate.driver import Run
from ..._stats.scales import weighted_norm
from .._engine.fit import Fit
from .._linalg.weighted_solve import Factor
from .._model.study import Options
from .._pipeline.data import Data, Needs
from .._pipeline.kept_rows import KeptRows
from .._pipeline.stages import conclude
from .._starts.start import Start
from ..default.fit import MixtureRegression
from ..default.noise import N_FITTED, in_units
from .descent import LARGEST, Curve
from .em import Choice
from .inputs import CurveInputs
from .result import CurveResult
from .stretches import rejected_stretches

_NEEDS = Needs("curve_fit", searches=False, penalised=True)  # as for a penalty, a constant column is like any other
_MOST_KNOTS = 200  # of the noise against the fitted value, for prediction intervals


def conclude_curve(
    inputs: CurveInputs,
    curve: Curve,
    choice: Choice,
    run: Run[Any],
    options: Options,
    is_absolute: bool,
    nan_policy: str,
) -> CurveResult:
    """The linear problem has all the user's rows, in the units of y over sigma."""
    _, _, names, given, present, incomplete, coded, _, unit = inputs
    params, kept, noise, *_ = choice
    flags = _announce_doubts(inputs, choice)
    values = curve.function.tried(params)
    fitted = curve.scaled(values)
    tangent = np.where(np.abs(fitted[:, None]) < LARGEST, curve.tangent(params, values, kept, central=True), 0.0)
    is_dropped, is_lost = _unidentified(np.where(kept[:, None], tangent, 0.0), curve.function.precision**0.5)
    if is_lost.any():
        announce(Flag.UNIDENTIFIED, names=", ".join(repr(names[j]) for j in np.flatnonzero(is_lost)))

    def on_all_rows(values: np.ndarray, unit: float = unit) -> np.ndarray:
        out = np.zeros((len(incomplete), *values.shape[1:]))
        out[present] = (values * unit).clip(-LARGEST, LARGEST)
        return out

    y = np.where(incomplete, np.nan, on_all_rows(curve.y))
    linear = Data(_NEEDS, on_all_rows(tangent), y, given.sample_weight, False, nan_policy, 0, options)
    linear.declare_tangent(names, is_dropped, 2 * unit, is_absolute)
    problem = linear.problem
    linear.screened = linear.screened._replace(far=coded)
    start = Start(np.zeros(problem.size), left_out=coded if coded.any() else None, flags=0)
    fit = Fit(start.model, on_all_rows(curve.y - fitted), on_all_rows(kept, 1.0), np.nan, Factor.unknown(problem))
    ending = KeptRows() if noise is None else MixtureRegression(None, None)
    if noise is not None:
        start.noise = in_units(noise, unit)
        start.shift = None if choice.shift is None else problem.coordinates.to_model(choice.shift)
        fit = fit._replace(scale=start.noise.scale, shape=np.array(start.noise[1:N_FITTED]))
    is_plain = noise is None and choice.local_scales is None
    ending.title = "Nonlinear least squares" if is_plain and kept.all() else "Robust curve fit"
    ending.default_cov_type = "classical" if is_plain or is_absolute else "HC3"
    fields = vars(conclude(ending, linear, start, run._replace(state=fit), flags))

    if not isinstance(inference := fields["_inference"], str):
        for name in "stderr", "test_stderr":
            inference[name] = np.where(is_lost, np.nan, inference[name])
        if is_absolute:
            inference |= {"knots": None, "local_scales": None}
        elif choice.local_scales is not None and fields["scale"]:
            knots, places = np.unique(fitted[kept], return_index=True)
            some = np.linspace(0, len(knots) - 1, min(len(knots), _MOST_KNOTS)).astype(np.intp)
            inference |= {"knots": unit * knots[some], "local_scales": unit * choice.local_scales[kept][places[some]]}
    explained = _r_squared(inputs.curve, fields["weights"][present], values)
    return _as_curve_result(fields | {"params": params.copy(), "r_squared": explained}, inputs)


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


def _announce_doubts(inputs: CurveInputs, choice: Choice) -> Flag:
    curve = inputs.curve
    flags = announce(Flag.RIVAL_OUTLIERS) if choice.has_rival else Flag.NONE
    if choice.is_stuck:
        flags |= announce(Flag.STUCK)
    if (share := curve.counts @ ~choice.kept / curve.total) >= 0.5:
        flags |= announce(Flag.NO_CURVE, share=share)
    for stretch in rejected_stretches(curve, ~choice.kept, shortest=3)[:1]:  # the top of a peak may have no more
        ends = stretch[[0, -1]]
        if curve.cells.shape[1] == 1:
            place = "from x = {:.10g} to {:.10g}".format(*curve.cells[ends, 0])
        else:
            place = "from row {} to row {}".format(*inputs.present[ends])
        announce(Flag.STRETCH_REJECTED, length=len(stretch), place=place)
    return flags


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
