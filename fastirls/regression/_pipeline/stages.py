"""One fit, in stages.

The sample's fit depends on the rows and the method alone, and so does whether it is refined. An option that watches
the fit or chooses its errors acts only afterwards, and cannot move it.
"""

from dataclasses import replace

import numpy as np

from ..._ending import Flag
from ..._iterate.driver import Driver, Run
from ..._runtime.settings import entry_point
from .._engine.fit import Descent, Fit, drive
from .._inference.basis import factor_weighted
from .._inference.result import RegressionResult
from .._model.setup import is_doubtful
from .._report.report import report
from .._sample.table import Block, Stage, unpack
from .._starts.start import Start
from .._starts.whiten import WhitenedSample
from .blocks import Fitted, fit_block, table_result
from .data import Data
from .method import Context, Ending, Method


def fit_regression(method: Method, data: Data, driver: Driver) -> RegressionResult:
    small = data.as_small_table() if method.fits_tables else None
    if small is None:
        return finish(method, data, driver, None)

    # A small table is its own sample. Mostly the compiled stages leave nothing to do.
    X, y, counts = small
    context = Context(data.seed, driver.max_iter)
    spans = np.array([[0, 0, len(y)]])
    fitted = fit_block(method, context, data.options, X, y, counts, spans, data.fit_intercept, driver.is_watched)
    facts = fitted.block.facts_of(0)
    is_done = not (facts.needs or facts.findings or driver.is_watched) and data.options.is_plain and facts.noise > 0
    if is_done and (counts is None or not is_doubtful(counts[counts > 0])):
        result = table_result(method, data, X, y, counts, fitted, facts)
        if result is not None:
            return result
    return finish(method, data, driver, fitted)


@entry_point
def finish(method: Method, data: Data, driver: Driver, fitted: Fitted | None) -> RegressionResult:
    """The stages on all rows, from wherever the compiled ones have left a table; from the first, if there is none."""
    problem = data.screened.problem
    needs = Stage.PREPARE if fitted is None else fitted.block.facts_of(0).needs
    if fitted is None or needs == Stage.PREPARE:
        start = method.start(data)
        steps = method.refine(data, start)
    else:
        start = method.resume(_as_sample(data, fitted.block))
        steps = _continue(method, data, start, fitted.block)
    # The table's own params, if they are final: a change of coordinates would round their last digit.
    final = None if fitted is None or needs >= Stage.REFINE else fitted.estimates.params[0]

    def params_of(fit: Fit) -> np.ndarray:
        return final.copy() if final is not None and fit.model is start.model else problem.params_of(fit)

    run = drive(driver, problem, steps, params_of)
    if fitted is None or final is None:
        return conclude(method, data, start, run)
    return replace(conclude(method, data, start, run, exact_outliers=fitted.outliers), params=final.copy())


def conclude(
    ending: Ending,
    data: Data,
    start: Start,
    run: Run[Fit],
    flags: Flag = Flag.NONE,
    exact_outliers: np.ndarray | None = None,
) -> RegressionResult:
    """The last stages. A fit that is not linear comes here with the `data` that are linear about it, and its `flags`.

    `exact_outliers` are a table's, by the rounding that made its fit exact.
    """
    fit, outliers = ending.judge(data, start, run.state)
    if exact_outliers is not None and fit.scale == 0:
        outliers = exact_outliers
    if run.converged and start.flags != 0:
        flags |= ending.diagnose(data, start, fit, outliers)
    if data.screened.problem.study.clusters:
        data.discount_clusters(outliers if data.needs.resists_leverage else outliers & (fit.weights == 0))
    problem = data.screened.problem
    inference = ending.infer(data, start, fit)
    left_out = start.left_out if data.needs.resists_leverage else data.screened.far
    if data.coded is not None:  # to the user they are outliers
        problem = replace(problem, counts=data.problem.counts, total=data.problem.total)
        left_out = data.coded if left_out is None else left_out | data.coded
    return report(
        problem,
        fit,
        outliers,
        run.n_iter,
        run.converged,
        inference if isinstance(inference, str) else inference._replace(n_rows=problem.total),
        left_out=left_out,
        flags=flags,
        explained=ending.r_squared(data, fit),
    )


def _as_sample(data: Data, block: Block) -> WhitenedSample:
    problem = data.screened.problem
    rows = unpack(block, 0)[1].positions.astype(np.intp)
    return WhitenedSample(
        problem, block, rows, True, lambda params: problem.coordinates.to_model(params) * problem.free
    )


def _continue(method: Method, data: Data, start: Start, block: Block) -> Descent:
    """Report the steps that the table has taken, and go on from the last if it needs refining."""
    sample = _as_sample(data, block)
    problem = sample.problem
    facts = block.facts_of(0)
    weights = np.bincount(sample.rows, unpack(block, 0)[1].weights, problem.rows.n)
    is_final = facts.needs < Stage.REFINE
    factor = factor_weighted(problem, weights) if is_final else data.screened.factor
    fit = Fit(start.model, problem.residuals(start.model), weights, start.scale, factor, start.shape)
    for k in range(facts.n_iter - 1):
        yield fit._replace(model=sample.to_model(block.path[k, : facts.rank])) if len(block.path) else fit, False
    if not is_final or facts.findings & Flag.OUT_OF_STEPS:
        yield fit, False
        return (yield from method.refine(data, start))
    start.flags = facts.findings
    return fit
