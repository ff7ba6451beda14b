"""What a solver's compiled form is, and how a block of tables goes through it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._input.options import as_generator, check_choice, check_flag, check_number
from ..._runtime.jit import frozen
from ..._storage.dense import optional
from ...kernels._whole.block import WEIGHTS, Block
from ...kernels._whole.conclude import ROOTS, conclude
from ...kernels._whole.load import load
from ...kernels._whole.sandwich import KINDS

# Of a table that is fitted whole; the general path's sample has as many rows.
MOST_ROWS = 4000
MOST_PARAMS = 32

_SHARED = frozenset({"fit_intercept", "cov_type", "rng", "nan_policy", "sample_weight"})


class Setting(NamedTuple):
    """What a solver's kernel is told beside its own options."""

    seed: int
    are_windows: bool  # whether each table is the one before, moved by a row
    is_alone: bool  # a single call, which can afford a thorough check


class Method(NamedTuple):
    """A solver's compiled form, for some values of its options."""

    title: str  # for the summary
    fit: Callable[[Block, Setting], dict[str, Any] | None]  # for a single call, it may return fields of the Inference
    unasked: str = "classical"  # the kind of standard error
    is_robust: bool = True  # if so, rows that are far out in X need the general path
    can_lose_levels: bool = False
    has_one_scale: bool = False  # and rejects rows by it, so that its errors may need a caveat
    weights_row: int = WEIGHTS  # of a table, for the result's `weights`
    is_empirical: bool = False  # whether all rows count alike, and new responses follow the residuals


class Plan(NamedTuple):
    method: Method
    fit_intercept: bool
    cov_type: str
    seed: int


class Fitted(NamedTuple):
    block: Block
    estimates: np.ndarray  # as `conclude` fills them
    outliers: np.ndarray  # beside the responses
    extras: dict[str, Any] | None


class Form:
    """Makes a solver's plans. `make_method` takes, and checks, the options of its own that the kernels know."""

    def __init__(self, solver: Callable[..., Any], make_method: Callable[..., Method | None]) -> None:
        self._make_method = make_method
        self._defaults = {name: each.default for name, each in inspect.signature(solver).parameters.items()}
        self._own = tuple(inspect.signature(make_method).parameters)
        self._known = _SHARED.union(self._own)

    def plan(self, options: Mapping[str, Any]) -> Plan | None:
        """None if some option needs the general path."""
        for name in options.keys() - self._known:
            given = options[name]
            default = self._defaults.get(name, ...)
            if not (given is default or (type(given) in (int, float) and given == default)):
                return None
        given = self._defaults | dict(options)
        cov_type = given["cov_type"]
        if not (cov_type is None or (isinstance(cov_type, str) and cov_type in KINDS[:-1])):
            return None
        if (method := self._make_method(*(given[name] for name in self._own))) is None:
            return None
        check_choice("nan_policy", given["nan_policy"], ("raise", "omit"))
        fit_intercept = check_flag("fit_intercept", given["fit_intercept"])
        return Plan(method, fit_intercept, cov_type or method.unasked, draw_seed(given["rng"]))


def whole_tolerance(tol: float | None, default: float = 1e-9) -> float:
    return default if tol is None else check_number("tol", tol, 0, np.inf)


def draw_seed(rng: Any) -> int:
    return _seed_of(rng) if type(rng) is int else int(as_generator(rng).integers(2**62))


@functools.lru_cache(64)
def _seed_of(number: int) -> int:
    return int(as_generator(number).integers(2**62))


def fit_block(
    plan: Plan,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
    spans: np.ndarray,
    *,
    are_windows: bool = False,
    is_alone: bool = False,
) -> Fitted:
    """Fit the tables that `spans` names, as `load` reads them. The last is the longest."""
    method = plan.method
    n_params = X.shape[1] + plan.fit_intercept
    precision = 2.0**-23 if X.dtype.kind == "f" and X.dtype.itemsize <= 4 else 2.0**-52
    block = Block.empty(len(spans), int(spans[-1, 2]), n_params)
    cells = frozen(np.require(X, np.float64, ["C", "A", "E"]))
    load(cells, frozen(y), optional(weights), spans, plan.fit_intercept, method.is_robust, precision, block)
    extras = method.fit(block, Setting(plan.seed, are_windows, is_alone))
    estimates = np.full((len(spans), ROOTS + 2 * n_params, n_params), np.nan)
    outliers = np.zeros(len(y), np.bool_)
    conclude(block, KINDS.index(plan.cov_type), method.can_lose_levels, estimates, outliers)
    return Fitted(block, estimates, outliers, extras)
