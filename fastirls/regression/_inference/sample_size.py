"""How many rows the standard errors need, when they come from a sample."""

import operator
from dataclasses import replace

import numpy as np

from ..._input.sampling import draw_rows
from ..._runtime.jit import ReadOnly, kernel
from ..._runtime.threads import fold
from .._linalg.weighted_solve import Factor
from .._model.problem import Problem
from .basis import as_models, params_root, where_present
from .equations import Equations, RowScores
from .intervals import row_norms

_SAMPLED_ROWS = 10_000
_SAMPLED_PER_PARAMETER = 100
_SAMPLED_PER_LEVEL = 1200  # a standard error from k Gaussian rows is off by 1 / sqrt(2 k), here 2%
_SAMPLED_CELLS = 2**15  # products that stay in the cache
_MOST_SAMPLING_ERROR = 0.025  # the standard deviation of a sampled standard error, relative to it


def sufficient_sample(problem: Problem, equations: Equations, factor: Factor) -> tuple[Problem, RowScores] | None:
    """An even sample with enough rows behind each coefficient. None if that would take a quarter of all."""
    n = problem.rows.n
    n_rarest = problem.survey.n_off_centre[problem.free[1:]].min(initial=n)  # the rows of the smallest level
    size = max(_SAMPLED_ROWS, _SAMPLED_PER_PARAMETER * problem.n_params, _SAMPLED_PER_LEVEL * n // max(n_rarest, 1))
    while 4 * size <= n:
        chosen = draw_rows(n, None, n, size, np.random.default_rng(0))
        counts = None if problem.counts is None else problem.counts[chosen]
        total = float(size if counts is None else counts.sum())
        sample = replace(problem, rows=problem.rows.subset(chosen), counts=counts, total=total)
        scores, weights, curvatures, _ = equations.row_scores(chosen)
        rows = RowScores(scores, weights, weights if curvatures is None else curvatures)
        if (excess := _sampling_error(sample, factor, rows) / _MOST_SAMPLING_ERROR) <= 1:
            return sample, rows
        size = int(1.5 * size * excess**2) if excess < 100 else n
    return None


def _sampling_error(sample: Problem, factor: Factor, rows: RowScores) -> float:
    """The largest relative error of a parameter's standard error, by the delta method.

    A variance is meat / bread**2. A row adds to its logarithm its share of the meat, less twice that of the bread.
    """
    assert rows.curvatures is not None
    contrasts = params_root(sample, factor, factor.root)
    contrasts = contrasts[contrasts.any(axis=1)]
    models = as_models(sample, factor, factor.root @ (contrasts / row_norms(contrasts)[:, None]).T)
    scores = where_present(sample, rows.scores)
    meat = sample.counted((scores / np.abs(scores).max()) ** 2)
    meat = meat if sample.study.counts_are_copies else sample.counted(meat)
    bread = sample.counted(where_present(sample, rows.curvatures))
    height = max(_SAMPLED_CELLS // len(models), 512)

    def sums(start: int) -> np.ndarray:
        span = slice(start, start + height)
        return _share_moments(sample.rows.row_range(span).products(sample.frame, models), meat[span], bread[span])

    a, b, aa, ab, bb = fold(sums, range(0, len(meat), height), operator.iadd)
    return float(np.sqrt(aa / a**2 - 4 * ab / (a * b) + 4 * bb / b**2).max() / 2)


@kernel
def _share_moments(products: np.ndarray, meat: ReadOnly, bread: ReadOnly) -> np.ndarray:
    """For each contrast, the sums of the rows' parts a of its meat and b of its bread, and of a a, a b and b b."""
    sums = np.empty((5, len(products)))
    for k in range(len(products)):
        a = b = aa = ab = bb = 0.0
        for i in range(len(meat)):
            square = products[k, i] ** 2 if (meat[i] != 0) | (bread[i] != 0) else 0.0  # else it may hold anything
            a += meat[i] * square
            b += bread[i] * square
            aa += (meat[i] * square) ** 2
            ab += meat[i] * square * bread[i] * square
            bb += (bread[i] * square) ** 2
        for j, total in enumerate((a, b, aa, ab, bb)):
            sums[j, k] = total
    return sums
