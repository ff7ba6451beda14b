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


def check_kind(result: Any, kind: type) -> None:
    if not isinstance(result, kind):
        raise TypeError(f"this plot takes a {kind.__name__}, not {type(result).__name__}")


def scatter(
    ax: "Axes",
    x: np.ndarray,
    y: np.ndarray,
    outliers: np.ndarray,
    names: dict[int, Any] | None = None,
    margin: float = _MARGIN,
) -> None:
    """Draw the inliers and the outliers, and write each of the `names` beside its row's point."""
    outliers = np.asarray(outliers)  # a result's vectors may be lazy
    points = _Points(ax, x, np.asarray(y), ~outliers, margin)
    points.draw(~outliers, "inliers", "o", "tab:blue")
    points.draw(outliers & ~points.is_moved, "outliers", "x", "tab:red")
    points.draw(points.is_moved, "outliers off the scale", "^", "tab:orange")
    style: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small", "parse_math": False, "usetex": False}
    for row, name in (names or {}).items():
        ax.annotate(str(name), (points.x[row], points.y[row]), (3, 3), **style)


def scatter_groups(ax: "Axes", x: np.ndarray, y: np.ndarray, members: list[np.ndarray], name: str) -> list[str]:
    """Draw each mask's rows in a colour, which it returns, and the other rows in grey."""
    listed = np.any(members, axis=0)
    points = _Points(ax, x, y, listed, _MARGIN)
    points.draw(~listed & ~points.is_moved, "others", "x", "grey")
    points.draw(points.is_moved, "others off the scale", "^", "grey")
    colours = [f"C{_COLOURS[k % len(_COLOURS)]}" for k in range(len(members))]
    for k, rows in enumerate(members):
        points.draw(rows, f"{name} {k}", "o", colours[k])
    return colours


class _Points:
    """Finite points. Those far from the inliers are moved to the edge of the view."""

    def __init__(self, ax: "Axes", x: np.ndarray, y: np.ndarray, inliers: np.ndarray, margin: float) -> None:
        self._ax = ax
        self._is_finite = np.isfinite(x) & np.isfinite(y)
        self.x = _pulled_in(x, self._is_finite & inliers, margin)
        self.y = _pulled_in(y, self._is_finite & inliers, margin)
        self.is_moved = (self.x != x) | (self.y != y)

    def draw(self, rows: np.ndarray, label: str, marker: str, colour: str) -> None:
        rows = rows & self._is_finite
        is_large = len(rows) > _MANY
        style: dict[str, Any] = {"markersize": 1 if is_large else 4, "alpha": 0.6, "rasterized": is_large}
        if rows.any():
            self._ax.plot(self.x[rows], self.y[rows], marker, color=colour, label=f"{label} ({rows.sum():,})", **style)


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
