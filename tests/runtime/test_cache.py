"""The disk cache, tried on the toy package."""

import gc
import shutil

import pytest

from fastirls._runtime import jit

from ..helpers import run_python
from .toy import INNER

CALL = "from toy.outer import outer; print(outer(1), sum(outer.stats.cache_hits.values()))"


def value_and_hits(toy, prelude="", **environment):
    environment = {"NUMBA_CACHE_DIR": str(toy.parent / "cache"), "PYTHONDONTWRITEBYTECODE": "1"} | environment
    return tuple(map(int, run_python(prelude + CALL, cwd=toy.parent, **environment).split()))


@pytest.mark.slow
def test_the_cache_hits_but_is_never_stale_or_fatal(toy):
    assert value_and_hits(toy) == (2, 0)
    assert value_and_hits(toy) == (2, 1)  # fails if Numba's private cache classes have changed

    (toy / "inner.py").write_text(INNER.format(5))
    assert value_and_hits(toy) == (6, 0)

    (entry,) = (toy.parent / "cache").rglob("*.nbc")  # the outdated one is gone
    stored = bytearray(entry.read_bytes())
    stored[len(stored) // 2] ^= 1
    entry.write_bytes(stored)
    assert value_and_hits(toy) == (6, 0)
    assert value_and_hits(toy) == (6, 1)


@pytest.mark.slow
def test_nowhere_to_write_is_a_miss(toy):
    blocker = toy / "__pycache__"  # a file where each folder would go stops even the superuser
    blocker.touch()
    places = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(blocker / "below"))
    assert value_and_hits(toy, **places) == (2, 0)


@pytest.mark.slow
def test_a_full_disk_is_a_miss(toy):
    prelude = "import pathlib\ndef full(*_): raise OSError(28, 'No space left')\npathlib.Path.write_bytes = full\n"
    assert value_and_hits(toy, prelude) == (2, 0)
    assert not list((toy.parent / "cache").rglob("*.*"))


@pytest.mark.slow
def test_a_new_zip_file_is_not_served_the_old_kernels(toy):
    prelude = "import sys; sys.path.insert(0, 'bundle.zip')\n"
    for step in 1, 5:
        (toy / "inner.py").write_text(INNER.format(step))
        shutil.make_archive(toy.parent / "bundle", "zip", toy.parent, "toy")
        assert value_and_hits(toy, prelude, XDG_CACHE_HOME=str(toy.parent / "cache")) == (1 + step, 0)


@pytest.mark.slow
def test_an_upgrade_under_a_running_program_does_not_poison_the_cache(toy):
    prelude = f"import toy.outer, pathlib; pathlib.Path('toy/inner.py').write_text({INNER.format(5)!r})\n"
    assert value_and_hits(toy, prelude) == (2, 0)
    assert value_and_hits(toy) == (6, 0)


def test_compiling_leaves_the_garbage_collector_as_it_was():
    before = gc.get_threshold()
    assert jit.kernel(lambda x: x + 1)(1) == 2 and gc.get_threshold() == before
