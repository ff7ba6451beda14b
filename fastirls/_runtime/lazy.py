"""Attributes that are computed when they are first read."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class Lazy(Generic[Value]):
    """`functools.cached_property`, without the lock that makes all threads wait for each other in Python 3.11."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, owner: Any, kind: type) -> Value:
        vars(owner)[self._compute.__name__] = value = self._compute(owner)
        return value
