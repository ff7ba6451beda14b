"""Checks on the options that solvers share."""

import numbers
from typing import Any, Literal

import numpy as np

NanPolicy = Literal["raise", "omit"]
Seed = int | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None


class OptionError(ValueError):
    """An option is out of its range, whatever the data."""


def check_number(name: str, value: Any, low: float, high: float, *, open_low: bool = False) -> float:
    """`value` as a float from `low` up to but excluding `high`."""
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}")
    number = float(value)
    if not low <= number < high or (open_low and number == low):
        raise OptionError(f"{name} must be in {'(' if open_low else '['}{low:g}, {high:g}), not {value!r}")
    return number


def check_min_share(value: Any) -> float:
    if not 0.01 <= (share := check_number("min_share", value, -np.inf, np.inf)) <= 1:
        raise ValueError(f"min_share is a share of the rows, and must be from 0.01 to 1, not {value!r}")
    return share


def check_count(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < 1:
        raise OptionError(f"{name} must be at least 1, not {value!r}")
    return int(value)


def check_sparsity(n_nonzero: Any, d: int) -> int:
    if check_count("n_nonzero", n_nonzero) > d:
        raise ValueError(f"n_nonzero is {n_nonzero}, but X has only {d} column{'s' * (d != 1)}")
    return int(n_nonzero)


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, numbers.Integral | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def as_generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed, a numpy.random.Generator or None, not {rng!r}") from error
