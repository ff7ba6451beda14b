"""The picture of a quantile process."""

from typing import TYPE_CHECKING

from .._runtime.settings import entry_point
from ..regression.quantile.process import QuantileProcessResult
from ._canvas import axes, check_kind, labelled

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@entry_point
def quantile_process(
    result: QuantileProcessResult, name: str | None = None, *, level: float | None = 0.95, ax: "Axes | None" = None
) -> "Axes":
    """Draw a coefficient against the quantile, in the band of its confidence intervals.

    `name` is one of the result's `names`, by default the first after the intercept. The band holds at each quantile
    by itself, not at all of them at once. A `level` of None leaves it out.
    """
    check_kind(result, QuantileProcessResult)
    names = result.names
    if name not in (*names, None) or not names:
        raise ValueError(f"name must be one of {list(names[:20])}{'...' * (len(names) > 20)}, not {name!r}")
    k = min(int(result.fits[0].fit_intercept), len(names) - 1) if name is None else names.index(name)
    ax = axes(ax)
    (line,) = ax.plot(result.quantiles, result.params[:, k], marker=".", label="estimate")
    if level is not None:
        band = result.conf_int(level)[:, k].T
        label = f"{100 * level:g}% intervals"
        ax.fill_between(result.quantiles, *band, color=line.get_color(), alpha=0.2, linewidth=0, label=label)
    return labelled(ax, "quantile", names[k])
