"""Pictures of one number at a time."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ... import distributions as d
from ... import graph as g
from ...distributions.numerical import Numerical
from ...plan.solve import read_count
from ...priors import numerical
from ...queries.fit import Fit, Queries, central_levels
from ...runtime.errors import Error
from . import canvas
from .distribution import draw_univariate, own_window, read_limits
from .quantities import Element, choose, exactly, prior_draws, prior_statements, quantiles

BINS = 40
MAX_OVERLAID, MAX_PANELS, MAX_ROWS = 10, 12, 60
ROW_HEIGHT = 0.24  # inches
PRIOR_STYLE: dict[str, Any] = {"color": canvas.MUTED, "linestyle": "dashed", "label": "prior"}
PRIOR_CONTEXT = 0.5  # how far to look past each end of the posterior for the prior, in the posterior's widths


def density(
    posterior: Fit,
    *quantities: Queries,
    ax: canvas.Target = None,
    label: str | None = None,
    limits: ArrayLike | None = None,
    **style: Any,
) -> Axes:
    """Marginal densities on one Axes, or mass functions of whole numbers. `style` goes to Matplotlib.

    With none named, each of the model's quantities has a panel of its own, and the first is returned.
    """
    elements, omitted = choose(posterior, quantities, MAX_OVERLAID)
    groups = _by_scale(elements, quantities, ax)
    panels = canvas.panel_each(ax, len(groups))
    for axes, group in zip(panels, groups, strict=True):
        for element in group:
            name = label if len(group) == 1 else " ".join(filter(None, [label, element.label]))
            draw_marginal(axes, posterior, element, read_limits(limits), label=name and canvas.text(name), **style)
        axes.set_xlabel(canvas.text(group[0].label) if len(group) == 1 else "")
        canvas.legend(axes)
    note_omitted(panels[-1], omitted)
    return panels[0]


def _by_scale(elements: list[Element], named: Sequence[Queries], ax: canvas.Target) -> list[list[Element]]:
    """The elements by panel. Quantities have their own units, so they share one only if the user named them."""
    if named or isinstance(ax, Axes):
        return [elements]
    return [list(group) for _, group in itertools.groupby(elements, lambda element: element.quantity.name)]


def draw_marginal(ax: Axes, posterior: Fit, element: Element, limits: tuple[float, float] | None, **style: Any) -> None:
    family = _marginal(posterior, element)
    if family is None:
        _draw_histogram(ax, posterior, element, BINS, limits, **style)
    else:
        draw_univariate(ax, family, limits, _reach(posterior, element, family), **style)
    ax.set_ylabel("probability" if family is not None and family.is_discrete else "density")


def _reach(posterior: Fit, element: Element, family: d.Distribution) -> tuple[float, float]:
    """How far to draw a density. A smoothed one stops with the draws, which may have an end that no bound declares."""
    if not isinstance(family, Numerical):
        return -np.inf, np.inf
    values = posterior.estimates.points(element.x).values
    return values.min(), values.max()


def _marginal(posterior: Fit, element: Element) -> d.Distribution | None:
    """The distribution to draw; None if it has point masses amid a density, or too few or undefined draws."""
    solution = posterior.solution
    used = solution.ancestors(*solution.expand(element.x))
    if posterior.event is None and solution.quadratures_of(used) and not used.isdisjoint(solution.conditionals):
        # Averaging a CDF over the grid is dear, and finer than the eye. Given a sure event, draws are used instead.
        posterior = replace(posterior, event=g.wrap(1))
    try:
        family = numerical.marginal(posterior, element.x)
    except Error:
        return None
    return None if type(family.support) is d.Range and not family.is_discrete else family


def histogram(
    posterior: Fit,
    x: Queries,
    bins: int = BINS,
    ax: canvas.Target = None,
    label: str | None = None,
    limits: ArrayLike | None = None,
    **style: Any,
) -> Axes:
    """The draws of one number, scaled as a density."""
    (element,), bins = exactly(posterior, [x], 1), read_count("bins", bins, 1, 100_000)
    axes = canvas.one_panel(ax)
    _draw_histogram(axes, posterior, element, bins, read_limits(limits), label=label and canvas.text(label), **style)
    axes.set(xlabel=canvas.text(element.label), ylabel="density")
    canvas.legend(axes)
    return axes


def _draw_histogram(
    ax: Axes, posterior: Fit, element: Element, bins: int, limits: tuple[float, float] | None, **style: Any
) -> None:
    values = posterior[element.x]
    low, high = limits or canvas.window_of(values, g.bounds(element.x))
    edges = canvas.bin_edges(low, high, bins, values.dtype.kind != "f")
    heights = canvas.histogram(values, edges)
    ax.stairs(heights, edges, **{"fill": True, "alpha": 0.6, "color": canvas.next_colour(ax), **style})
    canvas.note_outside(ax, 1 - heights @ np.diff(edges))


def prior_posterior(posterior: Fit, *quantities: Queries, ax: canvas.Target = None) -> canvas.AnyFigure:
    """A panel for each number, with its prior over the range near its posterior. Returns the Figure."""
    elements, omitted = choose(posterior, quantities, MAX_PANELS)
    panels = canvas.panel_each(ax, len(elements))
    for axes, element in zip(panels, elements, strict=True):
        draw_marginal(axes, posterior, element, None, color="C0", label="posterior")
        low, high = axes.dataLim.intervalx
        least, most = g.bounds(element.x)
        reach = PRIOR_CONTEXT * (high - low) or 1.0
        _draw_prior(axes, posterior, element, (max(low - reach, least), min(high + reach, most)))
        axes.set(xlabel=canvas.text(element.label), ylabel="", yticks=[])
    drawn = {name: line for axes in panels for line, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    panels[0].legend(drawn.values(), drawn, **canvas.LEGEND)
    note_omitted(panels[-1], omitted)
    return panels[0].figure


def _draw_prior(ax: Axes, posterior: Fit, element: Element, limits: tuple[float, float]) -> None:
    family = _declared_prior(posterior, element)
    if family is not None:
        own = own_window(family)
        is_apart = own[0] > limits[1] or own[1] < limits[0]  # a conflict, which the picture must show
        shown = (min(own[0], limits[0]), max(own[1], limits[1])) if is_apart else limits
        draw_univariate(ax, family, shown, **PRIOR_STYLE)
    elif (draws := prior_draws(posterior, element.x)) is not None:
        if max(limits[0], draws.min()) < min(limits[1], draws.max()):
            limits = max(limits[0], draws.min()), min(limits[1], draws.max())
        edges = canvas.bin_edges(*limits, BINS, g.kind(element.x) != "real")
        ax.stairs(canvas.histogram(draws, edges), edges, baseline=None, **PRIOR_STYLE)
    else:
        canvas.remark(ax, "prior improper or not normalised")


def _declared_prior(posterior: Fit, element: Element) -> d.Distribution | None:
    """The element's own prior, if it is an unknown, or part of one, on which nothing else bears."""
    statements = prior_statements(posterior, element.x)
    if len(statements) != 1 or statements[0].kind != "param" or statements[0].is_ordered:
        return None
    x, family, whole = element.x, statements[0].distribution, statements[0].expression
    is_itself = x is whole or (x.operation.is_view and x.args[0] is whole)
    is_usable = family is not None and family.is_proper and not family.batch_shape + family.event_shape
    return family if is_itself and is_usable else None


def forest(
    posterior: Fit, *quantities: Queries, level: float = 0.95, reference: float | None = None, ax: canvas.Target = None
) -> Axes:
    """A row for each number: its median, its central half, and its central interval.

    A mapping adds labelled rows, as in `forest("theta", {"new study": post.new(...)})`. `reference` draws a line.
    With none named, each of the model's quantities has an axis of its own, from 0, and the first is returned.
    """
    elements, omitted = choose(posterior, quantities, MAX_ROWS if not quantities else 10 * MAX_ROWS)
    levels = [0.25, 0.5, 0.75, *central_levels(level)]
    groups = _by_scale(elements, quantities, ax)
    reference = 0 if reference is None and len(groups) > 1 else reference  # or every lone interval would look alike
    panels = canvas.stacked(ax, [len(group) * ROW_HEIGHT for group in groups])
    for axes, group in zip(panels, groups, strict=False):
        first, median, third, *outer = quantiles(posterior, group, levels)
        rows, colour = np.arange(len(group)), canvas.next_colour(axes)
        axes.hlines(rows, *outer, color=colour, linewidth=1)
        axes.hlines(rows, first, third, color=colour, linewidth=3)
        axes.plot(median, rows, "o", color=colour, markerfacecolor="white", markersize=5)
        if reference is not None:
            axes.axvline(reference, color=canvas.MUTED, linewidth=0.8, linestyle="dashed", zorder=0)
        axes.set_yticks(rows, [canvas.text(element.label) for element in group])
        axes.set_ylim(len(rows) - 0.4, -0.6)
    panels[len(groups) - 1].set_xlabel(f"median, with 50% and {100 * level:g}% intervals")
    note_omitted(panels[0], omitted)
    return panels[0]


def note_omitted(ax: Axes, count: int) -> None:
    if count:
        canvas.remark(ax, f"{count:,} more not shown")
