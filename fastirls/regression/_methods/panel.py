"""High-breakdown fits with absorbed effects: the default's start, and the whole fit of MM and LTS."""

import numpy as np

from ..._ending import Flag, announce
from ..._iterate.driver import Driver
from ..._stats.scales import location_and_spread
from ...kernels._passes.histogram import CUT
from ...kernels._passes.noise import CENTRE, FLOOR, N_ENTRIES, PILE, PRICE, WIDTH, price, start_noise
from ...kernels._small.groups import FEWEST_ROWS, LEAST_SHARE
from ...kernels._small.ties import find_ties
from ...losses import Bisquare, Loss
from .._ending.report import drive, report
from .._engine.fit import Fit, distant_rows, settle
from .._engine.irls import reweight
from .._engine.levels import repair_levels
from .._engine.objective import ScaledLoss
from .._inference.equations import REFIT_TOLERANCE, Equations, loss_scores
from .._inference.result import RegressionResult
from .._inference.sandwich import infer
from .._linalg.collinearity import screen
from .._linalg.weighted_solve import WeightedSolve
from .._model.effects import Effects
from .._model.problem import Problem
from .._starts.leverage import far_rows
from .._starts.pairs import paired_start
from .._starts.start import Start, pile_of_all_rows

PANEL_TOLERANCE = 1e-3  # standard errors; later steps only move the effects of small levels, and shrink slowly
_EFFICIENT = Bisquare()
# Fewer outliers than this share, or this number, need no remark.
_LARGE_GROUP = 0.1
_FEW_ROWS = 10
_MOST_NEAR = 0.2  # of the outliers, within twice the cut: tails that fall as slowly as 1 / r put half of them there
# These were chosen on the accuracy suite's panels.
_SMALL_FREEDOM = 100  # degrees of freedom, up to which effects raise an outlier's price as dummies do
_LEAST_CORRELATION = 0.1  # between two rows of one level, of being rejected


def absorbed_start(problem: Problem, effects: Effects, rng: np.random.Generator) -> Start:
    """From here the default climbs the likelihood that it would climb with dummies."""
    model, scale, _, least_scale = paired_start(problem, effects, rng)
    sample = problem.sample
    noise = np.zeros(N_ENTRIES)
    cells = np.array([*problem.frame.apply(sample.X).T, *effects.codes[:, sample.indices]])
    find_ties(cells, np.array(sample.y), np.ones(len(sample.y)), noise, np.empty(len(sample.y)))
    if least_scale == scale:  # most pairs tie, so the rows off a pile are no sample of the noise
        noise[PILE] = np.nan
    elif not sample.is_whole:
        noise[PILE] = pile_of_all_rows(problem)
    # The price guards small tables. In a large one, its rise for each effect would only let outliers pass for tails.
    n_excused = effects.rank * max(1 - _SMALL_FREEDOM / max(problem.total - problem.n_params, 1), 0)
    noise[PRICE] = price(problem.total, problem.total, problem.n_params - int(n_excused))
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
    problem, far, _ = screen(problem, far_rows(problem))
    start, _, scale, _ = paired_start(problem, effects, rng)
    tol = (1e-6 if problem.sample.is_whole else PANEL_TOLERANCE) if tol is None else tol

    objective = ScaledLoss.held(loss._term, scale)
    solve = WeightedSolve(problem)
    descent = repair_levels(solve, objective, lambda model, _: reweight(solve, objective, model, tol), start, far)
    fit, n_iter, converged = drive(driver, problem, descent)
    equations = Equations(
        f"{method} with absorbed effects, {loss}",
        fit.model,
        loss_scores(loss, fit),
        fit.scale,
        unasked="HC1",
        n_kept=float(problem.counted(fit.weights > 0).sum()),
        refit=lambda drawn: settle(reweight(WeightedSolve(drawn), objective, fit.model, REFIT_TOLERANCE)),
    )
    outliers = distant_rows(problem, fit)
    if converged and fit.scale > 0 and not warn_of_lost_levels(problem, outliers):
        _warn_of_rejections(problem, fit, outliers)
    return report(problem, fit, outliers, n_iter, converged, infer(problem, equations))


def warn_of_lost_levels(problem: Problem, outliers: np.ndarray) -> bool:
    """Name the levels in which the rejected rows gather, if they do. Returns whether it warned."""
    if (effects := problem.effects) is None:
        return False
    present = np.sign(problem.counted(np.ones(len(outliers))))
    share = float(present @ outliers) / problem.n_present
    if not max(LEAST_SHARE, FEWEST_ROWS / problem.n_present) <= share < 1:
        return False
    for labels in effects.factors:
        sizes, rejected = (np.bincount(labels.codes.clip(0), each) for each in (present, present * outliers))
        # Pearson's chi-squared exceeds its mean by the intraclass correlation for each further row of a level.
        n_levels = np.count_nonzero(sizes)
        excess = ((rejected - share * sizes) ** 2 / sizes.clip(1)).sum() / (share * (1 - share)) - n_levels
        if excess > _LEAST_CORRELATION * (problem.n_present - n_levels) + 4 * (2 * n_levels) ** 0.5:
            lost = np.flatnonzero(rejected > (share + (rejected / sizes.clip(1)).max()) / 2 * sizes)
            names = ", ".join(repr(labels.levels[k]) for k in lost[np.argsort(-rejected[lost])[:5]])
            facts = {"n_lost": len(lost), "n_levels": n_levels, "factor": labels.name or "absorb", "levels": names}
            announce(Flag.DISTINCT_LEVELS, share=share, **facts)
            return True
    return False


def _warn_of_rejections(problem: Problem, fit: Fit, outliers: np.ndarray) -> None:
    n_rejected = float(problem.counted(outliers).sum())
    share = n_rejected / problem.total
    if share <= _LARGE_GROUP or n_rejected <= _FEW_ROWS:
        return
    n_near = n_rejected - problem.counted(distant_rows(problem, fit, 2 * CUT * fit.scale)).sum()
    if n_near > _MOST_NEAR * n_rejected:
        announce(Flag.NO_GAP, share=share)
