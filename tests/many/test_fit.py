import _thread
import functools
import pickle
import threading
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import fastirls
from fastirls import fit_columns, fit_groups, fit_rolling, least_squares, m_regression
from fastirls._runtime.threads import one_thread
from fastirls._runtime.warnings import collected
from fastirls.regression.batch import layouts

from .common import assert_agrees, every_solver, series


def grouped(sizes, seed=0):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X, bad = rng.standard_normal((len(groups), 2)), rng.random(len(groups)) < 0.08
    return X, groups + X @ [1, 2] + 0.1 * rng.standard_normal(len(X)) + 20 * bad, groups


@every_solver
def test_columns_are_single_fits(solver):
    X, Y, _, _ = series(20)
    many, singles = fit_columns(X, Y, solver=solver), [solver(X, y) for y in Y.T]
    assert_agrees(many, singles)
    assert_array_equal(many.outliers.T, [fit.outliers for fit in singles])
    assert_allclose(many.predict(X).T, [fit.predict(X) for fit in singles], atol=1e-5)


@every_solver
def test_groups_are_single_fits_whatever_their_size(solver):
    X, y, groups = grouped([41, 4501, 63, 35, 201, 45])
    many = fit_groups(X, y, groups, solver=solver)
    singles = [solver(X[groups == label], y[groups == label]) for label in range(6)]
    assert_agrees(many, singles)
    for label, fit in enumerate(singles):
        assert_array_equal(many.outliers[groups == label], fit.outliers)
        assert_allclose(many.predict(X, groups)[groups == label], fit.predict(X[groups == label]), atol=1e-5)


@pytest.mark.parametrize("solver", [*every_solver.args[1], fastirls.lts_regression])
def test_windows_end_at_their_row(solver):
    X, Y, _, _ = series(1, n=90)
    y = Y[:, 0].copy()
    y[[10, 70]] = np.nan
    many = fit_rolling(X, y, 60, solver=solver, nan_policy="omit")
    singles = [solver(X[end - 59 : end + 1], y[end - 59 : end + 1], nan_policy="omit") for end in range(59, 90)]
    assert_array_equal(many.labels, range(59, 90))
    assert_allclose(many.params, [fit.params for fit in singles], atol=1e-5)
    assert_array_equal(many.outliers, [*singles[0].outliers, *(fit.outliers[-1] for fit in singles[1:])])


@pytest.mark.parametrize(
    "options",
    [
        {"solver": fastirls.torrent, "contamination": 0.25},
        {"solver": least_squares, "l2": 3.0},
        {"solver": m_regression, "cov_type": "HC3", "loss": "cauchy", "fit_intercept": False},
        {"solver": functools.partial(fastirls.quantile_regression, quantile=0.25)},
    ],
)
def test_options_reach_the_solver(options):
    X, Y, _, _ = series(4)
    others = {name: value for name, value in options.items() if name != "solver"}
    singles, many = [options["solver"](X, y, **others) for y in Y.T], fit_columns(X, Y, **options)
    assert_allclose(many.params, [fit.params for fit in singles], atol=1e-7)
    assert many.names == singles[0].names
    assert np.isnan(many.stderr).all() == (singles[0].cov_type is None)


def test_options_with_a_value_for_each_row_follow_their_rows():
    X, y, groups = grouped([60, 80])
    sites, weights = np.array(list("abcdefg"))[np.arange(140) % 7], 1 + np.arange(140) % 3 / 2
    options = {"weight_type": "precision", "solver": least_squares}
    many = fit_groups(X, y, groups, clusters=sites, sample_weight=weights, **options)
    pieces = [(X[at], y[at], sites[at], weights[at]) for at in (groups == 0, groups == 1)]
    singles = [least_squares(A, b, clusters=c, sample_weight=w, weight_type="precision") for A, b, c, w in pieces]
    assert_agrees(many, singles)
    absorbed = fit_groups(X, y, groups, absorb=sites, solver=least_squares)
    assert_allclose(absorbed.params, [least_squares(A, b, absorb=c).params for A, b, c, _ in pieces])
    with pytest.raises(ValueError, match="effects"):
        absorbed.predict(X)


def test_a_generalised_model_predicts_means():
    X, _, groups = grouped([60, 80])
    counts, offset = np.random.default_rng(0).poisson(np.exp(1 + X[:, 0] * groups)), X[:, 1] / 10
    many, at = fit_groups(X, counts, groups, solver=fastirls.glm, family="poisson", offset=offset), groups == 1
    single = fastirls.glm(X[at], counts[at], family="poisson", offset=offset[at])
    assert_allclose(many.predict(X, offset=offset)[:, 1], single.predict(X, offset=offset))
    assert_allclose(many.pvalues[1], single.pvalues)


@pytest.mark.parametrize("shape", [(61,), (61, 12)])
def test_each_column_has_its_own_gaps_and_weights(shape):
    X, Y, _, _ = series(12)
    rng = np.random.default_rng(1)
    weights = rng.integers(0, 4, shape)
    Y[:, 4:][rng.random((61, 8)) < 0.1], X[3, 1] = np.nan, np.inf
    many = fit_columns(X, Y, solver=m_regression, sample_weight=weights, nan_policy="omit")
    columns = zip(Y.T, np.broadcast_to(weights.reshape(61, -1), Y.shape).T, strict=True)
    assert_agrees(many, [m_regression(X, y, sample_weight=w, nan_policy="omit") for y, w in columns])
    assert not many.outliers[np.isnan(Y)].any()


def test_weights_that_do_not_look_like_counts_make_errors_warn():
    X, Y, _, _ = series(3)
    many = fit_columns(X, Y, solver=least_squares, sample_weight=np.arange(200, 261))
    with pytest.warns(UserWarning, match="weight_type"):
        assert np.isfinite(many.stderr).all()


@pytest.mark.parametrize("solver", [*every_solver.args[1], fastirls.lts_regression])
def test_troubles_spoil_no_other_fit_and_cause_one_warning(solver):
    X, Y, _, _ = series(8)
    X[:30, 1] = 3.0
    Y = Y[:, [0]] * 0 + (X @ [1, 2])[:, None] + 0.1 * np.random.default_rng(0).standard_normal(Y.shape)
    clean = fit_columns(X, Y, solver=solver)
    Y[:, 1], Y[:-2, 2], Y[:, 3], Y[30:, 4] = np.nan, np.nan, 7.0, np.nan
    with pytest.warns(fastirls.ConvergenceWarning, match=r"(?s)2 \(1, 2\): too few rows.*1 \(4\): constant") as caught:
        many = fit_columns(X, Y, solver=solver, nan_policy="omit")
    assert len(caught) == 1 and caught[0].filename == __file__
    assert list(many.status[:5]) == ["converged", "too few rows", "too few rows", "exact fit", "converged"]
    assert np.isnan(many.params[1:3]).all() and not many.converged[1:3].any() and list(many.n_obs[:3]) == [61, 0, 2]
    assert_allclose(many.params[3], [7, 0, 0], atol=1e-12)
    assert many.scale[3] == many.params[4, 2] == 0 and np.isnan(many.stderr[4, 2])
    assert_array_equal(many.params[5:], clean.params[5:])


@pytest.mark.parametrize("solver", every_solver.args[1][1:])
def test_exact_fits_reject_the_other_rows(solver):
    X, Y, truth, bad = series(30)
    with pytest.warns(UserWarning, match="exact fit"):
        many = fit_columns(X, truth[:, 0] + X @ truth[:, 1:].T + bad * Y**2, solver=solver)
    assert set(many.status) == {"exact fit"} and not many.scale.any() and (many.stderr < 1e-12).all()
    assert_allclose(many.params, truth, atol=1e-12)
    assert_array_equal(many.outliers, bad)


def test_a_fit_that_runs_out_of_steps_says_so():
    X, Y, _, _ = series(5)
    with pytest.warns(fastirls.ConvergenceWarning, match=r"5 \(.*no convergence"):
        many = fit_columns(X, Y, solver=m_regression, max_iter=2)
    assert not many.converged.any() and set(many.status) == {"out of steps"} and (many.n_iter == 2).all()


def test_a_fit_that_takes_many_steps_goes_on_from_where_it_was(monkeypatch):
    X, Y, _, _ = series(3)
    expected = fit_columns(X, Y, solver=m_regression)
    monkeypatch.setattr("fastirls.regression.classical.m.MEstimator.most_steps", 3)
    many = fit_columns(X, Y, solver=m_regression)
    assert many.converged.all() and (many.n_iter > 3).all()
    assert_allclose(many.params, expected.params, atol=1e-8)


def test_a_table_that_the_solver_refuses_gets_nan():
    def picky(X, y):
        if y[0] > 10:
            raise ValueError("too high")
        return least_squares(X, y, fit_intercept=False)

    with pytest.warns(fastirls.ConvergenceWarning, match=r"1 \(1\): refused.*too high"):
        many = fit_columns([1, 2, 3], [[1, 11], [2, 22], [3, 33]], solver=picky)
    assert_allclose(many.params, [[1], [np.nan]])
    with pytest.raises(ValueError, match="too high"):
        fit_columns([1, 2, 3], [11, 22, 33], solver=picky)


@every_solver
def test_a_fit_depends_neither_on_its_company_nor_on_the_threads(solver):
    X, Y, _, _ = series(90)
    with collected():
        whole = fit_columns(X, Y, solver=solver)
        with one_thread():
            part = fit_columns(X, Y[:, :36:-1], solver=solver)
        stacked = fit_groups(np.tile(X, (90, 1)), Y.T.ravel(), np.arange(90).repeat(61), solver=solver)
    for name in "params", "stderr", "scale":
        assert_array_equal(getattr(whole, name)[:36:-1], getattr(part, name))
        assert_array_equal(getattr(whole, name), getattr(stacked, name))


def test_any_storage_gives_the_same_fits_and_stays_as_it_was():
    X, Y, _, _ = series(6)
    X, Y = np.round(20 * X), np.round(1000 * Y)
    expected, before = fit_columns(X, Y, solver=m_regression).params, Y.copy()
    for A, B in [
        (X.tolist(), Y.astype(">i4")),
        (scipy.sparse.csr_array(X), np.asfortranarray(Y, np.float32)),
        (pd.DataFrame(X).astype("Int64"), np.ma.array(Y)),
    ]:
        assert_array_equal(fit_columns(A, B, solver=m_regression).params, expected)
    groups = np.arange(61) % 2
    dense, sparse = (fit_groups(A, Y[:, 0], groups, solver=least_squares) for A in (X, scipy.sparse.csc_array(X)))
    assert_allclose(sparse.predict(scipy.sparse.csr_array(X), groups), dense.predict(X, groups))
    assert_array_equal(Y, before)


def test_a_mapped_y_is_never_held_whole(tmp_path):
    X, Y, _, _ = series(40_000, n=200)
    Y.astype(np.float32).tofile(tmp_path / "Y")
    mapped = np.memmap(tmp_path / "Y", np.float32, "r", shape=Y.shape)
    fit_columns(X, mapped[:, :2], solver=least_squares)
    tracemalloc.start()
    with one_thread():
        many = fit_columns(X, mapped, solver=least_squares)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < many.outliers.nbytes + 200 * len(many) + 5e6 < mapped.nbytes
    assert_allclose(many.params[-1], least_squares(X, mapped[:, -1]).params)


def test_progress_counts_the_fits(capsys):
    fit_columns(*series(300)[:2], solver=least_squares, progress=True)
    assert "300/300" in capsys.readouterr().err


def test_ctrl_c_stops_it(monkeypatch):
    gather, parts, lock = layouts.Columns.gather, [], threading.Lock()

    def interrupting(self, part):
        with lock:
            parts.append(part)
            if len(parts) == 3:
                _thread.interrupt_main()
        return gather(self, part)

    monkeypatch.setattr(layouts.Columns, "gather", interrupting)
    X, Y, _, _ = series(1)
    with pytest.raises(KeyboardInterrupt):
        fit_columns(X, np.broadcast_to(Y, (61, 200_000)))
    assert sum(map(len, parts)) < 50_000


def test_labels_and_names_survive_a_pickle():
    X, Y, _, _ = series(2)
    days = pd.date_range("2020-01-01", periods=61, name="day")
    X, Y = pd.DataFrame(X, days, ["a", "scale"]), pd.DataFrame(Y, days, [10, "v"])
    columns = pickle.loads(pickle.dumps(fit_columns(X, Y)))
    frame = columns.to_frame()
    assert list(frame.index) == [10, "v"] and "2 fits" in repr(columns)
    assert_array_equal(frame[["intercept", "a", "scale"]], columns.params)
    assert_array_equal(frame[["a_stderr", "scale_"]], np.column_stack([columns.stderr[:, 1], columns.scale]))
    assert_array_equal(columns.predict(X[["scale", "a"]]), columns.predict(X))
    rolling = fit_rolling(X, Y["v"], 50, solver=least_squares)
    assert rolling.to_frame().index.equals(days[49:])
    assert_allclose(rolling.predict(X[50:], days[49:-1]), rolling.predict(X[50:]).diagonal())


def test_several_columns_of_labels_and_missing_ones():
    X, y, groups = grouped([50] * 4)
    labels = pd.DataFrame({"site": np.array(["n", "s"], object)[groups // 2], "year": 2020 + groups % 2})
    labels.loc[0, "site"] = None
    with pytest.raises(ValueError, match="groups has a missing label in row 0, column 'site'"):
        fit_groups(X, y, labels)
    many = fit_groups(X, y, labels, nan_policy="omit")
    frame = many.to_frame()
    assert frame.index.names == ["site", "year"] and frame.n_obs.sum() == 199
    assert_allclose(frame.intercept[[("n", 2020), ("n", 2021), ("s", 2020), ("s", 2021)]], range(4), atol=0.1)
    assert np.isnan(many.predict(X, labels)).tolist() == [True] + [False] * 199
    with pytest.raises(ValueError, match=r"\('n', 1999\), for which there is no fit"):
        many.predict(X[:1], {"site": ["n"], "year": [1999]})


def test_a_formula_by_group():
    X, y, groups = grouped([60, 70, 80])
    data = pd.DataFrame({"y": y + X[:, 0] ** 2, "a": X[:, 0], "b": X[:, 1], "plate": np.array(list("pqr"))[groups]})
    data.loc[5, "b"] = np.nan
    formula, options = "y ~ a + b + offset(a**2)", {"solver": m_regression, "nan_policy": "omit"}
    many = pickle.loads(pickle.dumps(fastirls.fit_formula(formula, data, by="plate", **options)))
    singles = {plate: fastirls.fit_formula(formula, rows, **options) for plate, rows in data.groupby("plate")}
    assert_allclose(many.params, [fit.params for fit in singles.values()], atol=1e-8)
    assert many.names == ("intercept", "a", "b") and many.to_frame().index.name == "plate"
    for plate, rows in data.groupby("plate"):
        assert_allclose(many.predict(data)[data.plate == plate], singles[plate].predict(rows), atol=1e-7)
    assert fastirls.fit_formula("y ~ .", data, by="plate", nan_policy="omit", solver=least_squares).names == many.names


def test_bad_input_names_its_cause():
    X, Y, _, _ = series(40)
    holed, y = Y.copy(), Y[:, 0]
    holed[7, 33] = holed[2, 39] = np.nan
    for error, message, call in [
        (ValueError, "Y has a missing.*row 7, column 33.*nan_policy", lambda: fit_columns(X, holed)),
        (ValueError, "X has a missing.*row 2, column 1", lambda: fit_columns(holed[:, 38:], Y)),
        (ValueError, "y has a missing.*row 7", lambda: fit_rolling(X, holed[:, 33], 20)),
        (ValueError, "pass Y.T", lambda: fit_columns(X, Y.T)),
        (ValueError, "reshape", lambda: fit_columns(X, Y.reshape(61, 4, 10))),
        (TypeError, "Y must be numeric", lambda: fit_columns(X, Y.astype(str))),
        (ValueError, "window is 62", lambda: fit_rolling(X, y, 62)),
        (TypeError, "window must be an integer", lambda: fit_rolling(X, y, 7.5)),
        (ValueError, "needs dates", lambda: fit_rolling(X, y, "7D")),
        (ValueError, "groups has length 60", lambda: fit_groups(X, y, np.zeros(60))),
        (ValueError, "sample_weight must be", lambda: fit_columns(X, Y, sample_weight=Y)),
        (ValueError, "sample_weight needs", lambda: fit_columns(X, Y, sample_weight=np.ones(40))),
        (TypeError, "no option 'loss'", lambda: fit_columns(X, Y, loss="huber")),
        (ValueError, "loss must be", lambda: fit_columns(X, Y, solver=m_regression, loss="hubert")),
        (ValueError, "contamination must be", lambda: fit_columns(X, Y, solver=fastirls.torrent, contamination=2)),
        (TypeError, "solver must be", lambda: fit_columns(X, Y, solver="huber")),
        (ValueError, "indexes", lambda: fit_groups(X, pd.Series(y), pd.Series(0, range(1, 62)))),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_flat_series_with_outliers_all_converge():
    rng = np.random.default_rng(0)
    Y = rng.standard_normal((40, 3000)) - 30 * (rng.random((40, 3000)) < 0.2)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert fastirls.fit_columns(np.arange(40.0), Y).converged.all()
