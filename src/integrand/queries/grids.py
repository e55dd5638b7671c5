"""The quadrature's nodes, for users to see, and what a grid of their own leaves out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .. import graph as g
from ..graph import Array, Expr
from ..ir.problem import Problem
from ..plan.given_grid import cell_edges, solve_on
from ..plan.solution import Solution
from ..plan.solve import Options, solve
from ..runtime.errors import ModelError
from ..runtime.frozen import frozen
from .estimates import Estimates
from .source import Source


@frozen
class GridView:
    """The nodes on the declared scale, by name, and the posterior probability that each stands for.

    For a grid that the user gave, they are the middles of its cells, which are its own nodes if it is evenly spaced.
    """

    nodes: dict[str, Array]
    weights: Array
    error: float  # of the log integral
    omitted_mass: float  # outside a grid that the user gave; otherwise 0, any being counted in the error

    def __repr__(self) -> str:
        spans = [f"{name} from {values.min():.4g} to {values.max():.4g}" for name, values in self.nodes.items()]
        return f"A grid of {len(self.weights):,} nodes: {'; '.join(spans)}."


def view(solution: Solution, unknowns: Mapping[str, Expr]) -> GridView:
    if len(solution.quadratures) != 1:
        raise ModelError(f"This fit used {len(solution.quadratures)} grids, not one; post.explain() says what it did.")
    (part,) = solution.quadratures
    names = [unknown.name for unknown in part.unknowns if unknown.name in unknowns]
    values = g.substitute(solution.expand(*(unknowns[name] for name in names)), part.values)
    centres = {x: np.full(1, 0.5) for x in g.variables(*values) if x is not part.target.point}  # of the user's cells
    nodes = g.evaluate(values, {part.target.point: part.grid.points, **centres})
    return GridView(
        dict(zip(names, nodes, strict=True)), part.grid.weights, part.grid.error, solution.omitted_mass or 0.0
    )


def solve_on_given_grid(problem: Problem, axes: Mapping[Expr, Array], options: Options) -> Solution:
    """The self-placed answer is computed too, and the user's grid is measured against it."""
    solution = solve_on(problem, axes, options)
    whole = solve(problem, replace(options, method="auto"))
    ends = {x: cell_edges(problem.unknowns[x], nodes)[[0, -1]] for x, nodes in axes.items()}
    outside = [(x < low) | (x > high) for x, (low, high) in ends.items()]
    estimates = Estimates(Source(whole, options.seed, options.draws, options.threads))
    # Each axis has an accurate marginal, so only what is counted twice is left to points.
    twice = estimates.average(g.maximum(g.stack(outside).sum() - 1, 0))
    solution.omitted_mass = omitted = float(np.clip(sum(map(estimates.probability, outside)) - twice, 0, 1))
    if not whole.sampled and omitted < 1:
        error = abs(solution.log_integral - whole.log_integral - np.log1p(-omitted))
        solution.story.append(
            f"Inside its range, the spacing of your grid misjudges the integral by {error:.1g} of it."
        )
    return solution
