"""The public function."""

import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any

from .._input.alignment import without_index
from .._input.options import check_choice
from .._runtime.extras import require
from .._runtime.settings import entry_point, user_code
from ..regression._model.problem import MOST_COLUMNS
from ..regression.batch.fit import fit_groups
from ..regression.classical.least_squares import least_squares
from ..regression.default.fit import robust_regression
from ..regression.instruments.fit import instrumental_regression
from ..regression.lp.gradient_irls import gradient_irls
from ..regression.sparse.fit import robust_sparse_regression
from ..regression.sparse.lasso import robust_lasso
from ._result import with_formula

_MATRIX_FREE = (gradient_irls, robust_lasso, robust_sparse_regression)


def fit_formula(formula: str, data: Any, *, solver: Callable[..., Any] = robust_regression, **options: Any) -> Any:
    """Fit a linear model that is written as in R or statsmodels, such as ``"y ~ np.log(x) + group"``.

    Text and categorical columns become dummies against their first level, held sparse if there are many. The formula
    is Python code, which formulaic runs: do not take one from a stranger. Column names and levels in `data` are never
    run.

    Parameters
    ----------
    formula : str
        One response, "~", and the terms. Write ``- 1`` for no intercept, ``.`` for all other columns, ``I(x**2)`` for
        a power, and backticks around a name with spaces. It may use the caller's functions and constants.
        Factors after a bar, as in ``"y ~ x | firm + year"``, are absorbed; ``firm:year`` there is one factor with a
        level for each pair. ``offset(x)`` is a term whose coefficient is 1. A last part with a "~" of its own, as in
        ``"y ~ w | firm | x ~ z"``, gives the endogenous terms and their instruments: the default solver then means the
        robust `instrumental_regression`, and `least_squares` the classical one. ``lag(x, k)`` is x in the same `unit`
        at k steps of `time` before, and a lead if k is negative; without those, it is the row k above.
    data : data frame of pandas or polars, Arrow table, or dict of columns
    solver : function
        Any of the regression solvers, or `quantile_process`.
    **options
        For the solver. Any option with a value for each row may be the name of a column, and those with labels a list
        of names. With ``nan_policy="omit"``, rows with a missing value in a column that is read are left out before any
        transform sees them, except those, such as ``lag``, that look at neighbouring rows. `by`, a name or a list of
        names, fits each group on its own, as `fit_groups` does; transforms and levels are learnt from the whole table.

    Returns
    -------
    FormulaResult
        Predicting for a level that the fit never saw is an error. `quantile_process` returns its own result, whose
        `fits` are of this class. With `by`, it is a `FormulaBatchResult`.

    Examples
    --------
    >>> data = {"dose": [1, 2, 3, 4] * 2, "site": list("aaaabbbb"), "y": [3, 5, 7, 9, 13, 15, 17, 19]}
    >>> fit = fit_formula("y ~ dose + site", data)
    >>> fit.names, fit.params.round(6)
    (('intercept', 'dose', 'site[T.b]'), array([ 1.,  2., 10.]))
    >>> fit.predict({"dose": [10], "site": ["b"]}).round(6)
    array([31.])
    """
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text such as 'y ~ x', not {type(formula).__name__}")
    if not callable(solver):
        raise TypeError(f"solver must be a function such as fastirls.least_squares, not {solver!r}")
    if "fit_intercept" in options:
        raise TypeError("the formula decides on the intercept, not fit_intercept; write '- 1' for none")
    caller = sys._getframe(1)
    return _fit(formula, data, solver, options, ChainMap(dict(caller.f_locals), caller.f_globals))


@entry_point
def _fit(formula: str, data: Any, solver: Callable[..., Any], options: dict[str, Any], scope: Mapping[str, Any]) -> Any:
    require("formulaic", "formula")
    from ._design import learn
    from ._expressions import label
    from ._parse import parse
    from ._rows import named_columns, per_row_terms
    from ._table import DataSource

    nan_policy = options.get("nan_policy", "raise")
    check_choice("nan_policy", nan_policy, ("raise", "omit"))
    source = DataSource(data, **options)
    named = named_columns(options, source.positions)
    taken = {name for names in named.values() for name in names}
    parsed = parse(formula, [name for name in source.positions if name not in taken])
    per_row = per_row_terms(parsed, named)
    if twice := [option for option in per_row if option not in named and options.get(option) is not None]:
        raise TypeError(f"{twice[0]} is given both in the formula and as an option; give it once")
    if parsed.endogenous:
        solver, options = _for_instruments(solver, options)
    if parsed.absorbed and not _takes(solver, "absorb"):
        raise TypeError("this solver cannot absorb the factors after '|'; write them as terms, such as '+ C(firm)'")
    most_columns = sys.maxsize if getattr(solver, "func", solver) in _MATRIX_FREE else MOST_COLUMNS
    settings = getattr(solver, "keywords", {}) | options
    design, (X, y, evaluated) = learn(parsed, per_row, source, scope, settings, most_columns)

    # X has lost the data's index, against which the options were checked above.
    options = {name: without_index(value) for name, value in options.items()} | evaluated
    if "offset" in evaluated and not _takes(solver, "offset"):  # in a linear model it is a part of the response
        y = y - options.pop("offset")
    if not _takes(solver, "time"):  # it has only served the lags
        options = {name: value for name, value in options.items() if name not in ("unit", "time")}
    if (groups := options.pop("by", None)) is None:
        fit = user_code(solver)(X, y, fit_intercept=parsed.has_intercept, **options)
    else:
        fit = fit_groups(X, y, groups, solver=solver, fit_intercept=parsed.has_intercept, **options)
    return with_formula(fit, formula=formula, _design=vars(design), _response=label(parsed.response))


def _for_instruments(solver: Any, options: dict[str, Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    options = getattr(solver, "keywords", {}) | options
    solver = getattr(solver, "func", solver)
    if solver not in (robust_regression, least_squares, instrumental_regression):
        raise ValueError("an instrument needs solver=least_squares, or the default for a robust fit")
    if options.get("by") is not None:
        raise ValueError("by does not go with an instrument; fit each group's table by a call of its own")
    return instrumental_regression, {"robust": solver is not least_squares} | options


def _takes(solver: Callable[..., Any], option: str) -> bool:
    parameters = inspect.signature(solver).parameters.values()
    return any(each.name == option or each.kind is each.VAR_KEYWORD for each in parameters)
