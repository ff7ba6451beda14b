"""One small table by the compiled whole fit. Whatever calls for a warning or an error is left to the general path."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from ..._ending import CONVERGED
from ..._input.arrays import as_matrix, as_vector, check_indexes, column_labels, is_in_memory
from ..._runtime.settings import entry_point
from ...kernels._whole import block as table
from ...kernels._whole.conclude import PARAMS, ROOTS, STDERR, TEST_STDERR
from .._inference.caveats import FEWEST_NEAR, just_rejected, noisy_columns
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._model.problem import checked_counts
from .._model.setup import is_doubtful
from .plan import MOST_PARAMS, MOST_ROWS, Fitted, Form, Method, Plan, fit_block

Solver = TypeVar("Solver", bound=Callable[..., RegressionResult])

_SAME_FIT = 1e-3  # standard errors: two paths that end this near have found one minimum
_WELL_CONDITIONED = 0.03  # below this pivot, least squares may need the general path's extended precision


def compiled_when_small(make_method: Callable[..., Method | None]) -> Callable[[Solver], Solver]:
    """Give a solver its compiled form. The general path alone remains as its `__wrapped__`."""

    def decorate(general: Solver) -> Solver:
        form = Form(general, make_method)

        @functools.wraps(general)
        def solver(*arguments: Any, **options: Any) -> RegressionResult:
            if not (len(arguments) == 2 and _is_small(*arguments)):
                return general(*arguments, **options)
            plain = _without_general_errors(options)
            fit = _fit_one(form, *arguments, plain)
            if fit is None:
                return general(*arguments, **options)
            return fit if plain is options else _with_errors_of(general(*arguments, **options), fit)

        _FORMS[solver] = form
        return cast(Solver, solver)

    return decorate


_FORMS: dict[Callable[..., Any], Form] = {}


def form_of(solver: Callable[..., Any]) -> Form | None:
    """By identity: a user's wrapper copies a solver's attributes, but may do something else."""
    return next((form for each, form in _FORMS.items() if each is solver), None)


def _is_small(X: Any, y: Any) -> bool:
    if not (is_in_memory(X) and is_in_memory(y)):
        return False
    shape: Any = (len(X),) if isinstance(X, list | tuple) else getattr(X, "shape", ())
    return 0 < len(shape) < 3 and 0 < shape[0] <= MOST_ROWS and (len(shape) == 1 or shape[1] <= MOST_PARAMS)


def _without_general_errors(options: dict[str, Any]) -> dict[str, Any]:
    """Less a request for errors that only the general sandwich gives; the same dict if there is none."""
    kind = options.get("cov_type")
    if (
        options.get("clusters") is None
        and options.get("lags") is None
        and not (type(kind) is str and kind == "bootstrap")
    ):
        return options
    return {name: value for name, value in options.items() if name not in ("cov_type", "clusters", "lags", "n_boot")}


def _with_errors_of(general: RegressionResult, plain: RegressionResult) -> RegressionResult:
    """The kind of error must not change the estimate, even in its last digits. Errors of another fit would not do."""
    errors: Any = plain._inference
    is_same = general.n_obs == plain.n_obs and general.status == plain.status
    if not (is_same and (np.abs(general.params - plain.params) <= _SAME_FIT * errors["stderr"]).all()):
        return general
    return replace(plain, _inference=general._inference)


def _fit_one(form: Form, X: Any, y: Any, options: dict[str, Any]) -> RegressionResult | None:
    if (plan := form.plan(options)) is None:
        return None
    matrix = as_matrix(X)
    sample_weight = options.get("sample_weight")
    n = len(matrix)
    n_params = matrix.shape[1] + plan.fit_intercept
    if not 0 < n_params <= MOST_PARAMS:
        return None
    responses = as_vector(y, "y", n)
    with np.errstate(all="ignore"):
        weights = None if sample_weight is None else checked_counts(as_vector(sample_weight, "sample_weight", n))
    check_indexes(X=X, y=y, sample_weight=sample_weight)
    if weights is not None and (not weights.any() or is_doubtful(weights[weights > 0])):
        return None
    fitted = fit_block(plan, matrix, responses, weights, np.array([[0, 0, n]], np.int64), is_alone=True)
    facts = fitted.block.facts[0].tolist()
    is_plain = facts[table.STATUS] == table.CONVERGED and facts[table.RANK] == n_params and not facts[table.DOUBTS]
    is_precise = plan.method.is_robust or facts[table.LEAST_PIVOT] > _WELL_CONDITIONED
    if not (is_plain and is_precise) or math.isnan(facts[table.NOISE]):
        return None
    if plan.method.has_one_scale and _needs_caveat(matrix, _rows_of(fitted), facts[table.SCALE]):
        return None
    nan_policy = options.get("nan_policy", "raise")
    fit = _result(plan, fitted, facts, column_labels(X), column_labels(y), nan_policy)
    return fit if facts[table.N_PRESENT] == n else _with_absent_rows(fit, fitted, matrix, responses, weights)


def _needs_caveat(X: np.ndarray, rows: np.ndarray, scale: float) -> bool:
    standardised = rows[table.RESIDUALS] / scale
    if rows[table.COUNTS, just_rejected(standardised)].sum() < FEWEST_NEAR:
        return False
    copies = np.arange(len(standardised)).repeat(rows[table.COUNTS].astype(np.intp))
    cells = X[rows[table.PLACES, copies].astype(np.intp)].astype(np.float64)
    return len(entry_point(noisy_columns)(cells, standardised[copies])) > 0


@entry_point
def _with_absent_rows(
    fit: RegressionResult, fitted: Fitted, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> RegressionResult | None:
    """The table held only the rows that are present. None if a missing cell is an error."""
    present = _rows_of(fitted)[table.PLACES].astype(np.intp)
    incomplete = ~(np.isfinite(y) & np.isfinite(X).all(axis=1))
    if fit._nan_policy == "raise" and (incomplete if weights is None else incomplete & (weights > 0)).any():
        return None
    residuals = np.where(incomplete, np.nan, y - X @ fit.coef - fit.intercept)
    shown, counts = np.zeros((2, len(y)))
    residuals[present] = fit.residuals
    shown[present] = fit.weights
    counts[present] = _rows_of(fitted)[table.COUNTS]
    inference: Any = fit._inference
    inference |= {"counts": counts} if inference["empirical"] else {}
    return replace(fit, residuals=residuals, weights=shown, _n_omitted=int(np.count_nonzero(incomplete)))


def _rows_of(fitted: Fitted) -> np.ndarray:
    m = int(fitted.block.facts[0, table.N_PRESENT])
    return fitted.block.cells[0, : table.DESIGN * m].reshape(table.DESIGN, m)


def _result(
    plan: Plan,
    fitted: Fitted,
    facts: list[float],
    labels: tuple[str, ...] | None,
    response: tuple[str, ...] | None,
    nan_policy: str,
) -> RegressionResult:
    method = plan.method
    estimates = fitted.estimates[0]
    spread = facts[table.SPREAD]
    total = facts[table.TOTAL]
    rows = _rows_of(fitted)
    p = estimates.shape[1]
    inference = Inference(
        method=method.title,
        n_rows=total,
        stderr=estimates[STDERR],
        test_stderr=estimates[TEST_STDERR],
        freedom=facts[table.FREEDOM],
        noise=facts[table.NOISE] * spread,
        noise_freedom=max(facts[table.NOISE_FREEDOM], min(facts[table.FREEDOM], 1.0)),
        root=estimates[ROOTS : ROOTS + p].T,
        second_root=estimates[ROOTS + p :].T if plan.cov_type == "sandwich" else None,
        cov_type=plan.cov_type,
        empirical=method.is_empirical,
        counts=rows[table.COUNTS].copy() if method.is_empirical and facts[table.IS_COUNTED] else None,
    )
    return RegressionResult(
        params=estimates[PARAMS].copy(),
        fit_intercept=plan.fit_intercept,
        scale=facts[table.SCALE] * spread,
        residuals=rows[table.RESIDUALS] * spread,
        weights=np.ones(rows.shape[1]) if method.is_empirical else rows[method.weights_row].copy(),
        outliers=fitted.outliers,
        converged=True,
        status=CONVERGED,
        n_iter=int(facts[table.N_ITER]),
        n_obs=int(total),
        r_squared=facts[table.EXPLAINED],
        _labels=labels,
        _nan_policy=nan_policy,
        _inference=inference._asdict() | (fitted.extras or {}),
        _response=response[0] if response else None,
    )
