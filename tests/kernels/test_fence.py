"""The vector code against its plain twins, and fastirls under a Numba that breaks the vector code."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastirls._runtime.jit import FLAGS
from fastirls.kernels._simd import narrow, register_blocks, streams
from fastirls.kernels._simd.llvm.intrinsics import rehearse

from ..helpers import run_python

pytestmark = pytest.mark.slow

CALLS = {  # a tuple is the shape of an array
    "products": (register_blocks.add_products, [(4, 24), (9, 24), 1, 16, (40,), 3, 0, 0]),
    "patch": (register_blocks.pack_patch, [(9, 7), 2, 3, (7,), (7,), (7, 8), 4]),
    "block": (register_blocks.add_block, [(12, 5), 2, 5, (5, 8), (12, 8), 0, 0]),
    "fitted": (streams.subtract_product, [(23, 11), 2, (11,), (11,), (11,), (21,)]),
    "raw fitted": (streams.subtract_product, [(23, 11), 2, None, None, (11,), (21,)]),
    "gradient": (streams.add_gradient, [(23, 11), 2, (11,), (11,), (21,), (11,)]),
    "raw gradient": (streams.add_gradient, [(23, 11), 2, None, None, (21,), (11,)]),
}


@pytest.mark.parametrize("call", CALLS)
def test_vector_code_is_in_use_and_equals_its_twin(call):
    function, template = CALLS[call]

    def arguments():
        rng = np.random.default_rng(0)
        return [rng.standard_normal(each) if isinstance(each, tuple) else each for each in template]

    fast, plain = arguments(), arguments()
    rehearse(function.twin.__name__, tuple(map(numba.typeof, fast)))  # raises under a Numba that costs us speed
    compiled = numba.njit(lambda *given: function(*given))
    compiled(*fast)
    numba.njit(**FLAGS)(function.twin)(*plain)
    assert " x double>" in compiled.inspect_llvm(compiled.signatures[0])
    for ours, theirs in zip(fast, plain, strict=True):
        if isinstance(ours, np.ndarray):
            assert_allclose(ours, theirs, atol=1e-13)


def test_the_narrow_loops_equal_their_twins():
    rng = np.random.default_rng(0)
    X, bits = rng.standard_normal((50, 11)), rng.standard_normal(640).view(np.int64)
    bounds = np.array([0.3, 0.6]).view(np.int64)

    def outputs(add_outer_products, compare_keys, list_set_bits):
        gram, marks, words = np.zeros((11, 11)), np.zeros(640, bool), np.zeros(10, np.int64)
        places, count = np.zeros(800, np.int64), np.ones(1, np.int64)
        add_outer_products(X, X[:, 0].copy(), 3, 47, gram)
        compare_keys(bits, *bounds, marks, words)
        words[3], words[4] = 0, -1
        list_set_bits(words, 7, places, count)
        return np.triu(gram), marks, words.view(np.uint8), places[: count[0]]

    functions = narrow.add_outer_products, narrow.compare_keys, narrow.list_set_bits
    fast = outputs(*(numba.njit((lambda function: lambda *given: function(*given))(each)) for each in functions))
    for ours, theirs in zip(fast, outputs(*(numba.njit(each.twin) for each in functions)), strict=True):
        assert_allclose(ours, theirs, atol=1e-13)


@pytest.mark.parametrize(
    "breakage",
    [
        "import sys; sys.modules['fastirls.kernels._simd.llvm.emitter'] = None",
        "from llvmlite import ir; del ir.IRBuilder.shuffle_vector",
    ],
    ids=["on import", "on compiling"],
)
def test_broken_vector_code_costs_only_speed(breakage, tmp_path):
    code = f"""
import logging, sys, numba
logging.basicConfig(stream=sys.stdout)
{breakage}
import numpy as np, fastirls
fastirls._runtime.bundle.FOLDERS.clear()
X = np.random.default_rng(0).standard_normal((301, 13))
np.testing.assert_allclose(fastirls.kernels.weighted_gram(X, X[:, 0].copy()), (X.T * X[:, 0]) @ X, atol=1e-10)
"""
    assert "slower loops" in run_python(code, NUMBA_CACHE_DIR=str(tmp_path), PYTHONWARNINGS="error")
