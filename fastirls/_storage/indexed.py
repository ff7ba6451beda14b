"""A dense X that is mostly dummies. The frequent passes read one index for each row in place of those columns."""

import numpy as np

from .._runtime.jit import frozen
from .._runtime.threads import collect, row_blocks
from ..kernels._passes.dense import Depth
from ..kernels._passes.patterns import find_patterns
from .dense import DenseRows
from .rows import Frame, Response, Rows, Sums, Survey, Sweep

# These affect only time and memory, and were chosen on the benchmarks.
_FEWEST_DUMMIES = 14
_FEWEST_CELLS = 2**19
_MOST_COPIED = 8  # other columns, in at most a quarter of X's bytes
_ROWS_PER_PATTERN = 32


def with_index(rows: Rows, ordered: np.ndarray) -> Rows:
    """The same rows, indexed if that pays. `ordered` has a sample's sorted columns, and only suggests the dummies."""
    if type(rows) is not DenseRows or rows.d < _FEWEST_DUMMIES or rows.n * rows.d < _FEWEST_CELLS:
        return rows
    is_dummy = np.count_nonzero(ordered[:, 1:] != ordered[:, :-1], axis=1) <= 2  # a contrast has three values
    most_copied = min(rows.d * rows._X.itemsize // 32, _MOST_COPIED)
    if is_dummy.sum() < max(_FEWEST_DUMMIES, rows.d - most_copied):
        return rows
    return IndexedRows.of(rows, is_dummy) or rows


class IndexedRows(DenseRows):
    """Beside X it holds the distinct rows of the dummies, a code for each row, and a copy of the other columns."""

    def __init__(
        self, rows: DenseRows, is_dummy: np.ndarray, patterns: np.ndarray, codes: np.ndarray, copied: np.ndarray
    ) -> None:
        super().__init__(rows._X, rows.precision)
        self._codes = codes
        self._patterns = _Columns(patterns, np.flatnonzero(is_dummy))
        self._others = _Columns(copied.T, np.flatnonzero(~is_dummy))

    @classmethod
    def of(cls, rows: DenseRows, is_dummy: np.ndarray) -> "IndexedRows | None":
        """None if the dummies take too many patterns. Each block finds its own, and those are then merged."""
        dummies = np.flatnonzero(is_dummy)
        others = np.flatnonzero(~is_dummy)
        most = rows.n // _ROWS_PER_PATTERN + 1
        codes = np.empty(rows.n, np.uint32)
        copied = np.empty((len(others), rows.n))
        blocks = row_blocks(rows.n, 4 * rows.d, least_rows=rows.n // 4)
        found = collect(lambda block: find_patterns(rows._X, dummies, others, most, *block, codes, copied), blocks)
        if not all(map(len, found)):
            return None
        stacked = frozen(np.vstack(found))
        merged = np.empty(len(stacked), np.uint32)
        patterns = find_patterns(stacked, np.arange(len(dummies)), others[:0], most, 0, len(stacked), merged, copied)
        for (start, stop), own in zip(blocks, np.split(merged, np.cumsum([*map(len, found)])), strict=False):
            codes[start:stop] = own.take(codes[start:stop])
        return cls(rows, is_dummy, patterns.copy(), codes, copied) if len(patterns) else None

    def survey(self, centre: np.ndarray, counts: np.ndarray | None) -> Survey:
        sizes = np.bincount(self._codes if counts is None else self._codes[counts != 0], minlength=self._patterns.n)
        offsets = np.abs(self._patterns._X - centre[self._patterns.places])[sizes > 0]
        reach = np.empty(self.d)
        n_off_centre = np.empty(self.d, np.int64)
        places = self._others.places
        reach[places], n_off_centre[places] = self._others.survey(centre[places], counts)
        reach[self._patterns.places] = offsets.max(axis=0, initial=0.0)
        n_off_centre[self._patterns.places] = sizes[sizes > 0] @ (offsets != 0)
        return Survey(reach, n_off_centre)

    def sweep(self, sweep: Sweep) -> Sums:
        patterns = self._patterns
        others = self._others
        frame = patterns.part_of(sweep.frame)
        model = sweep.model[others.entries]
        model[0] = 0.0
        effects = patterns.residuals(frame, None, -sweep.model[patterns.entries])
        of_others = sweep._replace(frame=others.part_of(sweep.frame), model=model)
        sums, by_code = others.sweep_with_effects(of_others, self._codes, effects)

        # The rows of one pattern share their dummies, so those multiply the pattern's sums.
        gradient = np.zeros(self.d + 1)
        if sweep.depth == Depth.RESIDUALS:
            return sums._replace(gradient=gradient)
        gradient[patterns.entries] = patterns.transposed_product(frame, by_code[:, 0])
        gradient[others.entries] = sums.gradient
        if sweep.depth == Depth.GRADIENT:
            return sums._replace(gradient=gradient)
        gram = np.empty((self.d + 1, self.d + 1))
        gram[np.ix_(patterns.entries, patterns.entries)] = patterns.gram(frame, by_code[:, 1].copy())
        for entry, column in zip(others.entries[1:], by_code.T[2:], strict=True):
            gram[entry, patterns.entries] = gram[patterns.entries, entry] = patterns.transposed_product(frame, column)
        gram[np.ix_(others.entries, others.entries)] = sums.gram
        return Sums(gradient, gram, sums.totals)

    gram = Rows.gram  # by a sweep

    def squared_products(self, frame: Frame, models: np.ndarray) -> np.ndarray:
        """After a rotation of the models, only as many of them as there are other columns depend on those."""
        others = self._others
        basis, slopes = np.linalg.qr(models[:, others.entries[1:]])
        shared = self._patterns.products(self._patterns.part_of(frame), models[:, self._patterns.entries])
        intercepts = basis.T @ shared
        squares = np.square(shared - basis @ intercepts).sum(axis=0).take(self._codes)
        varying = np.empty(self.n)
        for slope, effects in zip(slopes, intercepts, strict=True):
            model = np.append(0.0, slope)
            sweep = Sweep(others.part_of(frame), Response(None), model, residuals=varying, depth=Depth.RESIDUALS)
            others.sweep_with_effects(sweep, self._codes, effects)
            squares += np.square(varying, out=varying)
        return squares


class _Columns(DenseRows):
    """Some of X's columns."""

    def __init__(self, cells: np.ndarray, places: np.ndarray) -> None:
        super().__init__(cells)
        self.places = places
        self.entries = np.append(0, 1 + places)  # of a model

    def part_of(self, frame: Frame) -> Frame:
        return Frame(frame.centre[self.places], frame.factor[self.places])
