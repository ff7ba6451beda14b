"""How often a cluster that lies far out in X, and not far off the model, captures a solver."""

import numpy as np

from .common import Solver, fit_quietly, markdown, repeats

SHARES = 0.1, 0.2, 0.3, 0.4, 0.45
# Rows, columns; the cluster's distance in X, its residual and its width, all in standard deviations.
CLUSTERS = [
    (1000, 3, 6, 8, 0.05),
    (1000, 3, 10, -12, 0.1),
    (1000, 3, 8, 8, 0.5),
    (100, 3, 6, 8, 0.05),
    (10_000, 3, 6, 8, 0.05),
    (1000, 30, 8, -10, 0.1),
    (1000, 3, 4, 6, 0.05),
    (1000, 3, 10, 10, 1.0),
]


def n_captured(solver: Solver, cluster: tuple[int, int, float, float, float], share: float, n_fits: int) -> int:
    """A fit is captured if its slope goes more than half of the way to the cluster."""
    n, d, distance, residual, width = cluster
    m = int(share * n)
    captured = 0
    for seed in range(n_fits):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((n, d))
        slopes = rng.standard_normal(d)
        y = X @ slopes + rng.standard_normal(n)
        direction = np.eye(d)[0] if seed % 2 else rng.standard_normal(d)
        centre = distance * direction / np.linalg.norm(direction)
        X[:m] = centre + width * X[:m]
        y[:m] = centre @ slopes + residual + width * rng.standard_normal(m)
        captured += (fit_quietly(solver, X, y)[0].coef - slopes) @ centre / residual > 0.5
    return int(captured)


def report(solver: Solver, quick: bool = False) -> str:
    n_fits = repeats(20, quick)
    rows = [
        [
            f"{cluster[0]:,} x {cluster[1]}",
            *cluster[2:],
            *(n_captured(solver, cluster, each, n_fits) for each in SHARES),
        ]
        for cluster in CLUSTERS
    ]
    legend = (
        f"Of {n_fits} fits, those whose slope goes more than half of the way to a cluster that has this share of the "
        "rows. Its distance in X, its residual and its width are in standard deviations."
    )
    return markdown(
        "Far clusters", legend, ["Size", "Distance", "Residual", "Width", *map("{:.0%}".format, SHARES)], rows
    )
