"""The default's kernels as Python calls them: for one table, and as a second opinion on other solvers."""

import numpy as np

from ...kernels._passes.noise import CENTRE, FLOOR, N_ENTRIES, SCALE, WIDTH
from ...kernels._whole.audit import find_suspects, has_broken_down
from ...kernels._whole.block import BROKE_DOWN, CONVERGED, DESIGN, N_PRESENT, ORIGIN, RANK, SPREAD, STATUS, Block
from ...kernels._whole.default import keep_default, run_default
from .plan import Setting

# For a second opinion.
_ROUGH = 0.3
_MOST_STEPS = 500


def _table(block: Block, k: int) -> np.ndarray:
    height = DESIGN + int(block.facts[k, RANK])
    m = int(block.facts[k, N_PRESENT])
    return block.cells[k, : height * m].reshape(height, m)


def fit_default_alone(block: Block, seed: int, tol: float, max_iter: int) -> np.ndarray | None:
    """Fit the block's one table, and return its model of the noise in the user's units, unless it has none."""
    facts = block.facts[0]
    if facts[STATUS] != CONVERGED:
        return None
    table = _table(block, 0)
    found = run_default(table, facts, seed, 1.0, tol, max_iter)
    keep_default(table, facts, block.models[0, : len(table) - DESIGN], max_iter, *found)
    noise = found[0][:N_ENTRIES]
    for entry in SCALE, CENTRE, WIDTH, FLOOR:
        noise[entry] *= facts[SPREAD]
    noise[CENTRE] += facts[ORIGIN]
    return noise if noise[SCALE] > 0 else None


def audit_block(block: Block, setting: Setting, quantile: float = 0.5) -> None:
    """Mark the fits that have broken down. Among many, only those that a screen suspects are checked."""
    is_central = quantile == 0.5
    if setting.is_alone:
        suspects = block.facts[:, STATUS] == CONVERGED
    else:
        suspects = np.zeros(len(block.facts), np.bool_)
        find_suspects(block, is_central, suspects)
    for k in suspects.nonzero()[0]:
        table = _table(block, k)
        facts = block.facts[k]
        state, _, _, rows, _ = run_default(table, facts, setting.seed, 0.0, _ROUGH, _MOST_STEPS)
        if has_broken_down(table, facts, is_central, state, rows):
            facts[STATUS] = BROKE_DOWN
