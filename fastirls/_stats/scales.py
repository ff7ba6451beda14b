"""Order statistics and scales of residuals. `counts` says how often each row occurs; None means once."""

import math
import operator
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dnrm2

from .._runtime.threads import collect, fold, row_blocks
from .._storage.dense import optional
from .._storage.resident import is_resident, over_rows
from ..kernels import hard_threshold
from ..kernels._passes.histogram import LEAST_BACKGROUND, LEAST_CUT, fit_mixture, tally
from ..kernels._passes.losses import Moments, fill_fields, sum_moments, sum_squares
from ..kernels._passes.row_terms import RowTerm
from .selection import MANY_ROWS, magnitudes_at

NORMAL_MAD = 0.6744897501960817  # the median magnitude of a standard Gaussian


class Mixture(NamedTuple):
    """Gaussian inliers on a flat background. A scale of 0 is an exact fit."""

    scale: float  # of the inliers' noise
    width: float = 0.0  # of an inlier's residual if it were left out of the fit
    background: float = LEAST_BACKGROUND  # its height over the Gaussian's peak
    n_inliers: float = 0.0

    @property
    def cutoff(self) -> float:
        """Beyond this, a residual is more likely background than inlier."""
        return self.width * max((-2 * math.log(min(self.background, 1))) ** 0.5, LEAST_CUT)


def middle_value(values: np.ndarray) -> float:
    """The upper median."""
    if len(values) >= MANY_ROWS and values.min() >= 0:
        return magnitude_at(values, None, len(values) // 2 + 1)
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def location_and_spread(values: np.ndarray) -> tuple[float, float]:
    """The median, and a positive spread: the median distance from it unless most values tie."""
    middle = middle_value(values)
    distances = np.abs(values - middle)
    tied = 1e-13 * abs(middle)
    spread = middle_value(distances)
    if spread <= tied:
        spread = abs(middle) or float(distances[distances > 0].min(initial=1.0 if not distances.any() else np.inf))
    return middle, spread


def magnitude_at(residuals: np.ndarray, counts: np.ndarray | None, rank: float) -> float:
    """The least magnitude that `rank` rows do not exceed."""
    return magnitudes_at(residuals, counts, np.array([rank]))[0]


def median_magnitude(residuals: np.ndarray, counts: np.ndarray | None, total: float) -> float:
    """The median of abs(residuals), as `np.median` gives it for repeated rows."""
    lower, upper = magnitudes_at(residuals, counts, total * np.array([0.5 - 1e-13, 0.5 + 1e-13]))
    return lower / 2 + upper / 2


def loss_fields(residuals: np.ndarray, term: RowTerm, fields: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Some of a loss's functions at each row."""
    out = np.empty((len(fields), len(residuals)))
    given = *term.arguments(), optional(residuals), np.array(fields)
    collect(lambda block: fill_fields(*given, *block, out), row_blocks(len(residuals), 8))
    return tuple(out)


def loss_moments(residuals: np.ndarray, counts: np.ndarray | None, term: RowTerm) -> Moments:
    """Sums of a loss's functions over the rows."""
    return Moments(*over_rows(_loss_sums, residuals, counts, term=term))


def _loss_sums(residuals: np.ndarray, counts: np.ndarray | None, term: RowTerm) -> np.ndarray:
    cells = optional(residuals)
    copies = optional(counts)
    constants = term.arguments()
    blocks = row_blocks(len(residuals), 8)
    return fold(lambda block: sum_moments(*constants, cells, copies, *block), blocks, operator.iadd)


def smallest_rows(residuals: np.ndarray, counts: np.ndarray | None, n_kept: float) -> np.ndarray:
    """The share of each row's copies that lies among the `n_kept` smallest residuals."""
    if counts is None:
        return hard_threshold(residuals, int(n_kept))
    limit = magnitude_at(residuals, counts, n_kept)
    sizes = np.abs(residuals)
    shares = ((sizes < limit) & (counts > 0)).astype(np.float64)
    ties = np.flatnonzero((sizes == limit) & (counts > 0))
    wanted = n_kept - shares @ counts - (np.cumsum(counts[ties]) - counts[ties])
    shares[ties] = np.clip(wanted / counts[ties], 0, 1)
    return shares


def densest_point(centres: np.ndarray, slack: np.ndarray, votes: np.ndarray) -> tuple[float, np.ndarray, float]:
    """Where the intervals centres +- slack overlap with the most votes.

    Returns the precision-weighted mean of those intervals' centres, a mask of them, and their votes.
    """
    ends = np.concatenate([centres - slack, centres + slack])
    order = np.argsort(ends, kind="stable")
    point = ends[order[np.cumsum(np.concatenate([votes, -votes])[order]).argmax()]]
    inside = (centres - slack <= point) & (point <= centres + slack)
    tightness = np.nan_to_num(slack[inside].min() / slack[inside], nan=1.0)
    return (
        float(np.average(centres[inside], weights=votes[inside] * tightness**2)),
        inside,
        float(votes[inside].sum()),
    )


@np.errstate(all="ignore")
def weighted_norm(residuals: np.ndarray, weights: np.ndarray | None) -> float:
    """sqrt(sum(weights * residuals**2)), without overflow or underflow."""
    if is_resident(residuals, weights):
        return float(over_rows(weighted_norm, residuals, weights, combine=math.hypot))
    if weights is not None:
        given = optional(residuals), optional(weights)
        blocks = row_blocks(len(residuals), 4)
        squares = sum(collect(lambda block: sum_squares(*given, *block), blocks))
        if 1e-100 < squares < math.inf:
            return math.sqrt(squares)
        residuals = np.where(weights > 0, residuals * np.sqrt(weights), 0.0)
    return float(dnrm2(residuals))


def estimate_mixture(
    residuals: np.ndarray, counts: np.ndarray | None, guess: Mixture, n_least: float, p: int, zero: float
) -> Mixture:
    """The mixture nearest to `guess` that has `n_least` inliers or more, after a fit of p parameters.

    A scale below `zero` is returned as 0.
    """
    _, width, background, n_inliers = guess
    blocks = row_blocks(len(residuals), 6)
    copies = optional(counts)

    def of_block(block: tuple[int, int]) -> np.ndarray:
        return tally(residuals, copies, float(width), *block)

    for _ in range(2200):  # enough halvings or doublings to cross the range of float64
        if not zero < width < math.inf:
            break
        histogram = fold(of_block, blocks, operator.iadd)
        ratio, background, n_inliers = fit_mixture(histogram, float(n_inliers), float(n_least), p)
        width *= ratio
        if 0.5 < ratio < 2:
            break
    scale = width * (max(n_inliers - p, 1) / n_inliers) ** 0.5
    return Mixture(scale, width, background, n_inliers) if scale > zero else Mixture(0.0)
