import re
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from fastirls._runtime import numba_internals
from fastirls._runtime.jit import borrowing, helper, kernel
from fastirls.kernels._order import select

from ..helpers import run_python

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")


def nested():
    @helper
    def total(values):
        if not len(values):
            raise ValueError("no values")
        return values[0] + values[-1]

    middle = helper(lambda values: total(values[1:]) + 1)
    return total, numba.njit(lambda values: middle(values))


def test_a_helper_runs_without_machine_code_of_its_own():
    total, outer = nested()
    assert outer(np.arange(4.0)) == 5
    (compiled,) = total.overloads.values()
    assert isinstance(
        compiled.library, numba_internals._LinkedOnly
    )  # fails if Numba's private compiler classes have changed
    with pytest.raises(ValueError, match="no values"):
        outer(np.ones(1))


def test_a_changed_numba_costs_only_compile_time(monkeypatch):
    monkeypatch.setattr(numba_internals, "_LinkedOnly", None)
    total, outer = nested()
    assert outer(np.arange(4.0)) == 5
    assert type(next(iter(total.overloads.values())).library).__name__ == "JITCodeLibrary"


def test_a_borrowing_helper_counts_no_references_and_may_call_one_that_allocates():
    @helper
    def doubled_sum(values):
        return (2 * values).sum()

    @borrowing
    def of_first_row(table):
        return doubled_sum(table[0])

    @borrowing
    def allocates(values):
        return np.empty(len(values))[0]

    table = np.ones((2, 3))
    before = sys.getrefcount(table)
    assert numba.njit(lambda cells: of_first_row(cells))(table) == 6 and sys.getrefcount(table) == before
    with pytest.raises(numba.NumbaError, match="NRT"):
        numba.njit(lambda cells: allocates(cells))(table)


def test_a_kernel_does_not_lend_its_helpers_to_later_code():
    """It has dropped their unused arguments, so another caller would crash."""

    def spread(x):
        scratch = np.empty(2 * len(x))
        return select(x, len(x) - 1, scratch) - select(x[1:], len(x) // 9, scratch)

    first = kernel(spread)
    first._cache = numba.core.caching.NullCache()
    assert first(np.arange(5.0)) == numba.njit(spread)(np.arange(5.0)) == 3


def test_a_kernel_may_use_the_widest_vectors():
    doubled = kernel(lambda values: 2 * values[0])
    doubled._cache = numba.core.caching.NullCache()  # cached code cannot be inspected
    assert doubled(np.ones(1)) == 2
    assert '"prefer-vector-width"="512"' in doubled.inspect_llvm(doubled.signatures[0])


@pytest.mark.slow
def test_a_numba_without_any_of_those_names_gives_the_same_answer(toy):
    """Numba itself has imported them by then."""
    code = """
import numba, pkgutil
def resolve_name(name): raise ImportError(name)
pkgutil.resolve_name = resolve_name
from toy.outer import outer
print(outer(1), type(outer).__name__)
"""
    assert run_python(code, cwd=toy.parent).split() == ["2", "CPUDispatcher"]


def test_no_other_module_has_a_private_name_of_numbas():
    """`numba.core.event` is documented."""
    private = re.compile(
        r"numba\.(?:core(?! import event$)|_[a-z]|np\b|cpython|misc)|import _dynfunc|no_c\w+_wrapper", re.M
    )
    own = Path(numba_internals.__file__)
    assert [path for path in own.parents[1].rglob("*.py") if private.search(path.read_text())] == [own]
