"""The names that a formula's code can use, beside the columns."""

import ast
import importlib
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from types import ModuleType
from typing import Any

import numpy as np
import scipy.special
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_transform

from ._expressions import analyse, is_name
from ._lags import lag

_RESERVED = ("C", "I", "Q", "offset")


def _learning_from_finite_cells(transform: Callable[..., Any]) -> Any:
    """One NaN, from a lag or a log, would otherwise spread through a mean to every row."""

    @stateful_transform
    def on_finite_cells(data: Any, *arguments: Any, _state: Any = None, **options: Any) -> Any:
        cells = np.asarray(data)
        if cells.ndim == 1 and cells.dtype.kind == "f" and not (finite := np.isfinite(cells)).all():
            if not _state:
                transform(cells[finite], *arguments, _state=_state, **options)
            data = np.where(finite, cells, np.nan)
        return transform(data, *arguments, _state=_state, **options)

    return on_finite_cells


_BUILT_IN: dict[str, Any] = {
    **TRANSFORMS,
    **{
        name: _learning_from_finite_cells(TRANSFORMS[name])
        for name in ("center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc")
    },
    "lag": lag,
    "offset": TRANSFORMS["I"],
}


def borrow(
    expressions: Iterable[str], scope: Mapping[str, Any], columns: Collection[str]
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """What the expressions take from their caller: objects, and modules, which pickle only as names to import."""
    scope = {"exp10": scipy.special.exp10, **scope}  # formulaic's raises x to the tenth power
    objects: dict[str, Any] = {}
    modules: dict[str, list[str]] = {}
    for expression in expressions:
        code = analyse(expression)
        names = [name for name in code.variables if name not in columns and name in scope]
        if is_name(expression):  # a whole term, which a constant or a function cannot be
            names = [name for name in names if isinstance(scope[name], list | tuple | range) or np.ndim(scope[name])]
        names += [name for name in code.functions if callable(scope.get(name)) and name not in _RESERVED]
        for name in names:
            value = scope[name]
            if isinstance(value, ModuleType) and sys.modules.get(value.__name__) is value:
                modules.setdefault(name, [value.__name__]).extend(_submodules(code.tree, name, value))
            else:
                objects[name] = value
    return objects, modules


def _submodules(tree: ast.expr, name: str, module: ModuleType) -> list[str]:
    """Those that the code reaches through `name`. Importing a package need not import them."""
    paths = [ast.unparse(node).partition(".") for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    reached = [f"{module.__name__}.{rest}" for root, _, rest in paths if root == name]
    return [path for path in reached if path in sys.modules]


def namespace(objects: dict[str, Any], modules: dict[str, list[str]]) -> dict[str, Any]:
    imported = {name: [importlib.import_module(path) for path in paths] for name, paths in modules.items()}
    return _BUILT_IN | objects | {name: found[0] for name, found in imported.items()}
