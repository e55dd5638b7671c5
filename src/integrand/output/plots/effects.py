"""Conditional effects of a regression: the expected response along one column, with the others held fixed."""

from __future__ import annotations

import textwrap

import numpy as np
from matplotlib.axes import Axes

from ...queries.fit import Fit, central_levels
from ...queries.rows import Conditional, RowModel
from ...runtime.errors import ModelError, listed
from ...runtime.random import stream
from . import canvas

SPREAD = 0.6  # of the curves' marks about a level, whose neighbours are 1 away
CAPTION_WIDTH = 80
UPRIGHT_LABELS = 45  # characters of all the levels together


def effect(
    posterior: Fit, column: str | None = None, by: str | None = None, level: float = 0.95, ax: canvas.Target = None
) -> Axes:
    """The expected response of a regression against a column, with a curve for each value of the column `by`.

    Other columns are held at their medians or commonest levels, and group effects at 0. Only comparable rows are
    drawn: those at the levels that are held, and in the middle half of each number that is.
    """
    if not isinstance(posterior.model, RowModel):
        raise ModelError("plot.effect needs a fit of ig.regression. For another model, use plot.curve(x, y).")
    found, axes = posterior.model.conditional(column, by), canvas.one_panel(ax)
    is_factor, width = found.x.dtype == object, SPREAD / len(found.curves)
    for place, curve in enumerate(found.curves):
        median, low, high = np.quantile(posterior[curve.y], [0.5, *central_levels(level)], axis=0)
        colour, label = canvas.next_colour(axes), canvas.text(curve.label) or None
        seen_x = curve.seen_x
        if is_factor:
            shift = (place - (len(found.curves) - 1) / 2) * width
            seen_x = seen_x + shift + stream(0, "jitter").uniform(-width / 3, width / 3, len(seen_x))
            x = np.arange(len(found.x)) + shift
            axes.errorbar(x, median, [median - low, high - median], fmt="o", color=colour, capsize=3, label=label)
        else:
            axes.fill_between(found.x, low, high, color=colour, alpha=0.2, linewidth=0)
            axes.plot(found.x, median, color=colour, label=label)
        canvas.draw_points(axes, seen_x, curve.seen_y, colour if found.by else "black")
    _label(axes, found, level)
    return axes


def _label(axes: Axes, found: Conditional, level: float) -> None:
    has_categories = len(found.curves) > 1 and not found.by
    axes.set(xlabel=canvas.text(found.column), ylabel=canvas.text("chance" if has_categories else found.response))
    if found.x.dtype == object:
        labels = list(map(canvas.text, found.x))
        axes.set_xticks(range(len(labels)), labels, rotation=90 if sum(map(len, labels)) > UPRIGHT_LABELS else 0)
    if len(found.curves) > 1:
        axes.legend(title=canvas.text(found.by or found.response), title_fontsize="small", **canvas.LEGEND)
    canvas.remark(axes, f"median and {100 * level:g}% interval{held_values(found)}")


def held_values(found: Conditional) -> str:
    """Further lines of a caption, if any column is held fixed."""
    held = listed(canvas.text(f"{name} = {value}") for name, value in found.held.items())
    points = "; points are the rows near there" if any(len(curve.seen_x) for curve in found.curves) else ""
    return held and "\n" + textwrap.fill(f"at {held}{points}", CAPTION_WIDTH)
