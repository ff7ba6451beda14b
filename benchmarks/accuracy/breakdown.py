"""How often an attack, or two at once, leads a solver to a wrong answer."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastirls import datasets

from .attacks import ATTACKS, attacked
from .common import Solver, fit_quietly, fitted, least_squares, markdown, number, repeats, rms


class Setting(NamedTuple):
    n: int
    d: int
    share: float
    noise: float

    def __str__(self) -> str:
        return f"{self.n:,} x {self.d}, {self.share:.0%}, noise {self.noise}"


class Tally(NamedTuple):
    fits: int
    wrong: int
    silent: int  # wrong, and without a warning
    error_ratio: float  # the median over the fits


Problem = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # X, y, the true slopes, the mask of valid rows


def _mixed(attacks: tuple[Callable, ...], setting: Setting, seed: int) -> Problem:
    X, y, truth, bad = attacked(attacks, setting.share, setting.n, setting.d, setting.noise, seed)
    return X, y, truth, ~bad


def _thesis(attack: str, n_fakes: int, setting: Setting, seed: int) -> Problem:
    n, d, share, noise = setting
    return datasets.make_regression(n, d, contamination=share, attack=attack, n_fakes=n_fakes, noise=noise, rng=seed)


SINGLE = {attack.__name__: partial(_mixed, (attack,)) for attack in ATTACKS} | {
    "oblivious": partial(_thesis, "oblivious", 1),
    "partly_adaptive": partial(_thesis, "partly_adaptive", 1),
    "fully_adaptive": partial(_thesis, "fully_adaptive", 1),
    "fully_adaptive, 3 fakes": partial(_thesis, "fully_adaptive", 3),
}
PAIRS = {f"{a.__name__} + {b.__name__}": partial(_mixed, (a, b)) for a, b in itertools.combinations(ATTACKS, 2)}
SETTINGS = {  # and the seeds for each attack
    Setting(1000, 10, 0.2, 0.1): 5,
    Setting(1000, 10, 0.4, 0.1): 10,
    Setting(1000, 10, 0.45, 0.1): 10,
    Setting(1000, 10, 0.49, 0.1): 5,
    Setting(1000, 10, 0.2, 0.5): 5,
    Setting(1000, 10, 0.4, 0.5): 10,
    Setting(50, 3, 0.2, 0.1): 10,
    Setting(50, 3, 0.35, 0.1): 10,
    Setting(200, 3, 0.45, 0.1): 10,
    Setting(200, 3, 0.3, 0.5): 10,
    Setting(20_000, 10, 0.45, 0.1): 1,
    Setting(2000, 100, 0.45, 0.1): 1,
}


def tally(solver: Solver, attacks: dict[str, Callable], setting: Setting, n_seeds: int) -> dict[str, Tally]:
    """Compare the solver with the oracle, which is least squares on the valid rows, under each attack."""
    tallies = {}
    for index, (name, attack) in enumerate(attacks.items()):
        wrong, warned, ratios = [], [], []
        for seed in range(index * n_seeds, (index + 1) * n_seeds):
            X, y, truth, valid = attack(setting, seed)
            fit, messages = fit_quietly(solver, X, y)
            X, y = X[valid], y[valid]
            ours = fitted(X, fit.params)
            oracles = fitted(X, least_squares(X, y))
            wrong.append(not rms(ours - oracles) <= setting.noise)
            warned.append(bool(messages))
            ratios.append(rms(ours - X @ truth) / rms(oracles - X @ truth))
        silent = np.count_nonzero(np.greater(wrong, warned))
        tallies[name] = Tally(n_seeds, sum(wrong), silent, float(np.median(ratios)))
    return tallies


def total(tallies: list[Tally]) -> Tally:
    fits, wrong, silent, ratios = zip(*tallies, strict=True)
    return Tally(sum(fits), sum(wrong), sum(silent), float(np.median(ratios)))


def report(solver: Solver, quick: bool = False) -> str:
    settings = list(SETTINGS)[: -2 if quick else None]
    results = {one: tally(solver, SINGLE | PAIRS, one, repeats(SETTINGS[one], quick)) for one in settings}
    return "\n\n".join([_by_setting(results), _by_attack(results)])


def _by_setting(results: dict[Setting, dict[str, Tally]]) -> str:
    rows = []
    for setting, tallies in results.items():
        single, pairs, both = (total([tallies[name] for name in names]) for names in (SINGLE, PAIRS, tallies))
        failing = sorted((name for name in tallies if tallies[name].wrong), key=lambda name: -tallies[name].wrong)
        worst = "; ".join(f"{name} ({tallies[name].wrong})" for name in failing[:3])
        rows.append([setting, _wrong(single), _wrong(pairs), both.silent, number(both.error_ratio), worst])
    legend = (
        f"{len(SINGLE)} single attacks and {len(PAIRS)} pairs. The oracle is least squares on the valid rows. A fit "
        "is wrong if, on those rows, it is further from the oracle than one noise deviation (root mean square)."
    )
    header = ["Setting", "Wrong: single", "Wrong: pairs", "Of these, no warning", "Median error over oracle's", "Worst"]
    return markdown("Breakdown", legend, header, rows)


def _by_attack(results: dict[Setting, dict[str, Tally]]) -> str:
    levels = sorted({setting.noise for setting in results})
    rows = []
    for name in SINGLE:
        row = [name]
        for noise in levels:
            summed = total([results[one][name] for one in results if one.noise == noise and one.share <= 0.45])
            row += [_wrong(summed), number(summed.error_ratio)]
        rows.append(row)
    header = ["Attack", *(f"{what}, noise {noise}" for noise in levels for what in ("Wrong", "Error over oracle's"))]
    return markdown("Breakdown by attack", "Single attacks, over the settings of up to 45%.", header, rows)


def _wrong(summed: Tally) -> str:
    return f"{summed.wrong} of {summed.fits}"
