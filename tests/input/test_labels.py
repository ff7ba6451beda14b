import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastirls as fi
from fastirls._input.labels import encode, find_levels

CODES = [2, 0, -1, 1, 2]
LONG = [None if k < 0 else 700_000_000_000_000_001 + k for k in CODES]
TEXT = [None if k < 0 else "abc"[k] for k in CODES]
DECLARED = [None if k < 0 else "zyx"[k] for k in CODES]
TIMES = np.array([None if k < 0 else 1_600_000_000 * 10**9 + k for k in CODES], "M8[ns]")
COLUMNS = [
    LONG,
    pd.Series(LONG, dtype="Int64"),
    pd.Series(LONG, dtype="int64[pyarrow]"),
    pl.Series(LONG),
    pl.Series(LONG, dtype=pl.Int128),
    pa.array(LONG),
    np.ma.masked_less(CODES, 0),
    pd.Index(TEXT),
    pl.Series(TEXT, dtype=pl.Categorical),
    pa.array(TEXT).dictionary_encode(),
    pa.chunked_array([pa.array(TEXT[:2]).dictionary_encode(), pa.array(TEXT[2:]).dictionary_encode()]),
    pd.Categorical(DECLARED, list("wzyx")),
    pl.Series(DECLARED, dtype=pl.Enum(list("wzyx"))),
    pa.array(pd.Categorical(DECLARED, list("wzyx"), ordered=True)),
    pd.Series(pd.arrays.ArrowExtensionArray(pa.array(pd.Categorical(DECLARED, list("wzyx"), ordered=True)))),
    TIMES,
    TIMES - TIMES[1],
    pd.Series(TIMES),
    pd.Series(TIMES).dt.tz_localize("Europe/Paris"),
    pl.Series(TIMES),
    pa.array(TIMES),
    pl.Series([np.nan if k < 0 else k / 2 for k in CODES]),
]


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: type(column).__name__)
def test_labels_keep_their_identity_and_their_order(column):
    (labels,) = encode(column, "absorb", 5)
    assert_array_equal(labels.codes, CODES)
    assert len(set(labels.levels)) == 3


@pytest.mark.parametrize("unit", ["ns", "us", "D"])
def test_a_time_is_the_same_level_in_any_container(unit):
    times = np.datetime64("2020-01-01") + np.arange(3).astype(f"m8[{unit}]")
    columns = [times, pd.Series(times), pl.Series(times), pa.array(times)]
    for first in columns:
        for second in columns:
            known, new = (encode(each, "absorb", 3)[0].levels for each in (first, second))
            assert_array_equal(find_levels(new, known), range(3))
    assert find_levels([datetime.date(2021, 1, 1)], known)[0] == -1


def test_ids_that_have_become_floats_are_refused():
    with pytest.raises(ValueError, match="clusters holds long ids"):
        encode(pd.Series([7e17 + 100 * k for k in range(5)]), "clusters", 5)


rng = np.random.default_rng(0)
x = np.sort(rng.standard_normal(300))[::-1].copy()
WON = 2 * x + rng.logistic(size=300) > 0
WORDS = np.where(WON, "a", "b")  # the success comes first, both in the rows and in the alphabet
SLOPE = fi.glm(x, WON, family="binomial").coef[0]


@pytest.mark.parametrize(
    ("y", "sign"),
    [
        (WORDS, -1),
        (pl.Series(WORDS, dtype=pl.Categorical), -1),
        (pl.Series(WORDS, dtype=pl.Enum(["b", "a"])), 1),
        (pd.Series(pd.Categorical(WORDS, ["b", "a"])), 1),
        (pd.DataFrame({"y": pd.Categorical(WORDS, ["b", "a"])}), 1),
        (pa.array(pd.Categorical(WORDS, ["b", "a"], ordered=True)), 1),
        (np.where(WON, 2, 1), 1),
    ],
)
def test_the_second_label_is_the_success_everywhere(y, sign):
    options = {"solver": fi.glm, "family": "binomial"}
    column = y["y"] if isinstance(y, pd.DataFrame) else y
    fits = [
        fi.glm(x, y, family="binomial"),
        fi.fit_groups(x, y, np.zeros(300), **options),
        fi.fit_rolling(x, y, 300, **options),
        fi.fit_formula("y ~ x", {"x": x, "y": column}, **options),
        fi.fit_formula("y ~ x", {"x": x, "y": column, "g": np.zeros(300)}, by="g", **options),
    ]
    assert_allclose([fit.coef.item() for fit in fits], sign * SLOPE)
    assert len({fit.classes for fit in fits}) == 1


@pytest.mark.parametrize("response", ["C(y, levels=['b', 'a'])", "C(y, Treatment('b'))"])
def test_a_formula_states_the_order_of_a_response(response):
    fit = fi.fit_formula(f"{response} ~ x", {"x": x, "y": WORDS}, solver=fi.glm, family="binomial")
    assert fit.classes == ("b", "a") and fit.coef[0] == pytest.approx(SLOPE)


def test_a_group_with_one_label_does_not_recode_it():
    y = np.where(WON & (np.arange(300) % 2 == 1), 2, 1)
    with pytest.warns(fi.ConvergenceWarning, match="separated"):
        fits = fi.fit_groups(x, y, np.arange(300) % 2, solver=fi.glm, family="binomial")
    assert fits.predict([0.0], [0])[0] < 1e-3
