"""Valid data that look like outliers, and the reverse: rare levels, point masses, rounding and far rows."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .common import Solver, fit_quietly, fitted, known_mean, least_squares, markdown, number, percent, repeats, rms

Problem = tuple[np.ndarray, np.ndarray, np.ndarray]  # X, y and the mask of valid rows


def _line(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    return 1 + X @ np.linspace(2, 1, X.shape[1]) + rng.standard_normal(len(X))


def _levels(sizes: list[int], share: float, rng: np.random.Generator) -> Problem:
    """A factor with effects of 20 noise deviations. Outliers are that share of each level, rounded down."""
    level = np.repeat(np.arange(len(sizes)), sizes)
    valid = np.concatenate([np.arange(size) >= int(share * size) for size in sizes])
    numeric = rng.standard_normal((len(level), 2))
    y = _line(rng, numeric) + 20 * rng.standard_normal(len(sizes))[level]
    y += ~valid * rng.uniform(20, 100, len(y))
    order = rng.permutation(len(y))
    return np.column_stack([numeric, level[:, None] == np.arange(1, len(sizes))])[order], y[order], valid[order]


def _floor(share: float, rng: np.random.Generator) -> Problem:
    """A detection limit under a weak signal. The rows on it are valid."""
    X = 0.3 * rng.standard_normal((500, 3))
    y = _line(rng, X)
    return X, np.maximum(y, np.quantile(y, share)), np.ones(500, bool)


def _code_in_y(code: float, share: float, rng: np.random.Generator) -> Problem:
    X = rng.standard_normal((500, 3))
    valid = np.arange(500) >= share * 500
    return X, np.where(valid, 20 + _line(rng, X), code), valid


def _rounded(step: float, rng: np.random.Generator) -> Problem:
    X = rng.uniform(0, 1, (500, 1))
    return X, step * np.round((rng.uniform(0, step) + _line(rng, X)) / step), np.ones(500, bool)


def _far_row(is_valid: bool, rng: np.random.Generator) -> Problem:
    X = rng.standard_normal((40, 2))
    X[0, 0] = 300
    y = _line(rng, X)
    y[0] *= 1 if is_valid else -1
    return X, y, (np.arange(40) > 0) | is_valid


def _long_tailed_x(rng: np.random.Generator) -> Problem:
    X = rng.lognormal(0, 2, (200, 3))
    return X, _line(rng, X), np.ones(200, bool)


def _spoilt_column(factor: float, code: float, share: float, rng: np.random.Generator) -> Problem:
    X = 3 + rng.standard_normal((300, 3))
    y = _line(rng, X)
    valid = np.arange(300) >= share * 300
    X[~valid, -1] = factor * X[~valid, -1] + code
    return X, y, valid


DESIGNS = {  # and the number of fits
    "10 levels of 2 to 5 rows, beside 2 of 100": (partial(_levels, [100, 100, *[2, 3, 3, 4, 5] * 2], 0.0), 30),
    "the same, with up to 30% outliers in each": (partial(_levels, [100, 100, *[2, 3, 3, 4, 5] * 2], 0.3), 30),
    "a baseline level of 4 rows": (partial(_levels, [4, 100, 100, 100], 0.2), 30),
    "30 levels of 10 rows, 30% outliers": (partial(_levels, [10] * 30, 0.3), 20),
    "5 levels of 8 rows among 20,000, 25% outliers": (partial(_levels, [10_000, 9960, *[8] * 5], 0.25), 10),
    "20% of y at a floor": (partial(_floor, 0.2), 30),
    "45% of y at a floor": (partial(_floor, 0.45), 30),
    "30% of y coded as 0": (partial(_code_in_y, 0.0, 0.3), 30),
    "45% of y coded as -9999": (partial(_code_in_y, -9999.0, 0.45), 30),
    "y rounded to 1 noise deviation": (partial(_rounded, 1.0), 30),
    "y rounded to 2.5 noise deviations": (partial(_rounded, 2.5), 30),
    "one valid far row in 40": (partial(_far_row, True), 30),
    "one corrupt far row in 40": (partial(_far_row, False), 30),
    "lognormal X": (_long_tailed_x, 30),
    "10% of a column coded as 9999": (partial(_spoilt_column, 0.0, 9999.0, 0.1), 30),
    "25% of a column times 10": (partial(_spoilt_column, 10.0, 0.0, 0.25), 30),
}


class Behaviour(NamedTuple):
    gap: float  # the median over the fits, in noise deviations
    lost: float  # the share of fits in which a valid row's fitted value is 3 deviations off
    rejected: float  # of the valid rows
    caught: float  # of the corrupt rows
    warned: float  # of the fits


def behaviour(solver: Solver, design: str, n_fits: int) -> Behaviour:
    gaps, measures = [], []
    for seed in range(n_fits):
        X, y, valid = DESIGNS[design][0](np.random.default_rng(seed))
        fit, messages = fit_quietly(solver, X, y)
        gap = fitted(X[valid], fit.params - least_squares(X[valid], y[valid]))
        gaps.append(rms(gap))
        caught = known_mean(fit.outliers[~valid])
        measures.append([np.abs(gap).max() > 3, fit.outliers[valid].mean(), caught, bool(messages)])
    return Behaviour(float(np.median(gaps)), *map(float, np.mean(measures, axis=0)))


def report(solver: Solver, quick: bool = False) -> str:
    rows = []
    for design, (_, n_fits) in DESIGNS.items():
        gap, *shares = behaviour(solver, design, repeats(n_fits, quick))
        rows.append([design, number(gap), *map(percent, shares)])
    legend = (
        "The gap is the distance from least squares on the valid rows, in noise deviations (root mean square; median "
        "over the fits). A fit has lost a level or a far row if the gap is over 3 in any valid row."
    )
    header = ["Design", "Gap", "Fits that lost one", "Valid rows rejected", "Outliers caught", "Warned"]
    return markdown("Levels, ties and far rows", legend, header, rows)
