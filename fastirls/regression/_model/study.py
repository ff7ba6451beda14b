"""How the rows came about: what their weights mean, which of them are related, and which errors are wanted."""

import numbers
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from ..._input.labels import Labels
from ..._input.options import OptionError, check_choice, check_count

CovType = Literal[
    "classical",
    "HC0",
    "HC1",
    "HC2",
    "HC3",
    "sandwich",
    "cluster",
    "CR2",
    "cluster-CR2",
    "HAC",
    "driscoll-kraay",
    "bootstrap",
]
WeightType = Literal["frequency", "precision", "sampling"]


class Options(NamedTuple):
    """The options that the solvers with standard errors share, as the user gave them."""

    cov_type: CovType | None = None
    clusters: Any = None
    lags: int | None = None
    n_boot: int = 200
    weight_type: WeightType | None = None
    absorb: Any = None
    unit: Any = None
    time: Any = None

    @property
    def labels(self) -> dict[str, Any]:
        """Those that have a label for each row."""
        return {"clusters": self.clusters, "absorb": self.absorb, "unit": self.unit, "time": self.time}

    @property
    def treats_rows_alone(self) -> bool:
        """Whether nothing needs all rows' labels or their order, so that vectors may stay on Dask's workers."""
        has_labels = not (self.clusters is self.absorb is self.unit is self.time is None)
        return not has_labels and self.lags is None and self.cov_type != "bootstrap"

    @property
    def is_plain(self) -> bool:
        """Whether the rows are independent and their weights untyped, with errors that compiled code can give."""
        return self.treats_rows_alone and self.weight_type is None

    def preferring_cr2(self) -> "Options":
        """The default of the robust fits, whose intervals must cover with few clusters too."""
        return self._replace(cov_type="cluster-CR2") if self.cov_type is None and self.clusters is not None else self

    def check(self) -> None:
        """Refuse what is wrong whatever the data."""
        kind = self.cov_type
        if kind is not None:
            check_choice("cov_type", kind, get_args(CovType))
        if self.weight_type is not None:
            check_choice("weight_type", self.weight_type, get_args(WeightType))
        if kind == "bootstrap" and check_count("n_boot", self.n_boot) < 2:
            raise ValueError("n_boot must be at least 2")
        if kind == "classical" and self.weight_type == "sampling":
            raise ValueError("cov_type='classical' does not hold for weight_type='sampling'; leave cov_type out")
        kind = "CR2" if kind == "cluster-CR2" else kind
        needed = {"cluster": "clusters", "CR2": "clusters", "HAC": "lags", "driscoll-kraay": "time"}.get(kind or "")
        if needed is not None and getattr(self, needed) is None:
            raise OptionError(f"cov_type={kind!r} needs {needed}")
        if self.clusters is not None and kind not in (None, "cluster", "CR2", "HC0", "HC1", "bootstrap"):
            raise OptionError(
                f"cov_type={kind!r} does not go with clusters; use 'CR2', 'HC0', 'HC1', 'bootstrap' or None"
            )
        if self.unit is not None and self.time is None:
            raise OptionError("unit needs time, which gives the order of each unit's rows")
        if self.lags is None:
            return
        if self.absorb is not None and self.time is None:
            raise OptionError(
                "with absorbed effects, lags must know which rows follow each other; pass unit= and time=, as in "
                "unit='firm', time='year', or time= alone for one series"
            )
        if not isinstance(self.lags, numbers.Integral) or isinstance(self.lags, bool):
            raise TypeError(f"lags must be an integer, not {self.lags!r}")
        if self.lags < 0:
            raise ValueError(f"lags must be at least 0, not {self.lags}")
        if self.clusters is not None:
            raise ValueError("give lags or clusters, not both; clusters allow for any correlation within each")
        if kind not in (None, "HAC", "driscoll-kraay", "HC0", "HC1"):
            raise ValueError(f"cov_type={kind!r} does not go with lags; use 'driscoll-kraay', 'HC0', 'HC1' or None")


def default_cov_type(own: str, is_survey: bool) -> str:
    """A solver's `own` kind of error, unless that does not allow for a survey's weights."""
    return "HC1" if is_survey and not own.startswith("HC") else own


class Scaling(NamedTuple):
    """Precision weights, applied: the problem's rows are ``roots * [1, X - origin]``, and its y is ``roots * y``."""

    roots: np.ndarray
    origin: np.ndarray
    plain: Any  # the `Problem` of the user's own X and y


class StudyDesign(NamedTuple):
    """The checked options."""

    cov_type: CovType | None = None
    clusters: tuple[Labels, ...] = ()  # no code is missing: absent rows have any
    lags: int | None = None
    n_boot: int = 200
    weight_type: WeightType | Literal["fractional"] | None = None  # the last is untyped, and not whole
    scaling: Scaling | None = None
    is_doubtful: bool = False  # whether the weights are taken for counts, but are as large as a survey's
    response: str | None = None  # y's name
    rng: np.random.Generator | None = None  # for the bootstrap
    is_lazy: bool = False  # whether the result's vectors are to be Dask arrays, as y was
    places: np.ndarray | None = None  # for `lags`: each row's place in time, if not its position
    n_periods: int = 0  # of a panel
    knows_noise: bool = False  # whether its standard deviation is taken to be 1

    @property
    def is_survey(self) -> bool:
        return self.weight_type in ("sampling", "fractional")

    @property
    def counts_are_copies(self) -> bool:
        """If not, a row is one observation whatever its count."""
        return self.weight_type in (None, "frequency")


PLAIN = StudyDesign()
