"""Where a fit starts: least squares, the search's minima, or the default's own fit to the sample."""

from typing import NamedTuple

import numpy as np

from ..._stats.scales import NORMAL_MAD, location_and_spread
from ...kernels._passes.noise import CENTRE, FLOOR, N_ENTRIES, PILE, SCALE, WIDTH
from ...kernels._passes.row_terms import GIVEN, RowTerm
from ...kernels._small.climb import ADMITTED, N_ROWS
from ...kernels._small.clusters import AGREES
from ...kernels._small.default import choose
from ...kernels._small.ties import LEAST_PILE, find_ties
from .._linalg.collinearity import Screened
from .._linalg.weighted_solve import WeightedSolve
from .._model.problem import Problem, is_wide_sparse
from .condense import condense
from .leverage import readmit_leverage_rows
from .table import REMOTE, Table, core_frame, make_table

_MOST_STEPS = 500


class Candidate(NamedTuple):
    """A local minimum of the trimmed sum, in the problem's own coordinates and units."""

    model: np.ndarray
    band: float  # holds a majority of the residuals


class Start(NamedTuple):
    """The default's fit to the sample."""

    model: np.ndarray
    noise: np.ndarray  # its SCALE is 0 for an exact fit
    rival: np.ndarray | None  # a model that fits another half of the rows about as well
    barred: np.ndarray | None  # a mask of the rows outside the core of X that the core does not predict
    shift: np.ndarray | None = None  # as in Equations, if the sample is the whole table


def plain_start(solve: WeightedSolve, far: np.ndarray | None = None) -> np.ndarray:
    """Least squares, without the far rows and the responses that would swamp its digits."""
    problem = solve.problem
    middle, spread = location_and_spread(problem.sample.y)
    model = np.zeros(problem.size)
    model[0] = middle * problem.free[0]
    ordinary = (problem.y >= middle - REMOTE * spread) & (problem.y <= middle + REMOTE * spread)
    solve.weights[:] = ordinary if far is None else ordinary & ~far
    return model + solve.step(model, RowTerm(GIVEN)).change


def robust_starts(screened: Screened, rng: np.random.Generator) -> list[Candidate]:
    """The best few minima of the sample, best first. Rows that are far out in X have no say in the search."""
    if is_wide_sparse(screened.problem.rows):
        narrow = condense(screened, rng)
        return [each._replace(model=narrow.lifted(each.model)) for each in robust_starts(narrow.screened, rng)]
    problem = screened.problem
    table = make_table(screened)
    finalists = table.finalists(rng, 1)
    return [Candidate(_reaching(problem, table, each[:-1], each[-1]), each[-1] * table.spread) for each in finalists]


def default_start(
    screened: Screened,
    rng: np.random.Generator,
    tol: float,
    effort: float = 1,
    must_earn: bool = False,
    margin: float = 0,
) -> Start:
    """The likeliest fit that keeps a majority, by a `margin`; that and `tol` are in the sample's standard errors.

    If the sample is the whole table and the mixture `must_earn` its place, the result may be the null fit.
    """
    if is_wide_sparse(screened.problem.rows):
        narrow = condense(screened, rng)
        start = default_start(narrow.screened, rng, tol, effort, must_earn, margin)
        rival, shift = (None if each is None else narrow.lifted(each) for each in (start.rival, start.shift))
        return start._replace(model=narrow.lifted(start.model), rival=rival, shift=shift)
    problem = screened.problem
    table = make_table(screened)
    p, m = table.Z.shape
    total = table.counts.sum()
    state = np.zeros(N_ENTRIES + p)
    rival = np.empty(p)
    rows = np.empty((N_ROWS, (m + 7) // 8 * 8))
    searched = np.empty(m)
    find_ties(table.Z, table.y, table.counts, state, searched)
    if not problem.sample.is_whole:
        is_piled = problem.y[table.indices] == pile_of_all_rows(problem)
        state[PILE] = table.y[is_piled.argmax()] if is_piled.any() else np.nan
        searched = table.counts * ~is_piled
    finalists = table.finalists(rng, effort, searched)
    n_least = min((total + p + 1 + 1e-9) // 2, total) + margin * total**0.5 / 2
    given = table.Z, table.y, table.counts, table.distances, finalists, float(n_least), table.zero
    shift = np.zeros(p if must_earn and problem.sample.is_whole else 0)
    choose(*given, float(tol), _MOST_STEPS, state, rival, shift, rows)

    noise = state[:N_ENTRIES].copy()
    noise[[SCALE, CENTRE, WIDTH, FLOOR]] *= table.spread
    noise[CENTRE] += table.origin
    if not np.isnan(state[PILE]):  # to the bit, as ties need
        noise[PILE] = problem.y[table.indices[np.argmax(table.y == state[PILE])]]
    model = _reaching(problem, table, state[N_ENTRIES:], NORMAL_MAD * state[SCALE])
    barred = _barred(problem, table, rows[ADMITTED, :m] == 0, model, noise[SCALE])
    other = None if np.isnan(rival).any() or not p else table.to_model(rival)
    return Start(model, noise, other, barred, table.basis @ shift if shift.any() else None)


def pile_of_all_rows(problem: Problem) -> float:
    """The commonest response, if it holds enough of all rows; or NaN. The sample only names the candidates."""
    sample = problem.sample
    values, sizes = np.unique(sample.y, return_counts=True)
    pile = np.nan
    largest = LEAST_PILE * problem.total
    most = problem.total - 2 * problem.free.sum()
    for value in values[sizes > LEAST_PILE / 2 * len(sample.y)]:
        size = problem.counted(problem.y == value).sum()
        if largest < size < most and np.ptp(sample.X[sample.y == value], axis=0).any():
            pile = value
            largest = size
    return float(pile)


def _reaching(problem: Problem, table: Table, model: np.ndarray, band: float) -> np.ndarray:
    """One of the table's models as the problem's, moved to fit the far rows that the others vouch for."""
    ours = table.to_model(model)
    return (
        readmit_leverage_rows(problem.on_sample(), table.remote, ours, band * table.spread)
        if table.remote.any()
        else ours
    )


def _barred(problem: Problem, table: Table, refused: np.ndarray, model: np.ndarray, scale: float) -> np.ndarray | None:
    """From the table's verdict to one on all rows."""
    if not refused.any():
        return None
    if not problem.sample.is_whole:
        is_outer = problem.rows.row_norms(core_frame(problem)) > 1
        return is_outer & (np.abs(problem.residuals(model)) > AGREES * scale)
    barred = np.zeros_like(problem.y, bool)
    barred[table.indices[refused]] = True
    return barred
