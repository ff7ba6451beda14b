"""Anderson (1965) acceleration of a fixed-point iteration, with a way back to plain steps.

The first steps are plain, so that an objective with several minima ends where the textbook iteration does. Near
the minimum, the last few results are mixed so that the same mix of their errors is least.
"""

from typing import NamedTuple

import numpy as np

from .._runtime.jit import borrowing, kernel
from ..kernels._linalg import cholesky, copy, dot, substitute

# These affect the number of steps, and were chosen on the benchmarks.
_MEMORY = 5  # earlier steps in a mix
_MOST_PLAIN = 30  # steps before mixing begins in any case
_HARMFUL = 1.5  # a ratio of one error's length to the last one's


class History(NamedTuple):
    """The last results and their errors, in a ring, and room for the mix's normal equations."""

    results: np.ndarray
    errors: np.ndarray
    gram: np.ndarray
    shares: np.ndarray


class Progress(NamedTuple):
    n_steps: int
    n_remembered: int  # steps since mixing began; 0 while the steps are plain
    pause: int  # plain steps that are still due after a mix did harm
    length: float  # of the last error


@kernel
def new_history(n_entries: int, n_errors: int) -> History:
    results = np.empty((_MEMORY + 1, n_entries))
    errors = np.zeros((_MEMORY + 1, n_errors))  # so that a first step is like no earlier one
    return History(results, errors, np.empty((_MEMORY, _MEMORY)), np.empty(_MEMORY))


@borrowing
def _mix(history: History, newest: int, n_earlier: int, state: np.ndarray) -> None:
    results, errors, gram, shares = history
    error = errors[newest]
    per_square = 1 / (dot(error, error) + 1e-300)
    for a in range(n_earlier):
        first = errors[newest - 1 - a]  # a negative index goes round the ring
        for b in range(a + 1):
            second = errors[newest - 1 - b]
            product = 0.0
            for j in range(len(error)):
                product += (error[j] - first[j]) * (error[j] - second[j])
            gram[a, b] = product * per_square * (1 + 1e-8 * (a == b))
        shares[a] = 0.0
        for j in range(len(error)):
            shares[a] += (error[j] - first[j]) * error[j] * per_square
    cholesky(gram[:n_earlier])
    substitute(gram[:n_earlier], shares)
    for a in range(n_earlier):
        for j in range(len(state)):
            state[j] -= shares[a] * (results[newest, j] - results[newest - 1 - a, j])


@borrowing
def _leap(history: History, newest: int, state: np.ndarray) -> None:
    """Take several plain steps at once, if the last two were alike. Mixing would return to the flattest point."""
    error = history.errors[newest]
    change = 0.0
    for j in range(len(error)):
        change += (error[j] - history.errors[newest - 1, j]) ** 2
    n_leapt = min(0.5 * np.sqrt(dot(error, error) / (change + 1e-300)), _MOST_PLAIN)
    if n_leapt > 2 and n_leapt * np.sqrt(dot(error, error)) < 0.1:
        for j in range(len(state)):
            state[j] += n_leapt * (history.results[newest, j] - history.results[newest - 1, j])


@borrowing
def advance(history: History, progress: Progress, state: np.ndarray, error: np.ndarray, near: float) -> Progress:
    """Turn `state`, the result of a plain step, into the next iterate. Its first entry is a positive scale.

    `error` is that step in well-scaled coordinates. Mixing begins once it is shorter than `near`.
    """
    n_steps = progress.n_steps + 1
    newest = n_steps % (_MEMORY + 1)
    length = np.sqrt(dot(error, error))
    copy(state, history.results[newest])
    copy(error, history.errors[newest])
    if progress.n_remembered > 1 and not length < _HARMFUL * progress.length:
        copy(history.results[newest - 1], state)
        return Progress(n_steps, 0, n_steps // 4 + 2, length)
    is_near = length < near or progress.n_remembered > 0 or (near > 0 and n_steps > _MOST_PLAIN)
    n_remembered = min(progress.n_remembered + 1, _MEMORY + 1) if is_near and progress.pause <= 0 else 0
    if n_steps > 2 * _MOST_PLAIN and n_remembered == 0 and progress.pause % 3 == 1:
        _leap(history, newest, state)
    if n_remembered > 1:
        _mix(history, newest, n_remembered - 1, state)
        if not 0.5 < state[0] / history.results[newest, 0] < 2:
            copy(history.results[newest], state)
            n_remembered = 0
    return Progress(n_steps, n_remembered, progress.pause - 1, length)


@kernel
def advance_once(history: History, progress: Progress, state: np.ndarray, error: np.ndarray, near: float) -> Progress:
    """For a loop in Python."""
    return advance(history, progress, state, error, near)


@kernel
def has_settled(length: float, tol: float, p: int, n: float, rounding: float) -> bool:
    """Whether a step is under `tol` standard errors, each of which moves a typical row by sqrt(p / n) scales.

    `length` is the step's move of a typical row, in scales. So is `rounding`, the move that rounding alone gives.
    """
    return bool(length <= tol * np.sqrt(max(p, 1) / n) + rounding)
