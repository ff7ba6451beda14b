"""Fit the small-sample constants of `mcd_covariance`: ``python -m benchmarks.accuracy.mcd_constants``.

On Gaussian data the tightest h of n rows are tighter than the innermost share h/n of the distribution. As Pison,
Van Aelst and Willems (2002) propose, a factor for the raw fit and one for the reweighted fit are fitted to
simulations. Here they give the d-th root of the determinant the same mean as the sample covariance's.
"""

import argparse
import itertools
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from fastirls import mcd_covariance
from fastirls.estimation._covariance.mcd import COVERAGE, consistency_factor, cutoff, small_sample_factor

from .common import markdown, number

SIZES = [(n, d) for d in (1, 2, 4, 8, 16) for n in (2 * d + 6, 4 * d + 12, 10 * d + 30, 400)]
TRIMMED = [0.1, 0.25, 0.49]


class Cell(NamedTuple):
    n: int
    d: int
    h: int
    tables: np.ndarray  # fits x n x d
    subsets: np.ndarray  # fits x n: masks of the raw fits' rows


def simulate(n: int, d: int, trimmed: float, n_fits: int) -> Cell:
    tables = np.random.default_rng([n, d]).standard_normal((n_fits, n, d))
    subsets = np.array([mcd_covariance(X, contamination=trimmed, reweight=False).weights > 0 for X in tables])
    return Cell(n, d, int(subsets[0].sum()), tables, subsets)


def covariance(X: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(X.T))


def shortfall(cell: Cell, coverage: float) -> float:
    """The factor that the subsets' covariances need, beyond that for consistency."""
    classical = sum(np.linalg.det(covariance(X)) ** (1 / cell.d) for X in cell.tables)
    pairs = zip(cell.tables, cell.subsets, strict=True)
    trimmed = sum(np.linalg.det(covariance(X[subset])) ** (1 / cell.d) for X, subset in pairs)
    return float(classical / trimmed / consistency_factor(coverage, cell.d))


def reweighted(cell: Cell, constants: np.ndarray) -> Cell:
    """With the rows within the cutoff of each corrected raw fit as its subset."""
    factor = consistency_factor(cell.h / cell.n, cell.d) * small_sample_factor(cell.n, cell.d, cell.h, constants)
    subsets = []
    for X, subset in zip(cell.tables, cell.subsets, strict=True):
        offsets = X - X[subset].mean(0)
        squares = (offsets @ np.linalg.inv(factor * covariance(X[subset])) * offsets).sum(1)
        subsets.append(squares <= cutoff(cell.d) ** 2)
    return cell._replace(subsets=np.array(subsets))


def fit(cells: list[Cell], needed: list[float]) -> tuple[np.ndarray, np.ndarray]:
    """The constants, and the factor that each cell still needs with them."""

    def log_bias(constants: np.ndarray) -> np.ndarray:
        return np.log(needed) - np.log([small_sample_factor(cell.n, cell.d, cell.h, constants) for cell in cells])

    found = least_squares(log_bias, [10, 1, 0.5, 1, 1], bounds=(0, [np.inf, 5, 1, 5, 5]))
    return found.x.round(3), np.exp(found.fun)


def report(cells: list[Cell]) -> str:
    raw_needs = [shortfall(cell, cell.h / cell.n) for cell in cells]
    raw, raw_left = fit(cells, raw_needs)
    final_needs = [shortfall(reweighted(cell, raw), COVERAGE) for cell in cells]
    final, final_left = fit(cells, final_needs)
    legend = f"The constants are {raw.tolist()} for the raw fit and {final.tolist()} for the reweighted one."
    header = ["n", "d", "h", "Raw: factor needed", "Still needed", "Reweighted: factor needed", "Still needed"]
    factors = np.column_stack([raw_needs, raw_left, final_needs, final_left])
    rows = [[*cell[:3], *map(number, row)] for cell, row in zip(cells, factors, strict=True)]
    return markdown("The MCD in small samples", legend, header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy.mcd_constants", description=__doc__)
    parser.add_argument("--fits", type=int, default=100, help="for each size")
    n_fits = parser.parse_args().fits
    print(report([simulate(n, d, trimmed, n_fits) for (n, d), trimmed in itertools.product(SIZES, TRIMMED)]))
