"""From a solver's last iterate to the user's result, with the warnings that it calls for."""

import numpy as np

from ..._ending import ENDINGS, Flag, announce, ending
from .._engine.fit import Fit
from .._inference.estimability import null_vector
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._linalg.collinearity import undetermined
from .._model.problem import Problem
from .facts import for_result, named_effects, r_squared, r_squared_within, study_facts, warn_if_weights_reject
from .groups import majority_tie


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
    within = r_squared_within(problem, fit.residuals, fit.weights) if explained is None else np.nan
    effects = () if problem.effects is None else named_effects(problem, problem.effects, fit)
    if problem.study.scaling is not None:
        fit.residuals[:] /= problem.study.scaling.roots
    if problem.study.is_doubtful or problem.study.weight_type == "fractional":
        warn_if_weights_reject(outliers, problem.copies())
    if problem.incomplete is not None:
        fit.residuals[problem.incomplete] = np.nan
    flags |= Flag.OUT_OF_STEPS * (not converged) | Flag.EXACT * (fit.scale == 0)
    if fit.scale == 0 and outliers.any():
        _warn_of_exact_fit(problem, outliers)
    if len(lost := undetermined(problem, fit.factor)):
        announce(Flag.COLLINEAR_IN_KEPT_ROWS, columns=problem.describe(lost))
    if fit.ties:
        announce(Flag.RIVAL_LEVELS, levels=", ".join(fit.ties[:10]))
    null = null_vector(problem, fit.weights)
    return RegressionResult(
        params=params,
        scale=float(fit.scale),
        residuals=for_result(problem, fit.residuals),
        weights=for_result(problem, fit.weights),
        outliers=for_result(problem, outliers),
        n_iter=n_iter,
        r_squared=r_squared(problem, fit.residuals, fit.weights) if explained is None else explained,
        r_squared_within=within,
        effects=effects,
        _null=None if null is None else tuple(null),
        _inference=inference if isinstance(inference, str) else inference._asdict(),
        **ending(flags),
        **study_facts(problem),
    )


def _warn_of_exact_fit(problem: Problem, outliers: np.ndarray) -> None:
    n_rows = problem.n_present
    n_rejected = np.count_nonzero(outliers)
    tie = majority_tie(problem)
    ties = "" if tie is None else "; " + ENDINGS[Flag.MOSTLY_TIED].message.format(**tie)
    announce(Flag.EXACT_MAJORITY, n_kept=n_rows - n_rejected, n_rows=n_rows, n_rejected=n_rejected, ties=ties)
