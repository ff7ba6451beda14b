"""The first stage: the user's input, checked. What only passes over all rows need is made when they ask for it."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..._input.alignment import align
from ..._input.arrays import as_matrix, is_in_memory
from ..._input.options import as_generator, check_choice, check_flag
from ..._runtime.lazy import Lazy
from ..._runtime.settings import entry_point
from .._linalg.collinearity import Screened, factor_design, screen
from .._linalg.weighted_solve import Factor
from .._model.problem import ROWS_PER_COLUMN, WHOLE_ROWS, Problem
from .._model.setup import prepare_study, read_inputs
from .._model.study import Options
from .._starts.leverage import announced_sentinels, far_and_coded_rows, far_rows

MOST_PARAMS = 32  # of a table that compiled code loads; LAPACK is faster for more


class Needs(NamedTuple):
    """What a solver asks of the preparation. `read_inputs`, `prepare_study` and `prepare_rows` explain the fields."""

    solver: str
    resident: bool = False
    resists_leverage: bool = False
    searches: bool = True
    scales_rows: bool = True
    penalised: bool = False
    rows_per_column: int = ROWS_PER_COLUMN


@dataclass
class Data:
    needs: Needs
    X: Any
    y: Any
    sample_weight: Any
    fit_intercept: bool
    nan_policy: str
    random: Any  # the user's `rng`
    options: Options

    def __post_init__(self) -> None:
        self.coded: np.ndarray | None = None  # a mask of the rows that `screened` has made absent
        self.options.check()
        check_choice("nan_policy", self.nan_policy, ("raise", "omit"))
        self.fit_intercept = check_flag("fit_intercept", self.fit_intercept)
        self.seed = draw_seed(self.random)  # before anything else draws, so that no option changes it

    def as_small_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None] | None:
        """X, y and the counts, if the rows are few and plain enough for compiled code to load them all."""
        X = self.X
        if not (is_in_memory(X) and is_in_memory(self.y) and self.options.absorb is None):
            return None
        shape: Any = (len(X),) if isinstance(X, list | tuple) else getattr(X, "shape", ())
        if not (0 < len(shape) < 3 and 0 < shape[0] <= WHOLE_ROWS and shape[-1] * (len(shape) - 1) <= MOST_PARAMS):
            return None
        matrix = as_matrix(X)
        if not 0 < matrix.shape[1] + self.fit_intercept <= MOST_PARAMS:
            return None
        given = align(X, len(matrix), self.nan_policy, y=self.y, sample_weight=self.sample_weight)
        if given.missing is not None:
            return None
        y = given.y
        counts = given.sample_weight
        if not self.options.is_plain:  # they may change the counts
            if self.problem.study.scaling is not None:
                return None
            if self.problem.incomplete is not None or not self.problem.study.counts_are_copies:
                counts = self.problem.counts
        return matrix, y, counts

    def declare_tangent(self, names: tuple[str, ...], is_held: np.ndarray, size: float, knows_noise: bool) -> None:
        """X holds a curve's derivatives by these parameters. No column is a dummy, and y rounds at the curve's size."""
        problem = self.problem
        self.problem = replace(
            problem,
            labels=names,
            free=np.append(False, ~is_held),
            survey=problem.survey._replace(n_off_centre=np.full(len(names), problem.rows.n)),
            sample=replace(problem.sample, response_size=size),
            study=problem.study._replace(knows_noise=knows_noise),
        )

    def discount_clusters(self, rejected: np.ndarray) -> None:
        """A cluster whose rows are all rejected has no score, and must not count. It joins one that does."""
        problem = self.screened.problem
        is_kept = problem.counted(~rejected) > 0
        if not (rejected.any() and is_kept.any()):
            return
        clusters = []
        for labels in problem.study.clusters:
            is_lost = np.bincount(labels.codes, is_kept)[labels.codes] == 0
            clusters.append(labels._replace(codes=np.where(is_lost, labels.codes[is_kept.argmax()], labels.codes)))
        study = problem.study._replace(clusters=tuple(clusters))
        self.screened = self.screened._replace(problem=replace(problem, study=study))
        vars(self).pop("near", None)

    @Lazy
    def rng(self) -> np.random.Generator:
        return as_generator(self.random)

    @Lazy
    @entry_point
    def problem(self) -> Problem:
        needs = self.needs._asdict()
        needs["resists_leverage"] &= self.options.absorb is None
        del needs["solver"]
        resident = needs.pop("resident")
        inputs = read_inputs(self.X, self.y, self.nan_policy, self.options, resident, sample_weight=self.sample_weight)
        return prepare_study(inputs, self.fit_intercept, self.rng, **needs)

    @Lazy
    def screened(self) -> Screened:
        """A solver that cannot resist leverage has only missing-value codes for far rows, and leaves those out.

        For the others, rows with a code are absent. A slope near 0 would fit them, and they would then pin it.
        """
        problem = self.problem
        if self.needs.resists_leverage:
            far, self.coded = far_and_coded_rows(problem)
            if self.coded is not None:
                problem = problem.with_counts(problem.counted(1.0 - self.coded), self.rng)
                far = far_rows(problem)
            return screen(problem, far)
        far = announced_sentinels(problem, self.needs.solver) if self.needs.searches else None
        if self.needs.penalised or not self.needs.searches:  # its own solve deals with collinear columns
            return Screened(problem, far, Factor.unknown(problem))
        return screen(problem, far)

    @Lazy
    def near(self) -> Problem:
        """Without the collinear columns and the far rows."""
        return self.screened.problem.without(self.screened.far)

    @Lazy
    def design(self) -> Factor:
        return factor_design(self.near)


def draw_seed(rng: Any) -> int:
    """For compiled code."""
    return _seed_of(rng) if type(rng) is int else int(as_generator(rng).integers(2**62))


@functools.lru_cache(64)
def _seed_of(number: int) -> int:
    return int(as_generator(number).integers(2**62))
