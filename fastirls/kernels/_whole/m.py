"""M-estimation with the scale renewed at each step."""

import numpy as np

from ..._runtime.jit import kernel
from .._passes.histogram import CUT
from .._passes.row_terms import HUBER
from .block import (
    CLASSICAL,
    CONVERGED,
    COUNTS,
    CURVATURES,
    FREEDOM,
    N_ITER,
    N_KEPT,
    NOISE,
    NOISE_FREEDOM,
    OUTLYING,
    RANK,
    RESIDUALS,
    SCALE,
    SCORES,
    STATUS,
    TOTAL,
    Block,
    table_of,
)
from .least_squares import start_plainly, start_warmly
from .reweight import MAD, reweight

MAD_EFFICIENCY = 0.37
_FEW_OUTLIERS = 0.15  # with many more the scale can have two solutions, and the start would choose between them


@kernel
def fit_m(block: Block, kind: int, constants: np.ndarray, tol: float, max_iter: int, are_windows: bool) -> None:
    """The classical covariance is Huber's, with his correction for small samples (1981, section 7.6)."""
    is_warm = False
    for k in range(len(block.facts)):
        facts = block.facts[k]
        was_warm = is_warm
        is_warm = False
        if facts[STATUS] != CONVERGED:
            continue
        table = table_of(block.cells[k], facts)
        p = int(facts[RANK])
        n = facts[TOTAL]
        model = block.models[k, :p]
        lower = np.empty((p, p))
        last = block.facts[k - 1]
        band = constants[0] * last[SCALE]
        if not (was_warm and start_warmly(table_of(block.cells[k - 1], last), band, table, model, lower)):
            start_plainly(table, model, lower)
        facts[N_ITER] = 1
        facts[SCALE] = scale = reweight(table, facts, model, kind, constants, MAD, 1.0, tol, max_iter - 1)

        squares = slope = slope_squared = n_outliers = 0.0
        for i in range(table.shape[1]):
            table[OUTLYING, i] = scale == 0 or abs(table[RESIDUALS, i]) > CUT * scale
            n_outliers += table[COUNTS, i] * table[OUTLYING, i]
            squares += table[COUNTS, i] * table[SCORES, i] ** 2
            slope += table[COUNTS, i] * table[CURVATURES, i] / n
            slope_squared += table[COUNTS, i] * table[CURVATURES, i] ** 2 / n
        correction = 1 + p / n * (slope_squared / slope**2 - 1)
        facts[CLASSICAL] = correction * np.sqrt(squares / (n - p)) / slope
        facts[NOISE] = scale * np.sqrt(n / (n - p)) if slope > 0 and n > p else np.nan
        facts[N_KEPT] = n
        facts[FREEDOM] = n - p
        facts[NOISE_FREEDOM] = MAD_EFFICIENCY * (n - p) + 1
        is_warm = are_windows and kind == HUBER and n_outliers < _FEW_OUTLIERS * n and n >= 10 * p
