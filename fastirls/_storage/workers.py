"""Running recipes on Dask's workers. A round is one graph, with one task for each chunk."""

import functools
import itertools
import operator
import uuid
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .._runtime.extras import require
from .recipes import Constant, PerChunk, Program, Recipe, Source, in_order

Combine = Callable[[Any, Any], Any]

_FAN_IN = 16


class Workers:
    """The chunks of one table. Sums are combined in a fixed tree, so neither workers nor their deaths change a bit.

    A vector that is still in use is kept where it was computed, if computing it again would read a source.
    """

    def __init__(self, X: Any, heights: tuple[int, ...]) -> None:
        self._dask = require("dask", "dask")
        self._get = self._dask.base.get_scheduler(collections=[X])
        client = getattr(self._get, "__self__", None)
        self._client: Any = client if hasattr(client, "scheduler_info") else None
        self.n = sum(heights)
        self.heights = heights
        self.spans = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(heights)])]
        self.vectors: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # those in use
        self._kept: dict[Recipe, list[Any]] = {}  # a future for each chunk; without a cluster, its value

    def source(self, array: Any, may_hold: bool = False) -> Source:
        """An array with these rows, in these chunks."""
        given = array.rechunk((self.heights, *[-1] * (array.ndim - 1)))
        own = given
        if self._client is not None and len(given.dask.layers) > 1:
            # Under the user's keys, the scheduler would see these tasks again in a lazy result, fused differently.
            own = given.map_blocks(_unchanged, name=f"fastirls-source-{uuid.uuid4().hex}", dtype=given.dtype)
        if may_hold and self._has_room(own):
            return Source(own.persist(), given)
        # One layer has nothing to fuse. If it is persisted, `optimize` would drop its futures.
        return Source(self._dask.optimize(own)[0] if len(own.dask.layers) > 1 else own, given)

    def _has_room(self, X: Any) -> bool:
        """Whether a cluster can keep X between passes. A local scheduler would gather it, so it reads X anew."""
        if self._client is None:
            return False
        # Workers without a limit count as 0 there. They have their machines' memory.
        memory = self._client.scheduler_info()["total_memory"]
        return bool(X.nbytes <= (memory or sum(dict(self._client.run(_machine_memory).values()).values())) / 2)

    def run(
        self, own: Recipe | None, shared: Recipe | None, combine: Any = None, numbers: Iterable[int] | None = None
    ) -> tuple[list[Any], Any]:
        """Each chunk's value of `own`, and the chunks' values of `shared`, combined. `numbers` chooses chunks."""
        numbers = range(len(self.spans)) if numbers is None else list(numbers)
        roots = [root for root in (own, shared) if root is not None]
        leaves, recipes = in_order(roots, self._kept)
        new = self._worth_keeping(recipes) if len(numbers) == len(self.spans) else []
        graph = _Graph()
        for leaf in leaves:
            graph.tasks |= self._tasks_behind(leaf)
        tasks = self._tasks(leaves, recipes, [*roots, *new], numbers, lambda source: source.array)
        jobs = [graph.add("job", task) for task in tasks]
        wanted = [[graph.add("part", (operator.itemgetter(k), job)) for job in jobs] for k in range(len(roots + new))]
        if shared is not None:
            wanted[len(roots) - 1] = [graph.total(wanted[len(roots) - 1], combine)]
        results = self._submit(graph.tasks, wanted, len(roots))
        self._kept |= zip(new, results[len(roots) :], strict=True)
        reached = in_order(self._in_use(), self._kept)[0]
        self._kept = {leaf: self._kept[leaf] for leaf in reached if leaf in self._kept}
        return [] if own is None else results[0], None if shared is None else results[len(roots) - 1][0]

    def as_array(self, recipe: Recipe, dtype: np.dtype) -> Any:
        """A vector as a Dask array. It starts from the user's own arrays, so it needs nothing that the fit kept."""
        leaves, recipes = in_order([recipe], ())
        name = f"fastirls-rows-{uuid.uuid4().hex}"
        numbers = range(len(self.spans))
        tasks = self._tasks(leaves, recipes, [recipe], numbers, lambda source: source.given)
        layer = {(name, i): (functools.partial(_only_output, run), *keys) for i, (run, *keys) in enumerate(tasks)}
        sources = [leaf.given for leaf in leaves if isinstance(leaf, Source)]
        graph = require("dask.highlevelgraph", "dask").HighLevelGraph.from_collections(name, layer, sources)
        return require("dask.array", "dask").Array(graph, name, (self.heights,), meta=np.empty(0, dtype))

    def _in_use(self) -> list[Recipe]:
        return [vector.recipe for vector in self.vectors.values()]

    def _worth_keeping(self, recipes: list[Recipe]) -> list[Recipe]:
        in_use = set(self._in_use())
        costly = set()
        chosen = []
        for recipe in recipes:
            if any(isinstance(each, Source) or each in costly for each in recipe.inputs):
                if recipe in in_use:
                    chosen.append(recipe)
                else:
                    costly.add(recipe)
        return chosen

    def _is_fetched(self, leaf: Any) -> bool:
        return isinstance(leaf, Source) or (isinstance(leaf, Recipe) and self._client is not None)

    def _tasks_behind(self, leaf: Any) -> dict[Any, Any]:
        if isinstance(leaf, Source):
            return dict(leaf.array.__dask_graph__())
        return {future.key: future for future in self._kept[leaf]} if self._is_fetched(leaf) else {}

    def _tasks(
        self,
        leaves: list[Any],
        recipes: list[Recipe],
        outputs: list[Recipe],
        numbers: Sequence[int],
        array_of: Callable[[Source], Any],
    ) -> list[tuple[Any, ...]]:
        """One for each of these chunks, which gives a list of the outputs."""
        carried, fetched = ([leaf for leaf in leaves if self._is_fetched(leaf) == flag] for flag in (False, True))
        program = Program.of(carried + fetched, recipes, outputs)

        def value(leaf: Any, i: int) -> Any:
            if isinstance(leaf, Constant):
                return leaf.value
            return leaf.values[i] if isinstance(leaf, PerChunk) else self._kept[leaf][i]

        def key(leaf: Any, i: int) -> Any:
            if isinstance(leaf, Source):
                return array_of(leaf).name, i, *[0] * (leaf.given.ndim - 1)
            return self._kept[leaf][i].key

        return [
            (functools.partial(program.run, [value(leaf, i) for leaf in carried]), *(key(leaf, i) for leaf in fetched))
            for i in numbers
        ]

    def _submit(self, tasks: dict[Any, Any], wanted: list[list[Any]], n_returned: int) -> list[Any]:
        """The first few lists of keys as values. The others stay on a cluster, as futures."""
        if self._client is None:
            return list(self._get(tasks, wanted))
        # A graph carries any vectors that the client holds, and the user could do nothing about Dask's warning.
        with self._dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
            futures = self._client.get(tasks, wanted, sync=False)
        return [*self._client.gather(futures[:n_returned]), *futures[n_returned:]]


class _Graph:
    def __init__(self) -> None:
        self.tasks: dict[Any, Any] = {}
        self._token = uuid.uuid4().hex

    def add(self, name: str, task: tuple[Any, ...]) -> tuple[str, int]:
        key = f"fastirls-{name}-{self._token}", len(self.tasks)
        self.tasks[key] = task
        return key

    def total(self, keys: list[Any], combine: Combine) -> Any:
        while len(keys) > 1:
            groups = [keys[start : start + _FAN_IN] for start in range(0, len(keys), _FAN_IN)]
            keys = [self.add("total", (functools.partial(_reduce, combine), *group)) for group in groups]
        return keys[0]


def _machine_memory(dask_worker: Any) -> tuple[str, int]:
    return dask_worker.ip, require("distributed.system", "dask").MEMORY_LIMIT


def _reduce(combine: Combine, *parts: Any) -> Any:
    with np.errstate(all="ignore"):
        return functools.reduce(combine, parts)


def _unchanged(chunk: Any) -> Any:
    return chunk


def _only_output(run: Callable[..., list[Any]], *chunks: Any) -> Any:
    return run(*chunks)[0]
