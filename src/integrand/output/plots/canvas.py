"""Axes to draw on, and text and ranges that are safe to put there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.typing import ColorType

from ...graph import Array
from ...runtime.errors import ModelError

Target: TypeAlias = Axes | Sequence[Axes] | Array | Figure | None  # what `ax=` accepts
AnyFigure: TypeAlias = Figure | SubFigure

PANEL_SIZE = (5.6, 3.9)  # inches
SMALL_PANEL_SIZE = (3.1, 2.3)
AXIS_HEIGHT = 0.3
COLUMNS = 3
MAX_LABEL = 60
MAX_POINTS, CROWD = 4000, 250  # more than a crowd are drawn faintly
LEVELS = np.array([0.001, 0.25, 0.75, 0.999])  # the quantiles that set a window
FENCE = 5.0  # how many interquartile ranges a window may reach past the quartiles
MARGIN = 0.06
MUTED = "0.45"
LEGEND: dict[str, Any] = {"fontsize": "small", "loc": "best", "edgecolor": "none"}


def panels(ax: Target, rows: int, columns: int, size: tuple[float, float], **layout: Any) -> list[Axes]:
    """The Axes that the user gave; or new ones, in the user's empty Figure or in a new one."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure()
    if isinstance(ax, Figure) and not ax.axes:
        ax.set_size_inches(size[0] * columns, size[1] * rows)
        ax.set_layout_engine("constrained")
        ax = ax.subplots(rows, columns, subplot_kw={"axisbelow": True}, **layout)
        for axes in np.ravel(np.asarray(ax)):
            axes.spines[["top", "right"]].set_visible(False)
    given = list(np.ravel(np.asarray(ax)))
    if len(given) < rows * columns or not all(isinstance(axes, Axes) for axes in given):
        raise ModelError(f"This picture needs {rows * columns} Matplotlib Axes, or an empty Figure, but ax is {ax!r}.")
    return given


def one_panel(ax: Target, size: tuple[float, float] = PANEL_SIZE) -> Axes:
    return panels(ax, 1, 1, size)[0]


def panel_each(ax: Target, count: int) -> list[Axes]:
    if count == 1 or not (ax is None or isinstance(ax, Figure)):
        return panels(ax, 1, count, PANEL_SIZE)[:count]
    rows = math.ceil(count / COLUMNS)
    made = panels(ax, rows, math.ceil(count / rows), SMALL_PANEL_SIZE)
    for spare in made[count:]:
        spare.remove()
    return made[:count]


def stacked(ax: Target, heights: Sequence[float]) -> list[Axes]:
    """Panels of these heights in inches, one above another, each with room for its own axis."""
    size = PANEL_SIZE[0] + 1, (sum(heights) + 2 * AXIS_HEIGHT) / len(heights) + AXIS_HEIGHT
    return panels(ax, len(heights), 1, size, height_ratios=heights)


def text(label: object) -> str:
    """A label as written: `$` does not start mathematics, and a leading `_` does not hide it from a legend."""
    shown = "".join(c if c.isprintable() else " " for c in str(label))
    shown = shown if len(shown) <= MAX_LABEL else shown[: MAX_LABEL - 1] + "…"
    shown = f" {shown}" if shown.startswith("_") else shown
    return shown.replace("$", r"\$") if rcParams["text.parse_math"] else shown


def next_colour(ax: Axes) -> ColorType:
    """The next colour of the Axes' own cycle, so that pictures laid over each other differ."""
    (line,) = ax.plot([], [])
    line.remove()
    return line.get_color()


def legend(ax: Axes) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(**LEGEND)


def remark(ax: Axes, words: str) -> None:
    ax.set_title(words, loc="right", fontsize="small", color=MUTED)


def window(quantiles: Array, bounds: tuple[float, float] = (-np.inf, np.inf)) -> tuple[float, float]:
    """A range to show, from the quantiles at LEVELS, that heavy tails do not stretch."""
    least, first, third, most = map(float, quantiles)
    reach = FENCE * (third - first) or np.inf
    low, high = max(least, first - reach), min(most, third + reach)
    if not np.isfinite(high - low):
        raise ModelError("A quarter or more of the values are infinite or undefined, so they cannot be drawn.")
    margin = MARGIN * (high - low) or MARGIN * abs(low) or 0.5
    return (
        (low - margin, high + margin) if low == high else (max(low - margin, bounds[0]), min(high + margin, bounds[1]))
    )


def window_of(values: Array, bounds: tuple[float, float] = (-np.inf, np.inf)) -> tuple[float, float]:
    """A range to show these values in. It stays within them, since they may have an end that no bound declares."""
    defined = values[~np.isnan(values)].astype(float)
    if not defined.size:
        return window(LEVELS * np.nan)
    ends = max(bounds[0], defined.min()), min(bounds[1], defined.max())
    return window(np.quantile(defined, LEVELS, method="inverted_cdf"), ends)


def note_outside(ax: Axes, share: float) -> None:
    if share > 3 * LEVELS[0]:
        remark(ax, f"{share:.1%} lies outside")


def spread_rows(count: int, most: int = MAX_POINTS) -> Array:
    """At most `most` of so many positions, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def draw_points(ax: Axes, x: Array, y: Array, colour: ColorType) -> None:
    """Data beneath a fitted curve."""
    rows = spread_rows(len(x))
    is_crowded = len(rows) > CROWD
    size, alpha = (5, 0.3) if is_crowded else (13, 0.6)
    ax.scatter(x[rows], y[rows], size, color=colour, alpha=alpha, linewidths=0, zorder=0.9, rasterized=is_crowded)


def bin_edges(low: float, high: float, bins: int, is_whole: bool) -> Array:
    """The edges of about so many bins. Each bin of whole numbers holds equally many of them."""
    if not is_whole:
        return np.linspace(low, high, bins + 1)
    first, last = math.ceil(low), math.floor(high)
    step = max(math.ceil((last - first + 1) / bins), 1)
    return first - 0.5 + float(step) * np.arange((last - first) // step + 2)


def histogram(values: Array, edges: Array) -> Array:
    """A histogram as a density of all the values, those outside it included."""
    return np.histogram(values.astype(float), edges)[0] / (values.size * np.diff(edges))
