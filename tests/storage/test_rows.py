"""Every backend's passes, against the design written out in NumPy."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from fastirls._input.arrays import as_rows
from fastirls._stats.scales import loss_derivatives
from fastirls._storage.rows import Frame, Response, Sweep
from fastirls.kernels._passes.dense import Depth
from fastirls.kernels._passes.row_terms import BISQUARE, CHECK, GIVEN, HUBER, POWER, TRIMMED, UNIT, RowTerm

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # solvers silence them; rows alone do not


def mapped(X, folder):
    np.save(folder / "X.npy", X.astype(">f8"))
    return np.load(folder / "X.npy", mmap_mode="r")


STORAGES = {
    "C": lambda X, _: X,
    "F": lambda X, _: np.asfortranarray(X),
    "sparse": lambda X, _: scipy.sparse.csr_array(X),
    "converted": mapped,
    "dask": lambda X, _: da.from_array(X, chunks=(max(len(X) // 20, 1), 7)),
}
TERMS = {
    RowTerm(UNIT): lambda r, given: np.ones(len(r)),
    RowTerm(GIVEN): lambda r, given: given,
    RowTerm(HUBER, (2,)): lambda r, given: np.minimum(1, 2 / np.abs(r)),
    RowTerm(POWER, (2, -0.5)): lambda r, given: np.maximum(1, np.abs(r) / 2) ** -0.5,
    RowTerm(TRIMMED, (1, 2, 0.25)): lambda r, given: 0.75 * (abs(r) < 1) + 0.25 * (abs(r) <= 2),
}


class Case:
    """A timestamp beside mostly empty columns, and one absent row of garbage."""

    def __init__(self, n, d, n_centred, store):
        self.rng = rng = np.random.default_rng(n)
        self.X = rng.standard_normal((n, d)) * (rng.random((n, d)) < 0.05)
        self.X[:, 0] = 1.7e9 + rng.standard_normal(n)
        centre = rng.standard_normal(d) * (np.arange(d) < n_centred) + 1.7e9 * (np.arange(d) == 0)
        self.frame, self.weights = Frame(centre, 2.0 ** rng.integers(-2, 2, d)), rng.integers(0, 3, n) * 1.0
        self.weights[0], self.weights[-1] = 1, 0
        self.design = self.frame.apply(self.X)[:-1]
        self.X[-1, -1] = np.nan
        self.rows, self.models = as_rows(store(self.X)), rng.standard_normal((3, d + 1))
        self.gram = self.design.T * self.weights[:-1] @ self.design


@pytest.fixture(scope="module", params=[(2, 1, 1), (300, 6, 3), (20_001, 70, 70)], ids=str)
def shape(request):
    return request.param


@pytest.fixture(scope="module", params=STORAGES)
def case(request, shape, tmp_path_factory):
    return Case(*shape, lambda X: STORAGES[request.param](X, tmp_path_factory.mktemp("rows")))


def test_cells(case):
    n, d = case.X.shape
    for indices in (case.rng.integers(0, n, 50), np.empty(0, int)):
        assert_array_equal(case.rows.take(indices), case.X[indices])
        assert_array_equal(case.rows.subset(indices).take(np.arange(len(indices))), case.X[indices])
    assert_array_equal(case.rows.columns(np.array([0, d - 1])), case.X[:, [0, d - 1]])
    assert_array_equal(case.rows.column(d // 2), case.X[:, d // 2])


def test_survey(case):
    offsets = (case.X - case.frame.centre)[case.weights > 0]
    reach, n_off_centre = case.rows.survey(case.frame.centre, case.weights)
    assert_array_equal(reach, np.abs(offsets).max(0))
    assert_array_equal(n_off_centre, np.count_nonzero(offsets, axis=0))
    assert np.isnan(case.rows.survey(case.frame.centre, None).reach[-1])


def test_one_number_for_each_row(case):
    y, sizes, model = case.rng.standard_normal(len(case.X)), np.ones(len(case.X)), case.models[0]
    case.rows.add_magnitudes(model[1:], sizes)
    assert_allclose(sizes, 1 + np.abs(case.X) @ np.abs(model[1:]))
    assert_allclose(case.rows.residuals(case.frame, y, model), y - np.append(case.design @ model, np.nan), atol=1e-12)
    assert_allclose(case.rows.row_norms(case.frame), np.append(np.linalg.norm(case.design[:, 1:], axis=1), np.nan))
    assert_allclose(case.rows.products(case.frame, case.models)[:, :-1], case.models @ case.design.T, atol=1e-12)
    squares = np.square(case.models @ case.design.T).sum(0)
    assert_allclose(case.rows.squared_products(case.frame, case.models)[:-1], squares, atol=1e-12)


def test_sums(case):
    rows, frame, weights = case.rows, case.frame, case.weights
    assert_allclose(rows.gram(frame, weights), case.gram, atol=1e-8)
    assert_allclose(rows.column_squares(frame, weights), case.gram.diagonal(), atol=1e-8)
    assert_allclose(rows.gram_products(frame, weights, case.models), case.models @ case.gram, atol=1e-8)
    assert_allclose(rows.precise_gradient(frame, weights).sum(axis=0), case.gram[0], atol=1e-8)
    assert_allclose(rows.transposed_product(frame, weights), case.gram[0], atol=1e-8)
    codes = case.rng.integers(0, 5, len(weights))
    by_group = (np.eye(6)[codes].T * weights)[:, :-1] @ case.design
    assert_allclose(rows.grouped_sums(frame, weights, codes, 6), by_group, atol=1e-8)
    triangle = rows.triangle(frame, weights, np.ones(len(weights)))
    assert_allclose(triangle.T[:-1] @ triangle, np.column_stack([case.gram, case.gram[0]]), atol=1e-8)


@pytest.mark.parametrize("term", TERMS, ids=lambda term: str(term.kind))
def test_sweep(case, term):
    y, given, offset = case.rng.standard_normal((3, len(case.X)))
    residuals, weights, with_gram = np.empty(len(y)), given.copy(), term.kind != POWER
    depth = Depth.GRAM if with_gram else Depth.GRADIENT
    gradient, gram, _ = case.rows.sweep(
        Sweep(case.frame, Response(y, case.weights, offset), case.models[0], term, residuals, weights, depth)
    )
    expected = (y - offset)[:-1] - case.design @ case.models[0]
    assert_allclose(residuals[:-1], expected, atol=1e-12)
    assert_allclose(weights[:-1], TERMS[term](expected, given[:-1]), atol=1e-8)
    weighted = case.design.T * (weights * case.weights)[:-1]
    assert_allclose(gradient, weighted @ expected, atol=1e-8)
    assert_allclose(gram, weighted @ case.design if with_gram else [], atol=1e-8)


def swept(case, term):
    """The sums of a sweep, and the residuals and counts of the rows that are present."""
    y = case.rng.standard_normal(len(case.X))
    sums = case.rows.sweep(
        Sweep(case.frame, Response(y, case.weights), case.models[0], term, *np.empty((2, len(y))), Depth.GRAM)
    )
    return sums, y[:-1] - case.design @ case.models[0], case.weights[:-1]


def bisquare(t):
    """Its weight, the slope of its psi, and its rho."""
    rest = np.fmax(1 - t**2, 0)
    return rest**2, rest**2 - 4 * rest * (1 - rest), (1 - rest**3) / 6


def test_sweep_of_the_check_loss(case):
    sums, residuals, counts = swept(case, RowTerm(CHECK, (1.5, 0.3)))
    assert_allclose(sums.gradient, (counts * (0.3 - (residuals < 0))) @ case.design, atol=1e-8)
    assert_allclose(sums.gram, case.design.T * (counts * (abs(residuals) <= 1.5)) @ case.design, atol=1e-8)


def test_totals_of_the_bisquare(case):
    sums, residuals, counts = swept(case, RowTerm(BISQUARE, (2,), 6))
    weights, slopes, rho = bisquare(residuals / 2)
    psi = weights * residuals / 2
    assert_allclose(sums.totals, [rho, weights, psi * residuals / 2, psi**2, slopes, slopes**2] @ counts, atol=1e-8)


def test_fields_of_a_loss():
    residuals = np.append(np.random.default_rng(0).standard_t(3, 1000), [np.inf, np.nan])
    weights, slopes, rho = bisquare(residuals / 2)
    found = loss_derivatives(residuals, RowTerm(BISQUARE, (2,)))
    assert_allclose(found, [weights, rho, slopes], atol=1e-12)


@pytest.mark.parametrize("storage", STORAGES)
def test_norms_survive_any_magnitude(storage, tmp_path):
    X = np.array([[3e300, 4e300], [3e-300, 4e-300], [0, 0], [np.inf, 1]])
    assert_allclose(as_rows(STORAGES[storage](X, tmp_path)).row_norms(Frame.identity(2)), [5e300, 5e-300, 0, np.inf])


@pytest.mark.parametrize("order", "CF")
def test_a_wide_table_is_read_in_strips(order):
    rng = np.random.default_rng(0)
    X, weights, models = rng.standard_normal((40, 9001)), rng.random(40), rng.standard_normal((11, 9002))
    frame = Frame(rng.standard_normal(9001), rng.random(9001))
    design = frame.apply(X)[1:]
    X[0, 5000], weights[0] = np.nan, 0
    rows = as_rows(np.asarray(X, order=order))
    assert_allclose(rows.products(frame, models)[:, 1:], models @ design.T, atol=1e-9)
    assert_allclose(rows.gram_products(frame, weights, models), models @ design.T * weights[1:] @ design, atol=1e-8)
    assert_allclose(rows.column_squares(frame, weights), weights[1:] @ design**2)
    assert_allclose(rows.row_norms(frame), [np.nan, *np.linalg.norm(design[:, 1:], axis=1)])
