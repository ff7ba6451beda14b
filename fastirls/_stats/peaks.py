"""Peaks and valleys in the density of a vector: the evidence that some rows form a group of their own."""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

# Heuristics.
LISTED = 0.75  # of min_share: a list goes so far down, since a group loses rows in its tails and to its neighbours
SOUGHT = 0.25  # a search looks for shares this small at least, or it would take several groups for one

_WINDOW = 6  # strides


def usual_copies(labels: np.ndarray) -> float:
    """How often a label occurs, on average. Copies of a row are no more evidence than it is, but a point mass is."""
    counts = np.unique(labels, return_counts=True)[1]
    return float(np.minimum(counts, np.quantile(counts, 0.95, method="lower")).mean())


def is_rounded(values: np.ndarray) -> bool:
    """Whether most values are tied, though not all."""
    counts = np.unique(values, return_counts=True)[1]
    return len(counts) > 1 and bool(2 * counts[counts > 1].sum() > len(values))


def dithered(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rounded values, each spread over its step, so that the rounding makes no peaks."""
    levels, codes = np.unique(values, return_inverse=True)
    gaps = np.diff(levels)
    steps = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    steps = np.minimum(steps, 10 * np.quantile(gaps, 0.5, method="lower"))  # a sentinel is no step away
    return np.asarray(values + steps[codes] * rng.uniform(-0.5, 0.5, len(values)))


def peak_evidence(residuals: np.ndarray, half_widths: np.ndarray, n_free: float = 0) -> np.ndarray:
    """For each interval about 0, the log likelihood ratio that residuals are denser within it than on either flank.

    A flank is half as wide as the interval, or as wide, whichever shows more. `n_free` residuals within the interval
    do not count, since a fit can always make so many vanish.
    """
    ordered = np.sort(residuals)
    multiples = np.arange(1, 4)[:, None] * half_widths
    above = np.searchsorted(ordered, multiples, "right")
    below = np.searchsorted(ordered, -multiples, "left")
    inside = np.maximum(above[0] - below[0] - n_free, 1e-9)
    flank = np.maximum(above[1:] - above[0], below[0] - below[1:])
    share = np.array([[2 / 3], [1 / 2]])  # of lying inside, if the density is flat
    total = inside + flank
    ratios = xlogy(inside, inside / (total * share)) + xlogy(flank, flank / (total * (1 - share)))
    return np.asarray(np.where(inside > total * share, ratios, 0.0).max(0))


def first_summit(contrasts: np.ndarray) -> int | None:
    """The first place where a contrast is positive and then falls by a quarter, or never rises again."""
    best = None
    for place, value in enumerate(contrasts):
        if value > (0 if best is None else contrasts[best]):
            best = place
        elif best is not None and value < 0.75 * contrasts[best]:
            break
    return best


def ladder(low: float, high: int) -> np.ndarray:
    """Counts from `low` to `high`, about an eighth apart."""
    return np.unique(np.geomspace(low, high, 2 + int(8 * np.log(high / low))).round().astype(np.intp))


class Valley(NamedTuple):
    evidence: float  # a log likelihood ratio
    view: int  # which row of the scores shows it
    cut: float


def clearest_valley(scores: np.ndarray, n_least: float) -> Valley:
    """The stretch, in any row of `scores`, that is most clearly thinner than one on each side with `n_least` values.

    The span of k neighbouring gaps has a gamma distribution where the density is flat, which gives the test.
    """
    ordered = np.sort(scores)
    best = Valley(0.0, 0, 0.0)
    stride = max(int(n_least / _WINDOW), 1)
    while (marks := ordered[:, stride // 2 :: stride]).shape[1] > 2 * _WINDOW + 1:
        spans = marks[:, _WINDOW:] - marks[:, :-_WINDOW]
        left = np.minimum.accumulate(spans, 1)
        right = np.minimum.accumulate(spans[:, ::-1], 1)[:, ::-1]
        for width in (1, 2, _WINDOW):
            n_places = marks.shape[1] - 2 * _WINDOW - width
            if n_places < 1:
                break
            low = marks[:, _WINDOW : _WINDOW + n_places]
            high = marks[:, _WINDOW + width : -_WINDOW]
            peaks = np.maximum(left[:, :n_places], right[:, _WINDOW + width :])
            thinning = (high - low) / (peaks + 1e-9 * (np.abs(low) + np.abs(high)) + 1e-300)
            view, place = np.unravel_index(thinning.argmax(), thinning.shape)
            ratio = max(thinning[view, place] * _WINDOW / width, 1.0)
            both = _WINDOW + width
            evidence = stride * (both * np.log((_WINDOW + width * ratio) / both) - width * np.log(ratio))
            if evidence > best.evidence:
                first = stride // 2 + stride * (_WINDOW + place)
                best = Valley(float(evidence), int(view), _thinnest(ordered[view, first : first + stride * width + 1]))
        stride += (stride + 1) // 2
    return best


def _thinnest(ordered: np.ndarray) -> float:
    """The middle of the widest span of a quarter of the gaps."""
    k = max(len(ordered) // 4, 1)
    place = np.argmax(ordered[k:] - ordered[:-k])
    return float(ordered[place] / 2 + ordered[place + k] / 2)
