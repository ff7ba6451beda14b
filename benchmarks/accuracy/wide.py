"""`robust_sparse_regression` with more columns than rows, and three tenths of the rows corrupt."""

import numpy as np
from scipy.linalg import cholesky, toeplitz

import fastirls

from .common import fit_quietly, markdown, number, repeats, rms

_ROWS = 100
_COLUMNS = 300
BAD = 30
_FAILED = 1.5  # times the noise
ATTACKS = ["none", "shift by 20", "shift by 10", "leverage", "wrong X", "cluster", "flipped sign"]


def attacked(attack: str, seed: int) -> tuple[np.ndarray, ...]:
    """X, y, the true coefficients and new rows. Five columns count, and neighbours have a correlation of 0.5."""
    rng = np.random.default_rng(seed)
    root = cholesky(toeplitz(0.5 ** np.arange(_COLUMNS)))
    X, new = np.split(rng.standard_normal((_ROWS + 1000, _COLUMNS)) @ root, [_ROWS])
    coef = np.zeros(_COLUMNS)
    coef[rng.choice(_COLUMNS, 5, replace=False)] = rng.choice([-1, 1], 5) * rng.uniform(1.5, 3, 5)
    y = X @ coef + rng.standard_normal(_ROWS)
    if attack.startswith("shift"):
        y[:BAD] += float(attack.split()[-1])
    elif attack == "leverage":
        X[:BAD] *= 5
        y[:BAD] = -X[:BAD] @ coef
    elif attack == "wrong X":
        X[:BAD] = 3 * rng.standard_normal((BAD, _COLUMNS))
    elif attack == "cluster":
        X[:BAD] = 2 * X[0] + 0.1 * X[:BAD]
        y[:BAD] = X[:BAD] @ coef + 25
    elif attack == "flipped sign":
        y[:BAD] *= -1
    return X, y, coef, new


def prediction_error(attack: str, seed: int) -> float:
    """On new rows, over the noise."""
    X, y, coef, new = attacked(attack, seed)
    fit = fit_quietly(fastirls.robust_sparse_regression, X, y)[0]
    return float(np.hypot(1, rms(fit.predict(new) - new @ coef)))


def report(quick: bool = False) -> str:
    n_fits = repeats(20, quick)
    errors = np.array([[prediction_error(attack, 100 + seed) for seed in range(n_fits)] for attack in ATTACKS])
    rows = [
        ["Median error", *map(number, np.median(errors, axis=1))],
        [f"Fits over {_FAILED}, of {n_fits}", *np.count_nonzero(errors > _FAILED, axis=1)],
    ]
    legend = f"{_ROWS} x {_COLUMNS}, with {BAD} corrupt rows: the error of predictions, over the noise."
    return markdown("Sparse regression", legend, ["Attack", *ATTACKS], rows)
