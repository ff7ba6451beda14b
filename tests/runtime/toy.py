"""A package of a few tiny kernels, with a copy of `_runtime`."""

import shutil
from pathlib import Path

from fastirls import _runtime

INNER = """
from ._runtime.jit import helper
@helper
def inner(x):
    return x + {}
"""
OUTER = """
import typing
import numpy as np
from ._runtime.jit import AnyLayout, kernel
from ._runtime.target import HOST
from .inner import inner
LANES = HOST.lanes
class Ends(typing.NamedTuple):
    first: np.ndarray
    last: float
@kernel
def outer(x):
    return inner(x)
@kernel
def lanes():
    return LANES
@kernel
def ends(X: AnyLayout):
    if not len(X):
        raise ValueError("no rows")
    if len(X) == 1:
        raise IndexError(len(X))
    return Ends(np.full(1, X[0, 1]), X[-1, 0])
"""


def write_toy(parent):
    folder = parent / "toy"
    shutil.copytree(Path(_runtime.__file__).parent, folder / "_runtime", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "__init__.py").touch()
    (folder / "inner.py").write_text(INNER.format(1))
    (folder / "outer.py").write_text(OUTER)
    return folder
