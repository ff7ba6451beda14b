import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, futures_of
from numpy.testing import assert_allclose

from fastirls import least_squares
from fastirls._input.arrays import as_rows

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"key": rng.integers(0, 50, 2000), "x": rng.standard_normal(2000)})
TABLE["y"] = 2 * TABLE.x + rng.normal(0, 0.01, 2000)
SHUFFLES = {
    "set_index": lambda frame: frame.set_index("key"),
    "sort_values": lambda frame: frame.sort_values("key"),
    "merge": lambda frame: frame.merge(dd.from_dict({"key": range(50)}, npartitions=3), on="key", broadcast=False),
}


@pytest.fixture(scope="module")
def client():
    """With no memory limit."""
    place = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, memory_limit=0, **place) as client:
        yield client


@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_shuffled_frame_is_refused_until_it_is_persisted(client, shuffle, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        frame = SHUFFLES[shuffle](dd.from_pandas(TABLE, npartitions=4))
        for X, y in (frame[["x"]], frame.y), (frame[["x"]].values, TABLE.y), (TABLE[["x"]].to_numpy(), frame.y):
            with pytest.raises(ValueError, match=r"Dask shuffle.*persist"):
                least_squares(X, y)
        frame = frame.persist()
        assert_allclose(least_squares(frame[["x"]], frame.y).coef, 2, atol=1e-3)


def test_an_arrays_permutation_is_no_shuffle():
    order = rng.permutation(2000)
    X = da.from_array(TABLE[["x"]].to_numpy(), chunks=500)[order]
    assert_allclose(least_squares(X, TABLE.y.to_numpy()[order]).coef, 2, atol=1e-3)


def test_workers_without_a_limit_keep_what_fits_their_machine(client):
    assert futures_of(as_rows(da.ones((100, 3), chunks=50))._chunks.inputs[0].array)
    assert not futures_of(as_rows(da.ones((2**7, 2**33), chunks=(1, -1)))._chunks.inputs[0].array)


def test_persisted_vectors(client):
    X = da.random.default_rng(0).normal(size=(20_000, 2), chunks=(10_000, 2))
    weights = da.ones(20_000, chunks=10_000).persist()
    assert_allclose(least_squares(X, X.sum(1).persist(), sample_weight=weights).coef, 1)
