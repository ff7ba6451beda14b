import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastirls import fit_formula, m_regression, plot, robust_covariance, robust_mean, robust_pca, robust_regression

from ..helpers import TRUTH, planted

X, y, BAD = planted()


def points(ax, label):
    return next(line.get_xydata() for line in ax.lines if line.get_label().startswith(label))


def test_the_fit_of_one_column_with_names_that_look_like_tex(ax):
    x, response = pd.Series(X[:, 0], name=r"$\price$"), pd.Series(y - X[:, 1:] @ TRUTH[2:], name="$_^$")
    assert plot.fit(robust_regression(x, response), x, response, ax=ax) is ax
    assert_allclose(points(ax, "outliers"), np.column_stack([x, response])[BAD])
    assert_allclose(points(ax, "fit") @ [-2, 1], 1, atol=0.05)
    assert (ax.get_xlabel(), ax.get_ylabel()) == (x.name, response.name)


def test_a_sentinel_does_not_flatten_the_residuals(ax):
    fit = robust_regression(X, np.where(BAD, 1e300, y))
    plot.residuals(fit, X, ax=ax)
    assert_allclose(points(ax, "inliers"), np.column_stack([fit.predict(X), fit.residuals])[~BAD])
    assert len(points(ax, "outliers off the scale")) == BAD.sum() and ax.get_ylim()[1] < 10


def test_a_formula_with_a_missing_value(ax):
    table = {"a": np.append(np.nan, X[1:, 0]), "b": X[:, 1], "c": X[:, 2], "y": y}
    plot.fit(fit_formula("y ~ .", table, nan_policy="omit"), table, y, ax=ax)
    assert len(points(ax, "inliers")) == np.count_nonzero(~BAD[1:])


@pytest.mark.filterwarnings("ignore:20% of the rows lie apart")
def test_the_weights_of_an_estimator(ax):
    assert_allclose(points(plot.weights(robust_mean(y), ax=ax), "inliers")[:, 1], 1 / 160)


def test_convergence(ax):
    plot.convergence([[4, 3], [0.4, 0.3]], truth=[0, 0], label=r"$\bad$", ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), [[1, 5], [2, 0.5]])


def test_other_rows_are_refused(ax):
    with pytest.raises(ValueError, match="the X that was fitted"):
        plot.residuals(robust_regression(X, y), X[:5], ax=ax)


@pytest.mark.parametrize("name", ["fit", "residuals", "leverage", "qq", "weights"])
def test_a_result_with_lazy_vectors(ax, name):
    fit = m_regression(X, da.from_array(y))
    getattr(plot, name)(fit, *{"fit": [X, y], "qq": [], "weights": []}.get(name, [X]), ax=ax)
    assert len(points(ax, "inliers")) == np.count_nonzero(~fit.outliers.compute())


def test_robust_against_classical_distances(ax):
    cells = X + 6 * (np.arange(200) < 20)[:, None]
    fit = robust_covariance(cells)
    plot.distances(fit, cells, ax=ax)
    offsets = cells - cells.mean(0)
    classical = np.sqrt(np.einsum("ij,ij->i", offsets @ np.linalg.inv(np.cov(cells.T)), offsets))
    assert_allclose(points(ax, "outliers"), np.column_stack([classical, fit.distances])[:20])
    assert_allclose(ax.lines[-1].get_ydata(), 9.3484**0.5, rtol=1e-5)


def test_a_sentinel_and_a_missing_cell_among_the_distances(ax):
    cells = X.copy()
    cells[:2, 0] = 1e300, np.nan
    plot.distances(robust_covariance(cells, nan_policy="omit"), cells, ax=ax)
    assert len(points(ax, "inliers")) == 198 and len(points(ax, "outliers off the scale")) == 1


def test_the_outlier_map_of_components(ax):
    fit = robust_pca(X * [9, 1, 1] + np.outer(np.arange(200) < 10, [0, 15, 0]), n_components=1)
    plot.outlier_map(fit, ax=ax)
    assert_allclose(points(ax, "outliers"), np.column_stack([fit.score_distances, fit.orthogonal_distances])[:10])
    with pytest.raises(TypeError, match="PCAResult"):
        plot.outlier_map(robust_mean(X), ax=ax)
