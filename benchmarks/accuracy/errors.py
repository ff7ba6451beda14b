"""Whether each kind of standard error covers in the study that it is meant for."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import fastirls

from .common import Solver, covers, fit_quietly, known_mean, markdown, or_nan, percent, repeats

_ROWS, _COLUMNS, _FITS = 400, 4, 250
_SHARE = 0.1


class StudyDesign(NamedTuple):
    """The true slopes that are `judged` are 1."""

    X: np.ndarray
    y: np.ndarray
    options: dict[str, Any]
    judged: slice = slice(_COLUMNS)  # the slopes whose intervals count


def _study(cells: np.ndarray, **options: Any) -> StudyDesign:
    """The last column of `cells` is the noise."""
    return StudyDesign(cells[:, :-1], cells.sum(axis=1), options)


def _gaussian(rng: np.random.Generator, n: int = _ROWS) -> np.ndarray:
    return rng.standard_normal((n, _COLUMNS + 1))


def _unequal(rng: np.random.Generator) -> StudyDesign:
    return _study(_gaussian(rng) * rng.lognormal(0, 0.5, (_ROWS, 1)), cov_type="HC3")


def _clustered(rng: np.random.Generator, *sizes: int) -> StudyDesign:
    labels = rng.integers(sizes, size=(_ROWS, len(sizes)))
    shared = sum(_gaussian(rng, size)[codes] for size, codes in zip(sizes, labels.T, strict=True))
    return _study((_gaussian(rng) + shared) / (1 + len(sizes)) ** 0.5, clusters=labels)


def _autocorrelated(rng: np.random.Generator) -> StudyDesign:
    cells = _gaussian(rng)
    for row in range(1, _ROWS):
        cells[row] = 0.6 * cells[row - 1] + 0.8 * cells[row]
    return _study(cells, lags=8)


def _error_bars(rng: np.random.Generator) -> StudyDesign:
    cells, bars = _gaussian(rng), 10 ** rng.uniform(-1, 0, _ROWS)
    cells[:, -1] *= bars
    return _study(cells, sample_weight=bars**-2, weight_type="precision")


def _survey(rng: np.random.Generator) -> StudyDesign:
    return _study(_gaussian(rng), sample_weight=rng.lognormal(7, 0.7, _ROWS), weight_type="sampling")


def _small_levels(rng: np.random.Generator) -> StudyDesign:
    """Each has 3 to 7 rows, and an effect that is tied to X."""
    level = rng.permutation(np.repeat(np.arange(_ROWS // 5), rng.integers(3, 8, _ROWS // 5)))
    shared = rng.standard_normal((_ROWS // 5, 1)) * np.append(np.ones(_COLUMNS), 10)
    return _study(_gaussian(rng, len(level)) + shared[level], absorb=level, clusters=level)


def _noisy_levels(rng: np.random.Generator) -> StudyDesign:
    level = np.arange(_ROWS) % 20
    X, y, *_ = _study(_gaussian(rng) * 30 ** (level[:, None] / 19 - 1))
    return StudyDesign(np.column_stack([X, np.eye(20)[level, 1:]]), y, {"cov_type": "HC3"})


def _few_treated(rng: np.random.Generator) -> StudyDesign:
    labels = np.arange(_ROWS) % 50
    cells = (_gaussian(rng) + _gaussian(rng, 50)[labels]) / 2**0.5
    cells[:, 0] = labels < 3
    return _study(cells, clusters=labels)._replace(judged=slice(1))


def _with_cr2(study: StudyDesign) -> StudyDesign:
    return study._replace(options=study.options | {"cov_type": "CR2"})


def _noisy_group(rng: np.random.Generator) -> StudyDesign:
    cells = _gaussian(rng)
    cells[:, 0] = np.arange(_ROWS) < 20
    cells[:20, -1] *= 10
    return _study(cells, cov_type="HC3")._replace(judged=slice(1))


def _instrumented(rng: np.random.Generator) -> StudyDesign:
    cells = _gaussian(rng)
    instruments = rng.standard_normal((_ROWS, 2))
    cells[:, 0] += instruments.sum(axis=1) / 2 + cells[:, -1]
    return _study(cells, endogenous=0, instruments=instruments)._replace(judged=slice(1))


STUDIES: dict[str, Callable[[np.random.Generator], StudyDesign]] = {
    "Unequal noise, HC3": _unequal,
    "50 clusters": lambda rng: _clustered(rng, 50),
    "12 clusters": lambda rng: _clustered(rng, 12),
    "12 clusters, CR2": lambda rng: _with_cr2(_clustered(rng, 12)),
    "3 treated clusters of 50": _few_treated,
    "3 treated clusters of 50, CR2": lambda rng: _with_cr2(_few_treated(rng)),
    "Two ways, 30 by 30": lambda rng: _clustered(rng, 30, 30),
    "Autocorrelation 0.6, 8 lags": _autocorrelated,
    "Precision weights": _error_bars,
    "Sampling weights": _survey,
    "80 small levels, absorbed and clustered": _small_levels,
    "20 dummies, noise from 1 to 30, HC3": _noisy_levels,
    "A dummy for 20 rows with ten times the noise, HC3": _noisy_group,
    "Two instruments": _instrumented,
}


def coverage(solver: Solver, name: str, share: float, n_fits: int) -> float:
    hits = []
    for seed in range(n_fits):
        rng = np.random.default_rng(seed)
        X, y, options, judged = STUDIES[name](rng)
        fitter = solver
        if "instruments" in options:
            if solver not in (fastirls.robust_regression, fastirls.least_squares):
                return np.nan
            fitter = functools.partial(fastirls.instrumental_regression, robust=solver is fastirls.robust_regression)
        fit, _ = fit_quietly(fitter, X, y + (rng.random(len(y)) < share) * rng.uniform(20, 40, len(y)), **options)
        hits.append(covers(or_nan(fit.conf_int, (len(fit.params), 2))[fit.fit_intercept :][judged], np.ones(1)))
    return known_mean(hits)


def report(solver: Solver, quick: bool = False) -> str:
    share = 0.0 if solver is fastirls.least_squares else _SHARE
    rows = [[name, percent(coverage(solver, name, share, repeats(_FITS, quick)), 0)] for name in STUDIES]
    legend = (
        f"The share of 95% intervals that hold a true slope, with about {_ROWS} rows, of which {share:.0%} are "
        f"outliers. Each rests on {_FITS} fits, and is good to 1 or 2 points."
    )
    return markdown("Kinds of error", legend, ["Study", "Slopes"], rows)
