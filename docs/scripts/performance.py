"""Measure anew the tables and the plot of docs/performance.md: `python -m docs.scripts.performance [table ...]`."""

import contextlib
import re
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
import numba
import numpy as np

from benchmarks import estimation, generalised, growth, kernels, many, real, regression, special, startup
from benchmarks.common import MORE_SHAPES, SHAPES, corrupted_regression
from fastirls._storage.dense import DenseRows
from fastirls._storage.rows import Rows
from fastirls.kernels._passes.dense import Depth

DOCS = Path(__file__).parent.parent
OURS = ["robust_regression", "torrent_fc", "m_regression", "mm_regression", "lts_regression", "quantile_regression"]


def best_time(run, seconds=2):
    time.sleep(0.3)  # BLAS's threads spin for a while after the previous call
    times = []
    while sum(times) < seconds and len(times) < 200:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(kind, *params):
    """A benchmark's time, and its error if it has one."""
    benchmark = kind()
    benchmark.setup(*params)
    return best_time(benchmark.run), benchmark.track_error() if hasattr(benchmark, "truth") else None


def size(n, d):
    return f"{n:,} x {d:,}"


def cell(seconds, error):
    shown = f"{seconds * 1e3:,.{int(seconds < 0.01)}f}" if seconds > 5e-5 else "under 0.1"
    return f"{shown} ms, {error:.2g}"


def regression_table():
    kinds = dict.fromkeys(OURS, regression.Solvers) | dict.fromkeys(regression.FRAGILE_FITS, regression.FragileFits)
    kinds |= dict.fromkeys(regression.REGRESSION_PEERS, regression.Peers)
    found = {name: [measure(kind, shape, name) for shape in SHAPES] for name, kind in kinds.items()}
    figure, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
    for column, (ax, shape) in enumerate(zip(axes, SHAPES.values(), strict=True)):
        for number, (name, results) in enumerate(found.items()):
            ax.loglog(
                *results[column],
                "o" if name in OURS else "X",
                color=plt.cm.tab20(number),
                label=name.removesuffix("_fc"),
                markersize=9,
            )
        ax.set(title=size(*shape), xlabel="seconds", ylabel="error")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(DOCS / "images" / "performance.png", dpi=80)
    rows = [
        [f"`{name.removesuffix('_fc')}`" if name in OURS else name, *(cell(*pair) for pair in found[name])]
        for name in found
    ]
    return [["Time, error", *(size(*shape) for shape in SHAPES.values())], *rows]


def real_table():
    solvers = real.RealTables.params[1]
    rows = [["Time in ms", "Shape", f"`{solvers[0]}`", *solvers[1:], "lmrob"]]
    for name in real.MODELS:
        X, y = real.table(name)
        times = [*(measure(real.RealTables, name, solver)[0] for solver in solvers), lmrob_time(X, y)]
        cells = ["-" if each is None else f"{each * 1e3:,.{int(each < 0.01)}f}" for each in times]
        rows.append([name, size(*X.shape), *cells])
    return rows


def lmrob_time(X, y):
    """Of one call in R, or None without R and robustbase."""
    if not shutil.which("Rscript"):
        return None
    script = (
        f'cells <- matrix(readBin(commandArgs(TRUE), "double", {y.size + X.size}), {len(y)}); library(robustbase);'
        'cat(system.time(lmrob(cells[, 1] ~ cells[, -1]))[["elapsed"]])'
    )
    with tempfile.TemporaryDirectory() as folder:
        np.vstack([y, X.T]).tofile(path := Path(folder, "cells"))
        run = subprocess.run(["Rscript", "-e", script, path], capture_output=True, text=True, check=False)
    return None if run.returncode else float(run.stdout)


def passes_table():
    """The calls to the rows interface that read all of X, by kind."""
    names = sorted(Rows.__abstractmethods__ - {"take", "subset"} | {"gram", "triangle", "squared_products"})
    rows = [["Passes, and those with a Gram matrix", *(size(*SHAPES[shape]) for shape in ("tall", "wide"))]]
    for solver in ("least_squares", *OURS):
        rows.append([f"`{solver.removesuffix('_fc')}`"])
        for shape in ("tall", "wide"):
            X, y, _ = corrupted_regression(shape)
            with contextlib.ExitStack() as stack:
                spies = {name: stack.enter_context(_spy(name)) for name in names}
                regression.SOLVERS[solver](X, y)
            calls = [(name, c.args) for name, spy in spies.items() for c in spy.call_args_list if c.args[0].n == len(y)]
            n_grams = sum(
                name in ("gram", "triangle") or (name == "sweep" and given[-1].depth == Depth.GRAM)
                for name, given in calls
            )
            rows[-1].append(f"{len(calls)}, {n_grams}")
    return rows


def _spy(name):
    return mock.patch.object(DenseRows, name, autospec=True, side_effect=getattr(DenseRows, name))


def generalised_table():
    cases = [("tall", "binomial"), ("wide", "binomial"), ("tall", "poisson")]
    rows = [["Time, error", *(f"{family}, {size(*SHAPES[shape])}" for shape, family in cases)]]
    for name in ("glm", "robust_glm", "lbfgs", "newton-cholesky"):
        kind, label = (generalised.Peers, name) if name in generalised.PEERS else (generalised.Solvers, f"`{name}`")
        rows.append([label, *(cell(*measure(kind, *case, name)) for case in cases)])
    return rows


def many_table():
    layouts = many.ManyFits.params[0]
    rows = [["Fits a second", *(f"`fit_{layout}`" for layout in layouts), "Single calls"]]
    for solver in many.SOLVERS:
        rates = [many.N_FITS / measure(many.ManyFits, layout, solver)[0] for layout in layouts]
        rates.append(1 / measure(many.OneSmallFit, solver)[0])
        rows.append([f"`{solver}`", *(f"{round(rate, -2):,.0f}" for rate in rates)])
    X, y = many.spoiled(many.N_ROWS, 1)
    design = np.column_stack([np.ones(len(X)), X])
    rate = 1 / best_time(lambda: regression.REGRESSION_PEERS["RLM"](design, y[:, 0]))
    return [*rows, ["RLM", *["-"] * len(layouts), f"{rate:.0f}"]]


def estimation_table():
    rows = [["Estimator", "Shape", "Time, error"]]
    labels = {"auto": "`robust_mean(X, covariance=1)`", "default": "`robust_mean(X)`", "np.median": "np.median"}
    for shape in ("wide", "very_wide"):
        for method, label in labels.items():
            rows.append([label, size(*estimation.Mean.sizes[shape]), cell(*measure(estimation.Mean, shape, method))])
    for method in ("robust_covariance", "mcd_covariance", "MinCovDet"):
        label = method if method == "MinCovDet" else f"`{method}`"
        found = measure(estimation.Covariance, "tall", method)
        rows.append([label, size(*estimation.Covariance.sizes["tall"]), cell(*found)])
    return rows


def special_table():
    rows = [["Fit", "Shape", "Time, error", "Peer", "Its time, error"]]
    for kind in special.Curves, special.Lasso, special.Deming:
        shapes, (ours, peer) = kind.params
        for shape in shapes:
            cells = [cell(*measure(kind, shape, name)) for name in (ours, peer)]
            rows.append([f"`{ours}`", size(*kind.sizes[shape]), cells[0], peer, cells[1]])
    return rows


def kernel_table():
    """A kernel's limit is the longer of two times: for the bytes it must touch, and for its arithmetic."""
    n_threads, square = numba.config.NUMBA_NUM_THREADS, np.ones((2000, 2000))
    parts, total = np.array_split(np.ones(50_000_000), n_threads), numba.njit(nogil=True, fastmath=True)(_total)
    product, rounds = np.ones_like(square), range(5)  # a limit is what the machine does at its quietest
    with ThreadPoolExecutor(n_threads) as pool:
        bandwidth = 4e8 / min(best_time(lambda: list(pool.map(total, parts))) for _ in rounds)
    rate = 2 * 2000**3 / min(best_time(lambda: np.matmul(square, square, product)) for _ in rounds)
    rows = [["Kernel", "Shape", "Time", f"Share of {bandwidth / 1e9:.0f} GB/s or {rate / 1e9:.0f} GFLOP/s"]]
    for name, kind, params, n_bytes, operations in (
        ("weighted_gram", kernels.WeightedGram, ("tall", "float64"), 8e6 * 11, 1e6 * 10 * 11),
        ("weighted_gram", kernels.WeightedGram, ("wide", "float64"), 8e5 * 101, 1e5 * 100 * 101),
        ("hard_threshold", kernels.HardThreshold, ("tall",), 9e6, 0),
        ("project_capped_simplex", kernels.CappedSimplex, ("tall",), 16e6, 0),
        ("top_eigenvectors", kernels.TopEigenvectors, ("wide",), 8e5 * 101, 1e5 * 100 * 101),
        ("top_eigenvectors", kernels.TopEigenvectors, ("very_wide",), 3 * 8 * 2e7, 3 * 4 * 8 * 2e7),
    ):
        seconds, (n, d) = measure(kind, *params)[0], MORE_SHAPES[params[0]]
        share = max(n_bytes / bandwidth, operations / rate) / seconds
        rows.append([f"`{name}`", size(n, d) if operations else f"{n:,}", f"{seconds * 1e3:.1f} ms", f"{share:.0%}"])
    return rows


def _total(values):
    return values.sum()


def growth_table():
    found = {}
    for case in growth.CASES:
        benchmark, (name, kind) = growth.Growth(), case.split(", ")
        benchmark.setup(case)
        found.setdefault(kind, []).append((benchmark.track_time(case), benchmark.track_memory(case), name))
    rows = [["Ten times the", "Functions", "Time", "Memory", "Over twelve times the time"]]
    for kind, cases in found.items():
        times, memories, _ = zip(*cases, strict=True)
        over = ", ".join(f"`{name}`" for ratio, _, name in cases if ratio > 12)
        rows.append([kind, str(len(cases)), f"up to {max(times):.1f}", f"up to {max(memories):.1f}", over])
    return rows


def process_time(code):
    return best_time(lambda: subprocess.run([sys.executable, "-c", code], check=True), seconds=10)


def startup_table():
    programs = {"Bare Numba": startup.BARE, "First fit": startup.EMPTY_CACHE + startup.FIRST_FIT}
    programs["First fit without the bundle"] = startup.EMPTY_CACHE + startup.NO_BUNDLE + startup.FIRST_FIT
    times = {name: process_time(code) for name, code in programs.items()}
    rows = [[name, f"{seconds:.2f} s", f"{seconds / times['Bare Numba']:.1f}"] for name, seconds in times.items()]
    return [["New process", "Time", "Ratio"], *rows]


def main():
    warnings.simplefilter("ignore")  # some peers stop at their iteration limits
    page = DOCS / "performance.md"
    tables = (
        regression_table,
        real_table,
        passes_table,
        generalised_table,
        many_table,
        estimation_table,
        special_table,
        kernel_table,
        growth_table,
        startup_table,
    )
    for table in (table for table in tables if table.__name__ in sys.argv[1:] or not sys.argv[1:]):
        head, *rows = table()
        lines = "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))
        place = rf"(<!-- {table.__name__} -->\n\n)(\|.*\n)*"
        page.write_text(re.sub(place, rf"\g<1>{lines}", page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
