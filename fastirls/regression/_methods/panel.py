"""High-breakdown fits with absorbed effects: the default's start, and the whole fit of MM and LTS."""

import numpy as np

from ..._iterate.driver import Driver
from ..._runtime.warnings import warn
from ..._stats.scales import location_and_spread
from ...kernels._passes.histogram import CUT
from ...kernels._passes.noise import CENTRE, FLOOR, N_ENTRIES, PRICE, WIDTH, price, start_noise
from ...kernels._small.ties import find_ties
from ...losses import Bisquare, Loss
from .._ending.report import drive, report
from .._engine.fit import Descent, Fit, distant_rows, settle
from .._engine.irls import reweight
from .._engine.objective import ScaledLoss
from .._inference.equations import REFIT_TOLERANCE, Equations, loss_scores
from .._inference.result import RegressionResult
from .._inference.sandwich import infer
from .._linalg.collinearity import drop_collinear, factor_design
from .._linalg.weighted_solve import WeightedSolve
from .._model.effects import Effects
from .._model.problem import Problem
from .._starts.leverage import far_rows
from .._starts.pairs import paired_start
from .._starts.start import Start

_EFFICIENT = Bisquare()
_LARGE_GROUP, _FEW_ROWS = 0.1, 10  # fewer outliers than this share, or this number, need no remark
_MOST_NEAR = 0.2  # of the outliers, within twice the cut: tails that fall as slowly as 1 / r put half of them there


def absorbed_start(problem: Problem, effects: Effects, rng: np.random.Generator) -> Start:
    """From here the default climbs the likelihood that it would climb with dummies."""
    model, scale, least_scale = paired_start(problem, effects, rng)
    sample = problem.sample
    noise = np.zeros(N_ENTRIES)
    cells = np.array([*problem.frame.apply(sample.X).T, *effects.codes[:, sample.indices]])
    find_ties(cells, np.array(sample.y), np.ones(len(sample.y)), noise, np.empty(len(sample.y)))
    noise[PRICE] = price(problem.total, problem.total, problem.n_params)
    noise[FLOOR] = max(noise[FLOOR], least_scale) if scale > 0 else 0.0
    start_noise(scale, noise)
    noise[[CENTRE, WIDTH]] = location_and_spread(sample.y)
    return Start(model, noise, None, None)


def fit_panel(
    problem: Problem,
    effects: Effects,
    method: str,
    driver: Driver,
    tol: float | None,
    rng: np.random.Generator,
    loss: Loss = _EFFICIENT,
) -> RegressionResult:
    """Start from pairs of rows, and minimise the bisquare loss over slopes and effects with the pairs' scale held.

    A scale from the residuals would not do: each small level bends to its own rows.
    """
    problem = drop_collinear(problem, factor_design(problem.without(far_rows(problem))))
    start, scale, _ = paired_start(problem, effects, rng)
    tol = (1e-6 if problem.sample.is_whole else 1e-3) if tol is None else tol

    def descend(problem: Problem, model: np.ndarray, tol: float) -> Descent:
        return reweight(WeightedSolve(problem), ScaledLoss.held(loss._term, scale), model, tol)

    fit, n_iter, converged = drive(driver, problem, descend(problem, start, tol))
    equations = Equations(
        f"{method} with absorbed effects, {loss}",
        fit.model,
        loss_scores(loss, fit),
        fit.scale,
        unasked="HC1",
        n_kept=float(problem.counted(fit.weights > 0).sum()),
        refit=lambda drawn: settle(descend(drawn, fit.model, REFIT_TOLERANCE)),
    )
    outliers = distant_rows(problem, fit)
    if converged and fit.scale > 0:
        _warn_of_rejections(problem, fit, outliers)
    return report(problem, fit, outliers, n_iter, converged, infer(problem, equations))


def _warn_of_rejections(problem: Problem, fit: Fit, outliers: np.ndarray) -> None:
    n_rejected = float(problem.counted(outliers).sum())
    share = n_rejected / problem.total
    if share <= _LARGE_GROUP or n_rejected <= _FEW_ROWS:
        return
    n_near = n_rejected - problem.counted(distant_rows(problem, fit, 2 * CUT * fit.scale)).sum()
    if n_near > _MOST_NEAR * n_rejected:
        warn(
            f"the fit rejects {share:.0%} of the rows, with no gap between them and the rest, so they may be honest; "
            "if the noise differs between levels, transform y, pass precision weights, or use robust_regression"
        )
