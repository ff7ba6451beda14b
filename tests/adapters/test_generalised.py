import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.multiclass import OneVsRestClassifier

from fastirls.sklearn import GLM, RobustGLM, RobustLogisticRegression

from ..regression.glm.common import TRUTH, table


def test_the_penalty_is_scikit_learns_times_n():
    X, y = table("poisson")
    expected = PoissonRegressor(alpha=0.5, tol=1e-10, solver="newton-cholesky").fit(X, y)
    assert_allclose(GLM(family="poisson", l2=0.5 * 300).fit(X, y).predict(X), expected.predict(X), rtol=1e-7)


def test_a_robust_regressor_with_an_offset():
    X, y = table("poisson", 1000)
    y[:200] = 9999
    frame = pd.DataFrame(X[:, 1:], columns=["a", "b"])
    model = RobustGLM().fit(frame, y, offset=TRUTH[1] * X[:, 0])
    assert_allclose(model.predict(frame, offset=TRUTH[1] * X[:, 0]), np.exp(TRUTH[0] + X @ TRUTH[1:]), rtol=0.2)
    assert model.outliers_.sum() == 200 and model.result_.names == ("intercept", "a", "b")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_classifier_ignores_a_mislabelled_cluster(n_classes):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1500, 3))
    chances = softmax(1.5 * X[:, :n_classes], axis=1)
    y = np.array(list("abc"))[(rng.random((1500, 1)) > chances.cumsum(axis=1)).sum(axis=1)]
    X[:200], y[:200] = 0.3 * X[:200] + [7, 0, -7], "b"
    with pytest.warns(UserWarning, match="distinct group"):
        model = RobustLogisticRegression().fit(X, y)
    clean = OneVsRestClassifier(LogisticRegression(C=1e9))
    clean.fit(X[200:], y[200:])
    assert_allclose(model.predict_proba(X[200:]), clean.predict_proba(X[200:]), atol=0.05)
    assert model.outliers_[:200].all() and model.outliers_[200:].mean() < 0.02


@pytest.mark.filterwarnings("ignore:separation")
def test_a_class_between_others_keeps_its_neighbours():
    X, y = make_blobs(1500, centers=5, cluster_std=2.5, random_state=1)
    model, plain = RobustLogisticRegression().fit(X, y), OneVsRestClassifier(LogisticRegression(C=1e9)).fit(X, y)
    assert np.mean(model.predict(X) == plain.predict(X)) > 0.98


@pytest.mark.filterwarnings("ignore:the fit rejects a distinct group")
@pytest.mark.parametrize("class_weight", [None, "balanced", {"yes": 5}])
def test_the_classifier_takes_a_penalty_and_class_weights(class_weight):
    X, y = table("binomial", 600)
    y = np.where(y, "yes", "no")
    expected = LogisticRegression(C=0.1, class_weight=class_weight, tol=1e-10).fit(X[60:], y[60:])
    X[:60] = [8, -6, 3] + 0.3 * X[:60]
    y[:60] = "no"
    model = RobustLogisticRegression(l2=10, class_weight=class_weight).fit(X, y)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("kind", [RobustGLM, RobustLogisticRegression])
def test_an_estimator_that_was_stored_without_the_later_options_works(kind):
    X, y = table("poisson" if kind is RobustGLM else "binomial")
    model = kind().fit(X, y)
    for name in "contamination", "l1", "l2", "class_weight":
        vars(model).pop(name, None)
    model = pickle.loads(pickle.dumps(model))
    assert model.get_params() == kind().get_params() and repr(model) == f"{kind.__name__}()"
    assert_allclose(model.predict(X), clone(model).fit(X, y).predict(X))
