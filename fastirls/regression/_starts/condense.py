"""A wide sparse design as a narrow dense one, so that it can be searched without a dense sample.

Its thin columns, such as dummies, have little leverage, so Huber's fit serves for them (as L1 does in Maronna and
Yohai, 2000). Their part of that fit then stands beside the full columns as one more.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._stats.scales import NORMAL_MAD, location_and_spread, magnitude_at
from ..._storage.dense import DenseRows
from ...losses import Huber
from .._engine.fit import settle
from .._engine.irls import reweight
from .._engine.objective import ScaledLoss
from .._linalg.collinearity import Screened, screen
from .._linalg.weighted_solve import WeightedSolve
from .._model.prepare import prepare_rows
from .._model.problem import THIN, is_wide_sparse
from .leverage import far_rows
from .start import Start

_ROUGH = 0.3
_MOST_STEPS = 30


class _Condensed(NamedTuple):
    screened: Screened  # of the full columns, and last the thin ones' fit
    full: np.ndarray  # those columns' positions
    thin: np.ndarray  # the model that gives the last column

    def lifted(self, model: np.ndarray) -> np.ndarray:
        """A model of the narrow problem as one of the wide."""
        coordinates = self.screened.problem.coordinates
        params = coordinates.to_params(model)
        lifted = self.thin * params[-1]
        lifted[0] += params[0] * coordinates.fit_intercept
        lifted[1 + self.full] = params[int(coordinates.fit_intercept) : -1]
        return np.asarray(lifted)


def on_dense_columns(fit_sample: Callable[..., Start]) -> Callable[..., Start]:
    """Let a function that fits the sample of a screened problem take a wide sparse one too."""

    @functools.wraps(fit_sample)
    def fit(screened: Screened, rng: np.random.Generator, *arguments: Any) -> Start:
        if not is_wide_sparse(screened.problem.rows):
            return fit_sample(screened, rng, *arguments)
        narrow = _condense(screened, rng)
        start = fit_sample(narrow.screened, rng, *arguments)
        other, shift = (None if each is None else narrow.lifted(each) for each in (start.other, start.shift))
        finalists = tuple(map(narrow.lifted, start.finalists))
        return Start(
            narrow.lifted(start.model), start.scale, start.shape, start.noise, other, shift, start.left_out, finalists
        )

    return fit


def _condense(screened: Screened, rng: np.random.Generator) -> _Condensed:
    problem, far, factor = screened
    near = problem.without(far)

    def rescale(model: np.ndarray, residuals: np.ndarray, last: float) -> float:
        return magnitude_at(residuals, near.counts, near.majority) / NORMAL_MAD

    # The design's own factor bounds the curvature, so the steps can begin without another.
    start = near.flat_model()
    spread = np.array([location_and_spread(problem.sample.y)[1]])
    descent = reweight(WeightedSolve(near), ScaledLoss(Huber()._term, rescale), start, _ROUGH, spread, factor)
    thin = settle(descent, _MOST_STEPS).copy()
    full = np.flatnonzero(problem.free[1:] & (problem.survey.n_off_centre > THIN * problem.n_present))
    thin[np.append(0, 1 + full)] = 0.0

    cells = (problem.rows.columns(full) - problem.frame.centre[full]) * problem.frame.factor[full]
    rows = DenseRows(np.column_stack([cells, problem.product(thin)]), problem.rows.precision)
    narrow = prepare_rows(rows, problem.y, problem.counts, None, bool(problem.free[0]), "omit", rng)
    return _Condensed(screen(narrow, far_rows(narrow), quietly=True), full, thin)
