import itertools
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastirls._runtime.threads import beside, collect, fold, one_thread, row_blocks

from ..helpers import run_python


@given(n=st.integers(0, 10**10), cycles=st.floats(1, 1e6))
def test_blocks_cover_every_row_once(n, cycles):
    blocks = row_blocks(n, cycles)
    assert (blocks[0][0], blocks[-1][1]) == (0, n)
    assert all(first[1] == second[0] for first, second in itertools.pairwise(blocks))


def test_results_are_combined_in_order_however_they_finish():
    def slower_first(i):
        time.sleep(0.02 * (i % 3 == 0))
        return str(i)

    assert fold(slower_first, range(10), str.__add__) == "0123456789"


@pytest.mark.parametrize("failing", [0, 5])
def test_an_error_in_any_thread_reaches_the_caller(failing):
    with pytest.raises(ZeroDivisionError):
        collect(lambda i: 1 / (i - failing), range(10))
    assert collect(abs, [-1, -2]) == [1, 2]


def test_a_task_beside_the_caller_may_split_its_work_and_raise():
    total = beside(lambda: fold(abs, range(-5, 0), int.__add__))
    failing = beside(lambda: 1 / 0)
    assert collect(abs, [-1, -2]) == [1, 2] and total() == 15
    with pytest.raises(ZeroDivisionError):
        failing()
    with one_thread():
        assert beside(threading.get_ident)() == threading.get_ident()


@pytest.mark.slow
def test_numbas_thread_limit_is_honoured():
    code = """
import numba, threading, time
from fastirls._runtime.threads import collect
def where(_):
    time.sleep(0.02)
    return threading.get_ident()
def count():
    return len({thread for inner in collect(lambda _: collect(where, range(3)), range(4)) for thread in inner})
print(count())
for limit in 1, 2:
    numba.set_num_threads(limit)
    print(count())
"""
    assert run_python(code, NUMBA_NUM_THREADS="3").split() == ["3", "1", "2"]
