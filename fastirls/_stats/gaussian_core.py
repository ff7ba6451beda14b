"""The residuals as a Gaussian core on a locally flat background, fitted to their histogram."""

import math
import operator
from typing import NamedTuple

import numpy as np

from .._runtime.jit import helper, kernel
from .._runtime.threads import fold, row_blocks
from .._storage.dense import optional
from ..kernels._passes.row_terms import bell
from .scales import CUT

_LEAST_CUT = 2.5  # however high the background, nothing nearer is called an outlier
_LEAST_BACKGROUND = float(np.exp(-(CUT**2) / 2))  # with no more in sight, a residual of CUT widths is at even odds

_BINS_PER_WIDTH = 16
_BINS = 14 * _BINS_PER_WIDTH
_STRETCH = 256
_PEAK = float(np.sqrt(2 / np.pi))  # the density of abs(z) at 0
# The ring in which the background is measured.
_INNER = 3.0
_OUTER = 6.0
_RING_SHARE = 0.0036  # of a Gaussian, in that ring


class GaussianCore(NamedTuple):
    """Gaussian inliers on a flat background. A scale of 0 is an exact fit."""

    scale: float  # of the inliers' noise
    width: float = 0.0  # of an inlier's residual if it were left out of the fit
    background: float = _LEAST_BACKGROUND  # its height over the Gaussian's peak
    n_inliers: float = 0.0

    @property
    def cutoff(self) -> float:
        """Beyond this, a residual is more likely background than inlier."""
        return self.width * max((-2 * math.log(min(self.background, 1))) ** 0.5, _LEAST_CUT)


@kernel
def tally(residuals: np.ndarray, counts: np.ndarray, width: float, start: int, stop: int) -> np.ndarray:
    """Histogram of abs(residuals) / width. Each row is shared by two bins, so sums vary smoothly with it."""
    histogram = np.zeros(_BINS + 2)
    positions = np.empty(_STRETCH)
    for first in range(start, stop, _STRETCH):
        part = residuals[first : min(first + _STRETCH, stop)]
        copies = counts[first:]
        for i in range(len(part)):
            position = abs(part[i]) / width * _BINS_PER_WIDTH
            positions[i] = position if position < _BINS else _BINS
        for i in range(len(part)):
            lower = np.uint32(positions[i])
            count = copies[i] if len(counts) else 1.0
            spill = (positions[i] - lower) * count
            histogram[lower] += count - spill
            histogram[lower + np.uint32(1)] += spill
    return histogram


@helper
def _ramp(z: float) -> float:
    """A smooth step from 0 to 1 around z = 0, about as steep as a Gaussian's of width 1/4."""
    t = min(max(z / 1.1 + 0.5, 0.0), 1.0)
    return t * t * (3 - 2 * t)


@kernel
def _fit_histogram(histogram: np.ndarray, n_inliers: float, n_least: float, p: int) -> tuple[float, float, float]:
    """Expectation-maximisation from the histogram's own width, until that settles, halves or doubles.

    The width is that of a residual left out of a fit of p parameters, and `n_least` rows lie within
    _LEAST_CUT of it. Returns it as a multiple of the histogram's, the background's height over the
    Gaussian's peak, and the number of inliers.
    """
    # Fractional counts may not quite add up.
    held = 1e-9 * n_least
    edge = 0
    while edge < _BINS and held + histogram[edge] < n_least:
        held += histogram[edge]
        edge += 1
    narrowest = (edge - 0.5 + (n_least - held) / (histogram[edge] + 1e-300)) / (_LEAST_CUT * _BINS_PER_WIDTH)
    ratio = 1.0
    background = _LEAST_BACKGROUND
    for _ in range(200):
        spacing = 1 / (ratio * _BINS_PER_WIDTH)
        ring = 0.0
        for k in range(_BINS):
            ring += histogram[k] * (_ramp(k * spacing - _INNER) - _ramp(k * spacing - _OUTER))
        background = (
            max(ring - _RING_SHARE * n_inliers - 1, 0.0) / ((_OUTER - _INNER) * _PEAK * n_inliers) + _LEAST_BACKGROUND
        )
        mass = 1e-300
        squares = 0.0
        for k in range(_BINS):
            square = (k * spacing) ** 2
            density = bell(square)
            share = histogram[k] * density / (density + background)
            mass += share
            squares += share * square
        n_inliers = max(mass, n_least)
        variance = max(squares / mass - spacing * spacing / 6, 0.0)  # sharing rows between bins added this
        # Fitted rows lie closer than the noise, and rows left out further, by the same factor.
        change = np.sqrt(variance) * n_inliers / max(n_inliers - p, 1.0)
        before = ratio
        ratio = max(ratio * change ** (1 - p / (2 * n_inliers)), narrowest)
        if abs(ratio - before) < 1e-9 or not 0.5 < ratio < 2:
            break
    return min(max(ratio, 1 / 16), 4.0), background, n_inliers


def fit_core(
    residuals: np.ndarray, counts: np.ndarray | None, guess: GaussianCore, n_least: float, p: int, rounding: float
) -> GaussianCore:
    """The mixture nearest to `guess` that has `n_least` inliers or more, after a fit of p parameters.

    A scale below `rounding` is returned as 0.
    """
    _, width, background, n_inliers = guess
    blocks = row_blocks(len(residuals), 6)
    copies = optional(counts)

    def of_block(block: tuple[int, int]) -> np.ndarray:
        return tally(residuals, copies, float(width), *block)

    for _ in range(2200):  # enough halvings or doublings to cross the range of float64
        if not rounding < width < math.inf:
            break
        histogram = fold(of_block, blocks, operator.iadd)
        ratio, background, n_inliers = _fit_histogram(histogram, float(n_inliers), float(n_least), p)
        width *= ratio
        if 0.5 < ratio < 2:
            break
    scale = width * (max(n_inliers - p, 1) / n_inliers) ** 0.5
    return GaussianCore(scale, width, background, n_inliers) if scale > rounding else GaussianCore(0.0)
