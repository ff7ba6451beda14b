"""Measure the tables of prior_work.md and lists.md, and write them there: `python -m docs.scripts.prior_work`.

Name some of them to measure only those. It takes about three minutes. On a busy machine, add --untimed.
"""

import os
import platform
import re
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import fastirls
from benchmarks.lists import PEERS, listed_params, nearest, regimes
from fastirls import baselines
from fastirls.datasets import make_location, make_regression

DOCS = Path(__file__).parent.parent
SHARES = 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.45, 0.6, 0.7, 0.8, 0.9
N, D, N_NONZERO, NOISE = 500, 20, 3, 0.01
ADVERSARIES = "oblivious", "partly adaptive", "fully adaptive"
DIMENSIONS = 3, 10, 100, 400


def coef(solver, **options):
    return lambda X, y, share: [solver(X, y, **options).coef]


def told(solver, **options):
    return lambda X, y, share: [solver(X, y, contamination=min(share, 0.49), **options).coef]


# Each has its source, the share that the thesis quotes, and a function that returns a list of estimates.
REGRESSIONS = {
    "`least_squares`": ("", "", coef(fastirls.least_squares)),
    "`irls(l1=...)`": (
        "Wright and Ma; Nguyen and Tran, L1 loss",
        "to 1, oblivious",
        coef(fastirls.irls, l1=(N * np.log(D)) ** 0.5 / 2),
    ),
    "`m_regression(l1=...)`": (
        "Nguyen and Tran, extended lasso",
        "to 1, oblivious",
        coef(fastirls.m_regression, l1=2 * NOISE * (2 * N * np.log(D)) ** 0.5),
    ),
    "`cone_regression(repeat=False)`": (
        "Dalalyan and Chen",
        "constant, adaptive",
        coef(baselines.cone_regression, repeat=False),
    ),
    "`trimmed_product_regression`": (
        "Chen, Caramanis and Mannor",
        "1 / sqrt(d), adaptive",
        told(baselines.trimmed_product_regression, n_nonzero=N_NONZERO),
    ),
    "`influence_subsampling`": (
        "McWilliams and others",
        "1 / sqrt(d), oblivious",
        coef(baselines.influence_subsampling, n_rows=N // 4),
    ),
    "`torrent`": ("Bhatia, Jain and Kar", "constant, adaptive", told(fastirls.torrent)),
    "`crr`": ("Bhatia and others", "constant, oblivious", told(fastirls.crr)),
    "`irls`": ("the thesis", "", coef(fastirls.irls)),
    "`robust_sparse_regression`": ("ours", "", coef(fastirls.robust_sparse_regression)),
    "`robust_regression`": ("ours", "", coef(fastirls.robust_regression)),
    "`list_regression`": (
        "ours, in Charikar and others' setting",
        "",
        lambda X, y, share: [fit.coef for fit in fastirls.list_regression(X, y, min_share=0.1)],
    ),
}

# Each has the error that the slides quote, its most columns, and the estimator.
KNOWN = partial(fastirls.robust_mean, covariance=1.0)
MEANS = {
    "`coordinate_median`": ("eps sqrt(d)", np.inf, baselines.coordinate_median),
    "`geometric_median`": ("eps sqrt(d)", np.inf, fastirls.geometric_median),
    "`pruned_mean`": ("eps sqrt(d)", np.inf, baselines.pruned_mean),
    "`tukey_median`": ("eps", 10, baselines.tukey_median),
    "`tournament_mean`": ("eps", 6, baselines.tournament_mean),
    "`agnostic_mean` (Lai and others)": ("eps sqrt(log d)", np.inf, baselines.agnostic_mean),
    **{
        f'`method="{method}"`{source}': ("eps sqrt(log(1 / eps))", np.inf, partial(KNOWN, method=method))
        for method, source in [
            ("filter", " (Diakonikolas and others)"),
            ("que", " (Dong, Hopkins and Li)"),
            ("subgradient", " (the slides)"),
            ("softmax", " (the slides)"),
        ]
    },
    "`robust_mean(X, covariance=1)`": ("", np.inf, KNOWN),
    "`robust_mean(X)`": ("", np.inf, fastirls.robust_mean),
}


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def duration(seconds):
    return f"{seconds:.1f} s" if seconds >= 1 else f"{float(f'{1000 * seconds:.2g}'):g} ms"


def attacked(adversary, share, seed):
    """As `make_regression`, which stops at half of the rows. The true and the fake model have length 1."""
    X, _, truth, _ = make_regression(N, D, n_nonzero=N_NONZERO, contamination=0, rng=seed)
    rng = np.random.default_rng([seed, 1])
    truth /= np.linalg.norm(truth)
    y = X @ truth
    lies = y + 3 * rng.standard_normal(N) if adversary == "oblivious" else X @ rng.permutation(truth)
    order = np.argsort(-np.abs(lies - y)) if adversary == "fully adaptive" else rng.permutation(N)
    bad = order[: round(share * N)]
    y[bad] = lies[bad]
    return X, y + NOISE * rng.standard_normal(N), truth


def relative_error(solver, adversary, share, seed):
    X, y, truth = attacked(adversary, share, seed)
    return np.linalg.norm(nearest(solver(X, y, share), truth[None]) - truth)


def tolerated(solver, adversary):
    """The last share before the first that fails on two tables of three."""
    last = "under 1%"
    for share in SHARES:
        fails = [relative_error(solver, adversary, share, seed) > 0.1 for seed in range(2)]
        if fails[0] if fails[0] == fails[1] else relative_error(solver, adversary, share, 2) > 0.1:
            break
        last = f"{share:.0%}"
    return last


def regressions():
    yield "Method", "Source", "Quoted share", *map(str.capitalize, ADVERSARIES), "Time"
    X, y, _ = attacked("oblivious", 0.02, 0)
    for name, (source, quoted, solver) in REGRESSIONS.items():
        shares = [tolerated(solver, adversary) for adversary in ADVERSARIES]
        yield name, source, quoted, *shares, duration(min(timed(solver, X, y, 0.02)[1] for _ in range(3)))


def means():
    yield "Method", "Quoted error", *(f"d = {d}" for d in DIMENSIONS), "Time, d = 3", "Time, d = 400"
    problems = {
        d: [make_location(10_000, d, contamination=0.1, attack=attack) for attack in ("shell", "shift", "far")]
        for d in DIMENSIONS
    }
    best = [max(np.linalg.norm(X[good].mean(0) - mean) for X, mean, good in each) for each in problems.values()]
    yield "The inliers' mean", "", *(f"{error:.2f}" for error in best), "", ""
    for name, (quoted, most_columns, estimator) in MEANS.items():
        errors, times = dict.fromkeys(DIMENSIONS, "refuses"), dict.fromkeys(DIMENSIONS, "")
        for d in (d for d in DIMENSIONS if d <= most_columns):
            runs = [(*timed(estimator, X), mean) for X, mean, _ in problems[d]]
            errors[d] = f"{max(np.linalg.norm(fit.mean - mean) for fit, _, mean in runs):.2f}"
            times[d] = duration(np.median([seconds for _, seconds, _ in runs]))
        yield name, quoted, *errors.values(), times[3], times[400]


def n_found(listed, models):
    return int(np.sum(np.linalg.norm(nearest(listed, models) - models, axis=1) < 0.1))


def reach():
    dimensions = 3, 6, 10, 20, 50
    yield "Shares", *(f"d = {d}" for d in dimensions)
    for shares in (0.3, 0.3, 0.3), (0.3,), (0.15,):
        tables = [[regimes(5000, d, shares, seed) for seed in range(5)] for d in dimensions]
        found = [sum(n_found(listed_params(X, y), models) == len(shares) for X, y, models in each) for each in tables]
        yield " + ".join(f"{share:.0%}" for share in shares), *found


def ransac():
    yield "Method", "Models found", "Time"
    X, y, models = regimes(1_000_000, 3)
    for name, lister in ({"list_regression": listed_params} | PEERS).items():
        lister(X[:3000], y[:3000])  # compiles
        listed, seconds = timed(lister, X, y)
        yield name, f"{n_found(listed, models)} of 3", duration(seconds)


def draw():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 10, (2, 1500))
    y[:900] = np.choose(np.arange(900) % 3, [1 + 0.8 * x[:900], 9 - 0.5 * x[:900], 3]) + rng.normal(0, 0.1, 900)
    points = rng.uniform(-15, 15, (1500, 2))
    points[:1200] = np.tile([[-6, 0], [4, 7], [6, -6]], (400, 1)) + rng.standard_normal((1200, 2))
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    fastirls.plot.models(fastirls.list_regression(x, y, min_share=0.15), x, y, ax=axes[0])
    fastirls.plot.groups(fastirls.list_mean(points, min_share=0.2), points, ax=axes[1])
    figure.savefig(DOCS / "images" / "lists.png", dpi=80)


def write(page, name, rows, is_timed):
    """Replace what stands between the page's two marks for this table."""
    header, *body = zip(*(each for each in zip(*rows, strict=True) if is_timed or "Time" not in each[0]), strict=True)
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *body)]
    if any(cell.startswith("Time") for cell in header):
        lines += ["", f"Timed on {os.cpu_count()} cores ({platform.machine()})."]
    text = "\n".join(["", "", *lines, "", ""])
    print(text, flush=True)
    marks = rf"(?s)(?<=<!-- {name} -->).*?(?=<!-- end -->)"
    (DOCS / page).write_text(re.sub(marks, lambda _: text, (DOCS / page).read_text("utf-8")), "utf-8")


def main(arguments):
    names = [each for each in arguments if each != "--untimed"]
    warnings.simplefilter("ignore")  # the tables push each method until it breaks
    for table, page in (regressions, "prior_work"), (means, "prior_work"), (reach, "lists"), (ransac, "lists"):
        if table.__name__ in names or not names:
            write(f"{page}.md", table.__name__, table(), names == arguments)
    if "picture" in names or not names:
        draw()


if __name__ == "__main__":
    main(sys.argv[1:])
