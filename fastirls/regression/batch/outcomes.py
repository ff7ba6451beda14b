"""A row of numbers for each fit, and the one warning about all of them."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._ending import ENDINGS, Flag, has_converged, status_of
from ..._runtime.warnings import ConvergenceWarning, warn
from .._inference.intervals import Inference
from .._inference.result import RegressionResult
from .._pipeline.blocks import Fitted

_NAMED = 3  # labels for each kind of trouble


class Outcomes:
    """Threads fill different rows. Params have a place for the intercept, whether or not the solver fits one."""

    def __init__(self, n_fits: int, d: int) -> None:
        self.params, self.stderr, self.test_stderr = np.full((3, n_fits, d + 1), np.nan)
        self.scale, self.r_squared, self.freedom = np.full((3, n_fits), np.nan)
        self.n_obs = np.zeros(n_fits)
        self.n_iter = np.zeros(n_fits, np.int64)
        self.flags = np.full(n_fits, Flag.TOO_FEW_ROWS.value)
        self.texts: dict[int, tuple[int, str]] = {}  # for a flag, the first fit that has it and its message
        self.nulls: dict[int, np.ndarray] = {}  # for each fit with collinear columns, the params of its NullVector
        self.fits: dict[int, RegressionResult] = {}  # those that are not from a block, without their large arrays

    def add_block(self, fits: np.ndarray, fitted: Fitted) -> np.ndarray:
        """Returns the positions in the block of the tables that need more stages."""
        facts = fitted.block.facts
        self.n_obs[fits] = facts["total"]
        waiting = np.flatnonzero((facts["needs"] > 0) & (facts["findings"] & Flag.TOO_FEW_ROWS.value == 0))
        done = facts["needs"] == 0 if facts["needs"].any() else slice(None)
        fits = fits[done]
        facts = facts[done]
        for ours, theirs in zip((self.params, self.stderr, self.test_stderr), fitted.estimates, strict=False):
            ours[fits, -theirs.shape[1] :] = theirs[done]
        self.scale[fits] = facts["scale"] * facts["spread"]
        self.r_squared[fits] = facts["r_squared"]
        self.freedom[fits] = facts["freedom"]
        self.n_iter[fits] = facts["n_iter"]
        self.flags[fits] = facts["findings"]
        return waiting

    def add_fit(self, k: int, fit: RegressionResult, warnings: list[tuple[int, str]]) -> None:
        self.fits[int(k)] = _without_rows(fit)
        columns = slice(int(not fit.fit_intercept), None)
        self.params[k, columns] = fit.params
        if not isinstance(fit._inference, str):
            inference = Inference(**fit._inference)
            self.stderr[k, columns] = inference.stderr
            self.test_stderr[k, columns] = inference.test_stderr
            self.freedom[k] = inference.freedom
        if fit._null is not None:
            self.add_null(k, fit._null[0])
        self.scale[k] = fit.scale
        self.r_squared[k] = fit.r_squared
        self.n_obs[k] = fit.n_obs
        self.n_iter[k] = fit.n_iter
        self.flags[k] = Flag.EXACT.value * (fit.scale == 0)
        for flag, text in warnings:
            self._note(k, flag or Flag.OTHER, f"a warning; the first: {text}")
        if status_of(self.flags[k]) != fit.status:  # a user's own solver may have hidden the warning
            self.flags[k] = next(
                (flag for flag, entry in ENDINGS.items() if entry.status == fit.status and entry.summary), 0
            )

    def add_null(self, k: int, params: np.ndarray) -> None:
        self.nulls[int(k)] = params

    def add_refusal(self, k: int, error: ValueError) -> None:
        self.flags[k] = 0
        self._note(k, Flag.REFUSED, str(error))

    def add_part(self, start: int, part: "Outcomes") -> None:
        """Those of a run of fits that were made elsewhere."""
        for name, values in vars(part).items():
            if isinstance(values, np.ndarray):
                getattr(self, name)[start : start + len(values)] = values
        for flag, (k, text) in part.texts.items():
            self._note(start + k, flag, text)
        self.nulls |= {start + k: params for k, params in part.nulls.items()}
        self.fits |= {start + k: fit for k, fit in part.fits.items()}

    def _note(self, k: int, flag: int, text: str) -> None:
        self.flags[k] |= int(flag)
        self.texts[flag] = min(self.texts.get(flag, (k, text)), (k, text))

    def endings(self) -> dict[str, Any]:
        """As `ending`, for each fit."""
        kinds, positions = np.unique(self.flags, return_inverse=True)
        return {
            "status": np.array([*map(status_of, kinds)], object)[positions],
            "converged": np.array([*map(has_converged, kinds)])[positions],
        }

    def announce(self, labels: np.ndarray) -> None:
        """Warn once. If the solver refused every table, then the fault is the call's, and its error is raised."""
        if Flag.REFUSED in self.texts and (self.flags & (Flag.REFUSED | Flag.TOO_FEW_ROWS).value).all():
            raise ValueError(self.texts[Flag.REFUSED][1])
        seen = int(np.bitwise_or.reduce(self.flags))
        kinds: dict[str, int] = {}  # flags that share a line
        for flag in Flag(seen & ~Flag.EXACT.value):
            text = ENDINGS[flag].summary or self.texts[flag][1]
            text = ENDINGS[flag].message.format(error=text) if flag == Flag.REFUSED else text
            kinds[text] = kinds.get(text, 0) | flag.value
        if kinds:
            heading = f"some of the {len(labels):,} fits need a look; `status` says how each ended"
            lines = [f"{_count(self.flags & flags > 0, labels)}: {text}" for text, flags in kinds.items()]
            warn("\n  ".join([heading, *lines]), UserWarning if has_converged(seen) else ConvergenceWarning, seen)


def _without_rows(fit: RegressionResult) -> RegressionResult:
    """And without its covariance. It keeps what a summary shows."""
    fields: dict[str, Any] = {
        name: np.empty(0)
        for name, values in vars(fit).items()
        if name != "params" and getattr(values, "shape", ()) == fit.residuals.shape
    }
    if not isinstance(fit._inference, str):
        dropped = dict.fromkeys(("second_root", "counts", "precision_roots", "knots", "local_scales"))
        fields["_inference"] = (
            fit._inference | dropped | {"root": np.empty((len(fit.params), 0)), "has_covariance": False}
        )
    return replace(fit, **fields)


def _count(mask: np.ndarray, labels: np.ndarray) -> str:
    fits = np.flatnonzero(mask)
    named = [*map(repr, labels[fits[:_NAMED]].tolist()), *["..."] * (len(fits) > _NAMED)]
    return f"{len(fits):,} ({', '.join(named)})"
