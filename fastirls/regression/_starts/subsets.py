"""The least value of an exact criterion, the S-scale or the trimmed sum, on the sample.

The default's search finds the right basin, also when X is wide. A basin holds many small minima, though,
and small tables have many basins, so random subsets add starts where they are cheap.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._runtime.threads import collect
from ..._stats.scales import location_and_spread
from ...kernels._small.subsets import improve, interpolate
from .._linalg.collinearity import Screened
from .._model.problem import is_wide_sparse
from .leverage import sentinel_rows
from .start import robust_starts
from .table import rotated_design

_BUDGET = 6e7  # processor cycles for the subsets, roughly, and the most that one kernel call takes
_FIRST_STEPS = 2
_LAST_STEPS = 200
_OUT_OF_REACH = 1e8  # rows further out than this would take all the digits of the normal equations
_EXCHANGED = 48  # rows on either side of the trimming that are tried in each other's place


class Criterion(NamedTuple):
    smooth: bool  # the S-scale; otherwise the trimmed sum
    size: float  # the sum of rho, or the rows kept
    of: Callable[[np.ndarray], float]  # its value for a model, on all rows


@dataclass(frozen=True)
class _Terrain:
    """A sample with about orthonormal columns (the rows of Z), and residuals of about unit size in place of y."""

    Z: np.ndarray
    y: np.ndarray
    size: float
    smooth: bool
    zero: float

    def improved(self, models: np.ndarray, n_steps: int, n_best: int) -> np.ndarray:
        """The best distinct models after some steps from each of these, best first."""
        parts = np.array_split(models, min(len(models), 2 if n_steps == _FIRST_STEPS else 8))
        values = np.concatenate(
            collect(lambda part: improve(self.Z, self.y, self.size, self.smooth, self.zero, n_steps, part), parts)
        )
        order = np.argsort(values, kind="stable")
        return models[order[np.diff(values[order], prepend=-1.0) > 1e-9 * values[order]][:n_best]]

    def exchanged(self, model: np.ndarray) -> np.ndarray:
        """Swap a kept row for a trimmed one while that lowers the trimmed sum (Hawkins, 1994)."""
        Z = self.Z
        y = self.y
        n_kept = int(self.size)
        kept, trimmed = np.split(np.argsort(np.abs(y - model @ Z), kind="stable"), [n_kept])
        for _ in range(50 if len(trimmed) else 0):
            values, vectors = np.linalg.eigh(Z[:, kept] @ Z[:, kept].T)
            if not values[0] > 1e-10 * values[-1]:
                break
            root = vectors / np.sqrt(values)
            rotated = root.T @ Z
            model = root @ (rotated[:, kept] @ y[kept])
            errors = y - model @ Z
            leverages = np.einsum("ji,ji->i", rotated, rotated)
            leaving = np.argsort(-(errors[kept] ** 2) / (1 - leverages[kept]).clip(1e-9))[:_EXCHANGED]
            joining = np.argsort(errors[trimmed] ** 2 / (1 + leverages[trimmed]))[:_EXCHANGED]
            i = kept[leaving, None]
            j = trimmed[joining]
            cross = rotated[:, i[:, 0]].T @ rotated[:, j]
            stays = 1 - leverages[i]
            adds = 1 + leverages[j]
            gains = errors[i] ** 2 * adds - errors[j] ** 2 * stays - 2 * errors[i] * errors[j] * cross
            volumes = stays * adds + cross**2
            gains = np.where(volumes > 1e-8, gains / volumes, 0.0)
            row, column = np.unravel_index(gains.argmax(), gains.shape)
            if not gains[row, column] > 1e-9 * errors[kept] @ errors[kept]:
                break
            kept[leaving[row]] = j[column]
            trimmed[joining[column]] = i[row, 0]
        return model


def best_start(screened: Screened, criterion: Criterion, rng: np.random.Generator) -> np.ndarray:
    """The model from which to minimise the criterion on all rows."""
    problem, _, factor = screened
    candidates = robust_starts(screened, rng)
    sample = problem.on_sample()
    models = [each.model for each in candidates]
    p, m = len(factor.columns), sample.rows.n
    if is_wide_sparse(problem.rows):
        return min(models, key=criterion.of)
    if p == 0 or candidates[0].band <= 16 * problem.zero(models[0]):
        return models[0]
    origin = models[0]
    unit = min(candidates[0].band, 1e3 * location_and_spread(sample.y)[1])
    root = factor.root * m**0.5
    Z = rotated_design(problem, problem.sample.X, factor.columns, root)
    y = np.clip(sample.residuals(origin) / unit, -1e100, 1e100)
    barred = ~(np.abs(Z).max(0) < _OUT_OF_REACH)
    if screened.far is not None and (sentinels := sentinel_rows(sample)[0]) is not None:
        barred |= sentinels
    Z[:, barred] = 0.0
    y[barred] = 1e100
    size = criterion.size * m / problem.total
    size = size if criterion.smooth else max(round(size), 1)
    terrain = _Terrain(Z, y, float(size), criterion.smooth, 4 * problem.zero(origin) / unit)
    starts = np.linalg.solve(root, (np.array(models) - origin)[:, factor.columns].T / unit).T

    found = origin.copy()
    found[factor.columns] += root @ _least(terrain, starts, problem.sample.is_whole, rng) * unit
    if problem.sample.is_whole and not barred.any():
        return found
    return min([found, *models], key=criterion.of) if len(models) > 1 or barred.any() else found


def _least(terrain: _Terrain, starts: np.ndarray, is_whole: bool, rng: np.random.Generator) -> np.ndarray:
    p, m = terrain.Z.shape
    cycles = (m + 300) * (20 + 4 * p + p * p / 8)  # of one step
    budget, most = (_BUDGET, 600) if terrain.smooth else (3 * _BUDGET, 3000)
    n_subsets = min(int(budget / cycles / (_FIRST_STEPS + 1) / (1 if is_whole else 4)), most)
    if n_subsets >= 10:
        subsets = interpolate(terrain.Z, terrain.y, rng.integers(m, size=(n_subsets, 3 * p)))
        starts = np.vstack([starts, terrain.improved(subsets, _FIRST_STEPS, n_subsets // 40 + 1)])
    n_steps = int(np.clip(_BUDGET / cycles, _FIRST_STEPS + 1, _LAST_STEPS))
    finalists = terrain.improved(np.ascontiguousarray(starts), n_steps, n_subsets // 300 + 1)
    if is_whole and not terrain.smooth:
        finalists = terrain.improved(np.array([*finalists, *map(terrain.exchanged, finalists)]), n_steps, 1)
    return np.asarray(finalists[0])
