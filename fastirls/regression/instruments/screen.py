"""The rows that the robust fit leaves out. This is a heuristic: it runs `robust_regression` on each equation."""

from typing import Any

import numpy as np

from ..._ending import Flag, has_converged
from ..._runtime.warnings import ConvergenceWarning, collected, warn
from ..default.fit import robust_regression
from .columns import Columns

_MOST_TIED = 0.4  # of a variable's rows; with more, a fit to the majority would reject all of its other values
_PASSED_ON = Flag.NO_MAJORITY | Flag.RIVAL_FIT | Flag.DISTINCT_GROUP | Flag.DISTINCT_LEVELS


def screen_rows(
    columns: Columns, y: np.ndarray, is_present: np.ndarray, options: dict[str, Any]
) -> tuple[np.ndarray, Flag]:
    """A mask of the rows that any equation rejects, and what those fits have warned of."""
    rejected = np.zeros(len(y), bool)
    notes: dict[int, str] = {}

    def reject(name: str, X: Any, response: np.ndarray) -> bool:
        """Returns whether it could judge all rows. A label shows no outliers, and nor do responses that mostly tie."""
        values, sizes = np.unique(response[is_present], return_counts=True)
        is_tied = sizes.max() > _MOST_TIED * sizes.sum()
        is_judged = is_present & (response != values[sizes.argmax()]) if is_tied else is_present
        sizes = np.sort(sizes)[: len(sizes) - is_tied]
        if len(sizes) <= 2 or sizes[-1] > _MOST_TIED * sizes.sum() or sizes.sum() <= 2 * (X.shape[1] + 1):
            return False
        with collected() as caught:
            fit = robust_regression(X, np.where(is_judged, response, np.nan), cov_type="HC0", **options)
        for flag, text in caught:
            if flag & _PASSED_ON:
                notes.setdefault(flag, f"in the equation for {name}, {text}")
        np.logical_or(rejected, fit.outliers, out=rejected)
        return not is_tied

    reject("y", columns.beside(columns.endogenous, columns.instruments), y)
    first_stage = columns.beside(columns.instruments)
    are_screened = [
        reject(repr(name), first_stage, x) for name, x in zip(columns.names, columns.endogenous.T, strict=True)
    ]
    # Without a first stage, nothing shows a bad instrument but its own value. To leave rows out by that biases nothing.
    for z in () if all(are_screened) else columns.instruments.T:
        reject("an instrument", columns.beside(np.ones((len(y), 1))), z)

    flags = Flag.NONE
    for flag, text in notes.items():
        warn(text, UserWarning if has_converged(flag) else ConvergenceWarning, flag)
        flags |= flag
    return rejected, flags
