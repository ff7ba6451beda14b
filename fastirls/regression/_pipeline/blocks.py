"""The compiled stages, for tables that are their own samples. A single call has a block of one."""

from typing import NamedTuple

import numpy as np

from ..._ending import ending
from ..._input.arrays import as_doubles
from ..._input.frames import column_labels
from ..._runtime.jit import frozen
from ..._storage.dense import optional
from .._inference.caveats import unequal_noise
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._model.study import Options, default_cov_type
from .._report.facts import warn_if_weights_reject
from .._sample.conclude import Estimates, conclude
from .._sample.load import load
from .._sample.sandwich import Kind
from .._sample.table import Block, Facts, table_of
from .data import Data
from .method import Context, Method


class Fitted(NamedTuple):
    block: Block
    estimates: Estimates
    outliers: np.ndarray  # beside the responses


def fit_block(
    method: Method,
    context: Context,
    options: Options,
    X: np.ndarray,
    y: np.ndarray,
    counts: np.ndarray | None,
    spans: np.ndarray,
    fit_intercept: bool,
    is_watched: bool = False,
) -> Fitted:
    """Fit the tables that `spans` names, as `load` reads them.

    If a single fit `is_watched`, its iterates are kept.
    """
    n_params = X.shape[1] + fit_intercept
    max_iter = min(context.max_iter, method.most_steps)
    block = Block.empty(len(spans), max(int(spans[:, 2].max()), 1), n_params, method.n_nuisances, max_iter * is_watched)
    precision = 2.0**-23 if X.dtype.kind == "f" and X.dtype.itemsize <= 4 else 2.0**-52
    cells = frozen(as_doubles(X))
    load(
        cells, frozen(y), optional(counts), spans, method.needs.searches, options.weight_type is None, precision, block
    )
    method.fit_sample(block, context._replace(max_iter=max_iter))
    fitted = Fitted(block, Estimates.empty(len(spans), n_params), np.zeros(len(y), np.bool_))
    names = (options.cov_type or default_cov_type(method.default_cov_type, is_survey) for is_survey in (False, True))
    kind, survey_kind = (Kind.__members__.get(name, Kind.classical).value for name in names)  # other kinds come later
    conclude(
        block,
        (kind, survey_kind),
        method.can_lose_levels,
        method.has_one_scale,
        context.max_iter > max_iter,
        fitted.estimates,
        fitted.outliers,
    )
    return fitted


def table_result(
    method: Method, data: Data, X: np.ndarray, y: np.ndarray, counts: np.ndarray | None, fitted: Fitted, facts: Facts
) -> RegressionResult | None:
    """The result of a single table that has raised no flag. None if a missing cell is an error."""
    table, rows = table_of(facts, fitted.block.cells[0])
    params, stderr, test_stderr, roots = [each[0] for each in fitted.estimates]
    residuals = rows.residuals * facts.spread
    weights = rows.trust.copy()
    present: slice | np.ndarray = slice(None)
    n_omitted = 0
    if facts.n_rows < len(y):
        present = rows.positions.astype(np.intp)
        incomplete = ~(np.isfinite(y) & np.isfinite(X).all(axis=1))
        if data.nan_policy == "raise" and (incomplete if counts is None else incomplete & (counts > 0)).any():
            return None
        n_omitted = int(np.count_nonzero(incomplete))
        with np.errstate(all="ignore"):
            residuals = np.where(
                incomplete, np.nan, y - X @ params[data.fit_intercept :] - params[0] * data.fit_intercept
            )
        residuals[present] = rows.residuals * facts.spread
        weights = np.bincount(present, rows.trust, len(y))

    labels = column_labels(data.X)
    cov_type = data.options.cov_type or default_cov_type(method.default_cov_type, facts.has_fractions)
    if facts.has_fractions:
        warn_if_weights_reject(fitted.outliers[present], table.counts)
    inference = Inference(
        method=method.title,
        n_rows=facts.total,
        stderr=stderr,
        test_stderr=test_stderr,
        freedom=facts.freedom,
        noise=facts.noise * facts.spread,
        noise_freedom=max(facts.noise_freedom, min(facts.freedom, 1.0)),
        root=roots[0].T,
        second_root=roots[1].T if cov_type == "sandwich" else None,
        cov_type=cov_type,
        caveat=unequal_noise(X[present], labels, rows.residuals / facts.scale, table.counts)
        if method.has_one_scale
        else "",
    )._asdict() | method.prediction_fields(fitted.block, facts)
    if inference["empirical"] and (counts is not None or n_omitted):
        inference["counts"] = np.bincount(rows.positions.astype(np.intp), table.counts, len(y))
    return RegressionResult(
        params=params.copy(),
        fit_intercept=data.fit_intercept,
        scale=facts.scale * facts.spread,
        residuals=residuals,
        weights=weights,
        outliers=fitted.outliers,
        n_iter=facts.n_iter,
        n_obs=int(facts.total),
        r_squared=facts.r_squared,
        _labels=labels,
        _nan_policy=data.nan_policy,
        _inference=inference,
        _response=(column_labels(data.y) or (None,))[0],
        _n_omitted=n_omitted,
        _weight_type="fractional" if facts.has_fractions else None,
        **ending(facts.findings),
    )
