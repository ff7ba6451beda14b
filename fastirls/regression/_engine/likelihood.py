"""The default's objective: honest rows with heavy tails and unequal noise, and outliers that pay a price."""

import operator
from typing import NamedTuple

import numpy as np

from ..._runtime.threads import fold, row_blocks
from ..._storage.dense import optional
from ..._storage.resident import rows_and_sums
from ...kernels._passes import noise as entry
from ...kernels._passes.evidence import compare_rows, weigh_evidence
from ...kernels._passes.noise import judge, make_valid, renew
from ...kernels._passes.row_terms import GIVEN, NOISE, RowTerm
from .._linalg.weighted_solve import Step, WeightedSolve
from .._model.problem import Problem
from .fit import Fit
from .objective import Objective, newton_stretch

_MANY_ROWS = 5000  # beyond this many, the model's own step shows more and more of any move of the noise that matters
_QUICK_STEPS = 3  # from the fit to a sample, these suffice if the model holds
_PATIENT_STEPS = 100


class Verdict(NamedTuple):
    """On each row, and in sum."""

    fields: np.ndarray  # a row for each field that was asked for
    outliers: np.ndarray
    n_honest: float  # the sum of the chances h
    squares: float  # of h * (r / scale)**2
    n_kept: float  # rows that are more likely honest than not
    doubt: float  # the sum of 4 h (1 - h)


def judge_rows(
    noise: np.ndarray, y: np.ndarray, residuals: np.ndarray, counts: np.ndarray | None, *fields: int
) -> Verdict:
    out, outliers, sums = rows_and_sums(_judged, y, residuals, counts, noise=noise, fields=fields)
    return Verdict(out, outliers, *sums.tolist())


def _judged(
    y: np.ndarray, residuals: np.ndarray, counts: np.ndarray | None, noise: np.ndarray, fields: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    out = np.empty((len(fields), len(y)))
    outliers = np.empty(len(y), bool)
    given = noise, optional(y), optional(residuals), optional(counts), np.array(fields, np.int64)
    sums = fold(lambda block: judge(*given, *block, out, outliers), row_blocks(len(y), 30), operator.iadd)
    return out, outliers, sums


class Evidence(NamedTuple):
    """As `weigh_evidence` gives it."""

    mixture_stands: bool
    chance_of_other: float
    fits_differ: bool


def compare_fits(problem: Problem, mixture: Fit, noise: np.ndarray, null: Fit, null_noise: np.ndarray) -> Evidence:
    """On all rows. It costs one pass over X, for a fit to the rows that only the mixture rejects."""
    vectors = problem.y, mixture.residuals, null.residuals, problem.counts
    solve = WeightedSolve(problem)
    solve.weights, sums = rows_and_sums(_compared, *vectors, noise=noise, null_noise=null_noise)
    explained = (solve.step(mixture.model, RowTerm(GIVEN)).length / noise[entry.SCALE]) ** 2
    return Evidence(*weigh_evidence(sums, float(explained), problem.n_params))


def _compared(
    y: np.ndarray,
    residuals: np.ndarray,
    null_residuals: np.ndarray,
    counts: np.ndarray | None,
    noise: np.ndarray,
    null_noise: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    disputed = np.empty(len(y))

    def of_block(block: tuple[int, int]) -> np.ndarray:
        rows = slice(*block)
        given = optional(y)[rows], optional(residuals)[rows], optional(null_residuals)[rows], optional(counts)[rows]
        return compare_rows(noise, null_noise, *given, disputed[rows])

    return disputed, fold(of_block, row_blocks(len(y), 100), operator.iadd)


def local_scales(noise: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """The scale of the honest rows' t at these fitted values."""
    work = np.zeros((4, len(fitted)))
    entry.tightness_at(noise, np.array(fitted, np.float64), work)
    return np.asarray(noise[entry.SCALE] / work[0])


class Likelihood(Objective):
    """Its nuisance parameters are the fitted entries of a model of the noise. Each step is one of EM."""

    uses_totals = True
    starts_near = True

    def __init__(self, noise: np.ndarray, n_rows: float) -> None:
        self._given = noise[entry.N_FITTED :]
        self._n_steps = 0
        self._importance = np.array(entry.IMPORTANCE) * min(_MANY_ROWS / n_rows, 1)

    def noise(self, nuisance: np.ndarray) -> np.ndarray:
        noise = np.concatenate([nuisance, self._given])
        make_valid(noise)
        return noise

    def noise_of(self, fit: Fit) -> np.ndarray:
        return self.noise(np.append(fit.scale, fit.shape))

    def term(self, nuisance: np.ndarray) -> RowTerm:
        return RowTerm(NOISE, tuple(self.noise(nuisance)), entry.N_TOTALS)

    def renewed(self, solve: WeightedSolve, model: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        noise = self.noise(nuisance)
        self._n_steps += 1
        renew(noise, np.ascontiguousarray(solve.totals), solve.problem.n_params)
        return noise[: entry.N_FITTED]

    def drift(self, nuisance: np.ndarray, renewed: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(self._importance > 0, super().drift(nuisance, renewed) * self._importance, 0.0))

    def tightened(self, tol: float) -> float:
        """Where EM crawls, a short step hides a long way, and the fit would depend on its start."""
        return min(tol, max(tol / 25, 1e-6)) if _QUICK_STEPS < self._n_steps <= _PATIENT_STEPS else tol

    def stretch(self, solve: WeightedSolve, step: Step) -> float:
        return newton_stretch(solve.totals[entry.WEIGHT], solve.totals[entry.CURVATURE])

    def losses(self, fit: Fit, y: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return np.asarray(-np.log(judge_rows(self.noise_of(fit), y, residuals, None, entry.DENSITY).fields[0]))
