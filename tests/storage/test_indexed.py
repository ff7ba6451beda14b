"""Dummies as an index, against the same X read cell by cell."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastirls
from fastirls._storage import indexed
from fastirls._storage.dense import DenseRows
from fastirls._storage.indexed import IndexedRows, with_index
from fastirls._storage.rows import Frame, Response, Sweep
from fastirls.kernels._passes.dense import Depth
from fastirls.kernels._passes.patterns import find_patterns
from fastirls.kernels._passes.row_terms import BISQUARE, RowTerm


def design(n, n_others, seed=0):
    """Two factors, one of them in sum contrasts, with the other columns between them."""
    rng = np.random.default_rng(seed)
    dummies = np.eye(12)[rng.integers(0, 12, n), 1:]
    contrasts = np.vstack([np.eye(4), -np.ones(4)])[rng.integers(0, 5, n)]
    return np.column_stack([dummies, 100 + rng.standard_normal((n, n_others)), contrasts])


def index(X):
    return with_index(DenseRows(X), np.sort(X[:2000].T))


def test_patterns_are_the_distinct_rows():
    X = design(3000, 2)
    X[5, 0], X[[7, 9], 1] = 1e-300, np.nan
    columns, others = np.r_[:11, 13:17], np.array([11, 12])
    codes, copied = np.empty(3000, np.uint32), np.empty((2, 3000))
    patterns = find_patterns(X, columns, others, 100, 0, 3000, codes, copied)
    assert_array_equal(patterns[codes], X[:, columns])
    assert_array_equal(copied, X[:, others].T)
    assert len(patterns) == len({row.tobytes() for row in X[:, columns]})
    assert not len(find_patterns(X, columns, others, len(patterns) - 1, 0, 3000, codes, copied))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_others", [0, 1, 3, 5])
def test_passes_equal_the_dense_ones(n_others, order):
    rng = np.random.default_rng(1)
    X = np.asarray(design(40_001, n_others), order=order)
    n, d = X.shape
    counts, y = 1.0 * rng.integers(0, 3, n), rng.standard_normal(n)
    X[-1], X[-2, 3], counts[-2:] = np.nan, np.inf, 0
    X[-3, 2], counts[-3] = 7.5, 1  # a value that the sample lacks
    frame, models = Frame(np.median(X[:99], 0), 2.0 ** rng.integers(-2, 2, d)), rng.standard_normal((d, d + 1))
    rows, plain = index(X), DenseRows(X)
    assert isinstance(rows, IndexedRows)
    for given in counts, None:
        assert_array_equal(rows.survey(frame.centre, given), plain.survey(frame.centre, given))
    with np.errstate(invalid="ignore"):
        assert_allclose(rows.squared_products(frame, models)[:-2], plain.squared_products(frame, models)[:-2])
    for depth in Depth:
        found = []
        for each in rows, plain:
            vectors = np.zeros((2, n))
            term = RowTerm(BISQUARE, (9,), 6)
            sums = each.sweep(Sweep(frame, Response(y, counts, y / 3), models[0], term, *vectors, depth))
            found.append([*sums, vectors[:, :-2]])
        for ours, theirs in zip(*found, strict=True):
            assert_allclose(ours, theirs, atol=1e-8)


def test_columns_that_take_many_patterns_are_read_in_place():
    assert type(index(np.random.default_rng(0).integers(0, 2, (40_000, 20)) * 1.0)) is DenseRows


@pytest.mark.parametrize(
    "solver", ["robust_regression", "least_squares", "m_regression", "mm_regression", "quantile_regression", "glm"]
)
def test_a_fit_is_that_without_the_index(solver):
    rng = np.random.default_rng(2)
    X = design(40_000, 2)
    y = (X - X.mean(0)) @ rng.normal(0, 0.3, 17) + rng.standard_t(4, len(X))
    X[::1000, 0] = np.nan
    y, options = (y > 0, {"family": "binomial"}) if solver == "glm" else (y, {})

    def fit():
        return getattr(fastirls, solver)(X, y, cov_type="HC3", nan_policy="omit", **options)

    with mock.patch.object(IndexedRows, "sweep", autospec=True, side_effect=IndexedRows.sweep) as spy:
        ours = fit()
    with mock.patch.object(indexed, "_FEWEST_CELLS", np.inf):
        plain = fit()
    assert spy.called
    assert_allclose(ours.params, plain.params, rtol=1e-7, atol=1e-9)
    assert_allclose(ours.stderr, plain.stderr, rtol=1e-6)
