"""MM and LTS with absorbed effects, where both are the same bisquare fit."""

import numpy as np

from ..._ending import Flag, announce
from ..._stats.scales import CUT
from ...losses import Loss
from .._engine.fit import Descent, Fit, distant_rows, settle
from .._engine.irls import reweight
from .._engine.levels import descend_by_levels
from .._engine.objective import ScaledLoss
from .._inference.equations import REFIT_TOLERANCE, Equations, loss_scores
from .._inference.intervals import Inference
from .._inference.sandwich import infer
from .._linalg.weighted_solve import WeightedSolve
from .._pipeline.data import Data, Needs
from .._pipeline.method import Method, checked_tolerance
from .._report.groups import announce_lost_levels
from .._sample.groups import FEWEST_ROWS
from .._starts.start import Start
from ..default.absorbed.start import ABSORBED_TOLERANCE, paired_start


class AbsorbedBisquare(Method):
    """Start from pairs of rows, and minimise the bisquare loss over slopes and effects with the pairs' scale held.

    A scale from the residuals would not do: each small level bends to its own rows.
    """

    fits_tables = False

    def __init__(self, solver: str, title: str, loss: Loss, tol: float | None) -> None:
        self._loss = loss
        self._tol = checked_tolerance(tol)
        self.title = f"{title} with absorbed effects, {loss}"
        self.needs = Needs(solver, resists_leverage=True)

    def start(self, data: Data) -> Start:
        problem = data.screened.problem
        assert problem.effects is not None
        start = paired_start(problem, problem.effects, data.rng)
        return Start(start.model, start.held_scale)

    def refine(self, data: Data, start: Start) -> Descent:
        problem, far, _ = data.screened
        tol = self._tol if self._tol is not None else 1e-6 if problem.sample.is_whole else ABSORBED_TOLERANCE
        return descend_by_levels(
            WeightedSolve(problem), ScaledLoss.held(self._loss._term, start.scale), start.model, tol, far
        )

    def diagnose(self, data: Data, start: Start, fit: Fit, outliers: np.ndarray) -> Flag:
        """Rejected rows may be valid if they are over a tenth, and a fifth of them lie within twice the cut.

        Tails that fall as slowly as 1 / r put half of them there.
        """
        problem = data.screened.problem
        if fit.scale == 0 or announce_lost_levels(problem, outliers):
            return Flag.NONE
        n_rejected = problem.total_of(outliers)
        if n_rejected <= max(0.1 * problem.total, FEWEST_ROWS):
            return Flag.NONE
        n_far = problem.total_of(distant_rows(problem, fit, 2 * CUT * fit.scale))
        return announce(Flag.NO_GAP, share=n_rejected / problem.total) if n_far < 0.8 * n_rejected else Flag.NONE

    def infer(self, data: Data, start: Start, fit: Fit) -> Inference | str:
        problem = data.screened.problem
        objective = ScaledLoss.held(self._loss._term, start.scale)
        equations = Equations(
            self.title,
            fit.model,
            loss_scores(self._loss, fit),
            fit.scale,
            "HC1",
            n_kept=problem.total_of(fit.weights > 0),
            refit=lambda drawn: settle(reweight(WeightedSolve(drawn), objective, fit.model, REFIT_TOLERANCE)),
        )
        return infer(problem, equations)
