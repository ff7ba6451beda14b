"""The search's minima for the sample of any problem."""

from collections.abc import Callable

import numpy as np

from ..._stats.scales import NORMAL_MAD
from .._linalg.collinearity import Screened
from .._sample.search import CLEAR, find_minima
from .._sample.table import Block, Table, unpack
from .condense import on_dense_columns
from .start import Start
from .whiten import whiten_sample


@on_dense_columns
def search_sample(
    screened: Screened, rng: np.random.Generator, improve: Callable[[Block, np.ndarray, int], None] | None = None
) -> Start:
    """The best minimum, and the finalists. A method may `improve` on them, given the block, them and a seed."""
    sample = whiten_sample(screened, keeps_remote=improve is not None)
    seed = int(rng.integers(2**62))
    found = find_minima(sample.block, seed, sample.n_streams)
    facts = sample.block.facts_of(0)
    p = facts.rank
    minima = [(each[:p], each[p] * facts.spread) for each in found[0] if each[p] < np.inf]
    finalists = tuple(sample.reaching_far_rows(*each) for each in minima)
    if improve is None:
        return Start(finalists[0], minima[0][1] / NORMAL_MAD, finalists=finalists)
    improve(sample.block, found, seed)
    model = sample.to_model(unpack(sample.block, 0)[2].fit)
    is_decided = len(finalists) == 1 or sample.is_whole or _wins_clearly(sample.table, found[0])
    return Start(model, finalists=() if is_decided and not np.any(sample.remote) else finalists)


def _wins_clearly(table: Table, found: np.ndarray) -> bool:
    """Whether all rows would agree: the best is far tighter than the next, and has a majority by 9 deviations."""
    p = len(table.Z)
    cutoff = found[0, p]
    n_held = table.counts @ (np.abs(table.y - found[0, :p] @ table.Z) <= 2 * cutoff)
    return bool(found[1, p] > CLEAR * cutoff and n_held > (table.total + 9 * table.total**0.5) / 2)
