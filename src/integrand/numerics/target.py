"""What an engine is given: a density on unconstrained space, and the structure declared with it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import cached_property

import numpy as np

from .. import distributions as d
from .. import graph as g
from ..graph import Array, Expr
from ..runtime.frozen import frozen
from .settings import Search

WORTH_MERGING = 0.95  # of the cost; arrays may be equal by chance, and would then change the code that is cached


@frozen(eq=False)
class Block:
    """The coordinates of one unknown."""

    name: str
    coordinates: slice  # of the point
    value: Expr  # the unknown on its declared scale, in terms of the point and the settings
    integer_range: tuple[float, float] | None = None  # inclusive; the coordinates are then the integers themselves
    support: d.Support | None = None  # if it has constant bounds, and its own map leads from coordinates to values

    @property
    def size(self) -> int:
        return self.coordinates.stop - self.coordinates.start

    def in_order(self, values: Array) -> Array:
        """A batch of values, sorted if the support asks for that."""
        return np.sort(values) if isinstance(self.support, d.Ordered) else values


@frozen(eq=False)
class Effect:
    """Hierarchical effects x with prior `location` and `scale`, sampled as coordinates z of about unit size.

    If the data said of each element what exp(pull x - information x^2 / 2) says, then given everything else

        x = m + s z,   1 / s^2 = 1 / scale^2 + information,   m = s^2 (location / scale^2 + pull)

    would make z standard normal. Zero information is the non-centred form, and a lot of it is the centred one. Any
    settings give the same posterior, so an engine may tune them during warm-up. All the expressions have one shape.
    """

    coordinates: slice  # of the point: z, flattened
    value: Expr
    location: Expr
    scale: Expr
    information: Expr  # a variable
    pull: Expr  # a variable, starting at zero
    coupling: tuple[Expr, Expr] | None = None  # a variable move in z, and the off-diagonal prior precision times it
    first_information: Array | float = 0.0  # of each element, flattened
    has_kink: bool = False  # in the prior, at its location


def place_effect(z: Expr, location: Expr, scale: Expr, information: Expr, pull: Expr) -> tuple[Expr, Expr]:
    """The x of `Effect`, and s / scale. Nothing divides by the scale, which may be tiny."""
    shrinkage = 1 / g.sqrt(1 + information * g.square(scale))
    spread = scale * shrinkage
    return location + spread * (z + spread * (pull - information * location)), shrinkage


@frozen(eq=False)
class Target:
    """A log density, Jacobians included, of one flat vector. NaN counts as a density of zero."""

    point: Expr  # a variable of shape (dimension,)
    log_density: Expr
    blocks: tuple[Block, ...]
    start: Array  # a first guess from the priors; the density there may be zero
    effects: tuple[Effect, ...] = field(default=())  # parents before their children
    spread: Array | None = None  # of each coordinate under its prior, roughly, for dispersing starts; by default 1
    given: Array | None = None  # a point to search from as well, such as the user's
    free: Expr | None = None  # what the blocks' supports map to their values, where that is not the point itself

    @property
    def starts(self) -> list[Array]:
        return [self.start] if self.given is None else [self.given, self.start]

    @cached_property
    def with_gradient(self) -> list[Expr]:
        """The log density and its gradient. Rewrites can leave two copies of a factorisation, which are made one."""
        density, shared = self.log_density, g.merged(self.log_density)
        if g.cost([shared]) < WORTH_MERGING * g.cost([density]):
            density = shared
        return [density, *g.gradient(density, [self.point])]

    @cached_property
    def scales(self) -> Array:
        return np.ones(self.dimension) if self.spread is None else self.spread

    @cached_property
    def small_blocks(self) -> list[Block]:
        """The smallest unknowns, as many as have a few coordinates between them."""
        by_size = sorted((block for block in self.blocks if block.size), key=lambda block: block.size)
        return by_size[: np.searchsorted(np.cumsum([x.size for x in by_size]), Search.few_coordinates, "right")]

    @cached_property
    def few_coordinates(self) -> Array:
        return np.array([i for x in self.small_blocks for i in range(x.coordinates.start, x.coordinates.stop)], int)

    @cached_property
    def few_axes(self) -> Array:
        """A unit vector along each of the `few_coordinates`."""
        return 1.0 * np.equal.outer(self.few_coordinates, np.arange(self.dimension))

    def restricted(self, blocks: Sequence[Block], point: Array) -> Target:
        """The density of some unknowns, with the others held at a point and the settings at zero."""
        kept = np.concatenate([np.arange(self.dimension)[block.coordinates] for block in blocks])
        free, held = g.variable("point", kept.shape), point.copy()
        held[kept] = 0
        fixed = {x: np.zeros(x.shape) for x in self.settings} | {
            self.point: held + g.scatter(held.shape, [(free, kept)])
        }
        density, *values = g.substitute([self.log_density, *(block.value for block in blocks)], fixed)
        ends = np.cumsum([block.size for block in blocks]).tolist()
        moved = tuple(
            replace(block, coordinates=slice(end - block.size, end), value=value)
            for block, end, value in zip(blocks, ends, values, strict=True)
        )
        given = None if self.given is None else self.given[kept]
        return Target(free, density, moved, self.start[kept], (), self.scales[kept], given)

    def mapped(
        self, at: Array, place: Callable[[Expr], tuple[Expr, Expr]], inverse: Callable[[Array], Array]
    ) -> Target:
        """With new coordinates in some places. `place` gives the old ones, and a term for the density."""
        point, rest = self.point, np.setdiff1d(np.arange(self.dimension), at)
        old, term = place(g.take(point, at))
        whole = {point: g.scatter(point.shape, [(g.take(point, rest), rest), (old, at)])}

        def new(x: Expr) -> Expr:
            return g.substitute([x], whole)[0]

        effects = tuple(
            replace(
                x,
                value=new(x.value),
                location=new(x.location),
                scale=new(x.scale),
                coupling=x.coupling and (x.coupling[0], new(x.coupling[1])),
            )
            for x in self.effects
        )
        start, spread = self.start.copy(), self.scales.copy()
        start[at], spread[at] = np.nan_to_num(inverse(self.starts[0][at]), nan=0, neginf=0), 1
        given = None if self.given is None else np.where(np.isin(np.arange(self.dimension), at), start, self.given)
        blocks = tuple(replace(block, value=new(block.value)) for block in self.blocks)
        free = new(point if self.free is None else self.free)
        return Target(point, new(self.log_density) + term, blocks, start, effects, spread, given, free)

    @property
    def dimension(self) -> int:
        return self.point.size

    @property
    def settings(self) -> list[Expr]:
        return [x for effect in self.effects for x in (effect.information, effect.pull)]
