"""The ending that all regressions share, with what a generalised linear model adds to it."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._ending import Flag, announce
from .._engine.fit import Fit
from .._inference.intervals import Inference
from .._linalg.weighted_solve import Factor
from .._model.problem import Problem
from .._report.facts import for_result
from .._report.report import report
from .families import Family
from .maximum import Maximum
from .result import GLMResult


def report_glm(
    problem: Problem,
    found: Maximum,
    weights: np.ndarray,
    outliers: np.ndarray,
    inference: Inference | str,
    flags: Flag = Flag.NONE,
    **fields: Any,
) -> GLMResult:
    """`fields` are passed to the result."""
    family = found.family
    run = found.run
    # The shared ending mends residuals that are linear in the model. It gets those of a response that is 0, but for
    # the rows that are alone in a level: their effects must meet the link of y.
    targets: np.ndarray | float = 0.0
    if problem.effects is not None and problem.effects.singletons is not None:
        alone = problem.effects.singletons[0]
        targets = np.zeros_like(problem.y)
        targets[alone] = family.link.to_predictor(problem.y[alone])
    goodness = found.goodness
    factor = run.state.factor if found.separating is None else Factor.unknown(problem)
    fit = Fit(run.state.model, np.subtract(targets, found.eta, out=found.eta), weights, found.scale, factor)
    linear = report(
        replace(problem, study=problem.study._replace(is_lazy=False)),
        fit,
        outliers,
        run.n_iter,
        run.converged,
        inference,
        flags=flags if found.separating is None else _announce_separation(problem, family, found.separating),
        explained=1 - goodness.deviance / goodness.null_deviance if goodness.null_deviance > 0 else np.nan,
    )
    eta = np.subtract(targets, linear.residuals, out=linear.residuals)
    means = family.link.to_mean(eta)
    vectors = {
        "residuals": problem.y - means if means is eta else np.subtract(problem.y, means, out=means),
        "linear_predictor": eta,
        "weights": linear.weights,
        "outliers": linear.outliers,
        "_error_bars": linear._error_bars,
        "_trials": None if problem.trials is None else problem.trials.copy(),
    }
    fields |= {name: None if each is None else for_result(problem, each) for name, each in vectors.items()}
    return GLMResult(
        **vars(linear) | fields,
        family=family.name,
        link=family.link_name,
        dispersion=float(found.dispersion),
        deviance=goodness.deviance,
        null_deviance=goodness.null_deviance,
        log_likelihood=goodness.log_likelihood,
        _power=family.power if family.name == "tweedie" else 1.5,
        _n_estimated=found.n_params + (family.has_dispersion or family.is_negative_binomial),
        _pearson=goodness.pearson,
        _has_offset=problem.offset is not None,
    )


def _announce_separation(problem: Problem, family: Family, entries: np.ndarray) -> Flag:
    labels = problem.labels or tuple(f"x{j}" for j in range(problem.rows.d))
    names = [repr(labels[j - 1]) for j in entries if j > 0]
    listed = ", ".join(names[:10]) + f" and {len(names) - 10} more" * (len(names) > 10)
    outcome = "predict some outcomes perfectly" if family.is_binomial else "mark off rows whose y is all zeros"
    if names:
        return announce(Flag.SEPARATED, columns=listed, outcome=outcome)
    return announce(Flag.CONSTANT_RESPONSE if problem.effects is None else Flag.SEPARATED_EFFECTS, outcome=outcome)
