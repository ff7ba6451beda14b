"""The elastic-net penalty, and the small dense problem that a penalised solve comes down to."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular
from scipy.linalg.blas import dnrm2

from ..._input.options import check_number
from ..._runtime.warnings import ConvergenceWarning, warn

_EPSILON = float(np.finfo(np.float64).eps)
_DAMPING = 1e-13  # keeps dependent unit columns solvable; the move then runs along their null space, to a zero
_LEAST_PIVOT = 1e-4  # of a Cholesky factor with unit columns that is still trusted
_FIRST_BATCH = 16


class Penalty(NamedTuple):
    """l1 * sum(abs(coef)) + l2 * sum(coef**2), in the user's units. It is false if both are 0."""

    l1: float = 0.0
    l2: float = 0.0

    @classmethod
    def checked(cls, l1: Any, l2: Any) -> "Penalty":
        return cls(check_number("l1", l1, 0, np.inf), check_number("l2", l2, 0, np.inf))

    def __bool__(self) -> bool:
        return bool(self.l1 or self.l2)

    def value(self, coef: np.ndarray) -> float:
        return float(np.abs(coef) @ (self.l1 + self.l2 * np.abs(coef)))


NO_PENALTY = Penalty()


class ElasticNet:
    """|misfit - root @ (x - start)|^2 + l1 |units * x|_1 + l2 |units * x|^2, as a function of x.

    An active-set method minimises it exactly, so zeros are zeros, and its speed does not depend on the
    conditioning, which the weights of IRLS ruin for coordinate descent.
    """

    def __init__(self, root: np.ndarray, units: np.ndarray, penalty: Penalty) -> None:
        peaks = np.maximum(root.max(0, initial=0), -root.min(0, initial=0))
        self._root = np.divide(root, np.where(peaks > 0, peaks, 1.0), order="F")
        lengths = np.sqrt(np.einsum("ij,ij->j", self._root, self._root)).clip(1)
        self._root /= lengths
        self._norms = np.where(peaks > 0, peaks * lengths, 1.0)
        self._units = units
        self.set_penalty(penalty)

    def set_penalty(self, penalty: Penalty) -> None:
        self._threshold = np.minimum(penalty.l1 / 2 * self._units / self._norms, 1e300)
        self._ridge = np.clip(penalty.l2**0.5 * self._units / self._norms, 1e-100 * bool(penalty.l2), 1e100)
        self._is_smooth = not penalty.l1

    def minimise(self, misfit: np.ndarray, start: np.ndarray) -> np.ndarray:
        """The change from `start` to the minimum. Their sum is exactly 0 where the minimum is."""
        x = start * self._norms
        change = np.zeros(len(start))
        misfit = misfit.copy()
        signs = np.ones(len(x)) if self._is_smooth else np.sign(x)
        noise = 64 * _EPSILON * (dnrm2(misfit) if len(misfit) else 0.0)
        seen: set[int] = set()
        for _ in range(100 + 20 * len(self._root)):
            self._settle(x, change, misfit, signs)
            gradient = misfit @ self._root
            excess = np.where(signs == 0, np.abs(gradient) - self._threshold * (1 + 1e-11) - noise, 0.0)
            pattern = hash(signs.tobytes())
            n_waiting = int(np.count_nonzero(excess > 0))
            if n_waiting == 0 or pattern in seen:  # each round descends, so only rounding brings signs back
                break
            seen.add(pattern)
            joining = np.argsort(-excess)[: min(n_waiting, self._batch(int(np.count_nonzero(signs))))]
            signs[joining] = np.sign(gradient[joining])
        else:
            warn("the l1 penalty's set of non-zero coefficients did not settle; raise l1 or l2", ConvergenceWarning)
        return np.where(signs == 0, -start, change / self._norms)

    def freedom(self, x: np.ndarray) -> float:
        """The effective number of parameters at the minimum x: the trace of the hat matrix."""
        active = np.flatnonzero(x)
        columns = self._root[:, active]
        ridge = self._ridge[active]
        if not ridge.any():
            return float(min(columns.shape))
        if len(active) > len(columns):
            return float(np.square(_dual_factors(columns / ridge)[0]).sum())
        return float(np.square(solve_triangular(_upper(columns, ridge), columns.T, trans="T")).sum())

    def _batch(self, n_active: int) -> int:
        """How many columns may join at once. Without a ridge, no more than one beyond the rank."""
        room = len(self._norms) if self._ridge.any() else max((len(self._root) - n_active) // 2, 1)
        return min(max(n_active, _FIRST_BATCH), room)

    def _settle(self, x: np.ndarray, change: np.ndarray, misfit: np.ndarray, signs: np.ndarray) -> None:
        """Minimise in place over the entries that have a sign, and take it from those that reach 0."""
        while len(active := np.flatnonzero(signs)):
            columns = self._root[:, active]
            now = x[active]
            sides = signs[active]
            move = self._newton(columns, misfit, now, self._threshold[active] * sides, self._ridge[active])
            crosses = ((now + move) * sides <= 0) & (not self._is_smooth)
            if (stuck := crosses & (now == 0)).any():
                signs[active[stuck]] = 0
                continue
            if crosses.any():
                move = self._shortened(active, columns, misfit, now, move, crosses)
            x[active] += move
            change[active] += move
            misfit -= columns @ move
            if not crosses.any():
                return
            signs[active] = np.sign(x[active])

    def _shortened(
        self,
        active: np.ndarray,
        columns: np.ndarray,
        misfit: np.ndarray,
        now: np.ndarray,
        move: np.ndarray,
        crosses: np.ndarray,
    ) -> np.ndarray:
        """The best of some shorter moves, each of which leaves at 0 the entries that it would carry past 0."""
        reaches = np.where(crosses, -now / move, np.inf)
        stops = np.sort(reaches[crosses])
        stops = np.append(stops[2 ** np.arange(len(stops).bit_length()) - 1], 1.0)
        moves = np.where(reaches <= stops[:, None], -now, stops[:, None] * move)
        size = max(np.abs(moves[0]).max(), np.abs(misfit).max(initial=0))  # squares of the unscaled could overflow
        scaled = moves / size
        fitted = scaled @ columns.T
        slopes = 2 * self._threshold[active] * np.sign(now) + self._ridge[active] ** 2 * (2 * now + moves)
        rises = (fitted * (fitted - 2 * misfit / size)).sum(1) + (scaled * slopes / size).sum(1)
        return np.asarray(moves[np.fmin(rises, np.inf).argmin()])

    @staticmethod
    def _newton(
        columns: np.ndarray, misfit: np.ndarray, now: np.ndarray, slopes: np.ndarray, ridge: np.ndarray
    ) -> np.ndarray:
        """The move that minimises |misfit - columns @ move|^2 + 2 slopes @ move + |ridge * (now + move)|^2."""
        offset = now + slopes / ridge**2
        if len(now) > len(columns) > 0 and np.abs(offset).max() <= 1e4 * (np.abs(now).max() + np.abs(misfit).max()):
            basis, upper = _dual_factors(columns / ridge)
            return np.asarray(basis @ solve_triangular(upper, misfit + columns @ offset, trans="T") / ridge - offset)
        upper = _upper(columns, ridge)
        move = np.zeros(len(now))
        for _ in range(2):  # the second round wins back the digits that the normal equations lose
            gradient = (misfit - columns @ move) @ columns - slopes - ridge**2 * (now + move)
            move += lapack.dpotrs(upper, gradient)[0]
        return move


def _upper(columns: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """The triangular factor of columns' columns + diag(ridge**2), for columns of length 1."""
    gram = columns.T @ columns
    gram.flat[:: len(gram) + 1] += ridge**2
    upper, failed = lapack.dpotrf(gram.T, overwrite_a=True)
    if failed or upper.diagonal().min() < _LEAST_PIVOT:
        upper = np.linalg.qr(np.vstack([columns, np.diag(np.maximum(ridge, _DAMPING))]), mode="r")
    return np.asarray(upper)


def _dual_factors(wide: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Q and R with wide' = Q R and R'R = wide wide' + I. Long rows go first, which keeps short ones accurate."""
    stacked = np.vstack([wide.T, np.eye(len(wide))])
    order = np.argsort(-np.abs(stacked).max(1, initial=0))
    basis, upper = qr(stacked[order], mode="economic", overwrite_a=True, check_finite=False)
    return basis[np.argsort(order)[: wide.shape[1]]], upper
