"""The attributes by which maketables sets results side by side, as LaTeX, HTML or Word."""

from typing import Any

import numpy as np

_COLUMNS = {"estimate": "b", "stderr": "se", "statistic": "t", "pvalue": "p", "lower": "ci95l", "upper": "ci95u"}


class Tabulated:
    """For a `RegressionResult`."""

    @property
    def __maketables_coef_table__(self: Any) -> Any:
        return self.to_frame().rename(columns=_COLUMNS, index={"intercept": "Intercept"} if self.fit_intercept else {})

    @property
    def __maketables_depvar__(self: Any) -> str:
        return str(self._response or "y")

    @property
    def __maketables_fixef_string__(self: Any) -> str | None:
        return "+".join(name or f"factor {k + 1}" for k, name in enumerate(self._factors)) or None

    @property
    def __maketables_vcov_info__(self: Any) -> dict[str, Any]:
        return {"vcov_type": self.cov_type}

    @property
    def __maketables_stat_labels__(self) -> dict[str, str]:
        return {"outliers": "Outliers", "first_stage_f": "First-stage F"}

    def __maketables_stat__(self, key: str) -> Any:
        value = self._statistics().get(key)
        return None if isinstance(value, float) and np.isnan(value) else value

    def _statistics(self: Any) -> dict[str, Any]:
        detail = "" if self.cov_type is None else self._inference.get("detail", "")
        return {
            "N": self.n_obs,
            "outliers": int(np.count_nonzero(self.outliers)),
            "r2": self.r_squared,
            "r2_within": self.r_squared_within,
            "rmse": self.scale,
            "ll": self._likelihood()[0],
            "aic": self.aic,
            "bic": self.bic,
            "se_type": f"{self.cov_type} ({detail})" if detail else self.cov_type,
        }
