"""Runs of rejected rows along a curve. The numbers in this file were chosen on the accuracy suite's curves."""

from collections.abc import Iterator

import numpy as np

from ..._stats.scales import weighted_norm
from .descent import Curve
from .em import MixtureFit

_SHORTEST_STRETCH = 5  # rows, to have a say in the choice
_LEAST_RATE = 0.02  # of scattered outliers, against which a stretch is tested at the 1% level
_SMOOTH = 1.2  # steps between neighbouring residuals, over their size; independent noise gives sqrt(2)
_GRADUAL = 0.65  # of a run's largest residual, for its first and last
_AT_END = 0.03  # the chance under which a run at an end is no coincidence
_SPIKE = 3.0  # times the residuals of both neighbours


def _rejected_runs(curve: Curve, outliers: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Each with the chance that the other outliers, scattered, would make such a run."""
    places = np.flatnonzero(outliers[curve.order])
    edges = np.flatnonzero(np.diff(places, prepend=-np.inf, append=np.inf) > 1)
    for k in np.flatnonzero(np.diff(edges) > 1):
        run = places[edges[k] : edges[k + 1]]
        rate = max((len(places) - len(run)) / len(outliers), _LEAST_RATE)
        yield curve.order[run], rate ** len(run)


def rejected_stretches(curve: Curve, outliers: np.ndarray, shortest: int = _SHORTEST_STRETCH) -> list[np.ndarray]:
    """The runs that are too long for chance to put anywhere, the longest first."""
    runs = (run for run, chance in _rejected_runs(curve, outliers) if len(outliers) * chance < 0.01)
    return sorted((run for run in runs if len(run) >= shortest), key=len, reverse=True)


def is_smooth(curve: Curve, residuals: np.ndarray, rows: np.ndarray) -> bool:
    """Whether neighbours among these rows have like residuals, by von Neumann's ratio."""
    series = residuals[curve.order][rows[curve.order]]
    return len(series) > 1 and weighted_norm(np.diff(series), None) < _SMOOTH * weighted_norm(series, None)


def drifting_rows(curve: Curve, fit: MixtureFit) -> np.ndarray:
    """A mask of the rejected runs that leave the fit gradually, as a fault of f does. Outliers jump."""
    drifting = np.zeros(len(curve.y), bool)
    series = np.pad(np.abs(fit.residuals[curve.order]), 1)
    is_spike = np.empty(len(drifting), bool)
    is_spike[curve.order] = series[1:-1] > _SPIKE * np.maximum(series[:-2], series[2:])
    ends = curve.order[[0, -1]]
    at_ends = [run for run, chance in _rejected_runs(curve, ~fit.kept) if chance < _AT_END and np.isin(ends, run).any()]
    for run in rejected_stretches(curve, ~fit.kept) + at_ends:
        rows = run[~is_spike[run]]
        sizes = np.abs(fit.residuals[rows])
        if len(rows) > 1:
            entries = sizes[[0, -1]][~np.isin(ends, run)]
            drifting[rows] = (entries < _GRADUAL * sizes.max()).all()
    return drifting
