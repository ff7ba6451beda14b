import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fastirls._runtime import blas
from fastirls._runtime.blas import callers_blas, serial_blas


def sizes():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def two_threads():
    """BLAS on two threads, with no thread in control of it."""
    libraries = blas._libraries().shared
    if not libraries:
        pytest.skip("no BLAS with a limit for the whole process")
    before = [(library, library.num_threads) for library in libraries]
    blas._resize([(library, 2) for library in libraries])
    yield
    blas._resize(before)


def overlap(observe):
    """What two threads see in and after fits, of which the first to begin is the first to end."""
    holds = serial_blas(), serial_blas()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(holds[0].__enter__).result()
        second.submit(holds[1].__enter__).result()
        first.submit(holds[0].__exit__, None, None, None).result()
        during = second.submit(observe).result()
        second.submit(holds[1].__exit__, None, None, None).result()
        return during, first.submit(observe).result(), second.submit(observe).result()


def test_overlapping_fits_give_the_threads_back(two_threads):
    assert overlap(sizes) == ({1}, {2}, {2})


def test_a_limit_for_each_thread_is_restored_by_each(monkeypatch):
    class Library(threading.local):
        size = 4

        def get_num_threads(self):
            return self.size

        def set_num_threads(self, size):
            self.size = size

    library = Library()
    libraries = blas._libraries()._replace(shared=[], per_thread=[library])
    monkeypatch.setattr(blas, "_libraries", lambda: libraries)
    assert overlap(library.get_num_threads) == (1, 4, 4)


def test_the_host_keeps_control_after_a_fit_on_a_thread_that_lives_on(two_threads):
    with ThreadPoolExecutor(1) as worker:
        assert worker.submit(serial_blas()(sizes)).result() == {1}
        with threadpool_limits(1):
            assert sizes() == {1}
        assert sizes() == {2}


def test_nested_holds_are_lifted_together(two_threads):
    with serial_blas(), serial_blas():
        with callers_blas():
            assert sizes() == {2}
        assert sizes() == {1}
    assert sizes() == {2}


def test_the_limit_holds_when_another_thread_set_the_last_one():
    seen = []

    def fit():
        with serial_blas():
            seen.append(sizes())

    with threadpool_limits(2, "blas"):
        before = sizes()
        thread = threading.Thread(target=fit)
        thread.start()
        thread.join()
        assert seen == [{1}] and sizes() == before
