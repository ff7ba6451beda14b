"""Order statistics and scales of residuals. `counts` says how often each row occurs; None means once."""

import math
import operator

import numpy as np
from scipy.linalg.blas import dnrm2

from .._runtime.threads import collect, fold, row_blocks
from .._storage.dense import optional
from .._storage.resident import is_resident, over_rows
from ..kernels import hard_threshold
from ..kernels._passes.row_terms import Moments, RowTerm, derivatives, moments
from ..kernels._passes.squares import sum_squares
from .selection import MANY_ROWS, magnitudes_at

NORMAL_MAD = 0.6744897501960817  # the median magnitude of a standard Gaussian
ROUNDING = 4 * float(np.finfo(np.float64).eps)  # of a residual, relative to the terms that make it up
CUT = 3.75  # scales, beyond which a residual is an outlier: about one Gaussian row in 5,000 lies further out
_STRETCH = 2**14  # rows whose derivatives stay in the cache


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


def loss_derivatives(residuals: np.ndarray, term: RowTerm) -> tuple[np.ndarray, ...]:
    """Each row's weight, rho and curvature, as `derivatives` gives them."""
    out = np.empty((3, len(residuals)))
    given = optional(residuals)

    def of_block(block: tuple[int, int]) -> None:
        derivatives(*term.arguments(), given[slice(*block)], *out[:, slice(*block)])

    collect(of_block, row_blocks(len(residuals), 8))
    return tuple(out)


def loss_moments(residuals: np.ndarray, counts: np.ndarray | None, term: RowTerm) -> Moments:
    return Moments(*over_rows(_loss_sums, residuals, counts, term=term))


def _loss_sums(residuals: np.ndarray, counts: np.ndarray | None, term: RowTerm) -> np.ndarray:
    def of_block(start: int) -> np.ndarray:
        part = optional(residuals)[start : start + _STRETCH]
        values = np.empty((3, len(part)))
        derivatives(*term.arguments(), part, *values)
        return np.array(moments(float(term.constants[0]), part, optional(counts)[start:], *values))

    return fold(of_block, range(0, max(len(residuals), 1), _STRETCH), operator.iadd)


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
