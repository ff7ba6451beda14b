"""Checked input in the form that every regression solver takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._input.arrays import as_vector, describe_columns
from ..._input.missing import incomplete_rows, refuse_missing
from ..._input.sampling import draw_rows
from ..._runtime.lazy import Lazy
from ..._runtime.threads import collect, row_blocks
from ..._stats.halves import majority
from ..._stats.scales import ROUNDING, magnitude_at
from ..._storage.dense import DenseRows
from ..._storage.rows import Frame, Response, Rows, Survey
from ..._storage.sparse import SparseRows
from .coordinates import Coordinates
from .effects import Effects
from .study import PLAIN, StudyDesign

MOST_COLUMNS = 5000
WHOLE_ROWS = 4000  # a table of up to so many rows is its own sample
ROWS_PER_COLUMN = 40  # in the sample of a search
MOST_SEARCHED = 128  # columns, for a solver whose memory may not grow with their square
_MOST_DENSE_CELLS = 2**21  # in the sample of a sparse X
_LEAST_REMAINDER = 1e-4  # of a sum of squares; a subtraction that leaves less has cancelled too many digits
THIN = 1 / 8  # a sparse column with a smaller share of cells is left out of a search


@dataclass(frozen=True)
class Sample:
    """Equally weighted rows that stand in for all."""

    indices: np.ndarray
    X: np.ndarray
    y: np.ndarray
    ordered: np.ndarray  # the columns of X as rows, each sorted
    cell_sizes: np.ndarray  # a typical magnitude for each column
    response_size: float  # and a positive one for y
    is_whole: bool  # nothing was left to chance


@dataclass(frozen=True)
class Problem:
    rows: Rows
    y: np.ndarray
    counts: np.ndarray | None  # copies of each row; None is one of each
    total: float
    coordinates: Coordinates
    free: np.ndarray  # a mask of the model's entries that are estimated; the others stay 0
    survey: Survey
    sample: Sample
    labels: tuple[str, ...] | None
    nan_policy: str
    incomplete: np.ndarray | None  # a mask of the rows with a missing cell
    offset: np.ndarray | None = None  # is added to each row's linear predictor
    trials: np.ndarray | None = None  # of a binomial response
    weight_unit: float = 1.0  # the user's weights are the counts times this
    study: StudyDesign = PLAIN
    effects: Effects | None = None  # absorbed factors; their effects follow a model's d + 1 entries
    collinear: np.ndarray | None = None  # the entries that are fixed at 0 since earlier ones span their columns
    unsurveyed: Rows | None = None  # the user's X, if only its sample was surveyed; a sweep then finds missing cells

    @property
    def size(self) -> int:
        """The length of a model."""
        return len(self.free) + (0 if self.effects is None else self.effects.size)

    @property
    def response(self) -> Response:
        return Response(self.y, self.counts, self.offset, self.trials)

    @property
    def unscaled(self) -> "Problem":
        """With the user's own X and y, which precision weights would disguise."""
        return self if self.study.scaling is None else self.study.scaling.plain

    @property
    def frame(self) -> Frame:
        return self.coordinates.frame

    @property
    def n_params(self) -> int:
        return int(np.count_nonzero(self.free)) + (0 if self.effects is None else self.effects.rank)

    @property
    def has_constant(self) -> bool:
        """Whether the user's model holds a constant: as an intercept, as a column, or in the effects."""
        return self.coordinates.has_intercept or self.coordinates.origin is not None or self.effects is not None

    @property
    def n_present(self) -> int:
        return self.rows.n if self.counts is None else int(np.count_nonzero(self.counts))

    @property
    def majority(self) -> float:
        return majority(float(self.total), int(self.n_params))

    @Lazy
    def gram(self) -> np.ndarray:
        """Of the design, with every row at its count."""
        return self.rows.gram(self.frame, np.ones_like(self.y) if self.counts is None else self.counts)

    def gram_without(self, left_out: np.ndarray) -> np.ndarray:
        """To the precision of `gram`, from which a few rows are subtracted to save a pass."""
        if np.count_nonzero(left_out) <= min(self.rows.n // 8, _MOST_DENSE_CELLS // len(self.free)):
            chosen = np.flatnonzero(left_out)
            counts = np.ones(len(chosen)) if self.counts is None else self.counts[chosen]
            rest = self.gram - self.rows.subset(chosen).gram(self.frame, counts) if len(chosen) else self.gram
            if (rest.diagonal() >= _LEAST_REMAINDER * self.gram.diagonal()).all():
                return rest
        return self.without(left_out).gram

    def residuals(self, model: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        residuals = self.rows.residuals(self.frame, self.y, model[: len(self.free)], out)
        if self.effects is not None:
            self.effects.add_product(-model[len(self.free) :], residuals)
        if self.offset is not None:
            residuals -= self.offset
        return residuals

    def product(self, model: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The model's fitted values."""
        fitted = self.rows.residuals(self.frame, None, -model[: len(self.free)], out)
        return fitted if self.effects is None else self.effects.add_product(model[len(self.free) :], fitted)

    def response_at(self, model: np.ndarray) -> Response:
        """With the model's effects in the offset."""
        if self.effects is None:
            return self.response
        offset = np.zeros(self.rows.n) if self.offset is None else self.offset.copy()
        return self.response._replace(offset=self.effects.add_product(model[len(self.free) :], offset))

    def check_residuals(self, residuals: np.ndarray) -> None:
        """Refuse a missing cell that no survey has looked for. It leaves its row's residual undefined."""
        if self.unsurveyed is not None and not np.isfinite(residuals.sum()):
            incomplete = incomplete_rows(self.unsurveyed)
            if incomplete.any():
                refuse_missing(self.unsurveyed, self.labels, int(incomplete.argmax()))

    def params_of(self, iterate: Sequence[Any]) -> np.ndarray:
        """The user's parameters for an iterate, whose first field is its model."""
        return self.coordinates.to_params(iterate[0])

    def effects_of(self, model: np.ndarray) -> tuple[np.ndarray, ...]:
        """The user's effects for each absorbed factor. The first has the intercept, and the others start at 0."""
        assert self.effects is not None
        values = model[len(self.free) :].copy()
        origin = self.frame.centre if self.study.scaling is None else self.study.scaling.origin
        first, *others = self.effects.spans
        values[first] -= self.coordinates.to_params(model) @ origin
        for span in others:
            values[first] += values[span.start]
            values[span] -= values[span.start]
        return tuple(values[span] for span in self.effects.spans)

    def counted(self, weights: np.ndarray) -> np.ndarray:
        return weights if self.counts is None else weights * self.counts

    def copies(self) -> np.ndarray:
        """Each row's count, as a new vector."""
        return self.counted(np.ones_like(self.y))

    def total_of(self, values: np.ndarray) -> float:
        """The sum over the rows, each by its count. For a mask, that is the number of rows."""
        is_mask = self.counts is None and values.dtype == bool
        return np.float64(np.count_nonzero(values) if is_mask else self.counted(values).sum())

    def share_of(self, values: np.ndarray) -> float:
        return self.total_of(values) / self.total

    def describe(self, entries: np.ndarray) -> str:
        """Name the columns behind these entries of a model."""
        return describe_columns(self.labels, entries - 1)

    def without(self, left_out: np.ndarray | None) -> "Problem":
        """The same problem with some rows absent."""
        if left_out is None:
            return self
        counts = self.counted(1.0 - left_out)
        return replace(self, counts=counts, total=float(counts.sum()))

    def lacking(self, missing: np.ndarray | None) -> "Problem":
        """With these absent rows noted as incomplete too."""
        if missing is None:
            return self
        return replace(self, incomplete=missing if self.incomplete is None else missing | self.incomplete)

    def with_counts(self, counts: np.ndarray, rng: np.random.Generator) -> "Problem":
        """The same problem, in the same coordinates, with other counts and a sample that is drawn by them."""
        total = float(counts.sum())
        size = len(self.sample.y) if is_wide_sparse(self.rows) else search_size(self.rows.d, self.rows.n)
        sample = describe_sample(self.rows, self.y, draw_rows(self.rows.n, counts, total, size, rng), total <= size)
        return replace(self, counts=counts, total=total, sample=sample)

    def with_freedom(self, n_params: float) -> "Problem":
        """For judging residuals only: the problem as if it had this many parameters."""
        return self if n_params == self.n_params else replace(self, free=np.arange(len(self.free)) < round(n_params))

    def with_support(self, model: np.ndarray) -> "Problem":
        """The same problem with the model's zero coefficients fixed."""
        return replace(self, free=self.free & np.append(True, model[1:] != 0))

    def flat_model(self) -> np.ndarray:
        """The median response, where there is an intercept."""
        model = np.zeros(self.size)
        model[0] = np.median(self.sample.y) if self.free[0] else 0.0
        return model

    def on_sample(self) -> "Problem":
        """The same model, on the sample alone."""
        rows = DenseRows(self.sample.X, self.rows.precision)
        sample = replace(self.sample, indices=np.arange(rows.n))
        _, _, offset, trials = Response(None, None, self.offset, self.trials).take(self.sample.indices)
        effects = None if self.effects is None else self.effects.take(self.sample.indices)
        return replace(
            self, rows=rows, y=sample.y, counts=None, total=float(rows.n), sample=sample, offset=offset,
            trials=trials, effects=effects,
        )  # fmt: skip

    def on_rows(self, chosen: np.ndarray) -> "Problem":
        """The problem on a copy of a few rows, each counted once. An even part of them is its sample."""
        rows = self.rows.subset(chosen)
        y, _, offset, trials = self.response.take(chosen)
        assert y is not None
        inner = np.arange(0, len(chosen), max(len(chosen) // len(self.sample.y), 1))
        sample = replace(self.sample, indices=inner, X=rows.take(inner), y=y[inner])
        return replace(
            self, rows=rows, y=y, counts=None, total=float(len(y)), offset=offset, trials=trials, sample=sample,
            weight_unit=self.weight_unit * self.total / len(y),
        )  # fmt: skip

    def on_columns(self, columns: np.ndarray) -> "Problem":
        """The problem on a dense copy of a few columns, in the same coordinates. It costs a pass."""
        sample = self.sample
        frame = Frame(self.frame.centre[columns], self.frame.factor[columns])
        return replace(
            self,
            rows=DenseRows(self.rows.columns(columns), self.rows.precision),
            coordinates=replace(self.coordinates, frame=frame),
            free=self.free[np.append(0, 1 + columns)],
            survey=Survey(*(each[columns] for each in self.survey)),
            sample=replace(
                sample, X=sample.X[:, columns], ordered=sample.ordered[columns], cell_sizes=sample.cell_sizes[columns]
            ),
            labels=None if self.labels is None else tuple(self.labels[j] for j in columns),
        )

    def typical(self, residuals: np.ndarray) -> float:
        """Roughly the median magnitude, at no cost."""
        return magnitude_at(residuals[self.sample.indices], None, (len(self.sample.y) + 1) // 2)

    def rounding_level(self, model: np.ndarray) -> float:
        """The size under which a typical row's residual is only rounding."""
        coef = model[1 : len(self.free)] * self.frame.factor
        terms = self.sample.response_size + self.sample.cell_sizes @ np.abs(coef)
        return ROUNDING * float(terms + abs(model[0] - coef @ self.frame.centre))

    def fits_exactly(self, model: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """A mask of the rows whose residual is only rounding, each judged by its own size."""
        tolerance = np.abs(self.y)
        self.rows.add_magnitudes(model[1 : len(self.free)] * self.frame.factor, tolerance)
        tolerance *= 16 * ROUNDING
        tolerance += 16 * self.rounding_level(model)
        return (np.abs(residuals) <= tolerance) & (tolerance < np.inf)


def describe_sample(rows: Rows, y: np.ndarray, drawn: np.ndarray, is_whole: bool) -> Sample:
    cells = rows.take(drawn)
    responses = y[drawn]
    ordered = np.array(cells.T, order="C")
    collect(lambda block: ordered[slice(*block)].sort(), row_blocks(rows.d, 40 * len(drawn), multiple=1))
    # Magnitudes at quantiles that are safely outside the half that may be garbage.
    m = len(drawn)
    inner = np.abs(ordered[:, [m // 4, 3 * m // 4]])
    spans = np.minimum(ordered[:, m // 2] - ordered[:, m // 4], ordered[:, 3 * m // 4] - ordered[:, m // 2])
    size = magnitude_at(responses, None, m / 3)
    if not size > 0:
        sizes = np.abs(y[np.isfinite(y) & (y != 0)])
        size = sizes.min() if sizes.size else 1.0
    return Sample(drawn, cells, responses, ordered, np.maximum(inner.min(1), spans), float(size), is_whole)


def search_size(d: int, n: int, rows_per_column: int = ROWS_PER_COLUMN) -> int:
    """Rows in the sample of a search: so many for each column, and fewer once that takes 32 MB.

    Searching a table of up to twice the least size costs less than finishing on it after a sample.
    """
    wanted = min(rows_per_column * d, max(10 * d, 4_000_000 // max(d, 1)))
    return max(WHOLE_ROWS if n <= WHOLE_ROWS else WHOLE_ROWS // 2, wanted)


def is_wide_sparse(rows: Rows) -> bool:
    """Whether a dense sample that is large enough to search would dwarf the stored cells."""
    if not isinstance(rows, SparseRows) or rows.row_size > THIN * min(rows.d / 2, 4 * MOST_SEARCHED):
        return False
    return min(rows.n, search_size(rows.d, rows.n)) * rows.d > _MOST_DENSE_CELLS and rows.n > 256


def initial_model(problem: Problem, init: Any) -> np.ndarray:
    """The user's starting parameters, as a model."""
    coordinates = problem.coordinates
    each = "column of X" + (" and, first, the intercept" if coordinates.fit_intercept else "")
    params = as_vector(init, "init", problem.rows.d + coordinates.fit_intercept, each)
    if not np.isfinite(params).all():
        raise ValueError("init must be finite")
    model = coordinates.to_model(params)
    model[~problem.free] = 0
    return np.append(model, np.zeros(problem.size - len(model)))
