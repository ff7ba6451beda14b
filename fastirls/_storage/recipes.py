"""How to compute something from each chunk of rows, written down so that a worker can do it later."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._runtime.blas import serial_blas
from .._runtime.threads import one_thread


@dataclass(frozen=True, eq=False)
class Source:
    """The chunks of a Dask array."""

    array: Any  # as passes read it: optimised, and perhaps held on the workers
    given: Any  # as the user built it, which outlives the cluster


@dataclass(frozen=True, eq=False)
class PerChunk:
    """A value from the client for each chunk, by its number."""

    values: Sequence[Any] | Mapping[int, Any]


@dataclass(frozen=True, eq=False)
class Constant:
    value: Any


class Recipe:
    """A function of other recipes, of sources and of values. It must pickle, and leave its arguments unchanged."""

    def __init__(self, function: Callable[..., Any], *inputs: Any) -> None:
        self.function = function
        self.inputs = [each if isinstance(each, Recipe | Source | PerChunk) else Constant(each) for each in inputs]


def in_order(roots: Iterable[Any], known: Container[Any]) -> tuple[list[Any], list[Recipe]]:
    """What the roots start from, and the recipes that lead to them, each after its inputs. `known` ones are leaves."""
    leaves = []
    recipes = []
    seen = set()
    waiting = [(root, False) for root in roots]
    while waiting:  # a loop over columns can chain more recipes than Python may recurse
        node, is_ready = waiting.pop()
        if is_ready:
            recipes.append(node)
        elif node not in seen:
            seen.add(node)
            if isinstance(node, Recipe) and node not in known:
                waiting += [(node, True), *((each, False) for each in node.inputs)]
            else:
                leaves.append(node)
    return leaves, recipes


class Program(NamedTuple):
    """Recipes as one task. Values are numbered: first the leaves, and then each step's result."""

    steps: list[tuple[Callable[..., Any], list[int]]]
    outputs: list[int]

    @classmethod
    def of(cls, leaves: list[Any], recipes: list[Recipe], outputs: list[Any]) -> "Program":
        slots = {node: slot for slot, node in enumerate([*leaves, *recipes])}
        steps = [(recipe.function, [slots[each] for each in recipe.inputs]) for recipe in recipes]
        return cls(steps, [slots[node] for node in outputs])

    def run(self, carried: list[Any], *fetched: Any) -> list[Any]:
        """The leaves are those `carried` in the task, and then those that the scheduler `fetched` for it."""
        values = [*carried, *fetched]
        last_use = {slot: number for number, (_, slots) in enumerate(self.steps) for slot in slots}
        with one_thread(), serial_blas(), np.errstate(all="ignore"):  # the scheduler provides the threads
            for number, (function, slots) in enumerate(self.steps):
                values.append(function(*(values[slot] for slot in slots)))
                for slot in slots:
                    if last_use[slot] == number and slot not in self.outputs:
                        values[slot] = None
        return [values[slot] for slot in self.outputs]
