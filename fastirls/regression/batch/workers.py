"""The columns of a Dask array, fitted block by block where they lie. Only the results travel."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._input.arrays import real_values
from ..._runtime.extras import require
from ..._runtime.settings import entry_point
from ..._runtime.threads import one_thread
from .job import Job
from .layouts import Columns
from .outcomes import Outcomes

_MOST_CELLS = 2**24  # in a block of whole columns

Part = tuple[int, Outcomes, np.ndarray]


def fit_on_workers(
    job: Job, Y: Any, weights: np.ndarray | None, labels: np.ndarray | None, advance: Callable[[int], object]
) -> tuple[Outcomes, np.ndarray]:
    """The outcomes and the outliers. `labels` are as in `Columns`."""
    dask = require("dask", "dask")
    most = max(_MOST_CELLS // len(Y), 1)
    widths = tuple(min(most, width - start) for width in Y.chunks[1] for start in range(0, width, most))
    blocks = Y.rechunk((-1, widths)).to_delayed().ravel()
    shared = dask.delayed(job, traverse=False)
    tasks = []
    for block, (start, stop) in zip(blocks, itertools.pairwise([0, *itertools.accumulate(widths)]), strict=True):
        own_weights = weights if weights is None or weights.shape[1] == 1 else weights[:, start:stop]
        own_labels = None if labels is None else labels[start:stop]
        tasks.append(dask.delayed(_fit_columns)(shared, block, own_weights, own_labels, start))
    outcomes = Outcomes(Y.shape[1], job.d)
    outliers = np.empty(Y.shape, bool)

    def take(start: int, part: Outcomes, marks: np.ndarray) -> None:
        outcomes.add_part(start, part)
        outliers[:, start : start + marks.shape[1]] = marks

    client = getattr(dask.base.get_scheduler(collections=[Y]), "__self__", None)
    if client is not None and hasattr(client, "scheduler_info"):
        futures = client.compute(tasks)
        try:
            for _, part in require("distributed", "dask").as_completed(futures, with_results=True):
                take(*part)
                advance(part[2].shape[1])
        finally:
            client.cancel(futures)
    else:
        sizes = {task.key: width for task, width in zip(tasks, widths, strict=True)}
        watcher = (None, None, None, lambda key, *_: advance(sizes.get(key, 0)), None)  # Dask's `posttask`
        for part in dask.compute(*tasks, callbacks=[watcher], optimize_graph=False):
            take(*part)
    return outcomes, outliers


def _fit_columns(job: Job, block: Any, weights: np.ndarray | None, labels: np.ndarray | None, start: int) -> Part:
    layout = Columns(real_values(block, "Y"), weights, labels)
    with one_thread():
        return start, entry_point(job.run)(layout, lambda _: None), layout.outliers
