"""Whether 95% intervals hold the true slopes, and new valid responses, 95% of the time."""

from functools import partial
from typing import NamedTuple

import numpy as np

from . import attacks
from .common import Solver, covers, fit_quietly, known_mean, markdown, noisy, number, or_nan, percent, repeats

SIZES = {(40, 3): 120, (400, 5): 80}
NOISE_KINDS = ["Gaussian", "Student t(3)", "skewed", "grows with the mean", "grows with a column"]
_SHARE = 0.2
_NEW_ROWS = 100


def _shift(size: float, rng: np.random.Generator, X: np.ndarray, y: np.ndarray, bad: np.ndarray, _: np.ndarray) -> None:
    y[bad] += size


OUTLIERS = {"none": None, "y + 50": partial(_shift, 50), "y + 6": partial(_shift, 6), "leverage": attacks.leverage}


class Coverage(NamedTuple):
    slopes: float
    predictions: float
    calibration: float  # the root mean square of the standard errors, over that of the actual errors
    refused: float  # the share of fits without intervals


def coverage(solver: Solver, noise: str, outliers: str, n: int, d: int, n_fits: int) -> Coverage:
    slope_hits, prediction_hits, stderrs, errors = [], [], [], []
    for seed in range(n_fits):
        rng = np.random.default_rng(seed)
        X, y, slopes = noisy(noise, n + _NEW_ROWS, d, rng)
        if attack := OUTLIERS[outliers]:
            attack(rng, X, y, np.arange(round(_SHARE * n)), slopes)
        fit, _ = fit_quietly(solver, X[:n], y[:n])
        slope_hits.append(covers(or_nan(fit.conf_int, (d + 1, 2))[1:], slopes))
        prediction_hits.append(covers(or_nan(partial(fit.predict_interval, X[n:]), (_NEW_ROWS, 2)), y[n:]))
        stderrs.append(or_nan(partial(getattr, fit, "stderr"), (d + 1,))[1:])
        errors.append(fit.coef - slopes)
    calibration = (known_mean(np.square(stderrs)) / np.mean(np.square(errors))) ** 0.5
    return Coverage(known_mean(slope_hits), known_mean(prediction_hits), calibration, float(np.isnan(stderrs).mean()))


def report(solver: Solver, quick: bool = False) -> str:
    rows = []
    for noise in NOISE_KINDS:
        for outliers in OUTLIERS if noise == "Gaussian" else ["none", "y + 50"]:
            for (n, d), full in SIZES.items():
                found = coverage(solver, noise, outliers, n, d, repeats(full, quick))
                shares = percent(found.slopes), percent(found.predictions)
                rows.append([noise, outliers, f"{n} x {d}", *shares, number(found.calibration), percent(found.refused)])
    legend = (
        f"The share of 95% intervals that hold a true slope, or a new valid response. Outliers are {_SHARE:.0%} of "
        "the rows, and the noise is about 1. A share for slopes rests on about 400 intervals, so it is good to 1 point."
    )
    header = ["Noise", "Outliers", "Size", "Slopes", "Predictions", "Standard error over actual", "No intervals"]
    return markdown("Coverage", legend, header, rows)
