"""The modes of many small groups."""

import numpy as np

from ...._runtime.jit import kernel
from ....kernels._order import argsort

_TRIED = 8  # quantiles of a level; a cluster that holds an eighth of it is then sure to be tried


@kernel
def level_modes(values: np.ndarray, weights: np.ndarray, reach: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Of a few evenly spaced quantiles in each level, the one with the most bisquare weight about it.

    The vectors are sorted by level. `reach` is where a row's bisquare weight ends. A median would be lost in any
    level where scattered outliers happen to be the majority.
    """
    modes = np.zeros(len(ends))
    order = np.empty(len(values), np.int64)
    scratch = np.empty(2 * len(values))
    for level in range(len(ends)):
        start = ends[level - 1] if level else 0
        stop = ends[level]
        cells = values[start:stop]
        shares = weights[start:stop]
        limits = reach[start:stop]
        argsort(cells, order, scratch)
        stride = 0.0
        for i in range(len(cells)):
            stride += shares[i] / _TRIED
        passed = stride / 2
        most = -1.0
        for i in order[: len(cells)]:
            passed += shares[i]
            if passed >= stride:
                passed %= stride
                support = 0.0
                for j in range(len(cells)):
                    rest = 1 - ((cells[j] - cells[i]) / limits[j]) ** 2
                    support += shares[j] * rest * rest if rest > 0 else 0.0
                # Between equal supports the smaller shift wins: garbage tends to be extreme.
                is_tie = abs(support - most) <= 1e-9 * most
                if abs(cells[i]) < abs(modes[level]) if is_tie else support > most:
                    modes[level] = cells[i]
                    most = support
    return modes
