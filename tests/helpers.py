"""Problems with known answers, and a fresh interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
TRUTH = np.array([1.0, 2.0, -3.0, 1.5])
plants_a_group = pytest.mark.filterwarnings("ignore:the fit rejects a distinct group")


def planted(n=200, noise=0.1, share=0.2, seed=0):
    """X, y and the mask of bad rows for TRUTH, with a share of the responses far too high."""
    rng = np.random.default_rng(seed)
    X, bad = rng.standard_normal((n, 3)), rng.permutation(n) < round(share * n)
    return X, TRUTH[0] + X @ TRUTH[1:] + noise * rng.standard_normal(n) + bad * rng.uniform(20, 50, n), bad


def ordinary_fit(X, y, weights=None):
    """Least squares with an intercept, by NumPy."""
    root = np.ones(len(y)) if weights is None else np.sqrt(weights)
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), X]) * root[:, None], y * root)[0]


def run_python(code, cwd=ROOT, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, cwd=cwd, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
