"""The choice among the ends of EM. The numbers in this file were chosen on the accuracy suite's curves.

The likeliest wins, since a trimmed sum is content with a baseline that leaves out the peak. Three checks can overrule
the likelihood: for rows far out in x, for an f that is only roughly right, and for noise that grows with the curve.
"""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from ..._input.sampling import draw_rows
from ..._stats.error_bars import growing_error_bars
from ..._stats.scales import CUT, weighted_norm
from .._model.problem import WHOLE_ROWS
from ..default.capture import CAPTURE_COST, FEW_ROWS, gain_beyond_chance
from ..default.e_step import local_scales
from ..default.noise import GROSS, Noise
from ..default.selection import NARROW, small_sample_factor
from .descent import ROUNDING, Curve
from .em import Choice, MixtureFit, compare_with_null, run_em, run_em_from, tie_noise
from .starts import fit_part, robust_starts, scipy_start
from .stretches import drifting_rows, is_smooth, rejected_stretches

_MOST_STRETCHES = 4  # that a second sample looks at closely
_STRETCH_ROWS = 100  # in that sample, for each
_TIE = 1.0  # nat
_GROWTH_COST = 3.0  # nats, for choosing how the noise grows
_FEWEST_PEERS = 5  # rows
_ROUGHLY = 0.3  # of y's deviation
_UNEXPLAINED = 0.2  # of a stretch, if f can be said to fit it


def choose(curve: Curve, p0: np.ndarray, options: dict[str, Any], rng: np.random.Generator) -> Choice:
    """The fit from which the last steps start. `options` are SciPy's."""

    def search(few: Curve) -> MixtureFit:
        best = _likeliest(few, _ends_of_em(few, p0, options, rng), p0)
        if few is curve:
            return best
        return run_em(curve, best.params, best.noise._replace(penalty=tie_noise(curve).penalty))

    few = _sample(curve, p0, [], rng)
    best = search(few)
    if few is not curve and (stretches := rejected_stretches(curve, ~best.kept)):  # the sample may have missed a peak
        best = _likeliest(curve, [best, search(_sample(curve, p0, stretches, rng))], p0)
    return _with_misfit(curve, best, p0) or _with_growing_noise(curve, best) or compare_with_null(curve, best)


def _ends_of_em(curve: Curve, p0: np.ndarray, options: dict[str, Any], rng: np.random.Generator) -> list[MixtureFit]:
    plain = scipy_start(curve, p0, options)
    starts = robust_starts(curve, p0, plain, rng)
    given = tie_noise(curve, starts[0])
    wide = small_sample_factor(curve.total, curve.majority, curve.p)
    widenings = (NARROW, wide) if curve.total <= FEW_ROWS * curve.p else (NARROW,)
    fits = [run_em_from(curve, plain, given, wide)]
    fits += [run_em_from(curve, start, given, each) for start in starts for each in widenings]
    others = replace(curve, counts=curve.counts * (curve.y != given.point_mass))
    if 2 * curve.p < others.total < curve.total / 2:  # those starts are content with a baseline that most rows share
        fits += [run_em_from(curve, start, given, 1.0) for start in robust_starts(others, p0, plain, rng)]
    return fits


def _rank(curve: Curve, fit: MixtureFit) -> tuple[bool, float]:
    """A block of outliers is one event, so its rows after the first do not pay for being rare.

    But where the kept residuals wander, a stretch may have wandered off too.
    """
    if not (stretches := rejected_stretches(curve, ~fit.kept)) or is_smooth(curve, fit.residuals, fit.kept):
        return fit.rank
    drifting = drifting_rows(curve, fit)
    n_following = sum(curve.counts[run[1:]].sum() for run in stretches if not drifting[run].any())
    return fit.rank[0], fit.rank[1] - n_following * np.log(fit.noise.share)


def _sample(curve: Curve, p0: np.ndarray, stretches: list[np.ndarray], rng: np.random.Generator) -> Curve:
    """Evenly along a long record, and more densely in and beside `stretches`, if f gives the same values there."""
    n = len(curve.y)
    if n <= WHOLE_ROWS or curve.function.points.axis is None:
        return curve
    drawn = draw_rows(n, curve.counts[curve.order], curve.total, max(WHOLE_ROWS // 2, 40 * curve.p), rng)
    for first, last in (np.argsort(curve.order)[run[[0, -1]]] for run in stretches[:_MOST_STRETCHES]):
        around = np.linspace(2 * first - last, 2 * last - first, _STRETCH_ROWS).astype(np.intp)
        drawn = np.append(drawn, np.setdiff1d(around.clip(0, n - 1), drawn))
    rows, counts = np.unique(curve.order[drawn], return_counts=True)
    # A start may hide how the rows interact, as with a kernel of width 0.
    moved = (p0 + 1e-3 * curve.function.sizes).clip(*curve.function.bounds)
    try:
        few = curve.take(rows, counts.astype(np.float64))
        is_same = all(np.allclose(few.fitted(at), curve.fitted(at)[rows], 1e-12, ROUNDING) for at in (p0, moved))
    except (TypeError, AssertionError):  # f counts on the whole record
        return curve
    return few if is_same else curve


def _likeliest(curve: Curve, fits: list[MixtureFit], p0: np.ndarray) -> MixtureFit:
    """Unless it has bent to rows that lie far out in x, at a cost to another fit's majority and to the rows of both."""
    best, *others = sorted(fits, key=lambda fit: _rank(curve, fit), reverse=True)
    for other in (fit for fit in others if fit.rank[0] and fit.kept.any()):
        gap = np.abs(other.residuals - best.residuals).max(where=best.kept, initial=0.0)
        is_twin = other.rank[1] > best.rank[1] - _TIE and gap < best.noise.scale
        if is_twin and _is_nearer(curve, p0, other.params, best.params):
            best = other
        elif _is_captured(curve, best, other):
            return other
    return best


def _is_captured(curve: Curve, fit: MixtureFit, other: MixtureFit) -> bool:
    """The default's check looks for a cluster in the design. It misses many in the tangent of a curve that bends."""
    if not (_far_from(curve, other.kept) & fit.kept).any():
        return False
    return _gain(curve, other, fit, other.kept) > CAPTURE_COST and _gain(curve, other, fit, fit.kept) > 0


def _gain(curve: Curve, better: MixtureFit, fit: MixtureFit, among: np.ndarray) -> float:
    """For each of these rows that the `better` fit keeps, given that it is an inlier."""
    if not (rows := among & better.kept).any():
        return np.inf
    gain = curve.counts[rows] @ (better.log_densities - fit.log_densities)[rows]
    odds = (1 - better.noise.share) / (1 - fit.noise.share)
    return float(gain_beyond_chance(gain, curve.counts[rows].sum(), curve.p) - np.log(odds))


def _is_nearer(curve: Curve, p0: np.ndarray, params: np.ndarray, other: np.ndarray) -> bool:
    """Clearly, to p0. That chooses between two ways to write one curve, as with terms swapped or a width negated."""
    ours, theirs = (np.abs((each - p0) / curve.function.sizes).sum() for each in (params, other))
    return bool(ours < 0.7 * theirs)


def _far_from(curve: Curve, rows: np.ndarray) -> np.ndarray:
    """A mask of the rows that lie further from these, in some variable, than these span."""
    inner = curve.cells[rows]
    reach = np.ptp(inner, axis=0)
    return np.asarray(
        ((curve.cells < inner.min(axis=0) - reach) | (curve.cells > inner.max(axis=0) + reach)).any(axis=1)
    )


def _with_growing_noise(curve: Curve, fit: MixtureFit) -> Choice | None:
    """The rows as error bars that grow with the curve judge them, if those are likelier.

    The default's noise varies by a factor of 36 at most, so it would reject the top of a tall peak of counts.
    """
    is_tied = curve.y == fit.noise.point_mass
    given = fit.noise._replace(point_mass=0.0 if fit.noise.point_mass == 0 else np.nan)  # error bars break other ties
    found = fit
    for _ in range(2):  # the first fit may be poor where it has rejected rows
        fitted = curve.fitted(found.params)
        levels = np.abs(fitted) / np.abs(fitted).max(where=found.kept, initial=0.0)
        sizes = np.maximum(np.abs(curve.y - fitted), found.noise.floor)
        if (renewed := growing_error_bars([levels], sizes, curve.counts * ~is_tied, _GROWTH_COST / 2)) is None:
            return None
        bars = renewed
        scaled = replace(curve, y=curve.y / bars, factors=curve.factors / bars)
        found = run_em_from(scaled, found.params, given, 1.0)
    # In the first fit's units. Rows that both reject say nothing about the noise.
    is_ignored = is_tied | ~(fit.kept | found.kept)
    corrections = np.where(is_ignored, fit.log_densities - found.log_densities, -np.log(bars))
    holds_majority, value = _rank(scaled, found)
    if not (holds_majority, value + curve.counts @ corrections - _GROWTH_COST) > _rank(curve, fit):
        return None
    choice = compare_with_null(scaled, found)
    if _are_gross(curve, fit, choice.kept & ~fit.kept):  # outliers can lift the curve, and so their own error bars
        return None
    scales = bars * local_scales(cast(Noise, choice.noise), scaled.fitted(choice.params))
    return choice._replace(noise=None, local_scales=scales, shift=None)


def _are_gross(curve: Curve, fit: MixtureFit, rows: np.ndarray) -> bool:
    """Whether the worst of these rows lies far beyond the kept rows at its level or above, whose noise is no less."""
    worst = np.where(rows, np.abs(fit.residuals), -1.0).argmax()
    levels = np.abs(curve.fitted(fit.params))
    peers = curve.counts * (fit.kept & (levels >= levels[worst]))
    limit = GROSS * weighted_norm(fit.residuals, peers) / peers.sum() ** 0.5
    is_gross = rows.any() and peers.sum() >= _FEWEST_PEERS and abs(fit.residuals[worst]) > limit
    return bool(is_gross and not rejected_stretches(curve, rows))  # a stretch is a peak that the fit has missed


def _with_misfit(curve: Curve, fit: MixtureFit, p0: np.ndarray) -> Choice | None:
    """Least squares with the rows that drift away from the fit, if f can follow them and then misses smoothly."""
    disputed = drifting_rows(curve, fit)
    if not (disputed.any() and fit.kept.any() and fit.noise.scale > 2 * ROUNDING):
        return None
    part = fit.kept | disputed

    def misfit(params: np.ndarray, rows: np.ndarray) -> float:
        weights = curve.counts * rows
        return weighted_norm(curve.y - curve.fitted(params), weights) / weights.sum() ** 0.5

    params, other = (fit_part(curve, start, part) for start in (p0, fit.params))
    params = other if misfit(other, part) < 0.99 * misfit(params, part) else params  # a tie goes to the user's start
    allowed = max(2 * misfit(params, fit.kept), _UNEXPLAINED * misfit(fit.params, disputed))
    residuals = curve.y - curve.fitted(params)
    noise = misfit(params, part)
    is_roughly_right = noise < _ROUGHLY * curve.y[part].std()  # a curve that has given up misses smoothly too
    if not (misfit(params, disputed) <= allowed and is_roughly_right and is_smooth(curve, residuals, part)):
        return None
    return Choice(params, part | (np.abs(residuals) <= CUT * noise), None, np.full(len(part), noise))
