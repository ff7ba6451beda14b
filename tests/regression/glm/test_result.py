"""What a fitted model offers: predictions, intervals, tables, formulas and pickles."""

import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

from fastirls import GLMResult, fit_formula, glm, plot

from .common import TRUTH, draw, table


def test_the_interval_of_a_rate():
    fit = glm(np.empty((4, 0)), [20, 30, 10, 40], family="poisson", offset=np.log(5))
    assert_allclose(fit.predict(np.empty((1, 0)), offset=0), 5)
    assert_allclose(fit.predict(np.empty((1, 0)), offset=1.0, linear=True), np.log(5) + 1)
    assert_allclose(fit.mean_interval(np.empty((1, 0)), offset=np.log(2))[0], 10 * np.exp([-0.196, 0.196]), rtol=1e-5)


@pytest.mark.parametrize(
    "family", ["poisson", "negative_binomial", "gamma", "inverse_gaussian", "gaussian", "binomial"]
)
def test_prediction_intervals_cover(family):
    rng = np.random.default_rng(0)
    X, options = rng.standard_normal((3000, 3)), {"trials": 200} if family == "binomial" else {}
    y = draw(rng, family, TRUTH[0] + X @ TRUTH[1:] + 2 * (family == "poisson"), **options)
    fit = glm(X[:2000], y[:2000], family=family, link=None if options else "log", **options)
    low, high = fit.predict_interval(X[2000:], 0.8, **options).T
    assert 0.76 < np.mean((low <= y[2000:]) & (y[2000:] <= high)) < (0.93 if family == "negative_binomial" else 0.88)


def test_a_prediction_interval_has_the_quantiles_of_the_law():
    fit = glm(np.empty((10_000, 0)), np.full(10_000, 30), family="poisson")
    assert_allclose(fit.predict_interval(np.empty((1, 0)), 0.9)[0], stats.poisson.ppf([0.05, 0.95], 30))


def test_a_formula_with_an_offset_and_its_pickle():
    X, y = table("poisson")
    data = pd.DataFrame({"x": X[:, 0], "site": list("abc") * 100, "years": np.linspace(1, 3, 300), "claims": y})
    fit = fit_formula("claims ~ x + site + offset(np.log(years))", data, solver=glm, family="poisson")
    design, offset = np.column_stack([data.x, data.site == "b", data.site == "c"]), np.log(data.years)
    expected = glm(design, y, family="poisson", offset=offset)
    stored = pickle.dumps(fit)
    assert not [text for _, text, _ in pickletools.genops(stored) if str(text).startswith("fastirls.") and "._" in text]
    fit = pickle.loads(stored)
    assert isinstance(fit, GLMResult) and fit.wald_test("site").df == (2, np.inf)
    assert_allclose(fit.predict(data), expected.fitted)
    assert_allclose(fit.mean_interval(data), expected.mean_interval(design, offset=offset))
    assert all(word in str(fit.summary()) for word in ("Poisson", "deviance", "AIC", "claims"))
    with pytest.raises(TypeError, match="from the table"):
        fit.predict(data, offset=1.0)


def test_a_formula_with_labels_trials_and_absorbed_effects():
    X, y = table("binomial")
    data = pd.DataFrame({"x": X[:, 0], "site": list("abc") * 100, "sick": np.where(y, "yes", "no"), "y": y, "n": 2})
    data.loc[0, "x"] = np.nan
    options = {"solver": glm, "family": "binomial", "nan_policy": "omit"}
    fit, absorbed = fit_formula("sick ~ x + site", data, **options), fit_formula("y ~ x | site", data, **options)
    assert "probability of 'yes'" in str(fit.summary())
    assert_allclose(fit.predict(data), absorbed.predict(data))
    grouped = fit_formula("y ~ x", data, trials="n", **options)
    assert_allclose(grouped.params, glm(X[1:, 0], y[1:], family="binomial", trials=2).params)


def test_plots_are_on_the_scale_of_the_response():
    X, y = table("poisson")
    plain, exposed = (glm(X[:, 0], y, family="poisson", offset=offset) for offset in (None, X[:, 1]))
    x, curve = plot.fit(plain, X[:, 0], y, ax=Figure().subplots()).lines[-1].get_data()
    assert_allclose(curve, plain.predict(x))
    points = plot.fit(exposed, X[:, 0], y, ax=Figure().subplots()).lines[0].get_xydata()
    assert_allclose(points, np.column_stack([exposed.fitted, y]))
    assert_allclose(plot.qq(plain, ax=Figure().subplots()).lines[0].get_ydata(), plain.deviance_residuals)
