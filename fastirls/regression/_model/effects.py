"""Absorbed factors: dummies for any number of levels, which are never formed."""

import operator
from dataclasses import dataclass, replace

import numpy as np

from ..._input.labels import Labels
from ..._runtime.threads import collect, fold, row_blocks
from ..._storage.dense import optional
from ...kernels._passes import levels as kernels


@dataclass(frozen=True)
class Effects:
    """The factors' levels share one vector of effects, in which the largest factor comes first."""

    factors: tuple[Labels, ...]  # in the user's order
    spans: tuple[slice, ...]  # of each of those in the vector
    codes: np.ndarray  # a row for each factor, the largest first: positions in the vector; any, for absent rows
    loadings: np.ndarray | None = None  # the value of each row's dummies, if not 1
    singletons: np.ndarray | None = None  # the rows that are alone in a level, and below them those levels
    rank: int = 0  # of the dummies, without the singletons

    @classmethod
    def of(cls, factors: list[Labels], loadings: np.ndarray | None, first: int | None = None) -> "Effects":
        """`first` names a factor to take the largest one's place."""
        order = sorted(range(len(factors)), key=lambda k: (k != first, -len(factors[k].levels)))
        codes = np.empty((len(factors), len(factors[0].codes)), np.intp)
        spans = {}
        start = 0
        for k, row in zip(order, codes, strict=True):
            spans[k] = slice(start, start + len(factors[k].levels))
            np.add(np.maximum(factors[k].codes, 0), start, out=row)
            start = spans[k].stop
        return cls(tuple(factors), tuple(spans[k] for k in range(len(factors))), codes, loadings)

    @property
    def size(self) -> int:
        return max(span.stop for span in self.spans)

    @property
    def n_main(self) -> int:
        """The levels of the largest factor."""
        return min(span.stop for span in self.spans)

    def take(self, indices: np.ndarray) -> "Effects":
        loadings = None if self.loadings is None else self.loadings[indices]
        return replace(self, codes=self.codes.take(indices, axis=1), loadings=loadings)

    def loaded(self, values: np.ndarray) -> np.ndarray:
        return values if self.loadings is None else values * self.loadings

    def add_product(self, effects: np.ndarray, out: np.ndarray) -> np.ndarray:
        """out += dummies @ effects"""
        given = self.codes, optional(self.loadings), np.array(effects)
        collect(lambda block: kernels.add_effects(*given, block[0], block[1], out), self._blocks())
        return out

    def sums(self, weights: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """dummies' @ (weights * values). A row of weight 0 may hold anything."""
        given = self.codes, optional(self.loaded(weights)), optional(values)
        return fold(lambda block: kernels.level_sums(*given, *block, self.size), self._blocks(), operator.iadd)

    def sorted_rows(self, counts: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are present, by level of the largest factor, and where each level's rows end."""
        ends = np.zeros(self.n_main, np.int64)
        return kernels.sort_by_level(self.codes[0], optional(counts), ends), ends

    def _blocks(self) -> list[tuple[int, int]]:
        return row_blocks(self.codes.shape[1], 6 * len(self.codes), least_rows=8 * self.size)
