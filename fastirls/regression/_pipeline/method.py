"""What an estimator gives the pipeline: its part in each stage."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from ..._ending import Flag
from ..._input.options import check_number
from .._engine.fit import Descent, Fit, distant_rows
from .._inference.intervals import Inference
from .._sample.table import Block, Facts, unpack
from .._starts.start import Start
from .._starts.whiten import WhitenedSample
from .data import Data, Needs


class Context(NamedTuple):
    """What a method's kernel is told beside its own options."""

    seed: int
    max_iter: int
    is_batch: bool = False
    are_windows: bool = False  # whether each table is the one before, moved by a row


class Ending(ABC):
    """The stages after the last step."""

    title: str  # for the summary
    default_cov_type = "classical"

    def judge(self, data: Data, start: Start, fit: Fit) -> tuple[Fit, np.ndarray]:
        """The fit with the weights and the scale that its result shows, and a mask of the outliers."""
        return fit, distant_rows(data.screened.problem, fit)

    def diagnose(self, data: Data, start: Start, fit: Fit, outliers: np.ndarray) -> Flag:
        """Announce what makes a fit doubtful although it has converged."""
        return Flag.NONE

    @abstractmethod
    def infer(self, data: Data, start: Start, fit: Fit) -> Inference | str:
        """Its errors, or the reason why it has none."""

    def r_squared(self, data: Data, fit: Fit) -> float | None:
        """If it has one of its own."""
        return None


class Method(Ending):
    """Its constructor checks the solver's own options, which it takes by their public names."""

    needs: Needs
    fits_tables = True  # False if an option, such as a penalty, leaves all the work to the passes
    most_steps = 200  # on a table. A fit that needs more may be creeping towards an exact one, as the passes find out.
    n_nuisances = 0  # numbers that it keeps in a block
    can_lose_levels = False  # whether it can reject most of a factor's level
    has_one_scale = False  # and rejects rows by that, so that its errors may need a caveat

    def fit_sample(self, block: Block, context: Context) -> None:
        """Compiled: fill in each table's model, its `RowFit`, its error model and its flags."""
        raise NotImplementedError

    def resume(self, sample: WhitenedSample) -> Start:
        """That fit, in the problem's coordinates."""
        facts = sample.block.facts_of(0)
        models = unpack(sample.block, 0)[2]
        return Start(sample.to_model(models.fit), facts.scale * facts.spread, other=sample.to_model(models.other))

    @abstractmethod
    def start(self, data: Data) -> Start:
        """For a problem that is no small, plain table: mostly the compiled fit of its sample."""

    @abstractmethod
    def refine(self, data: Data, start: Start) -> Descent:
        """Passes over all rows."""

    def prediction_fields(self, block: Block, facts: Facts) -> dict[str, Any]:
        """Those of a single table's `Inference`, if new responses are not Gaussian with one scale."""
        return {}


def checked_tolerance(tol: float | None) -> float | None:
    return None if tol is None else check_number("tol", tol, 0, np.inf)
