"""Pictures of how well a sampler's chains mixed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes

from ...engines.mcmc.settings import CHAINS
from ...graph import Array
from ...queries.fit import Fit, Queries
from ...runtime.random import stream
from . import canvas
from .joint import divergences
from .marginal import MAX_PANELS, note_omitted
from .quantities import choose

RANK_BINS = 20
MAX_TRACED = 2000  # draws of one chain


def trace(posterior: Fit, *quantities: Queries, ax: canvas.Target = None) -> canvas.AnyFigure:
    """Each chain's draws in order, with divergences marked below. Returns the Figure."""
    is_divergent = divergences(posterior)

    def draw(axes: Axes, values: Array, chain: Array, step: Array) -> None:
        for k in range(CHAINS):
            rows = np.flatnonzero(chain == k)
            rows = rows[canvas.spread_rows(len(rows), MAX_TRACED)]
            axes.plot(step[rows], values[rows], color=f"C{k}", linewidth=0.4, alpha=0.7, rasterized=True)
        marked = step[is_divergent]
        axes.plot(marked, np.full(len(marked), 0.02), "|", color="black", transform=axes.get_xaxis_transform())
        axes.set_xlabel("draw")

    return _by_chain(posterior, quantities, ax, draw)


def rank(posterior: Fit, *quantities: Queries, ax: canvas.Target = None) -> canvas.AnyFigure:
    """Each chain's histogram of its ranks among all draws: level if the chains agree (Vehtari et al. 2021)."""

    def draw(axes: Axes, values: Array, chain: Array, step: Array) -> None:
        shuffle = stream(0, "pictures").permutation(len(values))  # ties are broken at random
        ranks, edges = np.empty(len(values)), np.linspace(0, 1, RANK_BINS + 1)
        ranks[shuffle[np.argsort(values[shuffle], kind="stable")]] = np.arange(0.5, len(values)) / len(values)
        heights = {k: canvas.histogram(ranks[chain == k], edges) for k in np.unique(chain)}
        unit = 0.9 / max(np.max(list(heights.values())), 1.5)
        for k, height in heights.items():
            axes.stairs(k + 1 + unit * height, edges, baseline=k + 1, fill=True, color=f"C{k}", alpha=0.7)
            axes.hlines(k + 1 + unit, 0, 1, color="black", linewidth=0.6, linestyle="dashed")
        axes.set(xlabel="rank, as a share of all draws", ylabel="chain", yticks=range(1, CHAINS + 1))

    return _by_chain(posterior, quantities, ax, draw)


def _by_chain(
    posterior: Fit, quantities: Sequence[Queries], ax: canvas.Target, draw: Callable[[Axes, Array, Array, Array], None]
) -> canvas.AnyFigure:
    elements, omitted = choose(posterior, quantities, MAX_PANELS)
    count = posterior.source.count
    chain, step = np.divmod(np.arange(count)[posterior.kept], -(-count // CHAINS))
    panels = canvas.panel_each(ax, len(elements))
    for axes, element in zip(panels, elements, strict=True):
        draw(axes, posterior[element.x].astype(float), chain, step)
        axes.set_title(canvas.text(element.label), loc="left", fontsize="medium")
    note_omitted(panels[-1], omitted)
    return panels[0].figure
