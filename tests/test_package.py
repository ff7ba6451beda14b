import ast
import graphlib
import importlib.util
import inspect
import numbers
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

import fastirls
from fastirls.kernels._passes import row_terms

from .helpers import run_python

PACKAGE = Path(fastirls.__file__).parent
LAYERS = [
    {"_runtime"},
    {"kernels", "_ending"},
    {"_storage", "_input", "_stats", "_iterate", "losses", "families", "_stackloss"},
    {"regression", "estimation", "datasets"},
    {"optimize", "baselines"},
    {"sklearn", "plot", "formula"},
    {"__main__", "_precompile", "_migrations"},
]


def imported_names():
    """A module, one that it imports from, each as its path below the package, and the name."""
    for path in sorted(PACKAGE.rglob("*.py")):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and parts != ("__init__",):
                name = "." * node.level + (node.module or "")
                top, *target = importlib.util.resolve_name(name, ".".join(["fastirls", *parts[:-1]])).split(".")
                for alias in node.names if top == "fastirls" else ():
                    member = PACKAGE.joinpath(*target, alias.name)
                    if member.is_dir() or member.with_suffix(".py").exists():
                        yield parts, (*target, alias.name), alias.name
                    elif target:
                        yield parts, tuple(target), alias.name


def imports():
    return {(source, target) for source, target, _ in imported_names()}


def test_imports_point_down_the_layers():
    height = {part: height for height, parts in enumerate(LAYERS) for part in parts}
    for source, target in imports():
        assert height[target[0]] <= height[source[0]], (source, target)
        assert {source[0], target[0]} != {"regression", "estimation"}, (source, target)


def test_no_folder_has_a_cycle_among_its_members():
    needs = defaultdict(set)
    for source, target in imports():
        depth = next((i for i, pair in enumerate(zip(source, target, strict=False)) if pair[0] != pair[1]), None)
        if depth is not None:
            needs[source[: depth + 1]].add(target[: depth + 1])
    order = list(graphlib.TopologicalSorter(needs).static_order())  # raises, and names the cycle
    assert order.index(("regression", "_model")) < order.index(("regression", "default"))


def test_methods_share_only_the_default():
    for source, target in imports():
        if source[0] == target[0] == "regression" and source[1] not in (target[1], "batch", "instruments"):
            assert target[1].startswith("_") or target[1] == "default", (source, target)


def test_no_statistical_constant_comes_from_the_kernels():
    """What leaves `kernels` is a function, a record, a code for a kind of row term, or a fact about the machine."""
    allowed = {"MAGNITUDE_BITS", "N_VALUES", "WIDTH"}  # a bit mask, and the sizes of a table and of a register block
    kinds = {name for name, value in vars(row_terms).items() if name.isupper() and type(value) is int}
    for source, target, name in imported_names():
        if target[0] == "kernels" and source[0] != "kernels":
            value = getattr(importlib.import_module(".".join(["fastirls", *target])), name, None)
            assert not isinstance(value, numbers.Number | tuple | np.ndarray) or name in allowed | kinds, (source, name)


def test_there_is_one_assignment_a_line():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple):
                assert not isinstance(node.value, ast.Tuple), (path, node.lineno)


def test_the_demonstration():
    output = run_python("import runpy; runpy.run_module('fastirls', run_name='__main__')")
    assert "outliers: days 1, 3, 4, 21" in output
    ours, theirs = map(float, re.findall(r"([\d.]+) +\d+ ms", output))
    assert ours < 0.002 and theirs > 1


def test_every_public_function_is_named_in_a_benchmark():
    source = "".join(
        path.read_text(encoding="utf-8") for path in (Path(__file__).parents[1] / "benchmarks").glob("*.py")
    )
    modules = [fastirls, *(getattr(fastirls, name) for name in ("baselines", "datasets", "kernels", "plot", "sklearn"))]
    public = {name: getattr(module, name) for module in modules for name in module.__all__}
    wanted = {name for name, value in public.items() if callable(value) and not name.endswith(("Result", "Warning"))}
    for result in (value for name, value in public.items() if name.endswith("Result")):
        wanted |= {name for name, _ in inspect.getmembers(result, inspect.isfunction) if not name.startswith("_")}
    assert len(wanted) > 80 and not wanted - set(re.findall(r"\w+", source))
