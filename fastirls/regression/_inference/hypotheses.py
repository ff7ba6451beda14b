"""From what a user wants tested to a matrix of contrasts."""

import difflib
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..._input.arrays import real_values
from .estimability import NullVector
from .intervals import Inference

Hypothesis = str | Sequence[str] | ArrayLike


def contrasts_of(
    hypothesis: Hypothesis,
    value: ArrayLike,
    names: tuple[str, ...],
    terms: dict[str, Sequence[int]],
    inference: Inference,
    null: NullVector | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The contrasts, and the value of each. A group of names is tested without those that are collinear."""
    items = np.atleast_1d(np.array(hypothesis, object))
    is_named = items.ndim == 1 and all(isinstance(item, str) for item in items)
    if is_named:
        contrasts = np.eye(len(names))[[k for item in items for k in _positions(item, names, terms)]]
    else:
        contrasts = np.atleast_2d(real_values(hypothesis, "hypothesis")).astype(np.float64)
    if contrasts.shape[1:] != (len(names),) or not contrasts.size or not np.isfinite(contrasts).all():
        raise ValueError(
            f"hypothesis must be names, or finite contrasts with a column for each of the {len(names)} params, "
            f"but its shape is {items.shape}"
        )
    values = real_values(value, "value")
    if values.shape not in ((), (len(contrasts),)) or not np.isfinite(values).all():
        raise ValueError(f"value must be a finite number, or one for each of the {len(contrasts)} restrictions")
    collinear = ~inference.root.any(axis=1) if is_named and len(contrasts) > 1 else np.isnan(inference.stderr)
    collinear = collinear if inference.degenerate is None else collinear & ~inference.degenerate
    is_lost = contrasts[:, collinear].any(axis=1)
    if null is not None and not is_named:
        is_lost &= ~null.is_estimable(contrasts)
    if is_lost.all() or (is_lost.any() and not is_named):
        lost = [names[k] for k in np.flatnonzero(collinear & contrasts.any(axis=0))]
        raise ValueError(f"the columns {lost} are collinear, so their coefficients cannot be tested")
    return contrasts[~is_lost], np.broadcast_to(values, len(contrasts))[~is_lost]


def _positions(item: str, names: tuple[str, ...], terms: dict[str, Sequence[int]]) -> Sequence[int]:
    if item in names:
        return [k for k, name in enumerate(names) if name == item]
    for term, positions in terms.items():
        if _spelling(term) == _spelling(item):
            if not positions:
                raise ValueError(f"the term {item!r} has no column of its own: the other terms span it")
            return positions
    known = list(dict.fromkeys([*terms, *names]))
    nearest = difflib.get_close_matches(item, known, n=8, cutoff=0)
    raise ValueError(f"{item!r} is not a name or a term of this fit; the nearest are {nearest}")


def _spelling(term: str) -> list[str]:
    """What is left without spaces, quotes and the order of an interaction's factors."""
    return sorted(re.sub(r"[\s`'\"]", "", term).split(":"))
