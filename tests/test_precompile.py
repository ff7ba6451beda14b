"""The build, from a copy of the source with one short call in its lists. `.ci/run` tries the whole lists."""

import itertools
import json
import shutil
import subprocess
import sys
import zipfile

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastirls._precompile import calls
from fastirls._runtime.bundle import LEVEL
from fastirls._runtime.target import LEVELS

from .helpers import ROOT, run_python

FITS = """
import multiprocessing, pickle, sys
from concurrent.futures import ThreadPoolExecutor
import dask.array as da, numpy as np
from distributed import Client
import fastirls
X = np.random.default_rng(1).standard_t(3, (9000, 6))
def fit(rows=X):
    return fastirls.robust_mean(rows).mean.tolist()
def in_other_places():
    with multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn").Pool(1) as pool:
        means = [*ThreadPoolExecutor(3).map(fit, [X, np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2]])]
        means.append(pool.apply(fastirls.robust_mean, [X]).mean.tolist())
    with Client(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        unfold = fastirls.kernels._simd.tiles.unfold
        assert client.submit(unfold, np.ones(99), 1).result() == 1
        return [*means, fit(da.from_array(X, chunks=(3000, 6)))]
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "fastirls", folder / "fastirls", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "hatch_build.py", "README.md", "LICENSE":
        shutil.copy(ROOT / name, folder)
    with (folder / "fastirls/_precompile/calls.py").open("a") as file:
        file.write("EVERYDAY = COMPLETE = [lambda X, y: fastirls.robust_mean(X)]\n")
    return folder


def test_the_forms_are_all_the_dense_types_that_kernels_can_get():
    kinds = [numba.typeof(X) for dtype in ("float64", "float32") for X in calls._dense(np.ones((3, 2)), dtype)]
    assert [(str(kind.dtype), kind.layout) for kind in kinds] == list(itertools.product(["float64", "float32"], "CFA"))


@pytest.mark.slow
def test_an_installed_wheel_compiles_nothing_in_threads_forks_or_dask_and_agrees_with_the_jit(source, tmp_path):
    site = tmp_path / "site"
    options = "--no-build-isolation", "--no-deps", "--no-index", "--quiet"
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "--target", site, source], check=True)
    assert "py3-none-any" not in next(site.glob("*.dist-info/WHEEL")).read_text()

    cache = tmp_path / "cache"  # any process that compiles leaves a file here
    place = {"cwd": site, "PYTHONPATH": str(site), "NUMBA_CACHE_DIR": str(cache), "NUMBA_BOUNDSCHECK": "0"}
    means = json.loads(run_python(FITS + "print(in_other_places())", **place))
    assert not list(cache.rglob("*.nbc"))

    shutil.rmtree(site / "fastirls/_bundle")
    assert_allclose(means, [json.loads(run_python(FITS + "print(fit())", **place))] * 5, rtol=1e-9)
    assert list(cache.rglob("*.nbc"))


@pytest.mark.slow
def test_a_build_whose_worker_dies_gives_a_wheel_without_a_bundle(source, tmp_path):
    broken = shutil.copytree(source, tmp_path / "source")
    with (broken / "fastirls/_precompile/calls.py").open("a") as file:
        file.write("import os; EVERYDAY[0] = lambda X, y: (fastirls.kernels.weighted_gram(X, y), os._exit(1))\n")
    wheel = run_python("from hatchling.build import build_wheel; print(build_wheel('.'))", cwd=broken).strip()
    assert wheel.endswith("py3-none-any.whl")
    assert not [name for name in zipfile.ZipFile(broken / wheel).namelist() if "_bundle" in name]
    assert not (broken / "fastirls/_bundle" / LEVEL.cpu).exists()


@pytest.mark.slow
def test_a_release_has_each_kernel_for_each_level(source):
    code = """
from fastirls._precompile.build import build
from fastirls._runtime.target import LEVELS
print(*build(False, LEVELS))
"""
    files = [source / "fastirls/_bundle" / name for name in run_python(code, cwd=source, NUMBA_CACHE_DIR="").split()]
    kernels = [[file.name.rsplit(".", 2)[0] for file in files if file.parent.name == level.cpu] for level in LEVELS]
    assert kernels[0] == kernels[-1] and any("gram" in name for name in kernels[0])
    assert all(file.exists() for file in files)


@pytest.mark.slow
def test_precompile_names_the_kernels_that_no_call_reaches(source):
    code = "import runpy, sys; sys.argv[1:] = ['--precompile']; runpy.run_module('fastirls', run_name='__main__')"
    with pytest.raises(AssertionError, match=r"quantile\.simplex\.fit_tables.*add one"):
        run_python(code, cwd=source, NUMBA_CACHE_DIR="")
    assert list((source / "fastirls/_bundle" / LEVEL.cpu).glob("*gram*"))
