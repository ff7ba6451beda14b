"""Row terms: what a pass makes of each row. Kernels take a kind and constants, because a function would not cache."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import ReadOnly, borrowing, helper, kernel

UNIT, GIVEN, TRIMMED, POWER, HUBER, BISQUARE, HAMPEL, CAUCHY, WELSCH, CHECK = range(10)
FAMILY = 100  # kinds from here on are given minus the linear predictor in place of the residual
_BELL_END = 80.0


class Moments(NamedTuple):
    """Sums over the rows of a loss's functions, in the units of `derivatives`. A pass gives them as its totals."""

    rho: float
    weight: float
    psi_times_t: float
    psi_squared: float
    slope: float  # of psi
    slope_squared: float


class RowTerm(NamedTuple):
    """One row's part in an objective. For a residual r and the constants (c, a, b), the weights are:

    UNIT       1
    GIVEN      what the weights array holds
    TRIMMED    1 up to c, then the share b up to a, then 0
    POWER      max(1, abs(r) / c) ** a
    HUBER      min(1, c / abs(r))
    BISQUARE   max(0, 1 - (r / c)**2) ** 2
    HAMPEL     HUBER, times a ramp from 1 at a * c down to 0 at b * c
    CAUCHY     1 / (1 + (r / c)**2)
    WELSCH     exp(-(r / c)**2)
    CHECK      1 up to c, then 0; but its score is the slope of the check loss at the quantile a
    """

    kind: int
    constants: tuple[float, ...] = ()
    n_totals: int = 0  # sums over the rows that a pass returns for this term

    @property
    def cycles(self) -> int:
        """Of the processor for each row, roughly."""
        return 2

    @property
    def evaluate(self) -> Callable[..., None]:
        """A method with a term of its own subclasses this, and passes are compiled apart for its function."""
        return evaluate_loss

    def arguments(self) -> tuple[int, np.ndarray]:
        """The kind and the constants in fixed types, so that one specialisation serves all."""
        return int(self.kind), np.array(self.constants, np.float64)


@helper
def bell(square: float) -> float:
    """exp(-square / 2) to nine digits, and 0 from exp(-40) on or for NaN. Unlike `exp`, it vectorises."""
    x = (square if square < _BELL_END else _BELL_END) * (-0.5 / 256)
    value = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040)))))))
    for _ in range(8):
        value *= value
    return value if square < _BELL_END else 0.0


@borrowing
def weigh(kind: int, constants: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> None:
    """Fill `weights`, for the kinds whose weight depends on the residual alone."""
    c = constants[0] if len(constants) > 0 else 1.0
    a = constants[1] if len(constants) > 1 else 0.0
    b = constants[2] if len(constants) > 2 else 0.0
    if kind == UNIT:
        for i in range(len(weights)):
            weights[i] = 1.0
    elif kind == TRIMMED:
        for i in range(len(weights)):
            size = abs(residuals[i])
            weights[i] = 1.0 if size < c else b if size <= a else 0.0
    elif kind == HUBER:
        for i in range(len(weights)):
            size = abs(residuals[i])
            weights[i] = c / (size if size > c else c)
    elif kind == POWER:
        for i in range(len(weights)):
            size = abs(residuals[i])
            weights[i] = (size / c) ** a if size > c else 1.0
    elif kind == BISQUARE:
        for i in range(len(weights)):
            rest = 1 - (residuals[i] / c) ** 2
            weights[i] = rest * rest if rest > 0 else 0.0
    elif kind == HAMPEL:
        for i in range(len(weights)):
            size = abs(residuals[i]) / c
            weights[i] = min((b - size) / (b - a), 1.0) / max(size, 1.0) if size < b else 0.0
    elif kind == CAUCHY:
        for i in range(len(weights)):
            weights[i] = 1 / (1 + (residuals[i] / c) ** 2)
    elif kind == WELSCH:
        for i in range(len(weights)):
            weights[i] = bell(2 * (residuals[i] / c) ** 2)


@kernel
def derivatives(
    kind: int, constants: np.ndarray, residuals: ReadOnly, weights: np.ndarray, rho: np.ndarray, slopes: np.ndarray
) -> None:
    """Fill each row's weight, its loss `rho`, and its curvature: the slope of psi.

    In units of the first constant, t = r / c, rho(t) is t**2 / 2 near 0, psi is its slope, and the weight is psi / t.
    """
    scale = constants[0]
    weigh(kind, constants, residuals, weights)
    if kind == HUBER:
        for i in range(len(residuals)):
            t = abs(residuals[i]) / scale
            rho[i], slopes[i] = (t * t / 2, 1.0) if t <= 1 else (t - 0.5, 0.0)
    elif kind == BISQUARE:
        for i in range(len(residuals)):
            square = (residuals[i] / scale) ** 2
            square = square if square < 1 else 1.0
            rho[i] = square * (3 - square * (3 - square)) / 6
            slopes[i] = (1 - square) * (1 - 5 * square)
    elif kind == TRIMMED:
        for i in range(len(residuals)):
            square = (residuals[i] / scale) ** 2
            rho[i], slopes[i] = (square / 2, 1.0) if square < 1 else (0.5, 0.0)
    elif kind == HAMPEL:
        first = constants[1]
        second = constants[2]
        for i in range(len(residuals)):
            t = abs(residuals[i]) / scale
            capped = t if t < second else second
            descent = max(capped - first, 0.0)
            rho[i] = t * t / 2 if t <= 1 else capped - 0.5 - descent * descent / (2 * (second - first))
            slopes[i] = 1.0 if t <= 1 else 1 / (first - second) if first < t <= second else 0.0
    elif kind == CAUCHY:
        for i in range(len(residuals)):
            t = abs(residuals[i]) / scale
            rho[i] = np.log1p(t * t) / 2 if t < 1e100 else np.log(t)
            slopes[i] = weights[i] * (2 * weights[i] - 1)
    elif kind == WELSCH:
        for i in range(len(residuals)):
            square = (residuals[i] / scale) ** 2
            rho[i] = -np.expm1(-square) / 2
            slopes[i] = weights[i] * (1 - 2 * square) if weights[i] > 0 else 0.0
    else:
        raise ValueError("no loss is written for this kind of row term")


@kernel
def moments(
    c: float, residuals: ReadOnly, counts: ReadOnly, weights: np.ndarray, rho: np.ndarray, slopes: np.ndarray
) -> Moments:
    """From what `derivatives` has filled. An empty `counts` stands for ones, and a row of count 0 may hold anything."""
    loss = weight = psi_times_t = psi_squared = slope = slope_squared = 0.0
    for i in range(len(residuals)):
        count = counts[i] if len(counts) else 1.0
        trust = weights[i] if count > 0 else 0.0
        t = residuals[i] * (1 / c) if trust > 0 else 0.0
        loss += count * rho[i] if count > 0 else 0.0
        weight += count * trust
        psi_times_t += count * trust * t * t
        psi_squared += count * (trust * t) ** 2
        slope += count * slopes[i] if count > 0 else 0.0
        slope_squared += count * slopes[i] ** 2 if count > 0 else 0.0
    return Moments(loss, weight, psi_times_t, psi_squared, slope, slope_squared)


@helper
def evaluate_loss(
    kind: int,
    constants: np.ndarray,
    y: np.ndarray,
    trials: np.ndarray,
    values: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Fill the weights and scores of as many rows as `values` has, before their counts, and add to `totals`.

    A solve that falls back on QR takes weights times values for the scores. A term for which that is not so
    must leave its working residuals in `values`.
    """
    if kind == CHECK:
        width = constants[0]
        quantile = constants[1]
        for i in range(len(values)):
            weights[i] = 1.0 if abs(values[i]) <= width else 0.0
            scores[i] = quantile - 1 if values[i] < 0 else quantile
        return
    if len(totals):
        slopes = np.empty(len(values))
        derivatives(kind, constants, values, weights, scores, slopes)
        for k, total in enumerate(moments(constants[0], values, counts, weights, scores, slopes)):
            totals[k] += total
    else:
        weigh(kind, constants, values, weights)
    for i in range(len(values)):
        scores[i] = weights[i] * values[i] if weights[i] != 0.0 else 0.0


@borrowing
def start_values(kind: int, y: np.ndarray, offset: np.ndarray, intercept: float, values: np.ndarray) -> None:
    """Fill `values` with all but the slopes' part of the residuals. An empty y or offset stands for zeros."""
    has_response = len(y) > 0 and kind < FAMILY
    for i in range(len(values)):
        values[i] = (y[i] if has_response else 0.0) - intercept
    if len(offset):
        for i in range(len(values)):
            values[i] -= offset[i]


@borrowing
def apply_counts(counts: np.ndarray, weights: np.ndarray, scores: np.ndarray, counted: np.ndarray) -> float:
    """Multiply the scores by the counts in place, and the weights into `counted`. Returns the scores' sum."""
    total = 0.0
    for i in range(len(scores)):
        count = counts[i] if len(counts) else 1.0
        counted[i] = count * weights[i] if count != 0.0 else 0.0  # an absent row may hold NaN
        scores[i] = count * scores[i] if count != 0.0 else 0.0
        total += scores[i]
    return total
