"""The labels of the fits."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._input.labels import encode, joint_codes, refuse_unlabelled


def encode_groups(groups: Any, n: int, nan_policy: str) -> tuple[np.ndarray, np.ndarray, tuple[Any, ...]]:
    """Each row's group or -1, the sorted labels, and their name. Several columns give tuples, and a name for each."""
    columns = encode(groups, "groups", n)
    for labels in columns if nan_policy == "raise" else ():
        refuse_unlabelled("groups", labels, labels.codes < 0)
    names = tuple(labels.name for labels in columns)
    if len(columns) == 1:
        return columns[0].codes, as_labels(columns[0].levels), names
    rows = np.flatnonzero(np.all([labels.codes >= 0 for labels in columns], axis=0))
    codes = np.full(n, -1)
    if len(rows):
        codes[rows] = functools.reduce(joint_codes, [labels.codes[rows] for labels in columns])
    members = np.empty(codes.max() + 1, np.intp)  # any one of each group
    members[codes[rows]] = rows
    parts = [[labels.levels[code] for code in labels.codes[members]] for labels in columns]
    return codes, as_labels(list(zip(*parts, strict=True))), names


def as_labels(levels: Sequence[Any]) -> np.ndarray:
    """A vector. NumPy alone would make rows of tuples, and text of numbers that stand among texts."""
    kinds = set(map(type, levels))
    return np.array(levels) if kinds in ({int}, {float}, {bool}) else np.fromiter(levels, object, len(levels))
