"""From a solver's last iterate to the user's result, with the warnings that it calls for."""

import numpy as np

from ..._ending import ENDINGS, Flag, announce, ending
from ..._iterate.driver import Driver, Run
from ..._stats.scales import middle_value
from .._engine.fit import Descent, Fit, as_steps
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._linalg.collinearity import undetermined
from .._model.problem import Problem
from .facts import for_result, named_effects, r_squared, study_facts, warn_if_weights_reject


def drive(driver: Driver, problem: Problem, descent: Descent) -> Run[Fit]:
    """Take a descent's steps, and leave the residuals those of the last model."""
    run = driver.run(as_steps(descent), problem.params_of)
    if not run.converged:
        problem.residuals(run.state.model, run.state.residuals)
    return run


def report(
    problem: Problem,
    fit: Fit,
    outliers: np.ndarray,
    n_iter: int,
    converged: bool,
    inference: Inference | str = "no sampling theory is known for this solver; use robust_regression or mm_regression",
    *,
    left_out: np.ndarray | None = None,
    flags: Flag = Flag.NONE,
    explained: float | None = None,
) -> RegressionResult:
    """The one ending.

    `inference` is the fit's uncertainty, or else the reason why it has none, for the error that asking raises.
    `left_out` marks rows that the solver set aside. `flags` are what its own checks found.
    `explained` is the solver's own R squared.
    """
    params = problem.coordinates.to_params(fit.model)
    if not np.isfinite(params).all():
        raise ValueError("the coefficients overflow float64; rescale X or y")
    if left_out is not None:
        fit.weights[left_out] = 0
        outliers[left_out] = True
    if problem.counts is not None:
        absent = problem.counts == 0
        fit.weights[absent] = 0
        outliers[absent] = False
        if (stand_in := problem.coordinates.stand_in) is not None:  # it need not be constant in absent rows
            fit.residuals[:] -= (problem.rows.column(stand_in[0]) - stand_in[1]) * params[stand_in[0]]
    effects = () if problem.effects is None else named_effects(problem, problem.effects, fit)
    if problem.study.scaling is not None:
        fit.residuals[:] /= problem.study.scaling.roots
    if problem.study.is_doubtful:
        warn_if_weights_reject(problem, outliers)
    if problem.incomplete is not None:
        fit.residuals[problem.incomplete] = np.nan
    flags |= Flag.OUT_OF_STEPS * (not converged) | Flag.EXACT * (fit.scale == 0)
    if fit.scale == 0 and outliers.any():
        _warn_of_exact_fit(problem, outliers)
    if len(lost := undetermined(problem, fit.factor)):
        announce(Flag.COLLINEAR_IN_KEPT_ROWS, columns=problem.describe(lost))
    if fit.ties:
        announce(Flag.RIVAL_LEVELS, levels=", ".join(fit.ties[:10]))
    return RegressionResult(
        params=params,
        scale=float(fit.scale),
        residuals=for_result(problem, fit.residuals),
        weights=for_result(problem, fit.weights),
        outliers=for_result(problem, outliers),
        n_iter=n_iter,
        r_squared=r_squared(problem, fit.residuals, fit.weights) if explained is None else explained,
        effects=effects,
        _inference=inference if isinstance(inference, str) else inference._asdict(),
        **ending(flags),
        **study_facts(problem),
    )


def _warn_of_exact_fit(problem: Problem, outliers: np.ndarray) -> None:
    n_rows = problem.n_present
    n_rejected = np.count_nonzero(outliers)
    pile = describe_pile(problem)
    ties = "" if pile is None else "; " + ENDINGS[Flag.MOSTLY_TIED].message.format(**pile)
    announce(Flag.EXACT_MAJORITY, n_kept=n_rows - n_rejected, n_rows=n_rows, n_rejected=n_rejected, ties=ties)


def warn_of_pile(problem: Problem) -> bool:
    """For a high-breakdown fit that is not exact, and so will not say it anyway. Returns whether it warned."""
    if (pile := describe_pile(problem)) is not None:
        announce(Flag.MOSTLY_TIED, **pile)
    return pile is not None


def warn_if_captured(problem: Problem, fit: Fit) -> None:
    """For MM and LTS, which count equal responses as any others: a pile need only fill half of their majority."""
    sample = problem.sample
    if fit.scale == 0 or warn_of_pile(problem):
        return
    sizes = np.abs(fit.residuals[sample.indices])
    nearest = sizes <= middle_value(sizes)
    value = middle_value(sample.y[nearest])
    piled = sample.y == value
    if piled[nearest].mean() > 0.5 and len(np.unique(sample.indices[piled])) > 5 + problem.n_params:
        announce(Flag.FLATTENED, share=piled.mean(), value=value)


def describe_pile(problem: Problem) -> dict[str, float] | None:
    """What to tell the user if most responses are equal."""
    responses = problem.sample.y
    value = middle_value(responses)
    if not 0.4 < np.mean(responses == value) < 1:  # the sample spares most fits the pass
        return None
    share = problem.counted(problem.y == value).sum() / problem.total
    return {"share": share, "value": value} if share > 0.5 else None
