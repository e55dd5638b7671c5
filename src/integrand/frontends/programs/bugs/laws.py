"""What a `~` relation says over all its iterations: its arguments, checked; its family; and its bounds."""

from __future__ import annotations

from collections.abc import Container
from functools import cached_property

import numpy as np

from .... import distributions as d
from .... import graph as g
from ....distributions.halves import half_of
from ....graph import Array, Expr
from ....runtime.errors import DataError, ModelError
from ..functions import squeezed
from .dependence import Part
from .distributions import DISTRIBUTIONS, WEIGHTS, Parameter
from .latent import Latent
from .scope import Scope
from .tree import Draw, Node

ROUNDING = 1e-4  # a typed or inverted matrix may be this far from symmetric


class Law:
    """`simplexes` holds the unknowns that are known to be probability vectors."""

    def __init__(self, scope: Scope, part: Part, simplexes: Container[Expr]) -> None:
        assert isinstance(part.relation, Draw)
        self.scope, self.part, self.frame, self.draw = scope, part, part.frame, part.relation
        self.name, self.entry = self.draw.distribution.name, DISTRIBUTIONS[self.draw.distribution.name]
        self.simplexes = simplexes
        given, wanted = self.draw.distribution.arguments, [parameter.name for parameter in self.entry.parameters]
        if len(given) != len(wanted):
            raise ModelError(f"Write {self.name}({', '.join(wanted)}). Here it has {len(given)} arguments.")
        self.arguments = [self._argument(*pair) for pair in zip(given, self.entry.parameters, strict=True)]

    def _argument(self, node: Node, parameter: Parameter) -> Expr:
        domain, what = parameter.domain, f"The {parameter.name} of {self.name}"
        with node.place.blamed():
            x = self.scope.evaluate(node, self.frame).of_rank(domain.rank, what)
            if not x.size or (domain.rank == 2 and x.shape[-1] != x.shape[-2]):
                raise ModelError(f"{what} has the sizes {x.shape[-domain.rank :]}. Check its ranges.")
            if x.is_constant:
                if (is_bad := ~np.asarray(np.isfinite(x.value) & domain.each(x.value))).any():
                    found = f"{x.value[is_bad][0]:.15g}{self.frame.where(is_bad, domain.rank)}"
                    raise DataError(f"{what} must be {domain.need}, but it is {found}.")
                if domain.rank == 2:
                    x = self._positive_definite(x.value, what)
            return x if parameter is WEIGHTS and _is_rows_of(x, self.simplexes) else parameter.convert(x)

    def _positive_definite(self, matrices: Array, what: str) -> Expr:
        symmetric = 0.5 * (matrices + matrices.swapaxes(-1, -2))
        is_skew = np.abs(matrices - symmetric).max((-2, -1)) > ROUNDING * np.abs(matrices).max((-2, -1))
        if (is_bad := is_skew | (np.linalg.eigvalsh(symmetric)[..., 0] <= 0)).any():
            raise DataError(f"{what} must be symmetric and positive definite, but it is not{self.frame.where(is_bad)}.")
        return g.wrap(symmetric)

    def latent(self) -> Latent | None:
        if self.entry.latent is None or any(self.draw.truncation + self.draw.censoring):
            return None
        return self.entry.latent(*self.arguments)

    @cached_property
    def family(self) -> d.Distribution:
        if self.entry.family is None:
            raise ModelError(f"{self.name} is a prior, so it cannot be observed, truncated or censored.")
        family = self.entry.family(*self.arguments)
        if not any(self.draw.truncation):
            return family
        return truncated(family, *self.ends(self.draw.truncation, self.part, 0))

    def ends(self, nodes: tuple[Node | None, Node | None], part: Part, rank: int) -> tuple[Expr, Expr]:
        """The bounds, in some of the iterations. A single number serves all the elements of a vector."""

        def end(node: Node) -> Expr:
            value = self.scope.evaluate(node, part.frame)
            x = value.of_rank(rank, "A bound") if value.rank or value.batch else value.x
            if x.is_constant and np.isnan(x.value).any():
                raise node.place.error(f"This bound is NaN{part.frame.where(np.isnan(x.value), rank)}.", DataError)
            return x

        low, high = nodes
        return end(low) if low else g.wrap(-np.inf), end(high) if high else g.wrap(np.inf)

    def targets(self, event: g.Shape) -> Array:
        """The positions that are defined, in the shape of the frame and then of the family's values."""
        targets = self.part.targets(self.scope)
        if squeezed(own := targets.shape[len(self.frame.shape) :]) != squeezed(event):
            left, right = (" by ".join(map(str, shape)) or "1" for shape in (own, event))
            remedy = "Check the subscripts." if event else "Write a loop over the elements."
            raise ModelError(f"The left side has {left} elements, but here {self.name} gives {right}. {remedy}")
        return targets.reshape(self.frame.shape + event)


def truncated(family: d.Distribution, low: Expr, high: Expr) -> d.Distribution:
    """Halves have families of their own, and a bound that the support already keeps is none."""
    if not isinstance(family, d.Univariate):
        raise ModelError("T(,) needs a distribution of one number.")
    support = family.support
    if g.bounds(low)[1] <= g.bounds(support.low)[0] and g.bounds(high)[0] >= g.bounds(support.high)[1]:
        return family
    if type(family) is d.Flat:
        return d.Flat(low, high)
    is_half = g.bounds(low) == (0, 0) and g.bounds(high)[0] == np.inf
    return (is_half and half_of(family)) or family.truncated(low, high)


def _is_rows_of(p: Expr, simplexes: Container[Expr]) -> bool:
    """Whether p only rearranges whole probability vectors. Dividing those by their sum would hide their conjugacy."""
    nodes, vectors = [p], dict[Expr, Array]()
    for node in nodes:
        if node in simplexes:
            vectors[node] = np.random.default_rng(len(vectors)).dirichlet(np.ones(node.shape[-1]), node.shape[:-1])
        elif node.operation.is_view or node.applies(g.scatter):
            nodes += dict.fromkeys(node.args[:1] if node.operation.is_view else node.args[::2])
        elif g.bounds(node) != (0, 0):
            return False
    labels = [x for x in g.variables(p) if x not in vectors]
    if not vectors or not np.isfinite([g.bounds(x) for x in labels]).all():
        return False
    tries = [{x: np.minimum(g.bounds(x)[0] + k, g.bounds(x)[1]) for x in labels} for k in range(_most_values(labels))]
    return all(np.allclose(g.substitute([p], vectors | values)[0].value.sum(-1), 1, 0, 1e-12) for values in tries)


def _most_values(labels: list[Expr]) -> int:
    return max((int(high - low) + 1 for low, high in map(g.bounds, labels)), default=1)
