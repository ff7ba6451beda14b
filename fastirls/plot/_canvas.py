"""Axes, points and labels, as every plot draws them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._runtime.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GUIDE: dict[str, Any] = {"color": "black", "linewidth": 1, "linestyle": "--"}
_MARGIN = 5.0  # how far the view may reach beyond the inliers, in their own ranges
_COLOURS = 0, 1, 2, 3, 4, 5, 6, 8, 9  # of Matplotlib's cycle, without its grey
_MANY = 5000  # points, beyond which they are drawn small and as pixels


def axes(ax: "Axes | None") -> "Axes":
    return require("matplotlib.pyplot", "plot").gca() if ax is None else ax


def scatter(ax: "Axes", x: np.ndarray, y: np.ndarray, outliers: np.ndarray, margin: float = _MARGIN) -> None:
    # a result's may be lazy.
    y = np.asarray(y)
    outliers = np.asarray(outliers)
    shown = np.isfinite(x) & np.isfinite(y)
    inliers = shown & ~outliers
    is_large = len(x) > _MANY
    near_x, near_y = (_pulled_in(values, inliers, margin) for values in (x, y))
    beyond = shown & ((near_x != x) | (near_y != y))
    groups = [
        (inliers, "inliers", "o", "tab:blue"),
        (shown & outliers & ~beyond, "outliers", "x", "tab:red"),
        (beyond, "outliers off the scale", "^", "tab:orange"),
    ]
    for rows, name, marker, colour in groups:
        if rows.any():
            style: dict[str, Any] = {"markersize": 1 if is_large else 4, "alpha": 0.6, "rasterized": is_large}
            ax.plot(near_x[rows], near_y[rows], marker, color=colour, label=f"{name} ({rows.sum():,})", **style)


def scatter_groups(ax: "Axes", x: np.ndarray, y: np.ndarray, members: list[np.ndarray], name: str) -> list[str]:
    """Draw each mask's rows in a colour, which it returns, and the other rows in grey."""
    shown = np.isfinite(x) & np.isfinite(y)
    listed = np.any(members, axis=0)
    is_large = len(x) > _MANY
    near_x, near_y = (_pulled_in(values, shown & listed, _MARGIN) for values in (x, y))
    beyond = shown & ((near_x != x) | (near_y != y))
    colours = [f"C{_COLOURS[k % len(_COLOURS)]}" for k in range(len(members))]
    groups = [(shown & ~listed & ~beyond, "others", "x", "grey"), (beyond, "others off the scale", "^", "grey")]
    groups += [(shown & rows, f"{name} {k}", "o", colours[k]) for k, rows in enumerate(members)]
    for rows, label, marker, colour in groups:
        if rows.any():
            style: dict[str, Any] = {"markersize": 1 if is_large else 3, "alpha": 0.6, "rasterized": is_large}
            ax.plot(near_x[rows], near_y[rows], marker, color=colour, label=f"{label} ({rows.sum():,})", **style)
    return colours


def name_extremes(ax: "Axes", x: np.ndarray, y: np.ndarray, outliers: np.ndarray, names: dict[int, Any]) -> None:
    """Write each name beside its row's point, wherever `scatter` drew that."""
    inliers = np.isfinite(x) & np.isfinite(y) & ~outliers
    near_x, near_y = (_pulled_in(values, inliers, _MARGIN) for values in (x, y))
    for row, name in names.items():
        style: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small", "parse_math": False}
        ax.annotate(str(name), (near_x[row], near_y[row]), (3, 3), usetex=False, **style)


def _pulled_in(values: np.ndarray, inliers: np.ndarray, margin: float) -> np.ndarray:
    """Clipped to the inliers' range and a margin; where they have none, as an exact fit's residuals, the usual one."""
    if not inliers.any() or margin == np.inf:
        return values
    low = values[inliers].min()
    high = values[inliers].max()
    gaps = np.abs(values - values.clip(low, high))
    usual = np.median(gaps[gaps > 0]) if (gaps > 0).any() else 0.0
    reach = margin * (high - low if high - low > 1e-9 * usual or usual > 1e100 else usual)
    return values.clip(low - reach, high + reach)


def labelled(ax: "Axes", x_label: str, y_label: str) -> "Axes":
    """Names are the user's text, never TeX."""
    ax.set_xlabel(x_label, parse_math=False, usetex=False)
    ax.set_ylabel(y_label, parse_math=False, usetex=False)
    if ax.get_legend_handles_labels()[0]:
        many = any(line.get_rasterized() for line in ax.lines)  # finding the best place would take seconds
        for text in ax.legend(loc="upper left" if many else "best", markerscale=4 if many else 1).get_texts():
            text.set(parse_math=False, usetex=False)
    return ax
