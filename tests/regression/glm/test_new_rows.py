"""What a fit was given is needed again."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.model_selection import KFold, cross_val_score

import fastirls as fi
from fastirls.sklearn import GLM

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.standard_normal(200), "n": rng.integers(5, 300, 200), "g": np.arange(200) % 2})
DATA["claims"] = rng.poisson(DATA.n * np.exp(DATA.x / 2 - 2))
DATA["hits"] = rng.binomial(DATA.n, 1 / (1 + np.exp(-DATA.x)))
X = DATA[["x"]]
POISSON = {"family": "poisson", "offset": np.log(DATA.n)}


def test_an_offset_is_needed_again():
    fit = fi.glm(X, DATA.claims, **POISSON)
    model = GLM(family="poisson").fit(X, DATA.claims, offset=POISSON["offset"])
    groups = fi.fit_groups(X, DATA.claims, DATA.g, solver=fi.glm, **POISSON)
    formula = fi.fit_formula("claims ~ x", DATA, solver=fi.glm, **POISSON)
    predictors = [fit.predict, model.predict, formula.predict, lambda X, **more: groups.predict(X, DATA.g, **more)]
    for method in *predictors, fit.mean_interval, fit.predict_interval, lambda X: model.score(X, DATA.claims):
        with pytest.raises(ValueError, match="the fit had an offset"):
            method(X)
    for predict in predictors:
        assert predict(X, offset=POISSON["offset"]).sum() == pytest.approx(DATA.claims.sum())
        assert predict(X, offset=0) @ DATA.n == pytest.approx(DATA.claims.sum())


def test_trials_turn_probabilities_into_successes():
    fit = fi.fit_formula("hits ~ x", DATA, solver=fi.glm, family="binomial", trials="n")
    assert fit.predict(X) @ DATA.n == pytest.approx(DATA.hits.sum())
    assert_allclose(fit.mean_interval(X, trials=DATA.n), fit.mean_interval(X) * DATA[["n"]].to_numpy())
    assert_allclose(fit.predict_interval(DATA), fit.predict_interval(X, trials=DATA.n))
    model = GLM(family="binomial").fit(X, DATA.hits, trials=DATA.n)
    assert_allclose(model.predict(X, trials=DATA.n), fit.predict(X, trials=DATA.n))
    for method in fit.predict_interval, model.predict, lambda X: model.score(X, DATA.hits):
        with pytest.raises(ValueError, match="the fit had trials"):
            method(X)


@pytest.mark.parametrize(
    ("family", "y", "given"),
    [("poisson", "claims", {"offset": np.log(DATA.n)}), ("binomial", "hits", {"trials": DATA.n})],
)
def test_scikit_learn_routes_them_to_each_fold(family, y, given):
    with config_context(enable_metadata_routing=True):
        request = dict.fromkeys(given, True)
        model = GLM(family=family).set_fit_request(**request).set_score_request(**request)
        assert cross_val_score(model, X, DATA[y], cv=KFold(3), params=given).min() > 0.85


@pytest.mark.parametrize("solver", [fi.glm, fi.robust_glm])
def test_proportions_weighted_by_their_trials_are_the_successes(solver):
    options = {"family": "binomial", "cov_type": "HC1"}
    fit = solver(X, DATA.hits / DATA.n, sample_weight=DATA.n, **options)
    expected = solver(X, DATA.hits, trials=DATA.n, **options)
    for name in "params", "stderr", "aic", "deviance", "n_obs":
        assert_allclose(getattr(fit, name), getattr(expected, name))
