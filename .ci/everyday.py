"""What users do every day, on the installed wheel. It fails if anything is compiled, so a stale bundle shows."""

import warnings

import numpy as np
import pandas as pd
from numba.core import event
from numpy.testing import assert_allclose

import fastirls

SOLVERS = "robust_regression", "least_squares", "m_regression", "mm_regression", "lts_regression", "quantile_regression"

warnings.simplefilter("ignore", UserWarning)
rng = np.random.default_rng(1)
with event.install_recorder("numba:compile") as recorder:
    for n in 60, 3000, 50_000:
        table = pd.DataFrame(rng.standard_normal((n, 3)), columns=list("abc"))
        y = table.sum(axis=1) + 0.1 * rng.standard_t(3, n) + 20 * (np.arange(n) % 15 == 0)
        for X in table, np.ascontiguousarray(table), np.column_stack([table, y])[:, :-1]:
            fits = [getattr(fastirls, name)(X, y) for name in SOLVERS]
            assert all(fit.stderr.all() and fit.summary() and len(fit.predict(X)) == n for fit in fits)
            assert_allclose(fits[0].coef, 1, atol=0.1)
            fastirls.glm(X, y.abs().round(), family="poisson").summary()
            fastirls.robust_glm(X, y + rng.logistic(size=n) > 0, family="binomial").summary()
            assert_allclose(fastirls.robust_mean(X).mean, 0, atol=0.5)
            assert_allclose(fastirls.robust_covariance(X).covariance, np.eye(3), atol=0.6)
        table = table.assign(y=y, site=np.arange(n) % 3, firm=np.arange(n) % min(n // 10, 200))
        for formula in "y ~ a * b + c + C(site)", "y ~ a + b + c + C(firm)", "y ~ a + b + c | firm":
            fastirls.fit_formula(formula, table).summary()
        fastirls.fit_formula("y ~ a + b", table, solver=fastirls.least_squares, clusters="firm").summary()
compiled = {each.data["dispatcher"].__name__ for _, each in recorder.buffer}
if compiled:
    raise SystemExit(f"everyday calls compiled {sorted(compiled)}")
print("everyday calls compiled nothing")
