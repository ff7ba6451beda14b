"""The default's EM, with a curve for the fitted values."""

from typing import NamedTuple

import numpy as np

from ..._iterate.driver import Driver, Run
from ..._stats.scales import CUT, NORMAL_MAD
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame, Response, Sweep
from ..default.e_step import error_model
from ..default.evidence import compare_rows, is_doubtful, null_noise, weigh_evidence
from ..default.m_step import Statistics, m_step
from ..default.noise import N_FITTED, Noise, initial_noise
from ..default.refine import MixtureObjective, describe_rows
from ..default.selection import score
from ..default.ties import find_ties, looks_rounded
from .descent import LARGEST, ROUNDING, Curve, Position, descend, settle

_ROUGH = 0.03  # standard errors, for a fit that is only compared with others
_ROUGH_STEPS = 25
_LIGHTER = 0.003  # a step of the inverse degrees of freedom; a heuristic
_COARSE = 0.002  # half a step, over the curve's height; under that, ties are a detection limit and no rounding
_THROUGH = 0.02  # of the other rows' distance from a point mass, or the curve's; a heuristic


class Weigher:
    """A call is an E-step, which gives the weights, and then an M-step for the noise."""

    def __init__(self, curve: Curve, noise: Noise) -> None:
        self._curve = curve
        self._objective = MixtureObjective(noise, curve.total)
        self.noise = noise

    def __call__(self, fitted: np.ndarray) -> np.ndarray:
        curve = self._curve
        rows = DenseRows(fitted[:, None])
        sweep = Sweep(Frame.identity(1), Response(curve.y, curve.counts), np.array([0.0, 1.0]))
        weights = np.empty(len(fitted))
        while True:
            before = self.noise
            sums = rows.sweep(
                sweep._replace(term=self._objective.term(np.array(self.noise[:N_FITTED])), weights=weights)
            )
            self.noise = m_step(self.noise, Statistics(*sums.totals.tolist()), curve.p)
            # The weights would not show that it is on its way to an exact fit, or to the light tails of a floor.
            is_lighter = before.scale == before.floor and self.noise.inverse_df < before.inverse_df - _LIGHTER
            if not (self.noise.scale < before.scale / 10 or is_lighter):
                return weights


class MixtureFit(NamedTuple):
    params: np.ndarray
    noise: Noise
    residuals: np.ndarray
    log_densities: np.ndarray  # 0 on the point mass
    kept: np.ndarray  # a mask
    rank: tuple[bool, float]  # whether it keeps a majority, and its score
    is_doubtful: bool  # whether its outliers overlap the other rows


class Choice(NamedTuple):
    """A fit, and its model of the rows."""

    params: np.ndarray
    kept: np.ndarray  # a mask
    noise: Noise | None = None  # None for least squares on the kept rows
    local_scales: np.ndarray | None = None  # of each row, if a check has chosen those
    shift: np.ndarray | None = None  # of the params, as in `Equations`
    has_rival: bool = False
    is_stuck: bool = False


def tie_noise(curve: Curve, trimmed: np.ndarray | None = None) -> Noise:
    """A noise with the entries that EM leaves alone. A `trimmed` fit may show that a step is the curve's own."""
    given = find_ties(np.tile(1.0 * curve.places, (curve.p, 1)), curve.y, curve.counts)
    floor = max(given.floor, ROUNDING)
    # Counts and rounded replicates have a step too, although a curve spreads them so that few values are neighbours.
    if 2 < len(values := np.unique(curve.y)) < 0.9 * curve.total:
        step = np.diff(values).min()
        multiples = np.abs(curve.y - values[np.diff(values).argmin()]) / step
        is_whole = (np.abs(multiples - np.rint(multiples)) < 1e-6) & (multiples < 1e9)
        floor = max(floor, step / 2) if is_whole.mean() > 0.75 else floor
    # Zeros and caps lie at an end of y. A common value between its neighbours is only a baseline, rounded.
    if all(np.isclose(values - given.point_mass, side * 2 * floor, 0.01, 0).any() for side in (-1, 1)):
        return given._replace(point_mass=np.nan, floor=floor)
    if trimmed is not None and np.isnan(given.point_mass):
        sizes = np.abs(curve.y - curve.fitted(trimmed))
        n_on, n_near = (curve.counts @ (sizes <= reach) for reach in (1e-6 * floor, 2.02 * floor))
        floor = ROUNDING if n_on >= curve.majority and not looks_rounded(n_on, n_near - n_on, curve.total) else floor
    return given._replace(floor=floor)


def run_em_from(curve: Curve, params: np.ndarray, given: Noise, widening: float) -> MixtureFit:
    """From a scale that is this many times what the residuals suggest, and the `given` ties."""
    fitted = curve.fitted(params)
    cutoff = curve.cutoff(fitted)
    is_tied = curve.y == given.point_mass
    if widening >= 1 and curve.total / 2 < curve.counts @ is_tied < curve.total:  # the others show the noise
        cutoff = max(cutoff, np.quantile(np.abs(curve.y - fitted)[~is_tied], 0.25))
    scale = min(widening * cutoff / NORMAL_MAD, 1e100)
    noise = initial_noise(scale, given.point_mass, given.floor, given.penalty)
    near = fitted[np.abs(curve.y - fitted) <= CUT * noise.scale / widening]
    if len(near):
        noise = noise._replace(centre=float(near.mean()), width=float(np.abs(near - near.mean()).mean()))
    return run_em(curve, params, noise)


def run_em(curve: Curve, params: np.ndarray, noise: Noise) -> MixtureFit:
    weigher = Weigher(curve, noise)
    params = settle(curve, params, weigher, _ROUGH_STEPS, _ROUGH)
    noise = weigher.noise
    residuals = curve.y - curve.fitted(params)
    (densities,), outliers, sums = describe_rows(noise, curve.y, residuals, curve.counts, "density")
    log_densities = np.where(curve.y == noise.point_mass, 0.0, np.log(densities) - np.log(noise.scale))
    value = score(float(curve.counts @ log_densities), noise, curve.total, sums.n_kept, curve.p)
    holds_majority = sums.n_kept >= curve.majority and not _misses_tied_majority(curve, noise, residuals, ~outliers)
    rank = (holds_majority, value) if np.isfinite(value) else (False, -np.inf)
    overlaps = is_doubtful(curve.total, sums.n_inliers, sums.overlap)
    return MixtureFit(params, noise, residuals, log_densities, ~outliers, rank, overlaps)


def _misses_tied_majority(curve: Curve, noise: Noise, residuals: np.ndarray, kept: np.ndarray) -> bool:
    """The likelihood ignores a point mass. If that holds most rows, a fit must still run through it."""
    is_tied = curve.y == noise.point_mass
    if not curve.total / 2 < curve.counts @ is_tied < curve.total:
        return False
    gap = np.median(np.abs(curve.y - noise.point_mass)[~is_tied])
    height = np.abs(curve.y - residuals - noise.point_mass).max(where=kept, initial=gap)
    # Rounding moves a value by half a step at most, and counts that are mostly 0 have a mean under log(2).
    reach = 2 * np.log(2) * noise.floor if noise.floor > _COARSE * height else _THROUGH * height
    return bool(np.median(np.abs(residuals[is_tied])) > reach)


def compare_with_null(curve: Curve, mixture: MixtureFit) -> Choice:
    """As in the default, outliers that overlap the other rows must beat the fit that rejects almost nothing."""
    if not mixture.is_doubtful:
        return Choice(mixture.params, mixture.kept, mixture.noise)
    null = run_em(curve, mixture.params, null_noise(mixture.noise, curve.total))
    disputed = np.empty(len(curve.y))
    sums = compare_rows(mixture.noise, null.noise, curve.y, mixture.residuals, null.residuals, curve.counts, disputed)
    rows = disputed > 0
    roots = np.sqrt(disputed * curve.counts)[rows]
    J = curve.tangent(mixture.params, curve.function.tried(mixture.params), mixture.kept)[rows]
    basis = np.linalg.qr(J * roots[:, None])[0]
    explained = np.square(mixture.residuals[rows] * roots / mixture.noise.scale @ basis).sum()
    evidence = weigh_evidence(sums, float(explained), curve.p)
    shift = evidence.p_value**0.5 * (null.params - mixture.params)
    winner = mixture if evidence.mixture_stands else null
    return Choice(winner.params, winner.kept, winner.noise, None, shift, winner is null and evidence.is_rival)


def refine(curve: Curve, choice: Choice, driver: Driver, tol: float | None) -> tuple[Choice, Run[Position]]:
    """The last steps, which the user sees. An exact fit has no use for its model of the noise."""
    weigher = None if choice.noise is None else Weigher(curve, choice.noise)
    kept = choice.kept
    tol = (1e-3 if weigher else 1e-6) if tol is None else tol
    steps = descend(curve, choice.params, weigher or (lambda _: 1.0 * kept), tol)
    run = driver.run(steps, lambda position: position.params.copy())
    choice = choice._replace(params=run.state.params, is_stuck=run.state.is_stuck)
    fitted = curve.fitted(choice.params)
    if weigher is None:
        if n_lost := np.count_nonzero(np.abs(fitted[kept]) >= LARGEST):
            raise ValueError(f"f is not finite in {n_lost} rows, which least squares cannot leave out; check xdata")
        return choice, run
    _, outliers, sums = describe_rows(weigher.noise, curve.y, curve.y - fitted, curve.counts, "inlier")
    if outliers.all():
        raise ValueError("f fits none of the rows; check it, and give a better p0")
    is_exact = not error_model(weigher.noise, sums, curve.p).noise > 2 * ROUNDING
    return choice._replace(kept=~outliers, noise=None if is_exact else weigher.noise), run
