"""Pictures of two numbers at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from ... import graph as g
from ...graph import Array, Expr
from ...queries.fit import Fit, Queries
from ...runtime.errors import ModelError, listed
from . import canvas
from .marginal import draw_marginal, note_omitted
from .quantities import Element, choose, exactly, prior_draws
from .surfaces import Surface, Window, draw_contours, exact_posterior, exact_prior

MAX_EXACT_TERMS = 5000  # with more, summing them at every point of a picture takes too long
MAX_PAIRED = 6
PAIR_SIZE = (1.9, 1.7)
DOTS = {"s": 4, "alpha": 0.35, "linewidths": 0, "rasterized": True}
LEAST_WEIGHT = 1e-8  # of the heaviest node's; a grid is framed about the nodes above it
PRIOR_STYLE = {"color": canvas.MUTED, "linestyle": "dashed", "linewidth": 0.6}
LIKELIHOOD_STYLE = {"color": "C3", "linestyle": "dotted"}


def contour(
    posterior: Fit,
    x: Queries | None = None,
    y: Queries | None = None,
    prior: bool = False,
    likelihood: bool = False,
    others: Mapping[str, Fit] | None = None,
    ax: canvas.Target = None,
    label: str | None = None,
    **style: Any,
) -> Axes:
    """Contours of the joint density of two numbers, at 0.05, 0.15, ..., 0.95 of its mode.

    The expressions choose the scale: densities of `ig.log(sigma)` carry the Jacobian, and the likelihood carries none.
    `others` maps labels to more posteriors, in which unknowns are matched by name.
    """
    elements = exactly(posterior, [x, y], 2)
    pair = g.stack([element.x for element in elements])
    own = posterior_surface(posterior, pair)
    layers = [(label or ("posterior" if prior or likelihood or others else ""), own, style)]
    layers += [
        (name, posterior_surface(other, _in(other, posterior, elements)), {}) for name, other in (others or {}).items()
    ]
    layers += [("prior", prior_surface(posterior, pair, own.window), PRIOR_STYLE)] if prior else []
    layers += [("likelihood", likelihood_surface(posterior, pair, own.window), LIKELIHOOD_STYLE)] if likelihood else []
    axes = canvas.one_panel(ax)
    for name, surface, look in layers:
        is_flat = np.allclose(surface.densities[surface.densities > 0], 1)
        draw_contours(axes, surface, canvas.text(f"{name} (flat)" if is_flat else name) if name else None, **look)
    if any(surface.is_smoothed for _, surface, _ in layers):
        canvas.remark(axes, "smoothed from draws")
    _name_axes(axes, *elements)
    canvas.legend(axes)
    return axes


def _in(other: Fit, own: Fit, elements: list[Element]) -> Expr:
    """The same pair in another posterior's terms."""
    if not isinstance(other, Fit):
        raise ModelError(f"others must map labels to posteriors, but it holds a {type(other).__name__}.")
    twins = {
        s.expression: other.model[s.name]
        for s in own.model.statements
        if s.kind in ("param", "derive") and s.name in other.model and other.model[s.name].shape == s.expression.shape
    }
    return other.expression(g.stack(g.substitute([element.x for element in elements], twins)))


def _smoothed(pair: Expr, points: Array, weights: Array | None) -> Surface:
    is_finite = np.isfinite(points).all(1)
    if not is_finite.any() or not np.ptp(points[is_finite], axis=0).all():
        raise ModelError(f"One of {pair[0]!r} and {pair[1]!r} never varies, so they have no joint density.")
    bounds = np.array([g.bounds(pair[i]) for i in range(2)])
    return Surface.smoothed(points[is_finite], None if weights is None else weights[is_finite], bounds)


def posterior_surface(posterior: Fit, pair: Expr) -> Surface:
    if log_density := exact_posterior(posterior, pair, MAX_EXACT_TERMS):
        return Surface.framed(log_density, Window.around(posterior[pair]))
    points = posterior.estimates.points(pair)
    return _smoothed(pair, points.values, points.weights)


def prior_surface(posterior: Fit, pair: Expr, window: Window) -> Surface:
    if log_density := exact_prior(posterior, pair):
        return Surface.framed(log_density, window)
    if (draws := prior_draws(posterior, pair[0], pair[1])) is None:
        raise ModelError(
            f"The prior of {pair[0]!r} and {pair[1]!r} depends on more than two numbers, and cannot be drawn from, "
            "so it has no contours. Leave out prior=True."
        )
    return _smoothed(pair, draws, None)


def likelihood_surface(posterior: Fit, pair: Expr, window: Window) -> Surface:
    """The posterior over the prior: the Jacobians cancel, and any other unknowns are integrated out."""
    after, before = exact_posterior(posterior, pair), exact_prior(posterior, pair)
    if after is None or before is None:
        raise ModelError(
            f"The likelihood of {pair[0]!r} and {pair[1]!r} has no formula, as other unknowns do not integrate out. "
            "Fix those with post.given({name: value}), or leave out likelihood=True."
        )
    return Surface.framed(lambda points: after(points) - before(points), window)


def _name_axes(ax: Axes, x: Element, y: Element) -> None:
    ax.set(xlabel=canvas.text(x.label), ylabel=canvas.text(y.label))


def scatter(
    posterior: Fit,
    x: Queries | None = None,
    y: Queries | None = None,
    ax: canvas.Target = None,
    label: str | None = None,
    **style: Any,
) -> Axes:
    """Draws of two numbers, with any divergent transitions marked."""
    first, second = exactly(posterior, [x, y], 2)
    axes = canvas.one_panel(ax)
    points = posterior[g.stack([first.x, second.x])].astype(float)
    outside = _draw_dots(axes, points, divergences(posterior), label=label and canvas.text(label), **style)
    canvas.note_outside(axes, outside / 2)
    _name_axes(axes, first, second)
    canvas.legend(axes)
    return axes


def divergences(posterior: Fit) -> Array:
    """For each draw, whether it ended a divergent trajectory."""
    sampled = posterior.solution.sampled
    marks = sampled.statistics.get("diverging") if sampled else None
    return np.zeros(posterior.draws, bool) if marks is None else marks[posterior.kept] != 0


def _draw_dots(ax: Axes, points: Array, is_divergent: Array, **style: Any) -> float:
    """Scatter the points, and return the share of them that lie too far out to show."""
    window = Window.around(points)
    is_inside = ((window.low <= points) & (points <= window.high)).all(1)
    shown = points[is_inside]
    ax.scatter(*shown[canvas.spread_rows(len(shown))].T, **{"color": canvas.next_colour(ax), **DOTS, **style})
    if is_divergent.any():
        x, y = points[is_divergent].T
        ax.scatter(x, y, s=10, color="C3", marker="x", linewidths=0.8, label="divergent")
    return float(1 - is_inside.mean())


def pair(posterior: Fit, *quantities: Queries, ax: canvas.Target = None) -> canvas.AnyFigure:
    """Every pair's draws, below each number's own density. Returns the Figure."""
    elements, omitted = choose(posterior, quantities, 2 * MAX_PAIRED if quantities else MAX_PAIRED)
    count = len(elements)
    panels = canvas.panels(ax, count, count, PAIR_SIZE, sharex="col")
    draws, is_divergent = posterior[g.stack([element.x for element in elements])].astype(float), divergences(posterior)
    for (row, column), axes in zip(np.ndindex(count, count), panels, strict=False):
        if row == column:
            draw_marginal(axes, posterior, elements[row], canvas.window_of(draws[:, row], g.bounds(elements[row].x)))
            axes.set_yticks([])
        elif row > column:
            _draw_dots(axes, draws[:, [column, row]], is_divergent, s=2)
        else:
            axes.set_visible(False)
        _name_axes(axes, elements[column], elements[row])
        axes.xaxis.label.set_visible(row == count - 1)
        axes.yaxis.label.set_visible(column == 0)
        axes.tick_params(labelsize="small", labelleft=column == 0)
    note_omitted(panels[0], omitted)
    return panels[0].figure


def grid(posterior: Fit, x: str | None = None, y: str | None = None, ax: canvas.Target = None) -> Axes:
    """The quadrature's nodes, shaded by the probability that each stands for. `x` and `y` choose among three."""
    view = posterior.grid
    columns = {
        posterior.quantity(name).row_name(place): column
        for name, values in view.nodes.items()
        for place, column in enumerate(values.reshape(len(values), -1).T)
    }
    names = [name for name in (x, y) if name is not None] or list(columns)[:2]
    if not names or not set(names) <= set(columns):
        raise ModelError(f"The grid runs over {listed(columns) or 'no declared unknown'}, not over {listed(names)}.")
    axes = canvas.one_panel(ax)
    order = np.argsort(view.weights)
    order = order[view.weights[order] > LEAST_WEIGHT * view.weights.max()]
    weights, across = view.weights[order], columns[names[0]][order]
    if len(names) == 1:
        axes.vlines(across, 0, weights, linewidth=0.6)
        axes.plot(across, weights, "o", markersize=3)
        axes.set_ylabel("probability")
    else:
        dots = axes.scatter(across, columns[names[1]][order], 6, weights, norm=LogNorm(), cmap="Blues", rasterized=True)
        axes.figure.colorbar(dots, ax=axes, label="probability")
        axes.set_ylabel(canvas.text(names[1]))
    for set_scale, name in zip((axes.set_xscale, axes.set_yscale), names, strict=False):
        if (values := columns[name][order]).min() > 0 and values.max() > 100 * np.median(values):
            set_scale("log")
    axes.set_xlabel(canvas.text(names[0]))
    canvas.remark(axes, f"{len(order):,} of {len(view.weights):,} nodes")
    return axes
