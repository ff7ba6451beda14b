import inspect

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler
from sklearn.utils.estimator_checks import check_estimator

import fastirls
import fastirls.sklearn as adapters

from ..helpers import TRUTH, planted

NEED_MORE_ROWS = adapters.RobustCovariance, adapters.RobustEnvelope, adapters.RobustSparseRegressor
every_estimator = pytest.mark.parametrize("kind", [getattr(adapters, name) for name in adapters.__all__])


@every_estimator
@pytest.mark.filterwarnings("ignore")  # the checks feed it exact fits and collinear columns
def test_scikit_learns_checks(kind):
    failed = [check for check in check_estimator(kind(), on_fail=None) if check["status"] == "failed"]
    if kind in NEED_MORE_ROWS:  # than the checks of weights have, so they refuse; the next test stands in
        failed = [
            c for c in failed if "weight_equivalence" not in c["check_name"] or type(c["exception"]) is not ValueError
        ]
    assert [(check["check_name"], check["exception"]) for check in failed] == []


@every_estimator
@pytest.mark.filterwarnings("ignore::fastirls.ConvergenceWarning")
def test_weights_are_repeated_rows(kind):
    X, y, _ = planted(share=0.1)
    if kind is adapters.RobustLogisticRegression:
        y = y + 3 * np.random.default_rng(1).logistic(size=200) > 1
    elif kind is adapters.RobustGLM:
        y = np.random.default_rng(1).poisson(np.exp(1 + X[:, 0] / 2))
    counts = np.arange(200) % 4
    weighted = kind().fit(X, y, sample_weight=counts)
    repeated = kind().fit(X.repeat(counts, 0), y.repeat(counts))
    names = {"coef_", "intercept_", "location_", "covariance_", "components_"} & set(vars(weighted))
    assert names
    for name in names:
        assert_allclose(getattr(weighted, name), getattr(repeated, name), atol=1e-4, err_msg=name)


@every_estimator
def test_the_defaults_are_the_functions(kind):
    """A function with **options hands them on to another, which must then have the parameter."""
    handed_to = {adapters.RobustEnvelope: adapters.RobustCovariance._function, adapters.RobustPCA: fastirls.robust_pca}
    handed_to[adapters.RobustMean] = fastirls.robust_mean
    functions = handed_to.get(kind, kind._function), kind._function
    defaults = {name: each.default for f in functions for name, each in inspect.signature(f).parameters.items()}
    ours = kind().get_params()
    ours["rng"] = ours.pop("random_state")
    if kind is adapters.RobustLogisticRegression:
        del ours["class_weight"]  # which it applies itself
    if kind in (adapters.GLM, adapters.RobustGLM):
        del ours["family"]  # which the functions require
    if kind is adapters.RobustPCA:
        del ours["n_components"]
    assert ours == {name: defaults[name] for name in ours}


@pytest.mark.filterwarnings("ignore::fastirls.ConvergenceWarning")
def test_a_parallel_grid_search_finds_the_contamination():
    X, y, _ = planted(600, share=0.25)
    model, grid = make_pipeline(RobustScaler(), adapters.TorrentRegressor()), [0.05, 0.3]
    search = GridSearchCV(
        model, {"torrentregressor__contamination": grid}, scoring="neg_median_absolute_error", n_jobs=2
    )
    assert_allclose(search.fit(X, y).predict(np.eye(3)), TRUTH[0] + TRUTH[1:], atol=0.05)


@pytest.mark.parametrize("kind", [adapters.RobustRegressor, adapters.TorrentRegressor])
def test_several_targets_are_fitted_one_by_one(kind):
    X, y, bad = planted(share=0.15)
    Y = pd.DataFrame({"up": y, "down": 4 - 2 * y})
    model, singles = kind().fit(X, Y), [kind().fit(X, Y[name]) for name in Y]
    assert_allclose(model.coef_, [each.coef_ for each in singles], rtol=1e-6)
    assert_allclose(model.predict(X), np.transpose([each.predict(X) for each in singles]), atol=1e-6)
    assert model.outliers_[bad].all() and model.score(X[~bad], Y[~bad]) > 0.99


def test_column_names_reach_the_summary():
    X, y, _ = planted()
    model = adapters.MMRegressor(random_state=np.random.RandomState(1)).fit(pd.DataFrame(X, columns=list("pqr")), y)
    assert model.result_.names == ("intercept", "p", "q", "r")


def test_mahalanobis_distances_in_any_units():
    X = planted()[0]
    expected = np.einsum("ij,ij->i", (X - X.mean(0)) @ np.linalg.inv(np.cov(X.T)), X - X.mean(0))
    assert_allclose(adapters.RobustCovariance().fit(X := X * [1e-8, 1, 1e8]).mahalanobis(X), expected)


def test_masked_cells_are_refused_in_fit_and_afterwards():
    X, y, _ = planted()
    holed = np.ma.masked_where(np.arange(600).reshape(200, 3) == 16, X)
    regressor = adapters.RobustRegressor().fit(np.ma.array(X), y)
    locator = adapters.RobustCovariance().fit(X)
    for call in regressor.predict, locator.mahalanobis, locator.fit, lambda cells: regressor.fit(cells, y):
        with pytest.raises(ValueError, match="X has a masked cell in row 5"):
            call(holed)
    with pytest.raises(ValueError, match="y has a masked cell in row 5"):
        regressor.fit(X, holed[:, 1])


def test_a_transformers_fresh_index_is_no_disagreement():
    X, y, _ = planted()
    y = pd.Series(y, index=np.arange(200)[::-1])
    model = make_pipeline(RobustScaler(), adapters.RobustRegressor()).set_output(transform="pandas")
    model.fit(X, y, robustregressor__sample_weight=0 * y + 1)
    assert_allclose(model.predict(np.eye(3)), TRUTH[0] + TRUTH[1:], atol=0.05)
    with pytest.raises(ValueError, match="indexes of X and y disagree"):
        model.fit(pd.DataFrame(X, index=np.arange(1, 201)), y)


@pytest.mark.parametrize("name", ["RobustRegressor", "MRegressor", "GLM", "RobustLogisticRegression"])
def test_a_one_hot_encoding_with_all_its_levels_draws_no_warning(name):
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 3, 300)
    X = np.c_[rng.standard_normal(300), np.eye(4)[levels]]  # the last level is not in this fold
    y = X[:, 0] + levels / 2 + rng.standard_normal(300)
    y = y > 0 if "Logistic" in name else y
    model = getattr(fastirls.sklearn, name)()
    assert model.fit(X, y).score(X, y) > 0.4 and np.isfinite(model.predict(np.eye(5))).all()
    with pytest.warns(UserWarning, match="collinear"):
        model.fit(np.c_[X, 2 * X[:, 0]], y)
