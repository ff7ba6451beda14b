"""A row of numbers for each fit, and the one warning about all of them."""

import numpy as np

from ..._iterate.status import BROKE_DOWN, OUT_OF_STEPS, STATUSES, TOO_FEW_ROWS, Status
from ..._runtime.warnings import ConvergenceWarning, warn
from ...kernels._whole import block as table
from ...kernels._whole.conclude import PARAMS, STDERR, TEST_STDERR
from .._compiled.plan import Fitted
from .._inference.intervals import Inference
from .._inference.result import RegressionResult

# Bits for what a single call would have warned of, or raised. The kernels' doubts have the lowest three.
COLLINEAR, REJECTS, REMARKED, REFUSED = 8, 16, 32, 64
_FLAGS = {  # words of the single call's warning, and what to say of many
    COLLINEAR: ("coefficient set to 0", "constant or collinear columns of X, whose coefficients are set to 0"),
    REJECTS: ("exact fit:", "exact fit: most rows lie on the fit or have the same value, and all others are rejected"),
    table.PILED: ("have the same value", "many responses have the same value, which may have flattened the fit"),
    table.AMBIGUOUS: ("is ambiguous", "ambiguous: a very different model explains the rows about as well"),
    table.DISTINCT_GROUP: ("a distinct group", "a distinct group of rows is rejected, which may be valid"),
}

_TROUBLES: dict[Status, str] = {
    TOO_FEW_ROWS: "too few rows, so their params are NaN",
    OUT_OF_STEPS: "no convergence; raise max_iter or tol",
    BROKE_DOWN: "broke down: the data break what the solver assumes",
    "separated": "separated: the likelihood has no finite maximum",
}
_CYCLING = 100  # steps; a fit that has not settled by then may do so with the general path's acceleration
_NAMED = 3  # labels for each kind of trouble


class Outcomes:
    """Threads fill different rows. Params have a place for the intercept, whether or not the solver fits one."""

    def __init__(self, n_fits: int, d: int) -> None:
        self.params, self.stderr, self.test_stderr = np.full((3, n_fits, d + 1), np.nan)
        self.scale, self.r_squared, self.freedom = np.full((3, n_fits), np.nan)
        self.n_obs, self.n_iter = np.zeros(n_fits), np.zeros(n_fits, np.int64)
        self.converged = np.zeros(n_fits, bool)
        self.codes = np.full(n_fits, table.TOO_FEW_ROWS, np.uint8)  # positions in STATUSES
        self.flags = np.zeros(n_fits, np.uint8)
        self.texts: dict[int, tuple[int, str]] = {}  # for a flag, the first fit that has it and its message
        self.example: RegressionResult | None = None  # any fit of the general path

    def add_block(self, fits: np.ndarray, fitted: Fitted) -> np.ndarray:
        """Returns the positions in the block of the tables that it deferred."""
        facts, estimates = fitted.block.facts, fitted.estimates
        codes, n_params = facts[:, table.STATUS], estimates.shape[2]
        codes[(codes == table.OUT_OF_STEPS) & (facts[:, table.N_ITER] >= _CYCLING)] = table.DEFERRED
        self.n_obs[fits] = facts[:, table.TOTAL]
        if not (is_fitted := codes < table.TOO_FEW_ROWS).all():
            fits, facts, estimates = fits[is_fitted], facts[is_fitted], estimates[is_fitted]
        self.params[fits, -n_params:] = estimates[:, PARAMS]
        self.stderr[fits, -n_params:] = estimates[:, STDERR]
        self.test_stderr[fits, -n_params:] = estimates[:, TEST_STDERR]
        self.scale[fits] = facts[:, table.SCALE] * facts[:, table.SPREAD]
        self.r_squared[fits] = facts[:, table.EXPLAINED]
        self.freedom[fits] = facts[:, table.FREEDOM]
        self.n_iter[fits] = facts[:, table.N_ITER]
        self.codes[fits] = facts[:, table.STATUS]
        self.converged[fits] = facts[:, table.STATUS] != table.OUT_OF_STEPS
        rejects = (facts[:, table.SCALE] == 0) & (facts[:, table.N_OUTLIERS] > 0)
        self.flags[fits] = facts[:, table.DOUBTS] + COLLINEAR * (facts[:, table.RANK] < n_params) + REJECTS * rejects
        return np.flatnonzero(codes == table.DEFERRED)

    def add_fit(self, k: int, fit: RegressionResult, warnings: list[Warning]) -> None:
        self.example, columns = fit, slice(int(not fit.fit_intercept), None)
        self.params[k, columns] = fit.params
        if not isinstance(fit._inference, str):
            inference = Inference(**fit._inference)
            self.stderr[k, columns], self.test_stderr[k, columns] = inference.stderr, inference.test_stderr
            self.freedom[k] = inference.freedom
        self.scale[k], self.r_squared[k] = fit.scale, fit.r_squared
        self.n_obs[k], self.n_iter[k] = fit.n_obs, fit.n_iter
        self.converged[k], self.codes[k] = fit.converged, STATUSES.index(fit.status)
        for warning in warnings:
            text = str(warning)
            if flag := next((flag for flag, (words, _) in _FLAGS.items() if words in text), 0):
                self.flags[k] |= flag
            elif not (isinstance(warning, ConvergenceWarning) and fit.status in _TROUBLES):
                self._note(k, REMARKED, text)

    def add_refusal(self, k: int, error: Exception) -> None:
        self.codes[k] = table.BROKE_DOWN
        self._note(k, REFUSED, str(error))

    def add_part(self, start: int, part: "Outcomes") -> None:
        """Those of a run of fits that were made elsewhere."""
        for name, values in vars(part).items():
            if isinstance(values, np.ndarray):
                getattr(self, name)[start : start + len(values)] = values
        for flag, (k, text) in part.texts.items():
            self._note(start + k, flag, text)
        self.example = self.example or part.example

    def _note(self, k: int, flag: int, text: str) -> None:
        self.flags[k] |= flag
        self.texts[flag] = min(self.texts.get(flag, (k, text)), (k, text))

    def announce(self, labels: np.ndarray) -> None:
        """Warn once. If the solver refused every table, then the fault is the call's, and its error is raised."""
        refused = self.flags & REFUSED > 0
        if refused.any() and (refused | (self.codes == table.TOO_FEW_ROWS)).all():
            raise ValueError(self.texts[REFUSED][1])
        kinds = [((self.codes == STATUSES.index(status)) & ~refused, text) for status, text in _TROUBLES.items()]
        is_serious = refused.any() or any(mask.any() for mask, _ in kinds)
        kinds += [(self.flags & flag > 0, text) for flag, (_, text) in _FLAGS.items()]
        leads = {REFUSED: "refused by the solver, so their params are NaN", REMARKED: "a warning"}
        for flag, (_, text) in sorted(self.texts.items()):
            kinds.append((self.flags & flag > 0, f"{leads[flag]}; the first: {text}"))
        lines = [f"{_count(mask, labels)}: {text}" for mask, text in kinds if mask.any()]
        if lines:
            heading = f"some of the {len(labels):,} fits need a look; `status` says how each ended"
            warn("\n  ".join([heading, *lines]), ConvergenceWarning if is_serious else UserWarning)


def _count(mask: np.ndarray, labels: np.ndarray) -> str:
    fits = np.flatnonzero(mask)
    named = [*map(repr, labels[fits[:_NAMED]].tolist()), *["..."] * (len(fits) > _NAMED)]
    return f"{len(fits):,} ({', '.join(named)})"
