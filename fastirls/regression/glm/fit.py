"""Generalised linear models by maximum likelihood."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._input.options import NanPolicy, Seed, as_generator, check_number
from ..._iterate.driver import Callback, Driver
from ..._runtime.settings import entry_point
from .._inference.sandwich import PENALISED
from .._linalg.collinearity import drop_collinear, factor_design, screen
from .._linalg.elastic_net import Penalty
from .._model.problem import initial_model
from .._model.study import CovType, Options, WeightType
from .ending import report_glm
from .families import Family, FamilyName, LinkName
from .maximum import infer_unless_saturated, maximise, score_equations
from .response import prepare_glm
from .result import GLMResult


@entry_point
def glm(
    X: ArrayLike,
    y: ArrayLike,
    *,
    family: FamilyName,
    link: LinkName | None = None,
    offset: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    power: float = 1.5,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = True,
    l1: float = 0.0,
    l2: float = 0.0,
    init: ArrayLike | None = None,
    max_iter: int = 200,
    tol: float | None = None,
    callback: Callback | None = None,
    progress: bool = False,
    cov_type: CovType | None = None,
    clusters: Any = None,
    lags: int | None = None,
    n_boot: int = 200,
    weight_type: WeightType | None = None,
    absorb: Any = None,
    unit: Any = None,
    time: Any = None,
    nan_policy: NanPolicy = "raise",
    rng: Seed = 0,
) -> GLMResult:
    """Logistic, Poisson and other generalised linear regression, by maximum likelihood. Bad rows can ruin it.

    It minimises ``deviance + l1 * sum(abs(coef)) + l2 * sum(coef**2)``, where the link of each row's mean is
    ``intercept + X @ coef + offset`` (Nelder and Wedderburn, 1972). Newton's method does so, and halves any step
    that does harm. On many rows it starts from the fit to a subsample, and then needs one Gram matrix of X.

    If columns separate the outcomes, or mark off a level of only zeros, no maximum exists. The fit then warns,
    names them, and has the status "separated".

    Parameters
    ----------
    X, sample_weight, fit_intercept, max_iter, callback, progress, nan_policy
        As in `robust_regression`.
    y : (n,) array
        For the binomial: booleans, proportions, or two labels. The later one, in sorted order or in that of
        the categories, stands for 1.
    family : {"binomial", "poisson", "negative_binomial", "gamma", "inverse_gaussian", "tweedie", "gaussian"}
        The negative binomial's variance is ``mean + alpha * mean**2``, and alpha is fitted too.
    link : str, optional
        For the binomial "logit" (the default), "probit", "cloglog", "log" or "identity". For the others "log" (the
        default, but for the Gaussian), "identity" or "sqrt"; for amounts also "inverse" and "inverse_squared".
    offset : (n,) array or float, optional
        Added to the linear predictor: for a rate, the log of the exposure.
    trials : (n,) array or float, optional
        With these, a binomial y counts successes. As in R, proportions with whole numbers in `sample_weight` mean the
        same, unless `weight_type` is "frequency" or "sampling".
    power : float
        The Tweedie family's variance is proportional to ``mean**power``.
    l1, l2, cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time, rng
        As in `least_squares`. Classical errors use the expected information, and a sandwich the observed one.
        Poisson errors are "HC1" by default if y holds fractions. An absorbed level whose y is all zeros, or all of one
        label, is left out with a warning.
    init : array, optional
        Starting values for `params`. None are needed.
    tol : float, optional
        Stop after a step of under this many standard errors. By default 1e-8. From 200,000 cells of X on it
        grows to 0.2, since Newton's last step then leaves under a hundredth of a standard error.

    Returns
    -------
    GLMResult

    Examples
    --------
    >>> dose, deaths = [0, 1, 2, 3, 4], [1, 4, 9, 15, 19]
    >>> fit = glm(dose, deaths, family="binomial", trials=20)
    >>> fit.params.round(2), fit.predict([2.5]).round(2)
    (array([-2.89,  1.37]), array([0.63]))
    """
    checked = Family.checked(family, link, power)
    penalty = Penalty.checked(l1, l2)
    driver = Driver(
        max_iter, callback, "raise max_iter, try another link, or look for wild values in X and y", progress
    )
    generator = as_generator(rng)
    tol = None if tol is None else check_number("tol", tol, 0, np.inf)
    options = Options(cov_type, clusters, lags, n_boot, weight_type, absorb, unit, time)
    problem, classes = prepare_glm(
        X, y, checked, offset, trials, sample_weight, fit_intercept, nan_policy, generator, options,
        resident=True, searches=False, penalised=bool(penalty),
    )  # fmt: skip
    if not penalty:
        problem = (
            screen(problem, None).problem
            if problem.effects is None
            else drop_collinear(problem, factor_design(problem))
        )

    start = None if init is None else initial_model(problem, init)
    found = maximise(problem, checked, penalty, start, tol, driver, generator)
    inference = PENALISED if penalty else infer_unless_saturated(problem, score_equations(problem, found))
    weights = found.run.state.weights
    weights[:] = 1.0
    return report_glm(problem, found, weights, np.zeros_like(weights, bool), inference, classes=classes)
