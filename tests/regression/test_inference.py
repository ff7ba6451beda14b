import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastirls
from fastirls import _stackloss

from ..helpers import TRUTH, planted

SOLVERS = ["robust_regression", "m_regression", "mm_regression", "lts_regression", "quantile_regression"]


def test_least_squares_equals_statsmodels():
    X, y, _ = planted(30, noise=3, share=0)
    ours, theirs = fastirls.least_squares(X, y), sm.OLS(y, sm.add_constant(X)).fit()
    assert_allclose(ours.stderr, theirs.bse)
    assert_allclose(ours.pvalues, theirs.pvalues)
    assert_allclose(ours.conf_int(0.9), theirs.conf_int(0.1))
    assert_allclose(ours.predict_interval(X), theirs.get_prediction().conf_int(obs=True))


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize(("n", "share"), [(25, 0), (200, 0), (40, 0.1), (200, 0.2)])
@pytest.mark.filterwarnings("ignore:the fit is ambiguous")  # as a few of the small tables are
def test_intervals_cover(name, n, share):
    """The truth, and new rows that are not outliers. Each share has a Monte Carlo error of about 0.006."""
    covered = []
    for seed in range(400):
        X, y, bad = planted(n + 20, share=share, seed=seed)
        if name in ("m_regression", "quantile_regression"):  # outliers on one side shift their intercepts
            y = np.where(bad & (np.arange(n + 20) % 2 == 0), 2 * (TRUTH[0] + X @ TRUTH[1:]) - y, y)
        fit = getattr(fastirls, name)(X[:n], y[:n])
        new = n + np.flatnonzero(~bad[n:])
        pairs = (fit.conf_int(), TRUTH), (fit.predict_interval(X[new]), y[new])
        covered.append([np.mean((ends[:, 0] <= value) & (value <= ends[:, 1])) for ends, value in pairs])
    of_params, of_responses = np.mean(covered, 0)
    assert min(of_params, of_responses) >= (0.92 if n == 25 else 0.93)
    if share == 0 or name == "robust_regression":
        assert max(of_params, of_responses) <= 0.975
    else:  # outliers inflate the classical methods' scales, and so their prediction intervals
        assert of_params <= 0.99


@pytest.mark.parametrize("name", ["least_squares", *SOLVERS[:3]])
def test_weights_give_the_standard_errors_of_repeated_rows(name):
    X, y, _ = planted(share=0.1)
    counts, solver = np.arange(200) % 3, getattr(fastirls, name)
    repeated = solver(X.repeat(counts, 0), y.repeat(counts))
    assert_allclose(solver(X, y, sample_weight=counts).stderr, repeated.stderr, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "why"),
    [
        ("least_squares", {"l1": 1}, "penalt"),
        ("glm", {"family": "gaussian", "l2": 1}, "penalt"),
        ("torrent", {}, "trim"),
    ],
)
def test_a_fit_without_errors_shows_its_estimates_and_says_why(name, options, why):
    X, y, _ = planted(share=0)
    solver = getattr(fastirls, name)
    table = pd.DataFrame(X, columns=["a", "b", "dose"])
    for fit in (
        solver(table, y, **options),
        fastirls.fit_formula("y ~ a + b + dose", table.assign(y=y), solver=solver, **options),
    ):
        with pytest.raises(ValueError, match=why):
            _ = fit.stderr
        summary = fit.summary()
        assert why in str(summary) and why in summary._repr_html_() and "200 rows" in str(summary)
        assert summary.table[-1] == ["dose", f"{fit.coef[-1]:.5g}"]
        frame = fit.to_frame()
        assert frame.pop("estimate").to_dict() == dict(zip(fit.names, fit.params, strict=True))
        assert frame.isna().all(axis=None) and why in frame.attrs["note"]


def test_a_penalised_batch_shows_its_estimates():
    X, y, _ = planted(share=0)
    frame = fastirls.fit_columns(X, np.c_[y, -y], solver=fastirls.least_squares, l1=1).to_frame()
    assert_allclose(frame["x0"], np.array([1, -1]) * fastirls.least_squares(X, y, l1=1).coef[0])
    assert frame["x0_stderr"].isna().all()


def test_the_tables_of_an_mm_fit_show_the_errors_that_its_tests_use():
    fit = fastirls.mm_regression(_stackloss.X, _stackloss.y)
    frame = fit.to_frame()
    assert_allclose(frame.statistic, frame.estimate / frame.stderr)
    assert_allclose(frame.pvalue, fit.pvalues)
    assert (frame.stderr >= fit.stderr).all() and (frame.stderr > 1.05 * fit.stderr).any()
    printed = np.array([row[1:4] for row in fit.summary().table[1:]], float)
    assert_allclose(printed, frame[["estimate", "stderr", "statistic"]], rtol=0.005)


def test_names_stay_text_in_a_summary():
    X, y, _ = planted()
    summary = fastirls.robust_regression(pd.DataFrame(X, columns=["<b>", "a\nb", "c"]), y).summary()
    assert "&lt;b&gt;" in summary._repr_html_() and "<b>" not in summary._repr_html_()
    assert "a\\nb" in str(summary) and "200 rows, 40 outliers" in str(summary)
