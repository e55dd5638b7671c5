"""A solved problem: everything needed to draw any unknown, as plain expressions, distributions and arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..engines.protocol import Part, Sampled
from ..graph import Array, Expr
from ..ir.problem import APPROXIMATED, Elimination, substituted
from ..numerics.target import Target
from ..runtime.frozen import frozen
from ..runtime.random import stream
from .rules.wishart import multiple_of

if TYPE_CHECKING:
    from ..engines.grid import Grid


WALL_BUDGET, WALL_SAMPLE = 2e8, 2000  # operations, and the fewest points tested
OWN_NOISE = "deviate"  # the name of the noise behind a normal variable that is drawn by itself


@frozen(eq=False)
class Quadrature(Part):
    """A part that a grid has integrated."""

    target: Target
    grid: Grid
    labelling: str = ""  # as in `Sampled`

    @property
    def values(self) -> dict[Expr, Expr]:
        """Each variable in terms of the grid's point."""
        return {x: block.value for x, block in zip(self.variables, self.target.blocks, strict=True)}

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        points = self.grid.draw(rng, count)
        while len(stray := self._beyond_walls(points)):
            points[stray] = self.grid.draw(rng, len(stray))
        return points

    def at_draws(self, expressions: Sequence[Expr], count: int) -> list[Array]:
        points = self.grid.draw(stream(0, "probes"), count)
        values = g.evaluate([block.value for block in self.target.blocks], {self.target.point: points})
        return g.evaluate(expressions, dict(zip(self.variables, values, strict=True)))

    def refined(self, count: int) -> tuple[Array, Array]:
        points, weights = self.grid.refined(count)
        stray = self._beyond_walls(points)
        return np.delete(points, stray, 0), np.delete(weights, stray) / (1 - weights[stray].sum())

    def _beyond_walls(self, points: Array) -> Array:
        """The grid interpolates walls of zero density, so a point can fall just past one."""
        guards = [guard for guard in map(g.guard, g.walk([self.target.log_density])) if guard is not None]
        if all(guard.is_constant or g.bounds(guard.args[-1]) == (np.inf, np.inf) for guard in guards):
            return np.zeros(0, np.intp)
        evaluate = g.Evaluator([self.target.log_density], [self.target.point])
        # Most guards never fail. A density as costly as a long filter's is tested everywhere only if a sample hits one.
        stride = int(len(points) * g.cost([self.target.log_density]) // WALL_BUDGET) + 1
        if stride > 1 and np.all(evaluate(points[:: min(stride, len(points) // WALL_SAMPLE + 1)])[0] > -np.inf):
            return np.zeros(0, np.intp)
        return np.flatnonzero(~(evaluate(points)[0] > -np.inf))


@dataclass(eq=False, repr=False)
class Solution:
    """The *basic* variables are those of the parts and of `conditionals`. Any other has a definition in them."""

    quadratures: list[Quadrature] = field(default_factory=list)
    sampled: Sampled | None = None
    conditionals: dict[Expr, d.Distribution] = field(default_factory=dict)  # each given those before it
    definitions: dict[Expr, Expr] = field(default_factory=dict)
    log_mass: float = 0.0  # of the factors in which no unknown is left
    story: list[str] = field(default_factory=list)
    omitted_mass: float | None = None  # outside a grid that the user gave
    evaluations: int = 0  # of the log density, by all the engines

    @property
    def method(self) -> str:
        return self.sampled.method if self.sampled else "grid" if self.quadratures else "exact"

    @property
    def has_failed(self) -> bool:
        """Whether a sampler failed its checks."""
        return self.sampled is not None and bool(self.sampled.problems)

    @property
    def log_integral(self) -> float:
        """Of everything but a sampled part."""
        return self.log_mass + sum(part.grid.log_integral for part in self.quadratures)

    @property
    def parts(self) -> list[Part]:
        return [*self.quadratures, *filter(None, [self.sampled])]

    def expand(self, *expressions: Expr) -> list[Expr]:
        """In terms of the basic variables."""
        return g.substitute(expressions, self._used_by(*expressions))

    def ancestors(self, *expanded: Expr) -> set[Expr]:
        """The basic variables in the expressions, and those that their conditionals depend on."""
        found = g.variables(*expanded)
        seen = set(found)
        for x in found:
            if x in self.conditionals:
                parents = [y for y in g.variables(*self.conditionals[x].expressions()) if y not in seen]
                seen.update(parents)
                found += parents
        return seen

    def width(self, x: Expr) -> int:
        """The most numbers that one draw of a basic variable needs at once, its parameters included."""
        parameters = self.conditionals[x].expressions() if x in self.conditionals else ()
        return max([x.size, *(p.size for p in parameters if not p.is_constant)])

    def quadratures_of(self, variables: set[Expr]) -> list[Quadrature]:
        return [part for part in self.quadratures if not variables.isdisjoint(part.variables)]

    def _used_by(self, *expressions: Expr) -> dict[Expr, Expr]:
        return {x: self.definitions[x] for x in g.variables(*expressions) if x in self.definitions}

    @property
    def approximations(self) -> list[str]:
        """The lines of the story that say where the model was not fitted as it was written."""
        return [line for line in self.story if line.startswith(APPROXIMATED)]

    def restore(self, step: Elimination) -> None:
        leaving = {unknown.variable for unknown in step.unknowns}
        for x, family in step.conditionals.items():
            if x in leaving:
                self.add(x, family)
            else:  # the rule's own noise
                self.conditionals[x] = substituted(family, self._used_by(*family.expressions()))
        self.definitions |= zip(step.definitions, self.expand(*step.definitions.values()), strict=True)

    def add(self, x: Expr, family: d.Distribution) -> None:
        """A normal variable is kept as its mean plus scaled noise, so that sums of normals are seen to be normal."""
        family = substituted(family, self._used_by(*family.expressions()))
        if type(family) is d.Normal:
            mean, sd = family.params.values()
            self._add_noise(x, d.Normal(0, 1), lambda noise: mean + g.where(sd > 0, sd, g.wrap(np.nan)) * noise)
        elif type(family) is d.MvNormal:
            mean, covariance = family.params.values()
            if multiple := multiple_of(covariance):
                centred = d.MvNormal(np.zeros(family.event_shape), multiple[1])
                self._add_noise(x, centred, lambda noise: mean + math.sqrt(multiple[0]) * noise)
            else:
                self._add_noise(
                    x, d.Normal(0, 1), lambda noise: mean + (g.cholesky(covariance) @ noise[..., None])[..., 0]
                )
        else:
            self.conditionals[x] = family

    def _add_noise(self, x: Expr, family: d.Distribution, define: Callable[[Expr], Expr]) -> None:
        noise = g.variable(OWN_NOISE, x.shape)
        self.conditionals[noise], self.definitions[x] = family, define(noise)
