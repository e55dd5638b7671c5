"""A grid that the user lays out, as in BDA3: each node stands for its cell, and draws are spread evenly within it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..engines.protocol import MAX_GRID_DIMENSION
from ..graph import Array, Expr
from ..ir.problem import Factor, Problem, Unknown
from ..runtime.errors import DataError, ModelError, listed, require
from .solution import Solution
from .solve import Options, solve

MAX_NODES = 2_000_000


def cell_edges(unknown: Unknown, nodes: Array) -> Array:
    """Halfway between the nodes, and as far again beyond the ends, within the support."""
    name, (low, high) = unknown.name, g.bounds(unknown.variable)
    if unknown.variable.shape or not isinstance(unknown.support, d.Interval):
        raise ModelError(f"A grid of your own needs continuous scalar unknowns, and {name} is not one.")
    if nodes.ndim != 1 or len(nodes) < 2:
        raise DataError(f"The grid of {name} has shape {nodes.shape}. Give two values or more, as np.linspace does.")
    require(np.isfinite(nodes) & (np.diff(nodes, prepend=-np.inf) > 0), name, nodes, "a grid must increase", "Sort it.")
    require(
        (low <= nodes) & (nodes <= high), name, nodes, "a grid must lie inside the support", "Move its end inwards."
    )
    middles = (nodes[1:] + nodes[:-1]) / 2
    return np.clip([2 * nodes[0] - middles[0], *middles, 2 * nodes[-1] - middles[-1]], low, high)


def solve_on(problem: Problem, axes: Mapping[Expr, Array], options: Options) -> Solution:
    """Each unknown becomes the whole number of its node, over which the ordinary quadrature sums."""
    if not 0 < len(axes) <= MAX_GRID_DIMENSION or math.prod(nodes.size for nodes in axes.values()) > MAX_NODES:
        raise ModelError(f"A grid takes 1 to {MAX_GRID_DIMENSION} unknowns, and at most {MAX_NODES:,} nodes in all.")
    edges = {x: cell_edges(problem.unknowns[x], nodes) for x, nodes in axes.items()}
    numbers = {x: Unknown.declare(x.name, (), d.Integers(0, len(nodes) - 1)) for x, nodes in axes.items()}

    def pick(values: Array, x: Expr) -> Expr:
        return g.take(g.wrap(values), numbers[x].variable)

    summed = problem.replaced({x: pick(nodes, x) for x, nodes in axes.items()}, numbers)
    widths = [Factor(x.name, "term", pick(np.log(np.diff(edges[x])), x)) for x in axes]
    factors = [
        replace(f, role="term") if f.is_improper_prior and f.value.applies(g.take) else f for f in summed.factors
    ]
    solution = solve(Problem(summed.unknowns.values(), [*factors, *widths]), replace(options, method="grid"))
    for x in axes:
        within = g.variable("jitter", (), bounds=(0.0, 1.0))
        solution.add(within, d.Uniform(0, 1))
        solution.definitions[x] = solution.expand(pick(edges[x][:-1], x) + pick(np.diff(edges[x]), x) * within)[0]
    sizes = " × ".join(str(len(nodes)) for nodes in axes.values())
    solution.story.insert(0, f"Held {listed(x.name for x in axes)} to your grid of {sizes} nodes, each for its cell.")
    return solution
