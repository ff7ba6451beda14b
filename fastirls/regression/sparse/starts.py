"""Where the selection starts when there are too few rows for the default's search."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._input.sampling import draw_rows
from ..._stats.scales import location_and_spread, middle_value
from .._model.problem import Problem
from .basis_pursuit import LinearSystem, smoothed_minima
from .chains import PART, mixture_chain, trimmed_chain

# These were chosen on the accuracy suite's sparse regressions.
_WILD = 30.0  # spreads of y
_NEAR_COPY = 0.1  # of the median squared distance between two rows
_FEWEST_VALUES = 10  # of a column that is a measurement, and no label
_MIXTURES = 10 * [(-1.0, 0.0)] + [(1.0, 2.2), (1.0, -2.2)]  # a chain's sign, and its first offset in spreads of y
_MOST_MIXTURE_STEPS = 200
_MIXTURE_CELLS = 5e7  # that a chain may visit


def few_rows(problem: Problem, rng: np.random.Generator) -> Problem:
    """The problem on 600 rows, each counted once; or on as few as 100, to keep within 1e7 cells."""
    size = max(min(600, 10**7 // max(problem.rows.d, 1)), 100)
    return problem.on_rows(np.unique(draw_rows(problem.rows.n, problem.counts, problem.total, size, rng)))


def inner_products(few: Problem) -> np.ndarray:
    """Of the rows' robust z-scores. Dummies have no say."""
    scores = few.rows.take(np.arange(few.rows.n))
    scores = scores - np.median(scores, axis=0)
    spreads = np.median(np.abs(scores), axis=0)
    scores = (scores / np.where(spreads > 0, spreads, np.inf)).clip(-1e9, 1e9)
    return np.asarray(scores @ scores.T)


class Splits:
    """Each column's best cut into two groups. Bad leverage in a few columns shows there, and not in rows' lengths."""

    def __init__(self, problem: Problem) -> None:
        ordered = problem.sample.ordered
        m = ordered.shape[1]
        cells = ordered.clip(ordered[:, [m // 20]], ordered[:, [-1 - m // 20]]) - ordered[:, [m // 2]]
        cells /= np.abs(cells).max(axis=1, keepdims=True)
        cells -= cells.mean(axis=1, keepdims=True)
        n_below = np.arange(1, m)
        between = np.cumsum(cells, axis=1)[:, :-1] ** 2 * (m / (n_below * (m - n_below)))
        is_measured = np.count_nonzero(np.diff(ordered, axis=1), axis=1) >= _FEWEST_VALUES
        self._problem = problem
        self._places = between.argmax(axis=1)
        self._shares = np.nan_to_num(between.max(axis=1) / np.einsum("ij,ij->i", cells, cells)) * is_measured

    def keys(self, columns: np.ndarray, least_share: float = 0.0) -> Iterator[np.ndarray]:
        """The two of these columns with most of their variance between the groups. The smaller group is above 0."""
        ordered = self._problem.sample.ordered
        for j in columns[np.argsort(-self._shares[columns])[:2]]:
            if self._shares[j] > least_share:
                place = self._places[j]
                gaps = self._problem.rows.column(j) - ordered[j, place : place + 2].mean()
                yield gaps if 2 * (place + 1) >= ordered.shape[1] else -gaps


def without_copies(few: Problem, products: np.ndarray) -> Problem:
    """A tight cluster in X counts as one row. A few columns can fit all of it, so it is one piece of evidence."""
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
    n_copies = np.count_nonzero(distances <= _NEAR_COPY * np.median(distances), axis=1)
    counts = np.minimum(middle_value(n_copies) / n_copies, 1.0)
    return replace(few, counts=counts, total=float(counts.sum()))


def ordinary_rows(problem: Problem) -> np.ndarray:
    """A mask of the responses that are not wild."""
    middle, spread = location_and_spread(problem.sample.y)
    return np.asarray(np.abs(problem.y - middle) <= _WILD * spread)


class Chains:
    """Runs them on the rows whose responses are not wild, and gives their ends as the problem's models."""

    def __init__(self, few: Problem, penalty: float, rng: np.random.Generator) -> None:
        middle, self._spread = location_and_spread(few.y)
        self._origin = middle * few.free[0]
        self._rows = np.flatnonzero(ordinary_rows(few))
        self._Z = np.ascontiguousarray(few.frame.apply(few.rows.take(self._rows))[:, 1:].T).clip(-1e100, 1e100)
        self._y = (few.y[self._rows] - self._origin) / self._spread
        self._n_part = min(int(PART * few.rows.n), len(self._rows) - 1)
        self._settings = bool(few.free[0]), float(penalty)
        self._random = rng.integers(2**63, size=1, dtype=np.uint64)

    def from_parts(self, keys: list[np.ndarray]) -> Iterator[np.ndarray]:
        """For each key, from the rows at its low end."""
        for key in keys:
            part = key[self._rows] <= np.partition(key[self._rows], self._n_part)[self._n_part]
            yield self._as_model(trimmed_chain(self._Z, self._y, 1.0 * part, *self._settings, self._random))

    def of_mixtures(self) -> Iterator[np.ndarray]:
        n_steps = int(np.clip(_MIXTURE_CELLS / max(self._Z.size, 1), 10, _MOST_MIXTURE_STEPS))
        for sign, offset in _MIXTURES:
            yield self._as_model(mixture_chain(self._Z, self._y, *self._settings, sign, offset, n_steps, self._random))

    def _as_model(self, model: np.ndarray) -> np.ndarray:
        model *= self._spread
        model[0] += self._origin
        return model


def recovery_start(few: Problem) -> np.ndarray:
    """The largest coefficients after 60 steps towards a sparse solution of X @ coef + corruptions = y."""
    n = few.rows.n
    y = few.y
    design = few.frame.apply(few.rows.take(np.arange(n)))
    middle, spread = location_and_spread(y)
    origin = middle * few.free[0]
    means = np.append(0.0, design[:, 1:].mean(0)) * few.free[0]
    design -= means
    lengths = np.sqrt(np.einsum("ij,ij->j", design, design))
    lengths[0] /= 10  # the intercept is all but free
    lengths[~(few.free & (lengths > 0))] = np.inf
    b = y.clip(middle - _WILD * spread, middle + _WILD * spread) - origin
    system = LinearSystem(np.hstack([design / lengths, np.eye(n)]), b, 0.0, 0.0)
    model = np.zeros(len(lengths))
    if b.any():
        *_, (x, corner) = itertools.islice(smoothed_minima(system, p=0.5), 60)
        x = x[: len(model)]
        is_large = (np.abs(x) > corner) & (np.argsort(np.argsort(-np.abs(x))) < n // 4)
        model = x * is_large * system.unit / lengths
    model[0] += origin - means @ model
    return model
