"""A fitted curve, with its bands and the data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ... import graph as g
from ...queries.fit import Fit, Query
from ...queries.rows import RowModel
from ...runtime.errors import ModelError, listed
from . import canvas
from .effects import effect, held_values


def curve(
    posterior: Fit,
    x: str | ArrayLike | None = None,
    y: Query | None = None,
    data: tuple[ArrayLike, ArrayLike] | None = None,
    levels: Sequence[float] = (0.5, 0.95),
    ax: canvas.Target = None,
    label: str | None = None,
) -> Axes:
    """The median of `y`, which has an element for each value in `x`, with central bands and any `data` points.

    For a regression, leave out `y`: it is then the mean response, and `x` names a column (by default the first).
    """
    names, held = {"ylabel": y} if isinstance(y, str) else {}, ""
    if y is None:
        if not isinstance(posterior.model, RowModel) or not isinstance(x, str | None):
            raise ModelError("Give values of x and an expression for y at each, as in curve(x, alpha + beta * x).")
        found = posterior.model.conditional(x)
        if found.x.dtype == object or len(found.curves) > 1:
            return effect(posterior, x, ax=ax)
        (only,), x, held = found.curves, found.x, held_values(found)
        y, data = only.y, (only.seen_x, only.seen_y) if data is None else data
        names = {"xlabel": found.column, "ylabel": found.response}
    x, y = g.to_floats(x, "x"), posterior.expression(y)
    if x.ndim != 1 or y.shape != x.shape:
        raise ModelError(f"x has shape {x.shape} and y has shape {y.shape}, but a curve needs two vectors alike.")
    order, bands = np.argsort(x), [posterior.interval(y, float(level)) for level in np.ravel(levels)]
    axes = canvas.one_panel(ax)
    colour = canvas.next_colour(axes)
    for band in bands:
        axes.fill_between(x[order], *band[:, order], color=colour, alpha=0.2, linewidth=0)
    axes.plot(x[order], np.take(posterior.median(y), order), color=colour, label=label and canvas.text(label))
    if data is not None:
        xs, ys = (g.to_floats(values, "data") for values in data)
        if xs.ndim != 1 or xs.shape != ys.shape:
            raise ModelError(f"data must be a pair of vectors alike, but they have shapes {xs.shape} and {ys.shape}.")
        canvas.draw_points(axes, xs, ys, "black")
    axes.set(**{key: canvas.text(name) for key, name in names.items()})
    widths = listed(f"{100 * level:g}%" for level in np.ravel(levels)) or "none"
    canvas.remark(axes, f"median, with bands of {widths}{held}")
    canvas.legend(axes)
    return axes
