"""What `instrumental_regression` returns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._inference.intervals import WaldTest
from .._inference.result import RegressionResult
from .._inference.summary import Summary, printable


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class InstrumentalResult(RegressionResult):
    """A `RegressionResult` whose `residuals` and `predict` use the endogenous columns themselves, and no instrument.

    Attributes
    ----------
    first_stage_f : dict
        For each endogenous column's name, the F statistic of the instruments in its first stage, with the fit's own
        kind of error. It is NaN if there are too few clusters for that.
    overidentification : named tuple or None
        With more instruments than endogenous columns, a test that they all give one estimate, as `wald_test` returns
        it. With classical errors it is Sargan's. A small `pvalue` says that some instrument is invalid, or that they
        identify different effects.
    """

    __module__ = "fastirls"  # pickles name the public path, which outlives any layout

    first_stage_f: dict[str, float]
    _overidentification: tuple[Any, ...] | None

    @property
    def overidentification(self) -> WaldTest | None:
        return None if self._overidentification is None else WaldTest(*self._overidentification)

    def summary(self, level: float = 0.95) -> Summary:
        """Return a table of the estimates, which prints as text and shows as HTML in a notebook."""
        summary = super().summary(level)
        statistics = ", ".join(f"{value:.4g} for {printable(name)}" for name, value in self.first_stage_f.items())
        notes = [f"First-stage F: {statistics}."]
        if (test := self.overidentification) is not None:
            notes.append(f"Overidentification: F = {test.statistic:.4g} on {test.df[0]}, p-value {test.pvalue:.2g}.")
        if self.outliers.any():
            notes.append("The effect is that in the rows that are kept.")
        return replace(summary, notes=summary.notes + notes)

    def _statistics(self) -> dict[str, Any]:
        return super()._statistics() | {"first_stage_f": float(np.min([*self.first_stage_f.values()]))}
