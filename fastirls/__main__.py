"""The demonstration, `python -m fastirls`, and its option to compile every kernel instead."""

import argparse
import time
from collections.abc import Callable

import numpy as np

from . import _stackloss, least_squares, robust_regression
from ._precompile.build import build

_ROWS = 1_000_000
_COLUMNS = 10
_CORRUPTED = 0.45


def _show_stackloss() -> None:
    fit, plain = (solver(_stackloss.X, _stackloss.y) for solver in (robust_regression, least_squares))
    print("Stack loss on 21 days (Brownlee, 1965)")
    print(f"  {'':20}{'robust':>10}{'least squares':>15}")
    for name, ours, theirs in zip(("intercept", *_stackloss.NAMES), fit.params, plain.params, strict=True):
        print(f"  {name:20}{ours:10.3f}{theirs:15.3f}")
    print("  outliers: days", ", ".join(str(row + 1) for row in np.flatnonzero(fit.outliers)))


def _best_of_three(solve: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        params = solve()
        seconds.append(time.perf_counter() - start)
    return params, min(seconds)


def _show_race() -> None:
    print(f"\n{_ROWS:,} rows and {_COLUMNS} columns; {_CORRUPTED:.0%} of the rows follow a fake model", flush=True)
    rng = np.random.default_rng(0)
    X = rng.standard_normal((_ROWS, _COLUMNS))
    true, fake = rng.standard_normal((2, _COLUMNS + 1))
    design = np.column_stack([np.ones(_ROWS), X])
    y = np.where(rng.random(_ROWS) < _CORRUPTED, design @ fake, design @ true) + 0.1 * rng.standard_normal(_ROWS)
    racers = {
        "robust_regression": lambda: robust_regression(X, y).params,
        "np.linalg.lstsq": lambda: np.linalg.lstsq(design, y)[0],
    }
    print(f"  {'':20}{'error':>10}{'time':>15}")
    for name, solve in racers.items():
        params, seconds = _best_of_three(solve)
        print(f"  {name:20}{np.linalg.norm(params - true):10.4f}{1000 * seconds:12.0f} ms", flush=True)


def main() -> None:
    description = "Fit the stackloss table, then race np.linalg.lstsq on a million corrupted rows."
    parser = argparse.ArgumentParser(prog="python -m fastirls", description=description)
    parser.add_argument("--precompile", action="store_true", help="compile every kernel, for every dtype and layout")
    if parser.parse_args().precompile:
        print("Compiling the kernels that are missing, which can take some minutes.", flush=True)
        print(f"All {len(build(is_complete=True))} signatures are compiled.")
    else:
        _show_stackloss()
        _show_race()


if __name__ == "__main__":
    main()
