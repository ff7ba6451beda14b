"""The coordinates that solvers work in, and the way back to the user's."""

from dataclasses import dataclass

import numpy as np

from ..._storage.rows import Frame, Survey

_HEADROOM = 900  # no standardised cell exceeds 2**900, so sums of them stay finite


@dataclass(frozen=True)
class Coordinates:
    """A model in `frame` has d + 1 entries, the first for a column of ones, and then any absorbed effects.

    Without `fit_intercept`, a constant column of the user's takes the intercept's part, so that the
    other columns can still be centred.
    """

    frame: Frame
    fit_intercept: bool
    stand_in: tuple[int, float] | None  # that column's position and value
    origin: np.ndarray | None = None  # if X's first column is the user's intercept: what the others had subtracted

    @property
    def has_intercept(self) -> bool:
        return self.fit_intercept or self.stand_in is not None

    def to_params(self, model: np.ndarray) -> np.ndarray:
        """Of one model, or of each row of a stack of them."""
        coef = model[..., 1 : 1 + len(self.frame.factor)] * self.frame.factor
        intercept = model[..., 0] - coef @ self.frame.centre
        if self.fit_intercept:
            return np.concatenate([intercept[..., None], coef], axis=-1)
        if self.stand_in is not None:
            coef[..., self.stand_in[0]] = intercept / self.stand_in[1]
        if self.origin is not None:
            coef[..., 0] -= coef[..., 1:] @ self.origin
        return coef

    def to_model(self, params: np.ndarray) -> np.ndarray:
        if self.origin is not None:
            params = np.append(params[0] + params[1:] @ self.origin, params[1:])
        intercept, coef = (params[0], params[1:]) if self.fit_intercept else (0.0, params)
        model = np.concatenate([[intercept + coef @ self.frame.centre], coef / self.frame.factor])
        if self.stand_in is not None:  # the first entry has taken its part
            model[1 + self.stand_in[0]] = 0.0
        return model


def choose_centre(ordered: np.ndarray) -> np.ndarray:
    """The quartile nearest 0 in each row of sorted cells. It is never a sentinel, even with half of them."""
    quartiles = ordered[:, np.array([1, 2, 3]) * ordered.shape[1] // 4]
    return quartiles[np.arange(len(ordered)), np.abs(quartiles).argmin(1)]


def choose_coordinates(
    ordered: np.ndarray, centre: np.ndarray, survey: Survey, fit_intercept: bool, may_stand_in: bool = True
) -> Coordinates:
    """Scale by powers of two, which is exact, so that products neither overflow nor underflow."""
    constant = np.flatnonzero((survey.reach == 0) & (centre != 0) & may_stand_in)
    stand_in = (int(constant[0]), float(centre[constant[0]])) if len(constant) and not fit_intercept else None
    reach = survey.reach
    if not fit_intercept and stand_in is None:
        reach = reach + np.abs(centre)
        centre = np.zeros_like(centre)
    gaps = np.abs(ordered[:, :: -(-ordered.shape[1] // 64)] - centre[:, None])
    fine = np.where(gaps > 0, gaps, reach[:, None]).min(1)
    exponents = np.maximum(np.frexp(fine)[1], np.frexp(reach)[1] - _HEADROOM)
    return Coordinates(Frame(centre, np.ldexp(1.0, -np.clip(exponents, -1000, 1000))), fit_intercept, stand_in)
