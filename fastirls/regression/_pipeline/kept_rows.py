"""The ending of a fit whose rows count in full or not at all, and whose errors are those of least squares."""

from typing import Any

import numpy as np

from ..._stats.scales import weighted_norm
from .._engine.fit import Fit
from .._inference.equations import Classical, Equations, RowScores
from .._inference.intervals import Inference
from .._inference.sandwich import infer
from .._starts.start import Start
from .data import Data
from .method import Ending


class KeptRows(Ending):
    """The fit's weights mark those rows. `own` are fields of `Equations`, where the solver knows better."""

    def __init__(self, **own: Any) -> None:
        self._own = own

    def judge(self, data: Data, start: Start, fit: Fit) -> tuple[Fit, np.ndarray]:
        problem = data.screened.problem
        counts = problem.counted(fit.weights)
        scale = weighted_norm(fit.residuals, counts) / max(counts.sum() - problem.n_params, 0.5) ** 0.5
        return fit._replace(scale=scale * (scale > 16 * problem.rounding_level(fit.model))), fit.weights == 0

    def infer(self, data: Data, start: Start, fit: Fit) -> Inference | str:
        problem = data.screened.problem.without(fit.weights == 0)
        equations = Equations(
            self.title,
            fit.model,
            lambda _: RowScores(fit.residuals, fit.weights),
            fit.scale,
            self.default_cov_type,
            classical=Classical(fit.scale),
            noise_freedom=problem.total - problem.n_params,
        )
        return infer(problem, equations._replace(**self._own) if fit.scale else equations)
