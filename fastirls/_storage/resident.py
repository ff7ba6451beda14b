"""Vectors over the rows that stay on Dask's workers, and that solvers use as they would NumPy's.

Arithmetic only extends a recipe. A reduction, or reading a few rows, runs it. Any NumPy function that is not
written here gathers the vector first, so it costs the client memory but gives the same answer.
"""

import copy
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .chunked import split_indices
from .recipes import PerChunk, Recipe
from .workers import Combine, Workers


def each_row(function: Callable[..., Any], *vectors: Any, **constants: Any) -> Any:
    """``function(*vectors, **constants)``, where it returns vectors in which each row depends on that row alone.

    The result is an array whose last axis is the rows, or a tuple of those and of values that do not depend on the
    rows. Resident vectors give resident ones. The function must pickle, and leave its arguments unchanged.
    """
    if (first := _first_resident(vectors)) is None:
        return function(*vectors, **constants)
    call = functools.partial(function, **copy.deepcopy(constants))
    recipe = first.derive(call, *vectors)
    with np.errstate(all="ignore"):
        found = call(*map(_one_row, vectors))
    if not isinstance(found, tuple):
        return first.sibling(recipe, found)
    parts = [
        first.sibling(Recipe(operator.getitem, recipe, k), part) if isinstance(part, np.ndarray) else part
        for k, part in enumerate(found)
    ]
    return getattr(found, "_make", tuple)(parts)


def over_rows(function: Callable[..., Any], *vectors: Any, combine: Combine = operator.add, **constants: Any) -> Any:
    """``function(*vectors, **constants)``, where `combine` gives that from its results for two parts of the rows."""
    if (first := _first_resident(vectors)) is None:
        return function(*vectors, **constants)
    return first.workers.run(None, first.derive(functools.partial(function, **constants), *vectors), combine)[1]


def rows_and_sums(function: Callable[..., Any], *vectors: Any, **constants: Any) -> Any:
    """`each_row` and `over_rows` at once, for a function that returns a tuple of vectors and then an array of sums."""
    if not is_resident(*vectors):
        return function(*vectors, **constants)
    *found, sums = each_row(function, *vectors, **constants)
    return *found, sums.workers.run(None, sums.recipe, operator.add)[1]


def least_distinct(vector: Any, count: int) -> np.ndarray:
    """The first few of ``np.unique(vector)``."""
    least = functools.partial(_least_distinct, count)
    return np.asarray(over_rows(least, vector, combine=least))


def is_resident(*vectors: Any) -> bool:
    return _first_resident(vectors) is not None


def as_input(workers: Workers, value: Any) -> Any:
    """A vector, None or a scalar as the input of a recipe. A vector on the client is sent in stretches."""
    if isinstance(value, Resident):
        return value.recipe
    if np.ndim(value) == 0:
        return value
    value = np.array(value)  # the recipe may run after its owner has changed it
    return PerChunk([value[..., span] for span in workers.spans]) if value.shape[-1] == workers.n else value


class Resident(NDArrayOperatorsMixin):
    """An array whose last axis is the rows. `like` has its type and its other axes.

    One that `is_selection` holds only the rows that a mask chose, so that its length is not known.
    """

    def __init__(self, workers: Workers, recipe: Recipe, like: np.ndarray, is_selection: bool = False) -> None:
        self.workers = workers
        self.recipe = recipe
        self.is_selection = is_selection
        self.like = np.ones((*like.shape[:-1], 1), like.dtype)
        self.dtype = like.dtype
        self.ndim = like.ndim
        workers.vectors[id(self)] = self

    def derive(self, function: Callable[..., Any], *operands: Any) -> Recipe:
        return Recipe(function, *(as_input(self.workers, each) for each in operands))

    def sibling(self, recipe: Recipe, like: np.ndarray) -> "Resident":
        return Resident(self.workers, recipe, like, self.is_selection)

    def as_dask(self) -> Any:
        return self.workers.as_array(self.recipe, self.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.like.shape[:-1], over_rows(_length, self) if self.is_selection else self.workers.n

    @property
    def size(self) -> int:
        return self.like.size * self.shape[-1]

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self)) if self.ndim == 1 else (self[k] for k in range(len(self.like)))

    def __bool__(self) -> bool:
        raise ValueError("the truth value of a vector is ambiguous")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        gathered = np.concatenate(self.workers.run(self.recipe, None)[0], axis=-1, dtype=dtype, casting="unsafe")
        gathered.flags.writeable = bool(copy)  # a write to it would not reach the workers
        return gathered

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (None,), **options: Any) -> Any:
        target = out[0]
        is_plain = method == "__call__" and ufunc.nout == 1 and self._takes(*inputs)
        if is_plain and ufunc is np.matmul and target is None and np.shape(inputs[1])[-1:] == np.shape(inputs[1]):
            return over_rows(np.matmul, *inputs)
        if is_plain and ufunc.signature is None and "where" not in options and not isinstance(target, np.ndarray):
            result = each_row(ufunc, *inputs, **options)
        elif isinstance(target, Resident):
            result = target.__array__(copy=True)
            getattr(ufunc, method)(*_gathered(inputs), out=result, **_gathered(options))
        else:
            outputs = {} if target is None else {"out": out}
            return getattr(ufunc, method)(*_gathered(inputs), **outputs, **_gathered(options))
        if target is None:
            return result
        target[:] = result
        return target

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function in _ELEMENTWISE and len(arguments) >= _ELEMENTWISE[function] and self._takes(*arguments):
            if "out" not in options and all(np.ndim(each) == 0 for each in options.values()):
                return each_row(function, *arguments, **options)
            if (target := options.pop("out", None)) is not None:
                target[:] = function(*arguments, **options)
                return target
        is_written = function in _FUNCTIONS and arguments[0] is self
        if is_written and (result := _FUNCTIONS[function](*arguments, **options)) is not NotImplemented:
            return result
        return function(*_gathered(arguments), **_gathered(options))

    def _takes(self, *operands: Any) -> bool:
        """Whether each is a scalar, is broadcast along the rows, or has these rows."""
        lengths = [(), (1,)] if self.is_selection else [(), (1,), (self.workers.n,)]
        return all(
            each.is_selection == self.is_selection if isinstance(each, Resident) else np.shape(each)[-1:] in lengths
            for each in operands
        )

    def __getitem__(self, key: Any) -> Any:
        if _is_everything(key):
            return self
        if key is None or (self.ndim == 2 and isinstance(key, int | np.integer | slice)):
            return each_row(operator.itemgetter(key), self)
        if self.ndim == 1 and _is_mask(key) and self._takes(key):
            return Resident(self.workers, self.derive(operator.getitem, self, key), self.like, is_selection=True)
        if self.ndim > 1 or self.is_selection or isinstance(key, tuple):
            return np.asarray(self)[_gathered(key)]
        indices = self._indices(key)
        out = np.empty(indices.size, self.dtype)
        parts = split_indices(indices.ravel(), self.workers.spans)
        if parts:
            recipe = Recipe(operator.getitem, self.recipe, PerChunk({i: rows for i, (_, rows) in parts.items()}))
            for (places, _), values in zip(parts.values(), self.workers.run(recipe, None, None, parts)[0], strict=True):
                out[places] = values
        return out.reshape(indices.shape)[()]

    def __setitem__(self, key: Any, value: Any) -> None:
        if _is_everything(key):
            if isinstance(value, Resident) and (value.like.shape, value.dtype) == (self.like.shape, self.dtype):
                self.recipe = value.recipe
            else:  # without the old recipe, so that recipes do not chain from step to step
                self.recipe = self._filled(value, self.dtype)
        elif self.ndim == 2:
            self.recipe = Recipe(_assigned, self.recipe, key, as_input(self.workers, value))
        elif _is_mask(key) and (isinstance(value, Resident) or np.ndim(value) == 0):
            self.recipe = self.derive(_assigned, self, key, value)
        else:
            indices = self._indices(key)
            values = np.broadcast_to(value, indices.shape).ravel()
            nothing = np.empty(0, np.intp)
            found = split_indices(indices.ravel(), self.workers.spans)
            places, rows = zip(*(found.get(i, (nothing, nothing)) for i in range(len(self.workers.spans))), strict=True)
            self.recipe = Recipe(_assigned, self.recipe, PerChunk(rows), PerChunk([values[each] for each in places]))

    def _filled(self, value: Any, dtype: Any) -> Recipe:
        shapes = PerChunk([(*self.like.shape[:-1], height) for height in self.workers.heights])
        return Recipe(np.full, shapes, as_input(self.workers, value), dtype)

    def _indices(self, key: Any) -> np.ndarray:
        n = self.workers.n
        if isinstance(key, slice):
            return np.arange(*key.indices(n))
        indices = np.flatnonzero(key) if _is_mask(key) else np.asarray(key, np.intp)
        if ((indices < -n) | (indices >= n)).any():
            raise IndexError(f"an index is out of bounds for {n} rows")
        return np.asarray(indices % n)

    def copy(self) -> "Resident":
        return self.sibling(self.recipe, self.like)

    def astype(self, dtype: Any) -> Any:
        return each_row(np.asarray, self, dtype=dtype)

    def clip(self, low: Any = None, high: Any = None) -> Any:
        return np.clip(self, low, high)

    def _reduced(self, ufunc: np.ufunc, axis: int | None = None, **options: Any) -> Any:
        if axis is not None and axis % self.ndim < self.ndim - 1:
            return each_row(ufunc.reduce, self, axis=axis, **options)
        combine = functools.partial(_either, ufunc)
        found = over_rows(_reduced_if_any, self, combine=combine, ufunc=ufunc, axis=axis, options=options)
        return ufunc.reduce(self.like[..., :0], axis, **options) if found is None else found

    def sum(self, axis: int | None = None) -> Any:
        return self._reduced(np.add, axis)

    def mean(self) -> Any:
        return self.sum() / self.size

    any = functools.partialmethod(_reduced, np.logical_or)
    all = functools.partialmethod(_reduced, np.logical_and)
    min = functools.partialmethod(_reduced, np.minimum)
    max = functools.partialmethod(_reduced, np.maximum)

    def _located(self, choose: Callable[[Any], Any]) -> int:
        if self.ndim > 1 or self.is_selection:
            return int(choose(np.asarray(self)))
        values, rows = zip(*self.workers.run(Recipe(_chosen, choose, self.recipe), None)[0], strict=True)
        chunk = choose(values)
        return int(self.workers.spans[chunk].start + rows[chunk])

    argmax = functools.partialmethod(_located, np.argmax)
    argmin = functools.partialmethod(_located, np.argmin)


def _full_like(vector: Resident, value: Any, dtype: Any = None) -> Any:
    if vector.is_selection:
        return each_row(np.full_like, vector, value, dtype=dtype)
    like = np.zeros_like(vector.like, dtype)
    return vector.sibling(vector._filled(value, like.dtype), like)


def _flatnonzero(vector: Resident) -> Any:
    if vector.ndim > 1 or vector.is_selection:
        return NotImplemented
    parts = vector.workers.run(Recipe(np.flatnonzero, vector.recipe), None)[0]
    return np.concatenate([span.start + part for span, part in zip(vector.workers.spans, parts, strict=True)])


def _cumsum(vector: Resident) -> Any:
    if vector.ndim > 1 or vector.is_selection:
        return NotImplemented
    local = Recipe(np.cumsum, vector.recipe)
    ends = np.cumsum([0, *vector.workers.run(Recipe(operator.getitem, local, -1), None)[0]])
    return vector.sibling(Recipe(np.add, local, PerChunk(list(ends))), np.cumsum(vector.like))


def _searchsorted(vector: Resident, values: Any, side: str = "left") -> Any:
    return over_rows(np.searchsorted, vector, v=values, side=side)


_ELEMENTWISE = {np.where: 3, np.clip: 1, np.nan_to_num: 1, np.isclose: 2, np.round: 1}  # with their fewest arguments
_METHODS = "sum", "mean", "any", "all", "min", "max", "argmax", "argmin", "copy"
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): getattr(Resident, name) for name in _METHODS},
    np.shape: lambda vector: vector.shape,
    np.ndim: lambda vector: vector.ndim,
    np.count_nonzero: lambda vector: int(over_rows(np.count_nonzero, vector)),
    np.array_equal: lambda vector, other: bool((vector == other).all()),
    np.full_like: _full_like,
    np.empty_like: lambda vector, dtype=None: _full_like(vector, 0, dtype),
    np.zeros_like: lambda vector, dtype=None: _full_like(vector, 0, dtype),
    np.ones_like: lambda vector, dtype=None: _full_like(vector, 1, dtype),
    np.flatnonzero: _flatnonzero,
    np.cumsum: _cumsum,
    np.searchsorted: _searchsorted,
}


def _first_resident(values: tuple[Any, ...]) -> Resident | None:
    for value in values:
        if type(value) is Resident:
            return value
    return None


def _one_row(value: Any) -> Any:
    """A stand-in that shows what type and shape a function returns."""
    if isinstance(value, Resident):
        return value.like.copy()
    return np.asarray(value)[..., :1].copy() if np.ndim(value) else value


def _gathered(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _gathered(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_gathered, value))
    return np.asarray(value) if isinstance(value, Resident) else value


def _is_everything(key: Any) -> bool:
    return key is Ellipsis or (isinstance(key, slice) and key == slice(None))


def _is_mask(key: Any) -> bool:
    return isinstance(key, Resident | np.ndarray) and key.dtype == bool


def _least_distinct(count: int, *parts: np.ndarray) -> np.ndarray:
    return np.unique(np.concatenate(parts))[:count]


def _length(chunk: np.ndarray) -> int:
    return int(chunk.shape[-1])


def _assigned(chunk: np.ndarray, key: Any, value: Any) -> np.ndarray:
    chunk = chunk.copy()
    chunk[key] = value
    return chunk


def _reduced_if_any(chunk: np.ndarray, ufunc: np.ufunc, axis: int | None, options: dict[str, Any]) -> Any:
    return ufunc.reduce(chunk, axis, **options) if chunk.size else None


def _either(ufunc: np.ufunc, first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else ufunc(first, second)


def _chosen(choose: Callable[[Any], Any], chunk: np.ndarray) -> tuple[Any, int]:
    row = choose(chunk)
    return chunk[row], row
