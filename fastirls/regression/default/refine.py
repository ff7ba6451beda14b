"""The default's fit to all rows, from the sample's. Each step of EM is one pass over X."""

import operator
from typing import NamedTuple

import numpy as np

from ..._iterate.driver import Driver
from ..._runtime.jit import helper, kernel
from ..._runtime.threads import fold, row_blocks
from ..._storage.dense import optional
from ..._storage.resident import rows_and_sums
from ...kernels._linalg import copy
from ...kernels._passes.row_terms import GIVEN, UNIT, RowTerm
from .._engine.fit import Descent, Fit, as_steps
from .._engine.irls import reweight
from .._engine.levels import discrete_columns, repair_levels
from .._engine.objective import Objective, newton_stretch
from .._engine.subsample import stand_in, subsample
from .._linalg.weighted_solve import Factor, Step, WeightedSolve
from .._model.problem import Problem
from .._starts.start import Start
from .e_step import Posterior, Tally, add_inlier_density, e_step, new_posterior, tally
from .evidence import TILE, Comparison, compare_rows, is_decisive, is_much_disputed, null_noise, weigh_evidence
from .m_step import Statistics, fill_drift, m_step, sum_up
from .noise import N_FITTED, Noise, read_noise, write_noise


@helper
def _evaluate_mixture(
    kind: int,
    constants: np.ndarray,
    y: np.ndarray,
    trials: np.ndarray,
    residuals: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    totals: np.ndarray,
) -> None:
    """The E-step for a tile of rows, as a pass calls it. `constants` hold a `Noise`, and `totals` `Statistics`."""
    noise = read_noise(constants)
    posterior = new_posterior(len(residuals))
    n_beyond = e_step(noise, y, residuals, posterior)
    for i in range(len(residuals)):
        scores[i] = counts[i] if len(counts) else 1.0
    for k, total in enumerate(sum_up(noise, y, residuals, scores, posterior, n_beyond)):
        totals[k] += total
    copy(posterior.weights, weights)
    for i in range(len(residuals)):
        scores[i] = weights[i] * residuals[i] if weights[i] != 0.0 else 0.0


class _MixtureTerm(RowTerm):
    evaluate = staticmethod(_evaluate_mixture)
    cycles = 50


@kernel
def _renew(entries: np.ndarray, totals: tuple[float, ...], p: int) -> np.ndarray:
    """`m_step` without its named tuples, which Numba is slow to take from Python."""
    fitted = np.empty(N_FITTED)
    write_noise(m_step(read_noise(entries), Statistics(*totals), p), fitted)
    return fitted


class MixtureObjective(Objective):
    """Its nuisance parameters are the noise's fitted entries."""

    uses_totals = True
    starts_near = True

    def __init__(self, noise: Noise, n_rows: float) -> None:
        self._given = noise[N_FITTED:]
        self._n_steps = 0
        # Beyond 5,000 rows, the model's own step shows more and more of any move of the noise that matters.
        self._importance = min(5000 / n_rows, 1)

    def noise_of(self, fit: Fit) -> Noise:
        return read_noise(np.concatenate([[fit.scale], fit.shape, self._given]))

    def term(self, nuisance: np.ndarray) -> RowTerm:
        return _MixtureTerm(UNIT, (*nuisance.tolist(), *self._given), len(Statistics._fields))

    def renewed(self, solve: WeightedSolve, model: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        self._n_steps += 1
        return _renew(np.concatenate([nuisance, self._given]), tuple(solve.totals.tolist()), solve.problem.n_params)

    def drift(self, nuisance: np.ndarray, renewed: np.ndarray) -> np.ndarray:
        drift = np.empty(N_FITTED)
        fill_drift(np.concatenate([nuisance, self._given]), renewed, drift)
        return np.asarray(drift * (self._importance * nuisance[0]))

    def tightened(self, tol: float) -> float:
        """Three steps suffice if the model holds. Otherwise EM crawls, and a short step may hide a long way."""
        return min(tol, max(tol / 25, 1e-6)) if 3 < self._n_steps <= 100 else tol

    def stretch(self, solve: WeightedSolve, step: Step) -> float:
        sums = Statistics(*solve.totals.tolist())
        return newton_stretch(sums.weight, sums.curvature)

    def losses(self, fit: Fit, y: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return np.asarray(-np.log(describe_rows(self.noise_of(fit), y, residuals, None, "density").fields[0]))


def run_em(problem: Problem, model: np.ndarray, noise: Noise, tol: float, factor: Factor | None = None) -> Descent:
    objective = MixtureObjective(noise, problem.total)
    return reweight(WeightedSolve(problem), objective, model, tol, np.array(noise[:N_FITTED]), factor)


def maximise(problem: Problem, start: Start, far: np.ndarray | None, tol: float, rng: np.random.Generator) -> Descent:
    """EM from the sample's fit, and again after each repair of a factor's level that it has lost."""
    objective = MixtureObjective(start.noise, problem.total)
    # One step on a subsample saves one on all rows. But with dummies or far rows, a few rows may decide a coefficient.
    is_even = start.scale > 0 and far is None and not len(discrete_columns(problem))
    if is_even and (few := subsample(problem, rng, 100, least_rows=2 * len(problem.sample.y))) is not None:
        near, _ = next(as_steps(run_em(few, start.model, start.noise, 0.0)))
        if near.scale > 0 and (factor := stand_in(near, few, problem)) is not None:
            # With under 64 parameters, a Gram matrix of all rows costs less than the step that it saves.
            return run_em(
                problem, near.model, objective.noise_of(near), tol, factor if problem.n_params >= 64 else None
            )
    solve = WeightedSolve(problem)

    def descend(model: np.ndarray, last: Fit | None) -> Descent:
        noise = start.noise if last is None or last.scale == 0 else objective.noise_of(last)
        return reweight(solve, objective, model, tol, np.array(noise[:N_FITTED]))

    return repair_levels(solve, objective, descend, start.model, far)


def compare_with_null(problem: Problem, mixture: Fit, start: Start, tol: float, rng: np.random.Generator) -> Descent:
    """The test of `null_fit.py`, without its rule for small tables. The winner's noise and the rest go in `start`."""
    noise = MixtureObjective(start.noise, problem.total).noise_of(mixture)
    initial = null_noise(noise, problem.total)
    # A subsample favours the null fit, which is fitted to it. If the mixture wins beyond doubt, all rows would agree.
    if (few := subsample(problem, rng, rows_per_parameter=100)) is not None:
        null, _, converged = Driver(50).run(as_steps(run_em(few, mixture.model, initial, tol)))
        if converged and null.scale > 0:
            initial = MixtureObjective(initial, few.total).noise_of(null)
            if is_decisive(_compare(few, few.residuals(mixture.model), noise, null.residuals, initial)[1]):
                return mixture

    null = yield from run_em(problem, mixture.model, initial, tol)
    if null.scale == 0:
        return mixture
    final = MixtureObjective(initial, problem.total).noise_of(null)
    solve = WeightedSolve(problem)
    solve.weights, sums = _compare(problem, mixture.residuals, noise, null.residuals, final)
    length = solve.step(mixture.model, RowTerm(GIVEN)).length if is_much_disputed(sums, problem.n_params) else 0.0
    evidence = weigh_evidence(sums, float(length / noise.scale) ** 2, problem.n_params)
    start.shift = evidence.p_value**0.5 * (null.model - mixture.model)
    if evidence.mixture_stands:
        return mixture
    start.noise = final
    start.other = mixture.model if evidence.is_rival else None
    return null


def _compare(
    problem: Problem, residuals: np.ndarray, noise: Noise, null_residuals: np.ndarray, null: Noise
) -> tuple[np.ndarray, Comparison]:
    """Each row's probability of being disputed, and the sums."""
    vectors = problem.y, residuals, null_residuals, problem.counts
    disputed, sums = rows_and_sums(_compared, *vectors, noise=noise, null=null)
    return disputed, Comparison(*sums.tolist())


def _compared(
    y: np.ndarray,
    residuals: np.ndarray,
    null_residuals: np.ndarray,
    counts: np.ndarray | None,
    noise: Noise,
    null: Noise,
) -> tuple[np.ndarray, np.ndarray]:
    disputed = np.empty(len(y))

    def of_block(block: tuple[int, int]) -> np.ndarray:
        rows = slice(*block)
        given = optional(y)[rows], optional(residuals)[rows], optional(null_residuals)[rows], optional(counts)[rows]
        return np.array([*compare_rows(noise, null, *given, disputed[rows])])

    return disputed, fold(of_block, row_blocks(len(y), 100), operator.iadd)


class Description(NamedTuple):
    fields: np.ndarray  # a row for each field of `Posterior` that was asked for
    outliers: np.ndarray
    sums: Tally


def describe_rows(
    noise: Noise, y: np.ndarray, residuals: np.ndarray, counts: np.ndarray | None, *names: str
) -> Description:
    """The E-step on any number of rows."""
    fields = tuple(map(Posterior._fields.index, names))
    out, outliers, sums = rows_and_sums(_described, y, residuals, counts, noise=noise, fields=fields)
    return Description(out, outliers, Tally(*sums.tolist()))


def _described(
    y: np.ndarray, residuals: np.ndarray, counts: np.ndarray | None, noise: Noise, fields: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    out = np.empty((len(fields), len(y)))
    outliers = np.empty(len(y), bool)
    needs_density = Posterior._fields.index("density") in fields
    given = noise, optional(y), optional(residuals), optional(counts), np.array(fields, np.int64), needs_density
    sums = fold(lambda block: _describe_range(*given, *block, out, outliers), row_blocks(len(y), 30), operator.iadd)
    return out, outliers, sums


@kernel
def _describe_range(
    noise: Noise,
    y: np.ndarray,
    residuals: np.ndarray,
    counts: np.ndarray,
    fields: np.ndarray,
    needs_density: bool,
    start: int,
    stop: int,
    out: np.ndarray,
    outliers: np.ndarray,
) -> np.ndarray:
    posterior = new_posterior(TILE)
    sums = np.zeros(4)
    for first in range(start, stop, TILE):
        part = residuals[first : min(first + TILE, stop)]
        e_step(noise, y[first:], part, posterior)
        if needs_density:
            add_inlier_density(noise, len(part), posterior)
        for k in range(len(fields)):
            copy(posterior[:5][fields[k]], out[k, first : first + len(part)])
        for k, total in enumerate(
            tally(noise.scale, posterior.inlier, posterior.z, part, counts[first:], outliers[first:])
        ):
            sums[k] += total
    return sums
