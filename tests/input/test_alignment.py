"""Every per-row argument, in every container, at every entry point: in the order of X, and out of it."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastirls as fi
from fastirls import sklearn as estimators

N = 96
rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.standard_normal(N), "trials": rng.integers(5, 30, N)}, index=3 * np.arange(N) + 7)
DATA = DATA.assign(sample_weight=rng.integers(1, 4, N), offset=rng.uniform(-1, 1, N), clusters=rng.integers(0, 12, N))
DATA = DATA.assign(absorb=rng.integers(0, 3, N), groups=rng.integers(0, 2, N), unit=np.arange(N) % 8)
DATA["time"] = np.arange(N) // 8
DATA["y"] = rng.binomial(DATA.trials, 1 / (1 + np.exp(-DATA.x / 2 - DATA.offset)))
X = DATA[["x"]]
LABELS = "clusters", "absorb", "groups", "unit", "time"
LINEAR = "y", "sample_weight", "clusters", "absorb"
BINOMIAL = "y", "sample_weight", "offset", "trials", "clusters"
BY_GLM = {"solver": fi.glm, "family": "binomial"}

# Those with an index come first.
CONTAINERS = {
    "series": lambda column: column,
    "nullable": lambda column: column.convert_dtypes(),
    "frame": lambda column: column.to_frame(),
    "dask": lambda column: dd.from_pandas(column, npartitions=3, sort=False),
    "list of series": lambda column: [column],
    "dict of series": lambda column: {column.name: column},
    "array": lambda column: column.to_numpy(),
    "list": lambda column: column.tolist(),
    "polars": lambda column: pl.from_pandas(column),
    "arrow": lambda column: pa.array(column),
    "arrow table": lambda column: pa.table({column.name: column}),
}
INDEXED = list(CONTAINERS)[:6]


def numbers(fit):
    return np.append(fit.params, fit.stderr)


def fitted(function, *names, **options):
    return function(X, **{name: DATA[name] for name in names}, **options)


def estimator():
    return estimators.GLM(family="binomial").fit(X, DATA.y, offset=DATA.offset, trials=DATA.trials)


def lagged(**given):
    return fi.fit_formula("y ~ x", DATA, solver=fi.least_squares, lags=1, **given)


def two_stages(**given):
    return fi.instrumental_regression(X, endogenous=DATA.trials, instruments=DATA.trials**2, robust=False, **given)


ENTRY_POINTS = {
    **{
        solver.__name__: (LINEAR, lambda solver=solver, **given: numbers(solver(X, **given)))
        for solver in (fi.least_squares, fi.robust_regression, fi.m_regression, fi.mm_regression, fi.lts_regression)
    },
    "quantile_process": (LINEAR, lambda **given: numbers(fi.quantile_process(X, quantiles=[0.4], **given))),
    "panel": (("y", "unit", "time"), lambda **given: numbers(fi.least_squares(X, lags=2, **given))),
    "formula in time": (("unit", "time"), lambda **given: numbers(lagged(**given))),
    "instruments": (LINEAR, lambda **given: numbers(two_stages(**given))),
    "small table": (LINEAR[:2], lambda **given: numbers(fi.least_squares(X, **given))),
    "irls": (LINEAR[:2], lambda **given: fi.irls(X, p=1.5, **given).params),
    "glm": ((*BINOMIAL, "absorb"), lambda **given: numbers(fi.glm(X, family="binomial", **given))),
    "robust_glm": (BINOMIAL, lambda **given: numbers(fi.robust_glm(X, family="binomial", **given))),
    "robust_mean": (("sample_weight",), lambda **given: fi.robust_mean(X, **given).mean),
    "fit_groups": ((*BINOMIAL, "groups"), lambda **given: numbers(fi.fit_groups(X, **BY_GLM, **given))),
    "fit_rolling": (BINOMIAL, lambda **given: numbers(fi.fit_rolling(X, window=N - 1, **BY_GLM, **given))),
    "fit_columns": (LINEAR[1:], lambda **given: numbers(fi.fit_columns(X, DATA.y, solver=fi.least_squares, **given))),
    "fit_formula": (
        (*BINOMIAL[1:], "absorb"),
        lambda **given: numbers(fi.fit_formula("y ~ x", DATA, **BY_GLM, **given)),
    ),
    "predict": (
        ("offset", "trials", "absorb"),
        lambda **given: fitted(fi.glm, *given, "y", family="binomial").predict(X, **given),
    ),
    "predict_interval": (
        ("offset", "trials"),
        lambda **given: fitted(fi.glm, *given, "y", family="binomial").predict_interval(X, **given),
    ),
    "precisions": (
        ("sample_weight",),
        lambda **given: fitted(fi.least_squares, *given, "y", weight_type="precision").predict_interval(X, **given),
    ),
    "batch predict": (
        ("offset", "trials", "groups"),
        lambda **given: fitted(fi.fit_groups, *given, "y", **BY_GLM).predict(X, **given),
    ),
    "estimator": (BINOMIAL[1:4], lambda **given: estimators.GLM(family="binomial").fit(X, DATA.y, **given).coef_),
    "score": (BINOMIAL[1:4], lambda **given: estimator().score(X, DATA.y, **given)),
}
CASES = [(entry, argument) for entry, (arguments, _) in ENTRY_POINTS.items() for argument in arguments]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def call(entry, **changed):
    arguments, function = ENTRY_POINTS[entry]
    return function(**{name: DATA[name] for name in arguments} | changed)


def containers(argument):
    return {name: wrap for name, wrap in CONTAINERS.items() if argument in LABELS or " of " not in name}


@pytest.mark.parametrize(("entry", "argument"), CASES)
def test_a_value_meets_its_own_row_or_is_refused(entry, argument):
    expected = call(entry)
    assert np.isfinite(expected).all()
    shuffled = DATA[argument].sample(frac=1, random_state=0)
    for name, wrap in containers(argument).items():
        assert_allclose(call(entry, **{argument: wrap(DATA[argument])}), expected, rtol=1e-6, err_msg=name)
        if name in INDEXED:
            with pytest.raises(ValueError, match=rf"indexes of .*\b{argument}\b.* disagree"):
                call(entry, **{argument: wrap(shuffled)})


@pytest.mark.parametrize(("entry", "argument"), CASES)
def test_a_missing_value_is_named_with_its_row(entry, argument):
    holed = DATA[argument].where(np.arange(N) != 77)
    for wrap in containers(argument).values():
        with pytest.raises(ValueError, match=rf"\b{argument} has a missing .* row 77\b"):
            call(entry, **{argument: wrap(holed)})


@pytest.mark.parametrize("argument", [*BINOMIAL, "absorb"])
def test_a_missing_value_is_omitted_on_request(argument):
    given = {name: DATA[name] for name in (*BINOMIAL, "absorb")}
    is_kept = np.arange(N) != 77
    fit = fi.glm(X, **given | {argument: DATA[argument].where(is_kept)}, family="binomial", nan_policy="omit")
    expected = fi.glm(X[is_kept], **{name: column[is_kept] for name, column in given.items()}, family="binomial")
    assert_allclose(numbers(fit), numbers(expected))
    assert np.isnan(fit.residuals[77]) and "1 row omitted" in str(fit.summary())


def test_a_lazy_frame_is_checked_against_the_index_of_y():
    shuffled = DATA.sample(frac=1, random_state=0)
    lazy = dd.from_pandas(shuffled[["x"]], npartitions=2)  # sorts the rows
    for y in shuffled.y, dd.from_pandas(shuffled.y, npartitions=2, sort=False):
        with pytest.raises(ValueError, match="indexes of X and y disagree"):
            fi.least_squares(lazy, y)
    other_partitions = dd.from_pandas(DATA.y, npartitions=5)
    assert_allclose(fi.least_squares(lazy, other_partitions).params, fi.least_squares(X, DATA.y).params)


def test_named_factors_are_matched_by_name():
    fits = fi.fit_groups(X, DATA.y, DATA[["absorb", "groups"]], solver=fi.least_squares)
    assert_allclose(fits.predict(X, DATA[["groups", "absorb"]]), fits.predict(X, DATA[["absorb", "groups"]]))
    assert_allclose(fits.predict(X[:6], fits.labels), fits.predict(X[:6]).diagonal())
    fit = fi.least_squares(X, DATA.y, absorb=[DATA.absorb, DATA.groups])
    two = DATA.iloc[[5, 9]]
    assert_allclose(fit.predict(two[["x"]], absorb=[two.groups, two.absorb]), (DATA.y - fit.residuals).iloc[[5, 9]])
    with pytest.raises(ValueError, match="but the fit had"):
        fit.predict(X, absorb=[DATA.groups, DATA.absorb.rename("other")])


def test_windows_that_share_a_label_are_refused_in_predict():
    twice = DATA.set_index(np.arange(N) // 2)
    fits = fi.fit_rolling(twice.x, twice.y, 50, solver=fi.least_squares)
    with pytest.raises(ValueError, match="several fits have the label 30"):
        fits.predict([0.0], [30])


@pytest.mark.parametrize("name", ["RobustRegressor", "RobustLogisticRegression", "GLM"])
def test_a_score_checks_the_index_too(name):
    y = 1 * (DATA.y > 8)
    with pytest.raises(ValueError, match="indexes of X and y"):
        getattr(estimators, name)().fit(X, y).score(X, y[::-1])
