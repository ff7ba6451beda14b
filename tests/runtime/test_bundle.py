"""The bundle, tried on the toy package: it serves what it holds, and any miss costs only time."""

import ast
import shutil

import pytest

from fastirls._runtime.bundle import LEVEL
from fastirls._runtime.target import IS_ARM, LEVELS, Target, level_of

from ..helpers import run_python
from .toy import INNER, write_toy

pytestmark = pytest.mark.slow
on_x86 = pytest.mark.skipif(IS_ARM, reason="ARM has one level")

EXPORT = """
import numba, numpy as np
from toy.outer import ends, lanes, outer
from toy._runtime.dispatcher import prepare_export
prepare_export()
outer.export((numba.int64,)), lanes.export(()), ends.export((numba.typeof(np.ones((2, 2))),))
"""
WATCH = """
import numba, numpy as np
from numba.core import event
from toy.outer import ends, lanes, outer
with event.install_recorder("numba:compile") as recorder:
    value = {}
print((value, bool(recorder.buffer)))
"""


def settings(toy, target=LEVEL):
    return {
        "NUMBA_CACHE_DIR": "",
        "NUMBA_CPU_NAME": target.cpu,
        "NUMBA_CPU_FEATURES": target.features,
        "NUMBA_BOUNDSCHECK": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
        "cwd": toy.parent,
    }


def value_and_compiled(toy, call="outer(1)", prelude="", **changes):
    shutil.rmtree(toy / "__pycache__", ignore_errors=True)  # the JIT's cache
    return ast.literal_eval(run_python(prelude + WATCH.format(call), **settings(toy) | changes))


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    toy = write_toy(tmp_path_factory.mktemp("built"))
    run_python(EXPORT, **settings(toy))
    return toy / "_bundle"


@pytest.fixture
def built(toy, bundle):
    shutil.copytree(bundle, toy / "_bundle")
    return toy


def test_it_serves_every_layout_and_raises_without_unpickling(built):
    prelude = """
import numba, pickle, numpy as np
pickle.loads = pickle.Unpickler = numba.cloudpickle.loads = numba.core.serialize._numba_unpickle = None
A = np.arange(12.0).reshape(3, 4)
def outcome(X):
    try:
        found = ends(X)
    except Exception as error:
        return repr(error)
    return found.first.tolist(), found.last
"""
    call = "[outcome(X) for X in (A, A.T, A[:, ::2], A[:0], A[:1])]"
    expected = [([1], 8), ([4], 3), ([2], 8), "ValueError('no rows')", "IndexError(1)"]
    assert value_and_compiled(built, call, prelude) == (expected, False)
    assert not any(b"outer.py" in entry.read_bytes() for entry in built.rglob("*.bin"))  # no path of the builder's


def test_other_types_and_compiled_callers_get_the_jit_and_calls_stay_direct(built):
    call = "outer(1), outer(0.5), numba.njit(lambda: outer(np.int64(2)))(), setattr(outer, '_served', None), outer(3)"
    assert value_and_compiled(built, call) == ((2, 1.5, 3, None, 4), True)


def test_an_edited_callee_is_a_miss_and_the_next_build_replaces_the_entry(built):
    assert value_and_compiled(built) == (2, False)
    (built / "inner.py").write_text(INNER.format(5))
    assert value_and_compiled(built) == (6, True)
    run_python(EXPORT, **settings(built))
    assert value_and_compiled(built) == (6, False)
    assert len(list(built.rglob("toy.outer.outer.*"))) == 1


def test_a_damaged_file_is_a_miss(built):
    (entry,) = built.rglob("toy.outer.outer.*")
    (another,) = built.rglob("toy.outer.lanes.*")
    whole = entry.read_bytes()
    for damaged in whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:], whole[:500], another.read_bytes():
        entry.write_bytes(damaged)
        assert value_and_compiled(built) == (2, True)


@pytest.mark.parametrize(
    "prelude",
    [
        "import numba; numba.__version__ = '9.0'; numba.version_info = numba.version_info._replace(short=(9, 0))",
        "import llvmlite.binding; llvmlite.binding.address_of_symbol = lambda name: None",
        "import numba, sys; del numba.core.runtime._nrt_python; sys.modules['numba.core.runtime._nrt_python'] = None",
        "import platform; import numba; platform.machine = lambda: 'another'",
        "import os; os.environ['NUMBA_BOUNDSCHECK'] = '1'",
    ],
    ids=["newer Numba", "missing symbol", "moved private name", "other processor", "bounds checks"],
)
def test_another_setting_is_a_miss(built, prelude):
    assert value_and_compiled(built, prelude=prelude) == (2, True)


@on_x86
def test_one_vector_width_never_takes_the_code_of_another(toy):
    for level in LEVELS:
        run_python(EXPORT, **settings(toy, level))
    narrow = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert value_and_compiled(toy, "lanes()", **narrow) == (2, True)
    if LEVEL in LEVELS:
        assert value_and_compiled(toy, "lanes()") == (LEVEL.lanes, False)
        shutil.rmtree(toy / "_bundle" / LEVEL.cpu)
        next((toy / "_bundle").iterdir()).rename(toy / "_bundle" / LEVEL.cpu)
        assert value_and_compiled(toy, "lanes()") == (LEVEL.lanes, True)


@on_x86
def test_a_processor_takes_only_the_level_of_its_own_width():
    v3, v4 = LEVELS
    assert level_of(Target("znver2", v3.features + ",+sha,-avx512f")) == v3
    assert level_of(Target("znver4", v4.features + ",+sha")) == v4
    for host in Target("knl", v3.features + ",+avx512f"), Target("ivybridge", "+avx,+f16c"), Target("generic", ""):
        assert level_of(host) == host


def test_a_bundle_in_the_cache_folder_is_read_too(toy):
    chosen = {"NUMBA_CACHE_DIR": str(toy.parent / "cache")}
    run_python(EXPORT, **settings(toy) | chosen)
    assert value_and_compiled(toy, **chosen) == (2, False)
    assert value_and_compiled(toy) == (2, True)


NOTICE = """
import io, logging, sys
class Stream(io.StringIO):
    __module__ = {module!r}
    def isatty(self):
        return {is_terminal}
sys.stderr = Stream()
logging.basicConfig(level=logging.INFO)
"""


@pytest.mark.parametrize(
    ("module", "is_terminal", "count"), [("io", True, 1), ("ipykernel.iostream", False, 1), ("io", False, 0)]
)
def test_compiling_is_announced_once_and_only_to_a_person(built, module, is_terminal, count):
    lines = "len(sys.stderr.getvalue().splitlines())"
    call = f"outer(1), {lines}, outer(0.5), outer(1j).imag, {lines}"
    prelude = NOTICE.format(module=module, is_terminal=is_terminal)
    assert value_and_compiled(built, call, prelude) == ((2, 0, 1.5, 1, count), True)
