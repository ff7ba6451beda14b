"""What each cluster's own pull on the fit hides of its noise.

Let U be the weighted design in an orthonormal basis, and G = U' U on one cluster's rows. The fit shrinks that
cluster's summed score by I - G. CR2 (Bell and McCaffrey, 2002) undoes this by A = (I - G)^(-1/2), and its tests take
Satterthwaite's degrees of freedom. Along an eigenvalue of 1 the score is 0, and no clustered error can see the noise.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._input.labels import Labels
from .._model.effects import Effects
from .._model.level_solver import MOST_FACTORISED, LevelSolver
from .._model.problem import Problem
from .meat import Terms, nuisance_sums

_MOST_CELLS = 2**21  # in an array for a batch of clusters
_MOST_PRODUCTS = 3e9  # for the leverage of absorbed levels; beyond, the usual factor for their number stands in
_LIGHT = 0.05  # a trace of G under which five terms of A's series are right to 1e-8
_SERIES = 63 / 256, 35 / 128, 5 / 16, 3 / 8, 1 / 2  # of (A - I) / G, from the highest power
_SINGULAR = 1 - 1e-6
_HIDDEN = 0.999  # a larger eigenvalue is 1, but for the last step of an iterated fit
_ROUGHLY_HIDDEN = 0.9  # without the absorbed levels' columns, one treated cluster of ten or more exceeds this


class Corrected(NamedTuple):
    """The last two have an entry for each contrast."""

    meat: np.ndarray
    freedoms: np.ndarray
    hidden_shares: np.ndarray  # of its variance, if the rows were independent


def nested_factors(problem: Problem, clusters: np.ndarray) -> list[int]:
    """The absorbed factors of which each level lies in one cluster."""
    present = slice(None) if problem.counts is None else problem.counts > 0
    found = []
    for k, labels in enumerate(() if problem.effects is None else problem.effects.factors):
        owners = np.empty(len(labels.levels), np.intp)
        owners[labels.codes[present]] = clusters[present]
        if np.array_equal(owners[labels.codes[present]], clusters[present]):
            found.append(k)
    return found


class _Design:
    """Rows of U, before their weights. `terms` are demeaned, so absorbed levels that span clusters add columns.

    Nested levels need none (Pustejovsky and Tipton, 2018, theorem 2).
    """

    def __init__(self, given: Problem, terms: Terms, weights: np.ndarray, clusters: np.ndarray) -> None:
        self._terms = terms
        self._levels: LevelSolver | None = None
        self._constant: np.ndarray | None = None
        self.n_omitted = 0  # columns
        if (effects := given.effects) is not None:
            factors = list(effects.factors)
            nested = nested_factors(given, clusters)
            first = max(nested, key=lambda k: len(factors[k].levels), default=len(factors))
            sizes = [len(labels.levels) for k, labels in enumerate(factors) if k != first]
            n_spanning = sum(len(labels.levels) - 1 for k, labels in enumerate(factors) if k not in nested)
            if sum(sizes) > MOST_FACTORISED or len(weights) * sum(sizes) ** 2 > _MOST_PRODUCTS or clusters.max() > 1000:
                self.n_omitted = n_spanning
            elif n_spanning:
                if not nested:
                    factors.append(Labels(np.zeros_like(clusters), [0]))
                    ones = effects.loaded(np.ones(len(weights)))
                    self._constant = ones / (weights @ ones**2) ** 0.5
                self._levels = LevelSolver(Effects.of(factors, effects.loadings, first), weights)
        self.width = self.take(np.flatnonzero(weights)[:1]).shape[1]

    def take(self, rows: np.ndarray) -> np.ndarray:
        problem = self._terms.problem
        parts = [self._terms.rotated(problem.frame.apply(problem.rows.take(rows)))]
        if self._levels is not None:
            parts.append(self._levels.whitened(rows))
        if self._constant is not None:
            parts.append(self._constant[rows, None])
        return np.hstack(parts) if len(parts) > 1 else parts[0]


class _Batch(NamedTuple):
    """Some clusters, each with G = left @ right. `right @ left` has its eigenvalues, and is the smaller."""

    clusters: np.ndarray
    left: np.ndarray
    right: np.ndarray
    sums: np.ndarray  # of the scores, as columns


def _batches(
    design: _Design, weights: np.ndarray, scores: np.ndarray, clusters: np.ndarray, rows: np.ndarray, n_cells: int
) -> Iterator[_Batch]:
    """Clusters of about one size are padded with rows of weight 0, so that NumPy takes them all at once.

    The caller needs `n_cells` for each cluster.
    """
    q = design.width
    rows = rows[np.argsort(clusters[rows], kind="stable")]
    sizes = np.bincount(clusters[rows])
    starts = np.cumsum(sizes) - sizes
    steps = 2 ** (np.frexp(sizes)[1] - 3).clip(0)
    heights = -(-sizes // steps) * steps
    for height in np.unique(heights[heights > 0]).tolist():
        members = np.flatnonzero(heights == height)
        count = max(_MOST_CELLS // max(q * height, n_cells), 1)
        for chosen in np.split(members, range(count, len(members), count)):
            sums = np.zeros((len(chosen), q, 1))
            gram = np.zeros((len(chosen), q, q) if height > q else 0)
            for offsets in np.split(np.arange(height), range(stride := max(_MOST_CELLS // q, q), height, stride)):
                is_real = offsets < sizes[chosen, None]
                picked = rows[(starts[chosen, None] + offsets)[is_real]]
                order = np.argsort(picked)
                cells = np.zeros((*is_real.shape, q))
                vectors = np.zeros((2, *is_real.shape, 1))
                cells.reshape(-1, q)[np.flatnonzero(is_real)[order]] = design.take(picked[order])
                vectors[:, is_real, 0] = scores[picked], np.sqrt(weights[picked])
                sums += cells.mT @ vectors[0]
                cells *= vectors[1]
                if height > q:
                    gram += cells.mT @ cells
            yield _Batch(chosen, np.eye(q), gram, sums) if height > q else _Batch(chosen, cells.mT, cells, sums)


def _functions(inner: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(A - I) / G for each matrix; which have large eigenvalues; and their projection beyond `limit`, over G."""
    identity = np.eye(inner.shape[-1])
    is_heavy = np.trace(inner, axis1=1, axis2=2) > _LIGHT
    excess = np.broadcast_to(_SERIES[0] * identity, inner.shape).copy()
    for coefficient in _SERIES[1:] if not is_heavy.all() else ():
        excess = excess @ inner + coefficient * identity
    values, vectors = np.linalg.eigh(inner[is_heavy])
    roots = np.sqrt(1 - values.clip(0, _SINGULAR))
    excess[is_heavy] = vectors * np.where(values < _SINGULAR, 1 / (roots * (1 + roots)), -1.0)[:, None] @ vectors.mT
    return excess, is_heavy, vectors * np.where(values > limit, 1 / values, 0.0)[:, None] @ vectors.mT


def corrected(
    given: Problem,
    terms: Terms,
    weights: np.ndarray,
    clusters: np.ndarray,
    contrasts: np.ndarray,
    among: np.ndarray,
    is_cr2: bool,
) -> Corrected:
    """Over the rows in the mask `among`. `weights` include the counts. `contrasts` are columns of unit length.
    Unless it `is_cr2`, only the hidden shares are found.

    The estimate of a contrast c's variance is a sum of squares whose terms have the covariances
    ``Omega[g, h] = (g == h) * a[g] @ t[g] - t[g] @ t[h]``, with a = A c and t = G a. Its degrees of freedom are
    ``trace(Omega)**2 / sum(Omega**2)``.
    """
    p, n_contrasts = contrasts.shape
    design = _Design(given, terms, weights, clusters)
    q = design.width
    contrasts = np.vstack([contrasts, np.zeros((q - p, n_contrasts))])
    # With over 200 columns, a random projection of t keeps its inner products well enough, and bounds the memory.
    size = min(q, int((4 * _MOST_CELLS / n_contrasts) ** 0.5))
    sketch = None if size == q else np.random.default_rng(0).standard_normal((size, q)) / size**0.5
    scores = given.counted(terms.scores)
    taken = nuisance_sums(terms, given.counted(among), clusters, int(clusters.max()) + 1)
    meat = np.zeros((p, p))
    trace, squares, hidden = np.zeros((3, n_contrasts))
    outer = np.zeros((n_contrasts, size * is_cr2, size * is_cr2))
    rows = np.flatnonzero(among & ((weights > 0) | (scores != 0)))
    for chosen, left, right, sums in _batches(design, weights, scores, clusters, rows, size * n_contrasts):
        inner = right @ left
        excess, is_heavy, projection = _functions(inner, _ROUGHLY_HIDDEN if design.n_omitted else _HIDDEN)
        loaded = right @ contrasts
        has_gram = left.ndim == 2
        hidden += ((contrasts if has_gram else loaded[is_heavy]) * (projection @ loaded[is_heavy])).sum(axis=(0, 1))
        if not is_cr2:
            continue
        adjusted = (sums + left @ (excess @ (right @ sums)))[:, :p, 0] - (0.0 if taken is None else taken[chosen])
        meat += adjusted.T @ adjusted
        # With t = left @ b, the products need only the smaller side.
        raised = excess @ loaded
        b = loaded + inner @ raised
        diagonal = np.einsum("gij,gij->gj", b, contrasts + raised - b if has_gram else b - inner @ b)
        t = ((left if sketch is None else sketch @ left) @ b).transpose(2, 0, 1).copy()
        trace += diagonal.sum(axis=0)
        squares += np.square(diagonal).sum(axis=0) - np.square(np.einsum("jgi,jgi->jg", t, t)).sum(axis=1)
        outer += t.mT @ t
    freedoms = np.fmax(trace**2 / (squares + np.einsum("jab,jab->j", outer, outer)), 1.0)
    return Corrected(meat * given.total / max(given.total - design.n_omitted, 1), freedoms, hidden)
