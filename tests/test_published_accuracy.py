"""A quick part of the accuracy suite is no worse than the manual says. One fit may differ on another processor."""

import re

import numpy as np
import pytest

from benchmarks.accuracy import breakdown, clusters, efficiency, public_tables
from fastirls import robust_regression

from .helpers import ROOT

PAGE = (ROOT / "docs" / "accuracy.md").read_text()


def published(section, *first_cells):
    """The leading number of each further cell, in the row that begins so."""
    text = PAGE.split(f"## {section}\n")[1].split("\n## ")[0]
    start = "| " + " | ".join(map(str, first_cells)) + " |"
    (row,) = (line for line in text.splitlines() if line.startswith(start))
    return [float(number) for number in re.findall(r"\| ([\d.]+)", row[len(start) - 1 :])]


@pytest.mark.parametrize(
    "setting", [breakdown.Setting(1000, 10, 0.45, 0.1), breakdown.Setting(200, 3, 0.45, 0.1)], ids=str
)
def test_breakdown(setting):
    tallies = breakdown.tally(
        robust_regression, breakdown.SINGLE | breakdown.PAIRS, setting, breakdown.SETTINGS[setting]
    )
    single, pairs = published("Breakdown", setting)[:2]
    assert breakdown.total(list(tallies.values())).wrong <= single + pairs + 1


@pytest.mark.parametrize("cluster", clusters.CLUSTERS[:4], ids=str)
def test_far_clusters(cluster):
    captured = sum(clusters.n_captured(robust_regression, cluster, share, 20) for share in clusters.SHARES)
    assert captured <= sum(published("Far clusters", f"{cluster[0]:,} x {cluster[1]}", *cluster[2:])) + 1


@pytest.mark.parametrize("n, d", [(50, 5), (1000, 10)])
def test_gaussian_efficiency(n, d):
    n_fits, percent = published("Efficiency", "Gaussian", f"{n:,} x {d}")[:2]
    found = efficiency.efficiency(robust_regression, "Gaussian", n, d, int(n_fits)).efficiency
    assert found >= max(percent / 100 - 0.002, 0.98)


@pytest.mark.slow
@pytest.mark.parametrize("section, large", [("Public tables", False), ("Large tables", True)])
def test_public_tables(section, large):
    models = public_tables.LARGE_MODELS[::3] if large else public_tables.MODELS
    most_rows = public_tables.LARGE if large else public_tables.SMALL
    measures = [public_tables.measure(robust_regression, model, 0, most_rows)[0] for model in models]
    for name, limit in public_tables.LIMITS.items():
        n_failed = np.count_nonzero([values[name] > limit for values in measures])
        assert n_failed <= published(section, name)[2] + (not large), name
