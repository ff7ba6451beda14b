"""From the fields of an old pickle to those that today's classes hold.

A migration adds what is missing, and never changes a stored value. So a result that was saved with the status
"broke down" keeps the `converged` that it had.
"""

from typing import Any

import numpy as np

from ._ending import CONVERGED, OUT_OF_STEPS
from .estimation._result import CovarianceResult, MeanResult
from .estimation._whitening import as_ellipsoid
from .regression._inference.result import RegressionResult

Fields = dict[str, Any]


def migrate(result: object, fields: Fields, version: int) -> None:
    """Bring the fields of this result, which were saved in format `version`, up to date in place."""
    if version < 2:
        fields["status"] = CONVERGED if fields["converged"] else OUT_OF_STEPS
        if isinstance(result, RegressionResult):
            _add_kind_of_errors(fields)
        if "_spec" in fields:
            _add_design(fields)
        if isinstance(result, MeanResult):
            fields.setdefault("scores", np.full(len(fields["weights"]), np.nan))
        if isinstance(result, CovarianceResult) and "distances" not in fields:
            _add_ellipsoid(fields)


def _add_kind_of_errors(fields: Fields) -> None:
    """In format 1 each method had one kind of standard error, and MM's came without a covariance."""
    inference = fields["_inference"]
    if isinstance(inference, str):
        fields["n_obs"] = int(np.isfinite(fields["residuals"]).sum())
        return
    fields["n_obs"] = inference["n_rows"]
    if inference["method"].startswith("MM"):
        inference.update(cov_type="sandwich", has_covariance=False)
    elif inference["method"].startswith("Quantile"):
        inference.update(cov_type="HC0")


def _add_ellipsoid(fields: Fields) -> None:
    """Format 1 had no distances."""
    mean = fields["mean"]
    rounding = np.finfo(float).eps * np.abs(mean)
    fields["distances"] = np.full(len(fields["weights"]), np.nan)
    fields["_frame"] = (mean, np.ones(len(mean)))
    fields["_ellipsoid"] = tuple(as_ellipsoid(np.zeros(len(mean)), fields["covariance"], rounding))
    fields["_nan_policy"] = "raise"


def _add_design(fields: Fields) -> None:
    """Format 1 held a formula as formulaic's `ModelSpec`."""
    from .formula._design import Design  # needs formulaic
    from .formula._expressions import COLUMN

    def key(factor: Any) -> str:
        return COLUMN * (factor.eval_method.value == "lookup") + factor.expr

    spec = fields.pop("_spec")
    design = Design(fields.pop("_context"), roles=dict.fromkeys(fields.pop("_columns")), state=spec.transform_state)
    start = 0
    for term, scoped_terms, names in spec.structure:
        factors = [factor for factor in term.factors if factor.eval_method.value != "literal"]
        if not factors:
            continue
        design.term_columns[frozenset(map(key, factors))] = list(range(start, start + len(names)))
        start += len(names)
        for scoped in scoped_terms:
            design.blocks.append((scoped.scale, {key(part.factor.factor): part.reduced for part in scoped.factors}))
        for factor in factors:
            if known := spec.encoder_state.get(factor.expr, (None, {}))[1].get("categories"):
                design.levels[key(factor)] = list(known)
    fields["_design"] = vars(design)
