import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastirls as fi

rng = np.random.default_rng(0)
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.sort(rng.permutation(200)[:120]), "D")
x, y = (pd.Series(each, DAYS) for each in rng.standard_normal((2, 120)))
y.iloc[50:58] = np.nan


@pytest.mark.filterwarnings("ignore:some of the")
@pytest.mark.parametrize("window", ["20D", pd.Timedelta(days=30), 15, None])
@pytest.mark.parametrize("options", [{}, {"l2": 1e-12}], ids=["compiled", "looped"])
def test_windows_are_those_of_pandas(window, options):
    known = x.where(y.notna())
    rolled = known.expanding(10) if window is None else known.rolling(window, min_periods=10)
    slopes = rolled.cov(y) / rolled.var()
    slopes = slopes[slopes.first_valid_index() :]
    options = {"min_periods": 10, "solver": fi.least_squares, "nan_policy": "omit", **options}
    fits = fi.fit_rolling(x, y, window, **options)
    assert fits.to_frame().index.equals(slopes.index)
    assert_allclose(fits.coef[:, 0], slopes, atol=1e-9)
    assert_allclose(fi.fit_rolling(x.to_numpy(), y.to_numpy(), window, time=DAYS, **options).params, fits.params)


def test_a_growing_window_judges_a_row_when_it_arrives():
    spoilt = y.fillna(0).to_numpy() + 30 * np.isin(range(120), [3, 80])
    fits = fi.fit_rolling(x, spoilt, None, min_periods=30, solver=fi.m_regression)
    singles = [fi.m_regression(x[:stop], spoilt[:stop]) for stop in range(30, 121)]
    assert_allclose(fits.params, [fit.params for fit in singles], atol=1e-6)
    assert_array_equal(fits.outliers, [*singles[0].outliers, *(fit.outliers[-1] for fit in singles[1:])])


@pytest.mark.parametrize(
    ("data", "window", "options", "message"),
    [
        (x[::-1], "9D", {}, "time order"),
        (x, "1ME", {}, "fixed length"),
        (x, 5, {"min_periods": 6}, "min_periods is 6"),
        (x, "2D", {"min_periods": 6}, "no window has 6"),
    ],
)
def test_a_bad_window_is_refused(data, window, options, message):
    with pytest.raises(ValueError, match=message):
        fi.fit_rolling(data, data, window, **options)
