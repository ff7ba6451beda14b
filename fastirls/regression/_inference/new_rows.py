"""What a prediction needs beside X: the offset, trials, precisions and absorbed levels of the new rows."""

from typing import Any

import numpy as np

from ..._input.alignment import Aligned, align, check_indexes, without_index
from ..._input.labels import Labels, find_levels


def align_new_rows(X: Any, n: int, nan_policy: str, held: dict[str, Any], given: dict[str, Any]) -> Aligned:
    """The options that are `given` for new rows, and for the others those that X has `held` in its columns."""
    if "offset" in held and given.get("offset") is not None:
        raise TypeError("this fit reads its offset from the table, so it takes no other")
    options = {name: without_index(values) for name, values in held.items()}
    check_indexes(X=X, **given)
    options |= {name: without_index(values) for name, values in given.items() if values is not None}
    if np.isscalar(options.get("sample_weight")):
        options["sample_weight"] = np.full(n, options["sample_weight"])
    aligned = align(None, n, nan_policy, **options)
    if aligned.trials is not None and (aligned.trials < 0).any():
        raise ValueError(f"trials must not be negative, but row {np.argmax(aligned.trials < 0)} is")
    return aligned


def precision_roots(given: Aligned) -> np.ndarray | float:
    if given.sample_weight is None:
        return 1.0
    is_valid = (given.sample_weight > 0) | (given.missing is not None and given.missing)
    if not is_valid.all():
        raise ValueError(f"sample_weight must be positive, but row {is_valid.argmin()} is not")
    return np.sqrt(np.where(given.sample_weight > 0, given.sample_weight, np.nan))


def known_positions(labels: Labels, known: dict[Any, float]) -> np.ndarray:
    """Each row's position among a factor's effects, or -1 if it has no label."""
    positions = find_levels(labels.levels, list(known))
    if len(new := np.flatnonzero(positions < 0)):
        factor = "absorb" if labels.name is None else f"the absorbed factor {labels.name!r}"
        raise ValueError(f"{factor} has levels that the fit does not know: {[labels.levels[k] for k in new[:10]]}")
    return np.asarray(np.append(positions, -1)[labels.codes])


def require_offset(given: Aligned) -> None:
    """For a fit that had one."""
    if given.offset is None:
        raise ValueError(
            "the fit had an offset, so it needs that of the new rows; pass offset=, which is 0 for a unit of exposure"
        )
