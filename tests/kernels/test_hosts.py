"""The vector code for register files other than this machine's, and with the JIT off."""

import platform

import pytest

from ..helpers import run_python

pytestmark = pytest.mark.slow

GRAM = """
import numpy as np
from fastirls import least_squares
from fastirls.kernels import hard_threshold, weighted_gram
from fastirls.kernels._simd import host
rng = np.random.default_rng(0)
for n, d in [(1, 1), *((300, d) for d in range(2, 17)), (517, 29), (270, 101)]:
    X, weights = rng.standard_normal((n, d)), rng.standard_normal(n)
    np.testing.assert_allclose(weighted_gram(X, weights), (X.T * weights) @ X, atol=1e-10)
for columns in (slice(None), slice(None, None, 2)):
    for X in (np.asarray(rng.standard_normal((301, 23)), order=order)[:, columns] for order in "CF"):
        assert np.allclose(least_squares(X, X.sum(1)).coef, 1)
sizes = rng.standard_normal(9001)
assert np.array_equal(hard_threshold(sizes, 7000), abs(sizes).argsort().argsort() < 7000)
print(host.LANES)
"""


def test_a_generic_cpu(monkeypatch):
    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    assert run_python(GRAM, NUMBA_CPU_NAME="generic").strip() == "2"


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="AVX2 is x86's")
def test_avx2():
    from numba.core.codegen import get_host_cpu_features

    if "+avx2" not in get_host_cpu_features():
        pytest.skip("this processor cannot run AVX2")
    assert run_python(GRAM, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx,+avx2,+fma").strip() == "4"


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="AVX-512 is x86's")
def test_the_register_block_is_not_unrolled_for_zen_4(monkeypatch):
    from numba.core.codegen import get_host_cpu_features

    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    if "+avx512f" not in get_host_cpu_features():
        pytest.skip("this processor cannot run AVX-512")
    code = """
import numba, numpy as np
from fastirls.kernels import _gram
from fastirls._runtime import jit
compiled = numba.njit(**jit.FLAGS)(_gram.gram_panels.py_func)
compiled(np.ones((9, 9)), np.zeros(9), np.ones(9), False, np.ones(9), 0, 9, 0, 9)
print(max(block.count("vfmadd") for block in compiled.inspect_asm(compiled.signatures[0]).split("LBB")))
"""
    assert run_python(code, NUMBA_CPU_NAME="znver4").strip() == "24"  # one for each of its 4 x 6 sums


def test_a_fit_with_the_jit_off():
    code = """
from fastirls import _stackloss, robust_regression
print(*robust_regression(_stackloss.X, _stackloss.y).outliers.nonzero()[0])
"""
    assert run_python(code, NUMBA_DISABLE_JIT="1").split() == ["0", "2", "3", "20"]
