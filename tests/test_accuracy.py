"""The accuracy suite's measures, on solvers whose answers are known."""

import numpy as np
import pytest

import fastirls
from benchmarks.accuracy import (
    breakdown,
    coverage,
    curves,
    designs,
    efficiency,
    errors,
    lasso,
    measurements,
    multivariate,
    public_tables,
)
from benchmarks.accuracy.__main__ import main


def test_breakdown_counts_wrong_answers():
    setting = breakdown.Setting(200, 3, 0.2, 0.1)
    attacks = {"shift": breakdown.SINGLE["shift"]}
    assert breakdown.tally(fastirls.least_squares, attacks, setting, 3)["shift"][:3] == (3, 3, 3)
    assert breakdown.tally(fastirls.robust_regression, attacks, setting, 3)["shift"][:3] == (3, 0, 0)


def test_least_squares_is_fully_efficient_and_covers():
    assert efficiency.efficiency(fastirls.least_squares, "Gaussian", 50, 3, 5).efficiency == pytest.approx(1)
    found = coverage.coverage(fastirls.least_squares, "Gaussian", "none", 40, 3, 200)
    assert (found.slopes, found.predictions) == pytest.approx((0.95, 0.95), abs=0.025)
    assert found.calibration == pytest.approx(1, abs=0.1)


def test_clustered_errors_cover_until_they_are_switched_off():
    def unclustered(X, y, clusters):
        return fastirls.least_squares(X, y)

    assert errors.coverage(fastirls.least_squares, "50 clusters", 0, 100) == pytest.approx(0.94, abs=0.03)
    assert errors.coverage(unclustered, "50 clusters", 0, 100) < 0.85


def test_a_solver_without_intervals_is_counted_as_such():
    found = coverage.coverage(lambda X, y: fastirls.least_squares(X, y, l1=1.0), "Gaussian", "none", 40, 3, 2)
    assert found.refused == 1 and np.isnan(found.slopes)


def test_least_squares_follows_every_far_row():
    assert designs.behaviour(fastirls.least_squares, "one valid far row in 40", 2).lost == 0
    assert designs.behaviour(fastirls.least_squares, "one corrupt far row in 40", 2).lost == 1


@pytest.mark.slow
def test_least_squares_is_the_reference_on_a_public_table():
    values, messages = public_tables.measure(fastirls.least_squares, "datasets trees Volume ~ Girth + Height", 3)
    assert values["error"] == pytest.approx(1) and values["error with y times 100"] > 10 and not messages


def test_the_command_prints_markdown(capsys):
    main(["efficiency", "--quick", "--solver", "least_squares"])
    assert "| Gaussian | 50 x 5 | 40 | 100.0% |" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main(["speed"])


def test_the_measures_of_a_table_and_of_components():
    X = np.random.default_rng(0).standard_normal((300, 3)) * [3, 2, 1]
    assert multivariate.on_table(fastirls.robust_covariance, X, "shifted 5 SD") == pytest.approx((1, 0, 0, False))
    assert multivariate.lost_variance(np.eye(3)[1:2], X) == pytest.approx(1 - 4 / 9, abs=0.1)


def test_the_measures_of_curves_paths_and_cells():
    assert curves.on_table("datasets Loblolly") == ["Loblolly", 84, "0.00", 0, "0.00", 0]
    assert not curves.failure("decay", "shift", 0)
    assert lasso.under_attack("rare dummy", 200) == pytest.approx(1, abs=0.15)
    assert measurements.cells("MASS crabs")[2:] == ["100%", "100%", "0%"]
