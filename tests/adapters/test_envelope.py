"""The scikit-learn estimators of scatter, against the ones that they stand in for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import EllipticEnvelope, EmpiricalCovariance
from sklearn.decomposition import PCA

from fastirls import mcd_covariance
from fastirls.sklearn import RobustCovariance, RobustEnvelope, RobustPCA

CLEAN = np.random.default_rng(0).standard_normal((400, 3)) * [5, 2, 1]
X = np.vstack([CLEAN[:20] + 40, CLEAN[20:]])


def test_the_envelope_takes_the_parameters_of_scikit_learns_and_flags_its_share():
    theirs = EllipticEnvelope(contamination=0.05, random_state=0)
    ours = RobustEnvelope(**theirs.get_params())
    assert_array_equal(ours.fit_predict(X), theirs.fit_predict(X))
    assert_allclose(ours.decision_function(X), -ours.dist_ - ours.offset_)
    assert ours.score(X, np.where(np.arange(400) < 20, -1, 1)) == 1


def test_an_automatic_envelope_flags_no_clean_row():
    assert (RobustEnvelope(contamination="auto").fit_predict(CLEAN) == 1).all()
    assert_array_equal(np.flatnonzero(RobustEnvelope(contamination="auto").fit_predict(X) < 0), np.arange(20))


@pytest.mark.filterwarnings("ignore:.*hyperplane")
def test_a_row_off_a_singular_fit_is_the_most_anomalous():
    envelope = RobustEnvelope().fit(CLEAN * [1, 1, 0])
    new = [[0, 0, 0], [100, 0, 0], [0, 0, 1]]
    assert_array_equal(envelope.predict(new), [1, -1, -1])
    assert envelope.mahalanobis(new)[2] == np.inf and envelope.score_samples(new)[2] == -1e300


def test_the_covariance_has_the_methods_of_scikit_learns():
    ours = RobustCovariance().fit(X)
    theirs = EmpiricalCovariance().fit(X[20:])
    assert_array_equal(ours.support_, np.arange(400) >= 20)
    assert_allclose(ours.dist_ * 380 / 379, theirs.mahalanobis(X))
    assert_allclose(ours.score(CLEAN), theirs.score(CLEAN), atol=1e-3)
    assert_allclose(ours.precision_ @ ours.covariance_, np.eye(3), atol=1e-12)
    assert ours.error_norm(theirs.covariance_) < 0.01


def test_a_support_fraction_chooses_the_mcd():
    fit = RobustCovariance(support_fraction=0.75).fit(X)
    assert_allclose(fit.covariance_, mcd_covariance(X, contamination=0.25).covariance)
    assert fit.raw_support_.sum() == 300
    assert_allclose(fit.raw_location_, X[fit.raw_support_].mean(0))


def test_a_covariance_about_zero():
    fit = RobustCovariance(assume_centered=True).fit(X + 1)
    assert_allclose(fit.covariance_, (X[20:] + 1).T @ (X[20:] + 1) / 379.5)
    assert not fit.location_.any() and fit.dist_.shape == (400,)


@pytest.mark.parametrize("whiten", [False, True])
def test_the_transformer_is_the_pca_of_the_valid_rows(whiten):
    ours = RobustPCA(2, whiten=whiten).fit(X)
    theirs = PCA(2, whiten=whiten).fit(X[20:])
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-9)
    assert_allclose(ours.inverse_transform(np.eye(2)), theirs.inverse_transform(np.eye(2)))
    assert list(ours.get_feature_names_out()) == ["robustpca0", "robustpca1"]
